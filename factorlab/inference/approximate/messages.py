"""The kernels of belief propagation and mean field, on a `Wiring`.

Messages are logs whose largest is 0, so a state that falls 1e-400 behind can still win. A factor
multiplies plain weights wherever no product can underflow. Nothing is divided, so zeros are exact.
Inward messages go to a variable, and outward ones leave it.
"""

import math

import numpy as np

from factorlab import jit
from factorlab.aliases import Array
from factorlab.inference.approximate.graph import Tables, Wiring

SUM, LOG_SUM, MAX, EXPECT = range(4)  # of weights; of logs; of logs; of logs, under weights
SAFE = -690.0  # the log of the least product that is left to plain weights
DEEPEST = -1e100  # loops can double a log in each iteration, and overflow would pass for a zero
NONE = -math.inf


def workspace(g: Wiring) -> Array:
    """Return the scratch arrays (3, any) that the kernels need."""
    if not len(g.ends):
        return np.empty((3, np.diff(g.starts).max(initial=1)))
    sizes = np.diff(g.slots)
    cells = np.multiply.reduceat(sizes, g.firsts[:-1]) // sizes[g.firsts[1:] - 1]
    most = max((cells * np.diff(g.firsts)).max(), np.diff(g.slots[g.firsts]).max())
    return np.empty((3, max(most, np.diff(g.starts).max())))


@jit.inlined
def _add(mode: int, a: float, b: float) -> float:
    if mode == MAX:
        return max(a, b)
    if mode != LOG_SUM:
        return a + b
    high, low = max(a, b), min(a, b)
    return high if low == NONE else high + math.log1p(math.exp(low - high))


@jit.inlined
def _mul(mode: int, weight: float, cell: float) -> float:
    if mode == SUM:
        return weight * cell
    if mode == EXPECT:
        return weight * cell if weight else 0.0
    return weight + cell


@jit.inlined
def _contract(
    mode: int, slots: Array, table: Array, incoming: Array, out: Array, work: Array
) -> float:
    """Contract a table with the vectors of all axes but one, for each axis, and with all.

    `work` holds the outer product of the first j vectors for each j. Going back, each gives way
    to the table with its later axes contracted. So the cost is two products for each cell.
    """
    zero, one = (NONE, 0.0) if mode == LOG_SUM or mode == MAX else (0.0, 1.0)  # noqa: SIM109
    work[0], at, count = one, 0, 1
    for j in range(len(slots) - 2):
        vector = incoming[slots[j] - slots[0] : slots[j + 1] - slots[0]]
        for p in range(count):
            weight, target = work[at + p], work[at + count + p * len(vector) :]
            for s in range(len(vector)):
                target[s] = _mul(mode, weight, vector[s])
        at, count = at + count, count * len(vector)
    for j in range(len(slots) - 2, -1, -1):
        vector = incoming[slots[j] - slots[0] : slots[j + 1] - slots[0]]
        result = out[slots[j] - slots[0] :]
        for s in range(len(vector)):
            result[s] = zero
        for p in range(count):
            weight, total, cells = work[at + p], zero, table[p * len(vector) :]
            for s in range(len(vector)):
                result[s] = _add(mode, result[s], _mul(mode, weight, cells[s]))
                total = _add(mode, total, _mul(mode, vector[s], cells[s]))
            work[at + p] = total
        if j:
            table, count = work[at:], count // (slots[j] - slots[j - 1])
            at -= count
    return work[0]  # type: ignore[no-any-return]


@jit.inlined
def _log(weight: float) -> float:
    return math.log(weight) if weight else NONE


@jit.inlined
def _level(logs: Array) -> float:
    """Subtract the largest, and return it."""
    top = NONE
    for s in range(len(logs)):
        top = max(top, logs[s])
    if top > NONE:
        for s in range(len(logs)):
            logs[s] -= top
    return top


@jit.inlined
def _replace(old: Array, new: Array, strict: bool, change: float) -> float:
    """Copy levelled logs, and raise `change` to theirs, in logs if `strict`, or else in weights."""
    for s in range(len(old)):
        value = DEEPEST if NONE < new[s] < DEEPEST else new[s]
        step = 0.0 if value == old[s] else min(abs(value - old[s]), 1.0)
        if step > change:
            change = max(change, step if strict else step * math.exp(max(value, old[s])))
        old[s] = value
    return change


@jit.inlined
def _from_variable(
    g: Wiring, v: int, belief: Array, inward: Array, outward: Array, rest: Array
) -> float:
    """Add the inward messages to `belief`, and send each edge the sum of the others.

    Return the variable's share of the Bethe estimate, but for the sum of its levelled belief.
    """
    edges, k, total = g.around[g.spans[v] : g.spans[v + 1]], len(belief), 0.0
    for e in edges:
        taken, sent = inward[g.slots[e] :], outward[g.slots[e] :]
        for s in range(k):
            sent[s] = belief[s]
            belief[s] += taken[s]
    top = _level(belief)
    if top == NONE:
        return NONE
    for s in range(k):
        rest[s] = 0.0
    for i in range(len(edges) - 1, -1, -1):
        at = g.slots[edges[i]]
        taken, sent = inward[at:], outward[at : at + k]
        for s in range(k):
            sent[s] += rest[s]
            rest[s] += taken[s]
        total += _level(sent) - top
    return total + top


