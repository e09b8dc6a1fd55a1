"""The compiled kernels as PyTensor operations."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor import TensorVariable

from bayes_ms.numerics import kernels
from bayes_ms.numerics.kernels import integrated_intensity, sparse_dot

# PyTensor's cache on disk must not outlive a change to the kernels.
_SOURCE_KEY = hashlib.sha256(Path(kernels.__file__).read_bytes() + Path(__file__).read_bytes())


class _KernelOp(Op):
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

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        x, index, data = inputs
        outputs[0][0] = sparse_dot(x, index, data, int(self.transposed))

    def infer_shape(self, node: Apply, shapes: Any) -> list[tuple[Any]]:
        return [(node.inputs[1][int(self.transposed), -1],)]

    def pullback(self, inputs: Sequence[Any], outputs: Any, cotangents: Sequence[Any]) -> list[Any]:
        return self._first_only(SparseDot(not self.transposed)(cotangents[0], *inputs[1:]), inputs)


class IntegratedIntensity(_KernelOp):
    """The expected number of events and its gradient, from one pass over the data."""

    __props__ = ()

    def make_node(self, *inputs: Any) -> Apply:
        return Apply(self, [pt.as_tensor(value) for value in inputs], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        total, outputs[1][0] = integrated_intensity(*inputs)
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


@register_funcify_and_cache_key(SparseDot)  # type: ignore[untyped-decorator]
def _numba_sparse_dot(op: SparseDot, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    transposed = int(op.transposed)

    def sparse_product(x: Any, index: Any, data: Any) -> Any:
        return sparse_dot(np.ascontiguousarray(x), index, data, np.int64(transposed))

    return numba_njit(sparse_product), f"{_SOURCE_KEY.hexdigest()}_{transposed}"


@register_funcify_and_cache_key(IntegratedIntensity)  # type: ignore[untyped-decorator]
def _numba_integrated_intensity(op: Op, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    def expected_events(theta: Any, *arrays: Any) -> Any:
        total, gradient = integrated_intensity(np.ascontiguousarray(theta), *arrays)
        return np.array(total), gradient

    return numba_njit(expected_events), _SOURCE_KEY.hexdigest()
