"""The survival log-likelihood: the sum over events of log intensity, less integrated intensity."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from bayes_ms.numerics.kernels import integrated_intensity
from bayes_ms.numerics.sparse import Entries, Matrix, pack


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The log-likelihood of a vector theta of log baseline rates and coefficients.

    The event terms are linear, so they are `event_sums @ theta`. For the integrated intensity,
    `linear @ theta` gives first the log baseline at each node, then the panels' coefficients, and
    `mixing` turns the nodes' rates into the panels' rates. A panel is a set of rows, stored column
    by column in `values`: covariates x, then exposures e. It adds the sum over its rows of
    exp(x @ coefficients) * (e @ rates). Each row of `panels` holds the offset in `values`, the
    number of rows, and the position and number of its coefficients and of its rates.
    """

    event_sums: np.ndarray
    linear: Matrix
    mixing: Matrix
    panels: np.ndarray
    values: np.ndarray

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The arguments of `integrated_intensity` that follow theta."""
        return (*pack(self.linear), *pack(self.mixing), self.panels, self.values)

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        total, gradient = integrated_intensity(theta, *self.arrays)
        return float(self.event_sums @ theta - total), self.event_sums - gradient

    def information(self, theta: np.ndarray) -> Matrix:
        """Minus the matrix of second derivatives."""
        n_rates, n_nodes = self.mixing.shape
        linear = self.linear @ theta
        node_rates = np.exp(linear[:n_nodes])
        rates, by_rate = self.mixing @ node_rates, np.zeros(n_rates)
        squares, products = Entries(), Entries()
        for offset, n_rows, first_x, n_x, first_rate, n_own in self.panels.tolist():
            columns = self.values[offset : offset + n_rows * (n_x + n_own)].reshape(-1, n_rows)
            x, exposure = columns[:n_x], columns[n_x:]
            own_x, own_rates = first_x + np.arange(n_x), first_rate + np.arange(n_own)
            weighted = exposure * np.exp(np.minimum(linear[own_x] @ x, 700))
            by_rate[own_rates] = weighted.sum(axis=1)
            squares.add(own_x, own_x, (x * (rates[own_rates] @ weighted)) @ x.T)
            products.add(own_rates, own_x, weighted @ x.T)
        size = len(linear)
        rate_slopes = self.mixing @ sparse.diags_array(node_rates, shape=(n_nodes, size))
        cross = rate_slopes.T @ products.matrix(n_rates, size)
        nodes = sparse.diags_array(rate_slopes.T @ by_rate)
        return self.linear.T @ (squares.matrix(size, size) + cross + cross.T + nodes) @ self.linear
