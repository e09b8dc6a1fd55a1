"""The Markov renewal equations, for rates that depend on the time spent in a state.

Those who enter a state within one cell of the time mesh are a cohort, and are taken to enter
evenly over it. Nothing else is approximated: within a cell the rates are a step function of
duration, and a cohort's survival and exits are differences of exact integrals of it. So it is
stable however fast the rates are. The last axis of arrays is the cases.
"""

import numpy as np

from bayes_ms.numerics.kernels import exp_in_place, kernel

# A table has, for each piece of duration, these rows and then three for each outcome.
_RATE, _INVERSE, _AT_START, _AT_END, _OUTCOMES = 0, 1, 2, 3, 4
_NEGLIGIBLE = 1e-150
_FACTORIAL = np.cumprod(np.arange(1.0, 12))
_MEAN = tuple(1 / _FACTORIAL[:9])
_MOMENT = tuple(np.arange(1, 10) / _FACTORIAL[1:10])


@kernel
def march(
    mesh: np.ndarray,
    inflow: np.ndarray,
    rates: np.ndarray,
    rates_at: np.ndarray,
    edges: np.ndarray,
    edges_at: np.ndarray,
    exits_at: np.ndarray,
    destination: np.ndarray,
) -> np.ndarray:
    """Follow everyone who flows into the states, as `inflow` (cells, states, cases) gives.

    State j has the transitions `exits_at[j]:exits_at[j + 1]`, and pieces of duration with the
    edges `edges[edges_at[j]:edges_at[j + 1]]`. In cell n its rates, by piece and then by exit, are
    the rows of `rates` from `rates_at[j, n]`. Returns (mesh, 2 * states + transitions, cases):
    occupancy, time in each state and the expected number of each transition.
    """
    n_cells, n_states, n = inflow.shape
    out = np.zeros((n_cells + 1, 2 * n_states + len(destination), n))
    # A state's outcomes are the time spent in it, and then its exits.
    sizes = [exits_at[j + 1] - exits_at[j] + 1 for j in range(n_states)]
    grids = [edges[edges_at[j] : edges_at[j + 1]] for j in range(n_states)]
    tables = [np.empty((len(grids[j]), _OUTCOMES + 3 * sizes[j], n)) for j in range(n_states)]
    tails = [np.empty((2, n_cells + 1 if size > 1 else 0, size + 1, n)) for size in sizes]
    mass = np.zeros((n_states, n_cells, n))
    fresh, staying = np.zeros((n_states, max(sizes), n)), np.ones((n_states, n))
    gains, entries = np.empty((max(sizes), n)), np.empty((n_states, n))
    work, scratch = np.empty((3, n)), np.empty(n)
    for cell in range(n_cells):
        width, now = mesh[cell + 1] - mesh[cell], out[cell + 1]
        _copy(now[n_states:], out[cell, n_states:])
        _copy(entries, inflow[cell])
        for j in range(n_states):
            if sizes[j] == 1:
                continue
            table, grid, own = tables[j], grids[j], rates[rates_at[j, cell] :]
            old, new = tails[j][cell % 2], tails[j][1 - cell % 2]
            if cell == 0 or rates_at[j, cell] != rates_at[j, cell - 1]:
                _tabulate(table, grid, own, work, scratch)
                _tails(old, mesh[: cell + 1], table, grid, work, scratch)
            _tails(new, mesh[: cell + 2], table, grid, work, scratch)
            _age(mass[j], gains[: sizes[j]], old, new, mesh[: cell + 2], grid, own, work)
            for c in range(n):
                staying[j, c] = (new[cell + 1, 0, c] - new[cell, 0, c]) / width
            for o in range(sizes[j]):
                row = n_states + j if o == 0 else 2 * n_states + exits_at[j] + o - 1
                for c in range(n):
                    now[row, c] += gains[o, c]
                    lost = (new[cell + 1, o + 1, c] - new[cell, o + 1, c]) / width
                    fresh[j, o, c] = max(table[-1, _OUTCOMES + 3 * o + 1, c] - lost, 0.0)
                if o:
                    h = destination[exits_at[j] + o - 1]
                    for c in range(n):
                        entries[h, c] += gains[o, c]
            if width < 1e-9 * mesh[-1]:
                _enter_briefly(fresh[j, : sizes[j]], staying[j], table[0], width)
        _pass_through(entries, fresh, staying, exits_at, destination)
        for j in range(n_states):
            for c in range(n):
                mass[j, cell, c] = entries[j, c] * staying[j, c]
            if sizes[j] == 1:
                for c in range(n):
                    now[j, c] = out[cell, j, c] + entries[j, c]
                    now[n_states + j, c] += width * (out[cell, j, c] + entries[j, c] / 2)
                continue
            for i in range(cell + 1):
                for c in range(n):
                    now[j, c] += mass[j, i, c]
            for o in range(sizes[j]):
                row = n_states + j if o == 0 else 2 * n_states + exits_at[j] + o - 1
                for c in range(n):
                    now[row, c] += entries[j, c] * fresh[j, o, c]
    return out


