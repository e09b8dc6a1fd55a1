"""Reads lists of events: one row each time a subject is recorded in a state."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.data.assemble import Assembly, Timing
from bayes_ms.data.clocks import ClockSources
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.paths import check_ends, follow_events, intervals_between
from bayes_ms.data.table import NONE, Table, TimeSource

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories


def from_events(
    cls: "type[Histories]",
    df: Any,
    graph: StateGraph,
    *,
    id: str = "id",
    time: str = "time",
    state: str = "state",
    initial: object = None,
    entry: TimeSource | None = None,
    exit: TimeSource | None = None,
    censored: object = None,
    states: Mapping[Any, object] | None = None,
    tie_order: Sequence[object] | None = None,
    unit: str | None = None,
    origin: TimeSource | None = None,
    entered: TimeSource | None = None,
    cutoff: TimeSource | None = None,
    clocks: ClockSources | None = None,
) -> "Histories":
    """Read one row for each time at which a subject entered a state.

    A row whose state is missing, or is the `censored` code, says that the subject was followed to
    that time. So does a row that repeats the current state, unless the graph has that
    self-transition. Other columns are covariates, and must agree between a subject's rows if they
    are used. The arguments not listed here are those of `from_intervals` and `from_wide`.

    Parameters
    ----------
    initial
        The state at time 0, or a column that holds it. By default, each subject's first row gives
        the starting state and the time at which observation begins.
    exit
        When follow-up ends: a column or one value. By default, at the subject's last row.
    """
    timing = Timing(origin, entered, cutoff, clocks)
    table = Table(df, id, [time, state, entry, exit, *timing.columns()], unit)
    sources = [s for s in dict.fromkeys([time, entry, exit]) if s is not None]
    raw = [table.times(source, required=source in (time, entry)) for source in sources]
    opening = time if initial is None and entry is None else entry
    assembly = Assembly(table, graph, timing, raw, opening)
    times: dict[object, np.ndarray] = dict(zip(sources, assembly.times, strict=True))
    entry_time, end = (None if s is None else table.per_subject(times[s], s) for s in (entry, exit))
    recorded = table.states(state, graph, states, censored)
    problems, n = table.problems, len(table.problems.ids)
    first = np.full(n, NONE) if initial is None else table.initial_states(initial, graph, states)
    sound = problems.sound_subjects()
    first, recorded = np.where(sound, first, 0), np.where(sound[table.subject], recorded, NONE)

    events = pd.DataFrame(dict(subject=table.subject, time=times[time], state=recorded))
    seen = events.groupby("subject")["time"]
    jumps = follow_events(events[recorded != NONE], first, graph, tie_order, problems)
    begin = np.zeros(n)
    if initial is None:
        begin, opening_jumps = seen.min().to_numpy(), jumps[jumps["source"] == NONE]
        known = opening_jumps[opening_jumps["time"] == begin[opening_jumps["subject"]]]
        first[known["subject"]] = known["destination"]
        problems.add(
            f"The first row gives no state to start from ({state!r} is missing or absorbing)",
            np.flatnonzero((first == NONE) | graph.is_absorbing[first]),
            "Add a row for the start of observation, or give the state at time 0 with initial=.",
        )
        first, jumps = np.maximum(first, 0), jumps[jumps["source"] != NONE]
    else:
        table.fault(f"Column {time!r} is before time 0", times[time] < 0, "Correct the time.")

    problems.sound_subjects()
    last = seen.max().to_numpy() if end is None else end
    opens = begin if entry_time is None or initial is None else entry_time
    rows = intervals_between(jumps, first, opens, last, graph)
    check_ends(
        rows, graph, problems, (begin, last), repr(time if exit is None else exit), entry_time
    )
    if exit is None:
        silent = (rows["start"] == rows["stop"]) & (rows["destination"] == NONE)
        problems.note("subjects followed no further than their last recorded state", silent.sum())
    return cls(**assembly.finish(rows, entry=entry_time, repeated=True))
