"""States the model in PyMC."""

from collections.abc import Callable, Mapping
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayes_ms.backend.ops import IntegratedIntensity, SparseMatrix
from bayes_ms.backend.problem import LIKELIHOOD_ARRAYS, Problem
from bayes_ms.backend.transforms import Standardised
from bayes_ms.design.parameters import Structure, Variable

OBSERVED = "events"
_MOST_EVENTS = 1e15  # Poisson draws overflow beyond this, and wide priors can ask for more


class ModelBuilder:
    """Adds a structure's variables to the current PyMC model. `array` gives each input by name.

    With `for_sampler`, the model is for `density.py`, which applies the transforms itself. They
    can then read any scale, where PyMC shows a transform only its own variable's parameters.
    """

    def __init__(
        self,
        structure: Structure,
        array: Callable[[str], Any],
        dims: Mapping[str, str],
        *,
        for_sampler: bool,
    ) -> None:
        self.structure, self.array, self.dims, self.for_sampler = (
            structure,
            array,
            dims,
            for_sampler,
        )
        self.model = pm.modelcontext(None)
        self._variables = {variable.name: variable for variable in structure.variables}

    def build(self) -> None:
        for variable in self.structure.variables:
            self._add(variable)
        theta = pt.concatenate([self._quantity(name) for name in self.structure.theta])
        arrays = [self.array(name) for name in LIKELIHOOD_ARRAYS]
        total, slopes = IntegratedIntensity()(theta, *arrays)  # type: ignore[misc]
        events = self.array("events")
        # For a log rate, the slope of the integrated intensity is the expected count in its piece.
        expected = pt.minimum(slopes[: events.shape[0]], _MOST_EVENTS)
        pm.CustomDist(
            OBSERVED,
            expected,
            (self.array("event_sums") * theta).sum() - total,
            dist=lambda expected, log_likelihood, size: pm.Poisson.dist(expected),
            logp=lambda value, expected, log_likelihood: log_likelihood,
            signature="(n),()->(n)",
            dtype="int64",
            observed=events,
            dims=self.dims.get("log_baseline"),
        )

    def matrix(self, name: str) -> SparseMatrix:
        return SparseMatrix(self.array(f"{name}.entries"), self.array(f"{name}.data"))

    def _quantity(self, name: str) -> Any:
        if name not in self.model.named_vars:
            parts = next(q.parts for q in self.structure.quantities if q.name == name)
            values = [
                pt.log(self.model[p]) if self._variables[p].logged else self.model[p] for p in parts
            ]
            pm.Deterministic(
                name, self.matrix(name).dot(pt.concatenate(values)), dims=self.dims.get(name)
            )
        return self.model[name]

    def _input(self, variable: Variable, argument: str) -> Any:
        source = self._quantity(dict(variable.inputs)[argument])
        return self.matrix(f"{variable.name}.{argument}").dot(source)

    def _add(self, variable: Variable) -> None:
        arguments = {a: self.array(f"{variable.name}.{a}") for a in variable.arguments}
        arguments |= {a: self._input(variable, a) for a, _ in variable.inputs}
        if variable.kind == "horseshoe":
            unbounded = arguments["overall"] * arguments["local"]
            arguments = dict(sigma=unbounded / pt.sqrt(1 + pt.sqr(unbounded) / arguments["slab"]))
        if not (variable.is_bounded or self.for_sampler):
            arguments["default_transform"] = self.transform(variable)
        getattr(pm, variable.family)(variable.name, **arguments, dims=self.dims.get(variable.name))

    def transform(self, variable: Variable) -> Standardised:
        name, options = variable.name, dict[str, Any]()
        if not variable.inputs:
            options["prior"] = self.array(f"{name}.prior_mean"), self.array(f"{name}.prior_sd")
        if variable.kind == "walk":
            options["rotation"] = self.matrix(f"{name}.rotation")
            options["multiple"] = self.array(f"{name}.multiple")
        return Standardised(*self._evidence(variable), **options)

    def _evidence(self, variable: Variable) -> tuple[Any, Any]:
        """What the data say of a variable. For a mean, that is what its children pass up."""
        wholes = {q.name for q in self.structure.quantities if variable.name in q.parts}
        child = next(
            (v for v in self.structure.variables if dict(v.inputs).get("mu") in wholes), None
        )
        if child is None:
            return self.array(f"{variable.name}.precision"), self.array(f"{variable.name}.shift")
        precision, shift = self._evidence(child)
        if self.for_sampler:
            sigma = self._input(child, "sigma")
        else:
            sigma = self.array(f"{child.name}.typical_sigma")
        kept, children = (
            1 / (1 + precision * pt.sqr(sigma)),
            self.matrix(f"{variable.name}.children"),
        )
        return children.dot(kept * precision), children.dot(kept * shift)


def build_pymc_model(problem: Problem) -> pm.Model:
    """The model that users get, with labelled dimensions and its priors' values in plain sight."""
    parameters = problem.design.parameters

    def array(name: str) -> Any:
        # Numba would copy a constant as large as the data into the compiled code.
        if name in LIKELIHOOD_ARRAYS:
            return pytensor.shared(problem.arrays[name], borrow=True)
        return pt.constant(problem.arrays[name])

    dims, coords = parameters.dims_and_coords()
    with pm.Model(coords=coords, model=None) as model:
        ModelBuilder(parameters.structure, array, dims, for_sampler=False).build()
    return model
