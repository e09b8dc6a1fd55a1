"""Newton's method for a function whose maximum may be flat, or infinitely far away."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

MOST_STEPS = 200
GAIN_TOLERANCE = 1e-12  # in log-likelihood, still to be had
FLAT = 1e-9  # curvature, relative to a parameter's own, that is no curvature
VANISHED = 1e-8  # curvature, relative to that at the start, that marks a maximum at infinity
VANISHED_ON_RIDGE = 1e-6  # a curved ridge is flat only as exactly as its top was found

type ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]
type Information = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Maximum:
    """`undetermined` has a column for each direction that has no finite estimate, with
    parameters multiplied by `scale`; `rank` counts the directions in which the function curves."""

    point: np.ndarray
    value: float
    covariance: np.ndarray
    rank: int
    undetermined: np.ndarray
    scale: np.ndarray
    converged: bool

    def is_estimable(self, weights: np.ndarray) -> np.ndarray:
        """Whether each row of `weights`, times the point, has a finite and unique estimate."""
        scaled = weights / self.scale
        size = np.linalg.norm(scaled, axis=1)
        return np.asarray(np.linalg.norm(scaled @ self.undetermined, axis=1) <= 1e-4 * size)


def climb(
    function: ValueAndGradient,
    information: Information,
    start: np.ndarray,
    basis: np.ndarray | None = None,
    tolerance: float = GAIN_TOLERANCE,
) -> tuple[np.ndarray, float, np.ndarray, bool]:
    """The maximum along the columns of `basis`: point, value, curvature there, and success."""
    point = start
    value, gradient = function(point)
    for _ in range(MOST_STEPS):
        curvature = information(point)
        if basis is not None:
            curvature, gradient = basis.T @ curvature @ basis, basis.T @ gradient
        step = _newton_step(curvature, gradient)
        if gradient @ step < tolerance:
            return point, value, curvature, True
        direction = step if basis is None else basis @ step
        for halvings in range(60):
            candidate = point + direction / 2**halvings
            new_value, new_gradient = function(candidate)
            if np.isfinite(new_value) and new_value >= value - 1e-13 * (1 + abs(value)):
                break
        else:
            break
        point, value, gradient = candidate, new_value, new_gradient
    return point, value, curvature, False


def _newton_step(curvature: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    own = np.abs(np.diag(curvature)) + 1e-300
    try:
        # The ridge keeps the factorisation alive where curvature is vanishing.
        return np.asarray(
            linalg.cho_solve(linalg.cho_factor(curvature + np.diag(1e-13 * own)), gradient)
        )
    except linalg.LinAlgError:
        # Where the function curves upwards, the step must still go uphill.
        scale = np.sqrt(own)
        values, vectors = linalg.eigh(curvature / np.outer(scale, scale))
        sizes = np.abs(values) + max(-values[0], FLAT)
        return np.asarray(vectors @ (vectors.T @ (gradient / scale) / sizes) / scale)


def maximise(
    function: ValueAndGradient,
    information: Information,
    start: np.ndarray,
    bound: Information | None = None,
) -> Maximum:
    """Maximise, and find the directions in which there is no finite, unique maximum.

    A function that is not concave needs a `bound` on its information that is never indefinite.
    """
    initial = (bound or information)(start)
    scale = np.sqrt(np.where(np.diag(initial) > 0, np.diag(initial), 1.0))
    curvatures, directions = linalg.eigh(initial / np.outer(scale, scale))
    curved = curvatures > FLAT
    flat = directions[:, ~curved]
    basis = directions[:, curved] / np.sqrt(curvatures[curved]) / scale[:, None]
    point, value, curvature, converged = climb(function, information, start, basis)
    # A slope with no curvature goes on for ever.
    converged &= bool(np.all(np.abs(flat.T @ (function(point)[1] / scale)) < 1e-3))

    ratios, axes = linalg.eigh(curvature)
    finite = ratios > (VANISHED if bound is None else VANISHED_ON_RIDGE)
    root = basis @ axes[:, finite] / np.sqrt(ratios[finite])
    endless = scale[:, None] * (basis @ axes[:, ~finite])
    undetermined = linalg.qr(np.hstack([flat, endless]), mode="economic")[0]
    return Maximum(point, value, root @ root.T, int(curved.sum()), undetermined, scale, converged)
