"""`Float32x16`, a SIMD vector type for kernels, and its operations.

When LLVM auto-vectorizes a loop, it keeps the accumulators in memory. Explicit vectors stay in registers, at any
register width. Vectors support `+`, `-` and `*`. An `index` is an offset into the flattened C-contiguous array, and is
not bounds-checked.

Numba calls an intrinsic with a typing context and the types of the arguments. The intrinsic returns a signature and
an LLVM code generator, or None if it does not support those types. Kernels call it without the typing context.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from facetracks.models.arrays import Array, FloatArray
from facetracks.models.numeric.jit import jit_helper, jit_kernel

LANE_COUNT = 16
Float32x16 = Any
type VectorQuad = tuple[Float32x16, Float32x16, Float32x16, Float32x16]

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

_FLOAT32_BYTES = 4
_LLVM_INT32 = ir.IntType(32)
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), LANE_COUNT)
_BYTE_ALIGNMENT = _LLVM_INT32(1)
_FAST_MATH_FLAGS = ("contract", "nnan", "nsz")


class _Float32x16Type(types.Type):  # type: ignore[misc]
    pass


_NUMBA_VECTOR = _Float32x16Type("float32x16")


@register_model(_Float32x16Type)
class _Float32x16Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, model_manager: Any, numba_type: Any) -> None:
        super().__init__(model_manager, numba_type, _LLVM_VECTOR)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    undefined = ir.VectorType(scalar.type, LANE_COUNT)(ir.Undefined)
    vector = builder.insert_element(undefined, scalar, _LLVM_INT32(0))
    zero_indices = ir.VectorType(_LLVM_INT32, LANE_COUNT)(None)
    return builder.shuffle_vector(vector, vector, zero_indices)


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, function_type, name)
    return builder.call(function, arguments, **options)


def _emit_vector_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    assert array_type.layout == "C"
    data_pointer = context.make_array(array_type)(context, builder, array).data
    vector_type = ir.VectorType(context.get_data_type(array_type.dtype), LANE_COUNT)
    return builder.bitcast(builder.gep(data_pointer, [index]), vector_type.as_pointer())


def _emit_lane_mask(builder: Any, count: Any) -> tuple[Any, Any]:
    """Return whether `count` covers all lanes, and the mask of the first `count` lanes."""
    lane_indices = ir.VectorType(_LLVM_INT32, LANE_COUNT)(list(range(LANE_COUNT)))
    mask = builder.icmp_signed("<", lane_indices, _emit_broadcast(builder, builder.trunc(count, _LLVM_INT32)))
    is_full = builder.icmp_signed(">=", count, count.type(LANE_COUNT))
    return is_full, mask


@intrinsic
def broadcast(typing_context: Any, value: Any) -> Any:
    """Return a vector with `value` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[0])

    return _NUMBA_VECTOR(types.float32), generate_code


@intrinsic
def broadcast_element(typing_context: Any, array: Any, index: Any) -> Any:
    """Return a vector with element `index` of the float32 `array` in every lane."""
    if array.dtype != types.float32 or array.layout != "C":
        return None

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, index_value = arguments
        data_pointer = context.make_array(array)(context, builder, array_value).data
        return _emit_broadcast(builder, builder.load(builder.gep(data_pointer, [index_value])))

    return _NUMBA_VECTOR(array, types.intp), generate_code


