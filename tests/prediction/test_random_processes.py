"""What must hold on any graph, with any rates."""

import numpy as np
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from bayes_ms.assess.nonparametric import aalen_johansen
from bayes_ms.predict.process import Process
from bayes_ms.predict.stated import Steps

SLOW = st.one_of(st.just(0.0), st.floats(0.05, 3))
ANY = st.one_of(SLOW, SLOW, st.sampled_from([40.0, 1e3, 1e6, 1e11]))
HORIZON = 3.0
QUICK = settings(derandomize=True, deadline=None, phases=[Phase.generate])


def steps(clock, rates):
    cuts = st.lists(st.integers(1, 59), min_size=2, max_size=2, unique=True).map(sorted)
    levels = st.lists(rates, min_size=3, max_size=3)
    return st.builds(lambda c, r: Steps(clock, cuts=np.divide(c, 20), rates=r), cuts, levels)


def processes(intensity):
    pairs = st.tuples(st.sampled_from("abcd"), st.sampled_from("abcde"))
    return st.dictionaries(pairs, intensity, min_size=2, max_size=7).map(Process)


def on_any_clock(rates):
    both = st.builds(lambda a, b: a * b, steps("duration", rates), steps("time", SLOW))
    smooth = st.builds(lambda a, s: lambda duration: a * duration**s, SLOW, st.floats(-0.5, 1))
    return st.one_of(rates, steps("time", rates), steps("duration", rates), both, smooth)


def check_laws(process, atol):
    times = np.array([0, 0.01, 0.77, 1.5, HORIZON])
    p = process.predict(times=times)
    for values in (p.occupancy, p.ever_entered, p.exit_risk):
        assert ((values >= 0) & (values <= 1)).all()
    assert_allclose(p.occupancy.sum("state"), 1, atol=1e-10)
    assert_allclose(p.time_in_state.sum("state")[0], times, atol=1e-10)
    assert (p.ever_entered >= p.occupancy - atol).all()
    assert (p.visits >= p.ever_entered - atol).all()
    assert (p.ever_entered.diff("time") >= -atol).all()
    alone = process.predict(times=1.5)
    for name in ("occupancy", "time_in_state", "ever_entered", "exit_risk"):
        assert_allclose(alone.dataset[name][0, 0], p.dataset[name][0, 3], atol=atol)


@settings(QUICK, max_examples=60)
@given(processes(st.one_of(ANY, steps("time", ANY))))
def test_markov_laws(process):
    check_laws(process, 1e-10)


@settings(QUICK, max_examples=25)
@given(processes(on_any_clock(ANY)))
def test_semi_markov_laws(process):
    check_laws(process, 1e-4)


@settings(QUICK, max_examples=15)
@given(processes(on_any_clock(SLOW)))
def test_the_solver_agrees_with_simulation(process):
    n, p = 10_000, process.predict(times=[1.3, HORIZON])
    data = process.simulate(n=n, censor=HORIZON, random_seed=1)
    estimate = aalen_johansen(data, [1.3]) if data.rows["stop"].max() > 1.3 else None
    if estimate is not None:
        assert_allclose(estimate.occupancy[0], p.occupancy[0, 0], atol=4.5 * 0.5 / np.sqrt(n))
    counts = p.transitions[0, 1].to_numpy()
    assert (np.abs(data.summary()["events"] / n - counts) <= 6 * (0.3 + counts) / np.sqrt(n)).all()
