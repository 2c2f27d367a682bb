"""A discrete model as flat arrays: the factor graph that the kernels walk."""

import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from factorlab import jit
from factorlab.algebra.semirings import LogSumExp
from factorlab.aliases import Array
from factorlab.models.evidence import Cases
from factorlab.models.markov_net import Stack
from factorlab.models.snapshot import Snapshot
from factorlab.planning.plan import components


class Wiring(NamedTuple):
    """Who is joined to whom. An edge is one axis of one factor, and they are numbered by factor.

    In a list of nodes, the factors are numbered after the variables.
    """

    starts: Array  # (variables + 1,) each variable's cells
    spans: Array  # (variables + 1,) each variable's part of `around`
    around: Array  # (edges,) the edges, sorted by variable
    firsts: Array  # (factors + 1,) each factor's edges
    ends: Array  # (edges,) each edge's variable
    owners: Array  # (edges,) and its factor
    slots: Array  # (edges + 1,) and the cells of its messages
    tables: Array  # (factors,) where each factor's table starts; several may share one

    def scope(self, f: int) -> list[int]:
        """Return a factor's variables."""
        scope: list[int] = self.ends[self.firsts[f] : self.firsts[f + 1]].tolist()
        return scope

    def edges(self, variables: Sequence[int] | Array) -> Array:
        """Return the edges of some variables."""
        return np.asarray(self.around[cells_of(self.spans, np.array(variables, np.int64))])


class Tables(NamedTuple):
    """The factors' numbers, with a first axis of rows, or of one row for all."""

    logs: Array  # (rows, cells), less the largest of each table
    weights: Array  # (rows, cells), their exponentials
    lows: Array  # (rows, factors) the least finite log


class Given(NamedTuple):
    """A graph with the evidence of some cases."""

    fields: Array  # (rows, variables' cells) the logs of evidence and of factors of one variable
    tables: Tables
    offsets: Array  # (rows or 1,) the log of what was divided out

    def row(self, row: int) -> "Given":
        """Select one row."""
        at = slice(row % len(self.offsets), row % len(self.offsets) + 1)
        tables = Tables(*(array[at] for array in self.tables))
        return Given(self.fields[row : row + 1], tables, self.offsets[at])


