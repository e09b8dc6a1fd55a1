"""Chooses cut points from event times."""

import numpy as np

from bayes_ms.data.histories import Readings
from bayes_ms.numerics.pieces import Crossings

MOST_PIECES = 10
EVENTS_PER_PIECE = 5
LONG_TAIL = 0.25  # a last piece with more than this share of the exposure is divided further


def choose_cuts(
    readings: Readings, is_event: np.ndarray, pieces: int | None, most: int = MOST_PIECES
) -> np.ndarray:
    """Distinct cuts at quantiles of the event times. Each piece has events and exposure."""
    times = np.sort(readings.stop[is_event])
    if not len(times):
        return np.empty(0)

    def exposure(cuts: np.ndarray) -> np.ndarray:
        return Crossings.of(readings.start, readings.stop, cuts, readings.tolerance).exposure()[0]

    n_pieces = int(
        pieces or np.clip(len(times) * most // (EVENTS_PER_PIECE * MOST_PIECES), 1, most)
    )
    cuts = np.unique(times[(np.arange(1, n_pieces) * len(times) - 1) // n_pieces])
    # Where events come early and follow-up is long, one last piece would smear them over it all.
    while pieces is None and len(cuts):
        late, shares = times[times > cuts[-1]], exposure(cuts)
        if len(late) < 2 * EVENTS_PER_PIECE or shares[-1] <= LONG_TAIL * shares.sum():
            break
        cuts = np.append(cuts, late[(len(late) - 1) // 2])
    cuts = cuts[cuts < times[-1]]
    cuts = cuts[exposure(cuts)[:-1] > 0]
    return cuts if exposure(cuts)[-1] > 0 else cuts[:-1]


def piece_edges(cuts: np.ndarray, span: tuple[float, float]) -> np.ndarray:
    """Finite edges for all pieces. An outer piece beyond the span is as wide as its neighbour."""
    edges = np.array([span[0], *cuts, span[1]])
    if len(cuts):
        widths = np.diff(cuts) if len(cuts) > 1 else [span[1] - span[0] or 1.0]
        edges[0] = span[0] if span[0] < cuts[0] else cuts[0] - widths[0]
        edges[-1] = span[1] if span[1] > cuts[-1] else cuts[-1] + widths[-1]
    return edges
