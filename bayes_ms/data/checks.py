"""Puts intervals in order, refuses impossible histories and applies the rules for instants."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayes_ms.data.graph import StateGraph
from bayes_ms.data.paths import BARRED_REMEDY, MOST_TIED, barred_jump
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import INVALID, NONE


def opens_subject(rows: pd.DataFrame) -> np.ndarray:
    return np.diff(rows["subject"].to_numpy(), prepend=-1) != 0


def before(rows: pd.DataFrame, column: str) -> np.ndarray:
    """The column's value on the row before; meaningless on a subject's first row."""
    return np.roll(rows[column].to_numpy(), 1)


def state_before(rows: pd.DataFrame) -> np.ndarray:
    """The state in which the row before left the subject."""
    destination = before(rows, "destination")
    return np.where(destination == NONE, before(rows, "source"), destination)


def is_instant(rows: pd.DataFrame) -> np.ndarray:
    return np.asarray(rows["start"].to_numpy() == rows["stop"].to_numpy())


def in_order(rows: pd.DataFrame) -> pd.DataFrame:
    order = np.lexsort((rows["stop"], rows["start"], rows["subject"]))
    return rows.iloc[order].reset_index(drop=True)


def drop_empty(rows: pd.DataFrame, problems: Problems) -> pd.DataFrame:
    empty = is_instant(rows) & (rows["destination"] == NONE).to_numpy()
    problems.note("empty intervals set aside", empty.sum())
    return rows[~empty].reset_index(drop=True)


def chain_instants(rows: pd.DataFrame) -> pd.DataFrame:
    """Order the zero-length rows of one instant so that each starts where the last one ended."""
    opens, instant = opens_subject(rows), is_instant(rows)
    follows = instant & np.roll(instant, 1) & ~opens & (rows["stop"] == before(rows, "stop"))
    if not follows.any():
        return rows
    first = np.flatnonzero(~follows)
    size = np.diff(first, append=len(rows))
    order = np.arange(len(rows))
    jumps = list(zip(rows["source"].tolist(), rows["destination"].tolist(), strict=True))
    arrived, source = state_before(rows), rows["source"].to_numpy()
    for i, n in zip(first[size > 1], size[size > 1], strict=True):
        # A subject's first instant has no state before it, but must lead to the state after it.
        end = source[i + n] if opens[i] and i + n < len(rows) and not opens[i + n] else None
        start = None if opens[i] else arrived[i]
        if n <= MOST_TIED and (trail := _trail(jumps, list(range(i, i + n)), start, end)):
            order[i : i + n] = trail
    return rows.iloc[order].reset_index(drop=True)


def _trail(
    jumps: Sequence[tuple[int, int]], left: list[int], state: int | None, end: int | None
) -> list[int] | None:
    if not left:
        return [] if end in (None, state) else None
    for i in left:
        if state in (None, jumps[i][0]):
            rest = _trail(jumps, [j for j in left if j != i], jumps[i][1], end)
            if rest is not None:
                return [i, *rest]
    return None


def check_histories(
    rows: pd.DataFrame, graph: StateGraph, problems: Problems, columns: dict[str, str]
) -> None:
    """Report every impossible history. `columns` gives the user's names for the messages."""
    subject, start, stop, source, destination = (
        rows[name].to_numpy() for name in ("subject", "start", "stop", "source", "destination")
    )
    times = f"{columns['start']!r}, {columns['stop']!r}"
    problems.add(
        f"An interval stops before it starts ({times})", subject[stop < start], "Correct the times."
    )
    unreadable = np.isnan(start + stop) | (stop < start) | (source < 0) | (destination == INVALID)
    sound = np.isin(subject, subject[unreadable], invert=True)
    later = sound & ~opens_subject(rows)
    overlaps = later & (start < before(rows, "stop"))
    problems.add(
        f"Intervals overlap ({times})",
        subject[overlaps],
        "Remove repeated rows, or correct the times.",
    )

    source, destination = np.maximum(source, 0), np.maximum(destination, NONE)
    arrived = np.maximum(state_before(rows), 0)
    absorbed = sound & (graph.is_absorbing[source] | (later & graph.is_absorbing[arrived]))
    problems.add(
        f"An interval follows, or lies in, an absorbing state ({columns['source']!r})",
        subject[absorbed],
        "End the history at that state, or give the state an exit in the graph.",
    )
    barred = sound & ~absorbed & (destination != NONE) & ~graph.allowed[source, destination]
    for jump in np.unique(np.column_stack([source[barred], destination[barred]]), axis=0):
        staying = "Where nothing happened, leave the destination missing. " * int(
            jump[0] == jump[1]
        )
        problems.add(
            f"{barred_jump(graph, *jump)} ({columns['destination']!r})",
            subject[barred & (source == jump[0]) & (destination == jump[1])],
            staying + BARRED_REMEDY,
        )
    # Across a gap the subject may have moved unseen, but only along the graph.
    possible = (start > before(rows, "stop")) & np.isfinite(graph.distance[arrived, source])
    contradicts = later & ~absorbed & (source != arrived) & ~possible
    problems.add(
        f"The source state contradicts the row before ({columns['source']!r})",
        subject[contradicts & np.isin(subject, subject[overlaps], invert=True)],
        "Record the transition between them, or correct the state.",
    )


