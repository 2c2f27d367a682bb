"""The passes of a static log-linear model: one plan, with the cases side by side."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from factorlab.algebra import traceback
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import MaxPlus, SumProduct
from factorlab.algebra.solver import Solver
from factorlab.algebra.tables import Tables
from factorlab.aliases import Array
from factorlab.errors import TooLarge
from factorlab.models.fields.features import Term
from factorlab.models.fields.grounding import CHUNK_CELLS, Placed, Records, join_cells, split_cells
from factorlab.planning.limits import ADVICE, Limits, fit
from factorlab.planning.plan import Problem
from factorlab.planning.program import Goal, Request
from factorlab.planning.search import search

LEAST_ROWS = 64
TOO_WIDE = " Likelihoods and predictions need exact inference: use a narrower model, or patches."


class RowPasses:
    """See `Passes`."""

    def __init__(self, terms: Sequence[Term], records: Records, cases: Array) -> None:
        self.cases, self._terms, self._model = cases, terms, records.model
        self._states = records.states.take(cases, 1)
        self._observed = self._states.min(1) >= 0
        self._sizes = np.array([variable.size or 1 for variable in records.model.shown])
        alone = ~self._observed  # a hidden variable in no table gets a table of ones
        for term in terms:
            alone[term.scopes] = False
        self._alone = np.flatnonzero(alone)
        counts = [np.full(len(term.scopes), term.cells) for term in terms]
        self._starts = np.concatenate([[0], *counts, self._sizes[alone]]).cumsum()
        size = max(LEAST_ROWS, CHUNK_CELLS // self._starts[-1])
        self._chunks = [
            (rows, [Placed(t, np.arange(len(t.scopes)), records, cases[rows]) for t in terms])
            for rows in (slice(start, start + size) for start in range(0, len(cases), size))
        ]

    def totals(self, tables: Sequence[Array]) -> Array:
        """Run the passes."""
        return np.concatenate([self._run(*given[2:])[0] for given in self._given(tables)])

    def expect(self, tables: Sequence[Array], weights: Array) -> tuple[Array, list[Array]]:
        """Run the passes, and add up every table's posterior."""
        totals, gradients = np.empty(len(self.cases)), [np.zeros(table.shape) for table in tables]
        for rows, placed, states, logs in self._given(tables):
            totals[rows], counts, places = self._run(states, logs)
            counts *= weights[rows]
            if places is not None and logs.cells.shape[1] == 1:
                counts = np.bincount(places.ravel(), counts.ravel(), len(logs.cells))[:, None]
            elif places is not None:
                counts, reduced = np.zeros(logs.cells.shape), counts
                np.put_along_axis(counts, places, reduced, 0)
            for i, part in enumerate(split_cells(counts, placed)):
                gradients[i] += placed[i].gradient(part)
        return totals, gradients

    def best(self, tables: Sequence[Array], states: Array) -> Array:
        """Trace each case back."""
        solver, scores = self._solver(Goal.PICKS, MaxPlus), np.full(len(self.cases), -np.inf)
        for rows, _, given, logs in self._given(tables):
            for i in range(given.shape[1]):
                one = given[:, i : i + 1].copy(), logs.rows(slice(i, i + 1))
                for score, found in traceback.best(solver, *one):
                    scores[rows.start + i], states[:, self.cases[rows.start + i]] = score, found
        return scores

    def _given(
        self, tables: Sequence[Array]
    ) -> Iterator[tuple[slice, list[Placed], Array, Tables]]:
        for rows, placed in self._chunks:
            cells = join_cells(tables, placed, self._sizes[self._alone].sum())
            states = np.ascontiguousarray(self._states[:, rows])
            yield rows, placed, states, Tables(cells, self._starts, in_logs=True)

    def _run(self, states: Array, logs: Tables) -> tuple[Array, Array, Array | None]:
        """Return the log totals, each table's posterior, and where its cells lie in `logs`.

        A posterior has no axis for a variable that all cases observe.
        """
        places = None
        if self._reduced is not None:
            (first, repeats), seen = self._reduced, states * self._observed[:, None]
            offsets = [np.ravel_multi_index(tuple(seen[t.scopes.T]), t.shape) for t in self._terms]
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
        kept = [
            self._observed[term.scopes] @ np.indices(term.shape).reshape(-1, term.cells) == 0
            for term in self._terms
        ]
        mask = np.concatenate([*kept, np.ones(self._sizes[self._alone].sum(), bool)], None)
        if mask.all() and not self._observed.all():
            return None
        return np.flatnonzero(mask), np.diff(np.append(0, mask.cumsum())[self._starts])

    @cached_property
    def _families(self) -> Solver:
        return self._solver(Goal.FAMILIES, SumProduct)

    def _solver(self, goal: Goal, semiring: Semiring) -> Solver:
        blocks = [*(term.scopes for term in self._terms), self._alone[:, None]]
        scopes = tuple([tuple(scope) for block in blocks for scope in block.tolist()])
        observed = frozenset(np.flatnonzero(self._observed).tolist())
        problem = Problem(
            tuple(self._model.number), tuple(self._sizes.tolist()), scopes, (), observed
        )
        partly = np.flatnonzero(~self._observed & (self._states.max(1) >= 0))
        request = Request(goal, tuple(partly.tolist()), varying=len(scopes))
        try:
            program = fit(search(problem), request, Limits())
        except TooLarge as error:  # the usual advice is for engines
            raise TooLarge(str(error).removesuffix(ADVICE).rstrip() + TOO_WIDE) from None
        return Solver(program, self._model.pack([]), semiring, "auto")
