"""Regressions among continuous columns, from a square root of their scatter matrix.

The columns are centred and scaled first, and never multiplied with each other, so neither an
offset nor a residual far below a column's own spread is lost. Jobs are as in `counting`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from factorlab import jit
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, listing

ROUNDING = 1e-12  # the least spread, as a share of a column's own, that is not taken for none


class Standardized(NamedTuple):
    """Columns (columns, rows) of mean 0 and variance 1."""

    values: Array
    log_scales: Array  # (columns,)
    floors: Array  # (columns,) the variance that rounding alone could leave


class Residuals(NamedTuple):
    """For each job, the regression of `child` on `given` and `extra`."""

    squares: Array  # the sum of the squared residuals
    explained: Array  # the signed root of what `extra` took from it; NaN if it was redundant
    log_determinant: Array  # of the regressors' scatter matrix
    floor: Array  # the highest among the job's columns


def standardize(values: Array, names: Sequence[str]) -> Standardized:
    """Centre and scale (columns, rows), none of which may be constant."""
    low, high = values.min(1), values.max(1)
    if constant := [name for name, same in zip(names, low == high, strict=True) if same]:
        raise EvidenceError(f"{listing(constant)} is constant, so it has no density; drop it")
    largest, powers = np.frexp(np.maximum(-low, high))
    values = np.ldexp(values, -powers[:, None])  # exact, and squares cannot overflow
    for _ in range(2):  # the first mean is itself rounded
        values -= values.mean(1, keepdims=True)
    scales = np.sqrt(np.einsum("ij,ij->i", values, values) / values.shape[1])
    values /= scales[:, None]
    floors = np.clip(4 * np.finfo(float).eps * largest / scales, ROUNDING, 1e-3) ** 2
    return Standardized(values, np.log(scales) + math.log(2) * powers, floors)


def square_root(values: Array) -> Array:
    """Return (columns, at most columns), whose rows have the inner products of those given."""
    return np.ascontiguousarray(np.transpose(np.linalg.qr(values.T, mode="r")))


def centred_root(values: Array) -> Array:
    """Return the `square_root` of the scatter of (columns, rows) about its own mean."""
    return square_root(values - values.mean(1, keepdims=True))


def collinear(names: Sequence[str]) -> EvidenceError:
    """Make the error for columns that determine each other."""
    return EvidenceError(
        f"the columns {listing(names)} are collinear: one is a linear function of the rest; drop it"
    )


def require_independent(root: Array, floors: Array, names: Sequence[str]) -> None:
    """Refuse collinear columns, given a triangular root and the least squares to leave of each."""
    for v in np.flatnonzero(root.diagonal() ** 2 <= np.maximum.accumulate(floors)).tolist():
        weights = np.abs(np.linalg.lstsq(root[:v].T, root[v])[0])
        used = np.flatnonzero(weights > 1e-6 * weights.max(initial=0))
        if root[v, v] ** 2 <= floors[[*used, v]].max():
            raise collinear([names[u] for u in (*used, v)])


def regress(root: Array, floors: Array, jobs: Array) -> Residuals:
    """Run `jobs` on a root (columns, width). A sum of squares up to a column's floor is none."""
    out = np.empty((4, len(jobs)))
    _regress.choose("auto", 1e-6 * jobs.size * (10 + root.shape[1]))(root, floors, jobs, out)
    return Residuals(*out)


@jit.plain
def _remove(target: Array, unit: Array) -> float:
    """Take from `target` its part along `unit`, and return that part's length."""
    along = _dot(target, unit)
    for i in range(len(target)):
        target[i] -= along * unit[i]
    return along


@jit.inlined
def _dot(first: Array, second: Array) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@jit.Kernel
def _regress(root: Array, floors: Array, jobs: Array, out: Array) -> None:
    """Do modified Gram-Schmidt, from the first regressor that the previous job lacked."""
    depth, width = jobs.shape[1] - 1, root.shape[1]
    basis, left = np.empty((depth, width)), np.empty((depth + 1, width))
    logs, floor = np.zeros(depth + 1), np.zeros(depth + 1)
    for j in range(len(jobs)):
        child = jobs[j, 0]
        same = j > 0 and child == jobs[j - 1, 0]
        floor[0] = floors[child]
        for i in range(width):
            left[0, i] = root[child, i]
        for level in range(depth):
            at = level + 2 if level + 1 < depth else 1
            same = same and at > 1 and jobs[j, at] == jobs[j - 1, at]
            if same:
                continue
            v, unit, squares = jobs[j, at], basis[level], 0.0
            if v < len(root):
                for i in range(width):
                    unit[i] = root[v, i]
                for earlier in range(level):
                    _remove(unit, basis[earlier])
                squares = _dot(unit, unit)
            useful = v < len(root) and squares > floors[v]
            scale = 1 / math.sqrt(squares) if useful else 0.0
            for i in range(width):
                unit[i] = unit[i] * scale if useful else 0.0
                left[level + 1, i] = left[level, i]
            out[1, j] = _remove(left[level + 1], unit) if useful else np.nan
            logs[level + 1] = logs[level] + (math.log(squares) if useful else 0.0)
            floor[level + 1] = max(floor[level], floors[v] if useful else 0.0)
        out[0, j], out[2, j], out[3, j] = _dot(left[depth], left[depth]), logs[depth], floor[depth]
