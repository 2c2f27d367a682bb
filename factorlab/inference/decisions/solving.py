"""Find the best strategy, and what more information would add to it."""

import copy
import numbers
from typing import Any

from factorlab.algebra.factor import as_names, wrap
from factorlab.algebra.solver import ExecutorName
from factorlab.aliases import Seed
from factorlab.collector import collector_paused
from factorlab.cpds.base import CPD
from factorlab.cpds.tabular import Tabular
from factorlab.errors import ModelError, TooLarge
from factorlab.inference.decisions.relevance import Relevance
from factorlab.inference.decisions.setting import Setting, check_diagram
from factorlab.inference.decisions.strategy import Strategy
from factorlab.inference.decisions.updating import Updater, update_all
from factorlab.models.evidence import Evidence, Soft, check_count
from factorlab.models.influence import InfluenceDiagram
from factorlab.models.model import Names
from factorlab.planning.limits import MAX_FLOPS, Limits


@collector_paused
def solve(
    diagram: InfluenceDiagram,
    evidence: Evidence | None = None,
    soft: Soft | None = None,
    *,
    max_search: float = 1e9,
    restarts: int = 8,
    seed: Seed = 0,
    memory_limit: float | None = None,
    max_flops: float = MAX_FLOPS,
    executor: ExecutorName = "auto",
) -> Strategy:
    """Find the strategy of highest expected utility, given the evidence.

    Information that cannot matter is removed first. If the diagram is then soluble, single policy
    updating gives the optimum. Decisions that rely on each other are searched exhaustively, or
    if that is too much, updated from several starts; then `Strategy.optimal` is false.

    Parameters
    ----------
    diagram : InfluenceDiagram
    evidence : mapping of name to label or value, optional
        A decision that is named here has been taken, whatever its parents were.
    soft : mapping of name to likelihoods, optional
    max_search : float, default 1e9
        The most multiply-adds for exhaustive searches. `math.inf` always gives the optimum.
    restarts : int, default 8
        The number of starts otherwise. The first is uniform, and the others are random.
    seed : int or Generator, default 0
    memory_limit, max_flops, executor
        As for `JunctionTree`, for each pass.

    Raises
    ------
    EvidenceError, ImpossibleEvidence, TooLarge

    Examples
    --------
    >>> from factorlab.zoo.decisions import oil_wildcatter
    >>> round(solve(oil_wildcatter()).expected_utility, 6)
    22.5
    """
    check_count(restarts, "restarts", 1)
    if not isinstance(max_search, numbers.Real) or not float(max_search) >= 0:
        raise ModelError(f"max_search must be a number of 0 or more, not {max_search!r}")
    setting = Setting(diagram, evidence, soft, Limits(memory_limit, max_flops), executor)
    relevance = Relevance(diagram, setting.case)
    worth = setting.worth(relevance.needed, relevance.families)

    policies, optimal = None if relevance.cyclic else update_all(worth), True
    if policies is None:
        if setting.case.seen:
            setting.weigh(worth, worth.uniform())  # refuse impossible evidence before any search
        policies, optimal = Updater(worth, relevance).solve(max_search, restarts, seed)

    spans = zip(relevance.families, worth.starts, worth.starts[1:], strict=False)
    rules = {
        family[-1].name: wrap(family, policies[a:b].reshape([v.size for v in family]))
        for family, a, b in spans
    }
    return Strategy(setting, rules, setting.weigh(worth, policies), optimal)


def value_of_information(
    diagram: InfluenceDiagram,
    variables: Names,
    decisions: Names,
    evidence: Evidence | None = None,
    *,
    test: Any = None,
    max_search: float = 1e11,
    **options: Any,
) -> float:
    """Return how much the best expected utility rises if decisions get to know more.

    Parameters
    ----------
    diagram : InfluenceDiagram
    variables : str or list of str
        What is observed. It cannot be a consequence of the `decisions`.
    decisions : str or list of str
        Those that learn it. No other does, so list the later ones that would remember.
    evidence : mapping, optional
    test : CPD, or array_like of shape (P..., results), optional
        The distribution of a test's result given the `variables`, to be known in their place.
    max_search : float, default 1e11
        As for `solve`, but larger, as there is no answer without the optimum.
    **options
        As for `solve`.

    Raises
    ------
    TooLarge
        If either optimum is not certain within `max_search`.

    Examples
    --------
    >>> from factorlab.zoo.decisions import oil_wildcatter
    >>> round(value_of_information(oil_wildcatter(), "Oil", "Drill"), 6)
    32.5
    """
    check_diagram(diagram)
    names, tested = as_names([variables]), diagram
    if test is not None:
        tested, result = copy.copy(diagram), f"test of {', '.join(map(str, names))}"
        while result in diagram.kinds:
            result += "'"
        tested.add(result, test if isinstance(test, CPD) else Tabular(test), names)
        names = [result]
    values = []
    for model in (tested.informed(decisions, names), diagram):
        strategy = solve(model, evidence, max_search=max_search, **options)
        if not strategy.optimal:
            raise TooLarge(
                "the value of information is a difference of two optima, and the search for one "
                "was cut short. Raise max_search=, or for an estimate solve the diagram and "
                "diagram.informed(...) yourself."
            )
        values.append(strategy.expected_utility)
    return max(0.0, values[0] - values[1])
