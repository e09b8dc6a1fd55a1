"""A user's table while it is being read: its subjects, times and state codes."""

import datetime as dt
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.data.graph import StateGraph
from bayes_ms.data.labels import folded, label, labelled
from bayes_ms.data.problems import Problems
from bayes_ms.data.time import SECONDS, unit_name
from bayes_ms.data.values import TIME_KINDS, UnreadableError, as_numbers, is_blank, kind_of
from bayes_ms.errors import DataError, counted, listing, unknown

# A column's name, or one value for everyone.
type TimeSource = str | float | dt.date | dt.timedelta | np.datetime64

READING_HINT = " If those look wrong, check sep= and skiprows= where the file is read."

NONE = -1  # in place of a state: no transition
INVALID = -2  # in place of a state: already reported as a fault


class Table:
    """Reads columns, and records the faults that it finds instead of stopping at the first."""

    def __init__(
        self,
        frame: Any,
        id: str | None,
        columns: Iterable[object],
        unit: str | None,
        *,
        noun: str = "subject",
        keep_blank: bool = False,
    ) -> None:
        frame = as_frame(frame)
        self.used = [name for name in (id, *columns) if isinstance(name, str)]
        _require_columns(frame, self.used)
        blank = np.zeros(len(frame), dtype=bool) if keep_blank else _blank_rows(frame)
        self.frame = frame[~blank].reset_index(drop=True)
        self.subject, ids = _subjects(self.frame, id, np.flatnonzero(~blank))
        self.problems = Problems(ids, noun)
        self.problems.note("blank rows set aside", blank.sum())
        self.unit = unit_name(unit)
        self._time_kinds: dict[str, str] = {}

    @property
    def dated(self) -> bool:
        """Whether the times read so far are dates."""
        return self.date_kind is not None

    @property
    def date_kind(self) -> str | None:
        """Dates with or without a time zone, in words, if the times read so far are dates."""
        return next((kind for kind in self._time_kinds if "dates" in kind), None)

    def fault(self, cause: str, rows: np.ndarray, remedy: str) -> None:
        self.problems.add(cause, self.subject[rows], remedy)

    def column(self, source: TimeSource) -> pd.Series:
        if isinstance(source, str):
            return self.frame[source]
        return pd.Series(source, index=self.frame.index)

    def holds_dates(self, source: TimeSource) -> bool:
        return kind_of(self.column(source)).startswith("date")

    def times(self, source: TimeSource, *, required: bool = False) -> np.ndarray:
        """Readings of the table's time axis: in its unit, or for dates in seconds since 1970."""
        times, kind = self.read_times(source, required=required)
        if not np.isnan(times).all():
            if kind not in self._time_kinds and self._time_kinds:
                self.problems.whole_column = True
                other_kind, other = next(iter(self._time_kinds.items()))
                self.problems.faults.append(
                    f"{source!r} holds {kind} but {other!r} holds {other_kind}. "
                    "Give all the times in one form."
                )
            self._time_kinds.setdefault(kind, str(source))
        return times

    def read_times(self, source: TimeSource, *, required: bool = False) -> tuple[np.ndarray, str]:
        """Times and their kind, which need not be that of the table's time axis."""
        values = self.column(source)
        try:
            times, kind = _as_times(values, self.unit, source)
        except UnreadableError as fault:
            self.fault(f"Column {source!r} {fault.cause}", fault.rows, fault.remedy)
            self.problems.whole_column = True
            return np.full(len(values), np.nan), "numbers"
        if required:
            self.fault(f"Column {source!r} is missing", np.isnan(times), "Fill in the time.")
        self.fault(f"Column {source!r} is infinite", np.isinf(times), "Give a finite time.")
        return np.where(np.isinf(times), np.nan, times), kind

    def elapsed(self, times: np.ndarray, origin: np.ndarray) -> np.ndarray:
        """Time since `origin`, in the table's unit."""
        return (times - origin) / (SECONDS[self.unit] if self.dated and self.unit else 1.0)

    def states(
        self,
        column: str,
        graph: StateGraph,
        codes: Mapping[Any, object] | None = None,
        censored: object = None,
        *,
        required: bool = False,
    ) -> np.ndarray:
        """Each row's position in `graph.states`, or NONE where it is missing or censored."""
        meaning = {state: i for i, state in enumerate(graph.states)}
        meaning |= {label(code): graph.state_index(state) for code, state in (codes or {}).items()}
        if censored is not None and not required:
            if label(censored) in meaning:
                raise DataError(f"The censoring code {censored!r} also stands for a state.")
            meaning[label(censored)] = NONE
        positions, found = labelled(self.frame[column])
        states = np.array([*(meaning.get(text, INVALID) for text in found), NONE])[positions]
        if strange := [text for text in found if text not in meaning]:
            spelt = {folded(state): state for state in meaning}
            shown = [
                f"{text!r} (nearly {spelt[folded(text)]!r})"
                if folded(text) in spelt
                else repr(text)
                for text in strange
            ]
            self.fault(
                f"Column {column!r} holds {listing(shown, quote=False)}, not among the states "
                f"{listing(graph.states, most=20)}",
                states == INVALID,
                "Correct the spelling, or declare the code with states= or censored=.",
            )
        if required:
            self.fault(f"Column {column!r} is missing", states == NONE, "Fill in the state.")
            states[states == NONE] = INVALID
        return states

    def initial_states(
        self, initial: object, graph: StateGraph, codes: Mapping[Any, object] | None
    ) -> np.ndarray:
        """Each subject's first state, from a state's name or else a column's."""
        if label(initial) not in graph.states and initial in self.frame.columns:
            self.used.append(str(initial))
            states = self.states(str(initial), graph, codes, required=True)
            return self.per_subject(states, initial)
        return np.full(len(self.problems.ids), graph.state_index(initial))

    def per_subject(self, values: np.ndarray, column: object) -> np.ndarray:
        """One value for each subject, from rows that must agree."""
        first = np.empty(len(self.problems.ids), dtype=values.dtype)
        first[self.subject[::-1]] = values[::-1]
        self.fault(
            f"Column {column!r} differs between the rows of one subject",
            differs(values, first[self.subject]),
            "It must be the same on all of them.",
        )
        return first


