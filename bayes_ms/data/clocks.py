"""Clocks that run beside the data's own time axis."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bayes_ms.data.table import Table, TimeSource
from bayes_ms.data.time import convert, decimal_years, unit_name
from bayes_ms.data.values import kind_of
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


@dataclass(frozen=True)
class ClockDefinition:
    """How a clock is read from a table. It holds no data, and its fields are plain JSON values.

    Attributes
    ----------
    unit, origin
        The unit of the readings, and what they measure, in words.
    rate
        The clock's advance in one unit of the data's time.
    column, dated
        The column that defines the clock (none for "time" and "duration"), and if it held dates.
    zero
        For `Since`, time 0 on the table's axis: a column or a value. Otherwise None.
    table_unit, own_unit
        The unit in which the table was read, and whether the clock keeps a unit of its own.
    """

    name: str
    unit: str | None
    origin: str
    rate: float = 1.0
    column: str | None = None
    dated: bool = False
    zero: str | float | None = None
    table_unit: str | None = None
    own_unit: bool = False

    @property
    def since(self) -> bool:
        """Whether the clock reads the time since its column."""
        return self.zero is not None

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that new data must carry."""
        return tuple(dict.fromkeys(c for c in (self.column, self.zero) if isinstance(c, str)))

    def at_zero(self, frame: Any) -> np.ndarray:
        """The reading at time 0 for each row of new data, given as the original table gave it."""
        if self.column is None:
            return np.zeros(len(frame))
        try:
            table = Table(frame, None, self.columns, self.table_unit, noun="row", keep_blank=True)
            axis = {column: table.read_times(column, required=True)[0] for column in self.columns}
            table.problems.raise_faults()
        except DataError as error:
            raise DataError(
                f"New data must define the clock {self.name!r} ({self.origin}). {error}"
            ) from None
        for column in self.columns:
            # Decimal years are a dated calendar's own readings, so they may stand for its dates.
            if table.holds_dates(column) != self.dated and (self.since or not self.dated):
                raise DataError(
                    f"The clock {self.name!r} was read from {'dates' if self.dated else 'numbers'}."
                    f" Give {column!r} in that form in the new data too."
                )
        zero = axis[self.zero] if isinstance(self.zero, str) else self.zero or 0.0
        return self.read(table, axis[self.column], zero)

    def read(self, table: Table, values: np.ndarray, zero: np.ndarray | float) -> np.ndarray:
        """Readings at time 0, from the column's values and time 0 as the table reads them."""
        assert self.column is not None
        unit = self.table_unit
        if self.since:
            values = zero - values
            unit = "seconds" if self.dated else unit
        elif table.holds_dates(self.column):
            return decimal_years(values)
        elif self.own_unit and not kind_of(table.column(self.column)).startswith("timedelta"):
            unit = self.unit
        return convert(values, unit, self.unit) if unit and self.unit else values

    def on_data_in(self, unit: str) -> Self:
        """The same clock once the data are in another unit."""
        if self.own_unit and self.unit:
            return replace(self, rate=convert(1.0, unit, self.unit))
        return replace(self, unit=unit)


@dataclass(frozen=True, eq=False)
class DeclaredClock:
    """A clock with each subject's reading at time 0."""

    definition: ClockDefinition
    at_zero: np.ndarray

    def on_data_in(self, unit: str) -> "DeclaredClock":
        old, new = self.definition, self.definition.on_data_in(unit)
        assert old.unit is not None
        assert new.unit is not None
        return DeclaredClock(new, convert(self.at_zero, old.unit, new.unit))


def clock_columns(clocks: ClockSources | None) -> list[str]:
    for name, clock in (clocks or {}).items():
        if not isinstance(clock, str | Clock | Since):
            raise DataError(f"The clock {name!r} must be a column's name, a Clock or a Since.")
    return [clock if isinstance(clock, str) else clock.column for clock in (clocks or {}).values()]


def read_clocks(
    table: Table, clocks: ClockSources | None, origin: np.ndarray, zero: TimeSource | None
) -> dict[str, DeclaredClock]:
    """`origin` is each subject's time 0 on the table's axis, and `zero` is where it came from."""
    declared = {}
    for name, source in (clocks or {}).items():
        clock = Clock(source) if isinstance(source, str) else source
        since, column = isinstance(clock, Since), clock.column
        values = table.times(column) if since else table.read_times(column)[0]
        values = table.per_subject(values, column)
        unit = _own_unit(table, name, clock, values)
        definition = ClockDefinition(
            name,
            unit or table.unit,
            f"time since {column}" if since else f"reads {column} at time 0",
            rate=convert(1.0, table.unit, unit) if table.unit and unit else 1.0,
            column=column,
            dated=table.holds_dates(column),
            zero=(zero if isinstance(zero, str) else float(origin[0])) if since else None,
            table_unit=table.unit,
            own_unit=unit is not None,
        )
        declared[name] = DeclaredClock(definition, definition.read(table, values, origin))
    return declared


def _own_unit(table: Table, name: str, clock: Clock | Since, values: np.ndarray) -> str | None:
    unit = unit_name(clock.unit)
    if name in BUILT_IN:
        raise DataError(f"The clock {name!r} is built in. Give yours another name.")
    if table.unit is None and unit:
        raise DataError(f"The clock {name!r} has a unit, so the data need one. Pass unit=.")
    if isinstance(clock, Since):
        return unit
    if table.holds_dates(clock.column):
        if unit not in (None, "years"):
            raise DataError(f"The clock {name!r} holds dates, so it reads in decimal years.")
        return "years"
    if unit is None and table.unit not in (None, "years") and _in_years(name, values):
        raise DataError(
            f"The clock {name!r} looks as if it were in years, but times are in {table.unit}. "
            f"State its unit: bms.Clock({clock.column!r}, unit='years'), or unit={table.unit!r}."
        )
    return unit


def _in_years(name: str, readings: np.ndarray) -> bool:
    """Whether readings look like calendar years or ages, which would run too fast as they are."""
    readings = readings[~np.isnan(readings)]
    calendar = ((readings > 1800) & (readings < 2200)).all()
    return len(readings) > 0 and bool(calendar or ("age" in name.lower() and readings.max() < 125))
