"""L-BFGS on the weights of a log-linear model, in coordinates with a curvature of about one."""

from collections.abc import Callable
from typing import Any

import numpy as np

from factorlab.algebra.gaussian.scatter import Moments
from factorlab.aliases import Array
from factorlab.cpds.optimise import Frame, climb
from factorlab.learning.likelihood import Likelihood
from factorlab.models.fields.features import Term
from factorlab.models.fields.grounding import Records

PARTS = ("weights", "slopes")
EMPTY = 0.02  # the curvature taken for a cell that no case fills, beside an average one


def inputs_of(term: Term, records: Records, weights: Array) -> tuple[Moments, Array]:
    """Return the moments of the continuous inputs, and the counts of the others' states.

    They are means over the scopes, and sums over steps with these `weights`.
    """
    model, inputs = records.model, np.unique(term.inputs, axis=0)
    pooled = np.tile(weights / len(inputs), len(inputs))
    x, counts = list[Array](), list[Array]([np.empty(0)])
    for source, places in zip(term.sources, inputs.T, strict=True):
        if source.discrete:
            counts.append(np.bincount(records.states[places].ravel(), pooled, source.size))
        else:
            rows = [model.offsets[model.shown[v].name] for v in places]
            x += list(np.hstack([records.values[at] for at in rows]))
    return Moments.of(pooled[None], np.reshape(x, (1, len(x), len(pooled)))), np.hstack(counts)


class Group:
    """The `free` parts of one term, for data with these `inputs_of`."""

    def __init__(
        self, term: Term, free: set[str], ridge: float, inputs: tuple[Moments, Array]
    ) -> None:
        self.term, self.free, self.ridge = term, free if term.sources else free - {"slopes"}, ridge
        (sets, count, _), basis = term.parameters.shape, term.features.basis
        # Under uniform outputs, this is the variance of each feature, summed over tied scopes.
        spread = np.full(count, 1 / count) if basis is None else basis.reshape(count, -1).var(1)
        spread *= len(term.scopes) / sets
        (moments, counts), scale = inputs, spread.mean() or 1.0
        self._curvature = spread * moments.weight[0]
        self._directions = self._whitened(moments * scale, counts * scale + ridge)
        self._directions *= np.sqrt(moments.weight[0] * scale + ridge)
        self._shape = sets, count, self._directions.shape[0]
        self.size = sets * count * self._directions.shape[0]

    def _whitened(self, moments: Moments, counts: Array) -> Any:
        """Return directions (any, 1 + X): a `Frame` of continuous inputs, and one a state."""
        from scipy import sparse

        found = Frame(moments, self.ridge, *(part in self.free for part in PARTS)).directions[0]
        found = found[found.any(1)]
        if not len(counts):
            return found
        sources = self.term.sources
        widths = [1, *(v.dim or v.size for v in sources)]
        discrete = np.repeat([False, *(v.discrete for v in sources)], widths)
        unit: Any = sparse.eye_array(len(discrete), format="csr")
        used = (counts > 0) & ("slopes" in self.free)
        lone = unit[discrete][used] * counts[used, None] ** -0.5
        return sparse.vstack([sparse.csr_array(found) @ unit[~discrete], lone], "csr")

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

    def run(self, max_iter: int, tol: float, report: Callable[[], Any]) -> None:
        """Climb from the start, and call `report` after each step."""

        def step() -> None:
            self._keep()
            report()

        self.converged = climb(self._evaluate, np.zeros(self._bounds[-1]), max_iter, tol, step)[1]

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

    def _keep(self) -> None:
        self.parameters, value, self.objective = self._last
        self.trace.append(value)
