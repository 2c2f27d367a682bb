"""The log-likelihood of a log-linear model and its gradient: expected counts, clamped less free."""

from collections.abc import Sequence

import numpy as np

from factorlab.aliases import Array
from factorlab.models.grounding import Batch, Records, batches
from factorlab.models.log_linear import CRF


class Likelihood:
    """The weighted log-likelihood of `records`, as a function of each term's parameters.

    Raises
    ------
    ImpossibleEvidence
        If structural zeros rule out a case.
    """

    def __init__(self, crf: CRF, records: Records, weights: Array) -> None:
        self._terms, self._passes = crf.terms, list[tuple[Batch, Array]]()
        gaps = np.append(0, (records.states < 0).any(0).cumsum())
        complete = gaps[records.starts + records.lengths] == gaps[records.starts]
        tables = [term.tables(np.zeros(term.parameters.shape)) for term in crf.terms]

        def check(batch: Batch, totals: Array) -> None:
            if len(ruled_out := batch.cases[totals == -np.inf]):
                raise crf.impossible(records, ruled_out.min())

        def add(part: Records, cases: Array, sign: int) -> None:
            kept, copies = crf.distinct(part, cases)
            merged = sign * np.bincount(copies, weights[cases], len(weights))
            for batch in batches(crf.terms, crf.snapshot, part, kept):
                if any(term.forbidden.any() for term in crf.terms):
                    check(batch, batch.totals(tables))
                self._passes.append((batch, merged[batch.cases]))

        # A complete case's log weight is linear in the tables, so it is counted once and for all.
        self._counts = [np.zeros(table.shape) for table in tables]
        used = weights > 0
        self.has_gaps = bool((used & ~complete).any())
        for batch in batches(crf.terms, crf.snapshot, records, np.flatnonzero(used & complete)):
            totals, counts = batch.expect(tables, weights[batch.cases])
            check(batch, totals)
            self._counts = list(map(np.add, self._counts, counts))
        add(records, np.flatnonzero(used & ~complete), 1)
        add(records.hiding(crf.outputs), np.flatnonzero(used), -1)

    def __call__(self, parameters: Sequence[Array]) -> tuple[float, list[Array]]:
        """Return the value, and the gradient in the shapes of `Term.parameters`."""
        tables = [term.tables(each) for term, each in zip(self._terms, parameters, strict=True)]
        value, gradients = float(sum(map(np.vdot, self._counts, tables))), self._counts
        for batch, weights in self._passes:
            totals, counts = batch.expect(tables, weights)
            value, gradients = value + float(weights @ totals), list(map(np.add, gradients, counts))
        return value, [t.gradient(each) for t, each in zip(self._terms, gradients, strict=True)]
