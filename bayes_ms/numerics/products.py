"""Products of the Aalen-Johansen factors I + dA, whose increments are (instants, transitions)."""

import numpy as np

from bayes_ms.numerics.kernels import kernel


@kernel
def forward(
    initial: np.ndarray, increments: np.ndarray, source: np.ndarray, destination: np.ndarray
) -> np.ndarray:
    """Occupancy at the start, and after each instant."""
    out = np.empty((len(increments) + 1, len(initial)))
    out[0] = initial
    for i in range(len(increments)):
        out[i + 1] = out[i]
        for k in range(len(source)):
            moved = out[i, source[k]] * increments[i, k]
            out[i + 1, source[k]] -= moved
            out[i + 1, destination[k]] += moved
    return out


@kernel
def backward(
    increments: np.ndarray,
    gaps: np.ndarray,
    source: np.ndarray,
    destination: np.ndarray,
    n_states: int,
) -> np.ndarray:
    """From each state at the start, and after each instant: the final occupancy and then the time
    in each state. `gaps` are the times from each of these to the next, or to the end."""
    out = np.zeros((len(gaps), n_states, 2 * n_states))
    for j in range(n_states):
        out[-1, j, j] = 1.0
    for i in range(len(gaps) - 1, -1, -1):
        if i < len(increments):
            out[i] = out[i + 1]
            for k in range(len(source)):
                g, h = source[k], destination[k]
                for j in range(2 * n_states):
                    out[i, g, j] += increments[i, k] * (out[i + 1, h, j] - out[i + 1, g, j])
        for j in range(n_states):
            out[i, j, n_states + j] += gaps[i]
    return out
