"""Codes and labels as people type them."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd


def label(value: object) -> str:
    """The text of a code, the same for 1, 1.0, True and "1"."""
    if isinstance(value, bool | np.bool_ | float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def labelled(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each value's position among the distinct labels, or -1 if it is missing or blank."""
    codes, distinct = pd.factorize(values)
    texts = np.array([text if (text := label(v)).strip() else None for v in distinct], dtype=object)
    merged, labels = pd.factorize(texts)
    return np.append(merged, -1)[codes], list(labels)


def folded(text: str) -> str:
    """The spelling that remains when case and spacing are disregarded."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def near_identical(labels: Iterable[str]) -> list[list[str]]:
    """The sets of labels that differ only in case or spacing."""
    spellings = defaultdict(list)
    for text in labels:
        spellings[folded(text)].append(text)
    return [sorted(texts) for texts in spellings.values() if len(texts) > 1]
