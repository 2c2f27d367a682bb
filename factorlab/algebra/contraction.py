"""Contract factors or plain arrays, in any semiring."""

import functools
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import (
    Factor,
    as_names,
    common_batch,
    common_semiring,
    from_logs,
    listed,
    one_dtype,
    stored,
    wrap,
)
from factorlab.algebra.foreign import factor_around, table_of
from factorlab.algebra.gaussian.contraction import contract_gaussians
from factorlab.algebra.gaussian.factor import Gaussian
from factorlab.algebra.semiring import Semiring, check_type
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.solver import ExecutorName, Solver, check_executor
from factorlab.algebra.tables import Results, Tables
from factorlab.algebra.variable import Variable, collect, look_up
from factorlab.aliases import STATE, Array
from factorlab.errors import ModelError, RangeError
from factorlab.parallel import capacity
from factorlab.planning.limits import ALWAYS_FITS, MAX_FLOPS, Limits, fit
from factorlab.planning.plan import Problem
from factorlab.planning.program import Goal, Program, Request
from factorlab.planning.search import Optimize, elimination_order, search


def contract(
    factors: Iterable[Factor],
    keep: Iterable[str | Variable] = (),
    *,
    memory_limit: float | None = None,
    optimize: Optimize = "auto",
    executor: ExecutorName = "auto",
    max_flops: float = MAX_FLOPS,
    client: Any = None,
) -> Factor:
    """Multiply factors and sum out all variables but `keep`, without building their product.

    Parameters
    ----------
    factors : iterable of Factor
        All in one semiring. Batch axes broadcast.
    keep : iterable of str
    memory_limit, optimize, max_flops
        As for `factorlab.plan`.
    executor : {"auto", "array", "compiled"}
    client : dask.distributed.Client, optional
        Shares out the slices. `memory_limit` is then for each thread of a worker, and by default
        half of its share of that worker's memory.

    Returns
    -------
    Factor
        In the same semiring, with its axes in the order of `keep`.

    Examples
    --------
    >>> a, b = Variable("A", 2), Variable("B", 2)
    >>> contract([Factor([a], [1, 2]), Factor([a, b], [[1, 0], [1, 1]])], keep=["B"]).values
    array([3., 2.])
    """
    limits, names = _limits(memory_limit, max_flops, client), as_names([keep])
    return _solve(listed(factors), names, Goal.TOTAL, limits, optimize, executor, client)[0]


def marginals(
    factors: Iterable[Factor],
    *,
    memory_limit: float | None = None,
    optimize: Optimize = "auto",
    executor: ExecutorName = "auto",
    max_flops: float = MAX_FLOPS,
    client: Any = None,
) -> dict[str, Factor]:
    """Compute ``contract(factors, keep=[name])`` for every variable, in one up and down pass.

    The parameters are those of `contract`.

    Returns
    -------
    dict of str to Factor
        Unnormalised, in the factors' semiring.
    """
    limits = _limits(memory_limit, max_flops, client)
    results = _solve(listed(factors), [], Goal.MARGINALS, limits, optimize, executor, client)
    return {factor.names[0]: factor for factor in results[1:]}


