"""Subjects' log-likelihoods, and LOO, WAIC and K-fold from them."""

import json
from pathlib import Path

import arviz_stats as az
import numpy as np
import pytest
from comparison.fits import GRAPH, cohort, exponential_fit, made_up, plain_fit, read, table
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import bayes_ms as bms
from bayes_ms.assess import subject_likelihood
from bayes_ms.assess.frailty_integrals import log_frailty_factor
from bayes_ms.assess.many_fits import seeds

pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")


def matrix(fit):
    return fit.to_arviz()["log_likelihood"]["history"].stack(s=("chain", "draw")).T


def by_hand(fit, df, draw):
    """Events, and expected events, of a model with constant baselines and no covariates."""
    rates = np.exp(fit._flat("log_baseline")[draw])
    well, was_ill, died = df["ill"].fillna(df["end"]), df["ill"].notna(), df["dead"].notna()
    events = np.c_[was_ill, died & ~was_ill, died & was_ill].astype(float)
    return events, np.c_[well, well, df["end"] - well] * rates, events @ np.log(rates)


def test_blocks_of_any_size_add_up_to_the_likelihood(monkeypatch):
    effects = [bms.Effect("x", varying=bms.Spline(df=4)), bms.Effect("arm", on=["ill->dead"])]
    fit = made_up(bms.Model(cohort(40), [*effects, bms.Frailty("centre")]), draws=3)
    whole = matrix(fit)
    monkeypatch.setattr(subject_likelihood, "BLOCK_FLOATS", 1)
    np.testing.assert_allclose(matrix(fit), whole, atol=1e-5)
    total = subject_likelihood.total_log_likelihood(fit)
    np.testing.assert_allclose(whole.sum("subject"), total, rtol=1e-10)


@pytest.mark.parametrize(
    "frailties",
    [
        [bms.Frailty()],
        [bms.Frailty(by="source")],
        [bms.Frailty(by="transition")],
        [bms.Frailty(by="transition", correlated=False)],
        [bms.Frailty(on=["well->ill"]), bms.Frailty("centre")],
    ],
)
def test_frailties_are_integrated_out_as_on_a_fine_grid(frailties):
    df = table(12)
    fit = made_up(bms.Model(read(df), frailties, bms.Constant()), draws=2)
    events, expected, terms = by_hand(fit, df, 1)
    root = fit._layout.frailties.by_transition(fit._frailty_root)[1]
    if len(frailties) > 1:
        known = fit.idata["posterior"]["frailty"][0, 1].to_series()
        shift = known[[f"centre = {c} | all" for c in df["centre"]]].to_numpy()
        root, terms = root[:, :1], terms + shift * events.sum(axis=1)
        expected = expected * np.exp(shift)[:, None]
    axis = np.linspace(-7, 7, 57)
    z = np.array(np.meshgrid(*[axis] * root.shape[1])).reshape(root.shape[1], -1)
    weights = (stats.norm.logpdf(z) + np.log(0.25)).sum(axis=0)
    exact = terms + special.logsumexp(events @ root @ z - expected @ np.exp(root @ z) + weights, 1)
    np.testing.assert_allclose(matrix(fit)[1].sel(subject=df["id"].to_numpy()), exact, atol=5e-4)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.integers(0, 300), st.floats(-8, 6), st.floats(0.01, 2))
def test_one_frailty_is_integrated_for_any_counts(events, log_expected, sd):
    z = np.linspace(-30, 12 + 20 / sd, 400_001)
    logs = events * sd * z - np.exp(log_expected + sd * z) + stats.norm.logpdf(z)
    arrays = np.array([[events]]), np.exp([[[log_expected]]]), np.array([[[sd]]])
    exact = special.logsumexp(logs) + np.log(z[1] - z[0])
    assert log_frailty_factor(*arrays).item() == pytest.approx(exact, abs=1e-4)


def test_too_many_dependent_frailties_are_refused():
    with pytest.raises(bms.ModelError, match="past the limit of 5"):
        log_frailty_factor(np.ones((1, 6)), np.ones((1, 1, 6)), np.tri(6)[None])


def test_loo_and_waic_agree_with_r_and_with_the_closed_form():
    fit, exact = exponential_fit()
    r = json.loads((Path(__file__).parent / "r_loo.json").read_text())
    waic, loo = fit.waic(), fit.loo()
    np.testing.assert_allclose(waic.elpd_i, r["elpd_waic"], atol=1e-9)
    assert waic.p == pytest.approx(r["p_waic"])
    np.testing.assert_allclose(loo.elpd_i, r["elpd_loo"], atol=1e-4)
    np.testing.assert_allclose(loo.elpd_i, exact, atol=5e-3)


def test_psis_agrees_with_exact_refits_on_a_small_cohort():
    prior = bms.Prior("Normal", sigma=0.5)
    model = bms.Model(cohort(30), bms.Effect("x", by="all", prior=prior), bms.Constant())
    fit = model.fit(random_seed=1)
    smoothed, exact = fit.loo(), fit.kfold(30, draws=500)
    assert smoothed.p > 3
    assert smoothed.elpd == pytest.approx(exact.elpd, abs=0.4)
    np.testing.assert_allclose(smoothed.elpd_i, exact.elpd_i, atol=0.15)
    np.testing.assert_allclose(smoothed.transitions.sum(), exact.transitions.sum(), atol=0.4)


