"""What Bayesian and Markov networks have in common."""

import abc
import itertools
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from factorlab.algebra.contraction import describe
from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.variable import Variable, look_up
from factorlab.planning.search import Optimize, search

if TYPE_CHECKING:
    import networkx as nx

Names = str | Variable | Iterable[str | Variable]


class Model(abc.ABC):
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

    def families(self) -> Mapping[str, tuple[tuple[str, ...], list[Factor]]] | None:
        """Return each variable's parents and factors if the model is directed, else None."""
        return None

    def moral_graph(self) -> "nx.Graph[str]":
        """Return the undirected graph that joins every two variables that share a factor."""
        return self._graph_of(factor.names for factor in self.factors())

    def triangulated_graph(self, optimize: Optimize = "auto") -> "nx.Graph[str]":
        """Return the chordal supergraph of `moral_graph` whose cliques the planner would use."""
        problem, _ = describe(self.factors(), [], optimize)
        return self._graph_of(map(sorted, search(problem, optimize).junction_tree()))

    def markov_blanket(self, name: str) -> set[str]:
        """Return the variables that, once known, make `name` independent of all others."""
        self._known(name)
        scopes = [factor.names for factor in self.factors()]
        return {other for scope in scopes if name in scope for other in scope} - {name}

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
