"""Vectors of eight floats, for kernels that run interpreted too.

Here they are NumPy arrays, and `compiled.lanes` makes them registers. Both have +, - and *.
"""

from typing import Any

import numpy as np

from factorlab.aliases import Array

LANES = 8
MANTISSA = (1 << 52) - 1


def splat(value: float) -> Any:
    """Repeat a number."""
    return np.full(LANES, value)


def read(cells: Array, start: int, n: int, fill: float) -> Any:
    """Read from `start` on, with `fill` for what is outside ``cells[:n]``."""
    places = start + np.arange(LANES)
    return np.where((places >= 0) & (places < n), cells[places.clip(0, n - 1)], fill)


def write(cells: Array, start: int, n: int, vector: Any) -> None:
    """Write from `start` on, but not past `n`."""
    cells[start : min(start + LANES, n)] = vector[: n - start]


def choose(a: Any, b: Any, greater: Any, otherwise: Any) -> Any:
    """Take `greater` in the lanes where ``a > b``, and `otherwise` in the others."""
    return np.where(a > b, greater, otherwise)


def largest(vector: Any) -> Any:
    """Return the largest lane."""
    return vector.max()


def total(vector: Any) -> Any:
    """Return the sum of the lanes."""
    return vector.sum()


def powers(exponents: Any) -> Any:
    """Return 2 ** exponents for whole exponents of at most zero, or 0 if that would underflow."""
    return np.where(exponents > -1023, np.exp2(exponents), 0.0)


def mantissas(vector: Any) -> Any:
    """Scale positive normal floats into [1, 2) by powers of two."""
    return 2 * np.frexp(vector)[0]


def exponents(vector: Any) -> Any:
    """Return the powers that `mantissas` takes out."""
    return np.frexp(vector)[1] - 1.0