class FactorGraph:
    """The tables of a snapshot and of some stacks. Only those of several variables are factors.

    Attributes
    ----------
    sizes, starts, ends, firsts, tables
        As in `Wiring`.
    cells : (factors,) int array
    """

    def __init__(self, model: Snapshot, stacks: Sequence[Stack]) -> None:
        self.shown = len(model.shown)
        self.sizes = np.fromiter(model.problem.sizes, np.int64, len(model.variables))
        self.starts = bounds(self.sizes)
        inputs, count = model.problem.inputs, len(model.factors)
        logs = [model.tables.logs()[:, 0]]
        parts = [_flatten([(), *inputs[:count]], np.diff(model.tables.starts))]
        for factor, scopes in (stack for stack in stacks if len(stack.scopes)):
            logs.append(factor.detach().to(LogSumExp).values.ravel())
            (many, arity), cells = scopes.shape, self.sizes[scopes[0]].prod()
            own = np.arange(many) < (many if factor.batch_shape else 1)
            parts.append((scopes.ravel(), np.full(many, arity), np.full(many, cells), own))
        parts.append(_flatten(inputs[count:], [model.problem.cells(s) for s in inputs[count:]]))
        ends, arities, cells, own = map(np.concatenate, zip(*parts, strict=True))
        self._logs, self._varying = np.concatenate(logs), len(inputs) - count
        self._bounds, self._table = bounds(cells[own]), own.cumsum() - 1
        places, unary, self._joining = self._bounds[self._table], arities == 1, arities > 1
        self._sources = ranges(places[unary], cells[unary])
        self._targets = ranges(self.starts[ends[unary.repeat(arities)]], cells[unary])
        self.ends, self.firsts = ends[self._joining.repeat(arities)], bounds(arities[self._joining])
        self.tables, self.cells = places[self._joining], cells[self._joining]
        #: Whether the factors are the same for every case.
        self.fixed = not (self.tables >= len(self._logs)).any()

    @cached_property
    def wiring(self) -> Wiring:
        """The arrays for the kernels."""
        return wire(self.sizes, self.ends, self.firsts, self.tables)

    @cached_property
    def order(self) -> tuple[Array, bool]:
        """The nodes breadth first, and whether the graph has no loops."""
        return traverse(self.wiring)

    @cached_property
    def families(self) -> list[list[int]]:
        """The groups of factors that auxiliary variables join."""
        wiring = self.wiring
        factors = np.unique(wiring.owners[wiring.ends >= self.shown]).tolist()
        groups = components([wiring.scope(f) for f in factors], range(self.shown))
        return [[factors[i] for i in group] for group in groups]

    @cached_property
    def _family_of(self) -> dict[int, list[int]]:
        return {f: family for family in self.families for f in family}

    def region(self, variables: Sequence[int]) -> list[int]:
        """Return a factor, or a family of them, that holds all of `variables`, if there is one."""
        g = self.wiring
        for f in g.owners[g.edges([min(variables, key=lambda v: g.spans[v + 1] - g.spans[v])])]:
            region = self._family_of.get(f, [f])
            if {v for each in region for v in g.scope(each)}.issuperset(variables):
                return region
        return []

    @cached_property
    def strides(self) -> Array:
        """How far apart the states of each edge lie in its table."""
        strides, lasts = np.ones(len(self.ends), np.int64), self.firsts[1:] - 1
        for back in range(1, np.diff(self.firsts).max(initial=0)):
            edges = (lasts - back)[lasts - back >= self.firsts[:-1]]
            strides[edges] = strides[edges + 1] * self.sizes[self.ends[edges + 1]]
        return strides

    def positions(self, states: Array) -> Array:
        """Return the cell of each factor's own table that states (..., variables) select."""
        return np.add.reduceat(states[..., self.ends] * self.strides, self.firsts[:-1], -1)

    def scores(self, given: Given, states: Array) -> Array:
        """Return the log weights (...) of states (..., variables) in one case."""
        fields = given.fields[0, self.starts[:-1] + states].sum(-1)
        factors = given.tables.logs[0, self.tables + self.positions(states)].sum(-1)
        return np.asarray(fields + factors + given.offsets[0])

    def tops(self, scores: Array) -> Array:
        """Return for each cell the highest of its variable's scores (cells,)."""
        return np.maximum.reduceat(scores, self.starts[:-1]).repeat(self.sizes)

    def best(self, scores: Array) -> Array:
        """Return each variable's first state of highest score, given all scores (cells,)."""
        cells = np.flatnonzero(scores == self.tops(scores))
        return np.asarray(cells[np.searchsorted(cells, self.starts[:-1])] - self.starts[:-1])

    def with_cells(self, marked: Array) -> Array:
        """Say for each factor whether any row marks one of its cells, given (rows, cells)."""
        counts = bounds(np.asarray(marked.any(0)))
        return np.asarray(counts[self.tables + self.cells] > counts[self.tables])

    def row_bytes(self) -> int:
        """Return about the memory that one case takes, with its messages."""
        tables = self._bounds[-1] * bool(self._varying)
        return int(8 * (4 * self.starts[-1] + 2 * self.sizes[self.ends].sum() + 5 * tables))

    def given(self, cases: Cases) -> Given:
        """Put the evidence of some cases in."""
        rows, brought = cases.states.shape[1], cases.likelihoods
        logs = np.empty((1, 0)) if brought is None else brought.logs().T
        own = self._bounds[-1] - len(self._logs)
        fields, tables, offsets = self._scale(logs[:, :own]) if own else self._constant
        fields = np.array(np.broadcast_to(fields, (rows, fields.shape[1])), order="C")
        if cases.weighted:
            fields[:, cells_of(self.starts, np.array(cases.weighted))] += logs[:, own:]
        seen = np.fromiter(cases.observed | cases.partly, np.int64)
        cells, sizes = cells_of(self.starts, seen), self.sizes[seen]
        states = cases.states[seen].T.repeat(sizes, 1)
        wrong = (states >= 0) & (states != cells - self.starts[seen].repeat(sizes))
        fields[:, cells] = np.where(wrong, -np.inf, fields[:, cells])
        return Given(fields, tables, offsets)

    @cached_property
    def _constant(self) -> Given:
        return self._scale(np.empty((1, 0)))

    def _scale(self, varying: Array) -> Given:
        logs = np.empty((len(varying), self._bounds[-1]))
        logs[:, : len(self._logs)], logs[:, len(self._logs) :] = self._logs, varying
        tops = np.maximum.reduceat(logs, self._bounds[:-1], 1)
        logs -= np.where(tops > -np.inf, tops, 0.0).repeat(np.diff(self._bounds), 1)
        lows = np.minimum.reduceat(np.where(logs > -np.inf, logs, 0.0), self._bounds[:-1], 1)
        rows, width = len(logs), self.starts[-1]
        targets = self._targets + width * np.arange(rows)[:, None]
        fields = np.bincount(targets.ravel(), logs[:, self._sources].ravel(), rows * width)
        tables = Tables(logs, np.exp(logs), lows.take(self._table[self._joining], 1))
        fields = fields.astype(float, copy=False).reshape(rows, width)
        return Given(fields, tables, tops[:, self._table].sum(1))


