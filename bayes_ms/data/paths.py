"""Follows each subject's events through the graph, putting simultaneous ones in order."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from bayes_ms import limits
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import NONE
from bayes_ms.errors import listing

type Path = tuple[int, ...]

MOST_TIED = 8  # the search over orders is factorial


def follow_events(
    events: pd.DataFrame,
    initial: np.ndarray,
    graph: StateGraph,
    tie_order: Sequence[object] | None,
    problems: Problems,
) -> pd.DataFrame:
    """The transitions (subject, time, source, destination) that events (subject, time, state) make.

    A subject whose `initial` is NONE starts in the first state that is recorded: that jump has
    the source NONE. A record of the state that the subject is in makes no transition, unless the
    graph has that self-transition.
    """
    order = np.lexsort((events["state"], events["time"], events["subject"]))
    subject, time, state = (events[name].to_numpy()[order] for name in ("subject", "time", "state"))
    first = np.flatnonzero(np.diff(subject, prepend=-1) | (np.diff(time, prepend=np.nan) != 0))
    size = np.diff(first, append=len(subject))
    limits.check_size(
        "events of one subject at one time", size.max(initial=0), MOST_TIED, "Remove repeated rows."
    )
    rank = [graph.state_index(name) for name in tie_order or ()]
    allowed = np.vstack([graph.allowed, np.ones(len(graph.states), dtype=bool)])  # last row: NONE
    absorbing = np.append(graph.is_absorbing, False)
    best_paths = cache(lambda start, tied: _best_paths(allowed, start, tied, rank))

    current = initial.copy()
    source, destination = np.full((2, len(subject)), NONE)
    barred, ambiguous = defaultdict(list), defaultdict(list)
    # Each pass takes one instant from every subject, so the loop is as long as the longest history.
    step = np.arange(len(first)) - np.searchsorted(subject[first], subject[first])
    for instants in pd.Series(step).groupby(step).indices.values():
        over = absorbing[current[subject[first[instants]]]]
        problems.note("events after an absorbing state set aside", size[instants[over]].sum())
        instants = instants[~over]
        at = first[instants]
        who = subject[at]
        plain = (size[instants] == 1) & allowed[current[who], state[at]]
        repeated = (size[instants] == 1) & ~plain & (current[who] == state[at])
        source[at[plain]], destination[at[plain]] = current[who[plain]], state[at[plain]]
        current[who[plain]] = state[at[plain]]
        hard = ~plain & ~repeated
        for i, n, person in zip(at[hard], size[instants[hard]], who[hard], strict=True):
            start = int(current[person])
            tied = tuple(state[i : i + n].tolist())
            path, *rivals = best_paths(start, tied)
            if rivals:
                ambiguous[tied].append(person)
            elif not path and set(tied) != {start}:
                barred[start, next(to for to in tied if to != start)].append(person)
            for unused in sorted(set(tied) - {start, *path}) if path else ():
                lost, kept = graph.states[unused], graph.states[path[-1]]
                problems.note(f"events {lost!r} set aside, as {kept!r} is entered then", 1)
            source[i : i + len(path)], destination[i : i + len(path)] = (start, *path)[:-1], path
            current[person] = (start, *path)[-1]

    for (start, to), people in barred.items():
        problems.add(barred_jump(graph, start, to), np.array(people), BARRED_REMEDY)
    for tied, people in ambiguous.items():
        names = [graph.states[i] for i in tied]
        problems.add(
            f"{listing(names)} happen at one time, and the graph allows several orders",
            np.array(people),
            f"Say which comes first, as in tie_order={names}.",
        )
    jumps = pd.DataFrame(dict(subject=subject, time=time, source=source, destination=destination))
    return jumps[destination != NONE]


BARRED_REMEDY = "Add that transition to the graph, or correct the data."


def barred_jump(graph: StateGraph, source: int, destination: int) -> str:
    return f"The graph has no transition {graph.states[source]}->{graph.states[destination]}"


def _best_paths(allowed: np.ndarray, start: int, tied: Path, rank: list[int]) -> list[Path]:
    """The walks from `start` that use the most of the tied events; one, if `rank` settles it."""
    paths: list[Path] = [()]
    while longer := [
        (*path, state)
        for path in paths
        for state in sorted(set(tied))
        if path.count(state) < tied.count(state) and allowed[(start, *path)[-1], state]
    ]:
        paths = longer
    ranks = [[rank.index(s) if s in rank else len(rank) for s in path] for path in paths]
    least = min(ranks)
    return [path for path, ranked in zip(paths, ranks, strict=True) if ranked == least]


def intervals_between(
    jumps: pd.DataFrame, initial: np.ndarray, begin: np.ndarray, end: np.ndarray, graph: StateGraph
) -> pd.DataFrame:
    """One interval for each stay, from `begin` through the jumps to absorption or `end`."""
    everyone = np.arange(len(initial))
    last = initial.copy()
    last[jumps["subject"].to_numpy()] = jumps["destination"].to_numpy()
    final = pd.DataFrame(dict(subject=everyone, time=end, source=last, destination=NONE))
    never_jumps = np.isin(everyone, jumps["subject"], invert=True)
    rows = pd.concat([jumps, final[~graph.is_absorbing[last] | never_jumps]], ignore_index=True)
    rows = rows.sort_values("subject", kind="stable").rename(columns={"time": "stop"})
    subject = rows["subject"].to_numpy()
    opens = np.diff(subject, prepend=-1) != 0
    stop = rows["stop"].to_numpy()
    return rows.assign(start=np.where(opens, np.fmin(begin[subject], stop), np.roll(stop, 1)))


def check_ends(
    rows: pd.DataFrame,
    graph: StateGraph,
    problems: Problems,
    span: tuple[np.ndarray, np.ndarray],
    end_name: str,
    entry: np.ndarray | None,
) -> None:
    """Check the stays against `span`: when each subject's history begins, and follow-up ends."""
    (begin, end), subject = span, rows["subject"].to_numpy()
    stop, censored = rows["stop"].to_numpy(), (rows["destination"] == NONE).to_numpy()
    problems.add(
        f"The end of follow-up is unknown ({end_name})",
        subject[np.isnan(stop)],
        "Fill it in, or name its column with exit=.",
    )
    problems.add(
        f"Follow-up ends ({end_name}) before it begins or before an event",
        subject[(end < begin)[subject] | (~censored & (stop > end[subject]))],
        "Correct the times.",
    )
    problems.add(
        "The initial state is absorbing",
        subject[graph.is_absorbing[rows["source"].to_numpy()]],
        "Start those subjects in a state that has an exit.",
    )
    if entry is not None:
        last = rows.groupby("subject")["stop"].max().to_numpy()
        problems.add(
            "The entry is before the history begins or after it ends",
            np.flatnonzero((entry < begin) | (entry > last)),
            "Correct the times.",
        )
