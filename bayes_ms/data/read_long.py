"""Reads the long form of R's mstate: for each stay, one line per possible transition."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.data.assemble import Timing
from bayes_ms.data.clocks import ClockSources
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.labels import labelled
from bayes_ms.data.paths import BARRED_REMEDY, barred_jump
from bayes_ms.data.read_intervals import finish_intervals, timed_rows
from bayes_ms.data.table import NONE, Table, TimeSource
from bayes_ms.errors import listing

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories


def from_long(
    cls: "type[Histories]",
    df: Any,
    graph: StateGraph,
    *,
    id: str = "id",
    start: str = "Tstart",
    stop: str = "Tstop",
    source: str = "from",
    destination: str = "to",
    status: str = "status",
    states: Mapping[Any, object] | None = None,
    unit: str | None = None,
    origin: TimeSource | None = None,
    entered: TimeSource | None = None,
    cutoff: TimeSource | None = None,
    clocks: ClockSources | None = None,
) -> "Histories":
    """Read one line for each transition that could end a stay, as mstate's `msprep` writes them.

    `status` is 1 on the line of the transition that happened, and 0 on the others. mstate numbers
    the states, so name them with `states={1: "well", ...}`. Other columns are covariates, and must
    agree between the lines of a stay if they are used. The arguments are otherwise those of
    `from_intervals`.
    """
    timing = Timing(origin, entered, cutoff, clocks)
    table = Table(df, id, [start, stop, source, destination, status, *timing.columns()], unit)
    assembly, lines = timed_rows(table, graph, timing, start, stop)
    lines["source"] = table.states(source, graph, states, required=True)
    lines["destination"] = table.states(destination, graph, states, required=True)
    happened = _happened(table, status)
    sound = table.problems.sound_subjects()[table.subject]
    lines.loc[~sound, ["start", "stop", "source", "destination"]] = 0

    stay = lines.groupby(["subject", "start", "stop", "source"], sort=False).ngroup().to_numpy()
    _check_stays(table, graph, lines, stay, happened, status)
    table.problems.sound_subjects()
    first = np.unique(stay, return_index=True)[1]
    outcome = np.full(len(first), NONE)
    outcome[stay[happened]] = lines["destination"].to_numpy()[happened]
    rows = lines.iloc[first].assign(destination=outcome)
    names = dict(start=start, stop=stop, source=source, destination=destination)
    return cls(**finish_intervals(assembly, rows, names, repeats=first[stay]))


def _happened(table: Table, status: str) -> np.ndarray:
    positions, found = labelled(table.frame[status])
    strange = [text for text in found if text not in ("0", "1")]
    table.fault(
        f"Column {status!r} holds {listing(strange)}, and not 0 or 1",
        np.array([*(text in strange for text in found), False])[positions],
        "Write 1 on the line of the transition that happened.",
    )
    table.fault(f"Column {status!r} is missing", positions == NONE, "Fill in 0 or 1.")
    return np.asarray(np.array([*(text == "1" for text in found), False])[positions])


def _check_stays(
    table: Table,
    graph: StateGraph,
    lines: pd.DataFrame,
    stay: np.ndarray,
    happened: np.ndarray,
    status: str,
) -> None:
    source, destination = lines["source"].to_numpy(), lines["destination"].to_numpy()
    allowed = graph.allowed[source, destination]
    for g, h in np.unique(np.column_stack([source, destination])[~allowed], axis=0):
        table.fault(barred_jump(graph, g, h), (source == g) & (destination == h), BARRED_REMEDY)
    twice = pd.Series(stay * len(graph.states) + destination).duplicated().to_numpy()
    table.fault("A stay has two lines for one transition", twice, "Remove the repeated lines.")
    table.fault(
        f"Several lines of one stay have an event ({status!r})",
        np.bincount(stay, happened & ~twice)[stay] > 1,
        "Only one transition can end a stay.",
    )
    table.fault(
        "A stay lacks a line for a transition that the graph allows from its state",
        np.bincount(stay, allowed & ~twice)[stay] < graph.allowed.sum(axis=1)[source],
        "Give each stay all its lines, with the same times, or take the transition out of the "
        "graph. For one row per stay, use from_intervals.",
    )
