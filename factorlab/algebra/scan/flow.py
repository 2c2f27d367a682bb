"""The down pass of a scan: posterior mass flows from each result to the terms that made it.

A term's share of its cell is at most one, so mass is held in plain floats, and no backward
messages are needed. What reaches the cells of a constant table is its expected counts.
"""

import math
from types import ModuleType
from typing import Any

from factorlab.algebra.lanes import LANES, choose, largest, powers, read, splat, total, write
from factorlab.algebra.primitives import at
from factorlab.algebra.scan import kernel
from factorlab.algebra.scan.arithmetic import PANEL, along, level, share
from factorlab.algebra.scan.kernel import (
    BAND,
    BANDED,
    CELLS,
    DENSE,
    ELEMENTWISE,
    ENDS,
    KIND,
    MATRIX,
    OUT,
    SIZE,
    STAGE,
    TERMS,
    A,
    B,
    Memory,
    operand,
    sum_stage,
)
from factorlab.aliases import Array
from factorlab.jit import Kernel, inlined

FAR = 500.0  # bits; a dense sum this far under its largest operand is shared term by term


def _uses() -> list[ModuleType]:
    return [*kernel.uses(), kernel]


@inlined
def _add(cells: Any, j: int, n: int, vector: Any) -> None:
    write(cells, j, n, read(cells, j, n, 0.0) + vector)


@inlined
def _banded(
    out: Any, a: Any, into: Any, stage: Any, band: Any, matrix: Any, counts: Any, rates: Any
) -> None:
    """Share out `rates`, each a result's mass over its mantissa, along a band."""
    n, size, terms, spare = stage[CELLS], stage[SIZE], band[0], at(rates, stage[CELLS])
    for j in range(0, n, LANES):
        rate, top = read(rates, j, n, 0.0), read(out[1], j, n, 0.0)
        top = choose(rate, splat(0.0), top, splat(math.inf))
        for k in range(terms):
            cell, start = 2 * (terms * j + k * LANES), band[1 + 2 * k]
            m = along(a[0], at(band, 1), k, j, size, 0.0) * read(at(matrix, cell), 0, LANES, 0.0)
            e = along(a[1], at(band, 1), k, j, size, -math.inf) - top
            mass = rate * m * powers(e + read(at(matrix, cell + LANES), 0, LANES, 0.0))
            _add(at(counts, cell), 0, LANES, mass)
            if band[2 + 2 * k]:
                write(spare, 0, LANES, mass)
                for i in range(max(0, -j - start), min(LANES, size - j - start)):
                    into[j + start + i] += spare[i]
            else:
                into[start] += total(mass)


@inlined
def _dense(out: Any, a: Any, into: Any, stage: Any, matrix: Any, counts: Any, rates: Any) -> bool:
    """Share out `rates` through a matrix, and say whether some are left there."""
    n, size = stage[CELLS], stage[SIZE]
    scaled, plain = at(rates, (n + LANES) & -LANES), at(rates, 2 * ((n + LANES) & -LANES))
    top, left = level(plain, a, size) + splat(matrix[0] - FAR), splat(0.0)
    for j in range(0, n, LANES):
        rate, gap = read(rates, j, n, 0.0), top - read(out[1], j, n, 0.0)
        near = rate * splat(2.0**FAR) * powers(choose(gap, splat(0.0), splat(-math.inf), gap))
        write(scaled, j, n, near)
        rate = choose(gap, splat(0.0), rate, splat(0.0))
        write(rates, j, n, rate)
        left = left + rate
    for first in range(0, n, PANEL):
        width = min(PANEL, n - first)
        for i in range(size):
            cell, factor, sums = LANES + first * size + i * width, splat(plain[i]), splat(0.0)
            for j in range(0, width if plain[i] else 0, LANES):
                mass = read(at(matrix, cell), j, width, 0.0) * read(
                    at(scaled, first), j, width, 0.0
                )
                mass = mass * factor
                _add(at(counts, cell), j, width, mass)
                sums = sums + mass
            into[i] += total(sums)
    return bool(largest(left) > 0)


@inlined
def _flow_stage(
    stage: Any,
    code: Any,
    matrices: Any,
    counts: Any,
    memory: Memory,
    masses: Memory,
    step: int,
    rates: Any,
) -> None:
    """Move the mass of a stage's result to its operands."""
    n, kind, mass = stage[CELLS], stage[KIND], operand(masses, stage[OUT], step)[0]
    into_a, into_b = operand(masses, stage[A], step)[0], operand(masses, stage[B], step)[0]
    if kind == ELEMENTWISE:
        for j in range(n):
            into_a[j] += mass[j]
            into_b[j] += mass[j]
            mass[j] = 0.0
        return
    out, a = operand(memory, stage[OUT], step), operand(memory, stage[A], step)
    for j in range(n):
        rates[j], mass[j] = mass[j] / max(out[0][j], 1.0), 0.0
    matrix, own = at(matrices, stage[MATRIX]), at(counts, stage[MATRIX])
    if kind == BANDED:
        _banded(out, a, into_a, stage, at(code, stage[BAND]), matrix, own, rates)
    elif kind != DENSE or _dense(out, a, into_a, stage, matrix, own, rates):
        b, ends, terms = (
            operand(memory, stage[B], step),
            at(code, stage[ENDS]),
            at(code, stage[TERMS]),
        )
        for j in range(n):
            for k in range(ends[j], ends[j + 1] if rates[j] else 0, 2):
                part = rates[j] * share(a, b, terms[k], terms[k + 1], out[1][j])
                into_a[terms[k]] += part
                into_b[terms[k + 1]] += part


def _flow(
    program: Array,
    matrices: Array,
    own: Array,
    given: Array,
    messages: Array,
    offsets: Array,
    scratch: Array,
    counts: Array,
    own_mass: Array,
    given_mass: Array,
    message_mass: Array,
) -> None:
    """Run the steps from the last: each one's stages again, and then their mass downwards.

    The first arguments are those of `kernel.scan`, after it has run. Each of the last four has a
    cell for each of `matrices`, `own`, `given` and `messages`, and the mass is added to them.
    """
    code, steps = at(program, 0), offsets.shape[1]
    head, stages, slots = at(code, code[0]), at(code, code[1]), at(code, code[2])
    sizes, moves = (own.shape[1], given.shape[1], messages.shape[1]), at(offsets, 0)
    memory = Memory(at(own, 0), at(given, 0), at(messages, 0), sizes, slots, moves, steps)
    masses = Memory(
        at(own_mass, 0), at(given_mass, 0), at(message_mass, 0), (0, 0, 0), slots, moves, steps
    )
    for step in range(steps - 1, -1, -1):
        for s in range(0 if step == steps - 1 else head[1], head[0] - 1):
            sum_stage(at(stages, s * STAGE), code, at(matrices, 0), memory, step, at(scratch, 0))
        # The constant stages gather the mass of all steps, and pass it on once.
        for s in range(head[0] - 1, head[1] - 1 if step else -1, -1):
            stage, rates = at(stages, s * STAGE), at(scratch, 0)
            _flow_stage(stage, code, at(matrices, 0), at(counts, 0), memory, masses, step, rates)


flow = Kernel(_flow, _uses, _nrt=False)
