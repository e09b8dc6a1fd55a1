"""A baseline on particular data: its groups, cuts and priors."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_ms.data.graph import Transition
from bayes_ms.data.histories import Histories, Readings
from bayes_ms.data.labels import label
from bayes_ms.design.cuts import choose_cuts, piece_edges
from bayes_ms.design.parameters import Element, ParameterList
from bayes_ms.design.prior_choice import check_keys, choose
from bayes_ms.display import number
from bayes_ms.errors import ModelError, listing
from bayes_ms.numerics.pieces import Crossings
from bayes_ms.spec.families import FAMILIES
from bayes_ms.spec.priors import Prior
from bayes_ms.spec.sharing import Group, make_groups
from bayes_ms.spec.time_functions import Piecewise

type Baselines = Piecewise | Mapping[Transition, Piecewise]

LOG_RATE_SD = 2.5
SMOOTHING = Prior("HalfNormal", sigma=1)


@dataclass(frozen=True, eq=False)
class Curve:
    """The intervals at risk of one transition in one stratum, against the baseline's pieces."""

    transition: int
    stratum: str | None
    positions: np.ndarray
    is_event: np.ndarray
    crossings: Crossings
    clock_rate: float

    @cached_property
    def events(self) -> np.ndarray:
        return np.bincount(self.crossings.last[self.is_event], minlength=len(self.crossings.widths))

    @cached_property
    def exposure(self) -> np.ndarray:
        return np.asarray(self.crossings.exposure()[0] / self.clock_rate)


@dataclass(frozen=True, eq=False)
class BaselineDesign:
    """The baseline of one group of transitions. `spec` has every default stated."""

    spec: Piecewise
    group: Group
    names: tuple[str, ...]
    curves: list[Curve]

    @classmethod
    def of(cls, spec: Piecewise, group: Group, data: Histories) -> Self:
        at_risk = [data.at_risk([k]) for k in group.transitions]
        positions = np.concatenate(at_risk)
        transition = np.repeat(group.transitions, [len(rows) for rows in at_risk])
        is_event = (
            data.rows["destination"].to_numpy()[positions] == data.graph.destination[transition]
        )
        readings = data.readings(spec.clock, positions)
        cuts = _cuts(spec, readings, is_event)
        stratum, strata = _strata(spec.strata, data, positions)
        curves = []
        for s, name in enumerate(strata):
            for k in group.transitions:
                own = np.flatnonzero((transition == k) & (stratum == s))
                crossings = Crossings.of(
                    readings.start[own], readings.stop[own], cuts, readings.tolerance
                )
                curves.append(
                    Curve(k, name, positions[own], is_event[own], crossings, readings.rate)
                )

        names = tuple(data.graph.transitions[k] for k in group.transitions)
        seen = (readings.start.min(), readings.stop.max()) if len(positions) else (0, 0)
        stated = replace(
            spec,
            cuts=cuts.tolist(),
            pieces=None,
            by={group.label: names},
            span=spec.span or (float(seen[0]), float(seen[1])),
            **_stated_priors(spec, group, curves, data),
        )
        return cls(stated, group, names, curves)

    @cached_property
    def edges(self) -> np.ndarray:
        return piece_edges(np.array(self.spec.cuts), self.spec.span or (0, 0))

    @cached_property
    def piece_labels(self) -> list[str]:
        texts = [number(edge) for edge in self.edges]
        if len(set(texts)) < len(texts):
            texts = [f"{edge:.12g}" for edge in self.edges]
        return [f"({a}, {b}]" for a, b in zip(texts, texts[1:], strict=False)]

    @property
    def walks(self) -> bool:
        return self.spec.smooth and bool(self.spec.cuts)

    def name_in(self, name: str, stratum: str | None) -> str:
        return name if stratum is None else f"{name}, {self.spec.strata} = {stratum}"

    def declare(self, parameters: ParameterList) -> None:
        """Add this baseline's parameters, and the log rate of each curve's pieces to theta."""
        ratio_priors: Any = self.spec.ratio_prior or {}
        ratios = {
            name: parameters.stated("baseline_log_ratio", f"{name} / {self.names[0]}", prior)
            for name, prior in ratio_priors.items()
        }
        shapes = {
            s: self._shape(parameters, s) for s in dict.fromkeys(c.stratum for c in self.curves)
        }
        for curve in self.curves:
            name = self.names[self.group.transitions.index(curve.transition)]
            elements, weights = shapes[curve.stratum]
            if name in ratios:
                elements, weights = [*elements, ratios[name]], np.c_[weights, np.ones(len(weights))]
            labels = [f"{self.name_in(name, curve.stratum)} {piece}" for piece in self.piece_labels]
            parameters.output("log_baseline", labels, elements, weights)

    def _shape(
        self, parameters: ParameterList, stratum: str | None
    ) -> tuple[list[int], np.ndarray]:
        """One stratum's parameters, and the weights that give its log rates from them."""
        name, n_pieces = self.name_in(self.group.label, stratum), len(self.piece_labels)
        prior: Any = self.spec.prior
        smoothing: Any = self.spec.smoothing
        logged = FAMILIES[prior.family].positive
        role = "baseline_rate" if logged else "baseline_level"
        if not self.walks:
            labels = [f"{name} {piece}" for piece in self.piece_labels]
            return [parameters.stated(role, t, prior, logged=logged) for t in labels], np.eye(
                n_pieces
            )
        scale = parameters.scale("baseline_smoothing", name, smoothing)
        distances = np.diff((self.edges[1:] + self.edges[:-1]) / 2)
        relative_sd = np.sqrt(distances / np.exp(np.log(distances).mean()))
        steps = [
            parameters.add(
                Element("baseline_step", f"{name} {piece}", "walk", None, dict(sigma=(scale, sd)))
            )
            for piece, sd in zip(self.piece_labels[1:], relative_sd, strict=True)
        ]
        walked = np.tri(n_pieces, n_pieces - 1, k=-1)
        level = parameters.stated(role, name, prior, logged=logged)
        return [level, *steps], np.c_[np.ones(n_pieces), walked - walked.mean(axis=0)]


