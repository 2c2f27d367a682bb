"""Count discrete data, and reduce each table to a statistic without leaving the kernel.

A job is a row ``[child, extra, given...]`` of variable numbers, padded with the number of
variables, which stands for a constant. Neighbouring jobs that differ only in `extra` share the
split of the cases by `given`. Small tables are counted 64 cases at a time, on one bit string for
each state; large ones case by case, over the states of `given` that occur.
"""

import math

import numpy as np

from factorlab import jit
from factorlab.aliases import Array
from factorlab.errors import TooLarge, listing
from factorlab.learning.structure.dataset import Dataset

LIKELIHOOD, BDEU, K2, CHI_SQUARED, G = range(5)
MOST_CELLS = 1 << 27
MOST_STATES = 65_000
BIT_CELLS = 384  # where counting case by case becomes quicker

_PAIRS, _FOURS, _BYTES, _ONES = (np.uint64(0x0101010101010101 * b) for b in (0x55, 0x33, 0x0F, 1))


class Counter:
    """The discrete variables of a data set. A case does not count for a child forced in it."""

    def __init__(self, data: Dataset) -> None:
        self._names, n = data.names, len(data.names)
        if wide := [v.name for v in data.variables if v.size > MOST_STATES]:
            raise TooLarge(f"{listing(wide)} has over {MOST_STATES:,} states; drop or merge some")
        # As a child, a variable that was forced has a row of its own, where that is one more state.
        forced = [v for v in data.forced if data.variables[v].discrete]
        self._as_child = np.arange(n + 1)
        self._as_child[forced] = n + 1 + np.arange(len(forced))
        sizes = np.array([*(variable.size or 1 for variable in data.variables), 1])
        sizes = np.concatenate([sizes, sizes[forced]])
        codes = np.zeros((len(sizes), data.rows), np.uint16)
        for row, cells in zip(codes, data.columns, strict=False):
            row[:] = cells if cells.ndim == 1 else 0
        for v in forced:
            codes[self._as_child[v]] = np.where(data.forced[v], sizes[v], codes[v])
        self._arrays = (codes, sizes, *_pack(codes, sizes))

    def measure(self, jobs: Array, statistic: int, ess: float = 1.0) -> Array:
        """Return (2, jobs): each statistic, and a test's degrees of freedom.

        A score is that of `child` given all the rest. A test is of `child` against `extra`.
        """
        out, rows = np.empty((2, len(jobs))), self._arrays[0].shape[1]
        kernel = _measure.choose("auto", 1e-6 * len(jobs) * (100 + rows))
        done = kernel(*self._arrays, self._as_child, jobs, statistic, float(ess), out)
        if done < len(jobs):
            names = [self._names[v] for v in jobs[done] if v < len(self._names)]
            raise TooLarge(
                f"counting {listing(names)} takes over {MOST_CELLS:,} cells. Drop columns that "
                "are identifiers, merge states, or give numbers as floats."
            )
        return out


