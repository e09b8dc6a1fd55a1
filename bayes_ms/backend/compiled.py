"""The log density as a C function that is compiled once for each structure and kept on disk.

It reads its data through a table of addresses, so sizes and prior values never cause a compile,
and it holds no Python lock, so chains run in parallel. Loading it does not import PyMC.
"""

import ctypes
import hashlib
import inspect
from collections.abc import Callable, Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from numba import carray, types
from numba.core.registry import cpu_target

from bayes_ms.backend.addresses import pointer
from bayes_ms.design.parameters import Structure

type ArrayTypes = tuple[tuple[str, str, int], ...]  # name, dtype, number of dimensions

_DOUBLES = types.CPointer(types.float64)
_ROW = 3  # for each array in the table: its address and two lengths
_SOURCES = (
    *(
        f"backend/{name}"
        for name in (
            "addresses",
            "compiled",
            "density",
            "ops",
            "pooling",
            "pymc_model",
            "transforms",
        )
    ),
    *(f"numerics/{name}" for name in ("joint", "kernels", "mixed")),
    *(f"design/{name}" for name in ("covariances", "frailties")),
)


def _evaluate(x: Any, table: Any) -> Any:
    """Stands for the model's graph inside `_log_density`."""
    raise NotImplementedError


def _log_density(n: int, position: Any, gradient: Any, logp: Any, table: Any) -> int:
    """The signature and return codes are nutpie's. The table's first array gets the variables."""
    try:
        value, slopes, stated = _evaluate(carray(position, n), table)
    except Exception:
        return -1
    logp[0] = total = value.item()
    for i in range(len(slopes)):
        gradient[i] = slopes[i]
        total += slopes[i]
    out = carray(pointer(table[0]), table[1], np.float64)
    for i in range(len(out)):
        out[i] = stated[i]
    return 0 if np.isfinite(total) else 3


def _copy_position(n: int, n_out: int, position: Any, out: Any, table: Any) -> int:
    for i in range(n):
        out[i] = position[i]
    return 0


@cache
def copy_position() -> Any:
    """What nutpie calls to store a draw."""
    signature = types.int64(types.int64, types.int64, _DOUBLES, _DOUBLES, types.voidptr)
    return numba.cfunc(signature, cache=True)(_copy_position)


@cache
def environment() -> bytes:
    """Whatever, beside the structure, the compiled code depends on."""
    package = Path(__file__).parents[1]
    sources = [package / f"{name}.py" for name in _SOURCES]
    versions = " ".join(version(name) for name in ("pymc", "pytensor"))
    return hashlib.sha256(b"".join([versions.encode(), *map(Path.read_bytes, sources)])).digest()


def _graph(structure: Structure, array_types: ArrayTypes) -> Any:
    """What `_evaluate` stands for. It is inlined, as each call would optimise all of it again."""
    from bayes_ms.backend.density import density_function

    graph, used = density_function(structure, array_types)
    position, *names = inspect.signature(graph).parameters
    lines = [f"def evaluate({position}, table):"]
    for name, i in zip(names, used, strict=True):
        (_, dtype, ndim), row = array_types[i], _ROW * (i + 1)
        shape = "".join(f"table[{row + 1 + axis}], " for axis in range(ndim))
        lines.append(f"    {name} = carray(pointer(table[{row}]), ({shape}), np.{dtype})")
    scope = graph.__globals__ | dict(carray=carray, pointer=pointer, np=np)
    exec("\n".join(lines) + graph.__source__.split("):", 1)[1], scope)
    # The graph's operations were registered after this compile began.
    cpu_target.typing_context.refresh()
    cpu_target.target_context.refresh()
    return numba.njit(scope["evaluate"], inline="always")


@cache
def _compile(structure: Structure, array_types: ArrayTypes) -> Any:
    class Globals(dict[str, Any]):
        def __missing__(self, name: str) -> Any:
            # Numba looks for the graph only when its cache lacks the function.
            if name != "_evaluate":
                raise KeyError(name)
            self[name] = _graph(structure, array_types)
            return self[name]

    function = FunctionType(_log_density.__code__, Globals(globals()))
    del function.__globals__["_evaluate"]
    # Numba names cache files after the function, so structures never share, or race for, a file.
    key = hashlib.sha256(environment() + repr((structure, array_types)).encode()).hexdigest()
    function.__qualname__ = f"log_density_{key[:24]}"
    signature = types.int64(types.int64, _DOUBLES, _DOUBLES, _DOUBLES, types.CPointer(types.int64))
    return numba.cfunc(signature, cache=True)(function)


class CompiledDensity:
    """The compiled function, with the table that points it to one problem's arrays."""

    def __init__(self, structure: Structure, arrays: Mapping[str, np.ndarray]) -> None:
        self._arrays = dict(sorted(arrays.items()))
        array_types = tuple((name, a.dtype.name, a.ndim) for name, a in self._arrays.items())
        self.function = _compile(structure, array_types)
        self.table = _table(np.empty(0), self._arrays)

    def stated(self, positions: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """The model's variables, joined, at each of the sampler's positions (the last axis).

        `out` may be the positions themselves, as large draws have no room for a copy.
        """
        # The variables do not depend on the data's rows, so those are left out.
        arrays = {n: a[:0] if n.endswith(".panels") else a for n, a in self._arrays.items()}
        out, n = np.empty(positions.shape) if out is None else out, positions.shape[-1]
        variables = np.empty(n)
        evaluate = self._evaluator(_table(variables, arrays), n)
        for i in np.ndindex(positions.shape[:-1]):
            evaluate(positions[i])
            out[i] = variables
        return out

    def value_and_gradient(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        return self._evaluator(self.table, len(position))(position)

    def _evaluator(
        self, table: np.ndarray, n: int
    ) -> Callable[[np.ndarray], tuple[float, np.ndarray]]:
        call = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 5)(self.function.address)
        x, gradient, logp = np.empty(n), np.empty(n), np.empty(1)
        addresses = [array.ctypes.data for array in (x, gradient, logp)]

        def evaluate(position: np.ndarray) -> tuple[float, np.ndarray]:
            x[:] = position
            if call(n, *addresses, table.ctypes.data) < 0:
                raise RuntimeError("The compiled log density failed.")
            return logp[0], gradient

        return evaluate


def _table(out: np.ndarray, arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    rows = [(a.ctypes.data, *a.shape, 0)[:_ROW] for a in (out, *arrays.values())]
    return np.array(rows, dtype=np.int64)
