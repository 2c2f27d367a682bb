"""What structure learning finds."""

from collections.abc import Sequence
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Circle, PathPatch, Polygon, Rectangle
from matplotlib.path import Path

from factorlab.algebra.variable import look_up
from factorlab.display import MOST_EDGES, MOST_NODES
from factorlab.display.diagram import Node
from factorlab.display.drawing import LARGE, arrange, arrowhead, extent, outline_of
from factorlab.display.svg import GREY, INK, PAPER, Point
from factorlab.errors import ModelError, TooLarge
from factorlab.plot.common import axes, heatmap, literal, ticks

# Each differs in its dashes too, for those who see few colours.
STYLES: dict[str, tuple[str, Any]] = {
    "correct": (GREY, "-"),
    "reversed": ("#e69f00", "-."),
    "other marks": ("#009e73", (0, (6, 1.5))),
    "extra": ("#e4572e", "--"),
    "missing": ("#3d8bd9", ":"),
}


def arc_probabilities(arcs: Any, truth: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each arc's probability as a shade, with parents down and children across.

    Parameters
    ----------
    arcs : DataFrame, or a result of `factorlab.structure` that has one as ``arcs``
    truth : networkx.DiGraph or BayesNet, optional
        Its arcs are ringed.
    ax : Axes, optional
    """
    table = arcs if isinstance(arcs, pd.DataFrame) else getattr(arcs, "arcs", arcs)
    if not isinstance(table, pd.DataFrame):
        raise ModelError(f"expected a DataFrame of arc probabilities, not {type(arcs).__name__}")
    true = [] if truth is None else list(_graph(truth).edges)
    rows, columns = ({name: i for i, name in enumerate(x)} for x in (table.index, table.columns))
    rings = [(*look_up([child], columns), *look_up([parent], rows)) for parent, child in true]
    side = 2 + 0.22 * min(len(table), 40)
    ax = axes(ax, side + 0.9, side)
    heatmap(ax, table.to_numpy(float), interpolation="nearest")
    for centre in rings:
        ax.add_patch(Circle((centre[0], centre[1]), 0.3, fill=False, color=rcParams["text.color"]))
    ticks(ax.xaxis, list(table.columns), rotation=90)
    ticks(ax.yaxis, list(table.index))
    ax.set(xlabel="child", ylabel="parent")
    return ax


def compare_graphs(learned: Any, true: Any, ax: Axes | None = None) -> Axes:
    """Draw a learned graph over the true one, with a count of each kind of difference.

    An edge that both have is drawn as learned. It is *reversed* if the two arcs are opposed, and
    has *other marks* if they differ otherwise, as an undirected edge does from an arc.

    Parameters
    ----------
    learned, true : networkx graph or BayesNet
        A DAG, a CPDAG or a PAG, as `factorlab.structure` returns them.
    ax : Axes, optional

    Raises
    ------
    TooLarge
        Over 500 nodes or 1,000 edges.
    """
    learned, true = _graph(learned), _graph(true)
    arcs: Any = nx.DiGraph([e for e in true.edges if _marks(true, *e) == ("tail", "arrow")])
    order = list(nx.topological_sort(arcs)) if nx.is_directed_acyclic_graph(arcs) else []
    names = list(
        dict.fromkeys([*(name for name in true if name not in arcs), *order, *true, *learned])
    )
    place = {name: i for i, name in enumerate(names)}
    pairs = [sorted([place[a], place[b]]) for a, b in [*true.edges, *learned.edges] if a != b]
    links = sorted({(a, b) for a, b in pairs})
    if len(names) > MOST_NODES or len(links) > MOST_EDGES:
        raise TooLarge(f"{len(names):,} nodes and {len(links):,} edges are too many to draw")
    outlines = [outline_of(Node(str(name))) for name in names]
    layout = arrange(outlines, links, directed=True)
    corners = np.array(extent(layout, outlines))
    (left, top), (right, bottom) = corners.min(0) - 4, corners.max(0) + 4
    across, down = right - left, bottom - top
    ax = axes(ax, np.clip(across / 80, 3, 14) + 1.8, np.clip(down / 80, 2, 14))
    ax.set(xlim=(left, right), ylim=(bottom, top), aspect="equal")
    ax.set_axis_off()

    counts = dict.fromkeys(STYLES, 0)
    for (a, b), path in zip(links, layout.paths, strict=True):
        found, wanted = (_marks(graph, names[a], names[b]) for graph in (learned, true))
        counts[kind := _verdict(found, wanted)] += 1
        _edge(ax, path, found or wanted, kind)
    kinds = [kind for kind, count in counts.items() if count]
    keys = [Line2D([], [], color=STYLES[kind][0], linestyle=STYLES[kind][1]) for kind in kinds]
    labels = [f"{kind}: {counts[kind]}" for kind in kinds]
    ax.legend(keys, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)

    room = ax.get_window_extent()  # type is sized in points, and the layout in its own pixels
    size = 0.9 * LARGE * min(room.width / across, room.height / down) * 72 / ax.figure.dpi
    for name, (x, y), (width, height, _) in zip(names, layout.centres, outlines, strict=True):
        corner = x - width / 2, y - height / 2
        ax.add_patch(Rectangle(corner, width, height, facecolor=PAPER, edgecolor=GREY))
        ax.text(x, y, literal(name), ha="center", va="center", color=INK, fontsize=size)
    return ax


def _graph(given: Any) -> Any:
    graph = given if isinstance(given, nx.Graph) else getattr(given, "graph", None)
    if not isinstance(graph, nx.Graph):
        raise ModelError(f"expected a networkx graph or a model, not {type(given).__name__}")
    return graph


def _marks(graph: Any, a: Any, b: Any) -> tuple[str, ...]:
    """Return the marks at the two ends of an edge, or none if there is no edge."""
    into = graph.has_edge(b, a), graph.has_edge(a, b)
    if all(into):
        return graph.edges[b, a].get("mark", "tail"), graph.edges[a, b].get("mark", "tail")
    return tuple("arrow" if arrow else "tail" for arrow in into) if any(into) else ()


def _verdict(found: tuple[str, ...], wanted: tuple[str, ...]) -> str:
    if not (found and wanted):
        return "extra" if found else "missing"
    if found == wanted:
        return "correct"
    return "reversed" if set(found) == set(wanted) == {"arrow", "tail"} else "other marks"


def _edge(ax: Axes, path: Sequence[Point], marks: tuple[str, ...], kind: str) -> None:
    colour, dashes = STYLES[kind]
    curve = Path(path, [Path.MOVETO, *[Path.CURVE4] * (len(path) - 1)])
    ax.add_patch(PathPatch(curve, fill=False, edgecolor=colour, linestyle=dashes, linewidth=1.3))
    for mark, end in zip(marks, (path[::-1], path), strict=True):
        triangle = np.array(arrowhead(end))
        if mark == "arrow":
            ax.add_patch(Polygon(triangle, color=colour))
        elif mark == "circle":
            ax.add_patch(Circle(triangle.mean(0), 3.5, facecolor=PAPER, edgecolor=colour))
