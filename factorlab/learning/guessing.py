"""Starting values: guess the hidden variables from their children, and fit that guess."""

import dataclasses
import functools
import heapq
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD
from factorlab.errors import ImpossibleEvidence
from factorlab.learning.batch import Batch
from factorlab.learning.methods import expectation_maximisation
from factorlab.learning.slots import Directed, slices_of
from factorlab.learning.sources import Stored
from factorlab.learning.training import Task, Training
from factorlab.learning.unmixing import clusters, components, standardised
from factorlab.models.dbn import base
from factorlab.models.model import Node

SAMPLE = 4000  # rows
TRIAL = 12  # EM updates to judge each guess by


class Recipe(NamedTuple):
    """How to make one guess."""

    scaled: bool  # whether each component of a vector is given the same spread
    noise: float  # on principal components
    refine: bool  # whether clusters are those of k-means, or only of its random start
    window: int  # the steps over which the evidence on a chain is averaged


RECIPES = [  # the first three differ even if no hidden variable is discrete
    Recipe(scaled=True, noise=0.3, refine=True, window=1),
    Recipe(scaled=False, noise=0.001, refine=True, window=1),
    Recipe(scaled=True, noise=0.1, refine=False, window=1),
    Recipe(scaled=True, noise=0.3, refine=True, window=5),
    Recipe(scaled=True, noise=0.3, refine=True, window=15),
    Recipe(scaled=True, noise=0.3, refine=False, window=3),
]


def drawn(task: Task, everything: bool, rng: "np.random.Generator") -> Sequence[CPD]:
    """Return each slot's CPD, with its unset parameters, or all free ones, drawn from the data."""
    slots = [
        s._replace(free=s.free if everything else s.free & s.node.cpd.unset) for s in task.slots
    ]
    if not (slots := [slot for slot in slots if slot.free]):
        return [slot.node.cpd for slot in task.slots]
    sample = task.source.sample(SAMPLE)
    summary = dataclasses.replace(task.summary, weight=float(sample.weights.sum()))
    trial = dataclasses.replace(task, slots=slots, source=Stored(sample), summary=summary)
    recipes = (
        RECIPES if any(v.discrete for v in task.hidden) else RECIPES[: 3 if task.hidden else 1]
    )
    guesses = [_guessed(trial, rng, recipe) for recipe in recipes]
    best = max(guesses, key=functools.partial(_promise, trial)) if task.hidden else guesses[0]
    found = {slot.name: cpd for slot, cpd in zip(slots, best, strict=True)}
    return [found.get(slot.name, slot.node.cpd) for slot in task.slots]


def merit(training: Training) -> tuple[float, float]:
    """Rank fits by their objective; but first by how few covariances collapsed."""
    return -sum(len(learner.floors) for learner in training.learners), training.point.objective


def _promise(task: Task, cpds: Sequence[CPD]) -> tuple[float, float]:
    """Judge a start by a short fit, which is not kept: it may rule out what its sample lacks."""
    training = Training(task)
    try:
        training.point = training.at(cpds)
    except ImpossibleEvidence:  # the real fit will name the rows
        return -math.inf, -math.inf
    expectation_maximisation(training, TRIAL, 1e-5)
    return merit(training)


def _guessed(task: Task, rng: "np.random.Generator", recipe: Recipe) -> Sequence[CPD]:
    """Fit a completion of the task's sample."""
    assert isinstance(task.source, Stored)
    batch = filled(task, task.source.batch, rng)
    _guess_hidden(task, batch, rng, recipe)
    training = Training(dataclasses.replace(task, source=Stored(batch)))
    cpds = [slot.node.cpd for slot in task.slots]
    found = training.expect(cpds, training.wanted, counting=True)[1]
    triples = zip(training.learners, cpds, found, strict=True)
    return [
        cpd if seen is None else learner.start(cpd, seen, rng) for learner, cpd, seen in triples
    ]


def filled(task: Task, batch: Batch, rng: "np.random.Generator") -> Batch:
    """Copy a batch, with each gap taken from another row, or else drawn."""
    batch = batch._replace(states=batch.states.copy(), values=batch.values.copy())
    rows = len(batch.weights)
    for variable, states in zip(task.layout.shown, batch.states, strict=True):
        lines = [states] if variable.discrete else batch.values[task.layout.offsets[variable.name]]
        for line in lines:
            if (gaps := line < 0 if variable.discrete else np.isnan(line)).all():
                line[:] = (
                    rng.integers(variable.size, size=rows)
                    if variable.discrete
                    else rng.normal(size=rows)
                )
            else:
                line[gaps] = rng.choice(line[~gaps], gaps.sum())
        np.maximum(states, 0, out=states)
    return batch


