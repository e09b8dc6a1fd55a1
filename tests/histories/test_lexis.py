import cohorts
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_histories import GRAPH, few, from_cohort, intervals, table
from small_histories import cohorts as small_cohorts

import bayes_ms as bms
from bayes_ms.data import lexis
from bayes_ms.data.overlap import WEAK, clock_overlap

CUTS = {"duration": [1, 3, 6], "calendar": [2000, 2003, 2007]}
cuts = st.lists(st.integers(0, 8), unique=True, max_size=4).map(sorted)


@pytest.mark.parametrize("segments", [lexis._SEGMENTS, 5_000])
def test_dmlate_equals_r(segments, monkeypatch):
    monkeypatch.setattr(lexis, "_SEGMENTS", segments)
    known = pd.DataFrame(cohorts.reference("dmlate_two_clocks")["lexis_table"])
    found = cohorts.dmlate(prepared=True).lexis("duration", "calendar", cuts=CUTS).table
    assert len(found) == 48
    found = found[found["exposure"] > 0]
    assert [(t, a.right, b.right) for t, a, b in found.index] == list(
        known[["transition", "upper", "calendar_upper"]]
        .fillna(np.inf)
        .itertuples(index=False, name=None)
    )
    assert found["events"].tolist() == known["events"].tolist()
    assert found["exposure"].to_numpy() == pytest.approx(known["exposure"].to_numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("death", "exposure", "events"),
    [(26, [3, 10, 6, 0], [0, 0, 1, 0]), (20, [3, 10, 0, 0], [0, 1, 0, 0])],
)
def test_bands_are_closed_on_the_right(death, exposure, events):
    data = intervals((1, 7, death, "well", "dead"), entered=0)
    found = data.lexis("time", "duration", [[10, 20, 30], []], on="well->dead").table
    assert found["exposure"].tolist() == pytest.approx(exposure)
    assert found["events"].tolist() == events


@few
@given(small_cohorts(), cuts, cuts)
def test_events_and_exposure_are_conserved(df, a, b):
    data = from_cohort(df)
    totals = data.lexis("time", "duration", [a, b]).table.groupby(level=0, sort=False).sum()
    assert np.allclose(totals[["events", "exposure"]], data.summary()[["events", "exposure"]])


def test_overlap_equals_the_correlation_on_a_fine_grid():
    df = table((1, 0, 30, "well", None), (2, 10, 20, "well", "dead"), age=[1, 3])
    data = bms.Histories.from_intervals(
        df, GRAPH, unit="months", clocks={"age": bms.Clock("age", "years")}
    )
    time = np.concatenate([np.arange(0, 30_000), np.arange(10_000, 20_000)]) / 1000
    age = np.repeat([1, 3], [30_000, 10_000]) + time / 12
    expected = 1 - np.corrcoef(time, age)[0, 1] ** 2
    assert clock_overlap(data, [0], "time", "age") == pytest.approx(expected, rel=1e-6)
    assert clock_overlap(data, [0], "age", "time") == pytest.approx(expected, rel=1e-6)


def test_clocks_that_coincide_are_named():
    data = intervals(
        *[(i, 0, 0.3, "well", "ill") for i in (1, 2)],
        (1, 0.3, 4, "ill", None),
        (2, 0.3, 7, "ill", "dead"),
    )
    result = data.lexis("time", "duration")
    assert result.overlap.tolist() == [0, 0, 0]
    assert "ill->dead: the clocks coincide" in repr(result)


def test_overlap_on_real_data():
    assert 0 < clock_overlap(cohorts.ebmt3(), [2], "time", "duration") < WEAK
    assert clock_overlap(cohorts.dmlate(), [0], "calendar", "duration") > 0.5


@pytest.mark.parametrize(
    ("clocks", "cuts", "message"),
    [
        (("time", "time"), None, "two different clocks"),
        (("time", "age"), None, "no clock 'age'"),
        (("time", "duration"), [1, 2], "list of cuts by clock"),
        (("time", "duration"), {"age": [1]}, "list of cuts by clock"),
        (("time", "duration"), {"time": [2, 1]}, "increasing order"),
        (("time", "duration"), {"time": np.arange(10**6)}, "past the limit"),
    ],
)
def test_errors(clocks, cuts, message):
    with pytest.raises(ValueError, match=message):
        intervals((1, 0, 3, "well", None)).lexis(*clocks, cuts)


def test_the_plot_marks_empty_and_sparse_cells():
    result = cohorts.dmlate().lexis("calendar", "duration")
    axes = result.plot()
    axes[0].figure.canvas.draw()
    for ax, counts in zip(axes, result.summary().itertuples(), strict=True):
        mesh, hatching = ax.collections
        assert mesh.get_array().mask.sum() == counts.empty > 0
        assert len(hatching.get_paths()) == counts.sparse > 0
    plt.close(axes[0].figure)
