"""Latent trajectories, measured with noise at visits."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from bayes_ms.data.table import as_frame
from bayes_ms.errors import ModelError
from bayes_ms.spec.priors import Prior, adopt_priors


@dataclass(frozen=True, eq=False)
class Marker:
    """A Gaussian mixed model of a marker. Its `value`, `slope` and `area` go in an `Effect`.

    Parameters
    ----------
    formula
        Such as `"log(bili) ~ day * trt + (1 + day | id)"`. Covariates are constant within a
        subject, and come from the histories or else from `visits`.
    visits
        A data frame with one row for each measurement.
    time, unit
        The column of `visits` that reads the "time" clock, and its unit. The formula sees it in
        the data's unit.
    name
        What results call the marker; by default the formula's left side.
    prior
        Of the fixed effects: one `Prior`, or a dict by term.
    sigma
        The prior of the residual standard deviation.
    spread
        The prior of the random effects' standard deviations: one `Prior`, or a dict by term.
    coding
        The knots, levels and references that were learnt from data. Set by `Model.freeze`.
    """

    formula: str
    visits: Any = field(repr=False)
    _: KW_ONLY
    time: str = "time"
    unit: str | None = None
    name: str = ""
    prior: Prior | Mapping[str, Prior] | None = None
    sigma: Prior | None = None
    spread: Prior | Mapping[str, Prior] | None = None
    coding: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.formula, str) or self.formula.count("~") != 1:
            raise ModelError(
                f"A Marker's formula is such as 'y ~ t + (1 + t | id)', not {self.formula!r}."
            )
        object.__setattr__(self, "name", self.name or self.response)
        if self.visits is not None:  # later changes to the caller's table must not reach a fit
            object.__setattr__(self, "visits", as_frame(self.visits).copy(deep=False))
        adopt_priors(self, "prior", "sigma", "spread")

    @property
    def response(self) -> str:
        """The formula's left side."""
        return self.formula.split("~")[0].strip().replace("`", "")

    @property
    def value(self) -> "Feature":
        """The marker's true current value, on the scale of the formula's left side."""
        return Feature(self, "value")

    @property
    def slope(self) -> "Feature":
        """Its current change in one unit of the data's time."""
        return Feature(self, "slope")

    @property
    def area(self) -> "Feature":
        """Its distance from the reference value, integrated from time 0."""
        return Feature(self, "area")


@dataclass(frozen=True, repr=False)
class Feature:
    """What a marker contributes as a covariate."""

    marker: Marker
    kind: str

    def __repr__(self) -> str:
        return self.marker.name if self.kind == "value" else f"{self.marker.name} {self.kind}"
