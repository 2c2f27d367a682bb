"""The posterior of every family of a directed model, in the statistics that learners read."""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array
from factorlab.cpds.learner import Reads
from factorlab.errors import ModelError
from factorlab.inference.exact import JunctionTree
from factorlab.inference.hybrid import Conditioned
from factorlab.inference.hybrid_beliefs import reduce
from factorlab.inference.seen import Cloud, Seen
from factorlab.models.data import by_variable
from factorlab.models.evidence import Cases
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot
from factorlab.planning.program import Goal


class Families:
    """Some cases, with each family either observed or in the one Gaussian `cloud`.

    Subclasses find the posterior of other families.

    Parameters
    ----------
    columns : mapping of name to array
        States (cases,) and values (cases, dim), with -1 and NaN where they are hidden.
    known : set of str
        The variables that every case observes.
    weights : (cases,) array
    """

    def __init__(
        self,
        columns: Mapping[str, Array],
        known: frozenset[str],
        weights: Array,
        cloud: Cloud | None = None,
    ) -> None:
        self.known, self.given = known, Seen(columns, weights, cloud=cloud)

    def statistics(self, node: Node, reads: Reads) -> Any:
        """Return a node's statistics; for `Reads.ROWS`, a list of blocks."""
        family = (*node.parents, node.child)
        if reads is Reads.COUNTS:
            return self.counts(node)
        if all(v.name in self.known for v in family):
            seen = self.given._replace(cloud=None)
        elif node.child.discrete and node.factors is not None:
            (counts,), scope = self.counts(node), node.factors[0].variables
            seen = Seen({}, np.ones(1), scope, counts.reshape(-1, 1))
        else:
            seen = self.posterior(node)
        if reads is Reads.ROWS:
            return [seen.block(family)]
        return seen.moments(family, diagonal=reads is Reads.VARIANCES)

    def counts(self, node: Node) -> tuple[Array, ...]:
        """Return the expected counts of each of a node's constant tables."""
        scopes, family = [f.variables for f in node.factors or ()], (*node.parents, node.child)
        if all(v in family for scope in scopes for v in scope):
            return tuple([self._seen(scope).counts(scope) for scope in scopes])
        # No engine shows auxiliary variables. Given the family, they are independent of all else.
        block, model = self._seen(family).block(family), Snapshot(family, node.factors or ())
        states = np.full((len(model.variables), len(block.weights)), -1, STATE)
        states[: len(family)] = *block.parents, block.value
        exact = Exact.of(JunctionTree(model), Cases.of(states), block.weights)[1]
        return tuple(map(exact.constants, range(len(scopes))))

    def posterior(self, node: Node) -> Seen:
        """Return the posterior of a family that has continuous variables."""
        return self.given

    def _seen(self, variables: Sequence[Variable]) -> Seen:
        return self.given


def columns_of(model: Snapshot, cases: Cases) -> tuple[dict[str, Array], frozenset[str]]:
    """Return the first two arguments of `Families`."""
    columns = zip(model.number, by_variable(model, cases.states, cases.values), strict=True)
    return dict(columns), frozenset([model.variables[v].name for v in cases.observed])


class Complete(Families):
    """Cases that observe everything. Small families are counted together, in one pass."""

    def __init__(self, columns: Mapping[str, Array], weights: Array, nodes: Sequence[Node]) -> None:
        super().__init__(columns, frozenset(columns), weights)
        groups: list[dict[str, Variable]] = []
        self._groups, self._counts = {}, dict[int, Array]()
        for child, parents, _, _ in nodes if len(weights) > 4096 else ():
            if all(v.discrete for v in (*parents, child)):
                family = {v.name: v for v in (*parents, child)}
                sizes = [math.prod([v.size for v in (g | family).values()]) for g in groups[-8:]]
                if min(sizes, default=math.inf) > len(weights) / 16:
                    groups.append({})
                    sizes = [0]
                self._groups[child.name] = group = groups[sizes.index(min(sizes)) - len(sizes)]
                group |= family

    def _seen(self, variables: Sequence[Variable]) -> Seen:
        group = self._groups.get(variables[-1].name, {}) if variables else {}
        if not 0 < len(group) <= 32 or any(v.name not in group for v in variables):
            return self.given
        if id(group) not in self._counts:
            self._counts[id(group)] = self.given.counts(list(group.values()))
        kept = [list(group).index(v.name) for v in variables]
        counts = np.einsum(self._counts[id(group)], range(len(group)), kept)
        return Seen({}, np.ones(1), variables, counts.reshape(-1, 1))


