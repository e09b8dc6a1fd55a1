"""Every pair of features, through every call: a number that is checked, or a refusal by name."""

import re
from functools import cache
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import simulator
from numpy.testing import assert_allclose

import bayes_ms as bms

N, TRT, HORIZON = 250, -0.7, 3
BASELINES = {
    "piecewise": lambda clock: bms.Piecewise(clock, pieces=3),
    "spline": lambda clock: bms.Spline(clock, df=4),
    "cox": bms.Cox,
    "product": lambda clock: bms.Piecewise(clock, pieces=3) * bms.Piecewise("calendar", pieces=2),
    "sum": lambda clock: bms.Constant() + bms.Piecewise(clock, pieces=2),
}
# baseline, clock, sharing, time-varying covariate, time-varying effect, latent variable
CASES = [
    ("piecewise", "time", "transition", False, False, None),
    ("piecewise", "duration", "source", True, True, "marker"),
    ("piecewise", "duration", "pooled", True, False, "frailty"),
    ("spline", "duration", "transition", False, True, "marker"),
    ("spline", "time", "source", True, False, None),
    ("spline", "time", "pooled", False, False, "frailty"),
    ("cox", "duration", "transition", True, True, None),
    ("cox", "time", "source", False, False, "frailty"),
    ("cox", "time", "pooled", False, False, "marker"),
    ("cox", "time", "pooled", False, False, None),
    ("product", "time", "transition", False, True, "frailty"),
    ("product", "duration", "source", False, False, None),
    ("product", "time", "pooled", True, True, "marker"),
    ("sum", "duration", "transition", True, False, "frailty"),
    ("sum", "time", "source", False, False, "marker"),
    ("sum", "time", "pooled", False, True, None),
]


@cache
def study():
    """Constant baselines, one effect of treatment, and a dose and a marker that have none."""
    df = simulator.illness_death(N, 4, trt=[TRT] * 3, age=[0] * 3, rates=(0.4, 0.2, 0.5))
    data = bms.Histories.from_intervals(
        df, bms.StateGraph.illness_death(), clocks={"calendar": "entry"}
    )
    rng = np.random.default_rng(0)
    visits = pd.DataFrame(list(product(range(N), [0, 0.5, 1, 2])), columns=["id", "time"])
    visits["dose"] = rng.normal(size=len(visits))
    visits["y"] = rng.normal(size=N)[visits["id"]] + rng.normal(0, 0.3, len(visits))
    measured = visits[visits["time"] <= visits["id"].map(df.groupby("id")["stop"].max())]
    return data.with_covariates(visits.drop(columns="y"), time="time"), measured


def model_of(baseline, clock, by, covariate, varying, latent):
    data, visits = study()
    effects = [bms.Effect("trt", by=by, varying=bms.Linear(clock) if varying else None)]
    effects += [bms.Effect("dose", by=by)] * covariate + [bms.Frailty()] * (latent == "frailty")
    if latent == "marker":
        effects.append(bms.Effect(bms.Marker("y ~ 1 + (1 | id)", visits).value, by=by))
    return bms.Model(data, effects, BASELINES[baseline](clock))


def test_the_cases_hold_every_pair():
    levels = [set(column) for column in zip(*CASES, strict=True)]
    for i, j in combinations(range(len(levels)), 2):
        assert {(case[i], case[j]) for case in CASES} == set(product(levels[i], levels[j]))


def assert_near_the_truth(result):
    table = result.hazard_ratios(times=[1], level=0.999)
    truth = np.where(table.index.get_level_values("term") == "trt", np.exp(TRT), 1)
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()
    assert (table["upper"] / table["lower"]).max() < 30


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Pareto k is above")
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case)))
def test_every_call(case, tmp_path):
    baseline, _, by, _, _, latent = case
    if (baseline, latent) == ("cox", "marker"):
        with pytest.raises(bms.ModelError, match="Cox baseline does not combine with markers"):
            model_of(*case)
        return
    model = model_of(*case)
    fit = model.fit(random_seed=1)
    assert_near_the_truth(fit)

    if by == "pooled" or latent:
        with pytest.raises(bms.ModelError, match=f"(?i)cannot estimate a (pooled|{latent})"):
            model.mle()
    else:
        assert_near_the_truth(model.mle())

    row = dict(trt=0, dose=0, entry=4)
    occupancy = fit.predict(row, [HORIZON], draws=40).occupancy
    well, ill = np.exp(-0.6 * HORIZON), 4 * (np.exp(-0.5 * HORIZON) - np.exp(-0.6 * HORIZON))
    assert_allclose(occupancy.mean(["chain", "draw"])[0, 0], [well, ill, 1 - well - ill], atol=0.1)

    simulated = fit.simulate(row, n=5000, censor=HORIZON, draw=0, random_seed=1)
    events = (simulated.data if latent == "marker" else simulated).summary()["events"] / 5000
    assert events.iloc[1:].sum() == pytest.approx(occupancy[0, 0, 0, 0, 2].item(), abs=0.025)

    if baseline == "cox":
        with pytest.raises(bms.ModelError, match="Cox baseline has none"):
            fit.loo()
    else:
        truth = bms.Model(model.data, bms.Effect("trt", by="all"), bms.Constant()).mle()
        assert fit.loo(of="events").elpd == pytest.approx(-truth.aic / 2 - 3, abs=10)

    tighter = {"doubtful": bms.Prior("Normal", mu=0.5, sigma=0.1)}
    shifted = bms.sensitivity(fit, tighter, term="trt").table["estimate"]
    assert np.log(shifted["doubtful"] / shifted["as fitted"]).mean() > (
        0 if by == "pooled" else 0.3
    )

    labels = [text.get_text() for text in fit.plot_hazard_ratios().get_yticklabels()]
    assert len(labels) >= len(fit.hazard_ratios())
    if baseline == "cox":
        with pytest.raises(bms.ModelError, match="Cox baseline has jumps"):
            fit.plot_intensities()
    else:
        assert len(fit.plot_intensities()) >= 3

    for data in (True, False)[: 1 if baseline == "cox" else 2]:
        fit.save(tmp_path / "fit.nc", data=data)
        loaded = bms.load(tmp_path / "fit.nc")
        pd.testing.assert_frame_equal(loaded.coefficients(), fit.coefficients())
        assert_allclose(loaded.predict(row, [HORIZON], draws=40).occupancy, occupancy, atol=1e-12)


def test_the_docs_show_what_is_refused():
    text = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    rows = dict(
        re.findall(r"^\| (Pooled effects|Frailty|Markers|Cox baseline) \|(.*)\|$", text, re.M)
    )
    refused = {
        name: [i for i, c in enumerate(row.split("|")) if "refused" in c]
        for name, row in rows.items()
    }
    assert refused == {"Pooled effects": [1], "Frailty": [1], "Markers": [1], "Cox baseline": [4]}
