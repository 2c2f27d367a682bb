"""Choose the form in which a stage of a scan runs; `kernel` describes them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from factorlab.algebra.lanes import LANES
from factorlab.algebra.scan.arithmetic import PANEL
from factorlab.algebra.scan.kernel import BANDED, DENSE, ELEMENTWISE, SPARSE
from factorlab.aliases import Array


class Stage(NamedTuple):
    """A contraction of a and b. Every kind has its terms listed, for tracebacks."""

    kind: int
    size: int  # cells of a
    ends: Array  # (cells + 1,): each cell's part of the terms
    terms: Array  # pairs: a cell of a, and one of b
    band: Array = np.empty(
        0, np.int64
    )  # a count, and pairs (offset in a, whether it is a diagonal)
    matrix: Array = np.empty(0)
    sources: Array = np.empty(0, np.int64)  # the cell of b that each of `matrix` holds, or else 0


def arrange(cells: Sequence[Array], tables: Sequence[Array | None], maximise: bool) -> Stage:
    """Make a stage from the cells (results, terms) of each operand, and the values of a constant.

    Terms that a constant makes zero are left out.
    """
    (n, height), weights = cells[0].shape, tables[1]
    present = np.ones((n, height), bool)
    for table in tables:
        present &= True if table is None else table[0 if maximise else 1] > -np.inf
    ends = np.concatenate([[0], 2 * present.sum(1).cumsum()])
    stage = Stage(SPARSE, int(cells[0].max()) + 1, ends, np.stack(cells, -1)[present].ravel())
    if height == 1 and all((places[:, 0] == np.arange(n)).all() for places in cells):
        return stage._replace(kind=ELEMENTWISE)
    if weights is None or n == 1:
        return stage

    is_vector = (cells[0] == np.arange(height)).all()
    results = np.nonzero(present)[0]
    diagonals, term = np.unique(cells[0][present] - results, return_inverse=True)
    band = np.column_stack([diagonals, np.ones_like(diagonals)])
    if is_vector and n <= LANES and height <= LANES:  # a lone cell is quicker to read
        band, term = np.column_stack([np.arange(height), np.zeros(height, int)]), cells[0][present]
    vectors = -(-n // LANES)
    distinct = len(np.unique(term * n + results)) == len(term)
    if distinct and len(band) <= LANES and len(band) * vectors <= len(term):
        matrix = np.full((vectors, len(band), 2, LANES), -np.inf)
        matrix[:, :, 0] = -np.inf if maximise else 0.0
        matrix[results // LANES, term, :, results % LANES] = weights[:, present].T
        sources = np.zeros(matrix.shape, np.int64)
        sources[results // LANES, term, 0, results % LANES] = cells[1][present]
        stage = stage._replace(kind=BANDED, band=np.append(len(band), band))
        return stage._replace(matrix=matrix.ravel(), sources=sources.ravel())
    if not is_vector or present.mean() < 0.1:
        return stage
    top = 0.0 if maximise else weights[1].max()
    with np.errstate(under="ignore"):
        plain = weights[0] if maximise else weights[0] * np.exp2(weights[1] - top)
    return stage._replace(kind=DENSE, matrix=_panels(top, plain), sources=_panels(0, cells[1]))


def _panels(head: float, matrix: Array) -> Array:
    panels = [matrix[j : j + PANEL].T for j in range(0, len(matrix), PANEL)]
    return np.concatenate([np.full(LANES, head), *panels], None)
