"""The kernel of Gaussian belief propagation, on a `Wiring` with a cell for each component.

A message is a triangle of rows ``[R | z]`` that stands for ``exp(-|R x - z|^2 / 2)``, and is flat
where its diagonal is zero. Products and integrals are Givens rotations, so no precision is ever
subtracted from another. An observed component leaves its factors, and a standard normal stands in.
"""

import math

from factorlab import jit
from factorlab.aliases import Array
from factorlab.inference.approximate.graph import Wiring

ROUNDING = 1e-14


@jit.plain
def _absorb(triangle: Array, row: Array) -> None:
    """Rotate a row into a triangle, and leave the row blank."""
    n = len(row) - 1
    for i in range(n):
        if row[i]:
            target = triangle[i * (n + 1) :]
            length = math.hypot(target[i], row[i])
            cosine, sine = target[i] / length, row[i] / length
            for j in range(i + 1, n + 1):
                a, b = target[j], row[j]
                target[j], row[j] = cosine * a + sine * b, cosine * b - sine * a
            target[i], row[i] = length, 0.0
    row[n] = 0.0


@jit.plain
def _multiply(triangle: Array, row: Array, message: Array, d: int, at: int, scale: float) -> None:
    """Multiply in a message over `d` components, which start at column `at`. `row` is blank."""
    for i in range(d):
        for j in range(d):
            row[at + j] = scale * message[i * (d + 1) + j]
        row[-1] = scale * message[i * (d + 1) + d]
        _absorb(triangle, row)


@jit.plain
def _clear(cells: Array) -> Array:
    for i in range(len(cells)):
        cells[i] = 0.0
    return cells


@jit.plain
def _from_variable(
    edges: Array, slots: Array, hidden: Array, inward: Array, outward: Array, work: Array
) -> None:
    """Send each edge the product of the other messages, and leave that of all in ``work[0]``."""
    d = len(hidden)
    belief, rest = _clear(work[0, : d * (d + 1)]), _clear(work[1, : d * (d + 1)])
    row = _clear(work[2, : d + 1])
    for i in range(d):
        belief[i * (d + 2)] = not hidden[i]
    for e in edges:
        for i in range(len(belief)):
            outward[slots[e] + i] = belief[i]
        _multiply(belief, row, inward[slots[e] :], d, 0, 1.0)
    for i in range(len(edges) - 1, -1, -1):
        _multiply(outward[slots[edges[i]] :], row, rest, d, 0, 1.0)
        _multiply(rest, row, inward[slots[edges[i]] :], d, 0, 1.0)


@jit.plain
def _replace(old: Array, new: Array, d: int) -> float:
    """Copy a triangle, and return its change: for a column of R relative, and for z absolute."""
    change = 0.0
    for j in range(d + 1):
        size = 0.0
        for i in range(j, len(old), d + 1):
            size = max(size, abs(new[i]), abs(old[i]))
        for i in range(j, len(old), d + 1):
            step = abs(new[i] - old[i]) - ROUNDING * size
            if step > 0:
                change = max(change, step / size if j < d else step)
            old[i] = new[i]
    return change


@jit.plain
def _send(triangle: Array, n: int, message: Array, d: int, damping: float, work: Array) -> None:
    """Make `message` the last `d` rows of a triangle, which integrates the others out."""
    old = work[0]
    for i in range(d):
        for j in range(d + 1):
            old[i * (d + 1) + j] = message[i * (d + 1) + j]
            cell = triangle[(n - d + i) * (n + 1) + n - d + j]
            message[i * (d + 1) + j] = math.sqrt(1 - damping) * cell
    _multiply(message, work[2, : d + 1], old, d, 0, math.sqrt(damping))


def propagate(
    g: Wiring,
    stages: tuple[Array, Array, Array],
    layout: tuple[Array, Array, Array],
    given: tuple[Array, Array, Array],
    options: tuple[float, int, float],
    state: tuple[Array, Array, Array],
    work: Array,
) -> None:
    """Pass messages for each case until the beliefs settle, in the stages of the discrete kernel.

    Parameters
    ----------
    layout : tuple
        Where each node's belief lies, each edge's messages, and each row's coefficients.
    given : tuple
        The coefficients, each case's right-hand sides, and which of its components are hidden.
    options : tuple
        Damping, max_iter and tol.
    state : tuple
        Room for the inward and outward messages, each case's beliefs, and its iterations and
        last change.
    """
    (places, slots, pointers), (damping, max_iter, tol) = layout, options
    variables, inward, outward = len(g.spans) - 1, state[0][0], state[0][1]
    for case in range(len(state[1])):
        sides, hidden, report = given[1][case], given[2][case], state[2][case]
        _clear(inward)
        stage = 0
        while stage < 3:
            change = 0.0
            for node in stages[stage]:
                belief, f = state[1][case, places[node] : places[node + 1]], node - variables
                if f < 0:
                    edges = g.around[g.spans[node] : g.spans[node + 1]]
                    own = hidden[g.starts[node] : g.starts[node + 1]]
                    _from_variable(edges, slots, own, inward, outward, work)
                    change = max(change, _replace(belief, work[0], len(own)))
                    continue
                first, last = g.firsts[f], g.firsts[f + 1]
                n = g.slots[last] - g.slots[first]
                row = _clear(work[2, : n + 1])
                for e in range(first, last):
                    turn = n - g.slots[e + 1]  # of the columns, so that this edge's come last
                    _clear(belief)
                    for other in range(first, last):
                        if other != e or stage == 2:
                            d, at = g.slots[other + 1] - g.slots[other], (g.slots[other] + turn) % n
                            _multiply(belief, row, outward[slots[other] :], d, at, 1.0)
                    for r in range(g.tables[f], g.tables[f + 1]):
                        at = pointers[r] - g.slots[first]
                        for other in range(first, last):
                            for slot in range(g.slots[other], g.slots[other + 1]):
                                if hidden[g.starts[g.ends[other]] + slot - g.slots[other]]:
                                    row[(slot + turn) % n] = given[0][at + slot]
                        row[n] = sides[r]
                        _absorb(belief, row)
                    if stage == 1:
                        d = g.slots[e + 1] - g.slots[e]
                        _send(belief, n, inward[slots[e] :], d, damping, work)
            if stage == 1:
                report[0], report[1] = report[0] + 1, change
            done = report[0] == max_iter or (stage > 0 and report[1] < tol)
            stage = stage + 1 if done else 1


propagating = jit.Kernel(propagate, _nrt=False)
