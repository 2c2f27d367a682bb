"""Posteriors made of weighted samples."""

import math
from typing import Any, NoReturn

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import STATE, Array
from factorlab.cpds.base import CPD
from factorlab.errors import ModelError
from factorlab.inference.approximate.base import Approximate
from factorlab.inference.beliefs import Beliefs
from factorlab.models.evidence import Cases
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import require_axes

FEW_STATES = 5  # up to this many, a pass for each state is quicker than counting


class Samples(Beliefs):
    """The same number of samples for each row of some cases.

    Attributes
    ----------
    drawn : dict of name to (rows * samples,) or (rows * samples, dim) array
        States are of the smallest type. It lacks a continuous leaf that cannot be drawn.
    weights : (rows, samples) array
        Each row sums to one, or is NaN if it is impossible.
    """

    weights: Array

    def __init__(self, engine: Approximate, cases: Cases, batched: bool, samples: int) -> None:
        super().__init__(engine, cases, batched)
        model, self.count = engine.snapshot, samples * cases.states.shape[1]
        needed = self.count * (3 * len(model.variables) + 24 * model.components + 64)
        engine.limits.require(needed, f"{self.count:,} samples", "Lower samples=.")
        self.drawn: dict[str, Array] = {}
        self._inner = {parent.name for node in model.nodes or () for parent in node.parents}

    def keep(self, variable: Variable, values: Array) -> None:
        """Store a variable's samples."""
        if variable.discrete:
            self.drawn[variable.name] = values.astype(np.min_scalar_type(variable.size), copy=False)
        else:
            self.drawn[variable.name] = np.reshape(values, (-1, variable.dim or 0)).astype(float)

    def parents(self, node: Node) -> list[Array]:
        """Return the samples of a node's parents, as CPDs take them."""
        return [
            self.drawn[v.name].astype(np.int64) if v.discrete else self.drawn[v.name]
            for v in node.parents
        ]

    def forward(self, node: Node, rng: "np.random.Generator") -> None:
        """Draw a node given its parents, unless it is a leaf that cannot be drawn."""
        if self.can_draw(node):
            self.keep(node.child, node.cpd.sample(node.child, self.parents(node), self.count, rng))

    def can_draw(self, node: Node) -> bool:
        """Say whether a node has a way to be drawn, or must have one."""
        needed = node.child.discrete or node.child.name in self._inner
        return needed or type(node.cpd).sample is not CPD.sample

    def column(self, name: str) -> Array:
        """Return a variable's samples, of shape (rows, samples) or (rows, samples, dim)."""
        if name not in self.drawn:
            raise ModelError(f"{name!r} cannot be drawn: its CPD has no sample method")
        return self.drawn[name].reshape(*self.weights.shape, *self.drawn[name].shape[1:])

    def hidden(self) -> list[Variable]:
        """List the variables that were drawn and that some row misses."""
        shown = enumerate(self.engine.snapshot.shown)
        return [x for v, x in shown if v not in self.cases.observed and x.name in self.drawn]

    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each `hidden` variable."""
        at = slice(None) if self.batched else 0
        return {
            v.name: wrap((v,), self.tally(v)[at]) if v.discrete else self.joint([v.name])[1]
            for v in self.hidden()
        }

    def _cells(self) -> Array:
        if self._all is None:
            ones = np.ones((len(self.weights), 1))
            each = [self.tally(v) if v.discrete else ones for v in self.engine.snapshot.shown]
            self._all = np.hstack([ones, *each]).T
        return self._all

    def tally(self, variable: Variable, weights: Array | None = None) -> Array:
        """Return each state's share (rows, states) of some weights, by default the samples' own."""
        weights = self.weights if weights is None else weights
        if variable.size > FEW_STATES:
            return self.shares([variable], weights)[1]
        states = np.arange(variable.size, dtype=np.uint8)[:, None]
        sums = np.einsum("rsi,ri->rs", self.column(variable.name)[:, None] == states, weights)
        return np.asarray(sums / sums.sum(1, keepdims=True))

    def shares(self, variables: list[Variable], weights: Array) -> tuple[Array, Array]:
        """Return each sample's cell among those of all rows, and the shares (rows, cells)."""
        rows, count = len(self.weights), math.prod([v.size for v in variables])
        cells = np.broadcast_to(np.arange(rows)[:, None], self.weights.shape)
        for v in variables:
            cells = v.size * cells + self.column(v.name)
        shares = np.bincount(cells.ravel(), weights.ravel(), rows * count).reshape(rows, count)
        return cells, shares / shares.sum(1, keepdims=True)

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return the log evidence (rows,), and the weighted frequencies and moments."""
        model, rows = self.engine.snapshot, len(self.weights)
        variables = tuple([model.shown[v] for v in look_up(as_names(names), model.number)])
        discrete = [v for v in variables if v.discrete]
        sizes, d = [v.size for v in discrete], sum(v.dim or 0 for v in variables)
        count, what = math.prod(sizes), f"a table over {len(discrete)} variables"
        needed = 8 * rows * min(count, 10**280) * (1 + d + d * d)
        self.engine.limits.require(needed, what, "Ask for fewer.")
        require_axes(len(discrete))
        (cells, shares), shape = self.shares(discrete, self.weights), [rows] * self.batched + sizes
        table = wrap(tuple(discrete), shares.reshape(shape))
        if not d:
            return self.totals(), table
        x = np.concatenate([self.column(v.name) for v in variables if not v.discrete], -1)
        mean, cov = (m[:, None].repeat(count, 1) for m in _moments(x, self.weights))
        for cell in np.flatnonzero((shares > 0).any(0)) if discrete else ():
            some = np.flatnonzero(shares[:, cell] > 0)
            inside = cells[some] == (count * some + cell)[:, None]
            used = np.flatnonzero(inside.any(0))
            weights = inside[:, used] * self.weights[some[:, None], used] / shares[some, cell, None]
            mean[some, cell], cov[some, cell] = _moments(x[some[:, None], used], weights)
        moments = mean.reshape(*shape, d), cov.reshape(*shape, d, d)
        return self.totals(), Mixture(variables, table, *moments, _no_components)

    def draw(self, n: int, rng: "np.random.Generator") -> tuple[Array, Array] | None:
        """Pick among the samples of one case by weight, with replacement."""
        if self.totals()[0] == -np.inf:
            return None
        model, picks = self.engine.snapshot, rng.choice(self.count, n, p=self.weights[0])
        states, values = np.zeros((len(model.shown), n), STATE), np.empty((model.components, n))
        for name, v in model.number.items():
            if name in model.offsets:
                values[model.offsets[name]] = self.column(name)[0, picks].T
            else:
                states[v] = self.column(name)[0, picks]
        return states, values


def one_row(cases: Cases, row: int, model: Snapshot) -> Cases:
    """Select one of some cases."""
    at = slice(row, row + 1)
    case = Cases.of(cases.states[:, at].copy(), cases.values[:, at].copy(), model)
    return case._replace(
        weighted=cases.weighted, likelihoods=cases.likelihoods and cases.likelihoods.rows(at)
    )


def _moments(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return each row's mean and covariance, by way of its heaviest sample to keep all digits."""
    centre = x[np.arange(len(x)), weights.argmax(1), None]
    shift = weights[:, None] @ (x - centre)
    scaled = (x - centre - shift) * np.sqrt(weights)[..., None]
    return (centre + shift)[:, 0], scaled.mT @ scaled


def _no_components(_: Any) -> NoReturn:
    raise ModelError(
        "moments from samples have no Gaussian components; use .mean, .cov or .collapse(), "
        "or ask the posterior for the marginal that you need"
    )
