"""The likelihood as a function of the parameters that enter it, and its maximum."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from bayes_ms.design.model_design import Design
from bayes_ms.errors import ModelError
from bayes_ms.numerics.newton import Maximum, maximise

REFINEMENTS = (1, 2, 4, 8, 16)
ACCEPTABLE = 1e-2  # an error that the finest quadrature may leave


class LinearModel:
    """Theta is `matrix @ point + held`, where the point joins the variables named in `slices`.

    What follows the layout's theta is `held`: frailties and markers' z at zero, and markers'
    scales at rough estimates. `refinement` is that of the quadrature.
    """

    def __init__(self, design: Design, refinement: int = 1) -> None:
        self.design, self.parameters, self.refinement = design, design.parameters, refinement
        self.assembly = design.assemble(refinement)
        self.likelihood = self.assembly.likelihood
        structure, labels = self.parameters.structure, self.parameters.labels
        parts = [part for name in structure.theta for part in self.parameters.parts(name)]
        ends = np.cumsum([0, *(len(labels[part]) for part in parts)]).tolist()
        self.slices = {part: slice(ends[i], ends[i + 1]) for i, part in enumerate(parts)}
        blocks = [self.parameters.maps[name] for name in structure.theta]
        n_held = design.n_theta - design.layout.n_theta
        self.matrix = sparse.csr_array(sparse.block_diag([*blocks, sparse.csr_array((n_held, 0))]))
        self.held = np.zeros(design.n_theta)
        if design.layout.markers:
            scales = design.markers.rough_estimates[1]
            self.held[design.layout.n_theta :][: len(scales)] = scales

    def positions(self, *kinds: str) -> np.ndarray:
        """Where the variables of these kinds lie in the point."""
        kind = {variable.name: variable.kind for variable in self.parameters.structure.variables}
        sizes = [own.stop - own.start for own in self.slices.values()]
        return np.flatnonzero(np.repeat([kind[name] in kinds for name in self.slices], sizes))

    @cached_property
    def baseline_exposure(self) -> np.ndarray:
        """Each of the baselines' basis functions, integrated over the time at risk."""
        parts = [
            part for name, part in self.likelihood.parts.items() if name in ("exposure", "joint")
        ]
        return sum((part.value_and_gradient(self.held)[1] for part in parts), start=0 * self.held)

    @cached_property
    def start(self) -> np.ndarray:
        """The point with no covariate effects that is nearest to the crude rates."""
        layout = self.design.layout
        levels = np.flatnonzero(layout.levels.any(axis=0))
        seen = levels[self.baseline_exposure[levels] > 0]
        point = np.zeros(self.matrix.shape[1])
        if len(seen):
            events = self.assembly.baseline_events[seen] + 0.5
            crude = np.log(events / self.baseline_exposure[seen])
            weights = sparse.diags_array(np.sqrt(events))
            point += lsqr(weights @ self.matrix[seen], weights @ crude)[0]
        if layout.markers:
            fixed = self.matrix[layout.markers.first : layout.n_theta]
            point += fixed.T @ self.design.markers.rough_estimates[0]
        return point

    def value_and_gradient(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self.likelihood.value_and_gradient(self.matrix @ point + self.held)
        return value, self.matrix.T @ gradient

    def information(self, point: np.ndarray, *, bound: bool = False) -> np.ndarray:
        by_theta = self.likelihood.information(self.matrix @ point + self.held, bound=bound)
        return np.asarray((self.matrix.T @ by_theta @ self.matrix).toarray())

    def maximum(self, free: np.ndarray | None = None, held_at: np.ndarray | None = None) -> Maximum:
        """The maximum of the likelihood over the `free` positions, with the rest held."""
        free = np.arange(self.matrix.shape[1]) if free is None else free
        point = np.array(self.start if held_at is None else held_at)

        def function(values: np.ndarray) -> tuple[float, np.ndarray]:
            point[free] = values
            value, gradient = self.value_and_gradient(point)
            return value, gradient[free]

        def information(values: np.ndarray, bound: bool = False) -> np.ndarray:
            point[free] = values
            return self.information(point, bound=bound)[np.ix_(free, free)]

        bound = None if self.likelihood.concave else lambda values: information(values, True)
        return maximise(function, information, point[free], bound)


def refined[T](
    design: Design, solve: Callable[[LinearModel], tuple[np.ndarray, T]], tolerance: float
) -> tuple[LinearModel, T]:
    """Solve with the coarsest quadrature that halving its cells leaves as it is, at the solution.

    The error is in log-likelihood, or in standard errors of the solution if that is more.
    """
    model = LinearModel(design)
    transitions = [own for own in design.layout.transitions if not own.cox]
    stepwise = all(own.is_stepwise(clock) for own in transitions for clock in own.shapes)
    if stepwise and not design.layout.markers:
        return model, solve(model)[1]
    for refinement in REFINEMENTS[1:]:
        point, solution = solve(model)
        finer = LinearModel(design, refinement)
        (value, slopes), (better, better_slopes) = (
            m.value_and_gradient(point) for m in (model, finer)
        )
        stiffness = np.sqrt(1 + np.abs(np.diag(finer.information(point, bound=True))))
        error = max(abs(better - value), np.max(np.abs(better_slopes - slopes) / stiffness))
        if error < (tolerance if refinement < REFINEMENTS[-1] else max(tolerance, ACCEPTABLE)):
            return model, solution
        model = finer
    raise ModelError(
        "A time function is too steep to integrate accurately, as when few events support a part "
        "of it. Use fewer knots, keep its smoothing with fit(), or use Piecewise."
    )
