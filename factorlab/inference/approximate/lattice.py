"""Flooding on grids and other banded pairwise graphs, with many edges side by side.

A run is some edges whose two ends both count up by one, so that every inner loop is contiguous.
The tables are positive and of a range that no product of messages can underflow in. That allows
plain weights, and a division for the message that a belief must leave out.

Memory is what limits a large grid. So several iterations cross it together, each just far enough
behind the last that its beliefs are complete, and still in the cache.
"""

from typing import NamedTuple

import numpy as np

from factorlab import jit
from factorlab.aliases import Array
from factorlab.inference.approximate.graph import FactorGraph, Tables, bounds, ranges

LANES = 256  # the longest run
DEPTH = 6  # iterations in one pass over the messages
SHORTEST = 6  # edges in the average run, below which the general kernel is as fast
FEW_TABLES = 16  # up to this many are shared, and beyond it each edge gets its own
SAFE = -230.0  # the log of the least product of a variable's messages


class Lattice(NamedTuple):
    """The edges of a graph in runs, and each table as its least cell and the rest."""

    # The two first variables, the first edge, the length, the first column of `cells`, and the
    # range of the variables whose new beliefs must now be started.
    runs: Array  # (runs, 7)
    pattern: Array  # (2, states, states) the row of `cells` for a side, its state and the other's
    cells: Array  # (rows, columns); row 0 is the least cell, which stands for all that equal it
    steps: Array  # (DEPTH * runs, 2) a run and an iteration
    factors: Array  # (edges,) each edge's factor in the graph
    degrees: Array  # (variables,)

    @classmethod
    def of(cls, graph: FactorGraph, tables: Tables, most: bool) -> "Lattice | None":
        """Lay a graph out, if it has loops and is of this kind."""
        count, k = len(graph.tables), int(graph.sizes.max(initial=0))
        pairwise = len(graph.ends) == 2 * count and (graph.sizes == k).all()
        if not (pairwise and graph.fixed and count >= max(len(graph.sizes), LANES)):
            return None
        first, second = graph.ends.reshape(-1, 2).T
        places, table = np.unique(graph.tables, return_inverse=True)
        weights = tables.weights[0, places + np.arange(k * k)[:, None]]
        least, shared = weights.min(0), len(places) <= FEW_TABLES
        degrees = np.bincount(graph.ends, minlength=len(graph.sizes))
        if not least.min() > np.exp(SAFE / degrees.max()):
            return None
        factors, lengths = _runs(first, second, table * shared)
        if SHORTEST * len(lengths) > count:
            return None
        edges = bounds(lengths)[:-1]
        heads = factors[edges]
        columns = LANES * table[heads] if shared else edges
        ends = first[heads], second[heads]
        lows, highs = np.minimum(*ends), np.maximum(*ends) + lengths
        ready = np.maximum.accumulate(np.append(0, highs))
        runs = np.stack([*ends, edges, lengths, columns, ready[:-1], ready[1:]], 1)
        times = lows + (highs - lows).max() * np.arange(DEPTH)[:, None]
        steps = np.stack(np.divmod(times.argsort(None, kind="stable"), len(runs))[::-1], 1)
        above = (weights > least).any(1)
        cells = np.vstack([least, weights[above] - (0 if most else least)])
        cells = cells.repeat(LANES, 1) if shared else cells.take(table[factors], 1)
        rows = (above * above.cumsum()).reshape(k, k)
        return cls(runs, np.stack([rows, rows.T]).copy(), cells, steps, factors, degrees)

    def solve(
        self, fields: Array, most: bool, damping: float, max_iter: int, tol: float
    ) -> tuple[Array, Array, tuple[float, int, float]]:
        """Return one case's inverse messages, its log beliefs, and a report as of `propagate`."""
        k, count, n = len(self.pattern[0]), len(self.factors), len(self.degrees)
        logs = fields.reshape(n, k).T.copy()
        tops, inverse = logs.max(0), np.ones(2 * k * count)
        if tops.min() == -np.inf:
            return inverse, fields, (-np.inf, 0, 0.0)
        logs -= tops
        planes, work = _aligned(3 * k, n).reshape(3, k, -1), _aligned(2 * k + 6, LANES)
        planes[0, :, :n] = np.exp(logs, out=planes[2, :, :n])
        run = _flood.choose("auto", 1e-5 * inverse.size * min(max_iter, 20))
        totals, done, change = np.empty(count), 0, np.inf
        while done < max_iter and not change < tol:
            depth = min(DEPTH, max_iter - done)
            steps = self.steps[self.steps[:, 1] < depth]
            run(*self[:3], steps, done, most, damping, planes, inverse, totals[:0], work)
            done, change = done + depth, work[-1].max()
        planes[2] = planes[1 - done % 2] = 1.0  # one more pass, which changes no message
        steps = self.steps[self.steps[:, 1] == 0]
        run(*self[:3], steps, done, most, 1.0, planes, inverse, totals, work)
        logs += np.log(planes[1 - done % 2, :, :n])
        peaks = logs.max(0)
        logs -= peaks
        bethe = np.log(totals).sum() + ((1 - self.degrees) * peaks).sum() + tops.sum()
        return inverse, logs.T.ravel(), (bethe, done, change)

    def inward(self, inverse: Array) -> Array:
        """Turn the inverse messages into those of the general kernel."""
        k, (edges, lengths) = len(self.pattern[0]), self.runs[:, 2:4].T
        cells = ranges(2 * k * edges, lengths)[:, None] + lengths.repeat(lengths)[
            :, None
        ] * np.arange(2 * k)
        each, inward = inverse[cells].reshape(-1, 2, k), np.empty((len(cells), 2, k))
        inward[self.factors] = np.log(each.min(2, keepdims=True) / each)
        return inward.ravel()


