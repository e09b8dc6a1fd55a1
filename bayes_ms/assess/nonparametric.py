"""The Aalen-Johansen and Nelson-Aalen estimates, with their standard errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from bayes_ms.data import checks
from bayes_ms.data.histories import Histories
from bayes_ms.data.labels import label
from bayes_ms.data.risk_sets import event_grid
from bayes_ms.data.table import NONE
from bayes_ms.display import Printable, Section, in_order, number
from bayes_ms.errors import DataError, ModelError, unknown
from bayes_ms.predict import cohorts
from bayes_ms.predict.arguments import checked_times, interval_ends, one_number

if TYPE_CHECKING:
    import xarray as xr

GRID_POINTS = 51
MOST_VALUES = 8  # a numeric column with more is grouped by its quartiles
MOST_GROUPS = 50
TITLES = {
    "occupancy": "Probability of being in the state",
    "time_in_state": "Expected time in the state",
    "cumulative_hazard": "Cumulative hazard",
}


def grouped(data: Histories, by: str | None, positions: np.ndarray) -> "pd.Categorical[Any]":
    """The group of each of these intervals: a level, a value, or a quarter of a numeric column."""
    if by is None:
        return pd.Categorical.from_codes(np.zeros(len(positions), dtype=int), pd.Index(["all"]))
    if not isinstance(by, str):
        raise ModelError(f"by= is the name of one column, not {by!r}.")
    values = cohorts.covariates_on(data, [by], positions)[by]
    if values.dtype != "category" and values.nunique() > MOST_VALUES:
        cuts = np.unique(np.quantile(values, [0.25, 0.5, 0.75], method="lower"))
        cuts = cuts[cuts < values.max()]
        names = [f"{by} {name}" for name in piece_labels(cuts)]
        return pd.Categorical.from_codes(np.searchsorted(cuts, values), pd.Index(names))
    groups = pd.Categorical(values)
    if len(groups.categories) > MOST_GROUPS:
        raise DataError(f"{by!r} makes more than {MOST_GROUPS} groups. Merge some of its levels.")
    return groups.rename_categories(lambda level: f"{by}={label(level)}")


def piece_labels(cuts: np.ndarray) -> list[str]:
    texts = [number(cut) for cut in cuts]
    texts = texts if len(set(texts)) == len(texts) else [repr(cut) for cut in cuts.tolist()]
    between = [f"({a}, {b}]" for a, b in pairwise(texts)]
    return [f"<= {texts[0]}", *between, f"> {texts[-1]}"] if texts else ["all"]


def subject_groups(data: Histories, by: str | None) -> dict[str, np.ndarray]:
    """For each group, whether each of `all_ids` is in it, by its value when first seen."""
    first = cohorts.first_rows(data)
    groups, subjects = grouped(data, by, first), data.rows["subject"].to_numpy()[first]
    everyone = np.arange(len(data.all_ids))
    return {
        name: np.isin(everyone, subjects[groups.codes == i])
        for i, name in enumerate(groups.categories)
    }


class Counts:
    """Events and numbers at risk at each instant of some subjects, on one clock."""

    def __init__(self, data: Histories, members: np.ndarray, clock: str = "time") -> None:
        graph = self.graph = data.graph
        positions = np.flatnonzero(members[data.rows["subject"].to_numpy()])
        self.rows = data.rows.iloc[positions]
        grid = self.grid = event_grid(data, range(len(graph.transitions)), clock, positions)
        self.state, n = self.rows["source"].to_numpy(), len(grid.times)
        at_risk, events = np.zeros((n + 1, len(graph.states))), np.zeros((n, len(graph.source)))
        np.add.at(at_risk, (grid.first, self.state), 1)
        np.add.at(at_risk, (grid.last, self.state), -1)
        self.ends = grid.event != NONE
        np.add.at(events, (grid.event[self.ends], grid.transition[self.ends]), 1)
        self.at_risk = np.maximum(at_risk.cumsum(axis=0)[:-1, graph.source], 1)
        self.increments = events / self.at_risk
        self.last = data.readings(clock, positions).stop.max(initial=-np.inf)
        self.tolerance = data.readings("time", positions[:1]).tolerance

    def passed(self, times: np.ndarray) -> np.ndarray:
        """How many instants lie at or before each time."""
        return np.searchsorted(self.grid.times, times + self.tolerance, side="right")

    def cumulative_hazard(self, times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The estimate, and Aalen's standard error: (times, transitions)."""
        sums = np.stack([self.increments, self.increments / self.at_risk]).cumsum(axis=1)
        estimate, variance = np.pad(sums, ((0, 0), (1, 0), (0, 0)))[:, self.passed(times)]
        return estimate, np.sqrt(variance)


