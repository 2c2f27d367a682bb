"""A DAG that changes by one arc at a time."""

import math
from collections.abc import Iterator

import numpy as np

from factorlab.learning.structure.graphs import Parents, arcs_of, members, reach, transposed
from factorlab.learning.structure.space import Space


class Walk:
    """A DAG within a space's rules, with each variable's ancestors.

    A move is a pair (a, b). It removes the arc a -> b if that is there, and otherwise adds it,
    in place of b -> a if that is there. So different moves lead to different graphs.
    """

    def __init__(self, space: Space, parents: Parents) -> None:
        self.space, self.parents, self.score = space, list(parents), space.total(parents)
        self.above = [reach(parents, group) for group in parents]
        self.changes = [space.changes(child, group) for child, group in enumerate(parents)]

    def gain(self, a: int, b: int) -> float:
        """Return what a move adds to the score, or -inf if the rules forbid it."""
        gain = self.changes[b].gains[a]
        return gain + self.changes[a].gains[b] if self.parents[a] >> b & 1 else gain

    def acyclic(self, a: int, b: int) -> bool:
        """Say whether a move leaves the graph without a cycle."""
        if not self.above[a] >> b & 1:
            return True
        others = self.parents[a] ^ 1 << b
        return others < self.parents[a] and not any(self.above[v] >> b & 1 for v in members(others))

    def move(self, a: int, b: int) -> tuple[int, int]:
        """Make a move, and return the one that undoes it."""
        self.score += self.gain(a, b)
        if reverses := self.parents[a] >> b & 1:
            self._toggle(b, a)
        self._toggle(a, b)
        return (b, a) if reverses else (a, b)

    def _toggle(self, parent: int, child: int) -> None:
        parents, above, bit = self.parents, self.above, 1 << child
        parents[child] ^= 1 << parent
        self.changes[child] = self.space.changes(child, parents[child])
        below = [v for v, group in enumerate(above) if group & bit]
        below.sort(key=lambda v: above[v].bit_count())  # which puts parents first
        for v in (child, *below):
            group = parents[v]
            for u in members(group):
                group |= above[u]
            above[v] = group

    def best_move(self, barred: list[int], unless: float) -> tuple[int, int] | None:
        """Return the best move (a, b), or the first of tied ones.

        One with `a` in ``barred[b]`` is left out, `unless` it gains more than that.
        """
        parents, above, tolerance = self.parents, self.above, 2 * self.space.tolerance
        best, needed = None, -math.inf
        for b, (gains, ranked, _) in enumerate(self.changes):
            for a in ranked:
                if gains[a] <= needed:
                    break
                if not above[a] >> b & 1 and (gains[a] > unless or not barred[b] >> a & 1):
                    best, needed = (a, b), gains[a] + tolerance
                    break
        for a, (gains, _, _) in enumerate(self.changes):
            for b in members(parents[a]):
                gain = gains[b] + self.changes[b].gains[a]
                if (
                    gain > needed
                    and (gain > unless or not barred[b] >> a & 1)
                    and self.acyclic(a, b)
                ):
                    best, needed = (a, b), gain + tolerance
        return best

    def proposals(self, rng: np.random.Generator) -> Iterator[tuple[int, int]]:
        """Draw moves for ever, each evenly among those that are possible by then, if any is."""
        rules, n = self.space.rules, self.space.size
        pairs = list(arcs_of([rules.free(v) for v in range(n)]))
        if not any(self.gain(*pair) > -math.inf and self.acyclic(*pair) for pair in pairs):
            return
        while True:
            for a, b in map(pairs.__getitem__, rng.integers(len(pairs), size=1024).tolist()):
                if self.gain(a, b) > -math.inf and self.acyclic(a, b):
                    yield a, b

    def neighbours(self) -> int:
        """Count the possible moves."""
        children = transposed(self.parents)
        below = [0] * len(children)
        count = 0
        for b in sorted(range(len(below)), key=lambda v: -self.above[v].bit_count()):
            far = 0  # the descendants by way of a child
            for a in members(children[b]):
                far |= below[a]
            below[b], possible = far | children[b], self.changes[b].possible
            count += (possible & ~below[b]).bit_count()
            count += sum(
                self.changes[a].possible >> b & 1 for a in members(possible & children[b] & ~far)
            )
        return count
