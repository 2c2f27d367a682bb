"""Binary contraction trees in flat arrays: grown from an order, then improved by rotations."""

import heapq
from typing import NamedTuple

import numpy as np

from factorlab.aliases import Array
from factorlab.jit import Kernel, helper, inlined

WRITE_COST = 6.0  # storing a cell and reading it back, in multiply-adds
PARTNERS = 8  # tables of a bucket that are tried as the partner of its smallest


class Tree(NamedTuple):
    """A tree over ``m`` tables: nodes ``0..m-1`` are the leaves, and the last is the root."""

    children: Array  # (nodes, 2); -1 at a leaf
    scopes: Array  # (nodes + 1, room): the variables of each node; the last row is scratch
    lengths: Array  # (nodes + 1,)
    cells: Array  # (nodes + 1,)
    sizes: Array  # (variables,) floats
    holders: Array  # (variables,): tables not yet joined that hold it, and one more if kept
    marks: Array  # (variables,) scratch, all zero between calls

    def copy(self) -> "Tree":
        """Return a tree that shares no array with this one."""
        return Tree(*(array.copy() for array in self))


def plant(scopes: Array, lengths: Array, sizes: Array, holders: Array, room: int) -> Tree:
    """Start a tree from its leaves, with room for scopes of `room` variables."""
    m, widest = scopes.shape
    tree = Tree(
        np.full((2 * m - 1, 2), -1, np.int64),
        np.zeros((2 * m, max(room, widest)), np.int64),
        np.zeros(2 * m, np.int64),
        np.ones(2 * m),
        sizes,
        holders.copy(),
        np.zeros(len(sizes), np.int64),
    )
    tree.scopes[:m, :widest] = scopes
    tree.lengths[:m] = lengths
    return tree


@Kernel
def grow(tree: Tree, position: Array) -> None:
    """Join the tables bucket by bucket, in the elimination order `position`."""
    m = len(tree.lengths) // 2
    waiting = [_entry(tree, position, node) for node in range(m)]
    heapq.heapify(waiting)
    for node in range(m, 2 * m - 1):
        bucket, _, first = heapq.heappop(waiting)
        partner = heapq.heappop(waiting)
        others = [partner]
        while waiting and waiting[0][0] == bucket and len(others) < PARTNERS:
            others.append(heapq.heappop(waiting))
            if _flops(tree, first, others[-1][2]) < _flops(tree, first, partner[2]):
                partner = others[-1]
        for other in others:
            if other[2] != partner[2]:
                heapq.heappush(waiting, other)
        _join(tree, node, first, partner[2])
        heapq.heappush(waiting, _entry(tree, position, node))


@Kernel
def follow(tree: Tree, steps: Array) -> None:
    """Join the tables as `steps` says: row ``i`` holds the children of node ``m + i``."""
    for i in range(len(steps)):
        _join(tree, len(steps) + 1 + i, steps[i, 0], steps[i, 1])


@helper
def _entry(tree: Tree, position: Array, node: int) -> tuple[int, float, int]:
    """Measure a node, and rank it by its bucket and then its size."""
    bucket = len(position) if tree.lengths[node] else -1
    tree.cells[node] = 1.0
    for i in range(tree.lengths[node]):
        bucket = min(bucket, position[tree.scopes[node, i]])
        tree.cells[node] *= tree.sizes[tree.scopes[node, i]]
    # Scalars wait for the end, where they multiply only each other and the result.
    return (bucket if bucket >= 0 else len(position)), tree.cells[node], node


@helper
def _join(tree: Tree, node: int, a: int, b: int) -> None:
    """Make `node` the product of `a` and `b`, without the variables that nothing else holds."""
    tree.children[node, 0] = a
    tree.children[node, 1] = b
    _mark(tree, a, 1)
    _mark(tree, b, 1)
    for child in (a, b):
        for i in range(tree.lengths[child]):
            v = tree.scopes[child, i]
            if tree.marks[v]:
                tree.holders[v] -= tree.marks[v] - 1
                tree.marks[v] = 0
                if tree.holders[v] > 1:
                    tree.scopes[node, tree.lengths[node]] = v
                    tree.lengths[node] += 1


