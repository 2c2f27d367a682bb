"""Gibbs chains on a model of tables: single variables in a kernel, and blocks by exact plans."""

import contextlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab import jit
from factorlab.algebra import traceback
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.solver import Solver
from factorlab.algebra.tables import Tables
from factorlab.aliases import STATE, Array
from factorlab.errors import TooLarge
from factorlab.inference.approximate.graph import Given, Wiring, bounds, cells_of, ranges
from factorlab.inference.approximate.propagation import BeliefPropagation
from factorlab.models.cache import remembered
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import fit
from factorlab.planning.plan import Plan, Problem
from factorlab.planning.program import Goal, Request
from factorlab.planning.search import search

TIGHT = math.log(1e-5)  # a table with a cell this far below its largest would trap a chain
WHOLE_FLOPS, WHOLE_FACTORS = 1e8, 20_000  # up to these, the whole model is one block
SHARED_FLOPS = 1e6  # up to this, one plan serves all evidence
BLOCK_FLOPS = 20  # for each cell of a block's tables, in a plan that every sweep runs
UNIFORMS = 1 << 18  # drawn at once
ACCURATE = 1e-200  # a sum of products above this has lost nothing that matters


class Block:
    """Variables that are drawn together and exactly, given all others.

    If `whole`, its total is that of the model, and not only of the factors that it touches.
    """

    def __init__(self, engine: BeliefPropagation, free: Array, whole: bool = False) -> None:
        graph, g, self._limits = engine.graph, engine.graph.wiring, engine.limits
        fielded = np.arange(len(graph.sizes)) if whole else free
        factors = np.arange(len(g.tables)) if whole else np.unique(g.owners[g.edges(free)])
        self.free, self.variables = free, np.union1d(fielded, g.ends[cells_of(g.firsts, factors)])
        self._inside = np.searchsorted(self.variables, free)
        self._cells = cells_of(g.starts, fielded), ranges(g.tables[factors], graph.cells[factors])
        self._starts = bounds(np.concatenate([graph.sizes[fielded], graph.cells[factors]]))
        number = {v: i for i, v in enumerate(self.variables.tolist())}
        scopes = [*fielded[:, None].tolist(), *map(g.scope, factors.tolist())]
        problem = Problem(
            tuple([engine.snapshot.problem.names[v] for v in number]),
            tuple(graph.sizes[self.variables].tolist()),
            tuple([tuple([number[v] for v in scope]) for scope in scopes]),
            observed=frozenset(range(len(number))).difference(self._inside.tolist()),
        )
        self._problem, self.flops, self.size = problem, math.inf, self._starts[-1]
        self.cache: dict[Any, Any] = {}
        with contextlib.suppress(TooLarge):
            self.flops = search(problem, effort=0).flops

    @remembered
    def _plan(self) -> Plan:
        return search(self._problem)

    @remembered
    def _solver(self, goal: Goal) -> Solver:
        program = fit(self._plan(), Request(goal, varying=len(self._problem.inputs)), self._limits)
        return Solver(program, Snapshot.pack([]), SumProduct, "auto")

    def tables(self, given: Given) -> Tables:
        """Pick its tables out of those of one case."""
        parts = given.fields[0, self._cells[0]], given.tables.logs[0, self._cells[1]]
        return Tables(np.concatenate(parts)[:, None], self._starts, in_logs=True)

    def _evidence(self, states: Array) -> Array:
        known = states[self.variables, None].astype(STATE)
        known[self._inside] = -1
        return known

    def draw(self, tables: Tables, states: Array, n: int, rng: "np.random.Generator") -> Array:
        """Draw its states (free, n), given possible states (variables,) of the rest."""
        drawn = traceback.draw(self._solver(Goal.PICKS), self._evidence(states), tables, n, rng)
        assert drawn is not None
        return drawn if len(drawn) == len(self.free) else drawn[self._inside]

    def total(self, tables: Tables, states: Array) -> float:
        """Return the log of its total."""
        return float(self._solver(Goal.TOTAL).run(self._evidence(states), tables).normalize()[0][0])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}


