"""The Kaplan-Meier estimate of remaining uncensored."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Censoring:
    """`remaining[i]` is the chance of being uncensored after the first i of `times`."""

    times: np.ndarray
    remaining: np.ndarray

    @classmethod
    def of(cls, start: np.ndarray, stop: np.ndarray, censored: np.ndarray) -> Self:
        """From one interval for each subject. At a tie, events come before censoring."""
        times, counts = np.unique(stop[censored], return_counts=True)
        entered = np.searchsorted(np.sort(start), times, side="left")
        gone = np.searchsorted(np.sort(stop[stop > start]), times, side="right")
        gone += np.searchsorted(np.sort(stop[stop <= start]), times, side="left")
        at_risk = np.maximum(entered - gone, 0) + counts
        return cls(times, np.append(1.0, np.cumprod(1 - counts / at_risk)))

    def before(self, times: np.ndarray) -> np.ndarray:
        return self.remaining[np.searchsorted(self.times, times, side="left")]

    def after(self, times: np.ndarray) -> np.ndarray:
        return self.remaining[np.searchsorted(self.times, times, side="right")]

    def draw(self, least: np.ndarray, last: float, rng: np.random.Generator) -> np.ndarray:
        """Censoring times, given that they are not before `least`; `last` if past them all."""
        level = self.before(least) * (1 - rng.random(len(least)))
        passed = np.searchsorted(-self.remaining[1:], -level, side="right")
        return np.asarray(np.maximum(np.append(self.times, last)[passed], least))


def log_uncensored(start: np.ndarray, stop: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """The log chance of passing through each interval [start, stop), from the `censored` times."""
    times, counts = np.unique(censored, return_counts=True)
    first, last = np.searchsorted(times, start), np.searchsorted(times, stop)
    size = len(times) + 1
    staying = np.cumsum(np.bincount(first, minlength=size) - np.bincount(last, minlength=size))[:-1]
    steps = np.log(np.where(staying > 0, staying / (staying + counts), 1))
    totals = np.append(0, steps.cumsum())
    return np.asarray(totals[last] - totals[first])