@Kernel
def rotate(tree: Tree, sweeps: int, heat: float, floor: float) -> tuple[float, int]:
    """Turn ``(a b) c`` into ``a (b c)`` wherever that is cheaper, or while hot, not much dearer.

    The heat falls to zero over the sweeps. Steps under `floor` multiply-adds are left alone.
    Returns the cost of the tree, and the number of rotations tried.
    """
    m = len(tree.lengths) // 2
    spare = 2 * m - 1
    costs = np.zeros(2 * m - 1)
    for node in range(m, spare):
        costs[node] = _flops(tree, tree.children[node, 0], tree.children[node, 1])
    state, tried = 1, 0
    for sweep in range(sweeps):
        slack = heat * max(0.0, 1.0 - 1.1 * (sweep + 1) / sweeps)
        for top in range(m, spare):
            state = state * 48271 % 2147483647  # the same draws interpreted and compiled
            side, turn = state >> 3 & 1, state >> 4 & 1
            if tree.children[top, side] < m:
                side = 1 - side
            inner, c = tree.children[top, side], tree.children[top, 1 - side]
            if inner < m or costs[top] + costs[inner] < floor:
                continue
            a, b = tree.children[inner, turn], tree.children[inner, 1 - turn]
            tried += 1
            below = _regroup(tree, top, a, b, c)
            if below < 0:
                continue
            above = _flops(tree, a, spare)
            old = costs[top] + costs[inner] + WRITE_COST * tree.cells[inner]
            draw = state / 2147483647
            if above + below + WRITE_COST * tree.cells[spare] <= old * (1.0 + slack * draw**3):
                tree.children[top, 1 - side], tree.children[inner, turn] = a, c
                costs[top], costs[inner] = above, below
                tree.lengths[inner], tree.cells[inner] = tree.lengths[spare], tree.cells[spare]
                for i in range(tree.lengths[spare]):
                    tree.scopes[inner, i] = tree.scopes[spare, i]
    total = 0.0
    for node in range(m, spare):
        total += costs[node] + WRITE_COST * tree.cells[node]
    return total, tried


@inlined
def _regroup(tree: Tree, top: int, a: int, b: int, c: int) -> float:
    """Put the product of `b` and `c` in the spare row; return its cost, or -1 without room."""
    spare = len(tree.lengths) - 1
    length, cells, flops = 0, 1.0, 1.0
    _mark(tree, top, 2)
    _mark(tree, a, 2)
    for child in (b, c):
        for i in range(tree.lengths[child]):
            v = tree.scopes[child, i]
            if tree.marks[v] & 1 == 0:
                flops *= tree.sizes[v]
                if tree.marks[v]:  # still needed by `a` or above `top`
                    tree.scopes[spare, min(length, tree.scopes.shape[1] - 1)] = v
                    length += 1
                    cells *= tree.sizes[v]
                tree.marks[v] += 1
    for node in (a, b, c):
        for i in range(tree.lengths[node]):
            tree.marks[tree.scopes[node, i]] = 0
    tree.lengths[spare], tree.cells[spare] = length, cells
    return flops if length <= tree.scopes.shape[1] else -1.0


@inlined
def _flops(tree: Tree, a: int, b: int) -> float:
    """Count the cells of the product of two nodes."""
    flops: float = tree.cells[a]
    _mark(tree, a, 1)
    for i in range(tree.lengths[b]):
        if not tree.marks[tree.scopes[b, i]]:
            flops *= tree.sizes[tree.scopes[b, i]]
    _mark(tree, a, -1)
    return flops


@inlined
def _mark(tree: Tree, node: int, amount: int) -> None:
    for i in range(tree.lengths[node]):
        tree.marks[tree.scopes[node, i]] += amount
