"""Reduce a model with continuous variables to a discrete one.

Each connected group of hidden continuous variables is integrated out first, for every state of
its hidden discrete neighbours. That leaves one table over those neighbours, which joins the
ordinary plan. The group's own down pass, weighted by their posterior, gives exact mixtures.
"""

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from factorlab.algebra.factor import Factor, stored
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.group import Group
from factorlab.algebra.gaussian.mixture import Place
from factorlab.algebra.semirings import log
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError
from factorlab.models.cache import remembered
from factorlab.models.data import by_variable
from factorlab.models.evidence import Cases
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot
from factorlab.planning.plan import components
from factorlab.planning.program import Goal

if TYPE_CHECKING:
    from factorlab.inference.engine import Engine


class Origin(NamedTuple):
    """Which of a reduction's factors are those of one node."""

    constants: range
    emitted: range
    gaussians: range


class Reduction:
    """How a model is reduced when certain variables are observed.

    Parameters
    ----------
    engine : Engine
    cases : Cases
        An example of such evidence.
    known, partly : collection of int
        The variables that every case observes, and the continuous ones that some cases do.
    nodes : collection of int
        The variables whose factors matter.

    Attributes
    ----------
    inner : Engine
        The engine of the discrete model. Its varying tables are the model's, the emitted ones,
        and then one for each group.
    members : list of list of int
        The Gaussian factors of each group.
    group_of : dict of str to int
        The group of each continuous variable that is not known.
    origins : dict of str to Origin
        For each node of a directed model.
    """

    @collector_paused
    def __init__(
        self,
        engine: "Engine",
        cases: Cases,
        known: Collection[int],
        partly: Collection[int],
        nodes: Collection[int],
    ) -> None:
        self.model = model = engine.snapshot
        self.limits, self.executor = engine.limits, engine.executor
        self.known = {model.variables[v].name for v in known}
        self.partly = {model.variables[v].name for v in partly}
        self.cache: dict[Any, Any] = {}
        self._nodes = None if model.nodes is None else [model.nodes[v] for v in sorted(nodes)]
        self.fixed = all(node.factors is not None for node in self._nodes or ())
        constants = model.factors
        if self._nodes is not None:
            factors = [factor for node in self._nodes for factor in node.factors or ()]
            constants = [factor for factor in factors if not isinstance(factor, GaussianFactor)]
        emitted, self._gaussians, self.origins = self._emit(cases)

        # Groups with the same hidden neighbours run as one, which saves calls and costs nothing.
        scopes = [[v.name for v in factor.continuous] for factor in self._gaussians]
        merged: dict[frozenset[str], list[int]] = {}
        for members in components(scopes, self.known):
            neighbours = {v.name for i in members for v in self._gaussians[i].discrete}
            merged.setdefault(frozenset(neighbours - self.known), []).extend(members)
        self.members = sorted(map(sorted, merged.values()))
        self.spare_entries = 3 * len(self.members)  # every query uses every group
        self.group_of = {
            name: index
            for index, members in enumerate(self.members)
            for i in members
            for name in scopes[i]
            if name not in self.known
        }
        self._refuse_hidden_non_gaussians()
        self.neighbours = [
            self._hidden([self._gaussians[i] for i in members]) for members in self.members
        ]
        for hidden in self.neighbours:
            cells = min(math.prod([v.size for v in hidden]), 10**300)
            what = f"a mixture over {len(hidden)} hidden discrete variables"
            self.limits.require(
                8 * cells, what, "Observe more of them, or use Gibbs or LikelihoodWeighting."
            )

        varying = [*model.varying, *(factor.variables for factor in emitted), *self.neighbours]
        left_out = [v for i, v in enumerate(model.shown) if i not in nodes and v.discrete]
        uniform = [Factor([v], np.full(v.size, 1 / v.size)) for v in left_out]
        discrete = Snapshot(
            model.shown, constants + uniform, None, varying, len(self.members), True
        )
        self.inner = engine.on(discrete)

    def emit(self, cases: Cases) -> tuple[list[Array], list[GaussianFactor]]:
        """Return the emitted log tables, each (cells, cases), and all Gaussian factors."""
        if self.fixed:
            return [], self._gaussians
        emitted, gaussians, _ = self._emit(cases)
        tables = []
        for factor in emitted:
            array, in_logs = stored(factor)
            logs = array if in_logs or factor.semiring.from_log else log(array)
            tables.append(logs.reshape(-1, math.prod([v.size for v in factor.variables])).T)
        return tables, gaussians

    @cached_property
    def homes(self) -> dict[int, tuple[int, int]]:
        """The group of each Gaussian factor, and its place among the members."""
        groups = enumerate(self.members)
        return {i: (index, place) for index, members in groups for place, i in enumerate(members)}

    @remembered
    def group(self, index: int, keep: tuple[str, ...] | Goal) -> Group:
        """Plan a group's joint over `keep`, or its down pass."""
        factors = [self._gaussians[i] for i in self.members[index]]
        options: dict[str, Any] = {"limits": self.limits, "executor": self.executor}
        return Group(factors, self.model.offsets, self.known, self.partly, keep, **options)

    @remembered
    @collector_paused
    def parts(
        self, index: int, observed: frozenset[int], rows: int | None
    ) -> list[tuple[str, tuple[Variable], Place]]:
        """List a group's variables but those `observed`, each with its place among the moments."""
        parts, at, cell, lead = [], 0, 0, () if rows is None else (rows,)
        for variable in self.group(index, Goal.MARGINALS).continuous:
            d = variable.dim or 0
            if self.model.number[variable.name] not in observed:
                mean, cov = slice(at, at + d), slice(cell, cell + d * d)
                place: Place = (
                    ((..., mean), (..., cov), (*lead, d, d)) if lead else (mean, cov, (d, d))
                )
                parts.append((variable.name, (variable,), place))
            at, cell = at + d, cell + d * d
        return parts

    def _emit(self, cases: Cases) -> tuple[list[Factor], list[GaussianFactor], dict[str, Origin]]:
        if self._nodes is None:
            return [], self.model.gaussians, {}
        kinds: tuple[list[Any], ...] = [], [], []  # as in `Origin`
        values, offsets, origins = self.determined(cases), self.model.offsets, {}
        for child, parents, cpd, factors in self._nodes:
            starts, given = list(map(len, kinds)), factors
            if given is None:
                observed = {v.name: values[offsets[v.name]].T for v in parents if not v.discrete}
                if not child.discrete:
                    observed[child.name] = cases.values[offsets[child.name]].T
                given = cpd.factors_given(child, parents, observed)
            for factor in given:
                kinds[2 if isinstance(factor, GaussianFactor) else factors is None].append(factor)
            origins[child.name] = Origin(*map(range, starts, map(len, kinds)))
        return kinds[1], kinds[2], origins

    @cached_property
    def _determinable(self) -> list[Node]:
        """The exact continuous nodes whose values a node without fixed factors may need."""
        wanted: set[str] = set()
        found = []
        for node in reversed(self._nodes or ()):
            if exact := node.child.name in wanted and node.cpd.is_exact:
                found.append(node)
            if exact or node.factors is None:
                wanted.update(v.name for v in node.parents if not v.discrete)
        return found[::-1]

    def determined(self, cases: Cases) -> Array:
        """Return the cases' values, with those filled in that observed parents determine."""
        if self.fixed or not self._determinable:
            return cases.values
        offsets, number = self.model.offsets, self.model.number
        values = cases.values.copy()
        views = by_variable(self.model, cases.states, values)
        for child, parents, cpd, _ in self._determinable:
            rows = np.isnan(values[offsets[child.name]]).any(0)
            columns = [views[number[v.name]] for v in parents]
            for column in columns:
                rows &= column >= 0 if column.ndim == 1 else ~np.isnan(column).any(1)
            given, rng = [column[rows] for column in columns], np.random.default_rng(0)
            values[offsets[child.name], rows] = cpd.sample(child, given, int(rows.sum()), rng).T
        return values

    def _hidden(self, factors: Sequence[GaussianFactor]) -> tuple[Variable, ...]:
        return tuple(
            collect(v for f in factors for v in f.discrete if v.name not in self.known).values()
        )

    def _refuse_hidden_non_gaussians(self) -> None:
        defined = {factor.continuous[-1].name for factor in self._gaussians if factor.continuous}
        for node in self._nodes or ():
            if node.child.name in self.group_of and node.child.name not in defined:
                raise ModelError(
                    f"{node.child.name!r} is hidden and not Gaussian, so its children have no "
                    "exact answer; observe it, or use LikelihoodWeighting"
                )
