"""Solve a block of rows for its mean and covariance."""

import math
from typing import Any

from factorlab.algebra.gaussian import TAIL
from factorlab.algebra.gaussian.trace import COPY, SET, SUBTRACT, Trace, emit
from factorlab.algebra.gaussian.triangle import (
    Triangle,
    absorb,
    finish,
    start_row,
    substitute,
)
from factorlab.algebra.primitives import CANCELLED, at, clear, rotate, sum_product
from factorlab.jit import inlined, plain


@plain
def merge(t: Triangle, rows: Any, order: Any, out: Any) -> None:
    """Make one triangle in `out` of the two in `rows`, with its columns in the `order` found.

    Each exact row is solved for the variable that it depends on most, measured by how loosely
    the noisy rows hold that variable. So no unit matters, and no pivot is needlessly small.
    """
    n, stride, done = t.n, t.n + TAIL, 0
    spreads, exact = at(out, 0), t.buffer
    for j in range(n):
        order[j], weight = j, 1e-280
        t.pivots[j] = t.pivots[n + j] = -1
        for i in range(2 * n):
            w = rows[i * stride + n + 2]
            weight += w * rows[i * stride + j] ** 2 if w > 0 else 0.0
        spreads[j] = 1 / math.sqrt(weight)
    for i in range(2 * n):
        if rows[i * stride + n + 2] < 0 and done < n:
            row, best = at(exact, done * n), done
            for j in range(n):
                row[j] = rows[i * stride + j]
            for k in range(done):
                ratio = row[order[k]] / exact[k * n + order[k]]
                for j in range(n):
                    rest = row[j] - ratio * exact[k * n + j]
                    row[j] = 0.0 if abs(rest) <= CANCELLED * abs(row[j]) else rest
            for k in range(done, n):
                if (
                    abs(row[order[k]]) * spreads[order[k]]
                    > abs(row[order[best]]) * spreads[order[best]]
                ):
                    best = k
            if row[order[best]]:
                for k in range(best, done, -1):  # the others keep the order of their triangle
                    order[k], order[k - 1] = order[k - 1], order[k]
                done += 1
    for sign in (-1, 1):  # the exact rows first, so that no noisy one leads their columns
        for i in range(2 * n):
            row, place = at(rows, i * stride), i * (t.width + 8)
            if sign * row[n + 2] > 0:
                target = at(t.buffer, place)
                start_row(t, at(row, n), target, True)
                target[t.width] = -1.0 - i if sign < 0 else target[t.width]  # in the same order
                for j in range(n):
                    target[j] = row[order[j]]
                absorb(t, place, 0)
        substitute(t, n)
    finish(t, 0, False, out)


@inlined
def solve(
    trace: Trace, rows: Any, n: int, order: Any, register: int, scratch: Any, cov: Any
) -> None:
    """Turn stored rows into their mean, from `register` on, and their covariance (n, n).

    Column ``j`` of the rows is component ``order[j]``. Both are NaN if some direction has no
    information.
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
        emit(trace, COPY, int(row[n]), register + order[i], lead * row[n + 1], 0.0)
        clear(root, n)
        for j in range(i + 1, n):
            if row[j]:
                emit(trace, SUBTRACT, register + order[j], register + order[i], lead * row[j], 0.0)
                rotate(at(scratch, j * width), root, j, n, lead * row[j], 0.0)
        root[i] = lead / math.sqrt(w) if w > 0 else 0.0
        for j in range(n):
            transpose[j * n + order[i]] = root[j]
    for i in range(n):
        sum_product(
            at(cov, order[i] * n), at(scratch, i * width + i), at(transpose, i * n), n - i, n
        )
