"""Two clocks, and effects that change along one."""

from functools import cache

import cohorts
import numpy as np
import pytest
import simulator
from numpy.testing import assert_allclose

import bayes_ms as bms

ONE_EXIT = bms.StateGraph(["well->dead"])
DURATION, CALENDAR = bms.Piecewise("duration"), bms.Piecewise("calendar")


def one_exit(rate, n=5000):
    df = simulator.simulate(
        {"well->dead": rate}, simulator.subjects(n, 1), initial="well", horizon=5, seed=1, steps=100
    )
    return df, bms.Histories.from_intervals(df, ONE_EXIT, clocks={"calendar": "entry"})


def assert_covers(table, truth):
    assert ((table["lower"] < truth) & (truth < table["upper"])).all()


@pytest.mark.parametrize(("by_duration", "by_calendar"), [(3, 1), (1, 0.4), (3, 0.4)])
def test_each_pattern_lands_on_its_own_clock(by_duration, by_calendar):
    _, data = one_exit(
        lambda t, u, x: 0.15 * by_duration ** (u > 2) * by_calendar ** (t + x["entry"] > 7)
    )
    fit = bms.Model(data, "trt", DURATION * CALENDAR).fit(random_seed=1)
    for clock, late, early, truth in (
        ("duration", 3, 1, by_duration),
        ("calendar", 10, 4, by_calendar),
    ):
        ratio = fit.rate_ratio(clock, late, early, level=0.995)
        assert_covers(ratio, truth)
        assert ratio["upper"].iloc[0] / ratio["lower"].iloc[0] < 1.9


def test_a_surface_shrinks_away_without_an_interaction_and_finds_one():
    def ratio_of_ratios(strength):
        _, data = one_exit(lambda t, u, x: 0.2 * strength ** ((u > 2) & (t + x["entry"] > 7)))
        sides = (
            bms.Piecewise("duration", cuts=[1, 2, 3]),
            bms.Piecewise("calendar", cuts=[4, 7, 10]),
        )
        fit = bms.Model(data, "trt", bms.Surface(*sides)).fit(random_seed=1)
        late, early = (
            fit.rate_ratio("duration", 2.5, 1.5, at={"calendar": c})["estimate"].iloc[0]
            for c in (8, 6)
        )
        return late / early

    assert ratio_of_ratios(1) == pytest.approx(1, abs=0.12)
    assert ratio_of_ratios(4) > 2.3


@pytest.mark.parametrize(
    "baseline", [DURATION * CALENDAR, DURATION + CALENDAR, bms.Surface(DURATION, CALENDAR)]
)
def test_default_fits_converge_on_dmlate(baseline):
    assert bms.Model(cohorts.dmlate(), "sex", baseline).fit(random_seed=1).convergence.ok


def test_an_additive_fit_agrees_with_its_maximum():
    baseline = bms.Piecewise("duration", cuts=[1, 3, 6]) + bms.Piecewise(
        "calendar", cuts=[2000, 2003, 2007]
    )
    model = bms.Model(cohorts.dmlate(prepared=True), "sex", baseline)
    fit, mle = model.fit(random_seed=1), model.mle()
    assert_covers(fit.intensities(), mle.intensities()["estimate"])
    assert fit.baseline_parameters().empty


def test_clocks_that_coincide_are_refused_with_a_remedy_that_works():
    with pytest.raises(
        bms.ModelError, match=r"told apart on 'tx->PR', 'tx->RelDeath'.*on=\['PR->RelDeath'\]"
    ):
        bms.Model(cohorts.ebmt3(), baseline=bms.Piecewise("time") * DURATION)
    both = bms.Piecewise("time", cuts=[0.2, 1]) * bms.Piecewise(
        "duration", cuts=[0.5], on=["PR->RelDeath"]
    )
    with pytest.warns(bms.SparseDataWarning, match="PR->RelDeath.*nearly coincide"):
        assert bms.Model(cohorts.ebmt3(), baseline=both).mle().n_parameters == 3 * 3 + 1


def test_weak_overlap_is_warned_of():
    df, _ = one_exit(lambda t, u, x: 0.2, n=500)
    data = bms.Histories.from_intervals(
        df.assign(entry=df["entry"] / 20), ONE_EXIT, clocks={"calendar": "entry"}
    )
    with pytest.warns(bms.SparseDataWarning, match="well->dead.*nearly coincide"):
        bms.Model(data, baseline=bms.Linear("duration") * bms.Linear("calendar")).mle()


