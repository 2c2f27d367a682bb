"""Run the stages of a scan: forwards or backwards, downwards, and as a traceback."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from factorlab.algebra.factor import stored
from factorlab.algebra.primitives import aligned
from factorlab.algebra.scan import flow, kernel
from factorlab.algebra.scan.stages import Stages
from factorlab.algebra.semirings import SumProduct
from factorlab.aliases import Array
from factorlab.jit import Kernel

INTERPRETED_TIME = 3e-6  # seconds for each term, without Numba
_NO_TRACEBACK = (
    np.empty(0, np.int64),
    np.empty((0, 0), np.int64),
    np.empty((0, 0, 0), np.int64),
    np.empty((0, 0, 0)),
)


class Scan(Stages):
    """One slice's contraction, and the passes that repeat it; see `Stages`."""

    def run(
        self,
        states: Mapping[str, Array],
        given: Array,
        messages: Array,
        reads: Array,
        writes: Array,
        backwards: bool = False,
    ) -> None:
        """Run the steps in order, or from the last.

        Parameters
        ----------
        states : mapping of name to (steps,) int array
            For the observed and the indicated variables, with -1 where hidden.
        given : (2, steps, cells) array
            The varying tables end to end, in wide floats.
        messages : (2, rows, cells) array
        reads, writes : (steps,) int array
            The rows of `messages` that each step reads and writes.
        """
        offsets = self._offsets(states, given, messages, reads, writes)
        self._call(kernel.scan, given, messages, offsets, self._maximise, backwards, *_NO_TRACEBACK)

    def flow(
        self,
        states: Mapping[str, Array],
        given: Array,
        messages: Array,
        rows: Array,
        mass: Array,
    ) -> tuple[list[Array], Array]:
        """Pass posterior mass down after a `run` that wrote `rows`, each from the row before.

        `mass` (rows of `messages`, cells) has that of the messages that no step reads, and is
        used up.

        Returns the expected counts of each constant, and the mass (steps, cells) of the varying
        tables.
        """
        counts, own = aligned(len(self._matrices)), np.zeros(self._size)
        counts[:], shares = 0.0, np.zeros(given.shape[1:])
        offsets = self._offsets(states, given, messages, rows - 1, rows)
        masses = counts, own, shares.reshape(-1), mass.reshape(-1)
        self._call(flow.flow, given, messages, offsets, *masses)
        for start, cells in self._cells:
            np.add.at(own, cells, counts[start : start + len(cells)])
        found = []
        for slot, factor, laid in zip(
            self._slots[1:], self._constants, self._laid_out, strict=False
        ):
            shape = stored(laid)[0].shape
            table = own[slot[1] :][: math.prod(shape)].reshape(shape)
            table = table.transpose([laid.names.index(name) for name in factor.names])
            if table.shape != stored(factor)[0].shape:  # the last state stands for any
                weights = factor.to(SumProduct).values
                sums = weights.sum(-1, keepdims=True)
                table = table[..., :-1] + table[..., -1:] * weights / np.where(sums > 0, sums, 1.0)
            found.append(table)
        return found, shares

    def trace_back(
        self,
        states: Mapping[str, Array],
        given: Array,
        messages: Array,
        rows: Array,
        paths: Array,
        rng: "np.random.Generator | None",
    ) -> dict[str, Array]:
        """Choose states after a `run` that wrote `rows`, each step having read the row before.

        `paths` (draws, rows of `messages`) holds the chosen cell of each message, and is filled in
        from the last. Returns the states (draws, steps) of the variables that are in no message.
        """
        cells = np.empty((len(self._reported), len(paths), len(rows)), np.int64)
        uniforms = (
            _NO_TRACEBACK[3] if rng is None else rng.random((len(rows), len(paths), self.stages))
        )
        options = self._maximise, True, rows, paths, cells, uniforms
        offsets = self._offsets(states, given, messages, rows - 1, rows)
        self._call(kernel.scan, given, messages, offsets, *options)
        return {
            self._variables[v].name: cells[self._reported.index(slot)]
            // self._strides[slot][v]
            % self._problem.sizes[v]
            for v, slot in self._sources.items()
        }

    def _offsets(
        self,
        states: Mapping[str, Array],
        given: Array,
        messages: Array,
        reads: Array,
        writes: Array,
    ) -> Array:
        """Return how far each slot that moves has moved at each step."""
        offsets = np.empty((len(self._moving), len(writes)), np.int64)
        for row, (how, what) in zip(offsets, self._moving, strict=True):
            if how in ("read", "write"):
                np.multiply(reads if how == "read" else writes, messages.shape[2], out=row)
            elif how == "window":
                state, k = states[self._variables[what].name], self._problem.sizes[what]
                row[:] = np.where(state < 0, 2 * k - 1, k - 1 - state)
            else:
                row[:] = np.arange(len(row)) * given.shape[2] if how == "given" else 0
                for v, stride in what.items():
                    state = states[self._variables[v].name].astype(np.int64)
                    row[:] += stride * (
                        state % self._problem.sizes[v] if state.min(initial=0) < 0 else state
                    )
        return offsets

    def _call(
        self,
        function: Kernel[..., None],
        given: Array,
        messages: Array,
        offsets: Array,
        *options: Any,
    ) -> None:
        arrays = self._own_cells.copy(), given.reshape(2, -1), messages.reshape(2, -1)
        function.choose(self._executor, INTERPRETED_TIME * offsets.shape[1] * (self.terms + 10))(
            self._program.copy(), self._matrices, *arrays, offsets, aligned(self._scratch),
            *options,
        )  # fmt: skip
