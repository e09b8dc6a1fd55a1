"""Collects everything that is wrong with a table, so that one error can report it all."""

import numpy as np
import pandas as pd

from bayes_ms.errors import DataError, counted, listing


class Problems:
    """Faults, which end in an error, and counts of what a rule set aside or kept."""

    def __init__(self, ids: pd.Index, noun: str = "subject") -> None:
        self.ids, self.noun = ids, noun
        self.faults: list[str] = []
        self.notes: dict[str, int] = {}
        self.whole_column = False  # whether a fault leaves a column unread for everyone
        self._blamed, self._muted = np.zeros((2, len(ids)), dtype=bool)

    def add(self, cause: str, subjects: np.ndarray, remedy: str) -> None:
        """Record a fault of the subjects at these positions in `ids`, if there are any."""
        subjects = np.asarray(subjects)[~self._muted[subjects]]
        if len(subjects):
            self._blamed[subjects] = True
            ids = self.ids[np.unique(subjects)].tolist()
            fault = f"{cause}: {counted(len(ids), self.noun)} ({listing(ids)}). {remedy}"
            if fault not in self.faults:
                self.faults.append(fault)

    def sound_subjects(self) -> np.ndarray:
        """Who has no fault so far. Later faults of the others would be echoes, and are dropped."""
        if self.whole_column:
            self.raise_faults()
        self._muted = self._blamed.copy()
        return ~self._muted

    def note(self, what: str, count: int | np.integer) -> None:
        if count:
            self.notes[what] = self.notes.get(what, 0) + int(count)

    def raise_faults(self) -> None:
        if len(self.faults) == 1:
            raise DataError(self.faults[0])
        if self.faults:
            lines = "".join(f"\n- {fault}" for fault in self.faults)
            raise DataError(f"The data have {len(self.faults)} problems:{lines}")
