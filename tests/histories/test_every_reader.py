"""What must hold whichever shape the data come in."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from small_histories import GRAPH, SHAPES, cohorts, few, from_cohort, listed, values

import bayes_ms as bms

COHORT = pd.DataFrame(
    dict(
        id=[30, 10, 20],
        ill_at=[2.0, 6.0, 5.0],
        ill=[1, 0, 1],
        end=[7.0, 6.0, 5.0],
        dead=[0, 1, 1],
        x=[0.1, 0.2, 0.3],
    )
)
EXPECTED = [
    (10, 0, 6, "well", "dead", 0.2),
    (20, 0, 5, "well", "ill", 0.3),
    (20, 5, 5, "ill", "dead", 0.3),
    (30, 0, 2, "well", "ill", 0.1),
    (30, 2, 7, "ill", None, 0.1),
]
TIMES = ["ill_at", "end", "start", "stop", "time", "Tstart", "Tstop"]


@pytest.fixture(params=SHAPES)
def shape(request):
    return SHAPES[request.param]


def retimed(df, change):
    return df.assign(**{name: change(df[name]) for name in TIMES if name in df})


@few
@given(cohorts(), st.integers(0, 100))
def test_shape_and_row_order_change_nothing(df, seed):
    known = from_cohort(df)
    for write, read in SHAPES.values():
        shuffled = write(df).sample(frac=1, random_state=seed)
        assert listed(read(shuffled), "x", "entered") == listed(known, "x", "entered")
    again = bms.Histories.from_intervals(known.to_intervals(), GRAPH, entered="entered")
    assert listed(again, "x", "entered") == listed(known, "x", "entered")


def test_repeated_index_labels_and_an_unchanged_frame(shape):
    write, read = shape
    df = write(COHORT).copy()
    df.index = [0] * len(df)
    before = df.copy()
    data = read(df)
    pd.testing.assert_frame_equal(df, before)
    df.iloc[:, df.columns.get_loc("x")] = 9.0
    assert listed(data, "x") == EXPECTED


def test_text_ids_and_an_id_in_the_index(shape):
    write, read = shape
    data = read(write(COHORT.assign(id=["p3", "p10", "p2"])).set_index("id"))
    assert data.ids.tolist() == ["p10", "p2", "p3"]
    assert [row[1:] for row in listed(data, "x")] == [row[1:] for row in EXPECTED]


def test_a_missing_id(shape):
    write, read = shape
    with pytest.raises(bms.DataError, match="'id' has no id"):
        read(write(COHORT).replace({"id": {10: np.nan}}))


def test_blank_rows_are_counted(shape):
    write, read = shape
    df = write(COHORT)
    data = read(df.reindex([-1, *df.index, -2]))
    assert listed(data, "x") == EXPECTED
    assert "Blank rows set aside: 2" in repr(data)


@pytest.mark.parametrize(
    "cast",
    [
        lambda df: df.astype(object),
        lambda df: df.astype("string"),
        lambda df: df.astype("category"),
        lambda df: df.convert_dtypes(),
        lambda df: df.convert_dtypes(dtype_backend="pyarrow"),
        lambda df: df.astype(dict.fromkeys(df.select_dtypes("number"), "float32")),
        lambda df: df.astype({name: bool for name in ("ill", "dead", "status") if name in df}),
    ],
    ids=["object", "string", "category", "nullable", "arrow", "float32", "bool"],
)
def test_dtypes(shape, cast):
    write, read = shape
    data = read(cast(write(COHORT)))
    assert [row[1:] for row in listed(data)] == [row[1:-1] for row in EXPECTED]
    assert np.asarray(values(data, "x"), dtype=float).tolist() == [row[-1] for row in EXPECTED]


def test_anything_with_to_pandas(shape):
    import pyarrow

    write, read = shape
    assert listed(read(pyarrow.Table.from_pandas(write(COHORT))), "x") == EXPECTED
    with pytest.raises(TypeError, match="Expected a data frame"):
        read("cohort.csv")


@pytest.mark.parametrize("resolution", ["s", "ms", "us", "ns"])
def test_timedeltas(shape, resolution):
    write, read = shape
    df = retimed(write(COHORT), lambda t: pd.to_timedelta(18 * t, "h").dt.as_unit(resolution))
    assert [row[2] for row in listed(read(df, unit="days"))] == [4.5, 3.75, 3.75, 1.5, 5.25]
    with pytest.raises(bms.DataError, match="need a unit"):
        read(df)


@pytest.mark.parametrize(
    "form",
    [
        lambda t: t.dt.as_unit("s"),
        lambda t: t.dt.as_unit("ns"),
        lambda t: t.dt.date,
        lambda t: t.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo"),
        lambda t: t.astype("timestamp[ms][pyarrow]"),
        lambda t: t.astype("date32[pyarrow]"),
    ],
)
def test_dates(shape, form):
    write, read = shape
    df = write(COHORT)
    began = pd.Timestamp("2020-03-05") + pd.to_timedelta(df["id"], "D")
    df = retimed(df, lambda t: form(began + pd.to_timedelta(t, "D"))).assign(began=form(began))
    assert listed(read(df, unit="days", origin="began"), "x") == EXPECTED
    with pytest.raises(bms.DataError, match="need a unit"):
        read(df, origin="began")


def test_dates_in_mixed_forms(shape):
    write, read = shape
    day = pd.Timestamp("2020-03-05")
    df = retimed(write(COHORT), lambda t: day + pd.to_timedelta(t, "D"))
    with pytest.raises(bms.DataError, match="with a time zone but .* without a time zone"):
        read(df, unit="days", origin=day.tz_localize("UTC"))
    with pytest.raises(bms.DataError, match="'2020-03-1.*pd.to_datetime"):
        read(retimed(df, lambda t: t.astype(str)), unit="days", origin=day)
    with pytest.raises(bms.DataError, match="holds numbers but .* holds dates"):
        read(df, unit="days", origin=day, cutoff=5)


def test_cutoff_censors_and_counts(shape):
    write, read = shape
    data = read(write(COHORT), cutoff=5)
    assert listed(data) == [
        (10, 0, 5, "well", None),
        (20, 0, 5, "well", "ill"),
        (20, 5, 5, "ill", "dead"),
        (30, 0, 2, "well", "ill"),
        (30, 2, 5, "ill", None),
    ]
    assert data.notes["events after the cut-off set aside"] == 1


def test_a_cutoff_date_falls_differently_for_each_subject(shape):
    write, read = shape
    df = write(COHORT)
    began = pd.Timestamp("2020-01-01") + pd.to_timedelta(df["id"] // 10 * 2, "D")
    df = retimed(df, lambda t: began + pd.to_timedelta(t, "D")).assign(began=began)
    data = read(df, unit="days", origin="began", cutoff=pd.Timestamp("2020-01-06"))
    assert listed(data) == [(10, 0, 3, "well", None), (20, 0, 1, "well", None)]
    assert data.notes["subjects set aside with no time at risk and no event"] == 1


def test_events_at_entry(shape):
    write, read = shape
    df = COHORT.assign(ill_at=[0.0, 0.0, 0.0], end=[7.0, 0.0, 0.0])
    data = read(write(df))
    assert listed(data, "entered") == [
        (10, 0, 0, "well", "dead", 0),
        (20, 0, 0, "ill", "dead", 0),
        (30, 0, 7, "ill", None, 0),
    ]


def test_near_ties_keep_both_events(shape):
    write, read = shape
    data = read(write(COHORT.assign(ill_at=[0.1, 0.6, 0.1 + 0.2], end=[0.7, 0.6, 0.3])))
    assert listed(data)[1:3] == [(20, 0, 0.3, "well", "ill"), (20, 0.3, 0.3, "ill", "dead")]


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (["61,5", "70", "55,2"], "text where numbers are needed.*'61,5'"),
        (["61.5", "n/a", "55.2"], r"\('n/a'\): 1 subject \(10\)"),
        (["Male", "male ", "Male"], "'Male' and 'male '"),
        ([61.5, np.nan, 55.2], r"'x' is missing: 1 subject \(10\).*drop_missing"),
        ([61.5, np.inf, 55.2], "'x' is infinite"),
    ],
)
def test_a_bad_covariate_matters_only_when_used(shape, x, message):
    write, read = shape
    data = read(write(COHORT.assign(x=x)))
    with pytest.raises(bms.DataError, match=message):
        values(data, "x")


def test_a_missing_value_outside_the_used_rows_and_dropping(shape):
    write, read = shape
    data = read(write(COHORT.assign(x=[1.0, np.nan, 2.0])))
    assert data.values(["x"], data.at_risk([2]))["x"].tolist() == [2, 1]
    dropped = data.drop_missing("x")
    assert dropped.ids.tolist() == [20, 30]
    assert "Subjects dropped for missing 'x': 1" in repr(dropped)


def test_level_order_is_kept_and_unused_levels_go(shape):
    write, read = shape
    x = pd.Categorical(["a", "z", "a"], categories=["unused", "z", "a"])
    assert values(read(write(COHORT.assign(x=x))), "x").cat.categories.tolist() == ["z", "a"]


def test_an_absent_column_is_named(shape):
    write, read = shape
    with pytest.raises(bms.DataError, match="no column 'id'. Did you mean 'ID'"):
        read(write(COHORT).rename(columns={"id": "ID"}))


def test_one_call_reports_faults_of_reading_and_of_histories(shape):
    write, read = shape
    df = write(COHORT.assign(ill_at=[-2.0, 6.0, 5.0], end=[7.0, np.inf, 5.0]))
    with pytest.raises(bms.DataError, match=r"(?s)2 problems.*infinite.*\(10\).*before.*\(30\)"):
        read(df)


@pytest.mark.parametrize("entered", [None, "start", 0])
def test_delayed_entry_means_the_same_in_wide_tables_and_event_lists(entered):
    df = COHORT.assign(joined=[3, 1, 5])
    wide, events = (
        read(write(df), entry="joined", entered=entered)
        for write, read in (SHAPES["wide"], SHAPES["events"])
    )
    assert listed(events, "entered") == listed(wide, "entered")
