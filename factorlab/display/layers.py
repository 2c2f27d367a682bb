"""A layered layout after Sugiyama, for where Graphviz is absent.

Nodes get layers, an edge gets a waypoint in each layer that it passes, and each layer is sorted
and then spaced by where its neighbours are. Edges turn only between layers, so they miss the nodes.
"""

import graphlib
import itertools
from collections.abc import Sequence
from statistics import fmean

from factorlab.display.layout import LAYER_GAP, SIDE_GAP, Layout, Link, Outline
from factorlab.display.svg import Point

SWEEPS = 12
Lists = list[list[int]]


def in_layers(outlines: Sequence[Outline], links: Sequence[Link], directed: bool) -> Layout:
    """Lay a graph out from top to bottom."""
    arcs = links if directed else _outwards(len(outlines), links)
    levels, chains = _levels(len(outlines), arcs), []
    for tail, head in arcs:
        passed = range(levels[tail] + 1, levels[head])
        chains.append([tail, *range(len(levels), len(levels) + len(passed)), head])
        levels += passed
    above, below = _neighbours(len(levels), [p for c in chains for p in itertools.pairwise(c)])
    layers = _sort(levels, above, below)
    shapes = [*outlines, *[Outline(0, 0)] * (len(levels) - len(outlines))]
    xs = _space(layers, [a + b for a, b in zip(above, below, strict=True)], shapes)

    heights = [max(shapes[v].height for v in layer) for layer in layers]
    tops = [0.0]
    for layer, height in zip(layers, heights, strict=True):  # a long sideways edge needs more room
        sideways = max((abs(xs[v] - xs[w]) for v in layer for w in below[v]), default=0)
        tops.append(tops[-1] + height + LAYER_GAP + min(sideways / 12, 50))
    centres = [(x, tops[level] + heights[level] / 2) for x, level in zip(xs, levels, strict=True)]

    def port(v: int, other: int, side: int) -> Point:
        """Spread a node's edges along its upper (-1) or lower (1) side."""
        others = sorted((above if side < 0 else below)[v], key=xs.__getitem__)
        share = 0.8 * ((2 * others.index(other) + 1) / len(others) - 1)
        (x, y), (width, height, power) = centres[v], shapes[v]
        return x + share * width / 2, y + side * height / 2 * (1 - abs(share) ** power) ** (
            1 / power
        )

    paths = []
    for chain, link in zip(chains, links, strict=True):
        path = [port(chain[0], chain[1], 1)]
        for v, w in itertools.pairwise(chain):
            x0, (x1, y1) = path[-1][0], port(w, v, -1)
            start, stop = tops[levels[v]] + heights[levels[v]], tops[levels[w]] - 7
            middle = (start + stop) / 2
            path += [path[-1], (x0, start), (x0, start), (x0, middle), (x1, middle), (x1, stop)]
            path += [(x1, stop), (x1, y1), (x1, y1)]
        paths.append(path if chain[0] == link[0] else path[::-1])
    return Layout(centres[: len(outlines)], paths)


def _neighbours(count: int, arcs: Sequence[Link]) -> tuple[Lists, Lists]:
    above: Lists = [[] for _ in range(count)]
    below: Lists = [[] for _ in range(count)]
    for tail, head in arcs:
        above[head].append(tail)
        below[tail].append(head)
    return above, below


def _breadth_first(above: Lists, below: Lists) -> dict[int, int]:
    """Rank the nodes so that those which are joined lie close together."""
    order: dict[int, int] = {}
    for first in range(len(above)):
        queue = [first]
        for v in queue:  # it grows as we go
            if v not in order:
                order[v] = len(order)
                queue += above[v] + below[v]
    return order


def _outwards(count: int, links: Sequence[Link]) -> list[Link]:
    """Direct undirected edges away from the first node."""
    order = _breadth_first(*_neighbours(count, links))
    return [(a, b) if order[a] < order[b] else (b, a) for a, b in links]


def _levels(count: int, arcs: Sequence[Link]) -> list[int]:
    """Put each node beneath its parents, and then as near its children as shortens the edges."""
    (above, below), levels = _neighbours(count, arcs), [0] * count
    order = list(graphlib.TopologicalSorter(dict(enumerate(above))).static_order())
    for v in order:
        levels[v] = max((levels[parent] + 1 for parent in above[v]), default=0)
    for v in reversed(order):
        if len(below[v]) > len(above[v]):
            levels[v] = min(levels[child] for child in below[v]) - 1
    for v in order:  # a group that hangs together by short arcs drops until it touches the rest
        group, queue = set[int](), [v]
        for w in queue:  # it grows as we go
            if w not in group:
                group.add(w)
                queue += [x for x in above[w] + below[w] if abs(levels[x] - levels[w]) == 1]
        slack = [levels[x] - levels[w] - 1 for w in group for x in below[w] if x not in group]
        drop = min(slack, default=0)
        for w in group:
            levels[w] += drop
    used = sorted(set(levels))
    return [used.index(level) for level in levels]


def _sort(levels: list[int], above: Lists, below: Lists) -> Lists:
    """Sweep down and up, sorting by the neighbours' mean place; keep the fewest crossings."""
    layers: Lists = [[] for _ in range(max(levels) + 1)]
    for v in _breadth_first(above, below):
        layers[levels[v]].append(v)
    place = {v: i / len(layer) for layer in layers for i, v in enumerate(layer)}

    def crossings(layer: list[int]) -> int:
        ends = [end for v in layer for end in sorted(place[w] for w in below[v])]
        return sum(a > b for a, b in itertools.combinations(ends, 2))

    found = []
    for sweep in range(SWEEPS):
        others = below if sweep % 2 else above
        for layer in reversed(layers) if sweep % 2 else layers:
            wanted = {v: fmean([place[w] for w in others[v] or [v]]) for v in layer}
            layer.sort(key=wanted.__getitem__)
            place.update((v, i / len(layer)) for i, v in enumerate(layer))
        found.append((sum(map(crossings, layers)), [layer.copy() for layer in layers]))
    return min(found)[1]


def _space(layers: Lists, neighbours: Lists, shapes: Sequence[Outline]) -> list[float]:
    """Move each layer as near its neighbours as its order allows, by isotonic regression."""
    xs = [0.0] * len(shapes)
    for layer in (layers + layers[::-1]) * SWEEPS:
        widths = [shapes[v].width + SIDE_GAP if shapes[v].width else 10.0 for v in layer]
        stops = itertools.accumulate(widths)
        offsets = [stop - width / 2 for stop, width in zip(stops, widths, strict=True)]
        blocks: list[tuple[float, int, int]] = []  # a wanted shift, its weight, and how many
        for v, offset in zip(layer, offsets, strict=True):
            others = neighbours[v] or [v]  # waypoints pull hard, so that long edges run straight
            pulls = [1 if shapes[v].width or shapes[w].width else 12 for w in others]
            shift, weight, count = fmean([xs[w] for w in others], pulls) - offset, sum(pulls), 1
            while blocks and blocks[-1][0] > shift:
                before, more, number = blocks.pop()
                shift = fmean([shift, before], [weight, more])
                weight, count = weight + more, count + number
            blocks.append((shift, weight, count))
        shifts = [shift for shift, _, count in blocks for _ in range(count)]
        for v, offset, shift in zip(layer, offsets, shifts, strict=True):
            xs[v] = offset + shift
    return xs
