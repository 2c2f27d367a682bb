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
from factorlab.learning.structure.merging import Cases, merged

LIKELIHOOD, BDEU, K2, CHI_SQUARED, G = range(5)
MOST_CELLS = 1 << 27
MOST_STATES = 65_000
STRIP = 512  # the most words of a bit string that are counted at a time, so as to stay in cache
BIT_CELLS = 384  # where counting case by case becomes quicker
MANY_JOBS = 256  # where merging the cases can become quicker, if the tables are large
SHARE = 1 << 14  # jobs for a thread at a time

_PAIRS, _FOURS, _BYTES, _ONES = (np.uint64(0x0101010101010101 * b) for b in (0x55, 0x33, 0x0F, 1))


class Counter:
    """The discrete variables of a data set. A case does not count for a child forced in it."""

    def __init__(self, data: Dataset) -> None:
        self._names, n = data.names, len(data.names)
        if wide := [v.name for v in data.variables if v.size > MOST_STATES]:
            raise TooLarge(f"{listing(wide)} has over {MOST_STATES:,} states; drop or merge some")
        # As a child, a variable that was forced has a row of its own, where that is one more state.
        forced = [v for v in data.forced if data.variables[v].discrete]
        self._as_child = np.arange(n)
        self._as_child[forced] = n + 1 + np.arange(len(forced))
        sizes = [variable.size or 1 for variable in data.variables]
        sizes = [*sizes, 1, *(sizes[v] for v in forced)]
        codes = np.zeros((len(sizes), data.rows), np.uint16)
        for row, cells in zip(codes, data.columns, strict=False):
            row[:] = cells if cells.ndim == 1 else 0
        for v in forced:
            codes[self._as_child[v]] = np.where(data.forced[v], sizes[v], codes[v])
        self._codes, self._sizes = codes, np.array(sizes)
        self._bits, self._ones = _pack(codes, self._sizes, n), np.ones(data.rows, np.int32)

    def measure(self, jobs: Array, statistic: int, ess: float = 1.0) -> Array:
        """Return (2, jobs): each statistic, and a test's degrees of freedom.

        A score is that of `child` given all the rest. A test is of `child` against `extra`.
        """
        if len(jobs) <= MANY_JOBS:
            return self._run(jobs, statistic, ess)
        large = self._sizes[jobs[::61]].prod(1, float).mean() > BIT_CELLS / 2
        run = self._run_merged if large else self._run
        shares = [jobs[start : start + SHARE] for start in range(0, len(jobs), SHARE)]
        return np.hstack(list(jit.threaded(lambda share: run(share, statistic, ess), shares)))

    def _run_merged(self, jobs: Array, statistic: int, ess: float) -> Array:
        out, reads = np.empty((2, len(jobs))), jobs.copy()
        reads[:, 0] = self._as_child[jobs[:, 0]]
        sizes = self._sizes + (np.arange(len(self._sizes)) > len(self._names))  # with "forced"
        for own in np.split(np.arange(len(jobs)), np.flatnonzero(np.diff(jobs[:, 0])) + 1):
            for at, cases in merged(self._codes, sizes, reads[own]):
                out[:, own[at]] = self._run(jobs[own[at]], statistic, ess, cases)
        return out

    def _run(self, jobs: Array, statistic: int, ess: float, cases: Cases | None = None) -> Array:
        codes, weights = cases or (self._codes, self._ones)
        out, rows = np.empty((2, len(jobs))), len(weights)
        bit_cells = 0.0 if cases else BIT_CELLS * rows / (rows + 1024)
        kernel = _measure.choose("auto", 1e-6 * len(jobs) * (100 + rows))
        arrays = codes, weights, self._sizes, *self._bits, self._as_child, jobs
        if (done := kernel(*arrays, bit_cells, statistic, float(ess), out)) < len(jobs):
            names = [self._names[v] for v in jobs[done] if v < len(self._names)]
            raise TooLarge(
                f"counting {listing(names)} takes over {MOST_CELLS:,} cells. Drop columns that "
                "are identifiers, merge states, or give numbers as floats."
            )
        return out


