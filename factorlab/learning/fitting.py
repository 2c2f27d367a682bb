"""`fit`: parameters from data, for every kind of model."""

import dataclasses
import itertools
import math
import numbers
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Literal, get_args

import numpy as np

from factorlab.aliases import Seed
from factorlab.cpds.base import parent_shape
from factorlab.errors import EvidenceError, ModelError
from factorlab.learning.batch import Batch
from factorlab.learning.cluster import open_dask
from factorlab.learning.encoding import Encoder
from factorlab.learning.report import collapse
from factorlab.learning.result import Fit
from factorlab.learning.slots import Directed, Fixed, Slot, find_slots, require_taken
from factorlab.learning.sources import PIECE, Source, Stored, open_source
from factorlab.learning.starts import Method, Run
from factorlab.learning.training import Task
from factorlab.models.evidence import check_count
from factorlab.parallel import is_dask

Init = Literal["model", "data"]

ONLINE_ROWS = 100, 1000  # the fewest in one online update; and how many, of data in memory
ROWS_PER_NUMBER = 10  # of a Gaussian family, in each parent state: with fewer, components die


def fit(
    model: Any,
    data: Any,
    prior: Any = None,
    fixed: Fixed | None = (),
    max_iter: int = 100,
    tol: float = 1e-6,
    init: Init = "model",
    restarts: int = 1,
    seed: Seed = None,
    *,
    weights: Any = None,
    interventions: Any = None,
    method: Method = "em",
    engine: Callable[[Any], Any] | None = None,
    callback: Callable[[Fit], Any] | None = None,
    client: Any = None,
) -> Fit:
    """Fit a model's parameters: in closed form to complete data, and otherwise by EM.

    No row is dropped, and the model's zeros stay zero. If the fit is interrupted or fails, the
    exception has the last finished update of the best start as its attribute ``fit``.

    Parameters
    ----------
    model : BayesNet, DBN, MarkovNet or CRF
        The start, which is not changed.
    data : data, or a source of chunks
        For a DBN, one sequence or a list of them. A source is an iterable that can be read again,
        or a function that returns an iterator; each chunk is like the whole data.
    prior : Prior, list of Prior, or mapping of node to Prior, optional
        Of those for all nodes, each node takes the first that suits it.
    fixed : list of nodes, or mapping of node to parameters
        Such as ``{"Y": ["mean"], "H": ["initial"], "X": ["initial.cov"]}``.
    max_iter : int
    tol : float
        Stop once an update changes the objective by less than this share of it.
    init : {"model", "data"}
        Whether only unset parameters are drawn from the data first, or all free ones.
    restarts : int
        The number of starts. All but the first are drawn from the data, and the best fit wins.
    seed : int or Generator, optional
    weights : array_like of shape (rows,) or (sequences,), or the name of a column, optional
    interventions : shaped like the data, optional
        True where a value was forced. In place of a column, it may give the name of one.
    method : {"em", "lbfgs", "online"}
        Online EM reads the data once, so an iterator will do, and updates after each chunk.
    engine : callable, optional
        Makes the E step's engine from a model, such as ``fl.BeliefPropagation``.
    callback : callable, optional
        Is given a `Fit` after each update.
    client : dask.distributed.Client, optional
        Runs the restarts, or the partitions of a Dask DataFrame; for a DBN, of a bag of sequences.

    Raises
    ------
    ImpossibleEvidence
        If the start gives some rows probability zero.
    RangeError
        If exact EM lowers its objective.

    Examples
    --------
    >>> from factorlab import zoo
    >>> data = zoo.sprinkler().sample(500, seed=0).drop(columns="Cloudy")
    >>> fit(zoo.sprinkler(), data).converged
    True
    """
    check_count(max_iter, "max_iter", 0)
    check_count(restarts, "restarts", 1)
    if not isinstance(tol, numbers.Real) or not float(tol) >= 0:
        raise ModelError(f"tol must be a number of 0 or more, not {tol!r}")
    for name, value, choices in (("init", init, Init), ("method", method, Method)):
        if value not in get_args(choices):
            raise ModelError(f"{name} must be one of {get_args(choices)}, not {value!r}")
    if engine is not None and not callable(engine):
        raise ModelError(
            "engine must make an engine from a model: give its class, or with options "
            "functools.partial(fl.Gibbs, samples=1000)"
        )
    if callback is not None and not callable(callback):
        raise ModelError(f"callback must be a function of a Fit, not {type(callback).__name__}")
    fixed = () if fixed is None else fixed
    if not isinstance(model, Directed):
        from factorlab.learning.undirected import fit_undirected

        unused = {"interventions": interventions, "engine": engine, "client": client}
        unused |= {"method='online'": method == "online" or None}
        if given := [name for name, value in unused.items() if value is not None]:
            raise ModelError(f"{given[0]} is only for a BayesNet or a DBN")
        options = prior, fixed, max_iter, tol, init, restarts, seed
        return fit_undirected(model, data, *options, weights=weights, callback=callback)

    encode, slots = Encoder(model, weights, interventions), find_slots(model, fixed)
    stream = None
    if is_dask(data):  # the cluster is then busy with the data, so restarts take turns
        source, client = open_dask(data, encode, client), None
    else:
        source = open_source(data, encode, once=method == "online")
    if method == "online":
        if restarts > 1:
            raise ModelError("online EM reads the data once, so it cannot restart")
        source, stream = _peek(source, slots)
    if not source.summary.weight > 0:
        raise EvidenceError("the data has no rows, or none of positive weight")
    summary = source.summary
    if stream is not None:  # later rows may have gaps anywhere
        summary = dataclasses.replace(summary, always=np.zeros_like(summary.always))
    task = Task(model, slots, encode.layout, source, summary, prior, engine)
    require_taken(prior, task.learners)
    run = Run(task, method, max_iter, tol, callback, stream)
    result = run.best(init == "data", restarts, seed, client)
    for name, floored in result.floored.items():
        warnings.warn(collapse(name, floored), RuntimeWarning, stacklevel=2)
    return result


def _peek(source: Source, slots: list[Slot]) -> tuple[Source, Iterator[Batch]]:
    """Return the first rows of a stream, to start from, and all of it in batches of a good size."""
    least = ONLINE_ROWS[0]
    for child, parents, _, _ in (slot.node for slot in slots):
        if child.dim:
            sizes, inputs = parent_shape(parents)
            least = max(least, ROWS_PER_NUMBER * (1 + inputs + child.dim) * math.prod(sizes))

    def batches() -> Iterator[Batch]:
        held, rows = list[Batch](), 0
        for batch in source.batches():
            held.append(batch)
            rows += int(np.count_nonzero(batch.weights))
            if rows >= min(least, PIECE):
                whole, most = Batch.joined(held), max(ONLINE_ROWS[1], 2 * least)
                yield from whole.pieces(most) if source.stored else [whole]
                held, rows = [], 0
        if held:
            yield Batch.joined(held)

    stream = (batch for batch in batches() if batch.weights.any())
    if (first := next(stream, None)) is None:
        raise EvidenceError("the data has no rows, or none of positive weight")
    return source if source.stored else Stored(first), itertools.chain([first], stream)
