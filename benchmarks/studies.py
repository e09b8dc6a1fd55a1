"""A 20-prior study against one warm fit, and the memory of LOO for 100,000 subjects.

Each figure is of a whole process. Usage: python benchmarks/studies.py
"""

import sys

import measure
import numpy as np
import workloads

import bayes_ms as bms


def prior_study():
    priors = {float(sd): bms.Prior("Normal", sigma=sd) for sd in np.geomspace(0.05, 2.5, 20)}
    study = bms.sensitivity(workloads.ebmt4(), priors)
    if study.failures or not study.table["converged"].all():
        sys.exit("A fit failed, or did not converge.")


def large_loo():
    workloads.simulated(100_000).fit(random_seed=1).loo()


def main():
    study = {"20 priors": measure.warm("studies.py", "prior_study", runs=1)}
    measure.report("ebmt4", {"one fit": measure.warm("workloads.py", "ebmt4")}, study)
    loo = {"fit and LOO": measure.python("studies.py", "large_loo")}
    measure.report("100,000 simulated subjects", loo, {})


if __name__ == "__main__":
    if sys.argv[1:]:
        dict(prior_study=prior_study, large_loo=large_loo)[sys.argv[1]]()
        print("{}")
    else:
        main()
