"""What Bayesian and Markov networks have in common."""

import abc
import itertools
from collections.abc import Callable, Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.variable import Variable, look_up
from factorlab.cpds.base import CPD
from factorlab.errors import ModelError, listing
from factorlab.planning.plan import Problem
from factorlab.planning.search import Optimize, elimination_order, search
from factorlab.shown import Shown

if TYPE_CHECKING:
    import networkx as nx

Names = str | Variable | Iterable[str | Variable]


class Node(NamedTuple):
    """A variable of a directed model."""

    child: Variable
    parents: tuple[Variable, ...]
    cpd: CPD
    factors: list[Factor] | None  # None if they depend on the evidence


class Model(Shown, abc.ABC):
    """A distribution in proportion to a product of factors."""

    def __init__(self) -> None:
        self._variables: dict[str, Variable] = {}

    @property
    def variables(self) -> Mapping[str, Variable]:
        """Each variable by name, in the model's order."""
        return MappingProxyType(self._variables)

    @abc.abstractmethod
    def factors(self) -> list[Factor]:
        """Return the factors whose product is the model's weight."""

    def nodes(self) -> list[Node] | None:
        """Return each variable's node if the model is directed, and otherwise None."""
        return None

    def _scopes(self) -> list[tuple[str, ...]]:
        if (nodes := self.nodes()) is None:
            return [factor.names for factor in self.factors()]
        return [tuple(v.name for v in (*node.parents, node.child)) for node in nodes]

    def moral_graph(self) -> "nx.Graph[str]":
        """Return the undirected graph that joins every two variables that share a factor."""
        return self._graph_of(self._scopes())

    def triangulated_graph(self, optimize: Optimize = "auto") -> "nx.Graph[str]":
        """Return the chordal supergraph of `moral_graph` whose cliques the planner would use."""
        number = {name: v for v, name in enumerate(self._variables)}
        look_up(elimination_order(optimize), number)
        sizes = tuple(variable.size or 2 for variable in self._variables.values())
        problem = Problem(tuple(number), sizes, tuple(look_up(s, number) for s in self._scopes()))
        return self._graph_of(map(sorted, search(problem, optimize).junction_tree()))

    def markov_blanket(self, name: str) -> set[str]:
        """Return the variables that, once known, make `name` independent of all others."""
        (name,) = self._known(name)
        return {other for scope in self._scopes() if name in scope for other in scope} - {name}

    def _graph_of(self, cliques: Iterable[Iterable[str]]) -> "nx.Graph[str]":
        import networkx as nx

        graph: nx.Graph[str] = nx.Graph()
        graph.add_nodes_from(self._variables)
        for clique in cliques:
            graph.add_edges_from(itertools.combinations(clique, 2))
        return graph

    def _known(self, names: Names) -> list[str]:
        """List `names`, which must be distinct variables of the model."""
        listed = as_names([names])
        look_up(listed, self._variables)
        return listed


def check_parents(
    name: str,
    parents: Names,
    variables: Mapping[str, Variable],
    may_wait: Callable[[str], bool] = lambda _: False,
) -> tuple[str, ...]:
    """List the parents of a new variable. Each must be among `variables`, unless it `may_wait`."""
    if isinstance(parents, set | frozenset):
        raise ModelError(f"the parents of {name!r} have an order, so give a list, not a set")
    names = tuple(as_names([parents]))
    if isinstance(name, str) and name in variables:
        raise ModelError(f"the network already has a variable {name!r}")
    if name in names:
        raise ModelError(f"{name!r} cannot be its own parent: that is a cycle")
    if absent := [
        p for p in names if not isinstance(p, str) or not (p in variables or may_wait(p))
    ]:
        raise ModelError(f"{name!r} has the parents {listing(absent)}, which must be added first")
    if len(set(names)) < len(names):
        raise ModelError(f"the parents of {name!r} must differ, and they are {listing(names)}")
    return names
