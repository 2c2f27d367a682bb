"""The compiled twins of `factorlab.algebra.lanes`."""

import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, overload

from factorlab.algebra import lanes
from factorlab.algebra.compiled.primitives import twin_of
from factorlab.algebra.compiled.simd import Vector, advance, apply, broadcast, fold, masked, vector
from factorlab.algebra.lanes import LANES, MANTISSA

_BITS = ir.VectorType(ir.IntType(64), LANES)
_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_MAGIC = 2.0**52 + 1023  # adding it leaves a biased exponent in the low bits


def _bits(value: int) -> Any:
    return ir.Constant(_BITS, [value] * LANES)


def _lanewise(emit: Any) -> Any:
    """Make an intrinsic of one vector from a function of the builder and that vector's bits."""

    @intrinsic
    def function(_: Any, x: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.bitcast(emit(builder, builder.bitcast(args[0], _BITS)), _FLOATS)

        return x(x), generate

    return function


_shift_up = _lanewise(lambda builder, bits: builder.shl(bits, _bits(52)))
_mantissas = _lanewise(lambda b, bits: b.or_(b.and_(bits, _bits(MANTISSA)), _bits(1023 << 52)))
_shift_down = _lanewise(lambda b, bits: b.or_(b.lshr(bits, _bits(52)), _bits(1075 << 52)))


@intrinsic
def _select(_: Any, a: Any, b: Any, greater: Any, otherwise: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", args[0], args[1]), args[2], args[3])

    return a(a, b, greater, otherwise), emit


@intrinsic
def _first(_: Any, x: Any) -> Any:
    return types.float64(x), lambda _, builder, __, args: builder.extract_element(
        args[0], ir.IntType(32)(0)
    )


def _window(name: str) -> Any:
    """Make a load or a store of the lanes that lie within ``n`` cells from ``-start``."""

    @intrinsic
    def function(_: Any, pointer: Any, start: Any, n: Any, x: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            starts, ns = (broadcast(builder, arg, LANES) for arg in args[1:3])
            places = builder.add(starts, ir.Constant(_BITS, list(range(LANES))))
            result = masked(builder, name, args[3], args[0], builder.icmp_unsigned("<", places, ns))
            return result if name == "load" else args[3]

        return x(pointer, types.int64, types.int64, x), emit

    return function


_load, _store = _window("load"), _window("store")

for _operator, _ufunc in (
    (operator.add, np.add),
    (operator.sub, np.subtract),
    (operator.mul, np.multiply),
):

    def _typer(a: Any, b: Any, ufunc: Any = _ufunc) -> Any:
        return (lambda a, b: apply(ufunc, a, b)) if isinstance(a, Vector) else None

    overload(_operator, jit_options={"_nrt": False, "forceinline": True}, strict=False)(_typer)

twin_of(lanes.splat)(lambda value: vector(value, LANES))
twin_of(lanes.read)(
    lambda cells, start, n, fill: _load(advance(cells, start), start, n, vector(fill, LANES))
)
twin_of(lanes.choose)(lambda a, b, greater, otherwise: _select(a, b, greater, otherwise))
twin_of(lanes.largest)(lambda x: _first(fold(np.maximum, x, vector(0.0, 1))))
twin_of(lanes.total)(lambda x: _first(fold(np.add, x, vector(0.0, 1))))
twin_of(lanes.mantissas)(lambda x: _mantissas(x))
twin_of(lanes.exponents)(lambda x: _shift_down(x) - vector(_MAGIC, LANES))
twin_of(lanes.powers)(
    lambda x: _shift_up(apply(np.maximum, x, vector(-1023.0, LANES)) + vector(_MAGIC, LANES))
)


@twin_of(lanes.write)
def _write(cells: Any, start: int, n: int, x: Any) -> None:
    _store(advance(cells, start), start, n, x)
