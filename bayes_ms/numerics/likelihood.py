"""The log-likelihood: the sum over events of log intensity, less integrated intensity."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from bayes_ms.numerics import kernels
from bayes_ms.numerics.kernels import FIRST_OWN, FIRST_X, N_OWN, N_ROWS, N_X, OFFSET
from bayes_ms.numerics.sparse import Entries, Matrix, pack, selection


@dataclass(frozen=True, eq=False)
class Part:
    """A function of `linear @ theta` that is subtracted from the linear event terms."""

    name: ClassVar[str]
    kernel: ClassVar[Callable[..., tuple[float, np.ndarray]]]
    concave: ClassVar[bool] = True

    linear: Matrix

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The arguments of the kernel that follow theta: the fields, in order."""
        arrays = {}
        for name in self.__match_args__:
            if sparse.issparse(value := getattr(self, name)):
                arrays[f"{name}.entries"], arrays[f"{name}.data"] = pack(value)
            elif isinstance(value, tuple):
                arrays |= value._asdict()  # type: ignore[attr-defined]
            else:
                arrays[name] = value
        return arrays

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        return type(self).kernel(np.ascontiguousarray(theta), *self.arrays.values())

    def information(self, theta: np.ndarray, *, bound: bool = False) -> Matrix:
        """Its second derivatives. The `bound` leaves out what could make them indefinite."""
        if bound and not self.concave:
            return sparse.csr_array((len(theta), len(theta)))
        return self.linear.T @ self.curvature(self.linear @ theta) @ self.linear

    def curvature(self, linear: np.ndarray) -> Matrix:
        """Second derivatives in `linear @ theta`, with every tag's value taken as 0."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class PanelPart(Part):
    """A panel is a set of rows that share coefficients, stored column by column in `values`.

    Its covariates x come first. A row's relative risk is exp(x @ coefficients + offset), where
    the coefficients are a run of `linear @ theta` and the row's entry in `tags`, if the panel has
    any, says where in it the offset is. The columns of `panels` are named in `kernels`.
    """

    panels: np.ndarray
    values: np.ndarray
    tags: np.ndarray

    def _columns(self, panel: np.ndarray, n_more: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions of a panel's coefficients, its covariates, and the columns after them."""
        size = panel[N_ROWS] * (panel[N_X] + n_more)
        columns = self.values[panel[OFFSET] : panel[OFFSET] + size].reshape(-1, panel[N_ROWS])
        return panel[FIRST_X] + np.arange(panel[N_X]), columns[: panel[N_X]], columns[panel[N_X] :]


@dataclass(frozen=True, eq=False)
class Exposure(PanelPart):
    """The integrated intensity: over rows, relative risk * (exposures @ the panel's own rates).

    `linear @ theta` starts with the log baseline at each node of the quadrature, and `mixing`
    turns the nodes' rates into the panels' rates.
    """

    name = "exposure"
    kernel = kernels.integrated_intensity

    mixing: Matrix

    def curvature(self, linear: np.ndarray) -> Matrix:
        (n_rates, n_nodes), size = self.mixing.shape, len(linear)
        node_rates = np.exp(linear[:n_nodes])
        rates, by_rate = self.mixing @ node_rates, np.zeros(n_rates)
        squares, products = Entries(), Entries()
        for panel in self.panels:
            own_x, x, exposure = self._columns(panel, panel[N_OWN])
            own_rates = panel[FIRST_OWN] + np.arange(panel[N_OWN])
            weighted = exposure * np.exp(np.minimum(linear[own_x] @ x, 700))
            by_rate[own_rates] = weighted.sum(axis=1)
            squares.add(own_x, own_x, (x * (rates[own_rates] @ weighted)) @ x.T)
            products.add(own_rates, own_x, weighted @ x.T)
        rate_slopes = self.mixing @ sparse.diags_array(node_rates, shape=(n_nodes, size))
        cross = rate_slopes.T @ products.matrix(n_rates, size)
        nodes = sparse.diags_array(rate_slopes.T @ by_rate)
        return squares.matrix(size, size) + cross + cross.T + nodes


