"""Finds the rows that repeat, so that each is worked on once."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def distinct_rows(codes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct rows of these columns of codes, and find the first of each."""
    joined = codes[0]
    for column in codes[1:]:
        joined = pd.factorize(joined)[0] * (column.max(initial=0) + 1) + column
    numbers, distinct = pd.factorize(joined)
    first = np.empty(len(distinct), dtype=int)
    first[numbers[::-1]] = np.arange(len(numbers))[::-1]
    return numbers, first
