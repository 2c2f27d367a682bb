"""Factors whose tables are JAX or PyTorch arrays."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, common_batch, from_logs, stored, wrap
from factorlab.algebra.foreign import find_foreign
from factorlab.algebra.foreign.cells import Cells, Wide, widened
from factorlab.algebra.foreign.executor import Arithmetic, Term, Variables, solve
from factorlab.algebra.foreign.libraries import library_of, to_numpy
from factorlab.algebra.semiring import Semiring, check_type
from factorlab.algebra.semirings import Boolean, LogSumExp, MaxProduct, SumProduct
from factorlab.algebra.variable import collect, look_up
from factorlab.errors import ImpossibleEvidence, ModelError, RangeError
from factorlab.planning.limits import Limits
from factorlab.planning.program import Goal
from factorlab.planning.search import Optimize

if TYPE_CHECKING:
    import pandas as pd


class ForeignFactor(Factor):
    """What `Factor` becomes when its values are a JAX or PyTorch array."""

    __slots__ = ()
    foreign = True
    _values: Any  # Cells

    def tree_flatten(self) -> tuple[Any, Any]:
        """Take the factor apart for JAX."""
        return (self._values,), self._variables

    @classmethod
    def tree_unflatten(cls, variables: Variables, children: Any) -> "ForeignFactor":
        """Undo `tree_flatten`."""
        factor = cls.__new__(cls)
        factor._variables, factor._values = variables, children[0]
        factor._semiring, factor._logs = getattr(children[0], "semiring", SumProduct), None
        return factor

    @property
    def values(self) -> Any:
        """The table, as the kind of array that it came from.

        Raises
        ------
        RangeError
            If the largest weight is beyond that array's floats. Traced code gets NaN instead.
        """
        cells = self._values
        if not isinstance(cells, Wide):
            return cells.library.copy(cells.parts[0])
        weights, in_range = cells.library.compiled(_weights, 1)(cells, len(self.batch_shape))

        def refuse() -> None:
            raise RangeError(
                f"the weights of the factor over {list(self.names)} are beyond {weights.dtype}; "
                "use .normalize() or .to(factorlab.semirings.LogSumExp)"
            )

        return cells.library.require(in_range, weights, refuse)

    @property
    def has_negative(self) -> bool:
        """Whether some weight is known to be negative."""
        cells = self._values
        return self._semiring == SumProduct and cells.library.holds(~(cells.parts[0] < 0)) is False

    def detach(self) -> Factor:
        """Return the same factor with a NumPy table, and so with no gradient."""
        cells = self._values.map(to_numpy)
        if cells.parts[0].dtype.kind == "f":
            cells = cells.map(lambda part: part.astype(float))
        if not isinstance(cells, Wide):
            return wrap(self._variables, cells.parts[0].copy(), self._semiring)
        if np.abs(cells.parts[2][cells.parts[0] != 0]).max(initial=0) < 1020:
            return wrap(self._variables, cells.weights(), self._semiring)
        if self.has_negative:
            raise RangeError("a result from negative weights is beyond float64")
        return from_logs(self._variables, cells.logs(), self._semiring)

    def __float__(self) -> float:
        return float(self.detach())

    def __truediv__(self, other: Factor) -> Factor:
        return self._combine(other, lambda _, a, b: a / b)

    def __rtruediv__(self, other: Factor) -> Factor:
        if not isinstance(other, Factor):
            return NotImplemented
        return other._combine(self, lambda _, a, b: a / b)

    def normalize(self) -> Factor:
        """Divide by the total, for each batch element. Traced code gets NaN if that is zero."""
        total: Any = self.marginalize(self.names)._values
        first, *rest = total.parts

        def refuse() -> None:
            raise ImpossibleEvidence(f"the factor over {list(self.names)} has a total of zero")

        first = total.library.require(first != self._semiring.zero, first, refuse)
        return self / hold((), type(total)(self._semiring, first, *rest))

    def to(self, semiring: Semiring) -> Factor:
        """Hold the same weights in another semiring; with NumPy, if its cells are not numbers."""
        source, cells = self._semiring, self._values
        check_type(semiring)
        if semiring == source:
            return self
        if not holds_numbers(semiring):
            return self.detach().to(semiring)

        def refuse() -> None:
            raise ModelError(f"a negative weight has no place in {semiring}")

        first, *rest = cells.parts
        if source == SumProduct and semiring != Boolean and semiring.coerce:
            cells = type(cells)(source, cells.library.require(~(first < 0), first, refuse), *rest)
        if source == Boolean:
            cells = Cells(SumProduct, _floats(first))
        elif source.in_logs is None:
            if source.to_log is None:
                raise ModelError(f"the semiring {source} has no to_log= to convert its cells with")
            logs = cells.apply(source.to_log)
            if semiring.from_log and semiring != Boolean:
                return hold(
                    self._variables, Cells(semiring, logs.apply(semiring.from_log).parts[0])
                )
            cells = Cells(LogSumExp, *logs.parts)
        wide: Any = widened(cells)
        if semiring.in_logs:
            return hold(self._variables, Wide(semiring, *wide.parts))
        if semiring == Boolean:
            return hold(self._variables, Cells(semiring, wide.parts[0] > 0))
        if semiring.from_log:
            return hold(self._variables, Cells(semiring, wide.logs()).apply(semiring.from_log))
        if semiring.from_weight is None:
            raise ModelError(f"the semiring {semiring} has no from_weight= to make its cells with")
        weights = Cells(semiring, hold(self._variables, wide).values)
        return hold(self._variables, weights.apply(semiring.from_weight))

    def to_pandas(self) -> "pd.Series[Any]":
        """Return the cells as a Series."""
        return self.detach().to_pandas()

    def __repr__(self) -> str:
        library = self._values.library.name
        try:
            return repr(self.detach()).replace(")\n", f"; {library})\n", 1)
        except ModelError:
            return f"Factor({', '.join(self.names)}; {self._semiring}; traced by {library})"

    def __reduce__(self) -> tuple[Any, ...]:
        return hold, (self._variables, self._values)


def hold(variables: Variables, cells: Any) -> ForeignFactor:
    """Make a factor around `Cells`, without checks."""
    cells.library.register(ForeignFactor)
    return ForeignFactor.tree_unflatten(variables, [cells])


def _weights(cells: Wide, lead: int) -> tuple[Any, Any]:
    """Return plain weights, and whether each table, after `lead` batch axes, keeps its largest."""
    weights, xp = cells.weights(), cells.xp
    axes = tuple(range(lead, cells.ndim))
    top, tiny = xp.max(abs(weights), axis=axes, keepdims=True), xp.finfo(weights.dtype).tiny
    empty = xp.all(cells.parts[0] == 0, axis=axes, keepdims=True)
    return weights, empty | ~((top < tiny) | (top == math.inf))


def holds_numbers(semiring: Semiring) -> bool:
    """Say whether a semiring's cells are plain numbers, which any library can hold."""
    return semiring.lift is None and np.dtype(semiring.dtype).kind in "biuf"


