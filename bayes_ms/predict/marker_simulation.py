"""Simulates markers, and the events that they drive."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_ms.data.histories import Histories
from bayes_ms.data.time import convert, unit_name
from bayes_ms.design.fitted import FittedIntensities, latent_columns
from bayes_ms.predict import cohorts, simulation
from bayes_ms.predict.arguments import finite, whole_number
from bayes_ms.predict.profiles import Subjects, covariates, declared_clocks


class Study(NamedTuple):
    """Simulated histories, and visits with a column for each marker's response.

    If the markers' columns clash, `visits` is a dict of tables by marker.
    """

    data: Histories
    visits: Any


def subjects_of(
    intensities: FittedIntensities, newdata: Any, state: Any, constant: pd.DataFrame | None
) -> Subjects:
    """`constant` has the markers' covariates, if histories in `newdata` might not."""
    if not isinstance(newdata, Histories):
        return Subjects.of(intensities, newdata, state, None)
    cohorts.check_matches(intensities, newdata)
    layout, first = intensities.layout, cohorts.first_rows(newdata)
    names = [
        *(name for own in layout.transitions for name in own.columns),
        *layout.markers.covariates,
    ]
    frame = cohorts.covariates_on(
        newdata, [n for n in dict.fromkeys(names) if n in newdata.covariates], first
    )
    if constant is not None:
        frame[constant.columns] = constant.set_axis(frame.index)
    if state is None:
        state = np.array(newdata.graph.states)[newdata.rows["source"].to_numpy()[first]]
    used = declared_clocks(intensities, range(len(layout.transitions)))
    return Subjects(frame, state, None, cohorts.clocks_on(intensities, newdata, used, first))


def simulate(
    intensities: FittedIntensities,
    scales: np.ndarray,
    subjects: Subjects,
    n: int | None,
    schedule: Any,
    censor: Any,
    path: Any,
    extrapolate: bool,
    rng: np.random.Generator,
) -> Study:
    """`intensities` and the markers' `scales` are those of one draw."""
    markers, given = intensities.layout.markers, len(subjects.frame)
    rows = np.arange(given if n is None else whole_number(n, "n")) % given
    frame = subjects.frame.iloc[rows].reset_index(drop=True)
    sigma, root = np.split(scales, [len(markers.markers)])
    effects = (
        rng.standard_normal((len(rows), markers.n_random))
        @ markers.covariance.factors(root[None])[0][0].T
    )
    beta = np.tile(intensities.theta[0, markers.first :], (len(rows), 1))
    loadings = markers.loadings(covariates(frame, markers.covariates))
    latent = np.einsum("njc,nc->nj", loadings, np.c_[beta, effects, np.ones(len(rows))])

    def each(values: Any) -> Any:
        return np.asarray(values)[rows] if np.ndim(values) == 1 and len(values) == given else values

    names = latent_columns(markers.n_latent)
    frame[names] = latent
    clocks = {name: own[rows] for name, own in subjects.at_zero.items()}
    tiled = Subjects(frame, each(subjects.state), each(subjects.duration), clocks)
    data = simulation.simulate(
        intensities, tiled, None, 0, None, each(censor), path, extrapolate, rng
    )
    data = replace(
        data, covariates={k: own for k, own in data.covariates.items() if k not in names}
    )

    times = np.unique(finite(schedule, "visits"))
    exits = data.rows.groupby("subject")["stop"].max()
    who, when = np.nonzero(times <= exits.to_numpy()[:, None])
    subject, tables = exits.index.to_numpy()[who], {}
    for marker, noise in zip(markers.markers, sigma, strict=True):
        unit, at = unit_name(marker.unit), times[when]
        true = (latent[subject] * markers.functions(marker.value, at)).sum(axis=1)
        columns = {
            marker.coding.id: data.all_ids[subject],
            marker.time: convert(at, data.unit, unit) if data.unit and unit else at,
            marker.response: marker.coding.mean + true + noise * rng.standard_normal(len(who)),
        }
        tables[marker.name] = pd.DataFrame(columns)
    whole = pd.DataFrame({name: own for table in tables.values() for name, own in table.items()})
    agree = all(whole[table.columns].equals(table) for table in tables.values())
    return Study(data, whole if agree else tables)
