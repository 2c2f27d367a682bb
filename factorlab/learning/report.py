"""Turn the state of a fit into its result."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.learner import Learner, Reads
from factorlab.errors import listing
from factorlab.learning.result import Conjugate, Fit
from factorlab.learning.slots import with_cpds

if TYPE_CHECKING:
    from factorlab.learning.training import Training

MOST_LISTED = 1000  # parent states without data, for each node


def report(training: "Training") -> Fit:
    """Describe the last finished update."""
    task, point, notes, gaps = training.task, training.point, list[str](), list[str]()
    unseen, floored, cpds, size = {}, {}, [], 0
    for slot, learner, cpd in zip(task.slots, training.learners, point.cpds, strict=True):
        name, parents = slot.name, [v for v in slot.node.parents if v.discrete]
        cpds.append(cpd.marked(slot.node.cpd.unset - slot.free, slot.node.cpd.fixed))
        size += learner.size(cpd)
        if (empty := learner.unseen) is not None and empty.any():
            unseen[name] = [
                _labels(parents, at) for at in np.argwhere(empty)[:MOST_LISTED].tolist()
            ]
            gaps.append(f"{name!r} has no data for {empty.sum():,} of {empty.size:,} parent states")
        if learner.floors:
            floored[name] = [(_labels(parents, at), floor) for at, floor in learner.floors.items()]
            notes.append(collapse(name, floored[name]))
        notes += [f"{name!r}: {learner.note}"] * bool(learner.note)
    if not training.exact:
        notes.append("the E step and the log-likelihoods are approximate")
    conjugate = None
    if training.counted is not None:
        fixed_share, sums = training.counted
        finite = [
            () if x.reads is Reads.ROWS else s for x, s in zip(training.learners, sums, strict=True)
        ]
        slots = zip([slot.name for slot in task.slots], training.learners, finite, strict=True)
        conjugate = functools.partial(_conjugate, list(slots), fixed_share)
    trace = np.array(training.trace)
    trace.flags.writeable = False
    model = with_cpds(task.model, task.slots, cpds)
    figures = trace, point.log_likelihood, size, training.cases
    return Fit(model, training.converged, *figures, unseen, floored, (*notes, *gaps), conjugate)


def collapse(name: str, floored: Sequence[tuple[dict[str, Any], Array]]) -> str:
    """Say where a node's covariance was held off collapse."""
    (labels, floor), states = floored[0], listing([labels for labels, _ in floored], 3)
    return (
        f"the covariance of {name!r}{f' given {states}' * bool(labels)} collapsed, and is held at "
        f"variances of at least {listing([float(f'{x:.3g}') for x in floor], 4)}"
    )


def _labels(parents: Sequence[Variable], states: Sequence[int]) -> dict[str, Any]:
    return {v.name: v.states[state] for v, state in zip(parents, states, strict=True)}


def _conjugate(slots: Sequence[tuple[str, Learner[Any], Any]], fixed_share: float) -> Conjugate:
    found = {
        name: (learner.prior, 0.0) if statistics is None else learner.conjugate(statistics)
        for name, learner, statistics in slots
    }
    priors = {name: prior for name, (prior, _) in found.items() if prior is not None}
    return priors, fixed_share + math.fsum(gain for _, gain in found.values())
