"""Many Gaussians in covariance-root form, and the operations of kernels on one of them.

Each *row* is one number, such as a component of a variable. It is its mean plus its loadings on
some independent noises, the *columns*, each of which has a variance. So a variance of zero needs
no special case. To observe a row, the columns are rotated until only one of them loads on it,
and that one is retired. No covariance is ever subtracted from another.

Unlike the information rows of `factorlab.algebra.gaussian`, this form shows the mean and the
spread, which is what collapsing a mixture and drawing particles need at every step.

Row 0 is scratch. A Gaussian over n numbers is *carried* between slices as an array (n + 2, n): its
mean, its reach, and the columns of a triangular root. The reach is the largest term that went
into the mean, which tells rounding from contradiction.
"""

import math
import sys
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra import lanes, primitives
from factorlab.algebra.gaussian.trace import AGREEING
from factorlab.algebra.gaussian.triangle import LOG_2PI, VAGUEST
from factorlab.algebra.lanes import LANES, read, splat, total
from factorlab.algebra.primitives import CANCELLED, aligned, at, clear, copy, rotate, sum_product
from factorlab.aliases import Array
from factorlab.jit import Kernel, inlined, plain

FIRST, COUNT, DEGREE = range(3)  # the first live column; all columns; exact agreements so far
MEAN, REACH, ROOT = range(3)  # rows of a carried Gaussian
NODE, TARGET, PLACE, SOURCES, TERMS, TAIL = range(6)  # fields of an equation
FEW = 3  # up to this many terms, one at a time beats whole vectors


class Swarm(NamedTuple):
    """Weighted Gaussians over the same rows. Those from ``reaches.shape[1]`` on have no spread."""

    logs: Array  # (members,)
    counts: Array  # (members, 3)
    means: Array  # (members, rows)
    reaches: Array  # (members, height)
    variances: Array  # (members, columns); negative once a column is retired
    loadings: Array  # (members, columns, height rounded up to whole vectors)
    room: Array  # scratch, for the two last axes of that


