"""Markov chains with stepwise rates, by matrix exponentials. Many cases run side by side."""

import numpy as np

from bayes_ms.numerics.kernels import kernel

LANES = 64  # cases at a time: enough to vectorise, and few enough to stay in the cache
_STIFF = 24.0  # expected exits in a cell, past which squaring is cheaper than stepping


@kernel
def propagate(
    rates: np.ndarray,
    widths: np.ndarray,
    reported: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    n_states: int,
    initial: int,
) -> np.ndarray:
    """Follow chains whose `rates` are (transitions, cells, cases), from the state `initial`.

    Returns (reported, 2 * states + transitions, cases): occupancy, time in each state and the
    expected number of each transition, at the increasing cell edges that `reported` numbers.
    """
    n_moves, n_cells, n_cases = rates.shape
    out = np.empty((len(reported), 2 * n_states + n_moves, n_cases))
    for first in range(0, n_cases, LANES):
        n = min(LANES, n_cases - first)
        totals = np.zeros((2 * n_states + n_moves, n))
        totals[initial] = 1.0
        q, work = np.empty((n_moves, n)), np.empty((3, n_states, n))
        row = 0
        for cell in range(n_cells + 1):
            if row < len(reported) and reported[row] == cell:
                for i in range(len(totals)):
                    into = out[row, i, first : first + n]
                    for c in range(n):
                        into[c] = totals[i, c]
                row += 1
            if cell < n_cells:
                for k in range(n_moves):
                    given = rates[k, cell, first : first + n]
                    for c in range(n):
                        q[k, c] = given[c] * widths[cell]
                _cross_cell(totals, q, widths[cell], source, destination, work)
    return out


@kernel
def _cross_cell(
    totals: np.ndarray,
    q: np.ndarray,
    width: float,
    source: np.ndarray,
    destination: np.ndarray,
    work: np.ndarray,
) -> None:
    """Advance over one cell. `q` is the rates times its width."""
    _, n_states, n = work.shape
    exits, term, mean = work[0], work[1], work[2]
    exits[:] = 0.0
    for k in range(len(q)):
        g = source[k]
        for c in range(n):
            exits[g, c] += q[k, c]
    fastest = term[0]
    fastest[:] = 0.0
    for j in range(n_states):
        for c in range(n):
            fastest[c] = max(fastest[c], exits[j, c])
    share, size = exits[0], 0.0
    for c in range(n):
        if fastest[c] > _STIFF:
            _square(totals[:, c], q[:, c], fastest[c], width, source, destination, n_states)
            share[c] = 0.0
        else:
            share[c], size = 1.0, max(size, fastest[c])
    steps = int(size / 2) + 1
    n_terms = _terms(2 * size / steps)
    for c in range(n):
        share[c] /= steps
    for _ in range(steps):
        # Horner's rule gives the mean occupancy over the step, from which all else follows.
        for j in range(n_states):
            for c in range(n):
                mean[j, c] = totals[j, c]
        for m in range(n_terms, 1, -1):
            inverse = 1.0 / m
            for j in range(n_states):
                for c in range(n):
                    term[j, c] = mean[j, c] * share[c] * inverse
                    mean[j, c] = totals[j, c]
            _flow(mean, term, q, source, destination)
        for j in range(n_states):
            for c in range(n):
                term[j, c] = mean[j, c] * share[c]
                totals[n_states + j, c] += term[j, c] * width
        _flow(totals, term, q, source, destination)
        for k in range(len(q)):
            g, count = source[k], 2 * n_states + k
            for c in range(n):
                totals[count, c] += term[g, c] * q[k, c]


@kernel
def _flow(
    into: np.ndarray, mass: np.ndarray, q: np.ndarray, source: np.ndarray, destination: np.ndarray
) -> None:
    """Add `mass` times the generator to `into`."""
    for k in range(len(q)):
        g, h = source[k], destination[k]
        if g != h:
            for c in range(q.shape[1]):
                moved = mass[g, c] * q[k, c]
                into[g, c] -= moved
                into[h, c] += moved


@kernel
def _terms(norm: float) -> int:
    """How many terms of the exponential series reach double precision."""
    n, term = 1, norm
    while term > 1e-16:
        n += 1
        term *= norm / n
    return n


@kernel
def _square(
    totals: np.ndarray,
    q: np.ndarray,
    fastest: float,
    width: float,
    source: np.ndarray,
    destination: np.ndarray,
    n_states: int,
) -> None:
    """Cross a cell for one case by scaling and squaring.

    Squaring only adds positive numbers, so slow rates keep their precision beside fast ones.
    """
    doublings = int(np.log2(fastest)) + 3
    scale = 0.5**doublings
    step, term = np.eye(n_states), np.eye(n_states)
    integral, after = scale * term, np.empty_like(term)
    for m in range(1, 16):
        after[:] = 0.0
        for k in range(len(q)):
            if source[k] != destination[k]:
                for i in range(n_states):
                    moved = term[i, source[k]] * q[k] * scale / m
                    after[i, source[k]] -= moved
                    after[i, destination[k]] += moved
        term, after = after, term
        for i in range(n_states):
            for j in range(n_states):
                step[i, j] += term[i, j]
                integral[i, j] += term[i, j] * scale / (m + 1)
    for _ in range(doublings):
        for i in range(n_states):
            total = 0.0
            for j in range(n_states):
                squared, longer = 0.0, integral[i, j]
                for via in range(n_states):
                    squared += step[i, via] * step[via, j]
                    longer += step[i, via] * integral[via, j]
                after[i, j], term[i, j] = squared, longer
                total += squared
            for j in range(n_states):
                after[i, j] /= total
        step, after, integral, term = after, step, term, integral
    moved_to, mean = np.zeros(n_states), np.zeros(n_states)
    for i in range(n_states):
        for j in range(n_states):
            moved_to[j] += totals[i] * step[i, j]
            mean[j] += totals[i] * integral[i, j]
    for j in range(n_states):
        totals[j] = moved_to[j]
        totals[n_states + j] += mean[j] * width
    for k in range(len(q)):
        totals[2 * n_states + k] += mean[source[k]] * q[k]
