"""Everything that the log density reads, as named arrays."""

from functools import cached_property

import numpy as np

from bayes_ms.backend.geometry import Geometry, sampler_order
from bayes_ms.backend.optimise import LinearModel
from bayes_ms.design.model_design import Design
from bayes_ms.numerics.sparse import pack

LIKELIHOOD_ARRAYS = (
    "linear.entries",
    "linear.data",
    "mixing.entries",
    "mixing.data",
    "panels",
    "values",
)


class Problem:
    def __init__(self, design: Design) -> None:
        self.design, self.linear = design, LinearModel(design)

    @cached_property
    def geometry(self) -> Geometry:
        return Geometry.of(self.linear)

    @cached_property
    def sizes(self) -> dict[str, int]:
        """The length of each variable, in the order of the sampler's vector."""
        parameters = self.design.parameters
        variables = sampler_order(parameters.structure.variables)
        return {variable.name: len(parameters.labels[variable.name]) for variable in variables}

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        parameters, likelihood = self.design.parameters, self.design.likelihood
        arrays = parameters.arguments | self.geometry.arrays
        for name, matrix in (parameters.maps | self.geometry.maps).items():
            arrays[f"{name}.entries"], arrays[f"{name}.data"] = pack(matrix)
        arrays |= dict(zip(LIKELIHOOD_ARRAYS, likelihood.arrays, strict=True))
        arrays["event_sums"] = likelihood.event_sums
        arrays["events"] = self.design.pieces["events"].to_numpy(np.int64)
        sizes = np.array(list(self.sizes.values()), dtype=np.int64)
        n_plain = sum(variable.kind == "plain" for variable in parameters.structure.variables)
        arrays["plain.sizes"] = sizes[:n_plain]
        arrays["sampler.sizes"] = np.r_[sizes[:n_plain].sum(), sizes[n_plain:]]
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}
