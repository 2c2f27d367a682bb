"""A table of probabilities that is a JAX or PyTorch array."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.foreign.cells import Cells
from factorlab.algebra.foreign.factor import as_floats, hold
from factorlab.algebra.foreign.libraries import library_of, to_numpy
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import ROW_TOLERANCE, States, parameter
from factorlab.cpds.tabular import Tabular

if TYPE_CHECKING:
    from factorlab.cpds.learner import Learner, Setting


class ForeignTabular(Tabular):
    """What `Tabular` makes of such an array. Sampling and fitting read a NumPy copy."""

    def __init__(self, table: Any) -> None:
        self._given = as_floats(table)
        self._library = library_of(self._given)
        self._tolerance = max(ROW_TOLERANCE, 100 * self._library.xp.finfo(self._given.dtype).eps)

    @cached_property
    def _table(self) -> Array:  # type: ignore[override]
        table = np.array(to_numpy(self._given), float)
        sums = table.sum(-1, keepdims=True)  # float32 may miss the tolerance of float64
        return parameter(table / np.where(abs(sums - 1) <= self._tolerance, sums, 1), "a table")

    @property
    def table(self) -> Any:
        """The table as it was given, of shape (P..., states)."""
        return self._library.copy(self._given)

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the shape, and make the child's variable."""
        shape = tuple(self._given.shape)
        uniform = np.full(shape, 1 / max((1, *shape[-1:])))
        return Tabular(uniform).child(name, parents, states)

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor]:
        """Check the rows, and return the table as one factor. Traced, a bad row becomes NaN."""
        table, valid = self._library.compiled(_normalized, 1)(self._given, self._tolerance)
        table = self._library.require(
            valid, table, lambda: Tabular(self._table).child(child.name, parents, child.states)
        )
        return [hold((*parents, child), Cells(SumProduct, table))]

    def learner(self, setting: "Setting") -> "Learner[Any]":
        """Return what fits the NumPy copy."""
        return Tabular(self._table).learner(setting)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tabular, (self._given,)

    def __repr__(self) -> str:
        return f"Tabular(shape={tuple(self._given.shape)}, {self._library.name})"


def _normalized(table: Any, tolerance: float) -> tuple[Any, Any]:
    """Divide by the sums, as constants: the gradient by a log table is then its marginal."""
    library = library_of(table)
    sums = library.xp.sum(library.detach(table), axis=-1, keepdims=True)
    return table / sums, (table >= 0) & (abs(sums - 1) <= tolerance)
