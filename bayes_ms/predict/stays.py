"""One transition's intensity along many stays, each with its own covariates and clocks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_ms.design.intensities import TransitionIntensity
from bayes_ms.numerics.averages import GAUSS_ORDER, merged, unit_rule
from bayes_ms.numerics.cells import split
from bayes_ms.predict.rates import baseline_at, multiplier

_SMOOTH_CELLS = 32
_BATCH_FLOATS = 4_000_000


@dataclass(frozen=True, eq=False)
class Stays:
    """Stays in one stratum. `origins` has each clock's readings as they begin, and `speeds` its
    rate. Within a stay, time is counted as elapsed since then, up to `length`."""

    transition: TransitionIntensity
    stratum: int
    x: np.ndarray
    origins: Mapping[str, np.ndarray]
    speeds: Mapping[str, float]
    length: np.ndarray

    def only(self, rows: np.ndarray | slice) -> Self:
        origins = {clock: readings[rows] for clock, readings in self.origins.items()}
        return replace(self, x=self.x[rows], origins=origins, length=self.length[rows])

    def integrated(self, n_draws: int) -> np.ndarray:
        """The intensity integrated over each stay: (draws, stays)."""
        edges = self._edges()
        if self._has_table:
            ((clock, own),) = edges.items()
            table, begin = self._table(own), self.origins[clock]
            end = begin + self.speeds[clock] * self.length
            rise = self._cumulative(own, table, end) - self._cumulative(own, table, begin)
            return np.asarray(np.maximum(rise, 0) * self._ratios({clock: own[-1:]}))
        out = np.zeros((n_draws, len(self.length)))
        width = n_draws * sum(map(len, edges.values())) * (1 + self.x.shape[1])
        for first in range(0, len(self.length), step := max(_BATCH_FLOATS // width, 1)):
            some = self.only(slice(first, first + step))
            starts = [some.origins[clock] for clock in edges]
            stops = [some.origins[clock] + self.speeds[clock] * some.length for clock in edges]
            parts = split(starts, stops, list(edges.values()), [0.0] * len(edges))
            pieces = some.only(parts.row)
            values = pieces._between(parts.begin * pieces.length, parts.end * pieces.length)
            opens = np.flatnonzero(np.diff(parts.row, prepend=-1))
            out[:, first : first + step] = np.add.reduceat(values, opens, axis=1)
        return out

    def time_to_reach(self, target: np.ndarray) -> np.ndarray:
        """Under one draw, when each stay's integrated intensity is `target`; infinite if never."""
        edges = self._edges()
        rows, reached = np.arange(len(target)), np.full(len(target), np.inf)
        at, left = np.zeros(len(target)), target
        ahead = {c: np.searchsorted(own, self.origins[c], side="right") for c, own in edges.items()}
        if self._has_table:
            at, left = self._skip_cells(edges, ahead, target)
        edges = {clock: np.append(own, np.inf) for clock, own in edges.items()}
        stays, going = self, at < self.length
        while going.any():
            stays, rows, at, left = stays.only(going), rows[going], at[going], left[going]
            ahead = {clock: numbers[going] for clock, numbers in ahead.items()}
            breaks = {
                clock: (own[ahead[clock]] - stays.origins[clock]) / self.speeds[clock]
                for clock, own in edges.items()
            }
            end = np.maximum(np.minimum.reduce([stays.length, *breaks.values()]), at)
            gain = np.where(end > at, stays._between(at, end)[0], 0.0)
            hit = gain > left
            if hit.any():
                reached[rows[hit]] = stays.only(hit)._invert(
                    at[hit], end[hit], left[hit], gain[hit]
                )
            for clock, times in breaks.items():
                ahead[clock] += times <= end
            at, left, going = end, left - gain, ~hit & (end < stays.length)
        return reached

    @property
    def _has_table(self) -> bool:
        """Whether all stays share one cumulative baseline, up to a factor."""
        return self.transition.proportional and len(self.origins) == 1

    @property
    def _rule(self) -> tuple[np.ndarray, np.ndarray]:
        return unit_rule(1 if self.transition.stepwise else GAUSS_ORDER)

    def _edges(self) -> dict[str, np.ndarray]:
        """For each clock, cells that cover the stays and in which the intensity is smooth."""
        edges = {}
        for clock, begin in self.origins.items():
            low, high = begin.min(), (begin + self.speeds[clock] * self.length).max()
            high = max(high, np.nextafter(low, np.inf))
            even = np.linspace(low, high, 0 if self.transition.stepwise else _SMOOTH_CELLS)
            breaks = self.transition.breaks.get(clock, np.empty(0))
            edges[clock] = merged(np.array([low, high]), even, breaks)
        return edges

    def _ratios(self, readings: Mapping[str, np.ndarray]) -> np.ndarray:
        beta = self.transition.coefficients(readings)
        if self.transition.proportional:
            return multiplier(beta[:, :, 0] @ self.x.T)
        return multiplier(np.einsum("dxn,nx->dn", beta, self.x))

    def _intensity(self, elapsed: np.ndarray) -> np.ndarray:
        readings = {c: origin + self.speeds[c] * elapsed for c, origin in self.origins.items()}
        baseline = baseline_at(self.transition, self.stratum, readings)
        return np.asarray(baseline * self._ratios(readings))

    def _between(self, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The integral over a part of each stay that crosses no break."""
        width, rule = end - begin, zip(*self._rule, strict=True)
        return np.asarray(width * sum(w * self._intensity(begin + f * width) for f, w in rule))

    def _baseline_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        ((clock, speed),) = self.speeds.items()
        total = sum(
            w * baseline_at(self.transition, self.stratum, {clock: low + f * (high - low)})
            for f, w in zip(*self._rule, strict=True)
        )
        return np.asarray(total * (high - low) / speed)

    def _table(self, edges: np.ndarray) -> np.ndarray:
        cells = self._baseline_between(edges[:-1], edges[1:])
        return np.pad(cells.cumsum(axis=1), ((0, 0), (1, 0)))

    def _cumulative(self, edges: np.ndarray, table: np.ndarray, at: np.ndarray) -> np.ndarray:
        cell = np.searchsorted(edges, at, side="right") - 1
        total, inside = table[:, cell], np.flatnonzero(at > edges[cell])
        if len(inside):
            total[:, inside] += self._baseline_between(edges[cell[inside]], at[inside])
        return total

    def _skip_cells(
        self, edges: Mapping[str, np.ndarray], ahead: dict[str, np.ndarray], target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Go straight to the cell in which the target is reached. Returns the time, and what is
        left of the target, and moves `ahead` on."""
        ((clock, own),) = edges.items()
        table, begin = self._table(own), self.origins[clock]
        ratios = np.maximum(self._ratios({clock: own[-1:]})[0], 1e-200)
        so_far = self._cumulative(own, table, begin)[0]
        goal = so_far + target / ratios
        cell = np.searchsorted(table[0], goal, side="right") - 1
        # After a very high intensity, the table has no digits left for the target.
        skips = (cell >= ahead[clock]) & (so_far * ratios < 1e6)
        ahead[clock] = np.where(skips, cell + 1, ahead[clock])
        at = np.where(skips, (own[cell] - begin) / self.speeds[clock], 0.0)
        return at, np.where(skips, (goal - table[0, cell]) * ratios, target)

    def _invert(
        self, begin: np.ndarray, end: np.ndarray, target: np.ndarray, whole: np.ndarray
    ) -> np.ndarray:
        """Where in a cell the target is reached: by Newton's method, within a shrinking bracket."""
        at = begin + (end - begin) * (target / whole)
        rows, low, high = np.arange(len(at)), begin, end
        for _ in range(0 if self.transition.stepwise else 60):
            stays, now = self.only(rows), at[rows]
            excess = stays._between(begin[rows], now)[0] - target[rows]
            low, high = np.where(excess < 0, now, low), np.where(excess < 0, high, now)
            step = now - excess / np.maximum(stays._intensity(now)[0], 1e-200)
            at[rows] = np.where((step >= low) & (step <= high), step, (low + high) / 2)
            going = np.abs(at[rows] - now) > 1e-10 * now
            rows, low, high = rows[going], low[going], high[going]
            if not len(rows):
                break
        return at