def _flatten(scopes: Sequence[Sequence[int]], cells: Sequence[int] | Array) -> tuple[Array, ...]:
    """Return the ends, arities and cells of some factors, and that each has its own table."""
    ends = np.fromiter(itertools.chain.from_iterable(scopes), np.int64)
    arities = np.fromiter(map(len, scopes), np.int64)
    return ends, arities, np.array(cells, np.int64), np.ones(len(scopes), bool)


def wire(sizes: Array, ends: Array, firsts: Array, tables: Array) -> Wiring:
    """Complete a `Wiring`."""
    spans, around = bounds(np.bincount(ends, minlength=len(sizes))), ends.argsort(kind="stable")
    owners = np.arange(len(firsts) - 1).repeat(np.diff(firsts))
    return Wiring(bounds(sizes), spans, around, firsts, ends, owners, bounds(sizes[ends]), tables)


def bounds(counts: Array) -> Array:
    """Return where parts of these sizes start when laid end to end, and where the last stops."""
    return np.concatenate([[0], counts.cumsum()]).astype(np.int64, copy=False)


def ranges(starts: Array, counts: Array) -> Array:
    """Lay the ranges of `counts` numbers from `starts` end to end."""
    return np.asarray((starts - bounds(counts)[:-1]).repeat(counts) + np.arange(counts.sum()))


def cells_of(starts: Array, parts: Array) -> Array:
    """Return the cells of some `parts`, given the `bounds` of all."""
    return ranges(starts[parts], starts[parts + 1] - starts[parts])


def traverse(wiring: Wiring) -> tuple[Array, bool]:
    """Return the nodes breadth first, and whether the graph has no loops."""
    nodes = len(wiring.spans) + len(wiring.firsts) - 2
    order, reached = np.empty(nodes, np.int64), np.zeros(nodes, np.bool_)
    parts = _breadth_first.choose("auto", 2e-6 * len(wiring.ends))(wiring, order, reached)
    return order, bool(len(wiring.ends) == nodes - parts)


@jit.Kernel
def _breadth_first(g: Wiring, order: Array, reached: Array) -> int:
    """Fill `order`, and count the connected parts."""
    variables = len(g.spans) - 1
    head = tail = parts = 0
    for root in range(len(order)):
        if not reached[root]:
            order[tail], reached[root] = root, True
            tail, parts = tail + 1, parts + 1
        while head < tail:
            node, head = order[head], head + 1
            f = node - variables
            start, stop = (
                (g.spans[node], g.spans[node + 1]) if f < 0 else (g.firsts[f], g.firsts[f + 1])
            )
            for i in range(start, stop):
                other = variables + g.owners[g.around[i]] if f < 0 else g.ends[i]
                if not reached[other]:
                    order[tail], reached[other] = other, True
                    tail += 1
    return parts


def stages_of(schedule: str, wiring: Wiring, order: Array) -> tuple[Array, Array, Array]:
    """List the nodes to update first, in each iteration, and last; `order` is breadth first."""
    nodes, variables = np.arange(len(order)), len(wiring.spans) - 1
    sweep = np.concatenate([order[::-1], order])  # towards the roots and back, which solves a tree
    return (
        nodes[:variables],
        sweep if schedule == "sequential" else np.roll(nodes, -variables),
        nodes,
    )
