"""Bind a program to its tape, and call the kernel."""

import functools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from factorlab.algebra.compiled.kernel import compile_kernel, range_cells
from factorlab.algebra.compiled.lowering import compile_lowering
from factorlab.algebra.compiled.scaling import MOST_LANES
from factorlab.algebra.compiled.tape import NARROW
from factorlab.algebra.executor import Executor, Picks
from factorlab.algebra.primitives import aligned
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.tables import Operands, Results, Scaling, Tables
from factorlab.aliases import Array
from factorlab.jit import cores
from factorlab.planning.program import Program

CACHE_CELLS = 1 << 19  # rows run side by side only while all their tables stay in the cache
THREAD_FLOPS = 1e7  # a batch of more multiply-adds is split among threads
KEPT_CELLS = 1 << 24  # a thread keeps a workspace up to this size for its next run

_kernel = functools.cache(compile_kernel)
_lowering = functools.cache(compile_lowering)
_tapes: WeakKeyDictionary[Program, dict[int, tuple[Array, Array, Array, int]]] = WeakKeyDictionary()
_local = threading.local()
_NOTHING_GIVEN = Operands(*(np.empty((0, 1)) for _ in range(3)))


class CompiledExecutor(Executor):
    """Runs a program in one call of compiled code, over one buffer, rows innermost."""

    def __init__(
        self, program: Program, semiring: Semiring, scaling: Scaling, constants: Tables
    ) -> None:
        super().__init__(program, semiring, scaling, constants)
        self._kernel = _kernel(semiring.add, semiring.mul)
        self._bound: dict[int, tuple[tuple[Any, ...], int]] = {}
        self._lanes = MOST_LANES
        while self._lanes > 1 and self._lanes * program.layout.buffer > CACHE_CELLS:
            self._lanes = self._lanes // 2 if self._lanes > NARROW else 1

    def run(
        self, states: Array, given: Tables | None, picks: Picks
    ) -> tuple[Results, Array | None]:
        """Run the program; see `Executor.run`."""
        rows = states.shape[1]
        lanes = 1 if rows < NARROW else self._lanes if rows >= self._lanes else NARROW
        arguments, size = self._bound.get(lanes) or self._bind(lanes)
        operands = _NOTHING_GIVEN if given is None else given.operands(self.semiring, self.scaling)
        cells, shifts = np.empty((self.starts[-1], rows)), np.empty((len(self.starts) - 1, rows))

        def run_rows(start: int, stop: int) -> int:
            work = _workspace(size)
            return self._kernel(
                *arguments, *operands, states, *picks, work, cells, shifts, start, stop
            )

        if (
            rows > lanes
            and rows * self.program.layout.flops > THREAD_FLOPS
            and size < KEPT_CELLS // 4
        ):
            step = lanes * math.ceil(rows / lanes / cores())
            with ThreadPoolExecutor() as pool:
                others = [
                    pool.submit(run_rows, i, min(i + step, rows)) for i in range(step, rows, step)
                ]
                unsafe = run_rows(0, min(step, rows)) + sum(other.result() for other in others)
        else:
            unsafe = run_rows(0, rows)
        results = Results(cells, shifts, self.starts, self.scaling)
        return results, np.isnan(shifts[0]) if unsafe else None

    def _bind(self, lanes: int) -> tuple[tuple[Any, ...], int]:
        """Return the kernel's first arguments for `lanes` rows, and the size of its workspace."""
        tapes = _tapes.setdefault(self.program, {})  # every semiring runs the same tape
        if lanes not in tapes:
            tapes[lanes] = _lower(self.program, self.constant_starts, lanes)
        *arrays, size = tapes[lanes]
        scalars = float(self.semiring.zero), float(self.semiring.one), int(self.scaling)
        self._bound[lanes] = (*scalars, lanes, self.program.inputs, *arrays, *self.constants), size
        return self._bound[lanes]


def _lower(program: Program, constant_starts: Array, lanes: int) -> tuple[Array, Array, Array, int]:
    """Return the tape, the slots' places and cells, the outputs, and the workspace's size."""
    layout = program.layout
    first_given, first_computed = 1 + program.constants, 1 + program.inputs
    start = range_cells(len(layout.cells), lanes)
    slots = np.array([start + lanes * layout.offsets, layout.cells], np.int64)
    counts = slots[1, first_given:first_computed]
    slots[0, :first_given] = ~constant_starts[:-1]
    slots[0, first_given:first_computed] = ~(counts.cumsum() - counts)
    scratch = start + lanes * int(layout.buffer)
    scratch += -scratch % NARROW
    spare = 2 * lanes * int(layout.largest)
    largest = max(scratch + spare, constant_starts[-1], counts.sum(), layout.flops / 32)
    tape = np.empty(36 * len(program.code) + 4096, np.int32 if largest < 2**31 else np.int64)
    tape, used = _lowering()(tape, *program.arrays, slots[0], program.inputs, lanes, scratch, spare)
    return tape[1 : tape[0]], slots, np.array(program.outputs, np.int64), scratch + used


def _workspace(size: int) -> Array:
    """Return this thread's buffer of `size` cells or more."""
    buffer: Array | None = getattr(_local, "buffer", None)
    if buffer is None or len(buffer) < size:
        _local.buffer = buffer = None
        buffer = aligned(size)
        if size <= KEPT_CELLS:
            _local.buffer = buffer
    return buffer