def einsum(equation: str, *operands: Any, semiring: Semiring = SumProduct, **options: Any) -> Array:
    """Evaluate an Einstein summation with a semiring's sum and product.

    Parameters
    ----------
    equation : str
        As for `numpy.einsum`, with any characters as labels.
    *operands : array_like
        Cells of `semiring`.
    semiring : Semiring, default SumProduct
    **options
        As for `contract`.

    Raises
    ------
    RangeError
        If a result of SumProduct or MaxProduct is beyond float64.

    Examples
    --------
    >>> from factorlab.algebra.semirings import MinPlus
    >>> einsum("ij,j->i", [[0, 5], [2, 1]], [3, 1], semiring=MinPlus)
    array([3., 2.])
    """
    check_type(semiring)
    arrays = [table_of(operand, semiring) for operand in operands]
    terms, output = _parse(equation, [array.ndim for array in arrays])
    sizes: dict[str, int] = {}
    for term, array in zip(terms, arrays, strict=True):
        for label, size in zip(term, array.shape, strict=True):
            if size != 1 and sizes.get(label, 1) not in (1, size):
                raise ModelError(f"the axis {label!r} has the sizes {sizes[label]} and {size}")
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    if 0 in sizes.values():
        shape = tuple(sizes[label] for label in output)
        for like in arrays:
            if not isinstance(like, np.ndarray):
                return like.indicator(np.zeros(shape, bool)).parts[0]  # type: ignore[no-any-return]
        return semiring.full(shape, semiring.zero, arrays[0].dtype)

    variables = {label: Variable(label, size) for label, size in sizes.items()}
    factors = []
    for term, array in zip(terms, arrays, strict=True):
        whole = [label for label, n in zip(term, array.shape, strict=True) if n == sizes[label]]
        labels, table = list(dict.fromkeys(whole)), array
        if len(labels) < len(term):  # take diagonals, and drop the axes that broadcast
            grid = dict(zip(labels, np.ix_(*[np.arange(sizes[x]) for x in labels]), strict=True))
            table = array[
                (*(grid[x] if n > 1 else 0 for x, n in zip(term, array.shape, strict=True)), ...)
            ]
            table = table.reshape(tuple(sizes[label] for label in labels))
        scope, plain = tuple(variables[label] for label in labels), isinstance(table, np.ndarray)
        factors.append(wrap(scope, table, semiring) if plain else factor_around(scope, table))
    total = contract(factors, output, **options)
    if total.foreign:
        return total.values
    result, in_logs = stored(total)
    if in_logs:
        raise RangeError("the result is beyond float64; give logs, and the semiring on logs")
    return result.copy()


