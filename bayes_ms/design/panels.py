"""Collects the panels that the compiled kernels read; see `likelihood.PanelPart`."""

from typing import Any

import numpy as np

from bayes_ms import limits
from bayes_ms.design.curves import Curve
from bayes_ms.design.patterns import distinct_rows
from bayes_ms.numerics.kernels import FIRST_X
from bayes_ms.numerics.sparse import Band, Matrix, stacked, summed, widened


class Panels:
    def __init__(self, n_theta: int) -> None:
        self.n_theta = n_theta
        self._linear: list[Matrix] = []
        self._table: list[tuple[int, ...]] = []
        self._values, self._tags = [np.empty(0)], [np.empty(0, dtype=np.int64)]
        self._n_linear = self._n_values = self._n_tags = 0

    def __len__(self) -> int:
        return len(self._table)

    def linear(self, matrix: Matrix) -> int:
        """Make these functions of theta available to panels, and give the position of the first."""
        self._linear.append(widened(matrix, self.n_theta))
        self._n_linear += matrix.shape[0]
        return int(self._n_linear - matrix.shape[0])

    def tags(self, curve: Curve) -> np.ndarray | None:
        """For each pattern, the position of the sum of its offsets; None if there are none."""
        if not curve.offsets.size:
            return None
        numbers, first = distinct_rows(list(curve.offsets.T))
        band = Band(curve.offsets[first], np.ones(curve.offsets[first].shape))
        return self.linear(summed([band], len(first), self.n_theta)) + numbers

    def add(
        self,
        x: np.ndarray,
        first_x: int,
        tags: np.ndarray | None,
        columns: np.ndarray,
        first_own: int,
        n_own: int,
    ) -> None:
        first_tag = -1 if tags is None else self._n_tags
        self._table.append(
            (self._n_values, len(x), first_x, x.shape[1], first_own, n_own, first_tag)
        )
        self._values += [x.T.ravel(), columns.ravel()]
        self._n_values += x.size + columns.size
        if tags is not None:
            self._tags.append(tags)
            self._n_tags += len(tags)
        remedy = "Use fewer covariate columns, knots or effects that vary smoothly."
        limits.check_memory("The design", self._n_values, remedy)

    def fields(self, ahead: list[Matrix]) -> dict[str, Any]:
        """The fields of a `PanelPart`, whose linear map starts with the matrices `ahead`."""
        shift = sum(matrix.shape[0] for matrix in ahead)
        table = np.array(self._table, dtype=np.int64).reshape(-1, 7)
        table[:, FIRST_X] += shift
        ahead = [widened(matrix, self.n_theta) for matrix in ahead]
        return dict(
            linear=stacked(ahead + self._linear, self.n_theta),
            panels=table,
            values=np.concatenate(self._values),
            tags=np.concatenate(self._tags) + shift,
        )
