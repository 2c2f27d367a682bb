"""The log-likelihood of a log-linear model and its gradient: expected counts, clamped less free."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from factorlab.aliases import Array
from factorlab.models.fields.grounding import Passes, Records
from factorlab.models.log_linear import CRF

KEPT_CELLS = 1 << 22  # with more to infer on, in several parts, these are read for every pass

Pass = tuple[Passes, Array, int]  # with the weights of its cases, and its sign


class Likelihood:
    """The weighted log-likelihood, as a function of each term's parameters.

    Parameters
    ----------
    crf : CRF
    parts : iterable of (Records, (cases,) array of weights)
        It may be read again for each value.

    Raises
    ------
    ImpossibleEvidence
        If structural zeros rule out a case.
    """

    def __init__(self, crf: CRF, parts: Iterable[tuple[Records, Array]]) -> None:
        self._crf, self._parts, self._terms = crf, parts, crf.terms
        self._kept, self._rereads, free = list[Pass](), False, list[Passes]()
        tables = [term.tables(np.zeros(term.parameters.shape)) for term in crf.terms]
        self._counts = [np.zeros(table.shape) for table in tables]
        self.has_gaps, cells, total = False, 0, 0.0
        for number, (records, weights) in enumerate(parts):
            # A complete case's log weight is linear in the tables, so it is counted only once.
            complete = np.flatnonzero((weights > 0) & records.complete)
            for passes in crf.passes(records, complete):
                totals, counts = passes.expect(tables, weights[passes.cases])
                crf.require_possible(records, passes.cases, totals)
                self._counts = list(map(np.add, self._counts, counts))
            for passes, _, sign in (found := list(self._prepare(records, weights))):
                if any(term.forbidden.any() for term in crf.terms):
                    crf.require_possible(records, passes.cases, passes.totals(tables))
                self.has_gaps |= sign > 0
                steps = records.lengths[passes.cases].sum()
                cells += steps * (len(records.states) + len(records.values))
            self._rereads = number > 0 and cells > KEPT_CELLS
            self._kept = [] if self._rereads else self._kept + found
            total += weights.sum()
            if not (crf.conditional or free) and len(weights):  # all cases share one normaliser
                free = crf.passes(records.hiding(crf.outputs), np.arange(1))
        self._kept += [(passes, np.array([total]), -1) for passes in free]

    def counts(self, parameters: Sequence[Array]) -> list[Array]:
        """Return the expected counts given the data, in the shapes of `Term.tables`."""
        return self._sum(parameters, (each for each in self._passes() if each[2] > 0))[1]

    def __call__(self, parameters: Sequence[Array]) -> tuple[float, list[Array]]:
        """Return the value, and the gradient in the shapes of `Term.parameters`."""
        value, gradients = self._sum(parameters, self._passes())
        return value, [t.gradient(each) for t, each in zip(self._terms, gradients, strict=True)]

    def _sum(self, parameters: Sequence[Array], over: Iterable[Pass]) -> tuple[float, list[Array]]:
        tables = [term.tables(each) for term, each in zip(self._terms, parameters, strict=True)]
        value, sums = float(sum(map(np.vdot, self._counts, tables))), self._counts
        for passes, weights, sign in over:
            totals, counts = passes.expect(tables, weights)
            value += sign * float(weights @ totals)
            sums = [old + sign * new for old, new in zip(sums, counts, strict=True)]
        return value, sums

    def _passes(self) -> Iterator[Pass]:
        yield from self._kept
        for part in self._parts if self._rereads else ():
            yield from self._prepare(*part)

    def _prepare(self, records: Records, weights: Array) -> Iterator[Pass]:
        """Yield the cases with gaps, and then all cases without outputs if those differ."""
        crf, used = self._crf, weights > 0
        kinds = [(records, used & ~records.complete, 1)]
        if crf.conditional:
            kinds.append((records.hiding(crf.outputs), used, -1))
        for part, chosen, sign in kinds:
            kept, copies = crf.distinct(part, np.flatnonzero(chosen))
            merged = np.bincount(copies, weights[chosen], len(weights))
            for passes in crf.passes(part, kept):
                yield passes, merged[passes.cases], sign
