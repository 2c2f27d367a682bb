"""The interpreter of a tape, compiled once for each semiring and never for a model."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from factorlab import jit
from factorlab.algebra import tables
from factorlab.algebra.compiled import nests, scaling, simd, tape
from factorlab.algebra.compiled.nests import locate, run_nest
from factorlab.algebra.compiled.scaling import MOST_LANES, Ranges, bound_product, centre_logs
from factorlab.algebra.compiled.simd import VECTOR_OPERATIONS, address, advance, vector
from factorlab.algebra.compiled.tape import (
    AXES,
    FIXED,
    HEAD,
    LENGTH,
    NARROW,
    NEST_HEAD,
    NESTS,
    OPERATION,
    OUT,
    OUTER,
    PICKED,
    PLACE,
    ROWS,
    SUMMED,
    WIDE,
    A,
    B,
)
from factorlab.algebra.tables import TINY, Scaling
from factorlab.aliases import Array
from factorlab.jit import inlined, plain
from factorlab.planning import program
from factorlab.planning.program import CONTRACT, INDICATE, TAKE

POWERS, LOGS = int(Scaling.POWERS), int(Scaling.LOGS)


def range_cells(slots: int, lanes: int) -> int:
    """Count the cells at the start of the workspace that hold the `Ranges`."""
    cells = slots * (2 + lanes) + 4 * MOST_LANES
    return cells + -cells % NARROW


def compile_kernel(add: np.ufunc, mul: np.ufunc) -> Callable[..., int]:
    """Compile the interpreter for a semiring."""
    vectorised = add in VECTOR_OPERATIONS and mul in VECTOR_OPERATIONS
    wide, narrow = (WIDE, NARROW) if vectorised else (1, 1)

    def run(
        zero: float,
        one: float,
        mode: int,
        lanes: int,
        inputs: int,
        instructions: Array,
        slots: Array,
        outputs: Array,
        constants: Array,
        constant_shifts: Array,
        constant_lows: Array,
        given: Array,
        given_shifts: Array,
        given_lows: Array,
        states: Array,
        picked: Array,
        uniforms: Array,
        tolerance: float,
        workspace: Array,
        results: Array,
        result_shifts: Array,
        start: int,
        stop: int,
    ) -> int:
        """Run the rows from `start` to `stop`. Count the unsafe ones, and make their shifts NaN.

        `slots` is (2, slots): each slot's place and its cells. The other arrays are the fields of
        `Operands`, `Picks` and `Results`.
        """
        ring = add, mul, vector(zero, wide), vector(zero, narrow), vector(zero, 1)
        work, fixed, n = address(workspace), address(constants), slots.shape[1]
        unsafe = advance(work, n * (2 + lanes))
        ranges = Ranges(
            lanes, inputs, work, address(slots), advance(address(slots), n),
            work, advance(work, n), advance(work, 2 * n), unsafe, advance(unsafe, MOST_LANES),
        )  # fmt: skip
        shifts, first_given = ranges.shifts, len(constant_lows)
        for slot in range(first_given):
            ranges.low[slot], ranges.high[slot] = constant_lows[slot, 0], 1.0
            for lane in range(lanes):
                shifts[slot * lanes + lane] = constant_shifts[slot, 0]

        rows, failures = states.shape[1], 0
        for row in range(start, stop, lanes):
            live = min(lanes, stop - row)  # further lanes repeat the last row
            for lane in range(lanes):
                unsafe[lane] = 0.0
            at = picks = 0
            while at < len(instructions):
                head = advance(address(instructions), at)
                out, a, b = head[OUT], head[A], head[B]
                at += HEAD + 3 * head[FIXED] + 2 * head[PICKED]
                nest = advance(address(instructions), at)
                if head[OPERATION] == CONTRACT:
                    if mode == POWERS:
                        bound_product(ranges, out, a, b, head[SUMMED])
                        if lanes == 1 and unsafe[0]:
                            break
                    for lane in range(lanes if mode else 0):
                        shifts[out * lanes + lane] = (
                            shifts[a * lanes + lane] + shifts[b * lanes + lane]
                        )
                    for _ in range(head[NESTS]):
                        x, y = _place(nest, 1, work, fixed), _place(nest, 2, work, fixed)
                        run_nest(ring, nest, advance(work, nest[PLACE]), x, y)
                        at, nest = at + nest[LENGTH], advance(nest, nest[LENGTH])
                    if mode == LOGS:
                        centre_logs(ranges, out)
                elif head[OPERATION] == INDICATE:
                    _indicate(
                        ranges,
                        out,
                        advance(address(states), head[SUMMED] * rows + row),
                        live,
                        zero,
                        one,
                    )
                elif head[OPERATION] == TAKE:
                    if a < first_given:
                        _take(
                            ranges,
                            head,
                            nest,
                            constants,
                            constant_shifts,
                            constant_lows,
                            a,
                            states,
                            row,
                            mode,
                        )
                    else:
                        _take(
                            ranges,
                            head,
                            nest,
                            given,
                            given_shifts,
                            given_lows,
                            a - first_given,
                            states,
                            row,
                            mode,
                        )
                    at += nest[LENGTH]
                else:
                    _pick(ring, head, nest, work, fixed, picked, uniforms, picks, tolerance, mode)
                    at, picks = at + nest[LENGTH], picks + 1

            target = advance(address(results), row)
            for i in range(len(outputs)):
                table = advance(work, ranges.places[outputs[i]])
                for cell in range(ranges.cells[outputs[i]]):
                    for lane in range(live):
                        target[lane] = table[cell * lanes + lane]
                    target = advance(target, rows)
                for lane in range(live):
                    result_shifts[i, row + lane] = (
                        shifts[outputs[i] * lanes + lane] if mode else 0.0
                    )
            for lane in range(live):
                if unsafe[lane]:
                    result_shifts[0, row + lane] = math.nan
                    failures += 1
        return failures

    run.__name__ = f"run_{add.__name__}_{mul.__name__}"
    return jit.compile_function(run, [nests, program, scaling, simd, tables, tape], _nrt=False)


@inlined
def _place(nest: Any, operand: int, work: Any, constants: Any) -> Any:
    place = nest[PLACE + operand]
    return advance(work, place) if place >= 0 else advance(constants, ~place)


@inlined
def _indicate(ranges: Ranges, out: int, states: Any, live: int, zero: float, one: float) -> None:
    lanes, table = ranges.lanes, advance(ranges.work, ranges.places[out])
    for state in range(ranges.cells[out]):
        for lane in range(live):
            allowed = (states[lane] < 0) | (states[lane] == state)
            table[state * lanes + lane] = one if allowed else zero
        for lane in range(live, lanes):
            table[state * lanes + lane] = table[state * lanes + live - 1]
    ranges.low[out] = ranges.high[out] = 1.0
    for lane in range(lanes):
        ranges.shifts[out * lanes + lane] = 0.0


@plain
def _take(
    ranges: Ranges,
    head: Any,
    nest: Any,
    cells: Array,
    shifts: Array,
    lows: Array,
    table: int,
    states: Array,
    first_row: int,
    mode: int,
) -> None:
    """Copy each lane's part of an input, which is table number `table` of `cells`."""
    lanes, out, columns = ranges.lanes, head[OUT], cells.shape[1]
    bases = ranges.scratch
    ranges.low[out] = ranges.high[out] = 1.0
    for lane in range(lanes):
        row = min(first_row + lane, states.shape[1] - 1)
        base, column = ~nest[PLACE + 1], min(row, columns - 1)
        for at in range(HEAD, HEAD + 3 * head[FIXED], 3):
            base += states[head[at], row] * head[at + 1]
        bases[lane] = base * columns + column
        ranges.shifts[out * lanes + lane] = shifts[table, column]
        if mode == POWERS and lows[table, column] < TINY:
            ranges.unsafe[lane] = 1.0
        else:
            ranges.low[out] = min(ranges.low[out], lows[table, column])
    rows = advance(nest, NEST_HEAD + 4 * nest[AXES])
    for index in range(nest[OUTER]):
        at_out, at_source, _, _ = locate(nest, index)
        for at in range(0, 3 * nest[ROWS], 3):
            target = advance(ranges.work, nest[PLACE] + at_out + rows[at])
            source = advance(address(cells), (at_source + rows[at + 1]) * columns)
            for lane in range(lanes):
                target[lane] = source[int(bases[lane])]


