"""Run the instructions of a `Program` on blocks of rows in place of tables.

``CONTRACT`` stacks two blocks and eliminates, ``TAKE`` moves observed columns to the right-hand
side, and ``INDICATE`` makes an exact row for each observed component of a variable.
"""

import math
from types import ModuleType
from typing import NamedTuple

from factorlab.algebra.gaussian import triangle
from factorlab.algebra.gaussian.triangle import Triangle, absorb, eliminate, solve, store
from factorlab.aliases import Array
from factorlab.jit import Kernel, inlined, plain
from factorlab.planning.program import INDICATE

OBSERVED = -0.25  # an exact row that is earlier than any other, so it acts as a substitution


class Blocks(NamedTuple):
    """A program, and where its slots lie."""

    code: Array  # these three are `Program.arrays`
    starts: Array
    members: Array
    dims: Array  # (variables,)
    offsets: Array  # (variables,): each one's first row in `Evidence.values`
    dropped: Array  # (variables,): whether it is observed, and has no columns
    places: Array  # (slots,): in `Work.cells`; for an input, its current cell in `Inputs.cells`
    heights: Array  # (slots,): rows
    widths: Array  # (slots,): coefficients in a row
    outputs: Array
    inputs: int
    up: int  # instructions of the up pass
    careful: bool


class Inputs(NamedTuple):
    """The factors. A cell is its log weight and then its rows."""

    cells: Array
    starts: Array  # (inputs,)
    selectors: Array  # (any, 3): an input, a discrete neighbour, and its stride there
    first_rows: Array  # (inputs,): among the rows of all inputs


class Evidence(NamedTuple):
    """The cases, sorted into classes that share their coefficients."""

    values: Array  # (components, cases); NaN where hidden
    states: Array  # (known neighbours, cases)
    sizes: Array  # (hidden neighbours,), which are numbered before the known ones
    order: Array  # (cases,)
    bounds: Array  # (classes + 1,), in `order`
    noise: Array  # (rows of all inputs, cases) to add to the right-hand sides, or empty


class Work(NamedTuple):
    """Scratch space."""

    cells: Array
    buffer: Array
    pivots: Array
    columns: Array  # (variables,), all -1 between steps
    states: Array  # (neighbours,)
    logs: Array
    counts: Array


class Outcome(NamedTuple):
    """Results for each configuration of the hidden neighbours."""

    logs: Array  # (configurations, cases)
    counts: Array  # (classes, configurations, 2), as in `Triangle`
    means: Array  # (configurations, components of all outputs, cases)
    covs: Array  # (classes, configurations, cells of all outputs' covariances)
    rows: Array  # (classes, configurations, cells) of the first output, if wanted


def compiled_parts() -> list[ModuleType]:
    """Import what compiled code on triangles needs."""
    from factorlab.algebra.compiled import rotation, simd
    from factorlab.planning import program

    return [program, rotation, simd, triangle]


def _run(
    blocks: Blocks,
    inputs: Inputs,
    evidence: Evidence,
    work: Work,
    out: Outcome,
    lanes: int,
    maximise: bool,
) -> None:
    """Fill `out`, with up to `lanes` cases of a class side by side."""
    hidden = len(evidence.sizes)
    for group in range(len(evidence.bounds) - 1):
        start, stop = evidence.bounds[group], evidence.bounds[group + 1]
        for i in range(len(evidence.states)):
            work.states[hidden + i] = evidence.states[i, evidence.order[start]]
        for configuration in range(len(out.logs)):
            rest = configuration
            for i in range(hidden - 1, -1, -1):
                rest, work.states[i] = divmod(rest, evidence.sizes[i])
            weight = select(blocks, inputs, work)
            for first in range(start, stop, lanes):
                cases = evidence.order[first : min(stop, first + lanes)]
                r = len(cases)
                for k in range(r + 1):
                    work.logs[k] = 0.0
                work.counts[0] = work.counts[1] = 0
                for i in range(len(blocks.code)):
                    step(blocks, inputs, evidence, work, i, cases, maximise)
                for k in range(r):
                    out.logs[configuration, cases[k]] = work.logs[k] + (work.logs[r] + weight)
                for k in range(2):
                    out.counts[group, configuration, k] = work.counts[k]
                for k in range(out.rows.shape[2]):
                    out.rows[group, configuration, k] = work.cells[
                        blocks.places[blocks.outputs[0]] + k
                    ]
                if out.means.shape[1]:
                    moments(
                        blocks,
                        work,
                        cases,
                        out.means[configuration],
                        out.covs[group, configuration],
                    )


run = Kernel(_run, compiled_parts, _nrt=False)


@inlined
def select(blocks: Blocks, inputs: Inputs, work: Work) -> float:
    """Point each input at its cell for the current states, and add up their log weights."""
    for i in range(blocks.inputs):
        blocks.places[1 + i] = inputs.starts[i] + 1
    for i in range(len(inputs.selectors)):
        state = work.states[inputs.selectors[i, 1]]
        blocks.places[1 + inputs.selectors[i, 0]] += state * inputs.selectors[i, 2]
    weight = 0.0
    for i in range(blocks.inputs):
        weight += inputs.cells[blocks.places[1 + i] - 1]
    return weight


