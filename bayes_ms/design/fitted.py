"""A layout with values of theta, as the `Intensities` that prediction reads."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from bayes_ms.data.clocks import ClockDefinition
from bayes_ms.data.graph import StateGraph
from bayes_ms.data.histories import STATE_ENTRY
from bayes_ms.design.intensities import ClockReadings
from bayes_ms.design.layout import Layout, TransitionLayout
from bayes_ms.numerics.pieces import piece_of
from bayes_ms.numerics.quadrature import subdivided

INSTANT = 1e-7  # as a share of a clock's span

type Key = tuple[int, int]  # transition, stratum


@dataclass(frozen=True, eq=False)
class Jumps:
    """A Cox baseline: the readings at which it jumps, and their `sizes` under chosen draws."""

    times: Mapping[Key, np.ndarray]
    sizes: Callable[[Key, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class FittedIntensities:
    """`theta` and `frailty_root` have a row for each of `draws`, which number the fit's draws.

    Markers' latent covariates are read from the columns `latent_columns`; or, with `latent_maps`
    (draws, latent covariates, columns), they are each draw's map of such columns.
    """

    layout: Layout
    unit: str | None
    clocks: Mapping[str, ClockDefinition]
    follow_up: tuple[float, float]
    draw_shape: tuple[int, ...]
    draws: np.ndarray
    theta: np.ndarray
    frailty_root: np.ndarray | None = None
    jumps: Jumps | None = None
    refinement: int = 1
    latent_maps: np.ndarray | None = None

    @property
    def graph(self) -> StateGraph:
        return self.layout.graph

    @cached_property
    def transitions(self) -> list["FittedTransition"]:
        return [FittedTransition(self, own) for own in self.layout.transitions]

    @cached_property
    def is_markov(self) -> bool:
        return not any(
            "duration" in own.shapes or STATE_ENTRY in own.columns
            for own in self.layout.transitions
        )

    def take(self, draws: np.ndarray) -> Self:
        chosen = self.draws[draws]
        arrays = dict(
            theta=self.theta, frailty_root=self.frailty_root, latent_maps=self.latent_maps
        )
        taken: dict[str, Any] = {n: own[draws] for n, own in arrays.items() if own is not None}
        shape = (1, len(chosen)) if self.draw_shape else ()
        return replace(self, draw_shape=shape, draws=chosen, **taken)


@dataclass(frozen=True, eq=False)
class FittedTransition:
    whole: FittedIntensities
    layout: TransitionLayout
    _cox_steps: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @cached_property
    def breaks(self) -> dict[str, np.ndarray]:
        breaks = {c: self.layout.breaks(c, self.whole.refinement) for c in self.layout.shapes}
        if cox := self.layout.cox:
            strata = range(len(self.layout.stratification[1]))
            jumps = [self._jump_cuts(stratum, cox.clock) for stratum in strata]
            breaks[cox.clock] = np.unique(np.concatenate([breaks[cox.clock], *jumps]))
        if self.layout.associations:
            cells = subdivided(self.layout.markers.breaks, self.whole.refinement)
            breaks["time"] = np.union1d(breaks.get("time", []), cells)
        return breaks

    @cached_property
    def span(self) -> dict[str, tuple[float, float]]:
        cox = self.layout.cox
        spans = {cox.clock: cox.span} if cox and cox.span else {}
        for shape in self.layout.baseline_shapes + self.layout.varying_shapes:
            spans.setdefault(shape.spec.clock, shape.spec.span or self.whole.follow_up)
        return {"time": self.whole.follow_up} | spans if self.layout.associations else spans

    @property
    def stepwise(self) -> bool:
        return not self._latent and all(map(self.layout.is_stepwise, self.layout.shapes))

    @property
    def proportional(self) -> bool:
        return not (self._latent or self.layout.varying_shapes)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.layout.columns, *self._latent)

    def covariates(self, frame: pd.DataFrame) -> np.ndarray:
        return np.hstack([self.layout.covariates(frame), frame[self._latent].to_numpy(float)])

    def strata(self, frame: pd.DataFrame) -> np.ndarray:
        return self.layout.strata(frame)

    def baseline(self, stratum: int, readings: ClockReadings) -> np.ndarray:
        if cox := self.layout.cox:
            if stratum not in self._cox_steps:
                self._cox_steps[stratum] = self._spread_jumps(stratum, cox.clock)
            cuts, rates = self._cox_steps[stratum]
            return rates[:, piece_of(np.asarray(readings[cox.clock]), cuts, 0.0)]
        maps = self.layout.baseline_maps(stratum, readings, _length(readings))
        return np.asarray(sum(np.exp(own @ self._by_column) for own in maps)).T

    def coefficients(self, readings: ClockReadings) -> np.ndarray:
        n = 1 if self.proportional else _length(readings)
        layout, maps = self.layout, self.whole.latent_maps
        values = (layout.joint_map if self._latent else layout.coefficient_map)(
            readings, n
        ) @ self._by_column
        values = values.reshape(n, len(values) // max(n, 1), len(self.whole.draws)).T
        if maps is None or not self._latent:
            return np.asarray(values)
        plain, latent = np.split(values, [-maps.shape[1]], axis=1)
        return np.concatenate([plain, maps.mT @ latent], axis=1)

    @property
    def _latent(self) -> list[str]:
        maps = self.whole.latent_maps
        size = self.layout.markers.n_latent if maps is None else maps.shape[2]
        return latent_columns(size if self.layout.associations else 0)

    @cached_property
    def _by_column(self) -> np.ndarray:
        return np.ascontiguousarray(self.whole.theta.T)

    def _jump_times(self, stratum: int) -> np.ndarray:
        times = self.whole.jumps.times if self.whole.jumps else {}
        return times.get((self.layout.index, stratum), np.empty(0))

    def _jump_cuts(self, stratum: int, clock: str) -> np.ndarray:
        """Each jump is spread over the piece that ends at it: an instant, in a Markov model.

        Elsewhere it is the time since the jump before, as the renewal equations need densities.
        """
        times, (low, high) = self._jump_times(stratum), self.span[clock]
        if not len(times):
            return times
        ends = np.unique(times[times > low]) if times[-1] > low else np.array([high])
        if not self.whole.is_markov:
            return ends
        width = np.minimum(INSTANT * (high - low), np.diff(ends, prepend=low) / 2)
        return np.union1d(ends, ends - width)

    def _spread_jumps(self, stratum: int, clock: str) -> tuple[np.ndarray, np.ndarray]:
        """Cuts and rates whose integral makes the jumps."""
        cuts, whole, low = self._jump_cuts(stratum, clock), self.whole, self.span[clock][0]
        sizes = np.zeros((len(whole.draws), len(cuts) + 1))
        if len(cuts) and whole.jumps is not None:
            piece = np.searchsorted(cuts, self._jump_times(stratum))
            firsts = np.flatnonzero(np.diff(piece, prepend=-1))
            each = whole.jumps.sizes((self.layout.index, stratum), whole.draws)
            sizes[:, piece[firsts]] = np.add.reduceat(each, firsts, 1)
        pace = whole.clocks[clock].rate if clock in whole.clocks else 1.0
        return cuts, sizes * pace / np.append(np.diff(cuts, prepend=low), 1)


def latent_columns(n: int) -> list[str]:
    return [f"(latent {j})" for j in range(n)]


def _length(readings: ClockReadings) -> int:
    return max((len(own) for own in readings.values()), default=1)
