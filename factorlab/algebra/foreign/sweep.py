"""Pass a message along sequences, with JAX or PyTorch arrays."""

import math
from collections.abc import Sequence
from typing import Any

from factorlab.algebra.foreign.cells import Cells, Wide, exponent, lost, power, trusted
from factorlab.algebra.foreign.executor import Term, Variables, prepare, run, solve
from factorlab.algebra.tables import LOG2
from factorlab.planning.limits import Limits
from factorlab.planning.program import Goal

# Without a compiled loop, steps are multiplied in pairs up to these sizes: of a message, and of
# one step's matrices for all sequences.
PAIRED_MESSAGE, PAIRED_MATRICES = 32, 4096


def sweep(
    constants: Sequence[Term],
    varying: Sequence[Term],
    source: Variables,
    target: Variables,
    limits: Limits,
) -> tuple[Wide, Any]:
    """Start from a table of ones, and contract it with one step's tables after another.

    Parameters
    ----------
    constants, varying : sequence of Term
        The tables of a step, with no cell much above one. In place of rows, those that vary have
        the two axes (steps, sequences).
    source, target : tuple of Variable
        The axes of the message before and after a step.

    Returns
    -------
    messages : Wide of shape (steps, sequences, sizes...)
        After each step, with a largest cell near one.
    growth : (steps, sequences) array
        The exponent of two that each step's message has been divided by, beyond the last one's.
    """
    like: Wide = varying[0].cells
    library, (steps, count), sizes = like.library, like.shape[:2], [v.size for v in source]
    start, cells = like.indicator(True).broadcast(count, *sizes), math.prod(sizes)
    if not library.has_loops and cells <= PAIRED_MESSAGE and count * cells**2 <= PAIRED_MATRICES:
        rows = [Term(scope, x.reshape(steps * count, *x.shape[2:])) for scope, x in varying]
        matrices = solve([*rows, *constants], source + target, Goal.TOTAL, limits)[0].cells
        first = start.reshape(1, count, 1, cells)
        messages, totals = _in_pairs(
            first, *matrices.reshape(steps, count, cells, cells).levelled(2)
        )
        growth = library.xp.concat([totals[:1], totals[1:] - totals[:-1]])
        return messages.reshape(steps, count, *sizes), growth

    one_step = [Term(source, start), *(Term(scope, x[0]) for scope, x in varying), *constants]
    program = prepare(one_step, target, Goal.TOTAL, limits)
    tables = [start, *(term.cells for term in (*varying, *constants))]

    def scan(first: Cells, *others: Cells) -> Any:
        def step(message: Cells, rows: list[Cells]) -> Cells:
            return run(program, [message.levelled()[0], *rows, *others[len(varying) :]])[0]

        lean = library.forgetful(step) if isinstance(first, Wide) and library.has_loops else step
        return library.scan(lean, first, others[: len(varying)])

    # Plain floats are several times quicker, and right unless some state falls far behind.
    (quick,) = scan(*[Cells(table.semiring, table.plain()) for table in tables]).parts
    messages = library.either(trusted(quick), Wide.from_weights(quick), lambda: scan(*tables))
    return messages.levelled(2)  # type: ignore[no-any-return]


def quick_total(
    first: Cells,
    local: Cells,
    constants: Sequence[Term],
    varying: Sequence[Term],
    source: Variables,
    target: Variables,
    limits: Limits,
) -> tuple[Any, Any]:
    """Pass a message of plain floats along without storing it, in a compiled loop.

    Each step contracts it with its tables, as `sweep` does, and multiplies it by its `local` one.

    Returns
    -------
    logs : (sequences,) array
        Of the last message's sum.
    right : bool array
        Whether no underflow can have changed them.
    """
    library, xp, floats = first.library, first.xp, first.parts[0]
    one_step = [Term(source, first), *(Term(scope, x[0]) for scope, x in varying), *constants]
    program = prepare(one_step, target, Goal.TOTAL, limits)
    tables = [first, local, *(term.cells for term in (*varying, *constants))]

    def total(tables: list[Cells], slack: float) -> tuple[Any, Any, Any]:
        """Return the sums, their exponents, and the smallest cell on the way."""

        def step(carry: Any, rows: list[Cells]) -> Any:
            message, shifts, lowest = carry
            (sums,) = run(program, [message, *rows[1:], *tables[2 + len(varying) :]])[0].parts
            shift, weights = exponent(message.largest()), rows[0].parts[0]
            lowest = xp.minimum(lowest, library.detach(sums))
            if slack:
                cells = (sums + slack) * power(-shift) * (weights + slack) + slack
            else:
                cells = sums * power(-shift) * weights
            return Cells(first.semiring, cells), shifts + xp.astype(shift, xp.int32), lowest

        start = tables[0].map(lambda cells: cells + slack)
        carry = start, xp.zeros_like(first.largest(), dtype=xp.int32), xp.ones_like(floats)
        last, shifts, lowest = library.fold(step, carry, tables[1 : 2 + len(varying)])
        return last.flat().sum(1).parts[0][:, 0], shifts.reshape(-1), lowest

    sums, shifts, lowest = total(tables, 0.0)

    def bracketed() -> Any:
        """Add all that may have been lost, wherever it may have been, and see if that matters."""
        upper, upper_shifts, _ = total(
            [table.map(library.detach) for table in tables], lost(floats)
        )
        upper *= power(xp.astype(upper_shifts - shifts, sums.dtype))
        return xp.all(upper <= library.detach(sums) * (1 + 16 * xp.finfo(sums.dtype).eps))

    right = library.either(trusted(lowest), xp.asarray(True), bracketed) & xp.all(trusted(sums))
    logs = xp.log(xp.where(trusted(sums), sums, 1.0)) + LOG2 * xp.astype(shifts, sums.dtype)
    return logs, right


def _in_pairs(first: Wide, matrices: Any, shifts: Any) -> tuple[Any, Any]:
    """Multiply a vector by each prefix of ``matrices * 2 ** shifts``, in logarithmic depth."""
    xp, steps = first.xp, len(matrices)
    before, totals = first, xp.zeros_like(shifts[:1])
    if steps > 1:
        pairs, more = (matrices[0 : steps - 1 : 2] @ matrices[1::2]).levelled(2)
        odd, odd_totals = _in_pairs(first, pairs, more + shifts[0 : steps - 1 : 2] + shifts[1::2])
        half = (steps + 1) // 2
        before, totals = first.join(odd)[:half], xp.concat([totals, odd_totals])[:half]
    even, more = (before @ matrices[::2]).levelled(2)
    totals = totals + shifts[::2] + more
    if steps == 1:
        return even, totals

    def weave(a: Any, b: Any) -> Any:
        woven = xp.stack([a[: len(b)], b], axis=1).reshape(-1, *b.shape[1:])
        return xp.concat([woven, a[len(b) :]])

    return even.map(weave, odd), weave(totals, odd_totals)
