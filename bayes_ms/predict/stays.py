"""One transition's intensity along many stays, each with its own covariates and clocks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayes_ms.design.intensities import TransitionIntensity
from bayes_ms.numerics.averages import GAUSS_ORDER, merged, unit_rule
from bayes_ms.numerics.cells import split
from bayes_ms.predict.rates import BATCH_FLOATS, baseline_at, multiplier

type _Arrays = tuple[np.ndarray, ...]

_SMOOTH_CELLS = 32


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
        for rows, row, _, _, gains in self._segments(edges, n_draws):
            opens = np.flatnonzero(np.diff(row, prepend=-1))
            out[:, rows] = np.add.reduceat(gains, opens, axis=1)
        return out

    def time_to_reach(self, target: np.ndarray) -> np.ndarray:
        """Under one draw, when each stay's integrated intensity is `target`. If that is not
        within its length, the time is some later one, or infinite."""
        edges, reached = self._edges(), np.full(len(target), np.inf)
        found = self._find_in_table(edges, target) if self._has_table else None
        for rows, *cell in [found] if found else self._find_in_segments(edges, target):
            if len(rows):
                reached[rows] = self.only(rows)._invert(*cell)
        return reached

    def _segments(self, edges: Mapping[str, np.ndarray], n_draws: int) -> Iterator[_Arrays]:
        """Batches of stays, cut at every break. Gives the stays, and then for each segment its
        stay among them, its beginning and end, and its integrated intensity."""
        width = sum(map(len, edges.values())) * len(self._rule[0]) * (1 + self.x.shape[1])
        step = max(BATCH_FLOATS // (n_draws * width), 1)
        for first in range(0, len(self.length), step):
            some = self.only(rows := np.arange(first, min(first + step, len(self.length))))
            starts = [some.origins[clock] for clock in edges]
            stops = [some.origins[clock] + self.speeds[clock] * some.length for clock in edges]
            parts = split(starts, stops, [own[1:-1] for own in edges.values()], [0.0] * len(edges))
            pieces = some.only(parts.row)
            begin, end = parts.begin * pieces.length, parts.end * pieces.length
            yield rows, parts.row, begin, end, pieces._between(begin, end)

    def _find_in_segments(
        self, edges: Mapping[str, np.ndarray], target: np.ndarray
    ) -> Iterator[_Arrays]:
        """The stays that reach the target, each with the arguments of `_invert` for its cell."""
        for rows, row, begin, end, (gains,) in self._segments(edges, 1):
            opens = np.flatnonzero(np.diff(row, prepend=-1))
            rank = np.arange(len(row)) - opens[row]
            sums = np.zeros((len(rows), rank.max() + 2))
            sums[row, rank + 1] = gains
            sums = sums.cumsum(axis=1)
            hit = np.flatnonzero(sums[:, -1] > target[rows])
            cell = (sums[hit] > target[rows[hit], None]).argmax(axis=1) - 1
            at = opens[hit] + cell
            yield rows[hit], begin[at], end[at], target[rows[hit]] - sums[hit, cell], gains[at]

    def _find_in_table(self, edges: Mapping[str, np.ndarray], target: np.ndarray) -> _Arrays | None:
        """As `_find_in_segments`; None if a very high intensity leaves the table too few digits."""
        ((clock, own),) = edges.items()
        table, origin = self._table(own), self.origins[clock]
        ratios = np.maximum(self._ratios({clock: own[-1:]})[0], 1e-200)
        so_far = self._cumulative(own, table, origin)[0]
        if (so_far * ratios).max() > 1e6:
            return None
        goal = so_far + target / ratios
        hit = np.flatnonzero(goal < table[0, -1])
        cell = np.searchsorted(table[0], goal[hit], side="right") - 1
        begin, end = ((own[c] - origin[hit]) / self.speeds[clock] for c in (cell, cell + 1))
        passed, ratios = np.maximum(table[0, cell], so_far[hit]), ratios[hit]
        left, whole = (goal[hit] - passed) * ratios, (table[0, cell + 1] - passed) * ratios
        return hit, np.maximum(begin, 0), end, left, whole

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
        """Constant hazard ratios: (draws, stays)."""
        return multiplier(self.transition.coefficients(readings)[:, :, 0] @ self.x.T)

    def _intensity(self, elapsed: np.ndarray) -> np.ndarray:
        """At elapsed times (nodes, stays): (draws, nodes, stays)."""
        readings = {c: (at + self.speeds[c] * elapsed).ravel() for c, at in self.origins.items()}
        baseline = baseline_at(self.transition, self.stratum, readings).reshape(-1, *elapsed.shape)
        if self.transition.proportional:
            return np.asarray(baseline * self._ratios(readings)[:, None])
        beta = self.transition.coefficients(readings)
        beta = beta.reshape(*beta.shape[:2], *elapsed.shape)
        return np.asarray(baseline * multiplier(np.einsum("dxmn,nx->dmn", beta, self.x)))

    def _between(self, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The integral over a part of each stay that crosses no break."""
        fractions, weights = self._rule
        values = self._intensity(begin + np.outer(fractions, end - begin))
        return np.asarray((end - begin) * (weights @ values))

    def _baseline_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        ((clock, speed),) = self.speeds.items()
        fractions, weights = self._rule
        nodes = low + np.outer(fractions, high - low)
        values = baseline_at(self.transition, self.stratum, {clock: nodes.ravel()})
        return np.asarray(weights @ values.reshape(-1, *nodes.shape) * (high - low) / speed)

    def _table(self, edges: np.ndarray) -> np.ndarray:
        cells = self._baseline_between(edges[:-1], edges[1:])
        return np.pad(cells.cumsum(axis=1), ((0, 0), (1, 0)))

    def _cumulative(self, edges: np.ndarray, table: np.ndarray, at: np.ndarray) -> np.ndarray:
        cell = np.searchsorted(edges, at, side="right") - 1
        total, inside = table[:, cell], np.flatnonzero(at > edges[cell])
        if len(inside):
            total[:, inside] += self._baseline_between(edges[cell[inside]], at[inside])
        return total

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
            step = now - excess / np.maximum(stays._intensity(now[None])[0, 0], 1e-200)
            at[rows] = np.where((step >= low) & (step <= high), step, (low + high) / 2)
            going = np.abs(at[rows] - now) > 1e-10 * now
            rows, low, high = rows[going], low[going], high[going]
            if not len(rows):
                break
        return at
