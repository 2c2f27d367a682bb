"""Metropolis-Hastings over DAGs and over orders."""

import collections
import functools
import itertools
import math
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Unpack

import numpy as np

from factorlab.aliases import Array, Seed
from factorlab.errors import TooLarge
from factorlab.inference.approximate.mixing import batch_moments, mixing
from factorlab.learning.structure.exact import MOST_FAMILIES
from factorlab.learning.structure.graphs import Parents, count_subsets, flags, group_of, topological
from factorlab.learning.structure.local import climb, shake
from factorlab.learning.structure.posterior import GraphPosterior, arc_frame
from factorlab.learning.structure.space import Options, Scoring, Space
from factorlab.learning.structure.walk import Walk
from factorlab.models.evidence import check_count
from factorlab.parallel import spread
from factorlab.progress import progress

# From a start, a chain yields a DAG every so many steps, with the share of them that it accepted.
Chain = Callable[[Parents, int, np.random.Generator], Iterator[tuple[tuple[int, ...], float]]]

NEGLIGIBLE = 40  # a log ratio that float64 cannot show in a sum


def sample_dags(
    data: Any,
    score: str = "bdeu",
    *,
    samples: int = 1000,
    chains: int = 4,
    thin: int | None = None,
    burn_in: int | None = None,
    seed: Seed = None,
    client: Any = None,
    **options: Unpack[Options],
) -> GraphPosterior:
    """Draw DAGs from the posterior under a uniform prior, by changing one arc at a time.

    Each chain starts from its own peak of the score. With much data or many variables a chain
    seldom leaves its peak, and a warning says so; `sample_orders` mixes better.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    score, **options
        As for `Space`.
    samples : int
        The number kept from each chain.
    chains : int
    thin : int, optional
        The steps for each sample; by default the number of variables, and at least 30.
    burn_in : int, optional
        The samples dropped first; by default a quarter of `samples`.
    seed : int or Generator, optional
    client : dask.distributed.Client, optional
        Runs the chains.
    """
    space = Space(data, score, **options)
    chain = functools.partial(_dag_chain, space)
    return _run(space, chain, samples, chains, thin, burn_in, seed, client)


def sample_orders(
    data: Any,
    score: str = "bdeu",
    *,
    max_parents: int | None = 3,
    samples: int = 1000,
    chains: int = 4,
    thin: int | None = None,
    burn_in: int | None = None,
    seed: Seed = None,
    client: Any = None,
    **options: Unpack[Scoring],
) -> GraphPosterior:
    """Draw orders with the graph summed out, and a DAG given each (Friedman and Koller, 2003).

    The prior of a DAG is in proportion to the number of orders that it agrees with. Every set
    of up to `max_parents` is scored. The other parameters are as for `sample_dags`.
    """
    space = Space(data, score, max_parents=max_parents, **options)
    rules, variables = space.rules, range(space.size)
    count = sum(count_subsets(rules.free(v).bit_count(), rules.spare(v)) for v in variables)
    if count > MOST_FAMILIES:
        raise TooLarge(
            f"there are {count:,} families to score, and the limit is {MOST_FAMILIES:,}; "
            "give a lower max_parents"
        )
    tables = [_families(space, v) for v in progress(variables, "families", space.size)]
    chain = functools.partial(_order_chain, tables)
    return _run(space, chain, samples, chains, thin, burn_in, seed, client)


def _run(
    space: Space,
    chain: Chain,
    samples: int,
    chains: int,
    thin: int | None,
    burn_in: int | None,
    seed: Seed,
    client: Any,
) -> GraphPosterior:
    check_count(samples, "samples", 10)
    steps = max(space.size, 30) if thin is None else thin
    dropped = samples // 4 if burn_in is None else burn_in
    for count, what, least in (chains, "chains", 1), (steps, "thin", 1), (dropped, "burn_in", 0):
        check_count(count, what, least)
    peak = climb(space, space.rules.required, 0)

    def run(rng: np.random.Generator) -> tuple[list[tuple[int, ...]], float]:
        draws = chain(climb(space, shake(space, peak, rng), 0), steps, rng)
        kept = list(progress(itertools.islice(draws, dropped, dropped + samples), "chain", samples))
        return [dag for dag, _ in kept], sum(rate for _, rate in kept) / samples

    runs, rates = zip(*spread(run, np.random.default_rng(seed).spawn(chains), client), strict=True)
    counts = collections.Counter(itertools.chain.from_iterable(runs))
    scores = {dag: space.total(dag) for dag in counts}
    trace = np.array([[scores[dag] for dag in dags] for dags in runs])
    arcs = [arc_frame(((dag, 1 / samples) for dag in dags), space.names) for dags in runs]
    levels = np.rint((trace - trace.max()) / space.tolerance)  # rounding is no variation
    moments = batch_moments([(levels.reshape(1, -1, 1), 0)], 1, chains, trace.size)
    r_hat, ess, _ = (x.item() for x in mixing(*moments, trace.size))
    gap = float(np.ptp(arcs, axis=0).max())
    if not (converged := r_hat < 1.05 and gap < 0.2):
        warnings.warn(
            f"the chains have not mixed: R-hat is {r_hat:.3g}, and they differ by {gap:.2g} about "
            "an arc. Raise thin= or samples=",
            RuntimeWarning,
            stacklevel=3,
        )
    diagnostics = {
        "acceptance": rates,
        "r_hat": r_hat,
        "effective_sample_size": ess,
        "arc_gap": gap,
        "converged": converged,
    }
    return GraphPosterior(space, counts, trace, diagnostics)


