"""The graphs that a search may visit, and their scores."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Unpack

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.learning.structure.dataset import (
    Dataset,
    Reading,
    count_rows,
    read,
    read_interventions,
)
from factorlab.learning.structure.graphs import (
    Graph,
    Parents,
    as_dag,
    flags,
    group_of,
    members,
    subsets,
    to_networkx,
)
from factorlab.learning.structure.rules import Knowledge, Rules, check_between, check_options
from factorlab.learning.structure.table_scores import Criterion, TableScores
from factorlab.models.blank import blank
from factorlab.models.discovery import Domains

Cpds = Mapping[str, Any] | Iterable[str]

CRITERIA = ("bic", "aic", "loglik")
SCORES = ("bdeu", "k2", "bge", *CRITERIA)
CACHED_SCORES = 1 << 22


class Scoring(Reading, Knowledge, total=False):
    """The options of `Space` but `max_parents`."""

    ess: float
    interventions: Any
    cpds: Cpds


class Options(Scoring, total=False):
    """The options of `Space`."""

    max_parents: int | None


class FamilyScores(Protocol):
    """Scores the families of one kind of child."""

    def __call__(self, jobs: Array) -> Array:
        """Score each row ``[child, parents...]``, which is padded as in `counting`."""

    def most_parents(self, child: int) -> float:
        """Return how many parents can be worth having besides the required ones."""


class Changes(NamedTuple):
    """What a family's score gains if a parent is added or removed; -inf where it may not be."""

    gains: list[float]  # for each variable
    ranked: list[int]  # the variables, from the highest gain down
    possible: int  # the set of those whose gain is finite