def design_baselines(baseline: Baselines, data: Histories) -> list[BaselineDesign]:
    designs = [BaselineDesign.of(spec, group, data) for spec, group in _groups(baseline, data)]
    labels = pd.Index([design.group.label for design in designs])
    if labels.has_duplicates:
        twice = listing(labels[labels.duplicated()])
        raise ModelError(
            f"Different baselines are both labelled {twice}. Name their groups in by=."
        )
    return sorted(designs, key=lambda design: design.group.transitions)


def _groups(baseline: Baselines, data: Histories) -> Iterator[tuple[Piecewise, Group]]:
    graph = data.graph
    everywhere = range(len(graph.transitions))
    if isinstance(baseline, Mapping):
        given = {graph.transition_index(transition): spec for transition, spec in baseline.items()}
        specs = [given.get(k, Piecewise()) for k in everywhere]
    else:
        specs = [baseline for _ in everywhere]
    for first, spec in enumerate(specs):
        if not isinstance(spec, Piecewise):
            raise ModelError(
                f"A baseline is a time function such as Piecewise('time'), not {spec!r}."
            )
        if specs.index(spec) < first:
            continue
        among = [k for k in everywhere if specs[k] == spec]
        groups = make_groups(graph, spec.by, among)
        named = {k for group in groups for k in group.transitions}
        groups += make_groups(graph, "transition", [k for k in among if k not in named])
        for stated in (spec.prior, spec.smoothing):
            check_keys(stated, [group.label for group in groups], "baseline group")
        later = [graph.transitions[k] for group in groups for k in group.transitions[1:]]
        check_keys(spec.ratio_prior, later, "transition with a ratio")
        yield from ((spec, group) for group in groups)


def _cuts(spec: Piecewise, readings: Readings, is_event: np.ndarray) -> np.ndarray:
    if spec.cuts is None:
        return choose_cuts(readings, is_event, spec.pieces)
    cuts = np.array(spec.cuts)
    # People list 0 as the first edge. The piece before it could hold only events at entry.
    return cuts[cuts != 0] if readings.start.min(initial=0) >= 0 else cuts


def _strata(
    column: str | None, data: Histories, positions: np.ndarray
) -> tuple[np.ndarray, list[str | None]]:
    if column is None or not len(positions):
        return np.zeros(len(positions), dtype=int), [None]
    factor = pd.Categorical(data.values([column], positions, [column])[column])
    return factor.codes, [label(level) for level in factor.categories]


def _stated_priors(
    spec: Piecewise, group: Group, curves: list[Curve], data: Histories
) -> dict[str, Any]:
    def typical_log_rate(transitions: tuple[int, ...]) -> float:
        """The mean crude log rate of the pieces that have events, or that of half an event."""
        own = [curve for curve in curves if curve.transition in transitions]
        events, exposure = np.sum([(curve.events, curve.exposure) for curve in own], axis=0)
        if (seen := (events > 0) & (exposure > 0)).any():
            return float(np.log(events[seen] / exposure[seen]).mean())
        follow_up = exposure.sum() or (data.rows["stop"] - data.rows["start"]).sum()
        return float(np.log(0.5 / follow_up))

    def normal(mu: float) -> Prior:
        return Prior("Normal", mu=mu, sigma=LOG_RATE_SD)

    level = typical_log_rate(group.transitions[:1] if spec.proportional else group.transitions)
    stated: dict[str, Any] = dict(prior=choose(spec.prior, [group.label], normal(level)))
    if spec.smooth:
        stated["smoothing"] = choose(spec.smoothing, [group.label], SMOOTHING)
    if spec.proportional:
        stated["ratio_prior"] = {
            (name := data.graph.transitions[k]): choose(
                spec.ratio_prior, [name], normal(typical_log_rate((k,)) - level)
            )
            for k in group.transitions[1:]
        }
    return stated
