"""Gaussian mixed models from per-subject sums, at a cost that does not depend on the visits.

Given the measurements, a subject's random effects are normal with a precision R R'. They are
written as inverse(R') @ (u + z), with z standard normal. Subjects lie along the last axis of every
array, so that each small step of the algebra is one vectorised loop.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numba import uint64

from bayes_ms.numerics.kernels import inner, kernel, zeros

EM_STEPS = 40


class MarkerSums(NamedTuple):
    """Products of the response y and the fixed and random columns x and z, summed over visits.

    Those with z are by subject, with pairs of columns flattened. Markers have no columns in
    common, and the `owners` say which marker each column belongs to.
    """

    zz: np.ndarray
    zy: np.ndarray
    zx: np.ndarray
    xx: np.ndarray
    xy: np.ndarray
    yy: np.ndarray
    counts: np.ndarray
    fixed_owners: np.ndarray
    random_owners: np.ndarray

    @classmethod
    def of(cls, markers: Sequence[tuple[np.ndarray, ...]], n: int) -> Self:
        """Each marker is its visits' subjects, y, x and z."""
        fixed, random = (
            np.repeat(np.arange(len(markers)), [own[i].shape[1] for own in markers]) for i in (2, 3)
        )
        p, q = len(fixed), len(random)
        zz, zy, zx, xx, xy = (np.zeros(s) for s in ((q, q, n), (q, n), (q, p, n), (p, p), p))
        for k, (subject, y, x, z) in enumerate(markers):
            own_x, own_z = np.flatnonzero(fixed == k), np.flatnonzero(random == k)
            xx[np.ix_(own_x, own_x)], xy[own_x] = x.T @ x, y @ x
            for j, column in zip(own_z, z.T, strict=True):
                zy[j] = np.bincount(subject, column * y, n)
                zz[j, own_z] = [np.bincount(subject, column * other, n) for other in z.T]
                zx[j, own_x] = [np.bincount(subject, column * other, n) for other in x.T]
        yy, counts = np.array([(own[1] @ own[1], len(own[1])) for own in markers]).T.copy()
        return cls(zz.reshape(-1, n), zy, zx.reshape(-1, n), xx, xy, yy, counts, fixed, random)


@inner
def add_product(out: np.ndarray, a: np.ndarray, b: np.ndarray, scale: float) -> None:
    for i in range(uint64(len(out))):
        out[i] += scale * a[i] * b[i]


@inner
def add_multiple(out: np.ndarray, a: np.ndarray, scale: float) -> None:
    for i in range(uint64(len(out))):
        out[i] += scale * a[i]


@inner
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(uint64(len(a))):
        total += a[i] * b[i]
    return total


@inner
def table(rows: int, columns: int) -> np.ndarray:
    return zeros(rows * columns).reshape(rows, columns)


@inner
def times_lower(lower: np.ndarray, x: np.ndarray, transposed: int) -> np.ndarray:
    """Each subject's lower triangular matrix, or its transpose, times its vector."""
    q, n = x.shape
    out = table(q, n)
    for j in range(q):
        for k in range(j + 1):
            add_product(
                out[k if transposed else j], lower[j * q + k], x[j if transposed else k], 1.0
            )
    return out


@inner
def _invert_lower(lower: np.ndarray, q: int) -> np.ndarray:
    n = lower.shape[1]
    inverse = table(q * q, n)
    for j in range(q):
        diagonal = inverse[j * q + j]
        for i in range(uint64(n)):
            diagonal[i] = 1 / lower[j * q + j, i]
        for k in range(j):
            out = inverse[j * q + k]
            for m in range(k, j):
                add_product(out, lower[j * q + m], inverse[m * q + k], -1.0)
            for i in range(uint64(n)):
                out[i] *= diagonal[i]
    return inverse


