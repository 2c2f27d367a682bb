"""Short vectors and raw pointers for Numba.

LLVM vectorises only innermost loops, and a contraction wants its sum innermost, in registers,
with the vector across neighbouring results. These few operations let the kernels say so. They
use LLVM's portable vector types, which compile for any processor.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)

# A semiring whose two functions are both here runs on vectors.
VECTOR_OPERATIONS: dict[Any, Any] = {
    np.add: lambda builder, x, y: builder.fadd(x, y, flags=["contract"]),
    np.subtract: lambda builder, x, y: builder.fsub(x, y),
    np.multiply: lambda builder, x, y: builder.fmul(x, y, flags=["contract"]),
    np.maximum: lambda builder, x, y: builder.select(builder.fcmp_ordered(">", x, y), x, y),
    np.minimum: lambda builder, x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y),
}


class Vector(types.Type):
    """The Numba type of `width` floats in registers."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(_DOUBLE, vector.width))


def _lanes(indices: Any) -> Any:
    indices = list(indices)
    return ir.Constant(ir.VectorType(_INT, len(indices)), indices)


def broadcast(builder: Any, scalar: Any, width: int) -> Any:
    """Emit a vector that repeats `scalar`."""
    empty = ir.Constant(ir.VectorType(scalar.type, width), None)
    return builder.shuffle_vector(
        builder.insert_element(empty, scalar, _INT(0)), empty, _lanes([0] * width)
    )


def chop(builder: Any, x: Any, floor: Any) -> Any:
    """Emit `x`, with zero wherever its size is within that of `floor`."""
    signature = ir.FunctionType(x.type, [x.type])
    size = cgutils.get_or_insert_function(
        builder.module, signature, f"llvm.fabs.v{x.type.count}f64"
    )
    small = builder.fcmp_ordered("<=", builder.call(size, [x]), builder.call(size, [floor]))
    return builder.select(small, ir.Constant(x.type, None), x)


def _first_lanes(builder: Any, vector: Any, count: Any) -> Any:
    counts = broadcast(builder, builder.trunc(count, _INT), vector.type.count)
    return builder.icmp_signed("<", _lanes(range(vector.type.count)), counts)


def masked(builder: Any, name: str, vector: Any, pointer: Any, mask: Any) -> Any:
    """Emit LLVM's load or store of the lanes in `mask`."""
    width = vector.type.count
    where = [builder.bitcast(pointer, vector.type.as_pointer()), _INT(8), mask]
    result, args = (
        (vector.type, [*where, vector]) if name == "load" else (ir.VoidType(), [vector, *where])
    )
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = f"llvm.masked.{name}.v{width}f64.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, function), args)


def _operate(context: Any, builder: Any, ufunc: Any, x: Any, y: Any) -> Any:
    if ufunc in VECTOR_OPERATIONS:
        return VECTOR_OPERATIONS[ufunc](builder, x, y)
    scalars = [builder.extract_element(vector, _INT(0)) for vector in (x, y)]  # of width one
    signature = types.float64(types.float64, types.float64)
    result = context.compile_internal(builder, lambda p, q: ufunc(p, q), signature, scalars)
    return broadcast(builder, result, 1)


@intrinsic
def address(_: Any, array: Any) -> Any:
    """Return a pointer to an array's first element. Indexing it checks and wraps nothing."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), emit


@intrinsic
def advance(_: Any, pointer: Any, count: Any) -> Any:
    """Return the pointer `count` elements further on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.gep(args[0], [args[1]])

    return pointer(pointer, types.int64), emit


@intrinsic(prefer_literal=True)
def vector(_: Any, scalar: Any, width: Any) -> Any:
    """Repeat a float `width` times, where `width` is a constant."""
    if not isinstance(width, types.IntegerLiteral):  # Numba then tries again with the constant
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], width.literal_value)

    return Vector(width.literal_value)(types.float64, width), emit


@intrinsic
def width_of(_: Any, like: Any) -> Any:
    """Return the number of floats in a vector."""
    return types.int64(like), lambda *_: ir.IntType(64)(like.width)


@intrinsic
def repeat(_: Any, scalar: Any, like: Any) -> Any:
    """Repeat a float across a vector as wide as `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return broadcast(builder, args[0], like.width)

    return like(types.float64, like), emit


@intrinsic
def load(_: Any, pointer: Any, count: Any, rest: Any) -> Any:
    """Read `count` floats, and take any further lanes from the vector `rest`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return masked(builder, "load", args[2], args[0], _first_lanes(builder, args[2], args[1]))

    return rest(pointer, types.int64, rest), emit


@intrinsic
def store(_: Any, pointer: Any, count: Any, values: Any) -> Any:
    """Write the first `count` floats of a vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        masked(builder, "store", args[2], args[0], _first_lanes(builder, args[2], args[1]))
        return context.get_dummy_value()

    return types.none(pointer, types.int64, values), emit


@intrinsic
def apply(_: Any, ufunc: Any, x: Any, y: Any) -> Any:
    """Apply a NumPy ufunc to two vectors."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _operate(context, builder, ufunc.typing_key, args[1], args[2])

    return x(ufunc, x, y), emit


@intrinsic
def fold(_: Any, ufunc: Any, values: Any, like: Any) -> Any:
    """Combine the halves of a vector with a ufunc, until it is as narrow as `like`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        folded = args[1]
        while (half := folded.type.count // 2) >= like.width:
            parts = [_lanes(range(start, start + half)) for start in (0, half)]
            halves = [builder.shuffle_vector(folded, folded, part) for part in parts]
            folded = _operate(context, builder, ufunc.typing_key, *halves)
        return folded

    return like(ufunc, values, like), emit
