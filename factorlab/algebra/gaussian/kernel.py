"""The two loops around an elimination: over a batch of cases, and along a sequence."""

import math
from types import ModuleType

from factorlab.algebra import primitives
from factorlab.algebra.gaussian import TAIL, condensing, elimination, moments, trace, triangle
from factorlab.algebra.gaussian.condensing import SHORTEST, apply_condensed, condense
from factorlab.algebra.gaussian.elimination import FACTORS, RESULT, ZERO, eliminate, open_blocks
from factorlab.algebra.gaussian.trace import (
    CAPACITY,
    DEGREE,
    LENGTH,
    UNDETERMINED,
    open_trace,
    replay,
)
from factorlab.algebra.primitives import at
from factorlab.aliases import Array
from factorlab.jit import Kernel, inlined

SETTLED = 4e-15  # a message that changes by less, relative to its own scale, has stopped


def _uses() -> list[ModuleType]:
    return [*primitives.compiled_twins(), condensing, elimination, moments, trace, triangle]


def _batch(
    program: Array,
    factors: Array,
    scratch: Array,
    operations: Array,
    numbers: Array,
    registers: Array,
    lanes: int,
    traced: bool,
    values: Array,
    states: Array,
    sizes: Array,
    order: Array,
    bounds: Array,
    logs: Array,
    counts: Array,
    sides: Array,
    matrices: Array,
) -> bool:
    """Solve each class of cases for each configuration of the hidden neighbours.

    Class ``g`` is the cases ``order[bounds[g]:bounds[g + 1]]``. If `traced`, there is one class
    and one configuration, and the trace is already there. The last four arrays are filled in:
    (configurations, cases), (classes, configurations, 2), (configurations, results, cases) and
    (classes, configurations, cells). Returns False if the trace was too short.
    """
    blocks, record = open_blocks(program), open_trace(operations, numbers)
    cases, weights = values.shape[1], at(registers, len(registers) - lanes)
    for group in range(len(bounds) - 1):
        start, stop = bounds[group], bounds[group + 1]
        for i in range(len(states)):
            blocks.states[len(sizes) + i] = states[i, order[start]]
        for configuration in range(len(logs)):
            rest = configuration
            for i in range(len(sizes) - 1, -1, -1):
                rest, blocks.states[i] = divmod(rest, sizes[i])
            if not traced:
                out = at(matrices, (group * len(logs) + configuration) * matrices.shape[2])
                eliminate(
                    blocks,
                    at(factors, 0),
                    at(scratch, 0),
                    record,
                    at(values, order[start]),
                    cases,
                    out,
                )
                if record.counts[LENGTH] > record.counts[CAPACITY]:
                    return False
            counts[group, configuration, 0] = record.counts[DEGREE]
            counts[group, configuration, 1] = record.counts[UNDETERMINED]
            for first in range(start, stop, lanes):
                r, members = min(lanes, stop - first), at(order, first)
                if r == 1:  # as a constant, which leaves no loops
                    replay(record, at(registers, 0), 1, weights, at(values, 0), cases, members, 1.0)
                else:
                    replay(record, at(registers, 0), r, weights, at(values, 0), cases, members, 1.0)
                for i in range(-1, sides.shape[1]):
                    source = weights if i < 0 else at(registers, (blocks.settings[RESULT] + i) * r)
                    row = (configuration * sides.shape[1] + i) * cases
                    target = at(logs, configuration * cases) if i < 0 else at(sides, row)
                    for k in range(r):
                        target[members[k]] = source[k]
    return True


