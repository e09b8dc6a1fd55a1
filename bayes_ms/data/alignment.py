"""Lines a table of measurements up with histories: whose they are, and when they were taken."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from bayes_ms.data.labels import folded, label, labelled
from bayes_ms.data.problems import Problems
from bayes_ms.data.table import Table
from bayes_ms.data.time import SECONDS, convert, decimal_years, unit_name
from bayes_ms.data.values import TIME_KINDS, is_blank, kind_of
from bayes_ms.display import number
from bayes_ms.errors import DataError, listing

if TYPE_CHECKING:
    from bayes_ms.data.histories import Histories

# Times that span less than this share of follow-up, or the reverse, are taken for another unit.
SLIVER = 0.1


class Axis(NamedTuple):
    """A table's times, on an axis that reads `zero + rate * t` at an interval's time t."""

    times: np.ndarray
    zero: np.ndarray
    rate: float
    tolerance: float
    has_unit: bool


def table_unit(data: "Histories", clock: str, unit: str | None) -> str | None:
    """The unit of a table's times: as declared, or else the clock's."""
    if unit is not None and data.clock_unit(clock) is None:
        raise DataError("The table has a unit, so the data need one. Pass unit= to their reader.")
    return unit_name(unit) or data.clock_unit(clock)


def read_axis(data: "Histories", table: Table, time: str, clock: str) -> Axis:
    definition, rows = data.clock_definitions[clock], data.rows
    readings = data.readings(clock, np.arange(len(rows)))
    zero = data.at_zero(clock, rows)
    times, kind = table.read_times(time, required=True)
    if kind == "numbers":
        if table.unit and definition.unit:
            times = convert(times, table.unit, definition.unit)
    elif data.date_kind not in (None, kind):
        raise DataError(
            f"{time!r} holds {kind} but the histories were read from {data.date_kind}. "
            "Give all the times in one form."
        )
    elif clock == "time" and data.origin_dates is not None and data.unit:
        epoch = data.origin_dates.min()
        times = (times - epoch) / SECONDS[data.unit]
        zero = (data.origin_dates - epoch)[rows["subject"].to_numpy()] / SECONDS[data.unit]
    elif (
        definition.unit == "years"
        and (definition.dated or zero.min() > 1000)
        and not definition.since
    ):
        times = decimal_years(times)
    else:
        raise DataError(
            f"{time!r} holds dates, but the clock {clock!r} is not a calendar in years. "
            "Name one with clock=, or read the histories from dates too."
        )
    has_unit = kind_of(table.frame[time]) in TIME_KINDS
    return Axis(times, zero, readings.rate, readings.tolerance, has_unit)


def check_coverage(data: "Histories", times: np.ndarray, column: str) -> None:
    """Refuse times of no declared unit that are far too short or too long for the follow-up."""
    follow_up, later = data.rows["stop"].max(), times[times > 0]
    if len(later) and (later.max() < SLIVER * follow_up or follow_up < SLIVER * np.median(later)):
        raise DataError(
            f"{column!r} runs to {number(later.max())} but follow-up runs to {number(follow_up)}"
            f"{' ' + data.unit if data.unit else ''}, so they seem to be in different units. "
            "Declare unit= for both tables, even if it is the same, or name the clock with clock=."
        )


def read_keys(
    data: "Histories", table: Table, by: str | None, shared: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """The key of each record and of each interval, and the number of keys."""
    if shared:
        return np.zeros(len(table.subject), dtype=int), np.zeros(len(data.rows), dtype=int), 1
    if by is None:
        subjects = subject_positions(data, table)
        return subjects[table.subject], data.rows["subject"].to_numpy(), len(data.all_ids)
    covariate, problems = data.covariate(by), Problems(data.all_ids)
    groups = covariate.raw(data.rows)
    covariate.report_absent(by, data.rows, is_blank(groups), problems)
    codes, found = labelled(groups)
    listed = [label(group) for group in table.problems.ids]
    keys = pd.Index(dict.fromkeys([*listed, *found]))
    spelt = {folded(text): text for text in listed}
    for i, text in enumerate(found):
        if text not in listed and folded(text) in spelt:
            problems.add(
                f"Column {by!r} holds {text!r}, but the measurements have {spelt[folded(text)]!r}",
                data.rows["subject"].to_numpy()[codes == i],
                "Spell each group in one way.",
            )
    if not set(found) & set(listed):
        problems.faults.append(
            f"The tables share no group in {by!r} ({listing(found)} against {listing(listed)})."
        )
    table.problems.faults += problems.faults
    by_label = keys.get_indexer(pd.Index(listed)), keys.get_indexer(pd.Index(found))
    return by_label[0][table.subject], np.append(by_label[1], 0)[codes], len(keys)


def subject_positions(data: "Histories", table: Table) -> np.ndarray:
    """Where each of a table's ids stands in `data.all_ids`. Unknown ids are a fault."""
    ids = table.problems.ids
    if (ids.inferred_type == "string") != (data.all_ids.inferred_type == "string"):
        raise DataError(
            f"The ids are text in one table and numbers in the other ({listing(ids[:3].tolist())} "
            f"in {ids.name!r}; {listing(data.all_ids[:3].tolist())} in the histories). "
            "Convert one of them."
        )
    positions = data.all_ids.get_indexer(ids)
    table.problems.add(
        f"Column {ids.name!r} has ids that are not in the histories",
        np.flatnonzero(positions < 0),
        "Correct them, or drop their rows.",
    )
    return positions
