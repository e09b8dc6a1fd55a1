"""A whole model on particular data.

Theta is the layout's, followed by any frailties, or by the markers' scales and z.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from bayes_ms.data.checks import opens_subject
from bayes_ms.data.histories import Histories
from bayes_ms.design import markers
from bayes_ms.design.baseline_defaults import state_baselines
from bayes_ms.design.curves import Curve
from bayes_ms.design.effect_defaults import EffectRows, state_effect
from bayes_ms.design.factors import Baselines
from bayes_ms.design.frailties import STANDARD, Clusters, frailties_of, state_frailty
from bayes_ms.design.layout import Layout
from bayes_ms.design.marker_data import MarkerData, measure
from bayes_ms.design.markers import FeatureCoding
from bayes_ms.design.patterns import distinct_rows
from bayes_ms.spec.effects import Effect, Frailty
from bayes_ms.spec.markers import Feature

if TYPE_CHECKING:
    from bayes_ms.design.assembly import Assembly

OBSERVED = "events"
DIMS = {
    OBSERVED: "transition",
    "coefficient": "effect",
    "log_baseline": "piece",
    "baseline_step": "step",
    "frailty": "cluster",
    STANDARD: "cluster",
}

type Offsets = Callable[[int, np.ndarray], list[np.ndarray]]


class Design:
    """With `until`, it is of subjects to predict for, whose measurements count up to that time."""

    def __init__(
        self,
        data: Histories,
        effects: Sequence[Effect | Frailty],
        baseline: Baselines,
        *,
        until: float | None = None,
    ) -> None:
        self.data = data
        stated_baseline = state_baselines(baseline, data)
        features = [
            e.formula for e in effects if isinstance(e, Effect) and isinstance(e.formula, Feature)
        ]
        measured = measure([feature.marker for feature in features], data, until)
        stated, rows = list[Effect | Frailty](), list[EffectRows]()
        for effect in effects:
            if isinstance(effect, Frailty):
                stated.append(state_frailty(effect, data.graph))
            elif isinstance(effect.formula, Feature):
                feature = replace(
                    effect.formula, marker=measured[effect.formula.marker.name].marker
                )
                stated.append(
                    state_effect(replace(effect, formula=feature), FeatureCoding(feature), data)
                )
            else:
                rows.append(EffectRows.of(effect, data))
                stated.append(rows[-1].effect)
        self.layout = layout = Layout(data.graph, stated, stated_baseline)
        self.rows = dict(zip((e for e in layout.effects if not e.feature), rows, strict=True))
        self.clusters = Clusters(layout.frailties, data, layout.n_theta)
        self.markers = MarkerData(layout.markers, list(measured.values()))
        self.n_theta, self.parameters = (
            layout.n_theta + len(self.clusters.labels),
            layout.parameters,
        )
        if self.clusters.labels:
            self.parameters = self.clusters.added_to(self.parameters)
        if measured:
            covariance = layout.markers.covariance
            labels = [f"{name} | {id}" for name in covariance.names[0] for id in data.ids]
            self.n_theta += len(measured) + covariance.size + len(labels)
            self.parameters = self.parameters.with_standard(
                markers.STANDARD, "random", labels, covariance.maps
            )

    def restricted(self, subjects: np.ndarray) -> Self:
        """On the subjects at these positions of `data.ids`, which increase, to evaluate a
        likelihood. A new design would refuse those who lack a state or a cluster."""
        data, own = self.data, copy.copy(self)
        kept = np.flatnonzero(np.isin(np.cumsum(opens_subject(data.rows)) - 1, subjects))
        vars(own).pop("curves", None)
        own.data = replace(data, rows=data.rows.iloc[kept].reset_index(drop=True))
        own.rows = {key: replace(r, pattern=r.pattern[kept]) for key, r in self.rows.items()}
        own.clusters = copy.copy(self.clusters)
        own.clusters.codes = [codes[kept] for codes in self.clusters.codes]
        measurements = [one.restricted(subjects) for one in self.markers.measurements]
        own.markers = replace(self.markers, measurements=measurements)
        own.n_theta -= self.layout.markers.n_random * (data.n_subjects - len(subjects))
        return own

    @cached_property
    def curves(self) -> list[Curve]:
        return list(self.curves_with(self.clusters.offsets))

    def assemble(self, refinement: int = 1) -> "Assembly":
        from bayes_ms.design.assembly import Assembly  # brings in Numba

        return Assembly(self.curves, self, self.n_theta, refinement)

    def curves_with(self, offsets: Offsets) -> Iterator[Curve]:
        """`offsets` gives, for a transition and intervals, elements of theta that they add."""
        data = self.data
        start, stop, destination = (
            data.rows[c].to_numpy() for c in ("start", "stop", "destination")
        )
        subject = np.cumsum(opens_subject(data.rows)) - 1
        for k, transition in enumerate(self.layout.transitions):
            clocks = [*transition.shapes] + ["time"] * (
                bool(transition.associations) or not transition.shapes
            )
            at_risk, column = data.at_risk([k]), transition.stratification[0]
            strata = transition.strata(
                data.values([column] if column else [], at_risk, [column or ""])
            )
            acting = [self.rows[effect] for effect, _ in transition.effects]
            for stratum in np.flatnonzero(np.bincount(strata)):
                positions = at_risk[strata == stratum]
                patterns = [rows.pattern[positions] for rows in acting]
                own_offsets = np.array(offsets(k, positions), dtype=int).reshape(-1, len(positions))
                pattern, first = distinct_rows([*patterns, *own_offsets] or [positions * 0])
                blocks = [rows.matrix[p[first]] for rows, p in zip(acting, patterns, strict=True)]
                yield Curve(
                    transition,
                    int(stratum),
                    positions,
                    subject[positions],
                    destination[positions] == data.graph.destination[k],
                    (stop - start)[positions],
                    {clock: data.readings(clock, positions) for clock in dict.fromkeys(clocks)},
                    np.hstack([np.empty((len(first), 0)), *blocks]),
                    own_offsets.T[first],
                    pattern,
                )

    def dims_and_coords(self) -> tuple[dict[str, str], dict[str, list[str]]]:
        """The one labelled dimension of each variable, each quantity and the observed counts."""
        labels = self.parameters.labels | {OBSERVED: list(self.data.graph.transitions)}
        dims = {name: DIMS.get(name, f"{name}_dim") for name in labels}
        return dims, {dims[name]: own for name, own in labels.items()}

    def quantities(self, draws: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """What follows from the variables' draws, which are (draws, size) each."""
        values = self.parameters.evaluate(draws)
        if self.clusters.labels:
            root, maps = self.layout.frailties.root(values), self.parameters.maps
            values["frailty"] = frailties_of(
                root, draws[STANDARD], lambda name, x: x @ maps[name].T
            )
        return values
