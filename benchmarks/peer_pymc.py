"""The same models written directly in PyMC. Usage: python FILE split|unsplit rows.csv"""

import json
import sys

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt


def split(rows):
    """A Poisson likelihood on rows split at the cuts, with a non-centred random walk."""
    k, piece, x = (
        rows["transition"].to_numpy(),
        rows["piece"].to_numpy(),
        rows.filter(regex="^x").to_numpy(),
    )
    n, pieces = k.max() + 1, piece.max() + 1
    steps = pm.Normal("z", shape=(n, pieces - 1)) * pm.HalfNormal("scale", 1, shape=(n, 1))
    walk = pt.concatenate([pt.zeros((n, 1)), steps.cumsum(axis=1)], axis=1)
    log_rate = pm.Deterministic("log_rate", pm.Normal("level", -1, 2.5, shape=(n, 1)) + walk)
    beta = pm.Normal("beta", 0, 2.5, shape=(n, x.shape[1]))
    rate = pt.exp(log_rate[k, piece] + (x * beta[k]).sum(axis=1))
    pm.Poisson("y", rate * rows["exposure"].to_numpy(), observed=rows["event"].to_numpy())
    return dict(draws=250, tune=250)


def unsplit(rows):
    """Centred covariates, event terms summed once, and differences of the cumulative baseline."""
    by_transition = [own for _, own in rows.groupby("transition")]
    n, columns = len(by_transition), rows.filter(regex="^x").columns
    scale = pm.HalfNormal("scale", 1, shape=n)
    start = pm.Normal.dist(-2, 2.5)
    log_rate = pm.GaussianRandomWalk("log_rate", sigma=scale, init_dist=start, shape=(n, 10))
    beta = pm.Normal("beta", 0, 2.5, shape=(n, len(columns)))
    for k, own in enumerate(by_transition):
        x, event = (own[columns] - own[columns].mean()).to_numpy(), own["event"].to_numpy() == 1
        edges = np.r_[0, np.quantile(own["stop"][event], np.arange(1, 10) / 10)]
        rate = pt.exp(log_rate[k])
        whole = pt.concatenate([[0], (rate[:-1] * np.diff(edges)).cumsum()])
        times = own[["start", "stop"]].to_numpy().T
        pieces = np.maximum(np.searchsorted(edges, times) - 1, 0)
        begin, end = (
            whole[p] + rate[p] * (t - edges[p]) for p, t in zip(pieces, times, strict=True)
        )
        counts = np.bincount(pieces[1][event], minlength=10)
        at_events = counts @ log_rate[k] + x[event].sum(axis=0) @ beta[k]
        pm.Potential(f"likelihood{k}", at_events - (pt.exp(x @ beta[k]) * (end - begin)).sum())
    return dict(draws=1000, tune=400)


if __name__ == "__main__":
    with pm.Model():
        length = dict(split=split, unsplit=unsplit)[sys.argv[1]](pd.read_csv(sys.argv[2]))
        idata = pm.sample(
            **length, chains=4, cores=2, nuts_sampler="nutpie", random_seed=1, quiet=True
        )
    ess = az.ess(idata, var_names=["log_rate", "beta", "scale"])
    print(json.dumps(dict(ess=min(float(own.min()) for own in ess.data_vars.values()))))
