"""Scores of a continuous child, which is linear and Gaussian for each state of discrete parents."""

import math

import numpy as np
from scipy.special import gammaln

from factorlab.aliases import Array
from factorlab.learning.structure import moments
from factorlab.learning.structure.dataset import Dataset
from factorlab.learning.structure.table_scores import Criterion

CACHED_CELLS = 1 << 24
SURPLUS = 10  # with this many cases to spare, a perfect fit within a parent state is no accident


class GaussianScores:
    """BGe or a `Criterion`, for jobs as in `counting`.

    A vector scores as its components do, each with the earlier ones as further parents.

    BGe is as corrected by Kuipers, Moffa and Heckerman (2014). Its prior is centred on the data's
    means with the weight `ess`, has two more degrees of freedom than there are columns, and
    expects the data's variances, so that no choice between graphs depends on units.
    """

    def __init__(self, data: Dataset, kind: str | Criterion, ess: float) -> None:
        self._data, self._kind, self._ess = data, kind, ess
        self._names = [name for v in data.variables if not v.discrete for name in v.columns]
        values = np.vstack([cells.T for cells in data.columns if cells.ndim == 2])
        self._values, self._log_scales, self._floors = moments.standardize(values, self._names)
        self._sizes = np.array([*(v.size or 1 for v in data.variables), 1.0])
        dims = np.array([*(v.dim or 0 for v in data.variables), 0])
        own = np.arange(dims.max()) < dims[:, None]
        self._components = np.full(own.shape, len(values))  # (variables + 1, dim), padded
        self._components[own] = np.arange(len(values))
        self._regimes = [data.regime(v) for v in range(len(data.names))]
        self._roots: dict[tuple[bytes, tuple[int, ...]], list[tuple[int, Array]]] = {}
        self._cached = 0
        if isinstance(kind, Criterion) and data.rows > len(values):
            root = moments.centred_root(self._values)
            moments.require_independent(root, data.rows * self._floors, self._names)
            self._roots[b"", ()] = [(data.rows, root)]

    def __call__(self, jobs: Array) -> Array:
        """Return each family's score, or -inf if there are too few cases to fit it."""
        switches = np.where(self._sizes[jobs] > 1, jobs, -1)
        switches[:, 0] = jobs[:, 0]
        starts = [0, *(np.flatnonzero((switches[1:] != switches[:-1]).any(1)) + 1), len(jobs)]
        scores, none = np.zeros(len(jobs)), len(self._names)
        for run in map(slice, starts, starts[1:]):
            child, *discrete = (v for v in switches[run.start].tolist() if v >= 0)
            regressors = self._components[jobs[run, 1:]].reshape(run.stop - run.start, -1)
            for column in self._components[child][self._components[child] < none]:
                target = np.full((len(regressors), 1), column)
                scores[run] += self._component(child, discrete, np.hstack([target, regressors]))
                regressors = np.hstack([regressors, target])
        return scores

    def most_parents(self, child: int) -> float:
        """Bound the parents worth adding. A density has no bound."""
        return math.inf

    def _component(self, child: int, discrete: list[int], jobs: Array) -> Array:
        """Score one column, given jobs over the columns."""
        count, total = (jobs[:, 1:] < len(self._names)).sum(1), np.zeros(len(jobs))
        for n, root in self._groups(child, tuple(sorted(discrete))):
            total -= n * self._log_scales[jobs[0, 0]]
            if not isinstance(self._kind, Criterion):
                total += self._bge(n, count, moments.regress(root, 0 * self._floors, jobs))
                continue
            fits = moments.regress(root, n * self._floors, jobs)
            perfect = (fits.squares <= fits.floor) | (n <= count + 1)
            if (real := perfect & (n > count + 1 + SURPLUS * bool(discrete))).any():
                columns = [self._names[v] for v in jobs[real.argmax()] if v < len(self._names)]
                raise moments.collinear(columns + [self._data.names[v] for v in discrete])
            variances = np.where(perfect, np.inf, fits.squares / n)
            total -= n / 2 * (np.log(2 * math.pi * variances) + 1)
        if not isinstance(self._kind, Criterion):
            return total
        return self._kind(child, total, self._sizes[discrete].prod() * (count + 2))

    def _bge(self, n: int, count: Array, fits: moments.Residuals) -> Array:
        ess, freedom = self._ess, count + 3
        return np.asarray(
            (math.log(ess / (ess + n)) - n * math.log(math.pi) - fits.log_determinant) / 2
            + gammaln((n + freedom) / 2)
            - gammaln(freedom / 2)
            + (freedom + count) / 2 * math.log(ess / (ess + 1))
            - (n + freedom) / 2 * np.log(fits.squares)
        )

    def _groups(self, child: int, discrete: tuple[int, ...]) -> list[tuple[int, Array]]:
        """Return the number of cases and the root for each state of `discrete` that occurs."""
        key = self._regimes[child], discrete
        if (groups := self._roots.get(key)) is None:
            kept = self._data.kept(child)
            cells = self._data.cells(discrete)[kept]
            order = np.argsort(cells, kind="stable")
            parts = np.split(self._values[:, kept][:, order], np.cumsum(np.bincount(cells)), 1)
            groups = [(part.shape[1], self._root(part)) for part in parts if part.size]
            self._cached += sum(root.size for _, root in groups)
            if self._cached > CACHED_CELLS:
                self._roots, self._cached = {}, 0
            self._roots[key] = groups
        return groups

    def _root(self, values: Array) -> Array:
        root = moments.centred_root(values)
        if isinstance(self._kind, Criterion):
            return root
        ess, n = self._ess, values.shape[1]
        prior = math.sqrt(ess / (ess + 1)) * np.eye(len(values))
        shift = math.sqrt(ess * n / (ess + n)) * values.mean(1, keepdims=True)
        return moments.square_root(np.hstack([root, prior, shift]))
