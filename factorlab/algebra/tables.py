"""Many tables end to end in one array: what executors read, and what they give back.

Every array here has the rows of a batch as its last axis.
"""

import enum
import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra import semirings
from factorlab.algebra.factor import Factor, stored
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import LogSumExp, MaxPlus
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.errors import RangeError

LOG2 = math.log(2.0)
MANY_ROWS = 256  # from here on, one array call for each table beats one for all
TINY = 2.0**-1000  # no product of two cells may fall below this without notice


class Scaling(enum.IntEnum):
    """How a table is kept in range: its true cells are its stored cells and its shift."""

    NONE = 0
    POWERS = 1  # cell * 2 ** shift, which rounds nothing
    LOGS = 2  # cell + shift


class Operands(NamedTuple):
    """Tables as an executor wants them. Under `Scaling.POWERS` no cell exceeds one."""

    cells: Array  # (cells, rows)
    shifts: Array  # (tables, rows)
    lows: Array  # (tables, rows): no cell but a zero is smaller; 0 if one was lost


def scaling_of(semiring: Semiring, dtype: np.dtype[Any]) -> Scaling:
    """Say how a run in `semiring` keeps its tables in range."""
    if semiring.in_logs is not None and dtype == np.float64:
        return Scaling.POWERS
    return Scaling.LOGS if semiring == LogSumExp else Scaling.NONE


def per_table(operation: np.ufunc, cells: Array, starts: Array) -> Array:
    """Reduce each table of `cells` to one cell: (cells, rows) to (tables, rows)."""
    if cells.shape[1] < MANY_ROWS:
        return operation.reduceat(cells, starts[:-1])
    return np.array([operation.reduce(cells[a:b]) for a, b in itertools.pairwise(starts)])


class Tables:
    """Input tables, which convert themselves to what a run needs and remember the result.

    Parameters
    ----------
    cells : (cells, rows) array
    starts : (tables + 1,) int array
    in_logs : bool
        Whether the cells are log weights.
    """

    def __init__(self, cells: Array, starts: Array, in_logs: bool) -> None:
        self.cells, self.starts, self.in_logs = cells, starts, in_logs

    @classmethod
    @collector_paused
    def of(cls, factors: Sequence[Factor], dtype: Any = float) -> "Tables":
        """Pack one or more factors of one semiring, with at most one batch axis."""
        semiring = factors[0].semiring
        arrays, in_logs = zip(*map(stored, factors), strict=True)
        if any(in_logs):
            arrays = tuple(factor.to(LogSumExp).values for factor in factors)
        if rows := max(factor.batch_shape for factor in factors):
            columns = [
                array.reshape(factor.batch_shape[0] if factor.batch_shape else 1, -1).T
                for array, factor in zip(arrays, factors, strict=True)
            ]
            counts = [len(column) for column in columns]
            cells = np.concatenate([np.broadcast_to(c, (len(c), *rows)) for c in columns])
        else:
            counts = [array.size for array in arrays]
            cells = np.concatenate(arrays, axis=None)[:, None]
        starts = np.fromiter(itertools.accumulate(counts, initial=0), np.int64)
        logs = any(in_logs) or semiring in (LogSumExp, MaxPlus)
        return cls(np.ascontiguousarray(cells, dtype), starts, logs)

    def rows(self, index: Array | slice) -> "Tables":
        """Select rows, unless one row serves all."""
        if self.cells.shape[1] == 1:
            return self
        return Tables(np.ascontiguousarray(self.cells[:, index]), self.starts, self.in_logs)

    def logs(self) -> Array:
        """Return the cells as log weights."""
        return self._logs.cells

    def operands(self, semiring: Semiring, scaling: Scaling) -> Operands:
        """Return the tables for a run in `semiring`."""
        if scaling is Scaling.POWERS:
            return self._scaled
        return self._logs if semiring in (LogSumExp, MaxPlus) else self._unscaled(self.cells)

    def _unscaled(self, cells: Array) -> Operands:
        zeros = np.zeros((len(self.starts) - 1, cells.shape[1]))
        return Operands(cells, zeros, zeros)

    @cached_property
    def _logs(self) -> Operands:
        if not self.in_logs and (self.cells < 0).any():
            raise RangeError("these tables hold negative weights, and span more than float64 can")
        return self._unscaled(self.cells if self.in_logs else semirings.log(self.cells))

    @cached_property
    def _scaled(self) -> Operands:
        cells, starts, counts = self.cells, self.starts, np.diff(self.starts)
        with np.errstate(under="ignore"):
            if self.in_logs:
                tops = per_table(np.maximum, cells, starts)
                # Far out, a shift in bits would round too coarsely; such rows stay in logs.
                shifts = np.where(np.abs(tops) < 1e5, np.ceil(tops / LOG2), 0.0)
                scaled = np.exp(np.minimum(cells - (LOG2 * shifts).repeat(counts, 0), 0.0))
                lows = per_table(np.minimum, np.where(cells > -np.inf, scaled, 1.0), starts)
                return Operands(scaled, shifts, np.where(tops < 1e5, lows, 0.0))
            magnitudes = np.abs(cells)
            tops = per_table(np.maximum, magnitudes, starts)
            powers = np.where((tops > 1) | (tops < 2.0**-16), np.frexp(tops)[1], 0)
            magnitudes[magnitudes == 0] = np.inf
            lows = np.minimum(np.ldexp(per_table(np.minimum, magnitudes, starts), -powers), 1.0)
            if len(moved := np.flatnonzero(powers.any(1))):  # often only a few neighbours
                first, stop = moved[0], moved[-1] + 1
                magnitudes[:], cells = cells, magnitudes
                part = cells[starts[first] : starts[stop]]
                np.ldexp(part, -powers[first:stop].repeat(counts[first:stop], 0), out=part)
            return Operands(cells, powers.astype(float), lows)


