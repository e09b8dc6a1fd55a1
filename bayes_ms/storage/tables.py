"""pandas' tables and scalars as plain values and NumPy arrays."""

import datetime
import decimal
from typing import Any

import numpy as np
import pandas as pd


def _column(column: pd.Series | pd.Index) -> dict[str, Any]:
    dtype, values = column.dtype, column.array
    if isinstance(dtype, pd.CategoricalDtype):
        codes = values.codes
        return dict(codes=codes, categories=dtype.categories, ordered=bool(dtype.ordered))
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return dict(values=column.to_numpy())
    if isinstance(dtype, np.dtype):
        # Factorising would take 1, 1.0 and True for one value.
        return dict(distinct=column.tolist(), dtype="object")
    codes, distinct = pd.factorize(column)
    try:
        name = str(pd.api.types.pandas_dtype(str(dtype)))
    except (TypeError, NotImplementedError):
        name = None
    return dict(codes=codes, distinct=distinct.tolist(), dtype=name)


def _series(name: Any = None, **own: Any) -> pd.Series:
    if "categories" in own:
        return pd.Series(pd.Categorical.from_codes(**own), name=name)
    if "values" in own:
        return pd.Series(own["values"], name=name)
    distinct = pd.Series(own["distinct"], dtype=own["dtype"], name=name)
    return distinct.reindex(own["codes"]).reset_index(drop=True) if "codes" in own else distinct


def _plain_index(index: pd.Index) -> pd.Index | None:
    return None if index.equals(pd.RangeIndex(len(index))) else index


def _indexed(table: Any, index: pd.Index | None) -> Any:
    return table if index is None else table.set_axis(index)


def _index(**own: Any) -> pd.Index:
    series = _series(**own)
    return pd.Index(series, dtype=series.dtype)


def _text(kind: Any, parse: Any) -> tuple[Any, Any]:
    return lambda own: dict(text=kind(own)), lambda text: parse(text)


# For each class: the arguments that state an instance, and what makes one from them.
TABLE_CLASSES: dict[type, tuple[Any, Any]] = {
    pd.DataFrame: (
        lambda own: dict(
            columns={name: column.reset_index(drop=True) for name, column in own.items()},
            index=_plain_index(own.index),
        ),
        lambda columns, index: _indexed(pd.DataFrame(columns), index),
    ),
    pd.Series: (
        lambda own: dict(name=own.name, index=_plain_index(own.index), **_column(own)),
        lambda index, **own: _indexed(_series(**own), index),
    ),
    pd.Index: (lambda own: dict(name=own.name, **_column(own)), _index),
    pd.Interval: (
        lambda own: dict(left=own.left, right=own.right, closed=own.closed),
        pd.Interval,
    ),
    pd.Period: (lambda own: dict(value=str(own), freq=own.freqstr), pd.Period),
    pd.Timestamp: _text(pd.Timestamp.isoformat, pd.Timestamp),
    pd.Timedelta: _text(pd.Timedelta.isoformat, pd.Timedelta),
    type(pd.NA): (lambda own: {}, lambda: pd.NA),
    type(pd.NaT): (lambda own: {}, lambda: pd.NaT),
    datetime.datetime: _text(datetime.datetime.isoformat, datetime.datetime.fromisoformat),
    datetime.date: _text(datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.time: _text(datetime.time.isoformat, datetime.time.fromisoformat),
    datetime.timedelta: (
        lambda own: dict(days=own.days, seconds=own.seconds, microseconds=own.microseconds),
        datetime.timedelta,
    ),
    decimal.Decimal: _text(str, decimal.Decimal),
    bytes: _text(bytes.hex, bytes.fromhex),
}
