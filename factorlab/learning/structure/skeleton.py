"""Find which variables are adjacent, in a way that depends on no order among them."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from factorlab.aliases import Array
from factorlab.errors import TooLarge
from factorlab.learning.structure.equivalence import unshielded
from factorlab.learning.structure.graphs import either_way, group_of, members, subsets
from factorlab.learning.structure.independence import Tester
from factorlab.learning.structure.rules import Rules, check_between
from factorlab.models.evidence import check_count
from factorlab.progress import progress

MOST_TESTS = 10**9  # for one size of conditioning set
TIED = 1 - 1e-9  # the ratio of p-values that differ only by rounding
BLOCK = 1 << 18  # tests at a time


class Skeleton:
    """An undirected graph that starts complete, and loses the edges that tests separate.

    All sets of one size are tried before any edge goes, as in Colombo and Maathuis's stable PC.
    Of those that separate a pair, the one with the highest p-value is kept, or the union of
    those that tie, so that the colliders depend on no order either.

    Attributes
    ----------
    adjacent : list of sets
    """

    def __init__(self, tester: Tester, rules: Rules, alpha: float, max_given: int | None) -> None:
        check_between(alpha, "alpha", 1)
        n = len(tester.names)
        self._tester, self._alpha, self._deepest = (
            tester,
            alpha,
            n if max_given is None else max_given,
        )
        check_count(self._deepest, "max_given", 0)
        self._kept = either_way(rules.required)
        self.adjacent = [(1 << n) - 1 ^ 1 << v for v in range(n)]
        self._separators: dict[tuple[int, int], int] = {}

    def thin(self) -> None:
        """Test each edge given the sets of other neighbours of either end."""
        for size in range(self._deepest + 1):
            near = self.adjacent
            others = [
                group & ~self._kept[x] & (-1 if size else -1 << x) for x, group in enumerate(near)
            ]
            if not self.test(size, list(zip(range(len(near)), others, near, strict=True))):
                return

    def thin_by(self, candidates: Callable[[int, int], int]) -> None:
        """Test each edge x - y given the subsets of ``candidates(x, y)`` that `thin` left out."""
        pairs = [
            (x, y) for x, group in enumerate(self.adjacent) for y in members(group & ~self._kept[x])
        ]
        tasks = [(x, 1 << y, candidates(x, y) | 1 << y) for x, y in pairs]
        tasks = [task for task in tasks if task[2] & ~self.adjacent[task[0]]]
        for size in range(1, self._deepest + 1):
            if not self.test(size, [task for task in tasks if self.adjacent[task[0]] & task[1]]):
                return

    def test(self, size: int, tasks: list[tuple[int, int, int]]) -> bool:
        """Run tasks (x, the ys, a pool that has them), and say whether there was any to run."""
        tasks = [(x, ys, pool) for x, ys, pool in tasks if ys and pool.bit_count() > size]
        count = sum(ys.bit_count() * math.comb(pool.bit_count() - 1, size) for _, ys, pool in tasks)
        if count > MOST_TESTS:
            raise TooLarge(
                f"conditioning on {size} variables takes {count:,} tests, and the limit is "
                f"{MOST_TESTS:,}; give max_given={size - 1} or a lower alpha"
            )
        n, unions = len(self.adjacent), dict[tuple[int, int], tuple[float, int]]()
        highest = np.zeros((n, n))
        for jobs in progress(_blocks(size, tasks), f"tests given {size}", -(-count // BLOCK)):
            p_values = self._tester.p_values(jobs)
            passed = p_values > self._alpha
            p_values, found = p_values[passed], jobs[passed]
            found[:, :2].sort()
            np.maximum.at(highest, pairs := (found[:, 0], found[:, 1]), p_values)
            tops = p_values > highest[pairs] * TIED
            for p, x, y, *given in zip(
                p_values[tops].tolist(), *found[tops].T.tolist(), strict=True
            ):
                best, group = unions.get((x, y), (0.0, 0))
                unions[x, y] = p, group_of(given) | (group if best > p * TIED else 0)
        for (x, y), (_, group) in unions.items():
            self.adjacent[x] &= ~(1 << y)
            self.adjacent[y] &= ~(1 << x)
            self._separators[x, y] = group
        return bool(tasks)

    def separates(self, b: int, a: int, c: int) -> bool:
        """Say whether `b` helped to separate `a` from `c`, or they were never tested."""
        return bool(self._separators.get((min(a, c), max(a, c)), -1) >> b & 1)

    def colliders(self) -> Iterator[tuple[int, int]]:
        """Yield both arcs of each unshielded collider."""
        for a, b, c in unshielded(self.adjacent):
            if not self.separates(b, a, c):
                yield from ((a, b), (c, b))


def _blocks(size: int, tasks: list[tuple[int, int, int]]) -> Iterator[Array]:
    """Yield the jobs of `tasks`, with y varying fastest."""
    parts, count = [], 0
    for x, group, pool in tasks:
        ys = np.array(members(group))
        for given in subsets(members(pool), size, BLOCK // len(ys) + 1):
            which, y = np.nonzero((given[:, :, None] != ys).all(1))
            jobs = np.empty((len(y), size + 2), np.int64)
            jobs[:, 0], jobs[:, 1], jobs[:, 2:] = x, ys[y], given[which]
            parts.append(jobs)
            if (count := count + len(jobs)) >= BLOCK:
                yield np.concatenate(parts)
                parts, count = [], 0
    if count:
        yield np.concatenate(parts)
