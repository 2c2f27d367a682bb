"""Pass a message along sequences, with JAX or PyTorch arrays."""

import math
from collections.abc import Sequence
from typing import Any

from factorlab.algebra.foreign.cells import Cells, Wide, trusted
from factorlab.algebra.foreign.executor import Term, Variables, prepare, run, solve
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