def _pack(codes: Array, sizes: Array, constant: int) -> tuple[Array, Array]:
    """Return a bit string (strips, states, words) for each state, and each variable's first.

    String 0 is the constant's, which has every case.
    """
    packed = np.where(sizes <= BIT_CELLS, sizes, 0)
    starts, rows = np.cumsum(packed) - packed, codes.shape[1]
    first = (starts - starts[constant]) % packed.sum()
    strips = -(-rows // (64 * STRIP))
    unit = 32 if rows > 2048 else 1  # so that vector loops have no remainder
    bits = _strings(strips, int(packed.sum()), -(-rows // (64 * strips * unit)) * unit)
    hits = np.zeros((packed.max(), 64 * strips * bits.shape[2]), bool)
    states = np.arange(len(hits), dtype=codes.dtype)[:, None]
    for column, start, size in zip(codes, first.tolist(), packed.tolist(), strict=True):
        np.equal(column, states[:size], out=hits[:size, :rows])
        words = np.packbits(hits[:size]).view(np.uint64).reshape(size, strips, bits.shape[2])
        bits[:, start : start + size] = words.swapaxes(0, 1)
    return bits, first


@jit.helper
def _strings(strips: int, count: int, words: int) -> Array:
    """Allocate bit strings that start on a cache line, as a load across two takes twice as long."""
    room = np.empty(strips * count * words + 8, np.uint64)
    start = 8 - np.int64(room.ctypes.data) // 8 % 8
    return room[start : start + strips * count * words].reshape(strips, count, words)


@jit.inlined
def _common(bits: Array, masks: Array, strip: int, first: int, second: int, mask: int) -> int:
    """Count the cases in all of three bit strings. LLVM turns the body into one instruction."""
    total = np.uint64(0)
    for i in range(bits.shape[2]):
        w = bits[strip, first, i] & bits[strip, second, i] & masks[strip, mask, i]
        w -= (w >> np.uint64(1)) & _PAIRS
        w = (w & _FOURS) + ((w >> np.uint64(2)) & _FOURS)
        total += (((w + (w >> np.uint64(4))) & _BYTES) * _ONES) >> np.uint64(56)
    return np.int32(total)  # type: ignore[return-value]


@jit.plain
def _count_bits(
    bits: Array, masks: Array, child: int, extra: int, table: Array, extras: int
) -> None:
    """Fill a table (groups, child + 1, extra) for the first `extras` states of `extra`."""
    table[:] = 0
    for strip in range(len(bits)):
        for g in range(len(table)):
            for y in range(table.shape[1] - 1):
                for x in range(extras):
                    table[g, y, x] += _common(bits, masks, strip, child + y, extra + x, g)


@jit.helper
def _split_bits(bits: Array, first: Array, sizes: Array, given: Array) -> tuple[Array, int]:
    """Return the cases of each state of `given` that occurs, and how many states do."""
    strips, _, words = bits.shape
    masks, count = bits, 1
    for v in given:
        if sizes[v] > 1:
            parts, found = _strings(strips, count * sizes[v], words), 0
            for group in range(count):
                for state in range(first[v], first[v] + sizes[v]):
                    seen = np.uint64(0)
                    for strip in range(strips):
                        for i in range(words):
                            word = masks[strip, group, i] & bits[strip, state, i]
                            parts[strip, found, i] = word
                            seen |= word
                    if seen:
                        found += 1
            masks, count = parts, found
    return masks, count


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
    weights: Array,
    sizes: Array,
    bits: Array,
    first: Array,
    as_child: Array,
    jobs: Array,
    bit_cells: float,
    statistic: int,
    ess: float,
    out: Array,
) -> int:
    """Fill `out`, and return how many jobs were done before one was too large."""
    rows = codes.shape[1]
    cell, margin = np.empty(rows, np.uint32), np.empty(MOST_STATES)
    room, totals = np.empty(2 * BIT_CELLS, np.int32), np.empty(2 * BIT_CELLS, np.int32)
    masks, parts, groups = bits, 0, 0  # the two splits, each made when it is first needed
    for j in range(len(jobs)):
        child, extra, given = as_child[jobs[j, 0]], jobs[j, 1], jobs[j, 2:]
        states, extras, combinations = sizes[child], sizes[extra], 1.0
        same = j > 0 and jobs[j, 0] == jobs[j - 1, 0]
        for i in range(len(given)):
            combinations *= sizes[given[i]]
            same = same and given[i] == jobs[j - 1, i + 2]
        if not same:
            parts = groups = 0
        if combinations * states * extras <= bit_cells:
            if parts == 0:
                masks, parts = _split_bits(bits, first, sizes, given)
                whole = totals[: parts * (states + 1)].reshape(-1, states + 1, 1)
                _count_bits(bits, masks, first[child], 0, whole, 1)
            table = room[: parts * (states + 1) * extras].reshape(-1, states + 1, extras)
            _count_bits(bits, masks, first[child], first[extra], table, extras - 1)
            for at in range(parts * (states + 1)):  # the last state has the rest
                left = totals[at]
                for x in range(at * extras, (at + 1) * extras - 1):
                    left -= room[x]
                room[(at + 1) * extras - 1] = left
        else:
            groups = groups or _split_cases(codes, sizes, given, child, cell)
            cells = groups * (states + 1) * extras
            if cells > MOST_CELLS:
                return j
            counts, column = np.zeros(cells, np.int32), codes[extra]
            for i in range(rows):
                counts[cell[i] * np.uint32(extras) + column[i]] += weights[i]
            table = counts.reshape(-1, states + 1, extras)
        if statistic >= CHI_SQUARED:
            out[0, j], out[1, j] = _test(table, statistic, margin)
        else:
            prior = ess / (combinations * states * extras) if statistic == BDEU else 1.0
            out[0, j] = _score(table, statistic, prior)
    return len(jobs)
