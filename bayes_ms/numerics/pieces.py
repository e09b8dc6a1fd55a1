"""Intervals against the pieces (a, b] of a clock, without splitting them."""

from dataclasses import dataclass
from typing import Self

import numpy as np


def piece_of(times: np.ndarray, cuts: np.ndarray, tolerance: float) -> np.ndarray:
    """The piece that holds each time. A time on a cut belongs to the piece that it ends."""
    return np.searchsorted(cuts + tolerance, times, side="left")


def first_and_last(
    start: np.ndarray, stop: np.ndarray, cuts: np.ndarray, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """The pieces in which each interval begins and ends."""
    last = piece_of(stop, cuts, tolerance)
    return np.minimum(np.searchsorted(cuts - tolerance, start, side="right"), last), last


@dataclass(frozen=True)
class Crossings:
    """Each interval spends `head` in its `first` piece, `tail` in a different `last` piece, and
    the whole of every piece between."""

    first: np.ndarray
    last: np.ndarray
    head: np.ndarray
    tail: np.ndarray
    widths: np.ndarray

    @classmethod
    def of(cls, start: np.ndarray, stop: np.ndarray, cuts: np.ndarray, tolerance: float) -> Self:
        first, last = first_and_last(start, stop, cuts, tolerance)
        # The outer pieces are never crossed whole, so their outer edges are arbitrary.
        edges = np.pad(cuts, 1, mode="edge") if len(cuts) else np.zeros(2)
        crosses = first < last
        head = np.where(crosses, edges[first + 1], stop) - start
        return cls(first, last, head, np.where(crosses, stop - edges[last], 0.0), np.diff(edges))

    def exposure(self, group: np.ndarray | int = 0, n_groups: int = 1) -> np.ndarray:
        """Total time by group of intervals (rows) and piece (columns)."""
        n_pieces = len(self.widths)

        def total(piece: np.ndarray, weights: np.ndarray) -> np.ndarray:
            sums = np.bincount(group * n_pieces + piece, weights, n_groups * n_pieces)
            return sums.reshape(n_groups, n_pieces)

        crosses = (self.first < self.last).astype(float)
        entering = total(np.minimum(self.first + 1, self.last), crosses) - total(self.last, crosses)
        whole = entering.cumsum(axis=1) * self.widths
        return np.asarray(total(self.first, self.head) + whole + total(self.last, self.tail))
