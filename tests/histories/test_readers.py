"""What is particular to each reader."""

import numpy as np
import pandas as pd
import pytest
from small_histories import EVENTS, GRAPH, as_long, intervals, listed, table, values

import bayes_ms as bms


def test_empty_intervals():
    data = intervals((1, 0, 2, "well", None), (1, 2, 2, "well", None), (1, 2, 6, "well", None))
    assert data.summary()["exposure"].tolist() == [6, 6, 0]
    assert data.notes == {"empty intervals set aside": 1}


def test_near_ties_are_contiguous():
    data = intervals((1, 0, 0.1 + 0.2, "well", "ill"), (1, 0.3, 1, "ill", None))
    assert listed(data) == [(1, 0, 0.3, "well", "ill"), (1, 0.3, 1, "ill", None)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 0, 3, "well", None), (1, 2, 5, "well", None)], "Intervals overlap"),
        ([(1, 3, 2, "well", None)], "stops before it starts"),
        ([(1, 0, 2, "ill", "well")], "no transition ill->well"),
        ([(1, 0, 2, "well", "well")], "leave the destination missing"),
        ([(1, 0, 2, "well", "ill"), (1, 2, 4, "well", None)], "contradicts the row before"),
        ([(1, 0, 2, "ill", None), (1, 3, 4, "well", None)], "contradicts the row before"),
        ([(1, 0, 2, "well", "dead"), (1, 2, 4, "ill", None)], "absorbing state"),
        ([(1, 0, None, "well", None)], "'stop' is missing"),
        ([(1, 0, np.inf, "well", None)], "'stop' is infinite"),
        ([(1, 0, 2, None, "ill")], "'from' is missing"),
        ([(1, 0, 2, "well", "Dead")], r"'Dead' \(nearly 'dead'\)"),
        ([(1, 0, 2, "well", "dead ")], r"'dead ' \(nearly 'dead'\)"),
        ([(1, 0, 2, "well", "censored")], "censored="),
    ],
)
def test_impossible_histories(rows, message):
    with pytest.raises(bms.DataError, match=message) as error:
        intervals(*rows, (2, 0, 1, "well", None))
    assert "1 subject (1)" in str(error.value)


def test_one_call_reports_every_problem():
    with pytest.raises(bms.DataError, match="3 problems") as error:
        intervals((1, 3, 2, "well", None), (2, 0, 2, "ill", "well"), (3, 0, 1, "Well", None))
    assert all(f"1 subject ({i})" in str(error.value) for i in (1, 2, 3))


def test_a_gap_is_not_time_at_risk():
    data = intervals((1, 0, 2, "well", None), (1, 5, 6, "well", "dead"))
    assert data.summary()["exposure"].iloc[0] == 3
    assert data.readings("duration", np.arange(2)).stop.tolist() == [2, 6]
    assert "Gaps, which are not time at risk: 1" in repr(data)


@pytest.mark.parametrize(
    "rows",
    [
        [(1, 2, 5, "well", None)],
        [(1, 0, 5, "well", None), (2, 0, 5, "ill", None)],
        [(1, 0, 2, "well", None), (1, 3, 5, "ill", None)],
    ],
    ids=["delayed entry", "mixed starting states", "change across a gap"],
)
def test_time_in_state_is_never_assumed(rows):
    positions = np.arange(len(rows))
    with pytest.raises(bms.DataError, match="entered="):
        intervals(*rows).readings("duration", positions)
    with pytest.raises(bms.DataError, match="entered="):
        values(intervals(*rows), "state_entry")
    assert not intervals(*rows, entered="start").readings("duration", positions).start.any()


def test_entered_as_a_number_or_a_column():
    df = table((1, 2, 5, "well", "ill"), (1, 5, 6, "ill", None), since=-1)
    for entered in (-1, "since"):
        data = bms.Histories.from_intervals(df, GRAPH, entered=entered)
        assert data.readings("duration", np.arange(2)).stop.tolist() == [6, 1]
    with pytest.raises(bms.DataError, match="after the start"):
        bms.Histories.from_intervals(df, GRAPH, entered=3)


