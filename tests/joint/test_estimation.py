"""Joint models against JMbayes2, nlme and known truth."""

from functools import cache

import cohorts
import numpy as np
import pytest
from joint_cohorts import FORMULA, bilirubin, pbc, pbc_fit, rising, simulated
from numpy.testing import assert_allclose

import bayes_ms as bms
from bayes_ms.backend.optimise import LinearModel

# JMbayes2 0.6-5: posterior means and SDs from 4 chains of 28,000 iterations, with age per year.
JMBAYES2_EVENTS = [
    (-0.0739, 0.0321),
    (0.0637, 0.0094),
    (-0.305, 0.391),
    (-0.021, 0.182),
    (1.156, 0.212),
    (1.374, 0.105),
]
JMBAYES2_MARKER = [
    (0.490, 0.058),
    (0.189, 0.013),
    (0.347, 0.007),
    (1.008, 0.092),
    (0.0339, 0.0045),
    (0.0775, 0.0155),
]


def test_pbcseq_agrees_with_jmbayes2():
    *fixed, first, second, correlation = pbc_fit().marker_parameters()["estimate"]
    ours = [
        *pbc_fit().coefficients()["estimate"],
        *fixed,
        first**2,
        second**2,
        first * second * correlation,
    ]
    mean, sd = np.transpose(JMBAYES2_EVENTS + JMBAYES2_MARKER)
    assert (np.abs(ours - mean) < sd / 2).all()


def test_without_an_association_the_marker_agrees_with_nlme():
    lme = cohorts.reference("pbcseq_lme")
    model = bms.Model(pbc(), bms.Effect(bilirubin().value, prior=bms.Prior("Normal", sigma=1e-6)))
    beta, se = np.transpose([(own["estimate"], own["se"]) for own in lme["fixed"]])
    theta = np.r_[np.zeros(model.design.layout.n_theta - 2), beta]
    scales = np.r_[lme["sigma"], np.linalg.cholesky(lme["D"])[np.tril_indices(2)]]
    assert model.design.markers.log_likelihood(theta, scales).sum() == pytest.approx(
        lme["loglik"], abs=1e-5
    )
    fit = model.fit(random_seed=1)
    table = fit.marker_parameters()
    assert (
        abs(table["estimate"][:5] - [*beta, lme["sigma"], *np.sqrt(np.diag(lme["D"]))])
        < table["se"][:5] / 3
    ).all()
    assert_allclose(table["se"][:2], se, rtol=0.1)
    for own in lme["random_effects_first_subjects"]:
        line = beta[0] + own["b0"] + (beta[1] + own["b1"]) * np.array([0, 1])
        assert_allclose(fit.trajectory([0, 1], subject=own["id"])["estimate"], line, atol=0.02)


def test_the_gradient_equals_differences():
    albumin = bilirubin(formula="albumin ~ cr(day, df=3) * trt + sex + (1 | id)")
    effects = [
        "age",
        bms.Effect(bilirubin().value, varying=bms.Spline(df=4)),
        bilirubin().slope,
        albumin.area,
    ]
    linear, rng = LinearModel(bms.Model(pbc(), effects).design), np.random.default_rng(0)
    n = linear.design.layout.n_theta + 8
    noise = rng.normal(size=len(linear.held)) * np.where(np.arange(len(linear.held)) < n, 0.02, 1)
    theta, function = (
        linear.matrix @ linear.start + linear.held + noise,
        linear.likelihood.value_and_gradient,
    )
    steps = 1e-6 * np.eye(len(theta))[chosen := [*range(n + 2), 500, -1]]
    differences = [(function(theta + h)[0] - function(theta - h)[0]) / 2e-6 for h in steps]
    assert_allclose(function(theta)[1][chosen], differences, rtol=1e-5, atol=1e-5)