def _guess_hidden(task: Task, batch: Batch, rng: "np.random.Generator", recipe: Recipe) -> None:
    """Write into `batch` clusters for hidden discrete variables, and components for the others.

    Each is found from what earlier ones left unexplained in its children and their other parents.
    """
    columns = batch.columns(task.layout)
    nodes = [node for nodes in slices_of(task.model) for node in nodes]
    lasting = {base(v.name) for node in nodes for v in node.parents if v.name != base(v.name)}
    left: dict[str, Array] = {}
    for variable, names in _in_turn(task.hidden, nodes):
        left |= {n: standardised(columns[n], recipe.scaled) for n in names if n not in left}
        features = np.hstack([left[name] for name in names])
        if variable.discrete:
            window = recipe.window if variable.name in lasting else 1
            guess, explained = clusters(features, variable.size, rng, recipe.refine, window)
        else:
            guess, explained = components(
                features, variable.dim or 0, rng, variable.name in lasting, recipe.noise
            )
        columns[variable.name][:] = guess
        ends = np.cumsum([left[name].shape[1] for name in names])
        left |= zip(names, np.split(features - explained, ends[:-1], 1), strict=True)


def _in_turn(
    hidden: Sequence[Variable], nodes: Sequence[Node]
) -> Iterator[tuple[Variable, list[str]]]:
    """Yield each variable once it has a known child, the discrete ones first, with what is known.

    That is its children and, if it is discrete, their continuous parents.
    """
    children, ranked = _children(nodes), sorted(hidden, key=lambda v: not v.discrete)
    unknown = {v.name: rank for rank, v in enumerate(ranked)}
    parents = defaultdict[str, list[str]](list)
    for node in nodes:
        parents[node.child.name] += [base(v.name) for v in node.parents]
    ready = list(unknown.values())
    while ready:
        variable = ranked[heapq.heappop(ready)]
        known = [node for node in children[variable.name] if node.child.name not in unknown]
        if variable.name not in unknown or not known:
            continue
        beside = [base(v.name) for node in known for v in node.parents if not v.discrete]
        names = dict.fromkeys([*(node.child.name for node in known), *beside * variable.discrete])
        yield variable, [name for name in names if name not in unknown]
        del unknown[variable.name]
        for name in parents[variable.name]:
            if name in unknown:
                heapq.heappush(ready, unknown[name])


def _children(nodes: Sequence[Node]) -> defaultdict[str, list[Node]]:
    """List the children of each variable, other than itself a step later."""
    children = defaultdict(list)
    for node in nodes:
        for name in {base(v.name) for v in node.parents} - {node.child.name}:
            children[name].append(node)
    return children


def stalled(training: Training, model: Directed) -> str | None:
    """Name a hidden variable of the fitted `model` whose children confuse two of its values.

    EM never leaves such a point. Only children that are being fitted count as a reason.
    """
    task = training.task
    families = _children(slices_of(model)[-1])
    head = filled(task, task.summary.head, np.random.default_rng(0))
    columns, n = head.columns(task.layout), len(head.weights)
    learned = {name for _, name in training.wanted}
    for variable in task.hidden:
        children = families[variable.name]
        if not any(node.child.name in learned for node in children):
            continue
        d = variable.dim or 0
        values = np.arange(variable.size) if variable.discrete else np.eye(d + 1, d)
        names = {base(v.name) for node in children for v in (*node.parents, node.child)}
        tried = {name: np.concatenate([columns[name]] * len(values)) for name in names}
        tried[variable.name] = values.repeat(n, 0)
        logs = [
            np.reshape(
                cpd.log_prob(tried[child.name], [tried[base(v.name)] for v in parents]), (-1, n)
            )
            for child, parents, cpd, _ in children
        ]
        table = np.maximum(np.hstack(logs), -1e100)
        table = table[np.argsort(table.sum(1), kind="stable")]
        if np.isclose(table[1:], table[:-1], rtol=1e-9, atol=1e-9).all(1).any():
            return variable.name
    return None
