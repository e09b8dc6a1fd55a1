"""Nonparametric estimates from the data, against the same from repeats of the study."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayes_ms import limits
from bayes_ms.assess import nonparametric
from bayes_ms.assess.nonparametric import Counts, Occupancy
from bayes_ms.data.histories import Histories
from bayes_ms.design.intensities import Intensities
from bayes_ms.display import Printable, Section, in_order
from bayes_ms.predict.arguments import interval_ends, whole_number
from bayes_ms.predict.engine import count_draws, some_draws
from bayes_ms.predict.simulation import Replicator
from bayes_ms.progress import Progress


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Printable):
    """An estimate from the data, `observed`, and from each repeat of the study, `replicated`."""

    observed: xr.DataArray
    replicated: xr.DataArray
    title: str
    clock: str
    unit: str | None

    def summary(self, *, level: float = 0.95) -> pd.DataFrame:
        """The observed value, with the mean and a pointwise interval of the repeats."""
        table = self.observed.to_series().to_frame("observed")
        repeats = self.replicated.to_numpy().reshape(-1, len(table))
        table["estimate"] = repeats.mean(axis=0)
        table["lower"], table["upper"] = np.quantile(repeats, interval_ends(level), axis=0)
        table["outside"] = (table["observed"] < table["lower"] - 1e-12) | (
            table["observed"] > table["upper"] + 1e-12
        )
        return in_order(table)

    def plot(self, *, level: float = 0.95, ax: Any = None) -> np.ndarray:
        """The observed curves over the bands of the repeats, with a panel for each state."""
        from bayes_ms.plots import probabilities

        table = self.summary(level=level)
        return probabilities.curves(table, self.title, self.unit, None, ax, clock=self.clock)

    def _sections(self) -> list[Section]:
        table = self.summary().dropna(subset="observed")
        levels = [name for name in table.index.names if name != "time"]
        shares = table["outside"].groupby(levels, sort=False).mean().to_frame("share outside")
        lines = [
            f"The share of times at which the data lie outside the 95% band of "
            f"{len(self.replicated):,} repeats. Neighbouring times go together, so read plot()."
        ]
        return [(f"Predictive check: {self.title.lower()}", [*lines, shares])]


@dataclass(frozen=True, eq=False)
class Repeats:
    """Repeats of a study, each under another draw."""

    intensities: Intensities
    count: int
    random_seed: Any
    progressbar: bool

    def occupancy(self, data: Histories, times: Any, by: str | None) -> PredictiveCheck:
        def estimate(counts: Counts, times: np.ndarray) -> np.ndarray:
            return Occupancy(counts, None).at(times)[:, : len(data.graph.states)]

        return self._check(data, times, by, "time", "occupancy", estimate)

    def hazards(self, data: Histories, times: Any, by: str | None, clock: str) -> PredictiveCheck:
        def estimate(counts: Counts, times: np.ndarray) -> np.ndarray:
            return counts.cumulative_hazard(times)[0]

        return self._check(data, times, by, clock, "cumulative_hazard", estimate)

    def _check(
        self,
        data: Histories,
        times: Any,
        by: str | None,
        clock: str,
        quantity: str,
        estimate: Callable[[Counts, np.ndarray], np.ndarray],
    ) -> PredictiveCheck:
        replicator, count = (
            Replicator(self.intensities, data),
            whole_number(self.count, "replicates"),
        )
        times = nonparametric.report_times(data, times, clock, None)
        groups, graph = nonparametric.subject_groups(data, by), data.graph
        dim, names = (
            ("state", graph.states)
            if quantity == "occupancy"
            else ("transition", graph.transitions)
        )
        shape = (count, len(groups), len(times), len(names))
        limits.check_memory("The repeats", int(np.prod(shape, dtype=float)), "Ask for fewer.")
        seen = [Counts(data, members, clock) for members in groups.values()]
        observed = np.array(
            [nonparametric.within_follow_up(c, times, estimate(c, times)) for c in seen]
        )
        replicated, rng = np.empty(shape), np.random.default_rng(self.random_seed)
        draws = np.resize(rng.permutation(count_draws(self.intensities)), count)
        with Progress("Repeating the study", count, self.progressbar) as bar:
            for i in range(count):
                repeat = replicator.histories(some_draws(self.intensities, draws[i : i + 1]), rng)
                replicated[i] = [
                    estimate(Counts(repeat, own, clock), times) for own in groups.values()
                ]
                bar.advance()
        replicated[:, np.isnan(observed)] = np.nan
        coords = {"replicate": range(count), "group": list(groups), "time": times, dim: list(names)}
        both = nonparametric.labelled(dict(observed=observed, replicated=replicated), by, coords)
        title, unit = nonparametric.TITLES[quantity], data.clock_unit(clock)
        return PredictiveCheck(both["observed"], both["replicated"], title, clock, unit)
