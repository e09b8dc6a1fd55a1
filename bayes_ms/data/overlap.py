"""How well the time at risk tells two clocks apart."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories

# Below this, a linear trend on one clock has over 20 times the variance that it would have alone.
WEAK = 0.05
FEW_EVENTS = 10


def clock_overlap(
    data: "Histories", transitions: Iterable[int], clock_a: str, clock_b: str
) -> float:
    """One minus the squared correlation of two clocks over the events of these transitions.

    With few events it is over their time at risk. It is exactly 0 when the clocks differ by one
    constant for everyone at risk, or when there is no time at risk. It nears 1 when the reading of
    one says nothing of the other's.
    """
    positions = data.at_risk(transitions := list(transitions))
    length = data.rows["stop"].to_numpy()[positions] - data.rows["start"].to_numpy()[positions]
    positions, length = positions[length > 0], length[length > 0]
    a, b = data.readings(clock_a, positions), data.readings(clock_b, positions)
    gap = b.start / b.rate - a.start / a.rate
    if not len(gap) or np.ptp(gap) <= a.tolerance / a.rate + b.tolerance / b.rate:
        return 0.0
    graph, rows = data.graph, data.rows.iloc[positions]
    counted = np.zeros((len(graph.states) + 1,) * 2, dtype=bool)
    counted[graph.source[transitions], graph.destination[transitions]] = True
    at_events = np.array([a.stop, b.stop])[:, counted[rows["source"], rows["destination"]]]
    # Years at risk in which nothing happens say little of either clock.
    if at_events.shape[1] >= FEW_EVENTS and np.ptp(at_events, axis=1).all():
        return float(max(1 - np.corrcoef(at_events)[0, 1] ** 2, np.finfo(float).eps))
    # In the data's unit both clocks run at one speed, so their gap is constant within a row.
    middle = a.start / a.rate + length / 2
    (var_a, both), (_, var_gap) = np.cov(middle, gap, aweights=length, bias=True)
    var_a += np.average(length**2 / 12, weights=length)
    var_b = var_a + 2 * both + var_gap
    return float(np.clip((var_a * var_gap - both**2) / (var_a * var_b), 0.0, 1.0))
