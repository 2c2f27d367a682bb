"""The E step: from a model and a batch of data to a log-likelihood and expected statistics."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.learner import Reads, add
from factorlab.errors import ImpossibleEvidence, listing
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.exact import JunctionTree
from factorlab.inference.families import Asked, Complete, Exact, Families, columns_of
from factorlab.inference.sequences.engine import ForwardBackward
from factorlab.inference.sequences.rows import assemble, select
from factorlab.inference.sequences.slices import Template
from factorlab.inference.sequences.solution import Solution
from factorlab.learning.batch import Batch
from factorlab.learning.forcing import forcible, unforced
from factorlab.learning.slots import Directed, slices_of
from factorlab.learning.sources import PIECE
from factorlab.models.dbn import DBN, base, prev
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits
from factorlab.planning.program import Goal
from factorlab.planning.reuse import reusing

# For each (kind of slice, node), its slot and its statistics; None if another call finds those.
Wanted = Mapping[tuple[int, str], tuple[int, Reads | None]]
Found = Iterator[tuple[Sequence[Node], int, Families]]  # nodes, their kind, and their posterior

PIECE_CELLS = 1 << 20  # the families of this many cells are held at once
MESSAGE_BYTES = 1 << 29  # along a longer sequence, messages are stored only now and then


class Expectation:
    """The E step under one model, as a function of a batch. It pickles, and is safe in threads.

    A call returns the log-likelihood, and the statistics of each slot: None where there are none.

    Parameters
    ----------
    model : BayesNet or DBN
    wanted : mapping
    slots : int
    forced : sequence of str
        The variables that some case forces.
    engine : callable, optional
        Makes an engine of a model.
    plans : dict
        Where to keep plans for the next E step.
    """

    def __init__(
        self,
        model: Directed,
        wanted: Wanted,
        slots: int,
        forced: Sequence[str] = (),
        engine: Callable[[Any], Any] | None = None,
        plans: dict[Any, Any] | None = None,
    ) -> None:
        self._arguments = model, wanted, slots, forced, engine, plans
        self._forced = [name for name in forced if not model.cpds[name].is_input]
        self._model = forcible(model, self._forced) if self._forced else model
        self._wanted, self._slots, self._plans = wanted, slots, {} if plans is None else plans
        self._make = None if engine is ForwardBackward else engine
        self._slices = slices_of(self._model)
        self._layout = Snapshot(self._model.variables.values(), [], self._slices[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._arguments

    @property
    def exact(self) -> bool:
        """Whether the engine is."""
        return self._make is None or bool(getattr(self._engine, "exact", True))

    @property
    def size(self) -> int:
        """How many rows to take at once."""
        if self._make is not None:
            return max(1, min(PIECE, 4 * PIECE_CELLS // getattr(self._engine, "samples", 1)))
        if isinstance(self._model, DBN):
            return PIECE // 4
        model = self._engine.snapshot
        cells = sum(map(model.problem.cells, model.problem.inputs))
        cells += model.components + sum(4 * factor.log_weights.size for factor in model.gaussians)
        rows = PIECE_CELLS // max(cells, 1)  # few rows of many tables are mostly overhead
        return int(min(max(rows, min(8 * rows, 2048), 64), PIECE // 4))

    def __call__(self, batch: Batch) -> tuple[float, tuple[Any, ...]]:
        """Run the E step."""
        if self._forced:
            flags = [batch.flags(name) for name in self._forced]
            batch = batch._replace(
                states=np.vstack([flags, batch.states], dtype=batch.states.dtype)
            )
        if not batch.weights.all():  # a case without weight may be impossible
            kept = np.flatnonzero(batch.weights)
            bounds = None if batch.bounds is None else kept.searchsorted(batch.bounds)
            first = batch.first + (kept - np.arange(len(kept)) if bounds is None else 0)
            batch = batch.rows(kept, bounds)._replace(first=first)
        totals, statistics = [0.0], [None] * self._slots
        with reusing(self._plans):
            for nodes, kind, families in self._solve(batch, totals) if len(batch.weights) else ():
                for node in nodes:
                    slot, reads = self._wanted.get((kind, name := node.child.name), (0, None))
                    if reads is not None:
                        found = families.statistics(node, reads)
                        found = unforced(found, reads) if name in self._forced else found
                        statistics[slot] = add(statistics[slot], found)
        return math.fsum(totals), tuple(statistics)

    @functools.cached_property
    def _engine(self) -> Any:
        make: Any = self._make or JunctionTree
        return make(self._model)

    @functools.cached_property
    def _template(self) -> Template:
        assert isinstance(self._model, DBN)
        return Template(self._model, Limits(MESSAGE_BYTES), "auto")

    def _solve(self, batch: Batch, totals: list[float]) -> Found:
        """Yield the posteriors of all families, and add the log-likelihood to `totals`."""
        return (
            self._cases(batch, totals) if batch.bounds is None else self._sequences(batch, totals)
        )

    def _cases(self, batch: Batch, totals: list[float]) -> Found:
        engine, nodes = self._engine, self._slices[0]
        cases = batch.cases(engine.snapshot)
        if not isinstance(engine, JunctionTree):
            beliefs = engine.believe(cases, batched=True)
            totals.append(_weighed(beliefs.totals(), batch))
            yield nodes, 0, _families(beliefs, batch.weights)
            return
        groups: Any = None if engine.snapshot.offsets else engine.queries.patterns(cases)
        for rows in groups or [slice(None)]:
            part = cases.rows(rows) if groups else cases
            logs, families = Exact.of(engine, part, batch.weights[rows])
            totals.append(_weighed(logs, batch, rows))
            yield nodes, 0, families

    def _sequences(self, batch: Batch, totals: list[float]) -> Found:
        assert batch.bounds is not None
        cases = batch.cases(self._layout)
        if self._make is None:
            solution = Solution(self._template, cases, batch.bounds, True, goal=Goal.FAMILIES)
            solution.require_determined()
            totals.append(_weighed(solution.totals, batch))
            if solution.repeats:
                yield from solution.families(batch.weights) if self._wanted else ()
                return
        engine = self._engine if self._make else ForwardBackward(self._template.dbn)
        posteriors = list(engine.smooth_batch(_decoded(self._layout, batch)))
        if self._make is not None:
            totals.append(_weighed(np.array([p.log_evidence for p in posteriors]), batch))
        known = columns_of(self._layout, cases)[1]
        for kind, rows, columns in batch.slices(self._layout):
            ask = functools.partial(_steps, posteriors, kind)
            families = Asked(columns, known.union(map(prev, known)), batch.weights[rows], ask)
            yield self._slices[kind], kind, families


class Counting(Expectation):
    """The E step for complete data, which needs no engine.

    Its log-likelihood lacks the nodes whose statistics are wanted: those give their own.
    """

    exact, size = True, 2 * PIECE

    def _solve(self, batch: Batch, totals: list[float]) -> Found:
        for kind, rows, columns in batch.slices(self._layout):
            for child, parents, cpd, _ in self._slices[kind]:
                if (kind, child.name) not in self._wanted:
                    logs = cpd.log_prob(columns[child.name], [columns[v.name] for v in parents])
                    totals.append(float(np.ravel(logs) @ batch.weights[rows]))
            weights = np.ascontiguousarray(batch.weights[rows])
            yield self._slices[kind], kind, Complete(columns, weights, self._slices[kind])


def _families(beliefs: Beliefs, weights: Array) -> Families:
    from factorlab.inference.approximate.families import Sampled
    from factorlab.inference.approximate.samples import Samples

    if isinstance(beliefs, Samples):
        return Sampled(beliefs, weights)
    columns = columns_of(beliefs.engine.snapshot, beliefs.cases)
    return Asked(*columns, weights, lambda variables: beliefs.joint(variables)[1])


def _weighed(logs: Array, batch: Batch, rows: Array | slice = slice(None)) -> float:
    """Add up the log-likelihoods of cases or sequences, and refuse impossible ones."""
    if not logs.min(initial=0) > -np.inf:
        at = (batch.first + np.arange(batch.count))[rows][~(logs > -np.inf)]
        what = "rows" if batch.bounds is None else "sequences"
        raise ImpossibleEvidence(
            f"the model gives probability zero to these {what}, counted from 0: "
            f"{listing(at.tolist())}. Fitting keeps the start's zeros, so make those cells or "
            "variances positive"
        )
    if batch.bounds is None:
        return float((logs * batch.weights[rows]).sum())
    return float(logs @ np.append(batch.weights, 0.0)[batch.bounds[:-1]])


def _decoded(layout: Snapshot, batch: Batch) -> list[dict[str, Array]]:
    """Turn a batch back into sequences of labels."""
    assert batch.bounds is not None
    columns = {}
    for v, column in zip(layout.shown, batch.columns(layout).values(), strict=True):
        labels = np.fromiter([*v.states, None], object)
        columns[v.name] = np.split(labels[column] if v.discrete else column, batch.bounds[1:-1])
    return [dict(zip(columns, parts, strict=True)) for parts in zip(*columns.values(), strict=True)]


def _steps(posteriors: Sequence[Any], kind: int, variables: Sequence[Variable]) -> Factor:
    """Put together the sequences' posteriors at their first steps, or at all later ones."""
    lagged, pieces, start = any(v.name != base(v.name) for v in variables), [], 0
    for posterior in posteriors:
        if (count := len(posterior) - 1 if kind else min(len(posterior), 1)) > 0:
            steps = slice(1 - lagged, None) if kind else slice(1)
            joint = posterior.marginal(*(v.name for v in variables))
            pieces.append((slice(start, start + count), select(joint, steps)))
            start += count
    return assemble(tuple(variables), pieces, start)
