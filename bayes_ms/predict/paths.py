"""Draws paths through the graph, all subjects at once, by inverting integrated intensities."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from bayes_ms.data.histories import STATE_ENTRY
from bayes_ms.data.table import NONE
from bayes_ms.design.intensities import Intensities
from bayes_ms.errors import ModelError
from bayes_ms.predict.rates import design_rows, uses_entry
from bayes_ms.predict.stays import Stays

INTERVALS = 50_000_000
STAYS_OF_ONE_SUBJECT = 20_000
_COLUMNS = ["subject", "start", "stop", "source", "destination", "entered", "record"]


@dataclass(frozen=True, eq=False)
class Records:
    """Covariate rows, in order of subject and time, and each subject's clocks at time 0.

    A record holds up to its time in `until`, which is infinite for a subject's last.
    """

    frame: pd.DataFrame
    until: np.ndarray
    at_zero: Mapping[str, np.ndarray]
    _designs: dict[int, tuple[np.ndarray, np.ndarray]] = field(default_factory=dict)

    def stays(
        self,
        intensities: Intensities,
        k: int,
        rows: Mapping[str, np.ndarray],
        length: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, Stays]]:
        """Transition k along `rows` (subject, start, entered, record), by stratum, with the
        positions of each stratum's rows."""
        transition, record, start = intensities.transitions[k], rows["record"], rows["start"]
        if uses_entry(transition):
            frame = self.frame.iloc[record].assign(**{STATE_ENTRY: rows["entered"]})
            x, strata = self._design(intensities, k, frame.reset_index(drop=True))
        else:
            if k not in self._designs:
                self._designs[k] = self._design(intensities, k, self.frame)
            x, strata = (values[record] for values in self._designs[k])
        origins, speeds = {}, {}
        for clock in transition.breaks or ["time"]:
            speeds[clock] = intensities.clocks[clock].rate if clock in self.at_zero else 1.0
            if clock in self.at_zero:
                origins[clock] = self.at_zero[clock][rows["subject"]] + speeds[clock] * start
            else:
                origins[clock] = start - rows["entered"] if clock == "duration" else start
        whole = Stays(transition, 0, x, origins, speeds, length)
        if not strata.any():
            yield np.arange(len(record)), whole
            return
        for stratum in np.unique(strata):
            own = whole.only(at := np.flatnonzero(strata == stratum))
            yield at, Stays(transition, stratum, own.x, own.origins, speeds, own.length)

    @staticmethod
    def _design(
        intensities: Intensities, k: int, frame: pd.DataFrame
    ) -> tuple[np.ndarray, np.ndarray]:
        transition = intensities.transitions[k]
        return design_rows(transition, frame), transition.strata(frame[list(transition.columns)])


def draw_paths(
    intensities: Intensities,
    records: Records,
    first: Mapping[str, np.ndarray],
    end: np.ndarray,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Intervals as `Histories.rows` has them, under one draw of the parameters.

    `first` gives each subject's start, source, entered and record, and `end` the end of follow-up.
    """
    graph, root = intensities.graph, intensities.frailty_root
    latent = None if root is None else rng.standard_normal((len(end), root.shape[2]))
    now = {"subject": np.arange(len(end)), **first}
    done: list[dict[str, np.ndarray]] = []
    count = 0
    while True:
        going = ~graph.is_absorbing[now["source"]] & (now["start"] < end[now["subject"]])
        now = {name: values[going] for name, values in now.items()}
        if not going.any():
            break
        count += len(now["start"])
        if count > INTERVALS or len(done) >= STAYS_OF_ONE_SUBJECT:
            raise ModelError(
                f"The simulation is past the limit of {INTERVALS:,} intervals, or "
                f"{STAYS_OF_ONE_SUBJECT:,} for one subject. Simulate fewer subjects or a shorter "
                "time, or look for a cycle of very fast transitions."
            )
        limit = np.minimum(end[now["subject"]], records.until[now["record"]])
        length, destination = limit - now["start"], np.full(len(limit), NONE)
        for state in np.flatnonzero(np.bincount(now["source"])):
            there = np.flatnonzero(now["source"] == state)
            rows = {name: values[there] for name, values in now.items()}
            for k in np.flatnonzero(graph.source == state).tolist():
                target = rng.standard_exponential(len(there))
                if root is not None and latent is not None:
                    target *= np.exp(-latent[rows["subject"]] @ root[0, k])
                for at, stays in records.stays(intensities, k, rows, length[there]):
                    waited = stays.time_to_reach(target[at])
                    sooner = there[at][wins := waited < stays.length]
                    length[sooner], destination[sooner] = waited[wins], graph.destination[k]
        moves = destination != NONE
        stop = np.where(moves, np.minimum(now["start"] + length, limit), limit)
        done.append({**now, "stop": stop, "destination": destination})
        now = {
            "subject": now["subject"],
            "start": stop,
            "source": np.where(moves, destination, now["source"]),
            "entered": np.where(moves, stop, now["entered"]),
            "record": now["record"] + (stop >= records.until[now["record"]]),
        }
    if not done:
        raise ModelError("Nobody is at risk: all start in an absorbing state, or after censor=.")
    order = np.argsort(np.concatenate([part["subject"] for part in done]), kind="stable")
    return pd.DataFrame({c: np.concatenate([part[c] for part in done])[order] for c in _COLUMNS})
