"""FCI: discovery where variables may have hidden common causes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Unpack

import networkx as nx

from factorlab.learning.structure.graphs import Graph, arcs_of, group_of, members, to_networkx
from factorlab.learning.structure.independence import Function, tester_for
from factorlab.learning.structure.rules import Knowledge, Rules, check_options
from factorlab.learning.structure.skeleton import Skeleton
from factorlab.models.discovery import Domains

ARROW, TAIL, CIRCLE = "arrow", "tail", "circle"


def fci(
    data: Any,
    alpha: float = 0.01,
    test: str | Function | None = None,
    *,
    max_given: int | None = None,
    states: Domains = None,
    continuous: Iterable[str] | bool = False,
    **knowledge: Unpack[Knowledge],
) -> Graph:
    """Find the partial ancestral graph, allowing for hidden causes but not for selection bias.

    This does what IC* does, and goes on to Zhang's (2008) complete rules. The parameters are as
    for `pc`. Forbidding a -> b, or putting a in a later tier, says that a is no cause of b; the
    two may still be adjacent through a hidden cause.

    Returns
    -------
    networkx.DiGraph
        With both arcs for each edge. ``pag.edges[a, b]["mark"]`` is the mark at b: ``"arrow"``
        if b is no cause of a, ``"tail"`` if it is one, and ``"circle"`` if the tests cannot tell.
    """
    check_options(knowledge, Knowledge)
    tester = tester_for(data, test, states=states, continuous=continuous)
    rules = Rules(tester.names, **knowledge)
    skeleton = Skeleton(tester, rules, alpha, max_given)
    skeleton.thin()
    skeleton.thin_by(_Pag(skeleton, rules).possible_separators())
    pag = _Pag(skeleton, rules)
    while pag.mark(list(pag.implied())):
        pass
    graph = to_networkx(skeleton.adjacent, tester.names, kind="pag")
    for (a, b), mark in pag.marks.items():
        graph.edges[tester.names[a], tester.names[b]]["mark"] = mark
    return graph


class _Pag:
    """A skeleton in which ``marks[a, b]`` is the mark at b. It starts with the colliders."""

    def __init__(self, skeleton: Skeleton, rules: Rules) -> None:
        self.skeleton, self.adjacent = skeleton, skeleton.adjacent.copy()
        self.near = [members(group) for group in self.adjacent]
        self.marks = dict.fromkeys(arcs_of(self.adjacent), CIRCLE)
        for a, b in arcs_of(rules.required):
            self.mark([(a, b, ARROW), (b, a, TAIL)])
        self.mark([(a, b, ARROW) for a, b in self.marks if not rules.allowed[a] >> b & 1])
        self.mark([(a, b, ARROW) for a, b in skeleton.colliders()])

    def mark(self, wanted: list[tuple[int, int, str]]) -> bool:
        """Replace circles, and say if any was. Where tests disagree, an arrow claims less."""
        fresh = [(a, b, mark) for a, b, mark in wanted if self.marks[a, b] == CIRCLE]
        for a, b, mark in sorted(fresh, key=lambda item: item[2] == TAIL):
            if self.marks[a, b] == CIRCLE:
                self.marks[a, b] = ARROW if self.marks[b, a] == TAIL else mark
        return bool(fresh)

    def apart(self, a: int, b: int) -> bool:
        """Say whether two variables differ and have no edge."""
        return a != b and not self.adjacent[a] >> b & 1

    def causes(self, a: int, b: int) -> bool:
        """Say whether there is an arc a -> b."""
        return self.marks.get((a, b)) == ARROW and self.marks[b, a] == TAIL

    def walk(self, steps: list[tuple[int, int]], goes: Callable[[int, int, int], bool]) -> int:
        """Return all that is reached from `steps` by going on from a, b to c where `goes`."""
        seen = set(steps)
        for a, b in steps:
            onward = {(b, c) for c in self.near[b] if c != a and goes(a, b, c)} - seen
            seen |= onward
            steps += onward
        return group_of({b for _, b in steps})

    def possible_separators(self) -> Callable[[int, int], int]:
        """Return Possible-D-SEP of x for an edge x - y, less what is on no path between them."""

        def goes(a: int, b: int, c: int) -> bool:
            return self.marks[a, b] == self.marks[c, b] == ARROW or not self.apart(a, c)

        reached = [self.walk([(x, b) for b in near], goes) for x, near in enumerate(self.near)]
        blocks = list(map(group_of, nx.biconnected_components(nx.Graph(list(self.marks)))))
        return lambda x, y: reached[x] & ~(1 << x) & next(b for b in blocks if b >> x & b >> y & 1)

    def implied(self) -> Iterator[tuple[int, int, str]]:
        """Yield the marks that rules 1 to 3 give or, if they give none, 4 and 8 to 10."""
        circles = [arc for arc, mark in self.marks.items() if mark == CIRCLE]
        for rule in self._local, self._discriminate, self._tails:
            if found := [mark for a, b in circles for mark in rule(a, b)]:
                yield from found
                return

    def _local(self, a: int, b: int) -> Iterator[tuple[int, int, str]]:
        marks = self.marks
        into = [c for c in self.near[b] if marks[c, b] == ARROW]
        if any(self.apart(c, a) for c in into):
            yield from ((a, b, TAIL), (b, a, ARROW))
        chain = any(marks.get((a, c)) == ARROW and TAIL in (marks[c, a], marks[b, c]) for c in into)
        sides = [c for c in into if marks.get((c, a)) == CIRCLE]
        if chain or any(itertools.starmap(self.apart, itertools.combinations(sides, 2))):
            yield a, b, ARROW

    def _discriminate(self, c: int, b: int) -> Iterator[tuple[int, int, str]]:
        """Decide b on each path d ... a, b, c, whose inner nodes are colliders and cause c."""

        def goes(later: int, v: int, earlier: int) -> bool:
            collider = self.marks[later, v] == self.marks[earlier, v] == ARROW
            return collider and self.causes(v, c) and earlier != b

        for a in self.near[b]:
            for d in members(self.walk([(b, a)], goes) & ~self.adjacent[c] & ~(1 << a | 1 << c)):
                if self.skeleton.separates(b, d, c):
                    yield from ((c, b, TAIL), (b, c, ARROW))
                else:
                    yield from ((a, b, ARROW), (c, b, ARROW), (b, c, ARROW))

    def _tails(self, c: int, a: int) -> Iterator[tuple[int, int, str]]:
        """Turn a o-> c into a -> c."""
        marks = self.marks
        if marks[a, c] != ARROW:
            return

        def forward(u: int, v: int) -> bool:
            return v != a and marks[v, u] != ARROW and marks[u, v] != TAIL

        def goes(u: int, v: int, w: int) -> bool:
            return self.apart(u, w) and forward(v, w)

        causes = group_of(b for b in self.near[c] if self.causes(b, c))
        ends = {b: self.walk([(a, b)], goes) for b in self.near[a] if b != c and forward(a, b)}
        leads = [(b, reached & causes) for b, reached in ends.items() if reached & causes]
        if (
            any(self.causes(a, b) for b in members(causes))
            or any(self.apart(b, c) and reached >> c & 1 for b, reached in ends.items())
            or any(
                self.apart(b, d) and (first | second).bit_count() > 1
                for (b, first), (d, second) in itertools.combinations(leads, 2)
            )
        ):
            yield c, a, TAIL
