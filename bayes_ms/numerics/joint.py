"""The part of the likelihood that has markers: their measurements, and the events they drive."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numba import uint64
from scipy import sparse

from bayes_ms.numerics import mixed
from bayes_ms.numerics.kernels import (
    CHUNK,
    FIRST_OWN,
    FIRST_TAG,
    N_OWN,
    N_ROWS,
    N_X,
    OFFSET,
    exp_in_place,
    inner,
    kernel,
    sparse_dot,
    zeros,
)
from bayes_ms.numerics.likelihood import PanelPart
from bayes_ms.numerics.mixed import MarkerSums, add_multiple, dot, table, times_lower
from bayes_ms.numerics.sparse import Matrix

# The columns of the table of steps.
STEP_ROWS, STEP_COEFFICIENTS, STEP_RATE, STEP_EXPOSURE = range(4)


@inner
def _expected_events(
    linear: np.ndarray,
    rates: np.ndarray,
    latent: np.ndarray,
    grid: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    with_slopes: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each subject's expected events, and the slopes of their sum in the first three arguments."""
    panels, values, subjects, steps, exposures = grid
    n_latent, n_subjects = latent.shape
    expected, by_latent = zeros(n_subjects), table(n_latent, n_subjects)
    by_linear, by_rate = zeros(len(linear)), zeros(len(rates))
    risk, scratch = zeros(CHUNK), zeros(CHUNK)
    for p in range(len(panels)):
        n_rows, n_x = panels[p, N_ROWS], panels[p, N_X]
        for begin in range(0, n_rows, CHUNK):
            size = min(CHUNK, n_rows - begin)
            who = subjects[panels[p, FIRST_TAG] + begin :]
            columns, sums = table(n_x + n_latent, size), table(n_latent + 1, size)
            for c in range(n_x):
                add_multiple(columns[c], values[panels[p, OFFSET] + c * n_rows + begin :], 1.0)
            for j in range(n_latent):
                for i in range(uint64(size)):
                    columns[n_x + j, i] = latent[j, uint64(who[i])]
            for s in range(panels[p, FIRST_OWN], panels[p, FIRST_OWN] + panels[p, N_OWN]):
                n = uint64(max(min(size, steps[s, STEP_ROWS] - begin), 0))
                first, rate = steps[s, STEP_COEFFICIENTS], rates[steps[s, STEP_RATE]]
                for i in range(n):
                    risk[i] = 0.0
                for c in range(n_x + n_latent):
                    coefficient = linear[first + c]
                    for i in range(n):
                        risk[i] += coefficient * columns[c, i]
                exp_in_place(risk, scratch, n)
                at, subtotal = uint64(steps[s, STEP_EXPOSURE] + begin), 0.0
                for i in range(n):
                    risk[i] *= exposures[at + i]
                    subtotal += risk[i]
                    sums[n_latent, i] += rate * risk[i]
                by_rate[steps[s, STEP_RATE]] += subtotal
                for c in range(n_x * with_slopes):
                    subtotal = 0.0
                    for i in range(n):
                        subtotal += risk[i] * columns[c, i]
                    by_linear[first + c] += rate * subtotal
                for j in range(n_latent * with_slopes):
                    subtotal, coefficient = 0.0, rate * linear[first + n_x + j]
                    for i in range(n):
                        subtotal += risk[i] * columns[n_x + j, i]
                        sums[j, i] += coefficient * risk[i]
                    by_linear[first + n_x + j] += rate * subtotal
            for i in range(uint64(size)):
                expected[uint64(who[i])] += sums[n_latent, i]
            for j in range(n_latent * with_slopes):
                for i in range(uint64(size)):
                    by_latent[j, uint64(who[i])] += sums[j, i]
    return expected, by_linear, by_rate, by_latent


