import cohorts
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_histories import GRAPH, few, from_cohort, intervals, listed, table, values
from small_histories import cohorts as small_cohorts

import bayes_ms as bms

ONE = intervals((1, 0, 6, "well", "dead"), unit="days")
VISITS = pd.DataFrame(dict(id=1, time=[0, 4, 6, 9], x=[1, 2, 3, 4]))
records = st.lists(
    st.tuples(st.integers(0, 1), st.integers(-1, 9), st.sampled_from([1.0, 2.0, 3.0, np.nan])),
    unique_by=lambda record: record[:2],
).map(lambda rows: pd.DataFrame([(0, -5, 7.0), *rows], columns=["id", "time", "z"]))


def path(data, column="x"):
    return [(row[1], row[2], row[-1]) for row in listed(data, column)]


def test_a_value_applies_only_after_its_time():
    data = ONE.with_covariates(VISITS.iloc[::-1])
    assert listed(data, "x", "entered") == [
        (1, 0, 4, "well", None, 1, 0),
        (1, 4, 6, "well", "dead", 2, 0),
    ]
    assert data.notes == {"records of 'x' that apply to no time at risk": 2}


def test_nothing_is_filled_backwards():
    with pytest.raises(bms.DataError, match=r"before the first record.*1 subject \(1\).*initial="):
        ONE.with_covariates(VISITS[1:])
    assert path(ONE.with_covariates(VISITS[1:], initial=0)) == [(0, 4, 0), (4, 6, 2)]
    with pytest.raises(bms.DataError, match="'x' has no value yet"):
        values(ONE.with_covariates(VISITS.assign(x=[None, 2, 3, 4])), "x")


def test_a_covariate_of_later_transitions_may_start_missing():
    data = intervals((1, 0, 4, "well", "ill"), (1, 4, 6, "ill", "dead"))
    data = data.with_covariates(VISITS[1:], initial=np.nan)
    assert data.values(["x"], data.at_risk([2]))["x"].tolist() == [2]


def test_lag_and_max_age():
    lagged = ONE.with_covariates(VISITS, lag=pd.Timedelta(hours=36), initial=0)
    assert path(lagged) == [(0, 1.5, 0), (1.5, 5.5, 1), (5.5, 6, 2)]
    assert path(ONE.with_covariates(VISITS, max_age=3, expired=0)) == [
        (0, 3, 1),
        (3, 4, 0),
        (4, 6, 2),
    ]
    assert path(ONE.with_covariates(VISITS, max_age=4)) == [(0, 4, 1), (4, 6, 2)]
    with pytest.raises(bms.DataError, match="'x' is older than max_age"):
        values(ONE.with_covariates(VISITS, max_age=3), "x")


@few
@given(small_cohorts(), records, st.sampled_from([0, 0.5, 2]), st.sampled_from([None, 2.5, 4]))
def test_merging_equals_a_lookup_and_conserves_the_histories(df, visits, lag, max_age):
    data = from_cohort(df)
    merged = data.with_covariates(
        visits, unit=None, lag=lag, initial=-1, max_age=max_age, expired=max_age and -2
    )
    assert merged.summary().equals(data.summary())
    for row in merged.to_intervals().itertuples():
        for t in {row.stop, min(row.start + 0.01, row.stop)}:
            known = visits[(visits["id"] == row.id) & (visits["time"] + lag < t)].dropna()
            if known.empty:
                assert row.z == -1
                continue
            last = known.loc[known["time"].idxmax()]
            assert row.z == (-2 if max_age and t - last["time"] > max_age else last["z"])
    ends = merged.to_intervals().dropna(subset="to")[["id", "stop", "entered", "x"]]
    assert (
        ends.to_numpy().tolist()
        == data.to_intervals().dropna(subset="to")[ends.columns].to_numpy().tolist()
    )