class Results(NamedTuple):
    """The outputs of a program. The first is its total, or its table over the kept variables."""

    cells: Array  # (cells, rows)
    shifts: Array  # (outputs, rows)
    starts: Array  # (outputs + 1,)
    scaling: Scaling

    def in_logs(self) -> "Results":
        """Turn scaled weights into shifted logs."""
        if self.scaling is not Scaling.POWERS:
            return self
        if (self.cells < 0).any():
            raise RangeError("a result from negative weights is beyond float64")
        return Results(semirings.log(self.cells), LOG2 * self.shifts, self.starts, Scaling.LOGS)

    def unscaled(self) -> tuple[Array, bool]:
        """Return the true cells, and whether they are logs in place of plain weights."""
        if self.scaling is Scaling.NONE:
            return self.cells, False
        shifts = self.shifts.repeat(np.diff(self.starts), 0)
        if self.scaling is Scaling.LOGS:
            return self.cells + shifts, True
        try:
            with np.errstate(under="raise", over="raise"):
                return np.ldexp(self.cells, shifts.clip(-9999, 9999).astype(np.int32)), False
        except FloatingPointError:
            return self.in_logs().unscaled()

    def normalize(self) -> tuple[Array, Array]:
        """Use up the results: return the log total (rows,), and each output divided by its sum.

        Rows whose total is zero come out as NaN.
        """
        cells, starts, in_logs = self.cells, self.starts, self.scaling is not Scaling.POWERS
        with np.errstate(all="ignore"):
            if cells.shape[1] < MANY_ROWS:
                totals = _normalize(cells, starts, in_logs)
            else:  # a table at a time, which needs no large temporary arrays
                pairs = itertools.pairwise(starts)
                for a, b in reversed(list(pairs)):
                    totals = _normalize(cells[a:b], np.array([0, b - a]), in_logs)
        return totals + (self.shifts[0] if in_logs else LOG2 * self.shifts[0]), cells


def _normalize(cells: Array, starts: Array, in_logs: bool) -> Array:
    """Turn each table into probabilities in place, and return the log total of the first."""
    counts, top = starts[1:] - starts[:-1], 0.0

    def spread(each: Array) -> Array:
        return each if len(each) == 1 else each.repeat(counts, 0)

    if in_logs:
        tops = per_table(np.maximum, cells, starts)
        tops[tops == -np.inf] = 0.0
        cells -= spread(tops)
        np.exp(cells, out=cells)
        top = tops[0]
    sums = per_table(np.add, cells, starts)
    cells /= spread(sums)
    return np.log(sums[0]) + top  # type: ignore[no-any-return]
