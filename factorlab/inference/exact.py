"""The exact engines that run on contraction plans."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from factorlab.algebra import traceback
from factorlab.algebra.solver import ExecutorName
from factorlab.algebra.traceback import Scored
from factorlab.aliases import STATE, Array, Scope
from factorlab.errors import TooLarge
from factorlab.inference.engine import TIE, Engine
from factorlab.inference.results import Posterior
from factorlab.models.evidence import Cases, Evidence, Soft
from factorlab.models.markov_net import MarkovNet
from factorlab.models.model import Model
from factorlab.models.queries import Queries
from factorlab.models.snapshot import Snapshot
from factorlab.models.summing import log_factors, sum_down_to
from factorlab.planning.limits import MAX_FLOPS
from factorlab.planning.program import Goal
from factorlab.planning.search import Optimize


class JunctionTree(Engine):
    """Exact inference that finds all marginals in one up and one down pass.

    Parameters
    ----------
    model : BayesNet or MarkovNet
        The engine keeps it as it is now, and caches its plans.
    memory_limit, optimize, max_flops
        As for `factorlab.plan`.
    executor : {"auto", "array", "compiled"}
        By default, compiled code takes over once there is enough work to pay for loading it.

    Examples
    --------
    >>> from factorlab import zoo
    >>> post = JunctionTree(zoo.sprinkler()).infer({"WetGrass": "yes"})
    >>> round(float(post.marginal("Rain")["yes"]), 4)
    0.7079
    """

    def __init__(
        self,
        model: Model | Snapshot,
        memory_limit: float | None = None,
        *,
        optimize: Optimize = "auto",
        executor: ExecutorName = "auto",
        max_flops: float = MAX_FLOPS,
    ) -> None:
        super().__init__(model, memory_limit, max_flops=max_flops)
        self.executor = executor
        self.queries = Queries(self.snapshot, self.limits, optimize, executor)

    def on(self, model: Snapshot) -> Engine:
        """Return an engine of the same class and options for another model."""
        return type(self)(
            model, optimize=self.queries.optimize, executor=self.executor, **vars(self.limits)
        )

    def prepare(self, cases: Cases) -> None:
        """Plan the passes."""
        self.queries.solver(cases, Goal.MARGINALS)

    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Run the up and down passes."""
        return self.queries.marginals(cases)

    def solve_joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Run an up pass over the factors that matter."""
        return self.queries.joint(cases, keep)

    def solve_entropy(self, cases: Cases) -> float:
        """Subtract each factor's expected log from the log evidence."""
        model = self.snapshot
        if len(model.shown) < len(model.variables):
            engine, hidden, _ = self._summed(
                cases, range(len(model.shown)), range(len(model.factors))
            )
            return engine.solve_entropy(hidden)
        totals, cells = self.queries.families(cases)
        factors = log_factors(self.snapshot, cases, range(len(self.snapshot.factors)))
        logs = np.concatenate([[0.0], *(factor.values for factor in factors)], axis=None)
        possible = cells[:, 0] > 0
        return max(0.0, float(totals[0] - cells[possible, 0] @ logs[possible]))

    def solve_draws(self, cases: Cases, n: int, rng: "np.random.Generator") -> Array | None:
        """Run the up pass, and a traceback that draws."""
        solver = self.queries.solver(cases, Goal.PICKS)
        return traceback.draw(solver, cases.states, cases.likelihoods, n, rng)

    def solve_best(self, cases: Cases, k: int) -> list[Scored]:
        """Run the up pass in max-plus, and a traceback that maximises."""
        model = self.snapshot
        if len(model.shown) < len(model.variables):  # maximising an auxiliary would be wrong
            return self._best_after_summing(
                cases, range(len(model.shown)), range(len(model.factors)), k
            )
        if k == 1:
            solver = self.queries.solver(cases, Goal.PICKS, maximise=True)
            return traceback.best(solver, cases.states, cases.likelihoods)
        solver = self.queries.solver(cases, Goal.TRACE, maximise=True)
        return traceback.k_best(solver, cases.states, cases.likelihoods, k)

    def solve_marginal_map(self, cases: Cases, targets: Scope) -> list[Scored]:
        """Sum out each connected group of other variables, and maximise over what is left."""
        needed = cases.observed.union(cases.weighted, targets)
        return self._best_after_summing(cases, targets, self.snapshot.unbarren(needed), 1)

    def _summed(
        self, cases: Cases, targets: Iterable[int], factors: Iterable[int]
    ) -> tuple["JunctionTree", Cases, list[int]]:
        """Return an engine for the hidden `targets` alone, its empty evidence, and those."""
        model = self.snapshot
        free = [v for v in targets if v not in cases.observed and model.variables[v].discrete]
        variables = {model.variables[v].name: model.variables[v] for v in free}
        summed = sum_down_to(
            log_factors(model, cases, factors), variables, self.limits, self.executor
        )
        engine = JunctionTree(
            MarkovNet(summed, variables.values()), executor=self.executor, **vars(self.limits)
        )
        return engine, Cases.of(np.full((len(free), 1), -1, STATE)), free

    def _best_after_summing(
        self, cases: Cases, targets: Iterable[int], factors: Iterable[int], k: int
    ) -> list[Scored]:
        engine, hidden, free = self._summed(cases, targets, factors)
        if k == 1:
            solver = engine.queries.solver(hidden, Goal.PICKS, maximise=True)
            found = traceback.best(solver, hidden.states, None, TIE)
        else:
            found = engine.solve_best(hidden, k)
        states = np.maximum(cases.states, 0).repeat(len(found), 1)
        for column, (_, best) in zip(states.T, found, strict=True):
            column[free] = best
        return [(score, column) for (score, _), column in zip(found, states.T, strict=True)]


class VariableElimination(JunctionTree):
    """Exact inference that works out only what is asked, from only the factors that matter.

    It leaves out variables that are no ancestors of the query or the evidence, and parts that
    the evidence cuts off and cannot make impossible. So it answers small queries on models too
    large for `JunctionTree`, whose parameters it shares.
    """

    all_at_once = False

    def prepare(self, cases: Cases) -> None:
        """Plan nothing until there is a query."""

    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Share one pair of passes if that fits, and otherwise ask for each variable alone."""
        try:
            return super().solve_marginals(cases)
        except TooLarge:
            if self.snapshot.nodes is None:
                raise
        totals, first = self.solve_joint(cases, ())
        each = [self.solve_joint(cases, (v,))[1] for v in reversed(range(len(self.snapshot.shown)))]
        return totals, np.concatenate([first, *reversed(each)])


def infer(
    model: Model, evidence: Evidence | None = None, soft: Soft | None = None, **options: Any
) -> Posterior:
    """Condition a model on one case, exactly.

    This is ``JunctionTree(model, **options).infer(evidence, soft)``, or `VariableElimination` for
    a Bayesian network that is too large for that. For many queries, keep an engine.

    Raises
    ------
    EvidenceError, TooLarge
    """
    engine = JunctionTree(model, **options)
    try:
        return engine.infer(evidence, soft)
    except TooLarge:
        if engine.snapshot.nodes is None:
            raise
    posterior = VariableElimination(model, **options).infer(evidence, soft)
    posterior.log_evidence  # noqa: B018 - refuse now if the evidence alone is too much
    return posterior
