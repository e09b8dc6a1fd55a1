"""The compiled loops: sparse products, and the parts of the likelihood with their gradients."""

from typing import Any

import numpy as np
from numba import njit, uint64

# Reordering sums lets the loops vectorise. Infinities and NaN keep their meaning.
_FAST = {"reassoc", "contract", "arcp", "nsz"}
CHUNK = 512  # rows at a time, so that their columns stay in the first-level cache
MARGIN = 64  # floats, more than the widest loop takes at once
_LOG2_E, _LN_2 = 1.4426950408889634, 0.6931471805599453
_TAYLOR = tuple(1.0 / np.prod(np.arange(1.0, n + 1)) for n in range(13))

# The columns of a table of panels; see `likelihood.PanelPart`.
OFFSET, N_ROWS, FIRST_X, N_X, FIRST_OWN, N_OWN, FIRST_TAG = range(7)

# A call would reach whichever compiled copy was loaded first, and copies round differently.
# Inlined, the kernels give a seed the same draws in every process.
_OPTIONS: Any = dict(cache=True, nogil=True, error_model="numpy", fastmath=_FAST, forceinline=True)
kernel = njit(**_OPTIONS, no_cfunc_wrapper=True)
# For those that only other kernels call. They compile sooner with no way in from Python.
inner = njit(**_OPTIONS, no_cfunc_wrapper=True, no_cpython_wrapper=True)


@inner
def zeros(n: int) -> np.ndarray:
    """With a margin on both sides. Between arrays that lie close, a loop falls back to a form that
    rounds differently, so a seed's draws would depend on where memory happened to be free."""
    out = np.empty(n + 2 * MARGIN)[MARGIN : n + MARGIN]
    for i in range(uint64(n)):
        out[i] = 0.0
    return out


@kernel
def sparse_dot(x: np.ndarray, index: np.ndarray, data: np.ndarray, transposed: int) -> np.ndarray:
    """A matrix, or its transpose, times x. See `sparse.pack` for the matrix's form."""
    row, column = index[transposed], index[1 - transposed]
    out = zeros(row[len(data)])
    for i in range(len(data)):
        out[uint64(row[i])] += data[i] * x[uint64(column[i])]
    return out


