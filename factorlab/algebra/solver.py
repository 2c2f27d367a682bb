"""Run a program safely: choose the executor, fall back to logs, and loop over slices."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from factorlab import jit
from factorlab.algebra.array_executor import ArrayExecutor
from factorlab.algebra.executor import NO_PICKS, Executor, Picks
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.tables import Results, Scaling, Tables, scaling_of
from factorlab.aliases import Array
from factorlab.errors import ModelError
from factorlab.parallel import capacity, spread
from factorlab.planning.limits import Limits
from factorlab.planning.program import Program

ExecutorName: TypeAlias = Literal["auto", "array", "compiled"]

COMPILED_UFUNCS = (np.add, np.multiply, np.maximum, np.minimum, np.logaddexp)
# What the array executor takes, in seconds.
INSTRUCTION_TIME, FLOP_TIME = 3e-5, 2e-9
MATRIX_REUSE = 100  # with this many multiply-adds a cell, BLAS beats our own loops
SHARES = 8  # tasks for each thread of a cluster, so that a slow one holds up little
BATCH_CELLS = 1 << 21  # the array executor works on as many rows at once as fit in this


def check_executor(executor: str) -> None:
    """Refuse an unknown executor."""
    if executor not in get_args(ExecutorName):
        raise ModelError(f"executor must be 'auto', 'array' or 'compiled', not {executor!r}")


class Solver:
    """A program bound to its constant tables and a semiring.

    Parameters
    ----------
    program : Program
    constants : Tables
        The semiring's one, and then the program's constant inputs.
    semiring : Semiring
        SumProduct and MaxProduct on floats run scaled, and again in logs for the rows that
        need it.
    executor : {"auto", "array", "compiled"}
    """

    def __init__(
        self, program: Program, constants: Tables, semiring: Semiring, executor: ExecutorName
    ) -> None:
        self.program, self.constants, self.semiring = program, constants, semiring
        self.scaling = scaling_of(semiring, constants.cells.dtype)
        compiles = constants.cells.dtype == float and all(
            function in COMPILED_UFUNCS for function in (semiring.add, semiring.mul)
        )
        if executor == "compiled" and not compiles:
            raise ModelError(
                f"the compiled executor cannot run {semiring} on {constants.cells.dtype} cells: it "
                "needs float64, and NumPy's add, multiply, maximum, minimum or logaddexp"
            )
        layout = program.layout
        for_blas = semiring.add is np.add and layout.flops > MATRIX_REUSE * (
            layout.cells.sum() + 2e4 * len(program.code)
        )
        self._choice = "array" if executor == "auto" and (for_blas or not compiles) else executor
        self._executors: dict[bool, Executor] = {}
        self._fallback: Solver | None = None
        self._pinned = executor

    def run(self, states: Array, given: Tables | None = None) -> Results:
        """Return the program's outputs for each column of `states`, over all slices."""
        if not self.program.plan.sliced:
            return self.run_slice(states, given)
        return self._sum_slices(states, given, 1, 0)

    def run_on(self, client: Any, states: Array, given: Tables | None) -> Results:
        """Do what `run` does, on a Dask cluster."""
        if not self.program.plan.sliced:
            return spread(functools.partial(self.run_slice, states), [given], client)[0]
        threads, size = capacity(client)[0], 8 * states.shape[1] * self.program.result_cells
        count = min(
            self.program.plan.slices, SHARES * threads, max(1, int(Limits().room() // size))
        )
        parts = spread(
            functools.partial(self._sum_slices, states, given, count), range(count), client
        )
        in_logs = parts[0].scaling is Scaling.LOGS
        add = ((in_logs and self.semiring.in_logs) or self.semiring).add
        return parts[0]._replace(cells=functools.reduce(add, [part.cells for part in parts]))

    def _sum_slices(self, states: Array, given: Tables | None, shares: int, share: int) -> Results:
        program, rows = self.program, states.shape[1]
        sizes, sliced = program.plan.problem.sizes, program.plan.sliced
        shapes = [[sizes[v] for v in scope] for scope in program.wanted]
        starts = np.cumsum([0, *map(program.plan.problem.cells, program.wanted)])
        semiring = self.semiring
        if self.scaling is Scaling.POWERS and (
            self.constants.in_logs or self.constants.cells.min() >= 0
        ):
            semiring = semiring.in_logs or semiring
        totals = semiring.full((starts[-1], rows), semiring.zero, self.constants.cells.dtype)
        for within, agreeing in self.slices(states, shares, share):
            results = self.run_slice(within, given and given.rows(agreeing))
            cells, _ = (results if semiring is self.semiring else results.in_logs()).unscaled()
            for i, scope in enumerate(program.wanted):
                total = totals[starts[i] : starts[i + 1]].reshape(*shapes[i], rows)
                total = total[tuple(within[v, 0] if v in sliced else slice(None) for v in scope)]
                part = cells[results.starts[i] : results.starts[i + 1]]
                part = part.reshape(*total.shape[:-1], -1)
                total[..., agreeing] = semiring.add(total[..., agreeing], part)
        scaling = Scaling.NONE if semiring is self.semiring else Scaling.LOGS
        return Results(totals, np.zeros((len(shapes), rows)), starts, scaling)

    def slices(
        self, states: Array, shares: int = 1, share: int = 0
    ) -> Iterator[tuple[Array, Array]]:
        """Yield each slice's states, for the rows whose evidence allows it, and those rows.

        Of every `shares` slices, only the one at `share` is taken.
        """
        plan = self.program.plan
        sliced = list(plan.sliced)
        seen = states[sliced]
        options = [
            range(plan.problem.sizes[v]) if row.min() < 0 else np.unique(row).tolist()
            for v, row in zip(sliced, seen, strict=True)
        ]
        for choice in itertools.islice(itertools.product(*options), share, None, shares):
            column = np.array(choice, np.int64)[:, None]
            agreeing = np.flatnonzero(((seen < 0) | (seen == column)).all(0))
            if len(agreeing):
                within = np.ascontiguousarray(states[:, agreeing])
                within[sliced] = column
                yield within, agreeing

    def run_slice(self, states: Array, given: Tables | None, picks: Picks = NO_PICKS) -> Results:
        """Return the outputs of one slice, where `states` fixes the sliced variables."""
        rows = states.shape[1]
        executor = self._executors.get(True) or self._executor(rows + picks.states.shape[1])
        if rows > 1 and isinstance(executor, ArrayExecutor):
            step = max(1, BATCH_CELLS // self.program.peak_cells)
            if rows > step:
                chunks = [slice(start, start + step) for start in range(0, rows, step)]
                return _join(
                    [self.run_slice(states[:, c].copy(), given and given.rows(c)) for c in chunks]
                )
        results, unsafe = executor.run(states, given, picks)
        if unsafe is None:
            return results
        if self._fallback is None:
            assert self.semiring.in_logs is not None
            fallback = Solver(self.program, self.constants, self.semiring.in_logs, self._pinned)
            fallback.scaling, self._fallback = Scaling.LOGS, fallback
        if unsafe.all():
            return self._fallback.run_slice(states, given, picks)
        again = self._fallback.run_slice(states[:, unsafe].copy(), given and given.rows(unsafe))
        results.cells[:, unsafe] = 0.0
        results = results.in_logs()
        results.cells[:, unsafe], results.shifts[:, unsafe] = again.cells, again.shifts
        return results

    def _executor(self, rows: int) -> Executor:
        program = self.program
        seconds = INSTRUCTION_TIME * len(program.code) + FLOP_TIME * program.layout.flops * rows
        compiled = self._choice == "compiled" or (
            self._choice == "auto" and jit.worthwhile(seconds * program.plan.slices)
        )
        if compiled not in self._executors:
            kind: type[Executor] = ArrayExecutor
            if compiled:
                from factorlab.algebra.compiled.executor import CompiledExecutor

                kind = CompiledExecutor
            self._executors[compiled] = kind(program, self.semiring, self.scaling, self.constants)
        return self._executors[compiled]


def _join(parts: list[Results]) -> Results:
    """Put the results of consecutive rows together."""
    if len({part.scaling for part in parts}) > 1:
        parts = [part.in_logs() for part in parts]
    cells, shifts = (np.concatenate([part[field] for part in parts], 1) for field in (0, 1))
    return Results(cells, shifts, parts[0].starts, parts[0].scaling)
