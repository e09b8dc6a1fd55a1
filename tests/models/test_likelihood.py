"""The likelihood against brute force, and what must leave it unchanged."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import simulator
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import integrate

import bayes_ms as bms
from bayes_ms.backend.optimise import LinearModel
from bayes_ms.design.pointwise import Pointwise

GRAPH = bms.StateGraph.illness_death()
STEPS = bms.Piecewise(cuts=[0.7, 2])
CALENDAR = bms.Piecewise("calendar", cuts=[4, 8])


@cache
def rows(n=60):
    return simulator.illness_death(n, seed=1)


def read(df):
    return bms.Histories.from_intervals(df, GRAPH, clocks={"calendar": "entry"})


def varying(function, **options):
    return ["trt", bms.Effect("age", varying=function, **options)]


MODELS = {
    "constant": (["trt + age"], bms.Constant()),
    "merged rows": (["trt"], STEPS),
    "unsplit rows": (["age"], bms.Piecewise(cuts=[0.3, 0.7, 1, 2, 3])),
    "proportional strata": (["age"], bms.Piecewise(by="all", proportional=True, strata="trt")),
    "spline": (["age"], bms.Spline("duration", knots=[1, 2])),
    "merged spline": ([], bms.Spline(df=5)),
    "weibull": (["age"], bms.Weibull("duration") * CALENDAR),
    "two splines": (["age"], bms.Spline(df=4) * bms.Spline("calendar", df=5)),
    "surface": (["trt"], bms.Surface(STEPS, bms.Spline("calendar", df=4))),
    "sum": (["age"], bms.Gompertz("duration") + CALENDAR),
    "stepwise effect": (varying(CALENDAR, by="source"), STEPS),
    "smooth effect": (varying(bms.Spline("duration", df=4)), STEPS * bms.Linear("calendar")),
    "by transition": (["trt"], {"ill->dead": bms.Weibull("duration"), "well->ill": CALENDAR}),
}


def random_theta(linear):
    point = linear.start + np.random.default_rng(0).normal(0, 1, len(linear.start)) * np.minimum(
        0.3, np.abs(np.diag(linear.information(linear.start, bound=True)) + 1e-9) ** -0.5
    )
    return point, linear.matrix @ point


def log_intensity(transition, theta, row, entered, times):
    """From the layout's statement of the intensity, with none of the likelihood's machinery."""
    readings = dict(time=times, duration=times - entered, calendar=times + row["entry"])
    frame = pd.DataFrame([row])
    x = np.repeat(transition.covariates(frame), len(times), axis=0)
    maps = transition.baseline_maps(transition.strata(frame)[0], readings, len(times))
    baseline = np.log(sum(np.exp(own @ theta) for own in maps)) if maps else 0
    return baseline + transition.log_ratio_map(x, readings) @ theta


@pytest.mark.parametrize("name", MODELS)
def test_each_subjects_likelihood_equals_numerical_integration(name):
    model = bms.Model(read(rows()), *MODELS[name])
    linear = LinearModel(model.design, refinement=2)
    point, theta = random_theta(linear)
    by_subject = Pointwise(model.design, 2).log_likelihood(theta)
    assert by_subject.sum() == pytest.approx(linear.value_and_gradient(point)[0], abs=1e-8)
    expected = np.zeros(6)
    for row in rows().query("id < 6").to_dict("records"):
        for (source, to), own in zip(GRAPH.pairs, model.design.layout.transitions, strict=True):
            if source != row["from"]:
                continue
            shifts = dict(time=0, duration=row["start"], calendar=-row["entry"])
            breaks = np.concatenate([[], *(own.breaks(c) + shifts[c] for c in own.shapes)])
            edges = np.unique(np.clip([0, *breaks, np.inf], row["start"], row["stop"]))
            points, weights = np.polynomial.legendre.leggauss(20)
            times = (edges[:-1, None] + np.diff(edges)[:, None] * (points + 1) / 2).ravel()
            logs = log_intensity(own, theta, row, row["start"], np.append(times, row["stop"]))
            expected[row["id"]] -= np.exp(logs[:-1]) @ np.outer(np.diff(edges), weights / 2).ravel()
            expected[row["id"]] += logs[-1] * (row["to"] == to)
    assert_allclose(by_subject[:6], expected, atol=2e-6)


COX = {
    "constant": (["trt + age"], bms.Cox()),
    "strata on another clock": (["age"], bms.Cox("calendar", strata="trt")),
    "stepwise effect": (varying(STEPS), bms.Cox()),
    "stepwise effect on another clock": (varying(CALENDAR, by="all"), bms.Cox("duration")),
    "smooth effect": (varying(bms.Spline(df=4), by="source"), bms.Cox()),
    "smooth effect on another clock": (varying(bms.Linear("calendar")), bms.Cox()),
}


@pytest.mark.parametrize("name", COX)
def test_partial_likelihood_equals_sums_over_risk_sets(name):
    df, (effects, cox) = rows(25), COX[name]
    model = bms.Model(read(df), effects, cox)
    linear = LinearModel(model.design)
    point, theta = random_theta(linear)
    shift = dict(time=0 * df["start"], duration=-df["start"], calendar=df["entry"])[cox.clock]
    expected = 0
    for (source, to), own in zip(GRAPH.pairs, model.design.layout.transitions, strict=True):
        for case in df.index[(df["from"] == source) & (df["to"] == to)]:
            when = df["stop"][case] + shift[case]
            at_risk = (
                (df["from"] == source) & (df["start"] + shift < when) & (df["stop"] + shift >= when)
            )
            at_risk &= df["trt"] == df["trt"][case] if cox.strata else True
            logs = {
                i: log_intensity(own, theta, row, row["start"], np.array([when - shift[i]]))[0]
                for i, row in df[at_risk].to_dict("index").items()
            }
            expected += logs[case] - np.logaddexp.reduce([*logs.values()])
    assert linear.value_and_gradient(point)[0] == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("spec", [*MODELS.values(), *COX.values()])
def test_derivatives_equal_differences(spec):
    linear = LinearModel(bms.Model(read(rows()), *spec).design)
    point, _ = random_theta(linear)
    step = 1e-6 * np.random.default_rng(1).normal(size=len(point))
    (up, up_slopes), (down, down_slopes) = (
        linear.value_and_gradient(point + s * step) for s in (1, -1)
    )
    assert (up - down) / 2 == pytest.approx(linear.value_and_gradient(point)[1] @ step, rel=1e-5)
    assert_allclose(
        (down_slopes - up_slopes) / 2, linear.information(point) @ step, rtol=1e-5, atol=1e-10
    )


def test_steps_equal_the_closed_form():
    df = pd.DataFrame({"id": [1, 2, 3], "start": [7, 7, 0], "stop": [26, 20, 5], "to": "dead"})
    data = bms.Histories.from_intervals(df, bms.StateGraph(["alive->dead"]), initial="alive")
    table = bms.Model(data, baseline=bms.Piecewise(cuts=[10, 20])).mle().intensities()
    assert table["exposure"].tolist() == [11, 20, 6]
    assert table["events"].tolist() == [1, 1, 1]
    assert_allclose(table["estimate"], [1 / 11, 1 / 20, 1 / 6], rtol=1e-6)


def test_a_weibull_that_is_infinite_at_zero_equals_the_closed_form():
    times = np.random.default_rng(0).weibull(0.3, 300)
    df = pd.DataFrame({"id": range(300), "start": 0, "stop": times, "to": "dead"})
    data = bms.Histories.from_intervals(
        df[times > 1e-6], bms.StateGraph(["alive->dead"]), initial="alive"
    )
    mle, times = bms.Model(data, baseline=bms.Weibull()).mle(), times[times > 1e-6]
    shape = mle.baseline_parameters()["estimate"].iloc[1] + 1
    scale = len(times) / (times**shape).sum()
    exact = np.log(scale * shape * times ** (shape - 1)).sum() - len(times)
    assert mle.log_likelihood == pytest.approx(exact, abs=1e-4)
    rate = mle.intensities([1.0])["estimate"].iloc[0]
    assert integrate.quad(lambda t: rate * t ** (shape - 1), 0, 1)[0] == pytest.approx(scale, 1e-5)


@pytest.mark.parametrize(
    ("spline", "simpler"),
    [
        (bms.Spline(df=1), bms.Constant()),
        (bms.Spline(df=2), bms.Linear()),
        (bms.Spline(degree=0, knots=[0.7, 2]), STEPS),
    ],
)
def test_a_spline_reduces_to_the_simpler_families(spline, simpler):
    data = read(rows(300))
    for make in (lambda f: ("trt", f), lambda f: (varying(f), STEPS)):
        ours, theirs = (bms.Model(data, *make(f)).mle() for f in (spline, simpler))
        assert ours.log_likelihood == pytest.approx(theirs.log_likelihood, abs=2e-5)
        assert ours.n_parameters == theirs.n_parameters


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.sampled_from([*MODELS.values(), *COX.values()]), st.integers(0, 1000))
def test_splitting_shuffling_and_relabelling_change_no_likelihood(spec, seed):
    df, rng = rows(), np.random.default_rng(seed)
    middle = df["start"] + rng.uniform(0.1, 0.9, len(df)) * (df["stop"] - df["start"])
    halves = pd.concat([df.assign(stop=middle, to=None), df.assign(start=middle)])
    halves["id"] = "p" + (rng.permutation(60)[halves["id"]]).astype(str)
    first, second = (
        LinearModel(bms.Model(read(own), *spec).design)
        for own in (df, halves.sample(frac=1, random_state=seed))
    )
    point, _ = random_theta(first)
    assert second.value_and_gradient(point)[0] == pytest.approx(
        first.value_and_gradient(point)[0], abs=1e-8
    )


@pytest.mark.parametrize("baseline", [STEPS, bms.Cox(), bms.Spline("duration")])
def test_the_shape_of_the_table_changes_no_likelihood(baseline):
    df = rows(200)
    people = df.groupby("id").agg(age=("age", "first"), exit=("stop", "max"))
    wide = people.join(df.dropna().pivot(index="id", columns="to", values="stop")).reset_index()
    last = df.sort_values("stop").groupby("id").tail(1)
    events = pd.concat([
        people.reset_index().assign(time=0.0, state="well"),
        df.dropna().assign(time=df["stop"], state=df["to"]),
        last[last["to"].isna()].assign(time=last["stop"], state=None),
    ])[["id", "time", "state", "age"]]  # fmt: skip
    shapes = [
        read(df),
        bms.Histories.from_wide(
            wide, GRAPH, id="id", initial="well", exit="exit", events={"ill": "ill", "dead": "dead"}
        ),
        bms.Histories.from_events(events, GRAPH, id="id", time="time", state="state"),
    ]
    values = [bms.Model(data, "age", baseline).mle().log_likelihood for data in shapes]
    assert_allclose(values, values[0], atol=1e-9)


@pytest.mark.parametrize("baseline", [STEPS, bms.Cox()])
def test_a_value_recorded_at_or_after_an_event_does_not_touch_it(baseline):
    df, rng = rows(), np.random.default_rng(0)
    exits = df.groupby("id")["stop"].max()
    early = pd.DataFrame(dict(id=exits.index, day=0.0, x=rng.normal(size=60)))
    values = []
    for late in (1.0, -50.0):
        table = pd.concat(
            [early, *(early.assign(day=exits.values + lag, x=late) for lag in (0, 1))]
        )
        model = bms.Model(read(df).with_covariates(table, time="day"), "x", baseline)
        values.append(model.mle().log_likelihood)
    assert values[0] == values[1]