@inner
def _latent(
    beta: np.ndarray,
    inverse: np.ndarray,
    u: np.ndarray,
    z: np.ndarray,
    pairs: np.ndarray,
    loadings: np.ndarray,
) -> np.ndarray:
    """The subjects' latent covariates when their standardised random effects are z."""
    (q, n), p = z.shape, len(beta)
    shifted, latent = table(q, n), table(pairs[0, len(loadings) - 1] + 1, n)
    for j in range(q):
        add_multiple(shifted[j], u[j], 1.0)
        add_multiple(shifted[j], z[j], 1.0)
    effects = times_lower(inverse, shifted, np.int64(1))
    for e in range(len(loadings)):
        c = pairs[1, e]
        if p <= c < p + q:
            mixed.add_product(latent[pairs[0, e]], loadings[e], effects[c - p], 1.0)
        else:
            add_multiple(latent[pairs[0, e]], loadings[e], beta[c] if c < p else 1.0)
    return latent


@kernel
def _rates(
    theta: np.ndarray,
    linear_index: np.ndarray,
    linear_data: np.ndarray,
    mixing_index: np.ndarray,
    mixing_data: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    linear = sparse_dot(theta, linear_index, linear_data, np.int64(0))
    for j in range(mixing_index[1, len(mixing_data)]):
        linear[j] = np.exp(linear[j])
    return linear, sparse_dot(linear, mixing_index, mixing_data, np.int64(0))


@kernel
def minus_joint_terms(
    theta: np.ndarray,
    linear_index: np.ndarray,
    linear_data: np.ndarray,
    panels: np.ndarray,
    values: np.ndarray,
    subjects: np.ndarray,
    steps: np.ndarray,
    exposures: np.ndarray,
    mixing_index: np.ndarray,
    mixing_data: np.ndarray,
    events_index: np.ndarray,
    events_data: np.ndarray,
    pairs: np.ndarray,
    loadings: np.ndarray,
    zz: np.ndarray,
    zy: np.ndarray,
    zx: np.ndarray,
    xx: np.ndarray,
    xy: np.ndarray,
    yy: np.ndarray,
    counts: np.ndarray,
    fixed_owners: np.ndarray,
    random_owners: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The value of a `Joint` part, and its gradient."""
    sums = MarkerSums(zz, zy, zx, xx, xy, yy, counts, fixed_owners, random_owners)
    (q, n), p = zy.shape, len(xy)
    first_z = len(theta) - q * n
    first_scale = first_z - len(yy) - q * (q + 1) // 2
    beta, scales = theta[first_scale - p : first_scale], theta[first_scale:first_z]
    z = theta[first_z:].reshape(q, n)
    conditional = mixed.condition(beta, scales, sums)
    latent = _latent(beta, conditional[0], conditional[1], z, pairs, loadings)

    forward, backward = np.int64(0), np.int64(1)
    linear, rates = _rates(theta, linear_index, linear_data, mixing_index, mixing_data)
    grid = panels, values, subjects, steps, exposures
    _, by_linear, by_rate, by_latent = _expected_events(linear, rates, latent, grid, np.int64(1))
    by_node = sparse_dot(by_rate, mixing_index, mixing_data, backward)
    for j in range(len(by_node)):
        by_linear[j] = by_node[j] * linear[j]
    gradient = sparse_dot(by_linear, linear_index, linear_data, backward)

    flat, at_events = (
        latent.reshape(latent.size),
        sparse_dot(theta, events_index, events_data, forward),
    )
    value = dot(rates, by_rate) - dot(at_events, flat)
    add_multiple(by_latent.reshape(latent.size), at_events, -1.0)
    by_coefficient = sparse_dot(flat, events_index, events_data, backward)
    add_multiple(gradient[: len(by_coefficient)], by_coefficient, -1.0)
    by_effects = table(q, n)
    for e in range(len(loadings)):
        c = pairs[1, e]
        if c < p:
            gradient[first_scale - p + c] += dot(loadings[e], by_latent[pairs[0, e]])
        elif c < p + q:
            mixed.add_product(by_effects[c - p], loadings[e], by_latent[pairs[0, e]], -1.0)
    marginal, by_beta, by_scales, by_z = mixed.marginal_with_slopes(
        beta, scales, sums, conditional, z, by_effects
    )
    add_multiple(gradient[first_scale - p : first_scale], by_beta, -1.0)
    add_multiple(gradient[first_scale:first_z], by_scales, -1.0)
    add_multiple(gradient[first_z:], by_z.reshape(q * n), -1.0)
    return value - marginal, gradient


@kernel
def _event_terms_at_points(
    linear: np.ndarray,
    rates: np.ndarray,
    at_events: np.ndarray,
    beta: np.ndarray,
    inverse: np.ndarray,
    u: np.ndarray,
    points: np.ndarray,
    pairs: np.ndarray,
    loadings: np.ndarray,
    grid: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray],
) -> np.ndarray:
    terms = table(len(points), u.shape[1])
    for g in range(len(points)):
        latent = _latent(beta, inverse, u, points[g], pairs, loadings)
        add_multiple(terms[g], _expected_events(linear, rates, latent, grid, np.int64(0))[0], -1.0)
        for j in range(len(latent)):
            mixed.add_product(terms[g], latent[j], at_events[j], 1.0)
    return terms


@dataclass(frozen=True, eq=False)
class Joint(PanelPart):
    """The integrated intensity of the transitions that markers drive, less the markers' share of
    their event terms, less the markers' marginal log-likelihood.

    Theta ends with the markers' fixed effects, their scales and z. `tags` are the rows' subjects,
    whose latent covariates follow x. A panel's own `steps` are its nodes of the quadrature, each
    with so many of its first rows, a run of coefficients in `linear @ theta`, a rate, and a run
    of `exposures`. `events @ theta` gives, by latent covariate and subject, the sum over events of
    its coefficient. Each row of `loadings` holds, for every subject, the weight in one latent
    covariate of one of (fixed effects, random effects, 1), which a column of `pairs` names.
    """

    name = "joint"
    kernel = minus_joint_terms
    concave = False

    steps: np.ndarray
    exposures: np.ndarray
    mixing: Matrix
    events: Matrix
    pairs: np.ndarray
    loadings: np.ndarray
    sums: MarkerSums

    @cached_property
    def n_shared(self) -> int:
        """How much of theta comes before the scales."""
        return int(self.events.shape[1])

    def information(self, theta: np.ndarray, *, bound: bool = False) -> Matrix:
        """By differences of the gradient, in what comes before the scales. It guides the sampler's
        coordinates, and nothing that is reported."""
        n, gradient = self.n_shared, self.value_and_gradient(theta)[1]
        columns = np.zeros((n, n))
        for j in range(n):
            step, moved = 1e-5, theta.copy()
            for _ in range(8):
                moved[j] = theta[j] + step
                columns[j] = (self.value_and_gradient(moved)[1] - gradient)[:n] / step
                if abs(columns[j, j]) * step**2 < 1e-5:
                    break
                step /= 100
        information = sparse.csr_array((columns + columns.T) / 2)
        information.resize(len(theta), len(theta))
        return information

    def event_terms_at(
        self, theta: np.ndarray, scales: np.ndarray, points: np.ndarray
    ) -> np.ndarray:
        """What this part adds to each subject's log-likelihood of events, at `points` for z:
        (points, random effects), and perhaps subjects. Theta stops before the scales."""
        theta, scales = theta.copy(), scales.copy()  # contiguous, as the kernels are compiled for
        arrays, beta = self.arrays, theta[len(theta) - len(self.sums.xy) :]
        padded = np.pad(theta, (0, self.linear.shape[1] - len(theta)))
        maps = (arrays[f"{m}.{part}"] for m in ("linear", "mixing") for part in ("entries", "data"))
        inverse, u, _ = mixed.condition(beta, scales, self.sums)
        at_events = (self.events @ theta).reshape(-1, u.shape[1])
        if points.ndim == 2:
            points = np.repeat(points[:, :, None], u.shape[1], axis=2)
        grid = self.panels, self.values, self.tags, self.steps, self.exposures
        return np.asarray(
            _event_terms_at_points(
                *_rates(padded, *maps),
                at_events,
                beta,
                inverse,
                u,
                points,
                self.pairs,
                self.loadings,
                grid,
            )
        )
