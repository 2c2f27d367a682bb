"""Keep the compiled executor's tables in range, and notice where that is not enough.

Each slot carries two bounds for all its rows: `low`, which no cell but a zero is under, and
`high`. They follow from the operands' bounds at no cost, and a table is measured and rescaled
only when they no longer rule out an underflow or overflow. If the measured values cannot rule
it out either, the row is marked unsafe.
"""

import math
from typing import Any, NamedTuple

from factorlab.algebra.compiled.simd import advance
from factorlab.algebra.tables import TINY
from factorlab.jit import inlined, plain

HUGE = 2.0**900
MOST_LANES = 64  # every number of lanes divides it


class Ranges(NamedTuple):
    """Pointers to what is known of each slot's range."""

    lanes: int
    inputs: int  # slots up to this one cannot be written
    work: Any
    places: Any  # (slots,)
    cells: Any  # (slots,)
    low: Any  # (slots,)
    high: Any  # (slots,)
    shifts: Any  # (slots, lanes)
    unsafe: Any  # (lanes,)
    scratch: Any  # (3, MOST_LANES)


@inlined
def bound_product(ranges: Ranges, out: int, a: int, b: int, terms: int) -> None:
    """Make it safe to contract `a` and `b`, and set the bounds of the result."""
    low, high = ranges.low, ranges.high
    low[out] = low[a] * low[b]
    if low[out] < TINY or high[a] * high[b] > HUGE:
        low[out] = _make_room(ranges, a, b)
    high[out] = high[a] * high[b] * terms


@plain
def _make_room(ranges: Ranges, a: int, b: int) -> float:
    """Rescale one operand or both, and return the low bound of their product."""
    if ranges.cells[a] > ranges.cells[b]:
        a, b = b, a
    lows_a, lows_b = ranges.scratch, advance(ranges.scratch, MOST_LANES)
    _rescale(ranges, a, lows_a)
    low: float = ranges.low[a] * ranges.low[b]
    if low >= TINY and ranges.high[b] <= HUGE:
        return low
    _rescale(ranges, b, lows_b)
    low = 1.0
    for lane in range(ranges.lanes):
        if lows_a[lane] * lows_b[lane] < TINY:
            ranges.unsafe[lane] = 1.0
        elif not ranges.unsafe[lane]:
            low = min(low, lows_a[lane] * lows_b[lane])
    return low


@plain
def _rescale(ranges: Ranges, slot: int, lows: Any) -> None:
    """Bring each row's largest cell into [1/2, 1), and write its smallest to `lows`."""
    lanes = ranges.lanes
    if slot <= ranges.inputs:
        for lane in range(lanes):
            lows[lane] = ranges.low[slot]
        return
    table, count = advance(ranges.work, ranges.places[slot]), ranges.cells[slot] * lanes
    tops, span = advance(ranges.scratch, 2 * MOST_LANES), min(count, MOST_LANES)
    for j in range(span):
        tops[j], lows[j] = 0.0, math.inf
    for start in range(0, count, span):  # in stripes, which vectorise for any number of lanes
        for j in range(min(span, count - start)):
            cell = abs(table[start + j])
            tops[j] = cell if cell > tops[j] else tops[j]
            lows[j] = cell if (cell < lows[j]) & (cell > 0) else lows[j]
    for j in range(span - 1, lanes - 1, -1):
        tops[j - lanes], lows[j - lanes] = (
            max(tops[j - lanes], tops[j]),
            min(lows[j - lanes], lows[j]),
        )

    ranges.low[slot] = ranges.high[slot] = 1.0
    for lane in range(lanes):
        power = max(math.frexp(tops[lane])[1], -1000)
        ranges.shifts[slot * lanes + lane] += power
        tops[lane] = math.ldexp(1.0, -power)
        lows[lane] = min(lows[lane] * tops[lane], 1.0)
        if not ranges.unsafe[lane]:
            ranges.low[slot] = min(ranges.low[slot], lows[lane])
    for j in range(lanes, span):
        tops[j] = tops[j - lanes]
    for start in range(0, count, span):
        for j in range(min(span, count - start)):
            table[start + j] *= tops[j]


@plain
def centre_logs(ranges: Ranges, slot: int) -> None:
    """Move each row's largest log into its shift, so that differences keep their digits."""
    lanes, table = ranges.lanes, advance(ranges.work, ranges.places[slot])
    for lane in range(lanes):
        top = -math.inf
        for at in range(lane, ranges.cells[slot] * lanes, lanes):
            top = max(top, table[at])
        if top > -math.inf:
            ranges.shifts[slot * lanes + lane] += top
            for at in range(lane, ranges.cells[slot] * lanes, lanes):
                table[at] -= top
