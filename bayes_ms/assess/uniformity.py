"""Whether ranks are uniform: an exact test of their ECDF at all points at once, and its band."""

import numpy as np
from scipy import stats


class RankTest:
    """For `n` independent ranks, each one of `n_ranks` values.

    The statistic is the least, over the ranks, of the two-sided binomial tail probability of the
    count at or below that rank.
    """

    def __init__(self, n: int, n_ranks: int) -> None:
        self.n, self.n_ranks = n, n_ranks
        counts, shares = np.arange(n + 1), np.arange(1, n_ranks)[:, None] / n_ranks
        below, above = stats.binom.cdf(counts, n, shares), stats.binom.sf(counts - 1, n, shares)
        self._tails = 2 * np.minimum(below, above)
        step = stats.poisson.pmf(counts, n / n_ranks)
        self._step = step[: np.flatnonzero(step > 1e-30)[-1] + 1]

    def counts(self, ranks: np.ndarray) -> np.ndarray:
        """How many lie at or below each rank but the last."""
        return np.bincount(ranks, minlength=self.n_ranks).cumsum()[:-1]

    def p_value(self, ranks: np.ndarray) -> float:
        return self._chance(self._tails[np.arange(self.n_ranks - 1), self.counts(ranks)].min())

    def band(self, alpha: float) -> tuple[np.ndarray, np.ndarray]:
        """The least and greatest counts. Ranks leave them if their p-value is at most `alpha`."""
        values = np.unique(self._tails)
        low, high = -1, len(values) - 1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (middle, high) if self._chance(values[middle]) <= alpha else (low, middle)
        inside = self._tails > values[low] * (1 + 1e-9) if low >= 0 else self._tails >= 0
        return inside.argmax(axis=1), self.n - inside[:, ::-1].argmax(axis=1)

    def _chance(self, statistic: float) -> float:
        """Of one this small. The ranks' counts are independent Poisson ones, given their total."""
        inside, escaped = np.eye(1, self.n + 1)[0], np.zeros(self.n + 1)
        for tails in (*self._tails, np.full(self.n + 1, np.inf)):
            inside, escaped = (
                np.convolve(own, self._step)[: self.n + 1] for own in (inside, escaped)
            )
            out = tails <= statistic * (1 + 1e-9)
            escaped[out] += inside[out]
            inside[out] = 0
        return float(escaped[-1] / (escaped[-1] + inside[-1]))
