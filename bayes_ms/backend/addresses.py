"""Calls a compiled kernel at its address, so that no model's density has to compile it again."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from bayes_ms.numerics.likelihood import Part

_RESULT = types.Tuple((types.float64, types.float64[::1]))


def address_of(part: Part) -> np.ndarray:
    """It holds in this process only."""
    arguments = np.empty(0), *map(np.ascontiguousarray, part.arrays.values())
    kernel: Any = type(part).kernel
    compiled = kernel.get_compile_result(_RESULT(*map(numba.typeof, arguments)))
    assert compiled.signature.return_type == _RESULT
    return np.array([compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)])


@intrinsic
def call_at(context: Any, address: Any, theta: Any, arrays: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds, convention = (theta, *arrays), context.call_conv
        pointer = builder.inttoptr(
            values[0], convention.get_function_type(_RESULT, kinds).as_pointer()
        )
        arguments = values[1], *cgutils.unpack_tuple(builder, values[2])
        status, result = convention.call_function(builder, pointer, _RESULT, kinds, arguments)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    return _RESULT(address, theta, arrays), generate


@intrinsic
def pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(types.voidptr))

    return types.voidptr(address), generate
