"""Simulation-based calibration, briefly."""

from dataclasses import replace
from itertools import product

import matplotlib.pyplot as plt
import numpy as np
import pytest
from comparison.fits import cohort

import bayes_ms as bms
from bayes_ms.assess.many_fits import Recipe
from bayes_ms.assess.uniformity import RankTest

BRIEF = dict(draws=300, tune=150, chains=1)


def model():
    effect = bms.Effect("x", by="source", prior=bms.Prior("Normal", sigma=0.5))
    return bms.Model(cohort(80), effect, bms.Constant(prior=bms.Prior.rate(0.1, 1)))


def test_p_values_and_bands_are_exact():
    test, samples = RankTest(6, 4), np.array(list(product(range(4), repeat=6)))
    p = np.array([test.p_value(ranks) for ranks in samples])
    for value in np.unique(p):
        assert (p <= value + 1e-12).mean() == pytest.approx(value)
    low, high = test.band(0.1)
    counts = np.array([test.counts(ranks) for ranks in samples])
    np.testing.assert_array_equal(((low <= counts) & (counts <= high)).all(axis=1), p > 0.1)


def test_a_right_model_passes():
    result = bms.calibrate(model(), 50, **BRIEF)
    assert result.ranks.shape == (50, 3 + 2 + 1)
    assert result.ok
    assert result.table["coverage"].mean() == pytest.approx(0.9, abs=0.05)
    assert len(result.plot()) == 6
    assert len(result.plot("histogram", parameters="coefficient")) == 2
    plt.close("all")


def test_a_likelihood_that_overcounts_time_at_risk_fails(monkeypatch):
    original = Recipe.fit

    def fit(recipe):
        rows = recipe.data.rows
        times = {name: 1.4 * rows[name] for name in ("start", "stop", "entered")}
        return original(recipe, replace(recipe.data, rows=rows.assign(**times)))

    monkeypatch.setattr(Recipe, "fit", fit)
    result = bms.calibrate(model(), 25, **BRIEF)
    assert not result.ok
    assert not result.table.loc["log_baseline", "ok"].any()
    assert result.table.loc["coefficient", "ok"].all()


def test_a_failed_replication_is_reported_and_is_no_pass():
    def simulate(prior, draw, rng):
        return prior.simulate(dict(x=[-1, 1]), n=40 * bool(draw), draw=draw, random_seed=rng)

    with pytest.warns(bms.FailedFitWarning, match="1 replication failed"):
        result = bms.calibrate(model(), 4, simulate=simulate, **BRIEF)
    assert list(result.ranks.index) == [1, 2, 3]
    assert not result.ok


def test_what_cannot_be_simulated_is_refused():
    with pytest.raises(bms.ModelError, match="Cox baseline has no prior"):
        bms.calibrate(bms.Model(cohort(), "x", bms.Cox()))
    with pytest.raises(bms.ModelError, match="frailty by 'centre'"):
        bms.calibrate(bms.Model(cohort(), bms.Frailty("centre")))