@kernel
def _copy(into: np.ndarray, values: np.ndarray) -> None:
    for i in range(len(into)):
        for c in range(into.shape[1]):
            into[i, c] = values[i, c]


@kernel
def _series(x: float, a: tuple[float, ...]) -> float:
    high = a[4] - x * (a[5] - x * (a[6] - x * (a[7] - x * a[8])))
    return a[0] - x * (a[1] - x * (a[2] - x * (a[3] - x * high)))


@kernel
def _mean_survival(x: float) -> float:
    """(1 - exp(-x)) / x."""
    return _series(x, _MEAN) if x < 0.1 else -np.expm1(-x) / x


@kernel
def _enter_briefly(
    outcomes: np.ndarray, staying: np.ndarray, piece: np.ndarray, width: float
) -> None:
    """What befalls entrants within a cell so narrow that rounding hides it in the integrals."""
    for c in range(len(staying)):
        x = piece[_RATE, c] * width
        staying[c] = _mean_survival(x)
        spent = staying[c] - _series(x, _MOMENT) if x < 0.1 else (1 - staying[c]) / x
        for o in range(len(outcomes)):
            outcomes[o, c] = width * spent * piece[_OUTCOMES + 3 * o, c]


@kernel
def _decay(piece: np.ndarray, elapsed: float, survival: np.ndarray, scratch: np.ndarray) -> None:
    """The survival function, `elapsed` into a piece."""
    for c in range(len(survival)):
        survival[c] = max(-piece[_RATE, c] * elapsed, -350.0)
    exp_in_place(survival, scratch, len(survival))
    for c in range(len(survival)):
        value = survival[c] * piece[_AT_START, c]
        survival[c] = value if value > _NEGLIGIBLE else 0.0


@kernel
def _rest_of_piece(piece: np.ndarray, left: float, work: np.ndarray) -> None:
    """From survival in `work[0]`, its integral and first moment over what is `left` of a piece."""
    survival, area, moment = work[0], work[1], work[2]
    for c in range(len(survival)):
        s, end, inverse = survival[c], piece[_AT_END, c], piece[_INVERSE, c]
        x = piece[_RATE, c] * left
        exact = (s - end) * inverse
        small = min(x, 0.1)
        near, far = s * left * left * _series(small, _MOMENT), (exact - left * end) * inverse
        area[c] = s * left * _series(small, _MEAN) if x < 0.1 else exact
        moment[c] = near if x < 0.1 else far


@kernel
def _tabulate(
    table: np.ndarray, edges: np.ndarray, rates: np.ndarray, work: np.ndarray, scratch: np.ndarray
) -> None:
    """For each piece and outcome: its rate, and the first and second integrals of its density from
    the piece's end onwards. The last row of the table has those from duration 0."""
    n_pieces, n_outcomes, n = len(edges) - 1, (table.shape[1] - _OUTCOMES) // 3, table.shape[2]
    for p in range(n_pieces):
        piece = table[p]
        for c in range(n):
            piece[_RATE, c], piece[_OUTCOMES, c] = 0.0, 1.0
            piece[_AT_START, c] = table[p - 1, _AT_END, c] if p else 1.0
        for o in range(1, n_outcomes):
            given = rates[p * (n_outcomes - 1) + o - 1]
            for c in range(n):
                piece[_OUTCOMES + 3 * o, c] = given[c]
                piece[_RATE, c] += given[c]
        for c in range(n):
            piece[_INVERSE, c] = 1.0 / max(piece[_RATE, c], _NEGLIGIBLE)
        _decay(piece, edges[p + 1] - edges[p], piece[_AT_END], scratch)
    for o in range(n_outcomes):
        table[n_pieces - 1, _OUTCOMES + 3 * o + 1 : _OUTCOMES + 3 * o + 3] = 0.0
    for p in range(n_pieces - 1, -1, -1):
        piece, before, width = table[p], table[p - 1], edges[p + 1] - edges[p]
        for c in range(n):
            work[0, c] = piece[_AT_START, c]
        _rest_of_piece(piece, width, work)
        for o in range(n_outcomes):
            at = _OUTCOMES + 3 * o
            for c in range(n):
                rate, first = piece[at, c], piece[at + 1, c]
                before[at + 2, c] = piece[at + 2, c] + first * width + rate * work[2, c]
                before[at + 1, c] = first + rate * work[1, c]