def test_refining_the_quadrature_changes_nothing_that_is_reported():
    fit = pbc_fit()
    posterior, design = fit.idata["posterior"], fit.model.design
    thetas = np.hstack(
        [fit._theta.values.T, fit._marker_scales, posterior["marker_z"].values.reshape(4000, -1)]
    )[::4]
    used, finer = (LinearModel(design, r).likelihood for r in (fit._linear.refinement, 8))
    weights = np.exp(
        [finer.value_and_gradient(own)[0] - used.value_and_gradient(own)[0] for own in thetas]
    )
    reported = thetas[:, : design.layout.n_theta + 4]
    moved = np.average(reported, axis=0, weights=weights) - reported.mean(axis=0)
    assert (np.abs(moved) < 0.01 * reported.std(axis=0)).all()


@cache
def rising_and_flat():
    intensities = {
        "alive->a": lambda t, u, x: 0.06 * np.exp((0.1 + 0.3 * t) * (rising(t, x) - 0.5)),
        "alive->b": lambda t, u, x: 0.06 * np.exp(0.7 * rising(t, x)),
    }
    return simulated(intensities, 900, seed=1)


def test_bands_cover_a_rising_association_and_a_flat_one_wherever_the_markers_zero_lies():
    (data, visits), times, tables = rising_and_flat(), np.array([0.5, 1.5, 2.5, 3.5]), []
    for shift in (0, 100):
        marker = bms.Marker(FORMULA, visits.assign(y=visits["y"] + shift))
        fit = bms.Model(data, ["trt", bms.Effect(marker.value, varying=bms.Spline("time"))]).fit(
            random_seed=1
        )
        tables.append(fit.hazard_ratios(times=times, delta={"y": 2}).loc["y"])
    table, truth = tables[0], np.exp(2 * np.r_[0.1 + 0.3 * times, [0.7] * 4])
    assert ((table["band_lower"] < truth) & (truth < table["band_upper"])).all()
    assert set(table["per"]) == {"+2 in y"}
    assert_allclose(tables[1]["estimate"], table["estimate"], rtol=0.03)
    rises, flat = (
        fit.contrast("y", cause, cause, time=(3.5, 0.5)).loc["difference"]
        for cause in data.graph.transitions
    )
    assert rises["lower"] > 0.3
    assert flat["lower"] < 0 < flat["upper"]
    assert fit.trajectory([0, 4])["estimate"].diff().iloc[1] == pytest.approx(1.2, abs=0.1)
    assert len(fit.plot_association()) == 3
    assert len(fit.plot_varying()) == 2


def assert_recovered(table, truth):
    assert (abs(table["estimate"] - truth) < 3 * table["se"]).all()


def test_an_illness_death_joint_model_is_recovered():
    intensities = {
        "well->ill": lambda t, u, x: 0.2 * np.exp(0.6 * rising(t, x) + 0.4 * x["trt"]),
        "well->dead": lambda t, u, x: 0.1 + 0 * t,
        "ill->dead": lambda t, u, x: 0.3 * np.exp(-0.4 * rising(t, x)) * 2 ** (u < 0.5),
    }
    data, visits = simulated(intensities, 700, seed=2, initial="well")
    fit = bms.Model(
        data, ["trt", bms.Marker(FORMULA, visits).value], bms.Piecewise("duration")
    ).fit(random_seed=1)
    assert_recovered(fit.coefficients(), [0.4, 0, 0, 0.6, 0, -0.4])


def test_two_correlated_markers_and_every_feature_are_recovered():
    def rate(t, u, x):
        area = (x["level"] - 0.5) * t + x["slope"] * t**2 / 2
        return 0.1 * np.exp(2 * x["slope"] + 0.2 * area - 0.6 * (x["other"] - 2) + 0.3 * x["trt"])

    data, visits = simulated({"alive->dead": rate}, 900, seed=3)
    y, w = bms.Marker(FORMULA, visits), bms.Marker("w ~ 1 + (1 | id)", visits)
    fit = bms.Model(data, ["trt", y.slope, y.area, w.value]).fit(random_seed=1)
    assert_recovered(fit.coefficients(), [0.3, 2, 0.2, -0.6])
    assert_recovered(
        fit.marker_parameters(), [0, 0.3, 2, 0.4, 0.4, 1, 0.2, 0.5**0.5, 0.25, 0.3 / 0.5**0.5, 0]
    )
    assert (fit.coefficients()["se"] < [0.15, 0.7, 0.05, 0.15]).all()
