"""The solver for intensities that depend on when a state was entered."""

import copy
from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bayes_ms import limits
from bayes_ms.design.intensities import TransitionIntensity
from bayes_ms.numerics.averages import GAUSS_ORDER, cell_means, halved, merged
from bayes_ms.numerics.markov import LANES
from bayes_ms.numerics.renewal import march
from bayes_ms.predict.rates import Rates, Setting, uses_duration, uses_entry
from bayes_ms.predict.solvers import Chain, MarkovSolver, OutgrownError, Solver

RENEWAL_CELLS = 4_000
RENEWAL_TABLE = 20_000_000  # rates of one case
_BREAKS_ON_MESH = 150  # with more, as under a Cox baseline, rates are averaged over them
_NARROWEST = 1e-7  # of the horizon: in a narrower cell, rounding outweighs the gain


def solver_for(
    chain: Chain,
    transitions: Sequence[TransitionIntensity],
    setting: Setting,
    times: np.ndarray,
    tolerance: float,
) -> Solver:
    """`times` are elapsed, distinct and increasing from 0."""
    renews = any(uses_duration(transitions[k]) for k in chain.transitions[chain.later])
    kind = RenewalSolver if renews and len(times) > 1 else MarkovSolver
    return kind(chain, transitions, setting, times, tolerance)


