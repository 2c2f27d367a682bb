"""What a semiring is."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from factorlab.aliases import Array
from factorlab.errors import ModelError

Unary = Callable[[Array], Array]
Binary = Callable[[Any, Any], Any]


@dataclass(frozen=True, repr=False)
class Semiring:
    """The sum and the product that a contraction uses.

    Parameters
    ----------
    name : str
    add, mul : callable
        Elementwise, commutative and associative functions of two arrays, which broadcast.
        `mul` distributes over `add`.
    zero, one
        The identities of `add` and `mul`.
    dtype : optional
        The type of a cell. Use a structured dtype for cells with several parts. By default,
        tables keep the type that they come with.
    from_weight, to_weight : callable, optional
        Turn an array of plain weights into cells and back, for `Factor.to`.
    from_log, to_log : callable, optional
        The same for log weights, which reach beyond the range of a float.
    divide : callable, optional
        The inverse of `mul` for a divisor that is not zero, for ``/`` and `Factor.normalize`.
    coerce : callable, optional
        Checks and converts a user's table, and raises `ValueError` to refuse it.
    in_logs : Semiring, optional
        The same semiring on log weights, to take over where floats would leave their range.
    lift : callable, optional
        Converts a whole factor, for a semiring whose factors are more than tables.

    Examples
    --------
    >>> Semiring("bottleneck", add=np.maximum, mul=np.minimum, zero=-np.inf, one=np.inf)
    bottleneck
    """

    name: str
    add: Binary
    mul: Binary
    zero: Any = field(compare=False)
    one: Any = field(compare=False)
    dtype: Any = field(default=None, compare=False)
    from_weight: Unary | None = field(default=None, compare=False)
    _: KW_ONLY
    to_weight: Unary | None = field(default=None, compare=False)
    from_log: Unary | None = field(default=None, compare=False)
    to_log: Unary | None = field(default=None, compare=False)
    divide: Binary | None = field(default=None, compare=False)
    coerce: Unary | None = field(default=None, compare=False)
    in_logs: "Semiring | None" = field(default=None, compare=False)
    lift: Callable[[Any], Any] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not (callable(self.add) and callable(self.mul)):
            raise ModelError(f"add and mul of the semiring {self.name!r} must be functions")

    def __repr__(self) -> str:
        return self.name

    def table(self, values: Any) -> Array:
        """Copy `values` into an array of this semiring's cells.

        Raises
        ------
        ModelError
            If they are not cells of this semiring.
        """
        try:
            if self.coerce is not None:
                return self.coerce(
                    np.array(values, object if self.dtype is object else None, order="C")
                )
            table = np.array(values, self.dtype, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise ModelError(f"not a table of {self.name}: {error}") from None
        if self.dtype is None and table.dtype.kind in "biuf":  # make room for zero and one
            return table.astype(np.result_type(table, self.zero, self.one), copy=False)
        return table

    def full(self, shape: int | tuple[int, ...], cell: Any, dtype: Any) -> Array:
        """Return an array filled with one cell, such as `zero` or `one`."""
        array = np.empty(shape, dtype)
        array.fill(cell)
        return array

    def sum(self, values: Array, axis: int) -> Array:
        """Add up `values` along one axis, which stays with length one."""
        if isinstance(self.add, np.ufunc):
            total: Array = self.add.reduce(values, axis, keepdims=True)
            return total
        values = np.moveaxis(values, axis, 0)
        while (half := len(values) // 2) > 0:
            pairs = self.add(values[:half], values[half : 2 * half])
            values = np.concatenate([pairs, values[2 * half :]]) if len(values) % 2 else pairs
        return np.moveaxis(values, 0, axis)


def check_type(semiring: object) -> None:
    """Refuse what is not a `Semiring`."""
    if not isinstance(semiring, Semiring):
        raise ModelError(
            f"semiring must be one of factorlab.semirings or a Semiring, not {semiring!r}"
        )
