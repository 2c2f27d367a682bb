"""Flooding on grids and other banded pairwise graphs, with many edges side by side.

A run is some edges whose two ends both count up by one, so that every inner loop is contiguous.
The tables are positive and of a range that no product of messages can underflow in. That allows
plain weights, and a division for the message that a belief must leave out.
"""

from typing import NamedTuple

import numpy as np

from factorlab import jit
from factorlab.aliases import Array
from factorlab.inference.approximate.graph import FactorGraph, Tables, ranges

LANES = 256  # the longest run
SHORTEST = 6  # edges in the average run, below which the general kernel is as fast
FEW_TABLES = 16  # up to this many are shared, and beyond it each edge gets its own
SAFE = -230.0  # the log of the least product of a variable's messages


class Lattice(NamedTuple):
    """The edges of a graph in runs, and each table as its least cell and the rest."""

    runs: Array  # (runs, 5) the two first variables, the first edge, the length, the first column
    pattern: Array  # (2, states, states) the row of `cells` for a side, its state and the other's
    cells: Array  # (rows, columns); row 0 is the least cell, which stands for all that equal it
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
        keys = [first, second - first, *([table] if shared else [])]
        factors = np.lexsort(keys)
        steps = [np.diff(key[factors], prepend=-2) for key in keys]
        breaks = (steps[0] != 1) | np.any(steps[1:], 0)
        within = np.arange(count) - np.maximum.accumulate(np.where(breaks, np.arange(count), 0))
        edges = np.flatnonzero(within % LANES == 0)
        if SHORTEST * len(edges) > count:
            return None
        heads = factors[edges]
        columns = LANES * table[heads] if shared else edges
        runs = np.stack(
            [first[heads], second[heads], edges, np.diff(edges, append=count), columns], 1
        )
        above = (weights > least).any(1)
        cells = np.vstack([least, weights[above] - (0 if most else least)])
        cells = cells.repeat(LANES, 1) if shared else cells.take(table[factors], 1)
        rows = (above * above.cumsum()).reshape(k, k)
        runs = runs[runs[:, 0].argsort(kind="stable")]  # neighbours meet while in the cache
        return cls(runs, np.stack([rows, rows.T]).copy(), cells, factors, degrees)

    def solve(
        self, fields: Array, most: bool, damping: float, max_iter: int, tol: float
    ) -> tuple[Array, Array, tuple[float, int, float]]:
        """Return one case's inverse messages, its log beliefs, and a report as of `propagate`."""
        k, count = len(self.pattern[0]), len(self.factors)
        logs = fields.reshape(-1, k).T.copy()
        tops = logs.max(0)
        inverse, totals, work = (
            np.ones((2, k, count)),
            np.empty(count),
            np.empty((2 * k + 4, LANES)),
        )
        if tops.min() == -np.inf:
            return inverse, fields, (-np.inf, 0, 0.0)
        logs -= tops
        unary = np.exp(logs)
        belief, product, change = unary.copy(), np.empty_like(unary), np.inf
        step, done = _flood.choose("auto", 1e-5 * inverse.size * min(max_iter, 20)), 0
        while done < max_iter and not change < tol:
            product[:] = unary
            step(*self[:3], most, damping, belief, product, inverse, totals[:0], work)
            belief, product, change, done = product, belief, work[-1].max(), done + 1
        product[:] = 1.0
        step(*self[:3], most, 1.0, belief, product, inverse, totals, work)
        logs += np.log(product)
        peaks = logs.max(0)
        bethe = np.log(totals).sum() + (1 - self.degrees) @ peaks + tops.sum()
        return inverse, (logs - peaks).T.ravel(), (bethe, done, change)

    def inward(self, inverse: Array) -> Array:
        """Turn the inverse messages into those of the general kernel."""
        logs, size = np.log(inverse.min(1, keepdims=True) / inverse), 2 * inverse.shape[1]
        inward = np.empty(logs.size)
        inward[ranges(size * self.factors, np.full(len(self.factors), size))] = np.ravel(
            logs.transpose(2, 0, 1)
        )
        return inward


@jit.inlined
def _add(most: bool, a: float, b: float) -> float:
    return (a if a > b else b) if most else a + b


def flood(
    runs: Array,
    pattern: Array,
    cells: Array,
    most: bool,
    damping: float,
    belief: Array,
    product: Array,
    inverse: Array,
    totals: Array,
    work: Array,
) -> None:
    """Update all messages from `belief` (states, variables), and multiply them into `product`.

    `inverse` (2, states, edges) is one over the message to each end. `totals` gets each edge's
    total, unless it is empty, and ``work[-1]`` the largest relative changes.
    """
    k, change, sums = len(belief), work[-1], work[-2]
    for i in range(len(change)):
        change[i] = 0.0
    for run in runs:
        edge, n, floor = run[2], run[3], cells[0, run[4] :]
        for side in range(2):
            scale = work[2 * k + side]
            for i in range(n):
                scale[i] = 0.0
            for s in range(k):
                cavity, b, old = work[side * k + s], belief[s, run[side] :], inverse[side, s, edge:]
                for i in range(n):
                    cavity[i] = x = b[i] * old[i]
                    scale[i] = _add(most, scale[i], x)
            for i in range(n):
                scale[i] = 1 / scale[i]
        for side in range(2):
            scale = work[2 * k + 1 - side]
            for t in range(k):
                for i in range(n):
                    sums[i] = 0.0
                for s in range(k):
                    if pattern[side, t, s]:
                        cell, cavity = (
                            cells[pattern[side, t, s], run[4] :],
                            work[(1 - side) * k + s],
                        )
                        for i in range(n):
                            sums[i] = _add(most, sums[i], cell[i] * cavity[i])
                old, target = inverse[side, t, edge:], product[t, run[side] :]
                if len(totals) and not side:
                    total, cavity = totals[edge:], work[t]
                    for i in range(n):
                        x = cavity[i] * _add(most, floor[i] / scale[i], sums[i])
                        total[i] = _add(most, total[i], x) if t else x
                for i in range(n):
                    sums[i] = _add(most, floor[i], sums[i] * scale[i])
                for i in range(n if damping else 0):
                    sums[i] = (1 - damping) * sums[i] + damping / old[i]
                for i in range(n):
                    new = sums[i]
                    change[i] = _add(True, change[i], abs(new * old[i] - 1))
                    old[i] = 1 / new
                    target[i] *= new


_flood = jit.Kernel(flood, _nrt=False)