def _scan(
    program: Array,
    factors: Array,
    scratch: Array,
    operations: Array,
    numbers: Array,
    registers: Array,
    values: Array,
    states: Array,
    watched: Array,
    rows: Array,
    sides: Array,
    kinds: Array,
    matrices: Array,
    out_sides: Array,
    out_kinds: Array,
    out_matrices: Array,
    used: int,
    logs: Array,
    undetermined: Array,
    room: Array,
) -> int:
    """Run the program once for each case, with stored messages as its last inputs.

    A message is a row of `sides`, and the row of `matrices` that `kinds` names. `rows` is
    (messages + 1, cases): which messages each case reads, and the row of the ``out_`` arrays that
    it writes, which may be the same arrays. The coefficients are eliminated again only when they
    have changed, or the states, or the gaps in the `watched` components. A trace that
    lasts is condensed in `room`.

    Writes each case's log weight, and whether its integral is infinite. Returns how many of
    `out_matrices` are now used, or -1 if the trace was too short.
    """
    blocks, record = open_blocks(program), open_trace(operations, numbers)
    cases, messages, weight = values.shape[1], len(rows) - 1, at(registers, len(registers) - 1)
    first_slot, result, kind = 1 + blocks.settings[FACTORS], blocks.settings[RESULT], -1
    feeds_back, zero = messages == 1 and used > 0, at(blocks.settings, ZERO)
    carried, results, streak, columns = messages * sides.shape[1], out_sides.shape[1], 0, 0
    n, height = blocks.widths[first_slot], blocks.heights[first_slot]
    for case in range(cases):
        same = case > 0
        for i in range(len(states)):
            same &= blocks.states[i] == states[i, case]
            blocks.states[i] = states[i, case]
        for i in range(len(watched) if same else 0):
            same &= math.isnan(values[watched[i], case]) == math.isnan(values[watched[i], case - 1])
        for m in range(messages if same else 0):
            same &= kinds[rows[m, case]] == kinds[rows[m, case - 1]]
        for m in range(messages):
            source = at(sides, rows[m, case] * 2 * height)
            for k in range(2 * height):
                registers[2 * height * m + k] = source[k]
            if not same:
                target, cells = at(scratch, blocks.places[first_slot + m]), matrices.shape[1]
                primitives.copy(target, at(matrices, kinds[rows[m, case]] * cells), cells, 1.0)
                for i in range(height):
                    tail = at(target, i * (n + TAIL) + n)
                    tail[0], tail[1] = 2 * (height * m + i), 1.0
        if not same:
            out = at(out_matrices, used * out_matrices.shape[1])
            eliminate(blocks, at(factors, 0), at(scratch, 0), record, at(values, case), cases, out)
            if record.counts[LENGTH] > record.counts[CAPACITY]:
                return -1
            kind = kinds[rows[0, case]] if feeds_back else -1
            if not feeds_back or not _settled(
                at(matrices, kind * matrices.shape[1]), out, height, n
            ):
                kind, used = used, used + 1
        streak, columns = (streak + 1, columns) if same else (0, 0)
        if streak == carried + len(values) + 1 and record.counts[LENGTH] >= SHORTEST:
            kept = at(room, len(room) - carried)  # the matrix is found in the same registers
            primitives.copy(kept, at(registers, 0), carried, 1.0)
            columns = condense(
                record, at(registers, 0), carried, len(values), result, results, zero, at(room, 0)
            )
            primitives.copy(at(registers, 0), kept, carried, 1.0)
        if columns:
            fall = apply_condensed(
                at(registers, 0),
                carried,
                len(values),
                at(values, case),
                cases,
                results,
                columns,
                at(room, 0),
            )
            weight[0], source = record.constant[0] - fall, at(room, carried + len(values) + 1)
        else:
            replay(record, at(registers, 0), 1, weight, at(values, case), cases, zero, 1.0)
            source = at(registers, result)
        target = at(out_sides, rows[messages, case] * results)
        for k in range(results):
            target[k] = source[k]
        out_kinds[rows[messages, case]] = kind
        logs[case], undetermined[case] = weight[0], record.counts[UNDETERMINED] > 0
    return used


@inlined
def _settled(old: Array, new: Array, height: int, n: int) -> bool:
    """Say whether two messages have the same coefficients, in any units, but for rounding."""
    stride = n + TAIL
    for i in range(height):
        w = new[i * stride + n + 2]
        if abs(w - old[i * stride + n + 2]) > SETTLED * abs(w):
            return False
    for i in range(height):
        for j in range(n):
            w, u, a = new[i * stride + n + 2], new[j * stride + n + 2], new[i * stride + j]
            scale = math.sqrt(u / w) if w > 0 and u > 0 else 0.0
            if abs(a - old[i * stride + j]) > SETTLED * (abs(a) + scale):
                return False
    return True


batch = Kernel(_batch, _uses, _nrt=False)
scan = Kernel(_scan, _uses, _nrt=False)
