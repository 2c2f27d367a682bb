"""What every CPD provides."""

import abc
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Label
from factorlab.errors import ModelError


class CPD(abc.ABC):
    """The immutable distribution of a child given its parents. It knows no names itself."""

    @abc.abstractmethod
    def child(
        self, name: str, parents: Sequence[Variable], states: int | Iterable[Label] | None
    ) -> Variable:
        """Check the parameters against the parents, and make the child's variable.

        Raises
        ------
        ModelError
            If they do not fit.
        """

    @abc.abstractmethod
    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor]:
        """Return factors whose product is the distribution."""

    @abc.abstractmethod
    def sample(self, parents: Sequence[Array], n: int, rng: "np.random.Generator") -> Array:
        """Draw the child's state positions (n,), given each parent's (n,)."""


def parameter(values: Any, what: str) -> Array:
    """Copy a user's numbers into a read-only float array."""
    try:
        array = np.array(values, float, order="C")
    except (TypeError, ValueError) as error:
        raise ModelError(f"{what} must be a rectangular array of numbers: {error}") from None
    array.flags.writeable = False
    return array


def describe_row(name: str, parents: Sequence[Variable], row: int) -> str:
    """Name a row of a table for a message, such as ``P(Rain | Cloudy='no')``."""
    at = np.unravel_index(row, [parent.size for parent in parents])
    given = ", ".join(f"{v.name}={v.states[i]!r}" for v, i in zip(parents, at, strict=True))
    return f"P({name} | {given})" if parents else f"P({name})"
