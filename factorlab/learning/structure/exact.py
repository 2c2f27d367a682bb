"""Searches that miss nothing: all DAGs, and dynamic programming over sets of variables."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.aliases import Array
from factorlab.errors import ModelError, TooLarge
from factorlab.learning.structure.graphs import (
    Graph,
    count_subsets,
    group_of,
    members,
    reach,
    to_networkx,
)
from factorlab.learning.structure.posterior import GraphPosterior
from factorlab.learning.structure.rules import Knowledge, Rules
from factorlab.learning.structure.space import Options, Space
from factorlab.planning.limits import Limits
from factorlab.progress import progress

MOST_CHOICES = 1 << 20  # of parents for all variables, cycles included; five free ones have this
MOST_FAMILIES = 1 << 25
MOST_VARIABLES = 25


def all_dags(
    names: Iterable[str] | int, max_parents: int | None = None, **knowledge: Unpack[Knowledge]
) -> Iterator[Graph]:
    """Yield every DAG on `names`, or on so many numbered nodes, within the `Rules`.

    Examples
    --------
    >>> len(list(all_dags(["A", "B", "C"])))
    25
    """
    listed = sorted(as_names([range(names) if isinstance(names, int) else names]), key=str)
    if len(set(listed)) < len(listed):
        raise ModelError(f"give a list of different names, not {names!r}")
    rules = Rules(listed, max_parents=max_parents, **knowledge)
    return (to_networkx(dag, listed) for dag in _enumerate(rules))


def _enumerate(rules: Rules) -> list[tuple[int, ...]]:
    n = len(rules.names)
    if (
        math.prod(count_subsets(rules.free(v).bit_count(), rules.spare(v)) for v in range(n))
        > MOST_CHOICES
    ):
        raise TooLarge(
            f"there are too many DAGs on {n} variables to list; the limit is 5, or more under "
            "rules. exact_search finds the best one, and sample_dags draws from the posterior."
        )
    dags: list[tuple[int, ...]] = [()]
    for v in range(n):
        free, rest = members(rules.free(v)), (0,) * (n - v)
        sizes = range(min(rules.spare(v), len(free)) + 1)
        sets = [
            rules.required[v] | group_of(s) for k in sizes for s in itertools.combinations(free, k)
        ]
        dags = [(*dag, s) for dag in dags for s in sets if not reach(dag + rest, s) >> v & 1]
    return dags


def exact_posterior(data: Any, score: str = "bdeu", **options: Unpack[Options]) -> GraphPosterior:
    """Score every DAG, on up to five variables, and return the posterior under a uniform prior.

    The parameters are as for `Space`.
    """
    space = Space(data, score, **options)
    dags = _enumerate(space.rules)
    space.total(space.rules.required)
    scores = np.array([math.fsum(map(space.family, range(space.size), dag)) for dag in dags])
    return GraphPosterior(space, dict(zip(dags, np.exp(scores - scores.max()), strict=True)))


def exact_search(data: Any, score: str = "bic", **options: Unpack[Options]) -> Graph:
    """Return a DAG with the highest score, by dynamic programming (Silander and Myllymäki, 2006).

    Time and memory double with each variable; 20 take 170 MB. `max_parents` saves much time.
    The parameters are as for `Space`.
    """
    space = Space(data, score, **options)
    n, advice = space.size, "Use order_search."
    if n > MOST_VARIABLES:
        raise TooLarge(f"exact_search takes {MOST_VARIABLES} variables at most, not {n}. {advice}")
    Limits().require(8 * (n + 5) << n, f"an exact search on {n} variables", advice)
    space.total(space.rules.required)
    best = _family_tables(space)  # becomes each child's best score with parents within each set
    for table, v in itertools.product(best, range(n)):
        halves = table.reshape(-1, 2, 1 << v)
        np.maximum(halves[:, 0], halves[:, 1], out=halves[:, 1])

    total, sizes = np.full(1 << n, -np.inf), np.bitwise_count(np.arange(1 << n))
    total[0] = 0
    for size in range(n):
        layer = np.flatnonzero(sizes == size)
        for v in range(n):
            rest = layer[layer >> v & 1 == 0]
            total[rest | 1 << v] = np.maximum(total[rest | 1 << v], total[rest] + best[v][rest])

    parents, left = [0] * n, (1 << n) - 1
    while left:
        sinks = members(left)[::-1]
        sink = sinks[space.best([total[left ^ 1 << v] + best[v][left ^ 1 << v] for v in sinks])]
        left = group = left ^ 1 << sink
        for v in reversed(members(left)):
            if best[sink][group ^ 1 << v] >= best[sink][left] - space.tolerance:
                group ^= 1 << v
        parents[sink] = group
    return space.graph(parents)


def _family_tables(space: Space) -> list[Array]:
    """Score each child with each set of parents; -inf if that is ruled out, or cannot be best."""
    n, rules, data = space.size, space.rules, space.data
    most = [min(rules.spare(v), space.scores[v].most_parents(v)) for v in range(n)]
    widest = max(most[v] + rules.required[v].bit_count() for v in range(n))
    direct = sum(count_subsets(rules.free(v).bit_count(), most[v]) for v in range(n))
    # Under an equivalent score, a family's score is the difference of those of two complete graphs.
    alike = space.equivalent and not data.forced and len({v.discrete for v in data.variables}) == 1
    shared = count_subsets(n, widest + 1) if alike else math.inf
    if min(direct, shared) > MOST_FAMILIES:
        raise TooLarge(
            f"there are {min(direct, shared):,} families to score, and the limit is "
            f"{MOST_FAMILIES:,}; give a lower max_parents"
        )

    def scored(child: int, pool: int, most: float, base: int = 0) -> Iterator[tuple[Array, Array]]:
        blocks = progress(space.every(child, pool, most, base), f"parents of {space.names[child]}")
        return (((1 << parents).sum(1), scores) for parents, scores in blocks)

    tables = [np.full(1 << n, -np.inf) for _ in range(n)]
    if direct <= shared:
        for v in progress(range(n), "variables", n):
            for sets, scores in scored(v, rules.free(v), most[v], rules.required[v]):
                tables[v][sets] = scores
        return tables
    complete = np.full(1 << n, -np.inf)
    complete[0] = 0
    for v in range(n):
        for sets, scores in scored(v, (1 << v) - 1, widest):
            complete[sets | 1 << v] = complete[sets] + scores
    known = np.flatnonzero(complete > -np.inf)
    for v, table in enumerate(tables):
        fits = (known & ~rules.free(v) == rules.required[v]) & (np.bitwise_count(known) <= widest)
        table[known[fits]] = complete[known[fits] | 1 << v] - complete[known[fits]]
    return tables
