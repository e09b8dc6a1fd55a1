"""States the model in PyMC."""

from collections.abc import Mapping
from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt

from bayes_ms.backend.ops import PARTS, LikelihoodPart, SparseMatrix, joined
from bayes_ms.backend.problem import LIKELIHOOD, Problem
from bayes_ms.backend.transforms import Standardised, StandardisedFrailties
from bayes_ms.design import markers
from bayes_ms.design.covariances import root_of
from bayes_ms.design.frailties import STANDARD, frailties_of
from bayes_ms.design.model_design import OBSERVED
from bayes_ms.design.parameters import Structure, Variable

_MOST_EVENTS = 1e15  # Poisson draws overflow beyond this, and wide priors can ask for more


class ModelBuilder:
    """Adds a structure's variables to the current PyMC model. `arrays` has its inputs.

    With `for_sampler`, the model is for `density.py`, which applies the transforms itself. They
    can then read any scale, where PyMC shows a transform only its own variable's parameters.
    """

    def __init__(
        self,
        structure: Structure,
        arrays: Mapping[str, Any],
        dims: Mapping[str, str],
        *,
        for_sampler: bool,
    ) -> None:
        self.structure, self.arrays, self.dims = structure, arrays, dims
        self.for_sampler = for_sampler
        self.model = pm.modelcontext(None)
        self._variables = {variable.name: variable for variable in structure.variables}

    def build(self) -> None:
        for variable in self.structure.variables:
            self._add(variable)
        theta_parts = [self._quantity(name) for name in self.structure.theta]
        if STANDARD in self._variables:
            frailties = frailties_of(self._root("frailty"), self.model[STANDARD], self.dot)
            theta_parts.append(
                pm.Deterministic("frailty", frailties, dims=self.dims.get("frailty"))
            )
        if markers.STANDARD in self._variables:
            scales = self._quantity(markers.SIGMA), self._root("marker")
            theta_parts += [*scales, self.model[markers.STANDARD]]
        theta = self._joined(theta_parts)
        log_likelihood, expected = (
            (self.arrays["event_sums"] * theta).sum(),
            self.arrays["cox_events"],
        )
        for part in PARTS:
            if names := sorted(n for n in self.arrays if n.startswith(f"{LIKELIHOOD}.{part}.")):
                inputs = [self.arrays[n] for n in [f"{part}.address"] * self.for_sampler + names]
                value, slopes = LikelihoodPart(part, self.for_sampler)(theta, *inputs)
                log_likelihood -= value
                if part in ("exposure", "joint"):
                    # Its slope in a whole log baseline is that transition's expected count.
                    expected += self.dot("levels", slopes)
        pm.CustomDist(
            OBSERVED,
            pt.clip(expected, 0, _MOST_EVENTS),
            log_likelihood,
            dist=lambda expected, log_likelihood, size: pm.Poisson.dist(expected),
            logp=lambda value, expected, log_likelihood: log_likelihood,
            signature="(n),()->(n)",
            dtype="int64",
            observed=self.arrays["events"],
            dims=self.dims.get(OBSERVED),
        )

    def matrix(self, name: str) -> SparseMatrix:
        return SparseMatrix(self.arrays[f"{name}.entries"], self.arrays[f"{name}.data"])

    def dot(self, name: str, x: Any) -> Any:
        return self.matrix(name).dot(x)

    def _joined(self, vectors: list[Any]) -> Any:
        return joined(vectors) if self.for_sampler else pt.concatenate(vectors)

    def _root(self, prefix: str) -> Any:
        sd, partial = f"{prefix}_sd", f"{prefix}_partial"
        correlations = self._quantity(partial) if partial in self._variables else None
        return root_of(prefix, self._quantity(sd), correlations, self.dot, pt)

    def _quantity(self, name: str) -> Any:
        if name not in self.model.named_vars:
            parts = next(q.parts for q in self.structure.quantities if q.name == name)
            values = [
                pt.log(self.model[p]) if self._variables[p].logged else self.model[p] for p in parts
            ]
            pm.Deterministic(
                name, self.matrix(name).dot(self._joined(values)), dims=self.dims.get(name)
            )
        return self.model[name]

    def input(self, variable: Variable, argument: str) -> Any:
        source = self._quantity(dict(variable.inputs)[argument])
        return self.matrix(f"{variable.name}.{argument}").dot(source)

    def _add(self, variable: Variable) -> None:
        options: dict[str, Any] = dict(dims=self.dims.get(variable.name))
        arguments = {a: self.arrays[f"{variable.name}.{a}"] for a in variable.arguments}
        arguments |= {a: self.input(variable, a) for a, _ in variable.inputs}
        if variable.kind in ("frailty", "random"):
            options["shape"] = self.arrays[f"{variable.name}.like"].shape
        elif not (variable.is_bounded or self.for_sampler):
            options["default_transform"] = self.transform(variable)
        if variable.kind == "horseshoe":
            unbounded = arguments["overall"] * arguments["local"]
            arguments = dict(sigma=unbounded / pt.sqrt(1 + pt.sqr(unbounded) / arguments["slab"]))
        getattr(pm, variable.family)(variable.name, **arguments, **options)

    def transform(self, variable: Variable) -> Standardised:
        name, options = variable.name, dict[str, Any]()
        if variable.kind == "frailty":
            below = self.arrays.get("frailty.below")
            return StandardisedFrailties(
                *self._evidence(variable), self._root("frailty"), self.dot, below
            )
        if not variable.inputs:
            options["prior"] = self.arrays[f"{name}.prior_mean"], self.arrays[f"{name}.prior_sd"]
        if variable.kind == "walk":
            options["rotation"] = self.matrix(f"{name}.rotation")
            options["multiple"] = self.arrays[f"{name}.multiple"]
        return Standardised(*self._evidence(variable), **options)

    def _evidence(self, variable: Variable) -> tuple[Any, Any]:
        """What the data say of a variable. For a mean, that is what its children pass up."""
        wholes = {q.name for q in self.structure.quantities if variable.name in q.parts}
        child = next(
            (v for v in self.structure.variables if dict(v.inputs).get("mu") in wholes), None
        )
        if child is None:
            return self.arrays[f"{variable.name}.precision"], self.arrays[f"{variable.name}.shift"]
        precision, shift = self._evidence(child)
        if self.for_sampler:
            sigma = self.input(child, "sigma")
        else:
            sigma = self.arrays[f"{child.name}.typical_sigma"]
        kept, children = (
            1 / (1 + precision * pt.sqr(sigma)),
            self.matrix(f"{variable.name}.children"),
        )
        return children.dot(kept * precision), children.dot(kept * shift)


def build_pymc_model(problem: Problem) -> pm.Model:
    """The model that users get, with labelled dimensions and its priors' values in plain sight."""
    parameters = problem.design.parameters

    arrays = {
        # Numba would copy a constant as large as the data into the compiled code.
        name: pytensor.shared(array, borrow=True)
        if name.startswith(LIKELIHOOD)
        else pt.constant(array)
        for name, array in problem.arrays.items()
    }
    dims, coords = problem.design.dims_and_coords()
    with pm.Model(coords=coords, model=None) as model:
        ModelBuilder(parameters.structure, arrays, dims, for_sampler=False).build()
    return model
