"""Bulk effective sample sizes and rank-normalised R-hats, for many parameters at once.

They equal ArviZ's, which takes one parameter at a time, and so can take as long as the sampling.
"""

import numpy as np
from scipy import fft, special

AT_ONCE = 2**17  # draws, so that the work stays in the processor's cache


def ess_and_r_hat(draws: np.ndarray) -> np.ndarray:
    """`draws` is (parameters, chains, draws). One chain is compared with itself, half by half."""
    parts = np.array_split(draws, min(len(draws), 1 + draws.size // AT_ONCE))
    with np.errstate(all="ignore"):
        return np.hstack([_both(part) for part in parts])


def _both(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[2] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    bulk = _normal_scores(split)
    tails = _normal_scores(np.abs(split - np.median(split, axis=(1, 2), keepdims=True)))
    found = np.array([_ess(bulk), np.maximum(_r_hat(bulk), _r_hat(tails))])
    return np.where(np.isfinite(draws).all(axis=(1, 2)), found, np.nan)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = draws.reshape(len(draws), -1)
    n = flat.shape[1]
    order = (np.argsort(flat, axis=1) + n * np.arange(len(flat))[:, None]).ravel()
    opens = np.diff(flat.ravel()[order], prepend=np.nan) != 0
    opens[::n] = True
    firsts = np.flatnonzero(opens)
    ties = np.diff(firsts, append=len(order))
    by_half_rank = special.ndtri((np.arange(2 * n) / 2 + 5 / 8) / (n + 1 / 4))
    scores = np.empty(len(order))
    scores[order] = by_half_rank[2 * (firsts % n) + ties - 1].repeat(ties)
    return scores.reshape(draws.shape)


def _r_hat(z: np.ndarray) -> np.ndarray:
    between, within = z.mean(axis=2).var(axis=1, ddof=1), z.var(axis=2, ddof=1).mean(axis=1)
    return np.asarray(np.sqrt(between / within + 1 - 1 / z.shape[2]))


def _ess(z: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence of paired autocorrelations."""
    (size, chains, n), means = z.shape, z.mean(axis=2, keepdims=True)
    spectrum = fft.rfft(z - means, length := fft.next_fast_len(2 * n))
    power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
    covariance = fft.irfft(power, length)[:, :n] / n
    total = covariance[:, :1] + means.var(axis=1, ddof=1)
    rho = 1 - (covariance[:, :1] * n / (n - 1) - covariance) / total
    rho[:, 0] = 1
    most = max((n - 1) // 2, 1)
    pairs = rho[:, : 2 * most].reshape(size, most, 2).sum(axis=2)
    used = np.logical_and.accumulate(pairs[:, :-1] > 0, axis=1)
    summed = (np.minimum.accumulate(pairs[:, :-1], axis=1) * used).sum(axis=1)
    left = np.maximum(rho[np.arange(size), 2 * used.sum(axis=1)], 0)
    return np.asarray(chains * n / np.maximum(2 * summed - 1 + left, 1 / np.log10(chains * n)))
