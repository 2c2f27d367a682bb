"""Fit a program within limits on memory and time, or refuse it."""

import dataclasses
import itertools
import math
import numbers
from dataclasses import dataclass

import numpy as np

from factorlab.errors import ModelError, TooLarge, format_bytes
from factorlab.planning.memory import available_bytes
from factorlab.planning.plan import Plan, Problem
from factorlab.planning.program import Goal, Program, Request

MAX_FLOPS = 1e12
MOST_AXES = 56
ALWAYS_FITS = 1 << 26  # bytes; not worth asking the operating system about
# What a slice costs besides its arithmetic, in multiply-adds.
SLICE_OVERHEAD, INSTRUCTION_OVERHEAD = 1e6, 5e3
ADVICE = (
    "Observe more variables, ask for fewer (VariableElimination leaves out what a query "
    "does not need), or raise memory_limit= or max_flops=. Quickscore is exact on two-layer "
    "noisy-OR networks. For an approximate answer, try BeliefPropagation or Gibbs, or on a "
    "Bayesian network with little evidence LikelihoodWeighting."
)


@dataclass(frozen=True)
class Limits:
    """Bytes of working memory (None for half of what is available), and multiply-adds."""

    memory_limit: float | None = None
    max_flops: float = MAX_FLOPS

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if (name, value) == ("memory_limit", None):
                continue
            if not isinstance(value, numbers.Real) or not float(value) > 0:
                raise ModelError(f"{name} must be a positive number, not {value!r}")

    def room(self, needed: float = math.inf) -> float:
        """Return the memory limit in bytes, or any figure that `needed` is safely below."""
        if self.memory_limit is not None:
            return self.memory_limit
        return ALWAYS_FITS if needed <= ALWAYS_FITS else available_bytes() / 2

    def fits(self, needed: float) -> bool:
        """Say whether `needed` bytes are within the limit."""
        return needed <= self.room(needed)

    def require(self, needed: float, what: str, advice: str = ADVICE) -> None:
        """Raise `TooLarge` if `what`, which takes `needed` bytes, does not fit."""
        if needed > (room := self.room(needed)):
            raise TooLarge(
                f"{what} needs {format_bytes(needed)}, and the memory limit is "
                f"{format_bytes(room)}. {advice}"
            )

    def require_result(self, problem: Problem, itemsize: int = 8) -> None:
        """Refuse a result that cannot fit, before any search for a plan."""
        what = f"a table over {len(problem.keep)} variables"
        cells = min(problem.cells(problem.keep), 10**300)
        self.require(itemsize * cells, what, "Ask for fewer variables at once.")
        require_axes(len(problem.keep))


def require_axes(count: int) -> None:
    """Refuse a table of more variables than NumPy has axes for, with a few to spare."""
    if count > MOST_AXES:
        raise TooLarge(f"a table can have {MOST_AXES} variables at most, and this one has {count}")


def fit(plan: Plan, request: Request, limits: Limits, itemsize: int = 8) -> Program:
    """Lower `plan` within `limits`: as it is, else checkpointed, else also sliced.

    Raises
    ------
    TooLarge
        If no slicing fits the memory, or the one that does takes too many multiply-adds.
    """
    program = Program(plan, request)
    whole = itemsize * program.peak_cells
    room = limits.room(whole)

    def check_time(plan: Plan) -> None:
        overhead = SLICE_OVERHEAD + INSTRUCTION_OVERHEAD * len(program.code)
        flops = plan.flops + (plan.slices - 1) * overhead
        if flops > limits.max_flops:
            raise TooLarge(
                f"this query needs {format_bytes(whole)}; within the memory limit of "
                f"{format_bytes(room)} it takes at least {flops:.2g} multiply-adds, and the limit "
                f"is {limits.max_flops:.2g}. {ADVICE}"
            )

    if program.layout.flops > limits.max_flops:
        check_time(plan)
    if whole > room and request.goal not in (Goal.TOTAL, Goal.TRACE):
        checkpointed = Program(dataclasses.replace(plan, checkpointed=True), request)
        program = min(program, checkpointed, key=lambda program: program.peak_cells)
    while (needed := itemsize * program.peak_cells) > room:
        if request.goal is not Goal.TRACE:
            limits.require(2 * itemsize * program.result_cells, "the result, with its copy,")
        plan = _slice(program.plan, max(room / needed, 1 / 64))
        if plan.sliced == program.plan.sliced:
            limits.require(needed, "even one slice of this query")
        check_time(plan)
        program = Program(plan, request)
    return program


def _slice(plan: Plan, shrink: float) -> Plan:
    """Slice the variables that most of the big tables hold, until those shrink by `shrink`."""
    tables = (*plan.leaves, *plan.scopes[len(plan.leaves) :])
    members = np.fromiter(itertools.chain.from_iterable(tables), np.int64)
    owner = np.repeat(np.arange(len(tables)), [len(scope) for scope in tables])
    sizes = np.array(plan.problem.sizes, float)
    cells = np.array([float(plan.problem.cells(scope)) for scope in tables])
    chosen: list[int] = []
    # The 2-norm of the sizes stands in for the peak, which is between their maximum and sum.
    target = shrink * np.linalg.norm(cells)
    while len(members) and np.linalg.norm(cells) > target:
        share = np.bincount(members, cells[owner] ** 2, len(sizes))
        chosen.append(int(np.argmax(share * (1 - sizes**-2) / np.log2(sizes + 1))))
        holds = members == chosen[-1]
        cells[owner[holds]] /= sizes[chosen[-1]]
        members, owner = members[~holds], owner[~holds]
    scopes = tuple(tuple(v for v in scope if v not in chosen) for scope in plan.scopes)
    return dataclasses.replace(plan, scopes=scopes, sliced=(*plan.sliced, *chosen))
