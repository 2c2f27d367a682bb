"""Choose the experiment that tells most about the graph."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import rel_entr, softmax

from factorlab.algebra.variable import look_up
from factorlab.aliases import Array, Seed
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.learning.structure.graphs import members, topological
from factorlab.learning.structure.posterior import GraphPosterior
from factorlab.learning.structure.space import Space
from factorlab.models.evidence import check_count
from factorlab.planning.limits import Limits
from factorlab.progress import progress

BLOCK = 1 << 22  # cells of draws or of their likelihoods at a time


def rank_interventions(
    posterior: GraphPosterior,
    candidates: Iterable[Mapping[str, Any]] | None = None,
    *,
    samples: int = 2000,
    graphs: int = 200,
    seed: Seed = None,
) -> pd.DataFrame:
    """Estimate what one more case would tell about the graph, under each intervention.

    This is the mutual information between the graph and the case (Murphy, 2001). Each graph
    predicts with its posterior mean tables, under the BDeu prior. The data must be discrete.

    Parameters
    ----------
    posterior : GraphPosterior
    candidates : list of mappings of name to label, optional
        By default ``{}``, which only observes, and each state of each variable.
    samples : int
        The cases simulated for each candidate.
    graphs : int
        If the posterior has more DAGs than this, so many are drawn from it.
    seed : int or Generator, optional

    Returns
    -------
    DataFrame
        The columns ``do``, ``information`` (in nats) and its standard ``error``, best first.
    """
    if not isinstance(posterior, GraphPosterior):
        raise ModelError("give the result of exact_posterior, sample_dags or sample_orders")
    check_count(samples, "samples", 2)
    check_count(graphs, "graphs", 2)
    space, rng = posterior.space, np.random.default_rng(seed)
    variables = space.data.variables
    if continuous := [variable.name for variable in variables if not variable.discrete]:
        raise EvidenceError(f"{listing(continuous)} is continuous; discretize it first")
    if candidates is None:
        candidates = [{}, *({v.name: state} for v in variables for state in v.states)]
    listed = list(candidates)
    forced = np.full((space.size, len(listed), 1), -1)
    for i, candidate in enumerate(listed):
        if not isinstance(candidate, Mapping):
            raise EvidenceError(f"a candidate maps names to labels, and {candidate!r} does not")
        for v in look_up(list(candidate), space.rules.number):
            forced[v, i] = variables[v].index(candidate[variables[v].name])

    shares = np.array([share for _, share in posterior.shares])
    if len(shares) > graphs:
        shares = rng.multinomial(graphs, shares / shares.sum()) / graphs
    dags = [dag for (dag, _), share in zip(posterior.shares, shares, strict=True) if share]
    shares = shares[shares > 0]
    tables = {f: _mean_table(space, *f) for f in {f for dag in dags for f in enumerate(dag)}}
    # All candidates share these draws, so that their differences are more exact than they are.
    uniforms = [rng.random((space.size, count, 1)) for count in rng.multinomial(samples, shares)]
    gains = np.empty((len(listed), samples))
    step = BLOCK // (samples * max(len(dags), space.size)) + 1
    for start in progress(range(0, len(listed), step), "interventions", -(-len(listed) // step)):
        part = forced[:, start : start + step]
        cases = np.concatenate(
            [_simulate(*pair, tables, part) for pair in zip(dags, uniforms, strict=True)], 2
        )
        logs = np.log(shares)[:, None, None] + np.zeros(cases.shape[1:])
        for (child, parents), table in sorted(tables.items()):
            users = [i for i, dag in enumerate(dags) if dag[child] == parents]
            if len(users) < len(dags):
                logs[users] += np.log(table)[*cases[list(members(parents))], cases[child]] * (
                    part[child] < 0
                )
        gains[start : start + step] = rel_entr(softmax(logs, 0), shares[:, None, None]).sum(0)
    errors = gains.std(1, ddof=1) / math.sqrt(samples)
    ranking = pd.DataFrame({"do": listed, "information": gains.mean(1), "error": errors})
    return ranking.sort_values("information", ascending=False, kind="stable", ignore_index=True)


def _mean_table(space: Space, child: int, parents: int) -> Array:
    data, family = space.data, [*members(parents), child]
    shape = [data.variables[v].size for v in family]
    cells = math.prod(shape)
    Limits().require(24 * cells, f"the table of {space.names[child]!r}", "Give max_parents.")
    at = np.ravel_multi_index([data.columns[v][data.kept(child)] for v in family], shape)
    counts = np.bincount(at, minlength=cells).reshape(shape) + space.ess / cells
    return np.asarray(counts / counts.sum(-1, keepdims=True))


def _simulate(
    dag: tuple[int, ...], uniforms: Array, tables: Mapping[tuple[int, int], Array], forced: Array
) -> Array:
    """Draw cases (variables, candidates, draws), given `forced` (variables, candidates, 1)."""
    cases = np.empty((*forced.shape[:2], uniforms.shape[1]), np.int32)
    for v in topological(dag) if cases.size else ():
        running = tables[v, dag[v]].cumsum(-1)[*cases[list(members(dag[v]))], ..., :-1]
        cases[v] = np.where(forced[v] < 0, (running <= uniforms[v]).sum(-1), forced[v])
    return cases
