"""Tables, printed forms and plots."""

import subprocess
import sys
from functools import cache

import cohorts
import numpy as np
import pandas as pd
import pytest
import simulator
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose

import bayes_ms as bms


@cache
def by_source():
    return bms.Model(cohorts.mgus2(), bms.Effect("age + sex", by="source")).fit(random_seed=1)


def test_published_source_state_effects():
    estimates = {("trt", "0"): -0.945, ("trt", "1"): 0.350}
    wald = bms.wald(estimates, [[0.2059**2, 0.006], [0.006, 0.18**2]])
    ratios, contrast = wald.hazard_ratios(), wald.contrast("trt", "1", "0")
    assert_allclose(ratios["estimate"], [0.3887, 1.419], rtol=2e-4)
    assert_allclose(
        ratios.iloc[0][["lower", "upper", "z"]].tolist(), [0.2596, 0.5819, -4.590], rtol=2e-4
    )
    assert_allclose(contrast.loc["difference", ["estimate", "se"]], [1.295, 0.2506], rtol=2e-4)
    assert_allclose(
        contrast.loc["ratio of ratios", ["estimate", "lower", "upper"]],
        [3.651, 2.234, 5.967],
        rtol=2e-4,
    )


def test_a_source_state_effect_scales_both_exits():
    """Counts and exposures at which the estimates are exactly the textbook's."""
    treated = 300 / 0.06 / np.exp(-0.945)
    df = pd.DataFrame(
        [
            (trt, exposure / 300, to)
            for trt, exposure in ((0, 5000), (1, treated))
            for to in [1] * 200 + [2] * 100
        ],
        columns=["trt", "stop", "to"],
    )
    data = bms.Histories.from_intervals(
        df.assign(start=0), bms.StateGraph(["0->1", "0->2"]), id=None, initial="0"
    )
    mle = bms.Model(data, bms.Effect("trt", by="source"), bms.Constant()).mle()
    assert_allclose(mle.intensities(at={"trt": 0})["estimate"], [0.04, 0.02], rtol=1e-6)
    assert_allclose(mle.intensities(at={"trt": 1})["estimate"], [0.01555, 0.007774], rtol=3e-4)
    assert mle.hazard_ratios().loc[("trt", "0"), "applies_to"] == "every exit from 0"


def test_a_published_line_in_time():
    wald = bms.wald({"level": 0.3, "slope": 0.1}, [[0.01, -0.001], [-0.001, 0.0004]])
    table = wald.combination({"level": 1, "slope": 3})
    assert_allclose(table.loc["sum", ["estimate", "se"]], [0.6, 0.08718], rtol=1e-4)
    assert_allclose(
        table.loc["ratio", ["estimate", "lower", "upper"]], [1.822, 1.536, 2.162], rtol=3e-4
    )


@pytest.mark.parametrize(
    ("covariance", "message"),
    [([0.2, 0.1], "square matrix"), ([[1, 2], [2, 1]], "negative eigenvalue")],
)
def test_wald_refuses_what_is_no_covariance(covariance, message):
    with pytest.raises(bms.ModelError, match=message):
        bms.wald({"a": 0, "b": 1}, covariance)


def test_ratios_and_contrasts_come_from_the_joint_draws():
    fit = by_source()
    draws = fit.idata["posterior"]["coefficient"]
    first, second = (draws.sel(effect=f"age | {state}").values.ravel() for state in ("PCM", "MGUS"))
    row = fit.hazard_ratios(delta=10, level=0.8).loc["age", "PCM"]
    assert_allclose(row[["lower", "upper"]].tolist(), np.exp(10 * np.quantile(first, [0.1, 0.9])))
    assert row["p_direction"] == (first > 0).mean()
    assert (row["per"], row["applies_to"]) == ("+10 in age", "every exit from PCM")
    assert fit.hazard_ratios(delta=10).loc[("sex[T.M]", "PCM"), "per"] == "M vs F"
    contrast = fit.contrast("age", "PCM", "MGUS")
    assert contrast.loc["difference", "se"] == pytest.approx((first - second).std(ddof=1))
    pd.testing.assert_frame_equal(contrast, fit.contrast("age", "PCM->Death", "MGUS->PCM"))
    with pytest.raises(bms.ModelError, match="share one coefficient"):
        fit.contrast("sex", "MGUS->Death", "MGUS->PCM")


def test_the_highest_density_interval_is_the_shorter():
    hdi, eti = (by_source().hazard_ratios(delta=50, interval=kind) for kind in ("hdi", "eti"))
    assert ((hdi["upper"] - hdi["lower"]) < 1.002 * (eti["upper"] - eti["lower"])).all()
    assert hdi["upper"].iloc[1] < eti["upper"].iloc[1]


def test_a_ratio_between_two_profiles_follows_splines_and_interactions():
    mle = bms.Model(cohorts.mgus2(), "cr(age, df=3) + sex * dxyr").mle()
    at, versus = dict(age=80, sex="M", dxyr=1990), dict(age=60, sex="F", dxyr=1990)
    rates = [mle.intensities([50], at=own)["estimate"].to_numpy() for own in (at, versus)]
    table = mle.hazard_ratios(at=at, versus=versus)
    assert_allclose(table["estimate"], rates[0] / rates[1])
    assert table["per"].iloc[0] == "age 80 vs 60, sex M vs F at dxyr = 1990"


