"""Integrates over any part of a cell from a function's values at the cell's fixed nodes.

The function is replaced by the polynomial through those values, so rows share their nodes and
differ only in their weights. Over a whole cell this is Gauss's rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander

from bayes_ms.numerics.cells import ranges

SMOOTH_ORDER = 5


def subdivided(breaks: np.ndarray, parts: np.ndarray | int) -> np.ndarray:
    """The breaks, with each cell between them cut into so many equal parts."""
    if len(breaks) < 2:
        return breaks
    parts = np.broadcast_to(parts, len(breaks) - 1)
    cell, part = ranges(0 * parts, parts)
    return np.append(breaks[cell] + np.diff(breaks)[cell] * part / parts[cell], breaks[-1])


@dataclass(frozen=True, eq=False)
class Grid:
    """Cells on one clock, with `order` nodes in each. Within `tolerance`, a time is on an edge."""

    edges: np.ndarray
    order: int
    tolerance: float

    @classmethod
    def covering(
        cls, low: float, high: float, breaks: np.ndarray, order: int, tolerance: float
    ) -> Self:
        tolerance = min(tolerance, np.diff(breaks).min(initial=np.inf) / 4)
        inside = breaks[(breaks > low + tolerance) & (breaks < high - tolerance)]
        return cls(np.r_[low, inside, high], order, tolerance)

    @property
    def cuts(self) -> np.ndarray:
        return self.edges[1:-1]

    @cached_property
    def nodes(self) -> np.ndarray:
        """(cells, order)"""
        fractions = (leggauss(self.order)[0] + 1) / 2
        return np.asarray(self.edges[:-1, None] + np.diff(self.edges)[:, None] * fractions)

    def interpolation(self, cell: np.ndarray | int, readings: np.ndarray) -> np.ndarray:
        """The weight of each of a cell's nodes at these readings: (readings, order)."""
        low, high = self.edges[cell], self.edges[cell + 1]
        at_readings = legvander(2 * (readings - low) / (high - low) - 1, self.order - 1)
        return np.asarray(at_readings @ self._from_nodes)

    @cached_property
    def _from_nodes(self) -> np.ndarray:
        return np.linalg.inv(legvander(leggauss(self.order)[0], self.order - 1))


def mean_weights(
    grids: Sequence[Grid],
    cells: Sequence[np.ndarray | int],
    begins: Sequence[np.ndarray],
    ends: Sequence[np.ndarray],
) -> np.ndarray:
    """Weights on the nodes of a cell of several clocks that give the mean along each segment.

    Each argument is by clock. The result is (segments, nodes), with the last clock's fastest.
    """
    n = len(begins[0])
    points, shares = leggauss(sum(grid.order - 1 for grid in grids) // 2 + 1)
    total = np.zeros((n, np.prod([grid.order for grid in grids])))
    for fraction, share in zip((points + 1) / 2, shares / 2, strict=True):
        product = np.full((n, 1), share)
        for grid, cell, begin, end in zip(grids, cells, begins, ends, strict=True):
            if grid.order > 1:
                own = grid.interpolation(cell, begin + fraction * (end - begin))
                product = (product[:, :, None] * own[:, None, :]).reshape(n, -1)
        total += product
    return total
