"""The one form in which every reader delivers its data."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from bayes_ms.data import lexis, measurements, read_events, read_intervals, read_long, read_wide
from bayes_ms.data.audit import Audit
from bayes_ms.data.checks import opens_subject
from bayes_ms.data.clocks import BUILT_IN, ClockDefinition, DeclaredClock
from bayes_ms.data.covariates import Covariate
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import NONE
from bayes_ms.data.time import convert, merge_near_ties, tolerance, unit_name
from bayes_ms.data.values import is_blank
from bayes_ms.display import Printable, Section, number
from bayes_ms.errors import DataError, counted, listing, unknown

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STATE_ENTRY = "state_entry"


@dataclass(frozen=True)
class Readings:
    """Intervals as one clock reads them. `rate` is the clock's advance in one unit of time."""

    start: np.ndarray
    stop: np.ndarray
    rate: float
    tolerance: float


@dataclass(frozen=True, eq=False, repr=False)
class Histories(Printable):
    """Checked event histories on a `StateGraph`. Make them with one of the `from_` readers.

    `rows` holds the intervals (start, stop] in order, with subjects and states as positions in
    `all_ids` and `graph.states`. `notes` counts what the readers' rules set aside or kept.
    """

    graph: StateGraph
    unit: str | None
    rows: pd.DataFrame
    all_ids: pd.Index
    covariates: dict[str, Covariate]
    declared_clocks: dict[str, DeclaredClock]
    origin: str | None
    origin_dates: np.ndarray | None
    notes: dict[str, int]
    date_kind: str | None = None

    from_intervals = classmethod(read_intervals.from_intervals)
    from_wide = classmethod(read_wide.from_wide)
    from_events = classmethod(read_events.from_events)
    from_long = classmethod(read_long.from_long)
    with_covariates = measurements.with_covariates
    lexis = lexis.lexis

    @cached_property
    def ids(self) -> pd.Index:
        """The subjects' ids, sorted."""
        return self.all_ids[self.rows["subject"].to_numpy()[opens_subject(self.rows)]]

    @property
    def n_subjects(self) -> int:
        return len(self.ids)

    @property
    def clocks(self) -> tuple[str, ...]:
        return (*BUILT_IN, *self.declared_clocks)

    @cached_property
    def clock_definitions(self) -> dict[str, ClockDefinition]:
        """How each clock is read, without the data."""
        axis = f"time since {self.origin}" if self.origin else "the data's own axis"
        stay = "time since entering the current state"
        return {
            "time": ClockDefinition("time", self.unit, axis),
            "duration": ClockDefinition("duration", self.unit, stay),
        } | {name: clock.definition for name, clock in self.declared_clocks.items()}

    @property
    def columns(self) -> tuple[str, ...]:
        """The names that a formula can use."""
        return tuple(dict.fromkeys([*self.covariates, STATE_ENTRY]))

    def summary(self) -> pd.DataFrame:
        """Subjects at risk, events, exposure and the crude rate of each transition."""
        graph, rows = self.graph, self.rows
        size, source = len(graph.states), rows["source"].to_numpy()
        visits = pd.unique(rows["subject"].to_numpy() * size + source) % size
        jumps = (source * size + rows["destination"].to_numpy())[rows["destination"] != NONE]
        exposure = np.bincount(source, rows["stop"] - rows["start"], size)
        table = pd.DataFrame(
            dict(
                subjects=np.bincount(visits, minlength=size)[graph.source],
                events=np.bincount(jumps, minlength=size**2)[
                    graph.source * size + graph.destination
                ],
                exposure=exposure[graph.source],
            ),
            index=pd.Index(graph.transitions, name="transition"),
        )
        return table.assign(rate=table["events"] / table["exposure"])

    def to_unit(self, unit: str) -> Self:
        """The same histories in another unit of time. A year is 365.25 days, or 12 months."""
        old, new = self.unit, unit_name(unit)
        if old is None or new is None:
            raise DataError("The data's unit is not declared. Pass unit= to the reader.")
        times = {
            n: convert(self.rows[n].to_numpy(), old, new) for n in ("start", "stop", "entered")
        }
        clocks = {name: clock.on_data_in(new) for name, clock in self.declared_clocks.items()}
        return replace(self, unit=new, rows=self.rows.assign(**times), declared_clocks=clocks)

    def subset(self, ids: Iterable[object]) -> Self:
        """The histories of these subjects only."""
        wanted = pd.Index([ids] if isinstance(ids, str) else list(ids))
        if wanted.inferred_type == "boolean" and self.ids.inferred_type != "boolean":
            raise DataError("subset takes ids, not a mask. Pass data.ids[mask].")
        if len(strangers := wanted[~wanted.isin(self.ids)]):
            raise DataError(f"These ids are not in the data: {listing(strangers.unique())}.")
        if wanted.empty:
            raise DataError("A subset needs at least one id.")
        kept = self.all_ids.isin(wanted)[self.rows["subject"].to_numpy()]
        # The readers' counts describe the whole table, so they do not carry over.
        notes = {"subjects left out of this subset": self.n_subjects - wanted.nunique()}
        rows = self.rows[kept].reset_index(drop=True)
        return self if kept.all() else replace(self, rows=rows, notes=notes)

    def audit(self, columns: str | Sequence[str] | None = None, clock: str = "time") -> Audit:
        """Tables of the risk sets on a clock, and of the covariates' timing and variation in them.

        By default it covers every column that the reader did not use for ids, times or states.
        """
        return Audit(self, columns, clock)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the state graph with the number of events on each transition."""
        from bayes_ms.plots.graph import state_graph

        graph, events = self.graph, self.summary()["events"].to_numpy()
        return state_graph(graph.states, graph.source, graph.destination, events, ax)

    def drop_missing(self, *columns: str) -> Self:
        """Drop every subject who lacks a value in any of these columns. The summary counts them."""
        if not columns:
            raise DataError("Name the columns whose missing values should drop a subject.")
        missing = np.any([is_blank(self.covariate(c).raw(self.rows)) for c in columns], axis=0)
        dropped = np.unique(self.rows["subject"][missing])
        if len(dropped) == self.n_subjects:
            raise DataError(f"Every subject lacks a value in {listing(columns)}.")
        note = {f"subjects dropped for missing {listing(columns)}": len(dropped)}
        rows = self.rows[~self.rows["subject"].isin(dropped)].reset_index(drop=True)
        return replace(self, rows=rows, notes=self.notes | note) if len(dropped) else self

    def to_intervals(self) -> pd.DataFrame:
        """One row for each interval, with the columns id, start, stop, from, to and entered.

        Covariates follow, except any that bear those names or differ between a subject's repeats.
        """
        rows, states = self.rows, pd.Index(self.graph.states)
        table = {
            "id": self.all_ids[rows["subject"].to_numpy()],
            "start": rows["start"],
            "stop": rows["stop"],
            "from": pd.Categorical.from_codes(rows["source"], states),
            "to": pd.Categorical.from_codes(rows["destination"], states),
            "entered": rows["entered"],
        }
        for name, covariate in self.covariates.items():
            if name not in table and not covariate.disagrees(rows).any():
                table[name] = covariate.raw(rows)
        return pd.DataFrame(table)

    def at_risk(self, transitions: Iterable[int]) -> np.ndarray:
        """The positions of the intervals on which any of these transitions can happen."""
        sources = self.graph.source[list(transitions)]
        return np.flatnonzero(np.isin(self.rows["source"].to_numpy(), sources))

    def values(
        self, columns: Iterable[str], positions: np.ndarray, factors: Collection[str] = ()
    ) -> pd.DataFrame:
        """Checked covariate values on the intervals at `positions`, as floats or categoricals."""
        rows, problems = self.rows.iloc[positions], Problems(self.all_ids)
        values = {
            name: self._entered(rows, problems, f"The covariate {name!r}")
            if name == STATE_ENTRY and name not in self.covariates
            else self.covariate(name).read(name, rows, problems, factor=name in factors)
            for name in columns
        }
        problems.raise_faults()
        return pd.DataFrame(values, index=pd.RangeIndex(len(rows)))

    def readings(self, clock: str, positions: np.ndarray) -> Readings:
        """The intervals at `positions` on a clock, with near-ties merged."""
        rate, rows = self._clock(clock).rate, self.rows.iloc[positions]
        start, stop = rows["start"].to_numpy(), rows["stop"].to_numpy()
        if clock == "time":
            return Readings(start, stop, 1.0, self._tolerance)
        at_zero = self.at_zero(clock, rows)
        start, stop = at_zero + rate * start, at_zero + rate * stop
        within = max(rate * self._tolerance, tolerance(stop))
        start, stop = merge_near_ties(start, stop, within=within)
        return Readings(start, stop, rate, within)

    def at_zero(self, clock: str, rows: pd.DataFrame) -> np.ndarray:
        """What the clock of each of these intervals would read at time 0."""
        origin, problems = self.clock_origin(clock), Problems(self.all_ids)
        subject, at_zero = rows["subject"].to_numpy(), np.zeros(len(rows))
        if clock == "duration":
            at_zero = -self._entered(rows, problems, "The duration clock")
        elif clock != "time":
            at_zero = self.declared_clocks[clock].at_zero[subject]
            cause = f"The clock {clock!r} ({origin}) is missing"
            problems.add(cause, subject[np.isnan(at_zero)], "Fill it in, or drop those subjects.")
        problems.raise_faults()
        return at_zero

    def clock_unit(self, clock: str) -> str | None:
        return self._clock(clock).unit

    def clock_origin(self, clock: str) -> str:
        """What a clock measures, in words."""
        return self._clock(clock).origin

    def _clock(self, clock: str) -> ClockDefinition:
        if clock not in self.clocks:
            raise DataError(unknown("clock", clock, self.clocks) + " Declare it with clocks=.")
        return self.clock_definitions[clock]

    @cached_property
    def _tolerance(self) -> float:
        return tolerance(self.rows["stop"].to_numpy())

    def covariate(self, name: str) -> Covariate:
        """A column as it was given, unchecked."""
        if name not in self.covariates:
            raise DataError(unknown("column", name, self.columns))
        return self.covariates[name]

    @staticmethod
    def _entered(rows: pd.DataFrame, problems: Problems, user: str) -> np.ndarray:
        entered = rows["entered"].to_numpy()
        problems.add(
            f"{user} needs the time at which each state was entered, which is unknown after "
            "delayed entry, with mixed starting states or across a gap",
            rows["subject"].to_numpy()[np.isnan(entered)],
            "Pass entered= to the reader: a column, a number or 'start'.",
        )
        return entered

    def _sections(self) -> list[Section]:
        rows, opens = self.rows, opens_subject(self.rows)
        starting = np.bincount(rows["source"][opens], minlength=len(self.graph.states))
        begin = [
            f"{state} {n:,}" for state, n in zip(self.graph.states, starting, strict=True) if n
        ]
        span = f"{number(rows['start'].min())} to {number(rows['stop'].max())}"
        lines = [
            f"Follow-up from {span} {self.unit or '(no unit declared)'}.",
            f"Starting states: {', '.join(begin)}.",
        ]
        if delayed := int((rows["start"][opens] > 0).sum()):
            lines.append(f"Delayed entry: {counted(delayed, 'subject')}.")
        if gaps := int((~opens & (rows["start"] > rows["stop"].shift())).sum()):
            lines.append(f"Gaps, which are not time at risk: {gaps:,}.")
        clocks = [
            f"{name}: {self.clock_origin(name)}"
            + (f", in {unit}" if (unit := self.clock_unit(name)) else "")
            for name in self.clocks
        ]
        size = f"{counted(self.n_subjects, 'subject')}, {counted(len(rows), 'interval')}"
        return [
            (f"Histories: {size}", [*lines, self.summary()]),
            ("Clocks", clocks),
            (
                "Notes",
                [f"{what.capitalize()[0]}{what[1:]}: {n:,}" for what, n in self.notes.items()],
            ),
        ]
