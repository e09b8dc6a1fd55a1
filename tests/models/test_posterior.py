"""The posterior against textbook PyMC models and known truth."""

from functools import cache

import arviz as az
import cohorts
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import simulator
from numpy.testing import assert_allclose, assert_array_equal

import bayes_ms as bms

GRAPH = bms.StateGraph.illness_death()
EDGES = np.array([0, 0.5, 1.5, 3, 6])
FORMULAS = {
    "mgus2": "age + sex",
    "ebmt3": "dissub + age + drmatch + tcd",
    "ebmt4": "year + agecl + proph + match",
    "dmlate": "sex + dodm",
}


@cache
def rich_and_sparse():
    """Hundreds of events on two transitions, and a handful on well->dead."""
    return simulator.illness_death(500, seed=3, rates=(0.3, 0.003, 0.4))


def stated_model(df):
    prior = bms.Prior("Normal", mu=0.2, sigma=1)
    baseline = bms.Piecewise(
        cuts=EDGES[1:-1], span=(0, 6), prior=bms.Prior("Normal", mu=-2, sigma=2)
    )
    return bms.Model(
        bms.Histories.from_intervals(df, GRAPH),
        bms.Effect("trt", prior=prior, reference=0),
        baseline,
    )


def textbook(df):
    """Rows split at the cuts, a Poisson likelihood and a non-centred random walk."""
    events, exposure = np.zeros((2, 3, 2, 4))
    for k, (source, to) in enumerate(GRAPH.pairs):
        for row in df[df["from"] == source].itertuples():
            exposure[k, row.trt] += np.diff(np.clip(EDGES, row.start, row.stop))
            events[k, row.trt, np.searchsorted(EDGES, row.stop) - 1] += row.to == to
    distances = np.diff((EDGES[1:] + EDGES[:-1]) / 2)
    relative = np.sqrt(distances / distances.prod() ** (1 / 3))
    with pm.Model() as model:
        scale = pm.HalfNormal("baseline_smoothing", 1, shape=3)
        steps = pm.Normal("z", shape=(3, 3)) * scale[:, None] * relative
        walk = pt.concatenate([pt.zeros((3, 1)), steps.cumsum(axis=1)], axis=1)
        log_rate = pm.Normal("level", -2, 2, shape=(3, 1)) + walk - walk.mean(axis=1, keepdims=True)
        pm.Deterministic("log_baseline", log_rate.ravel())
        beta = pm.Normal("coefficient", 0.2, 1, shape=3)
        rates = pt.exp(log_rate[:, None, :] + beta[:, None, None] * np.arange(2)[:, None])
        pm.Poisson("y", rates * exposure, observed=events)
    return model


def assert_same_posterior(ours, theirs, names):
    for name in names:
        for method in ("mean", "sd"):
            values, errors = [], []
            for idata in (ours, theirs):
                draws = idata["posterior"][name]
                values.append(
                    (draws.mean if method == "mean" else draws.std)(["chain", "draw"]).values
                )
                errors.append(az.mcse(idata, var_names=[name], method=method)[name].values)
            assert (np.abs(values[0] - values[1]) < 4 * np.hypot(*errors)).all(), (name, method)


def test_the_posterior_equals_the_textbook_models():
    df = rich_and_sparse()
    assert 1 <= ((df["from"] == "well") & (df["to"] == "dead")).sum() <= 6
    theirs = pm.sample(
        3000,
        model=textbook(df),
        chains=4,
        target_accept=0.98,
        random_seed=1,
        progressbar=False,
        quiet=True,
    )
    ours = stated_model(df).fit(3000, random_seed=1)
    assert_same_posterior(ours.idata, theirs, ["coefficient", "log_baseline", "baseline_smoothing"])


def test_the_pymc_model_samples_and_takes_added_terms():
    model = stated_model(rich_and_sparse())
    own = model.fit(random_seed=1)
    with model.pymc_model as pymc_model:
        pm.Normal("trial", pymc_model["coefficient"][0], 0.05, observed=0.5)
        pm.Deterministic("doubled", 2 * pymc_model["coefficient"])
    extended = model.fit(random_seed=1, progressbar=False)
    assert {"doubled", "log_baseline"} <= set(extended.idata["posterior"])
    # The first coefficient is nearly normal, so the added observation updates it as one.
    before, after = own.coefficients().iloc[0], extended.coefficients().iloc[0]
    precision = before["se"] ** -2 + 0.05**-2
    expected = (before["estimate"] / before["se"] ** 2 + 0.5 / 0.05**2) / precision
    assert after["estimate"] == pytest.approx(expected, abs=0.02)
    assert after["se"] == pytest.approx(precision**-0.5, rel=0.1)
    assert_allclose(
        extended.coefficients()["estimate"][1:], own.coefficients()["estimate"][1:], atol=0.06
    )
    again = model.fit_from(extended.idata)
    pd.testing.assert_frame_equal(again.hazard_ratios(), extended.hazard_ratios())
    with pytest.raises(bms.ModelError, match="not draws of this model"):
        model.replace(effects="trt + age").fit_from(extended.idata)


def test_prior_draws_follow_the_stated_priors():
    model = stated_model(rich_and_sparse())
    table = model.prior(2000, random_seed=1).coefficients()
    assert_allclose(table[["estimate", "se"]], [[0.2, 1]] * 3, atol=0.08)
    drawn = pm.sample_prior_predictive(
        300, model=model.pymc_model, random_seed=1, compile_kwargs=dict(mode="FAST_COMPILE")
    )
    assert drawn["prior"]["log_baseline"].mean() == pytest.approx(-2, abs=0.25)
    assert drawn["prior_predictive"]["events"].sizes["transition"] == 3