@jit.inlined
def _from_factor(
    slots: Array, logs: Array, weights: Array, low: float, cavities: Array, work: Array, most: bool
) -> float:
    """Leave a factor's messages in ``work[0]``, and return the log of its total."""
    out, plain = work[0], work[1]
    if most:
        return _contract(MAX, slots, logs, cavities, out, work[2])
    for j in range(len(slots) - 1):
        least = 0.0
        for i in range(slots[j] - slots[0], slots[j + 1] - slots[0]):
            x = cavities[i]
            plain[i] = 1.0 if x == 0 else 0.0 if x < SAFE else math.exp(x)
            least = x if NONE < x < least else least
        low += least
    if low < SAFE:
        return _contract(LOG_SUM, slots, logs, cavities, out, work[2])
    total = _contract(SUM, slots, weights, plain, out, work[2])
    for i in range(slots[-1] - slots[0]):
        out[i] = _log(out[i])
    return _log(total)


def propagate(
    g: Wiring,
    stages: tuple[Array, Array, Array],
    fields: Array,
    tables: Tables,
    options: tuple[bool, bool, float, int, float],
    state: tuple[Array, Array, Array, Array],
    work: Array,
) -> None:
    """Pass messages for each row until they settle.

    Parameters
    ----------
    stages : tuple of three int arrays
        The nodes to update first, in each iteration, and last for the Bethe estimate.
    options : tuple
        Whether to maximise, whether to measure changes in logs, damping, max_iter and tol.
    state : tuple of arrays with a first axis of rows
        The inward and the outward messages, the levelled log beliefs, and a report: the estimate
        but for the beliefs' sums, the iterations, and the last change.
    """
    most, strict, damping, max_iter, tol = options
    variables = len(g.spans) - 1
    for row in range(len(fields)):
        inward, outward = state[0][row], state[1][row % len(state[1])]
        beliefs, report, t = state[2][row], state[3][row], row % len(tables.logs)
        stage = 0
        while stage < 3:
            total = change = 0.0
            for node in stages[stage]:
                if node < variables:
                    start, stop = g.starts[node], g.starts[node + 1]
                    belief = work[0, : stop - start]
                    for s in range(len(belief)):
                        belief[s] = fields[row, start + s]
                    total += _from_variable(g, node, belief, inward, outward, work[1])
                    change = _replace(beliefs[start:stop], belief, strict, change)
                else:
                    f = node - variables
                    slots, at = g.slots[g.firsts[f] : g.firsts[f + 1] + 1], g.tables[f]
                    logs = tables.logs[t, at:]
                    weights = tables.weights[t, at:]
                    low = tables.lows[t, f]
                    total += _from_factor(
                        slots, logs, weights, low, outward[slots[0] :], work, most
                    )
                    for j in range(len(slots) - 1 if stage == 1 else 0):
                        old = inward[slots[j] : slots[j + 1]]
                        new = work[0, slots[j] - slots[0] : slots[j + 1] - slots[0]]
                        for s in range(len(old) if damping else 0):
                            new[s] = (1 - damping) * new[s] + damping * old[s]
                        _level(new)
                        change = _replace(old, new, strict, change)
                if total == NONE:
                    stage = 3
                    report[2] = 0.0
                    break
            report[0] = total
            if stage == 1:
                report[1], report[2] = report[1] + 1, change
            stage = max(stage + 1, 2) if report[1] == max_iter or report[2] < tol else max(stage, 1)


def settle(
    g: Wiring,
    nodes: Array,
    rows: Array,
    fields: Array,
    logs: Array,
    most: bool,
    state: tuple[Array, Array, Array, Array],
    work: Array,
) -> None:
    """Give each variable in turn its best belief, given those of the others, in some `rows`.

    This is a step of mean field, on outward messages that are probabilities. If `most`, they are
    the logs of max-product, and each variable is pinned to its best state.

    Parameters
    ----------
    state : tuple of arrays with a first axis of rows
        The outward messages; the beliefs; the scores that they came from; and the sum of the
        expected logs of any factors among `nodes`.
    """
    variables, out = len(g.spans) - 1, work[0]
    for row in rows:
        outward, table = state[0][row], logs[row % len(logs)]
        state[3][row] = 0.0
        for node in nodes:
            v = min(node, variables - 1)
            start, stop, edges = g.starts[v], g.starts[v + 1], g.around[g.spans[v] : g.spans[v + 1]]
            belief, score = state[1][row, start:stop], state[2][row, start:stop]
            if node >= variables:
                score, edges = score[:0], g.around[:1]
            for s in range(len(score)):
                score[s] = fields[row, start + s]
            total = 0.0
            for e in edges:
                f = g.owners[e] if node < variables else node - variables
                slots = g.slots[g.firsts[f] : g.firsts[f + 1] + 1]
                cells, incoming = table[g.tables[f] :], outward[slots[0] :]
                if most:
                    _contract(MAX, slots, cells, incoming, out, work[2])
                else:
                    total = _contract(EXPECT, slots, cells, incoming, out, work[2])
                for s in range(len(score)):
                    score[s] += out[g.slots[e] - slots[0] + s]
            if node >= variables:
                state[3][row] += total
                continue
            best, total = 0, 0.0
            for s in range(len(score)):
                best = s if score[s] > score[best] else best
            for s in range(len(score)):
                if most or score[best] == NONE:
                    belief[s] = s == best
                else:
                    belief[s] = math.exp(score[s] - score[best])
                total += belief[s]
            for s in range(len(score)):
                belief[s] /= total
                for e in edges:
                    outward[g.slots[e] + s] = _log(belief[s]) if most else belief[s]


propagating, settling = jit.Kernel(propagate, _nrt=False), jit.Kernel(settle, _nrt=False)
