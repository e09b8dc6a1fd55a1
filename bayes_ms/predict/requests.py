"""Turns a request for a prediction, of profiles or of a whole cohort, into its result."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api import types
from scipy import sparse

from bayes_ms import limits
from bayes_ms.data.labels import label
from bayes_ms.design.intensities import Intensities
from bayes_ms.errors import DataError, ModelError, unknown
from bayes_ms.predict import engine
from bayes_ms.predict.arguments import checked_times, finite, one_number, per_row
from bayes_ms.predict.prediction import Prediction
from bayes_ms.predict.profiles import (
    Profiles,
    Subjects,
    covariate_columns,
    declared_clocks,
    refuse_beyond,
)

SCENARIOS = 1_000


@dataclass(frozen=True, eq=False)
class Request:
    """`rows` labels the result's rows, and `weights` (rows, subjects) says what each averages."""

    intensities: Intensities
    subjects: Subjects
    rows: Mapping[str, Any]
    weights: sparse.coo_array
    title: str
    times: Any
    start: Any
    path: Any
    draws: int | None
    extrapolate: bool
    options: engine.Options

    def run(self) -> Prediction:
        intensities, coords = engine.thinned(self.intensities, self.draws)
        start, subjects, graph = one_number(self.start, "start"), self.subjects, intensities.graph
        profiles = Profiles.read(intensities, subjects, start, self.path)
        if (times := self.times) is None:
            if not start < intensities.follow_up[1] < np.inf:
                raise ModelError("Say when to predict, with times=.")
            # Closer together at first, where most happens in many studies.
            times = start + (intensities.follow_up[1] - start) * np.linspace(0, 1, 101) ** 2
        times = checked_times(times, start)
        beyond, reason = profiles.beyond_data(intensities, times)
        refuse_beyond(reason, self.extrapolate)
        row, subject = self.weights.coords
        mixing = sparse.coo_array(
            (self.weights.data, (row, profiles.inverse[subject])),
            shape=(self.weights.shape[0], len(profiles)),
        )
        values, error = engine.solve(intensities, profiles, times, mixing, self.options)
        shape = [len(positions) for positions in coords.values()]
        dims = (*coords, next(iter(self.rows)), "time")
        dataset = xr.Dataset(
            {
                name: (
                    (*dims, "state" if name in engine.BY_STATE else "transition"),
                    array.reshape(*shape, *array.shape[1:]),
                )
                for name, array in values.items()
            },
            coords={
                **coords,
                **self.rows,
                "time": times,
                "extrapolated": ("time", beyond),
                "state": list(graph.states),
                "transition": list(graph.transitions),
            },
            attrs=dict(start=start, unit=intensities.unit or "", error=error, beyond=reason),
        )
        return Prediction(dataset, self.title, from_state=self._from_state)

    def _from_state(self, state: str) -> xr.DataArray:
        return replace(self, subjects=replace(self.subjects, state=state)).run().occupancy.copy()


def each_profile(subjects: Subjects) -> tuple[Subjects, dict[str, Any], sparse.coo_array]:
    """One row for each subject, labelled by the frame's index if that tells them apart."""
    index = subjects.frame.index
    if isinstance(index, pd.MultiIndex):
        index = pd.Index([", ".join(map(str, key)) for key in index])
    labels = index.to_numpy() if index.is_unique else np.arange(len(index))
    return subjects, {"profile": labels}, sparse.eye_array(len(index), format="coo")


def each_scenario(
    intensities: Intensities, subjects: Subjects, at: Mapping[str, Any] | None, weights: Any
) -> tuple[Subjects, dict[str, Any], sparse.coo_array]:
    """One row for each combination of the values in `at`, averaging copies of the cohort."""
    if at is not None and not isinstance(at, Mapping):
        raise ModelError("at= is a dict of the values to set, such as {'trt': [0, 1]}.")
    everything = range(len(intensities.transitions))
    clocks = {name: intensities.clocks[name] for name in declared_clocks(intensities, everything)}
    known = covariate_columns(intensities, everything)
    known += [column for clock in clocks.values() for column in clock.columns]
    choices = {}
    for name, given in (at or {}).items():
        if name not in known:
            raise ModelError(unknown("covariate in the model", name, known))
        choices[name] = list(dict.fromkeys(given if types.is_list_like(given) else [given]))
        if not choices[name]:
            raise ModelError(f"at= gives no value for {name!r}.")
    count, n = int(np.prod([len(own) for own in choices.values()])), len(subjects.frame)
    limits.check_size("scenarios", count, SCENARIOS, "Set fewer values.")
    scenarios = [
        dict(zip(choices, own, strict=True)) for own in itertools.product(*choices.values())
    ]
    copies = [subjects.frame.copy(deep=False) for _ in scenarios]
    for copy, scenario in zip(copies, scenarios, strict=True):
        for name, value in scenario.items():
            copy[name] = value

    def repeated(values: Any, name: str) -> Any:
        if not types.is_list_like(values):
            return values
        return np.tile(per_row(np.asarray(values), n, name), count)

    stacked = Subjects(
        pd.concat(copies),
        repeated(subjects.state, "state"),
        repeated(subjects.duration, "duration"),
        {
            name: np.tile(readings, count)
            for name, readings in subjects.at_zero.items()
            if not choices.keys() & clocks[name].columns
        },
    )
    shares = per_row(finite(1 if weights is None else weights, "weights"), n, "weights")
    if (shares < 0).any() or not shares.any():
        raise DataError("weights must not be negative, nor all zero.")
    names = [", ".join(f"{k}={label(v)}" for k, v in s.items()) or "as observed" for s in scenarios]
    rows: dict[str, Any] = {"scenario": names}
    if len(choices) == 1:
        rows["value"] = ("scenario", next(iter(choices.values())))
    cells = (np.repeat(np.arange(count), n), np.arange(count * n))
    return stacked, rows, sparse.coo_array((np.tile(shares / shares.sum(), count), cells))
