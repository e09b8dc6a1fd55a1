"""Tables for checking risk sets and the timing of covariates by eye."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from pandas.api import types

from bayes_ms.data import audit_timing
from bayes_ms.data.graph import Transition
from bayes_ms.data.problems import Problems
from bayes_ms.data.risk_sets import EventGrid, event_grid
from bayes_ms.data.table import NONE
from bayes_ms.data.timelines import Carried
from bayes_ms.data.values import as_numbers, is_blank
from bayes_ms.display import Block, Printable, Section, number
from bayes_ms.errors import DataError, counted, listing

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories


class Audit(Printable):
    """Who was at risk at each event and with which values. Make it with `Histories.audit`.

    Each table is computed when it is first asked for. Times of events are readings of the audit's
    clock; times of measurement and ages are on the data's own axis.
    """

    def __init__(self, data: "Histories", columns: str | Sequence[str] | None, clock: str) -> None:
        if columns is None:
            columns = [
                name
                for name, covariate in data.covariates.items()
                if not covariate.structural and not covariate.disagrees(data.rows).any()
            ]
        names = [columns] if isinstance(columns, str) else columns
        self._data, self._covariates = data, {name: data.covariate(name) for name in names}
        self._carried = {n: c for n, c in self._covariates.items() if isinstance(c, Carried)}
        problems = Problems(data.all_ids)
        for name, covariate in self._covariates.items():
            covariate.report_absent(name, data.rows, np.zeros(len(data.rows), dtype=bool), problems)
        problems.raise_faults()
        self.clock = clock
        self._grids = [event_grid(data, [k], clock) for k in range(len(data.graph.transitions))]

    @cached_property
    def events(self) -> pd.DataFrame:
        """Every event in order: its subject, transition and time, and the size of its risk set."""
        return self._events[["id", "transition", "time", "at_risk"]]

    def risk_set(
        self, id: object, transition: Transition | None = None, time: float | None = None
    ) -> pd.DataFrame:
        """Everyone at risk at an event of subject `id`, with the values that a model would use.

        `transition` and `time` choose among the subject's events. `start` and `stop` are the
        member's interval, and `event` marks those who make the transition at that instant. Each
        merged covariate is followed by the time at which its value was measured.
        """
        data, event = self._data, self._find(id, transition, time)
        grid, instant = self._grids[event["k"]], event["instant"]
        members = np.flatnonzero((grid.first <= instant) & (instant < grid.last))
        rows = data.rows.iloc[grid.positions[members]].reset_index(drop=True)
        table = [
            rows["start"],
            rows["stop"],
            pd.Series(grid.event[members] == instant, name="event"),
        ]
        for name, covariate in self._covariates.items():
            table.append(covariate.raw(rows).rename(name))
            if isinstance(covariate, Carried):
                table.append(
                    pd.Series(covariate.measured(rows, data.unit), name=f"{name} measured")
                )
        return pd.concat(table, axis=1).set_axis(data.all_ids[rows["subject"].to_numpy()])

    @cached_property
    def variation(self) -> pd.DataFrame:
        """By covariate and transition: the events, and how many have a risk set in which it varies.

        Intervals on which the covariate is missing are left out.
        """
        data, counts = self._data, []
        for name, covariate in self._covariates.items():
            raw = covariate.raw(data.rows)
            numbers = as_numbers(raw) if types.is_float_dtype(raw) else pd.factorize(raw)[0]
            known = ~is_blank(raw) & np.isfinite(numbers)
            for k, whole in enumerate(self._grids):
                kept = whole.positions[known[whole.positions]]
                grid = whole if len(kept) == len(whole.positions) else self._grid(k, kept)
                varies = grid.varies(numbers[kept])[grid.event[grid.event != NONE]]
                counts.append((name, data.graph.transitions[k], len(varies), int(varies.sum())))
        table = pd.DataFrame(counts, columns=["covariate", "transition", "events", "varying"])
        return table.set_index(["covariate", "transition"])

    @property
    def not_separable(self) -> list[tuple[str, str]]:
        """The (covariate, transition) pairs that have events, but vary in none of the risk sets."""
        table = self.variation
        return list(table.index[(table["events"] > 0) & (table["varying"] == 0)])

    @cached_property
    def staleness(self) -> pd.DataFrame:
        """By merged covariate: how old its values are over the time at risk, and at events.

        `unmeasured` is the share of time at risk before the first record or after `max_age`.
        """
        return audit_timing.staleness(self._data, self._carried)

    @cached_property
    def not_used(self) -> pd.DataFrame:
        """Values that came too late: at the very time of an event, or after follow-up ended.

        `time` is that of the event or of the end. A lag counts as part of the wait.
        """
        return audit_timing.too_late(self._data, self._carried)

    def _grid(self, k: int, positions: np.ndarray) -> EventGrid:
        return event_grid(self._data, [k], self.clock, positions)

    @cached_property
    def _events(self) -> pd.DataFrame:
        data, tables = self._data, []
        for k, grid in enumerate(self._grids):
            row, instant = grid.positions[grid.event != NONE], grid.event[grid.event != NONE]
            table = dict(
                id=data.all_ids[data.rows["subject"].to_numpy()[row]],
                transition=data.graph.transitions[k],
                time=grid.times[instant],
                at_risk=grid.sizes[instant],
                k=k,
                instant=instant,
                row=row,
            )
            tables.append(pd.DataFrame(table))
        return pd.concat(tables).sort_values(["time", "row"], ignore_index=True)

    def _find(self, id: object, transition: Transition | None, time: float | None) -> pd.Series:
        if id not in self._data.ids:
            raise DataError(f"There is no subject {id!r}.")
        found = own = self._events[self._events["id"].isin([id])]
        if transition is not None:
            found = found[found["k"] == self._data.graph.transition_index(transition)]
        if time is not None and len(found):
            # A time copied from a printed table is rounded, so take the nearest within that.
            gap = (found["time"] - time).abs()
            found = found[(gap == gap.min()) & (gap <= 1e-3 * abs(time))]
        if len(found) == 1:
            return found.iloc[0]
        had = [f"{e} at {number(t)}" for e, t in zip(own["transition"], own["time"], strict=True)]
        problem = (
            "several events. Choose with transition= or time=" if len(found) else "no such event"
        )
        raise DataError(f"Subject {id!r} has {problem}. Events: {listing(had) or 'none'}.")

    def _sections(self) -> list[Section]:
        data, sizes = self._data, self.events.groupby("transition")["at_risk"]
        sets = pd.DataFrame(
            sizes.agg(events="size", smallest="min", median="median", largest="max")
        )
        order = [name for name in data.graph.transitions if name in sets.index]
        shares: list[Block] = []
        if self._covariates and order:
            share = (self.variation["varying"] / self.variation["events"]).unstack(0).loc[order]
            shares = [share.reindex(columns=list(self._covariates)).rename_axis(columns=None)]
        flat: dict[str, list[str]] = {}
        for name, transition in self.not_separable:
            flat.setdefault(name, []).append(transition)
        verdicts = [
            f"{name} is equal for everyone at risk at each event of {listing(on, quote=False)}. "
            f"It is not separable from a baseline on the clock {self.clock!r}, and carries no "
            "information under a Cox baseline."
            for name, on in flat.items()
        ]
        late = self.not_used.groupby(["covariate", "reason"], sort=False).size()
        title = f"Audit: {counted(len(self.events), 'event')}, on the clock {self.clock!r}"
        return [
            (
                title,
                ["Sizes of the risk sets:", sets.reindex(order)] if order else ["No risk sets."],
            ),
            ("Share of events in whose risk set a covariate varies", [*shares, *verdicts]),
            (
                f"Age of carried values{f' ({data.unit})' if data.unit else ''}",
                [self.staleness] if self._carried else [],
            ),
            ("Values that came too late", [pd.DataFrame({"values": late})] if len(late) else []),
        ]
