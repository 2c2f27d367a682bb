"""Run the instructions of a `Program` on the coefficients of Gaussian rows, and trace the rest.

``CONTRACT`` stacks two blocks and eliminates, ``TAKE`` moves observed columns to the right-hand
side, and ``INDICATE`` makes an exact row for each observed component of a variable.
"""

import math
from typing import Any, NamedTuple

from factorlab.algebra.gaussian import TAIL
from factorlab.algebra.gaussian.moments import merge, solve
from factorlab.algebra.gaussian.trace import (
    COPY,
    DEGREE,
    LENGTH,
    LOAD,
    REACH,
    REGISTERS,
    SUBTRACT,
    UNDETERMINED,
    Trace,
    emit,
)
from factorlab.algebra.gaussian.triangle import (
    Triangle,
    absorb,
    export,
    finish,
    start_row,
    substitute,
)
from factorlab.algebra.primitives import at, copy
from factorlab.jit import inlined, plain
from factorlab.planning.program import INDICATE

OBSERVED = -0.25  # the precision of an observation: earlier than any row, so it substitutes
HIDDEN, DROPPED, INDICATED = range(3)

# Entries of `Blocks.settings`.
INSTRUCTIONS, VARIABLES, OUTPUTS, SELECTORS = range(4)  # how many there are
FACTORS = 4  # inputs that are factors; the others are messages, stored like computed slots
UP = 5  # instructions of the up pass
HALVES, MAXIMISE = 6, 7  # of every triangle; whether to maximise
ROWS = 8  # whether the output is exported as rows, and not solved for its moments
NOISE = 9  # the component that has the first row's noise, or -1
BUFFER = 10  # where the triangle starts in the scratch floats
RESULT, FREE = 11, 12  # the first register of the results, and of the rows in progress
ZERO = 13  # always zero: the list of cases for one case


class Blocks(NamedTuple):
    """A program and the places of its slots, as views of one `packed` array."""

    settings: Any
    code: Any  # these three are `Program.arrays`
    starts: Any
    members: Any
    dims: Any  # for each variable
    offsets: Any  # its first component among the cases' values
    roles: Any  # HIDDEN, DROPPED or INDICATED
    registers: Any  # the first register of its observed value
    places: Any  # for each slot: in the scratch floats; for a factor, its current cell
    heights: Any  # rows
    widths: Any  # coefficients in a row
    outputs: Any
    cells: Any  # for each factor: where its cells start. A cell is a log weight, and then rows
    first_rows: Any  # its first row among those of all factors
    selectors: Any  # triples: a factor, a discrete neighbour, and its stride there
    states: Any  # of the neighbours
    columns: Any  # for each variable, its first column in the current step, or -1
    pivots: Any


@inlined
def open_blocks(array: Any) -> Blocks:
    """View a `packed` array as `Blocks`."""
    a = at(array, 0)
    return Blocks(
        at(a, a[0]), at(a, a[1]), at(a, a[2]), at(a, a[3]), at(a, a[4]), at(a, a[5]),
        at(a, a[6]), at(a, a[7]), at(a, a[8]), at(a, a[9]), at(a, a[10]), at(a, a[11]),
        at(a, a[12]), at(a, a[13]), at(a, a[14]), at(a, a[15]), at(a, a[16]), at(a, a[17]),
    )  # fmt: skip


@plain
def eliminate(
    blocks: Blocks, factors: Any, scratch: Any, trace: Trace, case: Any, stride: int, out: Any
) -> None:
    """Run the program for the neighbours' current states, and for the gaps of one `case`.

    The outputs' covariances, or the one output's rows, go to `out`.
    """
    settings = blocks.settings
    trace.counts[LENGTH] = trace.counts[DEGREE] = trace.counts[UNDETERMINED] = 0
    trace.counts[REGISTERS], trace.constant[0] = settings[FREE], 0.0
    for i in range(settings[FACTORS]):
        blocks.places[1 + i] = blocks.cells[i] + 1
    for i in range(0, 3 * settings[SELECTORS], 3):
        state = blocks.states[blocks.selectors[i + 1]]
        blocks.places[1 + blocks.selectors[i]] += state * blocks.selectors[i + 2]
    for i in range(settings[FACTORS]):
        trace.constant[0] += factors[blocks.places[1 + i] - 1]
    for v in range(settings[VARIABLES]):
        for d in range(blocks.dims[v] if blocks.roles[v] != HIDDEN else 0):
            emit(trace, LOAD, blocks.offsets[v] + d, blocks.registers[v] + d, 0.0, 0.0)

    for i in range(settings[INSTRUCTIONS]):
        slot, a, b = blocks.code[4 * i + 1], blocks.code[4 * i + 2], blocks.code[4 * i + 3]
        if blocks.code[4 * i] == INDICATE:
            _indicate(blocks, trace, slot, at(scratch, blocks.places[slot]), case, stride)
        else:
            _contract(blocks, factors, scratch, trace, slot, a, b, i < settings[UP])

    register, cell = settings[RESULT], 0
    for i in range(settings[OUTPUTS]):
        rows, n = at(scratch, blocks.places[blocks.outputs[i]]), blocks.widths[blocks.outputs[i]]
        if settings[ROWS]:
            export(trace, rows, settings[HALVES] * n, n, register, out)
        else:
            buffer, order = at(scratch, settings[BUFFER]), at(blocks.pivots, 2 * n)
            for j in range(n):
                order[j] = j
            if settings[HALVES] == 2:
                t = Triangle(buffer, blocks.pivots, 2, n, (n + 7) & ~7, False, trace)
                merged = at(buffer, 2 * n * (t.width + 8))
                merge(t, rows, order, merged)
                rows = merged
            solve(trace, rows, n, order, register, buffer, at(out, cell))
        register, cell = register + n, cell + n * n


