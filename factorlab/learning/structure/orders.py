"""Search over orders of the variables, in which each takes its best earlier parents."""

import math
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import numpy as np

from factorlab import jit
from factorlab.aliases import Array, Seed
from factorlab.learning.structure.classes import search_classes
from factorlab.learning.structure.graphs import (
    Graph,
    Parents,
    either_way,
    group_of,
    members,
    reach,
    topological,
    transposed,
)
from factorlab.learning.structure.local import climb
from factorlab.learning.structure.pool import Pool
from factorlab.learning.structure.space import Options, Space
from factorlab.models.evidence import check_count
from factorlab.parallel import spread
from factorlab.progress import progress

HEATS = np.geomspace(1e-3, 0.05, 6)  # for each row of data, at the start of a round's runs


def order_search(
    data: Any,
    score: str = "bic",
    *,
    start: Any = None,
    sweeps: int = 30,
    patience: int = 4,
    restarts: int = 1,
    seed: Seed = 0,
    client: Any = None,
    **options: Unpack[Options],
) -> Graph:
    """Improve on `ges` by annealing the order of the variables, for the highest scores.

    Each round scores promising sets of parents within the Markov blankets of the graphs so far,
    anneals several orders over those sets, and keeps each region in which one does better. One
    change to an order can turn many arcs, which is what hill climbing cannot do.

    Parameters
    ----------
    data, score, start, seed, client, **options
        As for `hill_climb`.
    sweeps : int
        How often each variable is moved as one order cools.
    patience : int
        Stop after this many rounds in a row without a gain.
    restarts : int
        The number of independent searches.
    """
    for count, what in (sweeps, "sweeps"), (patience, "patience"), (restarts, "restarts"):
        check_count(count, what, 1)
    space = Space(data, score, **options)
    first = (search_classes if space.equivalent else climb)(space, space.rules.start(start))
    rngs = np.random.default_rng(seed).spawn(restarts)
    peaks = spread(lambda rng: search_orders(space, first, rng, sweeps, patience), rngs, client)
    return space.graph(peaks[space.best([space.total(peak) for peak in peaks])])


def search_orders(
    space: Space, start: Parents, rng: np.random.Generator, sweeps: int, patience: int
) -> list[int]:
    """Do one search of `order_search`."""
    *_, best = progress(_rounds(space, start, rng, sweeps, patience), "order search")
    return best


def _rounds(
    space: Space, start: Parents, rng: np.random.Generator, sweeps: int, patience: int
) -> Iterator[list[int]]:
    """Yield the best graph after each round."""
    pools = [Pool(space, child) for child in range(space.size)]
    best, latest, idle = list(start), list(start), 0
    while idle < patience:
        before = space.total(best)
        for graph in best, latest:
            children = transposed(graph)
            for child, pool in enumerate(pools):
                blanket = graph[child] | children[child]
                for v in members(children[child]):
                    blanket |= graph[v]
                pool.widen(graph[child], blanket, rng)
        anneal = _annealer(space, pools)
        for heat in HEATS * space.data.rows:
            latest = anneal(best, np.geomspace(heat + 1, 1, sweeps), rng)
            best = _cross(space, best, latest)
        latest = climb(space, latest, 0)
        best = climb(space, _cross(space, best, latest), 0)
        idle = 0 if space.total(best) > before + space.tolerance else idle + 1
        yield best


def _cross(space: Space, best: Parents, other: Parents) -> list[int]:
    """Take from `other` each connected set of differing families that is no worse, if it can be."""
    best = list(best)
    left = group_of(v for v, group in enumerate(best) if group != other[v])
    linked = either_way([(a ^ b) & left for a, b in zip(best, other, strict=True)])
    while left:
        region = reach(linked, left & -left)
        left &= ~region
        trial, gain = best.copy(), 0.0
        for v in members(region):
            trial[v] = other[v]
            gain += space.family(v, other[v]) - space.family(v, best[v])
        if gain > -space.tolerance and not any(
            reach(trial, trial[v]) >> v & 1 for v in members(region)
        ):
            best = trial
    return best