class Sampler:
    """Chooses the blocks for a model of tables, and runs chains.

    Parameters
    ----------
    engine : BeliefPropagation
        It has the graph, and finds possible states to start from.
    named : list of lists of names, or None
        The user's blocks, where names that the model lacks are skipped; None chooses them.
    """

    def __init__(self, engine: BeliefPropagation, named: Sequence[Sequence[str]] | None) -> None:
        self.engine, self.graph, self.named = engine, engine.graph, named
        self.dtype = np.min_scalar_type(self.graph.sizes.max(initial=0))
        self.cache: dict[Any, Any] = {}

    @remembered
    def whole(self, observed: frozenset[int]) -> list[Block]:
        """Return the one block that holds everything hidden in a list, if that is cheap."""
        if self.named is not None or len(self.graph.tables) > WHOLE_FACTORS:
            return []
        if observed and (shared := self.whole(frozenset())) and shared[0].flops <= SHARED_FLOPS:
            return shared
        block = Block(self.engine, self._hidden(observed), whole=True)
        return [block] if block.flops <= WHOLE_FLOPS else []

    def _hidden(self, observed: frozenset[int]) -> Array:
        return np.setdiff1d(np.arange(len(self.graph.sizes)), np.fromiter(observed, np.int64))

    @remembered
    def blocks(self, observed: frozenset[int], tight: bytes) -> tuple[list[Block], Array]:
        """Return the blocks, given which factors are tight, and the variables that none holds."""
        graph, g, number = self.graph, self.graph.wiring, self.engine.snapshot.number
        if whole := self.whole(observed):
            return whole, np.empty(0, np.int64)
        hidden = self._hidden(observed)
        units = {f: [f] for f in np.flatnonzero(np.frombuffer(tight, bool)).tolist()}
        for family in graph.families:
            units |= {f: family * (f == family[0]) for f in family}
        named = [[number[name] for name in names if name in number] for names in self.named or ()]
        frees = [hidden[np.isin(hidden, variables)] for variables in named]
        blocks = [Block(self.engine, free) for free in frees if len(free)]
        # Neighbouring units go together, and are split until each plan is cheap. The first splits
        # overlap, so that no border holds a variable in place.
        order = (graph.order[0] - len(graph.sizes)).tolist() if units else []
        waiting = [every := [units[f] for f in order if units.get(f)]]
        while waiting:
            some = waiting.pop()
            factors = np.array([f for unit in some for f in unit], np.int64)
            if len(free := np.intersect1d(g.ends[cells_of(g.firsts, factors)], hidden)) > 1:
                block = Block(self.engine, free)
                if len(some) == 1 or block.flops <= BLOCK_FLOPS * block.size:
                    blocks.append(block)
                else:
                    size = 2 * len(some) // 3 if 5 * len(some) > len(every) else -(-len(some) // 2)
                    waiting += [some[:size], some[-size:]]
        return blocks, np.setdiff1d(hidden, np.concatenate([hidden[:0], *(b.free for b in blocks)]))

    def tight(self, given: Given) -> bytes:
        """Mark the factors that need a block, unless the user has named the blocks."""
        limit = TIGHT if len(self.graph.tables) <= WHOLE_FACTORS else -math.inf
        marked = self.graph.with_cells(given.tables.logs <= limit)
        return (marked & (self.named is None)).tobytes()

    def start(self, given: Given, shifts: Array) -> Array | None:
        """Find possible states, as far as may be those that `shifts` count round to."""
        graph = self.graph
        states = np.arange(graph.starts[-1]) - graph.starts[:-1].repeat(graph.sizes)
        ranks = (states + shifts.repeat(graph.sizes)) % graph.sizes.repeat(graph.sizes)
        if graph.with_cells(given.tables.logs == -np.inf).any():
            return self.engine.possible(given, ranks)
        return graph.best(np.where(given.fields[0] > -np.inf, ranks, -1))

    def run(
        self,
        moves: tuple[list[Block], Array],
        given: Given,
        states: Array,
        count: int,
        rng: "np.random.Generator",
    ) -> Array:
        """Sweep `count` times from `states`, which follow; return all (variables, count)."""
        (blocks, alone), graph = moves, self.graph
        kept, tables = np.empty((count, len(states)), self.dtype), [b.tables(given) for b in blocks]
        fields = given.fields[0] - graph.tops(given.fields[0])
        numbers = fields, np.exp(fields), given.tables.logs[0], given.tables.weights[0]
        sweep = _sweeping.choose("auto", 2e-05 * count * len(alone))
        work = np.empty(graph.sizes.max(initial=0))
        step = 1 if blocks else max(1, UNIFORMS // (len(states) + 1))
        for first in range(0, count, step):
            for block, own in zip(blocks, tables, strict=True):
                states[block.free] = block.draw(own, states, 1, rng)[:, 0]
            part = kept[first : first + step]
            uniforms = rng.random((len(part), len(alone)))
            sweep(graph.wiring, graph.strides, alone, numbers, uniforms, states, part, work)
        return kept.T


@jit.inlined
def _cell(g: Wiring, strides: Array, states: Array, edge: int) -> int:
    """Return the cell of an edge's table that `states` select, with its own variable in state 0."""
    f = g.owners[edge]
    cell: int = g.tables[f] - states[g.ends[edge]] * strides[edge]
    for e in range(g.firsts[f], g.firsts[f + 1]):
        cell += states[g.ends[e]] * strides[e]
    return cell


def sweep(
    g: Wiring,
    strides: Array,
    variables: Array,
    numbers: tuple[Array, Array, Array, Array],
    uniforms: Array,
    states: Array,
    kept: Array,
    work: Array,
) -> None:
    """Draw each of `variables` given the rest, once for each row of `kept`, and keep the states.

    `numbers` are the fields and the tables, each as logs and as weights of at most one.
    """
    field_logs, field_weights, logs, weights = numbers
    for t in range(len(kept)):
        for i in range(len(variables)):
            v = variables[i]
            start, odds, total = g.starts[v], work[: g.starts[v + 1] - g.starts[v]], 0.0
            for s in range(len(odds)):
                odds[s] = field_weights[start + s]
            for e in g.around[g.spans[v] : g.spans[v + 1]]:
                cell, stride = _cell(g, strides, states, e), strides[e]
                for s in range(len(odds)):
                    odds[s] *= weights[cell + s * stride]
            for s in range(len(odds)):
                total += odds[s]
                odds[s] = total
            if total < ACCURATE:
                top, total = -math.inf, 0.0
                for s in range(len(odds)):
                    odds[s] = field_logs[start + s]
                    for e in g.around[g.spans[v] : g.spans[v + 1]]:
                        odds[s] += logs[_cell(g, strides, states, e) + s * strides[e]]
                    top = max(top, odds[s])
                for s in range(len(odds)):
                    total += math.exp(odds[s] - top)
                    odds[s] = total
            point, state = (1 - uniforms[t, i]) * total, 0
            for s in range(len(odds) - 1):
                state += odds[s] < point
            states[v] = state
        for v in range(len(states)):
            kept[t, v] = states[v]


_sweeping = jit.Kernel(sweep, _nrt=False)
