"""A flat prior."""

from collections.abc import Sequence

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian import TAIL
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD, States
from factorlab.errors import ModelError


class Flat(CPD):
    """The improper prior of density one everywhere, for a continuous variable without parents.

    The evidence must determine the variable. It cannot be drawn from.

    Parameters
    ----------
    dim : int
    """

    def __init__(self, dim: int = 1) -> None:
        self.dim = dim

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Make the child's variable."""
        if parents or states is not None:
            raise ModelError(f"{name!r} has a flat prior, so it has no parents and no states")
        return Variable(name, dim=self.dim)

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor]:
        """Return a Gaussian factor without rows."""
        return [GaussianFactor((child,), np.zeros(()), np.empty((0, (child.dim or 0) + TAIL)))]

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return zeros."""
        return np.zeros(len(value))
