"""Sparse matrices: building them, and their form for the compiled loops."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

type Matrix = sparse.csr_array


def pack(matrix: Matrix | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row and column of each entry, with the matrix's shape as a last column; and the entries."""
    entries = sparse.coo_array(matrix, copy=True)
    entries.eliminate_zeros()
    # By diagonals, so that successive additions go to different places in either direction.
    order = np.lexsort((entries.row, entries.col.astype(int) - entries.row))
    index = np.column_stack([np.array(entries.coords)[:, order], entries.shape])
    return np.ascontiguousarray(index, dtype=np.int64), entries.data[order].astype(float)


def selection(columns: ArrayLike, n_columns: int, weights: ArrayLike = 1.0) -> Matrix:
    """The matrix whose row i picks the element `columns[i]`, times its weight."""
    columns = np.asarray(columns, dtype=int)
    data = np.broadcast_to(np.asarray(weights, dtype=float), columns.shape)
    return sparse.csr_array((data, (np.arange(len(columns)), columns)), (len(columns), n_columns))


class Band(NamedTuple):
    """A matrix with equally many entries in each row: their columns and values, row by row."""

    columns: np.ndarray
    values: np.ndarray

    def shifted(self, by: int) -> "Band":
        return Band(self.columns + by, self.values)

    def times(self, other: "Band", n_other_columns: int) -> "Band":
        """Each row's Kronecker product."""
        columns = self.columns[:, :, None] * n_other_columns + other.columns[:, None, :]
        values = self.values[:, :, None] * other.values[:, None, :]
        shape = len(values), self.values.shape[1] * other.values.shape[1]
        return Band(columns.reshape(shape), values.reshape(shape))


def summed(bands: Sequence[Band], n_rows: int, n_columns: int) -> Matrix:
    columns = np.hstack([np.empty((n_rows, 0), dtype=int), *(band.columns for band in bands)])
    values = np.hstack([np.empty((n_rows, 0)), *(band.values for band in bands)])
    starts = np.arange(n_rows + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), (n_rows, n_columns))


def stacked(matrices: Sequence[Matrix], n_columns: int) -> Matrix:
    return sparse.csr_array(sparse.vstack([sparse.csr_array((0, n_columns)), *matrices]))


def widened(matrix: Matrix | np.ndarray, n_columns: int) -> Matrix:
    matrix = sparse.csr_array(matrix)
    return sparse.csr_array(
        (matrix.data, matrix.indices, matrix.indptr), (matrix.shape[0], n_columns)
    )


class Entries:
    """Collects dense blocks of a sparse matrix whose size is known only at the end."""

    def __init__(self) -> None:
        self._parts = [(np.empty(0, dtype=int), np.empty(0, dtype=int), np.empty(0))]

    def add(self, rows: ArrayLike, columns: ArrayLike, block: ArrayLike) -> None:
        block = np.asarray(block, dtype=float)
        i, j = np.nonzero(block)
        self._parts.append((np.asarray(rows, int)[i], np.asarray(columns, int)[j], block[i, j]))

    def matrix(self, n_rows: int, n_columns: int) -> Matrix:
        rows, columns, data = map(np.concatenate, zip(*self._parts, strict=True))
        return sparse.csr_array((data, (rows, columns)), (n_rows, n_columns))
