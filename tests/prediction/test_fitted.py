"""Predictions from estimates, posteriors and priors."""

import cohorts
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ms as bms

PATIENT = {"age": 70, "sex": "M"}
QUIET = dict(random_seed=1, progressbar=False)


@pytest.fixture(scope="module")
def fit():
    return bms.Model(cohorts.mgus2(), "age + sex").fit(**QUIET)


@pytest.mark.parametrize(
    ("kind", "clock", "atol"), [("markov", "time", 1e-6), ("clock_reset", "duration", 1e-4)]
)
def test_ebmt3_matches_r(kind, clock, atol):
    answers, states = cohorts.reference("ebmt3_predictions"), ["tx", "PR", "RelDeath"]
    baseline = bms.Piecewise(clock, cuts=answers["method"]["cuts"])
    mle = bms.Model(cohorts.ebmt3(), "dissub + age + drmatch + tcd", baseline).mle()
    for profile in answers["profiles"].values():
        rows = pd.DataFrame(profile["covariates"], index=states)
        for case in profile[kind]["results"]:
            s = case["s"]
            durations = [s, s - case.get("entry", 0), 0]
            p = mle.predict(rows, times=[case["t"]], state=states, start=s, duration=durations)
            assert_allclose(p.occupancy[:, 0], case["P"], atol=atol)
            assert_allclose(p.time_in_state[:, 0], case["length_of_stay"], atol=atol)


def test_draws_keep_their_places(fit):
    p = fit.predict([PATIENT, {"age": 60, "sex": "F"}], times=[120, 12])
    assert p.occupancy.dims == ("chain", "draw", "profile", "time", "state")
    assert p.occupancy.shape[:2] == fit.idata["posterior"]["coefficient"].shape[:2]
    few = fit.predict(PATIENT, times=[120, 12], draws=40).occupancy
    assert few.shape[:2] == (4, 10)
    assert_allclose(few[:, :, 0], p.occupancy.sel(draw=few["draw"], profile=0), atol=1e-12)
    table = p.summary(level=0.8).loc[(0, 120, "Death")]
    draws = p.occupancy.sel(profile=0, time=120, state="Death")
    assert list(p.summary().loc[0, 12].index) == ["MGUS", "PCM", "Death"]
    assert_allclose(table[["lower", "upper"]], np.quantile(draws, [0.1, 0.9]))


def test_batches_of_any_size_give_one_answer(monkeypatch):
    prior = bms.Model(cohorts.mgus2(), "age", bms.Piecewise("duration")).prior(12, random_seed=1)
    people = {"age": [50, 60, 70, 80]}
    whole = prior.predict(people, [60, 120]).occupancy
    for module in ("engine", "solvers"):
        monkeypatch.setattr(f"bayes_ms.predict.{module}.BATCH_FLOATS", 20_000)
    assert_allclose(prior.predict(people, [60, 120]).occupancy, whole, atol=1e-4)


def test_a_cox_model_without_covariates_gives_the_exponential_of_nelson_aalen():
    data, times = cohorts.mgus2(competing=True), [12, 60, 120]
    p = bms.Model(data, baseline=bms.Cox("time", ties="breslow")).mle().predict(times=times)
    hazard = bms.nelson_aalen(data, times).cumulative_hazard.sum("transition")
    assert_allclose(p.occupancy.sel(state="MGUS")[0], np.exp(-hazard), atol=2e-3)


@pytest.mark.parametrize(
    ("effects", "baseline"),
    [
        ("age", bms.Cox("duration")),
        ("age", bms.Weibull("duration")),
        ("age", bms.Piecewise("time", pieces=3, strata="sex")),
        (["age", bms.Effect("state_entry", on=["PCM->Death"])], bms.Cox("time")),
        (bms.Effect("age", varying=bms.Linear("time")), bms.Spline("duration", df=3)),
    ],
)
def test_the_solver_agrees_with_simulation_for_every_kind_of_model(effects, baseline):
    mle = bms.Model(cohorts.mgus2(prepared=True), effects, baseline).mle()
    data = mle.simulate(PATIENT, n=10_000, censor=150, random_seed=1)
    estimate = bms.aalen_johansen(data, [30, 140]).dataset
    solved = mle.predict(PATIENT, [30, 140]).occupancy[0]
    assert (np.abs(estimate["occupancy"] - solved) < 4 * estimate["occupancy_se"]).all()


def test_a_declared_clock_is_read_from_new_data():
    data = cohorts.dmlate(prepared=True)
    baseline = bms.Piecewise("calendar", cuts=[2003])
    mle = bms.Model(data, baseline=baseline).mle()
    table = mle.intensities(times=[2000, 2005])["estimate"].xs("Insulin->Dead").to_numpy()
    p = mle.predict({"dodm": 2001}, times=5, state="Insulin")
    assert_allclose(p.exit_risk.sel(transition="Insulin->Dead"), -np.expm1(-table @ [2, 3]))
    with pytest.raises(bms.ModelError, match="'calendar' ends at 2010, but 2013"):
        mle.predict({"dodm": 2008}, times=5)