@few
@given(small_cohorts(), records)
def test_values_at_or_after_an_event_never_reach_its_risk_set(df, visits):
    data = from_cohort(df)
    audit = data.with_covariates(visits, initial=0).audit("z")
    for event in audit.events.head(3).itertuples():
        changed = visits.assign(z=visits["z"].mask(visits["time"] >= event.time, 99))
        other = data.with_covariates(changed, initial=0).audit("z")
        sets = [a.risk_set(event.id, event.transition)["z"] for a in (audit, other)]
        assert sets[0].equals(sets[1])


def test_heart_from_a_table_of_transplants():
    known = cohorts.heart()
    rows = cohorts.frame("heart")
    data = bms.Histories.from_wide(
        rows.groupby("id").last().drop(columns="transplant"),
        known.graph,
        id="id",
        initial="alive",
        events={"dead": ("stop", "event")},
        unit="days",
    )
    transplants = rows.loc[rows["transplant"] == 1, ["id", "start", "transplant"]]
    data = data.with_covariates(transplants, time="start", initial=0)
    assert data.notes["subjects to whom no record of 'transplant' applies"] == 103 - 69
    assert listed(data, "transplant", "age") == listed(known, "transplant", "age")


def test_two_tables_and_a_later_change_of_unit():
    doses = pd.DataFrame(dict(id=1, week=[0, 0.5], dose=["low", "high"]))
    data = ONE.with_covariates(VISITS).with_covariates(doses, time="week", unit="weeks")
    assert [row[2:] for row in listed(data.to_unit("hours"), "x", "dose")] == [
        (84, "well", None, 1, "low"),
        (96, "well", None, 1, "high"),
        (144, "well", "dead", 2, "high"),
    ]
    risk_set = data.to_unit("hours").audit().risk_set(1)
    assert risk_set[["x measured", "dose measured"]].to_numpy().tolist() == [[96, 84]]


def test_a_table_for_groups_on_the_calendar_and_a_subject_who_moves():
    df = table(
        (1, 0, 2, "well", None),
        (1, 2, 4, "well", "dead"),
        (2, 0, 1, "well", None),
        year=[2000.5, 2000.5, 2002.5],
        region=["north", "south", "north"],
    )
    data = bms.Histories.from_intervals(df, GRAPH, clocks={"calendar": "year"}, unit="years")
    air = pd.DataFrame(dict(region=["north"] * 3 + ["south"] * 2, x=[1, 2, 3, 10, 20]))
    air["year"] = [2000, 2001, 2003, 2000, 2004]
    merged = data.with_covariates(air, time="year", by="region", clock="calendar")
    assert path(merged) == [
        (0, 0.5, 1),
        (0.5, 2, 2),
        (2, 3.5, 10),
        (3.5, 4, 20),
        (0, 0.5, 2),
        (0.5, 1, 3),
    ]
    with pytest.raises(bms.DataError, match="'north', but the measurements have 'North'"):
        data.with_covariates(
            air.replace("north", "North"), time="year", by="region", clock="calendar", initial=0
        )


@pytest.mark.parametrize("clock", ["time", "calendar"])
def test_dates_shared_by_everyone(clock):
    day = pd.Timestamp("2021-06-01") + pd.to_timedelta(np.arange(9), "D")
    df = table((1, day[0], day[3], "well", "dead"), (2, day[2], day[8], "well", None))
    data = bms.Histories.from_intervals(df, GRAPH, unit="days", clocks={"calendar": "start"})
    heat = pd.DataFrame(dict(time=day[[0, 3, 5]], x=[1, 2, 3]))
    merged = data.with_covariates(heat, shared=True, clock=clock)
    assert np.allclose(path(merged), [(0, 3, 1), (0, 1, 1), (1, 3, 2), (3, 6, 3)])
    assert merged.rows["stop"][2] == 3  # exactly the other subject's event time
    with pytest.raises(bms.DataError, match="with a time zone but"):
        data.with_covariates(heat.assign(time=day[:3].tz_localize("UTC")), shared=True, clock=clock)


def test_a_table_on_the_duration_clock():
    data = intervals(
        (1, 0, 3, "well", "ill"),
        (1, 3, 6, "ill", None),
        (2, 0, 1, "well", "ill"),
        (2, 1, 1, "ill", "dead"),
    )
    merged = data.with_covariates(
        pd.DataFrame(dict(time=[0, 2], x=[1, 2])), shared=True, clock="duration"
    )
    assert path(merged) == [(0, 2, 1), (2, 3, 2), (3, 5, 1), (5, 6, 2), (0, 1, 1), (1, 1, 1)]


