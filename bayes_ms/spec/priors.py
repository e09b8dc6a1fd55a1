"""Prior distributions."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from bayes_ms.display import number
from bayes_ms.errors import ModelError, listing, unknown
from bayes_ms.spec.families import FAMILIES


@dataclass(frozen=True, init=False, repr=False)
class Prior:
    """A distribution by its PyMC name and parameters: `Prior("Normal", mu=0, sigma=0.5)`.

    It is in the user's units and is never rescaled.
    """

    family: str
    items: tuple[tuple[str, float], ...]

    def __init__(self, family: str, **parameters: float) -> None:
        if family not in FAMILIES:
            raise ModelError(unknown("prior distribution", family, FAMILIES))
        known = FAMILIES[family]
        for name in parameters.keys() - known.parameters.keys():
            raise ModelError(unknown(f"{family} parameter", name, known.parameters))
        values: dict[str, Any] = {**known.parameters, **parameters}
        if absent := [name for name, value in values.items() if value is None]:
            raise ModelError(f"A {family} prior needs {listing(absent)}.")
        # An infinite bound is no bound.
        values = {k: v for k, v in values.items() if v != known.parameters[k] or math.isfinite(v)}
        for name, value in values.items():
            signed = name in known.signed
            if (
                not isinstance(value, Real)
                or not math.isfinite(value)
                or not (signed or float(value) > 0)
            ):
                kind = "finite" if signed else "positive"
                raise ModelError(
                    f"{name} of a {family} prior must be one {kind} number, not {value!r}."
                )
        if values.get("lower", -math.inf) >= values.get("upper", math.inf):
            raise ModelError(f"lower of a {family} prior must be less than upper.")
        object.__setattr__(self, "family", family)
        object.__setattr__(self, "items", tuple((k, float(v)) for k, v in values.items()))

    @classmethod
    def hazard_ratio(
        cls, lower: float, upper: float, *, level: float = 0.95, per: float = 1.0
    ) -> Self:
        """The normal prior under which the hazard ratio lies in (lower, upper) with this chance.

        `per` is the difference in the covariate that the ratio is for.
        """
        if not 0 < lower < upper < math.inf or not per > 0:
            raise ModelError("An interval prior needs 0 < lower < upper, and a positive `per`.")
        half_width = normal_quantile(level)
        low, high = math.log(lower) / per, math.log(upper) / per
        return cls("Normal", mu=(low + high) / 2, sigma=(high - low) / (2 * half_width))

    @classmethod
    def rate(cls, lower: float, upper: float, *, level: float = 0.95) -> Self:
        """The normal prior of a log baseline under which the rate lies in (lower, upper)."""
        return cls.hazard_ratio(lower, upper, level=level)

    @property
    def parameters(self) -> dict[str, float]:
        return dict(self.items)

    @property
    def support(self) -> tuple[float, float]:
        lowest = 0.0 if FAMILIES[self.family].positive else -math.inf
        highest = 1.0 if self.family == "Beta" else math.inf
        return self.parameters.get("lower", lowest), self.parameters.get("upper", highest)

    def __repr__(self) -> str:
        return f"{self.family}({', '.join(f'{k}={number(v)}' for k, v in self.items)})"


@dataclass(frozen=True)
class Horseshoe:
    """The regularised horseshoe, for an effect with many coefficients of which few matter.

    It acts on coefficients per standard deviation of their columns.

    Parameters
    ----------
    expected
        A guess at how many of the effect's coefficients are far from zero; by default a fifth.
    global_scale
        The scale of the half-Cauchy prior of the global shrinkage, in place of `expected`.
    slab_scale, slab_df
        The Student t distribution that holds back the largest coefficients.
    """

    expected: float | None = None
    global_scale: float | None = None
    slab_scale: float = 1.0
    slab_df: float = 4.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 0 < value < math.inf:
                raise ModelError(f"{name} of a Horseshoe must be a positive number, not {value!r}.")
        if self.expected is not None and self.global_scale is not None:
            raise ModelError("Give a Horseshoe expected= or global_scale=, not both.")


def adopt_priors(spec: object, *names: str) -> None:
    """Turn the PreliZ and pymc-extras priors in these fields of a frozen record into `Prior`s."""
    for name in names:
        given = getattr(spec, name)
        if isinstance(given, Mapping):
            object.__setattr__(spec, name, {key: _adopted(own) for key, own in given.items()})
        elif given is not None:
            object.__setattr__(spec, name, _adopted(given))


def _adopted(given: Any) -> Prior:
    if isinstance(given, Prior):
        return given
    if hasattr(given, "create_variable") and not getattr(given, "transform", None):
        return Prior(given.distribution, **given.parameters)
    if hasattr(given, "to_pymc"):
        family = type(given).__name__
        names = FAMILIES[family].parameters if family in FAMILIES else ()
        return Prior(family, **{name: np.asarray(getattr(given, name)).tolist() for name in names})
    raise ModelError(f"A prior is a bms.Prior, or one of PreliZ or pymc-extras, not {given!r}.")


def normal_quantile(level: float) -> float:
    """The half-width of the central interval of a standard normal that has this probability."""
    if not 0 < level < 1:
        raise ModelError(f"level must lie between 0 and 1, such as 0.95, not {level!r}.")
    return NormalDist().inv_cdf((1 + level) / 2)
