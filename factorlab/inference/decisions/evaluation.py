"""Weigh a strategy that the user gives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.solver import ExecutorName
from factorlab.cpds.tabular import Tabular
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.inference.decisions.setting import Setting
from factorlab.inference.decisions.strategy import Strategy, constant_rule
from factorlab.models.evidence import Evidence, Soft
from factorlab.models.influence import InfluenceDiagram
from factorlab.models.situations import by_situation, is_labelled
from factorlab.planning.limits import MAX_FLOPS, Limits


def evaluate(
    diagram: InfluenceDiagram,
    policies: Mapping[str, Any] | Strategy,
    evidence: Evidence | None = None,
    soft: Soft | None = None,
    *,
    memory_limit: float | None = None,
    max_flops: float = MAX_FLOPS,
    executor: ExecutorName = "auto",
) -> Strategy:
    """Work out what a given strategy is worth.

    Parameters
    ----------
    diagram : InfluenceDiagram
    policies : Strategy, or mapping from each decision to one of these
        - an action's label, to be taken always;
        - a function from the parents' labels, in order, to an action, or a mapping from them;
        - an array (P..., actions) of probabilities, or a `Tabular`;
        - a `Factor` of probabilities, over the decision and any of its parents.
    evidence, soft, memory_limit, max_flops, executor
        As for `solve`.

    Examples
    --------
    >>> from factorlab.zoo.decisions import oil_wildcatter
    >>> round(evaluate(oil_wildcatter(), {"Test": "no", "Drill": "yes"}).expected_utility, 6)
    20.0
    """
    setting = Setting(diagram, evidence, soft, Limits(memory_limit, max_flops), executor)
    if isinstance(policies, Strategy):
        policies = policies.minimal_policies
    if not isinstance(policies, Mapping):
        raise ModelError(f"policies must be a mapping by decision, not {type(policies).__name__}")
    given = {
        name: label for name, label in setting.case.labels.items() if name in diagram.decisions
    }
    given = dict(zip(as_names(policies), policies.values(), strict=True)) | given
    if unknown := [name for name in given if diagram.kinds.get(name) != "decision"]:
        raise EvidenceError(
            f"{listing(unknown)} cannot have a policy: "
            f"the decisions are {listing(diagram.decisions)}"
        )
    if absent := [name for name in diagram.decisions if name not in given]:
        raise ModelError(f"every decision needs a policy, and there is none for {listing(absent)}")
    rules = {name: _rule(diagram, name, given[name]) for name in diagram.decisions}
    return Strategy(setting, rules, setting.weigh(*setting.follow(rules)), optimal=False)


def _rule(diagram: InfluenceDiagram, name: str, given: Any) -> Factor:
    """Check a policy in any of its forms, and make it a table."""
    decision = diagram.variables[name]
    parents = [diagram.variables[parent] for parent in diagram.parents(name)]
    if isinstance(given, Factor):
        if decision not in given.variables or not {*given.variables} <= {*parents, decision}:
            raise ModelError(
                f"the policy of {name!r} must be over {decision!r} and any of its parents "
                f"[{listing(parents)}], not over {listing(given.variables)}"
            )
        parents = [v for v in parents if v in given.variables]
        given = given.to(SumProduct).transpose(parents, decision).values
    elif isinstance(given, Tabular):
        given = given.table
    elif is_labelled(given):
        actions = list(map(decision.index, by_situation(given, parents, f"the policy of {name!r}")))
        given = np.reshape(actions, [*(v.size for v in parents), 1]) == np.arange(decision.size)
    elif not isinstance(given, list | tuple | np.ndarray) or (
        isinstance(given, tuple) and given in decision.states
    ):
        return constant_rule(decision, given)
    table = Tabular(given)
    return table.factors(table.child(name, parents, decision.states), parents)[0]
