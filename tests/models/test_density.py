"""The sampler's density is the stated one, times the Jacobian of its coordinates."""

import numpy as np
import pytest
import simulator
from numpy.testing import assert_allclose
from scipy import stats

import bayes_ms as bms
from bayes_ms.backend.sampling import Sampler


def normal(x, mu, sigma):
    return stats.norm.logpdf(x, mu, sigma).sum()


def half(x, sigma):
    return stats.halfnorm.logpdf(x, scale=sigma).sum()


def baseline_prior(v):
    # The pieces are equally wide, so every step has the same spread.
    steps = normal(v["baseline_step"].reshape(3, 2), 0, v["baseline_smoothing"][:, None])
    return steps + normal(v["baseline_level"], -2, 2) + half(v["baseline_smoothing"], 1)


def pooled_prior(v):
    between, within = v["spread_between_sources"], v["spread_within_source"]
    return (
        normal(v["pooled_common"], 0, 2.5)
        + half([between, within], 0.5)
        + normal(v["pooled_source"], v["pooled_common"], between)
        + normal(v["pooled_transition"], v["pooled_source"][[0, 0, 1]], within)
    )


def collinear_prior(v):
    def of_term(c):
        return pooled_prior(
            {name: own.reshape(2, -1)[c] for name, own in v.items() if "baseline" not in name}
        )

    return of_term(0) + of_term(1)


def horseshoe_prior(v):
    tau, local, c2 = v["horseshoe_global"], v["horseshoe_local"], v["horseshoe_slab"]
    sigma = (
        tau
        * np.sqrt(c2 * local**2 / (c2 + tau**2 * local**2))
        / ROWS.groupby("id")["trt"].first().std(ddof=0)
    )
    scales = stats.halfcauchy.logpdf([*local, *tau], scale=[1, 1, 1, 0.1]).sum()
    return normal(v["horseshoe"], 0, sigma) + scales + stats.invgamma.logpdf(c2, 2, scale=2).sum()


def frailty_prior(v):
    partial = stats.beta.logpdf(v["frailty_partial"], *[[2.5, 2.5, 2]] * 2).sum()
    return (
        normal(v["coefficient"], 0, 2.5)
        + half(v["frailty_sd"], 1)
        + partial
        + normal(v["frailty_z"], 0, 1)
    )


ROWS = simulator.illness_death(80, seed=1).assign(centre=lambda df: df["id"] % 4)
ROWS["nearly_trt"] = np.where(ROWS["id"] < 2, 1 - ROWS["trt"], ROWS["trt"])
CASES = {
    "collinear": ([bms.Effect("trt + nearly_trt", by="pooled")], collinear_prior),
    "pooled": ([bms.Effect("trt", by="pooled")], pooled_prior),
    "horseshoe": ([bms.Effect("trt", prior=bms.Horseshoe(global_scale=0.1))], horseshoe_prior),
    "frailty": (["trt", bms.Frailty("centre", by="transition")], frailty_prior),
}


@pytest.mark.parametrize("name", CASES)
def test_density_and_gradient(name):
    effects, effect_prior = CASES[name]
    baseline = bms.Piecewise(cuts=[2, 4], span=(0, 6), prior=bms.Prior("Normal", mu=-2, sigma=2))
    model = bms.Model(
        bms.Histories.from_intervals(ROWS, bms.StateGraph.illness_death()), effects, baseline
    )
    problem, density = model._problem, Sampler(model._problem).density
    assert ("pooled.updates" in problem.arrays) == (name == "collinear")
    ends, n = np.cumsum([*problem.sizes.values()]), sum(problem.sizes.values())
    steps = 1e-5 * np.eye(n)
    differences = []
    for x in np.random.default_rng(0).normal(0, 0.7, (4, n)):
        v = dict(zip(problem.sizes, np.split(density.stated(x), ends[:-1]), strict=True))
        values = model.design.quantities({key: own[None] for key, own in v.items()})
        theta = np.concatenate(
            [values[q][0] for q in ("log_baseline", "coefficient", "frailty") if q in values]
        )
        stated = (
            problem.linear.likelihood.value_and_gradient(theta)[0]
            + baseline_prior(v)
            + effect_prior(v)
        )
        jacobian = (density.stated(x + steps) - density.stated(x - steps)) / 2e-5
        logp, gradient = density.value_and_gradient(x)
        differences.append(logp - stated - np.linalg.slogdet(jacobian)[1])
        up, down = np.array(
            [[density.value_and_gradient(x + s * h)[0] for h in steps] for s in (1, -1)]
        )
        assert_allclose(gradient, (up - down) / 2e-5, rtol=1e-5, atol=1e-5)
    assert np.ptp(differences) < 1e-5
