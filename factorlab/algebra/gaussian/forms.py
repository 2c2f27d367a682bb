"""Turn covariances and precision matrices into rows. Every array may have leading axes."""

import contextlib

import numpy as np

from factorlab.algebra.gaussian import EXACT, PRECISION, B
from factorlab.aliases import Array
from factorlab.errors import ModelError

EPSILON = float(np.finfo(float).eps)
WIDEST_RANGE = 1e200  # of a variance or a precision, each way from one


def decorrelate(matrix: Array, what: str, scales: Array | None = None) -> tuple[Array, Array]:
    """Find a unit lower triangular T and a diagonal d with ``T matrix T' = diag(d)``.

    An entry of d that is only rounding, beside the entries that it came from, is zero. So the
    rank does not depend on any variable's unit. `scales` are the roots of those entries, if
    `matrix` is itself a difference.

    Raises
    ------
    ModelError
        If `matrix` is not symmetric and positive semidefinite.
    """
    n = matrix.shape[-1]
    diagonal = np.diagonal(matrix, axis1=-2, axis2=-1)
    if not np.isfinite(matrix).all() or (diagonal < 0).any():
        raise ModelError(f"{what} must be finite, and not negative on its diagonal")
    if ((diagonal > WIDEST_RANGE) | ((diagonal > 0) & (diagonal < 1 / WIDEST_RANGE))).any():
        raise ModelError(
            f"{what} must be zero or from 1e-200 to 1e200 on its diagonal; change units"
        )
    if n == 1:
        return np.ones_like(matrix), diagonal
    scales = np.sqrt(diagonal) if scales is None else scales
    if (np.abs(matrix - matrix.mT) > 1e-7 * scales[..., None] * scales[..., None, :]).any():
        raise ModelError(f"{what} must be symmetric")
    rest, transform = (matrix + matrix.mT) / 2, np.broadcast_to(np.eye(n), matrix.shape).copy()
    with contextlib.suppress(np.linalg.LinAlgError):  # LAPACK will do if no pivot is in doubt
        lower = np.linalg.cholesky(rest)
        roots = np.diagonal(lower, axis1=-2, axis2=-1)
        if (roots > 1e-3 * scales).all():
            found = unit_inverse(lower / roots[..., None, :])
            if (roots > 1e-3 * (np.abs(found) @ scales[..., None])[..., 0]).all():
                return found, roots**2
    pivots = np.zeros(diagonal.shape)
    for k in range(n):
        reach = (np.abs(transform[..., k:, :]) @ scales[..., None])[..., 0]
        pivot, column = rest[..., k, k], rest[..., k + 1 :, k]
        flat = pivot <= 4 * n * EPSILON * reach[..., 0] ** 2
        leaning = (np.abs(column) > 1e-6 * reach[..., :1] * reach[..., 1:]).any(-1)
        if (flat & (leaning | (pivot < -1e-9 * reach[..., 0] ** 2))).any():
            raise ModelError(f"{what} must be positive semidefinite")
        pivots[..., k] = np.where(flat, 0.0, pivot)
        ratios = column / np.where(flat, np.inf, pivot)[..., None]
        change = ratios[..., None] * transform[..., None, k, :]
        transform[..., k + 1 :, :] = difference(transform[..., k + 1 :, :], change)
        before = rest[..., k + 1 :, k + 1 :]
        rest[..., k + 1 :, k + 1 :] = difference(before, ratios[..., None] * column[..., None, :])
    # In an exact relation, a coefficient that is only rounding would pass for a constraint.
    terms = np.abs(transform) * scales[..., None, :]
    rounding = (pivots == 0)[..., None] & (terms < 1e-12 * terms.sum(-1, keepdims=True))
    return np.where(np.tril(rounding, -1), 0.0, transform), pivots


def difference(a: Array, b: Array) -> Array:
    """Subtract, and give zero where only rounding is left."""
    rest = a - b
    return np.where(np.abs(rest) <= 4 * EPSILON * np.abs(a), 0.0, rest)