def test_a_cohort_that_is_period_less_age_is_named():
    model = bms.Model(
        cohorts.dmlate(),
        "dobth + sex",
        bms.Piecewise("age", pieces=3) * bms.Piecewise("calendar", pieces=3),
    )
    with pytest.warns(
        bms.SparseDataWarning, match="dobth.*linear function of the clocks"
    ) as caught:
        model.mle()
    assert "sex" not in str(caught[0].message)


def test_an_exposure_that_is_equal_for_all_has_no_information_under_cox():
    df, _ = one_exit(lambda t, u, x: 0.2, n=200)
    air = df.assign(day=np.arange(len(df)) * 0.1, smog=np.sin(np.arange(len(df))))[["day", "smog"]]
    data = bms.Histories.from_intervals(df, ONE_EXIT).with_covariates(air, time="day", shared=True)
    model = bms.Model(data, "smog + trt", bms.Cox())
    with pytest.warns(bms.SparseDataWarning) as caught:
        table = model.mle().coefficients()
    assert "'smog | well->dead' cannot be separated from the baseline" in str(caught[0].message)
    assert table["estimate"].isna().tolist() == [True, False]
    with pytest.warns(bms.SparseDataWarning, match="smog"):
        assert model.fit(random_seed=1).coefficients()["se"].iloc[0] > 1


def test_weibull_refuses_events_at_zero_duration():
    with pytest.raises(bms.ModelError, match="Weibull.*events at zero"):
        bms.Model(cohorts.mgus2(), baseline=bms.Weibull("duration"))


@cache
def waning():
    return one_exit(lambda t, u, x: 0.2 * np.exp((1 - 0.4 * t) * x["trt"]))[0]


def test_a_varying_effect_is_recovered_wherever_its_covariates_zero_lies():
    times, tables = np.array([0.3, 1, 2, 3, 4]), []
    for shift in (0, 100):
        data = bms.Histories.from_intervals(waning().assign(trt=waning()["trt"] + shift), ONE_EXIT)
        fit = bms.Model(data, bms.Effect("trt", varying=bms.Spline("time"))).fit(random_seed=1)
        tables.append(fit.hazard_ratios(times=times))
    table, truth = tables[0], np.exp(1 - 0.4 * times)
    assert table.index.names == ["term", "group", "time"]
    assert ((table["band_lower"] < truth) & (truth < table["band_upper"])).all()
    assert ((table["band_lower"] < table["lower"]) & (table["upper"] < table["band_upper"])).all()
    assert table["band_upper"].iloc[-1] < table["band_lower"].iloc[0]
    assert_allclose(tables[1]["estimate"], table["estimate"], rtol=0.02)
    assert fit.contrast("trt", "well->dead", "well->dead", time=(3, 1)).loc[
        "difference", "estimate"
    ] == pytest.approx(-0.8, abs=0.25)
    with pytest.raises(bms.ModelError, match="from 0 to 4.99.*12 was asked for"):
        fit.hazard_ratios(times=[12])
    assert len(fit.plot_varying()) == 1


def test_a_simultaneous_band_of_independent_pieces_is_sidaks():
    data = bms.Histories.from_intervals(waning(), ONE_EXIT)
    steps = bms.Piecewise(cuts=[1, 2, 3])
    row = (
        bms.Model(data, bms.Effect("trt", varying=steps), steps)
        .mle()
        .hazard_ratios(times=[0.5])
        .iloc[0]
    )
    widening = np.log(row["band_upper"] / row["estimate"]) / np.log(row["upper"] / row["estimate"])
    assert widening == pytest.approx(2.491 / 1.96, abs=0.02)


@pytest.mark.parametrize("by", ["transition", "source", "all", "pooled"])
def test_every_sharing_can_vary(by):
    effect = bms.Effect("age", by=by, varying=bms.Spline("duration"))
    fit = bms.Model(cohorts.mgus2(), effect).fit(random_seed=1)
    table = fit.hazard_ratios(times=[12], delta=10)
    assert len(table) == dict(source=2, all=1).get(by, 3)
    assert table["lower"].max() > 1.2
