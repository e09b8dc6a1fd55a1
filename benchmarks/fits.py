"""Whole-process fits beside their peers. Usage: python fits.py [NAME ...]"""

import sys
import tempfile
from pathlib import Path

import measure
import numpy as np
import pandas as pd
import workloads

from bayes_ms.numerics.cells import split


def rows_of(model, *, at_cuts):
    """A model's intervals for a peer: one row for each transition at risk, split or not."""
    tables = []
    for curve in model.design.curves:
        clocks, transition = curve.readings.values(), curve.transition
        starts, stops = [own.start for own in clocks], [own.stop for own in clocks]
        cuts = [transition.breaks(clock)[: None if at_cuts else 0] for clock in curve.readings]
        row, pieces, begin, end = parts = split(
            starts, stops, cuts, [own.tolerance for own in clocks]
        )
        x = curve.x[curve.pattern[row]]
        table = pd.DataFrame(x - x.min(axis=0) * at_cuts).add_prefix("x")
        table[[f"piece{i or ''}" for i in range(len(pieces))]] = np.transpose(pieces)
        table = table.assign(
            transition=transition.index, event=1 * (curve.is_event[row] & parts.is_last)
        )
        tables.append(
            table.assign(
                exposure=(end - begin) * curve.lengths[row],
                start=starts[0][row],
                stop=stops[0][row],
            )
        )
    return pd.concat(tables).query("exposure > 0")


def ours(*arguments):
    return dict(
        warm=measure.warm("workloads.py", *arguments), cold=measure.cold("workloads.py", *arguments)
    )


def ebmt4(file):
    rows_of(workloads.ebmt4(), at_cuts=True).to_csv(file, index=False)
    peers = {
        "rstanarm": measure.r("rstanarm", "peer_rstanarm.R", file),
        "textbook PyMC": measure.python("peer_pymc.py", "split", file),
    }
    measure.report("ebmt4: 12 transitions, 6 columns each, 10 pieces", ours("ebmt4"), peers)


def simulated(file):
    rows_of(workloads.simulated(20_000), at_cuts=False).to_csv(file, index=False)
    plain = measure.warm("peer_pymc.py", "unsplit", file, runs=1)
    warm = measure.warm("workloads.py", "simulated", 20_000)
    measure.report("20,000 simulated subjects", dict(warm=warm), {"plain PyTensor graph": plain})


def scaling(file):
    runs = {
        f"{n:,}": measure.python("workloads.py", "simulated", n)
        for n in (20_000, 200_000, 1_000_000)
    }
    measure.report("Simulated subjects, warm", runs, {})


def dmlate(file):
    rows_of(workloads.dmlate(), at_cuts=True).to_csv(file, index=False)
    peers = dict(rstanarm=measure.r("rstanarm", "peer_rstanarm.R", file))
    measure.report(
        "DMlate: duration times calendar", dict(warm=measure.warm("workloads.py", "dmlate")), peers
    )


def pbc(file, name="pbc", form="constant"):
    workloads.pbc_visits().to_csv(file, index=False)
    peers = dict(JMbayes2=measure.r("JMbayes2", "peer_jmbayes2.R", file, form, 21_000))
    measure.report(f"pbcseq: a joint model with a {form} association", ours(name), peers)


def pbc_spline(file):
    pbc(file, "pbc-spline", "spline")


def joint(file):
    workloads.simulated_visits(5_000).to_csv(file, index=False)
    peers = dict(JMbayes2=measure.r("JMbayes2", "peer_jmbayes2.R", file, "constant", 350))
    warm = measure.python("workloads.py", "joint", 5_000)
    measure.report("A joint model of 5,000 simulated subjects", dict(warm=warm), peers)


def joint_large(file):
    measure.report(
        "The same of 30,000", dict(warm=measure.python("workloads.py", "joint", 30_000)), {}
    )


BENCHMARKS = {
    own.__name__: own
    for own in (ebmt4, simulated, scaling, dmlate, pbc, pbc_spline, joint, joint_large)
}


def main(names=()):
    with tempfile.TemporaryDirectory() as folder:
        for name in names or BENCHMARKS:
            BENCHMARKS[name](Path(folder) / "rows.csv")


if __name__ == "__main__":
    main(sys.argv[1:])
