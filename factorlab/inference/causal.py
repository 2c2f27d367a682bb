"""The effects of interventions, and the variables to adjust for to find them without one."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.variable import Variable, look_up, unknown_variable
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, ModelError, TooLarge
from factorlab.inference.exact import VariableElimination
from factorlab.models.bayes_net import BayesNet
from factorlab.models.dbn import DBN
from factorlab.models.evidence import Evidence, Soft, check_count
from factorlab.models.model import Names

if TYPE_CHECKING:
    import networkx as nx

MOST_SETS = 1000


def average_effect(
    model: BayesNet | DBN,
    outcome: str,
    do: Mapping[str, Any],
    versus: Mapping[str, Any],
    evidence: Evidence | None = None,
    *,
    soft: Soft | None = None,
    steps: int | None = None,
) -> Factor | Array:
    """Compare an outcome under two interventions: its mean under `do`, less that under `versus`.

    Parameters
    ----------
    model : BayesNet or DBN
    outcome : str
    do, versus : mapping of name to label or value
        As for the model's ``do``. An empty one leaves the model alone.
    evidence : mapping of name to label or value, optional
        What is seen after either intervention. The effect is then that within such cases.
    soft : mapping of name to likelihoods, optional
    steps : int, optional
        The length of a DBN. The outcome and the evidence name unrolled variables, such as ``Y@3``.

    Returns
    -------
    Factor or array
        For a discrete outcome, the change in each state's probability. For a continuous one, the
        change in its mean, of shape (dim,).

    Examples
    --------
    >>> from factorlab import zoo
    >>> effect = average_effect(zoo.sprinkler(), "Rain", {"Cloudy": "yes"}, {"Cloudy": "no"})
    >>> round(float(effect["yes"]), 6)
    0.6
    """
    if isinstance(model, DBN) and steps is not None:
        worlds = [model.do(forced, steps) for forced in (do, versus)]
    elif isinstance(model, BayesNet) and steps is None:
        worlds = [model.do(forced) for forced in (do, versus)]
    else:
        raise ModelError(
            f"average_effect needs a BayesNet, or a DBN and steps=, not {model!r} and steps={steps}"
        )
    (variable,) = look_up([outcome], worlds[0].variables)
    posteriors = (VariableElimination(net).infer(evidence, soft=soft) for net in worlds)
    first, second = (posterior.marginal(outcome) for posterior in posteriors)
    if variable.discrete:
        return wrap((variable,), first.values - second.values)
    return first.mean - second.mean


def adjustment_sets(
    model: "BayesNet | nx.DiGraph[str]",
    treatment: Names,
    outcome: Names,
    hidden: Names = (),
    *,
    first: int | None = None,
) -> list[set[str]]:
    """List the minimal sets ``Z`` for which ``P(y | do(x))`` is the mean of ``P(y | x, Z)``.

    The criterion is complete: it finds every such set that the graph guarantees (Shpitser,
    VanderWeele and Robins, 2010).

    Parameters
    ----------
    model : BayesNet or networkx.DiGraph
    treatment, outcome : str or list of str
    hidden : list of str
        Variables that cannot be measured.
    first : int, optional
        Stop once so many sets are found.

    Returns
    -------
    list of set of str
        The smallest first. It is ``[set()]`` if there is no confounding, and empty if no
        adjustment removes it.

    Raises
    ------
    TooLarge
        If there are over 1,000 sets and `first` is not given.

    Examples
    --------
    >>> from factorlab import zoo
    >>> adjustment_sets(zoo.sprinkler(), "Sprinkler", "WetGrass")
    [{'Cloudy'}, {'Rain'}]
    """
    import networkx as nx

    graph = model.graph if isinstance(model, BayesNet) else model
    if not isinstance(graph, nx.DiGraph) or not nx.is_directed_acyclic_graph(graph):
        raise ModelError(f"adjustment_sets needs a BayesNet or an acyclic DiGraph, not {model!r}")
    if first is not None:
        check_count(first, "first", 1)
    place = {name: i for i, name in enumerate(graph)}
    causes, effects, unseen = (_nodes(graph, names) for names in (treatment, outcome, hidden))
    if absent := [node for node in causes + effects + unseen if node not in graph]:
        raise unknown_variable(absent[0], place)
    if twice := [node for node, n in Counter(causes + effects + unseen).items() if n > 1]:
        raise EvidenceError(f"{twice[0]!r} is named more than once")
    if not causes or not effects:
        raise EvidenceError("name at least one treatment and one outcome")

    def reach(within: "nx.DiGraph[str]", sources: list[str]) -> set[str]:
        return set().union(*nx.bfs_layers(within, sources))

    # Mediators lie on a directed path from a treatment to an outcome, through no other treatment.
    untreated = graph.subgraph(place.keys() - causes)
    children = [child for cause in causes for child in graph[cause] if child in untreated]
    mediators = reach(untreated, children) & reach(untreated.reverse(copy=False), effects)
    barred = reach(graph, list(mediators)).union(causes, effects, unseen)

    back_doors = nx.DiGraph(graph.subgraph(reach(graph.reverse(copy=False), causes + effects)))
    back_doors.remove_edges_from(itertools.product(causes, mediators))
    separators = _separators(nx.moral_graph(back_doors), {*causes}, {*effects}, barred, place)
    found = list(itertools.islice(separators, first or MOST_SETS + 1))
    if first is None and len(found) > MOST_SETS:
        raise TooLarge(f"there are over {MOST_SETS:,} minimal sets; ask for some with first=")
    return sorted(map(set, found), key=lambda z: (len(z), sorted(map(place.__getitem__, z))))


def _nodes(graph: "nx.DiGraph[str]", names: Any) -> list[str]:
    """List one node or several. Those of a graph need not be strings: a tuple may be one."""
    several = names not in graph and isinstance(names, Iterable) and not isinstance(names, str)
    return [n.name if isinstance(n, Variable) else n for n in (names if several else [names])]


def _separators(
    graph: "nx.Graph[str]",
    near: set[str],
    far: set[str],
    barred: set[str],
    place: Mapping[str, int],
) -> Iterator[frozenset[str]]:
    """Yield each minimal set without `barred` nodes that parts `near` from `far`.

    The first lies closest to `near`. Each other comes from an earlier one, by moving one of its
    nodes to the near side (Kloks and Kratsch, 1998).
    """
    neighbours = {node: set(others) for node, others in graph.adjacency()}

    def spread(start: set[str], through: set[str]) -> tuple[set[str], set[str]]:
        """Return what `start` reaches through some nodes, and the others at which it stops."""
        reached, front = set(start), start
        while front:
            front = set().union(*map(neighbours.__getitem__, front)) - reached
            reached |= front
            front &= through
        border = reached - through - start
        return reached - border, border

    nodes, seen, sides = set(graph), set[frozenset[str]](), [near]
    while sides:
        inside, border = spread(sides.pop(), barred)
        if inside & far or (separator := frozenset(spread(far, nodes - border)[1])) in seen:
            continue
        seen.add(separator)
        yield separator
        inside = spread(near, nodes - separator)[0]
        sides += [inside | {node} for node in sorted(separator, key=place.__getitem__)]
