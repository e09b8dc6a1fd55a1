"""Measurements as step functions of time, and intervals split wherever those step."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data.covariates import Covariate
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import NONE
from bayes_ms.data.time import convert, merge_near_ties, snap
from bayes_ms.numerics.cells import ranges

# In place of a record: why a step has no measured value.
NOT_YET = -1
EXPIRED = -2


def keyed(key: np.ndarray, time: np.ndarray | float) -> np.ndarray:
    """Pairs that sort and search by key and then by time, as complex numbers do."""
    pairs = key.astype(complex)
    pairs.imag = time
    return pairs


@dataclass(frozen=True, eq=False)
class Timeline:
    """The records of one table, in order of key (a subject or a group) and then of time.

    Times are on the table's axis, which advances by `rate` in one `unit` of the data's time.
    `lag`, `max_age` and `tolerance` are on that axis too. `pointer` names the column of the
    intervals that holds their step, and `zero` the one that holds the axis's reading at time 0.
    """

    key: np.ndarray
    measured: np.ndarray
    n_keys: int
    per_subject: bool
    lag: float
    max_age: float
    tolerance: float
    rate: float
    unit: str | None
    pointer: str

    @property
    def zero(self) -> str:
        return f"{self.pointer}_zero"

    @cached_property
    def window(self) -> list[np.ndarray]:
        """After when, and until when, each record may apply."""
        begin = self.measured + self.lag
        if np.isinf(self.max_age):
            return [begin, np.full(len(begin), np.inf)]
        return merge_near_ties(begin, self.measured + self.max_age, within=self.tolerance)

    def steps(self, present: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Where any column changes, as `keyed` pairs, and the latest record at each of them.

        `present` says, by column, which records hold a value. Each key opens with an empty step.
        """
        begin, end = self.window
        lapses = np.zeros(len(begin), dtype=bool)
        for held in map(np.flatnonzero, present if np.isfinite(self.max_age) else []):
            renewed = (np.diff(self.key[held]) == 0) & (begin[held[1:]] <= end[held[:-1]])
            lapses[held[~np.append(renewed, False)[: len(held)]]] = True
        openings = keyed(np.arange(self.n_keys), -np.inf)
        steps = np.concatenate(
            [keyed(self.key, begin), openings, keyed(self.key[lapses], end[lapses])]
        )
        order = np.argsort(steps, kind="stable")
        steps, latest = steps[order], np.cumsum(order < len(begin)) - 1
        distinct = np.append(steps[1:] != steps[:-1], True)
        return steps[distinct], latest[distinct]

    def in_force(self, steps: np.ndarray, latest: np.ndarray, present: np.ndarray) -> np.ndarray:
        """The record whose value a column has on each step, or NOT_YET or EXPIRED."""
        carried = np.maximum.accumulate(np.where(present, np.arange(len(present)), NOT_YET))
        record = np.append(carried, NOT_YET)[latest]
        record[self.key[record] != steps.real] = NOT_YET
        record[(record != NOT_YET) & (self.window[1][record] <= steps.imag)] = EXPIRED
        return np.asarray(record)

    def on_table_axis(self, rows: pd.DataFrame, unit: str | None) -> np.ndarray:
        """Where each interval stops on the table's axis. `unit` is the data's present one."""
        stop = rows["stop"].to_numpy()
        stop = convert(stop, unit, self.unit) if self.unit and unit else stop
        return np.asarray(rows[self.zero].to_numpy() + self.rate * stop)

    def on_data_axis(self, time: np.ndarray, rows: pd.DataFrame, unit: str | None) -> np.ndarray:
        """One of the table's times for each interval, in the data's time and present `unit`."""
        elapsed = (time - rows[self.zero].to_numpy()) / self.rate
        return np.asarray(convert(elapsed, self.unit, unit) if self.unit and unit else elapsed)


@dataclass(frozen=True, eq=False, kw_only=True)
class Carried(Covariate):
    """A covariate that keeps each measured value until the next.

    `values` holds the timeline's records, and then the declared values for EXPIRED and NOT_YET.
    `key` is each step's key, and `record` is the record in force on it.
    """

    timeline: Timeline
    key: np.ndarray
    record: np.ndarray

    def records(self, rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(self.record[rows[self.pointer].to_numpy()])

    def raw(self, rows: pd.DataFrame) -> pd.Series:
        return self.values.iloc[self.records(rows)].reset_index(drop=True)

    def measured(self, rows: pd.DataFrame, unit: str | None) -> np.ndarray:
        """When each interval's value was measured, in the data's time; NaN if it was not."""
        times = np.append(self.timeline.measured, [np.nan, np.nan])[self.records(rows)]
        return self.timeline.on_data_axis(times, rows, unit)

    def report_absent(
        self, name: str, rows: pd.DataFrame, blank: np.ndarray, problems: Problems
    ) -> None:
        subject, record = rows["subject"].to_numpy(), self.records(rows)
        drop = f"or drop those subjects with data.drop_missing({name!r})."
        problems.add(
            f"Column {name!r} has no value yet for some time at risk",
            subject[blank & (record == NOT_YET)],
            f"Declare one with initial= in with_covariates, {drop}",
        )
        problems.add(
            f"Column {name!r} is older than max_age for some time at risk",
            subject[blank & (record == EXPIRED)],
            f"Raise max_age= or declare a value with expired= in with_covariates, {drop}",
        )


def split_rows(
    rows: pd.DataFrame,
    timeline: Timeline,
    steps: np.ndarray,
    key: np.ndarray,
    zero: np.ndarray,
    *,
    from_entry: bool,
) -> pd.DataFrame:
    """Split intervals at the steps inside them, and point each part at its step.

    `key` and `zero` are by interval. With `from_entry`, the axis is the duration clock, on which a
    stay of zero length ends just after 0.
    """
    start, stop = rows["start"].to_numpy(), rows["stop"].to_numpy()
    rate, within = timeline.rate, timeline.tolerance
    first = np.searchsorted(steps, keyed(key, zero + rate * start + within), side="right") - 1
    last = np.searchsorted(steps, keyed(key, zero + rate * stop - within), side="left") - 1
    if from_entry:
        last = np.where(zero + stop <= within, first, last)
    first = np.minimum(first, last)  # a value recorded at a zero-length row's time comes too late
    n = int((last - first + 1).sum())
    limits.check_memory(
        f"Splitting follow-up into {n:,} intervals",
        n * (rows.shape[1] + 8),
        "Average the measurements over longer periods.",
    )
    row, step = ranges(first, last + 1)
    inner = step > first[row]
    begin = start[row]
    cuts = (steps.imag[step[inner]] - zero[row[inner]]) / rate
    # A step that meets someone else's event must not fall to one side of it by rounding.
    begin[inner] = snap(cuts, stop[rows["destination"].to_numpy() != NONE], within / rate)
    closes = step == last[row]
    parts = {name: values.to_numpy()[row] for name, values in rows.items()} | {
        "start": begin,
        "stop": np.where(closes, stop[row], np.roll(begin, -1)),
        "destination": np.where(closes, rows["destination"].to_numpy()[row], NONE),
        timeline.pointer: step,
        timeline.zero: zero[row],
    }
    return pd.DataFrame(parts, copy=False)
