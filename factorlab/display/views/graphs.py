"""The graph of a model, and the part of it that fits a page."""

import itertools
from collections.abc import Hashable, Iterable, Sequence

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import Variable, look_up
from factorlab.display.diagram import Diagram, Edge, Node
from factorlab.display.svg import OBSERVED
from factorlab.display.views.base import Focus
from factorlab.display.views.nodes import node_of
from factorlab.display.words import counted, joined
from factorlab.models import model
from factorlab.models.markov_net import Stack

MOST_NODES, MOST_EDGES = 120, 240  # of a graph that is drawn whole
PREFIX = 2000  # nodes of a larger one, from the first, among which a part is chosen
PIECE = 24  # neighbours of a variable


def directed(nodes: Sequence[model.Node]) -> Diagram:
    """Make the graph of a directed model. Inputs are shaded, for they are always observed."""
    return Diagram(
        {node.child.name: node_of(node.child, node.cpd.is_input) for node in nodes},
        [(parent.name, node.child.name) for node in nodes for parent in node.parents],
    )


def undirected(variables: Iterable[Variable], scopes: Iterable[Sequence[str]]) -> Diagram:
    """Join each pair that shares a factor, and give a factor of more variables a dot."""
    nodes: dict[Hashable, Node] = {variable.name: node_of(variable) for variable in variables}
    edges: list[Edge] = []
    for names in dict.fromkeys(tuple(sorted(scope)) for scope in scopes):
        if len(names) == 2:
            edges.append((names[0], names[1]))
        elif len(names) > 2:
            nodes[names] = Node(f"f({joined(names, 3)})", "dot")
            edges += [(names, name) for name in names]
    return Diagram(nodes, edges, directed=False)


def of_factors(
    variables: Sequence[Variable], singles: Iterable[Factor], stacks: Iterable[Stack]
) -> Diagram:
    """Make the graph of those factors of a Markov network that lie within its first `variables`."""
    names = [variable.name for variable in variables]
    known = set(names)
    scopes = [factor.names for factor in singles if known.issuperset(factor.names)]
    for _, places in stacks:
        within = places[(places < len(names)).all(1)].tolist()
        scopes += [tuple([names[v] for v in scope]) for scope in within]
    return undirected(variables, scopes)


def reach(focus: Focus) -> int | None:
    """Return how many nodes of a model to look at, from the first, or None for all."""
    return None if focus.whole or focus.names or focus.observed else PREFIX


def shade(diagram: Diagram, names: Sequence[str]) -> Diagram:
    """Shade the named nodes, in place."""
    for name, node in zip(names, find(diagram, names), strict=True):
        diagram.nodes[name] = node._replace(fill=OBSERVED)
    return diagram


def find(diagram: Diagram, names: Sequence[str]) -> tuple[Node, ...]:
    """Return the nodes of some variables, or raise `EvidenceError`."""
    return look_up(names, {k: node for k, node in diagram.nodes.items() if isinstance(k, str)})


def fits(diagram: Diagram, focus: Focus, share: float = 1.0) -> bool:
    """Say whether to draw all of a graph, whose nodes are ``1 / share`` times the usual size."""
    small = len(diagram.nodes) <= share * MOST_NODES and len(diagram.edges) <= share * MOST_EDGES
    return small or focus.whole


def around(diagram: Diagram, starts: Sequence[Hashable], steps: int, each: int) -> Diagram:
    """Keep `starts`, and go out from them for some `steps`, adding up to `each` nodes at each."""
    kept = dict.fromkeys(starts)
    for _ in range(steps):
        reached = (b if a in kept else a for a, b in diagram.edges if (a in kept) != (b in kept))
        near = dict.fromkeys(reached)
        kept |= dict.fromkeys(itertools.islice(near, each))
    return diagram.only(kept)


def cropped(diagram: Diagram, focus: Focus) -> list[Diagram | str]:
    """Return the part of a model's graph to show, and a note if that is not all."""
    find(shade(diagram, focus.observed), focus.names)
    if focus.names:
        return [around(diagram, focus.names, 1 if diagram.directed else 2, PIECE)]
    if fits(diagram, focus):
        return [diagram]
    piece = around(diagram, [next(iter(diagram.nodes))], 5, 3)
    note = (
        f"Only {counted(len(piece.nodes), 'node')} shown; dashed ones have more neighbours. "
        ".view(name) shows another part, and .to_dot() exports all."
    )
    return [piece, note]
