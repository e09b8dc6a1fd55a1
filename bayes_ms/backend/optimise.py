"""The likelihood as a function of the parameters that enter it, and its maximum."""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from bayes_ms.design.model_design import Design
from bayes_ms.numerics.newton import Maximum, maximise


class LinearModel:
    """Theta is `matrix @ point`, where the point joins the variables named in `slices`."""

    def __init__(self, design: Design) -> None:
        self.design, self.parameters, self.likelihood = design, design.parameters, design.likelihood
        structure, labels = self.parameters.structure, self.parameters.labels
        parts = [part for name in structure.theta for part in self.parameters.parts(name)]
        ends = np.cumsum([0, *(len(labels[part]) for part in parts)]).tolist()
        self.slices = {part: slice(ends[i], ends[i + 1]) for i, part in enumerate(parts)}
        blocks = [self.parameters.maps[name] for name in structure.theta]
        self.matrix = sparse.csr_array(sparse.block_diag(blocks))

    def positions(self, *kinds: str) -> np.ndarray:
        """Where the variables of these kinds lie in the point."""
        kind = {variable.name: variable.kind for variable in self.parameters.structure.variables}
        sizes = [own.stop - own.start for own in self.slices.values()]
        return np.flatnonzero(np.repeat([kind[name] in kinds for name in self.slices], sizes))

    @cached_property
    def start(self) -> np.ndarray:
        """The point with no covariate effects that is nearest to the crude rates."""
        pieces = self.design.pieces
        seen = np.flatnonzero(pieces["exposure"] > 0)
        events = pieces["events"].to_numpy()[seen] + 0.5
        crude = np.log(events / pieces["exposure"].to_numpy()[seen])
        weights = sparse.diags_array(np.sqrt(events))
        return np.asarray(lsqr(weights @ self.matrix[seen], weights @ crude)[0])

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.likelihood.value_and_gradient(self.matrix @ point)
        return value, self.matrix.T @ gradient

    def information(self, point: np.ndarray) -> np.ndarray:
        by_theta = self.likelihood.information(self.matrix @ point)
        return np.asarray((self.matrix.T @ by_theta @ self.matrix).toarray())

    def maximum(self, free: np.ndarray | None = None, held_at: np.ndarray | None = None) -> Maximum:
        """The maximum of the likelihood over the `free` positions, with the rest held."""
        free = np.arange(self.matrix.shape[1]) if free is None else free
        point = np.array(self.start if held_at is None else held_at)

        def function(values: np.ndarray) -> tuple[float, np.ndarray]:
            point[free] = values
            value, gradient = self.value_and_gradient(point)
            return value, gradient[free]

        def information(values: np.ndarray) -> np.ndarray:
            point[free] = values
            return self.information(point)[np.ix_(free, free)]

        return maximise(function, information, point[free])
