"""Simulates histories with known intensities. It shares no code with the package."""

import numpy as np
import pandas as pd


def simulate(intensities, subjects, *, initial, horizon, seed, steps=400):
    """Start-stop rows for each row of `subjects`, followed to a time up to `horizon`.

    `intensities` maps "a->b" to a function of time, duration and the subjects' columns, which is
    held constant over each small step.
    """
    rng, n = np.random.default_rng(seed), len(subjects)
    end = horizon * rng.uniform(0.4, 1, n)
    state, entered, now = np.full(n, initial, dtype=object), np.zeros(n), np.zeros(n)
    columns, rows = {name: values.to_numpy() for name, values in subjects.items()}, []
    pairs = [name.split("->") for name in intensities]
    for edge in np.linspace(0, horizon, steps + 1)[1:]:
        stop = np.minimum(edge, end)
        while (waiting := now < stop).any():
            middle = (now + stop) / 2
            with np.errstate(divide="ignore"):
                rates = [
                    rate(middle, middle - entered, columns) * (state == source) * waiting
                    for rate, (source, _) in zip(intensities.values(), pairs, strict=True)
                ]
                waits = rng.exponential(size=(len(pairs), n)) / np.array(rates)
            when, which = now + waits.min(axis=0), waits.argmin(axis=0)
            for i in np.flatnonzero(when < stop):
                rows.append((i, entered[i], when[i], *pairs[which[i]]))
                state[i], entered[i] = pairs[which[i]][1], when[i]
            now = np.where(waiting, np.minimum(when, stop), now)
    exits = {source for source, _ in pairs}
    rows += [(i, entered[i], end[i], state[i], None) for i in range(n) if state[i] in exits]
    table = pd.DataFrame(rows, columns=["id", "start", "stop", "from", "to"])
    return table.join(subjects.reset_index(drop=True), on="id")


def subjects(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        dict(trt=rng.integers(0, 2, n), age=rng.normal(60, 10, n), entry=rng.uniform(0, 10, n))
    )


def illness_death(n, seed, *, trt=(-0.5, 0.3, 0.6), age=(0.02, 0.05, 0), rates=(0.2, 0.1, 0.4)):
    """Constant baselines, and the log hazard ratios of each transition in turn."""
    intensities = {
        name: lambda t, u, x, k=k: rates[k] * np.exp(trt[k] * x["trt"] + age[k] * (x["age"] - 60))
        for k, name in enumerate(["well->ill", "well->dead", "ill->dead"])
    }
    return simulate(intensities, subjects(n, seed), initial="well", horizon=6, seed=seed, steps=1)
