"""The log-likelihood of a log-linear model and its gradient: expected counts, clamped less free."""

from collections.abc import Sequence

import numpy as np

from factorlab.aliases import Array
from factorlab.models.fields.grounding import Passes, Records
from factorlab.models.log_linear import CRF


class Likelihood:
    """The weighted log-likelihood of `records`, as a function of each term's parameters.

    Raises
    ------
    ImpossibleEvidence
        If structural zeros rule out a case.
    """

    def __init__(self, crf: CRF, records: Records, weights: Array) -> None:
        self._terms, self._passes = crf.terms, list[tuple[Passes, Array, int]]()
        gaps = np.append(0, (records.states < 0).any(0).cumsum())
        complete = gaps[records.starts + records.lengths] == gaps[records.starts]
        tables = [term.tables(np.zeros(term.parameters.shape)) for term in crf.terms]

        def add(part: Records, cases: Array, sign: int) -> None:
            kept, copies = crf.distinct(part, cases)
            merged = np.bincount(copies, weights[cases], len(weights))
            for passes in crf.passes(part, kept):
                if any(term.forbidden.any() for term in crf.terms):
                    crf.require_possible(records, passes.cases, passes.totals(tables))
                self._passes.append((passes, merged[passes.cases], sign))

        # A complete case's log weight is linear in the tables, so it is counted once and for all.
        self._counts = [np.zeros(table.shape) for table in tables]
        used = weights > 0
        self.has_gaps = bool((used & ~complete).any())
        for passes in crf.passes(records, np.flatnonzero(used & complete)):
            totals, counts = passes.expect(tables, weights[passes.cases])
            crf.require_possible(records, passes.cases, totals)
            self._counts = list(map(np.add, self._counts, counts))
        add(records, np.flatnonzero(used & ~complete), 1)
        add(records.hiding(crf.outputs), np.flatnonzero(used), -1)

    def counts(self, parameters: Sequence[Array]) -> list[Array]:
        """Return the expected counts given the data, in the shapes of `Term.tables`."""
        tables = [term.tables(each) for term, each in zip(self._terms, parameters, strict=True)]
        found = [passes.expect(tables, w)[1] for passes, w, sign in self._passes if sign > 0]
        return [np.sum(parts, 0) for parts in zip(self._counts, *found, strict=True)]

    def __call__(self, parameters: Sequence[Array]) -> tuple[float, list[Array]]:
        """Return the value, and the gradient in the shapes of `Term.parameters`."""
        tables = [term.tables(each) for term, each in zip(self._terms, parameters, strict=True)]
        value, gradients = float(sum(map(np.vdot, self._counts, tables))), self._counts
        for passes, weights, sign in self._passes:
            totals, counts = passes.expect(tables, weights)
            value += sign * float(weights @ totals)
            gradients = [old + sign * new for old, new in zip(gradients, counts, strict=True)]
        return value, [t.gradient(each) for t, each in zip(self._terms, gradients, strict=True)]
