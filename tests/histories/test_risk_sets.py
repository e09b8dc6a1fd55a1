import cohorts
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_histories import GRAPH, few, from_cohort, intervals
from small_histories import cohorts as small_cohorts

import bayes_ms as bms
from bayes_ms.data.risk_sets import event_grid, varies_within_risk_sets


def members(data, transitions, clock="time"):
    """For each instant, its reading and the ids at risk."""
    grid = event_grid(data, transitions, clock)
    ids = data.all_ids[data.rows["subject"].to_numpy()[grid.positions]]
    return [
        (time, ids[(grid.first <= k) & (k < grid.last)].tolist())
        for k, time in enumerate(grid.times)
    ]


def breslow(data, columns, beta, transitions, clock="time"):
    total = 0.0
    for k in transitions:
        grid = event_grid(data, [k], clock)
        eta = data.values(columns, grid.positions).to_numpy() @ beta
        events = grid.event >= 0
        total += (eta[events] - np.log(grid.totals(np.exp(eta))[grid.event[events]])).sum()
    return total


def test_the_risk_sets_give_rs_partial_likelihood():
    fit = cohorts.reference("heart_timevarying")["cox"]["fits"]["breslow"]
    beta = {row["term"]: row["estimate"] for row in fit["coefficients"]}
    assert breslow(cohorts.heart(), list(beta), list(beta.values()), [0]) == pytest.approx(
        fit["loglik"], abs=1e-7
    )


@few
@given(small_cohorts(), st.sampled_from(["time", "duration"]))
def test_ties_are_the_limit_of_moving_the_first_event_earlier(df, clock):
    tied = df["ill"] & df["dead"] & (df["ill_at"] == df["end"])
    data, moved = from_cohort(df), from_cohort(df.assign(ill_at=df["ill_at"] - tied / 1024))
    for transitions in ([0], [1], [2], [0, 1, 2]):
        limit = [(round(time), ids) for time, ids in members(moved, transitions, clock)]
        assert members(data, transitions, clock) == limit


@few
@given(small_cohorts(), st.sampled_from([0.5, 1, 2, 3]), st.integers(0, 100))
def test_splitting_and_relabelling_change_no_likelihood(df, cut, seed):
    data = from_cohort(df)
    rows = data.to_intervals().astype({"from": object, "to": object})
    inside = (rows["start"] < cut) & (cut < rows["stop"])
    head = rows[inside].assign(stop=cut, to=None)
    rows = rows.assign(start=rows["start"].mask(inside, cut))
    rows = pd.concat([head, rows]).sample(frac=1, random_state=seed)
    codes = {"well": 3, "ill": 1, "dead": 2}
    rows = rows.assign(id="p" + (9 - rows["id"]).astype(str), to=rows["to"].map(codes))
    other = bms.Histories.from_intervals(rows, GRAPH, states={c: s for s, c in codes.items()})
    assert other.summary().equals(data.summary())
    for clock in ("time", "duration"):
        expected = breslow(data, ["x"], [0.7], range(3), clock)
        assert breslow(other, ["x"], [0.7], range(3), clock) == pytest.approx(expected)


def test_a_death_at_time_zero_has_everyone_at_risk():
    data = intervals((1, 0, 0, "well", "dead"), (2, 0, 4, "well", "dead"), (3, 1, 5, "well", None))
    assert members(data, [1]) == [(0, [1, 2]), (4, [2, 3])]


def test_a_death_at_a_later_entry_joins_those_already_at_risk():
    data = intervals((1, 4, 4, "well", "dead"), (2, 0, 4, "well", "dead"), (3, 4, 5, "well", None))
    assert members(data, [1]) == [(4, [1, 2])]


def test_no_events():
    grid = event_grid(intervals((1, 0, 4, "well", None)), [1, 2])
    assert (len(grid.times), grid.first.tolist(), grid.last.tolist()) == (0, [0], [0])


@few
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2, st.booleans(), st.integers(0, 1)), min_size=1))
def test_variation_equals_brute_force(rows):
    start, length, event, x = map(np.array, zip(*rows, strict=True))
    stop = start + length + 1
    columns = np.column_stack([x, 1e9 + x, stop > 2, np.ones(len(x))])
    expected = [
        any(np.ptp(column[(start < t) & (t <= stop)]) > 0 for t in stop[event])
        for column in columns.T
    ]
    assert varies_within_risk_sets(start, stop, event, columns).tolist() == expected
