"""Expected utility as a sum of products, so that ordinary programs compute it.

A cell of the expectation semiring is a pair ``(p, p u)``. Here the pair is one more axis, on
each table of the plan that has a utility beneath it. Where two such tables meet, a constant
table `PRODUCT` multiplies their pairs. The plan keeps its shape, and the compiled executor, its
scaling and its fallback to logs all apply. Logs need weights that are not negative, so gains and
losses run as separate rows.

Expected utility is linear in each policy. So a policy's outside, from the down pass, holds what
each action adds in each situation.
"""

import enum
import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np

from factorlab.algebra.contraction import constant_tables
from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.solver import ExecutorName, Solver
from factorlab.algebra.tables import Operands, Results, Scaling, Tables
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array, Scope
from factorlab.errors import RangeError
from factorlab.planning.limits import Limits, fit
from factorlab.planning.plan import Plan, Problem
from factorlab.planning.program import Goal, Program, Request
from factorlab.planning.search import search

PRODUCT = np.array([[[1.0, 0], [0, 1]], [[0, 1], [0, 0]]])  # (p, a) (q, b) = (p q, p b + a q)
_AXES = tuple(Variable(name, 1) for name in "abc")  # only mark that a table has no batch axis
SECOND_PROGRAM = 1e6  # multiply-adds from which a program without the down pass pays
CELL_WORK, INSTRUCTION_WORK = 30, 5  # besides the arithmetic of a row, in multiply-adds
WORKING_COPIES = 16  # of the policies, in an update
NOTHING = -1e300  # the exponent of a zero
EVEN = 1e6  # utilities are even if their whole range is within this factor of the smallest


class Part(enum.IntEnum):
    """What a row weighs with the probabilities."""

    CHANCE = 0  # nothing: the probability itself
    GAIN = 1  # how far each utility is above its centre, the value in its range nearest to zero
    LOSS = 2  # how far below
    EXCESS = 3  # half of how far above its lowest value, which cannot overflow


ALL_PARTS = (Part.GAIN, Part.LOSS, Part.CHANCE)