def _pack(codes: Array, sizes: Array) -> tuple[Array, Array]:
    """Return a bit string (states, words) for each state, and each variable's first."""
    packed = np.where(sizes <= BIT_CELLS, sizes, 0)
    first, rows = np.cumsum(packed) - packed, codes.shape[1]
    block = 2048 if rows > 2048 else 64  # so that vector loops have no remainder
    bits = np.zeros((packed.sum(), -(-rows // block) * block // 8), np.uint8)
    for column, start, size in zip(codes, first.tolist(), packed.tolist(), strict=True):
        states = np.arange(size, dtype=codes.dtype)[:, None]
        bits[start : start + size, : -(-rows // 8)] = np.packbits(column == states, axis=1)
    return bits.view(np.uint64), first


@jit.inlined
def _common(bits: Array, first: int, second: int, masks: Array, third: int) -> int:
    """Count the cases in all of three bit strings. LLVM turns the body into one instruction."""
    total = np.uint64(0)
    for i in range(bits.shape[1]):
        w = bits[first, i] & bits[second, i] & masks[third, i]
        w -= (w >> np.uint64(1)) & _PAIRS
        w = (w & _FOURS) + ((w >> np.uint64(2)) & _FOURS)
        total += (((w + (w >> np.uint64(4))) & _BYTES) * _ONES) >> np.uint64(56)
    return np.int64(total)  # type: ignore[return-value]


@jit.helper
def _split_bits(bits: Array, first: Array, sizes: Array, given: Array, every: int) -> Array:
    """Return the cases (groups, words) of each state of `given` that occurs."""
    masks = bits[every : every + 1]
    for v in given:
        if sizes[v] > 1:
            parts, count = np.empty((len(masks) * sizes[v], bits.shape[1]), np.uint64), 0
            for group in range(len(masks)):
                for state in range(first[v], first[v] + sizes[v]):
                    seen = np.uint64(0)
                    for i in range(bits.shape[1]):
                        word = masks[group, i] & bits[state, i]
                        parts[count, i] = word
                        seen |= word
                    if seen:
                        count += 1
            masks = parts[:count]
    return masks


@jit.helper
def _renumber(cell: Array, groups: int) -> int:
    """Give the groups that occur the numbers from 0 on, and return how many there are."""
    number, count = np.zeros(groups, np.uint32), 0
    for i in range(len(cell)):
        if not number[cell[i]]:
            count += 1
            number[cell[i]] = count
        cell[i] = number[cell[i]] - 1
    return count


@jit.inlined
def _refine(cell: Array, column: Array, size: int) -> None:
    for i in range(len(cell)):
        cell[i] = cell[i] * np.uint32(size) + column[i]


@jit.helper
def _split_cases(codes: Array, sizes: Array, given: Array, child: int, cell: Array) -> int:
    """Set each case's `cell` in a table (groups, child's states + 1); return the groups."""
    groups, rows = 1, len(cell)
    cell[:] = 0
    for v in given:
        if sizes[v] > 1:
            if groups > rows and groups * sizes[v] > min(16 * rows, MOST_CELLS):
                groups = _renumber(cell, groups)
            groups *= sizes[v]
            if groups > MOST_CELLS:
                return int(groups)
            _refine(cell, codes[v], sizes[v])
    if 8 * groups > rows:
        groups = _renumber(cell, groups)
    _refine(cell, codes[child], sizes[child] + 1)
    return groups


@jit.plain
def _score(table: Array, statistic: int, prior: float) -> float:
    """Score a table (groups, child + 1, extra), with `prior` in each cell."""
    groups, states, extras = table.shape[0], table.shape[1] - 1, table.shape[2]
    total, cell_base, row_base = 0.0, math.lgamma(prior), math.lgamma(prior * states)
    for g in range(groups):
        for x in range(extras):
            cases = 0
            for y in range(states):
                cases += table[g, y, x]
            if cases == 0:
                continue
            for y in range(states):
                count = table[g, y, x]
                if count and statistic != LIKELIHOOD:
                    total += math.lgamma(prior + count) - cell_base
                elif 0 < count < cases:
                    total += count * math.log(count / cases)
            if statistic != LIKELIHOOD:
                total += row_base - math.lgamma(prior * states + cases)
    return total


@jit.plain
def _test(table: Array, statistic: int, margin: Array) -> tuple[float, float]:
    """Return a test's statistic and degrees of freedom, to which empty margins add nothing."""
    groups, states, extras = table.shape[0], table.shape[1] - 1, table.shape[2]
    total, freedom = 0.0, 0.0
    for g in range(groups):
        cases, columns, rows = 0.0, 0, 0
        for x in range(extras):
            margin[x] = 0.0
            for y in range(states):
                margin[x] += table[g, y, x]
            cases += margin[x]
            columns += 1 if margin[x] else 0
        if columns < 2:
            continue
        for y in range(states):
            share = 0.0
            for x in range(extras):
                share += table[g, y, x]
            rows += 1 if share else 0
            for x in range(extras):
                count, expected = table[g, y, x], share * margin[x] / cases
                if statistic == CHI_SQUARED and expected:
                    total += (count - expected) ** 2 / expected
                elif count:
                    total += 2 * count * math.log(count / expected)
        freedom += (rows - 1) * (columns - 1)
    return total, freedom


@jit.Kernel
def _measure(
    codes: Array,
    sizes: Array,
    bits: Array,
    first: Array,
    as_child: Array,
    jobs: Array,
    statistic: int,
    ess: float,
    out: Array,
) -> int:
    """Fill `out`, and return how many jobs were done before one was too large."""
    rows, every = codes.shape[1], first[len(as_child) - 1]
    bit_cells = BIT_CELLS * rows / (rows + 1024)
    cell, margin = np.empty(rows, np.uint32), np.empty(MOST_STATES)
    room, totals = np.empty(2 * BIT_CELLS, np.int32), np.empty(BIT_CELLS, np.int32)
    masks, groups = bits[:0], 0  # the two splits, each made when it is first needed
    for j in range(len(jobs)):
        child, extra, given = as_child[jobs[j, 0]], jobs[j, 1], jobs[j, 2:]
        states, extras, combinations = sizes[child], sizes[extra], 1.0
        same = j > 0 and jobs[j, 0] == jobs[j - 1, 0]
        for i in range(len(given)):
            combinations *= sizes[given[i]]
            same = same and given[i] == jobs[j - 1, i + 2]
        if not same:
            masks, groups = bits[:0], 0
        if combinations * states * extras <= bit_cells:
            if len(masks) == 0:
                masks = _split_bits(bits, first, sizes, given, every)
                for g in range(len(masks)):
                    for y in range(states):
                        totals[g * states + y] = _common(bits, first[child] + y, every, masks, g)
            table = room[: len(masks) * (states + 1) * extras].reshape(-1, states + 1, extras)
            for g in range(len(masks)):
                for y in range(states):
                    left = totals[g * states + y]
                    for x in range(extras - 1):
                        table[g, y, x] = (
                            _common(bits, first[child] + y, first[extra] + x, masks, g)
                            if left
                            else 0
                        )
                        left -= table[g, y, x]
                    table[g, y, extras - 1] = left
        else:
            groups = groups or _split_cases(codes, sizes, given, child, cell)
            cells = groups * (states + 1) * extras
            if cells > MOST_CELLS:
                return j
            counts, column = np.zeros(cells, np.int32), codes[extra]
            for i in range(rows):
                counts[cell[i] * np.uint32(extras) + column[i]] += 1
            table = counts.reshape(-1, states + 1, extras)
        if statistic >= CHI_SQUARED:
            out[0, j], out[1, j] = _test(table, statistic, margin)
        else:
            prior = ess / (combinations * states * extras) if statistic == BDEU else 1.0
            out[0, j] = _score(table, statistic, prior)
    return len(jobs)
