"""Merge the cases that are alike in all that a group of jobs reads.

Sets of many parents, or of many given variables, are exponentially many and read the same few
columns. Jobs that leave a column out can ignore the differences in it, and count far fewer cases.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from factorlab.aliases import Array

Cases = tuple[Array, Array]  # codes (variables, cases), and how often (cases,) each occurs

# A further split saves no more than it costs for so few jobs, or so few jobs times cases.
FEW_JOBS = 64
LITTLE_WORK = 1 << 19


def merged(codes: Array, sizes: Array, jobs: Array) -> Iterator[tuple[Array, Cases | None]]:
    """Yield the places of some jobs with the different cases that they see, or None for all.

    `codes` (variables, cases) are below `sizes`, and a job is a row of variable numbers.
    """
    used = np.flatnonzero(np.bincount(jobs.ravel()))
    widths = np.frexp(sizes[used] - 1)[1].astype(np.int64)
    if len(jobs) <= FEW_JOBS or widths.sum() > 63:
        yield np.arange(len(jobs)), None
        return
    shifts = np.cumsum(widths) - widths
    fields = (1 << widths) - 1 << shifts  # a case is an integer, with some bits for each variable
    needs = np.bitwise_or.reduce(fields[used.searchsorted(jobs)], 1)
    cases = np.zeros(codes.shape[1], np.int64)
    for v, shift in zip(used, shifts, strict=True):
        cases |= codes[v].astype(np.int64) << shift
    waiting: list[tuple[Array, Array, Array, int]]
    waiting = [(np.arange(len(jobs)), cases, np.ones(len(cases)), -1)]
    while waiting:
        at, cases, weights, told_apart = waiting.pop()
        if (read := np.bitwise_or.reduce(needs[at])) != told_apart:
            number, cases = pd.factorize(cases & read)
            weights = np.bincount(number, weights)
        optional = int(read & ~np.bitwise_and.reduce(needs[at]))
        if optional and len(at) > max(FEW_JOBS, LITTLE_WORK // len(cases)):
            first = (needs[at] & optional & -optional) > 0  # reads the first optional variable
            waiting += [(at[part], cases, weights, read) for part in (first, ~first)]
        else:
            fewer = np.empty((len(codes), len(cases)), codes.dtype)
            fewer[used] = (cases & fields[:, None]) >> shifts[:, None]
            yield at, (fewer, weights.astype(np.int32))
