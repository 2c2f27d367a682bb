"""The kernel of moment matching: a Kalman step for each configuration of a slice, and a collapse.

Forwards, the configurations that end in one discrete state are collapsed to one Gaussian (GPB2).

Backwards, each state gets a *likelihood* of the carried numbers, so later evidence also reweighs
earlier switches. Let u be those numbers, whitened by the filter. In one configuration
``u = C v + S w``, where v are the innovations that were observed and w the noises that were not,
and ``C C' + S S' = I``. Averaging the two terms over the configurations keeps that sum, so v
given u is again a proper observation, and no covariance is subtracted or inverted. The spread
among the configurations' means goes along as an uncertainty in the observed value.

A likelihood is an array (n, 2 n + 2). Each row says that ``h (x - mean) + z + Z e`` has mean zero,
and is ``[h, z, Z, variance]``, where e are the noises of that uncertainty.
"""

import math
from typing import Any, NamedTuple

from factorlab.algebra.primitives import at, copy
from factorlab.aliases import Array
from factorlab.inference.tracking import roots
from factorlab.inference.tracking.roots import (
    COUNT,
    DEGREE,
    FIRST,
    REACH,
    ROOT,
    Normal,
    Swarm,
    begin,
    gather,
    generate,
    less,
    member,
    mix_members,
    new_column,
    observe,
    subtract,
    triangulate,
)
from factorlab.jit import Kernel, inlined, plain

ROUNDING = 2e-15  # means that differ by this share of their reach are the same
FLOOR = 1e-11  # a likelihood has been through solves, so it is exact only to this share


class Slices(NamedTuple):
    """Steps with one kind of slice. Its configurations are (before, state, others), flattened."""

    code: Array  # these three are `Equations.arrays`
    sources: Array
    pool: Array
    picks: Array  # (configurations, factors)
    shifts: Array  # (steps, factors)
    values: Array  # (steps, rows), NaN where hidden
    tables: Array  # (steps, configurations): the log weights of the discrete part
    rows: Array  # (steps,): each step's row among the messages
    by_before: Array  # (states before, any): the configurations that have each
    by_state: Array  # (states, any)


class Messages(NamedTuple):
    """What passes between slices: for each row, and each discrete state."""

    logs: Array  # these two are relative to the best
    degrees: Array
    carried: Array  # (..., n + 2, n)
    shares: Array  # the posterior of the state
    likelihoods: Array  # (..., n, 2 n + 2); empty for a pass forwards


class Results(NamedTuple):
    """What a pass finds at each step."""

    logs: Array  # (steps,)
    weights: Array  # (steps, configurations)
    cells: Array  # these five are as `roots.mix` takes them, the last three for each step
    rows: Array
    totals: Array
    mean: Array
    cov: Array


@plain
def _normalize(
    logs: Any, degrees: Any, stride: int, members: Any, count: int, shares: Any
) -> tuple[float, int]:
    """Find the shares of some members, where a point mass outranks a density; and their total."""
    top, degree, total = -math.inf, 0, 0.0
    for m in range(count):
        log, own = logs[members[m]], degrees[stride * members[m]]
        if log != log:
            return math.nan, 0
        if log > -math.inf and (top == -math.inf or own > degree or (own == degree and log > top)):
            top, degree = log, own
    for m in range(count):
        k = members[m]
        counts = logs[k] > -math.inf and degrees[stride * k] == degree
        shares[k] = math.exp(logs[k] - top) if counts else 0.0
        total += shares[k]
    for m in range(count if total else 0):
        shares[members[m]] /= total
    return (top + math.log(total) if total else -math.inf), degree


@inlined
def _deviation(value: float, centre: float, reach: float) -> float:
    return value - centre if abs(value - centre) > ROUNDING * max(reach, abs(centre)) else 0.0


