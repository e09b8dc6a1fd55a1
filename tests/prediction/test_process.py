"""Stated processes against closed forms, textbook figures and R."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from cohorts import reference
from numpy.testing import assert_allclose
from scipy import integrate, linalg, stats

import bayes_ms as bms
from bayes_ms.predict.process import Process
from bayes_ms.predict.stated import Curve, Steps

CALENDAR = Steps("time", cuts=[10], rates=[0.020, 0.035])
DURATION = Steps("duration", cuts=[4], rates=[0.010, 0.030])
ADDITIVE = (
    0.010
    + Steps("duration", cuts=[4], rates=[0, 0.020])
    + Steps("time", cuts=[10], rates=[0, 0.015])
)


def weibull(shape, scale):
    return lambda duration: shape / scale * (duration / scale) ** (shape - 1)


def quad(function, low, high, points=None):
    return integrate.quad(function, low, high, points=points, epsabs=1e-11, limit=200)[0]


@pytest.mark.parametrize(
    ("rate", "duration", "start", "window", "risk"),
    [
        (CALENDAR, None, 3, 1, "0.01980"),
        (CALENDAR, None, 11, 1, "0.03439"),
        (DURATION, 8, 8, 1, "0.02955"),
        (DURATION, 2, 8, 1, "0.009950"),
        (ADDITIVE, 2, 11, 1, "0.02469"),
        (ADDITIVE, 6, 11, 1, "0.04400"),
        (ADDITIVE, 2, 8, 1, "0.009950"),
        (0.040, None, 0, 2, "0.07688"),
    ],
)
def test_two_clocks(rate, duration, start, window, risk):
    p = Process({"in->out": rate}).predict(times=start + window, start=start, duration=duration)
    assert f"{p.exit_risk.item():#.4g}" == risk


@pytest.mark.parametrize("times", [[5], [5, 1, 0], np.linspace(0, 10, 1001)])
def test_competing_exits(times):
    p = Process({"a->b": 0.2, "a->c": 0.1}).predict(times=times)
    assert p.occupancy.dims == ("profile", "time", "state")
    assert_allclose(p.occupancy.sel(time=5)[0], [0.223130, 0.517913, 0.258957], atol=5e-7)
    assert p.error == 0


@pytest.mark.parametrize("profile", ["reference", "high_risk"])
@pytest.mark.parametrize(
    ("kind", "clock", "atol"), [("markov", "time", 1e-9), ("clock_reset", "duration", 2e-5)]
)
def test_ebmt3_from_its_rates(profile, kind, clock, atol):
    answers = reference("ebmt3_predictions")
    own, cuts = answers["profiles"][profile][kind], answers["method"]["cuts"]
    steps = [Steps(clock, cuts=cuts, rates=rates) for rates in np.transpose(own["rates"])]
    process = Process(dict(zip(answers["model"]["transitions"], steps, strict=True)))
    for case in own["results"]:
        s, states = case["s"], ["tx", "PR", "RelDeath"]
        durations = [s, s - case.get("entry", 0), 0]
        p = process.predict(
            pd.DataFrame(index=states), case["t"], state=states, start=s, duration=durations
        )
        assert_allclose(p.occupancy[:, 0], case["P"], atol=atol)
        assert_allclose(p.time_in_state[:, 0], case["length_of_stay"], atol=atol)


def test_every_quantity_on_a_cycle():
    process = Process({"a->b": 0.7, "b->a": 1.1, "a->c": 0.1, "b->c": 0.4, "b->b": 0.5})
    q = np.array([[-0.8, 0.7, 0.1], [1.1, -1.5, 0.4], [0, 0, 0]])
    p = process.predict(times=4, start=1)
    spent = integrate.quad_vec(lambda t: linalg.expm(q * t)[0], 0, 3)[0]
    assert_allclose(p.transition_matrix[0, 0], linalg.expm(3 * q), atol=1e-13)
    assert_allclose(p.time_in_state[0, 0], spent)
    assert_allclose(p.visits[0, 0, :2], [1 + 1.1 * spent[1], 0.7 * spent[0] + 0.5 * spent[1]])
    first = np.array([0.7, 0, 0.1, 0, 0]) / 0.8 * -np.expm1(-2.4)
    assert_allclose(p.exit_risk[0, 0], first)
    assert_allclose(p.ever_entered[0, 0], [1, first[0], linalg.expm(3 * q)[0, 2]])
    assert p.summary("transition_matrix").index.names == ["profile", "time", "source", "state"]


def test_smooth_markov_against_an_ode():
    process = Process({"a->b": lambda time: 0.5 + time, "b->a": lambda time: 1 + np.sin(3 * time)})
    solved = integrate.solve_ivp(
        lambda t, b: (0.5 + t) * (1 - b) - (1 + np.sin(3 * t)) * b,
        (0, 5),
        [0],
        t_eval=[1, 5],
        rtol=1e-11,
        atol=1e-12,
    )
    assert_allclose(process.predict(times=[1, 5]).occupancy[0, :, 1], solved.y[0], atol=1e-5)


@pytest.mark.parametrize(
    ("rate", "ratios", "cumulative"),
    [
        (weibull(0.4, 3), None, lambda e, t: ((t - e) / 3) ** 0.4),
        (weibull(3, 1), None, lambda e, t: (t - e) ** 3),
        (
            lambda time, duration: time * duration,
            None,
            lambda e, t: (t**3 - e**3) / 3 - e * (t**2 - e**2) / 2,
        ),
        (0.3, {"state_entry": {"b->c": 1.5}}, lambda e, t: 0.3 * 1.5**e * (t - e)),
        (
            Steps("duration", cuts=[0.5], rates=[2, 0.2]) * Steps("time", cuts=[2], rates=[0, 1]),
            None,
            lambda e, t: 0.2 * (t - max(e, 2)) + 1.8 * max(min(e + 0.5, t) - max(e, 2), 0),
        ),
    ],
)
def test_semi_markov_against_quadrature(rate, ratios, cumulative):
    p = Process({"a->b": 0.6, "a->c": 0.1, "b->c": rate}, hazard_ratios=ratios).predict(times=3)
    exact = quad(lambda e: 0.6 * np.exp(-0.7 * e - cumulative(e, 3)), 0, 3, [1.5, 2, 2.5])
    assert abs(p.occupancy[0, 0, 1] - exact) < p.error <= 1e-4


def test_renewals_of_a_gamma_process():
    p = Process({"a->a": lambda duration: 4 * duration / (1 + 2 * duration)}).predict(times=6)
    assert_allclose(p.transitions.item(), 6 - 0.25 + np.exp(-24) / 4, rtol=1e-5)


def test_a_fast_cycle_keeps_its_slow_exit():
    for back, atol in ((2e12, 1e-10), (Steps("duration", cuts=[1], rates=[2e12, 1]), 1e-4)):
        p = Process({"a->b": 1e12, "b->a": back, "b->c": 0.3}).predict(times=[1e-20, 5])
        assert_allclose(p.occupancy[0, 1, :2], np.exp(-0.5) * np.array([2, 1]) / 3, atol=atol)


def test_a_fast_self_transition_stays_within_tolerance():
    leaving = Steps("duration", cuts=[1.3], rates=[0.65, 0])
    p = Process({"a->a": 1000, "a->b": leaving}).predict(times=[0.01, 0.77, 1.5, 3])
    assert_allclose(p.occupancy[0, :, 0], np.exp(-0.65 * p.occupancy["time"]), atol=1e-4)


def test_a_path_and_a_declared_clock():
    process = Process(
        {"a->b": Steps("age", cuts=[60], rates=[0.01, 0.03])},
        hazard_ratios={"dose": 2, "sex": {"a": {"F": 1, "M": 1.5}}},
        clocks={"age": bms.Clock("age0", unit="years")},
        unit="months",
    )
    people = {"age0": [59, 70], "sex": ["F", "M"], "dose": 0}
    p = process.predict(people, 24, path={"time": [18, 6], "dose": [2, 1]})
    hazards = [0.01 * (6 + 12) + 0.03 * (12 + 24), 1.5 * 0.03 * (6 + 24 + 24)]
    assert_allclose(p.occupancy[:, 0, 0], np.exp(-np.array(hazards)))


def test_frailty_is_integrated_out_and_conditioned_on_survival():
    process = Process({"a->b": 0.3}, frailty=1.2)

    def survival(t):
        return quad(lambda z: stats.norm.pdf(z) * np.exp(-0.3 * t * np.exp(1.2 * z)), -9, 9)

    assert_allclose(process.predict(times=5).occupancy[0, 0, 0], survival(5), atol=1e-6)
    later = process.predict(times=5, start=2, duration=2).occupancy[0, 0, 0]
    assert_allclose(later, survival(5) / survival(2), atol=1e-6)
    assert_allclose(process.predict(times=5, frailty="typical").occupancy[0, 0, 0], np.exp(-1.5))
    with pytest.raises(bms.ModelError, match="whole history"):
        process.predict(times=5, start=2)


def test_standardising_averages_and_contrasts():
    process = Process({"a->b": 0.1}, hazard_ratios={"trt": 0.5, "x": 2})
    cohort, weights = pd.DataFrame({"x": [0, 1, 1, 2.5]}), [1, 2, 3, 4]
    s = process.standardise(cohort, [4], at={"trt": [0, 1]}, weights=weights)
    rates = 0.1 * np.outer([1, 0.5], 2 ** cohort["x"])
    alive = np.average(np.exp(-4 * rates), axis=1, weights=weights)
    mean = np.average(-np.expm1(-4 * rates) / rates, axis=1, weights=weights)
    assert_allclose(s.occupancy[:, 0, 0], alive)
    gain = s.difference(1, 0).summary("time_in_state").loc[("trt=1 - trt=0", 4, "a"), "estimate"]
    assert_allclose(gain, mean[1] - mean[0])
    assert_allclose(s.ratio("trt=0", "trt=1").occupancy[0, 0, 0], alive[0] / alive[1])
    assert list(cohort) == ["x"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (dict(start=2), "needs duration="),
        (dict(start=2, duration=-1), "cannot be negative"),
        (dict(start=4, duration=0), "before start=4"),
        (dict(times=[1, np.nan]), "finite numbers"),
        (dict(times=None), "times="),
        (dict(state="B"), "Did you mean 'b'"),
        (dict(newdata={"y": 1}), "lacks 'arm'"),
        (dict(newdata={"arm": ["x", None]}), "missing in newdata, in the rows 1"),
        (dict(newdata={"arm": "z"}), "no level 'z'.*Known: 'x', 'y'"),
        (dict(path={"time": [1], "dose": [2]}), "no intensity uses"),
        (dict(frailty="none"), "'marginal' or 'typical'"),
        (dict(newdata={"arm": ["x"] * 10**5}, times=np.arange(10**5)), "GiB, past the limit"),
    ],
)
def test_bad_requests(arguments, message):
    process = Process({"a->b": DURATION}, hazard_ratios={"arm": {"a": {"x": 1, "y": 2}}})
    with pytest.raises(ValueError, match=message):
        process.predict(**{"newdata": {"arm": "x"}, "times": 3, **arguments})


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Process({"a->b": -1}), "cannot be negative"),
        (lambda: Process({"a->b": "fast"}), "An intensity is a number"),
        (lambda: Process({"a->b": lambda t: t}), "no clock 't'"),
        (lambda: Steps("time", cuts=[1, 2], rates=[1, 2]), "3 pieces"),
        (lambda: Steps("time", cuts=[2, 1], rates=[1, 2, 3]), "increasing"),
        (lambda: Process({"a->b": 1}, hazard_ratios={"x": 0}), "must be positive"),
        (lambda: Process({"a->b": Curve(np.cos, "time")}).predict(times=3), "negative or not a"),
        (lambda: Process({"a->b": lambda time: 1 if time < 1 else 2}).predict(times=3), "arrays"),
    ],
)
def test_bad_processes(make, message):
    with pytest.raises(bms.ModelError, match=message):
        make()


def test_predicting_imports_no_sampler():
    code = (
        "import sys; from bayes_ms.predict.process import Process;"
        "assert not {'numba', 'xarray', 'matplotlib'} & set(sys.modules);"
        "Process({'a->b': 1}).predict(times=1);"
        "assert not {'pymc', 'pytensor', 'matplotlib'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
