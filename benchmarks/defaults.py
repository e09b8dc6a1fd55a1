"""Fits varied cohorts with default settings, and checks each answer against the truth.

Usage: python benchmarks/defaults.py [COHORTS [FIRST_SEED]]
The exit status is 0 if 98% converge, the rest say that they did not, and none is silently wrong.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import bayes_ms as bms

ALPHA = 0.01  # the chance that any right answer, among them all, is called wrong
UNITS = (1e-3, 1 / 12, 1, 52, 365.25, 8766, 3.15e7)


def graph(rng):
    """2 to 10 states, each of which can be reached. A third of the graphs have a cycle."""
    n = rng.integers(2, 11)
    pairs = {(rng.integers(to), to) for to in range(1, n)}
    pairs |= {(a, b) for a in range(n) for b in range(a + 1, n) if rng.random() < 0.8 / n}
    if n > 2 and rng.random() < 1 / 3:
        pairs.add((1, 0))
    return np.array(sorted(pairs))


def covariates(rng, n):
    common = rng.normal(size=n)
    columns = dict(
        arm=rng.random(n) < 0.5,
        rare=np.arange(n) < max(2, 0.03 * n),
        skewed=rng.lognormal(0, 1.5, n) * 10.0 ** rng.integers(-6, 7),
        year=2000 + 5 * common,
        twin=common + 0.05 * rng.normal(size=n),
    )
    chosen = rng.permutation(list(columns))[: rng.integers(1, 6)]
    return pd.DataFrame({name: columns[name] for name in chosen}).astype(float)


def histories(rng, pairs, risks, shape):
    """Weibull intensities on the clock of the study, by a simulator that is not the package's."""
    n, rows = len(risks), []
    who, state, now, end = np.arange(n), np.zeros(n, int), np.zeros(n), rng.uniform(1, 3, n)
    while len(who):
        with np.errstate(divide="ignore"):
            waits = rng.exponential(size=risks[who].shape) / (
                risks[who] * (pairs[:, 0] == state[:, None])
            )
        times = (now[:, None] ** shape + waits) ** (1 / shape)
        when, to = times.min(axis=1), pairs[times.argmin(axis=1), 1]
        moved = when < end[who]
        columns = who, now, np.minimum(when, end[who]), state, np.where(moved, to, np.nan)
        rows.append(
            pd.DataFrame(dict(zip(["id", "start", "stop", "from", "to"], columns, strict=True)))
        )
        going = moved & np.isin(to, pairs[:, 0])
        who, state, now = who[going], to[going], when[going]
    return pd.concat(rows).sort_values(["id", "start"], ignore_index=True)


def cohort(seed):
    """A model as a user might state it, and the true coefficients."""
    rng = np.random.default_rng(seed)
    n, pairs = int(np.exp(rng.uniform(np.log(30), np.log(20_000)))), graph(rng)
    x, by = covariates(rng, n), rng.choice(["transition", "source", "all", "pooled"])
    group = dict(source=pairs[:, 0], all=0 * pairs[:, 0]).get(by, np.arange(len(pairs)))
    # However skewed a covariate, its largest value keeps the hazard ratio below about 20.
    sizes = np.minimum(0.3 / x.std(), 1 / (x - x.mean()).abs().max()).to_numpy()
    truth = (sizes[:, None] * rng.normal(size=(len(sizes), group.max() + 1)))[:, group]
    rates = rng.lognormal(-1, 0.7, len(pairs)) * np.where(rng.random(len(pairs)) < 0.2, 0.01, 1)
    rates[0] = max(rates[0], 0.3)
    risks = rates * np.exp((x - x.mean()).to_numpy() @ truth)
    df = histories(rng, pairs, risks, rng.choice([0.7, 1, 1.5]))
    if tied := rng.random() < 0.3:
        df[["start", "stop"]] = np.ceil(df[["start", "stop"]] * 12) / 12
        # Where rounding puts a subject's events at one time, their order would be ambiguous.
        df = df[~(df["start"] == df["stop"]).groupby(df["id"]).cummax()]
    df[["start", "stop"]] *= rng.choice(UNITS)
    reached = pairs[np.isin(pairs[:, 0], df["from"])]
    data = bms.Histories.from_intervals(df.join(x, on="id"), bms.StateGraph(reached.tolist()))
    model = bms.Model(data, bms.Effect(" + ".join(x), by=by))
    labels = [dict(source=str(a), all="all").get(by, f"{a}->{b}") for a, b in pairs.tolist()]
    true = {
        (name, g): v
        for name, row in zip(x, truth, strict=True)
        for g, v in zip(labels, row, strict=True)
    }
    about = dict(subjects=n, states=pairs.max() + 1, terms=x.shape[1], by=by, tied=tied)
    return model, pd.Series(true), about


def trial(seed):
    model, truth, about = cohort(seed)
    began = time.perf_counter()
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        fit = model.fit(random_seed=seed, progressbar=False)
    table, kinds = fit.coefficients(), {own.category for own in heard}
    true = truth[table.index]
    return about | dict(
        seconds=time.perf_counter() - began,
        draws=fit.idata["posterior"].sizes["draw"],
        converged=fit.convergence.ok,
        said_so=bms.ConvergenceWarning in kinds,
        stray_warnings=len(kinds - {bms.ConvergenceWarning, bms.SparseDataWarning}),
        coefficients=len(table),
        covered=int(true.between(table["lower"], table["upper"]).sum()),
        largest_z=((table["estimate"] - true).abs() / table["se"]).max(),
    )


def main(cohorts=100, first=2000):
    rows = {}
    for seed in range(first, first + cohorts):
        rows[seed] = trial(seed)
        print(
            seed,
            *(f"{v:.2f}" if isinstance(v, float) else v for v in rows[seed].values()),
            flush=True,
        )
    table = pd.DataFrame.from_dict(rows, "index")
    converged, n = table["converged"], table["coefficients"].sum()
    limit = stats.norm.isf(ALPHA / (2 * n))
    wrong = converged & (table["largest_z"] > limit)
    silent = (~converged & ~table["said_so"]) | (table["stray_warnings"] > 0)
    print(f"{converged.sum()} of {cohorts} converged; {silent.sum()} did not say what went wrong.")
    print(f"95% intervals covered {table['covered'].sum() / n:.1%} of {n:,} coefficients.")
    print(f"The largest error was {table['largest_z'].max():.1f} SDs.")
    print(f"{wrong.sum()} converged fits had one above {limit:.1f}.")
    print(f"{(table['draws'] > 1000).sum()} fits raised their draws.")
    return converged.mean() < 0.98 or wrong.any() or silent.any()


if __name__ == "__main__":
    sys.exit(int(main(*map(int, sys.argv[1:]))))
