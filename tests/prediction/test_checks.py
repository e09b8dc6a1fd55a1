"""Checks and scores: against R, against sums made by hand, and on models known to be wrong."""

import cohorts
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayes_ms as bms
from bayes_ms.assess.scores import Outcomes, score
from bayes_ms.numerics.censoring import Censoring
from bayes_ms.predict.engine import Options

TRUTH = bms.Process(
    {"$a->_b": bms.Steps("time", cuts=[1], rates=[0.8, 0.2]), "$a-><c>": 0.1, "_b-><c>": 0.3},
    hazard_ratios={"x": {"$a->_b": 0.4, "$a-><c>": 2}},
)


@pytest.fixture(scope="module")
def data():
    return TRUTH.simulate(
        {"x": [0, 1]}, n=2000, censor=lambda rng, n: rng.uniform(1, 6, n), random_seed=1
    )


@pytest.fixture(scope="module")
def right(data):
    return bms.Model(data, "x", bms.Piecewise("time", cuts=[1])).mle()


@pytest.fixture(scope="module")
def wrong(data):
    return bms.Model(data, baseline=bms.Constant()).mle()


def test_scores_match_riskregression():
    answers = cohorts.reference("mgus2_scores")
    process = bms.Process(
        answers["model"]["rates"], hazard_ratios=answers["model"]["hazard_ratios"]
    )
    data, rest = (
        cohorts.mgus2(competing=True),
        dict(draws=None, extrapolate=False, options=Options()),
    )
    table = score(process._intensities(), data, answers["times"], start=0, bins=1, **rest).summary()
    for state, expected in answers["scores"].items():
        for name, values in expected.items():
            assert_allclose(table.xs(state, level="state")[name], values, atol=1e-9)
    assert_allclose(
        table["observed"], bms.aalen_johansen(data, answers["times"]).occupancy.data.ravel()
    )


def test_outcomes_at_a_landmark_end_at_a_gap():
    rows = [(1, 0, 2, "a", "b"), (1, 2, 3, "b", "c"), (2, 0, 2.5, "a", None), (2, 3, 9, "a", None)]
    rows += [(3, 0, 4, "a", "b"), (3, 4, 8, "b", None), (4, 2, 9, "a", None), (5, 0, 1, "a", "c")]
    table = pd.DataFrame(rows, columns=["id", "start", "stop", "from", "to"])
    outcomes = Outcomes.at(
        bms.Histories.from_intervals(table, bms.StateGraph.illness_death(*"abc")), 1
    )
    assert outcomes.states(4).tolist() == [2, 0, 1]
    assert_allclose(outcomes.weights(4), [1, 0, 2])  # only the third was in "a" with the second


def test_the_true_model_scores_better_and_is_calibrated(right, wrong):
    new = TRUTH.simulate({"x": [0, 1]}, n=4000, censor=3, random_seed=2)
    good, bad = (result.score(new, [1, 3]) for result in (right, wrong))
    assert good.summary()["brier"].sum() < bad.summary()["brier"].sum()
    assert (bad.summary()["auc"] == 0.5).all()
    assert_allclose(good.calibration["predicted"], good.calibration["observed"], atol=0.05)
    later = right.score(new, [3], start=1.5)
    assert later.n_left_out == 4000 - later.n_subjects > 0
    assert later.summary().loc[(3, "$a"), "auc"] > 0.8
    with pytest.raises(bms.ModelError, match="ends at 3, but a score at 4"):
        right.score(new, [4])
    with pytest.raises(bms.DataError, match="Read them on its graph"):
        right.score(cohorts.mgus2(), [4])


@pytest.mark.parametrize("method", ["check_occupancy", "check_hazards"])
def test_bands_hold_the_data_only_under_the_right_model(right, wrong, method):
    good, bad = (
        getattr(result, method)([0.5, 1, 2, 4], by="x", replicates=60, random_seed=1).summary()
        for result in (right, wrong)
    )
    assert good["outside"].mean() < 0.1
    assert bad["outside"].mean() > 0.5


def test_a_repeat_keeps_entries_censoring_and_covariate_paths():
    data = cohorts.heart()
    repeat = bms.Model(data, "transplant + age").mle().simulate(random_seed=1).to_intervals()
    seen = data.to_intervals()
    operated = seen[seen["transplant"] == 1].set_index("id")["start"]
    assert (repeat["transplant"] == (repeat["start"] >= repeat["id"].map(operated))).all()
    last = seen.groupby("id").tail(1).set_index("id")
    alive = last.index[last["to"].isna()]
    assert (repeat.groupby("id")["stop"].max()[alive] <= last["stop"][alive]).all()


