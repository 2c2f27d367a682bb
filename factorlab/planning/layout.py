"""Place the tables of a program in one buffer, reusing the room of those that are done with."""

import math
from typing import NamedTuple

import numpy as np

from factorlab.aliases import Array
from factorlab.jit import Kernel


class Layout(NamedTuple):
    """Sizes and places, in cells. They are floats, as a plan may be too large to run."""

    cells: Array  # (slots,)
    offsets: Array  # (slots,): the place of each computed slot in the buffer
    last_use: Array  # (slots,): the last instruction that reads it
    buffer: float
    largest: float  # the largest table that is written, or read as a whole
    flops: float


@Kernel
def measure(
    code: Array, stored: Array, reads: Array, starts: Array, members: Array, sizes: Array
) -> tuple[Array, float, float]:
    """Return the `cells`, `largest` and `flops` of a `Layout`.

    `stored` and `reads` say which instructions write a table, and which read their operands whole.
    """
    cells = np.ones(len(starts) - 1)
    for slot in range(len(cells)):
        for i in range(starts[slot], starts[slot + 1]):
            cells[slot] *= sizes[members[i]]
    seen = np.full(len(sizes), -1, np.int64)
    largest = flops = 0.0
    for i in range(len(code)):
        if stored[i]:
            work = 1.0
            for slot in (code[i, 1], code[i, 2] * reads[i], code[i, 3] * reads[i]):
                largest = max(largest, cells[slot])
                for j in range(starts[slot], starts[slot + 1]):
                    if seen[members[j]] != i:
                        seen[members[j]] = i
                        work *= sizes[members[j]]
            flops += work
    return cells, largest, flops


@Kernel
def place(code: Array, stored: Array, cells: Array, outputs: Array) -> tuple[Array, Array, float]:
    """Return the `offsets`, `last_use` and `buffer` of a `Layout`.

    Sizes are rounded up to four significant bits, and each such size has a list of free places.
    """
    slots = len(cells)
    last_use = np.zeros(slots, np.int64)
    for i in range(len(code)):
        last_use[code[i, 2]] = last_use[code[i, 3]] = i
    for slot in outputs:
        last_use[slot] = len(code)

    offsets = np.zeros(slots)
    size_class = np.zeros(slots, np.int64)  # 0 for a slot that is not in the buffer
    next_free = np.zeros(slots, np.int64)
    first_free = np.zeros(8 * 1024, np.int64)
    buffer = 0.0
    for i in range(len(code)):
        out = code[i, 1]
        if stored[i]:
            grain, doublings = 1.0, 0
            while cells[out] > 16 * grain:
                grain, doublings = 2 * grain, doublings + 1
            grains = math.ceil(cells[out] / grain)
            size_class[out] = 8 * doublings + grains
            donor = first_free[size_class[out]]
            if donor:
                offsets[out], first_free[size_class[out]] = offsets[donor], next_free[donor]
            else:
                offsets[out] = buffer + (-buffer % 8 if grain > 2 else 0)  # on a cache line
                buffer = offsets[out] + grains * grain
        for slot in (code[i, 2], code[i, 3]):
            if size_class[slot] and last_use[slot] == i:
                next_free[slot], first_free[size_class[slot]] = first_free[size_class[slot]], slot
                size_class[slot] = 0
    return offsets, last_use, buffer