def _floats(array: Any) -> Any:
    xp: Any = library_of(array).xp
    if xp.isdtype(array.dtype, "complex floating"):
        raise ModelError(f"not a table of real numbers, but of {array.dtype}")
    if not xp.isdtype(array.dtype, "real floating"):
        return xp.astype(array, xp.asarray(0.0).dtype)
    return array if array.dtype.itemsize >= 4 else xp.astype(array, xp.float32)


def as_floats(values: Any) -> Any:
    """Copy an array, or nested lists with some in them, into floats of 32 bits or more."""
    like = _floats(find_foreign(values))
    library = library_of(like)
    if not isinstance(values, list | tuple):
        return library.copy(like)

    def stacked(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return library.xp.stack([stacked(item) for item in value])
        return library.convert(value, like, like.dtype)

    try:
        return stacked(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ModelError(f"not a rectangular table of numbers: {error}") from None


def as_table(values: Any, semiring: Semiring) -> Any:
    """Do what `Semiring.table` does, for `values` with a JAX or PyTorch array in them."""
    if not holds_numbers(semiring):
        return semiring.table(values.tolist() if hasattr(values, "tolist") else values)
    array = as_floats(values)
    library = library_of(array)
    if semiring.coerce is not None:
        if semiring == Boolean:
            valid = (array == 0) | (array == 1)
        else:
            valid = library.xp.isfinite(array) | (array == semiring.zero)
            valid = valid & (array >= 0) if semiring == MaxProduct else valid
        array = library.require(valid, array, lambda: semiring.table(to_numpy(array)))
    return Cells(semiring, array != 0 if np.dtype(semiring.dtype) == bool else array)


def common_like(factors: Sequence[Factor]) -> Any:
    """Return an array with the library, device and floats that `factors` are to be worked in."""
    arrays = [f._values.parts[0] for f in factors if isinstance(f, ForeignFactor)]
    if len(set(map(library_of, arrays))) > 1:
        raise ModelError("some tables are JAX arrays and some are PyTorch tensors; use one kind")
    return max(arrays, key=lambda array: array.dtype.itemsize)


def cells_like(factor: Factor, like: Any, wide: bool = True) -> Any:
    """Return a factor's cells in the library, device and floats of `like`.

    Weights come as wide floats, and so do their logs if `wide`.
    """
    semiring, library = factor.semiring, library_of(like)
    if isinstance(factor, ForeignFactor):
        cells = factor._values
    else:
        table, in_logs = stored(factor)
        table = np.asarray(table, bool if like.dtype == library.xp.bool else float)
        cells = Wide.from_logs(table, semiring) if in_logs else Cells(semiring, table)
    cells = widened(cells) if wide or semiring != LogSumExp else cells
    if factor.foreign and cells.parts[0].dtype == like.dtype:
        return cells
    return cells.map(lambda part: library.convert(part, like, like.dtype))


def compute(variables: Variables, operation: Callable[..., Any], *factors: Factor) -> Factor:
    """Apply ``operation(semiring, *tables)``."""
    like = common_like(factors)
    return hold(variables, operation(Arithmetic, *(cells_like(f, like, False) for f in factors)))


def contract_foreign(
    factors: list[Factor], keep: list[str], goal: Goal, limits: Limits, optimize: Optimize
) -> list[Factor]:
    """Contract factors of one semiring, and return the outputs of `goal`."""
    semiring, batch, like = factors[0].semiring, common_batch(factors), common_like(factors)
    kept = look_up(keep, collect(v for factor in factors for v in factor.variables))
    terms: list[Term] = []
    for factor in factors:
        cells: Any = factor._values
        shape = [v.size for v in factor.variables]
        if not (terms and isinstance(cells, Cells) and cells.parts[0].dtype == like.dtype):
            cells = cells_like(factor, like)  # `solve` widens the others, if it has to
        if factor.batch_shape:
            cells = cells.broadcast(*batch, *shape).reshape(math.prod(batch), *shape)
        terms.append(Term(factor.variables, cells if factor.batch_shape else cells[None]))
    results: list[Factor] = []
    for variables, found in solve(terms, kept, goal, limits, optimize):
        cells = found.reshape(*batch, *found.shape[1:])
        if semiring == LogSumExp:
            cells = Cells(semiring, cells.library.compiled(Wide.logs)(cells))
        results.append(hold(variables, cells))
    return results
