"""Scores of a discrete child of discrete parents."""

import math

import numpy as np

from factorlab.aliases import Array
from factorlab.learning.structure import counting
from factorlab.learning.structure.dataset import Dataset


class Criterion:
    """A log-likelihood less a price for each parameter, on data that has each case `copies` times.

    Parameters
    ----------
    name : {"bic", "aic", "loglik"}
    """

    def __init__(self, name: str, data: Dataset, copies: int = 1) -> None:
        cases = np.array([data.cases(v) for v in range(len(data.names))]) / copies
        self.copies = copies
        self.prices = np.log(np.maximum(cases, 1)) / 2 if name == "bic" else (cases > 0) * 1.0
        self.prices *= name != "loglik"

    def __call__(
        self, children: Array | int, log_likelihoods: Array | float, parameters: Array | float
    ) -> Array:
        """Score families."""
        return np.asarray(log_likelihoods / self.copies - self.prices[children] * parameters)


class TableScores:
    """BDeu, K2 or a `Criterion`, for jobs as in `counting`."""

    def __init__(self, data: Dataset, kind: str | Criterion, ess: float) -> None:
        self._counter, self._kind, self._ess = counting.Counter(data), kind, ess
        self._sizes, self._rows = np.array([*(v.size or 1 for v in data.variables), 1.0]), data.rows

    def __call__(self, jobs: Array) -> Array:
        """Return each family's score."""
        if not isinstance(self._kind, Criterion):
            statistic = counting.BDEU if self._kind == "bdeu" else counting.K2
            return np.asarray(self._counter.measure(jobs, statistic, self._ess)[0])
        sizes = self._sizes[jobs]
        parameters = (sizes[:, 0] - 1) * sizes[:, 1:].prod(1)
        return self._kind(
            jobs[:, 0], self._counter.measure(jobs, counting.LIKELIHOOD)[0], parameters
        )

    def most_parents(self, child: int) -> float:
        """Bound the parents worth adding: more cost more than a perfect prediction would gain."""
        if not isinstance(self._kind, Criterion) or not self._kind.prices[child]:
            return math.inf
        states = self._sizes[child]
        combinations = np.cumprod(np.sort(self._sizes[self._sizes > 1])[:64])
        costs = self._kind.prices[child] * (states - 1) * (combinations - 1)
        return int((costs < self._rows * math.log(states)).sum())
