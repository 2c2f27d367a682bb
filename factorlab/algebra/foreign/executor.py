"""Run programs on JAX or PyTorch arrays. Every table has a first axis of rows, or of length one."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.array_executor import as_matrices, take
from factorlab.algebra.foreign.cells import Cells, Wide, widened
from factorlab.algebra.foreign.plain import Plain
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.variable import Variable, collect, look_up
from factorlab.aliases import Scope
from factorlab.planning.limits import Limits, fit
from factorlab.planning.plan import Problem
from factorlab.planning.program import CONTRACT, Goal, Program, Request
from factorlab.planning.search import Optimize, elimination_order, search

Variables = tuple[Variable, ...]
Interpreter = Callable[[Program, Sequence[Cells], Mapping[int, Any]], list[Cells]]

# In multiply-adds: the least that pays for a pass on plain floats, and a step's cost in Python.
PLAIN_WORK, STEP_WORK = 1_000_000, 200_000


class Term(NamedTuple):
    """A table over some variables."""

    variables: Variables
    cells: Any

    def given(self, states: Mapping[str, Any]) -> "Term":
        """Drop the axes of the variables that have `states`, each of shape (rows,)."""
        axes = tuple(range(len(self.variables)))
        fixed = {i: states[v.name] for i, v in enumerate(self.variables) if v.name in states}
        free = tuple(i for i in axes if i not in fixed)
        return Term(tuple(self.variables[i] for i in free), take(self.cells, axes, free, fixed))


def prepare(
    terms: Sequence[Term], keep: Variables, goal: Goal, limits: Limits, optimize: Optimize = "auto"
) -> Program:
    """Plan the contraction of one or more terms like these."""
    variables = collect([*(v for term in terms for v in term.variables), *keep])
    number = {name: v for v, name in enumerate(variables)}
    look_up(elimination_order(optimize), number)
    *inputs, kept = [tuple([number[v.name] for v in s]) for s in [*(t[0] for t in terms), keep]]
    problem = Problem(tuple(number), tuple(v.size for v in variables.values()), tuple(inputs), kept)
    itemsize = terms[0].cells.itemsize * max(1, *(len(term.cells) for term in terms))
    limits.require_result(problem, itemsize)
    plan = (_search if isinstance(optimize, str) else search)(problem, optimize)
    return fit(plan, Request(goal), limits, itemsize)


_search = functools.lru_cache(maxsize=32)(search)  # a training loop asks for the same each time


def solve(
    terms: Sequence[Term], keep: Variables, goal: Goal, limits: Limits, optimize: Optimize = "auto"
) -> list[Term]:
    """Contract terms, and return the outputs of `goal`, each with all rows.

    If the first is of wide floats, the others may also be plain weights or their logs.
    """
    program = prepare(terms, keep, goal, limits, optimize)
    variables = list(collect([*(v for term in terms for v in term.variables), *keep]).values())
    inputs = [term.cells for term in terms]
    scopes = [tuple(variables[v] for v in scope) for scope in program.wanted]
    if not all(map(len, inputs)):
        outputs = [inputs[0].indicator(np.zeros((0, *(v.size for v in s)), bool)) for s in scopes]
    elif not isinstance(inputs[0], Wide):
        outputs = run(program, inputs)
    elif inputs[0].semiring == SumProduct and _suits_plain_floats(program, inputs):
        outputs = run(program, inputs, _plain_first)
    else:
        outputs = run(program, list(map(widened, inputs)))
    return list(map(Term, scopes, outputs))


def _suits_plain_floats(program: Program, inputs: Sequence[Cells]) -> bool:
    """Say whether they save more than it costs to convert the inputs and results."""
    work = max(map(len, inputs)) * (program.layout.flops - 4 * program.result_cells)
    work -= 4 * sum(table.size for table in inputs)
    if not inputs[0].library.has_loops:
        work += STEP_WORK * len(program.code)
    return bool(work > PLAIN_WORK)


def run(
    program: Program, inputs: Sequence[Cells], interpret: Interpreter | None = None
) -> list[Cells]:
    """Return a program's outputs, over all slices, with the axes that are `wanted`."""
    plan, like, sizes = program.plan, inputs[0], program.plan.problem.sizes
    rows = max(map(len, inputs))
    shapes = [(rows, *(sizes[v] for v in scope)) for scope in program.wanted]

    def one_slice(states: Mapping[int, Any]) -> list[Cells]:
        outputs = []
        results = (interpret or _as_given)(program, inputs, states)
        for cells, scope, shape in zip(results, program.wanted, shapes, strict=True):
            placed = cells.reshape(len(cells), *(1 if v in states else sizes[v] for v in scope))
            for v in states.keys() & scope:
                options = np.arange(sizes[v]).reshape(1, *(-1 if u == v else 1 for u in scope))
                placed *= like.indicator(like.library.convert(options, states[v]) == states[v])
            outputs.append(placed.broadcast(*shape))
        return outputs

    def add_slice(totals: list[Cells], states: list[Cells]) -> list[Cells]:
        parts = one_slice({v: x.parts[0] for v, x in zip(plan.sliced, states, strict=True)})
        return [total + part for total, part in zip(totals, parts, strict=True)]

    if not plan.sliced:
        return one_slice({})
    choices = np.indices([sizes[v] for v in plan.sliced]).reshape(len(plan.sliced), -1, 1)
    columns = [Cells(like.semiring, like.library.convert(x, like.parts[0])) for x in choices]
    zeros = [like.indicator(False).broadcast(*shape) for shape in shapes]
    return like.library.fold(like.library.forgetful(add_slice), zeros, columns)  # type: ignore[no-any-return]