@intrinsic
def load_vector(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    """Load up to `count` elements of the float32 or uint8 `array` from `index`. The remaining lanes are zero."""
    if array.dtype not in (types.float32, types.uint8):
        return None
    is_float = array.dtype == types.float32
    masked_load = f"llvm.masked.load.v{LANE_COUNT}{'f32' if is_float else 'i8'}.p0"

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array_value, index_value, count_value = arguments
        pointer = _emit_vector_pointer(context, builder, array, array_value, index_value)
        vector_type = ir.VectorType(context.get_data_type(array.dtype), LANE_COUNT)
        is_full, mask = _emit_lane_mask(builder, count_value)
        result_pointer = cgutils.alloca_once(builder, vector_type)
        with builder.if_else(is_full, likely=True) as (full_branch, partial_branch):
            with full_branch:
                builder.store(builder.load(pointer, typ=vector_type, align=1), result_pointer)
            with partial_branch:
                zeros = vector_type(None)
                loaded = _emit_call(builder, masked_load, vector_type, pointer, _BYTE_ALIGNMENT, mask, zeros)
                builder.store(loaded, result_pointer)
        result = builder.load(result_pointer)
        return result if is_float else builder.uitofp(result, _LLVM_VECTOR)

    return _NUMBA_VECTOR(array, types.intp, types.intp), generate_code


@intrinsic
def store_vector(typing_context: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    """Store up to `count` lanes of `vector` in the float32 `array`, from `index`."""
    if array.dtype != types.float32:
        return None
    masked_store = f"llvm.masked.store.v{LANE_COUNT}f32.p0"

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array_value, index_value, count_value, vector_value = arguments
        pointer = _emit_vector_pointer(context, builder, array, array_value, index_value)
        is_full, mask = _emit_lane_mask(builder, count_value)
        with builder.if_else(is_full, likely=True) as (full_branch, partial_branch):
            with full_branch:
                builder.store(vector_value, pointer, align=1)
            with partial_branch:
                _emit_call(builder, masked_store, ir.VoidType(), vector_value, pointer, _BYTE_ALIGNMENT, mask)

    return types.void(array, types.intp, types.intp, _NUMBA_VECTOR), generate_code


@intrinsic
def reduce_max(typing_context: Any, vector: Any) -> Any:
    """Return the maximum of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fmax.v{LANE_COUNT}f32"
        return _emit_call(builder, name, ir.FloatType(), *arguments, fastmath=_FAST_MATH_FLAGS)

    return types.float32(_NUMBA_VECTOR), generate_code


@intrinsic
def reduce_sum(typing_context: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32"
        zero = ir.FloatType()(0)
        return _emit_call(builder, name, zero.type, zero, *arguments, fastmath=("reassoc", *_FAST_MATH_FLAGS))

    return types.float32(_NUMBA_VECTOR), generate_code


@intrinsic
def maximum(typing_context: Any, left: Any, right: Any) -> Any:
    """Return the elementwise maximum of two vectors."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *arguments), *arguments)

    return _NUMBA_VECTOR(_NUMBA_VECTOR, _NUMBA_VECTOR), generate_code


def _overload_operator(python_operator: Any, instruction: str) -> None:
    """Implement the binary `python_operator` on two vectors with the LLVM `instruction`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=_FAST_MATH_FLAGS)

    @intrinsic
    def apply_instruction(typing_context: Any, left: Any, right: Any) -> Any:
        return _NUMBA_VECTOR(_NUMBA_VECTOR, _NUMBA_VECTOR), generate_code

    def select_implementation(left: Any, right: Any) -> Any:
        if left == right == _NUMBA_VECTOR:
            return lambda left, right: apply_instruction(left, right)
        return None

    # A strict overload would require the lambda to repeat the annotations.
    overload(python_operator, strict=False)(select_implementation)


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")


@jit_helper
def accumulate_matrix_product(
    sums: VectorQuad,
    left: FloatArray,
    left_row_offsets: tuple[int, int, int, int],
    right: FloatArray,
    right_offset: int,
    right_stride: int,
    term_count: int,
) -> VectorQuad:
    """Return `sums` plus a block of `left @ right`, of four rows and `LANE_COUNT` columns.

    The four rows of `left` start at `left_row_offsets`. The `term_count` rows of `right` start at `right_offset`, and
    are `right_stride` apart. BLAS is not used, because it would start threads in the user's process, which made it 50
    times slower on a loaded machine.
    """
    sum0, sum1, sum2, sum3 = sums
    for term in range(term_count):
        right_row = load_vector(right, right_offset + term * right_stride, LANE_COUNT)
        sum0 = sum0 + broadcast_element(left, left_row_offsets[0] + term) * right_row
        sum1 = sum1 + broadcast_element(left, left_row_offsets[1] + term) * right_row
        sum2 = sum2 + broadcast_element(left, left_row_offsets[2] + term) * right_row
        sum3 = sum3 + broadcast_element(left, left_row_offsets[3] + term) * right_row
    return sum0, sum1, sum2, sum3


@jit_kernel
def allocate_aligned(size: int) -> FloatArray:
    """Return an uninitialized float32 (size,) array aligned to a cache line. A load that spans two costs double."""
    buffer = np.empty(size + LANE_COUNT, np.float32)
    start = -np.int64(buffer.ctypes.data) // _FLOAT32_BYTES % LANE_COUNT
    return buffer[start : start + size]


@jit_helper
def compute_mean_and_std(values: Array, offset: int, size: int, stride: int) -> tuple[float, float]:
    """Return the mean and standard deviation of a `size` by `size` block of float32 or uint8 `values`.

    The block starts at the flat index `offset`, and its rows are `stride` apart.
    """
    total = broadcast(0)
    squared_total = broadcast(0)
    for row_offset in range(offset, offset + size * stride, stride):
        for x in range(0, size, LANE_COUNT):
            vector = load_vector(values, row_offset + x, size - x)
            total = total + vector
            squared_total = squared_total + vector * vector
    mean = np.float64(reduce_sum(total)) / size**2
    variance = reduce_sum(squared_total) / size**2 - mean * mean
    return mean, np.sqrt(max(variance, 0.0))
