"""A dynamic network as two static ones: its first slice, and any later one.

Hidden continuous variables that link slices, and those that Gaussian factors join to them, are
the *chain*. Its discrete neighbours must be observed, so it is independent of the rest, which
passes a table from slice to slice.
"""

import copy
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import as_names, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.solver import ExecutorName
from factorlab.algebra.variable import Variable, collect, look_up
from factorlab.aliases import STATE, Array
from factorlab.cpds.input import Input
from factorlab.errors import ModelError
from factorlab.inference.exact import JunctionTree
from factorlab.models.cache import remembered
from factorlab.models.dbn import DBN, base, previous
from factorlab.models.evidence import Cases
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits
from factorlab.planning.plan import components

FIRST, LATER = 0, 1


class _Carried(Input):
    """Stands in for the CPD of a variable whose factors are elsewhere."""

    is_input = False


class Template:
    """A network as it was when its engine was made, with the engine's options.

    Attributes
    ----------
    slice : Snapshot
        The variables of one slice, to encode data with.
    nodes : pair of lists of Node
        Of the `FIRST` slice and of a `LATER` one.
    interface : list of Variable
        Those that the next slice has as parents, and any that are `also` asked for.
    carried : frozenset of int
        Their numbers in `slice`.
    """

    def __init__(
        self, dbn: DBN, limits: Limits, executor: ExecutorName, also: tuple[str, ...] = ()
    ) -> None:
        if not isinstance(dbn, DBN):
            raise ModelError(f"ForwardBackward needs a DBN, not {type(dbn).__name__}")
        self.dbn, self.limits, self.executor = copy.copy(dbn), limits, executor
        self.nodes = dbn.slices()
        self.slice = Snapshot(dbn.variables.values(), [], self.nodes[FIRST])
        used = {parent.name for node in self.nodes[LATER] for parent in node.parents}
        self.interface = [v for v in self.slice.shown if previous(v).name in used or v.name in also]
        self.carried = frozenset(self.slice.number[v.name] for v in self.interface)
        self._also = also
        self.cache: dict[Any, Any] = {}
        self._named = collect([*self.slice.shown, *map(previous, self.slice.shown)])
        #: Continuous variables without a Gaussian factor, which may have no exact marginal.
        self.opaque = {
            n.child.name
            for nodes in self.nodes
            for n in nodes
            if n.factors is None and not n.child.discrete
        }

    def look_up(self, names: Iterable[Any]) -> tuple[Variable, ...]:
        """Find variables of a slice, or of the previous one."""
        return look_up(as_names(names), self._named)

    def __reduce__(self) -> tuple[Any, ...]:
        return Template, (self.dbn, self.limits, self.executor, self._also)

    def carries(self, variables: Iterable[Variable]) -> bool:
        """Say whether the messages hold all of `variables` that are in the previous slice."""
        earlier = [base(v.name) for v in variables if v.name != base(v.name)]
        return all(self.slice.number[name] in self.carried for name in earlier)

    @remembered
    def widened(self, names: tuple[str, ...]) -> "Template":
        """Return the template whose messages also hold the named variables."""
        return Template(self.dbn, self.limits, self.executor, names)

    @remembered
    def split(self, known: frozenset[int]) -> "Split":
        """Split the network, for data that always has the `known` variables."""
        return Split(self, frozenset(self.slice.variables[v].name for v in known))


