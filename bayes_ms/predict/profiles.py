"""Reads and checks the subjects of a prediction, and sorts them into batches that are alike."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api import types

from bayes_ms.data.clocks import BUILT_IN
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import STATE_ENTRY, Histories
from bayes_ms.data.values import UnreadableError, as_numbers, is_blank
from bayes_ms.design.intensities import Intensities
from bayes_ms.display import number
from bayes_ms.errors import DataError, ModelError, listing
from bayes_ms.predict import cohorts
from bayes_ms.predict.arguments import finite, per_row
from bayes_ms.predict.rates import Setting, design_rows, uses_duration

MOST_CHANGES = 1_000


def as_frame(table: Any, name: str = "newdata") -> pd.DataFrame:
    """A data frame from a frame, one row as a dict or a Series, a dict of columns, or nothing."""
    if table is None:
        return pd.DataFrame(index=pd.RangeIndex(1))
    if isinstance(table, pd.Series):
        table = table.to_dict()
    if isinstance(table, Mapping):
        one_row = not any(map(types.is_list_like, table.values()))
        table = pd.DataFrame([table] if one_row else table)
    elif isinstance(table, list):
        table = pd.DataFrame(table)
    elif not isinstance(table, pd.DataFrame) and hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame):
        raise DataError(f"{name} must be a data frame or a dict, not {type(table).__name__}.")
    if not len(table):
        raise DataError(f"{name} has no rows.")
    if table.columns.has_duplicates:
        raise DataError(f"{name} has {listing(table.columns[table.columns.duplicated()])} twice.")
    return table


def state_numbers(graph: StateGraph, state: Any, n: int) -> np.ndarray:
    """One state, or one for each row, as positions in the graph. By default its first state."""
    if state is None:
        return np.zeros(n, dtype=int)
    given = pd.Series(list(state) if types.is_list_like(state) else [state])
    codes, distinct = pd.factorize(given, use_na_sentinel=False)
    return per_row(np.array([graph.state_index(name) for name in distinct])[codes], n, "state")


def covariate_columns(intensities: Intensities, ks: Iterable[int]) -> list[str]:
    names = (name for k in ks for name in intensities.transitions[k].columns)
    return [name for name in dict.fromkeys(names) if name != STATE_ENTRY]


def declared_clocks(intensities: Intensities, ks: Iterable[int]) -> list[str]:
    names = (name for k in ks for name in intensities.transitions[k].breaks)
    return [name for name in dict.fromkeys(names) if name not in BUILT_IN]


def reachable(graph: StateGraph, states: np.ndarray) -> np.ndarray:
    """The transitions that can follow from any of these states."""
    return np.flatnonzero(np.isfinite(graph.distance[np.unique(states)]).any(axis=0)[graph.source])


def covariates(frame: pd.DataFrame, columns: list[str], name: str = "newdata") -> pd.DataFrame:
    """These columns, once they are known to be there and complete."""
    if absent := [column for column in columns if column not in frame]:
        raise DataError(f"{name} lacks {listing(absent, most=20)}, which the intensities use.")
    chosen = frame[columns].reset_index(drop=True)
    for column in columns:
        if (blank := is_blank(chosen[column])).any():
            raise DataError(
                f"{column!r} is missing in {name}, in the rows {listing(frame.index[blank])}. "
                "Fill it in, or drop those rows."
            )
        if types.is_object_dtype(chosen[column]):
            chosen[column] = chosen[column].infer_objects()
        elif types.is_float_dtype(chosen[column]):
            chosen[column] = as_numbers(chosen[column])
    return chosen


def along_path(
    frame: pd.DataFrame, path: Any, columns: list[str], known: list[str], start: float
) -> tuple[np.ndarray, list[pd.DataFrame]]:
    """The times after `start` at which covariates change, and their values before and after each.

    A value holds from just after its time. Until a column's first value, `frame` gives it.
    """
    if path is None:
        return np.empty(0), [covariates(frame, columns)]
    path = as_frame(path, "path")
    if "time" not in path or len(path.columns) < 2:
        raise DataError("path needs the column 'time', and a column for each changing covariate.")
    if unused := [name for name in path.columns if name != "time" and name not in known]:
        raise DataError(f"path sets {listing(unused)}, which no intensity uses.")
    try:
        times = finite(as_numbers(path["time"]), "The times of path")
    except UnreadableError as fault:
        raise DataError(f"The column 'time' of path {fault.cause}.") from None
    if len(np.unique(times)) < len(times):
        raise DataError("path has two rows at one time. It is one path, shared by all profiles.")
    if len(times) > MOST_CHANGES:
        raise DataError(f"path has {len(times):,} rows, past the limit of {MOST_CHANGES:,}.")
    values = path.drop(columns="time").iloc[np.argsort(times)].ffill()
    times = np.sort(times)
    past = int(np.searchsorted(times, start, side="right"))
    frames = []
    for row in range(past - 1, len(times)):
        current = frame.copy()
        for name in values.columns if row >= 0 else ():
            if pd.notna(value := values[name].iloc[row]):
                current[name] = value
        frames.append(covariates(current, columns, "newdata (before path sets it)"))
    return times[past:], frames


@dataclass(frozen=True, eq=False)
class Subjects:
    """Rows to predict for. `at_zero` has their clocks, unless their columns define them."""

    frame: pd.DataFrame
    state: Any
    duration: Any
    at_zero: Mapping[str, np.ndarray]

    @classmethod
    def of(cls, intensities: Intensities, newdata: Any, state: Any, duration: Any) -> "Subjects":
        """From a table, or from histories as each subject was when first seen."""
        if not isinstance(newdata, Histories):
            return cls(as_frame(newdata).copy(deep=False), state, duration, {})
        cohorts.check_matches(intensities, newdata)
        first, everything = cohorts.first_rows(newdata), range(len(intensities.transitions))
        if state is None:
            state = np.array(newdata.graph.states)[newdata.rows["source"].to_numpy()[first]]
        clocks = cohorts.clocks_on(
            intensities, newdata, declared_clocks(intensities, everything), first
        )
        frame = cohorts.covariates_on(newdata, covariate_columns(intensities, everything), first)
        return cls(frame, state, duration, clocks)


@dataclass(frozen=True, eq=False)
class Profiles:
    """The distinct subjects among those asked for. `inverse` gives each row's place among them.

    `frames` has their covariates in each segment of the path. `duration` is NaN if not stated.
    """

    start: float
    state: np.ndarray
    duration: np.ndarray
    at_zero: Mapping[str, np.ndarray]
    changes: np.ndarray
    frames: list[pd.DataFrame]
    inverse: np.ndarray

    @classmethod
    def read(cls, intensities: Intensities, subjects: Subjects, start: float, path: Any) -> Self:
        graph, frame, at_zero = intensities.graph, subjects.frame, subjects.at_zero
        state, duration, n = subjects.state, subjects.duration, len(frame)
        states = state_numbers(graph, state, n)
        ks = reachable(graph, states)
        durations = stated_durations(intensities, frame, states, np.full(n, start), duration)
        clocks = {
            name: at_zero[name] if name in at_zero else intensities.clocks[name].at_zero(frame)
            for name in declared_clocks(intensities, ks)
        }
        everything = covariate_columns(intensities, range(len(graph.transitions)))
        columns = covariate_columns(intensities, ks)
        changes, frames = along_path(frame, path, columns, everything, start)
        if intensities.frailty_root is None:
            durations = np.where(needs_duration(intensities)[states], durations, np.nan)
        keys = [states, durations, *clocks.values(), *(frames[0][name] for name in columns)]
        inverse = group_numbers(keys)
        first = np.unique(inverse, return_index=True)[1]
        entry = {STATE_ENTRY: start - np.nan_to_num(durations[first])}
        return cls(
            start,
            states[first],
            durations[first],
            {name: readings[first] for name, readings in clocks.items()},
            changes - start,
            [own.iloc[first].reset_index(drop=True).assign(**entry) for own in frames],
            inverse,
        )

    def __len__(self) -> int:
        return len(self.state)

    def designs(self, intensities: Intensities) -> tuple[list[np.ndarray], np.ndarray]:
        """Each transition's design rows (segments, profiles, x), and the strata of them all."""
        n_moves, shape = len(intensities.transitions), (len(self.frames), len(self))
        designs, strata = [np.empty(0)] * n_moves, np.zeros((n_moves, *shape), dtype=int)
        frame = pd.concat(self.frames, ignore_index=True)
        for k in reachable(intensities.graph, self.state):
            transition = intensities.transitions[k]
            x = design_rows(transition, frame)
            designs[k] = x.reshape(*shape, x.shape[1])
            strata[k] = transition.strata(frame[list(transition.columns)]).reshape(shape)
        return designs, strata

    def batches(
        self, intensities: Intensities, strata: np.ndarray
    ) -> Iterator[tuple[Setting, np.ndarray]]:
        """The profiles in groups that share their state, clocks and strata."""
        keys = [self.state, self.duration, *self.at_zero.values(), *strata.reshape(-1, len(self))]
        groups = group_numbers(keys)
        for members in pd.Series(groups).groupby(groups).indices.values():
            i = members[0]
            clocks = {"time": (self.start, 1.0), "duration": (np.nan_to_num(self.duration[i]), 1.0)}
            for name, readings in self.at_zero.items():
                rate = intensities.clocks[name].rate
                clocks[name] = (readings[i] + rate * self.start, rate)
            setting = Setting(int(self.state[i]), self.start, clocks, self.changes, strata[:, :, i])
            yield setting, np.asarray(members)

    def beyond_data(self, intensities: Intensities, times: np.ndarray) -> tuple[np.ndarray, str]:
        """Whether a prediction to each time leaves the range of the data, and how."""
        graph, more = intensities.graph, []
        for state in np.unique(self.state[self.duration > 0]):
            exits = [
                intensities.transitions[k].span
                for k in np.flatnonzero(graph.source == state).tolist()
            ]
            if ends := [span["duration"][1] for span in exits if "duration" in span]:
                reached = self.duration[self.state == state].max() + times - self.start
                more.append((f"Observed duration in {graph.states[state]!r}", max(ends), reached))
        return beyond_data(intensities, self.at_zero, np.array([self.start]), times[None], more)


