"""Run one loop nest of the tape, in any semiring of two ufuncs.

`ring` is ``(add, mul, wide zero, narrow zero, single zero)``: the two ufuncs, and the semiring's
zero in each size of vector. Its type selects the machine code, so these are written once.
"""

from typing import Any

from factorlab.algebra.compiled.simd import advance, apply, fold, load, repeat, store, width_of
from factorlab.algebra.compiled.tape import AXES, BLOCK, NEST_HEAD, OUTER, ROWS, STEP, TERMS
from factorlab.jit import inlined, plain


@inlined
def locate(nest: Any, index: int) -> tuple[int, int, int, bool]:
    """Return an outer index's offsets in c, a and b, and whether it is the first to reach c."""
    c = a = b = 0
    first = True
    for at in range(NEST_HEAD, NEST_HEAD + 4 * nest[AXES], 4):
        index, state = divmod(index, nest[at])
        c, a, b = c + state * nest[at + 1], a + state * nest[at + 2], b + state * nest[at + 3]
        first &= state == 0 or nest[at + 1] != 0
    return c, a, b, first


@plain
def run_nest(ring: Any, nest: Any, c: Any, a: Any, b: Any) -> None:
    """Compute ``c = sum of a * b``, where all but `ring` are pointers."""
    add, _, wide, narrow, single = ring
    block, n_terms = nest[BLOCK], nest[TERMS]
    steps = nest[STEP + 1], nest[STEP + 2]
    whole = block - block % width_of(wide)
    rows = advance(nest, NEST_HEAD + 4 * nest[AXES])
    terms = advance(rows, 3 * nest[ROWS])
    for index in range(nest[OUTER]):
        at_c, at_a, at_b, first = locate(nest, index)
        for row in range(0, 3 * nest[ROWS], 3):
            out = advance(c, at_c + rows[row])
            x, y = advance(a, at_a + rows[row + 1]), advance(b, at_b + rows[row + 2])
            if block == 1:
                total = single if first else load(out, 1, single)
                store(out, 1, _sum(ring, total, single, 1, x, y, 0, (0, 0), terms, n_terms))
            elif nest[STEP]:
                for j in range(0, whole, width_of(wide)):
                    _tile(ring, wide, width_of(wide), first, out, x, y, j, steps, terms, n_terms)
                for j in range(whole, block, width_of(narrow)):
                    _tile(ring, narrow, block - j, first, out, x, y, j, steps, terms, n_terms)
            else:
                many = wide
                for j in range(0, whole, width_of(wide)):
                    many = _sum(ring, many, wide, width_of(wide), x, y, j, steps, terms, n_terms)
                few = fold(add, many, narrow) if whole else narrow
                for j in range(whole, block, width_of(narrow)):
                    few = _sum(ring, few, narrow, block - j, x, y, j, steps, terms, n_terms)
                total = single if first else load(out, 1, single)
                store(out, 1, apply(add, total, fold(add, few, single)))


@inlined
def _tile(
    ring: Any,
    zero: Any,
    count: int,
    first: bool,
    out: Any,
    x: Any,
    y: Any,
    j: int,
    steps: tuple[int, int],
    terms: Any,
    n_terms: int,
) -> None:
    """Add the terms to `count` neighbouring results."""
    total = zero if first else load(advance(out, j), count, zero)
    store(advance(out, j), count, _sum(ring, total, zero, count, x, y, j, steps, terms, n_terms))


@inlined
def _sum(
    ring: Any,
    total: Any,
    zero: Any,
    count: int,
    x: Any,
    y: Any,
    j: int,
    steps: tuple[int, int],
    terms: Any,
    n_terms: int,
) -> Any:
    """Add to `total` the terms of `count` neighbouring cells, from place `j` of the block."""
    for k in range(0, 2 * n_terms, 2):
        p = load(advance(x, terms[k] + j), count, zero) if steps[0] else repeat(x[terms[k]], zero)
        at = terms[k + 1]
        q = load(advance(y, at + j), count, zero) if steps[1] else repeat(y[at], zero)
        total = apply(ring[0], total, apply(ring[1], p, q))
    return total
