"""Bring rows to triangular form one at a time, by rotations without square roots.

In a triangle's buffer, a row is its coefficients, padded to `width`, then its variance and its
register. An exact row has its negative precision in place of a variance; of two, the one nearer
zero stands earlier in the model.
A row that is stored for a later step is ``[a, register, scale, precision]``: its right-hand side
is that multiple of the register.

Where a model has exact rows, they form a second triangle, and are substituted into the noisy ones
only for a column that is eliminated. Solving an exact row for a variable that it barely depends
on would drown what the noisy rows say of that variable.
"""

import math
from typing import Any, NamedTuple

from factorlab.algebra.gaussian import TAIL
from factorlab.algebra.gaussian.trace import (
    CHECK,
    COPY,
    DEGREE,
    REACH,
    REGISTERS,
    ROTATE,
    SET,
    SQUARE,
    SUBTRACT,
    UNDETERMINED,
    Trace,
    emit,
)
from factorlab.algebra.primitives import at, clear, copy, rotate
from factorlab.jit import inlined, plain

LOG_2PI = math.log(2 * math.pi)
# Beyond these a row holds no information on a column, or is exact: 1e145 and 1e-125 as a
# standard deviation. Noiseless contracting dynamics reach both within a few hundred steps.
VAGUEST, SHARPEST = 1e-290, 1e250
MARGIN = 64.0  # how much heavier a row must be to take the lead; near ties cost only time
EARLY = -0.5  # the precision of an exact row that is earlier than any of the model's


class Triangle(NamedTuple):
    """A triangle under construction."""

    buffer: Any
    pivots: Any  # (halves, n): the place of the row that leads each column, or -1
    halves: int  # 2 if exact rows have a triangle of their own
    n: int
    width: int
    counting: bool  # whether the log weight is kept, as in the up pass
    trace: Trace


@inlined
def absorb(t: Triangle, place: int, first: int) -> int:
    """Add the row at `place`, which is zero before column `first`.

    Returns the place of a row that was used up, and is free again, or -1.
    """
    row = at(t.buffer, place)
    v = row[t.width]
    pivots = at(t.pivots, t.n if v < 0 and t.halves == 2 else 0)
    for j in range(first, t.n):
        a = row[j]
        if a == 0 or a * a < VAGUEST * v:
            continue
        if pivots[j] < 0:
            pivots[j], row[t.width] = place, v
            return -1
        pivot = at(t.buffer, pivots[j])
        p, u = pivot[j], pivot[t.width]
        ratio, gain = a / p, 0.0
        # The heavier row leads; otherwise a precise row would drown a vague one in its rounding.
        if (v < 0 and not v < u < 0) or (u > 0 and ratio * (ratio * u) > MARGIN * v):
            pivots[j], place = place, pivots[j]
            pivot, row, ratio, u, v = row, pivot, p / a, v, u
        if u > 0:
            before, v = v, v + ratio * (ratio * u)
            share = 1 / v
            gain, u = ratio * u * share, u * (before * share)
        pivot[t.width] = u
        heavy, light = int(pivot[t.width + 1]), int(row[t.width + 1])
        emit(t.trace, ROTATE if u > 0 else SUBTRACT, heavy, light, ratio, gain)
        if v < 0:
            emit(t.trace, REACH, heavy + 1, light + 1, ratio, 0.0)
        rotate(pivot, row, j + 1, t.n, ratio, gain)
    if t.counting and v > 0:  # nothing is left but 0 = b + noise
        t.trace.constant[0] -= 0.5 * (math.log(v) + LOG_2PI)
        emit(t.trace, SQUARE, 0, int(row[t.width + 1]), 0.5 / v, 0.0)
    elif t.counting:
        t.trace.counts[DEGREE] += 1
        emit(t.trace, CHECK, 0, int(row[t.width + 1]), 0.0, 0.0)
    return place


