"""Turn instructions over scopes into loop nests over offsets; see `tape` for the result.

Axes are described by a matrix with one row ``(size, stride in c, in a, in b)`` each, and a
stride of 0 where an operand lacks the axis.
"""

from collections.abc import Callable

import numpy as np

from factorlab import jit
from factorlab.algebra.compiled import tape
from factorlab.algebra.compiled.tape import NARROW, NESTS, WIDE
from factorlab.aliases import Array
from factorlab.jit import inlined, plain
from factorlab.planning import program
from factorlab.planning.program import CONTRACT, INDICATE, PICK, TAKE

MOST_ROWS, MOST_TERMS, LONGEST_BLOCK = 64, 32, 2048
CONSTANT, CONTIGUOUS, SCATTERED = range(3)  # how an operand lies along a block
MOST_AXES = 130


def compile_lowering() -> Callable[..., tuple[Array, int]]:
    """Compile `_lower`."""
    return jit.compile_function(_lower, [tape, program])


def _lower(
    out: Array,
    code: Array,
    starts: Array,
    members: Array,
    sizes: Array,
    places: Array,
    inputs: int,
    lanes: int,
    scratch: int,
    spare: int,
) -> tuple[Array, int]:
    """Write the tape to `out`, from entry 1 to entry ``out[0]``, or to a longer array.

    Returns that array, and how many of the `spare` cells at the place `scratch` it uses.
    Every computed slot has a last axis of `lanes` rows.
    """
    out[0] = 1  # the length so far
    axes, part = np.zeros((MOST_AXES, 4), np.int64), np.zeros((MOST_AXES, 4), np.int64)
    variables, row_of = np.zeros(MOST_AXES, np.int64), np.full(len(sizes), -1, np.int64)
    where = np.zeros(4, np.int64)
    used = 0
    for i in range(len(code)):
        operation, n = code[i, 0], 0
        for column in range(1, 4):
            slot = code[i, column]
            where[column] = places[slot]
            stride = lanes if slot > inputs else 1
            for j in range(starts[slot + 1] - 1, starts[slot] - 1, -1):
                v = members[j]
                if sizes[v] > 1:
                    if row_of[v] < 0:
                        row_of[v], variables[n] = n, v
                        n = _set_axis(axes, n, sizes[v], 0, 0, 0)
                    axes[row_of[v], column] = stride
                    stride *= sizes[v]
        longest = MOST_ROWS
        own, summed = 0, 1  # the axes of `out` come first
        for row in range(n):
            row_of[variables[row]] = -1
            own += axes[row, 1] > 0
            longest = max(longest, axes[row, 0])
            summed *= 1 if axes[row, 1] else axes[row, 0]

        room = 4 * (tape.NEST_HEAD + 6 * n + 5 * longest + 16)  # for four nests and their tables
        if out[0] + room > len(out):
            longer = np.empty(2 * len(out) + room, out.dtype)
            for at in range(out[0]):
                longer[at] = out[at]
            out = longer
        head = out[0]
        fixed = n - own if operation in (TAKE, PICK) else 0
        for column in range(4):
            _push(out, code[i, column])
        picked = own if operation == PICK else 0
        for field in (min(summed, 2**31 - 1), fixed, picked, 0):
            _push(out, field)
        for row in range(n - fixed, n):
            for field in (variables[row], axes[row, 2], axes[row, 3]):
                _push(out, field)
        for row in range(picked):
            for field in (variables[row], axes[row, 0]):
                _push(out, field)

        if operation == CONTRACT:
            if lanes > 1:
                batched_a, batched_b = int(code[i, 2] > inputs), int(code[i, 3] > inputs)
                n = _set_axis(axes, n, lanes, 1, batched_a, batched_b)
            nests, packed = _contraction(out, axes, n, where, part, scratch, spare)
            out[head + NESTS], used = nests, max(used, packed)
        elif operation == INDICATE:
            out[head + tape.SUMMED] = variables[0]
        else:
            out[head + NESTS] = 1
            if operation == PICK:
                where[1] = scratch
                out[head + tape.SUMMED] = _cells(axes, own, 1, 1, 1)
                used = max(used, out[head + tape.SUMMED])
            _nest(out, axes, own, 1, 1, where[1], where[2], where[3])
    return out, used


@plain
def _contraction(
    out: Array, axes: Array, n: int, where: Array, part: Array, scratch: int, spare: int
) -> tuple[int, int]:
    """Emit a contraction; return the number of nests and the scratch cells that they use.

    An operand that is scattered along the best block is first copied to where it is not.
    A scattered result is written there, and then summed into place.
    """
    leader, block = _best_block(axes, n, spare)
    nests, used, m, target = 1, 0, 0, where[1]
    for column in (3, 2, 1):
        if _lie(axes, n, leader, block, column) != SCATTERED:
            continue
        m, stride = 0, block
        for row in range(n):
            old = axes[row, column]
            if 0 < axes[row, leader] < block:
                axes[row, column] = axes[row, leader]
            elif old:
                axes[row, column], stride = stride, stride * axes[row, 0]
            new = axes[row, column]
            if new:
                written, read = (new, old) if column > 1 else (old, new)
                m = _set_axis(part, m, axes[row, 0], written, read, 0)
        if column > 1:
            part_leader, part_block = _best_block(part, m, 0)
            _nest(out, part, m, part_leader, part_block, scratch + used, where[column], ~0)
        where[column] = scratch + used
        nests, used = nests + 1, used + stride + -stride % NARROW
    _nest(out, axes, n, leader, block, where[1], where[2], where[3])
    if where[1] != target:
        leader, block = _best_block(part, m, 0)
        _nest(out, part, m, leader, block, target, where[1], ~0)
    return nests, used