def test_censoring_times_are_drawn_given_that_they_are_later():
    censoring = Censoring.of(np.zeros(4), np.array([1.0, 2, 2, 3]), np.array([1, 0, 1, 1], bool))
    assert_allclose(censoring.remaining, [1, 3 / 4, 3 / 8, 0])
    drawn = censoring.draw(np.full(4000, 1.5), 3, np.random.default_rng(1))
    assert set(drawn) == {2, 3}
    assert abs((drawn == 2).mean() - 0.5) < 0.03


def test_expected_events_are_rate_times_exposure(data, right, wrong):
    table = wrong.check_events([1], by="x").summary()
    rates = data.summary()["rate"]
    assert_allclose(table["expected"], table["exposure"].mul(rates, level="transition"), rtol=1e-6)
    totals = table.groupby("transition", sort=False)[["observed", "exposure"]].sum()
    assert_allclose(totals, data.summary()[["events", "exposure"]])
    assert (table["observed"] > table["upper"]).any()
    assert_allclose(right.check_events([1]).summary()["ratio"], 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("effects", "baseline"),
    [
        ("x", bms.Weibull("duration")),
        (bms.Effect("x", varying=bms.Linear("time")), bms.Gompertz("duration")),
    ],
)
def test_expected_events_add_up_to_the_observed_at_the_maximum(data, effects, baseline):
    check = bms.Model(data, effects, baseline).mle().check_events(3, clock="duration")
    totals = check.summary().groupby("transition")[["observed", "expected"]].sum()
    assert_allclose(totals["expected"], totals["observed"], rtol=1e-4)


def test_sharing_puts_the_two_estimates_side_by_side(data, right):
    shared = right.model.replace(effects=bms.Effect("x", by="source")).mle()
    table = shared.check_sharing().summary()["estimate"]
    assert_allclose(
        table["x", "$a", "$a: all exits"], shared.hazard_ratios()["estimate"]["x", "$a"]
    )
    assert table["x", "$a", "$a->_b"] < 0.5 < 1.5 < table["x", "$a", "$a-><c>"]
    assert_allclose(right.check_sharing("x").summary()["estimate"], table)


def test_plots_draw_their_numbers_and_keep_text_literal(data, right):
    p = right.predict({"x": [0, 1]})
    axes = p.plot()
    assert_allclose(axes[1].lines[1].get_ydata(), p.occupancy[1, :, 1])
    assert axes[0].get_title() == r"\$a"
    assert "&lt;c&gt;" in p._repr_html_()
    plots = {
        "stacked": (p.plot(kind="stacked"), 2),
        "exits": (p.plot("exit_risk"), 2),
        "ratio": (p.ratio().plot("time_in_state", states=["_b"]), 1),
        "estimate": (bms.nelson_aalen(data, by="x").plot(), 3),
        "check": (right.check_occupancy(replicates=5).plot(), 3),
        "events": (right.check_events(by="x").plot(), 3),
        "sharing": (right.check_sharing().plot(), 1),
        "calibration": (right.score(data, [1, 2]).plot(), 3),
    }
    for own, panels in plots.values():
        own[0].figure.canvas.draw()
        assert len(own) == panels


def test_scores_allow_for_censoring_that_differs_by_state():
    data = cohorts.ebmt4()
    observed = bms.Model(data).mle().score(data, [5]).summary()["observed"]
    expected = bms.aalen_johansen(data, [5]).summary()["estimate"]
    # They order simultaneous events differently. One censoring curve for all is off by 0.027.
    assert_allclose(observed, expected, atol=1e-4)


def test_default_times_follow_the_events():
    data = cohorts.ebmt4()
    peak = bms.aalen_johansen(data, np.linspace(0, 0.2, 200)).occupancy.sel(state="AE").max()
    assert bms.aalen_johansen(data).occupancy.sel(state="AE").max() > 0.98 * peak


def test_the_sharing_check_keeps_each_terms_prior():
    effect = bms.Effect("age", by="source", prior={"age": bms.Prior("Normal", sigma=1e-5)})
    check = bms.Model(cohorts.mgus2(), effect).fit(random_seed=1).check_sharing(random_seed=1)
    assert_allclose(check.separate.hazard_ratios()["estimate"], 1, atol=1e-4)