@kernel
def _tails(
    tails: np.ndarray,
    mesh: np.ndarray,
    table: np.ndarray,
    edges: np.ndarray,
    work: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """For an entry at each point of the mesh, seen from its last point: the integral of survival
    from there onwards, and then the second integral of each outcome's density."""
    p, n = 0, work.shape[1]
    for i in range(len(mesh) - 1, -1, -1):
        duration = mesh[-1] - mesh[i]
        while p < len(edges) - 2 and duration > edges[p + 1]:
            p += 1
        piece, left, into = table[p], edges[p + 1] - duration, tails[i]
        _decay(piece, duration - edges[p], work[0], scratch)
        _rest_of_piece(piece, left, work)
        for c in range(n):
            into[0, c] = piece[_OUTCOMES + 1, c] + work[1, c]
        for o in range(len(into) - 1):
            at = _OUTCOMES + 3 * o
            for c in range(n):
                into[o + 1, c] = (
                    piece[at + 2, c] + piece[at + 1, c] * left + piece[at, c] * work[2, c]
                )


@kernel
def _age(
    mass: np.ndarray,
    gains: np.ndarray,
    old: np.ndarray,
    new: np.ndarray,
    mesh: np.ndarray,
    edges: np.ndarray,
    rates: np.ndarray,
    work: np.ndarray,
) -> None:
    """Take the earlier cohorts across the mesh's last cell; their outcomes go to `gains`."""
    density, unresolved, n = work[0], work[1], work.shape[1]
    gains[:] = 0.0
    for i in range(len(mesh) - 2):
        missed = 0.0
        for c in range(n):
            held, size = mass[i, c], old[i + 1, 0, c] - old[i, 0, c]
            resolved = size > 1e-10 * old[i + 1, 0, c] + 1e-120
            density[c] = held / size if resolved else 0.0
            unresolved[c] = 0.0 if resolved or held < 1e-18 else held
            missed += unresolved[c]
            mass[i, c] = density[c] * (new[i + 1, 0, c] - new[i, 0, c])
        for o in range(len(gains)):
            for c in range(n):
                before = old[i + 1, o + 1, c] - old[i, o + 1, c]
                gains[o, c] += density[c] * (before - (new[i + 1, o + 1, c] - new[i, o + 1, c]))
        if missed > 0:
            # Rounding hides this cohort in the integrals, so it takes its rates at the midpoint.
            width, n_exits = mesh[-1] - mesh[-2], len(gains) - 1
            p = np.searchsorted(edges[1:-1], (mesh[-1] + mesh[-2] - mesh[i] - mesh[i + 1]) / 2)
            for c in range(n):
                total = rates[p * n_exits : (p + 1) * n_exits, c].sum()
                spent = unresolved[c] * width * _mean_survival(total * width)
                mass[i, c] += unresolved[c] * np.exp(-total * width)
                gains[0, c] += spent
                for k in range(n_exits):
                    gains[k + 1, c] += spent * rates[p * n_exits + k, c]


@kernel
def _pass_through(
    entries: np.ndarray,
    fresh: np.ndarray,
    staying: np.ndarray,
    exits_at: np.ndarray,
    destination: np.ndarray,
) -> None:
    """Add to `entries` those of people who enter a state and leave it again within the cell.

    This is Gaussian elimination with each pivot found as a sum, so that fast cycles lose nothing.
    """
    n_states, n = entries.shape
    moves, linked = np.zeros((n_states, n_states, n)), np.zeros((n_states, n_states), np.bool_)
    leak, pivot = staying.copy(), np.empty_like(staying)
    for g in range(n_states):
        for k in range(exits_at[g], exits_at[g + 1]):
            linked[g, destination[k]] = True
            for c in range(n):
                moves[g, destination[k], c] = fresh[g, k - exits_at[g] + 1, c]
    for g in range(n_states):
        onward = [h for h in range(g + 1, n_states) if linked[g, h]]
        for c in range(n):
            pivot[g, c] = leak[g, c]
        for h in onward:
            for c in range(n):
                pivot[g, c] += moves[g, h, c]
        for h in onward:
            for c in range(n):
                entries[h, c] += entries[g, c] * moves[g, h, c] / pivot[g, c]
        for i in range(g + 1, n_states):
            if linked[i, g]:
                for c in range(n):
                    leak[i, c] += moves[i, g, c] * leak[g, c] / pivot[g, c]
                for h in onward:
                    linked[i, h] = True
                    for c in range(n):
                        moves[i, h, c] += moves[i, g, c] * moves[g, h, c] / pivot[g, c]
    for g in range(n_states - 1, -1, -1):
        for i in range(g + 1, n_states):
            if linked[i, g]:
                for c in range(n):
                    entries[g, c] += entries[i, c] * moves[i, g, c]
        for c in range(n):
            entries[g, c] /= pivot[g, c]
