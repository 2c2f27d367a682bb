"""The PC algorithm."""

from collections.abc import Iterable
from typing import Any, Unpack

from factorlab.learning.structure.equivalence import Pdag
from factorlab.learning.structure.graphs import Graph, arcs_of, either_way, to_networkx
from factorlab.learning.structure.independence import Function, tester_for
from factorlab.learning.structure.rules import Knowledge, Rules, check_options
from factorlab.learning.structure.skeleton import Skeleton
from factorlab.models.discovery import Domains


def pc(
    data: Any,
    alpha: float = 0.01,
    test: str | Function | None = None,
    *,
    max_given: int | None = None,
    states: Domains = None,
    continuous: Iterable[str] | bool = False,
    **knowledge: Unpack[Knowledge],
) -> Graph:
    """Find the equivalence class of the graph by tests of conditional independence.

    The result depends neither on the order of the columns nor on their names. Where tests
    contradict each other about an edge's direction, it stays undirected.

    Parameters
    ----------
    data : DataFrame or mapping of columns, or the result of `oracle` or `correlations`
        For a function as `test`, a list of names will do.
    alpha : float
        An edge goes if some test has a p-value above this.
    test : {"chi2", "g", "fisher_z"} or function, optional
        By default chi-squared on discrete data, and Fisher's z on continuous data. A function
        ``test(x, y, given)`` takes two names and a tuple of names, and returns a p-value.
    max_given : int, optional
        The most variables to condition on.
    states, continuous, **knowledge
        As for `Space`.

    Returns
    -------
    networkx.DiGraph
        A CPDAG, which has both arcs for an undirected edge.
    """
    check_options(knowledge, Knowledge)
    tester = tester_for(data, test, states=states, continuous=continuous)
    rules = Rules(tester.names, **knowledge)
    skeleton = Skeleton(tester, rules, alpha, max_given)
    skeleton.adjacent = either_way(rules.allowed)
    skeleton.thin()
    pdag = Pdag(skeleton.adjacent)
    pdag.orient_consistent(arcs_of(rules.required))
    pdag.orient_consistent(
        (a, b) for a, b in arcs_of(skeleton.adjacent) if not rules.allowed[a] >> b & 1
    )
    pdag.orient_consistent(skeleton.colliders())
    while pdag.orient_consistent(pdag.implied()):
        pass
    return to_networkx(pdag.arcs(), tester.names, kind="cpdag")
