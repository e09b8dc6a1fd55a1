"""Aalen-Johansen and Nelson-Aalen against R, and against sums made by hand."""

import cohorts
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ms as bms
from bayes_ms.assess.nonparametric import aalen_johansen, nelson_aalen

CASES = {
    "ebmt3_aj": cohorts.ebmt3,
    "ebmt4_aj": lambda: cohorts.ebmt4("days"),
    "mgus2_aj": lambda: cohorts.mgus2(prepared=True),
    "mgus2_aj_competing": lambda: cohorts.mgus2(competing=True),
    "prothr_aj": lambda: cohorts.prothr(prepared=True),
}


@pytest.mark.parametrize("name", CASES)
def test_aalen_johansen_matches_r(name):
    data, answers = CASES[name](), cohorts.reference(name)
    states = answers["model"]["states"]
    at_times = aalen_johansen(data, answers["times"]).dataset.sel(state=states)
    assert_allclose(at_times["occupancy"], answers["occupation"], atol=1e-9)
    assert_allclose(at_times["occupancy_se"], answers["se"], atol=1e-9)
    means = aalen_johansen(data, answers["tau"]).dataset.sel(state=states)
    assert_allclose(means["time_in_state"], answers["restricted_mean"], atol=1e-7)
    assert_allclose(means["time_in_state_se"], answers["restricted_mean_se"], atol=1e-7)
    for state, row in answers.get("from_state", {}).items():
        estimate = aalen_johansen(data, answers["times"], state=state, start=0)
        assert_allclose(estimate.occupancy.sel(state=states), row["probability"], atol=1e-9)


def test_simultaneous_events_are_the_limit_of_moving_the_first_earlier():
    times = cohorts.reference("mgus2_aj")["times"]
    kept, moved = (aalen_johansen(cohorts.mgus2(prepared=p), times) for p in (False, True))
    assert_allclose(kept.occupancy, moved.occupancy, atol=1e-12)


@pytest.fixture
def small():
    rows = [(1, 0, 0, "a", "c"), (2, 0, 2, "a", "b"), (2, 2, 5, "b", "c"), (3, 0, 1, "a", "b")]
    rows += [(3, 1, 6, "b", None), (4, 0, 4, "a", None)]
    table = pd.DataFrame(rows, columns=["id", "start", "stop", "from", "to"])
    return bms.Histories.from_intervals(
        table.assign(arm=table["id"] % 2), bms.StateGraph(["a->b", "a->c", "b->c"])
    )


def test_a_death_at_entry_counts_and_a_landmark_starts_afresh(small):
    assert_allclose(aalen_johansen(small, [0, 5]).occupancy, [[0.75, 0, 0.25], [0.25, 0.25, 0.5]])
    assert_allclose(aalen_johansen(small, 5, start=2).occupancy[0], [1 / 3, 1 / 3, 1 / 3])


def test_nelson_aalen_on_either_clock(small):
    on_time = nelson_aalen(small, [3, 5]).dataset
    assert_allclose(on_time["cumulative_hazard"], [[5 / 6, 1 / 4, 0], [5 / 6, 1 / 4, 1 / 2]])
    assert_allclose(on_time["cumulative_hazard_se"][0, 0], np.sqrt(1 / 9 + 1 / 4))
    on_duration = nelson_aalen(small, [2.9, 3], clock="duration").cumulative_hazard
    assert_allclose(on_duration.sel(transition="b->c"), [0, 1 / 2])


def test_groups_end_with_their_own_follow_up(small):
    estimate = aalen_johansen(small, [2, 6], by="arm").occupancy
    assert_allclose(estimate.sel(group="arm=0"), [[0.5, 0.5, 0], [np.nan] * 3])
    assert_allclose(estimate.sel(group="arm=1", time=6), [0, 0.5, 0.5])
    with pytest.raises(bms.ModelError, match="ends at 6, but 7"):
        aalen_johansen(small, 7)


def test_a_continuous_column_is_cut_at_its_quartiles():
    table = aalen_johansen(cohorts.mgus2(), [60], by="age").summary()
    assert list(table.index.unique("group")) == [
        "age <= 63",
        "age (63, 72]",
        "age (72, 79]",
        "age > 79",
    ]
    assert table.eval("0 < lower < estimate < upper < 1").all()
