"""How a baseline or an effect varies along a clock."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from bayes_ms import limits
from bayes_ms.data.graph import Transition
from bayes_ms.errors import ModelError
from bayes_ms.spec.baselines import Baseline
from bayes_ms.spec.priors import Prior, adopt_priors
from bayes_ms.spec.sharing import PLAIN, Sharing, check_sharing

PRIOR_FIELDS = ("prior", "ratio_prior", "smoothing", "slope_prior")

type Priors = Prior | Mapping[str, Prior] | None


@dataclass(frozen=True)
class TimeFunction(Baseline):
    """What all time functions take. In `Effect(varying=)`, sharing and `prior` are the effect's.

    Parameters
    ----------
    clock
        "time", "duration", or one declared in the reader's `clocks=`.
    by
        Which transitions share the baseline, as for `Effect`, but not "pooled".
    on
        In a product or a sum, the transitions that have this part; by default all.
    proportional
        Whether transitions that share it do so at different levels.
    strata
        A column, each of whose values has a baseline of its own.
    prior
        For the level of the log rate; or for each piece's, if they are independent. A
        distribution that is positive by nature, such as Gamma, is for the rate itself. One
        `Prior`, or a dict by group.
    ratio_prior
        With `proportional`, the prior of each transition's log ratio to the first of its group.
        One `Prior`, or a dict by transition.
    span
        The range of the clock that it describes. By default that of the data.
    centre
        The reading at which a line has its level, and at which the curves on other clocks are
        reported. By default the median over the events.
    levels
        The strata. Taken from the data.
    """

    clock: str = "time"
    _: KW_ONLY
    by: Sharing = "transition"
    on: Sequence[Transition] | None = None
    proportional: bool = False
    strata: str | None = None
    prior: Priors = None
    ratio_prior: Priors = None
    span: tuple[float, float] | None = None
    centre: float | None = None
    levels: tuple[str, ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        check_sharing(self.by, PLAIN)
        adopt_priors(self, *(name for name in PRIOR_FIELDS if hasattr(self, name)))
        if not isinstance(self.clock, str):
            raise ModelError("The first argument is the clock's name. Give the others by keyword.")
        if self.proportional and self.by == "transition":
            raise ModelError("proportional=True needs transitions that share a shape. Set by=.")
        if self.ratio_prior is not None and not self.proportional:
            raise ModelError("ratio_prior= belongs to baselines with proportional=True.")
        if self.span is not None and not self.span[0] < self.span[1]:
            raise ModelError(f"span must be (low, high), not {self.span!r}.")


@dataclass(frozen=True)
class Constant(TimeFunction):
    """The same at all times. It takes the arguments of `TimeFunction`."""


@dataclass(frozen=True, kw_only=True)
class Flexible(TimeFunction):
    """A time function with a run of values, which a random walk can smooth."""

    smooth: bool = True
    smoothing: Priors = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.smoothing is not None and not self.smooth:
            raise ModelError("smoothing= has no use with smooth=False.")


@dataclass(frozen=True, kw_only=True)
class Piecewise(Flexible):
    """Constant on each piece (a, b] of a clock. It also takes the arguments of `TimeFunction`.

    Parameters
    ----------
    cuts
        The interior cut points. By default they are chosen from the events.
    pieces
        How many pieces to make at quantiles of the event times, in place of `cuts`.
    smooth
        Whether the pieces' values follow a random walk, or are independent.
    smoothing
        The prior of the standard deviation of a typical step of the random walk: one `Prior`, or
        a dict by group (by term, for an effect).
    """

    cuts: Sequence[float] | None = None
    pieces: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        _check_points(self, "cuts", "pieces", least=1)


@dataclass(frozen=True, kw_only=True)
class Spline(Flexible):
    """A B-spline, constant beyond its span. It also takes the arguments of `TimeFunction`.

    Parameters
    ----------
    knots
        The interior knots. By default they are chosen from the events.
    df
        How many basis functions to use, the level included, in place of `knots`.
    degree
        From 0, which gives steps, to 3. By default 3, or less if `df` allows no more.
    smooth, smoothing
        As for `Piecewise`, of the basis functions' weights. The penalty draws it to a constant.
    """

    knots: Sequence[float] | None = None
    df: int | None = None
    degree: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.degree not in (None, 0, 1, 2, 3):
            raise ModelError(f"degree must be 0, 1, 2 or 3, not {self.degree!r}.")
        _check_points(self, "knots", "df", least=(self.degree or 0) + 1)


@dataclass(frozen=True, kw_only=True)
class Linear(TimeFunction):
    """A straight line in the clock. It also takes the arguments of `TimeFunction`.

    Parameters
    ----------
    slope_prior
        The prior of the change in one unit of the clock: one `Prior`, or a dict by group (by
        term, for an effect).
    """

    slope_prior: Priors = None


@dataclass(frozen=True)
class Gompertz(Linear):
    """A baseline whose log is `Linear` in the clock."""


@dataclass(frozen=True)
class Weibull(Linear):
    """A baseline whose log is linear in the log of the clock. The slope is the shape less 1."""


def _check_points(spec: Flexible, points: str, count: str, least: int) -> None:
    given, n = getattr(spec, points), getattr(spec, count)
    if given is not None and n is not None:
        raise ModelError(f"Give {points}= or {count}=, not both.")
    remedy = "Use fewer; smoothing makes more needless."
    if n is not None:
        if n < least or n != int(n):
            raise ModelError(f"{count} must be a whole number from {least}, not {n!r}.")
        limits.check_size(points, n - 1, limits.CUTS, remedy)
    if given is None:
        return
    if np.isscalar(given):
        raise ModelError(f"{points} is a list of times. For a number, use {count}={given!r}.")
    limits.check_size(points, len(given), limits.CUTS, remedy)
    times = np.asarray(given)
    if times.ndim != 1 or times.dtype.kind not in "iuf" or np.isnan(times).any():
        raise ModelError(f"{points} must be numbers, with none missing: {given!r}.")
    if not (np.diff(times.astype(float)) > 0).all():
        raise ModelError(f"{points} must be in increasing order, without repeats: {given!r}.")
    object.__setattr__(spec, points, tuple(times[np.isfinite(times)].astype(float).tolist()))
