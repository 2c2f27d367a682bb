"""Interventions that differ by case: a flag, as one more parent, switches a node's CPD off."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, from_logs
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import Array
from factorlab.cpds.base import CPD, States, auxiliary
from factorlab.cpds.input import Input
from factorlab.cpds.learner import Block, Reads
from factorlab.learning.slots import Directed, slices_of
from factorlab.models.dbn import DBN
from factorlab.models.model import Node


class _Forcible(CPD):
    """A node's CPD where its first parent is 0, and one everywhere else."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        return self._node.child

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        return np.where(parents[0], 0.0, self._node.cpd.log_prob(value, parents[1:]))

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        return self._node.cpd.sample(child, parents[1:], n, rng)  # a forced value is observed

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor] | None:
        factors = self._node.factors
        return None if factors is None else _switched(factors, child, parents)

    def factors_given(
        self, child: Variable, parents: Sequence[Variable], observed: Mapping[str, Array]
    ) -> list[Factor]:
        return _switched(self._node.cpd.factors_given(child, parents[1:], observed), child, parents)


def _switched(factors: list[Factor], child: Variable, parents: Sequence[Variable]) -> list[Factor]:
    """Give each factor a first axis for the flag."""
    used = collect(v for factor in factors for v in factor.variables).values()
    level = -sum(math.log(v.size) for v in used if v != child and v not in parents)
    switched: list[Factor] = []
    for factor in factors:
        scope, axis = (parents[0], *factor.variables), len(factor.batch_shape)

        def beside(array: Array, fill: float, axis: int = axis) -> Array:
            return np.stack([array, np.full(array.shape, fill)], axis)

        if isinstance(factor, GaussianFactor):
            logs, rows = beside(factor.log_weights, level), beside(factor.rows, 0.0)
            switched.append(GaussianFactor(scope, logs, rows))
        else:
            switched.append(
                from_logs(scope, beside(factor.to(LogSumExp).values, level), SumProduct)
            )
        level = 0.0  # the first factor has undone the sum over the auxiliary variables
    return switched


def forcible(model: Directed, forced: Collection[str]) -> Directed:
    """Return the model with an input for each of `forced`, in that order, before all else."""
    flags = {name: auxiliary(model.variables[name], "forced", 2).name for name in forced}
    new: Any = type(model)()
    for flag in flags.values():
        new.add(flag, Input(), states=2)

    def parts(node: Node) -> tuple[CPD, list[str]]:
        names, flag = [parent.name for parent in node.parents], flags.get(node.child.name)
        return (node.cpd, names) if flag is None else (_Forcible(node), [flag, *names])

    for nodes in zip(*slices_of(model), strict=True):
        child, options = nodes[0].child, {}
        if isinstance(model, DBN) and nodes[0] is not nodes[1]:
            options = dict(zip(("initial", "initial_parents"), parts(nodes[0]), strict=True))
        new.add(child.name, *parts(nodes[-1]), child.states or None, **options)
    return new  # type: ignore[no-any-return]


def unforced(statistics: Any, reads: Reads) -> Any:
    """Keep, of a forcible node's statistics, those of the cases in which it was not forced."""
    if reads in (Reads.MOMENTS, Reads.VARIANCES):
        return statistics[0]
    if reads is Reads.COUNTS:
        return tuple(counts[0] for counts in statistics)
    ((value, (flags, *parents), weights, spread),) = statistics
    at = flags == 0
    spread = None if spread is None else spread[at]
    return [Block(value[at], [parent[at] for parent in parents], weights[at], spread)]