@plain
def substitute(t: Triangle, columns: int) -> None:
    """Let the exact rows of a second triangle lead their columns, among the first `columns`."""
    for j in range(columns):
        noisy, exact = t.pivots[j], t.pivots[t.n + j]
        if exact >= 0:
            t.pivots[j], t.pivots[t.n + j] = exact, -1
            if noisy >= 0:
                absorb(t, noisy, j)


@inlined
def finish(t: Triangle, summed: int, maximise: bool, out: Any) -> None:
    """Integrate or maximise over the first `summed` columns, and store the other rows in `out`.

    A noisy row is scaled to lead with one, so that nothing drifts along a chain. An exact row is
    never scaled, so that it keeps its own variable's unit.
    """
    n, leads = t.n - summed, 1.0
    for half in range(t.halves):
        for j in range(summed if half else 0, t.n):
            target, place = (
                at(out, (half * n + max(j - summed, 0)) * (n + TAIL)),
                t.pivots[half * t.n + j],
            )
            if place < 0:
                if j >= summed:
                    target[n + 2] = 0.0
                elif t.counting:
                    t.trace.counts[UNDETERMINED] += 1
                continue
            row = at(t.buffer, place)
            w, lead = 1 / row[t.width] if row[t.width] > 0 else row[t.width], row[j]
            if j >= summed:
                _store(t, row, summed, j - summed, w, target)
                leads *= lead if w > 0 else 1.0
            elif not maximise:
                leads *= lead
            elif t.counting and w > 0:
                t.trace.constant[0] += 0.5 * (math.log(w) - LOG_2PI)
            elif t.counting:
                t.trace.counts[DEGREE] += 1
            if not 1e-50 < abs(leads) < 1e50:  # one log serves many rows
                t.trace.constant[0] -= math.log(abs(leads)) if t.counting else 0.0
                leads = 1.0
    if t.counting and leads != 1:
        t.trace.constant[0] -= math.log(abs(leads))


@inlined
def _store(t: Triangle, row: Any, summed: int, i: int, w: float, target: Any) -> None:
    """Store the row of precision `w` that leads column `i` of those that are kept."""
    n, lead = t.n - summed, row[summed + i]
    scale = 1 / lead if w > 0 else 1.0
    copy(target, at(row, summed), n, scale)
    for k in range(i):
        target[k] = 0.0
    if w > 0:
        target[i], w = 1.0, w * lead * lead
    if w > SHARPEST:
        w, register = EARLY, int(row[t.width + 1])
        emit(t.trace, COPY, register, register + 1, 1.0, 0.0)
    target[n], target[n + 1], target[n + 2] = row[t.width + 1], scale, w


@inlined
def start_row(t: Triangle, tail: Any, target: Any, stored: bool) -> int:
    """Start a row at `target` from the tail of a stored row or a factor's; return its register."""
    w, register = tail[2], t.trace.counts[REGISTERS]
    t.trace.counts[REGISTERS] += 2
    clear(target, t.n)
    target[t.width], target[t.width + 1] = 1 / w if w > 0 else w, register
    for part in range(2 if w < 0 else 1):
        if stored:
            emit(t.trace, COPY, int(tail[0]) + part, register + part, tail[1], 0.0)
        else:
            emit(t.trace, SET, 0, register + part, tail[part], 0.0)
    return int(register)


@inlined
def export(trace: Trace, rows: Any, height: int, n: int, register: int, out: Any) -> None:
    """Copy stored rows to `out`, and their right-hand sides and reaches to `register` on."""
    for i in range(height):
        row, target = at(rows, i * (n + TAIL)), at(out, i * (n + TAIL))
        w = row[n + 2]
        for k in range(n + TAIL):
            target[k] = row[k] if w and k < n else 0.0
        target[n + 2] = EARLY if w < 0 else w
        for part in range(2):
            if w < 0 or (w > 0 and not part):
                emit(trace, COPY, int(row[n]) + part, register + 2 * i + part, row[n + 1], 0.0)
            else:
                emit(trace, SET, 0, register + 2 * i + part, 0.0, 0.0)
