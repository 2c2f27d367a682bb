"""Build a Bayesian network from the tables of a file, whatever its format."""

import heapq
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import describe_row
from factorlab.cpds.tabular import Tabular, first_bad_row, normalize_rows
from factorlab.errors import FormatError, TooLarge, listing
from factorlab.inference.exact import VariableElimination
from factorlab.models.bayes_net import BayesNet

ROUNDING = 1e-3  # as in 0.333, 0.333, 0.333


class Family(NamedTuple):
    """One variable's table as a file has it."""

    child: Variable
    parents: Sequence[Variable]
    rows: Array  # (parent states, with the last parent fastest; child states)
    error: Callable[[int, str], FormatError]  # for a row and a message


def build_network(families: Sequence[Family]) -> BayesNet:
    """Check and normalise the tables, and add them with each parent before its children."""
    net = BayesNet()
    for family in _parents_first(families):
        child, parents, rows, error = family
        if (problem := first_bad_row(rows, ROUNDING)) and not rows[problem[0]].any():
            rows = _fill_unreachable(net, family)
            problem = first_bad_row(rows, ROUNDING)
        if problem:
            raise error(problem[0], f"{describe_row(child.name, parents, problem[0])} {problem[1]}")
        table = normalize_rows(rows).reshape([v.size for v in (*parents, child)])
        net.add(child.name, Tabular(table), [parent.name for parent in parents], child.states)
    return net


def _fill_unreachable(net: BayesNet, family: Family) -> Array:
    """Make a row of zeros uniform if its parents' states cannot occur together."""
    try:
        joint = VariableElimination(net).infer().marginal([v.name for v in family.parents])
    except TooLarge:
        return family.rows
    unreachable = (joint.values.ravel() == 0) & ~family.rows.any(1)
    return np.where(unreachable[:, None], 1 / family.child.size, family.rows)


def _parents_first(families: Sequence[Family]) -> list[Family]:
    """Sort topologically, keeping the file's order where it allows."""
    number = {family.child.name: i for i, family in enumerate(families)}
    missing = [len(family.parents) for family in families]
    children: list[list[int]] = [[] for _ in families]
    for i, family in enumerate(families):
        for parent in family.parents:
            children[number[parent.name]].append(i)
    ready, order = [i for i, count in enumerate(missing) if not count], []
    while ready:
        i = heapq.heappop(ready)
        order.append(families[i])
        for child in children[i]:
            missing[child] -= 1
            if not missing[child]:
                heapq.heappush(ready, child)
    if len(order) < len(families):
        import graphlib

        try:
            arcs = {f.child.name: [parent.name for parent in f.parents] for f in families}
            graphlib.TopologicalSorter(arcs).prepare()
        except graphlib.CycleError as found:
            cycle = found.args[1]
            raise families[number[cycle[0]]].error(
                0, f"the arcs form a cycle: {listing(cycle)}"
            ) from None
    return order