def make_swarm(members: int, rows: int, height: int, columns: int) -> Swarm:
    """Make room for Gaussians, which start as points at zero."""
    shape = members, columns, -(-height // LANES) * LANES
    return Swarm(
        np.zeros(members),
        np.zeros((members, 3), np.int64),
        np.zeros((members, rows)),
        np.zeros((members, height)),
        np.empty(shape[:2]),
        aligned(math.prod(shape))[: math.prod(shape)].reshape(shape),
        np.empty(sum(shape[1:])),
    )


class Normal(NamedTuple):
    """One member of a swarm."""

    log: Any
    counts: Any
    mean: Any
    reach: Any
    variances: Any
    loadings: Any
    height: int
    width: int


@inlined
def member(swarm: Swarm, k: int) -> Normal:
    """View one member."""
    _, columns, width = swarm.loadings.shape
    height = swarm.reaches.shape[1]
    return Normal(
        at(swarm.logs, k), at(swarm.counts, 3 * k), at(swarm.means, k * swarm.means.shape[1]),
        at(swarm.reaches, k * height), at(swarm.variances, k * columns),
        at(swarm.loadings, k * columns * width), height, width,
    )  # fmt: skip


@inlined
def less(a: float, b: float) -> float:
    """Subtract, and give zero where only rounding is left."""
    return a - b if abs(a - b) > CANCELLED * abs(a) else 0.0


@inlined
def new_column(g: Normal, variance: float) -> Any:
    """Add a noise that nothing loads on yet, and return its loadings."""
    c = g.counts[COUNT]
    g.counts[COUNT], g.variances[c] = c + 1, variance
    column = at(g.loadings, c * g.width)
    clear(column, g.width)
    return column


@plain
def begin(g: Normal, carried: Any, n: int, spare: int) -> None:
    """Start with a carried Gaussian in the rows from 1 on, after some `spare` columns."""
    g.counts[FIRST], g.counts[COUNT], g.counts[DEGREE] = spare, 0, 0
    for _ in range(spare):
        new_column(g, 1.0)
    for i in range(g.height):
        g.reach[i] = 0.0
    for i in range(n):
        g.mean[1 + i], g.reach[1 + i] = carried[MEAN * n + i], carried[REACH * n + i]
        copy(at(new_column(g, 1.0), 1), at(carried, (ROOT + i) * n), n, 1.0)


@plain
def subtract(
    g: Normal, target: int, source: int, slopes: Any, n: int, start: int, stop: int
) -> None:
    """Take multiples of the loadings of `n` rows from those of another, in some columns."""
    filled = 0
    for k in range(n):
        filled += slopes[k] != 0
    if filled <= FEW:
        for k in range(n):
            for c in range(start, stop if slopes[k] else 0):
                column = at(g.loadings, c * g.width)
                column[target] = less(column[target], slopes[k] * column[source + k])
        return
    for c in range(start, stop):
        column, sums, squares = at(g.loadings, c * g.width), splat(0.0), splat(0.0)
        for k in range(0, n, LANES):
            terms = read(slopes, k, n, 0.0) * read(at(column, source), k, n, 0.0)
            sums, squares = sums + terms, squares + terms * terms
        rest = less(column[target], total(sums))
        column[target] = rest if rest * rest >= CANCELLED**2 * total(squares) else 0.0


@plain
def isolate(g: Normal, row: int) -> float:
    """Rotate the live columns so that only the first loads on `row`; return the row's variance."""
    first, count, width = g.counts[FIRST], g.counts[COUNT], g.width
    best, heaviest = -1, VAGUEST
    for c in range(first, count):
        a = g.loadings[c * width + row]
        if a * (a * g.variances[c]) > heaviest:
            best, heaviest = c, a * (a * g.variances[c])
    if best < 0:
        for c in range(first, count):
            g.loadings[c * width + row] = 0.0
        return 0.0
    # The heaviest leads; otherwise a vague column would drown a precise one in its rounding.
    pivot, other = at(g.loadings, first * width), at(g.loadings, best * width)
    if best != first:
        g.variances[first], g.variances[best] = g.variances[best], g.variances[first]
        for i in range(width):
            pivot[i], other[i] = other[i], pivot[i]
    lead, inverse, summed = pivot[row], 1 / pivot[row], g.variances[first]
    for c in range(first + 1, count):
        other = at(g.loadings, c * width)
        if other[row]:
            ratio, v, before = other[row] * inverse, g.variances[c], summed
            summed += ratio * (ratio * v)
            share = 1 / summed
            g.variances[c] = v * (before * share)
            rotate(pivot, other, 0, width, ratio, ratio * v * share)
    g.variances[first] = summed
    return float(lead * (lead * summed))


@inlined
def retire(g: Normal, row: int, residual: float, spare: int) -> None:
    """Move an isolated row by `residual`, and fix it there. The `spare` columns move it too."""
    first = g.counts[FIRST]
    pivot = at(g.loadings, first * g.width)
    ratio = residual / pivot[row]
    for i in range(1, g.height):
        move = ratio * pivot[i]
        g.mean[i] += move
        g.reach[i] = max(g.reach[i], abs(move))
    for c in range(spare):
        column = at(g.loadings, c * g.width)
        rotate(pivot, column, 0, g.width, column[row] / pivot[row], 0.0)
    g.counts[FIRST], g.variances[first] = first + 1, -g.variances[first]


@plain
def observe(g: Normal, residual: float, reach: float, floor: float, spare: int) -> float:
    """Observe the scratch row at `residual` from its mean, and return the log density.

    A row whose deviation is within `floor` of its `reach` counts as determined. It then adds to
    the degree if it agrees, and gives -inf if not.
    """
    variance = isolate(g, 0)
    if math.sqrt(variance) > floor * reach:
        retire(g, 0, residual, spare)
        return -0.5 * (residual * (residual / variance) + math.log(variance) + LOG_2PI)
    if variance:
        g.loadings[g.counts[FIRST] * g.width] = 0.0
    if abs(residual) > (AGREEING + 8 * floor) * reach:
        return -math.inf
    g.counts[DEGREE] += 1
    return 0.0


@plain
def generate(g: Normal, code: Array, sources: Any, pool: Any, picks: Any, floor: float) -> None:
    """Run `Equations`. A row whose mean is NaN is generated, and any other is observed there."""
    for e in range(len(code)):
        row, target = at(pool, picks[code[e, NODE]] + code[e, PLACE]), code[e, TARGET]
        tail, seen = at(row, code[e, TAIL]), not math.isnan(g.mean[target])
        mean, reach, place = tail[0], tail[1], 0 if seen else target
        rows, terms, run = at(sources, code[e, SOURCES]), code[e, TERMS], 0
        for k in range(terms):
            source, slope = rows[k], row[k]
            if slope:
                mean -= slope * g.mean[source]
                reach = max(reach, abs(slope * g.mean[source]))
            if source < g.height and (slope or run):  # neighbouring rows are taken together
                reach, run = max(reach, abs(slope) * g.reach[source]), run + 1
                if k + 1 == terms or not source + 1 == rows[k + 1] < g.height:
                    slopes, live = at(row, k + 1 - run), g.counts[FIRST]
                    subtract(g, place, source + 1 - run, slopes, run, live, g.counts[COUNT])
                    run = 0
        if tail[2] > 0:
            new_column(g, 1 / tail[2])[place] = 1.0
        if seen:
            value = g.mean[target]
            g.log[0] += observe(g, value - mean, max(reach, abs(value)), floor, 0)
        else:
            g.mean[target], g.reach[target] = mean, reach


@plain
def gather(pile: Normal, g: Normal, row: int, n: int, start: int, stop: int, weight: float) -> None:
    """Add some columns of `g`, over `n` rows from `row` on, to a `pile` with a weight."""
    for c in range(start, stop):
        column = new_column(pile, weight * abs(g.variances[c]))
        copy(column, at(g.loadings, c * g.width + row), n, 1.0)


@plain
def triangulate(pile: Normal, n: int, root: Any) -> None:
    """Use up a pile, and write the columns (n, n) of a triangular root of its first `n` rows."""
    for i in range(n):
        variance, column = isolate(pile, i), at(pile.loadings, pile.counts[FIRST] * pile.width)
        if variance:
            copy(at(root, i * n), column, n, math.sqrt(variance) / column[i])
            pile.counts[FIRST] += 1
        else:
            for k in range(n):
                root[i * n + k] = 0.0
    pile.counts[FIRST] = pile.counts[COUNT] = 0


def _mix(
    swarm: Swarm, weights: Array, cells: Array, rows: Array, totals: Array, mean: Array, cov: Array
) -> None:
    """Add up the weight (cells,), and the moments over `rows`, of the members in each cell.

    The three results must start as zeros.
    """
    n, height = len(rows), swarm.reaches.shape[1]
    for k in range(len(weights)):
        if weights[k] > 0:
            cell, g = cells[k], member(swarm, k)
            totals[cell] += weights[k]
            share, centre = weights[k] / totals[cell], at(mean, cell * n)
            for a in range(n):
                centre[a] += share * (g.mean[rows[a]] - centre[a])
    for k in range(len(weights)):
        if weights[k] > 0:
            cell, g = cells[k], member(swarm, k)
            share, centre = weights[k] / totals[cell], at(mean, cell * n)
            count, scaled, spread = g.counts[COUNT], at(swarm.room, g.width), at(swarm.room, 0)
            for a in range(n):
                deviation, out = share * (g.mean[rows[a]] - centre[a]), at(cov, (cell * n + a) * n)
                for b in range(a + 1):
                    out[b] += deviation * (g.mean[rows[b]] - centre[b])
                if rows[a] < height:
                    for c in range(count):
                        scaled[c] = max(g.variances[c], 0.0) * g.loadings[c * g.width + rows[a]]
                    sum_product(spread, scaled, g.loadings, count, g.width)
                    for b in range(a + 1):
                        out[b] += share * spread[rows[b]] if rows[b] < height else 0.0
    for cell in range(len(totals)):
        for a in range(n):
            for b in range(a):
                cov[cell, b, a] = cov[cell, a, b]


def uses() -> list[ModuleType]:
    """List the modules that a kernel on swarms depends on."""
    return [*primitives.compiled_twins(), lanes, sys.modules[__name__]]


mix_members = plain(_mix)
mix = Kernel(_mix, uses, _nrt=False)