def _parse(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """Split an equation into labels, with a label for each axis that an ellipsis stands for."""
    inputs, arrow, output = "".join(equation.split()).partition("->")
    terms = [re.findall(r"\.\.\.|.", term) for term in inputs.split(",")]
    if len(terms) != len(ranks):
        raise ModelError(f"{equation!r} has {len(terms)} terms for {len(ranks)} operands")

    def expand(term: list[str], count: int) -> list[str]:
        spare = [f"...{i}" for i in range(count, 0, -1)]
        return [label for item in term for label in (spare if item == "..." else [item])]

    widest = 0
    for i, rank in enumerate(ranks):
        count = rank - len(terms[i]) + 1 if "..." in terms[i] else 0
        widest, terms[i] = max(widest, count), expand(terms[i], count)
        if len(terms[i]) != rank or {".", "-", ">"} & set(terms[i]):
            raise ModelError(f"term {i} of {equation!r} does not fit an operand of {rank} axes")
    counts = Counter(label for term in terms for label in term)
    once = sorted(label for label, count in counts.items() if count == 1 and len(label) == 1)
    labels = expand(re.findall(r"\.\.\.|.", output) if arrow else ["...", *once], widest)
    if len(set(labels) & set(counts)) < len(labels):
        raise ModelError(
            f"each label after '->' in {equation!r} must be an operand's, and come once"
        )
    return terms, labels


def describe(
    factors: Sequence[Factor], keep: Sequence[str], optimize: Optimize = "auto"
) -> tuple[Problem, list[Variable]]:
    """Give numbers to the variables of `factors`, and check the names in `keep` and `optimize`."""
    variables = collect(variable for factor in factors for variable in factor.variables)
    number = {name: v for v, name in enumerate(variables)}
    look_up(elimination_order(optimize), number)
    inputs = tuple(tuple([number[v.name] for v in factor.variables]) for factor in factors)
    sizes = tuple([variable.size for variable in variables.values()])
    return Problem(tuple(variables), sizes, inputs, look_up(keep, number)), list(variables.values())


def constant_tables(factors: Sequence[Factor], semiring: Semiring, dtype: Any = float) -> Tables:
    """Pack the semiring's one and `factors`, as a `Solver` wants them."""
    one = wrap((), semiring.full((), semiring.one, dtype), semiring)
    return Tables.of([one, *factors], dtype)


def _limits(memory_limit: float | None, max_flops: float, client: Any) -> Limits:
    if memory_limit is None and client is not None:
        memory_limit = capacity(client)[1]
    return Limits(memory_limit, max_flops)


def _solve(
    factors: list[Factor],
    keep: list[str],
    goal: Goal,
    limits: Limits,
    optimize: Optimize,
    executor: ExecutorName,
    client: Any,
) -> list[Factor]:
    check_executor(executor)
    if any(isinstance(factor, Factor) and factor.semiring is Gaussian for factor in factors):

        def tables(parts: list[Factor], names: list[str]) -> Factor:
            return _solve(parts, names, Goal.TOTAL, limits, optimize, executor, client)[0]

        keeps = [keep]
        if goal is Goal.MARGINALS:
            keeps += [[name] for name in collect(v for f in factors for v in f.variables)]
        return [contract_gaussians(factors, names, tables, limits, executor) for names in keeps]
    semiring, batch = common_semiring(factors), common_batch(factors)
    if any(factor.foreign for factor in factors):
        from factorlab.algebra.foreign.factor import contract_foreign

        if client is not None:
            raise ModelError("client= needs NumPy tables, which Factor.detach gives")
        return contract_foreign(factors, keep, goal, limits, optimize)
    factors, rows = list(one_dtype(factors)), math.prod(batch)
    constants = [factor for factor in factors if not factor.batch_shape]
    varying = [_as_rows(factor, batch) for factor in factors if factor.batch_shape]
    problem, variables = describe(constants + varying, keep, optimize)
    dtypes = {stored(factor)[0].dtype for factor in factors} or {np.dtype(float)}
    dtype = np.result_type(*dtypes)

    limits.require_result(problem, dtype.itemsize * rows)
    request = Request(goal, varying=len(varying))
    program = None
    if isinstance(optimize, str) and len(factors) <= 64:
        program = _recall(problem, request, optimize)
    if (
        program is None
        or dtype.itemsize * program.peak_cells > limits.room(ALWAYS_FITS)
        or program.layout.flops > limits.max_flops
    ):
        plan = program.plan if program else search(problem, optimize)
        program = fit(plan, request, limits, dtype.itemsize)

    working = SumProduct if semiring == LogSumExp else semiring
    solver = Solver(program, constant_tables(constants, semiring, dtype), working, executor)
    scopes = [tuple(variables[v] for v in scope) for scope in program.wanted]
    if not rows:
        shapes = [(*batch, *(v.size for v in scope)) for scope in scopes]
        return [
            wrap(s, np.empty(shape, dtype), semiring)
            for s, shape in zip(scopes, shapes, strict=True)
        ]
    states = np.zeros((len(variables), rows), STATE)
    states[list(program.plan.sliced)] = -1
    given = Tables.of(varying, dtype) if varying else None
    results = solver.run(states, given) if client is None else solver.run_on(client, states, given)
    return _to_factors(results, scopes, batch, semiring)


@functools.lru_cache(maxsize=128)
def _recall(problem: Problem, request: Request, optimize: str) -> Program:
    """Remember small programs, as `einsum` in a loop asks for the same one each time."""
    return Program(search(problem, optimize), request)


def _as_rows(factor: Factor, batch: tuple[int, ...]) -> Factor:
    """Broadcast a factor to `batch`, and merge those axes into one."""
    array, in_logs = stored(factor)
    shape = array.shape[len(factor.batch_shape) :]
    rows = np.broadcast_to(array, batch + shape).reshape(math.prod(batch), *shape)
    return (from_logs if in_logs else wrap)(factor.variables, rows, factor.semiring)


def _to_factors(
    results: Results, scopes: list[tuple[Variable, ...]], batch: tuple[int, ...], semiring: Semiring
) -> list[Factor]:
    cells, in_logs = (results.in_logs() if semiring == LogSumExp else results).unscaled()
    make = from_logs if in_logs and semiring.in_logs else wrap
    starts = results.starts.tolist()
    return [
        make(scope, cells[start:stop].T.reshape((*batch, *(v.size for v in scope))), semiring)
        for scope, start, stop in zip(scopes, starts, starts[1:], strict=False)
    ]
