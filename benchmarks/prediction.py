"""Prediction on ebmt4 beside flexsurv, standardising, simulating, and the coverage of intervals.

Run: uv run benchmarks/prediction.py [percent of full size], or with `coverage [studies]`.
Each timing is of a whole call with its summary table, after a small warm-up call; on ebmt4, the
median of three.
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import workloads

import bayes_ms as bms

TIMES = np.arange(1, 51) / 5
TRUTH = {"well->ill": 0.3, "well->dead": 0.1}


def seconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def ebmt4() -> tuple[bms.Histories, pd.DataFrame]:
    return workloads.ebmt4().data, pd.read_csv(workloads.DATA / "ebmt4.csv")[:1]


def peer(draws: int) -> list[float]:
    """flexsurv's seconds per draw, Markov and semi-Markov."""
    if not (rscript := shutil.which("Rscript")):
        print("Rscript is not on PATH, so flexsurv was not run.")
        return [np.nan, np.nan]
    command = [rscript, Path(__file__).with_name("peer_flexsurv.R"), str(draws)]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    if run.returncode:
        print(f"flexsurv was not run: {run.stderr.strip()}")
        return [np.nan, np.nan]
    return [float(word) for word in run.stdout.split()[-2:]]


def occupancy(share: float) -> pd.DataFrame:
    data, profile = ebmt4()
    markov, reset = peer(max(int(100 * share), 2))
    cases = {
        "Markov, 50 times": ("time", TIMES, markov),
        "semi-Markov, 1 time": ("duration", [5], reset),
        "semi-Markov, 50 times": ("duration", TIMES, np.nan),
    }
    rows = {}
    for name, (clock, times, theirs) in cases.items():
        model = bms.Model(data, "year + agecl + proph + match", bms.Piecewise(clock, pieces=10))
        fit = model.fit(random_seed=1, progressbar=False)
        asked = dict(newdata=profile, times=times, draws=max(int(4000 * share), 4))
        few = [fit.predict(profile, times, draws=4, tolerance=t) for t in (1e-4, 2e-6)]
        calls = [seconds(lambda f=fit, a=asked: f.predict(**a).summary()) for _ in range(3)]
        ours = np.median(calls) / asked["draws"]
        rows[name] = {
            "ms per draw": 1e3 * ours,
            "flexsurv": 1e3 * theirs,
            "ratio": theirs / ours,
            "error": float(np.abs(few[0].occupancy - few[1].occupancy).max()),
        }
    return pd.DataFrame(rows).T


def illness_death(clock: str) -> bms.Process:
    falling = bms.Steps(clock, cuts=[1], rates=[0.6, 0.3])
    return bms.Process({**TRUTH, "ill->dead": falling}, hazard_ratios={"trt": 0.6, "age": 1.3})


def cohort(n: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        dict(trt=np.arange(n) % 2, age=rng.normal(size=n), end=rng.uniform(2, 8, n))
    )


def large_cohorts(share: float) -> pd.DataFrame:
    """Every subject has an age of their own, so no two predictions are the same."""
    rows, some, many = {}, cohort(int(10_000 * share), 2), cohort(int(1_000_000 * share), 3)
    for name, clock in (("Markov", "time"), ("semi-Markov", "duration")):
        data = illness_death(clock).simulate(cohort(2000, 1), censor="end", random_seed=1)
        fit = bms.Model(data, "trt + age", bms.Piecewise(clock)).fit(
            random_seed=1, progressbar=False
        )

        def standardise(subjects: pd.DataFrame, fit: bms.Fit = fit) -> object:
            result = fit.standardise(subjects, [1, 3, 5], at={"trt": [0, 1]}, draws=100)
            return result.difference().summary("time_in_state")

        standardise(some[:2])
        rows[name] = {
            f"standardise {len(some):,} x 2 arms x 100 draws (s)": seconds(
                lambda: standardise(some)
            ),
            f"simulate {len(many):,} (s)": seconds(lambda fit=fit: fit.simulate(many, censor=5)),
        }
    return pd.DataFrame(rows).T


def coverage(studies: int = 200) -> pd.DataFrame:
    """The share of intervals for occupancy that hold the truth, over studies of 400 subjects."""
    rows, profile, times = {}, {"trt": 1, "age": 0.5}, [1, 3]
    for clock in ("time", "duration"):
        truth = illness_death(clock)
        true = truth.predict(profile, times).occupancy
        for kind in (bms.Piecewise, bms.Cox):
            ranks = []
            for seed in range(studies):
                data = truth.simulate(cohort(400, seed), censor="end", random_seed=seed + studies)
                model = bms.Model(data, "trt + age", kind(clock))
                draws = model.fit(random_seed=seed, progressbar=False).predict(
                    profile, times, draws=1000
                )
                ranks.append((draws.occupancy < true).mean(["chain", "draw"]))
            distance = np.abs(np.array(ranks) - 0.5)
            rows[f"{kind.__name__}({clock!r})"] = {
                f"{level:.0%}": (distance < level / 2).mean() for level in (0.5, 0.8, 0.95)
            }
    table = pd.DataFrame(rows).T
    print(table.to_string(float_format="{:.3f}".format))
    return table


def main(percent: int = 100) -> list[pd.DataFrame]:
    """Print and return the timings."""
    tables = [occupancy(percent / 100), large_cohorts(percent / 100)]
    for table in tables:
        print(table.to_string(float_format="{:.4g}".format, na_rep=""), end="\n\n")
    return tables


if __name__ == "__main__":
    if sys.argv[1:2] == ["coverage"]:
        coverage(*map(int, sys.argv[2:]))
    else:
        main(*map(int, sys.argv[1:]))