def test_pooled_effects_report_their_upper_levels():
    fit = bms.Model(cohorts.mgus2(), bms.Effect("age", by="pooled")).fit(random_seed=1)
    means = fit.pooling().loc["pooled_source", "estimate"]
    difference = fit.contrast("age", "PCM", "MGUS").loc["difference", "estimate"]
    assert difference == pytest.approx(means["age | PCM"] - means["age | MGUS"])


def test_a_cox_baseline_without_effects_is_nelson_aalens():
    df = pd.DataFrame(
        {"start": 0, "stop": [1, 2, 2, 3, 4], "to": ["dead", "dead", "dead", None, "dead"]}
    )
    data = bms.Histories.from_intervals(
        df, bms.StateGraph(["alive->dead"]), id=None, initial="alive"
    )
    breslow, efron = (
        bms.Model(data, baseline=bms.Cox(ties=t)).mle().cox_baseline() for t in ("breslow", "efron")
    )
    assert_allclose(breslow["estimate"], np.cumsum([1 / 5, 2 / 4, 1]))
    assert_allclose(efron["estimate"], np.cumsum([1 / 5, 1 / 4 + 1 / 3, 1]))


def test_a_cox_baseline_has_its_own_uncertainty():
    model = bms.Model(
        cohorts.heart(),
        bms.Effect("age", prior=bms.Prior("Normal", sigma=1e-6)),
        bms.Cox(ties="breslow"),
    )
    row = model.fit(random_seed=1).cox_baseline([100]).iloc[0]
    df = cohorts.frame("heart")
    at_risk = np.array(
        [
            ((df["start"] < t) & (df["stop"] >= t)).sum()
            for t in df.query("event == 1 and stop <= 100")["stop"]
        ]
    )
    assert row["estimate"] == pytest.approx((1 / at_risk).sum(), rel=0.01)
    assert row["se"] == pytest.approx(np.sqrt((1 / at_risk**2).sum()), rel=0.05)


def test_text_stays_text():
    names = {"well": "all", "ill": "<b>ill</b>", "dead": "$x$ a/b"}
    df = (
        simulator.illness_death(300, seed=1)
        .replace({"from": names, "to": names})
        .rename(columns={"age": "age (y)", "trt": "alk.phos"})
    )
    data = bms.Histories.from_intervals(df, bms.StateGraph.illness_death(*names.values()))
    model = bms.Model(
        data, [bms.Effect("`age (y)`", by="source"), bms.Effect("alk.phos", by="all")]
    )
    fit = model.fit(random_seed=1)
    assert fit.coefficients().index.tolist() == [
        ("age (y)", "all"),
        ("age (y)", "<b>ill</b>"),
        ("alk.phos", "all transitions"),
    ]
    for shown in (model, fit, model.mle()):
        assert "<b>ill</b>" in str(shown)
        assert "&lt;b&gt;ill&lt;/b&gt;" in shown._repr_html_()
        assert "<b>" not in shown._repr_html_()
    axes = fit.plot_intensities()
    axes[0].figure.canvas.draw()
    assert axes[1].get_title() == r"all->\$x\$ a/b"


def test_the_forest_draws_the_table_on_given_axes():
    ax = plt.subplots()[1]
    assert by_source().plot_hazard_ratios(delta=10, ax=ax) is ax
    points = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "o"]
    assert_allclose(points, by_source().hazard_ratios(delta=10)["estimate"])
    assert [label.get_text() for label in ax.get_yticklabels()][:2] == [
        "+10 in age",
        "every exit from MGUS",
    ]


def test_stating_a_model_and_maximising_it_do_not_import_pymc():
    script = (
        "import sys, bayes_ms as bms; graph = bms.StateGraph(['a->b'])\n"
        "data = bms.Histories.from_wide(bms.datasets.mgus2(), graph, initial='a', "
        "events={'b': ('futime', 'death')})\n"
        "print(bms.Model(data, 'age').mle()); assert 'pymc' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_tables_narrow_to_terms_and_transitions():
    estimate = bms.Model(cohorts.mgus2(), "age + sex").mle()
    whole, last = estimate.hazard_ratios(), estimate.model.data.graph.transitions[-1]
    assert estimate.hazard_ratios("sex", on=[last]).equals(whole.iloc[[-1]])
    assert estimate.intensities(on=[last]).equals(estimate.intensities().loc[[last]])
    assert len(estimate.plot_intensities(on=[last])) == 1


def test_sharing_by_destination_equals_its_named_groups():
    data = cohorts.mgus2()
    ill, *deaths = data.graph.transitions
    ours, named = (
        bms.Model(data, bms.Effect("age", by=by)).mle().hazard_ratios()
        for by in ("destination", dict(a=[ill], b=deaths))
    )
    assert_allclose(ours["estimate"], named["estimate"])
    assert ours["applies_to"].iloc[1] == f"every entry to {data.graph.states[-1]}"
