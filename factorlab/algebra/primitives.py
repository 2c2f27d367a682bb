"""Operations for kernels that run interpreted too. `compiled.primitives` has their fast twins."""

from types import ModuleType
from typing import Any

import numpy as np

from factorlab.aliases import Array

CANCELLED = 1e-13  # a difference this small beside its terms is rounding


def compiled_twins() -> list[ModuleType]:
    """Import the twins, and list the modules that a kernel which uses them depends on."""
    from factorlab.algebra.compiled import lanes, primitives, simd

    return [lanes, primitives, simd]


def at(array: Any, offset: int) -> Any:
    """Return the flat array from `offset` on: compiled, a pointer, which is quicker to index."""
    return array.reshape(-1)[offset:]


def chop(x: Array, floor: Array) -> Array:
    """Return `x`, with zero wherever its size is within that of `floor`."""
    return x * (abs(x) > abs(floor))


def rotate(heavy: Array, light: Array, start: int, stop: int, ratio: float, gain: float) -> None:
    """Take `ratio` of the heavy row from the light one, and add `gain` of that to the heavy one.

    What cancels becomes zero: in a row that is nearly exact, a residue would pass for information.
    The twin works on whole vectors of 8, so it writes garbage just before `start`.
    """
    before = light[start:stop]
    light[start:stop] = chop(before - ratio * heavy[start:stop], CANCELLED * before)
    heavy[start:stop] += gain * light[start:stop]


def clear(row: Array, count: int) -> None:
    """Set `count` cells to zero. The twin rounds that up to a multiple of 8."""
    row[:count] = 0.0


def copy(target: Array, source: Array, count: int, scale: float) -> None:
    """Copy `count` cells, times `scale`."""
    target[:count] = scale * source[:count]


def sum_product(out: Array, x: Array, matrix: Array, rows: int, columns: int) -> None:
    """Multiply a vector by a matrix."""
    out[:columns] = x[:rows] @ matrix[: rows * columns].reshape(rows, columns)


def max_plus(out: Array, x: Array, matrix: Array, rows: int, columns: int) -> None:
    """Multiply a vector by a matrix in max-plus."""
    out[:columns] = np.max(x[:rows, None] + matrix[: rows * columns].reshape(rows, columns), 0)


def packed(*parts: Any) -> Array:
    """Put integer arrays end to end after their starts, so that a kernel takes one argument."""
    arrays = [np.ravel(part).astype(np.int64, copy=False) for part in parts]
    return np.concatenate([np.cumsum([len(arrays), *map(len, arrays[:-1])]), *arrays])


def aligned(size: int) -> Array:
    """Allocate floats that start on a cache line."""
    buffer = np.empty(size + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :]