@plain
def _pick(
    ring: Any,
    head: Any,
    nest: Any,
    work: Any,
    constants: Any,
    picked: Array,
    uniforms: Array,
    number: int,
    tolerance: float,
    mode: int,
) -> None:
    """Choose states for each draw, and write them to `picked`."""
    options, count = advance(work, nest[PLACE]), head[SUMMED]
    last_fixed = HEAD + 3 * head[FIXED]
    before = -1, -1
    for draw in range(picked.shape[1]):
        at_a = at_b = 0
        for at in range(HEAD, last_fixed, 3):
            at_a += picked[head[at], draw] * head[at + 1]
            at_b += picked[head[at], draw] * head[at + 2]
        if (at_a, at_b) != before:
            before = at_a, at_b
            x, y = _place(nest, 1, work, constants), _place(nest, 2, work, constants)
            run_nest(ring, nest, options, advance(x, at_a), advance(y, at_b))
            _accumulate(options, count, len(uniforms) > 0, mode)
        # The options are now a running maximum or sum, so the choice is a bisection.
        total = options[count - 1]
        bar = total * uniforms[number, draw] if len(uniforms) else total - tolerance
        low, high = 0, count - 1
        while low < high:
            middle = (low + high) >> 1
            if options[middle] > bar or (options[middle] == bar and not len(uniforms)):
                high = middle
            else:
                low = middle + 1
        for at in range(last_fixed, last_fixed + 2 * head[PICKED], 2):
            low, picked[head[at], draw] = divmod(low, head[at + 1])


@inlined
def _accumulate(options: Any, count: int, drawing: bool, mode: int) -> None:
    """Turn weights into their running sum for drawing, or scores into their running maximum."""
    if drawing and mode == LOGS:
        top = -math.inf
        for i in range(count):
            top = max(top, options[i])
        for i in range(count):
            options[i] = math.exp(options[i] - top)
    for i in range(1, count):
        options[i] = options[i] + options[i - 1] if drawing else max(options[i], options[i - 1])
