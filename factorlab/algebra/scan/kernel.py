"""The loops of a scan: over the steps, and at each over the stages of the program."""

import math
from types import ModuleType
from typing import Any, NamedTuple

from factorlab.algebra import lanes, primitives
from factorlab.algebra.lanes import LANES, read, write
from factorlab.algebra.primitives import at, max_plus
from factorlab.algebra.scan import arithmetic, wide
from factorlab.algebra.scan.arithmetic import (
    ACCURATE,
    PANEL,
    banded,
    banded_max,
    dense,
    listed,
    multiply,
    normalize_product,
    share,
    weigh,
)
from factorlab.aliases import Array
from factorlab.jit import Kernel, inlined

# A slot is (where, place, row of the offsets or -1); a stage has these fields.
OWN, GIVEN, MESSAGES = range(3)
KIND, OUT, A, B, CELLS, ENDS, TERMS, BAND, MATRIX, SIZE, NEEDED = range(11)  # SIZE is that of a
STAGE = 11
SPARSE = 0  # the terms of each cell are listed as pairs of cells of a and b
ELEMENTWISE = 1  # a, b and the result have one layout
DENSE = 2  # a is a vector, and b a constant matrix that also has a copy in plain floats
BANDED = 3  # b is constant, and a few diagonals of a, or a few of its cells, make all the terms


class Memory(NamedTuple):
    """Where slots lie: for each of three arrays of wide floats, its start and its cells."""

    own: Any
    given: Any
    messages: Any
    sizes: tuple[int, int, int]
    slots: Any
    offsets: Any  # (rows, steps)
    steps: int


def uses() -> list[ModuleType]:
    """List the modules that the kernels depend on."""
    return [*primitives.compiled_twins(), arithmetic, lanes, wide]


@inlined
def operand(memory: Memory, slot: int, step: int) -> tuple[Any, Any]:
    """Return the mantissas and the exponents of a slot at a step."""
    where, place, row = (
        memory.slots[3 * slot],
        memory.slots[3 * slot + 1],
        memory.slots[3 * slot + 2],
    )
    if row >= 0:
        place += memory.offsets[row * memory.steps + step]
    if where == OWN:
        return at(memory.own, place), at(memory.own, place + memory.sizes[0])
    if where == GIVEN:
        return at(memory.given, place), at(memory.given, place + memory.sizes[1])
    return at(memory.messages, place), at(memory.messages, place + memory.sizes[2])


@inlined
def sum_stage(
    stage: Any, program: Any, matrices: Any, memory: Memory, step: int, scratch: Any
) -> None:
    """Run a stage in sum-product."""
    out, n = operand(memory, stage[OUT], step), stage[CELLS]
    a, kind, matrix = operand(memory, stage[A], step), stage[KIND], at(matrices, stage[MATRIX])
    if kind == BANDED:
        band = at(program, stage[BAND])
        banded(out, a, stage[SIZE], at(band, 1), band[0], matrix, n)
    elif kind == ELEMENTWISE:
        multiply(out, a, operand(memory, stage[B], step), n)
    elif kind == SPARSE or dense(out, a, stage[SIZE], at(matrix, LANES), matrix[0], n, scratch):
        b = operand(memory, stage[B], step)
        ends, terms = at(program, stage[ENDS]), at(program, stage[TERMS])
        for j in range(n):
            if kind == SPARSE or scratch[j] < ACCURATE:
                listed(out, j, a, b, terms, ends[j], ends[j + 1])


@inlined
def _max_stage(stage: Any, program: Any, matrices: Any, memory: Memory, step: int) -> None:
    out, n = operand(memory, stage[OUT], step)[0], stage[CELLS]
    a, b = operand(memory, stage[A], step)[0], operand(memory, stage[B], step)[0]
    matrix, size = at(matrices, stage[MATRIX]), stage[SIZE]
    if stage[KIND] == BANDED:
        band = at(program, stage[BAND])
        banded_max(out, a, size, at(band, 1), band[0], matrix, n)
    elif stage[KIND] == ELEMENTWISE:
        for j in range(0, n, LANES):
            write(out, j, n, read(a, j, n, 0.0) + read(b, j, n, 0.0))
    elif stage[KIND] == DENSE:
        for j in range(0, n, PANEL):
            max_plus(at(out, j), a, at(matrix, LANES + j * size), size, min(PANEL, n - j))
    else:
        ends, terms = at(program, stage[ENDS]), at(program, stage[TERMS])
        for j in range(n):
            best = -math.inf
            for k in range(ends[j], ends[j + 1], 2):
                score = a[terms[k]] + b[terms[k + 1]]
                best = score if score > best else best
            out[j] = best


