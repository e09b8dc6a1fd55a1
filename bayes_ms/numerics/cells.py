"""Intervals against a grid on several clocks, all of which advance as the interval goes by."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayes_ms.numerics.pieces import first_and_last


class Segments(NamedTuple):
    """The parts of intervals that lie in one cell each, in order of `row` and then of time.

    `begin` and `end` are fractions of the interval. Its last segment holds its event.
    """

    row: np.ndarray
    pieces: list[np.ndarray]
    begin: np.ndarray
    end: np.ndarray

    @property
    def is_last(self) -> np.ndarray:
        return np.diff(self.row, append=-1) != 0


def split(
    starts: Sequence[np.ndarray],
    stops: Sequence[np.ndarray],
    cuts: Sequence[np.ndarray],
    tolerances: Sequence[float],
) -> Segments:
    """Split intervals wherever any clock passes one of its cuts. Each argument is by clock."""
    n = len(starts[0])
    rows, fractions, clocks, firsts = [np.arange(n)], [np.zeros(n)], [np.full(n, -1)], []
    for clock, (start, stop, own, within) in enumerate(
        zip(starts, stops, cuts, tolerances, strict=True)
    ):
        first, last = first_and_last(start, stop, own, within)
        row, passed = ranges(first, last)
        rows.append(row)
        fractions.append((own[passed] - start[row]) / (stop[row] - start[row]))
        clocks.append(np.full(len(row), clock))
        firsts.append(first)
    row, begin, crossed = np.concatenate(rows), np.concatenate(fractions), np.concatenate(clocks)
    order = np.lexsort((begin, row))
    row, begin, crossed = row[order], begin[order], crossed[order]
    opens = np.flatnonzero(crossed < 0)
    end = np.roll(begin, -1)
    end[opens - 1] = 1.0
    pieces = []
    for clock, first in enumerate(firsts):
        passes = np.cumsum(crossed == clock)
        pieces.append((first - passes[opens])[row] + passes)
    # Two clocks that pass their cuts together leave only rounding error between them.
    kept = (end - begin > 1e-12 * end) | (end == 1.0)
    return Segments(row[kept], [piece[kept] for piece in pieces], begin[kept], end[kept])


def ranges(first: np.ndarray, last: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every whole number in each range [first, last), with the position of its range."""
    counts = last - first
    row = np.repeat(np.arange(len(first)), counts)
    return row, np.arange(len(row)) + (last - np.cumsum(counts))[row]
