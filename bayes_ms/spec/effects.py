"""Which covariates act on which transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from bayes_ms.data.graph import Transition
from bayes_ms.errors import ModelError
from bayes_ms.spec.markers import Feature
from bayes_ms.spec.priors import Horseshoe, Prior, adopt_priors
from bayes_ms.spec.sharing import PLAIN, Sharing, check_sharing
from bayes_ms.spec.time_functions import TimeFunction, Weibull


@dataclass(frozen=True)
class Effect:
    """Covariates that multiply intensities by exp(coefficient * covariate).

    Parameters
    ----------
    formula
        Terms in formulaic's syntax, such as `"trt * sex + log(bili) + cr(age, df=3)"`; or a
        `Marker`'s `value`, `slope` or `area`.
    by
        Which transitions share a coefficient: "transition" (none do), "source", "destination",
        "all", a dict of named groups of transitions, or "pooled", which learns how much to share.
    on
        The transitions that are affected; by default all.
    varying
        A time function, such as `Spline("time")`, along which each coefficient changes; or a
        dict of them by group. `prior` is then for its level.
    prior
        A `Prior` for each coefficient, a `Horseshoe` for them together, or a dict of `Prior`s by
        group, by term or by `(term, group)`. For "pooled", the prior of the common mean.
    reference
        The covariate values at which the baseline holds: a dict by column, or one number for
        every numeric column. By default the mean.
    spread
        For "pooled", the prior of both standard deviations: one `Prior`, or a dict by term.
    coding
        The levels, knots and means that were learnt from data. Set by `Model.freeze`.
    """

    formula: str | Feature
    _: KW_ONLY
    by: Sharing = "transition"
    on: Sequence[Transition] | None = None
    varying: TimeFunction | Mapping[str, TimeFunction] | None = None
    prior: Prior | Horseshoe | Mapping[Any, Prior] | None = None
    reference: float | Mapping[str, Any] | None = None
    spread: Prior | Mapping[str, Prior] | None = None
    coding: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str | Feature):
            raise ModelError(
                "An Effect's formula is text, such as 'age + sex', or a Marker's .value, .slope "
                f"or .area, not {self.formula!r}."
            )
        check_sharing(self.by, (*PLAIN, "pooled"))
        adopt_priors(self, "spread", *([] if isinstance(self.prior, Horseshoe) else ["prior"]))
        if isinstance(self.formula, Feature) and self.reference is not None:
            raise ModelError("A marker's reference is its mean, which reference= does not change.")
        if self.on is not None and not len(self.on):
            raise ModelError(f"on= of the effect {self.formula!r} lists no transition.")
        if self.by == "pooled" and isinstance(self.prior, Horseshoe):
            raise ModelError("A pooled effect cannot also have a Horseshoe prior. Choose one.")
        if self.by != "pooled" and self.spread is not None:
            raise ModelError("spread= belongs to effects with by='pooled'.")
        given = self.varying.values() if isinstance(self.varying, Mapping) else [self.varying]
        for function in given if self.varying is not None else ():
            _check_varying(function)


def _check_varying(function: object) -> None:
    if not isinstance(function, TimeFunction) or isinstance(function, Weibull):
        raise ModelError("varying= takes one Constant, Piecewise, Linear or Spline.")
    for name in ("by", "on", "strata", "prior"):
        if getattr(function, name) != getattr(TimeFunction(), name):
            raise ModelError(
                f"{name}= of a time function is for baselines. Give by=, on= and prior= to the "
                "Effect, and write strata as an interaction."
            )


@dataclass(frozen=True)
class Frailty:
    """A normal random effect on the log intensity, shared within each subject or cluster.

    Parameters
    ----------
    cluster
        "id" for subjects, or a column such as a centre.
    by
        Which transitions share a cluster's frailty, as for `Effect`, but not "pooled".
    on
        The transitions that are affected; by default all.
    prior
        The prior of the standard deviation: one `Prior`, or a dict by group.
    correlated
        Whether the frailties of one cluster's groups are correlated.
    concentration
        Of the LKJ prior of their correlations: 1 is uniform, and more favours independence.
    """

    cluster: str = "id"
    _: KW_ONLY
    by: Sharing = "all"
    on: Sequence[Transition] | None = None
    prior: Prior | Mapping[str, Prior] | None = None
    correlated: bool = True
    concentration: float = 2.0

    def __post_init__(self) -> None:
        check_sharing(self.by, PLAIN)
        adopt_priors(self, "prior")
        if not self.concentration > 0:
            raise ModelError(f"concentration must be positive, not {self.concentration!r}.")
