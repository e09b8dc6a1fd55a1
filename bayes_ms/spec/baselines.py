"""Baselines that combine time functions, and the one that the partial likelihood leaves free."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING

from bayes_ms.errors import ModelError, unknown
from bayes_ms.spec.priors import Prior, adopt_priors

if TYPE_CHECKING:
    from bayes_ms.spec.time_functions import TimeFunction


class Baseline:
    """Baselines combine by `*`, which adds log rates, and by `+`, which adds rates."""

    def __mul__(self, other: "Baseline") -> "Product":
        sides = (self, other)
        _check_combinable(sides)
        if any(isinstance(side, Sum) for side in sides):
            raise ModelError("A sum of baselines cannot be multiplied. Multiply each of its terms.")
        return Product(tuple(f for s in sides for f in getattr(s, "factors", (s,))))

    def __add__(self, other: "Baseline") -> "Sum":
        _check_combinable((self, other))
        return Sum(tuple(term for s in (self, other) for term in getattr(s, "addends", (s,))))


def _check_combinable(sides: tuple[object, ...]) -> None:
    for side in sides:
        if isinstance(side, Cox):
            raise ModelError(
                "A Cox baseline cannot be combined with another. Use Piecewise or Spline on its "
                "clock, or enter the other clock's reading as a covariate."
            )
        if not isinstance(side, Baseline):
            raise ModelError(f"A baseline combines only with another baseline, not with {side!r}.")


@dataclass(frozen=True)
class Product(Baseline):
    """What `a * b` makes. The first factor carries the level, and the others only a shape."""

    factors: tuple[Baseline, ...]


@dataclass(frozen=True)
class Sum(Baseline):
    """What `a + b` makes."""

    addends: tuple[Baseline, ...]


@dataclass(frozen=True)
class Surface(Baseline):
    """`first * second`, times a smoothed interaction that shrinks away if the data lack it.

    Parameters
    ----------
    first, second
        A `Piecewise` or `Spline` on each of two clocks, with the same `by` and `strata`.
    smoothing
        The prior of the standard deviation of the interaction's typical step: one `Prior`, or a
        dict by group.
    """

    first: "TimeFunction"
    second: "TimeFunction"
    _: KW_ONLY
    smoothing: Prior | Mapping[str, Prior] | None = None

    def __post_init__(self) -> None:
        adopt_priors(self, "smoothing")
        if not all(hasattr(side, "smooth") for side in (self.first, self.second)):
            raise ModelError("A Surface takes a Piecewise or a Spline on each of two clocks.")
        for name in ("by", "strata"):
            if getattr(self.first, name) != getattr(self.second, name):
                raise ModelError(f"Both sides of a Surface must have the same {name}=.")


@dataclass(frozen=True)
class Cox(Baseline):
    """A baseline of any form along one clock, which the partial likelihood leaves out.

    Parameters
    ----------
    clock
        The clock on which risk sets are formed.
    ties
        "efron" or "breslow".
    strata
        A column, each of whose values has a baseline of its own.
    levels, span
        The strata and the range of the clock. Taken from the data.
    """

    clock: str = "time"
    ties: str = "efron"
    _: KW_ONLY
    strata: str | None = None
    levels: tuple[str, ...] | None = field(default=None, repr=False)
    span: tuple[float, float] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.ties not in ("efron", "breslow"):
            raise ModelError(unknown("method for ties", self.ties, ("efron", "breslow")))
