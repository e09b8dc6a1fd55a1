"""Reading, checking and merging covariate rows, beside survival's tmerge and survcheck.

Run: uv run benchmarks/covariates.py [rows]. Both sides start from data frames in memory, after a
small warm-up call, and must give the same intervals, events and integral of the covariate.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_ms as bms

VISITS_EACH = 10


def simulate(n_rows: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Illness-death histories, and shuffled visits within each subject's follow-up."""
    rng, n = np.random.default_rng(1), n_rows // VISITS_EACH
    end = rng.integers(400, 4000, n)
    subjects = pd.DataFrame(
        dict(
            id=np.arange(n),
            age=rng.normal(60, 10, n),
            ill_at=rng.integers(1, end),
            ill=rng.binomial(1, 0.4, n),
            end=end,
            dead=rng.binomial(1, 0.5, n),
        )
    )
    share = (np.arange(VISITS_EACH) + rng.uniform(0, 0.9, (n, VISITS_EACH))) / VISITS_EACH
    share[:, 0] = 0
    days = np.floor(share * end[:, None]).ravel()
    visits = dict(id=np.repeat(np.arange(n), VISITS_EACH), time=days, x=rng.normal(1, 1, len(days)))
    return subjects, pd.DataFrame(visits).sample(frac=1, random_state=1)


def ours(subjects: pd.DataFrame, visits: pd.DataFrame) -> list[float]:
    began = time.perf_counter()
    data = bms.Histories.from_wide(
        subjects,
        bms.StateGraph.illness_death(),
        id="id",
        initial="well",
        events={"ill": ("ill_at", "ill"), "dead": ("end", "dead")},
    ).with_covariates(visits)
    x = data.values(["age", "x"], np.arange(len(data.rows)))["x"]
    seconds = time.perf_counter() - began
    integral = (x * (data.rows["stop"] - data.rows["start"])).sum()
    return [seconds, len(data.rows), data.summary()["events"].sum(), integral]


def peer(rscript: str, subjects: pd.DataFrame, visits: pd.DataFrame) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(folder) / name for name in ("subjects.csv", "visits.csv")]
        subjects.to_csv(files[0], index=False)
        visits.to_csv(files[1], index=False)
        command = [rscript, Path(__file__).with_name("peer_tmerge.R"), *files]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [float(word) for word in printed.split()]


def main(n_rows: int = 1_000_000) -> pd.DataFrame:
    """Print and return the timings at `n_rows` and at a tenth of it."""
    rscript, results = shutil.which("Rscript"), []
    ours(*simulate(1_000))
    for n in (n_rows // 10, n_rows):
        tables = simulate(n)
        seconds, *found = ours(*tables)
        result = {"rows": n, "bayes_ms (s)": seconds, "per row (µs)": 1e6 * seconds / n}
        if rscript:
            peer_seconds, *expected = peer(rscript, *tables)
            np.testing.assert_allclose(found, expected, rtol=1e-9)
            result |= {"tmerge + survcheck (s)": peer_seconds, "ratio": peer_seconds / seconds}
        results.append(result)
    table = pd.DataFrame(results)
    print(table.to_string(index=False, float_format="{:.2f}".format))
    if not rscript:
        print("Rscript is not on PATH, so survival's tmerge and survcheck were not run.")
    return table


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
