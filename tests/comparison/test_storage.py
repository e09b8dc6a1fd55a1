"""Saving and loading."""

import datetime
import decimal
import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from comparison.fits import cohort, made_up, plain_fit, read, table
from hypothesis import given, settings
from hypothesis import strategies as st

import bayes_ms as bms
from bayes_ms.assess.atomic import read_tree
from bayes_ms.storage import files
from bayes_ms.storage.records import Encoder, decode

FIXTURE = Path(__file__).parent / "format_1.nc"
PROFILE = {"x": 0.3, "z": 2.0, "arm": "b", "dose": 1.0, "year": 2001.0, "a/b $<i>": 1.0}


def rich_data():
    df = table(120).assign(**{"year": lambda d: 2000 + d["z"], "a/b $<i>": lambda d: d["x"] ** 2})
    doses = pd.concat([df[["id"]].assign(t=t, dose=df["z"] * t) for t in (0, 0.7)])
    return read(df, clocks={"calendar": "year"}).with_covariates(doses, time="t")


def round_trip(value):
    encoder = Encoder()
    return decode(json.loads(json.dumps(encoder(value))), encoder.arrays, lambda made: None)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.nc"


MODELS = {
    "formulas": ["cr(z, df=3) + poly(x, 2) * C(arm, contr.sum) + np.sqrt(`a/b $<i>`) + dose"],
    "more formulas": ["bs(z, df=4) + scale(x):arm + center(year)", bms.Weibull("duration")],
    "varying": [
        bms.Effect("x", varying=bms.Spline(df=4), reference=1),
        bms.Piecewise(strata="arm"),
    ],
    "latent": [
        [bms.Effect("x", by="pooled"), bms.Effect("z", prior=bms.Horseshoe()), bms.Frailty()],
        bms.Gompertz(by="all", proportional=True),
    ],
    "surface": ["x", bms.Surface(bms.Piecewise(cuts=[1]), bms.Piecewise("calendar", cuts=[2003]))],
    "sum": [bms.Frailty("centre"), bms.Constant() + bms.Piecewise("calendar", cuts=[2003])],
}


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("data", [True, False])
def test_a_loaded_fit_gives_the_same_tables_and_predictions(name, data, path):
    fit = made_up(bms.Model(rich_data(), *MODELS[name]), draws=4, scale=0.1)
    fit.save(path, data=data)
    loaded = bms.load(path)
    tables = ["intensities", "baseline_parameters"]
    tables += ["coefficients", "hazard_ratios"] * bool(fit._layout.effects)
    for method in tables + ["pooling", "frailty_spreads"] * (name == "latent"):
        pd.testing.assert_frame_equal(getattr(loaded, method)(), getattr(fit, method)())
    ours, theirs = (own.predict(PROFILE, [0.5, 1]).occupancy for own in (fit, loaded))
    xr.testing.assert_equal(ours, theirs)
    assert repr(loaded).replace(" (not held)", "") == repr(fit)
    assert repr(fit.model).startswith(repr(loaded.model))
    if data:
        xr.testing.assert_equal(loaded.to_arviz(), fit.to_arviz())
        pd.testing.assert_frame_equal(loaded.model.data.to_intervals(), rich_data().to_intervals())


def test_a_cox_fit_predicts_the_same_and_is_refused_without_data(path):
    fit = made_up(bms.Model(cohort(), "x", bms.Cox()), draws=4)
    fit.save(path)
    pd.testing.assert_frame_equal(bms.load(path).cox_baseline([1]), fit.cox_baseline([1]))
    with pytest.raises(bms.ModelError, match="Cox baseline cannot be saved with data=False"):
        fit.save(path, data=False)


def test_a_new_process_loads_scores_and_refits_without_pymc(path):
    fit = plain_fit()
    fit.save(path)
    script = f"""
import sys
from bayes_ms.storage.files import load
fit = load({str(path)!r})
again = fit.model.fit(random_seed=1)
risk = fit.predict(dict(x=1, z=2), [1]).summary()["estimate"].iloc[0]
print(fit.loo().elpd, risk, again.coefficients()["estimate"].iloc[0], int("pymc" in sys.modules))
"""
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    risk = fit.predict(dict(x=1, z=2), [1]).summary()["estimate"].iloc[0]
    expected = [fit.loo().elpd, risk, fit.coefficients()["estimate"].iloc[0], 0]
    assert list(map(float, output.split())) == pytest.approx(expected, rel=1e-12)
    xr.testing.assert_equal(az.from_netcdf(path)["posterior"], fit.idata["posterior"])


