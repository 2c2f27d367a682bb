"""Newton's method for a generalised linear model in each state of the discrete parents."""

import itertools
from typing import Any

import numpy as np

from factorlab.aliases import Array
from factorlab.cpds.design import Parts
from factorlab.cpds.losses import Family, Loss

MOST_STEPS = 200
SETTLED = 1e-12  # the gain that a step promises, where the curvature starts at one
UNBOUNDED = 1e-7  # with less curvature along the last step, the top is at infinity
DAMPING = 1e-15
PRODUCTS = 10  # about as many with the Hessian as conjugate gradients take for a step
STRIP = 2048  # cases
CALL = 3e4  # the Python around one pass, in multiply-adds


class Part:
    """Rows of one parent state. A point (k, r) predicts ``offset + contrasts point design``."""

    def __init__(
        self, family: Family, offset: Any, contrasts: Array, design: Array, *data: Any
    ) -> None:
        self._family, self._offset, self._contrasts = family, offset, contrasts
        self._design, self._data = design, data
        self._last: tuple[Array, Loss] | None = None

    def loss(self, point: Array) -> Loss:
        """Return the loss at a point, which is NaN or -inf if that is far out."""
        if self._last is None or not np.array_equal(point, self._last[0]):
            with np.errstate(all="ignore"):
                eta = self._contrasts @ point @ self._design
                eta += self._offset
                self._last = point.copy(), self._family(eta, *self._data)
        return self._last[1]

    def gradient(self, point: Array) -> Array:
        """Return the gradient (k, r)."""
        return np.asarray(self._contrasts.T @ (self.loss(point).gradient @ self._design.T))

    def bend(self, point: Array, step: Array) -> Array:
        """Return minus the Hessian times a step (k, r)."""
        _, _, curvature, shares = self.loss(point)
        change = self._contrasts @ step @ self._design
        if shares is not None:
            change -= np.einsum("kn,kn->n", shares, change)
        change *= curvature
        return np.asarray(self._contrasts.T @ (change @ self._design.T))

    def hessian(self, point: Array) -> Array:
        """Return minus the Hessian (k, r, k, r)."""
        (_, _, curvature, shares), contrasts = self.loss(point), self._contrasts
        terms: Any = [(contrasts[0], curvature[0])]
        if shares is not None:  # a sum over pairs of states, in which nothing cancels
            pairs = itertools.combinations(range(len(contrasts)), 2)
            terms = ((contrasts[a] - contrasts[b], curvature[a] * shares[b]) for a, b in pairs)
        total = np.zeros(point.shape * 2)
        for contrast, weights in terms:
            total += np.einsum("a,b,ij->aibj", contrast, contrast, _gram(self._design, weights))
        return total


def _gram(design: Array, weights: Array) -> Array:
    """Return ``design diag(weights) design'``, by strips that stay in the cache."""
    total, roots = np.zeros((len(design),) * 2), np.sqrt(weights)
    for start in range(0, len(roots), STRIP):
        strip = design[:, start : start + STRIP] * roots[start : start + STRIP]
        total += strip @ strip.T  # NumPy sees the symmetry, and does half the work
    return total


