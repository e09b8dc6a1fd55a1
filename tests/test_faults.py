"""Interruptions, shared and unwritable caches, and requests past the limits."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import simulator

import bayes_ms as bms
from bayes_ms.backend import sampling

PACKAGE = Path(bms.__file__).parent
FIT = """
import bayes_ms as bms
data = bms.Histories.from_wide(
    bms.datasets.mgus2(), bms.StateGraph(["a->b"]), initial="a", events={"b": ("futime", "death")}
)
fit = bms.Model(data, baseline=bms.Constant()).fit(random_seed=1)
print(bms.__file__, fit.intensities().iloc[0, 0])
"""
posix = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's signals and limits")


@pytest.fixture
def model():
    data = bms.Histories.from_intervals(
        simulator.illness_death(300, 1), bms.StateGraph.illness_death()
    )
    return bms.Model(data, "trt + age")


@pytest.fixture
def interrupt_after(monkeypatch):
    """Sends this process a real Ctrl-C once the chains have taken so many steps."""

    sample = sampling.Sampler.sample

    def arm(steps):
        sent = threading.Event()

        def report(finished, divergences):
            if finished >= steps and not sent.is_set():
                sent.set()
                os.kill(os.getpid(), signal.SIGINT)

        monkeypatch.setattr(sampling.Sampler, "sample", lambda own, s, _: sample(own, s, report))

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield arm
    signal.signal(signal.SIGINT, before)


def children():
    return {
        pid for own in Path("/proc/self/task").glob("*/children") for pid in own.read_text().split()
    }


@posix
def test_ctrl_c_keeps_the_draws_so_far_and_marks_them(model, interrupt_after, tmp_path):
    whole, before = model.fit(random_seed=1), children()
    interrupt_after(3000)
    with pytest.warns(bms.ConvergenceWarning, match="Incomplete: sampling was interrupted"):
        fit = model.fit(200_000, random_seed=1)
    assert 1000 < fit.idata["posterior"].sizes["draw"] < 800_000
    assert not fit.convergence.ok
    assert children() <= before
    ours, theirs = fit.coefficients(), whole.coefficients()
    assert (abs(ours["estimate"] - theirs["estimate"]) < 0.2 * theirs["se"]).all()
    fit.save(tmp_path / "fit.nc")
    assert bms.load(tmp_path / "fit.nc").convergence.interrupted


@posix
def test_ctrl_c_with_no_draw_to_keep_or_within_a_study_stops_everything(model, interrupt_after):
    fit = model.fit(random_seed=1)
    interrupt_after(1)
    with pytest.raises(KeyboardInterrupt):
        model.fit(tune=200_000)
    interrupt_after(3000)
    with pytest.raises(KeyboardInterrupt):
        bms.sensitivity(fit, {"tight": bms.Prior("Normal", sigma=0.1)}, draws=200_000)
    interrupt_after(3000)
    with pytest.raises(KeyboardInterrupt), pytest.warns(bms.ConvergenceWarning, match="Incomplete"):
        bms.sensitivity(model, {"tight": bms.Prior("Normal", sigma=0.1)}, draws=200_000)


@posix
def test_two_processes_share_a_cold_cache_from_an_install_that_they_cannot_write_to(tmp_path):
    copy = shutil.copytree(
        PACKAGE, tmp_path / "site" / "bayes_ms", ignore=lambda *_: ["__pycache__"]
    )
    # Permissions do not bind root. A file where each cache folder would go does.
    for folder in [copy, *(own for own in copy.iterdir() if own.is_dir())]:
        (folder / "__pycache__").touch()
    files = set(copy.rglob("*"))
    environment = os.environ | dict(XDG_CACHE_HOME=str(tmp_path / "cache"))
    environment.pop("NUMBA_CACHE_DIR", None)

    def start(check=""):
        options = dict(cwd=copy.parent, env=environment, stdout=subprocess.PIPE, text=True)
        return subprocess.Popen([sys.executable, "-W", "error", "-c", FIT + check], **options)

    outputs = [own.communicate()[0] for own in [start(), start()]]
    later = start("import sys; assert 'pymc' not in sys.modules")
    outputs.append(later.communicate()[0])
    assert later.returncode == 0
    (output,) = set(outputs)
    source, rate = output.split()
    df = bms.datasets.mgus2()
    assert float(rate) == pytest.approx(df["death"].sum() / df["futime"].sum(), rel=0.005)
    assert Path(source).parent == copy
    assert set(copy.rglob("*")) == files


PAST_THE_LIMITS = """
import resource
import numpy as np, pandas as pd
import bayes_ms as bms

df = bms.datasets.mgus2()
data = bms.Histories.from_wide(
    df, bms.StateGraph(["a->b"]), initial="a", events={"b": ("futime", "death")}
)
process = bms.Process({"a->b": 0.1}, hazard_ratios={"x": {"a": 2}})
model = bms.Model(data, "age")
model.fit(random_seed=1), process.predict({"x": 0}, [1]), process.simulate({"x": 0}, censor=1)
used = resource.getrusage(resource.RUSAGE_SELF)
size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**30,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(used.ru_utime + used.ru_stime) + 20,) * 2)
for request in [
    lambda: bms.StateGraph([(i, i + 1) for i in range(10_000)]),
    lambda: bms.Piecewise(cuts=np.arange(10**6)),
    lambda: bms.Piecewise(pieces=10**6),
    lambda: data.lexis("time", "duration", cuts={"time": np.arange(10**6)}),
    lambda: process.predict(pd.DataFrame({"x": np.arange(10**6) / 1e6}), np.arange(1, 10**5)),
    lambda: process.simulate({"x": 0}, n=10**10, censor=1),
    lambda: model.fit(10**9),
    lambda: model.fit(chains=10**7),
    lambda: model.prior(10**10),
    lambda: bms.calibrate(model, 10**7),
]:
    try:
        request()
    except ValueError as error:
        print(error)
"""


@posix
def test_requests_past_the_limits_are_refused_under_a_cap_on_memory_and_time():
    run = subprocess.run([sys.executable, "-c", PAST_THE_LIMITS], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert ["past the limit of" in line for line in run.stdout.splitlines()] == [True] * 10