@kernel
def join_two(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    out, n = zeros(len(first) + len(second)), uint64(len(first))
    for i in range(n):
        out[i] = first[i]
    for i in range(uint64(len(second))):
        out[n + i] = second[i]
    return out


@kernel
def cut_in_two(x: np.ndarray, like: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    out = zeros(len(x))
    for i in range(uint64(len(x))):
        out[i] = x[i]
    return out[: len(like)], out[len(like) :]


@inner
def exp_in_place(x: np.ndarray, powers: np.ndarray, n: int) -> None:
    """exp(x) = 2^k * exp(r), in arithmetic that vectorises, as the C library's `exp` does not."""
    c = _TAYLOR
    bits = powers.view(np.int64)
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
def unit_lower_solve(
    x: np.ndarray, data: np.ndarray, index: np.ndarray, transposed: int
) -> np.ndarray:
    """Solve (I + N) y = x, or its transpose. N is strictly lower triangular, and listed by row."""
    out = zeros(len(x))
    for i in range(len(x)):
        out[i] = x[i]
    for step in range(len(data)):
        i = len(data) - 1 - step if transposed else step
        out[index[transposed, i]] -= data[i] * out[index[1 - transposed, i]]
    return out


@kernel
def eliminate(entries: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """Gaussian elimination. An update names its target, two entries of a column, and the pivot."""
    out = join_two(entries, entries[:0])
    for u in range(len(updates)):
        out[updates[u, 0]] -= out[updates[u, 1]] * out[updates[u, 2]] / out[updates[u, 3]]
    return out


@kernel
def eliminate_slopes(by_out: np.ndarray, out: np.ndarray, updates: np.ndarray) -> np.ndarray:
    slopes = join_two(by_out, by_out[:0])
    for u in range(len(updates) - 1, -1, -1):
        first, second, pivot = updates[u, 1], updates[u, 2], updates[u, 3]
        passed = slopes[updates[u, 0]] / out[pivot]
        slopes[first] -= passed * out[second]
        slopes[second] -= passed * out[first]
        slopes[pivot] += passed * out[first] * out[second] / out[pivot]
    return slopes


@inner
def _relative_risks(
    linear: np.ndarray,
    values: np.ndarray,
    tags: np.ndarray,
    panel: np.ndarray,
    begin: int,
    risk: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill `risk` for a panel's rows from `begin`."""
    # Unsigned indices spare the test for negative ones, which would stop vectorising.
    n = uint64(len(risk))
    for i in range(n):
        risk[i] = 0.0
    if panel[FIRST_TAG] >= 0:
        for i in range(n):
            risk[i] = linear[uint64(tags[uint64(panel[FIRST_TAG] + begin) + i])]
    for c in range(panel[N_X]):
        at = uint64(panel[OFFSET] + c * panel[N_ROWS] + begin)
        coefficient = linear[panel[FIRST_X] + c]
        for i in range(n):
            risk[i] += coefficient * values[at + i]
    exp_in_place(risk, scratch, n)


@inner
def _add_slopes(
    by_linear: np.ndarray,
    values: np.ndarray,
    tags: np.ndarray,
    panel: np.ndarray,
    begin: int,
    expected: np.ndarray,
) -> None:
    """Pass the rows' expected counts back to what `_relative_risks` read."""
    n = uint64(len(expected))
    if panel[FIRST_TAG] >= 0:
        for i in range(n):
            by_linear[uint64(tags[uint64(panel[FIRST_TAG] + begin) + i])] += expected[i]
    for c in range(panel[N_X]):
        at, subtotal = uint64(panel[OFFSET] + c * panel[N_ROWS] + begin), 0.0
        for i in range(n):
            subtotal += expected[i] * values[at + i]
        by_linear[panel[FIRST_X] + c] += subtotal


@kernel
def integrated_intensity(
    theta: np.ndarray,
    linear_index: np.ndarray,
    linear_data: np.ndarray,
    panels: np.ndarray,
    values: np.ndarray,
    tags: np.ndarray,
    mixing_index: np.ndarray,
    mixing_data: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The expected number of events, and its gradient. `Exposure` describes the arguments."""
    forward, backward = np.int64(0), np.int64(1)
    linear = sparse_dot(theta, linear_index, linear_data, forward)
    n_nodes = mixing_index[1, len(mixing_data)]
    for j in range(n_nodes):
        linear[j] = np.exp(linear[j])
    rates = sparse_dot(linear, mixing_index, mixing_data, forward)
    by_rate, by_linear = zeros(len(rates)), zeros(len(linear))
    risk, expected, scratch = zeros(CHUNK), zeros(CHUNK), zeros(CHUNK)

    for p in range(len(panels)):
        panel = panels[p]
        n_rows = panel[N_ROWS]
        for begin in range(0, n_rows, CHUNK):
            n = uint64(min(CHUNK, n_rows - begin))
            _relative_risks(linear, values, tags, panel, begin, risk[:n], scratch)
            for i in range(n):
                expected[i] = 0.0
            for c in range(panel[N_OWN]):
                at = uint64(panel[OFFSET] + (panel[N_X] + c) * n_rows + begin)
                rate, subtotal = rates[panel[FIRST_OWN] + c], 0.0
                for i in range(n):
                    weighted = risk[i] * values[at + i]
                    subtotal += weighted
                    expected[i] += rate * weighted
                by_rate[panel[FIRST_OWN] + c] += subtotal
            _add_slopes(by_linear, values, tags, panel, begin, expected[:n])

    by_node = sparse_dot(by_rate, mixing_index, mixing_data, backward)
    total = 0.0
    for j in range(n_nodes):
        by_linear[j] = by_node[j] * linear[j]
        total += by_linear[j]
    return total, sparse_dot(by_linear, linear_index, linear_data, backward)


@kernel
def minus_log_sums(
    theta: np.ndarray,
    linear_index: np.ndarray,
    linear_data: np.ndarray,
    mixing_index: np.ndarray,
    mixing_data: np.ndarray,
    counts: np.ndarray,
) -> tuple[float, np.ndarray]:
    """Minus the log of an additive baseline, summed over events; see `SummedRates`."""
    forward, backward = np.int64(0), np.int64(1)
    rates = sparse_dot(theta, linear_index, linear_data, forward)
    for j in range(len(rates)):
        rates[j] = np.exp(rates[j])
    sums, total = sparse_dot(rates, mixing_index, mixing_data, forward), 0.0
    for j in range(len(sums)):
        total -= counts[j] * np.log(sums[j])
        sums[j] = -counts[j] / sums[j]
    by_rate = sparse_dot(sums, mixing_index, mixing_data, backward)
    for j in range(len(rates)):
        by_rate[j] *= rates[j]
    return total, sparse_dot(by_rate, linear_index, linear_data, backward)


@kernel
def risk_set_pass(
    linear: np.ndarray,
    panel: np.ndarray,
    values: np.ndarray,
    tags: np.ndarray,
    counts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One panel of `RiskSets`: the rows' risks and expected counts, and each event's divisor."""
    n, n_instants = panel[N_ROWS], panel[N_OWN]
    risk, expected = zeros(n), zeros(n)
    _relative_risks(linear, values, tags, panel, np.int64(0), risk, zeros(n))
    at = panel[OFFSET] + panel[N_X] * n
    weight, first = values[at : at + n], values[at + n : at + 2 * n]
    last, tied = values[at + 2 * n : at + 3 * n], values[at + 3 * n : at + 4 * n]
    ties = counts[panel[FIRST_OWN] : panel[FIRST_OWN] + n_instants]

    # Entry j + 1 of these is about the instant j.
    at_risk, leaving = zeros(n_instants + 1), zeros(n_instants + 1)
    for i in range(uint64(n)):
        risk[i] *= weight[i]
        at_risk[uint64(last[i])] += risk[i]
        at_risk[uint64(first[i])] -= risk[i]
        leaving[uint64(last[i])] += tied[i] * risk[i]
    n_events = 0
    for j in range(n_instants - 1, -1, -1):
        at_risk[j] += at_risk[j + 1]
        n_events += ties[j]
    divisors, event = zeros(n_events), 0
    hazard, spared = zeros(n_instants + 1), zeros(n_instants + 1)
    for j in range(n_instants):
        hazard[j + 1] = hazard[j]
        for earlier in range(ties[j]):
            gone = earlier / ties[j]
            divisors[event] = at_risk[j + 1] - gone * leaving[j + 1]
            hazard[j + 1] += 1 / divisors[event]
            spared[j + 1] += gone / divisors[event]
            event += 1
    for i in range(uint64(n)):
        end = uint64(last[i])
        expected[i] = risk[i] * (hazard[end] - hazard[uint64(first[i])] - tied[i] * spared[end])
    return risk, expected, divisors


@kernel
def log_risk_sums(
    theta: np.ndarray,
    linear_index: np.ndarray,
    linear_data: np.ndarray,
    panels: np.ndarray,
    values: np.ndarray,
    tags: np.ndarray,
    counts: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The partial likelihood's log divisors, summed, and the gradient; see `RiskSets`."""
    linear = sparse_dot(theta, linear_index, linear_data, np.int64(0))
    by_linear, total = zeros(len(linear)), 0.0
    for p in range(len(panels)):
        _, expected, divisors = risk_set_pass(linear, panels[p], values, tags, counts)
        for event in range(len(divisors)):
            total += np.log(divisors[event])
        _add_slopes(by_linear, values, tags, panels[p], np.int64(0), expected)
    return total, sparse_dot(by_linear, linear_index, linear_data, np.int64(1))
