"""Fit Markov networks and conditional random fields by L-BFGS on exact gradients."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import parameter
from factorlab.cpds.learner import add
from factorlab.cpds.penalty import L2
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.learning.ascent import PARTS, Ascent, Group, inputs_of
from factorlab.learning.likelihood import Likelihood
from factorlab.learning.reading import Reader
from factorlab.learning.result import Conjugate, Fit
from factorlab.models.fields.features import Features
from factorlab.models.fields.grounding import Records
from factorlab.models.log_linear import CRF
from factorlab.models.markov_net import MarkovNet

CERTAIN = 1e-9  # a loss for each case that only unbounded weights reach
SEPARABLE = (
    "the data are separable: the likelihood keeps rising as the weights grow, and they were "
    "stopped where the gain vanished; prior=L2(...) bounds them"
)


def fit_undirected(
    model: Any,
    data: Any,
    prior: Any,
    fixed: Any,
    max_iter: int,
    tol: float,
    init: str,
    restarts: int,
    seed: Seed,
    *,
    weights: Any,
    callback: Callable[[Fit], Any] | None,
) -> Fit:
    """Fit a `MarkovNet` of tables or a `CRF`; see `factorlab.fit`."""
    if not isinstance(model, MarkovNet):
        raise ModelError(f"there is no way to fit a {type(model).__name__}")
    restore: Callable[[CRF], MarkovNet]
    fixed = () if fixed is None else fixed
    if isinstance(model, CRF):
        crf, restore = model, lambda fitted: fitted
    else:
        crf, fixed, restore = _as_crf(model, fixed, prior)
    frees, ridges, parts = _free(crf, fixed), _ridges(crf, prior), Reader(crf, data, weights)
    surveys: Iterable[Any] = (_survey(crf, *part) for part in parts)
    n_cases, seen, inputs = functools.reduce(add, surveys, None) or (0.0, np.empty(0), ())
    if not n_cases:
        raise EvidenceError("there are no cases to fit")
    if not seen[crf.outputs].any():
        names = [crf.snapshot.shown[v].name for v in crf.outputs]
        raise EvidenceError(f"the data has no value of any of the outputs, {listing(names)}")
    likelihood, groups = Likelihood(crf, parts), list(map(Group, crf.terms, frees, ridges, inputs))
    rng, runs, size = np.random.default_rng(seed), list[Ascent](), _count(groups)

    def result(*among: Ascent) -> Fit:
        best = max(among, key=lambda run: run.objective)
        features = {
            g.term.name: g.term.with_parameters(found) if g.free else g.term.features
            for g, found in zip(groups, best.parameters, strict=True)
        }
        fitted, trace = restore(CRF(crf.variables.values(), features)), parameter(best.trace, "")
        figures = trace[:-1], best.trace[-1], size, n_cases
        certain = best.objective > max(-CERTAIN * n_cases, best.trace[0] / 2)
        notes = (SEPARABLE,) * certain
        return Fit(fitted, best.converged, *figures, notes=notes, _conjugate=_no_posterior)

    try:
        for attempt in range(restarts if likelihood.has_gaps else 1):  # else there is one maximum
            starts = [group.start(init == "data" or attempt > 0, seen, rng) for group in groups]
            runs.append(Ascent(likelihood, groups, starts))
            runs[-1].run(max_iter, tol, lambda: callback is None or callback(result(runs[-1])))
    except BaseException as error:
        if runs:
            vars(error)["fit"] = result(*runs)
            error.add_note("The best fit so far is this exception's attribute `fit`.")
        raise
    return result(*runs)


def _no_posterior() -> Conjugate:
    raise ModelError("an undirected model has no conjugate prior, and so no exact posterior")


def _survey(crf: CRF, records: Records, weights: Array) -> tuple[float, Array, tuple[Any, ...]]:
    """Return what adds up over parts: the steps, which variables are seen, and the inputs."""
    steps = weights.repeat(records.lengths)
    seen = records.states.max(1, initial=-1, where=steps > 0) >= 0
    return float(steps.sum()), seen, tuple([inputs_of(t, records, steps) for t in crf.terms])


def _as_crf(net: MarkovNet, fixed: Any, prior: Any) -> tuple[CRF, list[str], Callable[[CRF], Any]]:
    """Return tables as a CRF, the names of its fixed features, and the way back."""
    if any(isinstance(factor, GaussianFactor) for factor in net.singles):
        raise ModelError("only a Markov network of tables can be fitted, and this has Gaussians")
    if isinstance(prior, Mapping) or isinstance(fixed, Mapping):
        raise ModelError("a MarkovNet takes one prior, and a list as fixed; a CRF takes mappings")
    variables, number = list(net.variables.values()), dict(zip(net.variables, itertools.count()))
    scopes = [np.array([[number[name] for name in f.names]], int) for f in net.singles]
    parts = [*zip(net.singles, scopes, strict=True), *net.stacks]
    held = set[int]()
    for item in [fixed] if isinstance(fixed, str) else fixed:
        if isinstance(item, int | np.integer):
            found = [int(item)] if 0 <= item < len(parts) else []
        else:
            wanted = sorted(
                look_up(item.names if isinstance(item, Factor) else as_names([item]), number)
            )
            found = [i for i, scope in enumerate(scopes) if sorted(scope[0]) == wanted]
        if not found:
            raise ModelError(f"fixed has {item!r}, which is neither a factor's place nor its scope")
        held.update(found)
    members: dict[str, list[int]] = {}  # single tables of one shape are fitted as one array
    for i, (factor, at) in enumerate(parts):
        shape = [variable.size for variable in factor.variables]
        if at.size:
            members.setdefault(f"{shape, i in held, max(i + 1 - len(scopes), 0)}", []).append(i)
    features = {}
    for name, chosen in members.items():
        logs = np.array([parts[i][0].to(LogSumExp).values for i in chosen], float)
        stacked, places = chosen[0] >= len(scopes), np.vstack([parts[i][1] for i in chosen])
        tied = stacked and not parts[chosen[0]][0].batch_shape
        features[name] = Features(places, logs[0] if stacked else logs, tied=tied)

    def restore(crf: CRF) -> MarkovNet:
        factors = [factor for factor, _ in parts]
        for name, chosen in members.items():
            logs = crf.features[name].weights
            for i, table in zip(chosen, [logs] if chosen[0] >= len(scopes) else logs, strict=True):
                if i not in held:
                    factors[i] = wrap(factors[i].variables, table, LogSumExp).to(
                        factors[i].semiring
                    )
        stacks = zip(factors[len(scopes) :], (stack.scopes for stack in net.stacks), strict=True)
        return MarkovNet(factors[: len(scopes)], variables, stacks)

    return CRF(variables, features), [k for k, v in members.items() if v[0] in held], restore


def _by_name(crf: CRF, given: Mapping[str, Any], what: str, otherwise: Any) -> list[Any]:
    if unknown := [name for name in given if name not in list(crf.features)]:
        raise ModelError(f"{what} has {unknown[0]!r}, and the features are {listing(crf.features)}")
    return [given.get(name, otherwise) for name in crf.features]


def _free(crf: CRF, fixed: Any) -> list[set[str]]:
    if not isinstance(fixed, Mapping):
        fixed = dict.fromkeys(as_names([fixed]), PARTS)
    held = [set(as_names([parts])) for parts in _by_name(crf, fixed, "fixed", ())]
    if unknown := set().union(*held).difference(PARTS):
        raise ModelError(f"features have no parameter {unknown.pop()!r}, only {listing(PARTS)}")
    return [set(PARTS) - parts for parts in held]


def _ridges(crf: CRF, prior: Any) -> list[float]:
    prior = prior[0] if isinstance(prior, list | tuple) and len(prior) == 1 else prior
    each = _by_name(crf, prior, "prior", None) if isinstance(prior, Mapping) else [prior]
    if wrong := [item for item in each if not isinstance(item, L2 | None)]:
        raise ModelError(f"the prior of an undirected model is L2(strength), not {wrong[0]!r}")
    return [item.strength if item else 0.0 for item in each] * (len(crf.terms) // len(each))


def _count(groups: Iterable[Group]) -> int:
    """Count the free parameters. An interaction that several tables can hold counts once."""
    total, interactions = 0, dict[Any, int]()
    for group in (group for group in groups if group.free):
        term = group.term
        sizes = [1, *(v.dim or v.size - ("weights" in group.free) for v in term.sources)]
        columns = [j for j in range(len(sizes)) if PARTS[j > 0] in group.free]
        if term.features.basis is not None:
            total += term.forbidden.size * sum(sizes[j] for j in columns)
            continue
        total -= int(term.forbidden.sum()) * sum(sizes[j] for j in columns)
        scopes, sets = 2 * term.scopes + term.lags, len(term.parameters)
        inputs = np.column_stack([np.full(len(scopes), -1), 2 * term.inputs + term.input_lags])
        for j, axes in itertools.product(columns, _subsets(len(term.shape))):
            rows = np.column_stack([np.sort(scopes[:, axes]), inputs[:, j]]).reshape(sets, -1)
            cells = sizes[j] * int(np.prod([term.shape[axis] - 1 for axis in axes]))
            interactions.update({(len(axes), term.features.step, r.tobytes()): cells for r in rows})
    return max(0, total + sum(interactions.values()))


@functools.cache
def _subsets(n: int) -> list[list[int]]:
    return [list(s) for k in range(n) for s in itertools.combinations(range(n), k + 1)]
