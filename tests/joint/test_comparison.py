"""Joint fits scored, compared, studied and saved."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from joint_cohorts import FORMULA, rising, simulated
from numpy.testing import assert_allclose

import bayes_ms as bms
from bayes_ms.design.formulas import FUNCTIONS

pytestmark = pytest.mark.filterwarnings("ignore:.*so the estimate is unreliable")


@cache
def study():
    data, visits = simulated({"alive->dead": lambda t, u, x: 0.15 * np.exp(rising(t, x))}, 100, 6)
    return data, visits.assign(level=np.exp(visits["y"]))


def model(visits=None, formula=FORMULA, **options):
    marker = bms.Marker(formula, study()[1] if visits is None else visits, **options)
    return bms.Model(study()[0], ["trt", marker.value])


@cache
def fit():
    return model().fit(random_seed=1)


@pytest.mark.parametrize("of", ["all", "events"])
def test_loo_agrees_with_exact_refits_and_with_waic(of):
    loo = fit().loo(of=of)
    exact = fit().loo(of=of, refit=[0, 1, 2]).subjects
    assert_allclose(exact["elpd"][:3], loo.subjects["elpd"][:3], atol=0.05)
    assert fit().waic(of=of).elpd == pytest.approx(loo.elpd, abs=0.3)


def test_a_joint_fit_is_ranked_against_an_event_only_fit_on_the_events_alone():
    fits = dict(joint=fit(), plain=bms.Model(study()[0], "trt").fit(random_seed=1))
    with pytest.raises(bms.ModelError, match="only one models 'y'.*of='events'"):
        bms.compare(fits)
    table = bms.compare(fits, of="events")
    assert table.loc["plain", "elpd_diff"] < -3 * table.loc["plain", "dse"]
    assert "of events given markers" in table.title


def test_other_measurements_are_refused_on_the_joint_score_and_named_on_the_other():
    fits = dict(all=fit(), early=model(study()[1].query("time < 2")).fit(random_seed=1))
    with pytest.raises(bms.ModelError, match="measurements of 'y' differ"):
        bms.compare(fits)
    assert "the measurements of 'y'" in bms.compare(fits, of="events").notes[0]


def test_a_constant_association_survives_a_change_of_basis():
    table = bms.basis_sensitivity(
        fit(), "y", {"spline": bms.Spline(df=4)}, times=[1, 2], delta=2
    ).table
    assert ((table["lower"] < np.exp(2)) & (np.exp(2) < table["upper"])).all()
    assert table.loc["as fitted", "estimate"].nunique() == 1
    assert table.loc["spline", "estimate"].nunique() == 2


def test_later_changes_to_the_visits_do_not_reach_the_model():
    visits = study()[1].copy()
    stated = model(visits)
    visits["y"] *= 10
    visits.loc[visits.index[0], "time"] = 0.1
    assert_allclose(*(m.freeze().design.markers.measurements[0].y for m in (stated, model())))


def test_simulated_visits_are_read_back_on_their_own_scale_and_in_their_own_unit():
    data, visits = study()
    in_days = visits.assign(time=365.25 * visits["time"])
    markers = [
        bms.Marker("log(level) ~ time + (1 | id)", visits, name="level", unit="years"),
        bms.Marker("w ~ 1 + (1 | id)", in_days, unit="days"),
    ]
    data = bms.Histories.from_intervals(data.to_intervals(), data.graph, unit="years")
    stated = bms.Model(data, [own.value for own in markers]).freeze()
    new, tables = stated.prior(2, random_seed=1).simulate(visits=[0, 0.001], random_seed=1)
    level, w = stated.replace(data=new, visits=tables).design.markers.measurements
    assert_allclose(level.y, tables["level"]["log(level)"])
    assert_allclose(level.visits.times, w.visits.times)


def test_two_markers_cannot_share_a_name_and_a_duration_is_not_ignored():
    first, second = (bms.Marker(FORMULA, own) for own in (study()[1], study()[1][::2]))
    with pytest.raises(bms.ModelError, match="Two different markers are called 'y'"):
        bms.Model(study()[0], [first.value, second.slope])
    with pytest.raises(bms.ModelError, match="whole history so far"):
        fit().predict(dict(trt=0), [1], duration=2)


def test_a_saved_fit_scores_the_same_and_without_data_holds_no_measurement(tmp_path):
    one = study()[1]["y"].to_numpy()[7].tobytes()
    fit().save(path := tmp_path / "fit.nc")
    assert one in path.read_bytes()
    assert_allclose(bms.load(path).log_likelihood([3]), fit().log_likelihood([3]))
    fit().save(path, data=False)
    assert one not in path.read_bytes()
    loaded = bms.load(path)
    assert "marker_z" not in loaded.idata["posterior"]
    pd.testing.assert_frame_equal(loaded.trajectory([1]), fit().trajectory([1]))


def test_a_saved_markers_formula_is_checked(tmp_path, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "doubled", lambda x: 2 * x)
    model(formula=FORMULA.replace("y", "doubled(y)")).fit(random_seed=1).save(tmp_path / "fit.nc")
    with pytest.raises(bms.FileError, match="'doubled', which is not a known transform"):
        bms.load(tmp_path / "fit.nc")
