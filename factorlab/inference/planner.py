"""The plan of a model or of factors, and its costs, without running it."""

import dataclasses
from collections.abc import Iterable

from factorlab.algebra.contraction import describe
from factorlab.algebra.factor import Factor, as_names, common_semiring, listed
from factorlab.algebra.gaussian.factor import Gaussian
from factorlab.algebra.variable import look_up
from factorlab.errors import EvidenceError, ModelError
from factorlab.models.model import Model, Names
from factorlab.models.snapshot import INSTEAD
from factorlab.planning.limits import MAX_FLOPS, Limits, fit
from factorlab.planning.plan import Plan
from factorlab.planning.program import Goal, Request
from factorlab.planning.search import Optimize, search


def plan(
    model: Model | Iterable[Factor],
    keep: Names = (),
    memory_limit: float | None = None,
    optimize: Optimize = "auto",
    *,
    observed: Names = (),
    max_flops: float = MAX_FLOPS,
) -> Plan:
    """Find how to contract a model's factors, and what that will cost.

    Parameters
    ----------
    model : BayesNet, MarkovNet, or iterable of Factor
    keep : list of str
        The variables of the result. With none, `Plan.peak_bytes` covers finding all marginals.
    memory_limit : int, optional
        Bytes of working memory; by default half of what is available to the process. Over it,
        the plan recomputes tables instead of storing them, and loops over some variables.
    optimize : str, list or callable, default "auto"
        An elimination order (its variables go first, and the planner orders the rest), or any
        `opt_einsum` optimiser, the name of one, or a path.
    observed : list of str
        Variables whose axes are dropped.
    max_flops : float, default 1e12
        The most multiply-adds that the up pass may take.

    Raises
    ------
    TooLarge
        If the limits cannot be met. Set both to ``math.inf`` to see the plan anyway.
    """
    if (kind := type(model).__name__) in INSTEAD:
        raise ModelError(f"there is no one plan for a {kind}{INSTEAD[kind]}")
    factors = model.factors() if isinstance(model, Model) else listed(model)
    if any(getattr(factor, "semiring", None) is Gaussian for factor in factors):
        raise ModelError(
            "fl.plan is for tables; continuous variables are planned with the evidence"
        )
    common_semiring(factors)
    limits = Limits(memory_limit, max_flops)
    problem, _ = describe(factors, as_names([keep]), optimize)
    fixed = look_up(as_names([observed]), {name: v for v, name in enumerate(problem.names)})
    if set(fixed) & set(problem.keep):
        raise EvidenceError("a variable cannot be both kept and observed")
    problem = dataclasses.replace(problem, observed=frozenset(fixed))
    limits.require_result(problem)
    request = (
        Request() if problem.keep else Request(Goal.MARGINALS, tuple(range(len(problem.sizes))))
    )
    program = fit(search(problem, optimize), request, limits)
    return dataclasses.replace(program.plan, peak_bytes=8 * program.peak_cells)
