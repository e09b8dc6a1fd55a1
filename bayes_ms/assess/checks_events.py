"""Observed events against the intensities integrated over the observed time at risk."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse, special

from bayes_ms import limits
from bayes_ms.assess.nonparametric import grouped, labelled, piece_labels
from bayes_ms.data.histories import Histories
from bayes_ms.data.table import NONE
from bayes_ms.design.intensities import Intensities
from bayes_ms.display import Printable, Section, in_order
from bayes_ms.errors import ModelError
from bayes_ms.numerics.cells import split
from bayes_ms.predict.arguments import finite, interval_ends, whole_number
from bayes_ms.predict.engine import count_draws, some_draws, thinned
from bayes_ms.predict.rates import BATCH_FLOATS
from bayes_ms.predict.simulation import observed_records
from bayes_ms.progress import Progress


@dataclass(frozen=True, eq=False, repr=False)
class EventCheck(Printable):
    """`dataset` has the `observed` events, the `exposure`, and the `expected` under each draw."""

    dataset: xr.Dataset
    clock: str
    unit: str | None

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """For each cell with time at risk: observed, expected, their ratio, and the interval in
        which the observed count should lie, as a Poisson count around each draw's expectation."""
        table = pd.DataFrame({n: self.dataset[n].to_series() for n in ("exposure", "observed")})
        expected = self.dataset["expected"].to_numpy().reshape(-1, len(table))
        table["expected"] = expected.mean(axis=0)
        table["lower"], table["upper"] = (_quantile(expected, end) for end in interval_ends(level))
        table["ratio"] = table["observed"] / table["expected"]
        return in_order(table)[(table["exposure"] > 0) | (table["observed"] > 0)]

    def plot(self, *, level: float = 0.95, ax: Any = None) -> np.ndarray:
        """Observed over expected by period, with a panel for each transition."""
        from bayes_ms.plots import assessment

        periods = list(self.dataset.indexes["period"])
        return assessment.events(self.summary(level=level), periods, self.clock, self.unit, ax)

    def _sections(self) -> list[Section]:
        note = "lower and upper bound 95% of the counts that the model would give."
        return [(f"Observed and expected events, by {self.clock}", [self.summary(), note])]


def _quantile(means: np.ndarray, level: float) -> np.ndarray:
    """Of each column's mixture of Poisson distributions, by bisection."""
    means = np.minimum(means, 1e12)
    low, high = np.full(means.shape[1], -1), (2 * means.max(axis=0) + 100).astype(int)
    while (high - low > 1).any():
        middle = (low + high + 1) // 2
        enough = special.pdtr(middle, means).mean(axis=0) >= level
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return high


def check_events(
    intensities: Intensities,
    data: Histories,
    *,
    periods: Any,
    by: str | None,
    clock: str,
    draws: int | None,
    progressbar: bool,
) -> EventCheck:
    """See `Predicting.check_events`."""
    if intensities.frailty_root is not None:
        raise ModelError(
            "Expected events are not built for a model with a frailty, where they depend on each "
            "subject's own. Use check_hazards() or check_occupancy(), which simulate it."
        )
    records, graph = observed_records(intensities, data), data.graph
    intensities, everything = thinned(intensities, draws)[0], np.arange(len(data.rows))
    seen, destination = data.readings(clock, everything), data.rows["destination"].to_numpy()
    if np.ndim(periods) == 0:
        count = whole_number(periods, "periods")
        limits.check_size("periods", count, limits.CUTS, "Use fewer.")
        ends = seen.stop[destination != NONE] if (destination != NONE).any() else seen.stop
        periods = np.quantile(ends, np.arange(1, count) / count, method="lower")
    cuts = np.unique(finite(periods, "periods")) if len(periods) else np.empty(0)
    limits.check_size("cuts", len(cuts), limits.CUTS, "Use fewer periods.")
    groups = grouped(data, by, everything)
    parts = split([seen.start], [seen.stop], [cuts], [seen.tolerance])
    rows = {name: column.to_numpy()[parts.row] for name, column in data.rows.items()}
    whole = rows["stop"] - rows["start"]
    length = whole * (parts.end - parts.begin)
    pieces = dict(
        # Records count subjects among those present, and point at the intervals themselves.
        subject=pd.factorize(rows["subject"])[0],
        start=rows["start"] + whole * parts.begin,
        entered=rows["entered"],
        record=parts.row,
    )
    shape = (len(graph.transitions), len(cuts) + 1, len(groups.categories))
    cell = parts.pieces[0] * shape[2] + groups.codes[parts.row]
    n_cells, n_draws = shape[1] * shape[2], count_draws(intensities)
    observed, exposure = np.zeros((shape[0], n_cells), dtype=int), np.zeros((shape[0], n_cells))
    expected = np.zeros((n_draws, shape[0], n_cells))
    with Progress("Integrating", shape[0] * n_draws, progressbar) as bar:
        for k, (g, h) in enumerate(zip(graph.source, graph.destination, strict=True)):
            events = (rows["source"] == g) & (rows["destination"] == h) & parts.is_last
            there = np.flatnonzero((rows["source"] == g) & (length > 0))
            observed[k] = np.bincount(cell[events], minlength=n_cells)
            exposure[k] = np.bincount(cell[there], length[there], n_cells)
            own = {name: values[there] for name, values in pieces.items()}
            step = max(BATCH_FLOATS // max(len(there), 1), 1)
            for first in range(0, n_draws if len(there) else 0, step):
                chosen = np.arange(first, min(first + step, n_draws))
                for at, stays in records.stays(
                    some_draws(intensities, chosen), k, own, length[there]
                ):
                    places = (np.arange(len(at)), cell[there[at]])
                    sums = sparse.csr_array((np.ones(len(at)), places), shape=(len(at), n_cells))
                    expected[chosen, k] += stays.integrated(len(chosen)) @ sums
                bar.advance(len(chosen))
    arrays = dict(
        observed=observed.reshape(shape),
        exposure=exposure.reshape(shape),
        expected=expected.reshape(n_draws, *shape),
    )
    coords = dict(
        sample=range(n_draws),
        transition=list(graph.transitions),
        period=piece_labels(cuts),
        group=list(groups.categories),
    )
    return EventCheck(labelled(arrays, by, coords), clock, data.clock_unit(clock))
