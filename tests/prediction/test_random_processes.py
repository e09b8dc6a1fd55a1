"""What must hold on any graph, with any rates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bayes_ms.assess.nonparametric import aalen_johansen
from bayes_ms.predict.process import Process
from bayes_ms.predict.stated import Steps

HORIZON = 3.0


def slow(rng):
    return rng.uniform(0.05, 3) * (rng.random() < 0.8)


def any_rate(rng):
    return slow(rng) if rng.random() < 2 / 3 else rng.choice([40.0, 1e3, 1e6, 1e11])


def steps(rng, clock, rate):
    cuts = np.sort(rng.choice(np.arange(1, 60), 2, replace=False)) / 20
    return Steps(clock, cuts=cuts, rates=[rate(rng) for _ in range(3)])


def on_time(rng, rate):
    return rate(rng) if rng.random() < 0.5 else steps(rng, "time", rate)


def on_any_clock(rng, rate, by_duration):
    size, power = slow(rng), rng.uniform(-0.5, 1)
    kinds = [
        on_time(rng, rate),
        steps(rng, "duration", by_duration),
        steps(rng, "duration", slow) * steps(rng, "time", slow),
        lambda duration: size * duration**power,
    ]
    return kinds[rng.integers(len(kinds))]


def process_of(seed, intensity, *rates, cycles=True):
    rng = np.random.default_rng(seed)
    pairs = [(a, b) for a in "abcd" for b in "abcde" if cycles or a < b]
    chosen = rng.choice(len(pairs), rng.integers(2, 8), replace=False)
    return Process({pairs[i]: intensity(rng, *rates) for i in sorted(chosen)})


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


@pytest.mark.parametrize("seed", range(60))
def test_markov_laws(seed):
    check_laws(process_of(seed, on_time, any_rate), 1e-10)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("cycles", [False, True])
def test_semi_markov_laws(seed, cycles):
    # On a cycle, a very fast rate that waits for a duration is refused; see docs/prediction.md.
    by_duration = slow if cycles else any_rate
    check_laws(process_of(seed, on_any_clock, any_rate, by_duration, cycles=cycles), 1e-4)


@pytest.mark.parametrize("seed", range(15))
def test_the_solver_agrees_with_simulation(seed):
    process = process_of(seed, on_any_clock, slow, slow)
    n, p = 10_000, process.predict(times=[1.3, HORIZON])
    data = process.simulate(n=n, censor=HORIZON, random_seed=1)
    estimate = aalen_johansen(data, [1.3]) if data.rows["stop"].max() > 1.3 else None
    if estimate is not None:
        assert_allclose(estimate.occupancy[0], p.occupancy[0, 0], atol=4.5 * 0.5 / np.sqrt(n))
    counts = p.transitions[0, 1].to_numpy()
    assert (np.abs(data.summary()["events"] / n - counts) <= 6 * (0.3 + counts) / np.sqrt(n)).all()
