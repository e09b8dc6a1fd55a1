"""A table that prints with the notes without which it could be misread."""

from typing import Any, ClassVar

import pandas as pd

from bayes_ms.display import Printable, Section


class NotedTable(Printable, pd.DataFrame):
    """A data frame with a `title` and `notes`. Whatever is derived from it is a plain one."""

    _metadata: ClassVar[list[str]] = ["title", "notes"]
    title: str
    notes: list[str]

    def __init__(self, table: Any, title: str = "", notes: Any = ()) -> None:
        pd.DataFrame.__init__(self, table)  # type: ignore[call-arg]
        self.title, self.notes = title, list(notes)

    @property
    def _constructor(self) -> type[pd.DataFrame]:
        return pd.DataFrame

    def _sections(self) -> list[Section]:
        return [(self.title, [pd.DataFrame(self)]), ("Notes", self.notes)]
