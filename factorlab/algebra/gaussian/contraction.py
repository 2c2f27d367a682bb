"""Contract Gaussian factors and tables: first each group of continuous variables, then the rest."""

from collections.abc import Callable, Sequence

import numpy as np

from factorlab.algebra.factor import Factor, common_batch, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor, product
from factorlab.algebra.gaussian.group import Group
from factorlab.algebra.gaussian.mixture import sum_out
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import collect, look_up
from factorlab.aliases import STATE
from factorlab.errors import ModelError
from factorlab.planning.limits import Limits
from factorlab.planning.plan import components


def contract_gaussians(
    factors: Sequence[Factor],
    keep: list[str],
    contract_tables: Callable[[list[Factor], list[str]], Factor],
    limits: Limits,
    executor: str,
) -> Factor:
    """Do the work of `factorlab.contract` where some factors are Gaussian."""
    lifted = [GaussianFactor.lift(factor) for factor in factors]
    variables = collect(v for factor in lifted for v in factor.variables)
    kept, batch = look_up(keep, variables), common_batch(lifted)
    tables, parts = [], []
    for members in components([[v.name for v in f.continuous] for f in lifted], ()):
        part = _contract_group([lifted[i] for i in members], keep, batch, limits, executor)
        if part.continuous:
            parts.append(part)
        else:
            tables.append(wrap(part.discrete, part.log_weights, LogSumExp))
    mixed = collect(v for part in parts for v in part.discrete).values()
    tables += [wrap((v,), np.zeros(v.size), LogSumExp) for v in mixed]
    names = list(collect([*mixed, *(v for v in kept if v.discrete)]))
    weights = contract_tables([wrap((), np.zeros(()), LogSumExp), *tables], names)
    return sum_out(product([weights, *parts]), kept)


def _contract_group(
    factors: list[GaussianFactor],
    keep: list[str],
    batch: tuple[int, ...],
    limits: Limits,
    executor: str,
) -> GaussianFactor:
    if not any(factor.rows.shape[-2] or factor.continuous for factor in factors):
        return factors[0]
    batch = batch if any(factor.batch_shape for factor in factors) else ()
    cases = int(np.prod(batch))
    held = collect(v for factor in factors for v in factor.continuous)
    kept = [held[name] for name in keep if name in held]
    flat = [factor.as_cases(batch) if factor.batch_shape else factor for factor in factors]
    group = Group(flat, {}, keep=[v.name for v in kept], limits=limits, executor=executor)
    solution = group.run(np.empty((0, cases)), np.empty((0, cases), STATE), rows=True)
    degrees = np.ma.masked_where(solution.logs == -np.inf, solution.degrees[solution.classes].T)
    if np.ma.any(degrees.max(0) != degrees.min(0)):
        raise ModelError(
            "these factors weigh a point mass against a density, which depends on all of them "
            "at once; put them in a MarkovNet, and use an engine"
        )
    shape, rows = (*batch, *(v.size for v in group.hidden)), group.to_rows(solution)
    rows = rows.reshape(shape + rows.shape[2:])
    return GaussianFactor([*group.hidden, *kept], solution.logs.T.reshape(shape), rows)
