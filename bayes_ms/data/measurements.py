"""Reads a table of measurements and merges it into histories."""

import datetime as dt
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pandas.api import types

from bayes_ms.data import alignment
from bayes_ms.data.labels import label
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import READING_HINT, Table, as_frame
from bayes_ms.data.time import SECONDS, merge_near_ties
from bayes_ms.data.timelines import Carried, Timeline, keyed, split_rows
from bayes_ms.data.values import as_numbers, is_blank
from bayes_ms.errors import DataError, listing, unknown

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories

type Span = float | dt.timedelta | np.timedelta64


def with_covariates[H: "Histories"](
    self: H,
    measurements: Any,
    *,
    time: str = "time",
    columns: str | Sequence[str] | None = None,
    id: str | None = None,
    by: str | None = None,
    shared: bool = False,
    clock: str = "time",
    unit: str | None = None,
    lag: Span = 0.0,
    initial: object = None,
    max_age: Span | None = None,
    expired: object = None,
) -> H:
    """Add external time-varying covariates from a table with one row for each measurement.

    A value applies strictly after its time and until the next one; missing values are skipped.
    Intervals are split where values change. A column replaces any covariate of the same name.

    Parameters
    ----------
    time, clock, unit
        The column of times, the clock that it reads, and its unit if that is not the clock's.
        Dates are read on a calendar clock, or on "time" if the histories were read from dates.
    columns
        The covariates to merge. By default, all the other columns.
    id, by, shared
        Whose values these are: a subject's (`id`, by default named as in the histories), a group's
        (`by`, a column of both tables) or everyone's (`shared=True`).
    lag
        How long after its time a value begins to apply, in the data's unit or as a timedelta.
    initial
        The value before the first record: one for all columns, or a dict by column. Without it,
        time at risk before the first record is an error. NaN leaves the value missing, for a
        covariate that is used only on later transitions.
    max_age, expired
        How long after its time a value may still be carried, and the value from then on (one, or a
        dict). Without `expired`, it is an error for a model to use that time at risk.
    """
    if sum([id is not None, by is not None, bool(shared)]) > 1:
        raise DataError("Give one of id=, by= and shared=True.")
    owner = None if shared else by or id or str(self.all_ids.name)
    frame, per_subject = as_frame(measurements), not shared and by is None
    if per_subject and owner not in frame.columns:
        raise DataError(
            unknown("column", owner, frame.columns)
            + READING_HINT
            + " Name the subjects' column with id=, a "
            "group's with by=, or pass shared=True for values that hold for everyone."
        )
    names = [columns] if isinstance(columns, str) else list(columns or [])
    table_unit = alignment.table_unit(self, clock, unit)
    noun = "subject" if per_subject else "row" if shared else "group"
    table = Table(frame, owner, [time, *names], table_unit, noun=noun)
    names = names or [name for name in table.frame.columns if name not in (owner, time)]
    if not names:
        raise DataError(f"The table has no columns to merge beside {listing(table.frame.columns)}.")
    initial_values = _by_column(initial, names, "initial")
    expired_values = _by_column(expired, names, "expired")
    wait, oldest = _spans(self.unit, lag, max_age, expired)

    axis = alignment.read_axis(self, table, time, clock)
    record_key, row_key, n_keys = alignment.read_keys(self, table, by, shared)
    table.problems.raise_faults()
    if per_subject and clock == "time" and unit is None and not axis.has_unit:
        alignment.check_coverage(self, axis.times, time)

    measured = merge_near_ties(axis.times, within=axis.tolerance)[0]
    order = np.argsort(keyed(record_key, measured), kind="stable")
    timeline = Timeline(
        record_key[order],
        measured[order],
        n_keys,
        per_subject,
        wait * axis.rate,
        oldest * axis.rate,
        axis.tolerance,
        axis.rate,
        self.unit,
        pointer=f"step{self.rows.shape[1]}",
    )
    values = {name: table.frame[name].iloc[order] for name in names}
    present = {name: ~is_blank(column) for name, column in values.items()}
    _check_repeats(table, order, timeline, values, present)
    steps, latest = timeline.steps(list(present.values()))
    rows = split_rows(
        self.rows, timeline, steps, row_key, axis.zero, from_entry=clock == "duration"
    )

    early = np.isinf(steps.imag)[rows[timeline.pointer].to_numpy()]
    if early.all():
        raise DataError(
            f"No measurement comes before the end of its follow-up ({time!r}). Check that the "
            f"column reads the clock {clock!r} ({self.clock_origin(clock)}), and its unit."
        )
    undeclared = [name for name in names if name not in initial_values]
    table.problems.faults += _early_faults(self, rows, early, undeclared, time)
    table.problems.raise_faults()
    merged = {
        str(name): Carried(
            _with_declared(name, values[name], expired_values.get(name), initial_values.get(name)),
            timeline.pointer,
            timeline=timeline,
            key=steps.real,
            record=timeline.in_force(steps, latest, present[name]),
        )
        for name in names
    }
    notes = _notes(self, table, rows, merged, present)
    return replace(self, rows=rows, covariates=self.covariates | merged, notes=notes)


