"""Intensities that the user states: constants, steps, curves, and their sums and products."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from bayes_ms import limits
from bayes_ms.design.intensities import ClockReadings
from bayes_ms.display import number
from bayes_ms.errors import ModelError

# A curve may be infinite at 0, as a Weibull hazard is, and its scale of time is not known.
_GRADED = 2.0 ** np.arange(-80, 41)


class Rate:
    """A function of clocks. Combine with `+` and `*`, also with numbers and plain functions."""

    @property
    def breaks(self) -> Mapping[str, np.ndarray]:
        return {}

    @property
    def stepwise(self) -> bool:
        return True

    def at(self, readings: ClockReadings) -> np.ndarray:
        raise NotImplementedError

    def __add__(self, other: Any) -> "Rate":
        return _Combined("+", self, as_rate(other))

    def __radd__(self, other: Any) -> "Rate":
        return _Combined("+", as_rate(other), self)

    def __mul__(self, other: Any) -> "Rate":
        return _Combined("*", self, as_rate(other))

    def __rmul__(self, other: Any) -> "Rate":
        return _Combined("*", as_rate(other), self)


def as_rate(given: Any) -> Rate:
    if isinstance(given, Rate):
        return given
    if isinstance(given, Real):
        return _Level(float(_checked([given])[0]))
    if callable(given):
        return Curve(given)
    raise ModelError(
        f"An intensity is a number, bms.Steps, bms.Curve or a function of clocks, not {given!r}."
    )


def _checked(rates: Sequence[Any]) -> np.ndarray:
    values = np.asarray(rates)
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not np.isfinite(values).all():
        raise ModelError(f"Rates must be finite numbers, not {rates!r}.")
    if (values < 0).any():
        raise ModelError(f"A rate cannot be negative: {number(values.min())}.")
    return values.astype(float)


def _increasing(given: Sequence[float], name: str) -> np.ndarray:
    values = np.asarray(given)
    numeric = values.ndim == 1 and values.dtype.kind in "iuf" and np.isfinite(values).all()
    if not numeric or (np.diff(values.astype(float)) <= 0).any():
        raise ModelError(f"{name} must be a list of finite numbers in increasing order.")
    limits.check_size(name, len(values), 100_000, "Use fewer, or a bms.Curve.")
    return values.astype(float)


@dataclass(frozen=True, repr=False)
class _Level(Rate):
    value: float

    def at(self, readings: ClockReadings) -> np.ndarray:
        return np.asarray(self.value)

    def __repr__(self) -> str:
        return number(self.value)


class Steps(Rate):
    """A rate that is constant on each piece (a, b] of a clock.

    `Steps("duration", cuts=[4], rates=[0.01, 0.03])` is 0.01 up to duration 4, and then 0.03.
    """

    def __init__(self, clock: str, *, cuts: Sequence[float], rates: Sequence[float]) -> None:
        self.clock, self.cuts, self.rates = clock, _increasing(cuts, "cuts"), _checked(rates)
        if len(self.rates) != len(self.cuts) + 1:
            raise ModelError(
                f"{len(self.cuts)} cuts make {len(self.cuts) + 1} pieces, but there are "
                f"{len(self.rates)} rates. Give the interior cuts only."
            )

    @property
    def breaks(self) -> Mapping[str, np.ndarray]:
        return {self.clock: self.cuts}

    def at(self, readings: ClockReadings) -> np.ndarray:
        return np.asarray(self.rates[np.searchsorted(self.cuts, readings[self.clock])])

    def __repr__(self) -> str:
        if len(self.cuts) > 8:
            return f"{len(self.rates)} steps in {self.clock}"
        pieces = [
            f"{number(rate)} to {number(cut)}, "
            for rate, cut in zip(self.rates, self.cuts, strict=False)
        ]
        return f"[{self.clock}: {''.join(pieces)}then {number(self.rates[-1])}]"


class Curve(Rate):
    """A rate that is a smooth function of clocks.

    Parameters
    ----------
    function
        Takes an array of readings for each clock, and returns the rates.
    clocks
        By default the names of the function's arguments, as in `lambda duration: 0.1 * duration`.
    breaks
        For each clock, the readings at which the function jumps, bends or has a narrow peak.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        *clocks: str,
        breaks: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.function, self.clocks = function, clocks or _argument_names(function)
        if strange := set(breaks or {}) - set(self.clocks):
            raise ModelError(f"breaks= names {sorted(strange)}, which the curve does not use.")
        self._breaks = {
            clock: np.union1d(_GRADED, _increasing((breaks or {}).get(clock, []), "breaks"))
            for clock in self.clocks
        }

    @property
    def breaks(self) -> Mapping[str, np.ndarray]:
        return self._breaks

    @property
    def stepwise(self) -> bool:
        return False

    def at(self, readings: ClockReadings) -> np.ndarray:
        arguments = [readings[clock] for clock in self.clocks]
        try:
            with np.errstate(all="ignore"):
                return np.broadcast_to(
                    np.asarray(self.function(*arguments), float), len(arguments[0])
                )
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"{self!r} must take NumPy arrays and return one rate for each reading: {error}"
            ) from error

    def __repr__(self) -> str:
        name = getattr(self.function, "__name__", "curve").replace("<lambda>", "curve")
        return f"{name}({', '.join(self.clocks)})"


def _argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    plain = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    if names := tuple(p.name for p in parameters if p.default is p.empty and p.kind in plain):
        return names
    raise ModelError("Say which clock the function takes, as in bms.Curve(function, 'time').")


@dataclass(frozen=True, repr=False)
class _Combined(Rate):
    sign: str
    left: Rate
    right: Rate

    @property
    def breaks(self) -> Mapping[str, np.ndarray]:
        left, right = self.left.breaks, self.right.breaks
        return {c: np.union1d(left.get(c, []), right.get(c, [])) for c in {**left, **right}}

    @property
    def stepwise(self) -> bool:
        return self.left.stepwise and self.right.stepwise

    def at(self, readings: ClockReadings) -> np.ndarray:
        combine = np.add if self.sign == "+" else np.multiply
        return np.asarray(combine(self.left.at(readings), self.right.at(readings)))

    def __repr__(self) -> str:
        text = f"{self.left!r} {self.sign} {self.right!r}"
        return f"({text})" if self.sign == "+" else text
