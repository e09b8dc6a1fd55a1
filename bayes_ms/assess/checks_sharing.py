"""Destination-specific hazard ratios within each source state, beside the shared one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from bayes_ms.data.graph import StateGraph
from bayes_ms.display import Printable, Section, in_order
from bayes_ms.errors import ModelError, unknown
from bayes_ms.spec.effects import Effect


@dataclass(frozen=True, eq=False, repr=False)
class SharingCheck(Printable):
    """Hazard ratios by (term, source, transition), from the results `shared` and `separate`."""

    table: pd.DataFrame
    shared: Any
    separate: Any

    def summary(self) -> pd.DataFrame:
        """Each source's shared ratio, marked in the column `shared`, and then its exits' own."""
        return self.table.copy()

    def plot(self, *, ax: Any = None) -> np.ndarray:
        """A forest plot, with a panel for each term."""
        from bayes_ms.plots import assessment

        return assessment.sharing(self.table, ax)

    def _sections(self) -> list[Section]:
        note = "Both come from the same data, so overlap of their intervals is not a test."
        title = "Hazard ratios: shared within each source state, and destination-specific"
        return [(title, [self.table.drop(columns="shared"), note])]


def chosen_effects(effects: Sequence[Any], formula: str | None) -> list[int]:
    """The positions of the effects to look at. By default, those that transitions share."""
    fixed = {i: e for i, e in enumerate(effects) if isinstance(e, Effect) and e.varying is None}
    if not fixed:
        raise ModelError("The model has no effect that is constant over time.")
    if formula is None:
        return [i for i, effect in fixed.items() if effect.by != "transition"] or list(fixed)
    texts = {i: str(effect.formula) for i, effect in fixed.items()}
    named = [i for i, text in texts.items() if formula in (text, *map(str.strip, text.split("+")))]
    if not named:
        raise ModelError(unknown("constant effect", formula, texts.values()))
    return named


def side_by_side(graph: StateGraph, shared: pd.DataFrame, separate: pd.DataFrame) -> pd.DataFrame:
    """From two tables of hazard ratios, each indexed by (term, group)."""
    rows, columns = {}, ["estimate", "lower", "upper"]
    shared, separate = (table[columns].pipe(_by_term_and_group) for table in (shared, separate))
    for term in shared.index.unique("term"):
        for state in graph.states:
            exits = [
                t for t, (g, _) in zip(graph.transitions, graph.pairs, strict=True) if g == state
            ]
            if (term, state) not in shared.index or (term, state) in separate.index:
                continue
            rows[term, state, f"{state}: all exits"] = [*shared.loc[(term, state)], True]
            for name in exits:
                if (term, name) in separate.index:
                    rows[term, state, name] = [*separate.loc[(term, name)], False]
    index = pd.MultiIndex.from_tuples(rows, names=["term", "source", "transition"])
    return in_order(pd.DataFrame(list(rows.values()), index, [*columns, "shared"]))


def _by_term_and_group(table: pd.DataFrame) -> pd.DataFrame:
    """Without the further rows that effects which vary with time bring."""
    table = table.droplevel(list(range(2, table.index.nlevels)))
    return table[~table.index.duplicated(keep=False)]
