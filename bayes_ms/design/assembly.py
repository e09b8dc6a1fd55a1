"""Puts the likelihood together from curves, and keeps each event's own term."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from bayes_ms.design.cox import CoxBaselines, CoxBuilder
from bayes_ms.design.curves import Curve
from bayes_ms.design.exposure import ExposureBuilder
from bayes_ms.numerics.likelihood import Likelihood, Part, SummedRates
from bayes_ms.numerics.sparse import Band, Matrix, stacked, summed, widened

if TYPE_CHECKING:
    from bayes_ms.design.model_design import Design


class Assembly:
    """Events are in the order of their curves; `event_positions` are the intervals that they end.

    `baseline_events` sums the baselines' bases over the events.
    """

    def __init__(
        self, curves: Iterable[Curve], design: "Design", n_theta: int, refinement: int
    ) -> None:
        exposure, cox = ExposureBuilder(n_theta, refinement), CoxBuilder(design.data, n_theta)
        joint = _joint_builder(design, refinement)
        self.n_theta, self.baseline_events = n_theta, np.zeros(n_theta)
        self._sums: list[tuple[list[Matrix], np.ndarray]] = []
        linear, facts = [], [np.empty((4, 0), dtype=int)]
        for curve in curves:
            transition, readings = curve.transition, curve.at_events
            pattern = curve.pattern[curve.is_event]
            n, none = len(pattern), np.full(len(pattern), -1)
            offsets = Band(curve.offsets[pattern], np.ones(curve.offsets[pattern].shape))
            terms = widened(transition.log_ratio_map(curve.x[pattern], readings), n_theta)
            terms += summed([offsets], n, n_theta)
            maps = [
                widened(m, n_theta) for m in transition.baseline_maps(curve.stratum, readings, n)
            ]
            for own in maps:
                self.baseline_events += own.sum(axis=0) / len(maps)
            linear.append(terms + maps[0] if len(maps) == 1 else terms)
            instant = cox.add(curve) if transition.cox else none
            if maps:
                (joint if joint and transition.associations else exposure).add(curve)
            total = self._add_sum(maps) if len(maps) > 1 else none
            facts.append(
                np.array(
                    [curve.positions[curve.is_event], none + 1 + transition.index, instant, total]
                )
            )
        self.event_positions, self.event_transitions, self._instant, self._total = np.hstack(facts)
        self._linear = stacked(linear, n_theta)

        self.cox: CoxBaselines | None = cox.finish() if (self._instant >= 0).any() else None
        self.sums = self._summed_rates() if (self._total >= 0).any() else None
        self.exposure = exposure.finish() if len(exposure.panels) else None
        parts: list[Part | None] = [
            self.exposure,
            self.sums,
            self.cox.risk_sets if self.cox else None,
        ]
        parts.append(joint.finish() if joint else None)
        event_sums = np.asarray(self._linear.sum(axis=0), dtype=float)
        self.likelihood = Likelihood(event_sums, {part.name: part for part in parts if part})

    def _add_sum(self, maps: list[Matrix]) -> np.ndarray:
        """Keep the distinct values of an additive baseline at events, and give each event's."""
        probe = np.random.default_rng(0).standard_normal(self.n_theta)
        _, first, number, counts = np.unique(
            sum(own @ probe for own in maps),
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        before = sum(len(counts) for _, counts in self._sums)
        self._sums.append(([own[first] for own in maps], counts))
        return np.asarray(before + number)

    def _summed_rates(self) -> SummedRates:
        adding = [
            sparse.hstack([sparse.eye_array(len(n))] * len(maps))
            for maps, n in self._sums
            if len(n)
        ]
        return SummedRates(
            stacked([own for maps, _ in self._sums for own in maps], self.n_theta),
            sparse.csr_array(sparse.block_diag(adding)),
            np.concatenate([counts for _, counts in self._sums]).astype(float),
        )

    def event_terms(self, theta: np.ndarray) -> np.ndarray:
        """Each event's log intensity; under a Cox baseline, its log share of the risk set."""
        terms: np.ndarray = self._linear @ theta
        if self.sums:
            terms += np.append(self.sums.log_rates(theta), 0)[self._total]
        if self.cox:
            risk_sets = self.cox.risk_sets
            own = (next(risk_sets.divisors(theta[None], p)) for p in range(len(risk_sets.panels)))
            firsts = np.cumsum(risk_sets.counts) - risk_sets.counts
            means = np.add.reduceat(np.log(np.concatenate(list(own))), firsts) / risk_sets.counts
            terms -= np.append(means, 0)[self._instant]
        return terms


def _joint_builder(design: "Design", refinement: int) -> ExposureBuilder | None:
    if not design.layout.markers:
        return None
    from bayes_ms.design.joint import JointBuilder  # has kernels of its own to load

    return JointBuilder(design.markers, design.n_theta, design.layout.n_theta, refinement)
