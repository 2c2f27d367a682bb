"""Searches that change one arc at a time: K2, hill climbing and annealing."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, Unpack

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import look_up
from factorlab.aliases import Seed
from factorlab.errors import ModelError
from factorlab.learning.structure.graphs import Graph, Parents, arcs_of, members
from factorlab.learning.structure.rules import check_between
from factorlab.learning.structure.space import Options, Scoring, Space
from factorlab.learning.structure.walk import Walk
from factorlab.models.evidence import check_count
from factorlab.parallel import spread
from factorlab.progress import progress


def k2(
    data: Any,
    order: Sequence[str],
    score: str = "k2",
    max_parents: int | None = None,
    **options: Unpack[Scoring],
) -> Graph:
    """Give each variable the best earlier one as a further parent, while that raises the score.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    order : list of str
        The variables, parents first. Other columns are ignored.
    score, max_parents, **options
        As for `Space`.
    """
    if isinstance(order, set | frozenset):
        raise ModelError("order must be a list, not a set")
    names = as_names([order])
    space = Space(data, score, names, max_parents=max_parents, **options)
    rules, earlier = space.rules, 0
    for child in look_up(names, rules.number):
        rules.allowed[child] &= earlier
        earlier |= 1 << child
    rules.check(rules.required, "the required")
    parents = rules.required.copy()
    for child in progress(range(space.size), "K2", space.size):
        while True:
            gains, ranked, _ = space.changes(child, parents[child])
            best = next(v for v in ranked if not parents[child] >> v & 1)
            if gains[best] <= space.tolerance:
                break
            parents[child] |= 1 << best
    return space.graph(parents)


def hill_climb(
    data: Any,
    score: str = "bic",
    *,
    start: Any = None,
    tabu: int | None = None,
    restarts: int = 1,
    seed: Seed = 0,
    client: Any = None,
    **options: Unpack[Options],
) -> Graph:
    """Add, remove or reverse the arc that gains most, until none gains.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    score, **options
        As for `Space`.
    start : DAG, optional
    tabu : int, optional
        From a peak, take up to this many further steps in search of a higher one, without
        changing a pair of variables twice. By default two for each variable; 0 is plain climbing.
    restarts : int
        The number of climbs. The later ones start from random changes to the first one's peak.
    seed : int or Generator
        Used only by restarts.
    client : dask.distributed.Client, optional
        Runs the restarts.

    Returns
    -------
    networkx.DiGraph
        With its score in ``graph["score"]``.
    """
    check_count(restarts, "restarts", 1)
    space = Space(data, score, **options)
    first = climb(space, space.rules.start(start), tabu)
    rngs = progress(np.random.default_rng(seed).spawn(restarts - 1), "restarts", restarts - 1)
    peaks = [first, *spread(lambda rng: climb(space, shake(space, first, rng), tabu), rngs, client)]
    return space.graph(peaks[space.best([space.total(peak) for peak in peaks])])


def climb(space: Space, start: Parents, tabu: int | None = None) -> list[int]:
    """Return a graph that no one move improves, and that has no arc which adds nothing."""
    tabu = 2 * space.size if tabu is None else tabu
    check_count(tabu, "tabu", 0)
    peak = list(start)
    for higher in progress(_ascent(space, start, tabu), "hill climbing"):
        peak = higher
    for child in range(space.size):
        for parent in members(peak[child]):
            if space.changes(child, peak[child]).gains[parent] >= -space.tolerance:
                peak[child] ^= 1 << parent
    return peak


def _ascent(space: Space, start: Parents, tabu: int) -> Iterator[list[int]]:
    """Yield each graph that scores higher than all before it."""
    walk = Walk(space, start)
    record, barred = walk.score, [0] * space.size
    idle = 0  # moves since the record
    while move := walk.best_move(barred, enough := record + space.tolerance - walk.score):
        a, b = move
        if walk.gain(a, b) > enough:
            walk.move(a, b)
            record, barred = walk.score, [0] * space.size
            idle = 0
            yield walk.parents.copy()
        elif idle < tabu:
            idle += 1
            walk.move(a, b)
            barred[a] |= 1 << b
            barred[b] |= 1 << a
        else:
            return


def shake(space: Space, parents: Parents, rng: np.random.Generator) -> list[int]:
    """Reverse about a third of the arcs, or remove them where that cannot be done."""
    walk = Walk(space, parents)
    arcs = list(arcs_of(parents))
    for a, b in map(arcs.__getitem__, rng.permutation(len(arcs))[: len(arcs) // 3 + 1].tolist()):
        for move in (b, a), (a, b):
            if walk.gain(*move) > -math.inf and walk.acyclic(*move):
                walk.move(*move)
                break
    return walk.parents


def anneal(
    data: Any,
    score: str = "bic",
    *,
    start: Any = None,
    steps: int | None = None,
    temperature: float | None = None,
    seed: Seed = 0,
    **options: Unpack[Options],
) -> Graph:
    """Make random changes to arcs, accept ever fewer losses, and climb from the best graph seen.

    Parameters
    ----------
    data, score, start, seed, **options
        As for `hill_climb`.
    steps : int, optional
        The number of proposals; by default 200 for each pair of variables, up to a million.
    temperature : float, optional
        A loss of this size is accepted with probability 1/e at first. It falls geometrically to
        a thousandth. The default is a hundredth of the number of rows.
    """
    space, rng = Space(data, score, **options), np.random.default_rng(seed)
    steps = min(100 * space.size**2, 10**6) if steps is None else steps
    heat = space.data.rows / 100 if temperature is None else temperature
    check_count(steps, "steps", 1)
    check_between(heat, "temperature")
    walk = Walk(space, space.rules.start(start))
    best, record = walk.parents.copy(), walk.score
    for move in progress(itertools.islice(walk.proposals(rng), steps), "annealing", steps):
        heat *= 1e-3 ** (1 / steps)
        if walk.gain(*move) > -heat * rng.standard_exponential():
            walk.move(*move)
            if walk.score > record + space.tolerance:
                best, record = walk.parents.copy(), walk.score
    return space.graph(climb(space, best))
