"""The functions of a clock that baselines and effects are weighted sums of."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bayes_ms.numerics.pieces import piece_of
from bayes_ms.numerics.quadrature import subdivided
from bayes_ms.numerics.sparse import Band

LEAST_CELLS = 8


@dataclass(frozen=True, eq=False)
class Splines:
    """B-splines on `edges`, which sum to 1 and are constant beyond them. Degree 0 gives steps."""

    edges: np.ndarray
    degree: int

    @property
    def size(self) -> int:
        return len(self.edges) - 1 + self.degree

    @property
    def stepwise(self) -> bool:
        return self.degree == 0

    @property
    def constant(self) -> np.ndarray:
        """The weights that give the function 1."""
        return np.ones(self.size)

    @property
    def breaks(self) -> np.ndarray:
        """The knots, and for a smooth function further points that keep every cell short."""
        if self.stepwise:
            return self.edges[1:-1]
        parts = np.ceil(LEAST_CELLS * np.diff(self.edges) / np.ptp(self.edges) - 1e-9).astype(int)
        return subdivided(self.edges, parts)

    @property
    def positions(self) -> np.ndarray:
        """Where each function has its weight: the mean of its knots."""
        width = self.degree + 2
        return np.convolve(self._knots, np.ones(width) / width, mode="valid")

    @property
    def _knots(self) -> np.ndarray:
        return np.pad(self.edges, self.degree, mode="edge")

    def at(self, readings: np.ndarray, tolerance: float = 0.0) -> Band:
        piece = piece_of(readings, self.edges[1:-1], tolerance)[:, None]
        if self.stepwise or not len(readings):
            return Band(piece, np.ones(piece.shape))
        from scipy.interpolate import BSpline  # slow to import

        inside = np.clip(readings, self.edges[0], self.edges[-1])
        matrix = BSpline.design_matrix(inside, self._knots, self.degree)
        shape = len(readings), self.degree + 1
        return Band(matrix.indices.reshape(shape).astype(int), matrix.data.reshape(shape))


@dataclass(frozen=True, eq=False)
class Line:
    """1, and the distance from `centre`: in the clock's readings, or with `log` in their logs."""

    size: ClassVar[int] = 2
    stepwise: ClassVar[bool] = False
    constant: ClassVar[np.ndarray] = np.array([1.0, 0.0])

    span: tuple[float, float]
    centre: float
    log: bool

    @property
    def breaks(self) -> np.ndarray:
        """Not true breaks, but cells on which the exponential is nearly a polynomial."""
        low, high = self.span
        even = low + (high - low) * np.arange(-LEAST_CELLS, 4 * LEAST_CELLS + 1) / LEAST_CELLS
        if not self.log:
            return even
        # A power of time may be infinite at 0, so the cells shrink towards it.
        halvings = np.r_[np.arange(1, 20), np.arange(20, 100, 2)]
        first = high / LEAST_CELLS
        return np.union1d(first * 0.5**halvings, even[even > 0.999 * first])

    def at(self, readings: np.ndarray, tolerance: float = 0.0) -> Band:
        if self.log:
            distance = np.log(np.maximum(readings, 1e-300) / self.centre)
        else:
            distance = readings - self.centre
        values = np.column_stack([np.ones(len(readings)), distance])
        return Band(np.broadcast_to([0, 1], values.shape), values)


type Basis = Splines | Line
