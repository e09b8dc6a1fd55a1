"""How well predicted occupancy matches what happened, weighted for censoring."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from bayes_ms.data import checks
from bayes_ms.data.histories import Histories
from bayes_ms.data.table import NONE
from bayes_ms.design.intensities import Intensities
from bayes_ms.display import Printable, Section, in_order, number
from bayes_ms.errors import DataError, ModelError, counted
from bayes_ms.numerics.censoring import log_uncensored
from bayes_ms.predict import cohorts, engine
from bayes_ms.predict.arguments import checked_times, one_number, whole_number
from bayes_ms.predict.profiles import (
    Profiles,
    Subjects,
    covariate_columns,
    declared_clocks,
    needs_duration,
    reachable,
    refuse_beyond,
)


@dataclass(frozen=True, eq=False)
class Outcomes:
    """The subjects under observation at a landmark, followed until absorption, censoring or a gap.

    `positions` are their intervals at the landmark, and `lasts` the last of each one's run.
    """

    data: Histories
    start: float
    positions: np.ndarray
    lasts: np.ndarray
    tolerance: float

    @classmethod
    def at(cls, data: Histories, start: float) -> Self:
        rows = data.rows
        begin, end = rows["start"].to_numpy(), rows["stop"].to_numpy()
        tolerance, opens = data.readings("time", np.arange(1)).tolerance, checks.opens_subject(rows)
        at_entry = opens & (np.abs(begin - start) <= tolerance)
        present = np.flatnonzero(
            at_entry | ((begin <= start + tolerance) & (end > start + tolerance))
        )
        if not len(present):
            raise DataError(f"Nobody is under observation at {number(start)}. Give another start=.")
        lasts = np.flatnonzero(np.roll(opens | (begin > checks.before(rows, "stop")), -1))
        return cls(data, start, present, lasts[np.searchsorted(lasts, present)], tolerance)

    def states(self, time: float) -> np.ndarray:
        """Each subject's state at this time, or else when last seen."""
        rows = self.data.rows
        ended = np.append(0, np.cumsum(rows["stop"].to_numpy() <= time + self.tolerance))
        count = ended[self.lasts + 1] - ended[self.positions]
        row = np.minimum(self.positions + count, self.lasts)
        source, destination = rows["source"].to_numpy()[row], rows["destination"].to_numpy()[row]
        return np.where(
            (self.positions + count > self.lasts) & (destination != NONE), destination, source
        )

    def weights(self, time: float, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The inverse chance that a subject's state at this time is known; 0 if it is not.

        Each state has its own censoring. The mean is 1, unless follow-up has ended.
        """
        rows, firsts, lasts = self.data.rows, self.positions[among], self.lasts[among]
        owner = np.repeat(np.arange(len(firsts)), lengths := lasts + 1 - firsts)
        own = rows.iloc[np.arange(len(owner)) + (lasts + 1 - lengths.cumsum())[owner]]
        begin, stop, source = (own[name].to_numpy() for name in ("start", "stop", "source"))
        exit, final = (rows[name].to_numpy()[lasts] for name in ("stop", "destination"))
        final = np.where(final == NONE, rows["source"].to_numpy()[lasts], final)
        absorbed = self.data.graph.is_absorbing[final]
        # If follow-up ends for everyone at this very time, their states at it are still known.
        closes = not (exit > time + self.tolerance).any()
        limit = time - self.tolerance if closes else time + self.tolerance
        log_known = np.zeros(len(firsts))
        for state in np.unique(final[~absorbed]):
            there, censored = source == state, exit[(final == state) & (exit <= limit)]
            log_known += np.bincount(
                owner[there], log_uncensored(begin[there], stop[there], censored), len(firsts)
            )
        weights = np.where((exit > limit) | absorbed, np.exp(-log_known), 0)
        ended = not (exit > limit).any() and not absorbed[exit == exit.max()].all()
        # The last to be censored in a rare state leave their weight to everyone else.
        return np.asarray(weights if ended else weights / weights.mean())


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Printable):
    """Scores by time and state in `summary()`, and `calibration` in groups by predicted risk."""

    table: pd.DataFrame
    calibration: pd.DataFrame
    start: float
    n_subjects: int
    n_left_out: int
    unit: str | None

    def summary(self) -> pd.DataFrame:
        """The mean predicted and observed shares, `brier`, `auc`, and `brier_null`: the Brier
        score of giving everyone the observed share. `skill` is 1 - brier / brier_null."""
        return self.table.copy()

    def plot(self, *, ax: Any = None) -> np.ndarray:
        """Calibration, with a panel for each state and a line for each time."""
        from bayes_ms.plots import assessment

        return assessment.calibration(self.calibration, self.unit, ax)

    def _sections(self) -> list[Section]:
        lines = [
            f"{counted(self.n_subjects, 'subject')} under observation at {number(self.start)}."
        ]
        if self.n_left_out:
            lines.append(f"Left out, as not under observation then: {self.n_left_out:,}.")
        return [("Scores of predicted occupancy, weighted for censoring", [*lines, self.table])]


def score(
    intensities: Intensities,
    data: Histories,
    times: Any,
    *,
    start: float,
    bins: int,
    draws: int | None,
    extrapolate: bool,
    options: engine.Options,
) -> Scores:
    """See `Predicting.score`."""
    cohorts.check_matches(intensities, data)
    start = one_number(start, "start")
    times, outcomes = checked_times(times, start), Outcomes.at(data, start)
    rows = data.rows.iloc[positions := outcomes.positions]
    states = rows["source"].to_numpy()
    if (timed := needs_duration(intensities)[states]).any():
        data.readings("duration", positions[timed])  # raises if an entry to a state is unknown
    ks = reachable(data.graph, states)
    subjects = Subjects(
        cohorts.covariates_on(data, covariate_columns(intensities, ks), positions),
        np.array(data.graph.states)[states],
        np.maximum(np.nan_to_num(start - rows["entered"].to_numpy()), 0),
        cohorts.clocks_on(intensities, data, declared_clocks(intensities, ks), positions),
    )
    profiles = Profiles.read(intensities, subjects, start, None)
    refuse_beyond(profiles.beyond_data(intensities, times)[1], extrapolate)
    fewer, each = engine.thinned(intensities, draws)[0], sparse.eye_array(len(profiles))
    values = engine.solve(fewer, profiles, times, each, options, mean_of_draws=True)[0]
    return score_predictions(outcomes, times, values["occupancy"][0, profiles.inverse], bins)


def score_predictions(
    outcomes: Outcomes, times: np.ndarray, predicted: np.ndarray, bins: int
) -> Scores:
    """`predicted` is (subjects, times, states), for the subjects of `outcomes` in their order."""
    bins, data, n = whole_number(bins, "bins"), outcomes.data, len(predicted)
    rows, points = [], []
    for i, time in enumerate(times):
        weights, reached = outcomes.weights(time), outcomes.states(time)
        if not np.isclose(weights.mean(), 1):
            last = data.rows["stop"].to_numpy()[outcomes.lasts].max()
            raise ModelError(
                f"Follow-up of these subjects ends at {number(last)}, but a score at "
                f"{number(time)} is asked for."
            )
        for j, state in enumerate(data.graph.states):
            # Rounding keeps subjects whose predictions are equal in theory tied in practice.
            risk, there = predicted[:, i, j].round(12), reached == j
            share = weights @ there / n
            brier, null = weights @ (there - risk) ** 2 / n, max(share * (1 - share), 0.0)
            skill = 1 - brier / null if null > 1e-12 else np.nan
            rows.append(
                (time, state, risk.mean(), share, brier, null, skill, _auc(risk, there, weights))
            )
            cuts = np.unique(np.quantile(risk, np.arange(1, min(bins, n)) / min(bins, n)))
            groups = np.searchsorted(cuts, risk)
            for rank, group in enumerate(np.unique(groups), start=1):
                own = outcomes.weights(time, members := np.flatnonzero(groups == group))
                seen = own @ there[members] / len(own) if np.isclose(own.mean(), 1) else np.nan
                points.append((time, state, rank, len(own), risk[members].mean(), seen))
    names = ["time", "state", "predicted", "observed", "brier", "brier_null", "skill", "auc"]
    table = pd.DataFrame(rows, columns=names).set_index(names[:2])
    names = ["time", "state", "bin", "subjects", "predicted", "observed"]
    calibration = pd.DataFrame(points, columns=names).set_index(names[:3])
    table, calibration = in_order(table), in_order(calibration)
    return Scores(table, calibration, outcomes.start, n, data.n_subjects - n, data.unit)


def _auc(risk: np.ndarray, there: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a subject in the state had a higher risk than one who is not; ties halve."""
    rank = np.unique(risk, return_inverse=True)[1]
    cases, controls = np.bincount(rank, weights * there), np.bincount(rank, weights * ~there)
    pairs = cases.sum() * controls.sum()
    return float(cases @ (controls.cumsum() - controls / 2) / pairs) if pairs else np.nan
