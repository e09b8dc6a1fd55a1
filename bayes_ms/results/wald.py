"""Ratios and contrasts from published estimates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from bayes_ms.display import Printable, Section
from bayes_ms.errors import ModelError, unknown
from bayes_ms.results.values import Normal, contrast_table, ratio_table

CONTRAST = ("difference", "ratio of ratios")
COMBINATION = ("sum", "ratio")


class Wald(Printable):
    """What `wald` returns. Its tables are those of `Model.mle()`."""

    def __init__(self, index: pd.MultiIndex, values: Normal) -> None:
        self._index, self._values = index, values

    def coefficients(self, *, level: float = 0.95) -> pd.DataFrame:
        return self._values.table(level).assign(**self._values.evidence()).set_axis(self._index)

    def hazard_ratios(
        self, *, delta: float | Mapping[str, float] = 1, level: float = 0.95
    ) -> pd.DataFrame:
        """exp(coefficient * delta), where `delta` is one difference or a dict by term."""
        terms = self._index.get_level_values("term")
        by_term = delta if isinstance(delta, Mapping) else dict.fromkeys(terms, delta)
        for term in by_term.keys() - set(terms):
            raise ModelError(unknown("term", term, terms))
        deltas = [by_term.get(term, 1) for term in terms]
        table = ratio_table(self._values.mapped(np.diag(deltas)), level, "eti")
        per = [f"{own:+g} in {term}" for own, term in zip(deltas, terms, strict=True)]
        return table.assign(per=per).set_axis(self._index)

    def contrast(self, term: str, first: str, second: str, *, level: float = 0.95) -> pd.DataFrame:
        """A term's coefficient in the first group less that in the second."""
        weights = self._unit((term, first)) - self._unit((term, second))
        return contrast_table(self._values.mapped(weights), level, "eti", CONTRAST)

    def combination(self, weights: Mapping[Any, float], *, level: float = 0.95) -> pd.DataFrame:
        """A weighted sum of coefficients, keyed as in `wald`, and its exponential."""
        row = sum(weight * self._unit(key) for key, weight in weights.items())
        return contrast_table(self._values.mapped(np.asarray(row)), level, "eti", COMBINATION)

    def _unit(self, key: object) -> np.ndarray:
        if (pair := _pair(key)) not in self._index:
            raise ModelError(unknown("coefficient", pair, self._index))
        return np.eye(len(self._index))[[list(self._index).index(pair)]]

    def _sections(self) -> list[Section]:
        return [
            ("Hazard ratios from stated estimates, with 95% Wald intervals", [self.hazard_ratios()])
        ]


def wald(estimates: Mapping[Any, float] | pd.Series, covariance: ArrayLike) -> Wald:
    """Hazard ratios, intervals and contrasts from published log hazard ratios.

    Parameters
    ----------
    estimates
        The coefficients, by `(term, group)` or by term alone.
    covariance
        Their covariance matrix, in the same order or labelled as they are; for one, its variance.
    """
    keys, mean = list(estimates.keys()), np.array([v for _, v in estimates.items()], dtype=float)
    if isinstance(covariance, pd.DataFrame) and set(keys) <= set(covariance.index):
        covariance = covariance.loc[keys, keys]
    matrix = np.atleast_2d(np.asarray(covariance, dtype=float))
    if matrix.shape != (len(mean), len(mean)):
        raise ModelError(
            f"The covariance of {len(mean)} estimates must be a square matrix of that size, with "
            f"squared standard errors on its diagonal, not of shape {np.shape(covariance)}."
        )
    if not (np.isfinite(mean).all() and np.isfinite(matrix).all()):
        raise ModelError("The estimates and their covariance must be finite numbers.")
    scale = np.sqrt(np.abs(np.diag(matrix))) + 1e-300
    correlation = matrix / scale / scale[:, None]
    if not np.allclose(correlation, correlation.T) or np.linalg.eigvalsh(correlation)[0] < -1e-8:
        raise ModelError("The covariance must be symmetric, with no negative eigenvalue.")
    index = pd.MultiIndex.from_tuples(map(_pair, keys), names=["term", "group"])
    return Wald(index, Normal(mean, sparse.eye_array(len(mean), format="csr"), matrix))


def _pair(key: object) -> tuple[str, ...]:
    return tuple(map(str, key)) if isinstance(key, tuple) else (str(key), "all")