def test_beyond_the_data(fit):
    with pytest.raises(bms.ModelError, match="ends at 424 months, but 500 .*extrapolate=True"):
        fit.predict(PATIENT, times=[12, 500])
    p = fit.predict(PATIENT, times=[12, 500], extrapolate=True, draws=8)
    assert p.occupancy["extrapolated"].to_numpy().tolist() == [False, True]
    assert p.summary()["extrapolated"].tolist() == [False] * 3 + [True] * 3
    assert "Extrapolated" in repr(p)


def test_new_data():
    mle = bms.Model(cohorts.mgus2(), bms.Effect("cr(age, df=3) + sex", by="source")).mle()
    batch = pd.DataFrame({"age": [50, 70, 85], "sex": ["F", "M", "M"]}, index=list("xyz"))
    alone = mle.predict(batch.loc["y"], times=60).occupancy[0]
    assert_allclose(mle.predict(batch, times=60).occupancy.sel(profile="y"), alone, atol=1e-13)
    with pytest.raises(bms.DataError, match="no level 'X'.*Known: 'F', 'M'"):
        mle.predict({"age": 60, "sex": "X"}, times=60)


def test_standardising_averages_the_subjects_own_predictions(fit):
    s = fit.standardise(times=[120], at={"sex": ["F", "M"]}, draws=8)
    men = fit.predict(cohorts.frame("mgus2").assign(sex="M"), [120], draws=8)
    assert_allclose(s.time_in_state.sel(scenario="sex=M"), men.time_in_state.mean("profile"))
    assert (s.difference("M", "F").occupancy.sel(state="Death") > 0).all()


def test_a_posterior_study_is_simulated_under_the_chosen_draw(fit):
    solved = fit.predict(PATIENT, 100).occupancy.sel(state="Death").to_numpy().ravel()
    for draw in (int(solved.argmin()), int(solved.argmax())):
        data = fit.simulate(PATIENT, n=20_000, censor=101, draw=draw, random_seed=2)
        assert abs(bms.aalen_johansen(data, 100).occupancy[0, 2] - solved[draw]) < 0.012


def test_the_prior_predicts_more_widely_than_the_posterior(fit):
    prior = fit.model.prior(200, random_seed=1)
    before, after = (r.predict(PATIENT, 60).summary().loc[(0, 60, "Death")] for r in (prior, fit))
    assert before["lower"] < after["lower"] < after["upper"] < before["upper"]
    assert prior.simulate(random_seed=1).n_subjects == 1384


@pytest.mark.parametrize(
    ("clock", "kind"), [("time", bms.Piecewise), ("time", bms.Cox), ("duration", bms.Cox)]
)
def test_intervals_cover(clock, kind):
    """Half of the 50% intervals, and most of the 90% ones. benchmarks/ has a longer study."""
    falling = bms.Steps(clock, cuts=[1], rates=[0.6, 0.3])
    truth = bms.Process({"a->b": 0.4, "a->c": 0.15, "b->c": falling}, hazard_ratios={"x": 0.6})
    ranks, true = [], truth.predict({"x": 1}, [1, 3]).occupancy
    for seed in range(20):
        data = truth.simulate(
            {"x": [0, 1]}, n=300, censor=lambda rng, n: rng.uniform(2, 6, n), random_seed=seed
        )
        fit = bms.Model(data, "x", kind(clock)).fit(random_seed=seed, progressbar=False)
        draws = fit.predict({"x": 1}, [1, 3], draws=200, tolerance=1e-3).occupancy
        ranks.append((draws < true).mean(["chain", "draw"]))
    distance = np.abs(np.array(ranks) - 0.5)
    assert 0.35 < (distance < 0.25).mean() < 0.65
    assert 0.8 < (distance < 0.45).mean() < 0.98


def test_a_markov_cox_prediction_steps_at_the_events():
    df = pd.DataFrame(dict(end=[1, 2, 2, 5, 6], died=[1, 1, 0, 1, 0]))
    data = bms.Histories.from_wide(
        df, bms.StateGraph(["a->b"]), initial="a", events={"b": ("end", "died")}
    )
    alive = bms.Model(data, baseline=bms.Cox()).mle().predict(times=[0.99, 1, 4.9, 5]).occupancy
    assert_allclose(alive[0, :, 0], np.exp(-np.cumsum([0, 1 / 5, 1 / 4, 1 / 2])), rtol=1e-7)