def _by_column(value: object, names: list[str], argument: str) -> dict[str, object]:
    if not isinstance(value, Mapping):
        return {} if value is None else dict.fromkeys(names, value)
    for name in value:
        if name not in names:
            raise DataError(f"In {argument}=: {unknown('merged column', name, names)}")
    return dict(value)


def _spans(unit: str | None, lag: Span, max_age: Span | None, expired: object) -> list[float]:
    spans = []
    for name, span in dict(lag=lag, max_age=np.inf if max_age is None else max_age).items():
        if isinstance(span, dt.timedelta | np.timedelta64):
            if unit is None:
                raise DataError(f"{name}= is a timedelta, so the data need a unit. Pass unit=.")
            span = pd.Timedelta(span).total_seconds() / SECONDS[unit]
        elif not isinstance(span, int | float | np.integer | np.floating):
            raise DataError(f"{name}= must be a number or a timedelta, not {span!r}.")
        spans.append(float(span))
    if not 0 <= spans[0] < np.inf:
        raise DataError("lag= must be finite and at least 0, so no value precedes its record.")
    if not spans[1] > spans[0]:
        raise DataError("max_age= counts from the measurement, so it must be greater than lag=.")
    if expired is not None and max_age is None:
        raise DataError("expired= is the value after max_age=, which is not given.")
    return spans


def _check_repeats(
    table: Table,
    order: np.ndarray,
    timeline: Timeline,
    values: dict[str, pd.Series],
    present: dict[str, np.ndarray],
) -> None:
    same = (np.diff(timeline.key) == 0) & (np.diff(timeline.measured) == 0)
    repeated = np.append(same, False) | np.append(False, same)
    moment = np.cumsum(np.append(True, ~same))
    for name, column in values.items():
        held = np.flatnonzero(repeated & present[name])
        codes = pd.factorize(column.iloc[held])[0]
        table.fault(
            f"Column {name!r} has different values at one time",
            order[held[1:][(np.diff(moment[held]) == 0) & (np.diff(codes) != 0)]],
            "Keep one of them, or leave the column out with columns=.",
        )


def _early_faults(
    data: "Histories", rows: pd.DataFrame, early: np.ndarray, undeclared: list[str], time: str
) -> list[str]:
    problems = Problems(data.all_ids)
    if undeclared:
        problems.add(
            f"There is no value of {listing(undeclared)} before the first record ({time!r})",
            rows["subject"].to_numpy()[early],
            "A value applies only after its time and any lag, and is never filled backwards. "
            "Add earlier records, or declare the value until then with initial=.",
        )
    return problems.faults


def _with_declared(name: str, values: pd.Series, expired: object, initial: object) -> pd.Series:
    """The column followed by its two declared values, in its own dtype where that holds them."""
    declared = pd.Series([expired, initial], dtype=object)
    given = declared.dropna()
    if isinstance(values.dtype, pd.CategoricalDtype):
        values = values.cat.add_categories(given[~given.isin(values.cat.categories)].unique())
        declared = declared.astype(values.dtype)
    elif types.is_numeric_dtype(values):
        if not all(types.is_number(value) or types.is_bool(value) for value in given):
            raise DataError(f"Column {name!r} holds numbers, so it cannot take {listing(given)}.")
        values, declared = pd.Series(as_numbers(values)), declared.astype(float)
    elif types.is_string_dtype(values.dropna()):
        if not all(isinstance(v, str) for v in given) and not values.str.contains(r"\d").any():
            raise DataError(
                f"Column {name!r} holds labels, so it cannot take {listing(given)}. "
                "Give initial= or expired= as a dict by column."
            )
        declared = declared.map(label, na_action="ignore").astype(values.dtype)
    elif given.empty:
        return values.reset_index(drop=True).reindex(range(len(values) + 2))
    return pd.concat([values, declared], ignore_index=True)


def _notes(
    data: "Histories",
    table: Table,
    rows: pd.DataFrame,
    merged: dict[str, Carried],
    present: dict[str, np.ndarray],
) -> dict[str, int]:
    notes = table.problems
    used = np.zeros(len(table.frame) + 2, dtype=bool)
    measured = np.zeros(len(rows), dtype=bool)
    for covariate in merged.values():
        records = covariate.records(rows)
        used[records] = True
        measured |= records >= 0
    which = listing(merged, most=3)
    notes.note(f"records of {which} that apply to no time at risk", (~used[:-2]).sum())
    notes.note(
        f"missing values of {which} skipped", sum((~held).sum() for held in present.values())
    )
    subject = rows["subject"].to_numpy()
    unmeasured = data.n_subjects - len(pd.unique(subject[measured]))
    notes.note(f"subjects to whom no record of {which} applies", unmeasured)
    replaced = [name for name in merged if name in data.covariates]
    notes.note(f"columns replaced by measurements ({listing(replaced)})", len(replaced))
    return dict(Counter(data.notes) + Counter(notes.notes))