@plain
def moments(blocks: Blocks, work: Work, cases: Array, means: Array, covs: Array) -> None:
    """Write the moments of every output, end to end."""
    component = at = 0
    for slot in blocks.outputs:
        n, r = blocks.widths[slot], len(cases)
        solve(work.cells, blocks.places[slot], n, r, work.buffer, covs, at)
        for i in range(n):
            for k in range(r):
                means[component + i, cases[k]] = work.buffer[i * r + k]
        component, at = component + n, at + n * n


@inlined
def step(
    blocks: Blocks,
    inputs: Inputs,
    evidence: Evidence,
    work: Work,
    i: int,
    cases: Array,
    maximise: bool,
) -> None:
    """Run instruction `i`."""
    out, a, b = blocks.code[i, 1], blocks.code[i, 2], blocks.code[i, 3]
    if blocks.code[i, 0] == INDICATE:
        _indicate(blocks, evidence, work, out, cases)
        return
    if blocks.heights[a] < blocks.heights[b]:
        a, b = b, a
    summed = _number_columns(blocks, work.columns, out, a, b)
    n, r, counting = summed + blocks.widths[out], len(cases), i < blocks.up
    width = (n + r + 7) & ~7
    t = Triangle(work.buffer, work.pivots, n, r, width, blocks.careful, work.logs, work.counts)
    for j in range(n):
        t.pivots[j] = -1

    free = fresh = 0
    for slot in (a, b):
        given = slot <= blocks.inputs
        source, sides = (inputs.cells, 1) if given else (work.cells, r)
        stride = blocks.widths[slot] + 2 * sides + 1
        for index in range(blocks.heights[slot] - 1, -1, -1):  # short rows first, to stay sparse
            row = blocks.places[slot] + index * stride
            if source[row + stride - 1]:
                first = _load(blocks, evidence, work, t, free, slot, source, row, sides, cases)
                if given and len(evidence.noise) and source[row + stride - 1] > 0:
                    deviation = 1 / math.sqrt(source[row + stride - 1])
                    for k in range(r):
                        draw = evidence.noise[inputs.first_rows[slot - 1] + index, cases[k]]
                        t.buffer[free + n + k] += deviation * draw
                free = absorb(t, free, first, counting)
                if free < 0:
                    fresh += (width + r + 8) & ~7
                    free = fresh
    if counting:
        eliminate(t, summed, maximise)
    store(t, summed, work.cells, blocks.places[out], counting)
    for slot in (out, a, b):
        for j in range(blocks.starts[slot], blocks.starts[slot + 1]):
            work.columns[blocks.members[j]] = -1


@inlined
def _number_columns(blocks: Blocks, columns: Array, out: int, a: int, b: int) -> int:
    """Give each variable its first column, the summed ones first, and count their columns."""
    for j in range(blocks.starts[out], blocks.starts[out + 1]):
        columns[blocks.members[j]] = -2
    n = 0
    for slot in (a, b):
        for j in range(blocks.starts[slot], blocks.starts[slot + 1]):
            v = blocks.members[j]
            if columns[v] == -1 and not blocks.dropped[v]:
                columns[v], n = n, n + blocks.dims[v]
    summed = n
    for j in range(blocks.starts[out], blocks.starts[out + 1]):
        columns[blocks.members[j]], n = n, n + blocks.dims[blocks.members[j]]
    return summed


@inlined
def _load(
    blocks: Blocks,
    evidence: Evidence,
    work: Work,
    t: Triangle,
    place: int,
    slot: int,
    source: Array,
    row: int,
    sides: int,
    cases: Array,
) -> int:
    """Copy a row of `slot` to `place` in the triangle, and return its first column."""
    buffer, b = t.buffer, row + blocks.widths[slot]
    w = source[b + 2 * sides]
    for k in range(t.width):
        buffer[place + k] = 0.0
    for k in range(t.r):
        buffer[place + t.n + k] = source[b + min(k, sides - 1)]
        buffer[place + t.width + k] = source[b + sides + min(k, sides - 1)] if w < 0 else 0.0
    buffer[place + t.width + t.r] = w
    first = t.n
    for j in range(blocks.starts[slot], blocks.starts[slot + 1]):
        v = blocks.members[j]
        column = work.columns[v]
        if column >= 0:
            first = min(first, column)
            for d in range(blocks.dims[v]):
                buffer[place + column + d] = source[row + d]
        else:
            for d in range(blocks.dims[v]):
                for k in range(t.r if source[row + d] else 0):
                    term = source[row + d] * evidence.values[blocks.offsets[v] + d, cases[k]]
                    buffer[place + t.n + k] -= term
                    buffer[place + t.width + k] = max(buffer[place + t.width + k], abs(term))
        row += blocks.dims[v]
    return first


@inlined
def _indicate(blocks: Blocks, evidence: Evidence, work: Work, out: int, cases: Array) -> None:
    n, r = blocks.widths[out], len(cases)
    component = blocks.offsets[blocks.members[blocks.starts[out]]]
    for i in range(n):
        row = blocks.places[out] + i * (n + 2 * r + 1)
        for k in range(n):
            work.cells[row + k] = 1.0 if k == i else 0.0
        for k in range(r):
            value = evidence.values[component + i, cases[k]]
            work.cells[row + n + k], work.cells[row + n + r + k] = value, abs(value)
        seen = not math.isnan(work.cells[row + n])
        work.cells[row + n + 2 * r] = OBSERVED if seen else 0.0
