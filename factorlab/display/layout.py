"""Where a diagram's nodes and edges go. Layouts see numbered shapes, and never a user's text."""

import itertools
import math
import shutil
import subprocess
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from factorlab.display.svg import Point

SIDE_GAP, LAYER_GAP = 18.0, 34.0  # pixels between nodes
PAGE = 800.0  # pixels across
PATIENCE = 3.0  # seconds that Graphviz gets
Link = tuple[int, int]


class Outline(NamedTuple):
    """A node's size, and its shape: the points where ``|x|^power + |y|^power = 1``, scaled."""

    width: float
    height: float
    power: float = 20.0  # 1 is a diamond, 2 an ellipse, and this a box

    def reach(self, dx: float, dy: float) -> float:
        """Return how far out an offset from the centre is, where 1 is on the outline."""
        x, y = abs(2 * dx / self.width), abs(2 * dy / self.height)
        return float((x**self.power + y**self.power) ** (1 / self.power))


class Layout(NamedTuple):
    """Each node's centre, and each edge as cubic Bezier curves from its tail to its head."""

    centres: list[Point]
    paths: list[list[Point]]  # a start, and then three points for each curve


def by_graphviz(outlines: Sequence[Outline], links: Sequence[Link], layered: bool) -> Layout | None:
    """Ask Graphviz, or return None if it is absent, fails or takes too long."""
    if (program := shutil.which("dot")) is None:
        return None
    shapes = {1.0: "diamond", 2.0: "ellipse"}
    lines = [
        f"nodesep={SIDE_GAP / 72}; ranksep={LAYER_GAP / 72}; splines=true",
        'overlap=false; overlap_scaling=1; sep="+8"; node [label="", fixedsize=true]',
        f"edge [dir=none, len={(fmean(outline.width for outline in outlines) + 45) / 72:f}]",
        *(
            f"{i} [width={width / 72:f}, height={height / 72:f}, shape={shapes.get(power, 'box')}]"
            for i, (width, height, power) in enumerate(outlines)
        ),
        *(f"{tail} -> {head}" for tail, head in links),
    ]
    command = [program, "-Kdot" if layered else "-Kneato", "-Tplain"]
    centres, paths = {}, {}
    try:
        answer = subprocess.run(
            command,
            input=f"digraph {{ {'; '.join(lines)} }}",
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=True,
        )
        for kind, *fields in map(str.split, answer.stdout.splitlines()):
            if kind == "node":
                centres[int(fields[0])] = _pixels(fields[1:3])[0]
            elif kind == "edge":
                tail, head, count = map(int, fields[:3])
                paths[tail, head] = _pixels(fields[3 : 3 + 2 * count])
        return Layout([centres[i] for i in range(len(outlines))], [paths[link] for link in links])
    except (OSError, subprocess.SubprocessError, ValueError, LookupError):
        return None


def _pixels(inches: Sequence[str]) -> list[Point]:
    return [(72 * float(x), -72 * float(y)) for x, y in zip(inches[::2], inches[1::2], strict=True)]


def in_rows(outlines: Sequence[Outline]) -> Layout:
    """Set nodes without edges like the words of a paragraph."""
    centres, x, top, bottom = [], 0.0, 0.0, 0.0
    for width, height, _ in outlines:
        if x + width > PAGE:
            x, top = 0.0, bottom + SIDE_GAP
        centres.append((x + width / 2, top + height / 2))
        x, bottom = x + width + SIDE_GAP, max(bottom, top + height)
    return Layout(centres, [])


def in_columns(
    outlines: Sequence[Outline], links: Sequence[Link], columns: Sequence[Sequence[int]]
) -> Layout:
    """Put nodes in the given columns, and bend each edge just enough to miss the other nodes."""
    across = max(outline.width for outline in outlines) + 90 + 14 * len(columns[0])
    down = max(outline.height for outline in outlines) + LAYER_GAP
    at = {v: (i * across, j * down) for i, nodes in enumerate(columns) for j, v in enumerate(nodes)}
    centres = [at[v] for v in range(len(outlines))]

    def room(v: int, point: Point) -> float:
        return outlines[v].reach(point[0] - at[v][0], point[1] - at[v][1])

    def route(tail: int, head: int) -> list[Point]:
        (x0, y0), (x1, y1) = at[tail], at[head]
        between = [
            v for v in at if v not in (tail, head) and min(y0, y1) <= at[v][1] <= max(y0, y1)
        ]
        for bend in range(0, int(across), 12) if x0 == x1 else [0]:
            # Within a column an edge bows outwards; between columns it keeps to the gap.
            side = x0 + math.copysign(bend, x0 - across / 2)
            pulls = [(side, (3 * y0 + y1) / 4), (side, (y0 + 3 * y1) / 4)]
            if x0 != x1:
                pulls = [((x0 + x1) / 2, (9 * y0 + y1) / 10), ((x0 + x1) / 2, (y0 + 9 * y1) / 10)]
            path = [_rim(outlines[tail], at[tail], pulls[0]), *pulls]
            path.append(_rim(outlines[head], at[head], pulls[1]))
            if all(room(v, point) > 1.3 for point in along(path) for v in between):
                break
        return path

    return Layout(centres, list(itertools.starmap(route, links)))


def _rim(outline: Outline, centre: Point, towards: Point) -> Point:
    dx, dy = towards[0] - centre[0], towards[1] - centre[1]
    scale = outline.reach(dx, dy)
    return centre[0] + dx / scale, centre[1] + dy / scale


def along(path: Sequence[Point], steps: int = 16) -> list[Point]:
    """Return points that lie on a path."""
    found = []
    for start, step in itertools.product(range(0, len(path) - 1, 3), range(steps + 1)):
        t = step / steps
        weights = [(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t * t * (1 - t), t**3]
        pairs = list(zip(weights, path[start : start + 4], strict=True))
        found.append((sum(w * x for w, (x, _) in pairs), sum(w * y for w, (_, y) in pairs)))
    return found
