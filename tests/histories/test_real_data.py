"""Every real data set loads without reshaping, and gives R's counts."""

import cohorts
import numpy as np
import pytest

import bayes_ms as bms
from bayes_ms import datasets


def counts(data):
    rows = data.to_intervals()
    return rows.groupby([rows["from"].astype(str), rows["to"].astype(object).fillna("")]).size()


def expected(listing):
    return {(row["from"], row["to"] or ""): row["n"] for row in listing}


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("ebmt3_aj", cohorts.ebmt3),
        ("ebmt4_aj", cohorts.ebmt4),
        ("mgus2_aj", lambda: cohorts.mgus2(prepared=True)),
        ("mgus2_aj_competing", lambda: cohorts.mgus2(competing=True)),
        ("prothr_aj", lambda: cohorts.prothr(prepared=True)),
        ("dmlate_two_clocks", lambda: cohorts.dmlate(prepared=True)),
        ("heart_timevarying", cohorts.heart),
    ],
)
def test_transition_counts_equal_r(name, load):
    model, data = cohorts.reference(name)["model"], load()
    assert counts(data).to_dict() == expected(model["transition_counts"])
    assert (data.n_subjects, len(data.rows)) == (model["n_subjects"], model["n_rows"])


def test_prothr_as_held_keeps_its_zero_length_deaths():
    held = expected(cohorts.reference("prothr_aj")["model"]["transition_counts_as_held"])
    events = cohorts.prothr().summary()["events"]
    assert events.to_dict() == {f"{g}->{h}": n for (g, h), n in held.items() if h}
    assert cohorts.prothr().notes["empty intervals set aside"] == 24


def test_rules_are_counted():
    assert cohorts.mgus2().notes == {"events kept that end a stay of zero length": 9}
    assert cohorts.ebmt4().notes["events after an absorbing state set aside"] == 305
    assert cohorts.dmlate().notes == {
        "events at entry that set the starting state": 97,
        "events kept that end a stay of zero length": 4,
    }


def test_ebmt4_needs_no_tie_order():
    columns = {"Rec": "rec", "AE": "ae", "Rec+AE": "recae", "Rel": "rel", "Death": "srv"}
    events = {state: (column, f"{column}.s") for state, column in columns.items()}
    known = cohorts.ebmt4("days")
    data = bms.Histories.from_wide(cohorts.frame("ebmt4"), known.graph, initial="Tx", events=events)
    assert data.rows.equals(known.rows)


def test_durations_from_subtracted_years_are_tied():
    data = cohorts.ebmt3()
    assert len(np.unique(data.readings("duration", data.at_risk([2])).stop)) == 909


def test_pbcseq_with_one_status_column_and_repeated_rows():
    visits = datasets.pbcseq()
    data = bms.Histories.from_wide(
        visits,
        bms.StateGraph.competing_risks(["transplant", "dead"]),
        id="id",
        initial="alive",
        censored=0,
        unit="days",
        events={"transplant": ("futime", "status", 1), "dead": ("futime", "status", 2)},
    ).to_unit("years")
    summary = data.summary()
    assert summary["events"].tolist() == [29, 140]
    assert np.allclose(summary["exposure"], visits.groupby("id")["futime"].first().sum() / 365.25)
    with pytest.raises(bms.DataError, match="'bili' differs between the rows of one subject"):
        data.values(["age", "bili"], data.at_risk([0]))
    merged = data.with_covariates(visits, time="day", unit="days")
    assert merged.values(["bili"], merged.at_risk([0]))["bili"].tolist() == visits["bili"].tolist()


def test_myeloid_asks_for_the_order_of_its_one_tie():
    living = ["entry", "CR", "tx", "relapse"]
    graph = bms.StateGraph([(g, h) for g in living for h in [*living[1:], "death"] if g != h])
    df = datasets.myeloid()
    events = {"CR": "crtime", "tx": "txtime", "relapse": "rltime", "death": ("futime", "death")}
    with pytest.raises(bms.DataError, match="several orders: 1 subject.*tie_order="):
        bms.Histories.from_wide(df, graph, id="id", initial="entry", events=events)
    data = bms.Histories.from_wide(
        df, graph, id="id", initial="entry", events=events, tie_order=["CR", "tx"]
    )
    entered = data.to_intervals()["to"].value_counts()
    assert entered[["CR", "tx", "relapse"]].tolist() == [646 - 192, 646 - 282, 646 - 420]
    assert entered["death"] == df["death"].sum()


@pytest.mark.parametrize(
    ("name", "n"), [("mgus2", 1384), ("pbcseq", 1945), ("heart", 172), ("myeloid", 646)]
)
def test_bundled_data_carry_their_credit(name, n):
    load = getattr(datasets, name)
    assert len(load()) == n
    assert "LGPL" in load.__doc__
