"""Graphs to be drawn: what is in each node, and which nodes are joined."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from factorlab.aliases import Array
from factorlab.display.svg import PAPER
from factorlab.display.table import GAP, Table, ends
from factorlab.display.words import joined, percent

MOST_LISTED = 40  # nodes, in a terminal
Shape = Literal["box", "ellipse", "diamond", "dot"]
Edge = tuple[Hashable, Hashable]


class Bar(NamedTuple):
    """A state and its probability."""

    label: str
    share: float


class Density(NamedTuple):
    """A number's mean and spread in words, and its density on an even grid if that is known."""

    words: str
    heights: Array | None = None
    span: tuple[str, str] = ("", "")


class Node(NamedTuple):
    """A name, perhaps with a second line, and with bars or densities beneath."""

    label: str
    shape: Shape = "box"
    fill: str = PAPER
    note: str = ""
    rows: Sequence[Bar | Density] = ()
    tip: str = ""
    faint: bool = False  # for one that has neighbours which are left out


@dataclass(frozen=True)
class Diagram:
    """Nodes by key, and distinct edges. A directed one has no cycle.

    Attributes
    ----------
    slices : sequence of (str, sequence of key)
        Captioned columns of equal length that hold every node, to fix the layout.
    """

    nodes: dict[Hashable, Node]
    edges: Sequence[Edge]
    directed: bool = True
    slices: Sequence[tuple[str, Sequence[Hashable]]] = ()

    def html(self) -> str:
        """Draw it."""
        from factorlab.display.drawing import draw

        return draw(self).inline()

    def text(self) -> str:
        """List what the nodes hold, or if they hold nothing, their parents or neighbours."""
        before: dict[Hashable, list[str]] = {key: [] for key in self.nodes}
        for tail, head in self.edges:
            before[head].append(self.nodes[tail].label)
            if not self.directed:
                before[tail].append(self.nodes[head].label)
        arrow = "<-" if self.directed else "--"
        listed = [key for key, node in self.nodes.items() if node.shape != "dot"]
        full, rows = any(node.rows for node in self.nodes.values()), []
        for i in ends(len(listed), MOST_LISTED):
            if i is None:
                rows.append([GAP, "", ""])
                continue
            node, others = self.nodes[listed[i]], before[listed[i]]
            links = f"{arrow} {joined(others)}" if others else ""
            rows += _contents(node) if full else [[node.label, node.note or node.tip, links]]
        return Table([], rows).text()

    def only(self, keys: Iterable[Hashable]) -> "Diagram":
        """Keep some nodes and the edges between them. Those that lose an edge become faint."""
        kept = set(keys)
        cut = {end for edge in self.edges if not kept.issuperset(edge) for end in edge}
        nodes = {k: n._replace(faint=k in cut) for k, n in self.nodes.items() if k in kept}
        return replace(self, nodes=nodes, edges=[e for e in self.edges if kept.issuperset(e)])


def _contents(node: Node) -> list[list[str]]:
    lines = [[node.note, ""]] if node.note else []
    for row in node.rows:
        if isinstance(row, Bar):
            lines.append([row.label, f"{percent(row.share):>6} {'#' * round(20 * row.share)}"])
        else:
            lines.append(["", row.words])
    return [["" if i else node.label, *line] for i, line in enumerate(lines)]
