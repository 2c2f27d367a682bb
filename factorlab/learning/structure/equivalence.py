"""Markov equivalence classes.

In NetworkX, a partly directed graph has both arcs for each undirected edge.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from factorlab.errors import ModelError, listing
from factorlab.learning.structure.graphs import (
    Graph,
    Parents,
    arcs_of,
    as_dag,
    as_graph,
    from_networkx,
    members,
    reach,
    to_networkx,
    transposed,
)


class Pdag:
    """A partly directed graph, made from arcs, in which an undirected edge is both."""

    def __init__(self, arcs: Parents) -> None:
        pairs = list(zip(arcs, transposed(arcs), strict=True))
        self.parents = [into & ~out for into, out in pairs]
        self.children = [out & ~into for into, out in pairs]
        self.undirected = [into & out for into, out in pairs]
        self.adjacent = [into | out for into, out in pairs]

    @classmethod
    def of(cls, dag: Parents, fixed: Iterable[tuple[int, int]] = ()) -> "Pdag":
        """Return the class of the equivalent DAGs that keep the arcs `fixed`."""
        pdag = cls(cls(dag).adjacent)
        for parent, child in arcs_of(dag):
            if dag[child] & ~pdag.adjacent[parent] != 1 << parent:
                pdag.orient(parent, child)
        for arc in fixed:
            pdag.orient(*arc)
        while [pdag.orient(*arc) for arc in pdag.implied()]:  # type: ignore[func-returns-value]
            pass
        return pdag

    def arcs(self) -> list[int]:
        """Return what the constructor takes."""
        return [p | u for p, u in zip(self.parents, self.undirected, strict=True)]

    def orient(self, parent: int, child: int) -> None:
        """Direct an undirected edge."""
        self.undirected[parent] &= ~(1 << child)
        self.undirected[child] &= ~(1 << parent)
        self.parents[child] |= 1 << parent
        self.children[parent] |= 1 << child

    def is_clique(self, group: int) -> bool:
        """Say whether every two of `group` are adjacent."""
        return all(group & ~self.adjacent[v] == 1 << v for v in members(group))

    def implied(self) -> Iterator[tuple[int, int]]:
        """Yield the undirected edges (a, b) that Meek's four rules direct as a -> b."""
        parents, adjacent, undirected = self.parents, self.adjacent, self.undirected
        for a in range(len(parents)):
            for b in members(undirected[a]):
                if parents[a] & ~adjacent[b] or self.children[a] & parents[b]:
                    yield a, b
                elif sides := parents[b] & adjacent[a]:
                    apart = undirected[a] & ~adjacent[b] & ~(1 << b)
                    if not self.is_clique(sides & undirected[a]) or any(
                        parents[c] & apart for c in members(sides)
                    ):
                        yield a, b

    def orient_consistent(self, arcs: Iterable[tuple[int, int]]) -> bool:
        """Direct those undirected `arcs` that would be on no cycle if all were; say if any was."""
        wanted = {(a, b) for a, b in arcs if self.undirected[a] >> b & 1}
        steps = self.children.copy()
        for a, b in wanted:
            steps[a] |= 1 << b
        safe = [(a, b) for a, b in wanted if not reach(steps, 1 << b) >> a & 1]
        for arc in safe:
            self.orient(*arc)
        return bool(safe)

    def extension(self, strict: bool = True) -> list[int] | None:
        """Direct every edge without a cycle or, if `strict`, a new collider (Dor and Tarsi)."""
        arcs, left = self.arcs(), (1 << len(self.parents)) - 1
        dag, waiting = [0] * len(arcs), left

        def spoils(v: int) -> int:
            near = arcs[v] & left
            apart = (near & ~self.adjacent[u] for u in members(self.undirected[v] & left))
            return sum(group.bit_count() - 1 for group in apart)

        while left:
            if waiting:
                v = waiting.bit_length() - 1
                waiting ^= 1 << v
                if self.children[v] & left or spoils(v):
                    continue
            else:
                sinks = [v for v in members(left) if not self.children[v] & left]
                if strict or not sinks:
                    return None
                v = min(sinks, key=spoils)
            left ^= 1 << v
            dag[v] = arcs[v] & left
            waiting |= dag[v]
        return dag


def cpdag(dag: Any) -> Graph:
    """Return the equivalence class of a DAG or `BayesNet`.

    An arc that is the same in every equivalent DAG stays, and any other edge becomes both arcs.

    Examples
    --------
    >>> import networkx as nx
    >>> sorted(cpdag(nx.DiGraph([("A", "B")])).edges)
    [('A', 'B'), ('B', 'A')]
    """
    graph = as_dag(dag)
    names = sorted(graph, key=str)
    return to_networkx(Pdag.of(from_networkx(graph, names)).arcs(), names, kind="cpdag")


def to_dag(pdag: Any, strict: bool = True) -> Graph:
    """Direct the undirected edges of a CPDAG, or of any partly directed graph.

    Parameters
    ----------
    pdag : networkx.DiGraph
    strict : bool
        If false, add colliders where there is no other way, as can be after `pc` on finite data.

    Raises
    ------
    ModelError
        If that takes a cycle, or a new collider when `strict`.
    """
    graph = as_graph(pdag)
    if graph.graph.get("kind") == "pag":
        raise ModelError("a PAG allows for hidden causes, so no DAG of its variables stands for it")
    as_dag(
        graph.edge_subgraph((a, b) for a, b in graph.edges if a == b or (b, a) not in graph.edges)
    )
    names = sorted(graph, key=str)
    dag = Pdag(from_networkx(graph, names)).extension(strict)
    if dag is None:
        raise ModelError(
            "no DAG has exactly these edges and colliders; strict=False adds colliders where needed"
        )
    return to_networkx(dag, names)


def shd(first: Any, second: Any, classes: bool = True) -> int:
    """Return the structural Hamming distance: the number of pairs whose edges differ.

    Parameters
    ----------
    first, second : DAG, CPDAG, PAG or BayesNet
    classes : bool
        Compare a DAG by its `cpdag`, so that equivalent ones are at distance 0.
    """
    graphs = [as_graph(first), as_graph(second)]
    if odd := set(graphs[0]) ^ set(graphs[1]):
        raise ModelError(f"only one of the graphs has {listing(sorted(odd, key=str))}")
    if [graph.graph.get("kind") for graph in graphs].count("pag") == 1:
        raise ModelError("a PAG can be compared only with another")
    ends: list[set[tuple[Any, ...]]] = []
    for graph in graphs:
        partly = "kind" in graph.graph or any((b, a) in graph.edges for a, b in graph.edges)
        ends.append(set((graph if partly or not classes else cpdag(graph)).edges(data="mark")))
    return len({frozenset(end[:2]) for end in ends[0] ^ ends[1]})


def unshielded(adjacent: Parents) -> Iterator[tuple[int, int, int]]:
    """Yield each path a - b - c, with a < c, whose ends are not adjacent."""
    for b, near in enumerate(adjacent):
        for a, c in itertools.combinations(members(near), 2):
            if not adjacent[a] >> c & 1:
                yield a, b, c
