"""The CPDs of static ready-made models, whose parameters are unset unless they are given."""

from typing import Any

import numpy as np

from factorlab.cpds.base import CPD
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.softmax import Softmax
from factorlab.zoo.parameters import Parameters, Shape, count


def unset(cpd: CPD, **given: Any) -> CPD:
    """Mark the parameters that are None."""
    return cpd.marked(unset=[name for name, value in given.items() if value is None])


def standard_normal(dim: int) -> CPD:
    """Return ``N(0, I)``, which fitting leaves alone."""
    return Gaussian(np.zeros(dim), np.eye(dim)).marked(fixed=True)


class Parts(Parameters):
    """Makes CPDs for discrete parents of `sizes`, and `inputs` continuous numbers."""

    def gaussian(
        self,
        sizes: Shape,
        dim: int,
        inputs: int = 0,
        mean: Any = None,
        cov: Any = None,
        weights: Any = None,
        covariance: str = "full",
        tied: bool = False,
    ) -> CPD:
        """Return a Gaussian. All parent states may share one given `cov`."""
        shape = (*sizes, count(dim, "dim"))
        centres = self.matrix(mean, "mean", shape)
        slopes = self.matrix(weights, "weights", (*shape, inputs))
        noise = self.matrix(np.eye(dim) if cov is None else cov, "cov", (*shape, dim), len(sizes))
        cpd = Gaussian(centres, noise, slopes, covariance, tied)
        return unset(cpd, mean=mean, cov=cov, weights=weights if inputs else ())

    def softmax(
        self, sizes: Shape, states: int, inputs: int, weights: Any = None, bias: Any = None
    ) -> CPD:
        """Return a softmax."""
        slopes = self.matrix(weights, "weights", (*sizes, states, inputs))
        cpd = Softmax(slopes, self.matrix(bias, "bias", (*sizes, states)))
        return unset(cpd, weights=weights, bias=bias)