@inlined
def _contract(
    blocks: Blocks,
    factors: Any,
    scratch: Any,
    trace: Trace,
    out: int,
    a: int,
    b: int,
    counting: bool,
) -> None:
    settings = blocks.settings
    if a <= settings[FACTORS] or (b > settings[FACTORS] and blocks.heights[a] < blocks.heights[b]):
        a, b = b, a  # the larger triangle first: its rows fall into place
    summed = _number_columns(blocks, out, a, b)
    n = summed + blocks.widths[out]
    buffer, width = at(scratch, settings[BUFFER]), (n + 7) & ~7
    halves = settings[HALVES]
    t = Triangle(buffer, blocks.pivots, halves, n, width, counting, trace)
    for j in range(halves * n):
        t.pivots[j] = -1
    free = fresh = 0
    for side in range(2):
        slot = b if side else a
        rows = at(factors if slot <= settings[FACTORS] else scratch, blocks.places[slot])
        for index in range(blocks.heights[slot] - 1, -1, -1):  # short rows first, to stay sparse
            row = at(rows, index * (blocks.widths[slot] + TAIL))
            if row[blocks.widths[slot] + 2]:
                free = absorb(t, free, _load(blocks, t, at(buffer, free), slot, index, row))
                if free < 0:
                    fresh += width + 8
                    free = fresh
    if halves == 2:
        substitute(t, summed)
    finish(t, summed, settings[MAXIMISE] != 0, at(scratch, blocks.places[out]))
    for side in range(3):
        slot = (out, a, b)[side]
        for j in range(blocks.starts[slot], blocks.starts[slot + 1]):
            blocks.columns[blocks.members[j]] = -1


@inlined
def _number_columns(blocks: Blocks, out: int, a: int, b: int) -> int:
    """Give each variable its first column, the summed ones first, and count their columns."""
    columns = blocks.columns
    for j in range(blocks.starts[out], blocks.starts[out + 1]):
        columns[blocks.members[j]] = -2
    n = 0
    for side in range(2):
        slot = b if side else a
        for j in range(blocks.starts[slot], blocks.starts[slot + 1]):
            v = blocks.members[j]
            if columns[v] == -1 and blocks.roles[v] != DROPPED:
                columns[v], n = n, n + blocks.dims[v]
    summed = n
    for j in range(blocks.starts[out], blocks.starts[out + 1]):
        columns[blocks.members[j]], n = n, n + blocks.dims[blocks.members[j]]
    return summed


@inlined
def _load(blocks: Blocks, t: Triangle, target: Any, slot: int, index: int, row: Any) -> int:
    """Copy row number `index` of `slot` into the triangle, and return its first column."""
    trace, tail = t.trace, at(row, blocks.widths[slot])
    w, register = tail[2], start_row(t, tail, target, slot > blocks.settings[FACTORS])
    if w > 0 and slot <= blocks.settings[FACTORS] and blocks.settings[NOISE] >= 0:
        noise = blocks.settings[NOISE] + blocks.first_rows[slot - 1] + index
        emit(trace, LOAD, noise, register + 1, 0.0, 0.0)
        emit(trace, SUBTRACT, register + 1, register, 1 / math.sqrt(w), 0.0)
    first, k = t.n, 0
    for j in range(blocks.starts[slot], blocks.starts[slot + 1]):
        v = blocks.members[j]
        if blocks.columns[v] >= 0:
            first = min(first, blocks.columns[v])
            copy(at(target, blocks.columns[v]), at(row, k), blocks.dims[v], 1.0)
        else:
            for d in range(blocks.dims[v]):
                if row[k + d]:
                    emit(trace, SUBTRACT, blocks.registers[v] + d, register, row[k + d], 0.0)
                    if w < 0:
                        emit(trace, REACH, blocks.registers[v] + d, register + 1, row[k + d], 0.0)
        k += blocks.dims[v]
    return first


@inlined
def _indicate(blocks: Blocks, trace: Trace, slot: int, rows: Any, case: Any, stride: int) -> None:
    n, v = blocks.widths[slot], blocks.members[blocks.starts[slot]]
    for i in range(blocks.heights[slot]):
        row, register = at(rows, i * (n + TAIL)), trace.counts[REGISTERS]
        row[n + 2] = 0.0
        if i < n and not math.isnan(case[(blocks.offsets[v] + i) * stride]):
            trace.counts[REGISTERS] += 2
            for k in range(n):
                row[k] = 1.0 if k == i else 0.0
            row[n], row[n + 1], row[n + 2] = register, 1.0, OBSERVED
            for part in range(2):
                emit(trace, COPY, blocks.registers[v] + i, register + part, 1.0, 0.0)
