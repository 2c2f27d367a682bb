"""Build a Bayesian network from the tables of a file, whatever its format."""

import bisect
import contextlib
import functools
import heapq
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import describe_row
from factorlab.cpds.tabular import EXACT, Tabular, first_bad_row, normalize_rows
from factorlab.errors import FormatError, TooLarge, listing
from factorlab.inference.exact import VariableElimination
from factorlab.io.source import Source
from factorlab.models.bayes_net import BayesNet

ROUNDING = 1.000001e-3  # admits 0.333, 0.333, 0.333


class Family(NamedTuple):
    """One variable's table as a file has it."""

    child: Variable
    parents: Sequence[Variable]
    words: list[str]  # its numbers, with the child fastest and the first parent slowest
    error: Callable[[int, str], FormatError]  # for a row and a message


def build_network(families: Sequence[Family], source: Source) -> BayesNet:
    """Parse, check and normalise all tables at once, and add each after its parents."""
    families, net = _parents_first(families), BayesNet()
    if not families:
        return net
    starts = list(itertools.accumulate([len(family.words) for family in families], initial=0))
    cells = source.numbers(list(itertools.chain.from_iterable(f.words for f in families)))
    if isinstance(cells, tuple):
        index = bisect.bisect_right(starts, cells[0]) - 1
        family = families[index]
        raise family.error((cells[0] - starts[index]) // family.child.size, cells[1])

    sizes = [family.child.size for family in families]
    lengths = np.repeat(sizes, [len(f.words) // k for f, k in zip(families, sizes, strict=True)])
    with np.errstate(over="ignore", invalid="ignore"):
        sums = np.add.reduceat(cells, lengths.cumsum() - lengths)
    errors = np.abs(sums - 1)
    sound = cells.min() >= 0 and errors.max() <= ROUNDING
    if sound:
        cells /= np.where(errors < EXACT, 1.0, sums).repeat(lengths)
    emptied = []
    for family, start, stop in zip(families, starts, starts[1:], strict=False):
        child, parents, _, _ = family
        table = cells[start:stop].reshape([v.size for v in (*parents, child)])
        if not sound:
            empty = np.asarray(~table.any(-1))
            table = np.where(empty[..., None], 1 / child.size, table)
            if problem := first_bad_row(table.reshape(-1, child.size), ROUNDING):
                raise _row_error(family, *problem)
            table = normalize_rows(table)
            emptied += [(family, empty)] * bool(empty.any())
        net.add_variable(child, Tabular.of_distributions(table), parents)
    if emptied:
        _check_unreachable(net, emptied)
    return net


def _check_unreachable(net: BayesNet, emptied: list[tuple[Family, Array]]) -> None:
    """Refuse a row of zeros, which has been made uniform, if its parents' states can occur."""
    prior = VariableElimination(net).infer()
    possible = functools.cache(lambda parents: prior.marginal(parents).values > 0)
    for family, empty in emptied:
        reached = empty
        with contextlib.suppress(TooLarge):
            reached = empty & possible(tuple(family.parents))
        if reached.any():
            raise _row_error(family, int(reached.argmax()), "sums to 0, not 1")


def _row_error(family: Family, row: int, problem: str) -> FormatError:
    return family.error(row, f"{describe_row(family.child.name, family.parents, row)} {problem}")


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
