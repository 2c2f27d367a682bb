"""The up, down and traceback passes over a plan, lowered to one list of instructions.

An instruction is ``(operation, out, a, b)`` over numbered slots. Slot 0 holds the semiring's
one, the next slots hold the inputs, and every other slot is written exactly once.

- ``CONTRACT``: `out` is the product of `a` and `b`, summed over the variables that `out` lacks
  and repeated along those that only `out` has.
- ``TAKE``: `out` is the input `a` at the current states of the variables that `out` lacks.
- ``INDICATE``: `out`, over one variable, is one at its current state and zero elsewhere, or
  one everywhere if it is hidden.
- ``PICK``: choose states for the variables of `out` from the product of `a` and `b`, at the
  states picked before. No table is written.
"""

import enum
import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from factorlab.aliases import Array, Scope
from factorlab.collector import collector_paused
from factorlab.planning.layout import Layout, measure, place
from factorlab.planning.plan import Plan

CONTRACT, TAKE, INDICATE, PICK = range(4)
ONE = 0

Instruction = tuple[int, int, int, int]


class Goal(enum.Enum):
    """What a program computes besides its first output, the table over the kept variables."""

    TOTAL = "nothing more: the up pass alone"
    MARGINALS = "the marginal of each variable: the down pass"
    FAMILIES = "the marginal over the hidden variables of each input: the down pass"
    OUTSIDES = "the derivative of the total by each watched input: the down pass"
    PICKS = "a state for each variable: the traceback"
    TRACE = "the traceback, with the two operands of each pick as outputs"


@dataclass(frozen=True)
class Request:
    """What to ask of a plan.

    Attributes
    ----------
    goal : Goal
    indicated : Scope
        Variables that may be observed in one run and hidden in the next.
    weighted : Scope
        Variables with a vector of likelihoods each, which are inputs after the plan's own.
    varying : int
        How many of the plan's inputs, counted from the last, are given anew for each row.
    watched : int
        How many of the plan's inputs, from the last, have their marginal computed too for
        `Goal.MARGINALS`, or their outside for `Goal.OUTSIDES`.
    """

    goal: Goal = Goal.TOTAL
    indicated: Scope = ()
    weighted: Scope = ()
    varying: int = 0
    watched: int = 0


