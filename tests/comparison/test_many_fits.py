"""Executors, failures and resuming."""

import os
import signal
import sys
import time
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache

import pandas as pd
import pytest
from comparison.fits import cohort, plain_fit, read, table

import bayes_ms as bms
from bayes_ms.assess.many_fits import Recipe, fingerprint

PRIORS = {sigma: bms.Prior("Normal", sigma=sigma) for sigma in (0.05, 0.1, 0.2, 0.4)}


def study(priors=PRIORS, **options):
    return bms.sensitivity(plain_fit(), priors, **options)


@cache
def local():
    return study().table


def count_fits(monkeypatch, raising=None):
    """Counts fits. The third raises, if there is something to raise."""
    calls, original = [], Recipe.fit_model

    def fit(recipe, model):
        calls.append(recipe)
        if raising and len(calls) == 3:
            raise raising
        return original(recipe, model)

    monkeypatch.setattr(Recipe, "fit_model", fit)
    return calls


def test_threads_give_the_same_draws():
    with ThreadPoolExecutor(2) as pool:
        pd.testing.assert_frame_equal(study(executor=pool).table, local())
        assert plain_fit().kfold(2, executor=pool).elpd == plain_fit().kfold(2).elpd


def test_a_failed_fit_loses_no_others(monkeypatch):
    expected = local().drop(0.2, level=0)
    count_fits(monkeypatch, MemoryError("no room"))
    with pytest.warns(bms.FailedFitWarning, match="0.2: MemoryError: no room"):
        result = study()
    assert list(result.failures) == [0.2]
    pd.testing.assert_frame_equal(result.table, expected)


def test_an_interrupted_run_resumes(monkeypatch, tmp_path):
    expected, calls = local(), count_fits(monkeypatch, KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        study(folder=tmp_path)
    pd.testing.assert_frame_equal(study(folder=tmp_path).table, expected)
    assert len(calls) == 3 + 2
    next(tmp_path.iterdir()).write_bytes(b"cut short")
    study(PRIORS | {0.05: bms.Prior("Normal", sigma=0.0500001)}, folder=tmp_path)
    study(folder=tmp_path)
    assert len(calls) == 5 + 2


def test_a_kept_fit_is_known_by_its_data_model_and_settings():
    def key(df, formula="cr(z, df=3) + C(arm, contr.sum)", seed=1, **options):
        return fingerprint(Recipe.of(bms.Model(read(df), formula), seed, options))

    df = table(50)
    assert key(df) == key(df.copy())
    others = [
        key(df.assign(z=df["z"][::-1].values)),
        key(df, "z"),
        key(df, seed=2),
        key(df, tune=9),
    ]
    assert len({key(df), *others}) == 5


def test_a_model_with_added_terms_is_not_refitted_without_them():
    import pymc as pm

    model = bms.Model(cohort(), "x", bms.Constant())
    with model.pymc_model:
        pm.Potential("penalty", -model.pymc_model["coefficient"].sum())
    with pytest.raises(bms.ModelError, match="Terms were added"):
        bms.sensitivity(model, PRIORS)


def _die_once(marker, function, *arguments):
    """The first worker to finish a fit is killed before it can hand the result back."""
    result = function(*arguments)
    try:
        with open(marker, "x") as file:
            file.write(str(os.getpid()))
    except FileExistsError:
        return result
    os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(60)


class Killing(Executor):
    def __init__(self, executor, marker):
        self.executor, self.marker = executor, marker

    def submit(self, function, *arguments):
        return self.executor.submit(_die_once, self.marker, function, *arguments)


def test_a_cluster_that_loses_a_worker_gives_the_same_draws(tmp_path):
    distributed = pytest.importorskip("distributed")
    cloudpickle = pytest.importorskip("cloudpickle")
    expected, marker = local(), tmp_path / "killed"
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    options = dict(host="127.0.0.1", dashboard_address="127.0.0.1:0", local_directory=tmp_path)
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        workers = client.run(os.getpid).values()
        result = study(executor=Killing(client.get_executor(), marker), folder=tmp_path / "fits")
    assert int(marker.read_text()) in workers
    assert not result.failures
    pd.testing.assert_frame_equal(result.table, expected)