@inner
def prior_precision(root: np.ndarray, q: int) -> tuple[np.ndarray, np.ndarray]:
    """The inverses of L and of L L', flattened, from L's entries by row."""
    lower, entry = table(q * q, np.int64(1)), 0
    for j in range(q):
        for k in range(j + 1):
            lower[j * q + k, 0] = root[entry]
            entry += 1
    inverse, precision = _invert_lower(lower, q).reshape(q * q), zeros(q * q)
    for j in range(q):
        for k in range(q):
            for m in range(q):
                precision[j * q + k] += inverse[m * q + j] * inverse[m * q + k]
    return inverse, precision


@kernel
def condition(
    beta: np.ndarray, scales: np.ndarray, sums: MarkerSums
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """inverse(R), u, and z'(y - x @ beta) / sigma^2. `scales` is each sigma, then the root."""
    (q, n), p = sums.zy.shape, len(beta)
    precision = prior_precision(scales[len(sums.yy) :], q)[1]
    lower, pull = table(q * q, n), table(q, n)
    for j in range(q):
        weight = 1 / (scales[sums.random_owners[j]] * scales[sums.random_owners[j]])
        add_multiple(pull[j], sums.zy[j], weight)
        for c in range(p):
            add_multiple(pull[j], sums.zx[j * p + c], -weight * beta[c])
        for k in range(j + 1):
            out, own, pivot = lower[j * q + k], sums.zz[j * q + k], lower[k * q + k]
            for i in range(uint64(n)):
                out[i] = precision[j * q + k] + weight * own[i]
            for m in range(k):
                add_product(out, lower[j * q + m], lower[k * q + m], -1.0)
            if k == j:
                for i in range(uint64(n)):
                    out[i] = np.sqrt(out[i])
            else:
                for i in range(uint64(n)):
                    out[i] /= pivot[i]
    inverse = _invert_lower(lower, q)
    return inverse, times_lower(inverse, pull, np.int64(0)), pull


@kernel
def subject_terms(
    scales: np.ndarray, n_markers: int, inverse: np.ndarray, u: np.ndarray
) -> np.ndarray:
    """What integrating out a subject's random effects adds to the log density of its residuals."""
    q, n = u.shape
    terms, determinant = zeros(n), zeros(n)
    for i in range(uint64(n)):
        determinant[i] = 1.0
    for j in range(q):
        add_product(terms, u[j], u[j], 0.5)
        diagonal, prior = inverse[j * q + j], 1 / scales[n_markers + j * (j + 3) // 2]
        for i in range(uint64(n)):
            determinant[i] *= diagonal[i] * prior
    for i in range(uint64(n)):
        terms[i] += np.log(determinant[i])
    return terms


@inner
def marginal_with_slopes(
    beta: np.ndarray,
    scales: np.ndarray,
    sums: MarkerSums,
    conditional: tuple[np.ndarray, np.ndarray, np.ndarray],
    z: np.ndarray,
    by_effects: np.ndarray,
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """The markers' marginal log-likelihood, and the slopes in beta, scales and z of its sum with
    a function whose slopes in the random effects are `by_effects`."""
    (q, n), p, n_markers = z.shape, len(beta), len(sums.yy)
    inverse, u, pull = conditional
    by_beta, by_scales, value = zeros(p), zeros(len(scales)), 0.0
    terms = subject_terms(scales, n_markers, inverse, u)
    for i in range(uint64(n)):
        value += terms[i]
    for k in range(n_markers):
        squares, weight = sums.yy[k], 1 / (scales[k] * scales[k])
        for c in range(p):
            if sums.fixed_owners[c] == k:
                left = sums.xy[c] - dot(sums.xx[c], beta)
                squares -= beta[c] * (sums.xy[c] + left)
                by_beta[c] = weight * left
        value -= sums.counts[k] * np.log(np.sqrt(2 * np.pi) * scales[k]) + weight * squares / 2
        by_scales[k] = (weight * squares - sums.counts[k]) / scales[k]

    by_z = times_lower(inverse, by_effects, np.int64(0))
    both = table(q, n)
    for j in range(q):
        add_multiple(both[j], u[j], 1.0)
        add_multiple(both[j], by_z[j], 1.0)
    by_pull = times_lower(inverse, both, np.int64(1))
    # The slopes in a subject's precision are -inverse' @ middle @ inverse, made symmetric.
    by_precision = zeros(q * q)
    for k in range(q):
        column = table(q, n)
        for m in range(k, q):
            for j in range(q):
                middle = zeros(n)
                add_product(middle, u[j], u[m], 0.5)
                add_product(middle, by_z[j], u[m], 1.0)
                if j >= m:
                    add_product(middle, z[j], by_z[m], 0.5 if j == m else 1.0)
                add_product(column[j], middle, inverse[m * q + k], -1.0)
            add_multiple(column[m], inverse[m * q + k], -0.5)
        column = times_lower(inverse, column, np.int64(1))
        sigma = scales[sums.random_owners[k]]
        through_sigma = dot(by_pull[k], pull[k])
        for j in range(q):
            total = 0.0
            for i in range(uint64(n)):
                total += column[j, i]
            by_precision[j * q + k] += total / 2
            by_precision[k * q + j] += total / 2
            through_sigma += dot(column[j], sums.zz[j * q + k]) / (sigma * sigma)
        by_scales[sums.random_owners[k]] -= 2 * through_sigma / sigma
        for c in range(p):
            by_beta[c] -= dot(by_pull[k], sums.zx[k * p + c]) / (sigma * sigma)

    root_inverse, precision = prior_precision(scales[n_markers:], q)
    entry = n_markers
    for j in range(q):
        for k in range(j + 1):
            for a in range(q):
                for b in range(q):
                    through = (
                        precision[j * q + a] * by_precision[a * q + b] * root_inverse[k * q + b]
                    )
                    by_scales[entry] -= 2 * through
            by_scales[entry] -= n / scales[entry] if j == k else 0.0
            entry += 1
    return value, by_beta, by_scales, by_z


def rough_estimates(
    sums: MarkerSums, sigma: np.ndarray, sd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Beta and the scales by EM, from these standard deviations, which also steady it a little."""
    (q, n), p = sums.zy.shape, len(sums.xy)
    zz, zx = sums.zz.reshape(q, q, n), sums.zx.reshape(q, p, n)
    beta, covariance, variances = np.zeros(p), np.diag(sd**2), sigma**2
    fixed, random = (np.eye(len(sigma))[own] for own in (sums.fixed_owners, sums.random_owners))
    for _ in range(EM_STEPS):
        scales = np.r_[np.sqrt(variances), np.linalg.cholesky(covariance)[np.tril_indices(q)]]
        inverse, u, _ = condition(beta, scales, sums)
        inverse, weights = inverse.reshape(q, q, n), 1 / (fixed @ variances)
        whitened = np.einsum("jkn,kcn->jcn", inverse, zx) * weights[:, None]
        information = sums.xx * weights - np.einsum("jcn,jdn->cd", whitened, whitened)
        slopes = (sums.xy - sums.xx @ beta) * weights - np.einsum("jcn,jn->c", whitened, u)
        size = np.sqrt(np.diag(sums.xx) * weights) + 1e-300
        step = np.linalg.lstsq(information / np.outer(size, size), slopes / size, 1e-12)[0] / size
        beta, u = beta + step, u - np.einsum("jcn,c->jn", whitened, step)
        mean = np.einsum("jkn,jn->kn", inverse, u)
        moments = np.einsum("mjn,mkn->jkn", inverse, inverse) + mean[:, None] * mean
        explained = (zz * moments).sum(axis=(1, 2)) - 2 * (
            mean * (sums.zy - np.einsum("jcn,c->jn", zx, beta))
        ).sum(axis=1)
        squares = sums.yy + (beta * (sums.xx @ beta - 2 * sums.xy)) @ fixed + explained @ random
        variances = (squares + 0.1 * sigma**2) / (sums.counts + 1)
        covariance = (moments.sum(axis=2) + 0.1 * np.diag(sd**2)) / (n + 1)
    return beta, scales