def test_integer_codes_as_floats_and_a_declared_censoring_code():
    graph = bms.StateGraph([(0, 1), (0, 2), (1, 2)])
    data = intervals((1, 0, 2, 0, 1.0), (1, 2, 3, 1, np.nan), (2, 0, 1, 1, 2.0), graph=graph)
    assert data.summary()["events"].tolist() == [1, 0, 1]
    assert listed(intervals((1, 0, 2, 0, 9), graph=graph, censored=9)) == [(1, 0, 2, "0", None)]
    with pytest.raises(bms.DataError, match="also stands for a state"):
        intervals((1, 0, 2, 0, 0), graph=graph, censored=0)


def test_self_transitions_reset_the_duration_clock_and_splits_do_not():
    graph = bms.StateGraph(["a->a", "a->b"])
    data = intervals((1, 0, 1, "a", None), (1, 1, 3, "a", "a"), (1, 3, 7, "a", "b"), graph=graph)
    assert data.readings("duration", np.arange(3)).stop.tolist() == [1, 3, 4]


def test_several_instants_are_chained_in_any_row_order():
    graph = bms.StateGraph(["a->b", "b->c", "c->d"])
    rows = [(1, 0, 2, "a", "b"), (1, 2, 2, "b", "c"), (1, 2, 2, "c", "d")]
    assert listed(intervals(*rows[::-1], graph=graph)) == rows


def wide(graph=GRAPH, **given):
    options = {k: given.pop(k) for k in ("initial", "events", "entry", "exit", "id") if k in given}
    columns = dict(ill_at=[2.0], ill=[1], end=[5.0], dead=[1]) | given
    options = dict(initial="well", events=EVENTS) | options
    return bms.Histories.from_wide(pd.DataFrame(columns), graph, **options)


def test_wide_habits():
    assert listed(wide(ill_at=[9.0], ill=[0])) == [(0, 0, 5, "well", "dead")]
    assert listed(wide(ill_at=[5.0], dead=[0])) == [(0, 0, 5, "well", "ill")]
    no_status = {"ill": "ill_at", "dead": ("end", "dead")}
    assert listed(wide(ill_at=[np.nan], events=no_status)) == [(0, 0, 5, "well", "dead")]
    assert listed(wide(ill=[0], first=["ill"], initial="first")) == [(0, 0, 5, "ill", "dead")]


def test_wide_delayed_entry_keeps_the_time_of_an_earlier_event():
    assert listed(wide(entry=3), "entered") == [(0, 3, 5, "ill", "dead", 2)]
    assert listed(wide(entry=1), "entered")[0] == (0, 1, 2, "well", "ill", None)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (dict(dead=[2]), "'dead' holds '2', which is not a declared status"),
        (dict(dead=[np.nan]), "'dead' is missing where 'end' is not"),
        (dict(ill_at=[np.nan]), "'ill_at' is missing where 'ill' shows an event"),
        (dict(ill_at=["soon", None], ill=[1, 0], end=5, dead=1), "^Column 'ill_at' holds text"),
        (dict(ill_at=[-1.0]), "before time 0"),
        (dict(ill_at=[7.0], dead=[0]), "Follow-up ends .* before an event"),
        (dict(entry=6), "entry is before the history begins or after it ends"),
        (dict(events={"ill": "ill_at"}), "end of follow-up is unknown"),
        (dict(initial="dead"), "initial state is absorbing"),
        (
            dict(graph=bms.StateGraph(["well->ill", "ill->dead"]), ill=[0]),
            "no transition well->dead",
        ),
        (
            dict(id="who", who=[1, 1], ill_at=[2, 2], ill=[1, 1], end=[5, 6], dead=[1, 1]),
            "'end' differs between the rows of one subject",
        ),
    ],
)
def test_wide_errors(given, message):
    with pytest.raises(bms.DataError, match=message):
        wide(**given)


