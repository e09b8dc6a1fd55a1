"""Maximum-likelihood estimates."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_ms.design.fitted import FittedIntensities
from bayes_ms.design.identification import n_redundant
from bayes_ms.display import Printable, Section, number
from bayes_ms.numerics.sparse import selection
from bayes_ms.results.description import size_text
from bayes_ms.results.predicting import Predicting
from bayes_ms.results.rates import Rates
from bayes_ms.results.ratios import Ratios
from bayes_ms.results.values import Normal

if TYPE_CHECKING:
    from bayes_ms.backend.optimise import LinearModel
    from bayes_ms.model import Model
    from bayes_ms.numerics.newton import Maximum

STEP = 1e-4  # of central differences, in standard errors


class MLE(Ratios, Rates, Predicting, Printable):
    """The maximum of the unpenalised likelihood: priors and smoothing play no part.

    Attributes
    ----------
    log_likelihood
        The survival log-likelihood, in the data's unit of time; under `Cox`, the partial one.
    n_parameters
        The number of independent parameters: the rank of the design.
    notes
        What has no finite, unique estimate. Tables show it as NaN.
    """

    def __init__(
        self, model: "Model", linear: "LinearModel", maximum: "Maximum", notes: list[str]
    ) -> None:
        self.model, self._linear, self._maximum, self.notes = model, linear, maximum, notes
        self.log_likelihood = maximum.value
        self.n_parameters = maximum.rank - n_redundant(self._layout)

    @property
    def is_partial(self) -> bool:
        """Whether any transition has a Cox baseline."""
        return any(transition.cox for transition in self._layout.transitions)

    @property
    def aic(self) -> float:
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """With n the number of subjects."""
        return float(
            self.n_parameters * np.log(self.model.data.n_subjects) - 2 * self.log_likelihood
        )

    @property
    def covariance(self) -> pd.DataFrame:
        """Of the coefficients: the inverse of the observed information."""
        return self._labelled(self._coefficient_values.joint_covariance)

    @cached_property
    def robust_covariance(self) -> pd.DataFrame:
        """Of the coefficients: the sandwich, from scores summed within each subject."""
        from bayes_ms.design.pointwise import Pointwise

        pointwise = Pointwise(self.model.design, self._linear.refinement)
        values, theta = self._coefficient_values, self._theta.mean
        directions = values.slopes @ self._maximum.covariance @ self._linear.matrix.T
        influence = np.zeros((len(directions), self.model.data.n_subjects))
        for own, direction, se in zip(influence, directions, values.se, strict=True):
            if se > 0:
                up, down = (
                    pointwise.log_likelihood(theta + s * STEP / se * direction) for s in (1, -1)
                )
                own[:] = (up - down) * se / (2 * STEP)
        return self._labelled(influence @ influence.T)

    @cached_property
    def _theta(self) -> Normal:
        maximum, matrix = self._maximum, self._linear.matrix
        return Normal(matrix @ maximum.point, matrix, maximum.covariance, maximum.is_estimable)

    @property
    def _coefficient_values(self) -> Normal:
        return self._theta.mapped(selection(self._coefficient_rows()[1], self._layout.n_theta))

    def _labelled(self, covariance: np.ndarray) -> pd.DataFrame:
        index, missing = self._coefficient_rows()[0], 0 * self._coefficient_values.estimate
        return pd.DataFrame(covariance + missing + missing[:, None], index, index)

    def _coefficient_columns(self, at: np.ndarray) -> dict[str, np.ndarray]:
        return dict(robust_se=np.sqrt(np.diag(self.robust_covariance)))

    def _intensities(self) -> FittedIntensities:
        return self._fitted(self._theta.mean[None], (), None)

    def _sections(self) -> list[Section]:
        kind = "Log partial likelihood" if self.is_partial else "Log-likelihood"
        lines = [
            f"{kind} {self.log_likelihood:.3f} with {self.n_parameters} parameters; "
            f"AIC {number(self.aic)}, BIC {number(self.bic)}.",
            "Priors and smoothing are ignored.",
        ]
        ratios = [self.hazard_ratios().drop(columns="z")] if self._layout.effects else []
        return [
            (f"Maximum likelihood: {size_text(self.model.data)}", lines),
            ("Hazard ratios, with 95% Wald intervals", ratios),
            ("Notes", self.notes),
        ]
