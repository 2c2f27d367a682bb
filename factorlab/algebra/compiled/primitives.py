"""The compiled twins of `factorlab.algebra.primitives`, on pointers and whole vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from factorlab.algebra import primitives
from factorlab.algebra.compiled.simd import (
    VECTOR_OPERATIONS,
    address,
    advance,
    apply,
    chop,
    load,
    repeat,
    store,
    vector,
)
from factorlab.jit import inlined

_OPTIONS = {"jit_options": {"_nrt": False, "forceinline": True}, "strict": False}


def twin_of(function: Callable[..., Any]) -> Callable[[Any], Any]:
    """Make compiled code call the decorated function in place of `function`."""
    return lambda twin: overload(function, **_OPTIONS)(lambda *_: twin)


@overload(primitives.at, **_OPTIONS)
def _at(array: Any, offset: Any) -> Any:
    if isinstance(array, types.CPointer):
        return lambda array, offset: advance(array, offset)
    return lambda array, offset: advance(address(array), offset)


VECTOR_OPERATIONS[primitives.chop] = chop
register_jitable(primitives.chop)  # so that compiled code can name it


@twin_of(primitives.rotate)
def _rotate(heavy: Any, light: Any, start: int, stop: int, ratio: float, gain: float) -> None:
    ratios, gains = vector(-ratio, 8), vector(gain, 8)
    floors = vector(primitives.CANCELLED, 8)
    for k in range(start & ~7, stop, 8):  # aligned, so that each load finds the last store
        p, q = advance(heavy, k), advance(light, k)
        x, before = load(p, 8, gains), load(q, 8, gains)
        y = apply(np.add, before, apply(np.multiply, ratios, x))
        y = apply(primitives.chop, y, apply(np.multiply, floors, before))
        store(q, 8, y)
        store(p, 8, apply(np.add, x, apply(np.multiply, gains, y)))


@twin_of(primitives.clear)
def _clear(row: Any, count: int) -> None:
    for k in range(0, count, 8):
        store(advance(row, k), 8, vector(0.0, 8))


@twin_of(primitives.copy)
def _copy(target: Any, source: Any, count: int, scale: float) -> None:
    if count == 1:
        target[0] = scale * source[0]
        return
    scales = vector(scale, 8)
    for k in range(0, count, 8):
        cells = load(advance(source, k), count - k, scales)
        store(advance(target, k), count - k, apply(np.multiply, scales, cells))


@twin_of(primitives.sum_product)
def _sum_product(out: Any, x: Any, matrix: Any, rows: int, columns: int) -> None:
    _multiply(np.add, np.multiply, 0.0, out, x, matrix, rows, columns)


@twin_of(primitives.max_plus)
def _max_plus(out: Any, x: Any, matrix: Any, rows: int, columns: int) -> None:
    _multiply(np.maximum, np.add, -np.inf, out, x, matrix, rows, columns)


@inlined
def _multiply(
    add: Any, mul: Any, zero: float, out: Any, x: Any, matrix: Any, rows: int, columns: int
) -> None:
    whole = columns & ~63
    for j in range(0, whole, 64):
        _strip(
            add, mul, vector(zero, 64), 64, advance(out, j), x, advance(matrix, j), rows, columns
        )
    for j in range(whole, columns, 16):
        count = columns - j
        _strip(
            add, mul, vector(zero, 16), count, advance(out, j), x, advance(matrix, j), rows, columns
        )


@inlined
def _strip(
    add: Any, mul: Any, zero: Any, count: int, out: Any, x: Any, matrix: Any, rows: int, stride: int
) -> None:
    total = zero
    for i in range(rows):
        row = load(advance(matrix, i * stride), count, zero)
        total = apply(add, total, apply(mul, repeat(x[i], zero), row))
    store(out, count, total)
