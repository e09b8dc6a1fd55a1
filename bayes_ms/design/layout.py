"""A stated model, apart from any data.

Theta is the baselines' weights, then the coefficients, then any markers' fixed effects.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.data.graph import StateGraph
from bayes_ms.data.labels import labelled
from bayes_ms.design.baselines import Term, terms_of
from bayes_ms.design.effects import EffectLayout
from bayes_ms.design.factors import shared_factors, take_apart
from bayes_ms.design.frailties import FrailtyLayout
from bayes_ms.design.intensities import ClockReadings
from bayes_ms.design.markers import MarkerLayout
from bayes_ms.design.parameters import ParameterList
from bayes_ms.design.shapes import Shape
from bayes_ms.errors import DataError, ModelError, listing, unknown
from bayes_ms.numerics.quadrature import subdivided
from bayes_ms.numerics.sparse import Band, Matrix, stacked, summed
from bayes_ms.spec.baselines import Baseline, Cox
from bayes_ms.spec.effects import Effect, Frailty


@dataclass(frozen=True, eq=False)
class TransitionLayout:
    """The log intensity is log(sum over `addends` of exp(their terms)) plus the `effects`.

    Each effect comes with the position of this transition's group in it. `associations` are the
    effects of `markers`.
    """

    index: int
    addends: list[list[Term]]
    cox: Cox | None
    effects: list[tuple[EffectLayout, int]]
    associations: list[tuple[EffectLayout, int]]
    markers: MarkerLayout
    n_theta: int

    @property
    def terms(self) -> list[Term]:
        return [term for addend in self.addends for term in addend]

    @property
    def baseline_shapes(self) -> list[Shape]:
        return [t.shapes[0] for t in self.terms if len(t.shapes) == 1 and t.shapes[0].clock]

    @property
    def varying_shapes(self) -> list[Shape]:
        effects = self.effects + self.associations
        return [shape for effect, g in effects if (shape := effect.shapes[g]).clock]

    @cached_property
    def shapes(self) -> dict[str, list[Shape]]:
        """The time functions on each clock. A Cox baseline's is listed, though it has none."""
        shapes: dict[str, list[Shape]] = {self.cox.clock: []} if self.cox else {}
        for shape in self.baseline_shapes + self.varying_shapes:
            shapes.setdefault(shape.spec.clock, []).append(shape)
        return shapes

    def breaks(self, clock: str, refinement: int = 1) -> np.ndarray:
        """Where the time functions on a clock break; smooth ones in `refinement` parts more."""
        bases = [shape.basis for shape in self.shapes.get(clock, ())]
        own = [b.breaks if b.stepwise else subdivided(b.breaks, refinement) for b in bases]
        return np.unique(np.concatenate([[], *own]))

    def is_stepwise(self, clock: str) -> bool:
        return all(shape.basis.stepwise for shape in self.shapes.get(clock, ()))

    @cached_property
    def stratification(self) -> tuple[str | None, tuple[str | None, ...]]:
        """The column that divides the baseline, and its levels."""
        specs: list[Any] = [self.cox] if self.cox else [term.spec for term in self.terms]
        found = {(spec.strata, tuple(spec.levels)) for spec in specs if spec.strata}
        if len(found) > 1:
            raise ModelError("The parts of one baseline must have the same strata=, or none.")
        return found.pop() if found else (None, (None,))

    @property
    def columns(self) -> tuple[str, ...]:
        used = [name for effect, _ in self.effects for name in effect.coding.formula.columns]
        return tuple(name for name in dict.fromkeys([*used, self.stratification[0]]) if name)

    def strata(self, frame: pd.DataFrame) -> np.ndarray:
        column, levels = self.stratification
        if column is None:
            return np.zeros(len(frame), dtype=int)
        codes, found = labelled(frame[column])
        if (
            unseen := [text for text in found if text not in levels]
            + [None] * (codes < 0).any().item()
        ):
            raise DataError(
                f"{column!r} has no level {listing(unseen)} in this model. "
                f"Known: {listing(levels, most=20)}."
            )
        return np.array([levels.index(text) for text in found], dtype=int)[codes]

    def covariates(self, frame: pd.DataFrame) -> np.ndarray:
        blocks = [e.coding.matrix(frame[list(e.coding.formula.columns)]) for e, _ in self.effects]
        return np.hstack([np.empty((len(frame), 0)), *blocks])

    def baseline_maps(self, stratum: int, readings: ClockReadings, n: int) -> list[Matrix]:
        """For each addend, the weights on theta that give its log at n readings."""
        return [
            summed([term.at(self.index, stratum, readings, n) for term in addend], n, self.n_theta)
            for addend in self.addends
        ]

    def coefficient_map(self, readings: ClockReadings, n: int) -> Matrix:
        """The weights on theta that give all the coefficients at the first reading, and so on."""
        bands = self._coefficients(readings, n)
        by_column = stacked([summed([band], n, self.n_theta) for band in bands], self.n_theta)
        return by_column[np.arange(len(bands) * n).reshape(len(bands), n).T.ravel()]

    def latent_map(self, readings: ClockReadings, n: int) -> Matrix:
        """The same for the coefficients of the latent covariates."""
        size = self.markers.n_latent
        bands = []
        for effect, g in self.associations:
            assert effect.feature is not None
            weights = self.markers.functions(effect.feature, np.asarray(readings["time"]))
            columns, values = (own.repeat(size, axis=0) for own in effect.at(g, readings, n)[0])
            bands.append(Band(columns, values * weights.reshape(-1, 1)))
        return summed(bands, n * size, self.n_theta)

    def joint_map(self, readings: ClockReadings, n: int) -> Matrix:
        """The same for the covariates' coefficients, followed by the latent covariates'."""
        maps = self.coefficient_map(readings, n), self.latent_map(readings, n)
        reading = [np.repeat(np.arange(n), own.shape[0] // max(n, 1)) for own in maps]
        return stacked(maps, self.n_theta)[np.argsort(np.concatenate(reading), kind="stable")]

    def log_ratio_map(self, x: np.ndarray, readings: ClockReadings) -> Matrix:
        """The weights on theta that give each design row's log ratio to the reference."""
        bands = self._coefficients(readings, len(x))
        scaled = [Band(band.columns, band.values * x[:, [c]]) for c, band in enumerate(bands)]
        return summed(scaled, len(x), self.n_theta)

    def _coefficients(self, readings: ClockReadings, n: int) -> list[Band]:
        return [band for effect, g in self.effects for band in effect.at(g, readings, n)]


class Layout:
    def __init__(
        self,
        graph: StateGraph,
        effects: Sequence[Effect | Frailty],
        baseline: Mapping[str, Baseline],
    ) -> None:
        self.graph, self.stated_effects, self.stated_baseline = graph, tuple(effects), baseline
        specs = [baseline[name] for name in graph.transitions]
        addends = [take_apart(spec, graph, k) for k, spec in enumerate(specs)]
        shared = [
            (own, list(terms_of(own, sum(map(len, addends[own.group.transitions[0]])) == 1)))
            for own in shared_factors(addends, graph)
        ]
        self.terms = [term for _, terms in shared for term in terms]
        self.effects = [EffectLayout(e, graph) for e in effects if isinstance(e, Effect)]
        self.frailties = FrailtyLayout([e for e in effects if isinstance(e, Frailty)], graph)
        self.markers = MarkerLayout([e.feature.marker for e in self.effects if e.feature])
        self._check_overlap()

        parameters = ParameterList()
        for term in self.terms:
            term.declare(parameters, graph)
        for effect in self.effects:
            effect.declare(parameters)
        self.markers.declare(parameters)
        self.frailties.declare(parameters)
        self.parameters = parameters.finish()
        self.n_theta = parameters.n_outputs

        def terms(k: int, product: list[Any]) -> list[Term]:
            return [
                term
                for i, factor in enumerate(product)
                for own, terms in shared
                if k in own.group.transitions and own[:2] == (factor, i == 0)
                for term in terms
            ]

        def acting(k: int) -> list[tuple[EffectLayout, int]]:
            return [(effect, g) for effect in self.effects if (g := effect.group_of(k)) is not None]

        self.transitions = [
            TransitionLayout(
                k,
                [terms(k, product) for product in addends[k]],
                spec if isinstance(spec, Cox) else None,
                [(effect, g) for effect, g in acting(k) if not effect.feature],
                [(effect, g) for effect, g in acting(k) if effect.feature],
                self.markers,
                self.n_theta,
            )
            for k, spec in enumerate(specs)
        ]
        self._check_markers()

    @property
    def theta_labels(self) -> list[str]:
        parameters = self.parameters
        return [text for name in parameters.structure.theta for text in parameters.labels[name]]

    @cached_property
    def levels(self) -> np.ndarray:
        """By transition, the direction of theta in which its whole log baseline rises by 1."""
        levels = np.zeros((len(self.transitions), self.n_theta))
        for term in (term for term in self.terms if term.leading):
            constant = term.shapes[0].basis.constant
            for k, start in ((k, start) for k, own in term.starts.items() for start in own):
                levels[k, start : start + len(constant)] = constant
        return levels

    @property
    def typical(self) -> dict[str, Any]:
        """The reference value of each covariate."""
        return {k: v for effect in self.effects[::-1] for k, v in effect.coding.typical.items()}

    def check_columns(self, at: Mapping[str, Any]) -> None:
        for name in at.keys() - self.typical.keys():
            raise ModelError(unknown("covariate in this model", name, self.typical))

    def _check_markers(self) -> None:
        if self.markers and self.frailties.blocks:
            raise ModelError("A Frailty does not combine with markers. Leave one of them out.")
        if self.markers and any(own.cox for own in self.transitions):
            raise ModelError(
                "A Cox baseline does not combine with markers, whose latent values need a full "
                "likelihood. Use Piecewise or Spline."
            )

    def _check_overlap(self) -> None:
        """Each hazard ratio must be the whole effect of its term, under a label of its own."""
        seen: set[tuple[str, object]] = set()
        for effect in self.effects:
            for term, group in ((t, g) for t in effect.coding.labels for g in effect.groups):
                for k in group.transitions:
                    if (term, k) in seen:
                        raise ModelError(
                            f"The term {term!r} acts twice on {self.graph.transitions[k]}. "
                            "Keep it in one effect, or keep the effects apart with on=."
                        )
                if (term, group.label) in seen:
                    raise ModelError(
                        f"The term {term!r} has two coefficients labelled {group.label!r}. "
                        "Name the groups with a dict in by=."
                    )
                seen |= {(term, key) for key in (*group.transitions, group.label)}
        names = pd.Index([term.name(term.group.label, None) for term in self.terms])
        if names.has_duplicates:
            raise ModelError(
                f"Different baselines are both labelled {listing(names[names.duplicated()])}. Use "
                "each clock once in a baseline, and name groups that differ with a dict in by=."
            )
