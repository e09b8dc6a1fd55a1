"""What the tables of every result are made from."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from bayes_ms.design.fitted import FittedIntensities, Jumps
from bayes_ms.design.layout import Layout
from bayes_ms.display import number
from bayes_ms.errors import ModelError
from bayes_ms.results.values import Values

if TYPE_CHECKING:
    from bayes_ms.backend.optimise import LinearModel
    from bayes_ms.model import Model

CURVE_POINTS = 101


class Result:
    model: "Model"

    @property
    def _theta(self) -> Values:
        """The baselines' weights and the coefficients."""
        raise NotImplementedError

    def _intensities(self) -> FittedIntensities:
        raise NotImplementedError

    @property
    def _layout(self) -> Layout:
        return self.model.design.layout

    @cached_property
    def _linear(self) -> "LinearModel":
        """The likelihood, at the fineness of quadrature that was fitted."""
        return self.model._problem.linear

    def _fitted(
        self, theta: np.ndarray, shape: tuple[int, ...], seed: int | None, **more: Any
    ) -> FittedIntensities:
        """The intensities under rows of theta."""
        data, linear, draws, jumps = self.model.data, self._linear, np.arange(len(theta)), None
        if cox := linear.assembly.cox:

            def sizes(key: tuple[int, int], chosen: np.ndarray) -> np.ndarray:
                seeds = None if seed is None else np.c_[np.full(len(chosen), seed), chosen]
                return np.asarray(cox.jumps(key, theta[chosen], seeds))

            jumps = Jumps(cox.instants, sizes)
        return FittedIntensities(
            self._layout,
            data.unit,
            data.clock_definitions,
            (float(data.rows["start"].min()), float(data.rows["stop"].max())),
            shape,
            draws,
            theta[:, : self._layout.n_theta],
            jumps=jumps,
            refinement=linear.refinement,
            **more,
        )


def checked_times(
    times: ArrayLike, clock: str, span: tuple[float, float] | None, extrapolate: bool
) -> np.ndarray:
    readings = np.atleast_1d(np.asarray(times, dtype=float))
    if readings.ndim != 1 or not len(readings) or not np.isfinite(readings).all():
        raise ModelError(f"Readings of the clock {clock!r} must be finite numbers, not {times!r}.")
    if span and not extrapolate:
        slack = 1e-9 * (span[1] - span[0])
        if len(beyond := readings[(readings < span[0] - slack) | (readings > span[1] + slack)]):
            raise ModelError(
                f"The data cover the clock {clock!r} from {number(span[0])} to {number(span[1])}, "
                f"but {number(beyond[0])} was asked for. Pass extrapolate=True to go beyond them."
            )
    return readings
