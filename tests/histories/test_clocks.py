import dataclasses
import json

import numpy as np
import pandas as pd
import pytest
from small_histories import GRAPH, table

import bayes_ms as bms
from bayes_ms.data.clocks import ClockDefinition

DAY = pd.Timestamp("2000-01-01")
NUMBERS = table((1, 1000, 1730.5, "well", "dead"), began=1000, born=-6305, age=20, spent=10)
DATES = NUMBERS.assign(
    **{
        c: DAY + pd.to_timedelta(NUMBERS[c] - 1000, "D") for c in ("start", "stop", "began", "born")
    },
    spent=pd.Timedelta(days=730.5),
)
YEAR = 1970 + 10957 / 365.25

# The table, the reader's origin, the clock, and its readings at the row's ends in days and years.
CASES = [
    (NUMBERS, "began", bms.Clock("age", "years"), (20, 22), (20, 22)),
    (NUMBERS, "began", "spent", (10, 740.5), (10 / 365.25, 740.5 / 365.25)),
    (NUMBERS, "began", bms.Since("born"), (7305, 8035.5), (20, 22)),
    (NUMBERS, 1000, bms.Since("born", "years"), (20, 22), (20, 22)),
    (NUMBERS, None, bms.Since("born"), (7305, 8035.5), (20, 22)),
    (DATES, "began", bms.Since("born"), (7305, 8035.5), (20, 22)),
    (DATES, DAY, bms.Since("born", "years"), (20, 22), (20, 22)),
    (DATES, None, bms.Since("born", "months"), (240, 264), (240, 264)),
    (DATES, None, "began", (YEAR, YEAR + 2), (YEAR, YEAR + 2)),
    (DATES, None, bms.Clock("spent", "years"), (2, 4), (2, 4)),
]


def read(df, clock, origin=None, unit="days"):
    return bms.Histories.from_intervals(df, GRAPH, unit=unit, origin=origin, clocks={"c": clock})


@pytest.mark.parametrize(("df", "origin", "clock", "in_days", "in_years"), CASES)
def test_readings_and_new_data_agree_with_arithmetic(df, origin, clock, in_days, in_years):
    days = read(df, clock, origin)
    for data, expected in [(days, in_days), (days.to_unit("years"), in_years)]:
        readings = data.readings("c", np.arange(1))
        assert (*readings.start, *readings.stop) == pytest.approx(expected)
        saved = json.dumps(dataclasses.asdict(data.clock_definitions["c"]))
        definition = ClockDefinition(**json.loads(saved))
        at_zero = definition.at_zero(df[list(definition.columns)])
        ends = data.rows[["start", "stop"]].to_numpy()[0]
        assert at_zero + definition.rate * ends == pytest.approx(expected)


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (NUMBERS[["born"]], "clock 'c'.*no column 'began'"),
        (pd.DataFrame(dict(born=[1, None], began=[2, None])), r"'born' is missing: 1 row \(1\)"),
        (NUMBERS.assign(born="long ago"), "'long ago'"),
        (DATES, "read from numbers"),
    ],
)
def test_bad_new_data(new, message):
    with pytest.raises(bms.DataError, match=message):
        read(NUMBERS, bms.Since("born"), "began").clock_definitions["c"].at_zero(new)


def test_decimal_years_may_stand_for_a_calendar_of_dates():
    definition = read(DATES, "began").clock_definitions["c"]
    assert definition.at_zero(pd.DataFrame(dict(began=[2004.5]))).tolist() == [2004.5]


def test_a_clock_in_years_is_not_run_in_days():
    with pytest.raises(bms.DataError, match="looks as if it were in years"):
        read(NUMBERS.assign(year=1999), "year")


def test_a_missing_clock_matters_only_when_used():
    data = read(NUMBERS.assign(spent=np.nan), "spent")
    with pytest.raises(bms.DataError, match="clock 'c' .* is missing"):
        data.readings("c", np.arange(1))


def test_units_must_be_declared_to_convert():
    with pytest.raises(bms.DataError, match="not declared"):
        read(NUMBERS, "spent", unit=None).to_unit("years")
    with pytest.raises(bms.DataError, match="no unit 'fortnights'"):
        read(NUMBERS, "spent", unit="fortnights")