def _annealer(
    space: Space, pools: list[Pool]
) -> Callable[[Parents, Array, np.random.Generator], list[int]]:
    """Return a function that anneals a graph's order through heats, and gives its best graph."""
    n, ranked = space.size, [pool.ranked() for pool in pools]
    scores = np.array([score for sets in ranked for score, _ in sets])
    sets = [group for sets in ranked for _, group in sets]
    parents = np.array([v for group in sets for v in group], np.int64)
    first_set = np.cumsum([0, *map(len, ranked)])
    first_parent = np.cumsum([0, *map(len, sets)])
    owner = np.repeat(np.arange(n), np.diff(first_set))
    holders = np.repeat(np.arange(len(sets)), np.diff(first_parent))[parents.argsort(kind="stable")]
    first_holder = np.cumsum([0, *np.bincount(parents, minlength=n)])
    lists = first_set, owner, first_parent, parents, first_holder, holders

    def anneal(start: Parents, heats: Array, rng: np.random.Generator) -> list[int]:
        order, chosen = np.array(topological(start)), np.empty(n, np.int64)
        kernel = _anneal.choose("auto", 1e-6 * len(heats) * (5 * n * n + 3 * len(parents)))
        uniforms = rng.random((len(heats), n))
        kernel(*lists, scores, order, heats, uniforms, chosen)
        return [group_of(sets[at]) for at in chosen]

    return anneal


@jit.inlined
def _last_place(first_parent: Array, parents: Array, at: int, place: Array) -> int:
    """Return the latest place of any in a set of parents, or -1."""
    last = -1
    for i in range(first_parent[at], first_parent[at + 1]):
        last = max(last, place[parents[i]])
    return last


@jit.plain
def _first_fit(
    first_set: Array, first_parent: Array, parents: Array, child: int, place: Array, start: int
) -> int:
    """Return the child's best set from `start` on that lies before it, or -1 if none does."""
    for at in range(start, first_set[child + 1]):
        if _last_place(first_parent, parents, at, place) < place[child]:
            return at
    return -1


@jit.Kernel
def _anneal(
    first_set: Array,
    owner: Array,
    first_parent: Array,
    parents: Array,
    first_holder: Array,
    holders: Array,
    scores: Array,
    order: Array,
    heats: Array,
    uniforms: Array,
    chosen: Array,
) -> None:
    """Take out each variable in turn, and draw its new place in proportion to exp(score / heat).

    Each child owns a run of the sets, best first. Each set has a run of `parents`, and each
    variable a run of `holders`, the sets that it is in. `chosen` gets each child's set.
    """
    n = len(order)
    place, steps, weights = np.empty(n, np.int64), np.empty(n + 1), np.empty(n)
    for i in range(n):
        place[order[i]] = i
    for v in range(n):
        chosen[v] = _first_fit(first_set, first_parent, parents, v, place, first_set[v])
    better = np.empty((n, 2), np.int64)  # the children that gain by following v, with their sets
    for sweep in range(len(heats)):
        for v in range(n):
            for i in range(place[v], n - 1):
                order[i] = order[i + 1]
                place[order[i]] = i
            # steps[i] is what the total gains as v goes from place i - 1 to place i.
            steps[:] = 0.0
            earliest, latest, behind = n, n - 1, 0.0
            for at in range(first_set[v], first_set[v + 1]):
                needs = _last_place(first_parent, parents, at, place) + 1
                if needs < earliest:
                    steps[earliest] += behind - scores[at]
                    earliest, behind = needs, scores[at]
                    if needs == 0:
                        break
            child, count = -1, 0
            for at in holders[first_holder[v] : first_holder[v + 1]]:
                if owner[at] != child:
                    child, place[v] = owner[at], n
                    chosen[child] = _first_fit(
                        first_set, first_parent, parents, child, place, chosen[child]
                    )
                    place[v] = -1
                if 0 <= chosen[child] < at or (count and better[count - 1, 0] == child):
                    continue
                if _last_place(first_parent, parents, at, place) < place[child]:
                    better[count, 0], better[count, 1] = child, at
                    count += 1
                    if chosen[child] < 0:  # v is a required parent
                        latest = min(latest, place[child])
                    else:
                        steps[place[child] + 1] += scores[chosen[child]] - scores[at]
            total = top = weights[earliest] = 0.0
            for i in range(earliest + 1, latest + 1):
                total += steps[i]
                weights[i], top = total, max(top, total)
            total = weight = 0.0
            for i in range(earliest, latest + 1):
                if i == earliest or steps[i]:
                    weight = math.exp((weights[i] - top) / heats[sweep])
                total += weight
                weights[i] = total
            new = earliest
            while new < latest and weights[new] <= uniforms[sweep, v] * total:
                new += 1
            for i in range(n - 1, new, -1):
                order[i] = order[i - 1]
                place[order[i]] = i
            order[new], place[v] = v, new
            chosen[v] = _first_fit(first_set, first_parent, parents, v, place, first_set[v])
            for i in range(count):
                if place[better[i, 0]] > new:
                    chosen[better[i, 0]] = better[i, 1]
