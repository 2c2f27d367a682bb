"""Bring rows to triangular form one at a time, by rotations without square roots.

A triangle has ``n`` columns and ``r`` right-hand sides, which are the cases that share their
coefficients. Its rows lie in one flat buffer, each as ``[a (n), b (r), padding]`` up to `width`,
then ``[reach (r), precision]``. Of two exact rows, the one whose precision is nearer zero stands
earlier in the model.
"""

import math
from typing import NamedTuple

from factorlab.aliases import Array
from factorlab.jit import inlined

LOG_2PI = math.log(2 * math.pi)
CANCELLED = 1e-10  # a difference this small beside its terms is taken for zero, to decide rank
AGREEING = 1e-11  # the same, for the two sides of an exact equation
# Beyond these a row holds no information on a column, or is exact: 1e145 and 1e-125 as a
# standard deviation. Noiseless contracting dynamics reach both within a few hundred steps.
VAGUEST, SHARPEST = 1e-290, 1e250


class Triangle(NamedTuple):
    """A triangle under construction, and the sums that finished rows add to."""

    buffer: Array
    pivots: Array  # (n,): the place of the row that leads each column, or -1
    n: int
    r: int
    width: int
    careful: bool  # whether noisy rows, too, take cancellation for zero
    logs: Array  # (r + 1,): the log weight of each case, and a part that they share
    counts: Array  # (2,): exact rows that said 0 = 0, and columns that nothing determined


def rotate(
    buffer: Array, heavy: int, light: int, start: int, stop: int, ratio: float, gain: float
) -> None:
    """Take `ratio` of the heavy row from the light one, and add `gain` of that to the heavy one.

    Compiled code has its own version, which may also write garbage just before `start`.
    """
    buffer[light + start : light + stop] -= ratio * buffer[heavy + start : heavy + stop]
    buffer[heavy + start : heavy + stop] += gain * buffer[light + start : light + stop]


@inlined
def absorb(t: Triangle, row: int, first: int, counting: bool) -> int:
    """Add the row at the place `row`, which is zero before column `first`.

    Returns the place of a row that was used up, and is free again, or -1.
    """
    buffer, last = t.buffer, t.width + t.r
    for j in range(first, t.n):
        a, w = buffer[row + j], buffer[row + last]
        if a == 0 or 0 <= a * a * w < VAGUEST:
            continue
        pivot = t.pivots[j]
        if pivot < 0:
            t.pivots[j] = row
            return -1
        p, u = buffer[pivot + j], buffer[pivot + last]
        # The heavier row leads; otherwise a precise row would drown a vague one in its rounding.
        if (w < 0 and not w < u < 0) or (u > 0 and a * a * w > p * p * u):
            t.pivots[j] = row
            pivot, row, p, a, u, w = row, pivot, a, p, w, u
        ratio, gain = a / p, 0.0
        if u > 0:
            total = p * p * u + a * a * w
            share = 1 / total
            gain = a * w * share * p
            buffer[pivot + last], buffer[row + last] = total / (p * p), w * (p * p * u * share)
        if w < 0 or t.careful:
            _rotate_carefully(t, pivot, row, j, ratio, gain)
        else:
            rotate(buffer, pivot, row, j + 1, t.width, ratio, gain)
    if counting:
        _settle(t, row)
    return row


@inlined
def _rotate_carefully(
    t: Triangle, heavy: int, light: int, j: int, ratio: float, gain: float
) -> None:
    buffer = t.buffer
    for k in range(j + 1, t.n + t.r):
        rest = buffer[light + k] - ratio * buffer[heavy + k]
        if k < t.n and abs(rest) <= CANCELLED * abs(buffer[light + k]):
            rest = 0.0
        buffer[light + k] = rest
        buffer[heavy + k] += gain * rest
    for k in range(t.width, t.width + t.r):
        buffer[light + k] = max(buffer[light + k], abs(ratio) * buffer[heavy + k])


