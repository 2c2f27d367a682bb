"""Turn a trace that is replayed many times into one matrix.

A replay is a long chain of dependent operations, and a product with a small matrix is not. Its
inputs are the message registers, the case's components, and a one. Its outputs are the result
registers, and then the residuals whose squares lower the log weight.
"""

from typing import Any

from factorlab.algebra.gaussian.trace import CHECK, LENGTH, REACH, SQUARE, Trace, replay
from factorlab.algebra.primitives import at, copy, sum_product
from factorlab.jit import inlined, plain

SHORTEST = 40  # a shorter trace is as quick as its matrix


def room_for(inputs: int, outputs: int) -> int:
    """Count the floats that `condense` needs, where `outputs` includes every possible residual."""
    return (inputs + 3) * outputs + 2 * inputs + 8


@plain
def condense(
    trace: Trace,
    registers: Any,
    carried: int,
    components: int,
    result: int,
    results: int,
    zero: Any,
    room: Any,
) -> int:
    """Write the matrix by replaying each input alone; return its columns, or 0 if there is none.

    `room` is laid out as the inputs, the outputs, the residuals' weights, and the matrix.
    """
    n, columns = carried + components + 1, results
    for k in range(trace.counts[LENGTH]):
        if trace.operations[3 * k] == REACH or trace.operations[3 * k] == CHECK:  # not linear
            return 0
        columns += trace.operations[3 * k] == SQUARE
    weights, matrix = at(room, n + columns), at(room, n + 2 * columns)
    for i in range(n):
        for k in range(n):
            room[k] = 1.0 if k == i else 0.0
        copy(registers, room, carried, 1.0)
        replay(trace, registers, 1, at(room, n), at(room, carried), 1, zero, room[n - 1])
        row, column = at(matrix, i * columns), results
        copy(row, at(registers, result), results, 1.0)
        for k in range(trace.counts[LENGTH]):
            if trace.operations[3 * k] == SQUARE:  # no register is used twice, so it is still there
                row[column], weights[column] = (
                    registers[trace.operations[3 * k + 2]],
                    trace.numbers[2 * k],
                )
                column += 1
    return columns


@inlined
def apply_condensed(
    registers: Any,
    carried: int,
    components: int,
    case: Any,
    stride: int,
    results: int,
    columns: int,
    room: Any,
) -> float:
    """Leave the results after the inputs in `room`, and return what the log weight falls by."""
    n = carried + components + 1
    for k in range(carried):
        room[k] = registers[k]
    for k in range(components):
        value = case[k * stride]
        room[carried + k] = value if value == value else 0.0  # a gap's row is all zeros
    room[n - 1] = 1.0
    outputs, weights = at(room, n), at(room, n + columns)
    sum_product(outputs, room, at(room, n + 2 * columns), n, columns)
    fall = 0.0
    for k in range(results, columns):
        fall += weights[k] * outputs[k] * outputs[k]
    return fall
