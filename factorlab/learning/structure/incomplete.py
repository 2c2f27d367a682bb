"""Structural EM, for data with missing cells or hidden variables."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array, Seed
from factorlab.cpds.base import auxiliary, draw_rows
from factorlab.cpds.priors import BDeu
from factorlab.errors import ModelError
from factorlab.inference.exact import VariableElimination
from factorlab.learning.fitting import fit
from factorlab.learning.forcing import forcible
from factorlab.learning.result import Fit
from factorlab.learning.structure.classes import search_classes
from factorlab.learning.structure.dataset import (
    Columns,
    count_rows,
    frame_options,
    gaps,
    read,
    read_interventions,
    to_frame,
)
from factorlab.learning.structure.graphs import (
    Graph,
    Parents,
    members,
    reach,
    to_networkx,
    topological,
)
from factorlab.learning.structure.rules import Knowledge, Rules, reusable
from factorlab.learning.structure.space import Space
from factorlab.models.bayes_net import BayesNet
from factorlab.models.blank import blank
from factorlab.models.discovery import Domains
from factorlab.models.evidence import check_count
from factorlab.progress import progress

PATIENCE = 2  # rounds without a gain


def structural_em(
    data: Any,
    hidden: Domains = None,
    score: str = "bic",
    *,
    start: Any = None,
    draws: int = 10,
    max_iter: int = 50,
    seed: Seed = None,
    interventions: Any = None,
    states: Domains = None,
    continuous: Iterable[str] | bool = False,
    max_parents: int | None = None,
    **knowledge: Unpack[Knowledge],
) -> Graph:
    """Learn a graph from all the rows of incomplete data (Friedman, 1997).

    Each round draws completions of every row from their exact posterior, searches on those with
    `ges`, and fits the new graph by EM. The graph is kept only if its exact score on the
    incomplete data is higher, so the draws affect which peak is found and not its score.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    hidden : mapping of name to count or labels, optional
        Discrete variables that have no column.
    score : {"bic", "aic"}
    start : DAG, optional
        By default, an arc from each hidden variable to each observed one, where rules allow.
    draws : int
        The completions of each row.
    max_iter : int
        The most rounds.
    seed : int or Generator, optional
    interventions, states, continuous, max_parents, **knowledge
        As for `Space`.

    Returns
    -------
    networkx.DiGraph
        With its score in ``graph["score"]``, and in ``graph["fit"]`` the `Fit` of its network.
    """
    if score not in ("bic", "aic"):
        raise ModelError(f"score must be 'bic' or 'aic', not {score!r}")
    if not isinstance(hidden, Mapping | None):
        raise ModelError(f"hidden maps names to their states, as in {{'H': 2}}, unlike {hidden!r}")
    check_count(draws, "draws", 1)
    check_count(max_iter, "max_iter", 0)
    seen = read(data, None, states, continuous)
    rng, rows = np.random.default_rng(seed), count_rows(seen)
    unseen = [Variable(name, domain) for name, domain in (hidden or {}).items()]
    if twice := {v.name for v in unseen} & {v.name for v in seen}:
        raise ModelError(f"{min(twice)!r} has a column, so it is not hidden")
    columns = seen | {variable: np.full(rows, -1, STATE) for variable in unseen}
    columns = dict(sorted(columns.items(), key=lambda item: item[0].name))
    variables, names = list(columns), [variable.name for variable in columns]
    forced = read_interventions(interventions, data, rows)
    options = reusable({**knowledge, "max_parents": max_parents})
    rules = Rules(names, **options)
    dag = rules.start(start)
    for h in [v for v, variable in enumerate(variables) if variable in unseen and start is None]:
        for v in (v for v, variable in enumerate(variables) if variable in seen):
            if rules.admits(v, dag[v] | 1 << h) and not reach(dag, 1 << h) >> v & 1:
                dag[v] |= 1 << h

    def fitted(net: BayesNet) -> tuple[float, Fit]:
        result = fit(net, to_frame(seen), seed=rng, interventions=forced or None)
        return getattr(result, score), result

    (record, best), idle = fitted(_blank_net(variables, dag)), 0
    copied = {name: cells.repeat(draws) for name, cells in forced.items()}
    options |= frame_options(columns)
    for _ in progress(range(max_iter), "structural EM", max_iter):
        filled = to_frame(_complete(best.model, columns, copied, draws, rng))
        space = Space(filled, score, copies=draws, interventions=copied, **options)
        idle += 1
        starts = space.rules.start(to_networkx(dag, names)), space.rules.required
        peaks = [search_classes(space, graph) for graph in starts]
        if (new := peaks[space.best([space.total(peak) for peak in peaks])]) != dag:
            # EM would keep a zero for ever, so its start is smoothed.
            guess = fit(
                _blank_net(variables, new), filled, BDeu(1), interventions=copied or None, seed=rng
            )
            value, result = fitted(guess.model)
            if value > record:
                dag, record, best, idle = new, value, result, 0
        if idle == PATIENCE:
            break
    return to_networkx(dag, names, score=record, fit=best)


def _blank_net(variables: list[Variable], dag: Parents) -> BayesNet:
    net = BayesNet()
    for v in topological(dag):
        child, parents = variables[v], [variables[p] for p in members(dag[v])]
        net.add(child.name, blank(child, parents), parents, child.states or None)
    return net


def _complete(
    net: BayesNet,
    columns: Columns,
    forced: Mapping[str, Array],
    draws: int,
    rng: np.random.Generator,
) -> Columns:
    """Repeat each row, and fill its gaps one variable at a time, given all that is known by then.

    The discrete ones come first, so that the posterior of the others is one Gaussian.
    """
    filled = {variable: cells.repeat(draws, 0) for variable, cells in columns.items()}
    flags = {
        auxiliary(net.variables[name], "forced", 2): x.astype(STATE) for name, x in forced.items()
    }
    model: Any = forcible(net, forced) if forced else net
    engine = VariableElimination(model)
    for variable in sorted(filled, key=lambda variable: not variable.discrete):
        cells = filled[variable]
        if not len(rows := np.flatnonzero(gaps(cells))):
            continue
        known = to_frame({v: x[rows] for v, x in (filled | flags).items()})
        belief: Any = engine.infer_batch(known).marginal(variable.name)
        if variable.discrete:
            cells[rows] = draw_rows(belief.values, np.arange(len(rows)), rng)
            continue
        spreads, axes = np.linalg.eigh(belief.cov)
        noise = np.sqrt(spreads.clip(0)) * rng.standard_normal(spreads.shape)
        drawn = belief.mean + np.einsum("rij,rj->ri", axes, noise)
        cells[rows] = np.where(np.isnan(cells[rows]), drawn, cells[rows])
    return filled
