"""Marker tables as people hold them, and what does not combine with markers."""

import numpy as np
import pandas as pd
import pytest
from joint_cohorts import bilirubin, pbc, pbc_fit
from numpy.testing import assert_allclose

import bayes_ms as bms

VISITS = bms.datasets.pbcseq()[["id", "day", "bili", "futime", "albumin"]]


def model(visits=VISITS, *more, **options):
    return bms.Model(pbc(), [bilirubin(visits, **options).value, *more])


def estimates(model):
    return np.concatenate(model.design.markers.rough_estimates)


def test_order_dtypes_units_and_blanks_change_nothing():
    blanks = pd.DataFrame(dict(id=[5, np.nan], day=[3, np.nan]))
    untidy = pd.concat([VISITS, blanks]).sample(frac=1, random_state=0).convert_dtypes()
    assert_allclose(estimates(model(untidy)), estimates(model()))
    in_years = bms.Marker(
        "log(bili) ~ t + (1 + t | id)", VISITS.assign(t=VISITS["day"] / 365.25), time="t"
    )
    assert_allclose(estimates(bms.Model(pbc(), in_years.value)), estimates(model()))
    assert "1 missing value skipped" in " ".join(str(model(untidy)).split())


def test_a_subject_with_no_usable_marker_is_kept_and_a_visit_at_exit_is_allowed():
    at_exit = VISITS.groupby("id").tail(1).assign(day=lambda df: df["futime"])
    visits = pd.concat([VISITS, at_exit]).assign(bili=lambda df: df["bili"].mask(df["id"] == 1))
    (measured,) = model(
        visits.query("id != 2"), formula="log(bili) ~ day + sex + (1 | id)"
    ).design.markers.measurements
    assert len(measured.visits.subjects) == 312
    assert len(measured.y) == len(visits.query("id > 2"))


def delayed():
    df = pbc().to_intervals().assign(start=lambda df: df["stop"] / 2 * (df["id"] == 7))
    return bms.Model(bms.Histories.from_intervals(df, pbc().graph, unit="years"), bilirubin().value)


REFUSALS = {
    r"after the end.*1 subject \(1\)": lambda: model(
        VISITS.assign(day=VISITS["day"].mask(VISITS.index == 1, 500))
    ),
    r"not in the histories.*999": lambda: model(VISITS.replace({"id": {3: 999}})),
    "text in one table and numbers in the other": lambda: model(VISITS.astype({"id": str})),
    "different units": lambda: bms.Model(
        pbc(), bms.Marker("bili ~ day + (1 | id)", VISITS, time="day").value
    ),
    "text where numbers are needed.*<0.3": lambda: model(
        VISITS.assign(bili=VISITS["bili"].astype(str).replace("0.3", "<0.3"))
    ),
    "'log.bili.' is not finite": lambda: model(VISITS.assign(bili=VISITS["bili"] - 0.1)),
    "'alb' changes between visits": lambda: model(
        VISITS.assign(alb=VISITS["albumin"]), formula="bili ~ alb + (1 | id)"
    ),
    "exactly one random part": lambda: model(formula="bili ~ day"),
    "mixes time with a covariate": lambda: model(formula="bili ~ I(day * age) + (1 | id)"),
    r"delayed entry.*1 subject \(7\)": delayed,
    "Frailty does not combine": lambda: model(VISITS, bms.Frailty()),
    "Cox baseline does not combine": lambda: model().replace(baseline=bms.Cox()),
    "cannot estimate a Marker": lambda: model().mle(),
    "standardise.. does not combine": lambda: pbc_fit().standardise(),
    "check does not combine": lambda: pbc_fit().check_occupancy(),
    "whole history so far": lambda: pbc_fit().predict(
        dict(age=50, trt=0), [5], start=2, duration=1
    ),
    "not under observation at 5: 1": lambda: pbc_fit().predict(pbc().subset([1, 2]), [6], start=5),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals_name_their_cause(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
