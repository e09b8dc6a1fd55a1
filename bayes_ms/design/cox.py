"""Builds the risk sets of the partial likelihood, and draws the baseline that it leaves out."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data.histories import Histories
from bayes_ms.data.risk_sets import EventGrid, event_grid
from bayes_ms.design.curves import Curve
from bayes_ms.design.panels import Panels
from bayes_ms.design.patterns import distinct_rows
from bayes_ms.numerics.cells import ranges, split
from bayes_ms.numerics.likelihood import RiskSets
from bayes_ms.numerics.sparse import selection


class Spells(NamedTuple):
    """Parts of intervals on which the coefficients hold still, and the instants that they cover."""

    row: np.ndarray
    first: np.ndarray
    last: np.ndarray
    readings: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class CoxBaselines:
    """`panels` and `instants` are by (transition, stratum), for those that have events."""

    risk_sets: RiskSets
    panels: dict[tuple[int, int], int]
    instants: dict[tuple[int, int], np.ndarray]

    def jumps(
        self, key: tuple[int, int], thetas: np.ndarray, seeds: np.ndarray | None
    ) -> np.ndarray:
        """The cumulative baseline's jump at each instant: (thetas, instants).

        Under a flat gamma-process prior, each event adds an exponential variable over its divisor.
        Each theta has a row of `seeds`; without any, the variables are at their mean.
        """
        if key not in self.panels:
            return np.zeros((len(thetas), 0))
        ties = self.risk_sets.ties(self.panels[key])
        jumps, firsts = np.empty((len(thetas), len(ties))), np.cumsum(ties) - ties
        for i, divisors in enumerate(self.risk_sets.divisors(thetas, self.panels[key])):
            sizes: np.ndarray | float = 1.0
            if seeds is not None:
                sizes = np.random.default_rng([*seeds[i], *key]).exponential(size=len(divisors))
            jumps[i] = np.add.reduceat(sizes / divisors, firsts)
        return jumps


class CoxBuilder:
    def __init__(self, data: Histories, n_theta: int) -> None:
        self.data, self.panels = data, Panels(n_theta)
        self._counts = [np.empty(0, dtype=np.int64)]
        self._keys: dict[tuple[int, int], int] = {}
        self._instants: dict[tuple[int, int], np.ndarray] = {}

    def finish(self) -> CoxBaselines:
        risk_sets = RiskSets(**self.panels.fields([]), counts=np.concatenate(self._counts))
        return CoxBaselines(risk_sets, self._keys, self._instants)

    def add(self, curve: Curve) -> np.ndarray:
        """Add a curve, and give the instant of each of its events, counted over all panels."""
        transition, cox = curve.transition, curve.transition.cox
        assert cox is not None
        if not curve.is_event.any():
            return np.empty(0, dtype=int)
        grid = event_grid(self.data, [transition.index], cox.clock, curve.positions)
        row, first, last, readings = _spells(curve, grid, cox.clock)
        tied = curve.is_event[row] & (last == grid.last[row]) & (cox.ties == "efron")
        alike = [
            curve.pattern[row],
            first,
            last,
            tied,
            *(pd.factorize(r)[0] for r in readings.values()),
        ]
        number, kept = distinct_rows(alike)
        pattern = curve.pattern[row[kept]]

        x = transition.log_ratio_map(curve.x[pattern], {c: r[kept] for c, r in readings.items()})
        used = np.flatnonzero(np.bincount(x.indices, minlength=1))
        first_x = self.panels.linear(selection(used, self.panels.n_theta))
        tags, first_instant = self.panels.tags(curve), sum(map(len, self._counts))
        columns = np.array([np.bincount(number), first[kept], last[kept], tied[kept]], dtype=float)
        key = transition.index, curve.stratum
        self._keys[key], self._instants[key] = len(self.panels), grid.times
        own_tags = None if tags is None else tags[pattern]
        self.panels.add(
            x[:, used].toarray(), first_x, own_tags, columns, first_instant, len(grid.times)
        )
        self._counts.append(np.bincount(grid.event[curve.is_event]))
        return np.asarray(first_instant + grid.event[curve.is_event])


def _spells(curve: Curve, grid: EventGrid, clock: str) -> Spells:
    shapes, main = curve.transition.varying_shapes, curve.readings[clock]
    varying = {shape.spec.clock: curve.readings[shape.spec.clock] for shape in shapes}
    if not shapes:
        row, first, last, readings = np.arange(len(grid.first)), grid.first, grid.last, {}
    elif all(shape.basis.stepwise for shape in shapes):
        cuts = [curve.transition.breaks(name) for name in varying]
        starts, stops, tolerances = (
            [getattr(r, a) for r in varying.values()] for a in ("start", "stop", "tolerance")
        )
        segments = split(starts, stops, cuts, tolerances)
        row = segments.row
        ends = main.start[row] + segments.end * (main.stop - main.start)[row]
        passed = np.searchsorted(grid.times, ends + main.tolerance / 2, side="right")
        last = np.where(
            segments.is_last, grid.last[row], np.clip(passed, grid.first[row], grid.last[row])
        )
        first = np.where(np.roll(segments.is_last, 1), grid.first[row], np.roll(last, 1))
        readings = {
            name: np.append(own, np.inf)[piece]
            for name, own, piece in zip(varying, cuts, segments.pieces, strict=True)
        }
    else:
        limits.check_memory(
            "An effect that varies smoothly under a Cox baseline",
            20 * int((grid.last - grid.first).sum()),
            "Make the effect Piecewise, or the baseline a Spline.",
        )
        row, first = ranges(grid.first, grid.last)
        last, times = first + 1, grid.times[first]
        readings = {
            name: times
            if name == clock
            else own.start[row] + (times - main.start[row]) * own.rate / main.rate
            for name, own in varying.items()
        }
    seen = first < last
    return Spells(row[seen], first[seen], last[seen], {c: r[seen] for c, r in readings.items()})