class Program:
    """The instructions that answer `request` on `plan`.

    Attributes
    ----------
    code : list of Instruction
    scopes : list of Scope
        The axes of each slot.
    inputs, constants : int
        How many inputs there are, and how many of them, from the first, never change.
    outputs : list of int
        The slots that hold the results.
    wanted : list of Scope
        The axes of each result once all slices are put together.
    """

    @collector_paused
    def __init__(self, plan: Plan, request: Request) -> None:
        problem = plan.problem
        self.plan, self.request = plan, request
        self.code: list[Instruction] = []
        self.scopes: list[Scope] = [(), *problem.inputs, *((v,) for v in request.weighted)]
        self.inputs = len(self.scopes) - 1
        self.constants = len(problem.inputs) - request.varying
        self._gone = problem.axisless.union(plan.sliced)

        root, leaves, probes = self._up()
        self.outputs, self.wanted = [root], [problem.keep]
        if request.goal is Goal.MARGINALS:
            m = len(problem.inputs)
            watched = [(leaves[i], problem.inputs[i]) for i in range(m - request.watched, m)]
            self._down([(probes.get(v, ONE), (v,)) for v in range(len(problem.sizes))] + watched)
            for v in sorted(problem.observed):  # point masses, so that every output has its size
                if problem.sizes[v] > 1:
                    self.outputs[1 + v] = self._emit(INDICATE, (v,))
        elif request.goal is Goal.FAMILIES:
            scopes = map(problem.hidden, self.scopes[1 : 1 + self.inputs])
            self._down(list(zip(leaves, scopes, strict=True)))
        elif request.goal is Goal.OUTSIDES:
            first, m = len(problem.inputs) - request.watched, len(problem.inputs)
            outside = self._down([], leaves[first:m])
            for slot in leaves[first:m]:
                self.outputs.append(self._emit(CONTRACT, ()) if slot == root else outside[slot])
            self.wanted += map(problem.hidden, problem.inputs[first:])
        elif request.goal is not Goal.TOTAL:
            self._traceback()

    def _emit(self, operation: int, scope: Scope, a: int = ONE, b: int = ONE) -> int:
        out = len(self.scopes)
        self.scopes.append(scope)
        self.code.append((operation, out, a, b))
        return out

    def _within(self, scope: Scope) -> Scope:
        """Drop the variables that have no axis within a slice."""
        gone = self._gone
        return scope if gone.isdisjoint(scope) else tuple([v for v in scope if v not in gone])

    def _input(self, index: int) -> int:
        slot = 1 + index
        scope = self._within(self.scopes[slot])
        if index < self.constants and scope is self.scopes[slot]:
            return slot
        return self._emit(TAKE, scope, slot)

    def _up(self) -> tuple[int, list[int], dict[int, int]]:
        """Emit the up pass; return the slots of the root, the inputs and each variable's probe.

        A probe is a small table that holds the variable, to read its marginal from.
        """
        plan, emit, scopes = self.plan, self._emit, self.scopes
        m = len(plan.problem.inputs)
        leaves = [ONE] * self.inputs
        likelihoods, scalars = self._likelihoods(leaves)
        residents = self._residents() if likelihoods or self.request.goal is Goal.MARGINALS else {}
        probes = dict(likelihoods)

        def observe(node: int, slot: int) -> int:
            for v in residents.get(node, ()):
                if v in likelihoods:
                    slot = emit(CONTRACT, plan.scopes[node], slot, likelihoods[v])
                else:
                    probes[v] = slot
            return slot

        def leaf(node: int) -> int:
            slot = leaves[node] = self._input(node)
            scope = plan.scopes[node]
            for v in scopes[slot] if len(scopes[slot]) > len(scope) else ():
                if v not in scope:
                    probes.setdefault(v, slot)
                    if v in likelihoods:
                        rest = tuple([u for u in scopes[slot] if u != v])
                        rest = scope if len(rest) == len(scope) else rest
                        slot = emit(CONTRACT, rest, slot, likelihoods[v])
            if len(scopes[slot]) > len(scope):
                slot = emit(CONTRACT, scope, slot)
            return observe(node, slot)

        joined: list[int] = []
        for node, (a, b) in enumerate(plan.steps, m):
            left = leaf(a) if a < m else joined[a - m]
            right = leaf(b) if b < m else joined[b - m]
            joined.append(observe(node, emit(CONTRACT, plan.scopes[node], left, right)))
        root = joined[-1] if joined else leaf(0) if m else ONE
        keep = self._within(plan.problem.keep)
        if root <= self.inputs or scopes[root] != keep:
            root = emit(CONTRACT, keep, root)
        for scalar in scalars:
            root = emit(CONTRACT, keep, root, scalar)
        return root, leaves, probes

    def _likelihoods(self, leaves: list[int]) -> tuple[dict[int, int], list[int]]:
        """Emit each variable's evidence as one vector, or as a scalar if it has no axis."""
        request = self.request
        vectors = {v: self._emit(INDICATE, (v,)) for v in self._within(request.indicated)}
        scalars = []
        for index, v in enumerate(request.weighted, len(self.plan.problem.inputs)):
            slot = leaves[index] = self._input(index)
            if v in self._gone:
                scalars.append(slot)
            else:
                vectors[v] = self._emit(CONTRACT, (v,), vectors[v], slot) if v in vectors else slot
        return vectors, scalars

    def _residents(self) -> dict[int, list[int]]:
        """Give each variable to the smallest node that holds it."""
        scopes = self.plan.scopes
        cells = list(map(self.plan.problem.cells, scopes))
        largest_first = sorted(range(len(scopes)), key=cells.__getitem__, reverse=True)
        residents: dict[int, list[int]] = {}
        homes = {v: node for node in largest_first for v in scopes[node]}
        for v, node in homes.items():
            residents.setdefault(node, []).append(v)
        return residents

    def _backwards(self) -> Iterator[tuple[int, int, int, int, int]]:
        """Yield the up pass's contractions, last first, as ``(out, a, b, table a, table b)``.

        A checkpointed plan is cut into stretches. Only the tables that pass between stretches
        are stored; the others are computed again, into new slots, just before they are needed.
        """
        stretches = [self.code[:]]
        if self.plan.checkpointed:
            cells = [self.plan.problem.cells(self.scopes[out]) for _, out, _, _ in self.code]
            room = math.isqrt(sum(cells) * max(cells))
            pairs = zip(itertools.accumulate(cells), self.code, strict=True)
            groups = itertools.groupby(pairs, lambda pair: pair[0] // room)
            stretches = [[instruction for _, instruction in group] for _, group in groups]
        for stretch in reversed(stretches):
            again: dict[int, int] = {}
            if stretch is not stretches[-1]:
                used = {slot for _, _, a, b in stretch for slot in (a, b)}
                for operation, out, a, b in stretch:
                    if out in used:
                        operands = again.get(a, a), again.get(b, b)
                        again[out] = self._emit(operation, self.scopes[out], *operands)
            for operation, out, a, b in reversed(stretch):
                if operation == CONTRACT:
                    yield out, a, b, again.get(a, a), again.get(b, b)

    def _down(self, targets: list[tuple[int, Scope]], bare: Iterable[int] = ()) -> dict[int, int]:
        """Emit the marginal of each (slot, scope): the slot's table times its outside.

        A child's outside is its parent's outside contracted with its sibling, so nothing is
        divided and any semiring will do. Returns the outsides, among them those of `bare` slots.
        """
        emit, scopes, root = self._emit, self.scopes, self.outputs[0]
        asked: dict[int, list[tuple[int, Scope]]] = {}
        for slot, scope in targets:
            if axes := self._within(scope):
                asked.setdefault(slot, []).append((len(self.outputs), axes))
            self.outputs.append(root)  # right as it is for a scope with no axis
            self.wanted.append(scope)
        needed = {*asked, *bare}
        for operation, out, a, b in self.code:
            if operation == CONTRACT and (a in needed or b in needed):
                needed.add(out)

        outside = {root: ONE}
        for out, a, b, table_a, table_b in self._backwards():
            for child, table, sibling in ((b, table_b, table_a), (a, table_a, table_b)):
                if child in needed:
                    outside[child] = emit(CONTRACT, scopes[child], outside[out], sibling)
                    for index, axes in asked.get(child, ()):
                        self.outputs[index] = emit(CONTRACT, axes, outside[child], table)
        return outside

    def _traceback(self) -> None:
        """Emit a pick for the variables that each contraction summed."""
        scopes = self.scopes
        for out, a, b, table_a, table_b in self._backwards():
            if summed := {*scopes[a], *scopes[b]}.difference(scopes[out]):
                self._emit(PICK, tuple(sorted(summed)), table_a, table_b)
                if self.request.goal is Goal.TRACE:
                    for table in (table_a, table_b):
                        self.outputs.append(self._emit(CONTRACT, scopes[table], table))
                        self.wanted.append(scopes[table])

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array, Array]:
        """The code (instructions, 4); each slot's start among the members; those; the sizes."""
        code = np.fromiter(itertools.chain.from_iterable(self.code), np.int64).reshape(-1, 4)
        starts = np.fromiter(itertools.accumulate(map(len, self.scopes), initial=0), np.int64)
        members = np.fromiter(itertools.chain.from_iterable(self.scopes), np.int64)
        return code, starts, members, np.array(self.plan.problem.sizes, np.int64)

    @cached_property
    def layout(self) -> Layout:
        """Where each slot lives in one reused buffer, and what running the program costs."""
        code, starts, members, sizes = self.arrays
        stored = code[:, 0] != PICK
        cells, largest, flops = measure(code, stored, code[:, 0] != TAKE, starts, members, sizes)
        outputs = np.array(self.outputs, np.int64)
        return Layout(cells, *place(code, stored, cells, outputs), largest, flops)

    @cached_property
    def result_cells(self) -> int:
        """Cells of the results, without the marginals, which are no larger than the model."""
        if self.request.goal is Goal.TRACE:
            return int(self.layout.cells[self.outputs].sum())
        return self.plan.problem.cells(self.plan.problem.keep)

    @property
    def peak_cells(self) -> int:
        """A bound on the cells in use at once: the buffer, rearranged operands, the results."""
        return int(self.layout.buffer + 3 * self.layout.largest) + 2 * self.result_cells