def _dag_chain(
    space: Space, start: Parents, thin: int, rng: np.random.Generator
) -> Iterator[tuple[tuple[int, ...], float]]:
    walk = Walk(space, start)
    proposals, log_moves = walk.proposals(rng), math.log(walk.neighbours() or 1)
    while True:
        steps, accepted = thin + int(rng.random() < 0.1), 0  # a fixed count could be periodic
        for slack, move in zip(rng.standard_exponential(steps).tolist(), proposals, strict=False):
            # A move is proposed with probability 1 / neighbours, and so is the one back.
            most = walk.gain(*move) + log_moves + slack
            if most > 0:
                undo = walk.move(*move)
                if (log_back := math.log(walk.neighbours())) < most:
                    log_moves, accepted = log_back, accepted + 1
                else:
                    walk.move(*undo)
        yield tuple(walk.parents), accepted / steps


def _families(space: Space, child: int) -> tuple[Array, Array]:
    """Return the sets (places, sets), padded, and the scores of those that can show in a sum."""
    rules = space.rules
    blocks = list(space.every(child, rules.free(child), rules.spare(child), rules.required[child]))
    width = max(blocks[-1][0].shape[1], 1)
    padding = [((0, 0), (0, width - block.shape[1])) for block, _ in blocks]
    sets = np.vstack(
        [
            np.pad(b, p, constant_values=space.size)
            for (b, _), p in zip(blocks, padding, strict=True)
        ]
    )
    scores = np.concatenate([scores for _, scores in blocks])
    # Wherever a set fits an order, so does the required set with any one of its members.
    alone = np.full(space.size + 1, scores[0])
    if len(blocks) > 1:
        alone[blocks[1][0][:, -1]] = np.maximum(blocks[1][1], scores[0])
    shows = scores >= alone[sets].max(1) - NEGLIGIBLE - math.log(len(scores))
    return np.ascontiguousarray(sets[shows].T), scores[shows]


def _order_chain(
    tables: list[tuple[Array, Array]], start: Parents, thin: int, rng: np.random.Generator
) -> Iterator[tuple[tuple[int, ...], float]]:
    n, order = len(tables), topological(start)
    used = [group_of(np.unique(sets[sets < n])) for sets, _ in tables]

    @functools.lru_cache(maxsize=max(1, (1 << 23) // max(len(scores) for _, scores in tables)))
    def choices(child: int, earlier: int) -> tuple[float, Array, Array]:
        """Return the log of the summed weight, the sets that fit and their running shares."""
        (sets, scores), among = tables[child], flags(earlier | 1 << n, n + 1)
        if not len(fits := np.flatnonzero(among[sets].all(0))):
            return -math.inf, fits, fits
        weights = scores[fits]
        running = np.exp(weights - (top := weights.max())).cumsum()
        return top + math.log(running[-1]), fits, running / running[-1]

    def along(part: list[int], earlier: int) -> Iterator[tuple[float, Array, Array]]:
        for v in part:
            yield choices(v, earlier & used[v])
            earlier |= 1 << v

    while True:
        accepted = 0
        for where, far, side, chance in rng.random((thin, 4)).tolist():
            # Rotate a stretch by one place, either way alike. Short ones are the most common.
            length = min(int(n**far) + 1, n)
            first = int(where * (n - length + 1))
            old, earlier = order[first : first + length], group_of(order[:first])
            new = old[1:] + old[:1] if side < 0.5 else old[-1:] + old[:-1]
            before, after = (sum(c[0] for c in along(part, earlier)) for part in (old, new))
            if after - before > math.log1p(-chance) and 0.05 < side < 0.95:  # else periodic
                order[first : first + length], accepted = new, accepted + 1
        dag = [0] * n
        for v, (_, fits, shares), u in zip(order, along(order, 0), rng.random(n), strict=True):
            parents = tables[v][0][:, fits[shares.searchsorted(u, "right")]].tolist()
            dag[v] = group_of(p for p in parents if p < n)
        yield tuple(dag), accepted / thin
