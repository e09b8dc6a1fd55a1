"""The change of variable that removes the funnel between a parameter and its prior's scale."""

from typing import Any

import pytensor.tensor as pt
from pymc.logprob.transforms import Transform

from bayes_ms.backend.ops import SparseMatrix, UnitLowerSolve
from bayes_ms.design.covariances import Dot


class Standardised(Transform):
    """Measures a variable from its approximate posterior mean, in posterior standard deviations.

    The likelihood is approximated by exp(shift * x - precision * x^2 / 2), and combined with the
    variable's own normal prior, or with `prior` (mean, sd) in its place. The map is exact however
    poor the approximation; a good one leaves the sampler a standard normal at every prior scale.

    With a `rotation`, the approximation is of w, where x = multiple * (rotation @ w).
    """

    name = "standardised"
    ndim_supp = 1

    def __init__(
        self,
        precision: Any,
        shift: Any,
        prior: tuple[Any, Any] | None = None,
        rotation: SparseMatrix | None = None,
        multiple: Any = 1,
    ) -> None:
        self.precision, self.shift, self.prior = precision, shift, prior
        self.rotation, self.multiple = rotation, multiple

    def _mean_and_sd(self, inputs: tuple[Any, ...]) -> tuple[Any, Any]:
        mu, sigma = self.prior or inputs[-2:]
        prior_precision = pt.sqr(self.multiple / sigma)
        variance = 1 / (self.precision + prior_precision)
        return variance * (self.shift + prior_precision * mu), pt.sqrt(variance)

    def backward(self, value: Any, *inputs: Any) -> Any:
        mean, sd = self._mean_and_sd(inputs)
        w = mean + sd * value
        return w if self.rotation is None else self.multiple * self.rotation.dot(w)

    def forward(self, value: Any, *inputs: Any) -> Any:
        mean, sd = self._mean_and_sd(inputs)
        if self.rotation is not None:
            value = self.rotation.dot(value / self.multiple, transposed=True)
        return (value - mean) / sd

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        log_slopes = pt.log(self.multiple * self._mean_and_sd(inputs)[1])
        return pt.broadcast_to(log_slopes, value.shape).sum(axis=-1)


class StandardisedFrailties(Standardised):
    """The same for z, where the approximation is of the frailties L @ z.

    Within a cluster, each z is standardised given those before it. `below` has the rows and
    columns of L's entries below the diagonal, if there are any.
    """

    def __init__(self, precision: Any, shift: Any, root: Any, dot: Dot, below: Any | None) -> None:
        diagonal = dot("frailty.diagonal", root)
        super().__init__(precision * pt.sqr(diagonal), shift * diagonal, prior=(0, 1))
        self.below = below
        if below is not None:
            pull = precision * diagonal / (1 + self.precision)
            self.coupling = dot("frailty.below.row", pull) * dot("frailty.below.root", root)

    def backward(self, value: Any, *inputs: Any) -> Any:
        alone = super().backward(value, *inputs)
        return alone if self.below is None else UnitLowerSolve()(alone, self.coupling, self.below)
