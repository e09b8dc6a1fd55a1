"""Small cohorts, and fits made from given draws, which need no sampler."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import bayes_ms as bms
from bayes_ms.results.trees import draws_tree

GRAPH = bms.StateGraph.illness_death()


def table(n=300, seed=0, effects=(0.5, 0.5, -0.5), shape=1.0, frailty=0.0):
    """Illness-death, with a Weibull stay in `ill`. `x` has these effects on the transitions."""
    rng = np.random.default_rng(seed)
    x, u = rng.normal(size=n), np.exp(frailty * rng.normal(size=n))
    rates = np.array([0.5, 0.2, 0.6])[:, None] * u * np.exp(np.outer(effects, x))
    ill, dead, stay = rng.exponential(1 / rates)
    death, end = np.where(ill < dead, ill + stay ** (1 / shape), dead), rng.uniform(2, 5, n)
    columns = dict(
        id=[f"p{i}" for i in range(n)],
        x=x,
        z=rng.uniform(1, 3, n),
        arm=rng.choice(["a", "b", "c"], n),
        centre=rng.integers(6, size=n),
        ill=np.where(ill < np.minimum(dead, end), ill, np.nan),
        dead=np.where(death < end, death, np.nan),
        end=np.minimum(death, end),
    )
    return pd.DataFrame(columns)


def read(df, graph=GRAPH, unit="years", **options):
    events = {"ill": "ill", "dead": "dead"}
    return bms.Histories.from_wide(
        df, graph, id="id", initial="well", exit="end", events=events, unit=unit, **options
    )


@cache
def cohort(*arguments, **options):
    return read(table(*arguments, **options))


@cache
def plain_fit():
    return bms.Model(cohort(), "x + z", bms.Constant()).fit(random_seed=1)


def from_draws(model, variables):
    return bms.Fit(model, draws_tree(model.design, "posterior", variables, 1), [])


def made_up(model, draws=60, scale=0.3):
    """A fit whose draws are arbitrary, but valid."""
    rng, parameters, variables = np.random.default_rng(0), model.design.parameters, {}
    for own in parameters.structure.variables:
        values = scale * rng.normal(size=(2, draws, len(parameters.labels[own.name])))
        bounded = stats.norm.cdf(values / scale) * (1 if own.family == "Beta" else 4 * scale)
        variables[own.name] = bounded if own.is_bounded else values
    return from_draws(model, variables)


def exponential_fit(outlier=None):
    """Forty subjects with one rate and a Gamma(2, 2) prior, and exact draws of its posterior."""
    times, dead = stats.expon.ppf((np.arange(40) + 0.5) / 40), np.arange(40) % 4 > 0
    times[-1] = outlier or times[-1]
    df = pd.DataFrame(dict(id=range(40), end=times, dead=np.where(dead, times, np.nan)))
    data = bms.Histories.from_wide(
        df, bms.StateGraph(["a->b"]), id="id", initial="a", exit="end", events={"b": "dead"}
    )
    model = bms.Model(data, baseline=bms.Constant(prior=bms.Prior("Gamma", alpha=2, beta=2)))
    shape, rate = 2 + dead.sum(), 2 + times.sum()
    shares = (np.arange(4000) * 1543 % 4000 + 0.5) / 4000
    draws = stats.gamma.ppf(shares, shape, scale=1 / rate).reshape(4, 1000, 1)
    # Without a subject, the predictive density is a ratio of two gamma integrals.
    a, b = shape - dead, rate - times
    exact = dead * np.log(a) + a * np.log(b) - shape * np.log(rate)
    return from_draws(model, dict(baseline_rate=draws)), exact