class Occupancy:
    """The Aalen-Johansen product from `start`. Its values are (times, 2 * states): occupancy, and
    then time in each state."""

    def __init__(self, counts: Counts, start: float | None, state: int | None = None) -> None:
        from bayes_ms.numerics.products import forward

        rows, graph, self.counts = counts.rows, counts.graph, counts
        begin, end = rows["start"].to_numpy(), rows["stop"].to_numpy()
        self.start = begin.min() if start is None else start
        just_after = self.start + counts.tolerance
        self.present = (begin <= just_after) & (end > just_after)
        self.skipped = int(counts.passed(np.array([self.start]))[0])
        if begin.min() >= self.start - counts.tolerance:
            # An event at the very beginning comes just after it.
            self.present, self.skipped = checks.opens_subject(rows) & (begin <= just_after), 0
        if state is None and not self.present.any():
            raise DataError(
                f"Nobody is under observation just after {number(self.start)}. Give another "
                "start=, or the state to start from with state=."
            )
        if state is not None:
            self.present = np.zeros_like(self.present)
        present = counts.state[self.present] if state is None else [state]
        initial = np.bincount(present, minlength=len(graph.states)) / len(present)
        self.increments = counts.increments[self.skipped :]
        self.knots = np.append(self.start, counts.grid.times[self.skipped :])
        self.path = np.maximum(
            forward(initial, self.increments, graph.source, graph.destination), 0
        )

    def _steps(self, times: np.ndarray) -> np.ndarray:
        return np.maximum(self.counts.passed(times) - self.skipped, 0)

    def at(self, times: np.ndarray) -> np.ndarray:
        areas = np.pad((self.path[:-1] * np.diff(self.knots)[:, None]).cumsum(0), ((1, 0), (0, 0)))
        steps = self._steps(times)
        rest = np.maximum(times - self.knots[steps], 0)[:, None]
        values = np.hstack([self.path[steps], areas[steps] + self.path[steps] * rest])
        return np.where((times >= self.start - self.counts.tolerance)[:, None], values, np.nan)

    def standard_errors(self, times: np.ndarray) -> np.ndarray:
        """By the infinitesimal jackknife over subjects, which needs no Markov assumption."""
        from bayes_ms.numerics.products import backward

        counts, graph, grid = self.counts, self.counts.graph, self.counts.grid
        n, opens = len(graph.states), np.flatnonzero(checks.opens_subject(counts.rows))
        errors = np.full((len(times), 2 * n), np.nan)
        for i in np.flatnonzero(times >= self.start - counts.tolerance):
            steps = int(self._steps(times[i : i + 1])[0])
            gaps, increments = (
                np.diff(self.knots[: steps + 1], append=times[i]),
                self.increments[:steps],
            )
            onward = backward(increments, gaps, graph.source, graph.destination, n)
            first, last = (np.clip(k - self.skipped, 0, steps) for k in (grid.first, grid.last))
            event = grid.event - self.skipped
            influence = np.zeros((len(counts.state), 2 * n))
            influence[self.present] = (
                onward[0, counts.state[self.present]] - self.path[0] @ onward[0]
            )
            influence /= max(int(self.present.sum()), 1)
            for k, (g, h) in enumerate(zip(graph.source, graph.destination, strict=True)):
                weight = self.path[:steps, g] / counts.at_risk[self.skipped :][:steps, k]
                jump = weight[:, None] * (onward[1:, h] - onward[1:, g])
                expected = np.pad((jump * increments[:, k, None]).cumsum(0), ((1, 0), (0, 0)))
                there = counts.state == g
                influence[there] -= expected[last[there]] - expected[first[there]]
                moved = (grid.transition == k) & (event >= 0) & (event < steps)
                influence[moved] += jump[event[moved]]
            errors[i] = np.sqrt((np.add.reduceat(influence, opens) ** 2).sum(axis=0))
        return errors


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Printable):
    """A nonparametric estimate. `dataset` has each quantity, and its standard error as `*_se`.

    There is a `group` dimension only if `by=` was given. Values are NaN where a group's follow-up
    has not begun or has ended.
    """

    dataset: "xr.Dataset"
    title: str
    clock: str
    unit: str | None

    def _chosen(self, quantity: str | None) -> str:
        known = [name for name in TITLES if name in self.dataset]
        if quantity is not None and quantity not in known:
            raise ModelError(unknown("quantity", quantity, known))
        return quantity or known[0]

    def summary(self, quantity: str | None = None, *, level: float = 0.95) -> pd.DataFrame:
        """The estimate, its standard error, and a pointwise interval on the log or logit scale."""
        quantity = self._chosen(quantity)
        estimate, se = (self.dataset[name].to_series() for name in (quantity, f"{quantity}_se"))
        z, table = special.ndtri(interval_ends(level)), pd.DataFrame(dict(estimate=estimate, se=se))
        for name, score in zip(("lower", "upper"), z, strict=True):
            with np.errstate(all="ignore"):
                end = estimate * np.exp(score * se / estimate)
                if quantity == "occupancy":
                    shift = score * se / (estimate * (1 - estimate))
                    end = special.expit(special.logit(estimate) + shift)
            table[name] = np.where(se > 1e-12, end, estimate)
        return in_order(table)

    def plot(
        self, quantity: str | None = None, *, level: float = 0.95, ax: Any = None
    ) -> np.ndarray:
        """A panel for each state or transition, with a curve and band for each group."""
        from bayes_ms.plots import probabilities

        table, title = self.summary(quantity, level=level), TITLES[self._chosen(quantity)]
        return probabilities.curves(table, title, self.unit, None, ax, clock=self.clock)

    def _sections(self) -> list[Section]:
        values = self.dataset[self._chosen(None)]
        shown = values.isel(time=slice(None, None, -(-values.sizes["time"] // 11)))
        table = shown.to_series().unstack(sort=False)
        return [(f"{self.title}: {self._chosen(None).replace('_', ' ')}", [table])]


class AalenJohansen(Estimate):
    @property
    def occupancy(self) -> "xr.DataArray":
        return self.dataset["occupancy"]

    @property
    def time_in_state(self) -> "xr.DataArray":
        """The restricted mean time in each state."""
        return self.dataset["time_in_state"]


class NelsonAalen(Estimate):
    @property
    def cumulative_hazard(self) -> "xr.DataArray":
        return self.dataset["cumulative_hazard"]


def report_times(data: Histories, times: Any, clock: str, start: float | None) -> np.ndarray:
    """The times asked for, once they are known to lie within the data; by default a grid."""
    if not isinstance(data, Histories):
        raise DataError(f"The data must be bms.Histories, not {type(data).__name__}.")
    seen = data.readings(clock, np.arange(len(data.rows)))
    first, last = seen.start.min() if start is None else start, seen.stop.max()
    if times is None:
        # Even steps alone would pass over a burst of events, and over any misfit in it.
        shares = np.linspace(0, 1, GRID_POINTS)
        events = seen.stop[(data.rows["destination"].to_numpy() != NONE) & (seen.stop >= first)]
        busy = np.quantile(events, shares, method="lower") if len(events) else []
        times = np.union1d(np.linspace(first, max(first, last), GRID_POINTS), busy)
    times = checked_times(times, -np.inf if start is None else start)
    if times.max() > last + seen.tolerance:
        raise ModelError(
            f"Follow-up ends at {number(last)}, but {number(times.max())} is asked for."
        )
    return times


def within_follow_up(counts: Counts, times: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.where((times <= counts.last + counts.tolerance)[:, None], values, np.nan)


def labelled(
    arrays: Mapping[str, np.ndarray], by: str | None, coords: Mapping[str, Any]
) -> "xr.Dataset":
    """Arrays whose last dimensions are `coords`, without the one of groups if there are none."""
    import xarray as xr

    dims = tuple(coords)
    dataset = xr.Dataset({name: (dims[-a.ndim :], a) for name, a in arrays.items()}, coords)
    return dataset if by else dataset.squeeze("group", drop=True)


def aalen_johansen(
    data: Histories,
    times: Any = None,
    *,
    by: str | None = None,
    start: float | None = None,
    state: object = None,
) -> AalenJohansen:
    """The Aalen-Johansen estimate of state occupancy and restricted mean times.

    Parameters
    ----------
    times
        By default about 100: half evenly spaced, and half at quantiles of the events.
    by
        A column, read when each subject is first seen. A continuous one is cut at its quartiles.
    start, state
        By default the estimate starts at the first entry, from the states of those then present.
        With `state` it is that row of P(start, t), which assumes a Markov process.
    """
    start = None if start is None else one_number(start, "start")
    times = report_times(data, times, "time", start)
    initial = None if state is None else data.graph.state_index(state)
    groups, results = subject_groups(data, by), []
    for members in groups.values():
        product = Occupancy(counts := Counts(data, members), start, initial)
        both = (product.at(times), product.standard_errors(times))
        results.append([within_follow_up(counts, times, values) for values in both])
    (occupancy, occupancy_se), (spent, spent_se) = np.split(np.stack(results, axis=1), 2, axis=-1)
    arrays = dict(
        occupancy=occupancy,
        occupancy_se=occupancy_se,
        time_in_state=spent,
        time_in_state_se=spent_se,
    )
    coords = dict(group=list(groups), time=times, state=list(data.graph.states))
    return AalenJohansen(labelled(arrays, by, coords), "Aalen-Johansen", "time", data.unit)


def nelson_aalen(
    data: Histories, times: Any = None, *, by: str | None = None, clock: str = "time"
) -> NelsonAalen:
    """The Nelson-Aalen estimate of each transition's cumulative hazard, along any clock.

    `times` are readings of `clock`. `by` is as for `aalen_johansen`.
    """
    times = report_times(data, times, clock, None)
    groups, results = subject_groups(data, by), []
    for members in groups.values():
        counts = Counts(data, members, clock)
        results.append(
            [within_follow_up(counts, times, v) for v in counts.cumulative_hazard(times)]
        )
    estimate, se = np.stack(results, axis=1)
    arrays = dict(cumulative_hazard=estimate, cumulative_hazard_se=se)
    coords = dict(group=list(groups), time=times, transition=list(data.graph.transitions))
    return NelsonAalen(labelled(arrays, by, coords), "Nelson-Aalen", clock, data.clock_unit(clock))