class Space:
    """Data, a score and `Rules`, with every score that has been asked for so far.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    score : {"bdeu", "k2", "bge", "bic", "aic", "loglik"}
    names : list of str, optional
        The variables; by default all.
    ess : float
        The equivalent sample size of BDeu and BGe.
    interventions : DataFrame or mapping of columns, optional
        True where a value was forced. Such a case does not count for that variable's family.
    states, continuous
        As for `read`.
    cpds : list of names, or mapping of name to function, optional
        Variables whose families are scored by `fit`. A function takes the child and its parents,
        as `Variable` objects, and returns a CPD. A listed name gets that of `BayesNet.from_graph`:
        a softmax if it is discrete. No other discrete variable is given continuous parents,
        unless an arc from one is required.
    max_parents, **knowledge
        As for `Rules`.
    copies : int
        How many rows stand for each case.
    """

    def __init__(
        self,
        data: Any,
        score: str,
        names: Iterable[str] | None = None,
        *,
        ess: float = 1,
        interventions: Any = None,
        states: Domains = None,
        continuous: Iterable[str] | bool = False,
        cpds: Cpds = (),
        max_parents: int | None = None,
        copies: int = 1,
        **knowledge: Unpack[Knowledge],
    ) -> None:
        if score not in SCORES:
            raise ModelError(f"score must be one of {listing(SCORES)}, not {score!r}")
        check_between(ess, "ess")
        check_options(knowledge, Options)
        columns = read(data, names, states, score == "bge" or continuous)
        self.data = Dataset(columns, read_interventions(interventions, data, count_rows(columns)))
        self.names, self.size = self.data.names, len(self.data.names)
        self.rules = Rules(self.names, max_parents=max_parents, **knowledge)
        #: Scores this close are tied: far above their rounding, and far below any evidence.
        self.tolerance = 2.0 ** (self.data.rows.bit_length() - 35)
        kind = Criterion(score, self.data, copies) if score in CRITERIA else score
        self._choose_scores(
            kind, ess, cpds if isinstance(cpds, Mapping) else dict.fromkeys(as_names([cpds]), blank)
        )
        self.ess = ess
        self._families: dict[tuple[int, int], float] = {}
        self._changes: dict[tuple[int, int], Changes] = {}

    def _choose_scores(self, kind: str | Criterion, ess: float, cpds: Mapping[str, Any]) -> None:
        """Find what scores each child, and forbid the parents that it cannot have."""
        data, rules = self.data, self.rules
        continuous = [v for v, variable in enumerate(data.variables) if not variable.discrete]
        switched = [v for v in range(self.size) if rules.required[v] & group_of(continuous)]
        cpds = {self.names[v]: blank for v in switched if v not in continuous} | dict(cpds)
        fitted = look_up(list(cpds), rules.number)
        #: Whether Markov equivalent graphs score alike, on data without interventions.
        self.equivalent = kind != "k2" and not cpds
        if kind in ("bdeu", "k2") and continuous:
            raise EvidenceError(
                f"{kind!r} is for discrete data, and {listing(self.names[v] for v in continuous)} "
                "is continuous; use 'bic' or 'bge', or discretize it"
            )
        self.scores: dict[int, FamilyScores] = {}
        if tabular := set(range(self.size)).difference(continuous, fitted):
            self.scores |= dict.fromkeys(tabular, TableScores(data, kind, ess))
        if continuous:
            from factorlab.learning.structure.gaussian_scores import GaussianScores

            self.scores |= dict.fromkeys(continuous, GaussianScores(data, kind, ess))
        if fitted:
            from factorlab.learning.structure.fitted_scores import FittedScores

            self.scores |= dict.fromkeys(fitted, FittedScores(data, kind, cpds))
        for child in tabular:
            rules.allowed[child] &= ~group_of(continuous)

    def many(self, child: int, parents: Array) -> Array:
        """Score sets of parents (sets, any), padded with `size`. The last should vary fastest."""
        jobs = np.full((len(parents), max(parents.shape[1], 1) + 1), self.size)
        jobs[:, 0] = child
        if parents.size:
            jobs[:, 1], jobs[:, 2:] = parents[:, -1], parents[:, :-1]
        return self.scores[child](jobs) if len(jobs) else np.empty(0)

    def every(
        self, child: int, pool: int, most: float, base: int = 0
    ) -> Iterator[tuple[Array, Array]]:
        """Yield blocks of the sets of `base` and up to `most` of `pool`, with their scores."""
        for size in range(int(min(most, pool.bit_count())) + 1):
            for block in subsets(members(pool), size):
                parents = np.hstack([np.tile(np.array(members(base), int), (len(block), 1)), block])
                yield parents, self.many(child, parents)

    def family(self, child: int, parents: int) -> float:
        """Return one family's score."""
        if (score := self._families.get((child, parents))) is None:
            (score,) = self.many(child, np.array([members(parents)], np.int64)).tolist()
            self._families[child, parents] = score
        return float(score)

    def changes(self, child: int, parents: int) -> Changes:
        """Score every family that differs by one parent from this one, which must be finite."""
        if (found := self._changes.get((child, parents))) is not None:
            return found
        rules, present, none = self.rules, members(parents), self.size
        removed = [v for v in present if not rules.required[child] >> v & 1]
        added = flags(
            rules.allowed[child] & ~parents if len(present) < rules.limit else 0, none
        ).nonzero()[0]
        jobs = np.empty((1 + len(added) + len(removed), 2 + len(present)), np.int64)
        jobs[:] = child, none, *present
        jobs[1 : len(added) + 1, 1] = added
        for row, v in enumerate(removed, len(added) + 1):
            jobs[row, 2 + present.index(v)] = none
        scores, gains = self.scores[child](jobs), np.full(none, -np.inf)
        self._require_finite(child, parents, scores[0])
        scores = scores[1:] - scores[0]
        gains[added], gains[removed] = scores[: len(added)], scores[len(added) :]
        ranked = np.argsort(np.rint(gains / -self.tolerance), kind="stable")
        if len(self._changes) * none > CACHED_SCORES:
            self._changes = {}
        possible = int.from_bytes(np.packbits(gains > -np.inf, bitorder="little").data, "little")
        found = self._changes[child, parents] = Changes(gains.tolist(), ranked.tolist(), possible)
        return found

    def total(self, parents: Parents) -> float:
        """Return a graph's score."""
        scores = [self.family(child, group) for child, group in enumerate(parents)]
        for child, score in enumerate(scores):
            self._require_finite(child, parents[child], score)
        return math.fsum(scores)

    def _require_finite(self, child: int, parents: int, score: float) -> None:
        if score == -math.inf:
            raise EvidenceError(
                f"there are too few different cases to fit {self.names[child]!r} given "
                f"[{listing(self.names[v] for v in members(parents))}]: its likelihood is unbounded"
            )

    def best(self, scores: Sequence[float] | Array) -> int:
        """Return the place of the first score that ties with the highest."""
        return int(np.argmax(np.asarray(scores) >= np.max(scores) - self.tolerance))

    def graph(self, parents: Parents) -> Graph:
        """Make a search's result."""
        return to_networkx(parents, self.names, score=self.total(parents))


def score(
    dag: Any,
    data: Any,
    score: str = "bdeu",
    ess: float = 1,
    interventions: Any = None,
    *,
    cpds: Cpds = (),
    **reading: Unpack[Reading],
) -> float:
    """Return the log score of a DAG or `BayesNet` on complete data; higher is better.

    Columns that are not in the graph are ignored. `Space` describes the other parameters.

    Examples
    --------
    >>> import networkx as nx
    >>> round(score(nx.DiGraph([("A", "B")]), {"A": [0, 1], "B": [0, 1]}, "loglik"), 4)
    -1.3863
    """
    graph = as_dag(dag)
    space = Space(
        data,
        score,
        graph,
        ess=ess,
        interventions=interventions,
        cpds=cpds,
        required=graph.edges,
        **reading,
    )
    return space.total(space.rules.required)
