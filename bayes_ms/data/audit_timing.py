"""The audit's tables about when carried values were measured."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayes_ms.data import checks
from bayes_ms.data.table import NONE
from bayes_ms.data.timelines import Carried, keyed
from bayes_ms.data.values import is_blank
from bayes_ms.numerics.cells import ranges

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories

_AGES = ["mean_age", "max_age", "median_age_at_events", "unmeasured"]
_LATE = ["covariate", "id", "value", "measured", "time", "reason"]


def staleness(data: "Histories", carried: dict[str, Carried]) -> pd.DataFrame:
    rows, table = data.rows, []
    length = rows["stop"] - rows["start"]
    for covariate in carried.values():
        age = rows["stop"] - covariate.measured(rows, data.unit)
        covered = length[age.notna()].sum()
        mean = ((age - length / 2) * length).sum() / covered if covered else np.nan
        at_events = age[rows["destination"] != NONE].dropna().median()
        table.append((mean, age.max(), at_events, length[age.isna()].sum() / length.sum()))
    return pd.DataFrame(table, pd.Index(list(carried), name="covariate"), _AGES)


def too_late(data: "Histories", carried: dict[str, Carried]) -> pd.DataFrame:
    tables = [_too_late(data, name, covariate) for name, covariate in carried.items()]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_LATE)


def _too_late(data: "Histories", name: str, covariate: Carried) -> pd.DataFrame:
    timeline, rows = covariate.timeline, data.rows
    held = np.flatnonzero(~is_blank(covariate.values.iloc[:-2]))
    begins = keyed(timeline.key[held], timeline.window[0][held])
    is_event = rows["destination"].to_numpy() != NONE
    # What follows one subject's exit is late only in a table of that subject's own values.
    ends = np.roll(checks.opens_subject(rows), -1) & timeline.per_subject
    asked = np.flatnonzero(is_event | ends)
    key = covariate.key[rows[covariate.pointer].to_numpy()[asked]]
    stop, within = timeline.on_table_axis(rows.iloc[asked], data.unit), timeline.tolerance
    first = np.searchsorted(begins, keyed(key, stop - within))
    tied = np.searchsorted(begins, keyed(key, stop + within), side="right")
    last = np.where(ends[asked], np.searchsorted(begins, keyed(key, np.inf)), tied)
    which, late = ranges(first, last)
    late_rows, record = rows.iloc[asked[which]], held[late]
    at_event = is_event[asked[which]] & (late < tied[which])
    table = [
        name,
        data.all_ids[late_rows["subject"].to_numpy()],
        covariate.values.iloc[record].to_numpy(),
        timeline.on_data_axis(timeline.measured[record], late_rows, data.unit),
        late_rows["stop"].to_numpy(),
        np.where(at_event, "at an event", "after follow-up"),
    ]
    unused = covariate.records(late_rows) != record
    return pd.DataFrame(dict(zip(_LATE, table, strict=True)))[unused].drop_duplicates()
