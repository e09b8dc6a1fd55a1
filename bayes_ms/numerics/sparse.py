"""Sparse matrices: building them, and their form for the compiled loops."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

type Matrix = sparse.csr_array


def pack(matrix: Matrix | np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Row and column of each entry, with the matrix's shape as a last column; and the entries."""
    entries = sparse.coo_array(matrix)
    # By diagonals, so that successive additions go to different places in either direction.
    order = np.lexsort((entries.row, entries.col.astype(int) - entries.row))
    index = np.column_stack([np.array(entries.coords)[:, order], entries.shape])
    return np.ascontiguousarray(index, dtype=np.int64), entries.data[order].astype(float)


def selection(columns: ArrayLike, n_columns: int, weights: ArrayLike = 1.0) -> Matrix:
    """The matrix whose row i picks the element `columns[i]`, times its weight."""
    columns = np.asarray(columns, dtype=int)
    data = np.broadcast_to(np.asarray(weights, dtype=float), columns.shape)
    return sparse.csr_array((data, (np.arange(len(columns)), columns)), (len(columns), n_columns))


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