def _runs(first: Array, second: Array, kinds: Array) -> tuple[Array, Array]:
    """Order edges into runs of one kind, by their lowest variable; also return their lengths."""
    keys, places = [first, second - first, kinds], np.arange(len(first))
    edges = np.lexsort(keys)
    breaks = (np.diff([key[edges] for key in keys], prepend=-2) != [[1], [0], [0]]).any(0)
    starts = np.flatnonzero((places - np.maximum.accumulate(places * breaks)) % LANES == 0)
    order = np.minimum(first, second)[edges[starts]].argsort(kind="stable")
    lengths = np.diff(starts, append=len(edges))[order]
    return edges[ranges(starts[order], lengths)], lengths


def _aligned(rows: int, width: int) -> Array:
    """Return zeros whose rows start on cache lines, an odd number of lines apart."""
    width = 8 * (-(-width // 8) | 1)
    cells = np.zeros(rows * width + 8)
    return cells[-cells.ctypes.data % 64 // 8 :][: rows * width].reshape(rows, width)


@jit.inlined
def _add(most: bool, a: float, b: float) -> float:
    return (a if a > b else b) if most else a + b


def flood(
    runs: Array,
    pattern: Array,
    cells: Array,
    steps: Array,
    done: int,
    most: bool,
    damping: float,
    planes: Array,
    inverse: Array,
    totals: Array,
    work: Array,
) -> None:
    """Take `steps`, after `done` iterations.

    `planes` (3, states, variables) holds the beliefs after an even and an odd number of
    iterations, and the fields. `inverse` is one over each message, in a block (2, states, edges)
    for each run. `totals` gets each edge's total, unless it is empty, and ``work[-1]`` the
    largest relative changes in the last iteration.
    """
    k, last, change = planes.shape[1], steps[-1, 1], work[-1]
    for i in range(len(change)):
        change[i] = 0.0
    for step in steps:
        run, level = runs[step[0]], step[1]
        belief, product = planes[(done + level) % 2], planes[(done + level + 1) % 2]
        n, floor, block = run[3], cells[0, run[4] :], inverse[2 * k * run[2] :]
        sums = work[2 * k + 4]
        for s in range(k):
            source, target = planes[2, s, run[5] :], product[s, run[5] :]
            for i in range(run[6] - run[5]):
                target[i] = source[i]
        for side in range(2):
            least, scale = work[2 * k + side], work[2 * k + 2 + side]
            for i in range(n):
                least[i] = 0.0
            for s in range(k):
                cavity, b = work[side * k + s], belief[s, run[side] :]
                old = block[(side * k + s) * n :]
                for i in range(n):
                    cavity[i] = x = b[i] * old[i]
                    least[i] = _add(most, least[i], x)
            for i in range(n):
                scale[i] = 1 / least[i]
                least[i] *= floor[i]
        for side in range(2):
            least, scale = work[2 * k + 1 - side], work[2 * k + 3 - side]
            for t in range(k):
                for i in range(n):
                    sums[i] = least[i]
                for s in range(k):
                    if pattern[side, t, s]:
                        cell = cells[pattern[side, t, s], run[4] :]
                        cavity = work[(1 - side) * k + s]
                        for i in range(n):
                            sums[i] = _add(most, sums[i], cell[i] * cavity[i])
                old, target = block[(side * k + t) * n :], product[t, run[side] :]
                if len(totals) and not side:
                    total, cavity = totals[run[2] :], work[t]
                    for i in range(n):
                        x = cavity[i] * sums[i]
                        total[i] = _add(most, total[i], x) if t else x
                for i in range(n if damping else 0):
                    sums[i] = (1 - damping) * sums[i] + damping / (old[i] * scale[i])
                for i in range(n if level == last else 0):
                    change[i] = _add(True, change[i], abs(sums[i] * scale[i] * old[i] - 1))
                for i in range(n):
                    new = sums[i] * scale[i]
                    old[i] = 1 / new
                    target[i] *= new


_flood = jit.Kernel(flood, _nrt=False)
