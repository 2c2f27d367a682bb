"""A model with continuous variables, given some cases: the numbers behind its posteriors."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.group import Group, Solution
from factorlab.algebra.gaussian.mixture import Mixture, from_moments, summarise
from factorlab.algebra.semirings import log
from factorlab.algebra.tables import Tables, per_table
from factorlab.algebra.traceback import Scored
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import STATE, Array
from factorlab.errors import ModelError, RangeError
from factorlab.inference.reduction import Reduction
from factorlab.models.evidence import Cases
from factorlab.planning.limits import Limits
from factorlab.planning.program import Goal


class Unrepeatable(Exception):
    """The slices of a sequence cannot be reduced one at a time."""


class Conditioned:
    """The groups of a `Reduction`, solved for some cases.

    Parameters
    ----------
    reduction : Reduction
    cases : Cases
    goal : Goal
        What the groups' down passes give; `Goal.TOTAL` runs none.
    maximise : bool
        Whether continuous variables are maximised over, and not integrated out.
    whole : bool
        False for one slice of a sequence, which alone cannot weigh a point mass against a density.

    Attributes
    ----------
    cases : Cases
        For the reduction's discrete engine, with the tables that the cases bring.
    solutions : list of Solution
        One for each group.
    offset : float or (cases,) array
        What the log evidence of `cases` lacks.
    """

    def __init__(
        self,
        reduction: Reduction,
        cases: Cases,
        goal: Goal = Goal.MARGINALS,
        maximise: bool = False,
        whole: bool = True,
    ) -> None:
        self.reduction, self.model, self.inner = reduction, reduction.model, reduction.inner
        self.given, self._maximise = cases, maximise
        self._emitted, self._gaussians = reduction.emit(cases)
        self.groups = [reduction.group(index, goal) for index in range(len(reduction.members))]
        self.solutions = [self._run(i, group) for i, group in enumerate(self.groups)]
        self.cases = self._with_tables([solution.logs for solution in self.solutions])
        self.offset: Array | float = 0.0
        self._gap = math.inf
        if any(solution.degrees.any() for solution in self.solutions):
            self._let_point_masses_win(whole)

    def _run(
        self, index: int, group: Group, cases: Cases | None = None, **options: Any
    ) -> Solution:
        cases, number = cases or self.given, self.model.number
        neighbours = [*group.hidden, *group.known] if "noise" in options else group.known
        states = cases.states[[number[v.name] for v in neighbours]]
        inputs = None
        if not self.reduction.fixed:
            inputs = group.pack([self._gaussians[i] for i in self.reduction.members[index]])
        return group.run(cases.values, states, inputs, maximise=self._maximise, **options)

    def _with_tables(self, logs: Sequence[Array]) -> Cases:
        given, rows = self.given, self.given.states.shape[1]
        own, brought = len(self.model.varying), given.likelihoods
        tables = [] if brought is None else np.split(brought.logs(), brought.starts[1:-1])
        tables[own:own] = [*self._emitted, *logs]
        states = np.full((len(self.inner.snapshot.variables), rows), -1, STATE)
        states[: len(self.model.shown)] = given.states[: len(self.model.shown)]
        if not tables:
            return given._replace(states=states)
        tables = [t if t.shape[1] == rows else t.repeat(rows, 1) for t in tables]
        cells = np.ascontiguousarray(tables[0]) if len(tables) == 1 else np.concatenate(tables)
        starts = np.cumsum([0, *map(len, tables)])
        return given._replace(states=states, likelihoods=Tables(cells, starts, in_logs=True))

    def _let_point_masses_win(self, whole: bool) -> None:
        """Leave weight only on the assignments that exactly determine the most observations.

        Each one fewer costs a gap wider than all other log weights together, so that its share
        is exactly zero in floats. A second pass takes the gap off the likeliest cells, which
        then lose no digits to it.
        """
        possible = [solution.logs > -np.inf for solution in self.solutions]
        pairs = zip(possible, self.solutions, strict=True)
        degrees = [np.where(ok, s.degrees[s.classes].T, 0) for ok, s in pairs]
        shortfalls = [
            np.where(ok, d.max(0) - d, 0) for ok, d in zip(possible, degrees, strict=True)
        ]
        if not any(shortfall.any() for shortfall in shortfalls):
            return
        if not whole:
            raise Unrepeatable
        snapshot, gap = self.inner.snapshot, np.full(self.given.states.shape[1], 2000.0)
        for tables in filter(None, (snapshot.tables, self.cases.likelihoods)):
            logs = tables.logs()
            gap += 4 * per_table(
                np.maximum, np.where(logs > -np.inf, np.abs(logs), 0), tables.starts
            ).sum(0)
        gap += 2 * np.log(snapshot.problem.sizes).sum()

        def weigh() -> list[Array]:
            logs = [s.logs - gap * x for s, x in zip(self.solutions, shortfalls, strict=True)]
            self.cases = self._with_tables(logs)
            return [
                np.nan_to_num(share)
                for share in self._shares(self.inner.solve_marginals(self.cases)[1])
            ]

        shares = weigh()
        rows = np.arange(len(gap))
        shortfalls = [
            x - x[share.argmax(0), rows] for x, share in zip(shortfalls, shares, strict=True)
        ]
        weigh()
        total = sum((share * x).sum(0) for share, x in zip(shares, shortfalls, strict=True))
        self.offset, self._gap = gap * np.rint(total), gap[0]

    def _shares(self, cells: Array) -> list[Array]:
        """Pick each group's posterior (configurations, cases) out of the inner marginals."""
        starts = self.inner.snapshot.starts[len(self.inner.snapshot.variables) :].tolist()
        return [cells[start:stop] for start, stop in itertools.pairwise(starts)]

    @functools.cached_property
    def marginals(self) -> tuple[Array, Array]:
        """The log evidence (cases,), and the discrete marginals (cells, cases)."""
        totals, cells = self.inner.solve_marginals(self.cases)
        return totals + self.offset, cells

    def log_evidence(self) -> Array:
        """Return the log evidence alone, of shape (cases,)."""
        return self.inner.solve_joint(self.cases, ())[0] + self.offset

    def moments(self) -> list[tuple[Array, Array]]:
        """Return each group's means (components, cases) and covariances (cells, cases)."""
        totals, cells = self.marginals
        results = []
        for group, solution, share in zip(
            self.groups, self.solutions, self._shares(cells), strict=True
        ):
            means, covs = solution.means, solution.covs
            if len(share) == 1:
                mean, cov = means[0], covs[solution.classes, 0].T
            else:
                mean, cov = _mix_all(group, solution, share)
            if totals.min(initial=0) == -np.inf:
                mean, cov = (np.where(totals > -np.inf, x, np.nan) for x in (mean, cov))
            if not np.isfinite(cov.sum(0) + mean.sum(0))[totals > -np.inf].all():
                raise RangeError(
                    f"the moments of the group with {group.continuous[0].name!r} are beyond float64"
                )
            results.append((mean, cov))
        return results

    def family(self, index: int, member: int) -> tuple[list[Variable], Array, Array]:
        """Return the hidden variables of a group's factor, and their means and covariances.

        The shapes are (configurations, h, cases) and (classes, configurations, h, h).
        """
        factor, solution = (
            self._gaussians[self.reduction.members[index][member]],
            self.solutions[index],
        )
        before, h = np.split(self.groups[index].output_dims[: member + 2], [-1])
        (start, cell), h = (before.sum(), before @ before), h.item()
        covs = solution.covs[..., cell : cell + h * h].reshape(*solution.covs.shape[:2], h, h)
        hidden = [v for v in factor.continuous if v.name not in self.reduction.known]
        return hidden, solution.means[:, start : start + h], covs

    def joint(self, variables: tuple[Variable, ...], batched: bool) -> tuple[Array, Factor]:
        """Return a log total (cases,), and the posterior over `variables`."""
        totals, weights, mean, cov = self._components(variables, batched)
        if all(v.discrete for v in variables):
            return totals, weights
        mixture = summarise(
            variables, weights, mean, cov, functools.partial(self.components, batched=batched)
        )
        if batched and totals.min(initial=0) == -np.inf:
            moments = (
                np.where(totals > -np.inf, x.T, np.nan).T for x in (mixture.mean, mixture.cov)
            )
            weights = wrap(tuple(v for v in variables if v.discrete), mixture.values)
            mixture = Mixture(
                variables,
                weights,
                next(moments),
                next(moments),
                functools.partial(self.components, batched=True),
            )
        return totals, mixture

    def components(self, variables: tuple[Variable, ...], batched: bool) -> GaussianFactor:
        """Return the posterior over `variables`, after the discrete ones that it mixes over."""
        _, weights, mean, cov = self._components(variables, batched)
        extra = [v for v in weights.variables if v not in variables]
        mean, cov = (np.nan_to_num(x, posinf=0, neginf=0) for x in (mean, cov))
        shape = weights.values.shape
        mean, cov = (
            np.broadcast_to(mean, shape + mean.shape[-1:]),
            np.broadcast_to(cov, shape + cov.shape[-2:]),
        )
        return from_moments([*extra, *variables], log(weights.values), mean, cov)

    def _components(
        self, variables: tuple[Variable, ...], batched: bool
    ) -> tuple[Array, Factor, Array, Array]:
        """Return a log total, the weights of the components, and their moments, which broadcast."""
        reduction, rows = self.reduction, self.given.states.shape[1]
        continuous = [v for v in variables if not v.discrete]
        asked: dict[int, list[Variable]] = {}
        for v in continuous:
            if v.name not in reduction.known:
                asked.setdefault(self.group_index(v), []).append(v)
        mixed = collect(v for index in asked for v in reduction.neighbours[index]).values()
        axes = [*(v for v in mixed if v not in variables), *(v for v in variables if v.discrete)]
        totals, cells = self.inner.solve_joint(
            self.cases, tuple(self.model.number[v.name] for v in axes)
        )

        starts = dict(
            zip(
                continuous,
                itertools.accumulate([0, *(v.dim or 0 for v in continuous)]),
                strict=False,
            )
        )
        n, shape = (
            sum(v.dim or 0 for v in continuous),
            (rows, *(v.size if v in mixed else 1 for v in axes)),
        )
        Limits().require(32 * cells.size * n * n, "the components of this posterior")
        mean, cov = np.zeros((*shape, n)), np.zeros((*shape, n, n))
        for v in continuous:
            if v.name in reduction.known:
                value = self.given.values[self.model.offsets[v.name]].T
                mean[..., starts[v] : starts[v] + len(value.T)] = value.reshape(
                    rows, *(1 for _ in axes), len(value.T)
                )
        for index, members in asked.items():
            group = reduction.group(index, tuple(v.name for v in members))
            solution = self._run(index, group)
            at = np.concatenate([starts[v] + np.arange(v.dim or 0) for v in members])
            order = [0, *(1 + group.hidden.index(v) for v in axes if v in group.hidden), -1]
            sizes, spread = (
                [v.size for v in group.hidden],
                [v.size if v in group.hidden else 1 for v in axes],
            )

            means = solution.means.transpose(2, 0, 1).reshape(rows, *sizes, len(at))
            covs = solution.covs[solution.classes].reshape(rows, *sizes, len(at) ** 2)
            mean[..., at] = means.transpose(order).reshape(rows, *spread, len(at))
            cov[..., at[:, None], at] = covs.transpose(order).reshape(
                rows, *spread, len(at), len(at)
            )
        case = slice(None) if batched else 0
        weights = cells.T.reshape(rows, *(v.size for v in axes))[case]
        return totals, wrap(tuple(axes), weights), mean[case], cov[case]

    def group_index(self, variable: Variable) -> int:
        """Return the group of a hidden continuous variable, which must be Gaussian."""
        if variable.name not in self.reduction.group_of:
            raise ModelError(
                f"{variable.name!r} is hidden and not Gaussian, so this query has no exact answer; "
                "observe it, or use LikelihoodWeighting"
            )
        return self.reduction.group_of[variable.name]

    def best(self, k: int, targets: tuple[int, ...] | None = None) -> list[Scored]:
        """Return the best discrete assignments of one case, over all variables or `targets`."""
        inner, cases = self.inner, self.cases
        found = (
            inner.solve_best(cases, k)
            if targets is None
            else inner.solve_marginal_map(cases, targets)
        )
        offset = float(np.ravel(self.offset)[0])
        return [
            (score + offset, states)
            for score, states in found
            if score > found[0][0] - self._gap / 2
        ]

    def complete(
        self, states: Array, rng: "np.random.Generator | None", known: Array | None = None
    ) -> Array:
        """Return continuous values (components, n) for discrete states (variables, n).

        There is one case, or there are n. The values are draws, or without `rng` the modes. To
        draw, add each row's own noise to its right-hand side, and take the means. `known` are
        values to keep, by default the observed ones.
        """
        model, n, given = self.model, states.shape[1], self.given.values
        given = given if given.shape[1] == n else given.repeat(n, 1)
        cases = self.given._replace(states=states.astype(STATE), values=given)
        values = (given if known is None else known).copy()
        for index, group in enumerate(self.groups):
            shape = group.noise_rows, n
            Limits().require(8 * math.prod(shape), f"{n:,} samples", "Draw them in parts.")
            noise = np.zeros(shape) if rng is None else rng.normal(size=shape)
            at = np.array(
                [
                    model.offsets[v.name].start + d
                    for v in group.continuous
                    for d in range(v.dim or 0)
                ],
                int,
            )
            means = self._run(index, group, cases, noise=noise).means[0]
            values[at] = np.where(np.isnan(values[at]), means, values[at])
        for child, parents, cpd, _ in model.nodes or ():  # leaves that are not Gaussian
            if not child.discrete and np.isnan(values[model.offsets[child.name]]).any():
                if rng is None:
                    self.group_index(child)
                inputs = [
                    states[model.number[p.name]] if p.discrete else values[model.offsets[p.name]].T
                    for p in parents
                ]
                values[model.offsets[child.name]] = cpd.sample(child, inputs, n, rng).T  # type: ignore[arg-type]
        return values


def _mix_all(group: Group, solution: Solution, share: Array) -> tuple[Array, Array]:
    """Mix each output's moments over the configurations, whose posterior is `share`."""
    means, covs = solution.means, solution.covs
    if not np.isfinite(covs).all():  # what has no weight need have no moments
        means, covs = (
            np.where(share[:, None] > 0, means, 0.0),
            np.where(np.isfinite(covs), covs, 0.0),
        )
    centre = np.take_along_axis(means, share.argmax(0)[None, None], 0)[0]
    deviations = means - centre
    shift = np.einsum("cr,cdr->dr", share, deviations)
    deviations -= shift
    left, right = group.cov_components
    if len(left) > means.shape[1]:
        spread = np.einsum("cr,cdr,cdr->dr", share, deviations[:, left], deviations[:, right])
    else:
        spread = np.einsum("cr,cdr,cdr->dr", share, deviations, deviations)
    within = (
        covs[0].T @ share
        if len(covs) == 1
        else np.einsum("cr,rcq->qr", share, covs[solution.classes])
    )
    return centre + shift, within + spread
