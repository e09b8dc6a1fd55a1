"""A 20-prior study against one warm fit, and the memory of LOO for 100,000 subjects.

Usage: python benchmarks/studies.py [--priors 20] [--subjects 100000]
Each figure is of a whole process, from its first import.
"""

import argparse
import resource
import subprocess
import sys
import time
from pathlib import Path

MOST_RATIO = 5
MOST_GB = 2


def ebmt4_model():
    """Twelve transitions, six covariate columns on each, and ten smoothed pieces."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
    import cohorts

    import bayes_ms as bms

    return bms.Model(cohorts.ebmt4(), "year + agecl + proph + match", bms.Piecewise(pieces=10))


def one_fit(_: int) -> None:
    ebmt4_model().fit(random_seed=1, progressbar=False).hazard_ratios()


def prior_study(n: int) -> None:
    import numpy as np

    import bayes_ms as bms

    priors = {float(s): bms.Prior("Normal", sigma=s) for s in np.geomspace(0.05, 2.5, n)}
    study = bms.sensitivity(ebmt4_model(), priors, progressbar=False)
    if study.failures or not study.table["converged"].all():
        sys.exit("A fit failed, or did not converge.")


def large_loo(n: int) -> None:
    import numpy as np
    import pandas as pd

    import bayes_ms as bms

    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, 6))
    x[:, 3:] = x[:, 3:] > 0
    ill, dead, stay = rng.exponential([[2], [5], [1.5]] * np.exp(-0.2 * x.sum(axis=1)))
    death, end = np.where(ill < dead, ill + stay, dead), rng.uniform(2, 6, n)
    df = pd.DataFrame(x, columns=list("abcdef")).assign(
        ill=np.where(ill < np.minimum(dead, end), ill, np.nan),
        dead=np.where(death < end, death, np.nan),
        end=np.minimum(death, end),
    )
    data = bms.Histories.from_wide(
        df,
        bms.StateGraph.illness_death(),
        initial="well",
        exit="end",
        events={"ill": "ill", "dead": "dead"},
    )
    model = bms.Model(data, "a + b + c + d + e + f", bms.Piecewise(pieces=10))
    model.fit(random_seed=1, progressbar=False).loo()


JOBS = {job.__name__: job for job in (one_fit, prior_study, large_loo)}


def measured(job: str, size: int = 0) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    began = time.perf_counter()
    command = [sys.executable, __file__, "--job", job, "--size", str(size)]
    peak = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
    return time.perf_counter() - began, float(peak)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--priors", type=int, default=20)
    parser.add_argument("--subjects", type=int, default=100_000)
    parser.add_argument("--job", choices=JOBS, help=argparse.SUPPRESS)
    parser.add_argument("--size", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        JOBS[options.job](options.size)
        unit = 1 if sys.platform == "darwin" else 1024
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9)
        return
    measured("one_fit")  # fills the compile cache
    fit, study = measured("one_fit"), measured("prior_study", options.priors)
    loo = measured("large_loo", options.subjects)
    rows = {
        "One warm fit of ebmt4": (*fit, ""),
        f"Study of {options.priors} priors": (
            *study,
            f"{study[0] / fit[0]:.1f} times one fit; at most {MOST_RATIO}",
        ),
        f"Fit and LOO, {options.subjects:,} subjects": (*loo, f"at most {MOST_GB} GB"),
    }
    print(f"{'':32}{'seconds':>9}{'peak GB':>9}")
    for name, (seconds, peak, target) in rows.items():
        print(f"{name:32}{seconds:9.1f}{peak:9.2f}  {target}")


if __name__ == "__main__":
    main()
