"""Greedy elimination orders: min-fill and its weighted and randomised relatives."""

import heapq

import numpy as np

from factorlab.aliases import Array
from factorlab.jit import Kernel, helper, inlined

# Columns of the tally that is kept up to date for each variable.
WEIGHT = 0  # its own weight; an edge weighs the product of its ends
BITS = 1  # log2 of its size, in units of 1 / UNIT so that sums are exact in any order
AROUND = 2  # total weight of its neighbours
FILL = 3  # total weight of the edges missing between its neighbours
CLIQUE = 4  # total bits of itself and its neighbours
STALE = 5  # whether its score must be computed again
GONE = 6  # whether it is eliminated
UNIT = 1024


@Kernel
def greedy_order(
    scopes: Array,
    lengths: Array,
    weights: Array,
    bits: Array,
    stage: Array,
    noise: Array,
    size_share: float,
    most_bits: int,
) -> tuple[Array, int, int]:
    """Eliminate the variable with the lowest score until only the kept ones are left.

    Scores are updated edge by edge, so neither a long chain nor a hub costs quadratic time.

    Parameters
    ----------
    scopes, lengths : (tables, any) and (tables,) int arrays
        Table ``t`` holds the variables ``scopes[t, :lengths[t]]``.
    stage : (variables,) int array
        Lower stages (0 to ``variables``) go first. A negative stage means kept.
    weights, bits, noise : (variables,) arrays
        A variable's score is ``noise * (fill + size_share * clique bits)``.
    size_share : float
    most_bits : int
        Give up at a clique of more bits than this.

    Returns
    -------
    position : (variables,) int array
        When each variable goes; kept ones share the position ``variables``.
    widest : int
        Variables in the largest clique, or -1 after giving up.
    work : int
        Set operations done.
    """
    n = len(weights)
    position = np.full(n, n, np.int64)
    tally = np.zeros((n, 7), np.int64)
    # Lists, and a set that only grows: in Numba 0.68 a lookup can hang after `set.discard`.
    near = [[v for _ in range(0)] for v in range(n)]
    edges = {-n}  # no edge: it gives the set its type
    stale = list(range(n))
    for v in range(n):
        tally[v, WEIGHT] = weights[v]
        tally[v, BITS] = tally[v, CLIQUE] = bits[v]
        tally[v, STALE] = 1

    work = widest = 0
    for t in range(len(lengths)):
        widest = max(widest, lengths[t])
        for i in range(lengths[t]):
            for j in range(i):
                work += _connect(near, edges, tally, stale, scopes[t, i], scopes[t, j])
        if (len(edges) - 1) * UNIT > n * most_bits:  # some clique must be wider than edges / n
            return position, -1, work

    scores = np.zeros(n)
    heap = [(n + 1, 0.0, -1)]  # below every variable, to end the loop
    for step in range(n):
        work += 4 * len(stale)
        while stale:
            v = stale.pop()
            tally[v, STALE] = 0
            if position[v] == n and stage[v] >= 0:
                scores[v] = tally[v, CLIQUE] * 1e-9
                if tally[v, FILL] > 0:
                    scores[v] = noise[v] * (tally[v, FILL] + size_share * tally[v, CLIQUE] / UNIT)
                heapq.heappush(heap, (stage[v], scores[v], v))
        _, score, v = heapq.heappop(heap)
        while v >= 0 and (position[v] < n or score != scores[v]):
            _, score, v = heapq.heappop(heap)
        if v < 0:
            break
        if tally[v, CLIQUE] > most_bits:
            return position, -1, work
        position[v] = step
        others = [u for u in near[v] if not tally[u, GONE]]
        widest = max(widest, len(others) + 1)
        for i in range(len(others) if tally[v, FILL] else 0):
            for j in range(i):
                work += _connect(near, edges, tally, stale, others[i], others[j])
        tally[v, GONE] = 1
        for u in others:  # now a clique: `u` misses edges only to those that `v` does not know
            strangers = tally[u, AROUND] + tally[u, WEIGHT] - tally[v, AROUND] - tally[v, WEIGHT]
            tally[u, FILL] -= tally[v, WEIGHT] * strangers
            tally[u, AROUND] -= tally[v, WEIGHT]
            tally[u, CLIQUE] -= tally[v, BITS]
            _touch(tally, stale, u)
    return position, widest, work


@helper
def _connect(
    near: list[list[int]], edges: set[int], tally: Array, stale: list[int], u: int, v: int
) -> int:
    """Add the edge between `u` and `v` if it is new, and return the work done."""
    n = len(near)
    if _edge(u, v, n) in edges:
        return 1
    if len(near[v]) < len(near[u]):
        u, v = v, u
    shared, others, i = 0, near[u], 0
    while i < len(others):
        w = others[i]
        if tally[w, GONE]:
            others[i] = others[-1]
            others.pop()
            continue
        i += 1
        if _edge(v, w, n) in edges:
            shared += tally[w, WEIGHT]
            tally[w, FILL] -= tally[u, WEIGHT] * tally[v, WEIGHT]
            _touch(tally, stale, w)
    for here, there in ((u, v), (v, u)):
        tally[here, FILL] += tally[there, WEIGHT] * (tally[here, AROUND] - shared)
        tally[here, AROUND] += tally[there, WEIGHT]
        tally[here, CLIQUE] += tally[there, BITS]
        near[here].append(there)
    edges.add(_edge(u, v, n))
    return len(near[u]) + 4


@inlined
def _edge(u: int, v: int, n: int) -> int:
    """Give an edge a number. The odd multiplier spreads the low bits, which sets hash on."""
    return min(u, v) * (n * 97 | 1) + max(u, v)


@helper
def _touch(tally: Array, stale: list[int], v: int) -> None:
    if not tally[v, STALE]:
        tally[v, STALE] = 1
        stale.append(v)