class Split:
    """The chain and the rest.

    Attributes
    ----------
    known, chain : set of str
    states, vectors : list of Variable
        The hidden variables of the interface: the discrete ones, and those of the chain.
    chain_nodes : pair of lists of Node
    switches : list of str
        Hidden discrete neighbours of the chain, which rule out one plan for every slice.
    """

    def __init__(self, template: Template, known: frozenset[str]) -> None:
        self.limits, self.executor, self.known = template.limits, template.executor, known
        self._shown, self._nodes, self._interface = (
            template.slice.shown,
            template.nodes,
            template.interface,
        )
        hidden = [v for v in template.interface if v.name not in known]
        self.states, self.vectors = (
            [v for v in hidden if v.discrete],
            [v for v in hidden if not v.discrete],
        )

        families = [_continuous(node) for nodes in template.nodes for node in nodes]
        self.chain: set[str] = set()
        for group in components(families, known):
            names = {name for i in group for name in families[i]} - known
            self.chain |= names if any(v.name in names for v in self.vectors) else set()
        self.chain_nodes = [
            [n for n in nodes if not self.chain.isdisjoint(_continuous(n))]
            for nodes in template.nodes
        ]
        linked = [node for nodes in self.chain_nodes for node in nodes]
        neighbours = {base(p.name) for node in linked for p in node.parents if p.discrete}
        self.switches = sorted(neighbours - known)
        factors = [f for nodes in template.nodes for node in nodes for f in node.factors or ()]
        self.exact = any(isinstance(f, GaussianFactor) and f.has_exact_rows for f in factors)
        self.linear = all(node.factors is not None for node in linked)
        self.cache: dict[Any, Any] = {}

    @cached_property
    def only_chain(self) -> bool:
        """Whether the rest has nothing but inputs."""
        pairs = zip(self._nodes, self.chain_nodes, strict=True)
        return all(sum(not n.cpd.is_input for n in nodes) == len(chain) for nodes, chain in pairs)

    @remembered
    def engine(self, kind: int, with_messages: bool) -> JunctionTree:
        """Return the engine of the rest of a slice; its variables start with the previous ones.

        With messages, each case brings the one that comes forwards, if any, and the one that
        comes back.
        """
        before = [previous(v) for v in self._interface] if kind == LATER else []
        nodes = []
        for v in before:  # every discrete variable must be in some table
            lone = with_messages and v.discrete and base(v.name) in self.known
            nodes.append(Node(v, (), _Carried(), [wrap((v,), np.ones(v.size))] * lone))
        linked = {node.child.name for node in self.chain_nodes[kind]}
        nodes += [
            Node(n.child, (), _Carried(), []) if n.child.name in linked else n
            for n in self._nodes[kind]
        ]
        scopes = [tuple(map(previous, self.states))] * kind + [tuple(self.states)]
        factors = [factor for node in nodes for factor in node.factors or ()]
        model = Snapshot([*before, *self._shown], factors, nodes, scopes if with_messages else ())
        return JunctionTree(model, executor=self.executor, max_flops=self.limits.max_flops)

    def cases(self, kind: int, data: Cases, model: Snapshot, steps: Array | slice) -> Cases:
        """Select steps of `data`, which `model` encoded, as the cases of one kind of slice."""
        target = self.engine(kind, False).snapshot
        now = data.states[:, steps]
        before = slice(steps.start - 1, steps.stop - 1) if isinstance(steps, slice) else steps - 1
        states = np.full((len(target.variables), now.shape[1]), -1, STATE)
        values = np.empty((target.components, now.shape[1]))
        shift = len(target.shown) - len(model.shown)
        states[shift : len(target.shown)] = now[: len(model.shown)]
        values[target.components - model.components :] = data.values[:, steps]
        for v, (variable, earlier) in enumerate(
            zip(self._interface, target.shown[:shift], strict=False)
        ):
            seen = variable.name in self.known  # any other evidence is in the message
            if seen:
                states[v] = data.states[model.number[variable.name], before]
            if not variable.discrete:
                values[target.offsets[earlier.name]] = (
                    data.values[model.offsets[variable.name], before] if seen else np.nan
                )
        likelihoods = data.likelihoods and data.likelihoods.rows(steps)
        weighted = tuple(v + shift for v in data.weighted)
        return Cases.of(states, values, target)._replace(weighted=weighted, likelihoods=likelihoods)


def _continuous(node: Node) -> list[str]:
    return [base(v.name) for v in (*node.parents, node.child) if not v.discrete]