class Problem:
    """The sum of the parts' losses and a quadratic, for each of S states, each over its `scale`.

    The quadratic is ``-ridge / 2 |origin + point directions|^2``, with shapes (1 + X,),
    (S, k, 1 + X) and (S, r, 1 + X).
    """

    def __init__(
        self,
        parts: Parts[Part],
        scale: Array,
        ridge: Array,
        origin: Array,
        directions: Array,
        rows: int,
    ) -> None:
        self._parts, self.scale, self._rows = parts, scale[:, None, None], rows
        self._origin, self._directions = origin * np.sqrt(ridge), directions * np.sqrt(ridge)
        self._ridge = self._directions @ self._directions.mT
        self.shape = (*origin.shape[:2], directions.shape[1])

    def losses(self, points: Array) -> Array:
        """Return each state's loss (S,), without the quadratic and the scale."""
        return self._parts.total(lambda s, part: part.loss(points[s]).value, ())

    def values(self, points: Array) -> Array:
        """Return each state's value (S,)."""
        penalty = ((self._origin + points @ self._directions) ** 2).sum((1, 2)) / 2
        return np.asarray((self.losses(points) - penalty) / self.scale[:, 0, 0])

    def gradient(self, points: Array) -> Array:
        """Return the gradient (S, k, r)."""
        sums = self._parts.total(lambda s, part: part.gradient(points[s]), self.shape[1:])
        pull = (self._origin + points @ self._directions) @ self._directions.mT
        return np.asarray((sums - pull) / self.scale)

    def solve(self, steps: int = MOST_STEPS) -> tuple[Array, Array, bool]:
        """Return the best points, the states whose top is at infinity, and whether all settled."""
        points, (states, *_) = np.zeros(self.shape), self.shape
        values, active, unbounded = (
            self.values(points),
            np.ones(states, bool),
            np.zeros(states, bool),
        )
        for _ in range(steps):
            gradient = self.gradient(points) * active[:, None, None]
            step = self._step(points, gradient)
            gain, length = (gradient * step).sum((1, 2)), np.linalg.norm(step, axis=(1, 2))
            flat, last = gain < UNBOUNDED * length**2, active & (gain <= SETTLED)
            points[last & ~flat] += step[last & ~flat]  # too small a gain for the values to show
            reach = np.maximum(10.0, np.linalg.norm(points, axis=(1, 2)))
            share = waiting = active & ~last
            share = share * np.minimum(1.0, reach / np.maximum(length, 1.0))
            while waiting.any():
                trial = points + (share * waiting)[:, None, None] * step
                better = waiting & ((found := self.values(trial)) > values + 1e-4 * share * gain)
                points[better], values[better] = trial[better], found[better]
                share = share / 2
                last |= waiting & ~better & ~(share * gain > SETTLED / 100)  # lost in rounding
                waiting = waiting & ~better & ~last
            unbounded |= last & flat
            if not (active := active & ~last).any():
                break
        return points, unbounded, not active.any()

    def _step(self, points: Array, gradient: Array) -> Array:
        from scipy.sparse.linalg import LinearOperator, cg

        (states, k, r), ridge = self.shape, self._ridge
        cells, pairs = self._rows * r / states, k * (k + 1) / 2
        whole = pairs * (CALL + cells * (1 + r / 4)) + 2 * (k * r) ** 3
        if whole < PRODUCTS * (2 * CALL + cells * (1 + k) / 2):
            sums = self._parts.total(lambda s, part: part.hessian(points[s]), (k, r, k, r))
            sums += np.einsum("ab,sij->saibj", np.eye(k), ridge)
            values, axes = np.linalg.eigh(sums.reshape(states, k * r, k * r) / self.scale)
            along = axes.mT @ gradient.reshape(states, k * r, 1)
            steps = axes @ (along / np.maximum(values, DAMPING)[..., None])
            return np.asarray(steps.reshape(self.shape))

        norms = np.linalg.norm(gradient, axis=(1, 2), keepdims=True)

        def bend(flat: Array) -> Array:
            step = flat.reshape(self.shape)
            sums = self._parts.total(
                lambda s, p: p.bend(points[s], step[s]) if norms[s] else 0, (k, r)
            )
            return np.ravel((sums + step @ ridge) / self.scale + DAMPING * step)

        operator = LinearOperator((gradient.size,) * 2, bend, dtype=float)
        units = gradient / np.where(norms > 0, norms, 1.0)  # so that no state is neglected
        found, _ = cg(operator, units.ravel(), rtol=0.1 / states**0.5, maxiter=250)
        return np.asarray(found.reshape(self.shape) * norms)
