"""Maximise smooth objectives, in coordinates where the units of the inputs do not matter."""

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from factorlab.algebra.gaussian.scatter import Moments
from factorlab.aliases import Array
from factorlab.progress import progress

Objective = Callable[[Array], tuple[float, Array]]  # a point's value and gradient

ROUNDING = 1e-14  # an input that varies by this share of its size is constant
FLAT = 1e-10  # and inputs that are collinear to within this are so exactly
WINDOW = 5  # one step of L-BFGS may gain little far from the top, and this many rarely do
MEMORY = 20
MANY = 40  # inputs


class Frame:
    """Directions in which to move the coefficients of ``(1, x)``, each of curvature one.

    Parameters
    ----------
    moments : Moments
        Of x, for each of S states. Their weights are the curvature in the prediction.
    ridge : array that broadcasts to (S, 1 + X)
        What a penalty adds to the curvature in each coefficient.
    bias, slopes : bool
        Which coefficients may move.

    Attributes
    ----------
    directions : (S, 1 + X, 1 + X) array
        One in each row. In place of one that is fixed or changes nothing, the row is zero.
    """

    def __init__(
        self, moments: Moments, ridge: Any, bias: bool = True, slopes: bool = True
    ) -> None:
        (states, x), heavy = moments.mean.shape, np.sqrt(moments.weight)[:, None]
        self._centre = moments.mean * bias
        uncentre, rows = np.tile(np.eye(1 + x), (states, 1, 1)), np.zeros((states, 1 + x, 1 + x))
        uncentre[:, 1:, 0] = -self._centre
        varies = np.abs(moments.root).max(1, initial=0) > ROUNDING * heavy * np.abs(moments.mean)
        rows[:, :1, 0], rows[:, 0, 1:] = heavy, heavy * (moments.mean - self._centre)
        rows[:, 1:, 1:] = moments.root * varies[:, None]
        penalty = np.sqrt(np.broadcast_to(ridge, (states, 1 + x)))[..., None] * uncentre.mT
        free = np.array([bias, *[slopes] * x])
        rows = np.concatenate([rows, penalty], 1) * free
        sizes = np.abs(rows).max(1, keepdims=True)
        sizes[sizes == 0] = np.inf
        self._mix = _whitener(rows / sizes) / sizes
        self.directions: Array = self._mix @ uncentre

    def design(self, state: int, x: Array) -> Array:
        """Return what each direction adds to each prediction (1 + X, n), for x (n, X)."""
        mix = self._mix[state]
        design: Array = mix[:, 1:] @ (x - self._centre[state]).T  # a large offset cancels here
        design += mix[:, :1]
        return design


def _whitener(rows: Array) -> Array:
    """Return the matrices m for which ``rows m'`` has orthonormal columns, or zeros if flat."""
    if rows.shape[2] > MANY:  # a Cholesky factor is then far quicker, where it is accurate
        from scipy.linalg import solve_triangular

        with contextlib.suppress(np.linalg.LinAlgError):
            roots, unit = np.linalg.cholesky(rows.mT @ rows), np.eye(rows.shape[2])
            inverses = np.array([solve_triangular(root, unit, lower=True) for root in roots])
            if np.abs(inverses).max() < FLAT**-0.5:
                return inverses
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    lengths[lengths <= FLAT * lengths[:, :1]] = np.inf
    return np.asarray(axes / lengths[..., None])


def climb(
    objective: Objective,
    start: Array,
    max_iter: int,
    tol: float,
    report: Callable[[], None] = lambda: None,
) -> tuple[Array, bool]:
    """Maximise by L-BFGS; return a point no worse than `start`, and whether it converged.

    That is when `WINDOW` steps together gain at most `tol` of the value, or no step can gain.
    `report` is called after each step, whose point is the last that `objective` has seen.
    """
    from scipy.optimize import minimize

    best, values, ticks = start, list[float](), progress(range(max_iter), "L-BFGS", max_iter)

    def descend(point: Array) -> tuple[float, Array]:
        value, gradient = objective(point)
        if not values:
            values.append(value)
        return -value, -gradient

    def settled() -> bool:
        return len(values) > WINDOW and values[-1] - values[-1 - WINDOW] <= tol * abs(values[-1])

    def step(intermediate_result: Any) -> None:
        nonlocal best
        best = intermediate_result.x.copy()
        values.append(-intermediate_result.fun)
        next(ticks)
        report()
        if settled():
            raise StopIteration

    if not len(start) or not max_iter:
        return start, not len(start)
    options: Any = {"maxiter": max_iter, "maxfun": 10**9, "maxcor": MEMORY, "ftol": 0, "gtol": 0}
    minimize(descend, start, jac=True, method="L-BFGS-B", callback=step, options=options)
    return best, len(values) <= max_iter or settled()
