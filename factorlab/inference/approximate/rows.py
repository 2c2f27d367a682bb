"""Many Gaussian factors as one sparse matrix, to evaluate them all at once."""

from collections.abc import Mapping, Sequence

import numpy as np

from factorlab.algebra.gaussian import PRECISION, TAIL, B
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.inference.approximate.graph import bounds, ranges


class Rows:
    """The rows ``a x = b + noise`` of each cell of some factors, scaled to noise of variance 1.

    Exact rows become blank. A batch axis must have length one.

    Attributes
    ----------
    matrix : (rows, components) CSR array
        Each row keeps an entry for every component of its factor, in the factor's order.
    sides : (rows,) array
    firsts : (factors + 1,) int array
        Each factor's rows.
    """

    @collector_paused
    def __init__(
        self, factors: Sequence[GaussianFactor], offsets: Mapping[str, slice], components: int
    ) -> None:
        from scipy import sparse

        shapes = [(f.log_weights.size, *f.rows.shape[-2:]) for f in factors]
        cells, heights, widths = np.array(shapes, np.int64).reshape(-1, 3).T
        places = [offsets[v.name] for f in factors for v in f.continuous]
        columns = ranges(
            *np.array([(p.start, p.stop - p.start) for p in places], np.int64).reshape(-1, 2).T
        )
        counts = cells * heights
        self.firsts, lengths = bounds(counts), (widths - TAIL).repeat(counts)
        flat = np.concatenate([[], *(f.rows for f in factors)], None)
        stops = (lengths + TAIL).cumsum()
        precisions = np.maximum(flat[stops + PRECISION], 0.0)
        roots = np.sqrt(precisions)
        data = flat[ranges(stops - lengths - TAIL, lengths)] * roots.repeat(lengths)
        indices = columns[ranges(bounds(widths - TAIL)[:-1].repeat(counts), lengths)]
        self.matrix = sparse.csr_array((data, indices, bounds(lengths)), (len(roots), components))
        self.sides = flat[stops + B] * roots
        pointers = bounds(heights.repeat(cells))
        parts = np.ones(len(roots)), np.arange(len(roots)), pointers
        self._sums = sparse.csr_array(parts, (cells.sum(), len(roots)))
        noisy = precisions > 0
        scales = np.log(np.where(noisy, roots, 1.0)) - noisy * LOG_2PI / 2
        self._logs = np.concatenate([[], *(f.log_weights for f in factors)], None)
        self._logs += self._sums @ scales

    def logs(self, values: Array) -> Array:
        """Return the log of each cell (cells, cases) at some values (components, cases)."""
        residuals = self.matrix @ values - self.sides[:, None]
        return np.asarray(self._logs[:, None] - self._sums @ residuals**2 / 2)
