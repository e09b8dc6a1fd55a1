"""Times every public call at the usual size and at ten times it, with the memory that it adds.

Usage: python benchmarks/every_call.py [SUBJECTS]
Compiling is left out, by a small run first. Memory is what the call adds at its peak, and
needs Linux.
"""

import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import matplotlib
import measure
import numpy as np
import pandas as pd
import workloads

import bayes_ms as bms

USUAL = 2_000
TIMES = np.linspace(0.5, 8, 16)


def gigabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20


class Stopwatch(dict):
    def __call__(self, name, call, *arguments, **options):
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before, began = gigabytes("VmRSS"), time.perf_counter()
        result = call(*arguments, **options)
        if name.startswith("plot"):
            np.ravel(result)[0].figure.canvas.draw()
            matplotlib.pyplot.close("all")
        self[name] = time.perf_counter() - began, 1024 * (gigabytes("VmHWM") - before)
        return result


def reading(timed, n):
    df, graph = workloads.cohort(n), workloads.ILLNESS_DEATH
    data = timed("from_wide", workloads.read_cohort, df)
    rows = timed("to_intervals", data.to_intervals)
    timed("from_intervals", bms.Histories.from_intervals, rows, graph)
    events = rows.rename(columns={"stop": "time", "to": "state"})[["id", "time", "state"]]
    timed("from_events", bms.Histories.from_events, events, graph, initial="well")
    lines = rows.merge(pd.DataFrame(list(graph.pairs), columns=["from", "possible"]))
    lines = lines.assign(status=1 * (lines["to"] == lines["possible"]), to=lines["possible"])
    lines = lines.rename(columns={"start": "Tstart", "stop": "Tstop"})
    timed("from_long", bms.Histories.from_long, lines, graph)
    doses = pd.DataFrame(dict(id=np.repeat(data.ids, 5), time=np.tile(np.arange(5.0), n)))
    doses["dose"] = np.random.default_rng(0).normal(size=len(doses))
    merged = timed("with_covariates", data.with_covariates, doses, time="time")
    timed("audit", lambda: str(merged.audit()))
    timed("lexis", data.lexis, "time", "duration")
    timed("aalen_johansen", bms.aalen_johansen, data)
    return data, df


def analysing(timed, data, df):
    formula = " + ".join(workloads.COVARIATES)
    model = timed("Model", bms.Model, data, formula)
    timed("print(model)", str, model)
    mle = timed("mle", model.mle)
    timed("mle, Cox", model.replace(baseline=bms.Cox()).mle)
    timed("coefficients, robust", mle.coefficients)
    timed("lr_test", bms.lr_test, bms.Model(data, "x0", model.freeze().baseline).mle(), mle)
    timed("prior", model.prior)
    fit = timed("fit", model.fit, random_seed=1)
    reset = timed(
        "fit, duration", model.replace(baseline=bms.Piecewise("duration")).fit, random_seed=1
    )
    timed("hazard_ratios", fit.hazard_ratios)
    timed("intensities", fit.intensities)
    timed("predict", lambda: fit.predict(df[:1], TIMES).summary())
    timed("predict, duration", lambda: reset.predict(df[:1], TIMES).summary())
    timed("standardise, 100 draws", fit.standardise, times=[5], at={"x0": [0, 1]}, draws=100)
    timed("simulate", fit.simulate, random_seed=1)
    timed("check_events", fit.check_events)
    timed("check_occupancy", fit.check_occupancy, random_seed=1)
    timed("score", fit.score, data, [5])
    timed("loo", fit.loo)
    timed("waic", fit.waic)
    reset.loo()
    timed("compare", bms.compare, dict(time=fit, duration=reset))
    timed("power_scale", fit.power_scale)
    priors = {sd: bms.Prior("Normal", sigma=sd) for sd in (0.1, 0.3, 1)}
    timed("sensitivity, 3 priors", bms.sensitivity, fit, priors)
    timed("plot_hazard_ratios", fit.plot_hazard_ratios)
    timed("plot_intensities", fit.plot_intensities)
    with tempfile.TemporaryDirectory() as folder:
        timed("save", fit.save, path := Path(folder) / "fit.nc")
        timed("load", bms.load, path)


def with_markers(timed, n):
    visits = workloads.simulated_visits(n)
    model = timed("joint: Model", workloads.joint, visits)
    fit = timed("joint: fit", model.fit, random_seed=1)
    subject = model.data.subset(visits.query("exit > 3")["id"][:1])
    timed("joint: predict", fit.predict, subject, [5, 8], start=3, visits=visits)
    timed("joint: simulate", fit.simulate, random_seed=1)
    timed("joint: loo", fit.loo)


def run(n):
    timed = Stopwatch()
    analysing(timed, *reading(timed, n))
    with_markers(timed, n // 5)
    return timed


def main(n=USUAL):
    start = measure.process([sys.executable, "-c", "import bayes_ms; print({})"])
    print(f"import bayes_ms: {start['seconds']:.2f} s, {1024 * start['peak_gb']:.0f} MB")
    matplotlib.use("Agg")
    warnings.simplefilter("ignore", bms.ConvergenceWarning)
    run(400)
    runs = {f"{size:,}": pd.DataFrame(run(size), ["s", "MB"]).T for size in (n, 10 * n)}
    table = pd.concat(runs, axis=1)
    table["growth", ""] = table.iloc[:, 2] / table.iloc[:, 0]
    print(table.to_string(float_format="{:.2f}".format))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