def test_the_form_without_data_holds_nothing_of_any_subject(path):
    df = table(60).assign(id=lambda d: "secret" + d["id"])
    effects = [bms.Effect("x", varying=bms.Linear()), bms.Frailty()]
    fit = made_up(bms.Model(read(df), effects, bms.Constant()))
    fit.save(path)
    assert b"secret" in path.read_bytes()
    fit.save(path, data=False)
    content = path.read_bytes()
    assert b"secret" not in content
    assert not any(value.tobytes() in content for value in df[["x", "z"]].to_numpy().ravel())
    loaded = bms.load(path)
    assert "frailty" not in loaded.idata["posterior"]
    for method in ("loo", "waic", "kfold", "power_scale", "frailties", "prior_and_posterior"):
        with pytest.raises(bms.ModelError, match="saved with data=False"):
            getattr(loaded, method)()
    with pytest.raises(bms.ModelError, match="saved with data=False"):
        bms.sensitivity(loaded, dict(a=bms.Constant()))
    assert loaded.model.replace(data=read(df)).design.n_theta == fit.model.design.n_theta
    loaded.save(path)
    pd.testing.assert_frame_equal(bms.load(path).hazard_ratios(), fit.hazard_ratios())


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([1, None], dtype="Int64"),
        pd.Series([True, None], dtype="boolean"),
        pd.Series([0.1, None], dtype="float32"),
        pd.Series([1.5, None], dtype="double[pyarrow]"),
        pd.Series(["é<", None], dtype="str"),
        pd.Series(["a", None], dtype="string"),
        pd.Series([1, "1", True, None, decimal.Decimal("1.1"), datetime.date(2001, 2, 3)]),
        pd.Series(pd.Categorical(["b", None], ["c", "b"], ordered=True), index=[7, 7]),
        pd.cut(pd.Series([1.0, 3.0]), 2),
        pd.Series(pd.to_datetime(["2020-01-01", None])),
        pd.Series(pd.to_datetime(["2020-07-01", None]).tz_localize("Europe/Oslo")),
        pd.Series(pd.to_timedelta(["36h", None])),
        pd.Series(pd.period_range("2020-01", periods=2, freq="M")),
    ],
    ids=lambda column: str(column.dtype),
)
def test_columns_keep_their_types(column):
    pd.testing.assert_series_equal(round_trip(column), column)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.recursive(
        leaves := st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False)
        | st.text(),
        lambda inner: (
            st.lists(inner) | st.tuples(inner) | st.dictionaries(st.tuples(leaves) | leaves, inner)
        ),
        max_leaves=8,
    )
)
def test_plain_values_come_back_as_they_were(value):
    assert repr(round_trip(value)) == repr(value)


def rewritten(path, old, new):
    """Edit the stored record, and give the file a checksum that matches."""
    tree = read_tree(path)
    own = tree["bayes_ms"].to_dataset()
    text = own["record"].to_numpy().tobytes().decode()
    assert old in text
    record = "record_dim", np.frombuffer(text.replace(old, new).encode(), np.uint8)
    tree["bayes_ms"] = own.drop_vars("record").assign(record=record)
    tree["bayes_ms"].attrs["checksum"] = files._checksum(tree)
    tree.to_netcdf(path, engine="h5netcdf")


@pytest.mark.parametrize("field", ["expr", "formula"])
@pytest.mark.parametrize(
    "code",
    [
        "log(z + open('MARK', 'w').fileno())",
        "np.save('MARK', z)",
        "log(z.to_csv('MARK'))",
        "log(`np`.save('MARK', z))",
        "I([open('MARK', 'w') for z in [1]])",
        "I(z.__class__)",
    ],
)
def test_a_stored_formula_that_calls_anything_else_is_not_run(field, code, path):
    made_up(bms.Model(cohort(30), "log(z)", bms.Constant()), draws=4).save(path)
    code = code.replace("MARK", str(path.with_name("mark")))
    rewritten(path, f'"{field}":"log(z)"', f'"{field}":"{code}"')
    with pytest.raises(bms.FileError, match="trusted=True"):
        bms.load(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_trusted_file_may_use_any_function(path):
    fit = made_up(bms.Model(cohort(30), "np.nan_to_num(z)", bms.Constant()), draws=4)
    fit.save(path)
    with pytest.raises(bms.FileError, match=r"np\.nan_to_num"):
        bms.load(path)
    pd.testing.assert_frame_equal(bms.load(path, trusted=True).coefficients(), fit.coefficients())


def test_damaged_foreign_and_newer_files(path):
    def refused(message):
        with pytest.raises(bms.FileError, match=message):
            bms.load(path)

    with pytest.raises(FileNotFoundError):
        bms.load(path)
    whole, tree = FIXTURE.read_bytes(), read_tree(FIXTURE)
    for content in (b"", b"id,time\n", whole[: len(whole) // 2]):
        path.write_bytes(content)
        refused("damaged, or is not a netCDF")
    draw = tree["posterior"]["coefficient"].to_numpy().ravel()[5].tobytes()
    path.write_bytes(whole.replace(draw, bytes(8)))
    refused("checksum")
    path.write_bytes(whole)
    rewritten(path, '"type":"Constant"', '"type":"Popen"')
    refused("no kind of record 'Popen'")
    tree.drop_nodes("bayes_ms").to_netcdf(path, engine="h5netcdf")
    refused("not written by Fit.save")
    tree["bayes_ms"].attrs["format_version"] = 99
    tree.to_netcdf(path, engine="h5netcdf")
    refused("format version 99.*Upgrade")


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def fail(tree, target, **options):
        target.write_bytes(b"half")
        raise OSError("disk full")

    path.write_bytes(b"old")
    monkeypatch.setattr(xr.DataTree, "to_netcdf", fail)
    with pytest.raises(OSError, match="disk full"):
        plain_fit().save(path)
    assert [own.read_bytes() for own in path.parent.iterdir()] == [b"old"]


def test_a_file_of_format_1_still_loads():
    model = bms.Model(cohort(30), bms.Effect("cr(z, df=2) + arm", by="all"), bms.Constant())
    fit, loaded = made_up(model, draws=10), bms.load(FIXTURE)
    ours, theirs = (own.predict(PROFILE, [1]).occupancy for own in (fit, loaded))
    xr.testing.assert_allclose(ours, theirs)
    xr.testing.assert_allclose(*(own.to_arviz()["log_likelihood"].dataset for own in (fit, loaded)))
