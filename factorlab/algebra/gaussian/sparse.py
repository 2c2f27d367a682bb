"""Split a sparse precision matrix into factors of one row each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError


@collector_paused
def split_precision(
    precision: Any, shift: Any, mean: Any, names: Sequence[str] | None
) -> tuple[list[Factor], list[Variable]]:
    """Return the factors and variables for `MarkovNet.from_precision`.

    A row holds only positive information, so one entry of the matrix cannot be a factor by itself.
    """
    matrix = _symmetric(precision)
    n = matrix.shape[0]
    names = [f"X{i}" for i in range(n)] if names is None else list(names)
    if len(set(names)) != n or len(names) != n:
        raise ModelError(f"a precision of {n} rows needs as many distinct names")
    if shift is not None and mean is not None:
        raise ModelError("give either shift or mean, not both")

    rows, weights = _by_edges(matrix) or _by_elimination(matrix)
    centre, constant = np.zeros(n) if mean is None else _vector(mean, n, "mean"), 0.0
    if shift is not None:
        shift = _vector(shift, n, "shift")
        centre = _factorise(matrix).solve(shift)
        constant = float(shift @ centre) / 2

    variables = [Variable(name, dim=1) for name in names]
    tails = np.column_stack([rows @ centre, np.zeros(len(weights)), weights])
    logs = (LOG_2PI - np.log(weights)) / 2  # a row stands for a density, and these are none
    factors: list[Factor] = [GaussianFactor((), np.array(constant), np.empty((0, 3)))]
    for i, (start, stop) in enumerate(zip(rows.indptr, rows.indptr[1:], strict=False)):
        scope = [variables[v] for v in rows.indices[start:stop]]
        factors.append(
            GaussianFactor(scope, logs[i], np.append(rows.data[start:stop], tails[i])[None])
        )
    return factors, variables


def _symmetric(precision: Any) -> Any:
    try:
        given: Any = precision if scipy.sparse.issparse(precision) else np.array(precision, float)
        matrix: Any = scipy.sparse.csr_array(given).astype(float)
    except (TypeError, ValueError) as error:
        raise ModelError(f"the precision must be a matrix of numbers: {error}") from None
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not np.isfinite(matrix.data).all():
        raise ModelError(
            f"the precision must be square and finite, and has the shape {matrix.shape}"
        )
    if (matrix.diagonal() <= 0).any():
        raise ModelError(
            f"the precision's diagonal must be positive, also in row {matrix.diagonal().argmin()}"
        )
    skew, scales = (matrix - matrix.T).tocoo(), np.sqrt(matrix.diagonal())
    if (np.abs(skew.data) > 1e-7 * scales[skew.row] * scales[skew.col]).any():
        raise ModelError("the precision must be symmetric")
    return ((matrix + matrix.T) / 2).tocsr()


def _vector(values: Any, n: int, what: str) -> Array:
    vector = np.array(values, float)
    if vector.shape != (n,) or not np.isfinite(vector).all():
        raise ModelError(f"{what} must be {n} finite numbers, and has the shape {vector.shape}")
    return vector


def _by_edges(matrix: Any) -> tuple[Any, Array] | None:
    """Write a diagonally dominant matrix as one row for each edge and variable, with no fill."""
    edges, diagonal, n = scipy.sparse.triu(matrix, 1).tocoo(), matrix.diagonal(), matrix.shape[0]
    spare = 2 * diagonal - abs(matrix).sum(1)
    rounding = 1e-14 * diagonal
    if (spare < -rounding).any():
        return None
    alone, count = np.flatnonzero(spare > rounding), edges.nnz
    data = np.concatenate([np.ones(count), np.sign(edges.data), np.ones(len(alone))])
    row = np.concatenate([np.arange(count), np.arange(count + len(alone))])
    rows = scipy.sparse.csr_array(
        (data, (row, np.concatenate([edges.row, edges.col, alone]))), (count + len(alone), n)
    )
    return rows, np.concatenate([np.abs(edges.data), spare[alone]])


def _by_elimination(matrix: Any) -> tuple[Any, Array]:
    """Write a positive definite matrix as the rows of a sparse Cholesky factor."""
    factors = _factorise(matrix)
    pivots = factors.U.diagonal()
    rows = scipy.sparse.diags_array(1 / pivots) @ scipy.sparse.csr_array(factors.U)
    return rows[:, factors.perm_c].tocsr(), pivots


def _factorise(matrix: Any) -> Any:
    problem = ModelError("the precision must be positive definite")
    try:  # without pivoting, LU of a symmetric matrix is its LDL'
        factors = scipy.sparse.linalg.splu(
            matrix.tocsc(), "MMD_AT_PLUS_A", diag_pivot_thresh=0.0, options={"SymmetricMode": True}
        )
    except RuntimeError:
        raise problem from None
    pivots = factors.U.diagonal()[factors.perm_c]
    if (factors.perm_r != factors.perm_c).any() or (pivots <= 1e-13 * matrix.diagonal()).any():
        raise problem
    return factors
