"""The data's invariances, as a model's likelihood sees them."""

import cohorts
import numpy as np
import pandas as pd
import pytest
from small_histories import SHAPES

import bayes_ms as bms

BASELINES = pytest.mark.parametrize(
    "baseline",
    [bms.Piecewise("duration", cuts=[24, 60]), bms.Cox("time"), bms.Cox("duration")],
    ids=["piecewise", "cox", "cox-duration"],
)


@BASELINES
def test_shape_and_splitting_change_no_likelihood(baseline):
    names = dict(ptime="ill_at", pstat="ill", futime="end", death="dead")
    df = cohorts.frame("mgus2").rename(columns=names)[["id", "age", *names.values()]]
    forms = [read(write(df).sample(frac=1, random_state=1)) for write, read in SHAPES.values()]
    ticks = pd.DataFrame(dict(time=np.arange(0, 400, 12), unused=1.0))
    forms.append(forms[0].with_covariates(ticks, shared=True))
    found = [bms.Model(d, effects=["age"], baseline=baseline).mle().log_likelihood for d in forms]
    assert found == pytest.approx([found[0]] * len(forms), abs=1e-7)


def test_a_merged_covariate_gives_rs_cox_fit():
    rows = cohorts.frame("heart")
    transplants = rows.loc[rows["transplant"] == 1, ["id", "start", "transplant"]]
    data = bms.Histories.from_wide(
        rows.groupby("id").last(),
        cohorts.heart().graph,
        id="id",
        initial="alive",
        events={"dead": ("stop", "event")},
    ).with_covariates(transplants, time="start", initial=0)
    model = bms.Model(data, effects=["age + year + surgery + transplant"], baseline=bms.Cox("time"))
    known = cohorts.reference("heart_timevarying")["cox"]["fits"]["efron"]
    assert model.mle().log_likelihood == pytest.approx(known["loglik"], abs=1e-6)
