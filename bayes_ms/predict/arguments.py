"""Checks of the numbers that predictions, simulations and model checks take."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.display import number
from bayes_ms.errors import ModelError


def finite(values: Any, name: str) -> np.ndarray:
    """An argument as a flat array of finite numbers."""
    array = np.atleast_1d(np.asarray(values))
    if array.dtype.kind not in "iuf" or array.ndim != 1 or not np.isfinite(array).all():
        raise ModelError(f"{name} must be finite numbers in the data's unit, not {values!r}.")
    if not len(array):
        raise ModelError(f"{name} is empty.")
    return array.astype(float)


def one_number(value: Any, name: str) -> float:
    if len(array := finite(value, name)) != 1:
        raise ModelError(f"{name} must be one number, not {len(array)}.")
    return float(array[0])


def per_row(values: np.ndarray, n: int, name: str) -> np.ndarray:
    if len(values) not in (1, n):
        raise ModelError(
            f"{name} has {len(values):,} values for {n:,} rows. Give one, or one each."
        )
    return np.broadcast_to(values, n)


def checked_times(times: Any, start: float) -> np.ndarray:
    """The distinct times, in the order given."""
    times = pd.unique(finite(times, "times"))
    if times.min() < start:
        raise ModelError(
            f"times holds {number(times.min())}, before start={number(start)}. Both are readings "
            "of the 'time' clock: for a window of length w, ask for start + w."
        )
    return np.asarray(times)


def interval_ends(level: float) -> list[float]:
    if not 0 < level < 1:
        raise ModelError(f"level must lie between 0 and 1, as in 0.95, not {level!r}.")
    return [(1 - level) / 2, (1 + level) / 2]


def whole_number(value: Any, name: str) -> int:
    if not isinstance(value, Integral) or int(value) < 1:
        raise ModelError(f"{name} must be a whole number from 1, not {value!r}.")
    return int(value)
