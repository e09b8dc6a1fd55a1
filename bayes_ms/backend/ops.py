"""The compiled kernels as PyTensor operations."""

from collections.abc import Sequence
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from bayes_ms.backend.addresses import call_at
from bayes_ms.backend.compiled import environment
from bayes_ms.numerics.joint import Joint
from bayes_ms.numerics.kernels import (
    cut_in_two,
    eliminate,
    eliminate_slopes,
    join_two,
    sparse_dot,
    unit_lower_solve,
)
from bayes_ms.numerics.likelihood import Exposure, RiskSets, SummedRates

PARTS = {part.name: part for part in (Exposure, SummedRates, RiskSets, Joint)}
# PyTensor's cache on disk must not outlive a change to the kernels.
_SOURCE_KEY = environment().hex()


class _VectorOp(Op):
    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dvector()])


class _KernelOp(_VectorOp):
    """Differentiable in its first input only; the rest are data."""

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[i == 0] * len(node.outputs) for i in range(len(node.inputs))]

    @staticmethod
    def _first_only(gradient: Any, inputs: Sequence[Any]) -> list[Any]:
        return [gradient, *(DisconnectedType()() for _ in inputs[1:])]


class SparseDot(_KernelOp):
    __props__ = ("transposed",)

    def __init__(self, transposed: bool) -> None:
        self.transposed = transposed

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        x, index, data = inputs
        outputs[0][0] = sparse_dot(x, index, data, int(self.transposed))

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Any]]:
        return [(node.inputs[1][int(self.transposed), -1],)]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        return self._first_only(SparseDot(not self.transposed)(cotangents[0], *inputs[1:]), inputs)


class UnitLowerSolve(_VectorOp):
    """Solves (I + N) y = x, given x, N's entries, and their rows and columns."""

    __props__ = ("transposed",)

    def __init__(self, transposed: bool = False) -> None:
        self.transposed = transposed

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        outputs[0][0] = unit_lower_solve(*inputs, int(self.transposed))

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[True], [True], [False]]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        by_x = UnitLowerSolve(not self.transposed)(cotangents[0], *inputs[1:])
        rows, columns = inputs[2][int(self.transposed)], inputs[2][int(not self.transposed)]
        return [by_x, -by_x[rows] * outputs[0][columns], DisconnectedType()()]


class Eliminate(_KernelOp):
    """`eliminate`, or with `slopes` the kernel of its gradient."""

    __props__ = ("slopes",)

    def __init__(self, slopes: bool = False) -> None:
        self.slopes = slopes

    @property
    def kernel(self) -> Any:
        return eliminate_slopes if self.slopes else eliminate

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        outputs[0][0] = self.kernel(*inputs)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[0]]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        return self._first_only(Eliminate(True)(cotangents[0], outputs[0], inputs[1]), inputs)


class Join(_VectorOp):
    """Two vectors end to end. PyTensor's own `Join` and `Split` take seconds to compile."""

    __props__ = ()

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        outputs[0][0] = np.concatenate(inputs)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(shapes[0][0] + shapes[1][0],)]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        return list(Cut()(cotangents[0], inputs[0]))


class Cut(_KernelOp):
    """A vector's first part, which is as long as a second vector, and the rest."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dvector(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = np.split(inputs[0].copy(), [len(inputs[1])])

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [shapes[1], (shapes[0][0] - shapes[1][0],)]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        parts = [
            pt.zeros_like(output) if isinstance(own.type, DisconnectedType) else own
            for own, output in zip(cotangents, outputs, strict=True)
        ]
        return self._first_only(Join()(*parts), inputs)


def joined(vectors: Sequence[Any]) -> Any:
    return reduce(Join(), vectors)


def cut(x: Any, like: Sequence[Any]) -> list[Any]:
    """Parts of x that are as long as these vectors."""
    parts = []
    for own in like[:-1]:
        part, x = Cut()(x, own)
        parts.append(part)
    return [*parts, x]


class LikelihoodPart(_KernelOp):
    """One of the likelihood's `PARTS` and its gradient, from one pass over the data.

    With `by_address`, the kernel's address comes before its arrays.
    """

    __props__ = ("part", "by_address")

    def __init__(self, part: str, by_address: bool) -> None:
        self.part, self.by_address = part, by_address

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        total, outputs[1][0] = PARTS[self.part].kernel(inputs[0], *inputs[1 + self.by_address :])
        outputs[0][0] = np.asarray(total)

    def infer_shape(self, node: Apply, shapes: Any) -> list[Any]:
        return [(), shapes[0]]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        if not isinstance(cotangents[1].type, DisconnectedType):
            return self._first_only(grad_not_implemented(self, 0, inputs[0]), inputs)
        return self._first_only(cotangents[0] * outputs[1], inputs)


class SparseMatrix(NamedTuple):
    """A matrix in the form of `sparse.pack`, as graph variables."""

    entries: TensorVariable
    data: TensorVariable

    def dot(self, x: TensorVariable, *, transposed: bool = False) -> Any:
        return SparseDot(transposed)(x, *self)


@register_funcify_and_cache_key(SparseDot)
def _numba_sparse_dot(op: SparseDot, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    return _sparse_product(int(op.transposed)), f"{_SOURCE_KEY}_{op.transposed}"


@cache  # so that a graph's nodes share one compiled function
def _sparse_product(transposed: int) -> Any:
    def sparse_product(x: Any, index: Any, data: Any) -> Any:
        return sparse_dot(np.ascontiguousarray(x), index, data, np.int64(transposed))

    return numba_njit(sparse_product)


@register_funcify_and_cache_key(Eliminate)
def _numba_eliminate(op: Eliminate, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    return op.kernel, f"{_SOURCE_KEY}_eliminate_{op.slopes}"


@register_funcify_and_cache_key(Join)
def _numba_join(op: Join, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    return join_two, f"{_SOURCE_KEY}_join"


@register_funcify_and_cache_key(Cut)
def _numba_cut(op: Cut, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    return cut_in_two, f"{_SOURCE_KEY}_cut"


@register_funcify_and_cache_key(UnitLowerSolve)
def _numba_unit_lower_solve(op: UnitLowerSolve, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    transposed = int(op.transposed)

    def solve(x: Any, data: Any, index: Any) -> Any:
        return unit_lower_solve(x, data, index, np.int64(transposed))

    return numba_njit(solve), f"{_SOURCE_KEY}_{transposed}"


@register_funcify_and_cache_key(LikelihoodPart)
def _numba_likelihood_part(op: LikelihoodPart, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    kernel = PARTS[op.part].kernel

    def part(theta: Any, *arrays: Any) -> Any:
        total, gradient = kernel(np.ascontiguousarray(theta), *arrays)
        return np.array(total), gradient

    def at_address(theta: Any, address: Any, *arrays: Any) -> Any:
        total, gradient = call_at(address[0], np.ascontiguousarray(theta), arrays)
        return np.array(total), gradient

    return numba_njit(
        at_address if op.by_address else part
    ), f"{_SOURCE_KEY}_{op.part}_{op.by_address}"
