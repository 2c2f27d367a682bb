"""Tables over named variables."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.foreign import factor_around, table_of
from factorlab.algebra.semiring import Semiring, check_type
from factorlab.algebra.semirings import SumProduct, log
from factorlab.algebra.tabulating import as_series, as_text
from factorlab.algebra.variable import Variable, collect, unknown_variable
from factorlab.aliases import Array, Label
from factorlab.errors import EvidenceError, ImpossibleEvidence, ModelError, RangeError
from factorlab.planning.limits import Limits, require_axes
from factorlab.shown import Shown

if TYPE_CHECKING:
    import pandas as pd

_SMALLEST = float(np.finfo(float).tiny)


class Factor(Shown):
    """An immutable table of semiring cells, with one axis for each variable.

    A product of plain weights may leave the range of float64. The factor then keeps their logs
    as well, so that `normalize`, `to` and further arithmetic stay right.

    Parameters
    ----------
    variables : sequence of Variable
    values : array_like
        Of shape ``(size of each variable...)``, after any batch axes. It is copied.
        A JAX or PyTorch array stays one, and so does whatever is computed from it.
    semiring : Semiring, default SumProduct
    batched : bool, default False
        Whether `values` has leading batch axes. They broadcast in every operation.

    Examples
    --------
    >>> a, b = Variable("A", ["no", "yes"]), Variable("B", 2)
    >>> f = Factor([a, b], [[1, 2], [3, 4]])
    >>> f.marginalize("B").normalize().values
    array([0.3, 0.7])
    """

    __slots__ = ("_logs", "_semiring", "_values", "_variables")
    __array_ufunc__ = None  # keeps ``array * factor`` from making an array of factors
    #: Whether the table is a JAX or PyTorch array.
    foreign = False

    _variables: tuple[Variable, ...]
    _values: Array
    _semiring: Semiring
    _logs: Array | None  # the log weights, if `_values` has lost any

    def __init__(
        self,
        variables: Iterable[Variable],
        values: Any,
        semiring: Semiring = SumProduct,
        *,
        batched: bool = False,
    ) -> None:
        variables = (variables,) if isinstance(variables, Variable) else tuple(variables)
        for variable in variables:
            if not isinstance(variable, Variable) or not variable.discrete:
                raise ModelError(
                    f"a table needs discrete Variables, not {variable!r}; see GaussianFactor"
                )
        names = [variable.name for variable in variables]
        if len(set(names)) < len(names):
            raise ModelError(f"a factor's variables must differ, and these are {names}")
        check_type(semiring)
        require_axes(len(variables))
        try:
            table = table_of(values, semiring)
        except ModelError as error:
            raise ModelError(f"the factor over {names} is {error}") from None
        shape = tuple([variable.size for variable in variables])
        if table.shape[max(0, table.ndim - len(shape)) if batched else 0 :] != shape:
            hint = "; pass batched=True for batch axes" if table.ndim > len(shape) else ""
            raise ModelError(
                f"the factor over {names} needs the shape {shape}, not {table.shape}{hint}"
            )
        if isinstance(table, np.ndarray):
            table.flags.writeable = False
        else:
            self.__class__ = type(factor_around(variables, table))
        self._variables, self._values, self._semiring, self._logs = variables, table, semiring, None

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables, in the order of the axes."""
        return self._variables

    @property
    def names(self) -> tuple[str, ...]:
        """The variables' names."""
        return tuple([variable.name for variable in self._variables])

    @property
    def semiring(self) -> Semiring:
        """The semiring that the cells belong to."""
        return self._semiring

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the leading batch axes."""
        return tuple(self._values.shape[: self._values.ndim - len(self._variables)])

    @property
    def values(self) -> Array:
        """The read-only table, of shape ``(batch..., size of each variable...)``.

        Raises
        ------
        RangeError
            If the largest weight is beyond float64.
        """
        if self._logs is not None:
            tops = self._logs.reshape(*self.batch_shape, -1).max(-1)
            lost = np.isfinite(tops) & ((tops < math.log(_SMALLEST)) | (tops > 709.78))
            if lost.any():
                raise RangeError(
                    f"the weights of the factor over {list(self.names)} reach "
                    f"exp({tops[lost][0]:.10g}), which is beyond float64; use .normalize() or "
                    ".to(factorlab.semirings.LogSumExp)"
                )
        return self._values

    @property
    def has_negative(self) -> bool:
        """Whether some cell is a negative weight."""
        return bool(self._semiring.to_weight and self._logs is None and (self._values < 0).any())

    @property
    def mean(self) -> Array:
        """The mean of the continuous variables, for a factor that has some."""
        raise AttributeError(f"the factor over {list(self.names)} is a table, and has only values")

    @property
    def cov(self) -> Array:
        """The covariance of the continuous variables, for a factor that has some."""
        return self.mean

    def __getitem__(self, labels: Any) -> Any:
        """Look a cell up by one label for each variable."""
        single = not isinstance(labels, tuple) or (
            len(self._variables) == 1 and labels in self._variables[0].states
        )
        labels = (labels,) if single else labels
        if len(labels) != len(self._variables):
            raise EvidenceError(f"give one label for each of {list(self.names)}, not {labels}")
        return self.condition(dict(zip(self.names, labels, strict=True))).values[()]

    __iter__ = None  # labels are not positions

    def __float__(self) -> float:
        if self._values.size != 1:
            raise TypeError(f"the factor over {list(self.names)} has more than one cell")
        return float(self.values.item())

    def __mul__(self, other: "Factor") -> "Factor":
        """Multiply cell by cell, over the variables of both."""
        return self._combine(other, lambda semiring, a, b: semiring.mul(a, b))

    def __truediv__(self, other: "Factor") -> "Factor":
        """Divide cell by cell. Zero by zero is zero, and anything else by zero is an error."""
        return self._combine(other, _quotient)

    def marginalize(self, *names: str | Variable | Iterable[str | Variable]) -> "Factor":
        """Sum out the named variables, with the semiring's sum."""
        gone = {self._axis(name) for name in as_names(names)}
        kept = tuple(v for axis, v in enumerate(self._variables) if axis not in gone)
        axes = [len(self.batch_shape) + axis for axis in sorted(gone)]

        def total(semiring: Semiring, table: Array) -> Array:
            for axis in axes:
                table = semiring.sum(table, axis)
            return table.squeeze(tuple(axes))

        return _compute(kept, total, self)

    def normalize(self) -> "Factor":
        """Divide by the total, for each batch element.

        Raises
        ------
        ImpossibleEvidence
            If a total is zero.
        """
        total = self.marginalize(self.names)
        if total._logs is None and np.any(total._values == self._semiring.zero):
            raise ImpossibleEvidence(f"the factor over {list(self.names)} has a total of zero")
        return self / total

    def condition(self, evidence: Mapping[str, Label]) -> "Factor":
        """Fix variables at the given labels and drop their axes, without normalising."""
        index: list[int | slice] = [slice(None)] * len(self._variables)
        for name, label in evidence.items():
            axis = self._axis(*as_names([name]))
            index[axis] = self._variables[axis].index(label)
        kept = tuple(v for v, at in zip(self._variables, index, strict=True) if at == slice(None))
        return _compute(kept, lambda _, table: table[(..., *index)], self)

    def transpose(self, *names: str | Variable | Iterable[str | Variable]) -> "Factor":
        """Put the axes in the given order."""
        variables = tuple(self._variables[self._axis(name)] for name in as_names(names))
        if sorted(v.name for v in variables) != sorted(self.names):
            raise EvidenceError(f"name each of {list(self.names)} once")
        return _compute(variables, lambda _, table: self._align(table, variables), self)

    def to(self, semiring: Semiring) -> "Factor":
        """Hold the same weights in another semiring."""
        source = self._semiring
        check_type(semiring)
        if semiring == source:
            return self
        if semiring.lift:
            return semiring.lift(self)  # type: ignore[no-any-return]
        if self._logs is None and source.to_weight and semiring.from_weight:
            cells = semiring.from_weight(source.to_weight(self._values))
            return Factor(self._variables, cells, semiring, batched=True)
        if source.to_log is None:
            raise ModelError(f"the semiring {source} has no to_weight= to convert its cells with")
        logs = source.to_log(self._values) if self._logs is None else self._logs
        if semiring.from_log:
            return wrap(self._variables, semiring.from_log(logs), semiring)
        if semiring.from_weight is None:
            raise ModelError(f"the semiring {semiring} has no from_weight= to make its cells with")
        weights = from_logs(self._variables, logs, semiring if semiring.in_logs else SumProduct)
        if weights._logs is not None and not semiring.in_logs:
            raise RangeError(f"these weights are beyond float64, and {semiring} has no from_log=")
        return weights.to(semiring)

    def detach(self) -> "Factor":
        """Return the same factor with a NumPy table, and so with no gradient."""
        return self

    def to_pandas(self) -> "pd.Series[Any]":
        """Return the cells as a Series, with one index level for each batch axis and variable."""
        return as_series(self)

    def __repr__(self) -> str:
        return as_text(self, *stored(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self._variables, self._values, self._semiring, self._logs)

    def _axis(self, name: str) -> int:
        if name not in self.names:
            raise unknown_variable(name, self.names)
        return self.names.index(name)

    def _align(self, table: Array, variables: Sequence[Variable]) -> Array:
        """Give `table` one axis for each of `variables`, of length one where it has none."""
        lead, axes = len(self.batch_shape), {name: i for i, name in enumerate(self.names)}
        order = [lead + axes[v.name] for v in variables if v.name in axes]
        shape = [v.size if v.name in axes else 1 for v in variables]
        return table.transpose([*range(lead), *order]).reshape((*self.batch_shape, *shape))

    def _combine(self, other: "Factor", operation: Callable[..., Array]) -> "Factor":
        if not isinstance(other, Factor):
            return NotImplemented
        common_semiring([self, other])
        variables = tuple(collect(self._variables + other._variables).values())
        require_axes(len(variables))
        cells = math.prod([*common_batch([self, other]), *(v.size for v in variables)])
        what = f"a table over {len(variables)} variables"
        Limits().require(
            cells * self._values.itemsize, what, "Use contract, which sums as it goes."
        )

        def aligned(semiring: Semiring, a: Array, b: Array) -> Array:
            # The extra axis keeps a lone cell in an array, as a semiring's functions expect.
            a, b = self._align(a, variables)[..., None], other._align(b, variables)[..., None]
            return operation(semiring, a, b)[..., 0]

        return _compute(variables, aligned, self, other)


def wrap(
    variables: tuple[Variable, ...],
    values: Array,
    semiring: Semiring = SumProduct,
    logs: Array | None = None,
) -> Factor:
    """Make a factor around an array that nobody else will write to, without checks."""
    values = np.asarray(values)
    values.setflags(False)  # type: ignore[call-arg]  # quicker than by keyword
    factor = Factor.__new__(Factor)
    factor._variables, factor._values = variables, values
    factor._semiring, factor._logs = semiring, logs
    return factor


def from_logs(variables: tuple[Variable, ...], logs: Array, semiring: Semiring) -> Factor:
    """Make a factor of plain weights from their logs, which it keeps if a float cannot."""
    logs = np.asarray(logs)
    with np.errstate(under="ignore", over="ignore"):
        values = np.exp(logs)
    whole = ((values >= _SMALLEST) & (values < math.inf) | (logs == -math.inf)).all()
    return wrap(variables, values, semiring, None if whole else logs)


def stored(factor: Factor) -> tuple[Array, bool]:
    """Return the NumPy array that holds all of a factor, and whether it is logs of its weights."""
    if factor.foreign:
        factor = factor.detach()
    return (factor._values, False) if factor._logs is None else (factor._logs, True)


def as_names(items: Iterable[Any]) -> list[str]:
    """Flatten names, variables and lists of them into names."""
    names: list[str] = []
    for item in items:
        if isinstance(item, Iterable) and not isinstance(item, str):
            names += as_names(item)
        else:
            names.append(item.name if isinstance(item, Variable) else item)
    return names


def listed(factors: Iterable[Factor]) -> list[Factor]:
    """List the factors that a user gave, of which there may be just one."""
    if isinstance(factors, Factor):
        return [factors]
    if not isinstance(factors, Iterable):
        raise ModelError(f"expected a list of factors, not {type(factors).__name__}")
    return list(factors)


def common_semiring(factors: Sequence[Factor]) -> Semiring:
    """Return the one semiring of `factors`, or SumProduct if there are none."""
    for factor in factors:
        if not isinstance(factor, Factor):
            raise ModelError(f"expected a Factor, not {type(factor).__name__}")
        if (
            factor._semiring is not factors[0]._semiring
            and factor._semiring != factors[0]._semiring
        ):
            raise ModelError(
                f"factors in {factors[0].semiring} and {factor.semiring} cannot be combined; "
                "convert with Factor.to"
            )
    return factors[0]._semiring if factors else SumProduct


def common_batch(factors: Sequence[Factor]) -> tuple[int, ...]:
    """Broadcast the batch shapes of `factors`."""
    shapes = {factor.batch_shape for factor in factors} - {()}
    try:
        return np.broadcast_shapes(*shapes) if shapes else ()
    except ValueError:
        raise ModelError(f"the batch shapes {sorted(shapes)} do not broadcast") from None


def one_dtype(factors: Sequence[Factor]) -> Sequence[Factor]:
    """Turn exact weights into floats, with their logs if need be, if some weights are floats."""
    exact = [factor._values.dtype == object for factor in factors]
    if all(exact) or not any(exact) or factors[0]._semiring.in_logs is None:
        return factors
    return [_rounded(f) if is_exact else f for f, is_exact in zip(factors, exact, strict=True)]


def _rounded(factor: Factor) -> Factor:
    sizes = np.abs(factor._values)
    if np.all((sizes == 0) | ((sizes > _SMALLEST) & (sizes < 1e308))):
        return wrap(factor._variables, factor._values.astype(float), factor._semiring)
    return from_logs(factor._variables, log(factor._values), factor._semiring)


def _compute(
    variables: tuple[Variable, ...], operation: Callable[..., Array], *factors: Factor
) -> Factor:
    """Apply ``operation(semiring, *tables)``, on logs if plain weights would leave their range."""
    if factors[0].foreign or factors[-1].foreign:
        from factorlab.algebra.foreign.factor import compute

        return compute(variables, operation, *factors)
    semiring = factors[0]._semiring
    if semiring.in_logs is None:
        return wrap(variables, operation(semiring, *(f._values for f in factors)), semiring)
    factors = tuple(one_dtype(factors))
    if all(f._logs is None for f in factors):
        tables = [f._values for f in factors]
        try:
            with np.errstate(under="raise", over="raise"):
                return wrap(variables, operation(semiring, *tables), semiring)
        except FloatingPointError:
            if any((table < 0).any() for table in tables):
                raise RangeError("a result from negative weights is beyond float64") from None
    logs = operation(semiring.in_logs, *(f.to(semiring.in_logs)._values for f in factors))
    return from_logs(variables, logs, semiring)


def _quotient(semiring: Semiring, dividend: Array, divisor: Array) -> Array:
    if semiring.divide is None:
        raise ModelError(f"the semiring {semiring} has no division")
    zeros = divisor == semiring.zero
    if np.any(zeros & (dividend != semiring.zero)):
        raise ModelError("division of a non-zero cell by zero")
    quotient: Array = semiring.divide(dividend, np.where(zeros, semiring.one, divisor))
    return quotient
