"""The ways to climb: batch EM, L-BFGS on its statistics, and stepwise EM."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from factorlab.algebra.semirings import SumProduct
from factorlab.aliases import Array
from factorlab.cpds.learner import Learner, Reads, add
from factorlab.errors import ImpossibleEvidence, ModelError, RangeError
from factorlab.learning.batch import Batch
from factorlab.learning.slots import Slot
from factorlab.learning.sources import Stored, Summary, total_of
from factorlab.learning.training import Point, Training
from factorlab.progress import progress

ROUNDING = 1e-9  # of the objective, and for each case: a smaller fall is no fault
RECENTRE = 50  # L-BFGS iterations in one chart
FORGETTING = 0.6  # chunk k, counted from 1, gets a share of k ** -FORGETTING in the statistics


def expectation_maximisation(training: Training, max_iter: int, tol: float) -> None:
    """Alternate the two steps. Complete data needs one update.

    Raises
    ------
    RangeError
        If an exact update lowers the objective.
    """
    for done in progress(range(1, max_iter + 1), "EM", max_iter):
        _update(training, tol, statistics=done < max_iter)
        if training.converged:
            return


def _update(training: Training, tol: float, statistics: bool = True) -> None:
    last = training.point
    point = training.at(training.updated(last.cpds, last.statistics), statistics)
    slack = sum(learner.slack for learner in training.learners)
    allowed = slack + ROUNDING * (abs(last.objective) + training.cases)
    if training.exact and not point.objective >= last.objective - allowed:
        raise RangeError(
            f"update {len(training.trace) + 1} lowered the objective from {last.objective!r} to "
            f"{point.objective!r}, which exact EM never does"
        )
    settled = training.closed or (slack < math.inf and _settled(last, point, tol))
    training.advance(point, settled and all(learner.converged for learner in training.learners))


def _settled(last: Point, point: Point, tol: float) -> bool:
    return tol > 0 and abs(point.objective - last.objective) <= tol * abs(point.objective)


def quasi_newton(training: Training, max_iter: int, tol: float) -> None:
    """Run L-BFGS, whose gradient is that of the expected log-likelihood.

    Each stretch of it starts with an EM update, which sets the scales and finds any collapse.
    While a covariance is held at its floor, only EM goes on.
    """
    ticks = progress(range(max_iter), "L-BFGS", max_iter)
    for _ in ticks:
        _update(training, tol)
        if training.converged:
            return
        left = min(max_iter - len(training.trace), RECENTRE)
        if left > 0 and not any(learner.floors for learner in training.learners):
            _descend(training, left, tol, ticks)


def _descend(training: Training, iterations: int, tol: float, ticks: Iterator[int]) -> None:
    from scipy.optimize import minimize

    origin = latest = training.point
    triples = enumerate(zip(training.learners, origin.cpds, origin.statistics, strict=True))
    charts = {i: x.chart(cpd, found) for i, (x, cpd, found) in triples if found is not None}
    ends = np.cumsum([0, *(chart.size for chart in charts.values())])

    def gradient(vector: Array, point: Point) -> Array:
        parts = zip(charts.items(), np.split(vector, ends[1:-1]), strict=True)
        return np.concatenate([c.gradient(part, point.statistics[i]) for (i, c), part in parts])

    # SciPy's first step has a length of one; in this unit it is about that of EM.
    if not ends[-1] or not (unit := np.linalg.norm(gradient(np.zeros(ends[-1]), origin))):
        return

    def cost(vector: Array) -> Any:
        nonlocal latest
        cpds = list(origin.cpds)
        try:
            for (i, chart), part in zip(
                charts.items(), np.split(unit * vector, ends[1:-1]), strict=True
            ):
                cpds[i] = chart.cpd(part)
            latest = training.at(cpds) if vector.any() else origin
            return origin.objective - latest.objective, -unit * gradient(unit * vector, latest)
        except (ImpossibleEvidence, ModelError, RangeError, np.linalg.LinAlgError):
            return 1e3 * abs(origin.objective), np.zeros(len(vector))  # beyond float64: step back

    def accept(_: Array, /) -> None:
        next(ticks)
        short = _settled(training.point, latest, tol)
        training.advance(latest, converged=False)
        if short:  # which proves nothing: the next EM update decides
            raise StopIteration

    options: Any = {"maxiter": iterations, "ftol": 0, "gtol": 0, "maxcor": 20}
    search: Any = minimize  # whose stubs want exact shapes
    search(cost, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", callback=accept, options=options)


def stepwise(training: Training, batches: Iterable[Batch]) -> None:
    """Update after each batch, from a running average of the statistics for one case.

    The log-likelihood is the sum over the batches so far, each before its own update.
    """
    task, cpds = training.task, training.point.cpds
    for slot, learner in zip(task.slots, training.learners, strict=True):
        if learner.reads is Reads.ROWS:
            raise ModelError(
                f"the {type(slot.node.cpd).__name__} of {slot.name!r} has no finite statistics, so "
                "it cannot be fitted online; fix it, or give a source that can be read again"
            )
    average: Any = None
    training.cases = total = 0.0
    for number, batch in enumerate(progress(batches, "Online EM"), 1):
        summary = Summary.of(batch)
        training.task = dataclasses.replace(task, source=Stored(batch), summary=summary)
        step = training.step(cpds, training.wanted)
        log_likelihood, found = total_of(batch, step, step.size)
        if average is None:  # the start counts as a few cases, so that nothing is ruled out
            found = add(found, tuple(map(_imagined, task.slots, training.learners)))
        training.exact, training.cases = step.exact, training.cases + summary.weight
        share = min(1.0, summary.weight / training.cases * number ** (1 - FORGETTING))
        average = add(_scaled(average, 1 - share), _scaled(found, share / summary.weight))
        cpds = training.updated(cpds, _scaled(average, training.cases))
        total += log_likelihood
        training.point = training.point._replace(log_likelihood=log_likelihood)
        training.advance(Point(cpds, total, total, ()), converged=False)


def _imagined(slot: Slot, learner: Learner[Any]) -> tuple[Array, ...] | None:
    if learner.reads is not Reads.COUNTS:
        return None
    return tuple(factor.to(SumProduct).values for factor in slot.node.factors or ())


def _scaled(statistics: Any, factor: float) -> Any:
    if isinstance(statistics, tuple):
        return tuple(_scaled(part, factor) for part in statistics)
    return None if statistics is None else statistics * factor
