"""CPDs, as tables of their parameters."""

import functools
import inspect
import math
import numbers
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.cpds.base import CPD, grid
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.glm import GLM
from factorlab.cpds.noisy_or import NoisyOr
from factorlab.cpds.softmax import Softmax
from factorlab.cpds.tabular import Tabular
from factorlab.cpds.tree import Split, Tree
from factorlab.display.diagram import Diagram, Edge, Node
from factorlab.display.page import Page, Part
from factorlab.display.table import (
    MOST_COLUMNS,
    MOST_ROWS,
    Axis,
    of_array,
    of_facts,
    tabulate,
)
from factorlab.display.views.base import Focus, as_numpy, headline, page_of
from factorlab.display.views.factors import axes_of, columns_of
from factorlab.display.words import counted, estimate, joined, number, plain

MOST_TABLES, MOST_BRANCHES = 6, 40
Family = Sequence[Variable]  # the parents and then the child, or nothing if they are not known


@page_of.register
def _cpd(cpd: CPD, focus: Focus) -> Page:
    family = vars(cpd).get("_family") or ()
    return Page(heading(cpd, family), parts_of(cpd, family, focus))


def heading(cpd: CPD, family: Family) -> str:
    """Write ``P(child | parents)``, the kind of CPD, and which of its numbers mean nothing yet."""
    unset = f", with stand-ins for {joined(sorted(cpd.unset))}" * bool(cpd.unset)
    if not family:
        return headline(cpd) + unset
    *parents, child = (variable.name for variable in family)
    given = f" | {joined(parents)}" * bool(parents)
    return f"P({plain(child)}{given}): {type(cpd).__name__}{unset}"


def _axes(family: Family, shape: Sequence[int]) -> list[Axis]:
    """Label the axes of the discrete parents, or number them."""
    return axes_of(family[:-1]) or [(f"parent {i}", range(n)) for i, n in enumerate(shape)]


def _states(family: Family, count: int) -> Axis:
    """Label the child's states, or number them."""
    return (family[-1].name, family[-1].states) if family else ("child", range(count))


def _slopes(family: Family, count: int) -> list[str]:
    """Head a column for each component of the continuous parents."""
    names = columns_of(family[:-1]) or [f"input {i}" for i in range(count)]
    return [f"weight of {name}" for name in names]


@functools.singledispatch
def parts_of(cpd: CPD, family: Family, focus: Focus) -> list[Part | str]:
    """Show the attributes that are named like the constructor's arguments, and a small table."""
    facts: dict[str, Any] = {}
    tables: list[Part | str] = []
    for name in inspect.signature(type(cpd)).parameters:
        value = getattr(cpd, name, None)
        if isinstance(value, str | numbers.Number):
            facts[name] = value
        several = isinstance(value, tuple | list)
        for i, array in enumerate(value if several else [value]):  # type: ignore[arg-type]
            if isinstance(array, np.ndarray) and array.size and len(tables) < MOST_TABLES:
                axes: list[Axis] = [("", range(n)) for n in array.shape]
                tables.append(of_array(axes, array, caption=f"{name}[{i}]" if several else name))
    shape = tuple([variable.size for variable in family])
    if family and not cpd.is_input and 0 < math.prod(shape) <= MOST_ROWS * MOST_COLUMNS:
        *parents, value = grid(family, {}, shape)
        with np.errstate(divide="ignore"):
            table = np.exp(cpd.log_prob(value, parents)).reshape(shape)
        tables.append(of_array(axes_of(family), table, shaded=True))
    return [of_facts(**facts), *tables] if facts else tables


@parts_of.register
def _tabular(cpd: Tabular, family: Family, focus: Focus) -> list[Part | str]:
    table = as_numpy(cpd.table)
    *shape, states = table.shape
    return [of_array([*_axes(family, shape), _states(family, states)], table, shaded=True)]


@parts_of.register
def _softmax(cpd: Softmax, family: Family, focus: Focus) -> list[Part | str]:
    *shape, states, inputs = cpd.weights.shape
    down, head = (
        [*_axes(family, shape), _states(family, states)],
        ["bias", *_slopes(family, inputs)],
    )
    return [tabulate(down, head, lambda at: [cpd.bias[at], *cpd.weights[at]])]


@parts_of.register
def _glm(cpd: GLM, family: Family, focus: Focus) -> list[Part | str]:
    *shape, inputs = cpd.weights.shape
    named = {"bias": cpd.bias, "shape": cpd.shape, "trials": cpd.trials}
    given = {name: np.broadcast_to(x, shape) for name, x in named.items() if x is not None}

    def row(at: tuple[int, ...]) -> list[Any]:
        return [*(values[at] for values in given.values()), *cpd.weights[at]]

    head = [*given, *_slopes(family, inputs)]
    return [tabulate(_axes(family, shape), head, row, caption=cpd.family)]


@parts_of.register
def _gaussian(cpd: Gaussian, family: Family, focus: Focus) -> list[Part | str]:
    *shape, d, inputs = cpd.weights.shape
    names = columns_of(family[-1:]) or [f"child[{i}]" for i in range(d)]
    head = ["offset" if inputs else "mean", *_slopes(family, inputs)]
    head += [f"cov {name}" for name in names] if d > 1 else ["variance"]
    down = [*_axes(family, shape), ("", names)]
    return [tabulate(down, head, lambda at: [cpd.mean[at], *cpd.weights[at], *cpd.cov[at]])]


@parts_of.register
def _noisy_or(cpd: NoisyOr, family: Family, focus: Focus) -> list[Part | str]:
    causes = [*([v.name for v in family[:-1]] or range(cpd.strengths.size)), "(leak)"]
    strengths = np.append(cpd.strengths, cpd.leak)
    return [tabulate([("cause", causes)], ["strength"], lambda at: [strengths[at]], shaded=True)]


@parts_of.register
def _tree(cpd: Tree, family: Family, focus: Focus) -> list[Part | str]:
    nodes: dict[Hashable, Node] = {}
    edges: list[Edge] = []
    queue: list[tuple[Any, str]] = [(cpd.root, "")]
    for key, (item, branch) in enumerate(queue):  # it grows as we go
        if not isinstance(item, Split):
            nodes[key] = Node(branch or "always", note=_leaf(item, family))
            continue
        if len(queue) + len(item.branches) > MOST_BRANCHES and not focus.whole:
            nodes[key] = Node(
                branch or "root", note=counted(len(item.branches), "fork"), faint=True
            )
            continue
        nodes[key] = Node(branch or "root", "ellipse")
        for child, test in zip(item.branches, _tests(item, family), strict=True):
            edges.append((key, len(queue)))
            queue.append((child, test))
    return [Diagram(nodes, edges)]


def _tests(split: Split, family: Family) -> list[str]:
    parent = family[split.parent] if family else None
    name = plain(parent.columns[split.component], 20) if parent else f"parent {split.parent}"
    if cuts := [number(cut) for cut in split.thresholds]:
        return [*(f"{name} <= {cut}" for cut in cuts), f"{name} > {cuts[-1]}"]
    states = parent.states if parent and parent.discrete else range(len(split.branches))
    return [f"{name} = {state}" for state in states]


def _leaf(leaf: Tabular | Gaussian, family: Family) -> str:
    if isinstance(leaf, Gaussian):
        return joined(map(estimate, leaf.mean, np.sqrt(np.diag(leaf.cov))), 3)
    states = family[-1].states if family else range(len(leaf.table))
    pairs = zip(states, leaf.table, strict=True)
    return joined([f"{state}: {number(p, 3)}" for state, p in pairs], 3)
