"""Models, as their graphs."""

import itertools
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from factorlab.algebra.variable import Variable, look_up
from factorlab.display.diagram import Diagram, Edge, Node
from factorlab.display.page import Page, Part
from factorlab.display.table import of_facts
from factorlab.display.views import graphs
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.views.cpds import heading, parts_of
from factorlab.display.views.nodes import node_of
from factorlab.display.words import joined, plain
from factorlab.models import model
from factorlab.models.dbn import DBN, base
from factorlab.models.markov_net import MarkovNet

MOST_IN_A_SLICE = 16


@page_of.register
def _model(net: model.Model, focus: Focus) -> Page:
    nodes, most = net.nodes(), graphs.reach(focus)
    if nodes is not None:
        diagram = graphs.directed(nodes[:most])
    else:
        factors = (net.singles, net.stacks) if isinstance(net, MarkovNet) else (net.factors(), ())
        diagram = graphs.of_factors(list(itertools.islice(net.variables.values(), most)), *factors)
    parts: list[Part | str] = [*graphs.cropped(diagram, focus)]
    if not (focus.names or graphs.fits(diagram, focus)):
        parts.insert(1, _summary(net.variables.values(), nodes or []))
    return Page(headline(net), parts + cpd_parts(nodes or [], focus))


@page_of.register
def _dbn(dbn: DBN, focus: Focus) -> Page:
    first, later = dbn.slices()
    look_up(focus.observed, dbn.variables)
    look_up(focus.names, dbn.variables)
    names = list(dbn.variables)
    if focus.names:
        near = {base(parent) for name in focus.names for parent in dbn.parents(name)}
        names = [name for name in names if name in near or name in focus.names]
    shown = names if focus.whole else names[:MOST_IN_A_SLICE]

    nodes: dict[Hashable, Node] = {}
    edges: list[Edge] = []
    for step, family in enumerate((first, later)):
        for child, parents, cpd, _ in family:
            node = node_of(child, cpd.is_input or child.name in focus.observed)
            nodes[child.name, step] = node._replace(label=f"{child.name}@{step}")
            lags = [(base(parent.name), parent.name != base(parent.name)) for parent in parents]
            edges += [((name, step - lag), (child.name, step)) for name, lag in lags]
    slices = [
        (caption, [(name, t) for name in shown])
        for t, caption in enumerate(["first slice", "later slices"])
    ]
    diagram = Diagram(nodes, edges, slices=slices).only(key for _, keys in slices for key in keys)
    parts: list[Part | str] = [diagram]
    if len(shown) < len(names):
        parts += [
            _summary(dbn.variables.values(), later),
            f"Only the first {len(shown)} are shown.",
        ]
    return Page(headline(dbn), parts + cpd_parts(later, focus))


def cpd_parts(nodes: Iterable[model.Node], focus: Focus) -> list[Part | str]:
    """Show the CPD of each variable that was asked for."""
    parts: list[Part | str] = []
    for child, parents, cpd, _ in nodes if focus.names else ():
        if child.name in focus.names:
            family = [*parents, child]
            parts += [heading(cpd, family), *parts_of(cpd, family, focus)]
    return parts


def _summary(variables: Iterable[Variable], nodes: Sequence[model.Node]) -> Part:
    sizes = Counter(variable.size for variable in variables)
    continuous = sizes.pop(0, 0)
    facts: dict[str, object] = {"discrete": sizes.total(), "continuous": continuous}
    if sizes:
        facts["states"] = " to ".join(map(str, sorted({min(sizes), max(sizes)})))
    if nodes:
        widest = max(nodes, key=lambda node: len(node.parents))
        kinds = Counter(type(node.cpd).__name__ for node in nodes).most_common()
        facts["most_parents"] = f"{len(widest.parents):,}, of {plain(widest.child.name)}"
        facts["CPDs"] = joined([f"{count:,} {kind}" for kind, count in kinds], 4)
    return of_facts(**facts)
