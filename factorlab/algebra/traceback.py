"""Read assignments off a contraction: the best, the k best, and exact draws.

Each function takes the states of one case, as an array (variables, 1), and fills in the hidden
ones. If nothing has any weight, the result is empty.
"""

import heapq
import itertools
import math
from collections.abc import Iterator

import numpy as np

from factorlab.algebra.array_executor import candidates
from factorlab.algebra.executor import NO_PICKS, Picks
from factorlab.algebra.solver import Solver
from factorlab.algebra.tables import Results, Tables
from factorlab.aliases import Array
from factorlab.planning.program import PICK, Program

Scored = tuple[float, Array]  # a log weight, and the states (variables,) that have it


def best(
    solver: Solver, states: Array, given: Tables | None, tolerance: float = 0.0
) -> list[Scored]:
    """Find the best assignment with a max-plus solver for `Goal.PICKS`.

    At each pick, and between slices, the first within `tolerance` of the best wins.
    """
    found: list[Scored] = []
    for within in _slices(solver, states):
        picks = Picks(np.maximum(within, 0), NO_PICKS.uniforms, tolerance)
        score = solver.run_slice(within, given, picks).cells.item(0)
        if score > (found[0][0] + tolerance if found else -math.inf):
            found = [(score, picks.states[:, 0])]
    return found


def k_best(solver: Solver, states: Array, given: Tables | None, k: int) -> list[Scored]:
    """Find the `k` best assignments, best first, with a max-plus solver for `Goal.TRACE`."""
    found: list[Scored] = []
    for within in _slices(solver, states):
        ranked = _in_order(solver, solver.run_slice(within, given), np.maximum(within[:, 0], 0))
        found = list(itertools.islice(heapq.merge(found, ranked, key=lambda pair: -pair[0]), k))
    return found


def draw(
    solver: Solver, states: Array, given: Tables | None, n: int, rng: "np.random.Generator"
) -> Array | None:
    """Draw (variables, n) states with a sum-product solver for `Goal.PICKS`, or return None."""
    slices = list(_slices(solver, states))
    shares = np.zeros(n, np.int64)
    if len(slices) > 1:
        totals = np.array([solver.run_slice(within, given).normalize()[0][0] for within in slices])
        if totals.max() == -math.inf:
            return None
        weights = np.exp(totals - totals.max())
        shares = rng.choice(len(slices), n, p=weights / weights.sum())
    drawn = np.empty((len(states), n), np.int64)
    for index in np.unique(shares):
        chosen = shares == index
        start = np.maximum(slices[index], 0).repeat(chosen.sum(), 1)
        picks = Picks(start, rng.random((len(_picks(solver.program)), start.shape[1])))
        if solver.run_slice(slices[index], given, picks).normalize()[0][0] == -math.inf:
            return None
        drawn[:, chosen] = picks.states
    return drawn


def _slices(solver: Solver, states: Array) -> Iterator[Array]:
    if not solver.program.plan.sliced:
        return iter([states])
    return (within for within, _ in solver.slices(states))


def _picks(program: Program) -> list[tuple[int, int, int, int]]:
    return [instruction for instruction in program.code if instruction[0] == PICK]


def _in_order(solver: Solver, results: Results, start: Array) -> Iterator[Scored]:
    """Yield every assignment that has weight, best first.

    An assignment follows an earlier one up to some pick, takes a worse option there, and the
    best options after. The tables of the up pass say exactly what that costs.
    """
    program, cells = solver.program, results.cells[:, 0]
    sizes = program.plan.problem.sizes
    tables = [
        (cells[first:last].reshape([sizes[v] for v in axes]), axes)
        for axes, first, last in zip(
            program.wanted, results.starts, results.starts[1:], strict=False
        )
    ]
    scopes = [program.scopes[out] for _, out, _, _ in _picks(program)]
    operands = list(zip(tables[1::2], tables[2::2], strict=True))
    contexts = [sorted({*a[1], *b[1]} - {*s}) for (a, b), s in zip(operands, scopes, strict=True)]
    known: dict[tuple[int, ...], tuple[Array, Array]] = {}

    def options(pick: int, states: list[int]) -> tuple[Array, Array]:
        """Return a pick's options, best first, and how far each is behind the best."""
        key = (pick, *(states[v] for v in contexts[pick]))
        if key not in known:
            column = {v: np.array([states[v]]) for v in contexts[pick]}
            scores = candidates(solver.semiring, operands[pick], scopes[pick], column)[0]
            order = np.argsort(-scores, kind="stable")[: np.isfinite(scores).sum()]
            known[key] = order, scores[order[0]] - scores[order]
        return known[key]

    serial = itertools.count()
    waiting = [(-cells.item(0), next(serial), start.tolist(), 0, 0)]
    while waiting and waiting[0][0] < math.inf:
        loss, _, parent, first, rank = heapq.heappop(waiting)
        states = parent.copy()
        for pick in range(first, len(scopes)):
            order, behind = options(pick, states)
            if rank + 1 < len(order):
                worse = loss + (behind.item(rank + 1) - behind.item(rank))
                heapq.heappush(waiting, (worse, next(serial), states, pick, rank + 1))
            choice, rank = order.item(rank), 0
            for v in reversed(scopes[pick]):
                choice, states[v] = divmod(choice, sizes[v])
        yield -loss, np.array(states, np.int64)
