"""SIMD vectors of 64 float32 values for numba kernels.

Numba vectorizes loops over arrays, but cannot keep a row in registers across iterations. With these intrinsics the
sparse products are twice as fast. LLVM splits a vector into whichever registers the processor has. An `offset` counts
elements from the start of a C-contiguous float32 array, and is not checked against its bounds.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as typed_intrinsic
from numba.extending import models, register_model

intrinsic: Any = typed_intrinsic  # its annotations do not allow for the typing context, which callers omit
VECTOR_SIZE = 64
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_SIZE)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("float32x64")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


def _get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _LLVM_VECTOR.as_pointer())


@intrinsic
def create_zero_vector(typing_context: Any) -> Any:
    return _VECTOR(), lambda *_: _LLVM_VECTOR(None)


@intrinsic
def load_vector(typing_context: Any, array: Any, offset: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_pointer(context, builder, signature, arguments), align=4)

    return _VECTOR(array, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, offset: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _get_pointer(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, vector), generate_code


@intrinsic
def add_scaled_vector(typing_context: Any, total: Any, scale: Any, vector: Any) -> Any:
    """Return total + scale · vector."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first_lane = builder.insert_element(_LLVM_VECTOR(None), arguments[1], ir.IntType(32)(0))
        scales = builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), VECTOR_SIZE)(None))
        return builder.fadd(arguments[0], builder.fmul(scales, arguments[2], flags=["contract"]), flags=["contract"])

    return _VECTOR(total, types.float32, vector), generate_code


@intrinsic
def find_nonzeros(typing_context: Any, vector: Any) -> Any:
    """Return an integer whose bit i says whether entry i of `vector` is non-zero."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.bitcast(builder.fcmp_unordered("!=", arguments[0], _LLVM_VECTOR(None)), ir.IntType(VECTOR_SIZE))

    return types.uint64(vector), generate_code


@intrinsic
def find_lowest_bit(typing_context: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of the non-zero integer `bits`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.uint64(types.uint64), generate_code
