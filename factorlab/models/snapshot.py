"""A model as it is at one moment, with its variables numbered."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from factorlab.algebra.contraction import constant_tables
from factorlab.algebra.factor import Factor, stored
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.tables import Tables
from factorlab.algebra.variable import Variable, collect, names_of, sizes_of
from factorlab.aliases import Array, Scope
from factorlab.collector import collector_paused
from factorlab.errors import ModelError
from factorlab.models.model import Model, Node
from factorlab.planning.plan import Problem

INSTEAD = {
    "DBN": "; use ForwardBackward, or its unroll(steps)",
    "InfluenceDiagram": "; use solve, or the network of a strategy",
}


class Snapshot:
    """What an engine keeps of a model. Later changes to the model do not reach it.

    Parameters
    ----------
    variables : iterable of Variable
        Those that results show. Any others in the factors are auxiliary, and numbered last.
    factors : sequence of Factor
    nodes : sequence of Node, optional
        For a directed model.
    varying : sequence of tuple of Variable
        The scopes of tables that each case brings with it, before its soft evidence.
    watched : int
        How many of those, from the last, have their posterior follow the marginals.
    reduced : bool
        Whether the continuous variables are already integrated out, and only keep their numbers.

    Attributes
    ----------
    variables, shown : tuple of Variable
        With and without the auxiliary ones.
    number : dict of str to int
        For the variables that are shown.
    factors : list of Factor
        The tables, of floats, all in SumProduct or all in LogSumExp.
    given : list of Factor
        The same as they came, and `foreign` if some hold JAX or PyTorch arrays.
    gaussians : list of GaussianFactor
    problem : Problem
        The scopes of the tables and then the varying ones. A continuous variable has one state.
    """

    @collector_paused
    def __init__(
        self,
        variables: Iterable[Variable],
        factors: Sequence[Factor],
        nodes: Sequence[Node] | None = None,
        varying: Sequence[tuple[Variable, ...]] = (),
        watched: int = 0,
        reduced: bool = False,
    ) -> None:
        self.shown, self.nodes = tuple(variables), nodes
        self.varying, self.watched = list(varying), watched
        self.number = dict(zip(names_of(self.shown), itertools.count()))
        self.gaussians = [factor for factor in factors if isinstance(factor, GaussianFactor)]
        self.given = [factor for factor in factors if not isinstance(factor, GaussianFactor)]
        self.foreign = any(factor.foreign for factor in self.given)

        scopes = [*(factor.variables for factor in self.given), *varying]
        others = collect(v for scope in scopes for v in scope if v.name not in self.number)
        self.variables = (*self.shown, *others.values())
        hidden = dict(zip(others, itertools.count(len(self.shown))))
        number = self.number | hidden if hidden else self.number
        inputs = [tuple([number[v.name] for v in scope]) for scope in scopes]
        sizes = sizes_of(self.variables)
        self.problem = Problem(tuple(number), tuple([k or 1 for k in sizes]), tuple(inputs))
        self.inputs = frozenset([v for v, node in enumerate(nodes or ()) if node.cpd.is_input])
        #: Each continuous variable's rows in `Cases.values`, and the number of rows.
        self.offsets, self.components = dict[str, slice](), 0
        for variable in self.shown if 0 in sizes and not reduced else ():
            if not variable.discrete:
                start, self.components = self.components, self.components + (variable.dim or 0)
                self.offsets[variable.name] = slice(start, self.components)

    @classmethod
    def of(cls, model: "Model | Snapshot") -> "Snapshot":
        """Take a snapshot of a model."""
        if isinstance(model, Snapshot):
            return model
        if not isinstance(model, Model):
            kind = type(model).__name__
            raise ModelError(
                f"expected a BayesNet or a MarkovNet, not {kind}{INSTEAD.get(kind, '')}"
            )
        nodes = model.nodes()
        factors = model.factors() if nodes is None else [f for n in nodes for f in n.factors or ()]
        return cls(model.variables.values(), factors, nodes)

    @cached_property
    def factors(self) -> list[Factor]:
        """The tables, as NumPy arrays in one semiring."""
        factors = [factor.detach() for factor in self.given] if self.foreign else self.given
        first = factors[0].semiring if factors else None
        if any(f.semiring is not first or stored(f)[0].dtype != float for f in factors):
            return [factor.to(LogSumExp) for factor in factors]
        return factors

    @cached_property
    def tables(self) -> Tables:
        """All constant tables, packed for a solver."""
        return self.pack(self.factors)

    @staticmethod
    def pack(factors: list[Factor]) -> Tables:
        """Pack some of the tables for a solver."""
        return constant_tables(factors, factors[0].semiring if factors else SumProduct)

    @cached_property
    def starts(self) -> Array:
        """Where each variable's marginal starts after the total, and then each watched table's."""
        watched = self.problem.inputs[len(self.problem.inputs) - self.watched :]
        return np.cumsum([1, *self.problem.sizes, *map(self.problem.cells, watched)])

    @cached_property
    def inner(self) -> frozenset[int]:
        """The variables that join factors. Observing any other changes no plan."""
        counts = Counter(itertools.chain.from_iterable(self.problem.inputs))
        return frozenset([v for v, count in counts.items() if count > 1])

    def ancestors(self, needed: Iterable[int]) -> set[int]:
        """Return the variables whose factors do not sum to one if only `needed` are not summed.

        In a directed model those are `needed` and their ancestors.
        """
        if self.nodes is None:
            return set(range(len(self.shown)))
        reached = {*needed, *(self.number[v.name] for scope in self.varying for v in scope)}
        for v in reversed(range(len(self.nodes))):
            if v in reached:
                reached.update([self.number[parent.name] for parent in self.nodes[v].parents])
        return reached

    def unbarren(self, needed: Iterable[int]) -> Scope:
        """List the tables of `ancestors`."""
        if self.nodes is None:
            return tuple(range(len(self.given)))
        reached = self.ancestors(needed)
        owners = [v for v, node in enumerate(self.nodes) for _ in node.factors or ()]
        return tuple([index for index, v in enumerate(owners) if v in reached])

    def has_zero(self, index: int) -> bool:
        """Say whether a table rules out some assignment."""
        factor = self.factors[index]
        table, in_logs = stored(factor)
        return bool(table.min() == (-np.inf if in_logs else factor.semiring.zero))
