"""A variable that is given, and not modelled."""

from collections.abc import Sequence

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD, States
from factorlab.errors import ModelError


class Input(CPD):
    """An input, which must be observed and adds nothing to any probability.

    Parameters
    ----------
    dim : int, optional
        The length of a continuous input. For a discrete one, give `BayesNet.add` its states.
    """

    is_input = True

    def __init__(self, dim: int | None = None) -> None:
        self.dim = dim

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Make the input's variable."""
        if parents:
            raise ModelError(f"the input {name!r} cannot have parents")
        return Variable(name, states, dim=self.dim)

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor]:
        """Return a table of ones for a discrete input, and nothing for a continuous one."""
        return [wrap((child,), np.ones(child.size))] if child.discrete else []

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return zeros."""
        return np.zeros(len(value))
