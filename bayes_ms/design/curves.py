"""The intervals at risk of each transition, in the form from which the likelihood is built."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_ms.data.histories import Readings
from bayes_ms.design.layout import TransitionLayout


@dataclass(frozen=True, eq=False)
class Curve:
    """The intervals at `positions`, which are at risk of one transition in one stratum.

    An interval's covariates are `x[pattern]`, and `offsets[pattern]` lists the elements of theta,
    such as frailties, that are added to its log intensity. `readings` is by clock.
    """

    transition: TransitionLayout
    stratum: int
    positions: np.ndarray
    is_event: np.ndarray
    lengths: np.ndarray
    readings: dict[str, Readings]
    x: np.ndarray
    offsets: np.ndarray
    pattern: np.ndarray

    @property
    def at_events(self) -> dict[str, np.ndarray]:
        return {clock: own.stop[self.is_event] for clock, own in self.readings.items()}


def distinct_rows(codes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of these columns of codes, and find the first of each."""
    joined = codes[0]
    for column in codes[1:]:
        joined = pd.factorize(joined)[0] * (column.max(initial=0) + 1) + column
    numbers, distinct = pd.factorize(joined)
    first = np.empty(len(distinct), dtype=int)
    first[numbers[::-1]] = np.arange(len(numbers))[::-1]
    return numbers, first
