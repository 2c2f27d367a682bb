"""The arithmetic of one stage of a scan, on wide floats and in max-plus.

A table of wide floats is a pair: its mantissas and its exponents.
"""

import math
from typing import Any

import numpy as np

from factorlab.algebra.lanes import (
    LANES,
    MANTISSA,
    choose,
    exponents,
    largest,
    mantissas,
    powers,
    read,
    splat,
    total,
    write,
)
from factorlab.algebra.primitives import at, sum_product
from factorlab.algebra.scan.wide import LOWEST
from factorlab.jit import inlined

# In a dense product, what is this many bits under the largest cell counts as zero. A sum that is
# still far above that is accurate whatever was dropped, and any other is done again term by term.
DROPPED, ACCURATE = -600.0, 2.0**-500
PANEL = 64  # a dense matrix is stored in panels of this many columns


@inlined
def multiply(out: Any, a: Any, b: Any, n: int) -> None:
    """Multiply cell by cell."""
    for j in range(0, n, LANES):
        m = read(a[0], j, n, 0.0) * read(b[0], j, n, 0.0)
        e = read(a[1], j, n, 0.0) + read(b[1], j, n, 0.0)
        write(out[0], j, n, choose(splat(2.0), m, m, m * splat(0.5)))
        write(out[1], j, n, choose(splat(2.0), m, e, e + splat(1.0)))


@inlined
def _put(out: Any, j: int, n: int, sums: Any, top: Any) -> None:
    write(out[0], j, n, choose(sums, splat(0.0), mantissas(sums), splat(0.0)))
    write(out[1], j, n, choose(sums, splat(0.0), top + exponents(sums), splat(-math.inf)))


@inlined
def along(cells: Any, band: Any, k: int, j: int, size: int, fill: float) -> Any:
    """Read term `k` of a band for the results from `j`: a diagonal of `cells`, or one of them."""
    return (
        read(cells, j + band[2 * k], size, fill) if band[2 * k + 1] else splat(cells[band[2 * k]])
    )


@inlined
def banded(out: Any, a: Any, size: int, band: Any, terms: int, weights: Any, n: int) -> None:
    """Add up a few terms, each a whole vector. `weights` is (vectors, terms, 2, LANES)."""
    for j in range(0, n, LANES):
        own, top, sums = at(weights, 2 * terms * j), splat(LOWEST), splat(0.0)
        for k in range(terms):
            e = along(a[1], band, k, j, size, -math.inf) + read(
                at(own, (2 * k + 1) * LANES), 0, LANES, 0.0
            )
            top = choose(e, top, e, top)
        for k in range(terms):
            e = along(a[1], band, k, j, size, -math.inf) + read(
                at(own, (2 * k + 1) * LANES), 0, LANES, 0.0
            )
            m = along(a[0], band, k, j, size, 0.0) * read(at(own, 2 * k * LANES), 0, LANES, 0.0)
            sums = sums + m * powers(e - top)
        _put(out, j, n, sums, top)


@inlined
def banded_max(out: Any, a: Any, size: int, band: Any, terms: int, weights: Any, n: int) -> None:
    """Do `banded` in max-plus."""
    for j in range(0, n, LANES):
        best = splat(-math.inf)
        for k in range(terms):
            weight = read(at(weights, 2 * (terms * j + k * LANES)), 0, LANES, 0.0)
            score = along(a, band, k, j, size, -math.inf) + weight
            best = choose(score, best, score, best)
        write(out, j, n, best)


@inlined
def level(plain: Any, a: Any, size: int) -> Any:
    """Write `a` as plain floats over two to its largest exponent, and return that in each lane."""
    tops = splat(LOWEST)
    for i in range(0, size, LANES):
        e = read(a[1], i, size, LOWEST)
        tops = choose(e, tops, e, tops)
    top = splat(largest(tops))
    for i in range(0, size, LANES):
        e = read(a[1], i, size, LOWEST) - top
        cells = choose(e, splat(DROPPED), read(a[0], i, size, 0.0) * powers(e), splat(0.0))
        write(at(plain, i), 0, LANES, cells)
    return top


@inlined
def dense(out: Any, a: Any, size: int, matrix: Any, shift: float, n: int, scratch: Any) -> bool:
    """Multiply by a matrix of plain floats times 2 ** shift, and say if some sum is doubtful.

    The plain sums are left at the start of `scratch`.
    """
    plain = at(scratch, (n + LANES) & -LANES)
    top = level(plain, a, size)
    for j in range(0, n, PANEL):
        sum_product(at(scratch, j), plain, at(matrix, j * size), size, min(PANEL, n - j))
    doubts = splat(0.0)
    for j in range(0, n, LANES):
        sums = read(scratch, j, n, 1.0)
        _put(out, j, n, sums, top + splat(shift))
        doubts = choose(splat(ACCURATE), sums, splat(1.0), doubts)
    return bool(largest(doubts) > 0)


@inlined
def share(a: Any, b: Any, i: int, j: int, top: float) -> Any:
    """Return the product of two cells, over 2 ** top."""
    bits = (int(max(a[1][i] + b[1][j] - top, -1023.0)) + 1023) << 52
    return a[0][i] * b[0][j] * np.int64(bits).view(np.float64)


@inlined
def weigh(a: Any, b: Any, terms: Any, start: int, stop: int) -> tuple[float, float]:
    """Return the largest exponent among some listed terms, and their sum without it."""
    top, added = LOWEST, 0.0
    for k in range(start, stop, 2):
        exponent = a[1][terms[k]] + b[1][terms[k + 1]]
        top = exponent if exponent > top else top
    for k in range(start, stop, 2):
        added += share(a, b, terms[k], terms[k + 1], top)
    return top, added


@inlined
def listed(out: Any, j: int, a: Any, b: Any, terms: Any, start: int, stop: int) -> None:
    """Add up the listed terms of cell `j`."""
    top, added = weigh(a, b, terms, start, stop)
    bits = np.float64(added).view(np.int64)
    out[0][j] = np.int64(bits & MANTISSA | (1023 << 52)).view(np.float64) if added > 0 else 0.0
    out[1][j] = top + ((bits >> 52) - 1023) if added > 0 else -math.inf


@inlined
def normalize_product(out: Any, a: Any, b: Any, n: int) -> None:
    """Multiply cell by cell, and write plain floats that sum to one, or NaN."""
    tops, sums = splat(LOWEST), splat(0.0)
    for j in range(0, n, LANES):
        e = read(a[1], j, n, LOWEST) + read(b[1], j, n, 0.0)
        tops = choose(e, tops, e, tops)
    top = splat(largest(tops))
    for turn in range(2):  # the second divides
        scale = splat((1 / total(sums) if total(sums) > 0 else math.nan) if turn else 1.0)
        for j in range(0, n, LANES):
            e = read(a[1], j, n, LOWEST) + read(b[1], j, n, 0.0)
            cells = read(a[0], j, n, 0.0) * read(b[0], j, n, 0.0) * powers(e - top)
            if turn:
                write(out, j, n, choose(cells * scale, splat(1.0), splat(1.0), cells * scale))
            else:
                sums = sums + cells
