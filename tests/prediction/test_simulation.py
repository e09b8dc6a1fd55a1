"""Simulated histories against known distributions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayes_ms as bms
from bayes_ms.assess.nonparametric import aalen_johansen
from bayes_ms.predict.process import Process
from bayes_ms.predict.stated import Steps

ILLNESS = Process(
    {"well->ill": 0.3, "well->dead": 0.1, "ill->dead": Steps("duration", cuts=[1], rates=[1, 0.2])},
    hazard_ratios={"trt": {"well": 0.5}},
    unit="years",
)


@pytest.mark.parametrize(
    ("rate", "cumulative"),
    [
        (0.7, lambda t: 0.7 * t),
        (Steps("time", cuts=[1], rates=[0, 2]), lambda t: 2 * (t - 1)),
        (lambda duration: 0.5 * duration**-0.5, np.sqrt),
        (lambda time, duration: time * duration, lambda t: t**3 / 3),
        (
            Steps("time", cuts=[1], rates=[1, 2]) + Steps("duration", cuts=[2], rates=[0, 3]),
            lambda t: t + np.maximum(t - 1, 0) + 3 * np.maximum(t - 2, 0),
        ),
    ],
)
def test_times_invert_the_integrated_intensity_exactly(rate, cumulative):
    rng = np.random.default_rng(4)
    data = Process({"a->b": rate}).simulate(n=300, censor=200, draw=0, random_seed=rng)
    targets = np.random.default_rng(4).standard_exponential(300)
    assert_allclose(cumulative(data.rows["stop"]), targets, rtol=1e-5)


def test_a_seed_repeats_and_the_result_reads_back():
    def run(seed):
        censor = lambda rng, n: rng.uniform(1, 6, n)  # noqa: E731
        return ILLNESS.simulate({"trt": [0, 1]}, n=200, censor=censor, random_seed=seed)

    table = run(1).to_intervals()
    pd.testing.assert_frame_equal(table, run(1).to_intervals())
    assert not table.equals(run(2).to_intervals())
    assert table.groupby("id")["trt"].first().tolist() == [0, 1] * 100
    again = bms.Histories.from_intervals(table, ILLNESS.graph, unit="years")
    pd.testing.assert_frame_equal(again.to_intervals(), table)


def test_delayed_entry_truncates_and_keeps_the_time_of_entering():
    n, entry = 20_000, 2.0
    data = ILLNESS.simulate({"trt": 0}, n=n, entry=entry, censor=5, random_seed=1)
    first = data.to_intervals().groupby("id").first()
    expected = ILLNESS.predict({"trt": 0}, entry).occupancy[0, 0, :2]
    assert_allclose(first["from"].value_counts(sort=False)[:2] / n, expected, atol=0.012)
    assert (first["start"] == entry).all()
    assert first["entered"][first["from"] == "ill"].between(0, entry, inclusive="neither").all()
    assert data.notes["subjects never under observation"] == n - data.n_subjects


def test_a_path_a_clock_and_a_frailty_agree_with_the_solver():
    process = Process(
        {"a->b": Steps("age", cuts=[51], rates=[0.2, 0.6]), "b->a": lambda duration: duration},
        hazard_ratios={"dose": 2, "state_entry": {"b": 0.8}},
        clocks={"age": "age0"},
        frailty=0.7,
    )
    people, path = {"age0": [49, 50.5], "dose": 0}, {"time": [1.5], "dose": [1]}
    data = process.simulate(people, n=20_000, censor=3, path=path, random_seed=2)
    estimate = aalen_johansen(data, [1, 2, 3], by="age0").dataset
    solved = process.predict(people, [1, 2, 3], path=path).occupancy.to_numpy()
    assert (np.abs(estimate["occupancy"] - solved) < 4 * estimate["occupancy_se"]).all()
    table = data.to_intervals()
    assert (table["dose"] == (table["start"] >= 1.5)).all()
    assert data.clocks == ("time", "duration", "age")


def test_a_later_start_uses_the_time_already_spent():
    data = ILLNESS.simulate(
        {"trt": 0}, n=2000, state="ill", start=3, duration=2, censor=500, random_seed=3
    )
    assert stats.kstest(data.rows["stop"] - 3, stats.expon(scale=5).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(censor=None), "censor="),
        (dict(censor=np.inf), "finite numbers"),
        (dict(censor="end"), "no column 'end'"),
        (dict(censor=[1, 2, 3]), "3 values for 10 rows"),
        (dict(n=0), "whole number"),
        (dict(n=10**9), "past the limit"),
        (dict(state="dead"), "Nobody is at risk"),
        (dict(entry=9), "ever under observation"),
    ],
)
def test_bad_studies(arguments, message):
    with pytest.raises(ValueError, match=message):
        ILLNESS.simulate({"trt": 0}, **{"n": 10, "censor": 5, **arguments})