def test_wide_reports_a_bad_status_and_a_bad_history_together():
    with pytest.raises(bms.DataError, match="(?s)2 problems.*declared status.*before time 0"):
        wide(ill_at=[-1.0, 2.0], ill=[1, 1], end=[5.0, 5.0], dead=[1, 7])


def events(*rows, graph=GRAPH, **options):
    df = pd.DataFrame(rows, columns=["id", "time", "state"])
    return bms.Histories.from_events(df, graph, **options)


def test_events_start_at_the_first_row():
    data = events(
        *[(1, 0, "well"), (1, 2, "ill"), (1, 4, "ill"), (1, 6, "dead")],
        *[(2, 1, "ill"), (2, 3, None)],
        *[(3, 0, "well"), (3, 5, "well")],
    )
    assert listed(data, "entered") == [
        (1, 0, 2, "well", "ill", None),
        (1, 2, 6, "ill", "dead", 2),
        (2, 1, 3, "ill", None, None),
        (3, 0, 5, "well", None, None),
    ]


def test_events_at_the_first_instant():
    data = events(
        (1, 0, "ill"),
        (1, 0, "well"),
        (1, 3, "lost"),
        (2, 0, "dead"),
        (2, 0, "well"),
        censored="lost",
    )
    assert listed(data) == [(1, 0, 3, "ill", None), (2, 0, 0, "well", "dead")]


def test_events_with_an_exit_or_without():
    assert listed(events((1, 2, "ill"), initial="well", exit=9))[1] == (1, 2, 9, "ill", None)
    assert "no further than their last recorded state: 1" in repr(
        events((1, 2, "ill"), initial="well")
    )


def test_recurrent_events():
    graph = bms.StateGraph(["a->a"])
    data = events((1, 0, "a"), (1, 2, "a"), (1, 5, "a"), (1, 6, None), graph=graph)
    assert listed(data) == [(1, 0, 2, "a", "a"), (1, 2, 5, "a", "a"), (1, 5, 6, "a", None)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([(1, 4, "dead")], "no state to start from.*initial="),
        ([(1, 4, None)], "no state to start from"),
        ([(1, 0, "ill"), (1, 3, "well")], "no transition ill->well"),
        ([(1, 0, "well"), (1, None, "ill")], "'time' is missing"),
        ([(1, 0, "Well"), (1, 2, "lost")], "^Column 'state' holds 'Well'"),
    ],
)
def test_event_errors(rows, message):
    with pytest.raises(bms.DataError, match=message):
        events(*rows, censored="lost")


LINES = as_long(pd.DataFrame(dict(id=[1], ill_at=[2], ill=[1], end=[5], dead=[1])))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (LINES.assign(status=1), "Several lines of one stay have an event"),
        (LINES.assign(status=[2, 0, 1]), "'status' holds '2'"),
        (LINES.assign(status=[np.nan, 0, 1]), "'status' is missing"),
        (LINES.iloc[[0, 2]], "lacks a line for a transition"),
        (LINES.iloc[[0, 0, 1, 2]], "two lines for one transition"),
        (LINES.assign(to=["ill", "dead", "well"]), "no transition ill->well"),
    ],
)
def test_long_errors(lines, message):
    with pytest.raises(bms.DataError, match=message):
        bms.Histories.from_long(lines, GRAPH)


def test_long_covariates_may_change_between_stays_but_not_within_one():
    data = bms.Histories.from_long(LINES.assign(x=[1, 1, 2], expanded=[1, 0, 0]), GRAPH)
    assert values(data, "x").tolist() == [1, 2]
    with pytest.raises(bms.DataError, match="'expanded' differs"):
        values(data, "expanded")
