"""Bayesian networks."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Label, Seed
from factorlab.cpds.base import CPD
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.tabular import Tabular
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.models.data import decode, encode_inputs
from factorlab.models.evidence import check_count
from factorlab.models.model import Model, Names, Node, check_parents
from factorlab.planning.limits import Limits

if TYPE_CHECKING:
    import networkx as nx
    import pandas as pd


class BayesNet(Model):
    """A directed acyclic graph of variables, each with a distribution given its parents.

    Examples
    --------
    >>> bn = BayesNet()
    >>> bn.add("Cloudy", Tabular([0.5, 0.5]), states=["no", "yes"])
    >>> bn.add("Rain", Tabular([[0.8, 0.2], [0.2, 0.8]]), ["Cloudy"], states=["no", "yes"])
    >>> bn.parents("Rain")
    ('Cloudy',)
    """

    def __init__(self) -> None:
        super().__init__()
        self._cpds: dict[str, CPD] = {}
        self._nodes: dict[str, Node] = {}
        self._ties: dict[str, str] = {}

    def add(
        self,
        name: str,
        cpd: CPD | None = None,
        parents: Names = (),
        states: int | Iterable[Label] | None = None,
        *,
        tied_to: str | None = None,
    ) -> None:
        """Add a variable, after its parents.

        Parameters
        ----------
        name : str
        cpd : CPD
        parents : list of str
            In the order of the CPD's axes.
        states : list of labels, optional
            By default ``0..k-1``, or the labels of `tied_to`.
        tied_to : str, optional
            A variable whose parameters this one shares, in place of `cpd`.

        Raises
        ------
        ModelError
            If a shape is wrong or a row is not a distribution. The network is then unchanged.
        """
        names = check_parents(name, parents, self._variables)
        if tied_to is not None and tied_to not in self._variables:
            raise ModelError(f"{name!r} is tied to {tied_to!r}, which must be added first")
        if tied_to is not None:
            if cpd is not None:
                raise ModelError(f"give {name!r} either a CPD or tied_to, not both")
            cpd = self._cpds[tied_to]
            states = (self._variables[tied_to].states or None) if states is None else states
        if not isinstance(cpd, CPD):
            raise ModelError(
                f"{name!r} needs a CPD, such as Tabular(table), not {type(cpd).__name__}"
            )

        variables = [self._variables[parent] for parent in names]
        self.add_variable(cpd.child(name, variables, states), cpd, variables)
        if tied_to is not None:
            self._ties[name] = self._ties.get(tied_to, tied_to)

    def add_variable(self, child: Variable, cpd: CPD, parents: Sequence[Variable]) -> None:
        """Do the work of `add` without its checks, for a reader that has made its own."""
        cpd = cpd.bind(child, parents)
        self._nodes[child.name] = Node(child, tuple(parents), cpd, cpd.factors(child, parents))
        self._variables[child.name], self._cpds[child.name] = child, cpd

    @classmethod
    def random(
        cls,
        variables: int,
        states: int = 2,
        max_parents: int = 2,
        concentration: float = 1.0,
        seed: Seed = None,
    ) -> "BayesNet":
        """Draw a network over ``X0``, ``X1``, ...

        Each variable has from one to `max_parents` parents among the earlier ones, and rows
        from a symmetric Dirichlet with that `concentration`.
        """
        if variables < 0 or max_parents < 0:
            raise ModelError("variables and max_parents cannot be negative")
        rng, net = np.random.default_rng(seed), cls()
        for i in range(variables):
            count = min(i, int(rng.integers(min(1, max_parents), max_parents + 1)))
            parents = [f"X{j}" for j in np.sort(rng.choice(i, count, replace=False))]
            net.add(f"X{i}", Tabular.random([states] * (count + 1), concentration, rng), parents)
        return net

    @classmethod
    def from_graph(cls, dag: Any, data: Any, states: Mapping[str, Any] | None = None) -> "BayesNet":
        """Make a network with the graph's arcs and the data's variables, for `fit` to fill in.

        A continuous variable is `Gaussian`. A discrete one is `Tabular`, or a `Softmax` if it has
        continuous parents. Labels are sorted, or in the order of a categorical column.

        Parameters
        ----------
        dag : networkx.DiGraph, or mapping of name to parents
        data : DataFrame or mapping of name to column
        states : mapping of name to a count or labels, optional
            For variables with states that the data never shows, or with no column at all.
        """
        from factorlab.models.blank import add_blank_nodes

        add_blank_nodes(net := cls(), dag, data, states)
        return net

    @property
    def cpds(self) -> Mapping[str, CPD]:
        """Each variable's CPD."""
        return MappingProxyType(self._cpds)

    @property
    def ties(self) -> Mapping[str, str]:
        """For each tied variable, the first of those whose parameters it shares."""
        return MappingProxyType(self._ties)

    @property
    def graph(self) -> "nx.DiGraph[str]":
        """A new `networkx.DiGraph` with an arc from each parent to its child."""
        import networkx as nx

        graph: nx.DiGraph[str] = nx.DiGraph()
        graph.add_nodes_from(self._variables)
        for name, node in self._nodes.items():
            graph.add_edges_from((parent.name, name) for parent in node.parents)
        return graph

    def parents(self, name: str) -> tuple[str, ...]:
        """Return a variable's parents, in the order of its CPD's axes."""
        return tuple(parent.name for parent in self._nodes[self._known(name)[0]].parents)

    def children(self, name: str) -> tuple[str, ...]:
        """Return the variables that have `name` as a parent."""
        variable = self._variables[self._known(name)[0]]
        return tuple(child for child, node in self._nodes.items() if variable in node.parents)

    def factors(self) -> list[Factor]:
        """Return the factors of every CPD, in the order of the variables.

        Raises
        ------
        ModelError
            If some CPD, such as a softmax, has factors only once its parents are observed.
        """
        if waiting := [name for name, node in self._nodes.items() if node.factors is None]:
            raise ModelError(f"the factors of {listing(waiting)} depend on evidence; use an engine")
        return [factor for node in self._nodes.values() for factor in node.factors or ()]

    def nodes(self) -> list[Node]:
        """Return each variable with its parents, its CPD and its factors."""
        return list(self._nodes.values())

    def d_separated(self, first: Names, second: Names, given: Names = ()) -> bool:
        """Say whether the graph makes two sets of variables independent, given a third."""
        import networkx as nx

        groups = [self._known(names) for names in (first, second, given)]
        self._known([name for group in groups for name in group])  # they must not overlap
        return bool(nx.is_d_separator(self.graph, *map(set, groups)))

    def do(self, interventions: Mapping[str, Any]) -> "BayesNet":
        """Return a new network in which the given variables are forced to labels or values.

        Each becomes a point mass without parents. With no interventions this is a copy.
        """
        if not isinstance(interventions, Mapping):
            raise EvidenceError(f"do needs a mapping from names to values, not {interventions!r}")
        interventions = dict(
            zip(self._known(list(interventions)), interventions.values(), strict=True)
        )
        net, leaders = BayesNet(), dict[str, str]()
        for name, variable in self._variables.items():
            if name in interventions:
                net.add(
                    name, _point_mass(variable, interventions[name]), (), variable.states or None
                )
                continue
            net._variables[name], net._cpds[name] = variable, self._cpds[name]
            net._nodes[name] = self._nodes[name]
            if (leader := leaders.setdefault(self._ties.get(name, name), name)) != name:
                net._ties[name] = leader
        return net

    def with_cpds(self, cpds: Mapping[str, CPD]) -> "BayesNet":
        """Return a copy in which some variables have other CPDs, which are known to fit them."""
        net = self.do({})
        for name, cpd in cpds.items():
            net.add_variable(self._variables[name], cpd, self._nodes[name].parents)
        return net

    def sample(self, n: int, inputs: Any = None, seed: Seed = None) -> "pd.DataFrame":
        """Draw `n` independent cases.

        Parameters
        ----------
        n : int
        inputs : data, optional
            The `Input` variables, in `n` rows or in one for all.
        seed : int or Generator, optional

        Returns
        -------
        DataFrame of `n` rows
            Integer labels are integer columns, and other labels categorical ones. A vector ``X``
            has the columns ``X[0]``, ``X[1]``, ...
        """
        check_count(n, "the number of samples", 0)
        width = sum(variable.dim or 1 for variable in self._variables.values())
        Limits().require(16 * n * width, f"{n:,} samples", "Draw them in parts.")
        rng, drawn = np.random.default_rng(seed), encode_inputs(self.nodes(), inputs, n)
        for name, (child, parents, cpd, _) in self._nodes.items():
            if not cpd.is_input:
                values = cpd.sample(child, [drawn[parent.name] for parent in parents], n, rng)
                drawn[name] = values if child.discrete else np.reshape(values, (n, child.dim or 0))
        return decode(self._variables.values(), map(drawn.__getitem__, self._variables))

    def log_prob(self, data: Any) -> Array:
        """Return the log probability (rows,) of each case, with its missing cells summed out."""
        from factorlab.inference.exact import VariableElimination

        return VariableElimination(self).log_evidence(data)

    def __copy__(self) -> "BayesNet":
        return self.do({})

    def __repr__(self) -> str:
        arcs = sum(len(node.parents) for node in self._nodes.values())
        return f"<BayesNet: {len(self._variables):,} variables, {arcs:,} arcs>"


def _point_mass(variable: Variable, given: Any) -> CPD:
    if variable.discrete:
        return Tabular(np.arange(variable.size) == variable.index(given))
    value = np.array(variable.value(given))
    if np.isnan(value).any():
        raise EvidenceError(f"every component of {variable.name!r} must be forced, not {given!r}")
    return Gaussian(value, np.zeros((len(value), len(value))))
