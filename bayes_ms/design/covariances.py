"""Covariance matrices, by their standard deviations and LKJ correlations.

The entries of every matrix's Cholesky factor L are held in one vector, the root.
"""

from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from bayes_ms.design.parameters import ParameterList
from bayes_ms.numerics.sparse import Entries, Matrix
from bayes_ms.spec.priors import Prior

type Dot = Callable[[str, Any], Any]  # a named matrix times a vector


def root_of(prefix: str, sd: Any, partial: Any | None, dot: Dot, xp: ModuleType) -> Any:
    """The root, for NumPy and PyTensor alike. Partial correlations are stretched from (0, 1)."""
    root = dot(f"{prefix}.sd", sd)
    if partial is None:
        return root
    rho = 2 * partial - 1
    left = xp.exp(dot(f"{prefix}.earlier", xp.log1p(-rho * rho) / 2))
    # On the diagonal, where no correlation is picked, the middle factor is 1.
    return root * (1 + dot(f"{prefix}.partial", rho - 1)) * left


class Covariances:
    """`entries[b][k, j]` is where an entry of the matrix b's L is in the root; -1 above it."""

    def __init__(self, prefix: str) -> None:
        self.prefix, self.sd, self.partial = prefix, f"{prefix}_sd", f"{prefix}_partial"
        self.entries, self.names = list[np.ndarray](), list[list[str]]()
        self.size = self._n_sds = self._n_partials = 0
        self._sds, self._partials, self._earlier = Entries(), Entries(), Entries()

    def declare(
        self,
        parameters: ParameterList,
        names: Sequence[str],
        priors: Sequence[Prior],
        concentration: float,
    ) -> None:
        lower, entries = np.tril_indices(len(names)), np.full((len(names), len(names)), -1)
        entries[lower] = self.size + np.arange(len(lower[0]))
        self.entries.append(entries)
        self.names.append(list(names))
        self.size += len(lower[0])
        for k, (name, prior) in enumerate(zip(names, priors, strict=True)):
            parameters.scale(self.sd, name, prior, exposed=True)
            self._sds.add(entries[k, : k + 1], [self._n_sds], np.ones((k + 1, 1)))
            self._n_sds += 1
            for j in range(k):
                # These beta distributions make the correlation matrix LKJ.
                alpha = concentration + (len(names) - 2 - j) / 2
                beta = Prior("Beta", alpha=alpha, beta=alpha)
                parameters.scale(self.partial, f"{names[j]} ~ {name}", beta, exposed=True)
                self._partials.add([entries[k, j]], [self._n_partials], [[1]])
                self._earlier.add(
                    entries[k, j + 1 : k + 1], [self._n_partials], np.ones((k - j, 1))
                )
                self._n_partials += 1

    @property
    def quantities(self) -> list[str]:
        return [self.sd, self.partial][: 1 + bool(self._n_partials)]

    @property
    def maps(self) -> dict[str, Matrix]:
        maps = {f"{self.prefix}.sd": self._sds.matrix(self.size, self._n_sds)}
        if self._n_partials:
            maps[f"{self.prefix}.partial"] = self._partials.matrix(self.size, self._n_partials)
            maps[f"{self.prefix}.earlier"] = self._earlier.matrix(self.size, self._n_partials)
        return maps

    def root(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """The root for each of the draws, which lie along the first axis."""
        maps, sd, partial = self.maps, draws[self.sd], draws.get(self.partial)
        return np.asarray(root_of(self.prefix, sd, partial, lambda name, x: x @ maps[name].T, np))

    def factors(self, root: np.ndarray) -> list[np.ndarray]:
        """Each matrix's L: (draws, size, size)."""
        return [root[:, entries] * (entries >= 0) for entries in self.entries]

    def correlations(self, root: np.ndarray) -> dict[str, np.ndarray]:
        """The draws of each correlation, by the names of its pair."""
        found = {}
        for names, factor in zip(self.names, self.factors(root), strict=True):
            rows = factor / np.linalg.norm(factor, axis=2, keepdims=True)
            for k in range(len(names)):
                for j in range(k):
                    found[f"{names[j]} ~ {names[k]}"] = (rows[:, j] * rows[:, k]).sum(axis=1)
        return found

    def variables_at(self, factor: np.ndarray) -> dict[str, np.ndarray]:
        """The standard deviations and partial correlations that give a single matrix this L."""
        left = np.sqrt(np.cumsum(factor[:, ::-1] ** 2, axis=1)[:, ::-1])
        below = np.tril_indices(len(factor), -1)
        return {self.sd: left[:, 0], self.partial: (1 + factor[below] / left[below]) / 2}