def test_a_high_pareto_k_is_named_and_refitted_exactly():
    fit, exact = exponential_fit(outlier=40)
    with pytest.warns(bms.ConvergenceWarning, match=r"1 subject \(39\)"):
        rough = fit.loo()
    result = fit.loo(refit=True, draws=4000)
    assert rough.flagged == [39]
    assert not result.flagged
    assert result.subjects["refitted"].sum() == 1
    assert abs(rough.elpd - exact.sum()) > 1 > abs(result.elpd - exact.sum())
    without = fit.model.replace(data=fit.model.data.subset(range(39)))
    rates = without.fit(4000, random_seed=seeds(0, 1)[0])._flat("baseline_rate")
    held_out = np.log(np.mean(rates * np.exp(-40 * rates)))
    assert result.subjects.loc[39, "elpd"] == pytest.approx(held_out)
    with pytest.raises(bms.ModelError, match="not in the data: 99"):
        fit.loo(refit=[99])


def test_arviz_gives_the_same_loo():
    fit = plain_fit()
    theirs = az.loo(fit.to_arviz(), pointwise=True)
    np.testing.assert_allclose(fit.loo().elpd_i, theirs.elpd_i, atol=1e-3)
    assert fit.loo().se == pytest.approx(theirs.se, rel=1e-3)


def test_loo_prefers_the_true_sharing_and_says_where():
    data = cohort(1500)
    fits = {
        by: bms.Model(data, bms.Effect("x", by=by), bms.Constant()).fit(500, random_seed=1)
        for by in ("all", "source", "transition")
    }
    result = bms.compare(fits)
    assert list(result.index) == ["source", "transition", "all"]
    parts = result.by_transition.loc["all", "elpd_diff"]
    assert parts.idxmin() == "ill->dead"
    assert parts.sum() == pytest.approx(result.loc["all", "elpd_diff"])
    assert abs(parts["between transitions"]) < 0.5
    assert result.loc["all", "elpd"] == pytest.approx(fits["all"].loo().elpd)
    assert "x from shared to by source" in repr(result)
    assert list(bms.compare(fits, "waic").index) == list(result.index)


def test_loo_prefers_the_true_clock():
    def fit(clock):
        pieces = bms.Piecewise(clock, cuts=[0.5, 1, 1.5], smooth=False)
        return bms.Model(cohort(shape=2.5), "x", pieces).fit(random_seed=1)

    result = bms.compare({clock: fit(clock) for clock in ("time", "duration")})
    assert result.loc["time", "elpd_diff"] < -3 * result.loc["time", "dse"]
    assert result.by_transition["elpd_diff"].idxmin() == ("time", "ill->dead")


def test_subjects_and_transitions_are_matched_by_name():
    graph = bms.StateGraph(GRAPH.transitions[::-1])
    other = bms.Model(read(table().iloc[::-1], graph), "x + z", bms.Constant()).fit(random_seed=2)
    result = bms.compare(dict(a=plain_fit(), b=other))
    assert result["dse"].max() < 0.1
    assert result.by_transition["dse"].max() < 0.1
    assert result.notes == ["From 'a' to 'b'. Nothing differs."]


def test_kfold_leaves_out_whole_clusters_and_must_share_its_folds():
    fit = plain_fit()
    by_centre, by_subject = fit.kfold(3, by="centre"), fit.kfold(2)
    centres = table().set_index("id")["centre"]
    assert (by_centre.subjects["fold"].groupby(centres).nunique() == 1).all()
    assert by_centre.elpd == pytest.approx(fit.loo().elpd, abs=10)
    with pytest.raises(bms.ModelError, match="folds differ"):
        bms.compare(dict(a=by_centre, b=by_subject))
    with pytest.raises(bms.ModelError, match="in one way"):
        bms.compare(dict(a=by_centre, b=fit))
    with pytest.raises(bms.ModelError, match="from 2 to 6"):
        fit.kfold(7, by="centre")


def test_a_cluster_that_the_fit_never_saw_gets_a_new_frailty():
    df = table(60)
    seen, data = df["centre"] > 0, read(df)
    model = bms.Model(data.subset(df["id"][seen]), bms.Frailty("centre"), bms.Constant())
    fit = made_up(model, draws=2000)
    (block,) = subject_likelihood.log_likelihood_blocks(fit, data, df["id"][~seen])
    each = made_up(model.replace(effects=bms.Frailty()), draws=2000)
    for name in ("log_baseline", "frailty_sd"):
        each.idata["posterior"][name].data[...] = fit.idata["posterior"][name].data
    (exact,) = subject_likelihood.log_likelihood_blocks(each, data, df["id"][~seen])
    means = [np.exp(own.whole).mean(axis=0) for own in (block, exact)]
    np.testing.assert_allclose(*means, rtol=0.1)


@pytest.mark.parametrize("method", ["loo", "waic", "kfold"])
def test_a_cox_baseline_is_refused_with_the_reason(method):
    with pytest.raises(bms.ModelError, match="partial likelihood ties a subject"):
        getattr(made_up(bms.Model(cohort(), "x", bms.Cox())), method)()


def test_sharing_is_compared_in_one_call():
    result = bms.compare_sharing(bms.Model(cohort(), "z + x", bms.Constant()), "x")
    assert set(result.index[:3]) == {"source", "transition", "pooled"}
    assert set(result.index[3:]) == {"absent", "shared"}
    assert list(result.fits["source"].hazard_ratios().loc["x"].index) == ["well", "ill"]
