"""Bring rows to triangular form one at a time, by rotations without square roots.

In a triangle's buffer, a row is its coefficients, padded to `width`, then its variance and its
register. An exact row has its negative precision in place of a variance; of two, the one nearer
zero stands earlier in the model.
A row that is stored for a later step is ``[a, register, scale, precision]``: its right-hand side
is that multiple of the register.
"""

import math
from typing import Any, NamedTuple

from factorlab.algebra.gaussian import TAIL
from factorlab.algebra.gaussian.trace import (
    CHECK,
    COPY,
    DEGREE,
    REACH,
    ROTATE,
    SET,
    SQUARE,
    SUBTRACT,
    UNDETERMINED,
    Trace,
    emit,
)
from factorlab.algebra.primitives import at, clear, copy, rotate, sum_product
from factorlab.jit import inlined

LOG_2PI = math.log(2 * math.pi)
CANCELLED = 1e-10  # a difference this small beside its terms is taken for zero, to decide rank
# Beyond these a row holds no information on a column, or is exact: 1e145 and 1e-125 as a
# standard deviation. Noiseless contracting dynamics reach both within a few hundred steps.
VAGUEST, SHARPEST = 1e-290, 1e250
MARGIN = 64.0  # how much heavier a row must be to take the lead; near ties cost only time
EARLY = -0.5  # the precision of an exact row that is earlier than any of the model's


class Triangle(NamedTuple):
    """A triangle under construction."""

    buffer: Any
    pivots: Any  # (n,): the place of the row that leads each column, or -1
    n: int
    width: int
    careful: bool  # whether noisy rows, too, take cancellation for zero
    counting: bool  # whether the log weight is kept, as in the up pass
    trace: Trace


@inlined
def absorb(t: Triangle, place: int, first: int) -> int:
    """Add the row at `place`, which is zero before column `first`.

    Returns the place of a row that was used up, and is free again, or -1.
    """
    row = at(t.buffer, place)
    v = row[t.width]
    for j in range(first, t.n):
        a = row[j]
        if a == 0 or a * a < VAGUEST * v:
            continue
        if t.pivots[j] < 0:
            t.pivots[j], row[t.width] = place, v
            return -1
        pivot = at(t.buffer, t.pivots[j])
        p, u = pivot[j], pivot[t.width]
        # The heavier row leads; otherwise a precise row would drown a vague one in its rounding.
        if (v < 0 and not v < u < 0) or (u > 0 and a * a * u > MARGIN * (p * p * v)):
            t.pivots[j], place = place, t.pivots[j]
            pivot, row, p, a, u, v = row, pivot, a, p, v, u
        ratio, gain = a * (1 / p) if u > 0 else a / p, 0.0
        if u > 0:
            before, v = v, v + ratio * ratio * u
            share = 1 / v
            gain, u = ratio * u * share, u * (before * share)
        pivot[t.width] = u
        heavy, light = int(pivot[t.width + 1]), int(row[t.width + 1])
        emit(t.trace, ROTATE if u > 0 else SUBTRACT, heavy, light, ratio, gain)
        if v < 0:
            emit(t.trace, REACH, heavy + 1, light + 1, ratio, 0.0)
        if v < 0 or t.careful:
            for k in range(j + 1, t.n):
                rest = row[k] - ratio * pivot[k]
                row[k] = 0.0 if abs(rest) <= CANCELLED * abs(row[k]) else rest
                pivot[k] += gain * row[k]
        else:
            rotate(pivot, row, j + 1, t.n, ratio, gain)
    if t.counting and v > 0:  # nothing is left but 0 = b + noise
        t.trace.constant[0] -= 0.5 * (math.log(v) + LOG_2PI)
        emit(t.trace, SQUARE, 0, int(row[t.width + 1]), 0.5 / v, 0.0)
    elif t.counting:
        t.trace.counts[DEGREE] += 1
        emit(t.trace, CHECK, 0, int(row[t.width + 1]), 0.0, 0.0)
    return place


@inlined
def finish(t: Triangle, summed: int, maximise: bool, out: Any) -> None:
    """Integrate or maximise over the first `summed` columns, and store the other rows in `out`.

    A noisy row is scaled to lead with one, so that nothing drifts along a chain. An exact row is
    never scaled, so that it keeps its own variable's unit.
    """
    n, leads = t.n - summed, 1.0
    for j in range(t.n):
        target = at(out, max(j - summed, 0) * (n + TAIL))
        if t.pivots[j] < 0:
            if j >= summed:
                target[n + 2] = 0.0
            elif t.counting:
                t.trace.counts[UNDETERMINED] += 1
            continue
        row = at(t.buffer, t.pivots[j])
        w, lead = 1 / row[t.width] if row[t.width] > 0 else row[t.width], row[j]
        if j >= summed:
            scale = 1 / lead if w > 0 else 1.0
            copy(target, at(row, summed), n, scale)
            for k in range(j - summed):
                target[k] = 0.0
            if w > 0:
                target[j - summed], w = 1.0, w * lead * lead
                leads *= lead
            if w > SHARPEST:
                w, register = EARLY, int(row[t.width + 1])
                emit(t.trace, COPY, register, register + 1, 1.0, 0.0)
            target[n], target[n + 1], target[n + 2] = row[t.width + 1], scale, w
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
def export(trace: Trace, rows: Any, n: int, register: int, out: Any) -> None:
    """Copy stored rows to `out`, and their right-hand sides and reaches to `register` on."""
    for i in range(n):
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


@inlined
def solve(trace: Trace, rows: Any, n: int, register: int, scratch: Any, cov: Any) -> None:
    """Turn stored rows into their mean, from `register` on, and their covariance (n, n).

    Both are NaN if some direction has no information.
    """
    for i in range(n):
        if not rows[i * (n + TAIL) + n + 2]:
            for k in range(n):
                emit(trace, SET, 0, register + k, math.nan, 0.0)
            for k in range(n * n):
                cov[k] = math.nan
            return
    # x = root z for independent unit noises z. The scratch holds the root, and then its transpose.
    width = (n + 7) & ~7
    transpose = at(scratch, n * width)
    for i in range(n - 1, -1, -1):
        row, root = at(rows, i * (n + TAIL)), at(scratch, i * width)
        lead, w = 1 / row[i], row[n + 2]
        emit(trace, COPY, int(row[n]), register + i, lead * row[n + 1], 0.0)
        clear(root, n)
        for j in range(i + 1, n):
            if row[j]:
                emit(trace, SUBTRACT, register + j, register + i, lead * row[j], 0.0)
                rotate(at(scratch, j * width), root, j, n, lead * row[j], 0.0)
        root[i] = lead / math.sqrt(w) if w > 0 else 0.0
        for j in range(n):
            transpose[j * n + i] = root[j]
    for i in range(n):
        sum_product(at(cov, i * n), at(scratch, i * width + i), at(transpose, i * n), n - i, n)
