"""Power-scaling, refits under other priors, and their plots."""

import arviz_stats as az
import matplotlib.pyplot as plt
import numpy as np
import pytest
from comparison.fits import cohort, made_up, plain_fit
from scipy import optimize, stats

import bayes_ms as bms
from bayes_ms.backend import compiled

pytestmark = pytest.mark.filterwarnings("ignore:DataTree.ds is deprecated")


def normal(sigma, mu=0):
    return bms.Prior("Normal", mu=mu, sigma=sigma)


def test_log_priors_are_those_stated_at_the_top():
    effect = bms.Effect("x", by="pooled", prior=normal(2, 1))
    fit = made_up(bms.Model(cohort(), [effect, bms.Frailty()]))
    densities, posterior = fit.to_arviz()["log_prior"], fit.idata["posterior"]
    assert set(densities.data_vars) == {
        *("baseline_level", "baseline_smoothing", "frailty_sd"),
        *("pooled_common", "spread_between_sources", "spread_within_source"),
    }
    expected = stats.norm.logpdf(posterior["pooled_common"], 1, 2)
    np.testing.assert_allclose(densities["pooled_common"], expected)


def test_power_scaling_is_that_of_arviz_and_finds_a_conflict():
    effects = [bms.Effect("x", by="all", prior=normal(0.05, -0.5)), bms.Effect("z", by="all")]
    fit = bms.Model(cohort(), effects, bms.Constant()).fit(random_seed=1)
    ours, tree = fit.power_scale(), fit.to_arviz()
    for group in ("prior", "likelihood"):
        theirs = az.psense(tree, var_names="coefficient", group=group)["coefficient"]
        np.testing.assert_allclose(ours[group], theirs, rtol=1e-6)
    assert ours.loc[("x", "all"), "diagnosis"] == "informative prior; possible conflict"
    assert fit.power_scale(priors="baseline_level")["prior"].max() < 0.05
    with pytest.raises(bms.ModelError, match="no top-level prior 'slope'"):
        fit.power_scale(priors="slope")


def test_any_reported_quantity_can_be_scaled():
    fit, profile = plain_fit(), dict(x=1, z=2)
    contrast = fit.contrast_draws("x", "well->ill", "ill->dead")
    occupancy = fit.predict(profile, [0, 1]).occupancy
    result = fit.power_scale(dict(contrast=contrast, risk=occupancy))
    expected = fit.contrast("x", "well->ill", "ill->dead")["estimate"].iloc[0]
    assert result["estimate"].iloc[0] == pytest.approx(expected)
    assert (result["likelihood"] > 0.03).tolist() == [True] + [False] * 3 + [True] * 3
    assert (result["prior"] < 0.05).all()
    ratios = np.exp(fit.log_ratio_draws(delta=2).mean(("chain", "draw"))).to_series()
    assert ratios.to_dict() == pytest.approx(fit.hazard_ratios(delta=2)["estimate"].to_dict())
    with pytest.raises(bms.ModelError, match="without draws="):
        fit.power_scale(fit.predict(profile, [1], draws=50).occupancy)


def test_prior_beside_posterior():
    fit = plain_fit()
    result = fit.prior_and_posterior("x | well->ill")
    sigma = fit.model.freeze().effects[0].prior["x", "well->ill"].parameters["sigma"]
    assert result["prior_se"].item() == pytest.approx(sigma, rel=0.05)
    assert result["se"].item() == pytest.approx(fit.coefficients()["se"].iloc[0])
    assert len(fit.plot_prior_and_posterior("log_baseline")) == 3
    plt.close("all")


def test_a_grid_tips_where_the_normal_approximation_says_and_compiles_nothing():
    model = bms.Model(cohort(), bms.Effect("x", on=["well->ill"]), bms.Constant())
    fit, (estimate, se) = model.fit(random_seed=1), model.mle().coefficients().iloc[0, :2]
    compilations = compiled._compile.cache_info().misses

    def lower(mu):
        precision = 1 / se**2 + 1 / 0.1**2
        return (estimate / se**2 + mu / 0.1**2) / precision - 1.96 / np.sqrt(precision)

    study = bms.sensitivity(fit, {mu: normal(0.1, mu) for mu in (-0.2, -1.0, -0.6)}, term="x")
    assert compiled._compile.cache_info().misses == compilations
    tip = study.tipping.query("after == 'above'")
    assert tip["at"].item() == pytest.approx(optimize.brentq(lower, -2, 0), abs=0.04)
    assert len(study.plot()) == 1
    plt.close("all")


def test_named_alternatives_change_only_what_they_name():
    fit, cuts = plain_fit(), bms.Piecewise(cuts=[1], smooth=False)
    study = bms.sensitivity(fit, {"$sceptical": normal(0.01), "cuts": cuts}, term="x")
    assert set(study.table.index.get_level_values("term")) == {"x"}
    assert set(study.table.loc["$sceptical", "conclusion"]) == {"unclear"}
    assert set(study.tipping["to"]) == {"$sceptical"}
    other = [own.coefficients().loc["z", "se"] for own in (fit, study.fits["$sceptical"])]
    np.testing.assert_allclose(*other, rtol=0.1)
    assert "Priors: those of coefficient [x | well->ill]" in study.notes[0]
    assert "Baselines" in study.notes[1]
    study.plot()[0].figure.canvas.draw()
    bms.compare(study.fits).plot()[0].figure.canvas.draw()
    plt.close("all")


def test_other_quantities():
    def run(quantity, **options):
        return bms.sensitivity(plain_fit(), dict(tight=normal(0.01)), quantity=quantity, **options)

    study = run(lambda fit: fit.contrast("x", "well->ill", "ill->dead"))
    assert list(study.table["null"]) == [0, 1, 0, 1]
    assert list(study.table["conclusion"]) == ["above", "above", "unclear", "unclear"]
    study = run(lambda fit: fit.predict(dict(x=2, z=2), [1]).summary(), null=0.35)
    assert list(study.table.xs("well", level="state")["conclusion"]) == ["below", "above"]


@pytest.mark.parametrize(
    ("alternatives", "options", "message"),
    [
        ([normal(1)], {}, "dict of alternatives"),
        (dict(a=0.5), {}, "alternative 'a': A prior is"),
        (dict(a=normal(1)), dict(term="age"), "no term 'age'"),
        (dict(a=normal(1)), dict(drows=5), "Did you mean 'draws'"),
        (dict(a=normal(1)), dict(executor=4), "concurrent.futures.Executor"),
        (dict(a=normal(1)), dict(quantity=lambda fit: 1), "must return a data frame"),
        (dict(a=bms.Horseshoe()), dict(term="x"), "whole effect"),
    ],
)
def test_bad_requests_are_named(alternatives, options, message):
    with pytest.raises(bms.ModelError, match=message):
        bms.sensitivity(plain_fit(), alternatives, **options)