def conditional_rows(mean: Array, cov: Array, weights: Array, what: str) -> Array:
    """Return rows over (x, y) that say ``y = mean + weights x + noise``, with noise of `cov`."""
    transform, variances = decorrelate(cov, what)
    slopes = transform @ weights
    if (exact := variances == 0).any():  # a slope that cancels must not pass for a constraint
        noise = np.abs(slopes) <= 1e-12 * (np.abs(transform) @ np.abs(weights))
        slopes = np.where(noise & exact[..., None], 0.0, slopes)
    precisions = np.where(exact, EXACT, 1 / np.where(exact, 1.0, variances))
    centre = mean[..., None]
    return join(
        -slopes,
        transform,
        transform @ centre,
        np.abs(transform) @ np.abs(centre),
        precisions[..., None],
    )


def information_rows(
    precision: Array, shift: Array, scales: Array | None = None, terms: Array | None = None
) -> tuple[Array, Array]:
    """Return log weights and rows for ``exp(shift' x - x' precision x / 2)``.

    If the two are differences, `scales` and `terms` say how large their terms were.
    """
    transform, pivots = decorrelate(precision, "the precision", scales)
    terms = np.abs(shift) if terms is None else terms
    pulls, reach = (
        (transform @ shift[..., None])[..., 0],
        (np.abs(transform) @ terms[..., None])[..., 0],
    )
    if ((pivots == 0) & (np.abs(pulls) > 1e-9 * reach)).any():
        raise ModelError("the shift grows without bound along a direction of zero precision")
    safe = np.where(pivots > 0, pivots, 1.0)
    logs = np.where(pivots > 0, pulls**2 / safe + np.log(2 * np.pi / safe), 0.0)
    sides = (pulls / safe)[..., None]
    return logs.sum(-1) / 2, join(
        unit_inverse(transform).mT, sides, np.abs(sides), pivots[..., None]
    )


def unit_inverse(lower: Array) -> Array:
    """Invert unit lower triangular matrices by substitution, which no change of unit disturbs."""
    inverse = np.broadcast_to(np.eye(lower.shape[-1]), lower.shape).copy()
    for k in range(1, lower.shape[-1]):
        inverse[..., k, :] -= (lower[..., k, None, :k] @ inverse[..., :k, :])[..., 0, :]
    return inverse


def join(*parts: Array) -> Array:
    """Put columns side by side, broadcasting all other axes."""
    shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
    return np.concatenate([np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], -1)


def quotient_rows(dividend: Array, divisor: Array) -> tuple[Array, Array]:
    """Return log weights and rows for the quotient of two blocks over the same variables.

    The divisor has no exact rows. Those of the dividend pass through.
    """
    (precision, shift, constant), (less, less_shift, less_constant) = map(
        _information, (dividend, divisor)
    )
    scales = np.sqrt(np.diagonal(precision, axis1=-2, axis2=-1))
    # Rounding in the difference is that of its terms, which may be far larger than it is.
    rounding = 1e-12 * scales[..., None] * scales[..., None, :]
    rest = np.where(np.abs(precision - less) <= rounding, 0.0, precision - less)
    logs, rows = information_rows(
        rest, shift - less_shift, scales, np.abs(shift) + np.abs(less_shift)
    )
    exact = np.where(dividend[..., PRECISION, None] < 0, dividend, 0.0)
    return logs + constant - less_constant, join(rows.mT, exact.mT).mT.copy()


def _information(rows: Array) -> tuple[Array, Array, Array]:
    """Return the precision, the shift and the log constant of the noisy rows."""
    a, b, w = rows[..., :B], rows[..., B], np.maximum(rows[..., PRECISION], 0.0)
    weighted = (a * w[..., None]).mT
    terms = np.log(np.where(w > 0, w / (2 * np.pi), 1.0)) - w * b**2
    return weighted @ a, (weighted @ b[..., None])[..., 0], terms.sum(-1) / 2
