"""Maximum likelihood against R's answers."""

import cohorts
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ms as bms

EBMT3 = "dissub + age + drmatch + tcd"
HEART = "age + year + surgery + transplant"
BY = {"shared": "all", "by_source": "source", "per_transition": "transition"}
FITS = [*BY, "per_transition_duration"]
DURATION = bms.Piecewise("duration", cuts=[1, 3, 6])
CALENDAR = bms.Piecewise("calendar", cuts=[2000, 2003, 2007])


def clock_of(expected):
    return "duration" if expected["clock"] == "duration" else "time"


def assert_equals_r(mle, expected):
    assert mle.log_likelihood == pytest.approx(expected["loglik"], abs=1e-5)
    assert mle.n_parameters == expected["n_parameters"]
    theirs = pd.DataFrame(expected["coefficients"])
    terms = theirs["term"].str.replace(r"^(\w+)=(.*)", r"\1[T.\2]", regex=True)
    index = list(zip(terms, theirs["group"], strict=True))
    ours = mle.coefficients()
    assert len(ours) == len(theirs)
    for column in {"estimate", "se", "robust_se"} & set(theirs):
        assert_allclose(ours.loc[index, column], theirs[column], atol=1e-6)
    for name in {"covariance", "robust_covariance"} & set(expected):
        assert_allclose(getattr(mle, name).loc[index, index], expected[name], atol=1e-7)
    for name in {"aic", "bic"} & set(expected):
        assert getattr(mle, name) == pytest.approx(expected[name], abs=1e-5)


@pytest.mark.parametrize("name", FITS)
def test_piecewise_ebmt3(name):
    reference = cohorts.reference("ebmt3_pwe")
    expected = reference["fits"][name]
    baseline = bms.Piecewise(clock_of(expected), cuts=expected["cuts"])
    mle = bms.Model(
        cohorts.ebmt3(), bms.Effect(EBMT3, by=BY[expected["structure"]]), baseline
    ).mle()
    assert_equals_r(mle, expected)
    at = {column: own["reference"] for column, own in reference["model"]["covariates"].items()}
    ours, theirs = mle.intensities(at=at), pd.DataFrame(expected["baseline"])
    assert_allclose(np.log(ours["estimate"]), theirs["log_rate"], atol=1e-5)
    assert_allclose(np.log(ours["upper"] / ours["estimate"]), 1.959964 * theirs["se"], atol=1e-5)
    assert_allclose(ours[["events", "exposure"]], theirs[["events", "exposure"]], atol=1e-6)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("name", FITS)
def test_cox_ebmt3(name, ties):
    expected = cohorts.reference("ebmt3_cox")["fits"][ties][name]
    effect, baseline = (
        bms.Effect(EBMT3, by=BY[expected["structure"]]),
        bms.Cox(clock_of(expected), ties),
    )
    assert_equals_r(bms.Model(cohorts.ebmt3(), effect, baseline).mle(), expected)
    null = bms.Model(cohorts.ebmt3(), baseline=baseline).mle()
    assert null.log_likelihood == pytest.approx(expected["loglik_null"], abs=1e-5)


@pytest.mark.parametrize("ties", ["efron", "breslow"])
def test_cox_with_a_time_varying_covariate(ties):
    expected = cohorts.reference("heart_timevarying")["cox"]["fits"][ties]
    assert_equals_r(bms.Model(cohorts.heart(), HEART, bms.Cox(ties=ties)).mle(), expected)


def test_piecewise_with_a_time_varying_covariate():
    expected = cohorts.reference("heart_timevarying")["pwe"]["fit"]
    baseline = bms.Piecewise(cuts=expected["cuts"])
    assert_equals_r(bms.Model(cohorts.heart(), HEART, baseline).mle(), expected)


@pytest.mark.parametrize(
    ("name", "effects", "baseline"),
    [
        ("multiplicative", ["sex"], DURATION * CALENDAR),
        ("multiplicative_no_covariates", [], CALENDAR * DURATION),
        ("additive", [], DURATION + CALENDAR),
    ],
)
def test_two_clocks(name, effects, baseline):
    expected = cohorts.reference("dmlate_two_clocks")[name]
    mle = bms.Model(cohorts.dmlate(prepared=True), effects, baseline).mle()
    assert mle.log_likelihood == pytest.approx(expected["loglik"], abs=1e-5)
    assert mle.n_parameters == expected["n_parameters"]
    cells = pd.DataFrame(expected["cells"]).fillna({"calendar_upper": 2009})
    for at, own in cells.groupby(["calendar_upper", *effects]):
        at = dict(zip(["calendar", *effects], at, strict=True))
        rates = mle.intensities([0.5, 1.5, 3.5, 6.5], clock="duration", at=at)["estimate"]
        keys = [(row.transition, "duration", row.lower + 0.5) for row in own.itertuples()]
        assert_allclose(rates[keys], own["rate"], rtol=1e-5)


@pytest.mark.parametrize("family", ["Weibull", "Gompertz"])
def test_parametric_baselines_equal_flexsurv(family):
    expected = cohorts.reference("heart_flexsurv")["fits"][family]
    data = cohorts.heart().to_unit("years")
    mle = bms.Model(data, "age + surgery + transplant", getattr(bms, family)()).mle()
    assert mle.log_likelihood == pytest.approx(expected["loglik"], abs=1e-5)
    assert mle.n_parameters == expected["n_parameters"]
    assert_allclose(mle.coefficients()["estimate"], [*expected["coefficients"].values()], atol=1e-5)
    assert_allclose(mle.coefficients()["se"], [*expected["se"].values()], atol=1e-5)
    slope = mle.baseline_parameters()["estimate"].iloc[1]
    assert slope + (family == "Weibull") == pytest.approx(expected["shape"], abs=1e-5)
    rates = mle.intensities(expected["times"], at=dict(age=2, surgery=0, transplant=1))
    assert_allclose(rates["estimate"], expected["hazard"], rtol=1e-4)