class Worth:
    """The program that weighs strategies. Policies lie end to end in an array (cells, rows).

    Parameters
    ----------
    tables, utilities : list of Factor
        The chance variables' tables and the utilities, both without observed axes.
    families : list of tuple of Variable
        The axes of each policy, of which the last is its decision.

    Attributes
    ----------
    starts, counts, actions : list of int
        Where each policy starts, and where the last ends; its cells; its decision's states.
    row_work : float
        What one row of a down pass costs, in multiply-adds.
    centre : float
        The sum of the utilities' centres.
    even : bool
        Whether `Part.EXCESS` alone has the digits to tell actions apart.
    """

    def __init__(
        self,
        tables: list[Factor],
        utilities: list[Factor],
        families: Sequence[tuple[Variable, ...]],
        limits: Limits,
        executor: ExecutorName,
    ) -> None:
        self.counts = [math.prod([v.size for v in family]) for family in families]
        self.starts = list(itertools.accumulate(self.counts, initial=0))
        self._limits = limits
        self.require(1)
        self.actions = [family[-1].size for family in families]
        self._starts = np.array(self.starts)

        terms = utilities or [Factor([], 0.0)]
        scopes = [*(factor.variables for factor in (*tables, *terms)), *families]
        variables = {v.name: v for scope in scopes for v in scope}
        number = dict(zip(variables, itertools.count()))
        inputs = tuple([tuple([number[v.name] for v in scope]) for scope in scopes])
        problem = Problem(tuple(number), tuple([v.size for v in variables.values()]), inputs)
        self._program = functools.partial(_program, problem, len(tables), len(terms), limits)
        self._constants = constant_tables(tables + self._paired(terms), SumProduct)
        self._switches = slice(len(number), len(number) + len(utilities))
        self._executor, self._solvers = executor, dict[Goal, Solver]()
        program = self._solver(Goal.OUTSIDES).program
        overhead = CELL_WORK * self.starts[-1] + INSTRUCTION_WORK * len(program.code)
        self.row_work = program.layout.flops + overhead

    def _paired(self, utilities: list[Factor]) -> list[Factor]:
        """Return each utility as a table (P..., part, pair), and a `PRODUCT` for each but one."""
        arrays = [utility.values for utility in utilities]
        values, counts = np.concatenate(arrays, axis=None), [array.size for array in arrays]
        starts = list(itertools.accumulate(counts, initial=0))
        lows, highs = (f.reduceat(values, starts[:-1]) for f in (np.minimum, np.maximum))
        centres = np.minimum(np.maximum(lows, 0.0), highs)
        centred = values - centres.repeat(counts)
        try:
            self.centre = math.fsum(centres.tolist())
        except OverflowError:
            raise RangeError("the utilities add up beyond float64: scale them down") from None
        smallest = np.abs(centred[centred != 0]).min(initial=math.inf)
        self.even = bool((highs / EVEN - lows / EVEN).sum() <= smallest)

        pairs = np.ones((len(values), len(Part), 2))
        pairs[:, Part.CHANCE, 1] = 0.0
        pairs[:, Part.GAIN, 1] = np.maximum(centred, 0.0)
        pairs[:, Part.LOSS, 1] = np.maximum(-centred, 0.0)
        pairs[:, Part.EXCESS, 1] = values / 2 - (lows / 2).repeat(counts)
        tables = [wrap(_AXES, pairs[start:stop]) for start, stop in itertools.pairwise(starts)]
        return tables + [wrap(_AXES, PRODUCT)] * (len(tables) - 1)

    def _solver(self, goal: Goal) -> Solver:
        if goal not in self._solvers:
            self._solvers[goal] = Solver(
                self._program(goal), self._constants, SumProduct, self._executor
            )
        return self._solvers[goal]

    def require(self, strategies: int) -> None:
        """Refuse to work on more strategies at once than there is memory for."""
        needed = 8 * WORKING_COPIES * min(strategies * self.starts[-1], 10**300)
        advice = "Let the decisions know less, or use fewer restarts."
        self._limits.require(needed, "working on the policies", advice)

    def uniform(self) -> Array:
        """Return the policies (cells, 1) that take every action equally often."""
        return np.repeat(np.reciprocal(self.actions, dtype=float), self.counts)[:, None]

    def run(
        self,
        policies: Array,
        parts: Sequence[Part],
        counted: Array | None = None,
        outsides: bool = True,
    ) -> Results:
        """Return the total and each policy's outside, in a row for each part and strategy.

        `counted` (utilities,) says which utilities take part; by default all do. Without
        `outsides`, only the total is sure to be there.
        """
        rows = np.array(parts, STATE).repeat(policies.shape[1])
        short = not outsides and self.row_work * len(rows) > SECOND_PROGRAM
        solver = self._solver(Goal.TOTAL if short else Goal.OUTSIDES)
        plan = solver.program.plan
        states = np.zeros((len(plan.problem.sizes), len(rows)), STATE)
        for v in plan.sliced:
            states[v] = -1
        states[self._switches] = rows if counted is None else counted[:, None] * rows
        states[-1] = rows > 0
        cells = np.concatenate([policies] * len(parts), 1)
        return solver.run(states, _Policies(cells, self._starts, False) if len(cells) else None)

    def expected_utility(self, policies: Array) -> float:
        """Return that of one strategy (cells, 1), or NaN if the evidence is then impossible."""
        results = self.run(policies, ALL_PARTS, outsides=False)
        gain, loss, chance = in_proportion(results, 0, 1, 3).ravel().tolist()
        return self.centre + float(gain - loss) / float(chance) if chance else math.nan