@dataclass(frozen=True, eq=False)
class SummedRates(Part):
    """The event terms of additive baselines, negated: `mixing` adds up rates at `counts` events."""

    name = "sums"
    kernel = kernels.minus_log_sums
    concave = False

    mixing: Matrix
    counts: np.ndarray

    def log_rates(self, theta: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(self.mixing @ np.exp(self.linear @ theta)))

    def curvature(self, linear: np.ndarray) -> Matrix:
        rates = np.exp(linear)
        shares = self.mixing.multiply(rates).multiply(1 / (self.mixing @ rates)[:, None])
        squares = shares.T @ shares.multiply(self.counts[:, None])
        return squares - sparse.diags_array(shares.T @ self.counts)


@dataclass(frozen=True, eq=False)
class RiskSets(PanelPart):
    """The log divisors of the Cox partial likelihood. A panel is one transition in one stratum.

    Four columns follow the covariates: how many rows each stands for; the first of the panel's
    own instants at which it is at risk, and one past the last; and 1 if Efron's rule applies to
    it, as a row that ends in an event. `counts` has the number of events at each instant.
    """

    name = "risk_sets"
    kernel = kernels.log_risk_sums

    counts: np.ndarray

    def ties(self, panel: int) -> np.ndarray:
        first, n = self.panels[panel, [FIRST_OWN, N_OWN]]
        return self.counts[first : first + n]

    def divisors(self, thetas: np.ndarray, panel: int) -> Iterator[np.ndarray]:
        """For each theta, the summed risk that each event of a panel, in order, is divided by."""
        for linear in np.ascontiguousarray(thetas @ self.linear.T):
            yield self._pass(linear, self.panels[panel])[2]

    def _pass(self, linear: np.ndarray, panel: np.ndarray) -> tuple[np.ndarray, ...]:
        return kernels.risk_set_pass(linear, panel, self.values, self.tags, self.counts)

    def curvature(self, linear: np.ndarray) -> Matrix:
        squares = Entries()
        for p, panel in enumerate(self.panels):
            own_x, x, (_, first, last, tied) = self._columns(panel, 4)
            risk, expected, divisors = self._pass(linear, panel)
            ties = self.ties(p)
            ends, begins = (selection(at, len(ties) + 1, risk).T for at in (last, first))
            at_risk = np.cumsum(((ends - begins) @ x.T)[::-1], axis=0)[::-1]
            instant = np.repeat(np.arange(len(ties)), ties)
            gone = (np.arange(len(instant)) - (np.cumsum(ties) - ties)[instant]) / ties[instant]
            sums = at_risk[instant + 1] - gone[:, None] * (ends @ (x * tied).T)[instant + 1]
            means = sums / divisors[:, None]
            whole = (x * expected) @ x.T
            within = whole - means.T @ means
            # What is left of a column that never varies within a risk set is rounding error.
            varies = np.diag(within) > 1e-11 * np.diag(whole)
            squares.add(own_x, own_x, within * np.outer(varies, varies))
        return squares.matrix(len(linear), len(linear))


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The log-likelihood of theta: `event_sums @ theta`, less each of the parts."""

    event_sums: np.ndarray
    parts: dict[str, Part]

    @property
    def concave(self) -> bool:
        return all(part.concave for part in self.parts.values())

    def value_and_gradient(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = float(self.event_sums @ theta), self.event_sums
        for part in self.parts.values():
            less, slopes = part.value_and_gradient(theta)
            value, gradient = value - less, gradient - slopes
        return value, gradient

    def information(self, theta: np.ndarray, *, bound: bool = False) -> Matrix:
        """Minus the second derivatives; see `Part.information`."""
        parts = (part.information(theta, bound=bound) for part in self.parts.values())
        return sum(parts, start=sparse.csr_array((len(theta), len(theta))))
