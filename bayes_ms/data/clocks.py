"""Clocks that run beside the data's own time axis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bayes_ms.data.table import Table
from bayes_ms.data.time import convert, decimal_years, unit_name
from bayes_ms.errors import DataError

BUILT_IN = ("time", "duration")


@dataclass(frozen=True)
class Clock:
    """A clock whose reading at time 0 stands in `column`, in a unit of its own.

    `Clock("age", unit="years")` is attained age in years, on data timed in days or months.
    """

    column: str
    unit: str | None = None


@dataclass(frozen=True)
class Since:
    """A clock that reads the time since `column`, such as a date of birth.

    The column lies on the table's own time axis. `unit` is the clock's; by default the data's.
    """

    column: str
    unit: str | None = None


type ClockSources = Mapping[str, str | Clock | Since]


@dataclass(frozen=True, eq=False)
class DeclaredClock:
    """Each subject's reading at time 0. Without a unit of its own, a clock follows the data's."""

    at_zero: np.ndarray
    unit: str | None
    origin: str

    def rate(self, data_unit: str | None) -> float:
        """How far the clock moves in one unit of the data's time."""
        return convert(1.0, data_unit, self.unit) if data_unit and self.unit else 1.0

    def converted(self, unit: str, target: str) -> "DeclaredClock":
        return self if self.unit else replace(self, at_zero=convert(self.at_zero, unit, target))


def clock_columns(clocks: ClockSources | None) -> list[str]:
    return [clock if isinstance(clock, str) else clock.column for clock in (clocks or {}).values()]


def read_clocks(
    table: Table, clocks: ClockSources | None, origin: np.ndarray
) -> dict[str, DeclaredClock]:
    """Read the declared clocks. `origin` is each subject's time 0 on the table's axis."""
    declared = {}
    for name, source in (clocks or {}).items():
        if name in BUILT_IN:
            raise DataError(f"The clock {name!r} is built in. Give yours another name.")
        clock = Clock(source) if isinstance(source, str) else source
        column, unit = clock.column, unit_name(clock.unit)
        if table.unit is None and unit:
            raise DataError(f"The clock {name!r} has a unit, so the data need one. Pass unit=.")
        if isinstance(clock, Since):
            at_zero = table.elapsed(origin, table.per_subject(table.times(column), column))
            if table.unit and unit:
                at_zero = convert(at_zero, table.unit, unit)
            declared[name] = DeclaredClock(at_zero, unit, f"time since {column}")
            continue
        at_zero = table.per_subject(table.read_times(column)[0], column)
        if table.holds_dates(column):
            if unit not in (None, "years"):
                raise DataError(f"The clock {name!r} holds dates, so it reads in decimal years.")
            at_zero, unit = decimal_years(at_zero), "years"
        elif unit is None and table.unit not in (None, "years") and _in_years(name, at_zero):
            raise DataError(
                f"The clock {name!r} looks as if it were in years, but times are in {table.unit}. "
                f"State its unit: bms.Clock({column!r}, unit='years')."
            )
        declared[name] = DeclaredClock(at_zero, unit, f"reads {column} at time 0")
    return declared


def _in_years(name: str, readings: np.ndarray) -> bool:
    """Whether readings look like calendar years or ages, which would run too fast as they are."""
    readings = readings[~np.isnan(readings)]
    calendar = ((readings > 1800) & (readings < 2200)).all()
    return len(readings) > 0 and bool(calendar or ("age" in name.lower() and readings.max() < 125))
