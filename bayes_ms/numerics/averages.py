"""Rules for the mean of a function over cells, and over a standard normal distribution."""

from functools import cache, reduce

import numpy as np
from scipy import sparse, special

GAUSS_ORDER = 4
# Gauss-Hermite orders for one dimension, two and so on; and beyond, the number of Sobol points.
FINE = (61, 27, 15, 4096)
COARSE = (25, 15, 8, 6, 1024)
ADAPTED = (9, 7, 5, 4, 256)  # for nodes that have been moved to where the integrand lies


@cache
def unit_rule(order: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss-Legendre nodes and weights on (0, 1)."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    return (nodes + 1) / 2, weights / 2


def merged(edges: np.ndarray, *breaks: np.ndarray) -> np.ndarray:
    """The edges with the breaks among them, except those within rounding error of another."""
    extra = np.unique(np.concatenate([np.empty(0), *breaks]))
    extra = extra[(extra > edges[0]) & (extra < edges[-1])]
    after = np.searchsorted(edges, extra)
    gaps = [extra - edges[after - 1], edges[after] - extra, np.diff(extra, prepend=-np.inf)]
    return np.union1d(edges, extra[np.min(gaps, axis=0) > 1e-12 * np.abs(extra)])


def halved(edges: np.ndarray, which: np.ndarray | slice = slice(None)) -> np.ndarray:
    """The edges with the midpoints of these cells among them."""
    middles = (edges[:-1] + edges[1:]) / 2
    return np.sort(np.concatenate([edges, middles[which]]))


def cell_means(
    edges: np.ndarray, breaks: np.ndarray, order: int
) -> tuple[np.ndarray, sparse.csr_array]:
    """Nodes, and the matrix that turns a function's values there into its mean over each cell.

    The function is smooth between the breaks.
    """
    parts = np.sort(np.concatenate([edges, np.setdiff1d(merged(edges, breaks), edges)]))
    fractions, weights = unit_rule(order)
    firsts, widths = np.searchsorted(parts, edges), np.diff(parts)
    shares = widths / np.repeat(np.diff(edges), np.diff(firsts))
    nodes = (parts[:-1, None] + widths[:, None] * fractions).ravel()
    entries = (np.outer(shares, weights).ravel(), np.arange(len(nodes)), firsts * order)
    return nodes, sparse.csr_array(entries, shape=(len(edges) - 1, len(nodes)))


@cache
def normal_rule(dimensions: int, sizes: tuple[int, ...] = FINE) -> tuple[np.ndarray, np.ndarray]:
    """Nodes (n, dimensions) and weights: Gauss-Hermite in few dimensions, and otherwise Sobol."""
    if dimensions >= len(sizes):
        from scipy.stats import qmc

        half = special.ndtri(qmc.Sobol(dimensions, rng=0).random(sizes[-1] // 2))
        # Mirrored and whitened, the points have exact moments up to the third.
        half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
        return np.vstack([half, -half]), np.full(sizes[-1], 1 / sizes[-1])
    line, weights = special.roots_hermitenorm(sizes[dimensions - 1])
    nodes = np.stack(np.meshgrid(*[line] * dimensions, indexing="ij"), axis=-1)
    weights = reduce(np.multiply.outer, [weights / weights.sum()] * dimensions).ravel()
    kept = weights > 1e-9
    return nodes.reshape(-1, dimensions)[kept], weights[kept] / weights[kept].sum()
