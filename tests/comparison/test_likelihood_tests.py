"""Likelihood-ratio tests, criteria, and the guard on every comparison."""

from functools import cache

import cohorts
import numpy as np
import pandas as pd
import pytest
from comparison.fits import cohort, made_up, read, table
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_ms as bms

SHARING = dict(shared="all", by_source="source", per_transition="transition")


def mle(effects=(), baseline=None, data=None):
    return bms.Model(data or cohort(), effects, baseline or bms.Constant()).mle()


def steps(*cuts, clock="time", **options):
    return bms.Piecewise(clock, cuts=cuts, **options)


@cache
def ebmt3(structure, ties=None, clock="time"):
    effect = bms.Effect("dissub + age + drmatch + tcd", by=SHARING[structure])
    baseline = bms.Cox(ties=ties) if ties else steps(0.1, 0.25, 0.5, 1, clock=clock)
    return mle(effect, baseline, cohorts.ebmt3())


@pytest.mark.parametrize("ties", [None, "breslow", "efron"])
def test_tests_agree_with_r(ties):
    tests = cohorts.reference("ebmt3_cox" if ties else "ebmt3_pwe")["likelihood_ratio_tests"]
    for r in tests[ties] if ties else tests:
        test = bms.lr_test(ebmt3(r["null"], ties), ebmt3(r["alternative"], ties))
        assert (test.statistic, test.df, test.p_value) == pytest.approx(
            (r["statistic"], r["df"], r["p"]), rel=1e-5
        )


def test_criteria_agree_with_r():
    fits = {name: ebmt3(name) for name in SHARING}
    fits["per_transition_duration"] = ebmt3("per_transition", clock="duration")
    result = bms.information_criteria(fits)
    for name, r in cohorts.reference("ebmt3_pwe")["fits"].items():
        found = result.loc[name, ["log_likelihood", "n_parameters", "aic", "bic"]]
        assert list(found) == pytest.approx([r["loglik"], r["n_parameters"], r["aic"], r["bic"]])
    assert result.index[0] == "per_transition_duration"
    assert bms.compare(fits, "bic").index[0] == "shared"
    assert "not about the covariates alone" in result.notes[-1]
    assert "alone" not in result.notes[0]


def test_published_figures():
    test = bms.lr_test((-248.6, 1), (-245.9, 2))
    assert (test.statistic, test.df, round(test.p_value, 3)) == pytest.approx((5.4, 1, 0.020))
    test = bms.lr_test((-310.4, 9), (-307.7, 11))
    assert (test.statistic, test.df, round(test.p_value, 4)) == pytest.approx((5.4, 2, 0.0672))
    pairs = dict(a=(-255.0, 8), b=(-250.0, 11), c=(-310.4, 9), d=(-307.7, 11))
    assert list(bms.information_criteria(pairs)["aic"]) == pytest.approx([522, 526, 637.4, 638.8])
    bic = bms.information_criteria(pairs, n_subjects=100).loc["a", "bic"]
    assert bic == pytest.approx(510 + 8 * np.log(100))


@pytest.mark.parametrize(
    ("smaller", "larger", "message"),
    [
        ((-1, 2), (-1, 2), "more parameters"),
        ((-1, 2), (-5, 3), "lower log-likelihood"),
        ((np.nan, 2), (-5, 3), "finite log-likelihood"),
        (-3.0, -2.0, "pair"),
    ],
)
def test_impossible_figures_are_refused(smaller, larger, message):
    with pytest.raises(bms.ModelError, match=message):
        bms.lr_test(smaller, larger)


def test_df_counts_independent_restrictions():
    data = cohorts.prothr(prepared=True)
    assert len(data.graph.transitions) == 4
    for by, df in dict(transition=4, source=2, all=1).items():
        assert bms.lr_test(mle(data=data), mle(bms.Effect("treat", by=by), data=data)).df == df
    with pytest.warns(bms.SparseDataWarning):
        assert bms.lr_test(mle("x"), mle("x + z + I(2 * z)")).df == 3


@pytest.mark.parametrize(
    ("smaller", "larger", "df"),
    [
        (("z",), ("cr(z, df=3)",), 6),
        (("I(x + z)",), ("x + z",), 3),
        (("x",), ("x * arm",), 12),
        (("x",), (bms.Effect("x", varying=steps(1)),), 3),
        (("x",), ("x", bms.Weibull("duration")), 3),
        (("x", bms.Gompertz()), ("x", bms.Spline(df=4)), 6),
        (("x", steps(1, by="all", proportional=True)), ("x", steps(1)), 2),
        (("arm",), ((), bms.Piecewise(cuts=[1], strata="arm")), 9),
        (("x", bms.Cox()), (bms.Effect("x", varying=bms.Linear(), reference=3), bms.Cox()), 3),
        (
            (bms.Effect("x", varying=steps(1), reference=5), bms.Cox(strata="arm")),
            ([bms.Effect("x", varying=steps(1)), "z"], bms.Cox(strata="arm")),
            3,
        ),
    ],
)
def test_nesting_is_found_from_the_designs(smaller, larger, df):
    assert bms.lr_test(mle(*smaller), mle(*larger)).df == df
    with pytest.raises(bms.ModelError, match="smaller one first"):
        bms.lr_test(mle(*larger), mle(*smaller))


