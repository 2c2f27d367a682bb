"""A table of probabilities."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.foreign import find_foreign
from factorlab.algebra.semirings import log
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import CPD, ROW_TOLERANCE, States, describe_row, draw_rows, parameter
from factorlab.errors import ModelError, listing

if TYPE_CHECKING:
    from factorlab.cpds.learner import Learner, Setting

EXACT = 1e-14  # a row this near to a sum of one is left as it is


class Tabular(CPD):
    """One distribution over the child's states for each combination of its parents' states.

    Parameters
    ----------
    table : array_like, shape (P..., states)
        One axis for each parent, in order, and then the child. Each row must sum to 1 within
        1e-6. Inference divides it by its sum, so that every engine sees the same model.
        A JAX or PyTorch array stays one, and exact inference then returns that kind.
    """

    learnable = ("table",)

    def __new__(cls, table: Any = None, *_: Any, **__: Any) -> "Tabular":
        """Choose the class that can hold `table`."""
        if cls is Tabular and find_foreign(table) is not None:
            from factorlab.cpds.foreign import ForeignTabular

            return super().__new__(ForeignTabular)
        return super().__new__(cls)

    def __init__(self, table: Any) -> None:
        self._table = parameter(table, "a table")

    @classmethod
    def of_distributions(cls, table: Array) -> "Tabular":
        """Adopt, without a copy or a check, a float array whose rows are known to sum to one."""
        cpd = object.__new__(cls)
        cpd._table = cpd._normalized = table
        table.flags.writeable = False
        return cpd

    @cached_property
    def _normalized(self) -> Array:
        return normalize_rows(self._table)

    @property
    def table(self) -> Array:
        """The read-only table as it was given, of shape (P..., states)."""
        return self._table

    @classmethod
    def random(
        cls, shape: Sequence[int], concentration: float = 1.0, seed: Seed = None
    ) -> "Tabular":
        """Draw each row of a table of `shape` (P..., states) from a symmetric Dirichlet."""
        if not concentration > 0:
            raise ModelError(f"concentration must be positive, not {concentration!r}")
        rng = np.random.default_rng(seed)
        return cls(rng.dirichlet(np.full(shape[-1], concentration), tuple(shape[:-1])))

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the shape and the rows, and make the child's variable."""
        table = self._table
        if table.ndim == 0 or table.size == 0:
            raise ModelError(f"the table of {name!r} needs an axis of one or more states")
        if continuous := [parent.name for parent in parents if not parent.discrete]:
            raise ModelError(
                f"{name!r} has the continuous parent {continuous[0]!r}, so use Softmax, not a table"
            )
        child = Variable(name, table.shape[-1] if states is None else states)
        shape = (*(parent.size for parent in parents), child.size)
        if table.shape != shape:
            axes = ", ".join([*(parent.name for parent in parents), name])
            raise ModelError(
                f"the table of {name!r} needs the shape {shape}, for the axes ({axes}), "
                f"not {table.shape}"
            )
        if problem := first_bad_row(table.reshape(-1, child.size), ROW_TOLERANCE):
            raise ModelError(f"{describe_row(name, parents, problem[0])} {problem[1]}")
        return child

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor]:
        """Return the table as one factor."""
        return [wrap((*parents, child), self._normalized)]

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Look the log probabilities up."""
        return log(self._normalized[(*parents, value)])

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw the child's state positions (n,), given each parent's (n,)."""
        rows = np.zeros(n, np.int64)
        for parent, size in zip(parents, self._table.shape, strict=False):
            rows *= size
            rows += parent
        return draw_rows(self._table.reshape(-1, child.size), rows, rng)

    def learner(self, setting: "Setting") -> "Learner[Any]":
        """Return what fits the table. Its zeros stay zero."""
        from factorlab.cpds.table_learner import TableLearner

        return TableLearner(self, setting)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._table,)

    def __repr__(self) -> str:
        return f"Tabular(shape={self._table.shape})"


def first_bad_row(rows: Array, tolerance: float) -> tuple[int, str] | None:
    """Find the first of `rows` (rows, states) that is not a distribution, and say why."""
    if rows.min() >= 0 and rows.max() <= 2 and np.abs(rows.sum(1) - 1).max() <= tolerance:
        return None
    with np.errstate(all="ignore"):
        sums = rows.sum(1)
    valid = (rows >= 0).all(1) & np.isfinite(sums)
    row = int(np.argmin(valid & (np.abs(sums - 1) <= tolerance)))
    why = f"sums to {sums[row]:.10g}, not 1" if valid[row] else "is not a distribution"
    return row, f"= [{listing(rows[row].tolist(), 8)}] {why}"


def normalize_rows(table: Array) -> Array:
    """Divide by the sums over the last axis, unless they are 1 but for rounding."""
    sums = table.sum(-1, keepdims=True)
    return table if np.abs(sums - 1).max() < EXACT else table / sums
