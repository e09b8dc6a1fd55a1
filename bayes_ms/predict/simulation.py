"""Simulated studies: one that the user describes, or a repeat of the observed one."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data import checks
from bayes_ms.data.clocks import DeclaredClock
from bayes_ms.data.covariates import Covariate
from bayes_ms.data.histories import STATE_ENTRY, Histories
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import NONE
from bayes_ms.data.time import merge_near_ties
from bayes_ms.design.intensities import Intensities
from bayes_ms.errors import DataError, ModelError, unknown
from bayes_ms.numerics.censoring import Censoring
from bayes_ms.predict import cohorts
from bayes_ms.predict.arguments import finite, per_row, whole_number
from bayes_ms.predict.engine import count_draws, some_draws
from bayes_ms.predict.paths import INTERVALS, Records, draw_paths
from bayes_ms.predict.profiles import (
    Subjects,
    along_path,
    beyond_data,
    covariate_columns,
    declared_clocks,
    needs_duration,
    refuse_beyond,
    state_numbers,
    stated_durations,
)


def one_draw(intensities: Intensities, draw: int | None, rng: np.random.Generator) -> Intensities:
    total = count_draws(intensities)
    if draw is not None and (not isinstance(draw, Integral) or not 0 <= draw < total):
        raise ModelError(f"draw must be a whole number from 0 to {total - 1}, not {draw!r}.")
    return some_draws(intensities, np.array([rng.integers(total) if draw is None else draw]))


def simulate(
    intensities: Intensities,
    subjects: Subjects,
    n: int | None,
    start: Any,
    entry: Any,
    censor: Any,
    path: Any,
    extrapolate: bool,
    rng: np.random.Generator,
) -> Histories:
    """See `Predictor.simulate`."""
    n = len(subjects.frame) if n is None else whole_number(n, "n")
    limits.check_size("subjects", n, INTERVALS, "Simulate in parts.")
    rows = np.arange(n) % len(subjects.frame)
    frame = subjects.frame.iloc[rows].reset_index(drop=True)

    def each(values: Any) -> Any:
        """Values that were given for the rows of `newdata`, repeated with them."""
        by_row = np.ndim(values) == 1 and len(values) == len(subjects.frame)
        return np.asarray(values)[rows] if by_row else values

    def times(given: Any, name: str) -> np.ndarray:
        if isinstance(given, str) and given not in frame:
            raise DataError(f"{name}=: " + unknown("column", given, frame.columns))
        given = frame[given] if isinstance(given, str) else given
        return per_row(finite(given(rng, n) if callable(given) else each(given), name), n, name)

    if censor is None and not np.isfinite(censor := intensities.follow_up[1]):
        raise ModelError("Say when follow-up ends, with censor=.")
    begin, end = times(start, "start"), times(censor, "censor")
    seen_from = None if entry is None else times(entry, "entry")
    states = state_numbers(intensities.graph, each(subjects.state), n)
    durations = stated_durations(intensities, frame, states, begin, each(subjects.duration))
    everything = range(len(intensities.transitions))
    at_zero = {
        name: subjects.at_zero[name][rows] if name in subjects.at_zero else clock.at_zero(frame)
        for name, clock in intensities.clocks.items()
        if name in declared_clocks(intensities, everything)
        or (clock.columns and set(clock.columns) <= set(frame.columns))
    }
    reason = beyond_data(intensities, at_zero, begin, end[:, None])[1]
    refuse_beyond(reason, extrapolate)

    columns = covariate_columns(intensities, everything)
    changes, frames = along_path(frame, path, columns, columns, begin.min())
    limits.check_size("covariate records", n * len(frames), INTERVALS, "Use a shorter path.")
    order = np.arange(n * len(frames)).reshape(-1, n).T.ravel()
    table = frame.drop(columns=[*columns, STATE_ENTRY], errors="ignore").iloc[order % n]
    used = pd.concat(frames, ignore_index=True).iloc[order].reset_index(drop=True)
    table = pd.concat([used, table.reset_index(drop=True)], axis=1)
    record = np.arange(n) * len(frames) + np.searchsorted(changes, begin, side="right")
    records = Records(used, np.tile(np.append(changes, np.inf), n), at_zero)
    first = dict(start=begin, source=states, entered=begin - durations, record=record)
    paths = draw_paths(intensities, records, first, end, rng)
    problems = Problems(pd.RangeIndex(n))
    if seen_from is not None:
        paths = checks.observed_between(paths, seen_from, None, problems)
    return Histories(
        graph=intensities.graph,
        unit=intensities.unit,
        rows=_as_read(paths, intensities, problems),
        all_ids=problems.ids,
        covariates={str(name): Covariate(values) for name, values in table.items()},
        declared_clocks={c: DeclaredClock(intensities.clocks[c], r) for c, r in at_zero.items()},
        origin=None,
        origin_dates=None,
        notes=problems.notes,
    )


def _as_read(paths: pd.DataFrame, intensities: Intensities, problems: Problems) -> pd.DataFrame:
    """The intervals under the readers' rules for near-ties and instants."""
    names = ("start", "stop", "entered")
    times = merge_near_ties(*(paths[name].to_numpy() for name in names))
    paths = checks.drop_empty(paths.assign(**dict(zip(names, times, strict=True))), problems)
    paths = checks.start_after_entry_events(paths, intensities.graph, problems)
    if not len(paths):
        raise ModelError(
            "No simulated subject is ever under observation. Check entry= and censor=."
        )
    unseen = len(problems.ids) - int(checks.opens_subject(paths).sum())
    problems.note("subjects never under observation", unseen)
    return paths.reset_index(drop=True)