@inlined
def _pick(
    stage: Any, program: Any, memory: Memory, step: int, cell: int, maximise: bool, uniform: float
) -> Any:
    """Choose a term of one cell: the first of the best, or one in proportion to its weight."""
    ends, terms = at(program, stage[ENDS]), at(program, stage[TERMS])
    start, stop = ends[cell], ends[cell + 1]
    chosen = start
    if stop - start > 2:
        a, b = operand(memory, stage[A], step), operand(memory, stage[B], step)
        if maximise:
            best = -math.inf
            for k in range(start, stop, 2):
                score = a[0][terms[k]] + b[0][terms[k + 1]]
                chosen, best = (k, score) if score > best else (chosen, best)
        else:
            top, total = weigh(a, b, terms, start, stop)
            running = 0.0
            for k in range(start, stop, 2):
                weight = share(a, b, terms[k], terms[k + 1], top)
                chosen = k if weight > 0 and running <= uniform * total else chosen
                running += weight
    return at(terms, chosen)


def _scan(
    program: Array,
    matrices: Array,
    own: Array,
    given: Array,
    messages: Array,
    offsets: Array,
    scratch: Array,
    maximise: bool,
    backwards: bool,
    rows: Array,
    paths: Array,
    cells: Array,
    uniforms: Array,
) -> None:
    """Run the stages at each step; with `paths`, only those that a traceback needs, and trace back.

    `program` is packed: a head (stages, constant stages, the message's slot), the stages, the
    slots, the slots to report, and then the ends and terms. For a traceback, `paths` is
    (draws, messages): the chosen cell of each message. Step ``i`` reads it at ``rows[i]``, and
    writes it at the row before. It also writes the cells that it chose in the slots to report, to
    `cells` (reported, draws, steps), and takes `uniforms` (steps, draws, stages).
    """
    code, steps = at(program, 0), offsets.shape[1]
    head, stages, reported = at(code, code[0]), at(code, code[1]), at(code, code[3])
    sizes = own.shape[1], given.shape[1], messages.shape[1]
    memory = Memory(
        at(own, 0), at(given, 0), at(messages, 0), sizes, at(code, code[2]), at(offsets, 0), steps
    )
    chosen, tracing = at(code, code[4]), len(paths) > 0
    for count in range(steps):
        step = steps - 1 - count if backwards else count
        for s in range(head[1] if count else 0, head[0]):
            stage = at(stages, s * STAGE)
            if tracing and not stage[NEEDED]:
                continue
            if maximise:
                _max_stage(stage, code, at(matrices, 0), memory, step)
            else:
                sum_stage(stage, code, at(matrices, 0), memory, step, at(scratch, 0))
        for draw in range(len(paths)):
            chosen[stages[(head[0] - 1) * STAGE + OUT]] = paths[draw, rows[step]]
            for s in range(head[0] - 1, -1, -1):
                stage = at(stages, s * STAGE)
                uniform = 0.0 if maximise else uniforms[step, draw, s]
                term = _pick(stage, code, memory, step, chosen[stage[OUT]], maximise, uniform)
                chosen[stage[A]], chosen[stage[B]] = term[0], term[1]
            if head[2]:
                paths[draw, rows[step] - 1] = chosen[head[2]]
            for i in range(len(cells)):
                cells[i, draw, step] = chosen[reported[i]]


def _posteriors(first: Array, second: Array, stride: int, out: Array) -> None:
    """Multiply two arrays of wide floats, and normalise each row into `out` (rows, cells).

    They are (2, any) and start at their first row; `second` has its rows `stride` apart.
    """
    n = out.shape[1]
    for row in range(len(out)):
        a = at(first, row * n), at(first, first.shape[1] + row * n)
        b = at(second, row * stride), at(second, second.shape[1] + row * stride)
        normalize_product(at(out, row * n), a, b, n)


scan = Kernel(_scan, uses, _nrt=False)
posteriors = Kernel(_posteriors, uses, _nrt=False)
