"""Diagrams as SVG."""

import math
from collections.abc import Sequence
from html import escape

from factorlab.display.diagram import Bar, Density, Diagram, Node
from factorlab.display.layers import in_layers
from factorlab.display.layout import Layout, Link, Outline, along, by_graphviz, in_columns, in_rows
from factorlab.display.svg import ACCENT, GREY, INK, Point, Svg, element, points, text
from factorlab.display.words import percent, plain, width

LARGE, SMALL = 12, 10  # sizes of type
LINE, BAR, CURVE, PAD = 14.0, 64.0, 30.0, 7.0  # a line's height, a bar's length, a curve's height


def draw(diagram: Diagram) -> Svg:
    """Lay a diagram out, and draw it."""
    nodes, place = list(diagram.nodes.values()), {key: i for i, key in enumerate(diagram.nodes)}
    outlines = list(map(outline_of, nodes))
    links = [(place[tail], place[head]) for tail, head in diagram.edges]
    columns = [[place[key] for key in keys] for _, keys in diagram.slices]
    if columns and nodes:
        layout = in_columns(outlines, links, columns)
    else:
        layout = arrange(outlines, links, diagram.directed)

    corners, captions = extent(layout, outlines), []
    for (caption, _), column in zip(diagram.slices, columns if nodes else [], strict=False):
        x, y = layout.centres[column[0]][0], -max(outline.height for outline in outlines) / 2 - 14
        captions.append(text(caption, (x, y), LARGE, fill="currentColor"))
        corners += [(x + side * width(caption, LARGE) / 2, y - 6) for side in (-1, 1)]

    xs, ys = zip(*corners, strict=True)
    edges = "".join(_edge(path, diagram.directed) for path in layout.paths)
    body = element("g", edges, stroke=GREY, fill=GREY, stroke_width=1.2)
    body += "".join([*captions, *map(_node, nodes, outlines, layout.centres)])
    moved = element("g", body, transform=f"translate({points([(4 - min(xs), 4 - min(ys))])})")
    label = f"a graph of {len(nodes)} nodes"
    return Svg(max(xs) - min(xs) + 8, max(ys) - min(ys) + 8, moved, label)


def arrange(outlines: Sequence[Outline], links: Sequence[Link], directed: bool) -> Layout:
    """Lay a graph out with Graphviz, or else without."""
    if not links:
        return in_rows(outlines)
    return by_graphviz(outlines, links, directed) or in_layers(outlines, links, directed)


def extent(layout: Layout, outlines: Sequence[Outline]) -> list[Point]:
    """List points whose bounding box is that of a layout."""
    corners = [point for path in layout.paths for point in along(path, 4)]
    for (x, y), (across, down, _) in zip(layout.centres, outlines, strict=True):
        corners += [(x - across / 2, y - down / 2), (x + across / 2, y + down / 2)]
    return corners or [(0.0, 0.0)]


def arrowhead(path: Sequence[Point]) -> list[Point]:
    """Return the triangle at the end of a path. An SVG marker would need an id."""
    (x, y), trail = path[-1], along(path[-7:], 32)[::-1]
    x0, y0 = next((point for point in trail if math.dist(point, (x, y)) > 6), trail[-1])
    angle = math.atan2(y0 - y, x0 - x)
    barbs = [(x + 8 * math.cos(angle + a), y + 8 * math.sin(angle + a)) for a in (-0.36, 0.36)]
    return [(x, y), *barbs]


def _edge(path: Sequence[Point], directed: bool) -> str:
    line = element("path", d=f"M{points(path[:1])}C{points(path[1:])}", fill="none")
    return line + element("polygon", points=points(arrowhead(path))) if directed else line


def _size(row: Bar | Density) -> Point:
    if isinstance(row, Bar):
        return width(row.label, SMALL) + BAR + 42, LINE
    if row.heights is None:
        return width(row.words, SMALL), LINE
    ticks = width("".join(row.span), SMALL - 1) + 10
    return max(width(row.words, SMALL), ticks, 1.6 * BAR), CURVE + 2 * LINE


def outline_of(node: Node) -> Outline:
    """Measure a node."""
    if node.shape == "dot":
        return Outline(9, 9)
    sizes = [(1.06 * width(plain(node.label), LARGE), LINE + 2), *map(_size, node.rows)]
    sizes += [(width(node.note, SMALL), LINE - 2)] if node.note else []
    across, down = max(x for x, _ in sizes), sum(y for _, y in sizes)
    if node.rows or node.shape == "box":
        return Outline(max(across + 2 * PAD, 30), down + (8 if node.rows else 12))
    if node.shape == "ellipse":
        return Outline(max(1.2 * across + 2 * PAD, 32), 1.3 * down + 11, 2)
    return Outline(1.5 * across + 24, 2.1 * down + 8, 1)


def _node(node: Node, outline: Outline, centre: Point) -> str:
    x, y = outline.width / 2, outline.height / 2
    paint = {"fill": GREY if node.shape == "dot" else node.fill, "stroke": GREY}
    paint |= {"stroke_dasharray": "4 3", "stroke_width": "2.6"} if node.faint else {}
    if outline.power == 1:
        shape = element("polygon", points=points([(-x, 0), (0, -y), (x, 0), (0, y)]), **paint)
    elif outline.power == 2:
        shape = element("ellipse", rx=x, ry=y, **paint)
    else:  # a round node with something inside it gets round corners
        radius = 16 if node.shape == "ellipse" else 0
        shape = element("rect", x=-x, y=-y, width=2 * x, height=2 * y, rx=radius, **paint)
    tip = ": ".join(plain(words, 200) for words in (node.label, node.tip) if words)
    parts = [element("title", escape(tip)), shape]
    if node.shape != "dot":
        top = 3 - y if node.rows else -(LINE + 2 + (LINE - 2) * bool(node.note)) / 2
        parts.append(text(plain(node.label), (0, top + LINE / 2 + 1), LARGE, font_weight=600))
        top += LINE + 2
        if node.note:
            parts.append(text(node.note, (0, top + LINE / 2 - 2), SMALL))
            top += LINE - 2
        for row in node.rows:
            parts.append(_row(row, x - PAD, top))
            top += _size(row)[1]
    return element("g", "".join(parts), transform=f"translate({points([centre])})", fill=INK)


def _row(row: Bar | Density, half: float, top: float) -> str:
    """Draw a bar or a density, from ``-half`` to `half` across."""
    if isinstance(row, Bar):
        start, middle = half - 38 - BAR, top + LINE / 2
        box = {"x": start, "y": top + 2, "height": LINE - 4}
        return (
            text(row.label, (start - 4, middle), SMALL, "end")
            + element("rect", width=BAR, fill=f"{ACCENT}26", **box)
            + element("rect", width=BAR * float(row.share), fill=ACCENT, **box)
            + text(percent(row.share), (half, middle), SMALL, "end")
        )
    words = text(row.words, (0, top + LINE / 2), SMALL)
    if row.heights is None:
        return words
    floor, step = top + LINE + CURVE, 2 * half / (len(row.heights) - 1)
    curve = [(i * step - half, floor - (CURVE - 2) * h) for i, h in enumerate(row.heights)]
    area = points([(-half, floor), *curve, (half, floor)])
    return (
        words
        + element("polygon", points=area, fill=f"{ACCENT}80", stroke=ACCENT)
        + text(row.span[0], (-half, floor + 7), SMALL - 1, "start")
        + text(row.span[1], (half, floor + 7), SMALL - 1, "end")
    )
