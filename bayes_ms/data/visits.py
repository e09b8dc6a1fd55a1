"""Reads the measurements of a marker, and lines them up with histories."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.data import alignment, checks
from bayes_ms.data.covariates import Covariate
from bayes_ms.data.histories import Histories
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import Table
from bayes_ms.data.values import UnreadableError, as_numbers, is_blank
from bayes_ms.errors import DataError


@dataclass(frozen=True, eq=False)
class Visits:
    """Measurements in order of `subject`, a position in `data.ids`, and then of time.

    `measured` has the columns that make the response, and `subjects` each subject's covariates.
    """

    subject: np.ndarray
    times: np.ndarray
    measured: pd.DataFrame
    subjects: pd.DataFrame
    n_skipped: int


def read_visits(
    data: Histories,
    frame: Any,
    *,
    id: str,
    time: str,
    unit: str | None,
    measured: Sequence[str],
    covariates: Sequence[str],
    factors: Collection[str],
    until: float | None = None,
) -> Visits:
    """With `until`, later visits are set aside unseen, and `frame` may be None."""
    opens = np.flatnonzero(checks.opens_subject(data.rows))
    if frame is None:
        none, subjects = np.empty(0, dtype=int), _constant_values(data, covariates, factors, opens)
        return Visits(none, 1.0 * none, pd.DataFrame(columns=list(measured)), subjects, 0)
    own = [name for name in covariates if name not in data.covariates]
    table = Table(frame, id, [time, *measured, *own], alignment.table_unit(data, "time", unit))
    owner = alignment.subject_positions(data, table)[table.subject]
    table.problems.raise_faults()
    blank = np.any([is_blank(table.frame[name]) for name in measured], axis=0)
    position = np.full(len(data.all_ids), -1)
    position[data.rows["subject"].to_numpy()[opens]] = np.arange(len(opens))
    subject = position[owner]

    axis = alignment.read_axis(data, table, time, "time")
    times = axis.times - axis.zero[opens][subject]
    used = (
        (subject >= 0) & ~blank & (times <= (np.inf if until is None else until + axis.tolerance))
    )
    if until is None and unit is None and not axis.has_unit:
        alignment.check_coverage(data, times[used], time)
    exits = data.rows["stop"].to_numpy()[np.append(opens[1:], len(data.rows)) - 1]
    table.fault(
        f"A visit ({time!r}) comes after the end of the subject's history",
        used & (times > exits[subject] + axis.tolerance),
        "Drop those visits, or check the times and their unit=.",
    )
    values = {}
    for name in measured:
        try:
            values[name] = as_numbers(table.frame[name])
        except UnreadableError as fault:
            table.fault(f"Column {name!r} {fault.cause}", fault.rows, fault.remedy)
    table.problems.raise_faults()
    if until is None and not used.any():
        raise DataError(f"The visits hold no value of {measured[0]!r} for these subjects.")

    order = np.flatnonzero(used)[np.lexsort((times[used], subject[used]))]
    subjects = _constant_values(data, [c for c in covariates if c not in own], factors, opens)
    for name in own:
        subjects[name] = _from_visits(data, table, name, subject, name in factors)
    kept = pd.DataFrame(values).iloc[order].reset_index(drop=True)
    return Visits(subject[order], times[order], kept, subjects, int((blank & (subject >= 0)).sum()))


CHANGING = "A marker's covariates must be constant. Use its value at entry."


def _constant_values(
    data: Histories, names: Sequence[str], factors: Collection[str], opens: np.ndarray
) -> pd.DataFrame:
    values, problems = (
        data.values(names, np.arange(len(data.rows)), factors),
        Problems(data.all_ids),
    )
    later = ~checks.opens_subject(data.rows)
    for name in names:
        changes = later & (np.diff(pd.factorize(values[name])[0], prepend=0) != 0)
        problems.add(
            f"Column {name!r} changes with time", data.rows["subject"][changes].to_numpy(), CHANGING
        )
    problems.raise_faults()
    return values.iloc[opens].reset_index(drop=True)


def _from_visits(
    data: Histories, table: Table, name: str, subject: np.ndarray, factor: bool
) -> np.ndarray | pd.Categorical:
    problems, column = Problems(data.ids), table.frame[name]
    known = np.flatnonzero((subject >= 0) & ~is_blank(column))
    record = np.full(data.n_subjects, -1)
    record[subject[known]] = known
    codes = pd.factorize(column)[0]
    changes = codes[known] != codes[record[subject[known]]]
    problems.add(f"Column {name!r} changes between visits", subject[known][changes], CHANGING)
    problems.add(
        f"Column {name!r} is missing", np.flatnonzero(record < 0), "Put it in the histories' table."
    )
    problems.raise_faults()
    rows = pd.DataFrame(dict(subject=np.arange(data.n_subjects), record=record))
    values = Covariate(column).read(name, rows, problems, factor=factor)
    problems.raise_faults()
    return values
