"""The shape of a contraction, and the plan that carries it out."""

import bisect
import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from factorlab.aliases import Scope
from factorlab.errors import format_bytes
from factorlab.shown import Shown

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True)
class Problem:
    """What to contract. Variables are numbered by their place in `names`.

    Attributes
    ----------
    names, sizes : tuple
        Each variable's name and number of states.
    inputs : tuple of Scope
        The axes of each table.
    keep : Scope
        The axes of the result.
    observed : frozenset of int
        Variables whose state is given at run time, so that their axes are dropped.
    """

    names: tuple[str, ...]
    sizes: tuple[int, ...]
    inputs: tuple[Scope, ...]
    keep: Scope = ()
    observed: frozenset[int] = frozenset()

    def cells(self, scope: Iterable[int]) -> int:
        """Count the cells of a table over `scope`."""
        return math.prod(map(self.sizes.__getitem__, scope))

    def hidden(self, scope: Scope) -> Scope:
        """Drop the observed variables from `scope`."""
        return tuple([v for v in scope if v not in self.observed])

    @cached_property
    def axisless(self) -> frozenset[int]:
        """The variables that need no axis: observed ones, and those with one state."""
        return self.observed.union([v for v, size in enumerate(self.sizes) if size == 1])


@dataclass(frozen=True, repr=False)
class Plan(Shown):
    """A tree of pairwise contractions, found from scopes and sizes alone.

    Make one with `factorlab.plan`. It is a plain value that prints, compares and pickles.

    Attributes
    ----------
    problem : Problem
    steps : tuple of (int, int)
        Nodes ``0..m-1`` are the input tables, and step ``i`` joins two nodes into node ``m + i``.
    scopes : tuple of Scope
        The axes of each node. A leaf has lost the variables that no other table holds.
    sliced : Scope
        Variables whose states are looped over, to fit the memory limit.
    checkpointed : bool
        Whether tables are computed again on the way down instead of stored, for the same reason.
    peak_bytes : int
        A bound on the working memory for tables, the model's own not counted.
    """

    problem: Problem
    steps: tuple[tuple[int, int], ...]
    scopes: tuple[Scope, ...]
    sliced: Scope = ()
    checkpointed: bool = False
    peak_bytes: int = 0

    @cached_property
    def leaves(self) -> tuple[Scope, ...]:
        """The axes of each input within one slice."""
        gone = self.problem.axisless.union(self.sliced)
        if not gone:
            return self.problem.inputs
        return tuple(tuple([v for v in scope if v not in gone]) for scope in self.problem.inputs)

    @property
    def slices(self) -> int:
        """How many times the tree is run."""
        return self.problem.cells(self.sliced)

    @cached_property
    def flops(self) -> int:
        """Multiply-adds of the up pass, over all slices. A down pass costs about twice that."""
        cells, scopes = self.problem.cells, self.scopes
        joins = sum(cells({*scopes[a], *scopes[b]}) for a, b in self.steps)
        pairs = zip(self.leaves, scopes, strict=False)
        return self.slices * (joins + sum(cells(a) for a, b in pairs if len(a) > len(b)))

    @property
    def width(self) -> int:
        """One less than the most variables in one step."""
        joined = [len({*self.scopes[a], *self.scopes[b]}) for a, b in self.steps]
        return max([1, *joined, *map(len, self.leaves)]) - 1

    def to_einsum(self) -> tuple[str, list[tuple[int, ...]]]:
        """Export the tree for ``opt_einsum.contract(equation, *tables, optimize=path)``.

        The tables are the factors' values in order, without the axes of observed variables.
        Slicing is not exported.
        """
        from opt_einsum import get_symbol

        terms = [*map(self.problem.hidden, self.problem.inputs), self.problem.keep]
        symbols = {v: get_symbol(i) for i, v in enumerate(sorted(set().union(*terms)))}
        *inputs, output = ("".join(symbols[v] for v in term) for term in terms)

        waiting = list(range(len(inputs)))  # opt_einsum counts positions among these
        serial = list(range(len(inputs)))  # each node's entry in `waiting`
        path: list[tuple[int, ...]] = []

        def contract(*nodes: int) -> int:
            path.append(tuple(sorted(bisect.bisect_left(waiting, serial[n]) for n in nodes)))
            for place in reversed(path[-1]):
                del waiting[place]
            waiting.append(len(inputs) + len(path))
            return waiting[-1]

        for node, leaf in enumerate(self.leaves):
            if len(leaf) > len(self.scopes[node]) or not self.steps:
                serial[node] = contract(node)
        for a, b in self.steps:
            serial.append(contract(a, b))
        return f"{','.join(inputs)}->{output}", path

    def junction_tree(self) -> "nx.Graph[frozenset[str]]":
        """Return the tree of maximal cliques that this plan passes messages on.

        Nodes are frozensets of names, and each edge has the attribute ``separator``.
        """
        import networkx as nx

        inputs = list(map(self.problem.hidden, self.problem.inputs))
        holders = Counter(v for scope in (*inputs, self.problem.keep) for v in scope)
        cliques = [frozenset(scope) for scope in inputs]
        passed = [{v for v in scope if holders[v] > 1} for scope in inputs]
        for a, b in self.steps:
            holders.subtract(passed[a] & passed[b])
            cliques.append(frozenset(passed[a] | passed[b]))
            passed.append({v for v in cliques[-1] if holders[v] > 1})

        groups: Any = nx.utils.UnionFind()
        edges = []
        for node, children in enumerate(self.steps, len(inputs)):
            for child in children:
                here, there = cliques[groups[node]], cliques[groups[child]]
                if here <= there or there <= here:
                    groups.union(node, child)
                    cliques[groups[node]] = here | there
                else:
                    edges.append((node, child))
        named = [frozenset(self.problem.names[v] for v in clique) for clique in cliques]
        tree: nx.Graph[frozenset[str]] = nx.Graph()
        tree.add_nodes_from(named[groups[node]] for node in range(len(cliques)))
        for ends in edges:
            here_names, there_names = (named[groups[end]] for end in ends)
            tree.add_edge(here_names, there_names, separator=here_names & there_names)
        return tree

    def _name(self, scope: Scope) -> str:
        return f"({', '.join(self.problem.names[v] for v in scope)})"

    def __repr__(self) -> str:
        return (
            f"<Plan: {len(self.problem.inputs):,} tables, width {self.width}, "
            f"{self.flops:,} multiply-adds, {format_bytes(self.peak_bytes)}>"
        )

    def __str__(self) -> str:
        lines = [repr(self)[1:-1]]
        if self.checkpointed:
            lines.append("Tables are computed again on the way down, to save memory.")
        if self.sliced:
            lines.append(f"{self.slices:,} slices over {self._name(self.sliced)}")
        costs = [self.problem.cells({*self.scopes[a], *self.scopes[b]}) for a, b in self.steps]
        shown = sorted(sorted(range(len(costs)), key=lambda i: -costs[i])[:12])
        if len(shown) < len(costs):
            lines.append(f"The {len(shown)} dearest of {len(costs):,} steps:")
        for i in shown:
            nodes = (*self.steps[i], len(self.problem.inputs) + i)
            a, b, out = (self._name(self.scopes[node]) for node in nodes)
            lines.append(f"{costs[i]:>13,}  {a} * {b} -> {out}")
        return "\n".join(lines)


def components(scopes: Sequence[Iterable[Hashable]], cut: Iterable[Hashable]) -> list[list[int]]:
    """Group the numbers of the scopes that are connected through variables outside `cut`."""
    holders: dict[Hashable, list[int]] = {}
    for index, scope in enumerate(scopes):
        for v in scope:
            holders.setdefault(v, []).append(index)
    for v in cut:
        holders.pop(v, None)
    waiting, groups = dict.fromkeys(range(len(scopes)), True), []
    while waiting:
        group = [waiting.popitem()[0]]
        for index in group:  # it grows as we go
            for v in scopes[index]:
                group += [other for other in holders.pop(v, ()) if waiting.pop(other, False)]
        groups.append(sorted(group))
    return groups