def differs(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Inequality under which two missing values agree."""
    return np.asarray((values != others) & ~(np.isnan(values) & np.isnan(others)))


def as_frame(frame: Any) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame) and hasattr(frame, "to_pandas"):
        frame = frame.to_pandas()
    if not isinstance(frame, pd.DataFrame):
        raise TypeError(
            f"Expected a data frame, not {type(frame).__name__}. Read files with pandas first."
        )
    if new := [name for name in frame.index.names if name is not None and name not in frame]:
        return frame.reset_index(level=new)
    return frame


def _require_columns(frame: pd.DataFrame, columns: list[str]) -> None:
    if absent := [name for name in dict.fromkeys(columns) if name not in frame.columns]:
        others = f" Also absent: {listing(absent[1:])}." if absent[1:] else ""
        raise DataError(unknown("column", absent[0], frame.columns) + others + READING_HINT)
    if frame.columns.has_duplicates:
        twice = listing(frame.columns[frame.columns.duplicated()])
        raise DataError(f"More than one column is called {twice}. Rename or drop the extra ones.")


def _blank_rows(frame: pd.DataFrame) -> np.ndarray:
    candidates = np.arange(len(frame))
    for _, values in frame.items():
        candidates = candidates[is_blank(values.iloc[candidates])]
    if len(candidates) == len(frame):
        raise DataError("The table has no rows with any values.")
    return np.isin(np.arange(len(frame)), candidates)


def _subjects(
    frame: pd.DataFrame, column: Hashable | None, positions: np.ndarray
) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the sorted ids. Without a column, an id is the row's position."""
    if column is None:
        return np.arange(len(frame)), pd.Index(positions, name="id")
    values = frame[column]
    if (missing := is_blank(values)).any():
        raise DataError(
            f"Column {column!r} has no id on {counted(missing.sum(), 'row')} (at positions "
            f"{listing(positions[missing])}). Fill in the id, or drop the row."
        )
    subject, distinct = pd.factorize(values)
    ids = pd.Index(np.asarray(distinct), name=column).infer_objects()
    if ids.inferred_type in {"mixed", "mixed-integer"}:
        text = [value for value in ids if isinstance(value, str)]
        raise DataError(
            f"Column {column!r} mixes numbers with text ({listing(text)}). Give ids of one kind."
        )
    if ids.inferred_type == "floating" and (ids.to_numpy() % 1 == 0).all():
        ids = ids.astype(int)
    if ids.inferred_type == "string" and (bare := ids.str.strip()).has_duplicates:
        raise DataError(
            f"Column {column!r} has ids that differ only in spacing "
            f"({listing(ids[bare.duplicated(keep=False)])}). Spell each id in one way."
        )
    order = ids.argsort()
    return np.argsort(order)[subject], ids[order]


def _as_times(values: pd.Series, unit: str | None, source: object) -> tuple[np.ndarray, str]:
    kind = kind_of(values)
    if kind not in TIME_KINDS:
        return as_numbers(values), "numbers"
    if values.isna().all():
        return np.full(len(values), np.nan), "numbers"
    if unit is None:
        raise DataError(
            f"{source!r} holds dates or durations, which need a unit. Pass one, as in unit='days'."
        )
    second = pd.Timedelta(1, "s").as_unit("s")
    if kind.startswith("timedelta"):
        return as_numbers(pd.to_timedelta(values) / second) / SECONDS[unit], "numbers"
    present = values.dropna()
    checked = present if values.dtype == object else present.iloc[:1]
    zoned = {getattr(value, "tzinfo", None) is not None for value in checked}
    if len(zoned) > 1:
        raise UnreadableError(
            "mixes dates with and without a time zone",
            values.notna().to_numpy(),
            "Give all of them a zone, or none.",
        )
    since_epoch = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC").as_unit("s")
    return as_numbers(since_epoch / second), f"dates with{'' if any(zoned) else 'out'} a time zone"
