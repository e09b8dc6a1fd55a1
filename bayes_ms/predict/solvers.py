"""Solves a batch of cases, on grids that are refined until the error is within tolerance.

A solution is (times, 2 * states + transitions, cases): occupancy, time in each state, and the
expected number of each of the chain's transitions.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from bayes_ms.data.graph import StateGraph
from bayes_ms.design.intensities import TransitionIntensity
from bayes_ms.errors import ModelError
from bayes_ms.numerics.averages import GAUSS_ORDER, halved, merged, unit_rule
from bayes_ms.numerics.markov import propagate
from bayes_ms.predict.rates import BATCH_FLOATS, Rates, Setting

MARKOV_CELLS = 200_000


class OutgrownError(Exception):
    """The grids have grown so much that the batch must be made smaller."""


@dataclass(frozen=True, eq=False)
class Chain:
    """The transitions, as positions in the graph, that can be reached from `initial`."""

    n_states: int
    initial: int
    transitions: np.ndarray
    source: np.ndarray
    destination: np.ndarray

    @classmethod
    def of(cls, graph: StateGraph, initial: int, stop_at: int = -1) -> Self:
        """With `stop_at`, that state is made absorbing."""
        allowed = graph.allowed & (np.arange(len(graph.states)) != stop_at)[:, None]
        reached = csgraph.breadth_first_order(allowed, initial, return_predecessors=False)
        ks = np.flatnonzero(np.isin(graph.source, reached) & (graph.source != stop_at))
        ks = ks[np.argsort(graph.source[ks], kind="stable")]
        return cls(len(graph.states), initial, ks, graph.source[ks], graph.destination[ks])

    def first_stay(self) -> "Chain":
        """The stay that is under way, as two states: still in it, and gone."""
        ks = self.transitions[self.source == self.initial]
        return Chain(2, 0, ks, np.zeros_like(ks), np.ones_like(ks))

    @property
    def later(self) -> np.ndarray:
        """Whether each transition can end a stay that begins after the start."""
        return np.isin(self.source, self.destination)


class Solver:
    """`error` is the largest estimated error so far. Grids are kept from batch to batch."""

    def __init__(
        self,
        chain: Chain,
        transitions: Sequence[TransitionIntensity],
        setting: Setting,
        times: np.ndarray,
        tolerance: float,
    ) -> None:
        self.chain, self.transitions, self.setting = chain, transitions, setting
        self.times, self.tolerance, self.error = times, tolerance, 0.0
        self.exact = False
        self._lay_grids()

    def _lay_grids(self) -> None:
        raise NotImplementedError

    @property
    def floats_per_case(self) -> int:
        raise NotImplementedError

    def solve(self, rates: Rates, margin: float = 1.0) -> np.ndarray:
        """Solve to within `margin` times the tolerance."""
        raise NotImplementedError

    def _errors(self, rough: np.ndarray, fine: np.ndarray, rates: Rates) -> np.ndarray:
        """Differences: of time as a share of the horizon, and of large counts as a share too."""
        n = self.chain.n_states
        scale = np.maximum(fine[-1], 1.0)
        scale[n : 2 * n] = self.times[-1]
        return np.asarray(np.abs(fine - rough) * (rates.importance / scale))

    def _check_room(self, rates: Rates) -> None:
        if rates.n_cases > 1 and rates.n_cases * self.floats_per_case > 2 * BATCH_FLOATS:
            raise OutgrownError

    def _give_up(self, error: float) -> ModelError:
        return ModelError(
            f"The solver's finest grid leaves an estimated error of {error:.2g}, above the "
            f"tolerance of {self.tolerance:.2g}. An intensity may jump where it declares no break, "
            "or be very fast and depend on duration. "
            "Pass a larger tolerance=, ask for a shorter horizon, or use simulate()."
        )


class MarkovSolver(Solver):
    """Exact for stepwise rates, and of fourth order for smooth ones."""

    def _lay_grids(self) -> None:
        used = [self.transitions[k] for k in self.chain.transitions]
        self.exact = len(self.times) == 1 or all(transition.stepwise for transition in used)
        even = np.linspace(0, self.times[-1], 0 if self.exact else 17)
        breaks = [self.setting.breaks(transition, first_stay=True) for transition in used]
        self.edges = merged(self.times, even, *breaks)

    @property
    def floats_per_case(self) -> int:
        per_cell = len(self.chain.transitions) + 1 if self.exact else 4 * GAUSS_ORDER
        per_cell = per_cell if self.exact else per_cell + 4 * len(self.chain.transitions)
        return len(self.edges) * per_cell + len(self.times) * 4 * self.chain.n_states

    def solve(self, rates: Rates, margin: float = 1.0) -> np.ndarray:
        rough = self.on(self.edges, rates)
        while not self.exact:
            fine = self.on(finer := halved(self.edges), rates)
            error = float(self._errors(rough, fine, rates).max())
            if error <= margin * self.tolerance:
                self.error = max(self.error, error)
                return fine
            if len(finer) > MARKOV_CELLS:
                raise self._give_up(error)
            self.edges, rough = finer, fine
            self._check_room(rates)
        return rough

    def on(self, edges: np.ndarray, rates: Rates) -> np.ndarray:
        chain, widths, reported = self.chain, np.diff(edges), np.searchsorted(edges, self.times)
        parts = 1 if self.exact else 2
        table = np.empty((len(chain.transitions), parts * len(widths), rates.n_cases))
        if self.exact:
            nodes, operator = edges[:-1] + widths / 2, None
        else:
            # Two exponentials with these rates are the commutator-free Magnus step.
            fractions, weights = unit_rule(GAUSS_ORDER)
            nodes = (edges[:-1, None] + widths[:, None] * fractions).ravel()
            halves = weights * (1 + np.outer([-4, 4], fractions - 0.5))
            operator = sparse.kron(sparse.eye_array(len(widths)), halves, format="csr")
        for own, k in zip(table, chain.transitions, strict=True):
            if len(widths):
                rates.means(k, nodes, operator, out=own)
        if not self.exact and (table < 0).any():
            deficit = np.minimum(table, 0)
            table -= deficit
            table[:, ::2] += deficit[:, 1::2]
            table[:, 1::2] += deficit[:, ::2]
        widths, reported = np.repeat(widths / parts, parts), parts * reported
        return propagate(
            table, widths, reported, chain.source, chain.destination, chain.n_states, chain.initial
        )
