"""The linear-Gaussian nodes of a slice, as equations between the rows of a swarm."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian import PRECISION, TAIL, B
from factorlab.algebra.gaussian.factor import GaussianFactor, product
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.inference.tracking.roots import Swarm, make_swarm
from factorlab.models.dbn import previous

INTERPRETED_TIME = 1e-4  # seconds for each equation and column, without Numba


class Layout:
    """The rows of a swarm: scratch, the carried variables before and now, and then the others.

    Parameters
    ----------
    carried, uncertain, certain : sequence of Variable
        Continuous variables. The last have no spread.
    spare : bool
        Whether as many rows as are carried are left free, as the last ones with spread.

    Attributes
    ----------
    n, height, size : int
        The numbers that are carried, the rows with spread, and all rows.
    rows : dict of str to slice
    """

    def __init__(
        self,
        carried: Sequence[Variable],
        uncertain: Sequence[Variable],
        certain: Sequence[Variable],
        spare: bool = False,
    ) -> None:
        self.rows, self.size = dict[str, slice](), 1
        self.n = sum(v.dim or 0 for v in carried)
        self._place([*map(previous, carried), *carried, *uncertain])
        self.height = self.size = self.size + spare * self.n
        self._place(certain)

    def _place(self, variables: Sequence[Variable]) -> None:
        for v in variables:
            self.rows[v.name] = slice(self.size, self.size + (v.dim or 0))
            self.size += v.dim or 0

    def rows_of(self, variables: Sequence[Variable]) -> Array:
        """List the rows of the continuous ones among `variables`."""
        spans = [self.rows[v.name] for v in variables if not v.discrete]
        return np.array([i for span in spans for i in range(span.start, span.stop)], np.int64)

    def swarm(self, members: int, columns: int) -> Swarm:
        """Make room for Gaussians with `columns` noises besides the carried ones."""
        return make_swarm(members, self.size, self.height, self.n + columns)

    def bytes(self, columns: int) -> int:
        """Return about the size of one member of such a swarm."""
        return 8 * (2 * self.size + (self.n + columns) * (self.height + 8))


def as_conditional(child: Variable, factors: Sequence[Factor] | None) -> GaussianFactor | None:
    """Return a node's factors as one in which row i gives component i of the child, if they do."""
    gaussians = [factor for factor in factors or () if isinstance(factor, GaussianFactor)]
    if child.discrete or not gaussians or len(gaussians) < len(factors or ()):
        return None
    factor, d = gaussians[0], child.dim or 0
    if len(gaussians) > 1 or factor.variables[-1] != child:
        factor = product(gaussians)
        factor = factor.transpose([v for v in factor.variables if v != child], child)
    rows, filled = factor.rows, factor.rows[..., PRECISION] != 0
    if (filled.sum(-1) != d).any() or factor.log_weights.any():
        return None
    rows = rows[filled].reshape(*rows.shape[:-2], d, -1)
    if (np.triu(rows[..., B - d : B]) != np.eye(d)).any():
        return None
    return GaussianFactor(factor.variables, factor.log_weights, rows)


class Equations:
    """Factors from `as_conditional`, parents first, as `roots.generate` takes them.

    Attributes
    ----------
    arrays : tuple of arrays
        The code, the sources and the pool.
    """

    def __init__(self, layout: Layout, factors: Sequence[GaussianFactor]) -> None:
        self._factors, code, sources, start = factors, [], list[int](), 0
        for node, factor in enumerate(factors):
            rows, d = layout.rows_of(factor.continuous).tolist(), factor.rows.shape[-2]
            n = len(rows)
            for i in range(d):
                place = start + i * (n + TAIL)
                code.append((node, rows[n - d + i], place, len(sources), n - d + i, n))
            sources += rows
            start += factor.rows.size
        self.arrays = (
            np.array(code, np.int64).reshape(-1, 6),
            np.array(sources, np.int64),
            np.concatenate([[], *(factor.rows for factor in factors)], axis=None),
        )

    def picks(self, states: Mapping[str, Array], n: int, batched: bool = True) -> Array:
        """Return how far `states`, each (n,), move each factor's rows in the pool: (n, factors).

        If `batched`, the n cases are also those of the factors that have a batch axis.
        """
        picks = np.zeros((n, len(self._factors)), np.int64)
        for column, factor in zip(picks.T, self._factors, strict=True):
            stride = math.prod(factor.rows.shape[-2:])
            for v in reversed(factor.discrete):
                if v.name in states:
                    column += np.int64(stride) * states[v.name]  # noqa: PLW2901
                stride *= v.size
            if batched and factor.batch_shape:
                column += stride * np.arange(n)  # noqa: PLW2901
        return picks

    def __len__(self) -> int:
        return len(self.arrays[0])
