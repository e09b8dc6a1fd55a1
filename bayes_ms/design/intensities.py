"""What prediction needs to know of a model: its intensities, under each parameter draw.

For a subject with the covariate row x, the intensity of a transition is

    baseline(stratum, readings) * exp(x @ coefficients(readings) + log frailty)

where `readings` gives, for each clock that the transition uses, an array of its readings.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol, Self

import numpy as np
import pandas as pd

from bayes_ms.data.clocks import ClockDefinition
from bayes_ms.data.graph import StateGraph

type ClockReadings = Mapping[str, np.ndarray]


class TransitionIntensity(Protocol):
    """One transition. Arrays of draws are flat, with the draws along the first axis."""

    @property
    def breaks(self) -> Mapping[str, np.ndarray]:
        """For each clock that it uses, the sorted readings between which it is smooth.

        At a break it takes its value from the left. A low-order polynomial follows it closely
        between two breaks.
        """

    @property
    def span(self) -> Mapping[str, tuple[float, float]]:
        """For each clock that it uses, the range that the data cover."""

    @property
    def stepwise(self) -> bool:
        """Whether it is constant between breaks."""

    @property
    def proportional(self) -> bool:
        """Whether its coefficients are constant."""

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that `covariates` and `strata` read; "state_entry" may be among them."""

    def covariates(self, frame: pd.DataFrame) -> np.ndarray:
        """The design rows: (rows, x)."""

    def strata(self, frame: pd.DataFrame) -> np.ndarray:
        """The number of each row's stratum."""

    def baseline(self, stratum: int, readings: ClockReadings) -> np.ndarray:
        """Events in one unit of the data's time: (draws, readings)."""

    def coefficients(self, readings: ClockReadings) -> np.ndarray:
        """(draws, x, readings). If it is `proportional`, the last axis has length 1."""


class Intensities(Protocol):
    """All the transitions. `draw_shape` is (chains, draws), or () for a point estimate."""

    @property
    def graph(self) -> StateGraph: ...

    @property
    def unit(self) -> str | None: ...

    @property
    def clocks(self) -> Mapping[str, ClockDefinition]:
        """The declared clocks."""

    @property
    def follow_up(self) -> tuple[float, float]:
        """The range of the "time" clock that the data cover."""

    @property
    def draw_shape(self) -> tuple[int, ...]: ...

    @property
    def transitions(self) -> Sequence[TransitionIntensity]:
        """In the graph's order."""

    @property
    def frailty_root(self) -> np.ndarray | None:
        """R, of shape (draws, transitions, r): a new subject's log frailties are R @ z, with z
        standard normal. None without frailty."""

    def take(self, draws: np.ndarray) -> Self:
        """The intensities under these of the flattened draws, for work in chunks."""