@plain
def _best_block(axes: Array, n: int, spare: int) -> tuple[int, int]:
    """Choose the block: the last cells of one operand, the leader. Return it and their count.

    The costs are nanoseconds, fitted on one machine; only their ratios matter.
    """
    flops = 1
    for row in range(n):
        flops *= axes[row, 0]
    results = _cells(axes, n, 1, 1, 1)
    best, lowest = (1, 1), 0.6 * flops + 0.7 * results
    for leader in range(1, 4 if flops >= 16 else 1):
        block, grown = 1, True
        while grown:
            grown = False
            for row in range(n):
                longer = block * axes[row, 0]
                if axes[row, leader] == block and (block < WIDE or longer <= LONGEST_BLOCK):
                    block, grown = longer, True
                    break
            if not grown:
                break
            vectors = 1.1 * (block // WIDE) + 0.8 * ((block % WIDE + NARROW - 1) // NARROW)
            cost, packed = flops / block * (vectors + 0.6), 0
            for column in range(1, 4):
                lie = _lie(axes, n, leader, block, column)
                cells = _cells(axes, n, leader, block, column)
                if lie == SCATTERED:
                    cost, packed = cost + 25 + 0.6 * cells, packed + cells + NARROW
                if column == 1:
                    cost += cells / block * (4.0 if lie == CONSTANT else vectors + 0.6)
            if cost < lowest and packed <= spare:
                best, lowest = (leader, block), cost
    return best


@plain
def _nest(out: Array, axes: Array, n: int, leader: int, block: int, c: int, a: int, b: int) -> None:
    """Emit the loops over all axes outside the block. This reorders `axes`."""
    head = out[0]
    for field in (0, c, a, b):
        _push(out, field)
    largest = 1
    for column in range(1, 4):
        _push(out, _lie(axes, n, leader, block, column))
        if _cells(axes, n, 1, 1, column) >= _cells(axes, n, 1, 1, largest):
            largest = column
    for field in (block, 1, 0, 1, 1):
        _push(out, field)

    # Walk the largest operand in memory order, after the axes along which it is reused.
    for row in range(1, n):
        while row and axes[row, largest] < axes[row - 1, largest]:
            for column in range(4):
                axes[row, column], axes[row - 1, column] = axes[row - 1, column], axes[row, column]
            row -= 1  # noqa: PLW2901

    tabled = 0  # a bit for each axis that goes into the rows or the terms
    for row in range(n):
        if not 0 < axes[row, leader] < block:
            count = head + (tape.ROWS if axes[row, 1] else tape.TERMS)
            most = MOST_ROWS if axes[row, 1] else MOST_TERMS
            if out[count] == 1 or out[count] * axes[row, 0] <= most:
                out[count] *= axes[row, 0]
                tabled |= 1 << row
            else:
                out[head + tape.OUTER] *= axes[row, 0]
                out[head + tape.AXES] += 1
                for column in range(4):
                    _push(out, axes[row, column])
    for first in (1, 2):  # the rows have offsets in c, a and b; the terms in a and b
        start, fields = out[0], 4 - first
        for _ in range(fields):
            _push(out, 0)
        for row in range(n):
            if tabled >> row & 1 and (axes[row, 1] > 0) == (first == 1):
                for at in range(start, start + (out[0] - start) * (axes[row, 0] - 1)):
                    _push(out, out[at] + axes[row, first + (at - start) % fields])
    out[head + tape.LENGTH] = out[0] - head


@inlined
def _push(out: Array, value: int) -> None:
    out[out[0]] = value
    out[0] += 1


@inlined
def _set_axis(axes: Array, row: int, size: int, in_c: int, in_a: int, in_b: int) -> int:
    axes[row, 0], axes[row, 1], axes[row, 2], axes[row, 3] = size, in_c, in_a, in_b
    return row + 1


@plain
def _lie(axes: Array, n: int, leader: int, block: int, column: int) -> int:
    """Say how an operand lies along the block."""
    constant = contiguous = True
    for row in range(n):
        if 0 < axes[row, leader] < block:
            constant &= axes[row, column] == 0
            contiguous &= axes[row, column] == axes[row, leader]
    return CONSTANT if constant else CONTIGUOUS if contiguous else SCATTERED


@plain
def _cells(axes: Array, n: int, leader: int, block: int, column: int) -> int:
    """Count an operand's cells, if it had all the axes of the block."""
    cells = 1
    for row in range(n):
        if axes[row, column] or 0 < axes[row, leader] < block:
            cells *= axes[row, 0]
    return cells
