"""The rows of a family, sorted by the states of its discrete parents, for an optimiser."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from factorlab.algebra.gaussian.scatter import Moments
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import parent_shape, split
from factorlab.cpds.learner import Block, Rows
from factorlab.cpds.regression import by_states

P = TypeVar("P")

KEPT_CELLS = 1 << 25  # with more, the rows are read and prepared again for every pass


class OneBlock(NamedTuple):
    """Rows that are one block in memory."""

    block: Block

    def total(self, function: Callable[[Block], P]) -> P:
        """Apply `function` to the block."""
        return function(self.block)


def joined(rows: Rows) -> Block:
    """Bring all the rows into memory, as one block."""
    blocks: list[Block] = rows.total(lambda block: [block])
    values, parents, weights, spreads = zip(*blocks, strict=True)
    spread = None
    if any(each is not None for each in spreads):
        blank = (np.zeros((*value.shape, value.shape[1])) for value in values)
        spread = np.concatenate(
            [b if s is None else s for s, b in zip(spreads, blank, strict=True)]
        )
    columns = [np.concatenate(column) for column in zip(*parents, strict=True)]
    return Block(np.concatenate(values), columns, np.concatenate(weights), spread)


def each_state(block: Block, sizes: Sequence[int]) -> Iterator[tuple[int, Array, Block]]:
    """Yield each parent state that has rows, by number, with its x (n, X) and the rest."""
    index, x = split(block.parents, len(block.weights))
    groups: Any = by_states(index, sizes) if index else [((), slice(None))] * bool(len(x))
    for at, rows in groups:
        spread = None if block.spread is None else block.spread[rows]
        part = Block(block.value[rows], (), block.weights[rows], spread)
        yield int(np.ravel_multi_index(at, sizes)) if at else 0, x[rows], part


def summarise(
    rows: Rows, child: Variable, parents: Sequence[Variable]
) -> tuple[Moments, Moments, int]:
    """Return each parent state's moments of x and of a continuous child, and the number of rows."""
    sizes, width = parent_shape(parents)

    def read(block: Block) -> tuple[Moments, Moments, int]:
        xs, ys = (no_moments(math.prod(sizes), m) for m in (width, child.dim or 0))
        for state, x, part in each_state(block, sizes):
            put(xs, state, moments_of(x, part._replace(spread=None)))
            put(ys, state, moments_of(x[:, :0] if child.discrete else part.value, part))
        return xs, ys, len(block.weights)

    return rows.total(read)


def no_moments(states: int, m: int) -> Moments:
    """Return the moments of no cases, to `put` into."""
    return Moments(np.zeros(states), np.zeros((states, m)), np.zeros((states, m, m)))


def put(moments: Moments, state: int, one: Moments) -> None:
    """Write one state's moments."""
    for target, source in zip(vars(moments).values(), vars(one).values(), strict=True):
        target[state] = source[0]


def moments_of(points: Array, block: Block) -> Moments:
    """Return, as one state, the moments of points (n, m) with a block's weights and spread."""
    spread = None if block.spread is None else np.tensordot(block.weights, block.spread, 1)[None]
    return Moments.of(block.weights[None], points.T[None], spread)


class Parts(Generic[P]):
    """What `read` makes of each block for some `states`: kept, unless it has many `cells`."""

    def __init__(
        self, rows: Rows, read: Callable[[Block], list[tuple[int, P]]], states: int, cells: int
    ) -> None:
        self._rows, self._read, self._states = rows, read, states
        self._kept = rows.total(read) if cells <= KEPT_CELLS else None

    @classmethod
    def by_state(
        cls, rows: Rows, sizes: Sequence[int], prepare: Callable[[int, Array, Block], P], cells: int
    ) -> "Parts[P]":
        """Make parts of what `each_state` yields."""

        def read(block: Block) -> list[tuple[int, P]]:
            return [(item[0], prepare(*item)) for item in each_state(block, sizes)]

        return cls(rows, read, math.prod(sizes), cells)

    def total(self, function: Callable[[int, P], Any], shape: tuple[int, ...]) -> Array:
        """Sum ``function(state, part)``, which has this `shape`, for each state."""

        def over(parts: list[tuple[int, P]]) -> Array:
            sums = np.zeros((self._states, *shape))
            for state, part in parts:
                sums[state] += function(state, part)
            return sums

        if self._kept is None:
            return self._rows.total(lambda block: over(self._read(block)))
        return over(self._kept)
