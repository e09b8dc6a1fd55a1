"""Who is at risk at each event, including where several events share a time.

A row is at risk on (start, stop]. A zero-length row is the limit of having entered its state
slightly earlier: it is at risk at its own time, and the event that began it precedes the other
events at that time. In two cases there is no earlier, and its event comes just after the entry
instead, with everyone who enters then at risk: at zero on the duration clock, and at an entry to
the study when nobody is yet under observation, as at time 0.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_ms.data import checks
from bayes_ms.data.table import NONE

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories


@dataclass(frozen=True)
class EventGrid:
    """The distinct instants at which events happen, in order, and the rows at risk at each.

    Attributes
    ----------
    times
        Each instant's reading on the clock. A reading repeats where events at one time are ordered.
    positions
        The rows, as positions in `Histories.rows`. The arrays below follow them.
    first, last
        The row is at risk at the instants `first <= k < last`.
    event
        The instant of the row's own event, which is `last - 1`, or -1 if it has none.
    transition
        That event's position in `graph.transitions`, or -1.
    """

    times: np.ndarray
    positions: np.ndarray
    first: np.ndarray
    last: np.ndarray
    event: np.ndarray
    transition: np.ndarray

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum over each instant's risk set of one value per row."""
        changes = np.zeros(len(self.times) + 1, dtype=values.dtype)
        np.add.at(changes, self.first, values)
        np.subtract.at(changes, self.last, values)
        return np.cumsum(changes[:-1])

    @property
    def sizes(self) -> np.ndarray:
        """The number of rows at risk at each instant."""
        return self.totals(np.ones(len(self.first), dtype=np.int64))

    def varies(self, values: np.ndarray) -> np.ndarray:
        """Whether the numbers, one per row, differ by more than rounding within each risk set."""
        scale = np.abs(values).max(initial=0.0) or 1.0
        codes = pd.factorize(np.round(values / scale * 2.0**40))[0].astype(np.int64)
        member = np.zeros(len(self.times), dtype=np.int64)
        member[self.event[self.event != NONE]] = codes[self.event != NONE]
        # Squared distances from one member, in whole numbers so that a sum of zero is exact.
        spread = self.totals(codes**2) - 2 * member * self.totals(codes) + self.sizes * member**2
        return np.asarray(spread != 0)


def event_grid(
    data: "Histories",
    transitions: Iterable[int],
    clock: str = "time",
    positions: np.ndarray | None = None,
) -> EventGrid:
    """The risk sets at the events of these transitions, which are positions in the graph.

    `positions` limits the rows, as for a stratum. The default is `data.at_risk(transitions)`.
    With transitions from several states, a row's range covers the instants of all of them.
    """
    transitions, graph, rows = list(transitions), data.graph, data.rows
    positions = data.at_risk(transitions) if positions is None else positions
    index = np.full((len(graph.states), len(graph.states) + 1), NONE)  # last column: no event
    index[graph.source[transitions], graph.destination[transitions]] = transitions
    transition = index[rows["source"].to_numpy(), rows["destination"].to_numpy()][positions]

    continues = ~checks.opens_subject(rows) & (
        rows["start"].to_numpy() == checks.before(rows, "stop")
    )
    breaks = np.append(np.flatnonzero(~(continues & checks.is_instant(rows))), len(rows))
    instants_to_follow = breaks[np.searchsorted(breaks, positions, side="right")] - positions - 1
    readings = data.readings(clock, positions)
    start, stop = readings.start, readings.stop
    start_order, stop_order = _orders(start, stop, -instants_to_follow, ~continues[positions])
    if clock == "duration":
        start_order[start == 0], stop_order[stop == 0] = 0, 1
    return _grid((start, start_order), (stop, stop_order), transition, positions)


def varies_within_risk_sets(
    start: np.ndarray, stop: np.ndarray, is_event: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """Whether each column of `x` differs within the risk set of at least one event.

    The rows are at risk on (start, stop] of one clock. A column that does not differ is a function
    of that clock, and cannot be told from a baseline on it.
    """
    n = len(start)
    start_order, stop_order = _orders(start, stop, np.zeros(n, dtype=int), np.ones(n, dtype=bool))
    transition = np.where(is_event, 0, NONE)
    grid = _grid((start, start_order), (stop, stop_order), transition, np.arange(n))
    columns = np.asarray(x, dtype=float).T
    return np.array([grid.varies(column).any() for column in np.atleast_2d(columns)], dtype=bool)


def _orders(
    start: np.ndarray, stop: np.ndarray, stop_order: np.ndarray, enters_study: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where starts and stops lie within their time: 0 at it, and negative slightly before."""
    instant = start == stop
    start_order = np.where(instant, stop_order - 1, 0)
    if (instant & enters_study).any():
        times = np.unique(start[instant & enters_study])
        begun, ended = (np.searchsorted(np.sort(ends[~instant]), times) for ends in (start, stop))
        first_in = enters_study & np.isin(start, times[begun == ended])
        start_order[first_in] = start_order.min()
    return start_order, stop_order


def _grid(
    start: tuple[np.ndarray, np.ndarray],
    stop: tuple[np.ndarray, np.ndarray],
    transition: np.ndarray,
    positions: np.ndarray,
) -> EventGrid:
    """Each of `start` and `stop` is the rows' readings, and their order within a reading."""
    is_event = transition != NONE
    times = np.append(np.unique(stop[0][is_event]), np.inf)
    width = 4 - 2 * start[1].min(initial=0) - 2 * stop[1].min(initial=0)

    def key(reading: np.ndarray, order: np.ndarray) -> np.ndarray:
        at = np.searchsorted(times, reading)
        return np.asarray(at * width + np.where(times[at] == reading, width // 2 + order, 0))

    stop_key = key(*stop)
    instants = np.unique(stop_key[is_event])
    first, last = (np.searchsorted(instants, k, side="right") for k in (key(*start), stop_key))
    event = np.where(is_event, last - 1, NONE)
    return EventGrid(times[instants // width], positions, first, last, event, transition)