@plain
def _spread(
    swarm: Swarm, members: Array, weights: Any, row: int, n: int, pile: Normal, out: Any
) -> float:
    """Write the mean and the reach of `n` rows over some members, and pile up their deviations.

    Returns the members' weight.
    """
    total = 0.0
    for i in range(2 * n):
        out[i] = 0.0
    for k in members:
        if weights[k] > 0:
            g, total = member(swarm, k), total + weights[k]
            for i in range(n):
                out[i] += weights[k] / total * (g.mean[row + i] - out[i])
                out[REACH * n + i] = max(out[REACH * n + i], weights[k] * g.reach[row + i])
    for k in members:
        if weights[k] > 0:
            g, column = member(swarm, k), new_column(pile, weights[k] / total)
            for i in range(n):
                column[i] = _deviation(g.mean[row + i], out[i], g.reach[row + i])
    return total


@plain
def _pile_up(
    swarm: Swarm, members: Array, weights: Any, total: float, row: int, n: int, part: int,
    pile: Normal, root: Any,
) -> None:  # fmt: skip
    """Add the members' spare (0), retired (1) or live (2) columns to a pile, and write its root."""
    for k in members:
        if weights[k] > 0:
            g = member(swarm, k)
            bounds = 0, n, g.counts[FIRST], g.counts[COUNT]
            gather(pile, g, row, n, bounds[part], bounds[part + 1], weights[k] / total)
    triangulate(pile, n, root)


@plain
def _innovate(root: Any, n: int, vector: Any) -> None:
    """Leave in each entry what the earlier ones do not predict, under a triangular root."""
    for i in range(n):
        if root[i * n + i] and vector[i]:
            ratio = vector[i] / root[i * n + i]
            for k in range(i + 1, n):
                vector[k] = less(vector[k], ratio * root[i * n + k])


@plain
def _send_back(
    swarm: Swarm, members: Array, weights: Any, carried: Any, n: int, pile: Normal, room: Any,
    out: Any,
) -> float:  # fmt: skip
    """Write the likelihood that some members give their one carried Gaussian; return its weight."""
    row, m = swarm.reaches.shape[1] - n, 2 * n
    mean, parts, joint = room, at(room, m), at(room, m + 3 * n * n)
    seen, vector = at(parts, n * n), at(joint, m * m)
    total = _spread(swarm, members, weights, row, n, pile, mean)
    if not total:
        return 0.0
    for part in range(3):
        _pile_up(swarm, members, weights, total, row, n, part, pile, at(parts, part * n * n))
    for c in range(m):  # the joint root of u and v
        column = new_column(pile, 1.0)
        copy(column, at(seen, c * n), n, 1.0)
        if c < n:
            column[n + c] = 1.0
    triangulate(pile, m, joint)
    for c in range(n):  # u's own root is the identity, so this makes it that of x and v
        copy(at(joint, c * m), at(carried, (ROOT + c) * n), n, 1.0)
    for c in range(m + 1):
        for i in range(m):
            vector[i] = 1.0 if i == c < n else 0.0
        if c >= n:
            copy(at(vector, n), mean if c == n else at(parts, (c - n - 1) * n), n, 1.0)
            _innovate(seen, n, at(vector, n))
            for i in range(n):
                vector[n + i] = vector[n + i] / seen[i * n + i] if seen[i * n + i] else 0.0
        _innovate(joint, m, vector)
        for i in range(n):
            out[i * (m + 2) + c] = vector[n + i]
    for i in range(n):
        out[i * (m + 2) + m + 1] = joint[(n + i) * (m + 1)] ** 2
    return total


@plain
def _weigh(g: Normal, likelihood: Any, carried: Any, n: int) -> None:
    """Condition on a likelihood. Where it is exact and missed, the member only loses rank."""
    x, scale = at(g.mean, 1 + n), at(g.reach, 1 + n)
    for i in range(n):
        x[i] = _deviation(x[i], carried[i], scale[i])
    for k in range(n):
        row = at(likelihood, k * (2 * n + 2))
        mean, reach = -row[n], abs(row[n])
        for i in range(n):
            g.loadings[i * g.width] = -row[n + 1 + i]
            mean, reach = mean - row[i] * x[i], max(reach, abs(row[i] * x[i]))
        for start, stop in ((0, n), (g.counts[FIRST], g.counts[COUNT])):
            subtract(g, 0, 1 + n, row, n, start, stop)
        if row[2 * n + 1]:
            new_column(g, row[2 * n + 1])[0] = 1.0
        log = observe(g, -mean, reach, 0.0 if row[2 * n + 1] else FLOOR, n)
        g.log[0] += log if log > -math.inf else 0.0
        g.counts[DEGREE] -= log == -math.inf
    for i in range(n):
        x[i] += carried[i]


