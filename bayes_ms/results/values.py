"""Uncertain vectors: as posterior draws, or as estimates with a normal approximation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from bayes_ms.errors import ModelError, unknown
from bayes_ms.numerics.sparse import Matrix
from bayes_ms.spec.priors import normal_quantile

BAND_SIMULATIONS = 20_000


@dataclass(frozen=True, eq=False)
class Draws:
    """`values` has a row for each element, and a column for each draw."""

    values: np.ndarray

    def mapped(self, matrix: Matrix | np.ndarray) -> "Draws":
        return Draws(np.asarray(matrix @ self.values))

    def joined(self, *others: Self) -> "Draws":
        return Draws(np.vstack([own.values for own in (self, *others)]))

    def __sub__(self, other: Self) -> "Draws":
        return Draws(self.values - other.values)

    def logaddexp(self, other: Self) -> "Draws":
        return Draws(np.logaddexp(self.values, other.values))

    def table(self, level: float, interval: str = "eti", *, exp: bool = False) -> pd.DataFrame:
        """With `exp`, the interval is of exp(values), and the estimate is exp of their mean."""
        normal_quantile(level)
        values, mean = self.values, self.values.mean(axis=1)
        with np.errstate(over="ignore"):
            scale: Callable[[Any], Any] = np.exp if exp else np.asarray
            if interval == "eti":
                lower, upper = scale(
                    np.quantile(values, [(1 - level) / 2, (1 + level) / 2], axis=1)
                )
            elif interval == "hdi":
                from arviz_stats.base import array_stats

                lower, upper = array_stats.hdi(scale(values), level).T if len(values) else ([], [])
            else:
                raise ModelError(unknown("interval", interval, ("eti", "hdi")))
            spread = {} if exp else dict(se=values.std(axis=1, ddof=1))
            return pd.DataFrame(dict(estimate=scale(mean), **spread, lower=lower, upper=upper))

    def evidence(self) -> dict[str, np.ndarray]:
        positive = (self.values > 0).mean(axis=1)
        return dict(p_direction=np.maximum(positive, 1 - positive))

    def band(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """Limits within which this share of the draws lie at every element at once."""
        mean, sd = self.values.mean(axis=1), self.values.std(axis=1)
        width = sd * _largest_deviation(self.values - mean[:, None], sd, level)
        pointwise = self.table(level)
        return np.minimum(mean - width, pointwise["lower"]), np.maximum(
            mean + width, pointwise["upper"]
        )


@dataclass(frozen=True, eq=False)
class Normal:
    """Functions of estimates that have this `covariance`, with `slopes` for the delta method.

    `is_estimable` tells, from their slopes, which functions have a finite and unique estimate.
    """

    mean: np.ndarray
    slopes: Matrix
    covariance: np.ndarray
    is_estimable: Callable[[np.ndarray], np.ndarray] | None = None

    def mapped(self, matrix: Matrix | np.ndarray) -> Self:
        return replace(self, mean=matrix @ self.mean, slopes=sparse.csr_array(matrix @ self.slopes))

    def joined(self, *others: Self) -> Self:
        means, slopes = zip(*((own.mean, own.slopes) for own in (self, *others)), strict=True)
        return replace(
            self, mean=np.concatenate(means), slopes=sparse.csr_array(sparse.vstack(slopes))
        )

    def __sub__(self, other: Self) -> Self:
        return replace(self, mean=self.mean - other.mean, slopes=self.slopes - other.slopes)

    def logaddexp(self, other: Self) -> Self:
        total = np.logaddexp(self.mean, other.mean)
        first, second = (
            sparse.diags_array(np.exp(s.mean - total)) @ s.slopes for s in (self, other)
        )
        return replace(self, mean=total, slopes=first + second)

    @property
    def estimate(self) -> np.ndarray:
        """The mean, or NaN where there is no estimate."""
        if self.is_estimable is None:
            return self.mean
        return np.where(self.is_estimable(self.slopes.toarray()), self.mean, np.nan)

    @property
    def se(self) -> np.ndarray:
        variance = self.slopes.multiply(self.slopes @ self.covariance).sum(axis=1)
        return np.asarray(np.sqrt(np.maximum(variance, 0)) + 0 * self.estimate)

    @property
    def joint_covariance(self) -> np.ndarray:
        return np.asarray(self.slopes @ self.covariance @ self.slopes.T)

    def table(self, level: float, interval: str = "eti", *, exp: bool = False) -> pd.DataFrame:
        if interval != "eti":
            raise ModelError(
                "Estimates without draws have only Wald intervals. Leave interval= out."
            )
        estimate, se = self.estimate, self.se
        width = normal_quantile(level) * se
        table = pd.DataFrame(
            dict(estimate=estimate, se=se, lower=estimate - width, upper=estimate + width)
        )
        with np.errstate(over="ignore"):
            return table.drop(columns="se").apply(np.exp) if exp else table

    def evidence(self) -> dict[str, np.ndarray]:
        with np.errstate(invalid="ignore", divide="ignore"):
            z = self.estimate / self.se
        return dict(z=z, p_value=2 * special.ndtr(-np.abs(z)))

    def band(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        estimate, se = self.estimate, self.se
        known = np.flatnonzero(se > 0)
        variances, axes = np.linalg.eigh(self.joint_covariance[np.ix_(known, known)])
        kept = variances > 1e-12 * variances.max(initial=0)
        noise = np.random.default_rng(0).standard_normal((kept.sum(), BAND_SIMULATIONS))
        deviations = axes[:, kept] * np.sqrt(variances[kept]) @ noise
        width = se * max(_largest_deviation(deviations, se[known], level), normal_quantile(level))
        return estimate - width, estimate + width


type Values = Any  # Draws or Normal, but never one with the other


def _largest_deviation(deviations: np.ndarray, sd: np.ndarray, level: float) -> float:
    scores = np.abs(deviations[sd > 0]) / sd[sd > 0, None]
    return float(np.quantile(scores.max(axis=0, initial=0), level))


def ratio_table(values: Values, level: float, interval: str) -> pd.DataFrame:
    table: pd.DataFrame = values.table(level, interval, exp=True)
    return table.assign(**values.evidence())


def contrast_table(
    difference: Values, level: float, interval: str, names: tuple[str, str]
) -> pd.DataFrame:
    """A difference of log ratios and its exponential, under these two names."""
    tables = [difference.table(level, interval, exp=exp) for exp in (False, True)]
    with_evidence = [table.assign(**difference.evidence()) for table in tables]
    return pd.concat(with_evidence, keys=names, names=["quantity"]).droplevel(1)
