"""Inference by writing out the whole joint table."""

import math

import numpy as np

from factorlab.algebra.traceback import Scored
from factorlab.aliases import Array, Scope
from factorlab.inference.engine import TIE, Engine
from factorlab.inference.results import entropy
from factorlab.models.evidence import Cases
from factorlab.models.summing import log_factors, sum_down_to


class Enumeration(Engine):
    """The slow, obvious engine, to check others against. It writes out the discrete joint table.

    Continuous and auxiliary variables are summed out as in the other engines.
    Among tied assignments it gives the first in the order of the variables and their states.

    Parameters
    ----------
    model : BayesNet or MarkovNet
    memory_limit : int, optional
        In bytes. The joint table of the unobserved variables must fit a few times.
    """

    def prepare(self, cases: Cases) -> None:
        """Check that the joint table fits."""
        hidden = self._axes(cases)
        what = f"the joint table of {len(hidden)} variables"
        self.limits.require(
            8 * 4 * min(self.snapshot.problem.cells(hidden), 10**300),
            f"{what}, with its copies,",
            "Use JunctionTree.",
        )

    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Sum the joint table once for each variable."""
        model = self.snapshot
        watched = model.problem.inputs[len(model.problem.inputs) - model.watched :]
        return self._sums(cases, [(), *((v,) for v in range(len(model.variables))), *watched])

    def solve_joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Sum the joint table."""
        return self._sums(cases, [keep])

    def solve_entropy(self, cases: Cases) -> float:
        """Take the entropy of the joint table."""
        return entropy(_normalize(self._logs(cases))[1])

    def solve_draws(self, cases: Cases, n: int, rng: "np.random.Generator") -> Array | None:
        """Draw cells of the joint table."""
        total, joint = _normalize(self._logs(cases))
        if total == -math.inf:
            return None
        return self._states(cases, self._axes(cases), rng.choice(joint.size, n, p=joint.ravel()))

    def solve_best(self, cases: Cases, k: int) -> list[Scored]:
        """Sort the joint table."""
        logs = self._logs(cases).ravel()
        cells = np.argsort(-logs, kind="stable")[: min(k, np.isfinite(logs).sum())]
        states = self._states(cases, self._axes(cases), cells)
        return list(zip(logs[cells].tolist(), states.T, strict=True))

    def solve_marginal_map(self, cases: Cases, targets: Scope) -> list[Scored]:
        """Sum the joint table, and take its largest cell."""
        axes = self._axes(cases)
        total, joint = _normalize(self._logs(cases))
        if total == -math.inf:
            return []
        sums = joint.sum(tuple(i for i, v in enumerate(axes) if v not in targets)).ravel()
        cell = np.flatnonzero(sums >= sums.max() * (1 - TIE))[:1]
        states = self._states(cases, [v for v in axes if v in targets], cell)
        return [(total + math.log(sums.max()), states[:, 0])]

    def _axes(self, cases: Cases) -> list[int]:
        shown = enumerate(self.snapshot.shown)
        return [v for v, variable in shown if variable.size > 1 and v not in cases.observed]

    def _logs(self, cases: Cases) -> Array:
        """Add up the log factors of one case, with an axis for each of `_axes`."""
        self.prepare(cases)
        model, axes = self.snapshot, self._axes(cases)
        joint = np.zeros([model.problem.sizes[v] for v in axes])
        factors = log_factors(model, cases, range(len(model.factors)))
        for factor in sum_down_to(factors, model.number, self.limits, "array"):  # any auxiliaries
            scope = [model.number[name] for name in factor.names]
            shape = [model.problem.sizes[v] if v in scope else 1 for v in axes]
            joint += factor.values.transpose(np.argsort(scope)).reshape(shape)
        return joint

    def _sums(self, cases: Cases, scopes: list[Scope]) -> tuple[Array, Array]:
        """Return each row's log evidence, and its posteriors over `scopes` end to end."""
        problem, rows = self.snapshot.problem, cases.states.shape[1]
        cells = sum(map(problem.cells, scopes))
        self.limits.require(8 * rows * min(cells, 10**300), "the result", "Ask for less at once.")
        totals, results = np.empty(rows), np.empty((cells, rows))
        for row in range(rows):
            case = cases.rows(slice(row, row + 1))
            axes = self._axes(case)
            totals[row], joint = _normalize(self._logs(case))
            tables = []
            for scope in scopes:
                tables.append(np.zeros([problem.sizes[v] for v in scope]))
                at = tuple(slice(None) if v in axes else max(case.states[v, 0], 0) for v in scope)
                kept = [axes.index(v) for v in scope if v in axes]
                tables[-1][at] = np.einsum(joint, range(len(axes)), kept)
            results[:, row] = np.nan if totals[row] == -math.inf else np.concatenate(tables, None)
        return totals, results

    def _states(self, cases: Cases, axes: list[int], cells: Array) -> Array:
        states = np.maximum(cases.states, 0).repeat(len(cells), 1)
        if axes:
            states[axes] = np.unravel_index(cells, [self.snapshot.problem.sizes[v] for v in axes])
        return states


def _normalize(logs: Array) -> tuple[float, Array]:
    """Return the log of the total weight, and the probabilities."""
    if (top := float(logs.max())) == -math.inf:
        return top, np.zeros(logs.shape)
    weights = np.asarray(np.exp(logs - top))
    return top + math.log(weights.sum()), weights / weights.sum()
