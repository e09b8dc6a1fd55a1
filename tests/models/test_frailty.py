import numpy as np
import pandas as pd
import pytest
import simulator
from numpy.testing import assert_allclose

import bayes_ms as bms

GRAPH = bms.StateGraph.illness_death()


def assert_covers(row, truth):
    assert abs(row["estimate"] - truth) < 3 * row["se"]


@pytest.mark.parametrize("baseline", [bms.Piecewise(), bms.Cox()])
def test_a_subject_frailty_is_recovered_from_recurrent_events(baseline):
    people = simulator.subjects(300, 1).assign(b=np.random.default_rng(2).normal(0, 0.7, 300))
    rate = {"well->well": lambda t, u, x: 0.8 * np.exp(0.5 * x["trt"] + x["b"])}
    df = simulator.simulate(rate, people, initial="well", horizon=5, seed=1, steps=1)
    data = bms.Histories.from_intervals(df, bms.StateGraph(["well->well"]))
    fit = bms.Model(data, ["trt", bms.Frailty("id")], baseline).fit(random_seed=1)
    spread = fit.frailty_spreads().iloc[0]
    assert_covers(spread, 0.7)
    assert spread["se"] < 0.08
    assert_covers(fit.coefficients().iloc[0], 0.5)
    assert np.corrcoef(fit.frailties()["estimate"], people["b"])[0, 1] > 0.7


def test_correlated_centre_frailties_are_recovered():
    spreads, correlation = (
        np.array([0.6, 0.4, 0.5]),
        np.array([[1, 0.7, 0], [0.7, 1, 0], [0, 0, 1]]),
    )
    b = np.random.default_rng(0).multivariate_normal(np.zeros(3), correlation, 60) * spreads
    people = simulator.subjects(4800, 1).assign(centre=np.arange(4800) % 60)
    rates = {
        name: lambda t, u, x, k=k: 0.2 * np.exp(b[x["centre"], k])
        for k, name in enumerate(GRAPH.transitions)
    }
    df = simulator.simulate(rates, people, initial="well", horizon=6, seed=1, steps=1)
    model = bms.Model(
        bms.Histories.from_intervals(df, GRAPH), ["trt", bms.Frailty("centre", by="transition")]
    )
    table = model.fit(random_seed=1).frailty_spreads()
    for (_, row), truth in zip(table.iterrows(), [*spreads, 0.7, 0, 0], strict=True):
        assert_covers(row, truth)
    assert table.loc["correlation", "lower"].iloc[0] > 0.2


def test_the_prior_of_the_correlations_is_lkj():
    data = bms.Histories.from_intervals(simulator.illness_death(20, seed=1), GRAPH)
    model = bms.Model(data, bms.Frailty(by="transition", concentration=1))
    table = model.prior(2000, random_seed=1).frailty_spreads().loc["correlation"]
    # Under LKJ(1) in three dimensions, each correlation has the variance 1/4.
    assert_allclose(table[["estimate", "se"]], [[0, 0.5]] * 3, atol=0.04)


@pytest.mark.parametrize("cluster", ["id", "patient"])
def test_a_subjects_frailty_is_refused_under_delayed_entry(cluster):
    df = pd.DataFrame(dict(id=[1, 2, 3, 4], start=[0, 0, 1, 0], stop=[2, 3, 4, 5], to="b"))
    df = df.assign(patient=list("pqrs"), centre=[1, 1, 2, 2])
    data = bms.Histories.from_intervals(df, bms.StateGraph(["a->b"]), initial="a")
    with pytest.raises(bms.DataError, match=r"delayed entry.*1 subject \(3\)"):
        bms.Model(data, bms.Frailty(cluster))
    assert "By centre" in str(bms.Model(data, bms.Frailty("centre")))
