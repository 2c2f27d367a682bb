"""Engines that iterate on a factor graph until their beliefs settle."""

import abc
import numbers
import weakref
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array, Scope
from factorlab.errors import ModelError
from factorlab.inference.approximate.base import Approximate
from factorlab.inference.approximate.graph import Given
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.hybrid_beliefs import HybridBeliefs
from factorlab.models.evidence import Cases, check_count
from factorlab.models.model import Model
from factorlab.models.snapshot import Snapshot


class Solution(abc.ABC):
    """Where the iterations ended, for some cases of a model of tables."""

    cases: Cases
    totals: Array  # (rows,) the log evidence
    beliefs: Array  # (rows, cells) each variable's probabilities
    diagnostics: dict[str, Any]

    @abc.abstractmethod
    def joint(self, keep: Scope) -> Array:
        """Return the belief (rows, cells) in two or more variables."""


class Iterative(Approximate):
    """An engine with a `solve` for tables. Continuous variables are integrated out first."""

    advice = "raise max_iter="
    max_iter: int
    tol: float

    def __init__(
        self,
        model: Model | Snapshot,
        memory_limit: float | None,
        max_iter: int,
        tol: float,
        **options: Any,
    ) -> None:
        check_count(max_iter, "max_iter", 1)
        if not isinstance(tol, numbers.Real) or not float(tol) >= 0:
            raise ModelError(f"tol must be a number of 0 or more, not {tol!r}")
        super().__init__(model, memory_limit, max_iter=max_iter, tol=tol, **options)
        self.max_iter, self.tol = int(max_iter), float(tol)

    @abc.abstractmethod
    def solve(self, given: Given) -> Solution:
        """Iterate."""

    def solution(self, cases: Cases) -> Solution:
        """Solve some cases, unless a posterior still holds their solution."""
        alive = self.cache.setdefault("solutions", weakref.WeakValueDictionary())
        solution: Solution | None = alive.get(id(cases))
        if solution is None:
            rows = cases.states.shape[1]
            what = f"the messages of {rows:,} cases"
            self.limits.require(rows * self.graph.row_bytes(), what, "Use smaller batches.")
            solution = self.solve(self.graph.given(cases))
            solution.cases, alive[id(cases)] = cases, solution
            solution.beliefs[solution.totals == -np.inf] = np.nan
        return solution

    def believe(self, cases: Cases, batched: bool) -> Any:
        """Iterate, and warn if that does not converge."""
        beliefs = self.iterate(cases, batched)
        report = beliefs.diagnostics
        self.warn(
            ~report["converged"],
            f"did not converge in {self.max_iter:,} iterations, and its last change was "
            f"{report['residual'].max(initial=0):.2g}; {self.advice}",
        )
        return beliefs

    def iterate(self, cases: Cases, batched: bool) -> Any:
        """Return the beliefs, with no warning."""
        return (_Hybrid if self.snapshot.offsets else _Discrete)(self, cases, batched)

    def report(self, iterations: Array, residuals: Array) -> dict[str, Any]:
        """Return the diagnostics of convergence."""
        converged, iterations = residuals <= self.tol, iterations.astype(np.int64)
        return {"converged": converged, "iterations": iterations, "residual": residuals}

    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Return the beliefs in each variable, and in the watched tables."""
        solution, inputs = self.solution(cases), self.snapshot.problem.inputs
        watched = [
            self.solve_joint(cases, s)[1] for s in inputs[len(inputs) - self.snapshot.watched :]
        ]
        first = np.ones((1, len(solution.totals)))
        return solution.totals, np.concatenate([first, solution.beliefs.T, *watched])

    def solve_joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Return the belief in any variables."""
        solution, starts = self.solution(cases), self.graph.starts
        totals = solution.totals
        if len(keep) == 1:
            return totals, solution.beliefs[:, starts[keep[0]] : starts[keep[0] + 1]].T
        cells = min(self.snapshot.problem.cells(keep), 10**290)
        what = f"a table over {len(keep)} variables"
        self.limits.require(24 * len(totals) * cells, what, "Ask for fewer variables at once.")
        with np.errstate(invalid="ignore"):
            joint = solution.joint(keep).T if keep and len(totals) else np.ones((cells, 1))
        return totals, np.where(totals > -np.inf, joint, np.nan)


class _Discrete(Beliefs):
    def __init__(self, engine: Iterative, cases: Cases, batched: bool) -> None:
        super().__init__(engine, cases, batched)
        self._solution = engine.solution(cases)
        self._totals, self.diagnostics = self._solution.totals, self._solution.diagnostics


class _Hybrid(HybridBeliefs):
    """Beliefs in the discrete variables, and the exact Gaussians given those."""

    def __init__(self, engine: Iterative, cases: Cases, batched: bool) -> None:
        super().__init__(engine, cases, batched)
        inner: Any = self._solved().inner
        self._solution = inner.solution(self._solved().cases)
        self.diagnostics = self._solution.diagnostics

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return the log evidence, and a joint from the one solution of the whole model."""
        model = self.engine.snapshot
        variables = tuple([model.variables[v] for v in look_up(as_names(names), model.number)])
        return self.totals(), self._solved().joint(variables, self.batched)[1]
