"""Lays intervals out as the panels that the likelihood reads, never splitting one at a cut."""

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.design.baselines import Curve
from bayes_ms.numerics.likelihood import Likelihood
from bayes_ms.numerics.sparse import Entries, selection

EXP_COST = 6  # an exponential costs about as much as this many columns


class Panels:
    """Collects curves. Theta starts with their log rates, in the order in which they are added."""

    def __init__(self, n_rates: int, n_coefficients: int) -> None:
        self.event_sums = np.zeros(n_rates + n_coefficients)
        self._n_nodes = n_rates
        self._linear = list(range(n_rates))
        self._mixing, self._panels = Entries(), list[tuple[int, ...]]()
        self._values = [np.empty(0)]
        self._next_node = self._next_rate = self._next_value = 0

    def add(
        self, curve: Curve, x: np.ndarray, pattern: np.ndarray, coefficients: np.ndarray
    ) -> None:
        """Add a curve whose intervals have the covariates `x[pattern]`."""
        crossings = curve.crossings
        n_pieces, (n_patterns, n_x) = len(crossings.widths), x.shape
        nodes = self._next_node + np.arange(n_pieces)
        self._next_node += n_pieces
        self.event_sums[nodes] += curve.events
        self.event_sums[self._n_nodes + coefficients] += x[pattern[curve.is_event]].sum(axis=0)
        first_x = len(self._linear)
        self._linear += (self._n_nodes + coefficients).tolist()
        per_time = 1 / curve.clock_rate

        if n_patterns * (n_x + n_pieces + EXP_COST) <= len(pattern) * (n_x + 3 + EXP_COST):
            exposure = crossings.exposure(pattern, n_patterns)
            self._panel(x, first_x, exposure.T, nodes, per_time * np.eye(n_pieces))
            return
        # Intervals with the same first and last piece differ only in the time that they spend there.
        route = crossings.first * n_pieces + crossings.last
        for key, rows in pd.Series(route).groupby(route).indices.items():
            first, last = divmod(int(key), n_pieces)  # type: ignore[call-overload]
            weights = np.zeros((3, last - first + 1))
            weights[0, 0] = weights[1, -1] = 1
            weights[2, 1:-1] = crossings.widths[first + 1 : last]
            used = min(last - first + 1, 3)
            exposure = np.array([crossings.head[rows], crossings.tail[rows], np.ones(len(rows))])
            self._panel(
                x[pattern[rows]],
                first_x,
                exposure[:used],
                nodes[first : last + 1],
                per_time * weights[:used],
            )

    def _panel(
        self,
        x: np.ndarray,
        first_x: int,
        exposure: np.ndarray,
        nodes: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        if not len(x):
            return
        self._panels.append(
            (self._next_value, len(x), first_x, x.shape[1], self._next_rate, len(exposure))
        )
        self._mixing.add(self._next_rate + np.arange(len(exposure)), nodes, weights)
        self._values += [x.T.ravel(), exposure.ravel()]
        self._next_value += x.size + exposure.size
        self._next_rate += len(exposure)
        limits.check_memory("The design", self._next_value, "Use fewer covariate columns.")

    def likelihood(self) -> Likelihood:
        return Likelihood(
            self.event_sums,
            selection(self._linear, len(self.event_sums)),
            self._mixing.matrix(self._next_rate, self._n_nodes),
            np.array(self._panels, dtype=np.int64).reshape(-1, 6),
            np.concatenate(self._values),
        )
