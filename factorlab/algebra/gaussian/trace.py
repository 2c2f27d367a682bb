"""What an elimination does to the right-hand sides, as a list of operations on registers.

The coefficients of Gaussian rows do not depend on the observed values. So they are eliminated
once, and the trace is replayed for each case of a batch and each step of a steady sequence.
Every row has a register for its right-hand side, and the next one for its reach.
"""

import math
from typing import Any, NamedTuple

from factorlab.algebra.primitives import at
from factorlab.jit import inlined

AGREEING = 1e-13  # the two sides of an exact equation may differ by this share of its reach

# With the registers i and j, and the numbers x and y:
ROTATE = 0  # j -= x i; i += y j
COPY = 1  # j = x i
SUBTRACT = 2  # j -= x i
SET = 3  # j = x
SQUARE = 4  # the log weight falls by x j^2
LOAD = 5  # j = the case's component i
REACH = 6  # j = max(|j|, |x i|)
CHECK = 7  # the weight is zero unless j is, but for rounding

# Entries of `Trace.counts`.
LENGTH, CAPACITY, REGISTERS = range(3)
DEGREE = 3  # exact rows that said 0 = 0
UNDETERMINED = 4  # eliminated columns that no row held
COUNTS = 5


class Trace(NamedTuple):
    """Operations ``(operation, i, j)`` with their numbers ``(x, y)``."""

    counts: Any
    operations: Any
    constant: Any  # (1,): the part of the log weight that all cases share
    numbers: Any


@inlined
def open_trace(integers: Any, floats: Any) -> Trace:
    """View two arrays as a trace."""
    return Trace(at(integers, 0), at(integers, COUNTS), at(floats, 0), at(floats, 1))


@inlined
def emit(trace: Trace, operation: int, i: int, j: int, x: float, y: float) -> None:
    """Add an operation. Past the capacity it is only counted, and the caller must start again."""
    n = trace.counts[LENGTH]
    trace.counts[LENGTH] = n + 1
    n = min(n, trace.counts[CAPACITY])
    trace.operations[3 * n], trace.operations[3 * n + 1], trace.operations[3 * n + 2] = (
        operation,
        i,
        j,
    )
    trace.numbers[2 * n], trace.numbers[2 * n + 1] = x, y


@inlined
def replay(
    trace: Trace,
    registers: Any,
    r: int,
    logs: Any,
    values: Any,
    stride: int,
    cases: Any,
    one: float,
) -> None:
    """Run the trace for `r` cases side by side, and write their log weights.

    Component ``i`` of case ``k`` is ``values[i * stride + cases[k]]``. Constants are
    multiplied by `one`.
    """
    for k in range(r):
        logs[k] = trace.constant[0]
    for n in range(trace.counts[LENGTH]):
        operation, i, x = trace.operations[3 * n], trace.operations[3 * n + 1], trace.numbers[2 * n]
        p, q = at(registers, i * r), at(registers, trace.operations[3 * n + 2] * r)
        if operation == ROTATE:
            y = trace.numbers[2 * n + 1]
            for k in range(r):
                rest = q[k] - x * p[k]
                q[k], p[k] = rest, p[k] + y * rest
        elif operation == COPY:
            for k in range(r):
                q[k] = x * p[k]
        elif operation == SUBTRACT:
            for k in range(r):
                q[k] -= x * p[k]
        elif operation == SET:
            for k in range(r):
                q[k] = x * one
        elif operation == SQUARE:
            for k in range(r):
                logs[k] -= x * q[k] * q[k]
        elif operation == LOAD:
            for k in range(r):
                q[k] = values[i * stride + cases[k]]
        elif operation == REACH:
            for k in range(r):
                q[k] = max(abs(q[k]), abs(x * p[k]))
        else:
            for k in range(r):
                logs[k] = -math.inf if abs(q[k]) > AGREEING * abs(q[r + k]) else logs[k]
