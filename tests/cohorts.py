"""The real data sets as histories, and R's answers for them.

`prepared=True` treats simultaneous events as the reference answers do, instead of keeping them.
"""

import json
from functools import cache
from pathlib import Path

import pandas as pd

import bayes_ms as bms
from bayes_ms import datasets

HERE = Path(__file__).parent


def frame(name):
    """A fresh copy of a CSV file, bundled or from tests/data."""
    if name in datasets.__all__:
        return getattr(datasets, name)()
    return pd.read_csv(HERE / "data" / f"{'DMlate' if name == 'dmlate' else name}.csv")


def reference(name):
    return json.loads((HERE / "reference" / f"{name.removesuffix('.json')}.json").read_text())


def _graph(name):
    return bms.StateGraph(reference(name)["model"]["transitions"])


def _with_levels(df, name):
    covariates = reference(name)["model"]["covariates"]
    return df.astype({c: pd.CategoricalDtype(about["levels"]) for c, about in covariates.items()})


@cache
def mgus2(prepared=False, competing=False):
    """MGUS, PCM, Death, in months. With `competing`, PCM is absorbing."""
    df = frame("mgus2")
    if prepared:
        df["ptime"] = df["ptime"] - 0.1 * ((df["pstat"] == 1) & (df["ptime"] == df["futime"]))
    return bms.Histories.from_wide(
        df,
        _graph("mgus2_aj_competing" if competing else "mgus2_aj"),
        id="id",
        initial="MGUS",
        events={"PCM": ("ptime", "pstat"), "Death": ("futime", "death")},
        tie_order=["PCM", "Death"],
        unit="months",
    )


@cache
def ebmt3():
    """tx, PR, RelDeath, in years."""
    return bms.Histories.from_wide(
        _with_levels(frame("ebmt3"), "ebmt3_pwe"),
        _graph("ebmt3_pwe"),
        id="id",
        initial="tx",
        events={"PR": ("prtime", "prstat"), "RelDeath": ("rfstime", "rfsstat")},
        unit="days",
    ).to_unit("years")


@cache
def ebmt4(unit="years"):
    """Tx, Rec, AE, Rec+AE, Rel, Death. The reference answers are in days."""
    columns = {"Rec": "rec", "AE": "ae", "Rec+AE": "recae", "Rel": "rel", "Death": "srv"}
    return bms.Histories.from_wide(
        frame("ebmt4"),
        _graph("ebmt4_aj"),
        id="id",
        initial="Tx",
        events={state: (column, f"{column}.s") for state, column in columns.items()},
        tie_order=list(columns),
        unit="days",
    ).to_unit(unit)


@cache
def dmlate(prepared=False):
    """DM, Insulin, Dead, in years since diagnosis, with the clocks calendar and age."""
    df = _with_levels(frame("DMlate"), "dmlate_two_clocks")
    if prepared:
        df = df[df["dodth"] != df["dodm"]]
    return bms.Histories.from_wide(
        df,
        _graph("dmlate_two_clocks"),
        initial="DM",
        origin="dodm",
        exit="dox",
        events={"Insulin": "doins", "Dead": "dodth"},
        clocks={"calendar": "dodm", "age": bms.Since("dobth")},
        unit="years",
    )


@cache
def prothr(prepared=False):
    """Normal, Low, Death, in days. The first state is taken as entered at randomisation."""
    graph = _graph("prothr_aj")
    data = bms.Histories.from_long(
        frame("prothr"),
        graph,
        states=dict(enumerate(graph.states, 1)),
        unit="days",
        entered="start",
    )
    if not prepared:
        return data
    df = data.to_intervals()
    instant = df["start"] == df["stop"]
    df.loc[instant.shift(-1, fill_value=False), "to"] = "Death"
    return bms.Histories.from_intervals(df[~instant], graph, unit="days", entered="start")


@cache
def heart():
    """alive, dead, in days, with `transplant` changing between rows."""
    return bms.Histories.from_intervals(
        frame("heart"),
        _graph("heart_timevarying"),
        initial="alive",
        destination="event",
        states={1: "dead"},
        censored=0,
        unit="days",
    )
