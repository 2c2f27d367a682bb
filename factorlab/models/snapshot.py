"""A model as it is at one moment, with its variables numbered."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property

import numpy as np

from factorlab.algebra.contraction import constant_tables
from factorlab.algebra.factor import Factor, stored
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.tables import Tables
from factorlab.aliases import Array, Scope
from factorlab.collector import collector_paused
from factorlab.errors import ModelError
from factorlab.models.model import Model
from factorlab.planning.plan import Problem


class Snapshot:
    """What an engine keeps of a model. Later changes to the model do not reach it.

    Attributes
    ----------
    variables : tuple of Variable
    number : dict of str to int
    factors : list of Factor
        Of floats, all in SumProduct or all in LogSumExp.
    problem : Problem
        The factors' scopes.
    """

    @collector_paused
    def __init__(self, model: Model) -> None:
        if not isinstance(model, Model):
            raise ModelError(f"expected a BayesNet or a MarkovNet, not {type(model).__name__}")
        self.variables = tuple(model.variables.values())
        self.number = number = {name: v for v, name in enumerate(model.variables)}
        families = model.families()
        self.directed = families is not None
        self._families = list((families or {}).values())
        self.factors = model.factors()
        if any(stored(factor)[0].dtype != float for factor in self.factors):
            self.factors = [factor.to(LogSumExp) for factor in self.factors]
        inputs = [tuple([number[v.name] for v in factor.variables]) for factor in self.factors]
        sizes = tuple([variable.size for variable in self.variables])
        self.problem = Problem(tuple(number), sizes, tuple(inputs))

    @cached_property
    def tables(self) -> Tables:
        """All factors, packed for a solver."""
        return self.pack(self.factors)

    @staticmethod
    def pack(factors: list[Factor]) -> Tables:
        """Pack some of the factors for a solver."""
        return constant_tables(factors, factors[0].semiring if factors else SumProduct)

    @cached_property
    def starts(self) -> Array:
        """Where each variable's marginal starts, when all follow one cell for the total."""
        return np.cumsum([1, *self.problem.sizes])

    @cached_property
    def inner(self) -> frozenset[int]:
        """The variables that join factors. Observing any other changes no plan."""
        counts = Counter(itertools.chain.from_iterable(self.problem.inputs))
        return frozenset([v for v, count in counts.items() if count > 1])

    def unbarren(self, needed: Iterable[int]) -> Scope:
        """List the factors that do not sum to one when all variables but `needed` are summed.

        In a directed model those belong to `needed` and their ancestors.
        """
        if not self.directed:
            return tuple(range(len(self.factors)))
        reached = set(needed)
        for v in reversed(range(len(self.variables))):
            if v in reached:
                reached.update([self.number[parent] for parent in self._families[v][0]])
        owners = [v for v, (_, factors) in enumerate(self._families) for _ in factors]
        return tuple([index for index, v in enumerate(owners) if v in reached])

    def has_zero(self, index: int) -> bool:
        """Say whether a factor rules out some assignment."""
        factor = self.factors[index]
        table, in_logs = stored(factor)
        return bool(table.min() == (-np.inf if in_logs else factor.semiring.zero))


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
