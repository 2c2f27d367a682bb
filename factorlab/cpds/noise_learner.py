"""Learning the noise of a gate or a function, as the CPD of its errors."""

from typing import Any, TypeVar

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD
from factorlab.cpds.design import moments_of
from factorlab.cpds.deterministic import Deterministic
from factorlab.cpds.gates import Gate
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.learner import Block, Reads, Rows
from factorlab.cpds.tabular import Tabular
from factorlab.cpds.view import ViewLearner

Noisy = TypeVar("Noisy", Gate, Deterministic)


class NoiseLearner(ViewLearner[Noisy]):
    """Fits a table of right and wrong, or a Gaussian of the residuals."""

    def view(self, cpd: Noisy) -> CPD:
        """Return the distribution of the errors."""
        if (d := self.child.dim) is None:
            return Tabular([1 - cpd.noise, cpd.noise])
        return Gaussian(np.zeros(d), cpd.noise * np.eye(d), covariance="spherical")

    def family(self, cpd: Noisy) -> tuple[Variable, tuple[Variable, ...], frozenset[str]]:
        """Return the error as a child without parents."""
        if self.child.discrete:
            return Variable(self.child.name, 2), (), frozenset(["table"])
        return self.child, (), frozenset(["cov"])

    def rebuild(self, cpd: Noisy, view: Any) -> Noisy:
        """Return the CPD with the noise of `view`."""
        return cpd.with_noise(float(view.table[1] if self.child.discrete else view.cov[0, 0]))


class GateLearner(NoiseLearner[Gate]):
    """Fits a `Gate`, whose last factor holds its noise."""

    reads = Reads.COUNTS

    def condense(self, cpd: Gate, statistics: tuple[Array, ...]) -> tuple[Array]:
        """Count the right and the wrong results."""
        wrong = (cpd.with_noise(0.0).factors(self.child, self.parents) or [])[-1].values == 0
        return (np.bincount(wrong.ravel(), statistics[-1].ravel(), 2),)


class FunctionLearner(NoiseLearner[Deterministic]):
    """Fits a `Deterministic`."""

    reads = Reads.ROWS

    def condense(self, cpd: Deterministic, statistics: Rows) -> Any:
        """Count the right and the wrong results, or return the moments of the residuals."""

        def read(block: Block) -> Any:
            results = cpd.results(block.parents, len(block.weights))
            if self.child.discrete:
                return (np.bincount(block.value != results, block.weights, 2).astype(float),)
            return moments_of(block.value - results, block)[0]

        return statistics.total(read)

    def log_likelihood(self, cpd: Deterministic, statistics: Rows) -> float:
        """Return the expected log-likelihood, in which a wrong state is one of several."""
        value = super().log_likelihood(cpd, statistics)
        if self.child.size > 2:
            value -= self.condense(cpd, statistics)[0][1] * np.log(self.child.size - 1)
        return value
