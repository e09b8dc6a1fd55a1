"""The models that are timed. `python workloads.py NAME [SUBJECTS]` fits one with its defaults."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_ms as bms

DATA = Path(__file__).parents[1] / "tests" / "data"
COVARIATES = [f"x{i}" for i in range(6)]
ILLNESS_DEATH = bms.StateGraph.illness_death()
CAUSES = bms.StateGraph.competing_risks(["transplant", "dead"])


def ebmt4():
    onward = {"Tx": ["Rec", "AE"], "Rec": ["Rec+AE"], "AE": ["Rec+AE"], "Rec+AE": []}
    graph = bms.StateGraph([(a, b) for a, own in onward.items() for b in [*own, "Rel", "Death"]])
    columns = {"Rec": "rec", "AE": "ae", "Rec+AE": "recae", "Rel": "rel", "Death": "srv"}
    events = {state: (column, f"{column}.s") for state, column in columns.items()}
    df = pd.read_csv(DATA / "ebmt4.csv")
    data = bms.Histories.from_wide(
        df, graph, id="id", initial="Tx", events=events, tie_order=list(columns), unit="days"
    )
    return bms.Model(
        data.to_unit("years"), "year + agecl + proph + match", bms.Piecewise(pieces=10)
    )


def cohort(n):
    """Illness and death with Weibull times, under three binary and three continuous covariates."""
    rng = np.random.default_rng(1)
    x = np.c_[rng.integers(0, 2, (n, 3)), rng.normal(size=(n, 3))]
    risks = np.exp(x @ rng.normal(0, 0.3, (6, 3))) * [0.15, 0.08, 0.3]
    ill, dead, after = ((rng.exponential(size=(n, 3)) / risks) ** (1 / 1.2)).T
    death, end = np.where(ill < dead, ill + after, dead), rng.uniform(3, 10, n)
    times = dict(
        ill=np.where(ill < np.minimum(dead, end), ill, np.nan), exit=np.minimum(death, end)
    )
    return pd.DataFrame(x, columns=COVARIATES).assign(**times, died=(death < end).astype(int))


def read_cohort(df):
    return bms.Histories.from_wide(
        df, ILLNESS_DEATH, initial="well", events={"ill": "ill", "dead": ("exit", "died")}
    )


def simulated(n):
    return bms.Model(read_cohort(cohort(n)), " + ".join(COVARIATES), bms.Piecewise(pieces=10))


def dmlate():
    data = bms.Histories.from_wide(
        pd.read_csv(DATA / "DMlate.csv").query("dodth != dodm"),
        bms.StateGraph.illness_death("DM", "Insulin", "Dead"),
        initial="DM",
        origin="dodm",
        exit="dox",
        events={"Insulin": "doins", "Dead": "dodth"},
        clocks={"calendar": "dodm"},
    )
    calendar = bms.Piecewise("calendar", cuts=[2000, 2003, 2007])
    return bms.Model(data, "sex", bms.Piecewise("duration", cuts=[1, 3, 6]) * calendar)


def pbc_visits():
    df = bms.datasets.pbcseq()
    return df.assign(years=df["day"] / 365.25, exit=df["futime"] / 365.25, y=np.log(df["bili"]))


def simulated_visits(n):
    """Yearly visits of a rising marker that drives two causes."""
    rng = np.random.default_rng(1)
    level, slope = rng.multivariate_normal([0.5, 0.18], [[1, 0.07], [0.07, 0.03]], n).T
    people = pd.DataFrame(
        dict(id=np.arange(n), age=rng.normal(50, 10, n), trt=rng.integers(0, 2, n))
    )
    times = [rng.uniform(4, 14, n)]
    for rate, alpha, by_age in ((0.004, 1.1, -0.05), (0.01, 1.3, 0.06)):
        now, growth = rate * np.exp(alpha * level + by_age * (people["age"] - 50)), alpha * slope
        with np.errstate(invalid="ignore"):
            times.append((np.log1p(rng.exponential(size=n) * growth / now) / growth).fillna(np.inf))
    people = people.assign(exit=np.min(times, axis=0), status=np.argmin(times, axis=0))
    visits = people.merge(pd.DataFrame(dict(years=np.arange(14.0))), how="cross").query(
        "years < exit"
    )
    true = level[visits["id"]] + slope[visits["id"]] * visits["years"]
    return visits.assign(y=true + rng.normal(0, 0.35, len(visits)))


def joint(visits, varying=None):
    events = {"transplant": ("exit", "status", 1), "dead": ("exit", "status", 2)}
    data = bms.Histories.from_wide(
        visits, CAUSES, id="id", initial="alive", censored=0, events=events
    )
    marker = bms.Marker("y ~ years + (1 + years | id)", visits, time="years")
    return bms.Model(data, ["age + trt", bms.Effect(marker.value, varying=varying)])


MODELS = {
    "ebmt4": ebmt4,
    "simulated": simulated,
    "dmlate": dmlate,
    "pbc": lambda: joint(pbc_visits()),
    "pbc-spline": lambda: joint(pbc_visits(), bms.Spline("time")),
    "joint": lambda n: joint(simulated_visits(n)),
}

if __name__ == "__main__":
    fit = MODELS[sys.argv[1]](*map(int, sys.argv[2:])).fit(random_seed=1)
    check = fit.convergence
    print(
        json.dumps(dict(ess=check.least_ess, r_hat=check.most_r_hat, divergences=check.divergences))
    )
