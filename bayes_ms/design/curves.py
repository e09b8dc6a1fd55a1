"""The intervals at risk of each transition, in the form from which the likelihood is built."""

from dataclasses import dataclass

import numpy as np

from bayes_ms.data.histories import Readings
from bayes_ms.design.layout import TransitionLayout


@dataclass(frozen=True, eq=False)
class Curve:
    """The intervals at `positions`, which are at risk of one transition in one stratum.

    An interval's covariates are `x[pattern]`, and `offsets[pattern]` lists the elements of theta,
    such as frailties, that are added to its log intensity. `readings` is by clock, and
    `subjects` are positions in `data.ids`.
    """

    transition: TransitionLayout
    stratum: int
    positions: np.ndarray
    subjects: np.ndarray
    is_event: np.ndarray
    lengths: np.ndarray
    readings: dict[str, Readings]
    x: np.ndarray
    offsets: np.ndarray
    pattern: np.ndarray

    @property
    def at_events(self) -> dict[str, np.ndarray]:
        return {clock: own.stop[self.is_event] for clock, own in self.readings.items()}