class Exact(Families):
    """The families of a reduced model, from the down passes of its tables and of its groups.

    Parameters
    ----------
    solved : Conditioned
        With the moments of `Goal.FAMILIES`.
    constants : callable
        Gives the expected counts of the inner model's constant table of that number.
    varying : list of (hidden variables, (configurations, cases) array)
        The posterior of each of its varying tables.
    """

    def __init__(
        self,
        solved: Conditioned,
        weights: Array,
        constants: Callable[[int], Array],
        varying: Sequence[tuple[Sequence[Variable], Array]],
    ) -> None:
        cases = solved.given._replace(values=solved.reduction.determined(solved.given))
        super().__init__(*columns_of(solved.model, cases), weights)
        self._solved, self.constants, self._varying = solved, constants, varying

    @classmethod
    def of(cls, engine: JunctionTree, cases: Cases, weights: Array) -> tuple[Array, "Exact"]:
        """Solve a batch of a static model; also return its log evidence (cases,)."""
        solved = Conditioned(reduce(engine, cases), cases, Goal.FAMILIES)
        inner = solved.inner
        assert isinstance(inner, JunctionTree)
        totals, cells = inner.queries.families(solved.cases)
        model, given = inner.snapshot, Seen(columns_of(engine.snapshot, cases)[0], weights)
        scopes = [[v for v in scope if v not in cases.observed] for scope in model.problem.inputs]
        starts = itertools.accumulate(map(model.problem.cells, scopes), initial=1)
        tables = [
            ([model.variables[v] for v in scope], cells[start:stop])
            for scope, (start, stop) in zip(scopes, itertools.pairwise(starts), strict=True)
        ]

        def constants(index: int) -> Array:
            seen = given._replace(hidden=tables[index][0], shares=tables[index][1])
            return seen.counts(model.factors[index].variables)

        return totals + solved.offset, cls(solved, weights, constants, tables[len(model.factors) :])

    def counts(self, node: Node) -> tuple[Array, ...]:
        """Return the expected counts of each of a node's constant tables."""
        return tuple(map(self.constants, self._solved.reduction.origins[node.child.name].constants))

    def posterior(self, node: Node) -> Seen:
        """Return the posterior of the one factor that a node has emitted."""
        solved, reduction = self._solved, self._solved.reduction
        origin = reduction.origins[node.child.name]
        if not origin.gaussians:
            hidden, shares = self._varying[origin.emitted[0]]
            return self.given._replace(hidden=hidden, shares=shares)
        index, member = reduction.homes[origin.gaussians[0]]
        hidden, shares = self._varying[index - len(reduction.members)]
        variables, means, covs = solved.family(index, member)
        cloud = (
            Cloud(variables, means, covs, solved.solutions[index].classes) if variables else None
        )
        return self.given._replace(hidden=hidden, shares=shares, cloud=cloud)


class Asked(Families):
    """The families of any engine's posterior, through `ask`, which gives a joint for each case."""

    def __init__(
        self,
        columns: Mapping[str, Array],
        known: frozenset[str],
        weights: Array,
        ask: Callable[[Sequence[Variable]], Factor],
    ) -> None:
        super().__init__(columns, known, weights)
        self._ask = ask

    def posterior(self, node: Node) -> Seen:
        """Return the posterior of a family that has continuous variables."""
        family = [*node.parents, node.child]
        if node.factors is not None:
            return self._seen(family)
        if gappy := [v.name for v in node.parents if not v.discrete and v.name not in self.known]:
            raise ModelError(
                f"{node.child.name!r} cannot be fitted by this engine while its continuous parent "
                f"{gappy[0]!r} is hidden; observe that, or use engine=LikelihoodWeighting"
            )
        return self._seen([v for v in family if v.discrete])

    def _seen(self, variables: Sequence[Variable]) -> Seen:
        if not (unknown := [v for v in variables if v.name not in self.known]):
            return self.given
        joint, n = self._ask(unknown), len(self.given.weights)
        shares, cloud = joint.values.reshape(n, -1).T, None
        if isinstance(joint, Mixture):
            h, continuous = joint.mean.shape[-1], [v for v in unknown if not v.discrete]
            means = joint.mean.reshape(n, -1, h).transpose(1, 2, 0)
            cloud = Cloud(continuous, means, joint.cov.reshape(n, -1, h, h), np.arange(n))
        hidden = [v for v in unknown if v.discrete]
        return self.given._replace(hidden=hidden, shares=shares, cloud=cloud)
