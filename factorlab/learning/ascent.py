"""L-BFGS on the weights of a log-linear model, in coordinates with a curvature of about one."""

import itertools
from typing import Any

import numpy as np

from factorlab.algebra.gaussian.scatter import Moments
from factorlab.aliases import Array
from factorlab.cpds.optimise import Frame, climb
from factorlab.learning.likelihood import Likelihood
from factorlab.models.fields.features import Term
from factorlab.models.fields.grounding import Records
from factorlab.progress import progress

PARTS = ("weights", "slopes")
EMPTY = 0.02  # the curvature taken for a cell that no case fills, beside an average one


class Group:
    """The `free` parts of one term, for records whose steps have these `weights`."""

    def __init__(
        self, term: Term, free: set[str], ridge: float, records: Records, weights: Array
    ) -> None:
        self.term, self.free, self.ridge = term, free if term.sources else free - {"slopes"}, ridge
        (sets, count, _), basis = term.parameters.shape, term.features.basis
        # Under uniform outputs, this is the variance of each feature, summed over tied scopes.
        spread = np.full(count, 1 / count) if basis is None else basis.reshape(count, -1).var(1)
        spread *= len(term.scopes) / sets
        self._curvature, weights = spread * weights.sum(), weights * (spread.mean() or 1.0)
        self._directions = self._whitened(records, weights) * np.sqrt(weights.sum() + ridge)
        self._shape = sets, count, self._directions.shape[0]
        self.size = sets * count * self._directions.shape[0]

    def _whitened(self, records: Records, weights: Array) -> Any:
        """Return directions (any, 1 + X): a `Frame` of continuous inputs, and one a state."""
        from scipy import sparse

        model, inputs = records.model, np.unique(self.term.inputs, axis=0)
        pooled, width = np.tile(weights / len(inputs), len(inputs)), 1
        x, dense, lone, scales = list[Array](), [0], list[int](), list[float]()
        for source, places in zip(self.term.sources, inputs.T, strict=True):
            columns = range(width, width := width + (source.dim or source.size))
            if not source.discrete:
                x += list(
                    np.hstack([records.values[model.offsets[model.shown[v].name]] for v in places])
                )
                dense += columns
            elif "slopes" in self.free:
                counts = (
                    np.bincount(records.states[places].ravel(), pooled, source.size) + self.ridge
                )
                lone += itertools.compress(columns, counts)
                scales += list(counts[counts > 0] ** -0.5)
        moments = Moments.of(pooled[None], np.reshape(x, (1, len(x), len(pooled))))
        found = Frame(moments, self.ridge, *(part in self.free for part in PARTS)).directions[0]
        found = found[found.any(1)]
        if len(dense) == width:
            return found
        unit = sparse.eye_array(width, format="csr")
        return sparse.vstack(
            [sparse.csr_array(found) @ unit[dense], unit[lone] * np.c_[scales]], "csr"
        )

    def start(self, afresh: bool, seen: Array, rng: "np.random.Generator") -> Array:
        """Return the start, with noise in the tables that ignore a variable never `seen`."""
        term, start = self.term, self.term.parameters.copy()
        if afresh:
            start[..., :1] *= "weights" not in self.free
            start[..., 1:] *= "slopes" not in self.free
        tables, drawn = term.tables(start), np.zeros(len(start), bool)
        if term.forbidden.any():
            tables = np.where(term.forbidden[..., None], np.nan, tables)
        tables = tables.reshape(len(start), *term.shape, -1)
        for axis, hidden in enumerate(~seen[term.scopes.T], 1):
            varies = np.fmax.reduce(tables, axis) > np.fmin.reduce(tables, axis)
            flat = ~varies.reshape(len(start), -1).any(1)
            drawn |= flat & (hidden if len(start) > 1 else hidden.any())
        if not (drawn.any() and self.size):
            return start
        noise = rng.normal(0, (self._shape[2] * max(term.shape)) ** -0.5, self.size)
        return np.asarray(start + self.move(noise, drawn[:, None] & ~term.forbidden))

    def steps(self, counts: Array) -> Array:
        """Return each feature's step (sets, K): longer in cells that have fewer `counts`."""
        curvature, counts = self._curvature, counts[..., 0]
        # Uneven steps also move weight between tables, which a penalty takes long to undo.
        if self.term.features.basis is None and counts.any() and not self.ridge:
            curvature = curvature * (counts / counts.mean() + EMPTY) / (1 + EMPTY)
        curvature = np.where(curvature + self.ridge > 0, curvature + self.ridge, np.inf)
        return np.asarray(~self.term.forbidden / np.sqrt(curvature))

    def move(self, vector: Array, steps: Array) -> Array:
        """Return the change of the parameters that a vector (size,) stands for."""
        change = steps.reshape(-1, 1) * vector.reshape(steps.size, -1) @ self._directions
        return np.asarray(change.reshape(self.term.parameters.shape))

    def gradient(self, of_parameters: Array, steps: Array) -> Array:
        """Carry a gradient back through `move`."""
        rows = of_parameters.reshape(steps.size, -1) @ self._directions.T
        return np.ravel(steps.reshape(-1, 1) * rows)


class Ascent:
    """One run of L-BFGS.

    Attributes
    ----------
    parameters : list of array
    trace : list of float
        The log-likelihood at the start, and after each step.
    objective : float
    converged : bool
    """

    def __init__(self, likelihood: Likelihood, groups: list[Group], starts: list[Array]) -> None:
        self._likelihood, self._groups, self._starts = likelihood, groups, starts
        self._steps = list(map(Group.steps, groups, likelihood.counts(starts)))
        self._bounds = np.cumsum([group.size for group in groups])
        self.trace, self.converged = list[float](), False
        self._evaluate(np.zeros(self._bounds[-1]))
        self._keep()

    def run(self, max_iter: int, tol: float) -> None:
        """Climb from the start."""
        ticks, origin = progress(range(max_iter), "L-BFGS", max_iter), np.zeros(self._bounds[-1])
        self.converged = climb(
            self._evaluate, origin, max_iter, tol, lambda: self._keep(next(ticks))
        )[1]

    def _evaluate(self, vector: Array) -> tuple[float, Array]:
        moves = map(Group.move, self._groups, np.split(vector, self._bounds[:-1]), self._steps)
        parameters = list(map(np.add, self._starts, moves))
        value, gradients = self._likelihood(parameters)
        pulls = [group.ridge * point for group, point in zip(self._groups, parameters, strict=True)]
        objective = value - float(sum(map(np.vdot, pulls, parameters))) / 2
        parts = list(
            map(Group.gradient, self._groups, map(np.subtract, gradients, pulls), self._steps)
        )
        self._last = parameters, value, objective
        return objective, np.concatenate(parts)

    def _keep(self, _: int = 0) -> None:
        self.parameters, value, self.objective = self._last
        self.trace.append(value)
