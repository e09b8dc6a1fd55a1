"""Integrates a subject's normal frailties out of the likelihood, by adaptive quadrature."""

from functools import cache

import numpy as np
from numba import njit
from scipy.sparse import csgraph

from bayes_ms.errors import ModelError

# Gauss-Hermite nodes on each axis, by the number of frailties that must be integrated together.
NODES = {1: 20, 2: 11, 3: 7, 4: 5, 5: 4}


def log_frailty_factor(events: np.ndarray, expected: np.ndarray, root: np.ndarray) -> np.ndarray:
    """log E[exp(events @ u - expected @ exp(u))] for u = root @ z, as (draws, subjects).

    `events` is (subjects, transitions), `expected` has draws before those, and `root` is (draws,
    transitions, z).
    """
    acts = (root != 0).any(axis=0)
    total = -expected[..., ~acts.any(axis=1)].sum(axis=-1)
    n_parts, part = csgraph.connected_components(acts.T @ acts, directed=False)
    for axes in (part == i for i in range(n_parts)):
        if axes.sum() not in NODES:
            raise ModelError(
                f"{axes.sum()} dependent frailties for each subject are past the limit of "
                f"{max(NODES)} that can be integrated out. Share them with by=, or set "
                "correlated=False."
            )
        # Transitions that share a frailty act on the integral only through their sums.
        reached = np.flatnonzero(acts[:, axes].any(axis=1))
        loadings = root[:, reached][:, :, axes]
        _, first, kind = np.unique(loadings, axis=1, return_index=True, return_inverse=True)
        adding = np.zeros((len(acts), len(first)))
        adding[reached, kind.ravel()] = 1
        own = np.ascontiguousarray(loadings[:, first])
        total += _integrate(events @ adding, expected @ adding, own, *_rule(int(axes.sum())))
    return np.asarray(total)


@cache
def _rule(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes, and log weights that have the standard normal kernel divided out."""
    x, w = np.polynomial.hermite_e.hermegauss(NODES[size])
    at = np.indices([len(x)] * size).reshape(size, -1).T
    return np.ascontiguousarray(x[at]), (np.log(w / w.sum()) + x**2 / 2)[at].sum(axis=1)


@njit(cache=True, nogil=True, inline="always")
def _log_integrand(
    z: np.ndarray, events: np.ndarray, expected: np.ndarray, root: np.ndarray, means: np.ndarray
) -> float:
    """Also leaves the expected events given z in `means`."""
    value = 0.0
    for j in range(len(z)):
        value -= z[j] * z[j] / 2
    for k in range(len(events)):
        u = 0.0
        for j in range(len(z)):
            u += root[k, j] * z[j]
        means[k] = expected[k] * np.exp(u) if expected[k] > 0 else 0.0
        value += events[k] * u - means[k]
    return value


@njit(cache=True, nogil=True, inline="always")
def _factorise(root: np.ndarray, means: np.ndarray, lower: np.ndarray) -> None:
    """The Cholesky factor of the integrand's curvature."""
    for a in range(len(lower)):
        for b in range(a + 1):
            entry = 1.0 if a == b else 0.0
            for k in range(len(means)):
                entry += means[k] * root[k, a] * root[k, b]
            for c in range(b):
                entry -= lower[a, c] * lower[b, c]
            lower[a, b] = np.sqrt(max(entry, 1.0)) if a == b else entry / lower[b, b]


@njit(cache=True, nogil=True, inline="always")
def _solve_transposed(lower: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    for a in range(len(x) - 1, -1, -1):
        entry = x[a]
        for b in range(a + 1, len(x)):
            entry -= lower[b, a] * out[b]
        out[a] = entry / lower[a, a]


@njit(cache=True, nogil=True)
def _integrate(
    events: np.ndarray,
    expected: np.ndarray,
    roots: np.ndarray,
    nodes: np.ndarray,
    log_weights: np.ndarray,
) -> np.ndarray:
    n_draws, n_subjects, n_kinds = expected.shape
    size, out = nodes.shape[1], np.zeros((n_draws, n_subjects))
    mode, z, slope, step = np.empty(size), np.empty(size), np.empty(size), np.empty(size)
    means, lower = np.empty(n_kinds), np.zeros((size, size))
    for s in range(n_draws):
        root = roots[s]
        for i in range(n_subjects):
            counts, rates = events[i], expected[s, i]
            if not (counts.any() or rates.any()):
                continue
            mode[:] = 0.0
            peak = _log_integrand(mode, counts, rates, root, means)
            for _ in range(200):
                _factorise(root, means, lower)
                gain = 0.0
                for a in range(size):
                    entry = -mode[a]
                    for k in range(n_kinds):
                        entry += (counts[k] - means[k]) * root[k, a]
                    for b in range(a):
                        entry -= lower[a, b] * slope[b]
                    slope[a] = entry / lower[a, a]
                    gain += slope[a] ** 2
                if not gain > 1e-4:
                    break
                _solve_transposed(lower, slope, step)
                value = peak
                for _ in range(60):
                    for a in range(size):
                        z[a] = mode[a] + step[a]
                        step[a] /= 2
                    value = _log_integrand(z, counts, rates, root, means)
                    if value >= peak:
                        break
                peak = value
                for a in range(size):
                    mode[a] = z[a]
            total = 0.0
            for m in range(len(nodes)):
                _solve_transposed(lower, nodes[m], step)
                for a in range(size):
                    z[a] = mode[a] + step[a]
                value = _log_integrand(z, counts, rates, root, means)
                total += np.exp(value - peak + log_weights[m])
            for a in range(size):
                total /= lower[a, a]
            out[s, i] = peak + np.log(total)
    return out
