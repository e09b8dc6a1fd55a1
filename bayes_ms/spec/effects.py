"""Which covariates act on which transitions."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from bayes_ms.data.graph import Transition
from bayes_ms.errors import ModelError
from bayes_ms.spec.priors import Horseshoe, Prior
from bayes_ms.spec.sharing import PLAIN, Sharing, check_sharing


@dataclass(frozen=True)
class Effect:
    """Covariates that multiply intensities by exp(coefficient * covariate).

    Parameters
    ----------
    formula
        Terms in formulaic's syntax, such as `"trt * sex + log(bili) + cr(age, df=3)"`.
    by
        Which transitions share a coefficient: "transition" (none do), "source", "all", a dict of
        named groups of transitions, or "pooled", which learns how much to share.
    on
        The transitions that are affected; by default all.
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

    formula: str
    _: KW_ONLY
    by: Sharing = "transition"
    on: Sequence[Transition] | None = None
    prior: Prior | Horseshoe | Mapping[Any, Prior] | None = None
    reference: float | Mapping[str, Any] | None = None
    spread: Prior | Mapping[str, Prior] | None = None
    coding: Any = field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str):
            raise ModelError(
                f"An Effect's formula is text, such as 'age + sex', not {self.formula!r}."
            )
        check_sharing(self.by, (*PLAIN, "pooled"))
        if self.on is not None and not len(self.on):
            raise ModelError(f"on= of the effect {self.formula!r} lists no transition.")
        if self.by == "pooled" and isinstance(self.prior, Horseshoe):
            raise ModelError("A pooled effect cannot also have a Horseshoe prior. Choose one.")
        if self.by != "pooled" and self.spread is not None:
            raise ModelError("spread= belongs to effects with by='pooled'.")