def observed_records(intensities: Intensities, data: Histories) -> Records:
    """One record for each interval of the data, holding until the subject's next one starts."""
    cohorts.check_matches(intensities, data)
    rows, everything = data.rows, range(len(intensities.transitions))
    columns = {}
    for name in covariate_columns(intensities, everything):
        users = [k for k in everything if name in intensities.transitions[k].columns]
        columns[name] = cohorts.carried(data, name, data.at_risk(users))
    timed = np.flatnonzero(needs_duration(intensities)[rows["source"]])
    if len(timed):
        data.readings("duration", timed)  # raises if an entry to a state is unknown
    names, first = declared_clocks(intensities, everything), cohorts.first_rows(data)
    last = np.roll(checks.opens_subject(rows), -1)
    return Records(
        pd.DataFrame(columns, index=pd.RangeIndex(len(rows))),
        np.where(last, np.inf, np.roll(rows["start"].to_numpy(), -1)),
        cohorts.clocks_on(intensities, data, names, first),
    )


class Replicator:
    """Repeats an observed study: its subjects, entries, covariates and censoring.

    A subject who was absorbed gets a censoring time from the Kaplan-Meier estimate of censoring,
    given that it is later. Covariates keep their last values beyond the observed exit.
    """

    def __init__(self, intensities: Intensities, data: Histories) -> None:
        self.data, self.records = data, observed_records(intensities, data)
        rows, first = data.rows, cohorts.first_rows(data)
        self.first: Mapping[str, np.ndarray] = {
            **{name: rows[name].to_numpy()[first] for name in ("start", "source", "entered")},
            "record": first,
        }
        last = rows.iloc[np.append(first[1:], len(rows)) - 1]
        self.exit, final = last["stop"].to_numpy(), last["destination"].to_numpy()
        self.absorbed = (final != NONE) & data.graph.is_absorbing[final]
        self.censoring = Censoring.of(self.first["start"], self.exit, ~self.absorbed)
        if intensities.frailty_root is not None and np.ptp(self.first["start"]) > 0:
            raise ModelError(
                "Repeating a study with both a frailty and delayed entry is not built, as those "
                "who enter late are not a fair sample of frailties. Describe the study to "
                "simulate(), with entry=."
            )

    def histories(self, intensities: Intensities, rng: np.random.Generator) -> Histories:
        """One repeat, under intensities with one draw."""
        later = self.censoring.draw(self.exit, self.exit.max(), rng)
        end = np.where(self.absorbed, later, self.exit)
        paths = draw_paths(intensities, self.records, self.first, end, rng)
        rows = self.data.rows.iloc[paths["record"]].reset_index(drop=True)
        for name in ("start", "stop", "source", "destination", "entered"):
            rows[name] = paths[name]
        return replace(
            self.data, rows=_as_read(rows, intensities, Problems(self.data.all_ids)), notes={}
        )