def _run(
    slices: Slices,
    messages: Messages,
    results: Results,
    swarm: Swarm,
    piles: Swarm,
    picks: Array,
    room: Array,
    later: bool,
) -> None:
    """Run the steps forwards, or backwards if `messages` has likelihoods."""
    steps, configurations = slices.tables.shape
    states, n = messages.carried.shape[1], messages.carried.shape[3]
    backwards, pile, size = len(messages.likelihoods) > 0, member(piles, 0), (n + 2) * n
    others, spare = slices.by_before.shape[1] // states, n if backwards else 0
    for count in range(steps):
        step = steps - 1 - count if backwards else count
        row, weights = slices.rows[step], at(results.weights, step * configurations)
        for k in range(configurations):
            g, i, j = member(swarm, k), k // (states * others), k // others % states
            g.log[0] = slices.tables[step, k] + (messages.logs[row - 1, i] if later else 0.0)
            if g.log[0] == -math.inf or (backwards and not messages.shares[row, j]):
                g.log[0] = -math.inf
                continue
            copy(g.mean, at(slices.values, step * swarm.means.shape[1]), swarm.means.shape[1], 1.0)
            begin(
                g, at(messages.carried, ((row - 1) * states + i) * size if later else 0), n, spare
            )
            for c in range(spare):
                g.loadings[(n + c) * g.width + g.height - n + c] = 1.0
            for f in range(len(picks)):
                picks[f] = slices.picks[k, f] + slices.shifts[step, f]
            generate(g, slices.code, at(slices.sources, 0), at(slices.pool, 0), at(picks, 0), 0.0)
            g.counts[DEGREE] += messages.degrees[row - 1, i] if later else 0
            if backwards:
                here = row * states + j
                likelihood = at(messages.likelihoods, here * n * (2 * n + 2))
                _weigh(g, likelihood, at(messages.carried, here * size), n)

        logs, degrees = at(messages.logs, row * states), at(messages.degrees, row * states)
        for j in range(states):
            members = slices.by_state[j]
            log, degree = _normalize(
                at(swarm.logs, 0),
                at(swarm.counts, DEGREE),
                3,
                at(members, 0),
                len(members),
                weights,
            )
            if not backwards:
                logs[j], degrees[j] = log, degree
                out = at(messages.carried, (row * states + j) * size)
                _spread(swarm, members, weights, 1 + n, n, pile, out)
                _pile_up(swarm, members, weights, 1.0, 1 + n, n, 2, pile, at(out, ROOT * n))
        if not backwards:
            every = at(slices.by_before, 0)  # it counts up from zero
            total, degree = _normalize(
                logs, degrees, 1, every, states, at(messages.shares, row * states)
            )
            results.logs[step] = total
            for j in range(states if total > -math.inf else 0):
                logs[j], degrees[j] = logs[j] - total, degrees[j] - degree
        for k in range(configurations):
            weights[k] *= messages.shares[row, k // others % states]
        for i in range(states if backwards and later else 0):
            there = (row - 1) * states + i
            messages.shares[row - 1, i] = _send_back(
                swarm, slices.by_before[i], weights, at(messages.carried, there * size), n, pile,
                at(room, 0), at(messages.likelihoods, there * n * (2 * n + 2)),
            )  # fmt: skip
        if len(results.rows):
            mix_members(
                swarm, results.weights[step], results.cells, results.rows,
                results.totals[step], results.mean[step], results.cov[step],
            )  # fmt: skip


run = Kernel(_run, roots.uses, _nrt=False)
