"""The promising sets of parents of one child, among which a search over orders chooses."""

import math
from collections.abc import Sequence

import numpy as np

from factorlab.learning.structure.graphs import group_of, members
from factorlab.learning.structure.space import Space

BEAM = 12  # the sets of each size that are grown further


class Pool:
    """Scored sets of parents, which always include the required set."""

    def __init__(self, space: Space, child: int) -> None:
        self._space, self._child, self._near = space, child, 0
        self._base = space.rules.required[child]
        self._scores = {self._base: space.family(child, self._base)}
        self._useful = {self._base: members(self._base)}  # not known to lose to a subset

    def widen(self, parents: int, near: int, rng: np.random.Generator) -> None:
        """Take in the sets about `parents`, and the best ones within `near`."""
        space, child = self._space, self._child
        own, (gains, ranked, _) = space.family(child, parents), space.changes(child, parents)
        self._keep(parents, own)
        for v in (*(v for v in ranked[:BEAM] if gains[v] > 0), *members(parents)):
            if gains[v] > -math.inf:
                self._keep(parents ^ 1 << v, own + gains[v])
        near = (near | group_of(ranked[:2])) & space.rules.free(child)
        if near & ~self._near:
            self._near |= near
            self._grow(members(self._near), BEAM)
        # The best sets hold the child's own children. Other orders need those that do without.
        self._grow([v for v in members(self._near) if rng.random() < 0.6], 3)

    def ranked(self) -> list[tuple[float, tuple[int, ...]]]:
        """Return the useful sets with their scores, best first."""
        groups = sorted(self._useful, key=self._scores.__getitem__, reverse=True)
        return [(self._scores[group], self._useful[group]) for group in groups]

    def _keep(self, parents: int, score: float) -> None:
        if parents not in self._useful:
            self._scores[parents], self._useful[parents] = score, members(parents)

    def _grow(self, near: Sequence[int], width: int) -> None:
        """Add one parent at a time to the best few sets of each size.

        One size without a gain does not end this, as two parents may tell only together.
        """
        scores, idle = self._scores, 0
        beam = {self._base: scores[self._base]}  # each set, with the best score on the way to it
        for _ in range(min(self._space.rules.spare(self._child), len(near))):
            grown: dict[int, float] = {}
            fresh, rows = [], []
            for group, record in beam.items():
                listed = members(group)
                for v in near:
                    larger = group | 1 << v
                    if larger != group and larger not in grown:
                        grown[larger] = record
                        if larger not in scores:
                            fresh.append(larger)
                            rows.append([*listed, v])
            if rows:
                scores.update(
                    zip(fresh, self._space.many(self._child, np.array(rows)).tolist(), strict=True)
                )
            better = [group for group, record in grown.items() if scores[group] > record]
            for group in better:
                self._keep(group, scores[group])
            if (idle := 0 if better else idle + 1) == 2:
                return
            best = sorted(better or grown, key=scores.__getitem__, reverse=True)[:width]
            beam = {group: max(grown[group], scores[group]) for group in best}