@inlined
def _settle(t: Triangle, row: int) -> None:
    """Count a row that has no coefficient left: ``0 = b + noise``."""
    buffer, w = t.buffer, t.buffer[row + t.width + t.r]
    if w > 0:
        t.logs[t.r] += 0.5 * (math.log(w) - LOG_2PI)
        for k in range(t.r):
            t.logs[k] -= 0.5 * w * buffer[row + t.n + k] * buffer[row + t.n + k]
    elif w < 0:
        t.counts[0] += 1
        for k in range(t.r):
            if abs(buffer[row + t.n + k]) > AGREEING * buffer[row + t.width + k]:
                t.logs[k] = -math.inf


@inlined
def eliminate(t: Triangle, columns: int, maximise: bool) -> None:
    """Count what the first `columns` give when they are integrated out, or maximised over."""
    for j in range(columns):
        row = t.pivots[j]
        if row < 0:
            t.counts[1] += 1
        elif not maximise:
            t.logs[t.r] -= math.log(abs(t.buffer[row + j]))
        elif t.buffer[row + t.width + t.r] > 0:
            t.logs[t.r] += 0.5 * (math.log(t.buffer[row + t.width + t.r]) - LOG_2PI)
        else:
            t.counts[0] += 1


@inlined
def store(t: Triangle, first: int, cells: Array, place: int, counting: bool) -> None:
    """Write the rows from column `first` on, as ``[a, b (r), reach (r), precision]`` each.

    A noisy row is scaled to lead with one, so that nothing drifts along a chain. An exact row is
    never scaled, so that it keeps its own variable's unit.
    """
    buffer, n, r = t.buffer, t.n - first, t.r
    for i in range(n):
        row, out = t.pivots[first + i], place + i * (n + 2 * r + 1)
        if row < 0:
            cells[out + n + 2 * r] = 0.0
            continue
        w, lead = buffer[row + t.width + r], buffer[row + first + i]
        scale = 1 / lead if w > 0 else 1.0
        for k in range(i):
            cells[out + k] = 0.0
        for k in range(i, n + r):
            cells[out + k] = scale * buffer[row + first + k]
        if w > 0:
            cells[out + i] = 1.0
            if counting and lead != 1:
                t.logs[r] -= math.log(abs(lead))
            w *= lead * lead
            w = w if w < SHARPEST else -0.5  # exact, and earlier than any row of the model
        for k in range(r if w < 0 else 0):
            cells[out + n + r + k] = max(abs(cells[out + n + k]), scale * buffer[row + t.width + k])
        cells[out + n + 2 * r] = w


@inlined
def solve(cells: Array, place: int, n: int, r: int, scratch: Array, cov: Array, at: int) -> None:
    """Turn stored rows into moments: the mean (n, r) in `scratch`, and (n, n) at ``cov[at]``.

    Both are NaN if some direction has no information.
    """
    stride, inverse = n + 2 * r + 1, n * r
    for i in range(n - 1, -1, -1):
        row = place + i * stride
        w = cells[row + stride - 1]
        lead = 1 / cells[row + i] if w else math.nan
        for k in range(r):
            scratch[i * r + k] = lead * cells[row + n + k]
        for k in range(n):
            scratch[inverse + i * n + k] = 0.0
        scratch[inverse + i * n + i] = lead / math.sqrt(w) if w > 0 else lead * 0.0
        for j in range(i + 1, n):
            a = lead * cells[row + j]
            if a:
                for k in range(r):
                    scratch[i * r + k] -= a * scratch[j * r + k]
                for k in range(j, n):
                    scratch[inverse + i * n + k] -= a * scratch[inverse + j * n + k]
        for j in range(i, n):
            total = 0.0
            for k in range(j, n):
                total += scratch[inverse + i * n + k] * scratch[inverse + j * n + k]
            cov[at + i * n + j] = cov[at + j * n + i] = total if w else math.nan