def _as_given(program: Program, inputs: Sequence[Cells], states: Mapping[int, Any]) -> list[Cells]:
    contract = inputs[0].library.compiled(_contract, 2, 3, 4, 5)
    return _interpret(program, [inputs[0].indicator([True]), *inputs], states, take, contract)


def _plain_first(program: Program, inputs: Sequence[Cells], states: Mapping[int, Any]) -> Any:
    """Run on plain floats, and again on wide ones if an underflow could have mattered."""
    plain = Plain(inputs)
    tables = plain.enter([inputs[0].indicator([True]), *inputs])
    right, quick = plain.leave(_interpret(program, tables, states, plain.take, plain.contract))
    return plain.library.either(
        right, quick, lambda: _as_given(program, list(map(widened, inputs)), states)
    )


def _interpret(
    program: Program,
    tables: Sequence[Any],
    states: Mapping[int, Any],
    take: Callable[..., Any],
    contract: Callable[..., Any],
) -> list[Any]:
    scopes, problem, slots = program.scopes, program.plan.problem, dict(enumerate(tables))
    states = {v: np.zeros(1, int) for v in problem.axisless} | dict(states)
    last_use = program.layout.last_use.tolist()
    for i, (operation, out, a, b) in enumerate(program.code):
        if operation != CONTRACT:
            slots[out] = take(slots[a], scopes[a], scopes[out], states)
        elif not (a and b) and scopes[a or b] == scopes[out]:  # a product with one
            slots[out] = slots[a or b]
        else:  # numbered afresh, so that steps of one shape are compiled once
            local = {v: n for n, v in enumerate(dict.fromkeys(scopes[a] + scopes[b] + scopes[out]))}
            axes = [tuple([local[v] for v in scopes[slot]]) for slot in (a, b, out)]
            sizes = tuple([problem.sizes[v] for v in local])
            slots[out] = contract(slots[a], slots[b], *axes, sizes)
        for slot in {a, b}:
            if slot > program.inputs and last_use[slot] == i:
                del slots[slot]
    return [slots[slot] for slot in program.outputs]


class Arithmetic:
    """Stands in for the semiring where code that serves NumPy too is given `Cells`."""

    mul = staticmethod(lambda a, b: a * b)
    sum = staticmethod(lambda cells, axis: cells.sum(axis))


def _contract(a: Any, b: Any, in_a: Scope, in_b: Scope, out: Scope, sizes: Scope) -> Cells:
    product: Any = as_matrices(Arithmetic, lambda _, x, y: x @ y, a, in_a, b, in_b, out, sizes)
    return product.broadcast(len(product), *(sizes[v] for v in out))  # type: ignore[no-any-return]
