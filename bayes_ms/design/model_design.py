"""A whole model on particular data. Theta is the log baseline rates, then the coefficients."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.data.histories import Histories
from bayes_ms.design.baselines import Baselines, Curve, design_baselines
from bayes_ms.design.effects import EffectDesign, distinct_rows
from bayes_ms.design.parameters import ParameterList
from bayes_ms.errors import ModelError, unknown
from bayes_ms.spec.effects import Effect

if TYPE_CHECKING:
    from bayes_ms.numerics.likelihood import Likelihood


class Design:
    def __init__(self, data: Histories, effects: Sequence[Effect], baseline: Baselines) -> None:
        self.data = data
        self.baselines = design_baselines(baseline, data)
        self.effects = [EffectDesign.of(effect, data) for effect in effects]
        self._check_overlap()
        parameters = ParameterList()
        for design in self.baselines:
            design.declare(parameters)
        for effect in self.effects:
            effect.declare(parameters, data)
        self.parameters = parameters.finish()
        self.n_rates = len(self.parameters.labels["log_baseline"])
        self.n_coefficients = sum(len(effect.index) for effect in self.effects)

    @property
    def curves(self) -> list[Curve]:
        return [curve for baseline in self.baselines for curve in baseline.curves]

    @cached_property
    def likelihood(self) -> "Likelihood":
        from bayes_ms.design.panels import Panels  # brings in Numba

        panels = Panels(self.n_rates, self.n_coefficients)
        for curve in self.curves:
            acting, coefficients = self.acting_on(curve.transition)
            patterns = [effect.pattern[curve.positions] for effect in acting]
            pattern, first = distinct_rows(patterns or [np.zeros(len(curve.positions), dtype=int)])
            blocks = [e.matrix[p[first]] for e, p in zip(acting, patterns, strict=True)]
            panels.add(
                curve, np.hstack([np.empty((len(first), 0)), *blocks]), pattern, coefficients
            )
        return panels.likelihood()

    def acting_on(self, transition: int) -> tuple[list[EffectDesign], np.ndarray]:
        """The effects on a transition, and the positions of their coefficients among all."""
        acting, positions, offset = [], [np.empty(0, dtype=int)], 0
        for effect in self.effects:
            if (own := effect.coefficients_on(transition)) is not None:
                acting.append(effect)
                positions.append(offset + own)
            offset += len(effect.index)
        return acting, np.concatenate(positions)

    def check_columns(self, at: Mapping[str, Any]) -> None:
        used = dict.fromkeys(name for e in self.effects for name in e.coding.formula.columns)
        for name in at.keys() - used.keys():
            raise ModelError(unknown("covariate in this model", name, used))

    def log_ratios(self, at: Mapping[str, Any]) -> np.ndarray:
        """Weights on theta that give each transition's log ratio between `at` and the reference."""
        self.check_columns(at)
        rows = {effect: effect.coding.profile(at) for effect in self.effects}
        weights = np.zeros((len(self.data.graph.transitions), self.n_rates + self.n_coefficients))
        for k, row in enumerate(weights):
            acting, coefficients = self.acting_on(k)
            row[self.n_rates + coefficients] = np.concatenate([[], *(rows[e] for e in acting)])
        return weights

    @cached_property
    def pieces(self) -> pd.DataFrame:
        """One row for each log baseline rate in theta."""
        return pd.concat(
            [
                pd.DataFrame(
                    dict(
                        transition=self.data.graph.transitions[curve.transition],
                        stratum=curve.stratum or "",
                        piece=baseline.piece_labels,
                        clock=baseline.spec.clock,
                        start=baseline.edges[:-1],
                        stop=baseline.edges[1:],
                        events=curve.events,
                        exposure=curve.exposure,
                    )
                )
                for baseline in self.baselines
                for curve in baseline.curves
            ],
            ignore_index=True,
        )

    def _check_overlap(self) -> None:
        """Each hazard ratio must be the whole effect of its term, under a label of its own."""
        seen: set[tuple[str, int | str]] = set()
        for effect in self.effects:
            for term in effect.coding.labels:
                for group in effect.groups:
                    for k in group.transitions:
                        if (term, k) in seen:
                            raise ModelError(
                                f"The term {term!r} acts twice on {self.data.graph.transitions[k]}. "
                                "Keep it in one effect, or keep the effects apart with on=."
                            )
                    if (term, group.label) in seen:
                        raise ModelError(
                            f"The term {term!r} has two coefficients labelled {group.label!r}. "
                            "Name the groups with a dict in by=."
                        )
                    seen |= {(term, key) for key in (*group.transitions, group.label)}
