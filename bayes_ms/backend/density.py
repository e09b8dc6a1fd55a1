"""The PyMC model's log density and gradient, in the sampler's coordinates, as a Numba function."""

from typing import Any

import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.compile.mode import get_mode
from pytensor.graph import graph_replace, rewrite_graph
from pytensor.graph.traversal import ancestors

from bayes_ms.backend.compiled import ArrayTypes
from bayes_ms.backend.geometry import sampler_order
from bayes_ms.backend.ops import Eliminate, UnitLowerSolve, cut, joined
from bayes_ms.backend.pooling import pooled_names
from bayes_ms.backend.pymc_model import ModelBuilder
from bayes_ms.design.parameters import Structure


def density_function(structure: Structure, types: ArrayTypes) -> tuple[Any, list[int]]:
    """A function of x and some arrays, and the positions of those arrays among `types`.

    It returns the log density, its gradient, and the variables as the model states them.
    """
    # With fastmath, code that is freshly compiled rounds differently from its copy on disk, and a
    # seed would not give the same draws twice.
    with pytensor.config.change_flags(floatX="float64", numba__cache=False, numba__fastmath=False):
        arrays = {name: pt.tensor(dtype=dtype, shape=(None,) * ndim) for name, dtype, ndim in types}
        x, outputs = _density_graph(structure, arrays)
        needed = set(ancestors(outputs))
        used = [i for i, array in enumerate(arrays.values()) if array in needed]
        inputs = [array for array in arrays.values() if array in needed]
        mode = get_mode("NUMBA").including("local_remove_all_assert")
        function = pytensor.function([x, *inputs], outputs, mode=mode)
    return function.vm.jit_fn.py_func, used


def _density_graph(structure: Structure, arrays: dict[str, Any]) -> tuple[Any, list[Any]]:
    with pm.Model(model=None, check_bounds=False) as model:
        builder = ModelBuilder(structure, arrays, {}, for_sampler=True)
        builder.build()
    variables = {variable.name: variable for variable in sampler_order(structure.variables)}
    parts = {quantity.name: quantity.parts for quantity in structure.quantities}
    linear = [part for name in structure.theta for part in parts[name]]
    linear += ["frailty"] * ("frailty" in model.named_vars)
    plain = [name for name in variables if variables[name].kind == "plain"]
    others = [name for name in variables if name not in plain]
    replacements: dict[Any, Any] = {}

    def in_sampler_terms(graphs: list[Any]) -> list[Any]:
        return graph_replace(model.replace_rvs_by_values(graphs), replacements, strict=False)

    x = pt.dvector("x")
    z, *rest = cut(x, [arrays["plain.offset"], *(arrays[f"{name}.like"] for name in others)])
    jacobians = []
    coordinates = dict(zip(others, rest, strict=True))
    pooled = pooled_names(structure) if "pooled.updates" in arrays else []
    for name, value in coordinates.items():
        if name in pooled:
            continue
        if not variables[name].is_bounded and variables[name].kind != "random":
            transform, inputs = builder.transform(variables[name]), model[name].owner.inputs
            value, jacobian = in_sampler_terms(
                [transform.backward(value, *inputs), transform.log_jac_det(value, *inputs)]
            )
            jacobians.append(jacobian)
        replacements[model.rvs_to_values[model[name]]] = value
    if pooled:
        spreads = [builder.input(variables[name], "sigma") for name in pooled[:2]]
        standard = [coordinates[name] for name in pooled]
        jacobian, *values = in_sampler_terms(_pooled(builder, spreads, standard))
        jacobians.append(jacobian)
        replacements |= {
            model.rvs_to_values[model[n]]: v for n, v in zip(pooled, values, strict=True)
        }
    if plain:
        # Plain parameters move with the others. The map is triangular with a fixed diagonal, so
        # its Jacobian is a constant.
        given = [model[name] for name in linear if name not in plain]
        (moved,) = in_sampler_terms([builder.matrix("plain.map").dot(joined([z, *given]))])
        values = cut(arrays["plain.offset"] + moved, [arrays[f"{name}.like"] for name in plain])
        replacements |= {
            model.rvs_to_values[model[n]]: v for n, v in zip(plain, values, strict=True)
        }
    logp, stated = in_sampler_terms([model.logp(), joined([model[n] for n in variables])])
    logp = rewrite_graph(
        pt.add(logp, *jacobians),
        include=["canonicalize", "stabilize", "local_remove_check_parameter"],
    )
    return x, [logp, pt.grad(logp, x), stated]


def _pooled(builder: ModelBuilder, spreads: list[Any], standard: list[Any]) -> list[Any]:
    """The log Jacobian, and each variable's values, in the coordinates of `pooling.py`."""
    names = "diagonal", "lower", "common", "shift", "below", "updates"
    diagonal, lower, common, shift, below, updates = (builder.arrays[f"pooled.{n}"] for n in names)
    diagonal = diagonal + joined([1 / pt.sqr(joined(spreads)), common])
    pivots, lower = cut(Eliminate()(joined([diagonal, lower]), updates), [shift, lower])
    lower = lower / builder.dot("pooled.columns", pivots)
    whitened = UnitLowerSolve()(shift, lower, below) / pivots + joined(standard) / pt.sqrt(pivots)
    steps = UnitLowerSolve(transposed=True)(whitened, lower, below)
    return [-pt.log(pivots).sum() / 2, *cut(builder.dot("pooled.values", steps), standard)]
