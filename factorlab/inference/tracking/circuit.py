"""One slice as a straight line of contractions, which passes several messages each way.

It depends on scopes and sizes alone. Its cells are the wide floats of `factorlab.algebra.scan`,
so a state that falls far behind is never lost.
"""

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from factorlab.algebra import primitives
from factorlab.algebra.primitives import at
from factorlab.algebra.scan import arithmetic, wide
from factorlab.algebra.scan.arithmetic import listed, share
from factorlab.algebra.tables import LOG2
from factorlab.aliases import Array, Scope
from factorlab.jit import Kernel
from factorlab.planning.plan import Problem
from factorlab.planning.program import ONE, Goal, Program, Request
from factorlab.planning.search import search

FORWARDS, BACKWARDS = range(2)


class Tape(NamedTuple):
    """The part of a circuit that some results need, cell by cell. The inputs' cells come first."""

    stages: Array  # (any, 2): ranges of cells that are scaled once all up to them are computed
    ends: Array  # (cells + 1,): where each cell's terms start
    terms: Array  # pairs of cells to multiply
    message: Array  # the cells of the messages to write
    beliefs: Array  # and those to write as plain floats
    powers: Array  # (any, 2): the cells whose powers multiply up to the slice's total


class Circuit:
    """Contractions over numbered slots, each made once. Slot 0 is one, and the inputs follow."""

    def __init__(self, sizes: Sequence[int], inputs: Sequence[Scope]) -> None:
        self.sizes, self.inputs, self.scopes = sizes, len(inputs), [(), *inputs]
        self._made: dict[tuple[Scope, int, int, bool], int] = {}

    def contract(self, scope: Scope, a: int, b: int = ONE, scaled: bool = False) -> int:
        """Return the slot of a product summed down to `scope`; if `scaled`, to a top near one."""
        a, b = max(a, b), min(a, b)
        if b == ONE and self.scopes[a] == scope and not scaled:
            return a
        slot = self._made.setdefault((scope, a, b, scaled), len(self.scopes))
        if slot == len(self.scopes):
            self.scopes.append(scope)
        return slot

    def product(self, scope: Scope, slots: Sequence[int]) -> int:
        """Multiply as a balanced tree, which shares most of itself with any similar product."""
        if len(slots) == 1:
            return slots[0]
        a, b = (self.product(scope, half) for half in (slots[::2], slots[1::2]))
        return max(a, b) if ONE in (a, b) else self.contract(scope, a, b)

    def solve(self, slots: Sequence[int]) -> tuple[int, list[int]]:
        """Plan the product of `slots`; return its total, and what the others say of each."""
        scopes = [self.scopes[slot] for slot in slots]
        variables = list(dict.fromkeys(v for scope in scopes for v in scope))
        number = {v: i for i, v in enumerate(variables)}
        program = _program(
            tuple([max(self.sizes[v], 2) for v in variables]),  # so that each keeps its axis
            tuple([tuple([number[v] for v in scope]) for scope in scopes]),
        )
        own, outsides, beliefs = [ONE, *slots], {}, set(program.outputs[1:])
        for _, out, a, b in program.code:
            outsides[out], scope = own[a], tuple([variables[v] for v in program.scopes[out]])
            own.append(ONE if out in beliefs else self.contract(scope, own[a], own[b]))
        return own[program.outputs[0]], [outsides[out] for out in program.outputs[1:]]

    def cells(self, scope: Sequence[int]) -> int:
        """Count the cells of a table."""
        return math.prod([self.sizes[v] for v in scope])

    def terms(self) -> int:
        """Count the multiply-adds of all contractions."""
        scopes = self.scopes
        return sum(self.cells([*{*scope, *scopes[a], *scopes[b]}]) for scope, a, b, _ in self._made)

    def lower(
        self, message: Sequence[int], beliefs: Sequence[int], powers: Sequence[tuple[int, int]]
    ) -> Tape:
        """List the terms of the given slots, and of those that they need."""
        needed = {*range(1 + self.inputs), *message, *beliefs, *(slot for slot, _ in powers)}
        for (_, a, b, _), slot in reversed(self._made.items()):
            needed.update((a, b) if slot in needed else ())
        starts, end = {}, 0
        for slot in sorted(needed):
            starts[slot], end = end, end + self.cells(self.scopes[slot])
        stages, terms, counts = [], [np.empty((0, 2), np.int32)], [np.zeros(1, np.int64)]
        for (scope, a, b, scaled), slot in self._made.items():
            if slot in needed:
                axes = list(dict.fromkeys(scope + self.scopes[a] + self.scopes[b]))
                shape, cells = tuple([self.sizes[v] for v in axes]), self.cells(scope)
                pair = [_cells(shape, tuple(map(axes.index, self.scopes[x]))) for x in (a, b)]
                terms.append(np.array([pair[0] + starts[a], pair[1] + starts[b]]).T)
                counts.append(np.full(cells, terms[-1].size // cells))
                stages += [(starts[slot], starts[slot] + cells)] * scaled

        def spread(slots: Sequence[int]) -> Array:
            ranges = [range(starts[x], starts[x] + self.cells(self.scopes[x])) for x in slots]
            return np.array([cell for cells in ranges for cell in cells], np.int64)

        ends = np.concatenate(counts).cumsum()
        return Tape(
            np.array([*stages, (end, end)]),
            np.pad(ends, (end + 1 - len(ends), 0)),
            np.concatenate(terms, axis=None),
            spread(message),
            spread(beliefs),
            np.array([(starts[slot], power) for slot, power in powers], np.int64).reshape(-1, 2),
        )


@functools.lru_cache(64)
def _program(sizes: tuple[int, ...], scopes: tuple[Scope, ...]) -> Program:
    problem = Problem(tuple(map(str, range(len(sizes)))), sizes, scopes)
    return Program(search(problem), Request(Goal.FAMILIES))


def _cells(shape: tuple[int, ...], axes: Scope) -> Array:
    """Return, for each cell of `shape`, that of a table over some of its `axes`."""
    sizes = [shape[axis] for axis in axes]
    table = np.arange(math.prod(sizes), dtype=np.int32).reshape(sizes)
    cells = np.empty(shape, np.int32)
    cells.transpose([*(axis for axis in range(len(shape)) if axis not in axes), *axes])[...] = table
    return cells.ravel()


def _run(
    tape: Tape,
    room: Array,
    start: int,
    given: Array,
    messages: Array,
    rows: Array,
    direction: int,
    beliefs: Array,
    logs: Array,
) -> None:
    """Run a tape for each of `rows`, in `direction`.

    `room` (2, cells) has the constant inputs, up to `start`. Then come the step's own tables from
    `given` (2, steps, any), and from `messages` (2 directions, 2, any, cells) those that go
    forwards from the row before, and backwards from its own. Fills in `beliefs` (steps, any), each
    in proportion, and `logs` (steps,).
    """
    cells, ends, terms = (at(room, 0), at(room, room.shape[1])), at(tape.ends, 0), at(tape.terms, 0)
    own, n = given.shape[2], messages.shape[3]
    for count in range(len(rows)):
        step = len(rows) - 1 - count if direction == BACKWARDS else count
        row, done = rows[step], start + own + 2 * n
        for half in range(2):
            for j in range(own):
                room[half, start + j] = given[half, step, j]
            for j in range(n):
                room[half, start + own + j] = messages[FORWARDS, half, row - 1, j]
                room[half, start + own + n + j] = messages[BACKWARDS, half, row, j]
        for stage in range(len(tape.stages)):
            first, stop, top = tape.stages[stage, 0], tape.stages[stage, 1], wide.LOWEST
            for j in range(done, stop):
                listed(cells, j, cells, cells, terms, ends[j], ends[j + 1])
            for j in range(first, stop):
                top = max(top, cells[1][j])
            for j in range(first, stop):
                cells[1][j] -= top
            done = stop
        for half in range(2):
            for j in range(len(tape.message)):
                messages[direction, half, row - direction, j] = room[half, tape.message[j]]
        for j in range(len(tape.beliefs)):
            beliefs[step, j] = share(cells, cells, tape.beliefs[j], ONE, 0.0)
        total = 0.0
        for j in range(len(tape.powers)):
            m, e = cells[0][tape.powers[j, 0]], cells[1][tape.powers[j, 0]]
            total += tape.powers[j, 1] * (math.log(m) + LOG2 * e) if m > 0 else -math.inf
        logs[step] = total


def _uses() -> list[ModuleType]:
    return [*primitives.compiled_twins(), arithmetic, wide]


run = Kernel(_run, _uses, _nrt=False)
