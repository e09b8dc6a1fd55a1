"""Covariate columns as the user gave them. They are checked only when a model uses them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayes_ms.data.problems import Problems
from bayes_ms.data.values import UnreadableError, as_covariate, is_blank


@dataclass(frozen=True, eq=False)
class Covariate:
    """A column of records. `pointer` names the column of the intervals that points into it.

    `repeats` gives, for each record, the record of the same subject or stay that it must agree
    with. `structural` marks a column that the reader used for ids, times or states.
    """

    values: pd.Series
    pointer: str = "record"
    repeats: np.ndarray | None = None
    structural: bool = False

    def raw(self, rows: pd.DataFrame) -> pd.Series:
        return self.values.iloc[rows[self.pointer].to_numpy()].reset_index(drop=True)

    def disagrees(self, rows: pd.DataFrame) -> np.ndarray:
        """Whether each interval comes from repeated rows that differ in this column."""
        if self.repeats is None:
            return np.zeros(len(rows), dtype=bool)
        codes = pd.factorize(self.values)[0]
        return np.isin(rows[self.pointer], self.repeats[codes != codes[self.repeats]])

    def report_absent(
        self, name: str, rows: pd.DataFrame, blank: np.ndarray, problems: Problems
    ) -> None:
        """Record the intervals that have no single value."""
        subject, disagrees = rows["subject"].to_numpy(), self.disagrees(rows)
        problems.add(
            f"Column {name!r} differs between the rows of one subject or stay",
            subject[disagrees],
            "Keep one value for each, or merge it with with_covariates as time-varying.",
        )
        problems.add(
            f"Column {name!r} is missing",
            subject[blank & ~disagrees],
            f"Fill it in, or drop those subjects with data.drop_missing({name!r}).",
        )

    def read(
        self, name: str, rows: pd.DataFrame, problems: Problems, *, factor: bool = False
    ) -> np.ndarray | pd.Categorical:
        """The value on each interval, as numbers or a factor; faults go to `problems`."""
        values, subject = self.raw(rows), rows["subject"].to_numpy()
        self.report_absent(name, rows, is_blank(values), problems)
        try:
            read = as_covariate(values, factor=factor)
        except UnreadableError as fault:
            problems.add(f"Column {name!r} {fault.cause}", subject[fault.rows], fault.remedy)
            return np.full(len(rows), np.nan)
        if isinstance(read, np.ndarray):
            problems.add(f"Column {name!r} is infinite", subject[np.isinf(read)], "Correct it.")
        return read
