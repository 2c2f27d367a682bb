"""Choose, cache and run the programs that answer queries on a model.

The program for a query depends on the model and on which variables are observed, never on what
was asked before. So ties and seeded draws come out the same from a new engine and a used one.
"""

import copy
import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.semirings import MaxPlus, SumProduct
from factorlab.algebra.solver import ExecutorName, Solver, check_executor
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array, Scope
from factorlab.errors import TooLarge
from factorlab.models.cache import remembered
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits, fit
from factorlab.planning.plan import Plan, Problem, components
from factorlab.planning.program import Goal, Request
from factorlab.planning.reuse import reused
from factorlab.planning.search import Optimize, elimination_order, search

PLANNING_FLOPS = 2e4  # multiply-adds that take as long as planning does, for each factor
NOTHING: frozenset[int] = frozenset()


class Shape(NamedTuple):
    """What a plan depends on."""

    dropped: frozenset[int] = NOTHING  # observed variables that have no axis
    keep: Scope = ()
    factors: Scope | None = None  # all of them, if None


class Queries:
    """The programs of one model. Its methods may be called from several threads."""

    def __init__(
        self,
        model: Snapshot,
        limits: Limits = Limits(),  # noqa: B008 - it is immutable
        optimize: Optimize = "auto",
        executor: ExecutorName = "auto",
    ) -> None:
        check_executor(executor)
        look_up(elimination_order(optimize), model.number)
        optimize = copy.copy(optimize) if isinstance(optimize, list) else optimize
        self.model, self.limits, self.optimize, self.executor = model, limits, optimize, executor
        self.cache: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.limits, self.optimize, self.executor)

    def solver(self, cases: Cases, goal: Goal, maximise: bool = False) -> Solver:
        """Return the solver of `goal` over the whole model, for cases like these.

        One program serves all evidence, through a vector of zeros and ones for each variable.
        Observed axes are dropped instead where that saves more than a plan of its own costs.
        """
        dropped = cases.observed
        if cases.states.shape[1] == 1:
            dropped = dropped & self.model.inner
            if dropped and self._rough_flops(Shape()) < PLANNING_FLOPS * len(
                self.model.problem.inputs
            ):
                dropped = NOTHING
        return self._solver(Shape(dropped), goal, None, cases.weighted, maximise)

    def marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Return the log evidence (rows,), and all marginals (cells, rows) at `Snapshot.starts`."""
        if cases.states.shape[1] == 1:
            return _run(self.solver(cases, Goal.MARGINALS), cases)
        solver = functools.partial(self.solver, goal=Goal.MARGINALS)
        return self._batch(cases, Shape(cases.observed), int(self.model.starts[-1]), solver)

    def joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Return a log total (rows,), and the posterior over `keep` (cells, rows).

        Factors that cannot change the posterior are left out, so the total is the log evidence
        only if `keep` is empty. It is -inf exactly where the evidence is impossible.
        """

        def shape(part: Cases) -> Shape:
            dropped = part.observed.difference(keep)
            needed = part.observed.union(part.partly, part.weighted)
            return Shape(dropped, keep, self._relevant(dropped, needed, keep, part.weighted))

        def solver(part: Cases) -> Solver:
            indicated = part.partly | part.observed.intersection(keep)
            return self._solver(shape(part), Goal.TOTAL, indicated, part.weighted, False)

        self.limits.require_result(self._problem(Shape(keep=keep)))
        if cases.states.shape[1] == 1:
            return _run(solver(cases), cases)
        return self._batch(cases, shape(cases), self.model.problem.cells(keep), solver)

    def families(self, cases: Cases) -> tuple[Array, Array]:
        """Return the log evidence (rows,), and the posterior (cells, rows) of each input.

        The inputs are the factors and then the likelihoods, after one cell for the total. Each
        lacks the axes that every row observes.
        """
        shape = Shape(cases.observed)
        solver = self._solver(shape, Goal.FAMILIES, cases.partly, cases.weighted, False)
        return _run(solver, cases)

    def patterns(self, cases: Cases) -> list[Array] | None:
        """Group rows by which variables they observe, if a plan for each group is cheaper."""
        return self._groups(cases, Shape(cases.observed))

    @remembered
    def _relevant(
        self, dropped: frozenset[int], needed: frozenset[int], keep: Scope, weighted: Scope
    ) -> Scope:
        model = self.model
        factors = model.unbarren(needed.union(keep))
        if not keep or model.varying:
            return factors + tuple(range(len(model.factors), len(model.problem.inputs)))
        # A part that the evidence cuts off only scales the answer, unless it can be zero.
        scopes, asked = [model.problem.inputs[index] for index in factors], {*keep, *weighted}
        relevant: list[int] = []
        for group in components(scopes, dropped):
            if any(not asked.isdisjoint(scopes[i]) or model.has_zero(factors[i]) for i in group):
                relevant += [factors[i] for i in group]
        return tuple(sorted(relevant))

    def _problem(self, shape: Shape) -> Problem:
        whole = self.model.problem
        inputs = (
            whole.inputs
            if shape.factors is None
            else tuple([whole.inputs[i] for i in shape.factors])
        )
        return dataclasses.replace(whole, inputs=inputs, keep=shape.keep, observed=shape.dropped)

    @remembered
    def _plan(self, shape: Shape) -> Plan:
        problem, optimize = self._problem(shape), self.optimize
        is_path = isinstance(optimize, list | tuple) and not elimination_order(optimize)
        if is_path and (self.model.varying or problem.inputs != self.model.problem.inputs):
            optimize = "auto"  # a path counts the model's own factors, all of them
        return search(problem, optimize)

    @remembered
    def _rough_flops(self, shape: Shape) -> float:
        try:
            return search(self._problem(shape), effort=0).flops
        except TooLarge:
            return math.inf

    @remembered
    def _solver(
        self,
        shape: Shape,
        goal: Goal,
        indicated: frozenset[int] | None,
        weighted: Scope,
        maximise: bool,
    ) -> Solver:
        model, plan = self.model, self._plan(shape)
        everything = range(len(model.variables))
        indicators = tuple(everything if indicated is None else sorted(indicated))
        request = Request(goal, indicators, weighted, len(model.varying), model.watched)
        tables = model.tables
        if shape.factors is not None and len(shape.factors) < len(model.problem.inputs):
            tables = model.pack([model.factors[i] for i in shape.factors if i < len(model.factors)])
        semiring = MaxPlus if maximise else SumProduct
        return Solver(reused(fit)(plan, request, self.limits), tables, semiring, self.executor)

    def _batch(
        self, cases: Cases, shape: Shape, cells: int, solver: Callable[[Cases], Solver]
    ) -> tuple[Array, Array]:
        """Run many rows, whose shared plan would have `shape`, for `cells` results each."""
        rows = cases.states.shape[1]
        Limits().require(8 * rows * cells, f"the result for {rows:,} rows", "Use smaller batches.")
        groups = self._groups(cases, shape) if rows else []
        if groups is None:
            totals, results = _run(solver(cases), cases)
        else:
            totals, results = np.empty(rows), np.empty((cells, rows))
            for members in groups:
                part = cases.rows(members)
                totals[members], results[:, members] = _run(solver(part), part)
        results[:, np.flatnonzero(totals == -np.inf)] = np.nan
        return totals, results

    def _groups(self, cases: Cases, shape: Shape) -> list[Array] | None:
        """Group rows by which variables they observe, if a plan for each group is cheaper."""
        differing = sorted(cases.partly & self.model.inner)
        flops = self._rough_flops(shape) if differing else 0.0
        planning = 2 * PLANNING_FLOPS * len(self.model.problem.inputs)
        if 100 * flops < planning or self.model.watched:
            return None
        patterns: dict[bytes, list[int]] = {}
        for row, bits in enumerate(np.packbits(cases.states[differing].T >= 0, axis=1)):
            patterns.setdefault(bits.tobytes(), []).append(row)
            if len(patterns) * planning >= flops * cases.states.shape[1]:
                return None
        return list(map(np.array, patterns.values()))


def _run(solver: Solver, cases: Cases) -> tuple[Array, Array]:
    return solver.run(cases.states, cases.likelihoods).normalize()