class RenewalSolver(Solver):
    """Solves on a mesh and on its halves. Their difference bounds the error, and is then removed
    by Richardson's extrapolation.

    Round a cycle that is much faster than the mesh, the error is of first order. A third, finer
    solution shows that, and removes it.
    """

    def _lay_grids(self) -> None:
        chain, horizon = self.chain, self.times[-1]
        what = "times, with intensities that depend on duration,"
        limits.check_size(what, len(self.times) - 1, RENEWAL_CELLS, "Ask for fewer.")
        self.later = chain.transitions[chain.later]
        self.exits = [self.later[chain.source[chain.later] == j] for j in range(chain.n_states)]
        self.time_breaks = {
            k: self.setting.breaks(self.transitions[k], first_stay=False) for k in self.later
        }
        first = [self.transitions[k] for k in chain.first_stay().transitions]
        graded = horizon * np.append(np.linspace(0, 1, 9), 2.0 ** -np.arange(4, 8))
        self.mesh = merged(self.times, graded, self.setting.changes)
        for breaks in (
            np.concatenate(list(self.time_breaks.values())),
            *(self.setting.breaks(t, first_stay=True) for t in first if t.stepwise),
        ):
            inside = np.unique(breaks[(breaks > _NARROWEST * horizon) & (breaks < horizon)])
            if len(inside) <= _BREAKS_ON_MESH:
                apart = np.abs(inside[:, None] - self.mesh).min(axis=1) > _NARROWEST * horizon
                self.mesh = merged(self.mesh, inside[apart])
        self.first_order, self.probed = False, len(self.mesh) + 75
        self.ends_matter, self.ordinary = False, len(self.mesh) + 100
        self.pieces, self.smooth = [], []
        for exits in self.exits:
            own = [t for k in exits if uses_duration(t := self.transitions[k])]
            self.smooth.append(any(uses_entry(t) or not t.stepwise for t in own))
            even = np.linspace(0, horizon, 9 if self.smooth[-1] else 2)
            self.pieces.append(merged(even, *(self._duration_breaks(t) for t in own)))

    @staticmethod
    def _duration_breaks(transition: TransitionIntensity) -> np.ndarray:
        return np.asarray(transition.breaks.get("duration", np.empty(0)))

    def _follows_time(self, k: int) -> bool:
        transition, breaks = self.transitions[k], self.time_breaks[k]
        smooth = not transition.stepwise and bool(transition.breaks.keys() - {"duration"})
        return smooth or uses_entry(transition) or ((breaks > 0) & (breaks < self.times[-1])).any()

    @property
    def floats_per_case(self) -> int:
        size = 2 * len(self.mesh) * 4 * (2 * self.chain.n_states + len(self.chain.transitions))
        for exits, pieces, smooth in zip(self.exits, self.pieces, self.smooth, strict=True):
            for k in exits:
                cells = 2 * len(self.mesh) + len(self.time_breaks[k])
                order = 1 if self.transitions[k].stepwise else GAUSS_ORDER
                along = cells if any(map(self._follows_time, exits)) else 1
                size += along * len(pieces) * (1 + smooth) * (1 + order)
        return size * (4 if self.first_order else 1)

    def solve(self, rates: Rates, margin: float = 1.0) -> np.ndarray:
        target, earlier = margin * self.tolerance, [np.inf] * 3
        while True:
            finer, reported = self._halved(self.pieces), np.searchsorted(self.mesh, self.times)
            rough = self._on(self.mesh, self.pieces, rates)[0]
            fine, tables = self._on(halved(self.mesh), finer, rates)
            errors = self._errors(rough, fine[::2], rates)
            result, by_case = self._extrapolated(rough[reported], fine[2 * reported], rates, target)
            by_draw = by_case.reshape(-1, rates.shape[2]).max(axis=0)
            hard, error = ~(by_draw <= target), float(by_draw.max())
            if not hard.any() or (hard.mean() <= 0.5 and len(self.mesh) > self.ordinary):
                self.error = max(self.error, float(by_draw[~hard].max()))
                if hard.any():
                    cases = np.broadcast_to(hard, rates.shape).ravel()
                    result[:, :, cases] = self._solve_apart(rates, np.flatnonzero(hard), margin)
                return result
            before = len(self.mesh) + sum(map(len, self.pieces))
            from_mesh = max(float(errors[reported].max()), error)
            if any(self.smooth):
                between = self._on(self.mesh, finer, rates)[0]
                errors = self._errors(between, fine[::2], rates)
                from_mesh = float(errors[reported].max())
                if self._errors(rough, between, rates)[reported].max() > target / 4:
                    self._refine_pieces(tables, rates)
            if from_mesh > target / 4:
                stalls = sum(from_mesh > 0.9 * own for own in earlier[-3:])
                self._refine_mesh(fine, errors, rates, stalls)
                earlier.append(from_mesh if stalls < 3 else np.inf)
            if (
                len(self.mesh) + sum(map(len, self.pieces)) == before
                or len(self.mesh) > RENEWAL_CELLS + len(self.times)
                or self.floats_per_case > RENEWAL_TABLE
            ):
                raise self._give_up(error)
            self._check_room(rates)

    def _extrapolated(
        self, rough: np.ndarray, fine: np.ndarray, rates: Rates, target: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """From solutions at the times asked for: the best one, and each case's estimated error."""
        result, errors = (4 * fine - rough) / 3, self._errors(rough, fine, rates).max(axis=(0, 1))
        # Round a fast cycle the order of the error is unclear, so differences can understate it.
        caution = np.where(fine[-1, 2 * self.chain.n_states :].sum(axis=0) > 20, 2.0, 1.0)
        if (caution * errors).max() <= target or not (
            self.first_order or len(self.mesh) > 2 * self.probed
        ):
            return result, caution * errors
        self.probed, mesh = len(self.mesh), halved(halved(self.mesh))
        finest = self._on(mesh, self._halved(self._halved(self.pieces)), rates)[0]
        finest = finest[4 * np.searchsorted(self.mesh, self.times)]
        self.first_order |= self._errors(fine, finest, rates).max() > 0.35 * errors.max()
        left = self._errors(2 * fine - rough, 2 * finest - fine, rates).max(axis=(0, 1))
        return (8 * finest - 6 * fine + rough) / 3, caution * left

    def _solve_apart(self, rates: Rates, draws: np.ndarray, margin: float) -> np.ndarray:
        """Refine a copy of the grids for a few hard draws, as of a prior, and spare the rest."""
        other = copy.copy(self)
        other.pieces = list(self.pieces)
        try:
            result = other.solve(rates.under(rates.intensities.take(draws)), margin)
        except OutgrownError:
            vars(self).update(vars(other))
            raise
        self.error = other.error
        return result

    def _halved(self, pieces: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [halved(p) if smooth else p for p, smooth in zip(pieces, self.smooth, strict=True)]

    def _refine_mesh(self, fine: np.ndarray, errors: np.ndarray, rates: Rates, stalls: int) -> None:
        """Halve the cells in which entries are least even, or in which the error grows most.

        If that has stalled, the cause is usually a cell after which rates jump; else halve all.
        """
        n, widths = self.chain.n_states, np.diff(self.mesh)
        flows = np.diff(fine[:, 2 * n :], axis=0) / np.maximum(fine[-1, 2 * n :], 1.0)
        uneven = (np.abs(flows[::2] - flows[1::2]) * rates.importance).max(axis=(1, 2))
        growth = np.diff(errors, axis=0).max(axis=(1, 2))
        wide = widths > _NARROWEST * self.times[-1]
        marked = _worst(uneven * widths * wide) | _worst(growth * wide)
        if stalls or self.ends_matter:
            self.ends_matter = self.ends_matter or stalls > 1
            marked |= np.isin(self.mesh[1:], np.concatenate(list(self.time_breaks.values())))
        self.mesh = halved(self.mesh, wide & (marked | (stalls == 3)))

    def _refine_pieces(self, tables: Sequence[np.ndarray], rates: Rates) -> None:
        """Halve the pieces of duration over which the rates change most for those who are left."""
        for j in np.flatnonzero(self.smooth).tolist():
            widths, table = np.diff(self.pieces[j]), tables[j]
            hazards = (table[:, ::2] + table[:, 1::2]).sum(axis=2) * widths[:, None] / 2
            left = np.exp(-np.minimum(hazards.cumsum(axis=1) - hazards, 50)) * rates.importance
            change = np.abs(table[:, ::2] - table[:, 1::2]).sum(axis=2) * widths[:, None]
            effect = (change / (1 + hazards) * left).max(axis=(0, 2))
            self.pieces[j] = halved(self.pieces[j], _worst(effect * widths) | _worst(effect, 0.3))

    def _on(
        self, mesh: np.ndarray, pieces: Sequence[np.ndarray], rates: Rates
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """The solution at every point of the mesh, and each state's table of rates."""
        chain, n = self.chain, self.chain.n_states
        is_first = chain.source == chain.initial
        stay = MarkovSolver(chain.first_stay(), self.transitions, self.setting, mesh, 0.0)
        first = stay.on(stay.edges, rates)
        inflow = np.zeros((len(mesh) - 1, n, rates.n_cases))
        inflow[:, chain.destination[is_first]] = np.diff(first[:, 4:], axis=0)

        tables = [self._table(j, mesh, pieces[j], rates) for j in range(n)]
        flat = [table.reshape(-1, rates.n_cases) for table in tables]
        rates_at = np.empty((n, len(mesh) - 1), dtype=np.int64)
        for j, begin in enumerate(_offsets(flat)[:-1]):
            rates_at[j] = begin + np.arange(len(tables[j])) * (len(flat[j]) // len(tables[j]))
        layout = (np.concatenate(pieces), _offsets(pieces), _offsets(self.exits))
        out = np.zeros((len(mesh), 2 * n + len(is_first), rates.n_cases))
        rows = np.append(np.arange(2 * n), 2 * n + np.flatnonzero(chain.later))
        for begin in range(0, rates.n_cases, LANES):
            cases = slice(begin, begin + LANES)
            out[:, rows, cases] = march(
                mesh,
                np.ascontiguousarray(inflow[:, :, cases]),
                np.concatenate([table[:, cases] for table in flat]),
                rates_at,
                *layout,
                chain.destination[chain.later],
            )
        out[:, chain.initial] += first[:, 0]
        out[:, n + chain.initial] += first[:, 2]
        out[:, 2 * n + np.flatnonzero(is_first)] += first[:, 4:]
        return out, tables

    def _table(self, j: int, mesh: np.ndarray, pieces: np.ndarray, rates: Rates) -> np.ndarray:
        """Mean rates out of state j: (cells, or 1 if time plays no part, pieces, exits, cases)."""
        exits, whole = self.exits[j], mesh[[0, -1]]
        n_cells = len(mesh) - 1 if any(map(self._follows_time, exits)) else 1
        table = np.empty((n_cells, len(pieces) - 1, len(exits), rates.n_cases))
        for column, k in enumerate(exits):
            transition = self.transitions[k]
            in_time, in_duration = self._follows_time(k), uses_duration(transition)
            order = 1 if transition.stepwise else 2 if in_time and in_duration else GAUSS_ORDER
            rows, columns = mesh if in_time else whole, pieces if in_duration else whole
            elapsed, by_time = cell_means(rows, self.time_breaks[k], order if in_time else 1)
            duration, by_duration = cell_means(columns, np.empty(0), order if in_duration else 1)
            means = rates.means(
                k,
                np.repeat(elapsed, len(duration)),
                _both(by_time, by_duration),
                np.tile(duration, len(elapsed)),
            )
            table[:, :, column] = means.reshape(len(rows) - 1, len(columns) - 1, -1)
        return table


def _both(outer: sparse.csr_array, inner: sparse.csr_array) -> sparse.csr_array | None:
    """The rule for rectangles; None if it leaves values as they are."""
    if all(rule.shape[0] == rule.shape[1] for rule in (outer, inner)):
        return None
    return sparse.kron(outer, inner, format="csr")


def _offsets(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.cumsum([0, *map(len, arrays)])


def _worst(sizes: np.ndarray, share: float = 0.6) -> np.ndarray:
    """Marks the largest sizes, which together make up this share of the total."""
    ordered = np.sort(np.maximum(sizes, 0))[::-1]
    least = ordered[np.searchsorted(ordered.cumsum(), share * ordered.sum() * (1 - 1e-9))]
    return np.asarray((sizes >= least) & (sizes > 0))
