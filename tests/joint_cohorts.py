"""Real and simulated data for joint models."""

from functools import cache

import numpy as np
import pandas as pd
import simulator

import bayes_ms as bms

FORMULA = "y ~ time + (1 + time | id)"
CAUSES = bms.StateGraph.competing_risks(["a", "b"])


@cache
def pbc():
    events = {"transplant": ("futime", "status", 1), "dead": ("futime", "status", 2)}
    graph = bms.StateGraph.competing_risks(list(events))
    df = bms.datasets.pbcseq()
    data = bms.Histories.from_wide(
        df, graph, id="id", initial="alive", censored=0, unit="days", events=events
    )
    return data.to_unit("years")


def bilirubin(visits=None, formula="log(bili) ~ day + (1 + day | id)"):
    return bms.Marker(
        formula, bms.datasets.pbcseq() if visits is None else visits, time="day", unit="days"
    )


@cache
def pbc_fit():
    return bms.Model(pbc(), ["age + trt", bilirubin().value]).fit(random_seed=1)


def rising(t, x):
    return x["level"] + x["slope"] * t


def simulated(intensities, n, seed, initial="alive"):
    """Histories, and half-yearly visits of y, which rises, and of w, which stays at `other`."""
    rng = np.random.default_rng(seed)
    covariance = [[1, 0.05, 0.3], [0.05, 0.04, 0], [0.3, 0, 0.5]]
    effects = rng.multivariate_normal([0, 0.3, 2], covariance, n)
    people = simulator.subjects(n, seed).join(
        pd.DataFrame(effects, columns=["level", "slope", "other"])
    )
    df = simulator.simulate(intensities, people, initial=initial, horizon=5, seed=seed, steps=100)
    visits = people.assign(id=range(n), exit=df.groupby("id")["stop"].max())
    visits = visits.merge(pd.DataFrame(dict(time=np.arange(0, 5, 0.5))), how="cross").query(
        "time <= exit"
    )
    noise = rng.normal(0, 0.4, (2, len(visits)))
    visits = visits.assign(
        y=rising(visits["time"], visits) + noise[0], w=visits["other"] + noise[1]
    )
    return bms.Histories.from_intervals(df, bms.StateGraph(list(intensities))), visits[
        ["id", "time", "y", "w"]
    ]
