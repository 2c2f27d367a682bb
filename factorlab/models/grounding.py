"""Log-linear factors laid out over data: one plan and one pass for many cases.

A case is a sequence of steps, and that of a static model has one. Sequences of nearly one length
are padded to run side by side. A step of padding is observed, and its tables are all ones.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra import traceback
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import MaxPlus, SumProduct
from factorlab.algebra.solver import Solver
from factorlab.algebra.tables import Tables
from factorlab.aliases import STATE, Array
from factorlab.errors import RangeError
from factorlab.models.features import Term
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits, fit
from factorlab.planning.plan import Problem
from factorlab.planning.program import Goal, Request
from factorlab.planning.search import search

STRETCH = 1.2  # the longest sequence of a batch, over the shortest
CHUNK_CELLS, LEAST_ROWS = 1 << 18, 32  # of the tables that are held at once


class Records(NamedTuple):
    """Encoded cases, whose steps lie end to end."""

    states: Array  # (variables, steps); -1 where hidden
    values: Array  # (components, steps)
    starts: Array  # (cases,)
    lengths: Array  # (cases,)
    names: Any  # (cases,): an index, for results and messages

    def hiding(self, variables: Array) -> "Records":
        """Return the same cases with some variables hidden."""
        states = self.states.copy()
        states[variables] = -1
        return self._replace(states=states)


def batches(
    terms: Sequence[Term], model: Snapshot, records: Records, cases: Array
) -> Iterator["Batch"]:
    """Group some of the cases by their lengths. Those without a step are left out."""
    cases = cases[np.argsort(records.lengths[cases], kind="stable")]
    lengths = records.lengths[cases]
    stop = len(cases)
    while stop and lengths[stop - 1]:
        start = int(lengths.searchsorted(lengths[stop - 1] / STRETCH))
        yield Batch(terms, model, records, cases[start:stop])
        stop = start


class Placed:
    """The factors of one term, at each step where a sequence of these `lengths` has them.

    Attributes
    ----------
    steps, members : (tables,) int arrays
        Each table's step, and its scope among the term's.
    scopes : (tables, axes) int array
        Variable v at step t has the number ``t * variables + v``.
    """

    def __init__(self, term: Term, model: Snapshot, lengths: Array) -> None:
        self.term, self._model = term, model
        earliest = np.hstack([term.lags, term.input_lags]).max(1)
        steps = np.arange(lengths.max())[:, None]
        used = self._live(steps, np.unique(lengths)).any(1, keepdims=True)
        self.steps, self.members = np.nonzero(used & (steps >= earliest))
        back = self.steps[:, None] - term.lags[self.members]
        self.scopes = back * len(model.shown) + term.scopes[self.members]

    def _live(self, steps: Array, lengths: Array) -> Array:
        step = self.term.features.step
        only = True if step is None else steps == (step if step >= 0 else lengths + step)
        return np.asarray((steps < lengths) & only)

    def design(self, records: Records, cases: Array) -> tuple[Array, Any]:
        """Return which tables each case has (tables, rows), and the matrix that makes their logs.

        It has a row ``(1, x)`` for each of those, among the columns of its own scope if the
        term is not tied. If all cases have the same tables, one stands for all.
        """
        from scipy import sparse

        term, lengths = self.term, records.lengths[cases]
        alike = not term.sources and lengths.min() == lengths.max()
        live = self._live(self.steps[:, None], lengths[:1] if alike else lengths)
        cells, columns, width = [live], [np.zeros(live.shape, int)], 1
        first = np.cumsum([0, *(v.dim or 0 for v in self._model.shown)])
        for i, source in enumerate(term.sources):
            steps = (self.steps - term.input_lags[self.members, i])[:, None]
            at = records.starts[cases] + np.minimum(steps, lengths - 1)
            places = term.inputs[self.members, i, None]
            if source.discrete:
                cells.append(live)
                columns.append(width + records.states[places, at])
            for j in range(source.dim or 0):
                cells.append(live * records.values[first[places] + j, at])
                columns.append(np.broadcast_to(width + j, live.shape))
            width += source.dim or source.size
        dense = np.stack(cells, -1, dtype=float).reshape(live.size, len(cells))
        if len(term.parameters) == 1 and not any(source.discrete for source in term.sources):
            return live, dense
        own = width * (self.members % len(term.parameters))
        indices = np.stack(columns, -1) + own[:, None, None]
        return live, sparse.csr_array(
            (dense.ravel(), indices.ravel(), np.arange(0, dense.size + 1, len(cells))),
            (live.size, len(term.parameters) * width),
        )

    def logs(self, tables: Array, live: Array, design: Any) -> Array:
        """Return the log tables (tables, cells, rows), from those of `Term.tables`."""
        term = self.term
        with np.errstate(over="ignore", invalid="ignore"):
            logs = tables.transpose(1, 0, 2).reshape(term.cells, -1) @ design.T
        if term.sources and not np.abs(logs).max(initial=0) < 1e300:
            raise RangeError(f"the slopes of {term.name!r} times its inputs are beyond float64")
        logs = logs.reshape(term.cells, *live.shape).transpose(1, 0, 2)
        if term.forbidden.any():
            forbidden = term.forbidden[self.members % len(term.forbidden)]
            np.copyto(logs, -np.inf, where=forbidden[:, :, None] & live[:, None])
        return np.asarray(logs)

    def gradient(self, counts: Array, live: Array, design: Any) -> Array:
        """Carry a gradient (tables, cells, rows) back through `logs`."""
        counts = counts.sum(2, keepdims=True) if live.shape[1] == 1 else counts
        sums = counts.transpose(1, 0, 2).reshape(self.term.cells, live.size) @ design
        return np.asarray(sums.reshape(len(sums), len(self.term.parameters), -1).transpose(1, 0, 2))


class Batch:
    """Cases that share a plan. Its methods take each term's `Term.tables`.

    Attributes
    ----------
    cases : (rows,) int array
    placed : list of Placed
    states : (steps * variables, rows) int array
    """

    def __init__(
        self, terms: Sequence[Term], model: Snapshot, records: Records, cases: Array
    ) -> None:
        self.cases, self._model, lengths = cases, model, records.lengths[cases]
        self.placed = [Placed(term, model, lengths) for term in terms]
        steps = np.arange(lengths.max())[:, None]
        states = records.states[:, records.starts[cases] + np.minimum(steps, lengths - 1)]
        states = np.where(steps < lengths, states, 0).transpose(1, 0, 2)
        self.states = np.ascontiguousarray(states, STATE).reshape(-1, len(cases))
        self._observed = self.states.min(1) >= 0
        self._sizes = np.tile([variable.size or 1 for variable in model.shown], len(steps))
        alone = ~self._observed  # a hidden variable in no table gets a table of ones
        for placed in self.placed:
            alone[placed.scopes] = False
        self._alone = np.flatnonzero(alone)
        counts = [np.full(len(placed.scopes), placed.term.cells) for placed in self.placed]
        self._starts = np.concatenate([[0], *counts, self._sizes[alone]]).cumsum()
        self._bounds = np.cumsum([0, *map(np.sum, counts)])
        size = max(LEAST_ROWS, CHUNK_CELLS // max(self._starts[-1], 1))
        if self._observed.all() and not any(term.sources for term in terms):
            size = max(size, 4 * CHUNK_CELLS // len(self._starts))
        chunks = [slice(start, start + size) for start in range(0, len(cases), size)]
        self._chunks = [
            (rows, [placed.design(records, cases[rows]) for placed in self.placed])
            for rows in chunks
        ]

    def logs(self, tables: Sequence[Array], chunk: int = 0) -> list[Array]:
        """Return each term's log tables (tables, cells, rows or 1), for one chunk of rows."""
        parts = zip(self.placed, tables, self._chunks[chunk][1], strict=True)
        return [placed.logs(table, *design) for placed, table, design in parts]

    def totals(self, tables: Sequence[Array]) -> Array:
        """Return each case's log total (rows,) over its hidden variables."""
        return np.concatenate([self._run(*given[2:])[0] for given in self._given(tables)])

    def expect(self, tables: Sequence[Array], weights: Array) -> tuple[Array, list[Array]]:
        """Return `totals`, and the gradient of their weighted sum with respect to `tables`."""
        totals, gradients = np.empty(len(self.cases)), [np.zeros(table.shape) for table in tables]
        for rows, designs, states, logs in self._given(tables):
            totals[rows], counts, places = self._run(states, logs)
            counts *= weights[rows]
            if places is not None and logs.cells.shape[1] == 1:
                counts = np.bincount(places.ravel(), counts.ravel(), len(logs.cells))[:, None]
            elif places is not None:
                counts, reduced = np.zeros(logs.cells.shape), counts
                np.put_along_axis(counts, places, reduced, 0)
            parts = zip(self.placed, self._split(counts), designs, gradients, strict=True)
            for placed, part, design, gradient in parts:
                gradient += placed.gradient(part, *design)  # noqa: PLW2901 - in place
        return totals, gradients

    def best(self, tables: Sequence[Array]) -> Iterator[Array | None]:
        """Yield each case's best states (steps, variables), or None if it is impossible."""
        solver = self._solver(Goal.PICKS, MaxPlus)
        for _, _, states, logs in self._given(tables):
            for row in range(states.shape[1]):
                one = slice(row, row + 1)
                found = traceback.best(solver, states[:, one].copy(), logs.rows(one))
                yield found[0][1].reshape(-1, len(self._model.shown)) if found else None

    def _split(self, cells: Array) -> list[Array]:
        """View the cells of all tables as each term's (tables, cells, rows)."""
        parts = zip(self.placed, self._bounds, self._bounds[1:], strict=False)
        return [cells[a:b].reshape(-1, p.term.cells, cells.shape[1]) for p, a, b in parts]

    def _given(self, tables: Sequence[Array]) -> Iterator[tuple[slice, Any, Array, Tables]]:
        for chunk, (rows, designs) in enumerate(self._chunks):
            parts = self.logs(tables, chunk)
            cells = np.empty((self._starts[-1], max([1, *(part.shape[2] for part in parts)])))
            for target, part in zip(self._split(cells), parts, strict=True):
                target[:] = part
            cells[self._bounds[-1] :] = 0.0
            states = np.ascontiguousarray(self.states[:, rows])
            yield rows, designs, states, Tables(cells, self._starts, in_logs=True)

    def _run(self, states: Array, logs: Tables) -> tuple[Array, Array, Array | None]:
        """Return the log totals, each table's posterior, and where its cells lie in `logs`.

        A posterior has no axis for a variable that all cases observe.
        """
        places = None
        if self._reduced is not None:
            first, repeats = self._reduced
            seen = states * self._observed[:, None]
            offsets = [
                np.ravel_multi_index(tuple(seen[placed.scopes.T]), placed.term.shape)
                for placed in self.placed
            ]
            offsets.append(np.zeros((len(self._alone), states.shape[1]), int))
            places = first[:, None] + np.concatenate(offsets).repeat(repeats, 0)
            if self._observed.all():
                totals = np.take_along_axis(logs.cells, places, 0).sum(0)
                return totals, np.ones(places.shape), places
        totals, posteriors = self._families.run(states, logs).normalize()
        return totals, posteriors[1:], places

    @cached_property
    def _reduced(self) -> tuple[Array, Array] | None:
        """The cells where observed variables are in their first states, and each table's count."""
        kept = []
        for placed in self.placed:
            digits = np.indices(placed.term.shape).reshape(-1, placed.term.cells)
            kept.append((self._observed[placed.scopes] @ digits == 0).ravel())
        mask = np.concatenate([*kept, np.ones(self._starts[-1] - self._bounds[-1], bool)])
        if mask.all() and not self._observed.all():
            return None
        return np.flatnonzero(mask), np.diff(np.append(0, mask.cumsum())[self._starts])

    @cached_property
    def _families(self) -> Solver:
        return self._solver(Goal.FAMILIES, SumProduct)

    def _solver(self, goal: Goal, semiring: Semiring) -> Solver:
        scopes = [s for p in self.placed for s in p.scopes.tolist()] + self._alone[:, None].tolist()
        steps = math.ceil(len(self._sizes) / len(self._model.shown))
        problem = Problem(
            tuple([f"{name}@{t}" for t in range(steps) for name in self._model.number]),
            tuple(self._sizes.tolist()),
            tuple(map(tuple, scopes)),
            observed=frozenset(np.flatnonzero(self._observed).tolist()),
        )
        partly = np.flatnonzero(~self._observed & (self.states.max(1) >= 0))
        request = Request(goal, tuple(partly.tolist()), varying=len(scopes))
        return Solver(fit(search(problem), request, Limits()), Snapshot.pack([]), semiring, "auto")
