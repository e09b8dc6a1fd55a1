"""The covariates and clocks of observed subjects, in the form that prediction takes."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayes_ms.data.checks import opens_subject
from bayes_ms.data.histories import Histories
from bayes_ms.data.values import is_blank
from bayes_ms.design.intensities import Intensities
from bayes_ms.errors import DataError, listing, unknown


def check_matches(intensities: Intensities, data: object) -> None:
    if not isinstance(data, Histories):
        raise DataError(f"The data must be bms.Histories, not {type(data).__name__}.")
    if data.graph != intensities.graph:
        raise DataError(
            f"The data have the transitions {listing(data.graph.transitions, most=20)}, but the "
            f"model has {listing(intensities.graph.transitions, most=20)}. Read them on its graph."
        )
    if data.unit and intensities.unit and data.unit != intensities.unit:
        raise DataError(
            f"The data are in {data.unit}, but the model is in {intensities.unit}. "
            f"Convert them with to_unit({intensities.unit!r})."
        )


def first_rows(data: Histories) -> np.ndarray:
    return np.flatnonzero(opens_subject(data.rows))


def covariates_on(data: Histories, columns: Iterable[str], positions: np.ndarray) -> pd.DataFrame:
    """These columns on the intervals at `positions`, indexed by the subjects' ids."""
    frame = pd.DataFrame(
        {name: _column(data, name, positions) for name in columns}, pd.RangeIndex(len(positions))
    )
    return frame.set_axis(data.all_ids[data.rows["subject"].to_numpy()[positions]])


def carried(data: Histories, name: str, needed: np.ndarray) -> pd.Series:
    """A column on every interval. Where it is blank and not `needed`, the subject's nearest value
    stands in, or failing that another subject's."""
    if name not in data.covariates:
        raise DataError(unknown("column", name, data.columns))
    known = np.union1d(needed, np.flatnonzero(~is_blank(data.covariates[name].raw(data.rows))))
    values = _column(data, name, known).set_axis(known).reindex(range(len(data.rows)))
    subject = data.rows["subject"].to_numpy()
    if len(known) < len(subject):
        values = values.groupby(subject).ffill().groupby(subject).bfill().ffill().bfill()
    return values


def _column(data: Histories, name: str, positions: np.ndarray) -> pd.Series:
    try:
        return data.values([name], positions)[name]
    except DataError:
        # Text that looks like numbers was accepted by the model if its formula said C(name).
        return data.values([name], positions, factors=[name])[name]


def clocks_on(
    intensities: Intensities, data: Histories, names: Iterable[str], positions: np.ndarray
) -> dict[str, np.ndarray]:
    """The readings at time 0 of these declared clocks, for the intervals at `positions`."""
    readings = {}
    for name in names:
        if name not in data.declared_clocks:
            raise DataError(unknown("clock", name, data.clocks) + " Declare it with clocks=.")
        own, wanted = data.clock_unit(name), intensities.clocks[name].unit
        if own and wanted and own != wanted:
            raise DataError(f"The clock {name!r} is in {own}, but the model's is in {wanted}.")
        subjects = data.rows["subject"].to_numpy()[positions]
        readings[name] = data.declared_clocks[name].at_zero[subjects]
        if np.isnan(readings[name]).any():
            data.readings(name, positions)  # raises, and names the subjects
    return readings
