"""One case's factors, with some variables summed out before the others are maximised."""

import math
from collections.abc import Collection, Iterable

import numpy as np

from factorlab.algebra.contraction import contract
from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.solver import ExecutorName
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits
from factorlab.planning.plan import components


def log_factors(model: Snapshot, cases: Cases, indexes: Iterable[int]) -> list[Factor]:
    """Return some of the model's tables and then all that one case brings, in logs.

    The axes of observed variables are dropped.
    """
    factors = [model.factors[index] for index in indexes]
    if (given := cases.likelihoods) is not None:
        logs = np.split(given.logs()[:, 0], given.starts[1:-1])
        scopes = [*model.varying, *((model.variables[v],) for v in cases.weighted)]
        for scope, cells in zip(scopes, logs, strict=True):
            factors.append(wrap(scope, cells.reshape([v.size for v in scope]), LogSumExp))
    observed = (model.variables[v] for v in cases.observed)
    labels = {
        v.name: v.states[cases.states[model.number[v.name], 0]] for v in observed if v.discrete
    }
    conditioned = []
    for factor in factors:
        seen = {name: labels[name] for name in factor.names if name in labels}
        conditioned.append((factor.condition(seen) if seen else factor).to(LogSumExp))
    return conditioned


def sum_down_to(
    factors: list[Factor], free: Collection[str], limits: Limits, executor: ExecutorName
) -> list[Factor]:
    """Sum out each connected group of the variables that are not `free`."""
    scopes, summed = [factor.names for factor in factors], []
    groups = components(scopes, free)
    keeps = [
        {v.name: v.size for i in group for v in factors[i].variables if v.name in free}
        for group in groups
    ]
    cells = [math.prod(k.values()) for g, k in zip(groups, keeps, strict=True) if len(g) > 1]
    limits.require(8 * min(sum(cells), 10**300), "summing out the other variables first")
    for group, keep in zip(groups, keeps, strict=True):
        if len(group) == 1 and len(keep) == len(scopes[group[0]]):
            summed.append(factors[group[0]])
        else:
            parts = [factors[i] for i in group]
            summed.append(contract(parts, keep, executor=executor, **vars(limits)))
    return summed