def test_a_record_that_nearly_ties_with_an_event_is_not_used():
    data = intervals((1, 0, 0.1 + 0.2, "well", "dead"), (2, 0, 1, "well", None))
    visits = pd.DataFrame(dict(id=[1, 2], time=0.3, x=1))
    assert data.with_covariates(visits, initial=0).audit().risk_set(1)["x"].tolist() == [0, 0]


@pytest.mark.parametrize(
    ("column", "initial", "expected"),
    [
        (pd.Series([True, False]), 0, [0, 1, 0]),
        (pd.Series([0.1, 0.2], dtype="float32"), 0.3, [0.3, 0.1, 0.2]),
        (pd.Series([1, None], dtype="Int64"), 0, [0, 1, 1]),
        (pd.Series(["b", " "], dtype=object), "a", ["a", "b", "b"]),
        (pd.Series(["b", "c"], dtype="string[pyarrow]"), "a", ["a", "b", "c"]),
        (pd.Series(["b", "c"], dtype="category"), "a", ["a", "b", "c"]),
        (pd.Series(["1.5", "2.5"]), 0, [0, 1.5, 2.5]),
    ],
)
def test_dtypes(column, initial, expected):
    visits = pd.DataFrame(dict(id=1, time=[1, 2], x=column))
    assert values(ONE.with_covariates(visits, initial=initial), "x").tolist() == expected


@pytest.mark.parametrize(
    ("visits", "options", "message"),
    [
        (VISITS.assign(id="1"), {}, "text in one table and numbers in the other"),
        (VISITS.assign(id=[1, 1, 1, 7]), {}, r"not in the histories: 1 subject \(7\)"),
        (VISITS.drop(columns="id"), {}, "shared=True"),
        (VISITS.assign(time=[0, 4, 4, 9]), {}, "'x' has different values at one time"),
        (VISITS.assign(time=[0, 4, None, 9]), {}, "'time' is missing"),
        (VISITS.assign(time=VISITS["time"] / 365.25), {}, "different units"),
        (VISITS.assign(time=VISITS["time"] * 365.25), {}, "different units"),
        (VISITS.assign(time=VISITS["time"] + 6), dict(initial=0), "No measurement comes before"),
        (VISITS.assign(time=pd.Timestamp("2020")), {}, "not a calendar"),
        (VISITS[["id", "time"]], {}, "no columns to merge"),
        (VISITS, dict(lag=-1), "at least 0"),
        (VISITS, dict(lag="1D"), "number or a timedelta"),
        (VISITS, dict(lag=2, max_age=1), "greater than lag"),
        (VISITS, dict(expired=0), "max_age"),
        (VISITS, dict(initial={"y": 0}), "no merged column 'y'"),
        (VISITS, dict(initial="none"), "holds numbers"),
        (VISITS.assign(x="yes"), dict(initial=0), "holds labels"),
        (VISITS, dict(clock="age"), "no clock 'age'"),
        (VISITS, dict(by="id", shared=True), "Give one of"),
    ],
)
def test_errors(visits, options, message):
    with pytest.raises(bms.DataError, match=message):
        ONE.with_covariates(visits, **options)


def test_a_declared_unit_settles_a_sliver():
    early = VISITS.assign(time=VISITS["time"] / 100)
    assert path(ONE.with_covariates(early, unit="days"))[-1] == (0.09, 6, 4)


def test_a_merge_that_cannot_fit_in_memory_is_refused():
    df = pd.DataFrame(dict(id=range(20_000), start=0, stop=20_000, to=None))
    data = bms.Histories.from_intervals(df, GRAPH, initial="well")
    daily = pd.DataFrame(dict(time=range(20_000), x=1.0))
    with pytest.raises(ValueError, match="400,000,000 intervals would take"):
        data.with_covariates(daily, shared=True)