def in_proportion(results: Results, output: int, groups: int, parts: int) -> Array:
    """Return an output as (groups, parts, cells of a group, rows), where rows come part by part.

    Each group and row has a scale of its own, a power of two, that all its parts share: the true
    ones may lie far beyond float64.
    """
    cells = results.cells[results.starts[output] : results.starts[output + 1]]
    cells = cells.reshape(groups, len(cells) // groups, parts, -1).swapaxes(1, 2)
    shifts = results.shifts[output].reshape(parts, 1, -1)
    if results.scaling is not Scaling.POWERS:
        logs = cells + (shifts - shifts.max(0))
        with np.errstate(under="ignore"):
            return np.asarray(np.exp(logs - logs.max((1, 2), keepdims=True, initial=NOTHING)))
    if parts == 1:
        return cells
    fractions, powers = np.frexp(cells)
    powers = np.where(fractions > 0, powers + shifts, NOTHING)
    with np.errstate(under="ignore"):
        return np.asarray(fractions * np.exp2(powers - powers.max((1, 2), keepdims=True)))


class _Policies(Tables):
    """Probabilities, which need no scaling."""

    def operands(self, semiring: Semiring, scaling: Scaling) -> Operands:
        if scaling is not Scaling.POWERS:
            return super().operands(semiring, scaling)
        shifts = np.zeros((len(self.starts) - 1, self.cells.shape[1]))
        return Operands(self.cells, shifts, shifts + (self.cells + (self.cells == 0)).min())


@functools.lru_cache(maxsize=8)
def _program(problem: Problem, tables: int, utilities: int, limits: Limits, goal: Goal) -> Program:
    """Remember the latest programs, as a diagram is often solved again with other numbers."""
    policies = len(problem.inputs) - tables - utilities
    if goal is Goal.OUTSIDES:
        plan = _with_pairs(search(problem), tables, utilities)
    else:
        plan = _program(problem, tables, utilities, limits, Goal.OUTSIDES).plan
    return fit(plan, Request(goal, varying=policies, watched=policies), limits)


def _with_pairs(plan: Plan, first: int, count: int) -> Plan:
    """Carry pairs up from the `count` inputs from `first` on, which are the utilities.

    New variables follow the old: for each utility an observed switch among its parts, and then the
    pairs. The last pair is observed too, and selects the probability or the weighted utility.
    The `PRODUCT` tables are new inputs after the utilities.
    """
    problem = plan.problem
    n, m, stop = len(problem.sizes), len(problem.inputs), first + count
    last = n + 3 * count - 2

    def axes(pair: int) -> Scope:
        return () if pair in (-1, last) else (pair,)

    pairs = [-1] * m  # of each old node
    pairs[first:stop] = range(n + count, n + 2 * count)
    inputs = [(*problem.inputs[first + u], n + u, n + count + u) for u in range(count)]
    leaves = [plan.scopes[node] + axes(pairs[node]) for node in range(first, stop)]
    moved = [*range(stop), *range(stop + count - 1, m + count - 1)]  # each old node's new number
    steps: list[tuple[int, int]] = []
    scopes: list[Scope] = []
    for (a, b), scope in zip(plan.steps, plan.scopes[m:], strict=True):
        pair, left, right = max(pairs[a], pairs[b]), moved[a], moved[b]
        if pairs[a] >= 0 and pairs[b] >= 0:
            small, large = (a, b) if len(plan.scopes[a]) <= len(plan.scopes[b]) else (b, a)
            pair = n + count + len(inputs)
            steps.append((moved[small], first + len(inputs)))
            inputs.append((pairs[small], pairs[large], pair))
            leaves.append((pairs[small], pairs[large], *axes(pair)))
            scopes.append((pairs[large], *axes(pair), *plan.scopes[small]))
            left, right = m + count - 2 + len(steps), moved[large]
        steps.append((left, right))
        scopes.append(axes(pair) + scope)
        pairs.append(pair)
        moved.append(m + count - 2 + len(steps))
    paired = Problem(
        problem.names + ("utility",) * (3 * count - 1),
        problem.sizes + (len(Part),) * count + (2,) * (2 * count - 1),
        (*problem.inputs[:first], *inputs, *problem.inputs[stop:]),
        observed=frozenset([*range(n, n + count), last]),
    )
    return Plan(
        paired, tuple(steps), (*plan.scopes[:first], *leaves, *plan.scopes[stop:m], *scopes)
    )