def beyond_data(
    intensities: Intensities,
    at_zero: Mapping[str, np.ndarray],
    start: np.ndarray,
    times: np.ndarray,
    durations: Iterable[tuple[str, float, np.ndarray]] = (),
) -> tuple[np.ndarray, str]:
    """Whether each column of `times` (subjects, times) leaves the range of the data, and how.

    `durations` holds further limits: a description, the longest seen, and those reached.
    """
    unit = f" {intensities.unit}" if intensities.unit else ""
    ranges = [("Follow-up", unit, *intensities.follow_up, start.min(), times.max(axis=0))]
    ranges += [(what, unit, 0.0, longest, 0.0, reached) for what, longest, reached in durations]
    for name, readings in at_zero.items():
        if spans := [t.span[name] for t in intensities.transitions if name in t.span]:
            rate = intensities.clocks[name].rate
            asked = (readings + rate * start).min(), (readings[:, None] + rate * times).max(axis=0)
            ranges.append((f"The clock {name!r}", "", np.min(spans), np.max(spans), *asked))
    beyond, reasons = np.zeros(times.shape[1], dtype=bool), []
    for what, unit, low, high, first, last in ranges:
        if (late := last > high + 1e-9 * abs(high)).any():
            reasons.append(
                f"{what} ends at {number(high)}{unit}, but {number(last.max())} is asked for."
            )
        # The first entry to a study seldom falls on the round time from which one predicts.
        if early := first < low - 0.02 * (high - low):
            reasons.append(
                f"{what} begins at {number(low)}{unit}, but the start is at {number(first)}."
            )
        beyond |= late | early
    return beyond, " ".join(reasons)


