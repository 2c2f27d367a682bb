"""One fit from one start: its objective, its M step, and its latest state."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.variable import Variable
from factorlab.cpds.base import CPD, parent_shape
from factorlab.cpds.learner import Block, Learner, Reads, add
from factorlab.learning.batch import Batch
from factorlab.learning.expectation import Counting, Expectation, Wanted
from factorlab.learning.report import report
from factorlab.learning.result import Fit
from factorlab.learning.slots import Directed, Slot, make_learners, with_cpds
from factorlab.learning.sources import Source, Summary
from factorlab.models.snapshot import Snapshot
from factorlab.planning.reuse import Plans

T = TypeVar("T")


@dataclass(frozen=True)
class Task:
    """What is to be fitted, and to what; see `fit`."""

    model: Directed
    slots: list[Slot]
    layout: Snapshot
    source: Source
    summary: Summary
    prior: Any = None
    engine: Callable[[Any], Any] | None = None
    plans: Plans = field(default_factory=Plans)

    @functools.cached_property
    def always(self) -> set[str]:
        """The variables that every case observes."""
        return {name for name, v in self.layout.number.items() if self.summary.always[v]}

    @functools.cached_property
    def ever(self) -> set[str]:
        """The variables of which some case observes something."""
        ever, layout = self.summary.ever, self.layout
        partly = {
            name for name, at in layout.offsets.items() if ever[len(layout.shown) :][at].any()
        }
        return partly | {name for name, v in layout.number.items() if ever[v]}

    @property
    def hidden(self) -> list[Variable]:
        """The variables of which no case observes anything."""
        return [v for v in self.layout.shown if v.name not in self.ever]

    def learners(self) -> list[Learner[Any]]:
        """Make a new learner for each slot."""
        return make_learners(self.model, self.slots, self.prior, self.always, self.ever)


class Point(NamedTuple):
    """Parameters, with the results of the E step there."""

    cpds: Sequence[CPD]
    log_likelihood: float
    objective: float  # with the log prior
    statistics: Sequence[Any]


class Training:
    """A fit in progress.

    Attributes
    ----------
    point : Point
        After the last finished update.
    trace : list of float
        The log-likelihood before each.
    closed : bool
        Whether the data are complete, so that the statistics do not depend on the parameters.
    """

    point: Point

    def __init__(self, task: Task, callback: Callable[[Fit], Any] | None = None) -> None:
        self.task, self.learners, self._callback = task, task.learners(), callback
        self.trace: list[float] = []
        self.converged, self.exact, self.cases = False, True, task.summary.weight
        self.wanted = {
            (kind, node.child.name): (i, learner.reads)
            for i, (slot, learner) in enumerate(zip(task.slots, self.learners, strict=True))
            for kind, node in slot.places
        }
        plain = all(map(_is_plain, task.slots, self.learners))
        self.closed = plain and len(task.always) == len(task.model.variables)
        #: Of closed data: the log-likelihood of the nodes that are not fitted, and the statistics.
        self.counted: tuple[float, Sequence[Any]] | None = None

    def step(self, cpds: Sequence[CPD], wanted: Wanted, counting: bool = False) -> Expectation:
        """Make the E step under these parameters."""
        task, kind = self.task, Counting if counting else Expectation
        model, forced = with_cpds(task.model, task.slots, cpds), sorted(task.summary.forced)
        return kind(model, wanted, len(cpds), forced, task.engine, task.plans)

    def at(self, cpds: Sequence[CPD], statistics: bool = True) -> Point:
        """Run the E step; without `statistics`, only as far as the log-likelihood."""
        total = -math.inf
        if self.closed:
            total, found = self.counted = self.counted or self.expect(cpds, self.wanted, True)
            triples = zip(self.learners, cpds, found, strict=True)
            total += math.fsum(x.log_likelihood(cpd, s) for x, cpd, s in triples if s is not None)
        if total == -math.inf:  # of complete data, this names the impossible rows
            total, found = self.expect(cpds, self.wanted if statistics else {}, False)
        priors = math.fsum(x.log_prior(cpd) for x, cpd in zip(self.learners, cpds, strict=True))
        return Point(cpds, total, total + priors, found)

    def expect(
        self, cpds: Sequence[CPD], wanted: Wanted, counting: bool
    ) -> tuple[float, list[Any]]:
        """Return what an `Expectation` or a `Counting` gives, over all the data."""
        source, now = self.task.source, dict(wanted)
        by_rows: dict[int, dict[Any, Any]] = {}
        for place, (slot, reads) in wanted.items():
            if reads is Reads.ROWS:
                by_rows.setdefault(slot, {})[place] = slot, reads
                now[place] = slot, reads if source.stored else None
        step = self.step(cpds, now, counting)
        self.exact = step.exact
        total, sums = source.total(step, step.size)
        found = list(sums)
        for slot, own in by_rows.items():
            if source.stored:
                found[slot] = found[slot] and Kept(found[slot])
            else:
                found[slot] = _Reread(source, self.step(cpds, own, counting), slot)
        return total, found

    def updated(self, cpds: Sequence[CPD], statistics: Sequence[Any]) -> list[CPD]:
        """Run the M step."""
        new = []
        for learner, cpd, found in zip(self.learners, cpds, statistics, strict=True):
            if found is None:  # as for the later slices, if every sequence has one step
                learner.unseen = np.ones(parent_shape(learner.parents)[0], bool)
            new.append(cpd if found is None else learner.update(cpd, found))
        return new

    def advance(self, point: Point, converged: bool) -> None:
        """Finish an update."""
        trace = [*self.trace, self.point.log_likelihood]
        self.point, self.trace, self.converged = point, trace, converged
        if self._callback is not None:
            self._callback(self.result())

    def result(self) -> Fit:
        """Report the latest state."""
        return report(self)


class Kept(NamedTuple):
    """Rows in memory."""

    blocks: list[Block]

    def total(self, function: Callable[[Block], T]) -> T:
        """Add up `function` over the blocks."""
        return functools.reduce(add, map(function, self.blocks))


class _Reread(NamedTuple):
    """Rows that are read, and weighted by the E step, each time."""

    source: Source
    step: Expectation
    slot: int

    def total(self, function: Callable[[Block], T]) -> T:
        each: Callable[[Batch], T] = functools.partial(_on_rows, self.step, self.slot, function)
        return self.source.total(each, self.step.size)


def _on_rows(step: Expectation, slot: int, function: Callable[[Block], Any], batch: Batch) -> Any:
    blocks = step(batch)[1][slot]
    return blocks and Kept(blocks).total(function)


def _is_plain(slot: Slot, learner: Learner[Any]) -> bool:
    """Say whether an observed family gives a slot's statistics, and these its log-likelihood."""
    if learner.reads is Reads.ROWS:
        return True
    child, parents, _, factors = slot.node
    return not any(
        not {*factor.variables} <= {*parents, child}
        or (isinstance(factor, GaussianFactor) and factor.has_exact_rows)
        for factor in factors or ()
    )