@pytest.mark.parametrize("baseline", [bms.Piecewise(), bms.Cox()])
def test_known_effects_are_recovered(baseline):
    data = bms.Histories.from_intervals(simulator.illness_death(3000, seed=2), GRAPH)
    table = bms.Model(data, "trt + age", baseline).fit(random_seed=1).coefficients()
    assert (abs(table["estimate"] - [-0.5, 0.3, 0.6, 0.02, 0.05, 0]) < 3 * table["se"]).all()
    assert (table["se"] < [0.1] * 3 + [0.005] * 3).all()


@pytest.mark.parametrize("by", ["transition", "source", "all", "pooled", "named"])
@pytest.mark.parametrize("name", FORMULAS)
def test_default_fits_converge(name, by):
    data = getattr(cohorts, name)()
    transitions = data.graph.transitions
    by = {"first": transitions[:1], "rest": transitions[1:]} if by == "named" else by
    fit = bms.Model(data, bms.Effect(FORMULAS[name], by=by)).fit(random_seed=1)
    assert fit.idata["sample_stats"]["diverging"].sum() == 0
    assert fit.coefficients()["ess_bulk"].min() >= 400
    assert fit.coefficients()["r_hat"].max() <= 1.01


@pytest.mark.parametrize("by", ["transition", "pooled"])
def test_units_and_zeros_change_no_hazard_ratio(by):
    df = cohorts.frame("mgus2")

    def ratios(df, unit, delta):
        events = {"ill": ("ptime", "pstat"), "dead": ("futime", "death")}
        data = bms.Histories.from_wide(df, GRAPH, initial="well", events=events, unit="months")
        model = bms.Model(data.to_unit(unit), bms.Effect("age * sex + dxyr", by=by))
        table = model.fit(4000, random_seed=1).hazard_ratios(delta={"age": delta, "age:sex": delta})
        return np.log(table[["estimate", "lower", "upper"]].to_numpy())

    first = ratios(df, "days", 10)
    second = ratios(df.assign(age=12 * (df["age"] - 70), dxyr=df["dxyr"] - 2010), "years", 120)
    assert (np.abs(first - second) < 0.04 * (first[:, [2]] - first[:, [1]])).all()


def test_a_seed_gives_the_same_draws_on_any_number_of_cores():
    model = stated_model(rich_and_sparse())
    first, second, other = (
        model.fit(random_seed=seed, cores=cores).idata["posterior"]["coefficient"]
        for seed, cores in ((5, 1), (5, 2), (6, 2))
    )
    assert_array_equal(first, second)
    assert not np.allclose(first, other)


def test_a_short_run_names_what_is_poorly_sampled():
    with pytest.warns(bms.ConvergenceWarning, match="Poorly sampled: .*->.*Raise draws="):
        fit = stated_model(rich_and_sparse()).fit(30, random_seed=1)
    assert not fit.convergence.ok
    assert "Not converged" in str(fit)


def test_sparse_data_give_a_finite_posterior_and_a_warning():
    df = rich_and_sparse()
    df = df.assign(to=df["to"].mask((df["from"] == "well") & (df["to"] == "dead")), one=1.0)
    df["to"] = df["to"].mask((df["from"] == "ill") & (df["trt"] == 1))
    model = bms.Model(bms.Histories.from_intervals(df, GRAPH), "trt + one")
    named = r"well->dead, which has no events.*'trt \| ill->dead'.*'one \| well->ill'"
    with pytest.warns(bms.SparseDataWarning, match=named + ".*rests on the prior"):
        table = model.fit(random_seed=1).coefficients()
    assert len(table) == 6
    assert np.isfinite(table[["estimate", "lower", "upper"]]).all(axis=None)
    with pytest.warns(bms.SparseDataWarning, match="no finite, unique estimate.*" + named):
        table = model.mle().coefficients()
    assert table["estimate"].notna().tolist() == [True] + [False] * 5


def test_the_horseshoe_shrinks_noise_and_spares_signal():
    df = simulator.illness_death(600, seed=4, trt=(1, 1, 1), age=(0, 0, 0))
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 15))).add_prefix("x")
    data = bms.Histories.from_intervals(df.join(noise, on="id"), GRAPH)
    effect = bms.Effect(" + ".join(["trt", *noise]), by="all", prior=bms.Horseshoe())
    model = bms.Model(data, effect)
    shrunk, free = (r.coefficients()["estimate"] for r in (model.fit(random_seed=1), model.mle()))
    assert shrunk.iloc[0] == pytest.approx(free.iloc[0], abs=0.06)
    assert shrunk.iloc[1:].abs().mean() < 0.6 * free.iloc[1:].abs().mean()


@pytest.mark.filterwarnings("ignore:Dataset.to_array:FutureWarning")  # inside arviz-plots
def test_arviz_takes_the_draws_as_they_are():
    idata = stated_model(rich_and_sparse()).fit(random_seed=1).idata
    summary = az.summary(idata)
    assert "coefficient[trt | well->ill]" in summary.index
    for plot in (az.plot_trace, az.plot_forest):
        assert plot(idata, var_names=["coefficient"]).viz["figure"].item().axes
    assert az.plot_energy(idata).viz["figure"].item().axes
