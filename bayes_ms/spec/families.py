"""The distributions that a prior can have, by their PyMC names and parameters."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Family:
    """`parameters` maps each name to its default, or to None if it must be given.

    `scipy` takes the parameters and gives the name and arguments of SciPy's distribution.
    """

    parameters: Mapping[str, float | None]
    scipy: Callable[..., tuple[str, dict[str, Any]]]
    positive: bool = False
    signed: frozenset[str] = field(default=frozenset({"mu", "lower", "upper"}))


def _truncated(mu: Any, sigma: Any, lower: Any = -np.inf, upper: Any = np.inf) -> tuple[str, Any]:
    return "truncnorm", dict(a=(lower - mu) / sigma, b=(upper - mu) / sigma, loc=mu, scale=sigma)


FAMILIES = {
    "Normal": Family(dict(mu=0, sigma=None), lambda mu, sigma: ("norm", dict(loc=mu, scale=sigma))),
    "StudentT": Family(
        dict(nu=None, mu=0, sigma=None),
        lambda nu, mu, sigma: ("t", dict(df=nu, loc=mu, scale=sigma)),
    ),
    "Cauchy": Family(
        dict(alpha=0, beta=None),
        lambda alpha, beta: ("cauchy", dict(loc=alpha, scale=beta)),
        signed=frozenset({"alpha"}),
    ),
    "Laplace": Family(dict(mu=0, b=None), lambda mu, b: ("laplace", dict(loc=mu, scale=b))),
    "Logistic": Family(dict(mu=0, s=None), lambda mu, s: ("logistic", dict(loc=mu, scale=s))),
    "Uniform": Family(
        dict(lower=None, upper=None),
        lambda lower, upper: ("uniform", dict(loc=lower, scale=upper - lower)),
    ),
    "TruncatedNormal": Family(dict(mu=0, sigma=None, lower=-np.inf, upper=np.inf), _truncated),
    "Beta": Family(
        dict(alpha=None, beta=None), lambda alpha, beta: ("beta", dict(a=alpha, b=beta)), True
    ),
    "HalfNormal": Family(dict(sigma=None), lambda sigma: ("halfnorm", dict(scale=sigma)), True),
    "HalfCauchy": Family(dict(beta=None), lambda beta: ("halfcauchy", dict(scale=beta)), True),
    "Exponential": Family(dict(lam=None), lambda lam: ("expon", dict(scale=1 / lam)), True),
    "Gamma": Family(
        dict(alpha=None, beta=None),
        lambda alpha, beta: ("gamma", dict(a=alpha, scale=1 / beta)),
        True,
    ),
    "InverseGamma": Family(
        dict(alpha=None, beta=None),
        lambda alpha, beta: ("invgamma", dict(a=alpha, scale=beta)),
        True,
    ),
    "LogNormal": Family(
        dict(mu=0, sigma=None),
        lambda mu, sigma: ("lognorm", dict(s=sigma, scale=np.exp(mu))),
        True,
    ),
}


def quantile(family: str, parameters: Mapping[str, Any], probability: float) -> np.ndarray:
    """A quantile of each of the priors whose parameters are given as arrays."""
    from scipy import stats  # slow to import, and not needed to state a model

    name, arguments = FAMILIES[family].scipy(**parameters)
    return np.asarray(getattr(stats, name).ppf(probability, **arguments))
