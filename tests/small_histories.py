"""Tiny illness-death tables, written out or drawn by hypothesis."""

import numpy as np
import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st

import bayes_ms as bms

GRAPH = bms.StateGraph.illness_death()
EVENTS = {"ill": ("ill_at", "ill"), "dead": ("end", "dead")}
few = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def table(*rows, **columns):
    return pd.DataFrame(rows, columns=["id", "start", "stop", "from", "to"]).assign(**columns)


def intervals(*rows, graph=GRAPH, **options):
    return bms.Histories.from_intervals(table(*rows), graph, **options)


def listed(data, *columns):
    """The intervals as tuples, with None for what is missing."""
    frame = data.to_intervals()[["id", "start", "stop", "from", "to", *columns]].astype(object)
    return list(frame.where(frame.notna(), None).itertuples(index=False, name=None))


def values(data, column):
    return data.values([column], np.arange(len(data.rows)))[column]


@st.composite
def cohorts(draw):
    """A wide table on a coarse grid of times, so that ties of every kind are common."""
    subject = st.tuples(st.integers(1, 6), st.integers(0, 3), st.booleans(), st.booleans())
    df = pd.DataFrame(
        draw(st.lists(subject, min_size=2, max_size=7)), columns=["ill_at", "stay", "ill", "dead"]
    )
    df["end"] = df["ill_at"] + df["stay"]
    return df.assign(id=np.arange(len(df)), x=np.cos(np.arange(len(df)))).drop(columns="stay")


def from_cohort(df, **options):
    return bms.Histories.from_wide(df, GRAPH, id="id", initial="well", events=EVENTS, **options)


def as_intervals(df):
    rows = []
    for s in df.itertuples():
        last = "dead" if s.dead else None
        if s.ill:
            rows += [(s.id, 0, s.ill_at, "well", "ill"), (s.id, s.ill_at, s.end, "ill", last)]
        else:
            rows += [(s.id, 0, s.end, "well", last)]
    return table(*rows).merge(df.drop(columns=["ill_at", "ill", "end", "dead"]), on="id")


def as_events(df):
    rows = as_intervals(df).rename(columns={"stop": "time", "to": "state"})
    return rows.drop(columns=["start", "from"])


def as_long(df):
    exits = pd.DataFrame(GRAPH.pairs, columns=["from", "exit"])
    lines = as_intervals(df).merge(exits, on="from")
    lines = lines.assign(status=(lines["to"] == lines["exit"]).astype(int), to=lines["exit"])
    return lines.drop(columns="exit").rename(columns={"start": "Tstart", "stop": "Tstop"})


# For each shape: how to write a cohort in it, and how to read that.
SHAPES = {
    "wide": (lambda df: df, from_cohort),
    "intervals": (as_intervals, lambda df, **o: bms.Histories.from_intervals(df, GRAPH, **o)),
    "events": (
        as_events,
        lambda df, **o: bms.Histories.from_events(df, GRAPH, initial="well", **o),
    ),
    "long": (as_long, lambda df, **o: bms.Histories.from_long(df, GRAPH, **o)),
}
