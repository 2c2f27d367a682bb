"""Influence diagrams: Bayesian networks with decisions and utilities."""

import itertools
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.variable import Variable, look_up
from factorlab.cpds.base import CPD, States, parameter
from factorlab.cpds.input import Input
from factorlab.cpds.tabular import Tabular
from factorlab.errors import ModelError, listing
from factorlab.models.bayes_net import BayesNet
from factorlab.models.model import Names, Node, check_parents
from factorlab.models.situations import by_situation, is_labelled
from factorlab.shown import Shown

if TYPE_CHECKING:
    import networkx as nx


class InfluenceDiagram(Shown):
    """Chance variables, decisions, and utilities that add up.

    A decision knows its parents and nothing else: see `no_forgetting` for the classical reading.

    Examples
    --------
    >>> diagram = InfluenceDiagram()
    >>> diagram.add("Rain", Tabular([0.7, 0.3]), states=["no", "yes"])
    >>> diagram.add_decision("Umbrella", states=["leave", "take"])
    >>> diagram.add_utility("Comfort", [[10, 8], [-20, 5]], parents=["Rain", "Umbrella"])
    >>> diagram
    <InfluenceDiagram: 1 chance, 1 decision and 1 utility nodes>
    """

    def __init__(self) -> None:
        self._net = BayesNet()  # in which each decision is an input
        self._parents: dict[str, tuple[str, ...]] = {}  # of every node, parents first
        self._kinds: dict[str, str] = {}
        self._utilities: dict[str, Factor] = {}

    def add(
        self,
        name: str,
        cpd: CPD | None = None,
        parents: Names = (),
        states: States = None,
        *,
        tied_to: str | None = None,
    ) -> None:
        """Add a chance variable, as `BayesNet.add` does. Decisions may be among its parents."""
        names = self._check(name, parents)
        if tied_to is not None and self._kinds.get(tied_to, "chance") != "chance":
            raise ModelError(f"{name!r} cannot be tied to {tied_to!r}, which has no CPD")
        self._net.add(name, cpd, names, states, tied_to=tied_to)
        self._parents[name], self._kinds[name] = names, "chance"

    def add_decision(self, name: str, states: States, parents: Names = ()) -> None:
        """Add a decision.

        Parameters
        ----------
        name : str
        states : int or list of labels
            The actions.
        parents : list of str
            All that is known when it is taken: discrete chance variables and earlier decisions.
        """
        names = self._check(name, parents)
        self._discrete(name, names)
        if states is None:
            raise ModelError(f"the decision {name!r} needs states: its actions")
        self._net.add(name, Input(), states=states)
        self._parents[name], self._kinds[name] = names, "decision"

    def add_utility(self, name: str, table: Any, parents: Names = ()) -> None:
        """Add a term of the total utility.

        Parameters
        ----------
        name : str
        table : array_like of shape (P...), Factor, function, mapping, Series or DataFrame
            A finite number, of any sign, for each combination of the parents' states. All but an
            array go by label, and a `Factor` needs no `parents`.
        parents : list of str
            Discrete chance variables and decisions.
        """
        if not isinstance(name, str) or not name:
            raise ModelError(f"a utility's name must be a non-empty string, not {name!r}")
        names = self._check(name, parents)
        if isinstance(table, Factor):
            names = names or self._check(name, table.names)
            table = table.transpose(names).to_pandas() if names else table.values
        variables, what = self._discrete(name, names), f"the utility {name!r}"
        shape = tuple(variable.size for variable in variables)
        if is_labelled(table):
            cells = parameter(by_situation(table, variables, what), what)
            table = cells.reshape(shape + cells.shape[1:])
        if (values := parameter(table, what)).shape != shape:
            raise ModelError(
                f"{what} needs the shape {shape}, for the axes ({', '.join(names)}), "
                f"not {values.shape}"
            )
        if not (finite := abs(values) < float("inf")).all():
            raise ModelError(f"{what} must be finite, and holds {values[~finite][0]}")
        self._utilities[name] = wrap(variables, values)
        self._parents[name], self._kinds[name] = names, "utility"

    def _check(self, name: str, parents: Names) -> tuple[str, ...]:
        names = check_parents(name, parents, self.variables, self._utilities.__contains__)
        if isinstance(name, str) and name in self._utilities:
            raise ModelError(f"the diagram already has a utility {name!r}")
        if utilities := [parent for parent in names if parent in self._utilities]:
            raise ModelError(f"the utility {utilities[0]!r} cannot be a parent of {name!r}")
        return names

    def _discrete(self, name: str, parents: Iterable[str]) -> tuple[Variable, ...]:
        variables = tuple(map(self.variables.__getitem__, parents))
        if continuous := [variable.name for variable in variables if not variable.discrete]:
            raise ModelError(f"{name!r} needs discrete parents, unlike {listing(continuous)}")
        return variables

    @property
    def kinds(self) -> Mapping[str, str]:
        """Every node, parents first, with ``"chance"``, ``"decision"`` or ``"utility"``."""
        return MappingProxyType(self._kinds)

    @property
    def variables(self) -> Mapping[str, Variable]:
        """Each chance variable and decision, by name."""
        return self._net.variables

    @property
    def cpds(self) -> Mapping[str, CPD]:
        """Each chance variable's CPD."""
        return MappingProxyType({node.child.name: node.cpd for node in self.chance_nodes()})

    @property
    def ties(self) -> Mapping[str, str]:
        """For each tied chance variable, the first of those whose parameters it shares."""
        return self._net.ties

    @property
    def decisions(self) -> tuple[str, ...]:
        """The decisions' names, in the order they were added."""
        return tuple([name for name, kind in self._kinds.items() if kind == "decision"])

    @property
    def utilities(self) -> Mapping[str, Factor]:
        """Each utility, as a table over its parents."""
        return MappingProxyType(self._utilities)

    @property
    def graph(self) -> "nx.DiGraph[str]":
        """A new `networkx.DiGraph` of all nodes, each with its attribute ``kind``."""
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from((name, {"kind": kind}) for name, kind in self._kinds.items())
        graph.add_edges_from((p, name) for name, parents in self._parents.items() for p in parents)
        return graph

    def parents(self, name: str) -> tuple[str, ...]:
        """Return the parents of any node, in the order of its table's axes."""
        known = isinstance(name, str) and name in self._parents
        return self._parents[name] if known else look_up(as_names([name]), self._parents)[0]

    def chance_nodes(self) -> list[Node]:
        """Return each chance variable with its parents, its CPD and its factors."""
        return [node for node in self._net.nodes() if self._kinds[node.child.name] == "chance"]

    def nodes(self) -> list[Node]:
        """Return the `chance_nodes`, and among them each decision as an input without parents."""
        return self._net.nodes()

    def ancestors(self, names: Names) -> set[str]:
        """Return the nodes from which arcs lead to any of `names`."""
        found = {p for parents in look_up(as_names([names]), self._parents) for p in parents}
        for name in reversed(self._parents):
            found.update(self._parents[name] if name in found else ())
        return found

    def informed(self, decisions: Names, variables: Names) -> "InfluenceDiagram":
        """Return a copy in which some `decisions` also know some `variables`.

        Raises
        ------
        ModelError
            If one of those is a consequence of one of the decisions.
        """
        learners, news = as_names([decisions]), as_names([variables])
        look_up(learners + news, self._parents)
        sources = self.ancestors(news)
        for name in learners:
            if self._kinds[name] != "decision":
                raise ModelError(f"{name!r} is not among the decisions {listing(self.decisions)}")
            if name in sources:
                raise ModelError(f"{name!r} cannot know {listing(news)}, which it influences")
        before = itertools.takewhile(lambda name: name not in learners, self._parents)
        early = sources.union(news, before)
        diagram, leaders = InfluenceDiagram(), dict[str, str]()
        nodes = {node.child.name: node for node in self.nodes()}
        for name in sorted(self._parents, key=lambda name: name not in early):
            parents = list(dict.fromkeys([*self._parents[name], *news * (name in learners)]))
            if name in self._utilities:
                diagram.add_utility(name, self._utilities[name].values, parents)
            elif self._kinds[name] == "decision":
                diagram.add_decision(name, self.variables[name].states, parents)
            else:
                self._add_chance(diagram, nodes[name], leaders)
        return diagram

    def network(self, policies: Mapping[str, Factor]) -> BayesNet:
        """Return the Bayesian network in which each decision has a policy as its CPD.

        A policy is a table over some of the decision's parents, and then the decision.
        """
        net, leaders = BayesNet(), dict[str, str]()
        for node in self.nodes():
            if self._kinds[name := node.child.name] == "chance":
                self._add_chance(net, node, leaders)
            else:
                policy = policies[name]
                net.add(name, Tabular(policy.values), policy.names[:-1], node.child.states)
        return net

    def _add_chance(
        self, model: "BayesNet | InfluenceDiagram", node: Node, leaders: dict[str, str]
    ) -> None:
        """Add a chance node to another model, tied to the first of its group that is there."""
        name, states = node.child.name, node.child.states or None
        leader = leaders.setdefault(self.ties.get(name, name), name)
        cpd, tie = (node.cpd, None) if leader == name else (None, leader)
        model.add(name, cpd, self._parents[name], states, tied_to=tie)

    def no_forgetting(self) -> "InfluenceDiagram":
        """Return a copy in which each decision also knows all earlier ones, and what they knew.

        Decisions are taken in the order they were added, and so are their parents listed.
        """
        diagram, known = self.__copy__(), set[str]()
        place = {name: i for i, name in enumerate(self._parents)}
        for name in self.decisions:
            known.update(self._parents[name])
            diagram._parents[name] = tuple(sorted(known, key=place.__getitem__))
            known.add(name)
        return diagram

    def __copy__(self) -> "InfluenceDiagram":
        diagram = InfluenceDiagram()
        diagram._net, diagram._parents = self._net.do({}), dict(self._parents)
        diagram._kinds, diagram._utilities = dict(self._kinds), dict(self._utilities)
        return diagram

    def __repr__(self) -> str:
        decisions = len(self.decisions)
        return (
            f"<InfluenceDiagram: {len(self.variables) - decisions:,} chance, {decisions:,} "
            f"decision and {len(self._utilities):,} utility nodes>"
        )