def entry_times(rows: pd.DataFrame, problems: Problems) -> np.ndarray:
    """When the state of each interval was entered; NaN if unknown.

    The column `entered` holds what the user stated, which counts only where the entry was unseen.
    """
    opens, start = opens_subject(rows), rows["start"].to_numpy()
    jumped = ~opens & (before(rows, "destination") != NONE)
    unseen = opens | (rows["source"].to_numpy() != state_before(rows))
    stated = rows["entered"].to_numpy()
    problems.add(
        "The time given by entered= is after the start of the subject's first interval",
        rows["subject"].to_numpy()[opens & (stated > start)],
        "It must say when the first observed state was entered.",
    )
    plausible = (stated <= start) & (opens | (stated >= before(rows, "stop")))
    entered = np.where(unseen, np.where(plausible, stated, np.nan), before(rows, "stop"))
    return np.asarray(entered[np.maximum.accumulate(np.arange(len(rows)) * (unseen | jumped))])


def start_after_entry_events(
    rows: pd.DataFrame, graph: StateGraph, problems: Problems
) -> pd.DataFrame:
    """A transition at the instant of entry sets the first state, unless it ends the history."""
    first = np.maximum.accumulate(np.arange(len(rows)) * opens_subject(rows))
    at_entry = rows["stop"].to_numpy() == rows["start"].to_numpy()[first]
    moves = at_entry & ~graph.is_absorbing[rows["destination"].to_numpy()]
    problems.note("events at entry that set the starting state", moves.sum())
    return rows[~moves]


def observed_between(
    rows: pd.DataFrame, entry: np.ndarray | None, cutoff: np.ndarray | None, problems: Problems
) -> pd.DataFrame:
    """Keep the part of each history between the subject's entry and cut-off."""
    if entry is not None:
        begin = entry[rows["subject"]]
        early = (rows["stop"] < begin).to_numpy()
        problems.note("events before entry that set the starting state", early.sum())
        rows = rows.assign(start=np.maximum(rows["start"], begin))[~early]
    if cutoff is not None:
        end = cutoff[rows["subject"]]
        late = (rows["stop"] > end).to_numpy()
        lost = late & (rows["destination"] != NONE)
        problems.note("events after the cut-off set aside", lost.sum())
        rows = rows.assign(
            stop=np.where(late, end, rows["stop"]), destination=rows["destination"].mask(late, NONE)
        )[~late | (rows["start"] < end)]
    return rows