@pytest.mark.parametrize(
    ("smaller", "larger"),
    [
        (("x",), ("z + arm",)),
        (("z",), ("log(z) + x",)),
        (("x", steps(1)), ("x + z", steps(1.001))),
        (("x", steps(1)), ("x + z", steps(1, clock="duration"))),
        (("x", bms.Cox()), ("z + arm", bms.Cox())),
        ((bms.Effect("x", by="source"),), ([bms.Effect("x", by="all"), "z"],)),
    ],
)
def test_models_that_are_not_nested_are_refused(smaller, larger):
    with pytest.raises(bms.ModelError, match="not nested"):
        bms.lr_test(mle(*smaller), mle(*larger))


@settings(derandomize=True, deadline=None, max_examples=12)
@given(*[st.sets(st.sampled_from([0.6, 1.2, 1.8]))] * 2)
def test_pieces_are_nested_only_if_their_cuts_are(few, more):
    models = mle((), steps(*sorted(few))), mle("x", steps(*sorted(more)))
    if few <= more:
        assert bms.lr_test(*models).df == 3 + 3 * len(more - few)
    else:
        with pytest.raises(bms.ModelError, match=r"not nested.*not about the covariates alone"):
            bms.lr_test(*models)


def test_additive_baselines():
    added = {"ill->dead": steps(2) + steps(0.5, clock="duration")}
    added |= dict.fromkeys(["well->ill", "well->dead"], bms.Constant())
    data = cohort(1500, shape=1.5)
    assert bms.lr_test(mle((), added, data), mle("x", added, data)).df == 3
    with pytest.raises(bms.ModelError, match="boundary"):
        bms.lr_test(mle(data=data), mle((), added, data))


def test_intervals_split_by_a_covariate_are_the_same_histories():
    df = table()
    doses = pd.concat([df[["id"]].assign(t=t, dose=df["z"] * t) for t in (0, 0.7)])
    split = cohort().with_covariates(doses, time="t")
    assert bms.lr_test(mle("x"), mle("x + dose", data=split)).df == 3


def test_few_events_bring_a_warning():
    data = cohort(25)
    with pytest.warns(bms.SparseDataWarning, match="chi-squared.*well->dead"):
        test = bms.lr_test(mle(data=data), mle("x + z", data=data))
    assert "chi-squared" in repr(test)


def changed(column, change):
    df = table()
    row = df.index[df["ill"].notna() & df["dead"].isna()][0]
    df.loc[row, column] = change(df.loc[row, column])
    return read(df), df.loc[row, "id"]


@pytest.mark.parametrize("bayesian", [False, True])
def test_the_guard(bayesian):
    def refused(message, first, second):
        def result(data, baseline=None):
            model = bms.Model(data, "x", baseline or bms.Constant())
            return made_up(model) if bayesian else model.mle()

        with pytest.raises(bms.ModelError, match=message):
            bms.compare(dict(a=result(*first), b=result(*second)), "loo" if bayesian else "aic")

    data = cohort()
    ours, theirs = (data.subset(data.ids.drop(one)) for one in ("p1", "p2"))
    refused("'p2' only in the first; 'p1' only in the second", [ours], [theirs])
    moved, who = changed("ill", lambda time: time / 2)
    refused(f"events differ for 1 subject \\('{who}'\\)", [data], [moved])
    refused("times at risk differ", [data], [changed("end", lambda time: time + 1)[0]])
    refused("years and one in days", [data], [data.to_unit("days")])
    refused("graphs differ", [data], [read(table(), bms.StateGraph(["well->ill", "well->dead"]))])
    refused("partial likelihood .* full likelihood", [data], [data, bms.Cox()])
    refused("different risk sets", [data, bms.Cox("duration")], [data, bms.Cox()])
    cox = bms.Cox(strata="arm")
    refused("different risk sets", [data, cox], [read(table().assign(arm=table(seed=1).arm)), cox])


def test_other_values_under_one_name_are_stated():
    other = mle("x", data=read(table().assign(x=table(seed=1)["x"])))
    assert "the values of 'x'" in bms.information_criteria(dict(a=mle("x"), b=other)).notes[0]


def test_sharing_by_likelihood_equals_the_models_made_by_hand():
    rest = "cr(z, df=2) + I(centre > 2)"
    result = bms.compare_sharing(bms.Model(cohort(), f"{rest} + x", bms.Cox()), "x", "aic")
    assert result.loc["absent", "aic"] == pytest.approx(mle(rest, bms.Cox()).aic)
    by_hand = mle([rest, bms.Effect("x", by="source")], bms.Cox())
    assert result.loc["source", "aic"] == pytest.approx(by_hand.aic)
    assert list(result.loc["source", ["against", "df"]]) == ["shared", 1]
    added = bms.compare_sharing(bms.Model(cohort(), rest, bms.Cox()), "x", "aic")
    np.testing.assert_allclose(added["aic"], result["aic"])
    with pytest.raises(bms.ModelError, match="shares 'x:z'"):
        bms.compare_sharing(bms.Model(cohort(), "x * z"), "x", "aic")
