"""What is known of a model with continuous variables, and its explanations."""

import contextlib
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import cut_moments
from factorlab.algebra.traceback import Scored
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError, TooLarge
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.hybrid import Conditioned
from factorlab.inference.reduction import Reduction
from factorlab.models.evidence import Cases
from factorlab.planning.program import Goal

if TYPE_CHECKING:
    from factorlab.inference.engine import Engine

PLANNING_WORK = 3e4  # nanoseconds that planning takes, for each Gaussian factor


def reduce(engine: "Engine", cases: Cases, needed: tuple[int, ...] | None = None) -> Reduction:
    """Return the reduction for cases like these, for a query on `needed` or on everything."""
    model = engine.snapshot
    partly = frozenset([v for v in cases.partly if not model.variables[v].discrete])
    nodes = frozenset(range(len(model.shown)))
    if needed is not None:
        nodes = frozenset(
            model.ancestors(cases.observed.union(cases.partly, cases.weighted, needed))
        )
    return _reduction(engine, cases, cases.observed, partly, nodes)


def _reduction(engine: "Engine", cases: Cases, *pattern: frozenset[int]) -> Reduction:
    reduction: Reduction | None = engine.cache.get(pattern)
    if reduction is None:
        if len(engine.cache) > 64:
            engine.cache.clear()
        reduction = engine.cache[pattern] = Reduction(engine, cases, *pattern)
    return reduction


def _reduce_whole(engine: "Engine", cases: Cases) -> Reduction:
    """Like `reduce`; but a Gaussian model whose evidence keeps moving gets one plan for all of it.

    A pattern gets a plan of its own if it is among the first two, or comes a second time.
    """
    model = engine.snapshot
    pattern = cases.observed, cases.partly
    gaussian = len(model.offsets) == len(model.shown) and len(model.gaussians) >= len(
        model.shown
    ) - len(model.inputs)
    if gaussian and len(engine.patterns) > 1 and pattern not in engine.patterns:
        everything = frozenset(range(len(model.shown)))
        with contextlib.suppress(TooLarge):
            shared = _reduction(engine, cases, model.inputs, everything - model.inputs, everything)
            if shared.group(0, Goal.MARGINALS).work < PLANNING_WORK * len(model.gaussians):
                engine.patterns.append(pattern)
                return shared
    if gaussian and pattern not in engine.patterns:
        engine.patterns.append(pattern)
    return reduce(engine, cases)


class HybridBeliefs(Beliefs):
    """`Beliefs` about a model with continuous variables."""

    def __init__(self, engine: "Engine", cases: Cases, batched: bool) -> None:
        super().__init__(engine, cases, batched)
        self._whole: Conditioned | None = None
        self._each: dict[str, Factor] | None = None
        if engine.all_at_once:
            self._solved().inner.prepare(self._solved().cases)
        else:
            self.totals()

    def _solved(self) -> Conditioned:
        if self._whole is None:
            self._whole = Conditioned(_reduce_whole(self.engine, self.cases), self.cases)
        return self._whole

    def totals(self) -> Array:
        """Return the log evidence, of shape (rows,)."""
        if self._totals is None:
            if self.engine.all_at_once:
                self._totals = self._solved().marginals[0]
            else:
                reduction = reduce(self.engine, self.cases, ())
                self._totals = Conditioned(reduction, self.cases, Goal.TOTAL).log_evidence()
        return self._totals

    def _cells(self) -> Array:
        return self._solved().marginals[1]

    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each variable that some row misses and that has an exact one."""
        if self._each is None:
            self._each = self._find_marginals()
        return dict(self._each)

    @collector_paused
    def _find_marginals(self) -> dict[str, Factor]:
        solved, found = self._solved(), super().marginals()
        components = functools.partial(_components, self.engine, self.cases, self.batched)
        one = np.where(self.totals() > -np.inf, 1.0, np.nan) if self.batched else np.ones(())
        for index, (means, covs) in enumerate(solved.moments()):
            parts = solved.reduction.parts(
                index, self.cases.observed, len(one) if self.batched else None
            )
            moments = (means.T, covs.T) if self.batched else (means[:, 0], covs[:, 0])
            found |= cut_moments(*moments, parts, one, components)
        return {name: found[name] for name in self.engine.snapshot.number if name in found}

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return a log total (rows,), and the posterior over the named variables."""
        model = self.engine.snapshot
        keep = look_up(as_names(names), model.number)
        if len(keep) == 1 and self.engine.all_at_once:
            if self._each is None:
                self._each = self._find_marginals()
            if (factor := self._each.get(model.variables[keep[0]].name)) is not None:
                return self.totals(), factor
        reduction = reduce(self.engine, self.cases, keep)
        variables = tuple(model.variables[v] for v in keep)
        return Conditioned(reduction, self.cases, Goal.TOTAL).joint(variables, self.batched)

    def draw(self, n: int, rng: "np.random.Generator") -> tuple[Array, Array] | None:
        """Draw states and values for one case."""
        solved = Conditioned(reduce(self.engine, self.cases), self.cases)
        states = solved.inner.solve_draws(solved.cases, n, rng)
        return None if states is None else (states, solved.complete(states, rng))

    def entropy(self) -> float:
        """Refuse the entropy of everything, which mixes densities and point masses."""
        raise ModelError("name the variables: this model has continuous ones")


def _components(
    engine: "Engine", cases: Cases, batched: bool, variables: tuple[Variable, ...]
) -> GaussianFactor:
    keep = tuple(engine.snapshot.number[v.name] for v in variables)
    return Conditioned(reduce(engine, cases, keep), cases, Goal.TOTAL).components(
        variables, batched
    )


def explain(engine: "Engine", cases: Cases, k: int) -> tuple[list[Scored], Array | None]:
    """Return the `k` best discrete assignments, and their modes (components, assignments)."""
    solved = Conditioned(reduce(engine, cases), cases, maximise=True)
    if not (found := solved.best(k)):
        return found, None
    modes = solved.complete(np.array([states for _, states in found]).T, None)
    modes.flags.writeable = False
    return found, modes


def explain_some(engine: "Engine", cases: Cases, targets: tuple[int, ...]) -> list[Scored]:
    """Return the best assignment of discrete `targets`, with all else summed out."""
    for v in targets:
        if not (variable := engine.snapshot.variables[v]).discrete:
            raise ModelError(
                f"marginal_map is over discrete variables, and {variable.name!r} is continuous; "
                "use mpe for the joint mode, or its marginal for the mean"
            )
    solved = Conditioned(reduce(engine, cases, targets), cases, Goal.TOTAL)
    return solved.best(1, targets)
