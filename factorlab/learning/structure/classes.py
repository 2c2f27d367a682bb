"""Greedy equivalence search (Chickering, 2002)."""

import math
from collections.abc import Iterator
from typing import Any, Unpack

from factorlab.errors import ModelError
from factorlab.learning.structure.equivalence import Pdag
from factorlab.learning.structure.graphs import Graph, Parents, arcs_of, members, reach
from factorlab.learning.structure.local import climb
from factorlab.learning.structure.space import Options, Space
from factorlab.progress import progress

# Add or remove x -> y where a clique of y's undirected neighbours are its parents too.
Operator = tuple[int, int, int]


def ges(
    data: Any,
    score: str = "bic",
    *,
    start: Any = None,
    tabu: int | None = None,
    **options: Unpack[Options],
) -> Graph:
    """Add, and then remove, the edge that gains most in any equivalent DAG, until none gains.

    An arc that rules or interventions tell from its reverse counts as directed. A hill climb
    after each round reverses arcs. The parameters are as for `hill_climb`.

    Returns
    -------
    networkx.DiGraph
        One DAG of the class; `cpdag` gives the class.
    """
    space = Space(data, score, **options)
    if not space.equivalent:
        raise ModelError("ges needs a score that is alike for equivalent DAGs, so no 'k2' or cpds=")
    return space.graph(search_classes(space, space.rules.start(start), tabu))


def search_classes(space: Space, start: Parents, tabu: int | None = None) -> list[int]:
    """Do the work of `ges`."""
    dag = list(start)
    while True:
        before = space.total(dag)
        for adding in True, False:
            *_, dag = dag, *progress(_phase(space, dag, adding), "equivalence search")
        dag = climb(space, dag, tabu)
        if space.total(dag) <= before + space.tolerance:
            return dag


def _phase(space: Space, dag: list[int], adding: bool) -> Iterator[list[int]]:
    """Yield a member of each class on the way up."""
    rules, regimes = space.rules, [space.data.regime(v) for v in range(space.size)]
    while True:
        fixed = [
            (a, b)
            for a, b in arcs_of(dag)
            if not (rules.free(b) >> a & rules.free(a) >> b & 1) or regimes[a] != regimes[b]
        ]
        pdag, failed = Pdag.of(dag, fixed), set[Operator]()
        # Chickering's conditions are enough only for a whole class, so each result is checked.
        while operator := _best_operator(space, pdag, adding, failed):
            new = _apply(pdag, *operator)
            if new and _improves(space, dag, new):
                break
            failed.add(operator)
        else:
            return
        yield (dag := new)


def _improves(space: Space, old: Parents, new: Parents) -> bool:
    changed = [v for v, group in enumerate(new) if group != old[v]]
    gains = (space.family(v, new[v]) - space.family(v, old[v]) for v in changed)
    return all(space.rules.admits(v, new[v]) for v in changed) and sum(gains) > space.tolerance / 2


def _best_operator(
    space: Space, pdag: Pdag, adding: bool, failed: set[Operator]
) -> Operator | None:
    best, needed = None, space.tolerance
    onward = [a | b for a, b in zip(pdag.children, pdag.undirected, strict=True)]
    for y, near in enumerate(pdag.undirected):
        for clique in _cliques(pdag, near):
            parents = pdag.parents[y] | clique
            if parents.bit_count() > space.rules.limit or (
                near and space.family(y, parents) == -math.inf
            ):
                continue
            gains, ranked, _ = space.changes(y, parents)
            for x in ranked:
                if gains[x] <= needed:
                    break
                if adding:
                    valid = not (pdag.adjacent[y] >> x & 1 or near & pdag.adjacent[x] & ~clique)
                    valid = valid and not reach(onward, 1 << y, clique) >> x & 1
                else:
                    valid = bool(parents >> x & 1) and not clique & ~pdag.adjacent[x] & ~(1 << x)
                if valid and (x, y, clique) not in failed:
                    best, needed = (x, y, clique), gains[x] + space.tolerance
    return best


def _cliques(pdag: Pdag, among: int) -> list[int]:
    found = [0]
    for v in members(among):
        found += [clique | 1 << v for clique in found if not clique & ~pdag.adjacent[v]]
    return found


def _apply(pdag: Pdag, x: int, y: int, clique: int) -> list[int] | None:
    """Return a member of the class that an operator leads to."""
    arcs = pdag.arcs()
    if pdag.adjacent[y] >> x & 1:
        turned = pdag.undirected[y] & pdag.adjacent[x] & ~clique
        arcs[y] &= ~(turned | 1 << x)
        arcs[x] &= ~(turned & pdag.undirected[x] | 1 << y)
    else:
        arcs[y] |= 1 << x
        for v in members(clique & ~pdag.adjacent[x]):
            arcs[v] &= ~(1 << y)
    return Pdag(arcs).extension()
