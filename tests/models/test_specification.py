"""Stating a model: priors, defaults, freezing and refusals."""

from types import SimpleNamespace

import cohorts
import numpy as np
import pandas as pd
import preliz
import pytest
import simulator
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

import bayes_ms as bms

GRAPH = bms.StateGraph.illness_death()
NORMAL = bms.Prior("Normal", sigma=1)


def test_an_interval_prior_has_those_quantiles():
    prior = bms.Prior.hazard_ratio(0.5, 3, level=0.9, per=10).parameters
    assert_allclose(
        np.exp(10 * stats.norm(prior["mu"], prior["sigma"]).ppf([0.05, 0.95])), [0.5, 3]
    )


def test_priors_of_other_libraries_are_adopted():
    assert bms.Effect("x", prior=preliz.Normal(0, 1)).prior == NORMAL
    assert bms.Piecewise(smoothing=preliz.Gamma(mu=2, sigma=1)).smoothing == bms.Prior(
        "Gamma", alpha=4, beta=2
    )
    extras = SimpleNamespace(create_variable=None, distribution="Normal", parameters={"sigma": 1})
    assert bms.Effect("x", prior={"a": extras}).prior == {"a": NORMAL}


def test_stated_priors_reach_their_own_coefficients_unscaled():
    priors = {
        "MGUS": bms.Prior("Normal", mu=1, sigma=0.1),
        ("age", "PCM"): bms.Prior("Uniform", lower=2, upper=3),
    }
    model = bms.Model(cohorts.mgus2(), bms.Effect("age + sex", by="source", prior=priors))
    table = model.prior(1000, random_seed=1).coefficients()
    assert_allclose(table["se"], [0.1, 12**-0.5, 0.1, 2.5], rtol=0.08)
    assert_allclose(table["estimate"][:3], [1, 2.5, 1], atol=0.03)


def test_gamma_priors_on_independent_rates_give_the_conjugate_posterior():
    baseline = bms.Piecewise(
        cuts=[12, 60], smooth=False, prior=bms.Prior("Gamma", alpha=2, beta=50)
    )
    table = (
        bms.Model(cohorts.mgus2(), baseline=baseline)
        .fit(4000, random_seed=1)
        .intensities(level=0.8)
    )
    exact = stats.gamma(2 + table["events"], scale=1 / (50 + table["exposure"]))
    assert_allclose([exact.cdf(table["lower"]), exact.sf(table["upper"])], 0.1, atol=0.012)


def test_sharing_counts_parameters():
    def count(effects=(), **options):
        return (
            bms.Model(cohorts.mgus2(), effects, bms.Piecewise(cuts=[24, 100], **options))
            .mle()
            .n_parameters
        )

    assert [count(), count(by="source"), count(by="all", proportional=True)] == [9, 6, 5]
    assert count(by="all", strata="sex") == 6
    assert count(bms.Effect("age", by={"death": ["MGUS->Death", "PCM->Death"]})) == 10
    assert count(bms.Effect("age", on=["MGUS->PCM", ("PCM", "Death")])) == 11


def test_print_states_the_whole_model():
    effect = bms.Effect("age + sex", by="source", prior={"age": NORMAL}, reference={"age": 70})
    text = " ".join(str(bms.Model(cohorts.mgus2(), effect, bms.Piecewise(cuts=[24]))).split())
    for part in (
        "in months",
        "cuts 24",
        "step SD ~ HalfNormal",
        "age = 70",
        "every exit from MGUS",
        "age each group Normal(mu=0, sigma=1)",
    ):
        assert part in text


@pytest.mark.parametrize(
    "baseline",
    [
        None,
        bms.Spline("duration") * bms.Linear("calendar", by="all"),
        bms.Piecewise() + bms.Piecewise("calendar", smooth=False),
        bms.Surface(bms.Piecewise(), bms.Spline("calendar")),
    ],
)
def test_a_frozen_model_is_the_same_on_other_data(baseline):
    first, second = (
        bms.Histories.from_intervals(
            simulator.illness_death(n, seed=n), GRAPH, clocks={"calendar": "entry"}
        )
        for n in (400, 150)
    )
    model = bms.Model(
        first,
        [bms.Effect("cr(age, df=3)", by="pooled"), bms.Effect("trt", varying=bms.Spline())],
        baseline,
    )
    assert str(model.freeze()) == str(model)
    ours, moved, relearnt = (
        str(m).split("\n", 1)[1]
        for m in (model, model.freeze().replace(data=second), model.replace(data=second))
    )
    assert moved == ours != relearnt


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(0, 3), st.integers(1, 4), st.booleans()), min_size=1, max_size=80
    )
)
def test_default_pieces_have_exposure_and_conserve_the_data(stays):
    df = pd.DataFrame(
        [(start, start + length, "dead" if dies else None) for start, length, dies in stays],
        columns=["start", "stop", "to"],
    )
    df.loc[0, "to"] = "dead"
    data = bms.Histories.from_intervals(
        df, bms.StateGraph(["alive->dead"]), id=None, initial="alive"
    )
    table = bms.Model(data).mle().intensities()
    assert (table["exposure"] > 0).all()
    assert table["exposure"].sum() == pytest.approx((df["stop"] - df["start"]).sum())
    assert table["events"].sum() == df["to"].notna().sum()


def model(*arguments):
    return bms.Model(cohorts.mgus2(), *arguments)


REFUSALS = {
    "no column 'agee'.*Did you mean 'age'": lambda: model("agee"),
    "'hgb' is missing: 13 subjects": lambda: model("hgb"),
    "no way of sharing 'origin'": lambda: bms.Effect("age", by="origin"),
    "no transition 'MGUS->Dead'": lambda: model(bms.Effect("age", on=["MGUS->Dead"])),
    "acts twice": lambda: model(["age", bms.Effect("age", by="all")]),
    "no group or term 'well'": lambda: model(bms.Effect("age", prior={"well": NORMAL})),
    "A prior is a bms.Prior": lambda: bms.Effect("age", prior=0.5),
    "allows negative values": lambda: model([], bms.Piecewise(smoothing=NORMAL)),
    "increasing order": lambda: bms.Piecewise(cuts=[2, 1]),
    "1,000,000 cuts is past the limit": lambda: bms.Piecewise(cuts=np.arange(1e6)),
    "no clock 'calendar'": lambda: model([], bms.Piecewise("calendar")),
    "not finite": lambda: model("log(age - 50)"),
    "Cox baseline cannot be combined": lambda: bms.Cox() * bms.Piecewise("duration"),
    "sum of baselines cannot be multiplied": lambda: (bms.Constant() + bms.Linear()) * bms.Linear(),
    "nothing to sample": lambda: model([], bms.Cox()).fit(),
    "cannot estimate a pooled effect": lambda: model(bms.Effect("age", by="pooled")).mle(),
    "cannot estimate a Frailty": lambda: model(bms.Frailty()).mle(),
    "cannot estimate a Surface": lambda: bms.Model(
        cohorts.dmlate(), [], bms.Surface(bms.Piecewise(), bms.Piecewise("age"))
    ).mle(),
    "draws must be a whole number": lambda: model().fit(0),
    "The draws would take": lambda: model().fit(10**8),
    "same unit of time": lambda: model().replace(data=cohorts.mgus2().to_unit("years")),
    "no level 'X'.*'F', 'M'": lambda: model("sex").mle().intensities(at={"sex": "X"}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_their_cause(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
