"""The compiled loops: a sparse product, and the integrated intensity with its gradient."""

import numpy as np
from numba import njit, uint64

# Reordering sums lets the loops vectorise. Infinities and NaN keep their meaning.
_FAST = {"reassoc", "contract", "arcp", "nsz"}
_CHUNK = 512  # rows at a time, so that their columns stay in the first-level cache
_LOG2_E, _LN_2 = 1.4426950408889634, 0.6931471805599453
_TAYLOR = tuple(1.0 / np.prod(np.arange(1.0, n + 1)) for n in range(13))

kernel = njit(cache=True, nogil=True, error_model="numpy", fastmath=_FAST)


@kernel
def sparse_dot(x: np.ndarray, index: np.ndarray, data: np.ndarray, transposed: int) -> np.ndarray:
    """A matrix, or its transpose, times x. See `sparse.pack` for the matrix's form."""
    row, column = index[transposed], index[1 - transposed]
    out = np.empty(row[len(data)])
    for i in range(len(out)):
        out[i] = 0.0
    for i in range(len(data)):
        out[uint64(row[i])] += data[i] * x[uint64(column[i])]
    return out


@njit(inline="always")
def _exp_in_place(x: np.ndarray, bits: np.ndarray, n: int) -> None:
    """exp(x) = 2^k * exp(r), in arithmetic that vectorises, as the C library's `exp` does not."""
    c = _TAYLOR
    powers = bits.view(np.float64)
    for i in range(n):
        clipped = min(max(x[i], -700.0), 700.0)
        k = np.floor(clipped * _LOG2_E + 0.5)
        r = clipped - k * _LN_2
        high = c[7] + r * (c[8] + r * (c[9] + r * (c[10] + r * (c[11] + r * c[12]))))
        x[i] = c[0] + r * (
            c[1] + r * (c[2] + r * (c[3] + r * (c[4] + r * (c[5] + r * (c[6] + r * high)))))
        )
        bits[i] = np.int64(np.int32(k) + 1023) << 52
    for i in range(n):
        x[i] *= powers[i]


@kernel
def integrated_intensity(
    theta: np.ndarray,
    linear_index: np.ndarray,
    linear_data: np.ndarray,
    mixing_index: np.ndarray,
    mixing_data: np.ndarray,
    panels: np.ndarray,
    values: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The expected number of events, and its gradient. `Likelihood` describes the arguments."""
    forward, backward = np.int64(0), np.int64(1)
    linear = sparse_dot(theta, linear_index, linear_data, forward)
    n_nodes = mixing_index[1, len(mixing_data)]
    for j in range(n_nodes):
        linear[j] = np.exp(linear[j])
    rates = sparse_dot(linear, mixing_index, mixing_data, forward)
    by_rate, by_linear = np.empty(len(rates)), np.empty(len(linear))
    for j in range(len(linear)):
        by_linear[j] = 0.0
    risk, expected, bits = np.empty(_CHUNK), np.empty(_CHUNK), np.empty(_CHUNK, np.int64)

    for panel in range(len(panels)):
        offset, n_rows = panels[panel, 0], panels[panel, 1]
        first_x, n_x = panels[panel, 2], panels[panel, 3]
        first_rate, n_rates = panels[panel, 4], panels[panel, 5]
        for c in range(n_rates):
            by_rate[first_rate + c] = 0.0
        for begin in range(0, n_rows, _CHUNK):
            # Unsigned indices spare the test for negative ones, which would stop vectorising.
            n = uint64(min(_CHUNK, n_rows - begin))
            for i in range(n):
                risk[i] = expected[i] = 0.0
            for c in range(n_x):
                at, coefficient = uint64(offset + c * n_rows + begin), linear[first_x + c]
                for i in range(n):
                    risk[i] += coefficient * values[at + i]
            _exp_in_place(risk, bits, n)
            for c in range(n_rates):
                at, rate = uint64(offset + (n_x + c) * n_rows + begin), rates[first_rate + c]
                subtotal = 0.0
                for i in range(n):
                    weighted = risk[i] * values[at + i]
                    subtotal += weighted
                    expected[i] += rate * weighted
                by_rate[first_rate + c] += subtotal
            for c in range(n_x):
                at, subtotal = uint64(offset + c * n_rows + begin), 0.0
                for i in range(n):
                    subtotal += expected[i] * values[at + i]
                by_linear[first_x + c] += subtotal

    by_node = sparse_dot(by_rate, mixing_index, mixing_data, backward)
    total = 0.0
    for j in range(n_nodes):
        by_linear[j] = by_node[j] * linear[j]
        total += by_linear[j]
    return total, sparse_dot(by_linear, linear_index, linear_data, backward)
