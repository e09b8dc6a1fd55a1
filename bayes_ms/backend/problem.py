"""Everything that the log density reads, as named arrays."""

from functools import cached_property

import numpy as np

from bayes_ms.backend.geometry import Geometry, Peak, sampler_order
from bayes_ms.backend.optimise import LinearModel, refined
from bayes_ms.design.model_design import Design
from bayes_ms.errors import ModelError
from bayes_ms.numerics.sparse import pack, widened

QUADRATURE_TOLERANCE = 1e-2  # in standard deviations, and so below Monte Carlo error
LIKELIHOOD = "likelihood"  # the prefix of the arrays of its parts


class Problem:
    def __init__(self, design: Design) -> None:
        if not design.parameters.structure.variables:
            raise ModelError(
                "A Cox baseline with no effects leaves nothing to sample. Add an effect, or use "
                "mle() or a Piecewise baseline."
            )
        self.design = design

        def solve(model: LinearModel) -> tuple[np.ndarray, Peak]:
            peak = Peak.of(model)
            return peak.mode, peak

        self.linear, self.peak = refined(design, solve, QUADRATURE_TOLERANCE)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.of(self.linear, self.peak)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The length of each variable, in the order of the sampler's vector."""
        parameters = self.design.parameters
        variables = sampler_order(parameters.structure.variables)
        return {variable.name: len(parameters.labels[variable.name]) for variable in variables}

    @property
    def work(self) -> float:
        """A draw's cost: the numbers that a gradient reads, times how its steps grow in number."""
        parts = self.linear.likelihood.parts.values()
        read = sum(array.size for part in parts for array in part.arrays.values())
        return float(read * sum(self.sizes.values()) ** 0.25)

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        design, likelihood = self.design, self.linear.likelihood
        parameters, layout = design.parameters, design.layout
        arrays = parameters.arguments | self.geometry.arrays
        levels = {"levels": widened(layout.levels, design.n_theta)}
        for name, matrix in (parameters.maps | self.geometry.maps | levels).items():
            arrays[f"{name}.entries"], arrays[f"{name}.data"] = pack(matrix)
        for part in likelihood.parts.values():
            for i, (name, array) in enumerate(part.arrays.items()):
                arrays[f"{LIKELIHOOD}.{part.name}.{i:02}.{name}"] = array
        arrays["event_sums"] = likelihood.event_sums
        events = np.bincount(
            self.linear.assembly.event_transitions, minlength=len(layout.transitions)
        )
        arrays["events"] = events.astype(np.int64)
        arrays["cox_events"] = events * np.array([float(bool(t.cox)) for t in layout.transitions])
        arrays |= {f"{name}.like": np.zeros(size) for name, size in self.sizes.items()}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}
