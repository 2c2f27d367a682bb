"""Graphs over numbered variables, in which a set of variables is an int with a bit for each."""

import functools
import graphlib
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import networkx as nx
import numpy as np

from factorlab.aliases import Array
from factorlab.errors import ModelError
from factorlab.models.bayes_net import BayesNet

Graph: TypeAlias = "nx.DiGraph[Any]"
Parents: TypeAlias = Sequence[int]  # each variable's set of parents


@functools.lru_cache(maxsize=1 << 13)
def members(group: int) -> tuple[int, ...]:
    """List a set in increasing order."""
    found = []
    while group:
        lowest = group & -group
        found.append(lowest.bit_length() - 1)
        group ^= lowest
    return tuple(found)


def flags(group: int, count: int) -> Array:
    """Say of each of the first `count` variables whether it is in a set."""
    packed = np.frombuffer(group.to_bytes(count // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(bool)


def group_of(variables: Iterable[int]) -> int:
    """Make a set of distinct variables."""
    return sum(1 << int(v) for v in variables)


def arcs_of(parents: Parents) -> Iterator[tuple[int, int]]:
    """Yield each (parent, child)."""
    return ((p, child) for child, group in enumerate(parents) for p in members(group))


def transposed(parents: Parents) -> list[int]:
    """Return each variable's children."""
    children = [0] * len(parents)
    for parent, child in arcs_of(parents):
        children[parent] |= 1 << child
    return children


def either_way(parents: Parents) -> list[int]:
    """Return each variable's parents and children."""
    return [a | b for a, b in zip(parents, transposed(parents), strict=True)]


def topological(parents: Parents) -> list[int]:
    """List the variables of a DAG, parents first."""
    return list(graphlib.TopologicalSorter(dict(enumerate(map(members, parents)))).static_order())


def reach(steps: Sequence[int], start: int, avoid: int = 0) -> int:
    """Return `start` and all that `steps` leads to from it, never through `avoid`."""
    found = fresh = start
    while fresh:
        reached = 0
        for v in members(fresh):
            reached |= steps[v]
        fresh = reached & ~found & ~avoid
        found |= fresh
    return found


def subsets(items: Sequence[int], size: int, block: int = 1 << 16) -> Iterator[Array]:
    """Yield the subsets of a size in lexicographic order, as blocks (at most `block`, size)."""
    flat = itertools.chain.from_iterable(itertools.combinations(items, size))
    for left in range(math.comb(len(items), size), 0, -block):
        count = min(left, block)
        yield np.fromiter(flat, np.int64, count * size).reshape(count, size)


def count_subsets(items: int, most: float) -> int:
    """Count the subsets of up to `most` among a number of items."""
    return sum(math.comb(items, size) for size in range(int(min(most, items)) + 1))


def as_graph(graph: Any) -> Graph:
    """Accept a `networkx.DiGraph`, or a `BayesNet` for its graph."""
    graph = graph.graph if isinstance(graph, BayesNet) else graph
    if not isinstance(graph, nx.DiGraph) or graph.is_multigraph():
        raise ModelError(f"give a networkx.DiGraph or a BayesNet, not {type(graph).__name__}")
    return graph


def as_dag(graph: Any) -> Graph:
    """Do as `as_graph`, and refuse a cycle."""
    dag = as_graph(graph)
    if not nx.is_directed_acyclic_graph(dag):
        cycle = [arc[0] for arc in nx.find_cycle(dag)]
        advice = "; to_dag orients undirected edges" if dag.graph.get("kind") == "cpdag" else ""
        raise ModelError(f"there is a cycle, {' -> '.join(map(repr, [*cycle, cycle[0]]))}{advice}")
    return dag


def from_networkx(graph: Graph, names: Sequence[Any]) -> list[int]:
    """Return the parents of each of `names`, among which the graph's nodes must be."""
    number = {name: v for v, name in enumerate(names)}
    return [group_of(number[p] for p in graph.pred.get(name, ())) for name in names]


def to_networkx(parents: Parents, names: Sequence[Any], **attributes: Any) -> Graph:
    """Make a graph of `names` with these parents."""
    graph: Graph = nx.DiGraph(**attributes)
    graph.add_nodes_from(names)
    graph.add_edges_from((names[parent], names[child]) for parent, child in arcs_of(parents))
    return graph
