"""The long study of simulation-based calibration, with a wrong likelihood as its control.

Usage: python benchmarks/calibration.py [--replications 200] [--models NAME ...] [--folder DIR]
The exit status is 0 if every right model passes and the wrong one fails.
"""

import argparse
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import bayes_ms as bms

ALPHA = 0.05  # for all the models and parameters together
WRONG = "wrong likelihood"
FOLLOW_UP = 4.0


def study(n: int) -> bms.Histories:
    """The subjects, covariates and censoring that each replication repeats."""
    rng = np.random.default_rng(0)
    ill, dead, stay = rng.exponential([[3], [8], [3]], (3, n))
    death, end = np.where(ill < dead, ill + stay, dead), rng.uniform(2, FOLLOW_UP, n)
    subjects = pd.DataFrame(
        dict(
            id=range(n),
            trt=rng.integers(2, size=n),
            x=rng.normal(size=n),
            year=rng.uniform(2000, 2006, n),
            ill=np.where(ill < np.minimum(dead, end), ill, np.nan),
            dead=np.where(death < end, death, np.nan),
            end=np.minimum(death, end),
        )
    )
    data = bms.Histories.from_wide(
        subjects,
        bms.StateGraph.illness_death(),
        id="id",
        initial="well",
        exit="end",
        events={"ill": "ill", "dead": "dead"},
        clocks={"calendar": "year"},
        unit="years",
    )
    doses = [subjects[["id"]].assign(t=t, dose=rng.normal(size=n)) for t in (0, 0.7, 1.5, 2.5)]
    return data.with_covariates(pd.concat(doses), time="t")


def marker(data: bms.Histories) -> bms.Marker:
    """Each replication simulates visits of its own. These only give the marker its reference."""
    rng, rows = np.random.default_rng(1), data.to_intervals()
    visits = rows[["id", "start"]].assign(y=rng.normal(size=len(rows)))
    return bms.Marker(
        "y ~ start + (1 + start | id)",
        visits,
        time="start",
        prior={
            "Intercept": bms.Prior("Normal", sigma=0.5),
            "start": bms.Prior("Normal", sigma=0.2),
        },
        sigma=bms.Prior("Gamma", alpha=8, beta=20),
        spread={
            "Intercept": bms.Prior("Gamma", alpha=8, beta=10),
            "start": bms.Prior("Gamma", alpha=4, beta=20),
        },
    )


def models(data: bms.Histories) -> dict[str, bms.Model]:
    slope, scale = bms.Prior("Normal", sigma=0.5), bms.Prior("HalfNormal", sigma=0.4)
    level = dict(prior=bms.Prior.rate(0.05, 1), smoothing=scale)
    pieces = bms.Piecewise(cuts=[0.5, 1, 2], **level)
    calendar = bms.Piecewise("calendar", cuts=[2003, 2006], smoothing=scale)
    curve = bms.Spline(df=4, smoothing=scale)
    by_source = bms.Effect("trt + x", by="source", prior=slope)
    stated = {
        "source-state": (by_source, pieces),
        "pooled": (bms.Effect("trt + x", by="pooled", prior=slope, spread=scale), pieces),
        "time-varying covariate": (bms.Effect("dose", prior=slope), pieces),
        "two-clock": (by_source, bms.Piecewise("duration", cuts=[0.5, 1.5], **level) * calendar),
        "time-varying effect": (bms.Effect("x", by="source", prior=slope, varying=curve), pieces),
        "frailty": ([by_source, bms.Frailty(prior=bms.Prior("HalfNormal", sigma=0.7))], pieces),
        WRONG: (by_source, pieces),
        "joint spline": (
            bms.Effect(marker(data).value, by="source", prior=slope, varying=curve),
            pieces,
        ),
    }
    return {name: bms.Model(data, *arguments) for name, arguments in stated.items()}


def without_the_censored(prior: bms.PriorDraws, draw: int, rng: np.random.Generator):
    """Fitting only those who had an event leaves the others' survival out of the likelihood."""
    data = prior.simulate(draw=draw, random_seed=rng)
    return data.subset(data.to_intervals().dropna(subset="to")["id"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replications", type=int, default=200)
    parser.add_argument("--subjects", type=int, default=300)
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--workers", type=int, default=0, help="processes; 0 fits in this one")
    parser.add_argument("--folder", type=Path, help="keeps fits for resuming, and the plots")
    options = parser.parse_args()
    known = models(study(options.subjects))
    if set(names := options.models or known) - set(known):
        parser.error(f"--models takes some of {list(known)}")
    pool = options.workers and ProcessPoolExecutor(options.workers, get_context("spawn"))
    rows = {}
    with pool or nullcontext() as executor:
        for name in names:
            result = bms.calibrate(
                known[name],
                options.replications,
                simulate=without_the_censored if name == WRONG else None,
                alpha=ALPHA / (len(known) - 1),
                executor=executor,
                folder=options.folder,
                random_seed=list(known).index(name),
            )
            print(f"{name}\n{result}\n", flush=True)
            if options.folder:
                result.plot()[0].figure.savefig(options.folder / f"{name}.png")
            table = result.table
            rows[name] = dict(
                replications=len(result.ranks),
                unconverged=len(result.unconverged),
                quantities=len(table),
                least_p=table[["p_uniform", "p_coverage"]].min(axis=None),
                threshold=result.threshold,
                coverage=table["coverage"].mean(),
                passed=result.ok,
            )
    print(pd.DataFrame.from_dict(rows, "index").to_string(float_format="{:.3g}".format))
    sys.exit(any(row["passed"] == (name == WRONG) for name, row in rows.items()))


if __name__ == "__main__":
    main()
