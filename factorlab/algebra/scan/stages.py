"""Lower a program to the stages of a scan."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.contraction import constant_tables
from factorlab.algebra.factor import Factor, stored, wrap
from factorlab.algebra.lanes import LANES
from factorlab.algebra.primitives import aligned, packed
from factorlab.algebra.scan import kernel, wide
from factorlab.algebra.scan.forms import Stage, arrange
from factorlab.algebra.scan.kernel import GIVEN, MESSAGES, OWN
from factorlab.algebra.semirings import SumProduct, log
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import Array, Scope
from factorlab.planning.limits import Limits
from factorlab.planning.plan import Problem
from factorlab.planning.program import CONTRACT, INDICATE, ONE, Program, Request
from factorlab.planning.reuse import reused
from factorlab.planning.search import search

Variables = Sequence[Variable]
ADVICE = "Use BoyenKoller, FactoredFrontier or ParticleFilter, or raise memory_limit=."


class Stages:
    """One slice's contraction, ready to be repeated.

    Parameters
    ----------
    constants : sequence of Factor
    varying : sequence of scopes
        Tables that each step brings.
    message, keep : scope
        The message that a step reads, or None, and the one that it writes.
    observed, indicated : collection of str
        The variables that every step observes, and those that some do.
    maximise : bool
        Whether to work in max-plus.
    tracing : bool
        Whether a traceback will follow, which must see every hidden variable.

    Attributes
    ----------
    terms : int
        The multiply-adds of one step.
    """

    def __init__(
        self,
        constants: Sequence[Factor],
        varying: Sequence[Variables],
        message: Variables | None,
        keep: Variables,
        observed: Collection[str],
        indicated: Collection[str],
        maximise: bool,
        tracing: bool,
        limits: Limits,
        executor: str,
    ) -> None:
        self._maximise, self._executor, self._constants = maximise, executor, constants
        others = [*varying, *([] if message is None else [message])]
        passed = {v.name for v in (*keep, *(message or ()))}
        observed, indicated = set(observed) - passed, set(indicated) | passed.intersection(observed)
        scoped = {v.name for scope in (*(f.variables for f in constants), *others) for v in scope}
        if lone := tuple(v for v in keep if v.name not in scoped):
            ones = wrap(lone, np.ones([v.size for v in lone]))
            constants = [*constants, ones.to(constants[0].semiring) if constants else ones]
        if not tracing:
            constants, absorbed = _absorb_gaps(constants, others, indicated - passed)
            observed, indicated = observed | absorbed, indicated - absorbed
        # With the observed axes first, the cells that a step looks up lie side by side.
        constants = [
            f.transpose(sorted(f.names, key=lambda n: n not in observed)) for f in constants
        ]
        self._laid_out = constants
        scopes = [*(factor.variables for factor in constants), *others]
        self._variables = list(collect(v for scope in scopes for v in scope).values())
        number = {v.name: i for i, v in enumerate(self._variables)}
        problem = Problem(
            tuple(number),
            tuple(v.size for v in self._variables),
            tuple(tuple(number[v.name] for v in scope) for scope in scopes),
            tuple(number[v.name] for v in keep),
            frozenset(number[name] for name in observed if name in number),
        )
        request = Request(indicated=tuple(i for name, i in number.items() if name in indicated))
        program = reused(Program)(search(problem), request)
        self.terms = int(program.layout.flops)
        limits.require(
            64 * self.terms if self.terms > 1 << 12 else 0, "the plan of one slice", ADVICE
        )

        tables = constant_tables(constants, constants[0].semiring if constants else SumProduct)
        self._problem, self._tables = problem, [self._convert(tables.cells[:, 0], tables.in_logs)]
        self._size = len(tables.cells)
        self._slots = [[OWN, start, -1] for start in tables.starts[:-1].tolist()]
        self._strides = [self._layout(scope) for scope in program.scopes]
        self._moving: list[tuple[str, Any]] = []  # how each row of the offsets is found
        self._lower(program, len(constants), len(varying), message is not None)

    def _convert(self, cells: Array, in_logs: bool) -> Array:
        if self._maximise:
            return np.array([cells if in_logs else log(cells)] * 2)
        if in_logs:
            return wide.from_logs(cells[None], np.empty((2, 1, len(cells))))[:, 0]
        return wide.from_weights(cells)

    def _layout(self, scope: Scope) -> dict[int, int]:
        return {v: self._problem.cells(scope[i + 1 :]) for i, v in enumerate(scope)}

    def _own(self, table: Array) -> int:
        self._tables.append(table)
        self._size += table.shape[1]
        return int(self._size - table.shape[1])

    def _move(self, how: str, what: Any) -> int:
        self._moving.append((how, what))
        return len(self._moving) - 1

    def _lower(self, program: Program, constants: int, varying: int, reads: bool) -> None:
        slots, strides, scopes, problem = self._slots, self._strides, program.scopes, self._problem
        place = 0
        for scope in problem.inputs[constants : constants + varying]:
            slots.append([GIVEN, place, self._move("given", {})])
            place += problem.cells(scope)
        message = len(slots) if reads else 0
        if reads:
            slots.append([MESSAGES, 0, self._move("read", None)])

        code, root = list(program.code), program.outputs[0]
        if code[-1][0] != CONTRACT:  # the result must be written somewhere
            code.append((CONTRACT, len(scopes), root, ONE))
            scopes, root = [*scopes, scopes[root]], len(scopes)
            strides.append(self._layout(scopes[root]))
        contractions = []
        for operation, out, a, b in code:
            if operation == INDICATE:  # a window that slides over a lone one, and then all ones
                k = problem.sizes[scopes[out][0]]
                strip = np.concatenate([np.arange(2 * k - 1) == k - 1, np.ones(k)])
                slots.append(
                    [
                        OWN,
                        self._own(self._convert(strip, False)),
                        self._move("window", scopes[out][0]),
                    ]
                )
            elif operation == CONTRACT:
                room = 0 if out == root else self._own(np.zeros((2, problem.cells(scopes[out]))))
                slots.append(
                    [MESSAGES, 0, self._move("write", None)] if out == root else [OWN, room, -1]
                )
                contractions.append((out, a, b))
            else:  # nothing is copied: the observed states move the table's start
                fixed = {v: s for v, s in strides[a].items() if v in problem.observed}
                strides[out] = {v: strides[a][v] for v in scopes[out]}
                where, start, row = slots[a]
                if where == GIVEN:
                    self._moving[row] = "given", fixed
                message = out if a == message else message
                slots.append(
                    [where, start, self._move("states", fixed) if fixed and where == OWN else row]
                )
        self._own_cells = np.concatenate(self._tables, axis=1)
        self._assemble(contractions, scopes, message)

    def _assemble(
        self, contractions: list[tuple[int, int, int]], scopes: list[Scope], message: int
    ) -> None:
        """Order the stages, the constant ones first, and pack them with their terms."""
        slots, computed = self._slots, {out for out, _, _ in contractions}
        fixed = {
            s for s, (where, _, row) in enumerate(slots) if where == OWN and row < 0
        } - computed
        constant = set(fixed)
        for out, a, b in contractions[:-1]:
            constant |= {out} if {a, b} <= constant else set()
        contractions.sort(key=lambda stage: stage[0] not in constant)
        needed: set[int] = set()  # by a traceback: the operands of sums, and theirs
        for out, a, b in reversed(contractions):
            if out in needed or {*scopes[a], *scopes[b]} - {*scopes[out]}:
                needed |= {a, b}

        lists: list[Array] = []
        stages, matrices, self._cells = [], [np.empty(0)], []
        for out, *operands in contractions:
            a, b = sorted(operands, key=fixed.__contains__)
            stage = self._stage(scopes, out, a, b, fixed)
            start, cells = sum(map(len, matrices)), len(stage.ends) - 1
            stages.append([stage.kind, out, a, b, cells, 0, 0, 0, start, stage.size, out in needed])
            lists += stage.ends, stage.terms, stage.band
            matrices += stage.matrix, np.zeros(-len(stage.matrix) % LANES)
            self._cells.append((start, slots[b][1] + stage.sources))
        root = contractions[-1][0]
        leaves = {s for stage in contractions for s in stage[1:]} - computed
        self._sources = {
            v: s
            for s in sorted(leaves)
            for v in scopes[s]
            if v not in scopes[root] and v not in scopes[message]
        }
        self._reported = sorted(set(self._sources.values()))
        head = len(stages), len(constant & computed), message
        self._program = packed(head, stages, slots, self._reported, np.zeros(len(slots)), *lists)
        table = self._program[self._program[1] : self._program[2]].reshape(-1, kernel.STAGE)
        table[:, kernel.ENDS : kernel.BAND + 1] = self._program[5 : 5 + len(lists)].reshape(-1, 3)
        count = sum(map(len, matrices))
        self._matrices, self.stages = (
            np.concatenate(matrices, out=aligned(count)[:count]),
            len(stages),
        )
        self._scratch = int((2 * table[:, kernel.CELLS] + table[:, kernel.SIZE]).max()) + 3 * LANES

    def _stage(self, scopes: list[Scope], out: int, a: int, b: int, fixed: set[int]) -> Stage:
        summed = [v for v in dict.fromkeys(scopes[a] + scopes[b]) if v not in scopes[out]]
        cells, tables = [], []
        for slot in (a, b):
            places = np.zeros(1, np.int64)
            for v in (*scopes[out], *summed):
                steps = np.arange(self._problem.sizes[v]) * self._strides[slot].get(v, 0)
                places = (places[:, None] + steps).ravel()
            cells.append(places.reshape(self._problem.cells(scopes[out]), -1))
            tables.append(
                self._own_cells[:, self._slots[slot][1] + cells[-1]] if slot in fixed else None
            )
        return arrange(cells, tables, self._maximise)


def _absorb_gaps(
    constants: Sequence[Factor], others: Sequence[Variables], indicated: set[str]
) -> tuple[list[Factor], set[str]]:
    """Give each partly observed leaf one more state, for missing, whose cells are the sums.

    It is then observed at every step, and a gap costs no more than a look-up.
    """
    holders = Counter(
        v.name for scope in (*(f.variables for f in constants), *others) for v in scope
    )
    factors, absorbed = list(constants), set()
    for i, factor in enumerate(constants):
        leaf = factor.variables[-1] if factor.variables else None
        if (
            leaf is not None
            and leaf.name in indicated
            and holders[leaf.name] == 1
            and not stored(factor)[1]
        ):
            table = np.concatenate([factor.values, factor.semiring.sum(factor.values, -1)], -1)
            factors[i] = wrap(
                (*factor.variables[:-1], Variable(leaf.name, leaf.size + 1)), table, factor.semiring
            )
            absorbed.add(leaf.name)
    return factors, absorbed
