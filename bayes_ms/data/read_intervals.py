"""Reads tables of start-stop rows."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayes_ms.data import checks
from bayes_ms.data.assemble import Assembly, Timing
from bayes_ms.data.clocks import ClockSources
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.table import NONE, Table, TimeSource
from bayes_ms.errors import DataError

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories


def from_intervals(
    cls: "type[Histories]",
    df: Any,
    graph: StateGraph,
    *,
    id: str | None = "id",
    start: str = "start",
    stop: str = "stop",
    source: str | None = None,
    destination: str = "to",
    initial: object = None,
    censored: object = None,
    states: Mapping[Any, object] | None = None,
    unit: str | None = None,
    origin: TimeSource | None = None,
    entered: TimeSource | None = None,
    cutoff: TimeSource | None = None,
    clocks: ClockSources | None = None,
) -> "Histories":
    """Read one row for each interval (start, stop] at risk.

    Other columns are covariates, and may change from row to row.

    Parameters
    ----------
    source, destination
        The state during the interval (by default the column "from"), and the state entered at
        its end. A missing destination means no transition.
    initial
        In place of `source`: the first state, or a column that holds it. Later states follow
        from the destinations.
    censored
        A further code for "no transition".
    states
        The state that each code stands for, as in `{1: "dead"}`.
    unit
        From "seconds" to "years". Dates and durations need one.
    origin
        Time 0 on the table's axis: a column or one value. For dates, by default, each subject's
        first start.
    entered
        When the first observed state was entered: a column, one value, or "start".
    cutoff
        The end of the study on the table's axis: a column or one value. Follow-up is cut there.
    clocks
        Further clocks, each a column that holds its reading at time 0, a `Clock` or a `Since`.
    """
    if source is not None and initial is not None:
        raise DataError("Give source= or initial=, not both.")
    if initial is None:
        source = source or "from"
    timing = Timing(origin, entered, cutoff, clocks)
    table = Table(df, id, [start, stop, source, destination, *timing.columns()], unit)
    assembly, rows = timed_rows(table, graph, timing, start, stop)
    rows["destination"] = table.states(destination, graph, states, censored)
    if source is None:
        rows = checks.in_order(rows)
        rows["source"] = _implied_sources(rows, table.initial_states(initial, graph, states))
    else:
        rows["source"] = table.states(source, graph, states, required=True)
    names = dict(start=start, stop=stop, source=source or destination, destination=destination)
    return cls(**finish_intervals(assembly, rows, names))


def timed_rows(
    table: Table, graph: StateGraph, timing: Timing, start: str, stop: str
) -> tuple[Assembly, pd.DataFrame]:
    times = [table.times(column, required=True) for column in (start, stop)]
    assembly = Assembly(table, graph, timing, times, opening=start)
    rows = dict(subject=table.subject, start=assembly.times[0], stop=assembly.times[1])
    return assembly, pd.DataFrame(rows).assign(record=np.arange(len(table.subject)))


def finish_intervals(
    assembly: Assembly, rows: pd.DataFrame, names: dict[str, str], repeats: np.ndarray | None = None
) -> dict[str, Any]:
    rows = checks.chain_instants(checks.in_order(checks.drop_empty(rows, assembly.problems)))
    checks.check_histories(rows, assembly.graph, assembly.problems, names)
    return assembly.finish(rows, repeats=repeats)


def _implied_sources(rows: pd.DataFrame, initial: np.ndarray) -> np.ndarray:
    opens, arrived = checks.opens_subject(rows), checks.before(rows, "destination")
    source = np.where(opens, initial[rows["subject"]], arrived)
    return np.asarray(source[np.maximum.accumulate(np.arange(len(rows)) * (source != NONE))])
