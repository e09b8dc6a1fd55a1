"""Runs the solvers over profiles, frailties and draws, in batches of bounded size."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from bayes_ms import limits
from bayes_ms.design.intensities import Intensities
from bayes_ms.errors import ModelError
from bayes_ms.numerics.averages import normal_rule
from bayes_ms.predict.arguments import whole_number
from bayes_ms.predict.profiles import Profiles
from bayes_ms.predict.rates import BATCH_FLOATS, Rates, Setting
from bayes_ms.predict.semi_markov import solver_for
from bayes_ms.predict.solvers import Chain, MarkovSolver, OutgrownError, Solver
from bayes_ms.progress import Progress

BY_STATE = ("occupancy", "time_in_state", "ever_entered", "visits")
BY_TRANSITION = ("exit_risk", "transitions")
_MOST_CASES = 16_384
_PILOT_DRAWS = 16


@dataclass(frozen=True)
class Options:
    """How a prediction is computed. See `predict` for their meaning."""

    frailty: str = "marginal"
    tolerance: float = 1e-4
    progressbar: bool = True

    def __post_init__(self) -> None:
        if self.frailty not in ("marginal", "typical"):
            raise ModelError(f"frailty must be 'marginal' or 'typical', not {self.frailty!r}.")
        if not 1e-9 <= self.tolerance <= 0.1:
            raise ModelError(f"tolerance must lie between 1e-9 and 0.1, not {self.tolerance!r}.")


def count_draws(intensities: Intensities) -> int:
    return int(np.prod(intensities.draw_shape))


def some_draws(intensities: Intensities, positions: np.ndarray) -> Intensities:
    return intensities.take(positions) if intensities.draw_shape else intensities


def thinned(intensities: Intensities, draws: int | None) -> tuple[Intensities, dict[str, Any]]:
    """About `draws` of the draws, evenly spaced in each chain, and their coordinates."""
    draws = None if draws is None else whole_number(draws, "draws")
    if not intensities.draw_shape:
        return intensities, {}
    chains, length = intensities.draw_shape
    each = length if draws is None else min(length, -(-draws // chains))
    kept = np.arange(each) * length // each
    if each < length:
        intensities = intensities.take((np.arange(chains)[:, None] * length + kept).ravel())
    return intensities, {"chain": np.arange(chains), "draw": kept}


def solve(
    intensities: Intensities,
    profiles: Profiles,
    times: np.ndarray,
    mixing: sparse.sparray,
    options: Options,
    *,
    mean_of_draws: bool = False,
) -> tuple[dict[str, np.ndarray], float]:
    """Each quantity as (draws, rows, times, states or transitions), and the estimated error.

    The rows are `mixing` (rows, profiles) times the profiles' own predictions.
    """
    graph, n_draws = intensities.graph, count_draws(intensities)
    n_states, n_moves = len(graph.states), len(graph.transitions)
    elapsed = np.union1d(0.0, times - profiles.start)
    elapsed = elapsed[np.diff(elapsed, append=np.inf) > 1e-14 * elapsed]
    asked = np.searchsorted(elapsed, times - profiles.start)
    width = len(BY_STATE) * n_states + len(BY_TRANSITION) * n_moves
    shape = (1 if mean_of_draws else n_draws, mixing.shape[0], len(times), width)
    limits.check_memory(
        f"A prediction for {shape[1]:,} profiles, {len(times):,} times and {shape[0]:,} draws",
        int(np.prod(shape, dtype=float)),
        "Ask for fewer times or profiles, pass draws=, or average with standardise().",
    )
    out, mixing, error = np.zeros(shape), sparse.csc_array(mixing), 0.0
    nodes, weights = np.empty((1, 0)), np.ones(1)
    if intensities.frailty_root is not None and options.frailty == "marginal":
        _check_history_is_known(intensities, profiles)
        nodes, weights = normal_rule(intensities.frailty_root.shape[2])
    designs, strata = profiles.designs(intensities)
    with Progress("Predicting", len(profiles) * n_draws, options.progressbar) as bar:
        for setting, members in profiles.batches(intensities, strata):
            rates = Rates(intensities, setting, profiles.frames, designs, members, nodes, weights)
            job = _Job(rates, elapsed, options.tolerance)
            for draws, chosen, values in job.run():
                values = values[asked].transpose(2, 3, 0, 1)
                values = values.sum(axis=1, keepdims=True) / n_draws if mean_of_draws else values
                shares = mixing[:, chosen].tocsr()
                rows = np.flatnonzero(np.diff(shares.indptr))
                mixed = shares[rows] @ values.reshape(len(chosen), -1)
                into = slice(None) if mean_of_draws else draws
                out[into, rows] += mixed.reshape(len(rows), *values.shape[1:]).swapaxes(0, 1)
                bar.advance(len(chosen) * (draws.stop - draws.start))
            error = max(error, *(solver.error for solver in job.solvers))
    ends = np.cumsum([n_states] * len(BY_STATE) + [n_moves] * len(BY_TRANSITION))
    quantities = dict(zip(BY_STATE + BY_TRANSITION, np.split(out, ends[:-1], axis=-1), strict=True))
    for name in ("occupancy", "ever_entered", "exit_risk"):
        np.minimum(quantities[name], 1.0, out=quantities[name])
    return quantities, error


def _check_history_is_known(intensities: Intensities, profiles: Profiles) -> None:
    origin = max(intensities.follow_up[0], 0.0)
    unbroken = profiles.duration >= profiles.start - origin - 1e-9 * abs(profiles.start)
    if profiles.start > origin and (len(profiles.changes) or not unbroken.all()):
        raise ModelError(
            "With a frailty, a prediction from a later time depends on the whole history so far. "
            "That is built for a subject who has stayed in one state from the beginning, with "
            "fixed covariates: say so with duration= equal to start. Otherwise pass "
            "frailty='typical', for a subject whose frailty is 1."
        )


class _Job:
    """The profiles of one setting."""

    def __init__(self, rates: Rates, elapsed: np.ndarray, tolerance: float) -> None:
        self.rates, self.elapsed = rates, elapsed
        intensities, setting = rates.intensities, rates.setting
        graph = self.graph = intensities.graph

        def solver(chain: Chain) -> Solver:
            return solver_for(chain, intensities.transitions, setting, elapsed, tolerance)

        self.main = solver(chain := Chain.of(graph, setting.state))
        returns = np.isfinite(graph.distance[chain.destination, chain.source])
        on_cycle = set(chain.source[returns].tolist())
        # Only on a cycle do first entries and first exits differ from all of them.
        self.first_entries = {
            j: solver(Chain.of(graph, setting.state, j)) for j in on_cycle - {setting.state}
        }
        self.first_exits = solver(chain.first_stay()) if setting.state in on_cycle else self.main
        self.solvers = list({self.main, self.first_exits, *self.first_entries.values()})
        self.past = None
        if rates.nodes.size and (waited := setting.start - max(intensities.follow_up[0], 0.0)) > 0:
            clocks: Mapping[str, tuple[float, float]] = {
                name: (reading - rate * waited, rate)
                for name, (reading, rate) in setting.clocks.items()
            }
            earlier: Setting = replace(setting, start=setting.start - waited, clocks=clocks)
            window = np.array([0.0, waited])
            self.past = MarkovSolver(
                chain.first_stay(), intensities.transitions, earlier, window, tolerance / 100
            )

    def run(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yields draws, profiles and their values as (times, quantities, profiles, draws)."""
        if self.rates.n_cases > 2 * _PILOT_DRAWS:
            with suppress(OutgrownError):
                self._fit_grids()
        return self._batches(self.rates, 0, self.rates.shape[2])

    def _batches(
        self, whole: Rates, first: int, end: int
    ) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        n_profiles, n_nodes, _ = whole.shape
        while first < end:
            cases = self._batch_size()
            last = min(end, first + max(cases // (n_profiles * n_nodes), min(cases, 64)))
            own = whole.under(some_draws(whole.intensities, np.arange(first, last)))
            nodes = max(cases // (last - first), 1)
            step = max(nodes // n_nodes, 1)
            for i in range(0, n_profiles, step):
                chosen = slice(i, i + step)
                parts = (own.part(chosen, slice(j, j + nodes)) for j in range(0, n_nodes, nodes))
                try:
                    values = self._over_frailty(parts)
                except OutgrownError:
                    yield from self._batches(whole.part(slice(i, None), slice(None)), first, last)
                    break
                yield slice(first, last), whole.profiles[chosen], values
            first = last

    def _batch_size(self) -> int:
        size = max(solver.floats_per_case for solver in self.solvers)
        return int(np.clip(BATCH_FLOATS // size, 1, _MOST_CASES))

    def _fit_grids(self) -> None:
        """Refine on a few cases, with a margin, so that whole batches are seldom solved twice."""
        whole = self.rates
        n_profiles, n_nodes, n_draws = whole.shape
        count = min(n_draws, _PILOT_DRAWS // (1 if n_profiles * n_nodes == 1 else 4))
        sample = some_draws(whole.intensities, np.arange(count) * n_draws // count)
        likeliest = int(whole.weights.argmax())
        pilot = whole.under(sample).part(
            slice(0, None, -(-n_profiles // 4)), slice(likeliest, likeliest + 1)
        )
        for solver in self.solvers:
            if not solver.exact:
                solver.solve(pilot, margin=0.7)

    def _over_frailty(self, parts: Iterator[Rates]) -> np.ndarray:
        total: Any = 0.0
        mass: Any = 0.0
        for rates in parts:
            values = self._quantities(rates)
            values = values.reshape(*values.shape[:2], *rates.shape)
            if not rates.nodes.size:
                return values[:, :, :, 0]
            weights = np.broadcast_to(rates.weights[:, None], rates.shape)
            if self.past is not None:
                stayed = self.past.solve(replace(rates, setting=self.past.setting))[-1, 0]
                weights = weights * np.maximum(stayed, 1e-290).reshape(rates.shape)
            total, mass = (
                total + np.einsum("tqpnd,pnd->tqpd", values, weights),
                mass + weights.sum(1),
            )
        return np.asarray(total / mass)

    def _quantities(self, rates: Rates) -> np.ndarray:
        """(times, quantities, cases), in the order of BY_STATE and BY_TRANSITION."""
        chain, n, n_moves = self.main.chain, len(self.graph.states), len(self.graph.transitions)
        solution = self.main.solve(rates)
        np.maximum(solution, 0.0, out=solution)
        out = np.zeros((len(self.elapsed), 4 * n + 2 * n_moves, rates.n_cases))
        occupancy, spent, ever, visits, risk, counts = np.split(
            out, [n, 2 * n, 3 * n, 4 * n, 4 * n + n_moves], axis=1
        )
        out[:, : 2 * n] = solution[:, : 2 * n]
        if not self.main.exact:
            occupancy /= occupancy.sum(axis=1, keepdims=True)
            spent[1:] *= self.elapsed[1:, None, None] / spent[1:].sum(axis=1, keepdims=True)
        visits[:, chain.initial] = 1.0
        for i, k in enumerate(chain.transitions):
            counts[:, k] = solution[:, 2 * n + i]
            visits[:, chain.destination[i]] += counts[:, k]
        ever[:] = visits
        ever[:, chain.initial] = 1.0
        for j, solver in self.first_entries.items():
            ever[:, j] = np.maximum(solver.solve(rates)[:, j], occupancy[:, j])
        exits = chain.first_stay().transitions
        if self.first_exits is self.main:
            risk[:, exits] = counts[:, exits]
        else:
            risk[:, exits] = np.maximum(self.first_exits.solve(rates)[:, 4:], 0.0)
        return out
