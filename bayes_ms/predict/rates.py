"""Intensities along the future of some profiles, for a batch of cases that share their clocks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_ms.data.histories import STATE_ENTRY
from bayes_ms.design.intensities import Intensities, TransitionIntensity
from bayes_ms.errors import DataError, ModelError, listing

BATCH_FLOATS = 4_000_000  # the size of working arrays
LARGEST_RATE = 1e30  # as good as instant, and its products stay finite


def uses_entry(transition: TransitionIntensity) -> bool:
    return STATE_ENTRY in transition.columns


def uses_duration(transition: TransitionIntensity) -> bool:
    """Whether the intensity depends on when the current state was entered."""
    return "duration" in transition.breaks or uses_entry(transition)


def design_rows(transition: TransitionIntensity, frame: pd.DataFrame) -> np.ndarray:
    x = transition.covariates(frame[list(transition.columns)])
    if not np.isfinite(x).all():
        bad = frame.loc[~np.isfinite(x).all(axis=1), list(transition.columns)]
        raise DataError(f"The formula is not finite at {listing(bad[:2].to_dict('records'))}.")
    return x


def multiplier(log_ratio: np.ndarray) -> np.ndarray:
    """exp, in place, short of overflow."""
    return np.asarray(np.exp(np.minimum(log_ratio, 150, out=log_ratio), out=log_ratio))


def baseline_at(
    transition: TransitionIntensity, stratum: int, readings: Mapping[str, np.ndarray]
) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.minimum(transition.baseline(stratum, readings), LARGEST_RATE)
    if not (values >= 0).all():
        first = np.flatnonzero(~(values >= 0).all(axis=0))[0]
        where = ", ".join(f"{clock} {readings[clock][first]:.4g}" for clock in transition.breaks)
        raise ModelError(f"An intensity is negative or not a number at {where}.")
    return np.asarray(values)


@dataclass(frozen=True, eq=False)
class Setting:
    """What the cases of a batch share. Within it, time is counted as `elapsed` since `start`.

    `changes` are the elapsed times that divide the covariate path into segments, and `strata` is
    (transitions, segments). `clocks` gives each clock's reading at `start`, and its rate.
    """

    state: int
    start: float
    clocks: Mapping[str, tuple[float, float]]
    changes: np.ndarray
    strata: np.ndarray

    def breaks(self, transition: TransitionIntensity, *, first_stay: bool) -> np.ndarray:
        """The elapsed times of its breaks. Those of duration are known only in the first stay."""
        times = [self.changes] if transition.columns else [np.empty(0)]
        for clock, readings in transition.breaks.items():
            if first_stay or clock != "duration":
                origin, rate = self.clocks[clock]
                times.append((np.asarray(readings) - origin) / rate)
        return np.concatenate(times)


@dataclass(frozen=True, eq=False)
class Rates:
    """The cases are profiles by frailty nodes by draws, flattened in that order.

    `frames` holds all profiles for each segment of the path, and `designs` their design rows for
    each transition, as (segments, profiles, x). `profiles` picks those of this batch.
    `shared` keeps baselines and coefficients for the other parts under the same draws.
    """

    intensities: Intensities
    setting: Setting
    frames: Sequence[pd.DataFrame]
    designs: Sequence[np.ndarray]
    profiles: np.ndarray
    nodes: np.ndarray
    weights: np.ndarray
    shared: dict[tuple[object, ...], tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.profiles), len(self.nodes), int(np.prod(self.intensities.draw_shape))

    @property
    def n_cases(self) -> int:
        return int(np.prod(self.shape))

    @cached_property
    def importance(self) -> np.ndarray:
        """How much of each case's error reaches the result, at most."""
        relative = np.sqrt(self.weights / self.weights.max())
        return np.broadcast_to(relative[:, None], self.shape).ravel()

    def under(self, intensities: Intensities) -> Self:
        """The same profiles under other draws."""
        return replace(self, intensities=intensities, shared={})

    def part(self, profiles: slice, nodes: slice) -> Self:
        chosen = self.profiles[profiles]
        return replace(self, profiles=chosen, nodes=self.nodes[nodes], weights=self.weights[nodes])

    def means(
        self,
        k: int,
        elapsed: np.ndarray,
        operator: sparse.csr_array | None,
        duration: np.ndarray | None = None,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """`operator` times the intensity of transition k at these times: (rows, cases).

        Without `duration`, the subject is in the stay that was under way at the start.
        """
        transition, setting = self.intensities.transitions[k], self.setting
        readings = {
            name: origin + rate * elapsed
            for name, (origin, rate) in setting.clocks.items()
            if name == "time" or name in transition.breaks
        }
        entries = None
        if duration is not None:
            readings["duration"] = duration
            if uses_entry(transition):
                entries = setting.start + np.maximum(elapsed - duration, 1e-6 * elapsed)
        n_profiles, _, n_draws = self.shape
        level = np.zeros(self.shape)
        if self.nodes.size:
            assert self.intensities.frailty_root is not None
            level += self.nodes @ self.intensities.frailty_root[:, k].T
        if transition.proportional and entries is None and not len(setting.changes):
            key = (k, *(reading.tobytes() for reading in readings.values()))
            if key not in self.shared:
                values = baseline_at(transition, setting.strata[k, 0], readings).T[:, None, :]
                beta = transition.coefficients({name: r[:1] for name, r in readings.items()})
                self.shared[key] = _apply(operator, values), beta[:, :, 0].T
            values, beta = self.shared[key]
            level += (self.designs[k][0, self.profiles] @ beta)[:, None, :]
        else:
            values = np.empty((len(elapsed), n_profiles, n_draws))
            segments = np.searchsorted(setting.changes, elapsed)
            for segment in np.unique(segments):
                at = np.flatnonzero(segments == segment)
                own = {name: reading[at] for name, reading in readings.items()}
                values[at] = self._values(k, segment, own, None if entries is None else entries[at])
            values = _apply(operator, values)
        out = np.empty((len(values), level.size)) if out is None else out
        np.multiply(values[:, :, None, :], multiplier(level), out=out.reshape(-1, *self.shape))
        return out

    def _values(
        self, k: int, segment: int, readings: dict[str, np.ndarray], entries: np.ndarray | None
    ) -> np.ndarray:
        """Intensities without frailty: (readings, profiles, draws)."""
        transition = self.intensities.transitions[k]
        x = self.designs[k][segment, self.profiles][None]
        if entries is not None:
            distinct, inverse = np.unique(entries, return_inverse=True)
            frame = self.frames[segment].iloc[np.tile(self.profiles, len(distinct))]
            frame = frame.assign(**{STATE_ENTRY: np.repeat(distinct, len(self.profiles))})
            x = design_rows(transition, frame.reset_index(drop=True))
            x = x.reshape(len(distinct), len(self.profiles), -1)[inverse]
        beta = np.ascontiguousarray(transition.coefficients(readings).T)
        baseline = baseline_at(transition, self.setting.strata[k, segment], readings)
        return np.asarray(multiplier(x @ beta) * baseline.T[:, None, :])


def _apply(operator: sparse.csr_array | None, values: np.ndarray) -> np.ndarray:
    if operator is None:
        return np.ascontiguousarray(values)
    return np.asarray(operator @ values.reshape(len(values), -1)).reshape(-1, *values.shape[1:])
