"""The steps that every reader shares, from times on the table's axis to finished histories."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.data import checks
from bayes_ms.data.clocks import ClockSources, clock_columns, read_clocks
from bayes_ms.data.covariates import Covariate
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.table import NONE, Table, TimeSource
from bayes_ms.data.time import merge_near_ties
from bayes_ms.errors import DataError

COLUMNS = ["subject", "start", "stop", "source", "destination", "entered", "record"]


@dataclass(frozen=True)
class Timing:
    """The arguments about time that all readers take."""

    origin: TimeSource | None
    entered: TimeSource | None
    cutoff: TimeSource | None
    clocks: ClockSources | None

    def columns(self) -> list[object]:
        entered = None if self.entered == "start" else self.entered
        return [self.origin, entered, self.cutoff, *clock_columns(self.clocks)]


class Assembly:
    """Moves a table's times to the subjects' own axis, and then finishes its histories.

    `times` are the reader's columns, one value per row of the table. `opening` names the one whose
    least value is a subject's time 0 if the times are dates and there is no origin.
    """

    def __init__(
        self,
        table: Table,
        graph: StateGraph,
        timing: Timing,
        times: list[np.ndarray],
        opening: TimeSource | None,
    ) -> None:
        self.table, self.graph, self.timing, self.problems = table, graph, timing, table.problems
        self.origin, self.origin_name = self._origin(opening)
        absent = np.full(len(table.frame), np.nan)
        stated = [
            absent if source is None or source == "start" else table.times(source)
            for source in (timing.entered, timing.cutoff)
        ]
        elapsed = [table.elapsed(column, self.origin[table.subject]) for column in times + stated]
        *self.times, self.entered, cutoff = merge_near_ties(*elapsed)
        self.cutoff = None if timing.cutoff is None else table.per_subject(cutoff, timing.cutoff)
        zero = opening if timing.origin is None and table.dated else timing.origin
        self.clocks = read_clocks(table, timing.clocks, self.origin, zero)

    def _origin(self, opening: TimeSource | None) -> tuple[np.ndarray, str | None]:
        table, origin = self.table, self.timing.origin
        if origin is not None:
            return table.per_subject(table.times(origin, required=True), origin), str(origin)
        if not table.dated:
            return np.zeros(len(self.problems.ids)), None
        if opening is None:
            raise DataError("The times are dates. Say which date is time 0, with origin=.")
        entries = pd.Series(table.times(opening)).groupby(table.subject).min()
        return entries.to_numpy(), "each subject's entry"

    def finish(
        self,
        rows: pd.DataFrame,
        *,
        entry: np.ndarray | None = None,
        repeated: bool = False,
        repeats: np.ndarray | None = None,
    ) -> dict[str, Any]:
        """The fields of `Histories`, from checked intervals that are in order.

        With `repeated`, covariates belong to the subject and not to the row that `record` names.
        Otherwise `repeats` may give, for each row of the table, the record that it must agree with.
        """
        table, problems = self.table, self.problems
        problems.raise_faults()
        if repeated:
            first = np.unique(table.subject, return_index=True)[1]
            rows = rows.assign(record=first[rows["subject"]])
            repeats = first[table.subject] if len(first) < len(table.subject) else None
            table.per_subject(self.entered, self.timing.entered)
        rows = rows.assign(entered=self._stated_entries(rows))
        rows = rows.assign(entered=checks.entry_times(rows, problems))
        problems.raise_faults()
        rows = checks.observed_between(rows, entry, self.cutoff, problems)
        rows = checks.drop_empty(rows, problems)
        rows = checks.start_after_entry_events(rows, self.graph, problems)
        kept = checks.is_instant(rows) & (rows["destination"] != NONE)
        problems.note("events kept that end a stay of zero length", kept.sum())
        unseen = len(problems.ids) - rows["subject"].nunique()
        problems.note("subjects set aside with no time at risk and no event", unseen)
        if not (rows["stop"] > rows["start"]).any():
            raise DataError("No subject has any time at risk. Check the times, and any cut-off.")
        structural = set(table.used) - set(clock_columns(self.timing.clocks))
        return dict(
            graph=self.graph,
            unit=table.unit,
            rows=rows[COLUMNS].reset_index(drop=True),
            all_ids=problems.ids,
            covariates={
                str(name): Covariate(values, repeats=repeats, structural=name in structural)
                for name, values in table.frame.items()
            },
            declared_clocks=self.clocks,
            origin=self.origin_name,
            origin_dates=self.origin if table.dated else None,
            date_kind=table.date_kind,
            notes=problems.notes,
        )

    def _stated_entries(self, rows: pd.DataFrame) -> np.ndarray:
        start = rows["start"].to_numpy()
        if self.timing.entered == "start":
            return start
        if self.timing.entered is not None:
            return np.asarray(self.entered[rows["record"]])
        # Only where everyone begins in one state is time 0 known to be the entry to it.
        opens = checks.opens_subject(rows)
        one_beginning = rows["source"][opens].nunique() == 1
        return np.where(opens & one_beginning & (start == 0), 0.0, np.nan)