def refuse_beyond(reason: str, extrapolate: bool) -> None:
    if reason and not extrapolate:
        raise ModelError(f"{reason} To go beyond the data, pass extrapolate=True.")


def group_numbers(keys: Iterable[Any]) -> np.ndarray:
    """Numbers the distinct combinations of these columns, in order of appearance."""
    numbers = np.zeros(1, dtype=np.int64)
    for key in keys:
        codes, distinct = pd.factorize(key, use_na_sentinel=False)
        numbers = pd.factorize(numbers * len(distinct) + codes)[0]
    return numbers


def needs_duration(intensities: Intensities) -> np.ndarray:
    """For each state, whether any of its exits depends on the time spent in it."""
    graph, uses = intensities.graph, list(map(uses_duration, intensities.transitions))
    return np.bincount(graph.source, uses, len(graph.states)) > 0


def stated_durations(
    intensities: Intensities,
    frame: pd.DataFrame,
    states: np.ndarray,
    start: np.ndarray,
    duration: Any,
) -> np.ndarray:
    """The time that each subject has spent in the state at `start`; NaN if unknown and unused."""
    if duration is not None:
        durations = per_row(finite(duration, "duration"), len(frame), "duration")
    elif STATE_ENTRY in frame:
        durations = start - finite(frame[STATE_ENTRY].to_numpy(), STATE_ENTRY)
    else:
        durations = np.where(start == 0, 0.0, np.nan)
    if (durations < 0).any():
        raise ModelError("duration, the time already spent in the state, cannot be negative.")
    if (unknown := np.isnan(durations) & needs_duration(intensities)[states]).any():
        name = intensities.graph.states[states[unknown][0]]
        raise ModelError(
            f"Leaving {name!r} depends on the time spent in it, so a start at "
            f"{number(start[unknown][0])} needs duration=: the time already spent there, or 0 for "
            "a subject who has just entered."
        )
    return durations
