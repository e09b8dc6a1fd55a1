"""Runs whole processes and prints what they took."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

HERE = Path(__file__).parent
LEAST_ESS = 400
ONE_THREAD = dict(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def process(command, **environment):
    """Seconds and peak memory, with whatever the last line of its output states as JSON."""
    began = time.perf_counter()
    command = [str(part) for part in command]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | environment) as child:
        output = child.stdout.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{' '.join(command)} failed")
    seconds = time.perf_counter() - began
    return dict(seconds=seconds, peak_gb=usage.ru_maxrss / 2**20) | json.loads(
        output.splitlines()[-1]
    )


def python(script, *arguments, **environment):
    return process([sys.executable, HERE / script, *arguments], **environment)


def cold(script, *arguments):
    """With empty caches of compiled code, as on a machine's first run."""
    with tempfile.TemporaryDirectory() as folder:
        flags = f"base_compiledir={folder}"
        return python(script, *arguments, NUMBA_CACHE_DIR=folder, PYTENSOR_FLAGS=flags)


def warm(script, *arguments, runs=3):
    """The median of some runs, after one that fills the caches."""
    results = [python(script, *arguments) for _ in range(runs + 1)][1:]
    return sorted(results, key=lambda result: result["seconds"])[runs // 2]


def r(package, script, *arguments):
    """An R peer's run, or None if it is not installed."""
    rscript = shutil.which("Rscript")
    probe = [rscript, "-e", f"quit(status = !requireNamespace('{package}', quietly = TRUE))"]
    if rscript is None or subprocess.run(probe, check=False).returncode:
        print(f"{package} is not installed, or Rscript is not on the path: that peer is left out.")
        return None
    return process([rscript, HERE / script, *arguments], **ONE_THREAD)


def report(title, ours, peers):
    """Each peer's wait is scaled up to the least ESS that counts as converged."""
    table = pd.DataFrame(
        {name: run for name, run in (ours | peers).items() if run}
    ).T.infer_objects()
    if "ess" in table:
        table["wait"] = table["seconds"] * (LEAST_ESS / table["ess"]).clip(lower=1).fillna(1)
    waits = table.get("wait", table["seconds"])
    for name in ours if any(peers.values()) else ():
        table[f"over {name}"] = (waits / waits[name]).where(table.index.isin(peers))
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)
