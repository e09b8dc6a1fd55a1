"""Reads tables with one row for each subject and columns for each event."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from bayes_ms.data.assemble import Assembly, Timing
from bayes_ms.data.clocks import ClockSources
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.labels import label, labelled
from bayes_ms.data.paths import check_ends, follow_events, intervals_between
from bayes_ms.data.table import NONE, Table, TimeSource
from bayes_ms.data.values import is_blank
from bayes_ms.errors import DataError, listing

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories


class EventColumns(NamedTuple):
    state: int
    time: str
    status: str | None = None
    code: object = None


def from_wide(
    cls: "type[Histories]",
    df: Any,
    graph: StateGraph,
    *,
    initial: object,
    events: Mapping[Any, str | Sequence[Any]],
    id: str | None = None,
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
    """Read one row for each subject, with the time at which each state was entered.

    A subject's row may be repeated, if the repeats agree in the columns that are used. The
    arguments not listed here are those of `from_intervals`.

    Parameters
    ----------
    initial
        The state at time 0, or a column that holds it.
    events
        For each state, one of: a time column, missing if there was no event; `(time, status)`
        with status 1 for an event and 0 for none; `(time, status, code)` where one status
        column serves several causes.
    id
        By default each row is a subject, whose id is the row's position.
    entry
        When observation begins, if later than time 0.
    exit
        When follow-up ends. By default, the censoring time of the absorbing states.
    censored
        The status code that means no event, for `(time, status, code)`. By default, missing.
    tie_order
        States from first to last, for simultaneous events that the graph allows in several orders.
    """
    specs = [_event_columns(graph, state, columns) for state, columns in events.items()]
    if not specs:
        raise DataError("events= is empty. Name the columns of at least one state.")
    timing = Timing(origin, entered, cutoff, clocks)
    used = [name for spec in specs for name in (spec.time, spec.status)]
    table = Table(df, id, [*used, entry, exit, *timing.columns()], unit)
    sources: list[Any] = list(dict.fromkeys([*(spec.time for spec in specs), entry, exit]))
    sources = [source for source in sources if source is not None]
    raw = [table.times(source, required=source == entry) for source in sources]
    assembly = Assembly(table, graph, timing, raw, opening=entry)
    times = {s: table.per_subject(t, s) for s, t in zip(sources, assembly.times, strict=True)}
    first_state = table.initial_states(initial, graph, states)
    happened = [_happened(table, spec, specs, censored, times[spec.time]) for spec in specs]
    problems = table.problems
    sound = problems.sound_subjects()
    first_state, happened = np.where(sound, first_state, 0), [did & sound for did in happened]

    listed = []
    for spec, did in zip(specs, happened, strict=True):
        who, when = np.flatnonzero(did), times[spec.time][did]
        problems.add(f"Column {spec.time!r} is before time 0", who[when < 0], "Correct the time.")
        listed.append(pd.DataFrame(dict(subject=who, time=when, state=spec.state)))
    jumps = follow_events(pd.concat(listed), first_state, graph, tie_order, problems)
    problems.sound_subjects()
    censoring = [
        np.where(did, np.nan, times[s.time]) for s, did in zip(specs, happened, strict=True)
    ]
    if exit is None:
        end, end_name = _last_seen(graph, specs, censoring)
    else:
        end, end_name = times[exit], repr(exit)
    entry_time = None if entry is None else times[entry]
    begin = np.zeros(len(end))
    rows = intervals_between(jumps, first_state, times.get(entry, begin), end, graph)
    check_ends(rows, graph, problems, (begin, end), end_name, entry_time)
    _count_early_censoring(assembly, rows, specs, censoring)
    return cls(**assembly.finish(rows, entry=entry_time, repeated=True))


def _event_columns(graph: StateGraph, state: object, columns: str | Sequence[Any]) -> EventColumns:
    parts = (columns,) if isinstance(columns, str) else tuple(columns)
    if not 1 <= len(parts) <= 3:
        raise DataError(
            f"events[{state!r}] must be a column, (time, status) or (time, status, code)."
        )
    return EventColumns(graph.state_index(state), *parts)


def _happened(
    table: Table, spec: EventColumns, specs: list[EventColumns], censored: object, time: np.ndarray
) -> np.ndarray:
    """Whether each subject had the event."""
    if spec.status is None:
        return np.asarray(~np.isnan(time))
    sharing = [other for other in specs if other.status == spec.status]
    codes = [label(1 if other.code is None else other.code) for other in sharing]
    quiet = ["0"] if spec.code is None else []
    if censored is not None:
        quiet.append(label(censored))
        if label(censored) in codes:
            raise DataError(f"The censoring code {censored!r} also stands for an event.")
    positions, found = labelled(table.frame[spec.status])
    is_event = np.array([*(text == codes[sharing.index(spec)] for text in found), False])
    if spec is sharing[0]:
        positions = table.per_subject(positions, spec.status)
        strange = [i for i, text in enumerate(found) if text not in codes + quiet]
        table.problems.add(
            f"Column {spec.status!r} holds {listing(found[i] for i in strange)}, which is not a "
            f"declared status ({listing(dict.fromkeys(codes + quiet))})",
            np.flatnonzero(np.isin(positions, strange)),
            "Declare an event as (time, status, code) and no event with censored=.",
        )
        if quiet:
            table.problems.add(
                f"Column {spec.status!r} is missing where {spec.time!r} is not",
                np.flatnonzero((positions == NONE) & ~np.isnan(time)),
                "Say whether the event happened.",
            )
    else:
        positions = positions[np.unique(table.subject, return_index=True)[1]]
    table.fault(
        f"Column {spec.time!r} is missing where {spec.status!r} shows an event",
        is_event[positions][table.subject] & is_blank(table.frame[spec.time]),
        "Fill in the time.",
    )
    return np.asarray(is_event[positions])


def _last_seen(
    graph: StateGraph, specs: list[EventColumns], censoring: list[np.ndarray]
) -> tuple[np.ndarray, str]:
    timed = [i for i, spec in enumerate(specs) if spec.status]
    # Censoring times of other states can run past the end of follow-up, as in registry extracts.
    chosen = [i for i in timed if graph.is_absorbing[specs[i].state]] or timed
    if not chosen:
        return censoring[0], "no column gives it"
    names = listing(dict.fromkeys(specs[i].time for i in chosen))
    return np.fmax.reduce([censoring[i] for i in chosen]), names


def _count_early_censoring(
    assembly: Assembly, rows: pd.DataFrame, specs: list[EventColumns], censoring: list[np.ndarray]
) -> None:
    subject, source, stop = (rows[name].to_numpy() for name in ("subject", "source", "stop"))
    for spec, time in zip(specs, censoring, strict=True):
        early = assembly.graph.allowed[source, spec.state] & (time[subject] < stop)
        assembly.problems.note(
            f"subjects censored early in {spec.time!r}, taken as free of that event to the end",
            len(np.unique(subject[early])),
        )
