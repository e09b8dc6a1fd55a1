"""Turns one column, of any dtype, into numbers or a factor, or says why it cannot."""

import numpy as np
import pandas as pd
from pandas.api import types

from bayes_ms import limits
from bayes_ms.data.labels import labelled, near_identical
from bayes_ms.errors import listing

# Digits with separators, a sign, a bound or a per cent mark: "61,5", "1 200", "<0.5", "12%".
_NUMBER_LIKE = r"\s*[<>≤≥]?\s*[-+−]?[.,]?\d[\d.,'\s\u00a0\u202f]*%?\s*"  # noqa: RUF001
_FEW_CODES = 12
TIME_KINDS = frozenset({"date", "datetime", "datetime64", "timedelta", "timedelta64"})


class UnreadableError(Exception):
    """A column's fault, with the rows that show it."""

    def __init__(self, cause: str, rows: np.ndarray, remedy: str) -> None:
        self.cause, self.rows, self.remedy = cause, rows, remedy


def kind_of(values: pd.Series) -> str:
    """What a column holds, in the terms of `pandas.api.types.infer_dtype`."""
    return types.infer_dtype(values, skipna=True)


def is_blank(values: pd.Series) -> np.ndarray:
    """Whether each value is missing, or text with nothing in it."""
    if types.is_numeric_dtype(values) or values.dtype.kind in "mM":
        return values.isna().to_numpy()
    codes, distinct = pd.factorize(values)
    empty = pd.Series(distinct).astype(str).str.strip().eq("").to_numpy()
    return np.asarray(np.append(empty, True)[codes])


def as_numbers(values: pd.Series) -> np.ndarray:
    """Floats, with NaN for what is missing."""
    if types.is_numeric_dtype(values):
        if types.is_float_dtype(values) and getattr(values.dtype, "itemsize", 8) < 8:
            # Through its decimal form, a single-precision 0.1 becomes the 0.1 that was typed.
            return values.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float)
        return values.to_numpy(float, na_value=np.nan, copy=True)
    blank = is_blank(values)
    parsed = pd.to_numeric(values.astype(object).mask(blank), errors="coerce")
    numbers = parsed.to_numpy(float, na_value=np.nan, copy=True)
    if (bad := np.isnan(numbers) & ~blank).any():
        raise UnreadableError(
            f"holds text where numbers are needed ({listing(values[bad].unique())})",
            bad,
            "Correct those values, or read the file with decimal=, thousands= or na_values=. "
            "If they are dates, convert them with pd.to_datetime.",
        )
    return numbers


def as_covariate(values: pd.Series, *, factor: bool = False) -> np.ndarray | pd.Categorical:
    """Numbers or a factor. `factor` says that the user asked for one, so text is not doubted."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _as_factor(values)
    if kind_of(values) in TIME_KINDS:
        raise UnreadableError(
            "holds dates or durations",
            values.notna().to_numpy(),
            "Convert it to numbers in the unit that its coefficient should have.",
        )
    if kind_of(values) not in {"string", "mixed", "mixed-integer"}:
        return as_numbers(values)
    codes, labels = labelled(values)
    text = pd.Series(pd.Categorical.from_codes(codes, pd.Index(labels)), values.index)
    text = text.cat.reorder_categories(sorted(labels))
    if factor:
        return _as_factor(text)
    distinct = pd.Series(labels, dtype=object)
    parsed = pd.to_numeric(distinct, errors="coerce")
    present = text.notna().to_numpy()
    as_factor = "For a factor, write C(column) in the formula or make the column categorical."
    if parsed.notna().all():
        if 2 < len(parsed) <= _FEW_CODES and (parsed % 1 == 0).all():
            raise UnreadableError(
                f"holds text that could be amounts or categories ({listing(distinct)})",
                present,
                f"For amounts, convert it with pd.to_numeric. {as_factor}",
            )
        return as_numbers(values)
    # A bound such as "<=20" or ">40" beside other labels is an age class, not a mistyped number.
    number_like = parsed.notna() | distinct.str.fullmatch(_NUMBER_LIKE)
    bound = distinct.str.match(r"\s*[<>≤≥]")
    if (number_like & ~bound).mean() >= 0.5:
        try:
            as_numbers(values)
        except UnreadableError as fault:
            raise UnreadableError(fault.cause, fault.rows, f"{fault.remedy} {as_factor}") from None
    if len(distinct) > limits.TEXT_LEVELS:
        raise UnreadableError(
            f"holds text with {len(distinct):,} different values ({listing(distinct)})",
            present,
            f"If they are numbers or dates, convert them. {as_factor}",
        )
    return _as_factor(text)


def _as_factor(values: pd.Series) -> pd.Categorical:
    factor = pd.Categorical(values.mask(is_blank(values))).remove_unused_categories()
    if alike := near_identical(level for level in factor.categories if isinstance(level, str)):
        counts = values.value_counts()
        rarer = [text for texts in alike for text in sorted(texts, key=lambda t: counts[t])[:-1]]
        spellings = "; ".join(" and ".join(map(repr, texts)) for texts in alike)
        raise UnreadableError(
            f"has labels that differ only in case, spacing or encoding ({spellings})",
            values.isin(rarer).to_numpy(),
            "Spell each label in one way.",
        )
    return factor
