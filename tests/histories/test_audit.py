import cohorts
import numpy as np
import pandas as pd
import pytest
from small_histories import GRAPH, intervals, table

import bayes_ms as bms

DATA = intervals(
    (1, 0, 4, "well", "ill"),
    (1, 4, 7, "ill", "dead"),
    (2, 0, 8, "well", None),
    (3, 0, 3, "well", None),
)
VISITS = pd.DataFrame(
    [(1, 2, 10), (1, 4, 11), (1, 7, 12), (1, 9, 13), (2, 2, 20), (2, 5, 21), (3, 3, 30)],
    columns=["id", "time", "x"],
)
AUDIT = DATA.with_covariates(VISITS, initial=0).audit()


def test_everyone_at_risk_has_the_value_from_before_the_event():
    risk_set = AUDIT.risk_set(1, "well->ill")
    assert risk_set.index.tolist() == [1, 2]
    assert risk_set[["event", "x", "x measured"]].to_numpy().tolist() == [
        [True, 10, 2],
        [False, 20, 2],
    ]
    assert AUDIT.risk_set(1, time=7)["x"].tolist() == [11]
    assert AUDIT.events.to_numpy().tolist() == [[1, "well->ill", 4, 2], [1, "ill->dead", 7, 1]]


@pytest.mark.parametrize(
    ("id", "message"), [(1, "several events"), (2, "no such"), (9, "no subject")]
)
def test_an_event_must_be_identified(id, message):
    with pytest.raises(bms.DataError, match=message):
        AUDIT.risk_set(id)


def test_values_that_came_too_late():
    assert AUDIT.not_used.drop(columns="covariate").to_numpy().tolist() == [
        [1, 11, 4, 4, "at an event"],
        [1, 12, 7, 7, "at an event"],
        [1, 13, 9, 7, "after follow-up"],
        [3, 30, 3, 3, "after follow-up"],
    ]


def test_staleness():
    # Values are carried for 2, 3, 3 and 3 of the 18 units at risk.
    expected = [(2**2 + 3 * 3**2) / 2 / 11, 3, 2.5, 7 / 18]
    assert AUDIT.staleness.loc["x"].tolist() == pytest.approx(expected)


def test_a_calendar_exposure_is_named_on_the_calendar_only():
    df = table((1, 0, 3, "well", "dead"), (2, 0, 4, "well", "dead"), (3, 0, 5, "well", None))
    data = bms.Histories.from_intervals(
        df.assign(year=[2000, 2001, 2002]), GRAPH, clocks={"calendar": "year"}
    )
    smog = pd.DataFrame(dict(time=range(2000, 2008), smog=np.arange(8) ** 2))
    data = data.with_covariates(smog, shared=True, clock="calendar")
    assert data.audit("smog").not_separable == []
    audit = data.audit("smog", clock="calendar")
    assert audit.not_separable == [("smog", "well->dead")]
    assert "not separable from a baseline on the clock 'calendar'" in " ".join(repr(audit).split())


def test_missing_values_are_not_variation():
    df = table((1, 0, 3, "well", "dead"), (2, 0, 4, "well", None), x=[1, np.nan])
    assert bms.Histories.from_intervals(df, GRAPH).audit().not_separable == [("x", "well->dead")]


def test_variation_on_heart_equals_brute_force():
    df = cohorts.frame("heart")
    varying = sum(
        df.loc[(df["start"] < t) & (t <= df["stop"]), "transplant"].nunique() > 1
        for t in df.loc[df["event"] == 1, "stop"]
    )
    variation = cohorts.heart().audit().variation.droplevel("transition")
    assert variation.index.tolist() == ["age", "year", "surgery", "transplant"]
    assert variation.loc["transplant"].tolist() == [75, varying]


def test_an_audit_without_events_or_covariates_prints():
    assert "0 events" in repr(intervals((1, 0, 3, "well", None)).audit())
