"""Tables of JAX or PyTorch arrays, and their arithmetic, which needs no branch on a value."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from factorlab.algebra.foreign.libraries import library_of
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.tables import LOG2
from factorlab.errors import ModelError

MOST_TERMS = 1 << 22  # products that exist at once, unless the operands are larger
_REDUCTIONS: dict[Any, str] = {
    np.add: "sum",
    np.maximum: "max",
    np.minimum: "min",
    np.logical_or: "any",
}
_LOG2_HIGH = 0.693359375  # so short that its multiples are exact


class Cells:
    """The cells of a semiring, with as much of NumPy's interface as factors and executors use."""

    def __init__(self, semiring: Semiring, *parts: Any) -> None:
        self.semiring, self.parts = semiring, parts
        self.library = library_of(parts[0])
        self.xp: Any = self.library.xp
        self.shape: tuple[int, ...] = tuple(parts[0].shape)
        self.ndim, self.size = len(self.shape), math.prod(self.shape)
        self.itemsize = sum(part.dtype.itemsize for part in parts)
        self.library.register(type(self))

    def tree_flatten(self) -> tuple[Any, Any]:
        """Take the table apart for JAX."""
        return self.parts, self.semiring

    @classmethod
    def tree_unflatten(cls, semiring: Semiring, parts: Any) -> Self:
        """Undo `tree_flatten`. JAX also passes placeholders that are not arrays."""
        if hasattr(parts[0], "dtype"):
            return cls(semiring, *parts)
        cells = object.__new__(cls)
        cells.semiring, cells.parts = semiring, tuple(parts)
        return cells

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.semiring, *self.parts)

    def map(self, function: Callable[..., Any], *others: "Cells") -> Self:
        """Rearrange cells, by a function of one array from this table and from each other."""
        each = zip(self.parts, *[other.parts for other in others], strict=True)
        return type(self)(self.semiring, *[function(*arrays) for arrays in each])

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Self:
        return self.map(lambda part: part[index])

    def transpose(self, order: Sequence[int]) -> Self:
        """Reorder the axes."""
        if list(order) == sorted(order):
            return self
        return self.map(lambda part: self.xp.permute_dims(part, tuple(order)))

    def reshape(self, *shape: Any) -> Self:
        """Give the cells another shape, as a tuple or as several numbers."""
        shape = shape[0] if shape and isinstance(shape[0], tuple) else shape
        return self if shape == self.shape else self.map(lambda part: part.reshape(shape))

    def flat(self, lead: int = 1) -> Self:
        """Merge all axes after the first `lead`."""
        return self.reshape(*self.shape[:lead], math.prod(self.shape[lead:]))

    def squeeze(self, axes: Sequence[int]) -> Self:
        """Drop axes of length one."""
        return self.reshape(*[n for axis, n in enumerate(self.shape) if axis not in axes])

    def broadcast(self, *shape: int) -> Self:
        """Repeat the cells along axes of length one."""
        return self if shape == self.shape else self.map(lambda x: self.xp.broadcast_to(x, shape))

    def join(self, *others: "Cells", axis: int = 0) -> Self:
        """Put tables end to end."""
        return self.map(lambda *parts: self.xp.concat(parts, axis=axis), *others)

    def unstack(self) -> list[Self]:
        """Split along the first axis."""
        rows = zip(*self.parts, strict=True)
        return [type(self)(self.semiring, *parts) for parts in rows]

    def indicator(self, flags: Any) -> "Cells":
        """Make a table like this one, of ones where `flags` are true and zeros elsewhere."""
        like, semiring = self.parts[0], self.semiring
        one, zero = (
            self.library.convert(x, like, like.dtype) for x in (semiring.one, semiring.zero)
        )
        return Cells(semiring, self.xp.where(self.library.convert(flags, like), one, zero))

    def _function(self, function: Any) -> Any:
        """Return this library's twin of a NumPy function; any other is the user's own."""
        if isinstance(function, np.ufunc):
            return getattr(self.xp, function.__name__, function)
        return function

    def apply(self, function: Any) -> "Cells":
        """Apply one of a semiring's conversions."""
        return Cells(self.semiring, self._function(function)(self.parts[0]))

    def __mul__(self, other: Self) -> "Cells":
        product = self._function(self.semiring.mul)(self.parts[0], other.parts[0])
        return Cells(self.semiring, product)

    def __truediv__(self, other: Self) -> "Cells":
        semiring, (a,), (b,) = self.semiring, self.parts, other.parts
        if semiring.divide is None:
            raise ModelError(f"the semiring {semiring} has no division")
        zeros = b == semiring.zero
        a = self.library.require(~zeros | (a == semiring.zero), a, _refuse_division)
        divide = self._function(semiring.divide)
        return Cells(semiring, divide(a, self.xp.where(zeros, semiring.one, b)))

    def sum(self, axis: int) -> "Cells":
        """Add up along one axis, which stays with length one."""
        add, (cells,) = self.semiring.add, self.parts
        if add is np.logaddexp:
            return Cells(self.semiring, Wide.from_logs(cells).sum(axis).logs())
        if add in _REDUCTIONS:
            total = getattr(self.xp, _REDUCTIONS[add])(cells, axis=axis, keepdims=True)
            return Cells(self.semiring, total)
        before = (slice(None),) * axis
        while half := cells.shape[axis] // 2:
            spans = slice(half), slice(half, 2 * half), slice(2 * half, None)
            a, b, rest = (cells[(*before, span)] for span in spans)
            cells = self.xp.concat([self._function(add)(a, b), rest], axis=axis)
        return Cells(self.semiring, cells)

    def __add__(self, other: "Cells") -> "Cells":
        return self[None].join(other[None]).sum(0)[0]

    def __matmul__(self, other: Self) -> "Cells":
        """Multiply stacks of matrices, with two leading axes."""
        if self.shape[3] == 1:
            return self * other
        if self.semiring.add is np.add and self.semiring.mul is np.multiply:
            return Cells(self.semiring, self.library.matmul(self.parts[0], other.parts[0]))
        return self._by_terms(other)

    def _result_shape(self, other: Self) -> tuple[int, ...]:
        return (
            *np.broadcast_shapes(self.shape[:2], other.shape[:2]),
            self.shape[2],
            other.shape[3],
        )

    def _by_terms(self, other: Self) -> "Cells":
        """Multiply matrices from all their terms, a bounded number at a time."""
        inner, shape = self.shape[3], self._result_shape(other)
        most = max(MOST_TERMS, self.size, other.size) // max(1, math.prod(shape))
        if inner <= most:
            return self._sum_of_products(other)
        width = max(n for n in range(1, max(most, 1) + 1) if inner % n == 0)
        a = self.reshape(*self.shape[:3], -1, width).transpose([3, 0, 1, 2, 4])
        b = other.reshape(*other.shape[:2], -1, width, shape[3]).transpose([2, 0, 1, 3, 4])
        return self.library.fold(  # type: ignore[no-any-return]
            self.library.forgetful(lambda total, pair: total + pair[0]._sum_of_products(pair[1])),
            self.indicator(False).broadcast(*shape),
            [a, b],
        )

    def _sum_of_products(self, other: Self) -> "Cells":
        return (self[..., None] * other[:, :, None]).sum(3)[:, :, :, 0]

    def largest(self) -> Any:
        """Return each row's largest cell, with no gradient, and with all axes."""
        cells = self.library.detach(self.parts[0])
        return self.xp.max(cells, axis=tuple(range(1, self.ndim)), keepdims=True)

    def levelled(self) -> tuple[Self, Any]:
        """Divide each row of plain weights by a power of two, and also return the exponents."""
        shifts = exponent(self.largest())
        return type(self)(self.semiring, self.parts[0] * power(-shifts)), shifts.reshape(-1)

    def narrowed(self) -> tuple["Cells", Any]:
        """Turn rows of logs into plain weights up to one; also return the binary logs of units."""
        tops = self.largest()
        tops = self.xp.where(tops > -math.inf, tops, 0.0)
        return Cells(SumProduct, self.xp.exp(self.parts[0] - tops)), tops.reshape(-1) / LOG2


class Wide(Cells):
    """Weights ``mantissa * 2 ** exponent``, where each cell has its own exponent.

    Unlike logs, these keep every digit in float32, may be negative, and have a gradient at zero.
    Only mantissas are differentiated. The parts are those, the gauges, and the exponents.

    A gauge is the size of its mantissa. For a zero it is the size that the cell would grow to, to
    first order, if the zero weights that it comes from became one. Zeros are scaled by that, so
    the gradients that pass through them stay in range.
    """

    @classmethod
    def scaled(cls, semiring: Semiring, mantissas: Any, gauges: Any, exponents: Any) -> "Wide":
        """Move the size of each cell into its exponent. `gauges` matter only at zeros."""
        library = library_of(mantissas)
        where = library.xp.where
        gauges = where(mantissas != 0, abs(library.detach(mantissas)), gauges)
        moved = exponent(gauges)
        scale = where(gauges != 0, power(-moved), gauges)
        return cls(semiring, mantissas * scale, gauges * scale, exponents + moved)

    @classmethod
    def from_weights(cls, weights: Any, semiring: Semiring = SumProduct) -> "Wide":
        """Hold plain weights."""
        return cls.scaled(semiring, weights, 1.0, 0.0)

    @classmethod
    def from_logs(cls, logs: Any, semiring: Semiring = SumProduct) -> "Wide":
        """Hold the weights that have these logs."""
        library = library_of(logs)
        xp: Any = library.xp
        zero = library.detach(logs) / LOG2 == -math.inf
        logs = xp.where(zero, 0.0, logs)
        fixed = library.detach(logs)
        exponents = xp.floor(fixed / LOG2)
        # For a huge log the rest is only rounding, and may be of any size.
        rest = (fixed - exponents * _LOG2_HIGH - exponents * (LOG2 - _LOG2_HIGH)).clip(-1.0, 1.0)
        mantissas = xp.where(zero, 0.0, xp.exp(rest + (logs - fixed)))
        return cls(semiring, mantissas, library.detach(mantissas), exponents)

    def indicator(self, flags: Any) -> "Wide":
        """Make a table like this one, of ones where `flags` are true and zeros elsewhere."""
        ones = self.library.convert(flags, self.parts[0], self.parts[0].dtype)
        return Wide(self.semiring, ones, ones, self.xp.zeros_like(ones))

    def weights(self) -> Any:
        """Return plain weights, of which some may leave the range of floats."""
        mantissas, _, exponents = self.parts
        exponents = self.xp.where(mantissas != 0, exponents, exponents.clip(None, self._steepest))
        half = self.xp.floor(exponents / 2)
        return mantissas * power(half) * power(exponents - half)

    def logs(self) -> Any:
        """Return log weights. A zero gives -inf, with a gradient of zero."""
        (mantissas, _, exponents), where = self.parts, self.xp.where
        logs = self.xp.log(where(mantissas == 0, 1.0, mantissas)) + LOG2 * exponents
        return where(mantissas == 0, -math.inf, logs)

    def __mul__(self, other: Self) -> "Wide":
        return self.scaled(self.semiring, *self._products(other).parts)

    def _products(self, other: Self) -> "Wide":
        (a, gauge_a, exponent_a), (b, gauge_b, exponent_b) = self.parts, other.parts
        gauges = self.xp.where((a != 0) | (b != 0), gauge_a * gauge_b, 0.0)
        return Wide(self.semiring, a * b, gauges, exponent_a + exponent_b)

    def __truediv__(self, other: Self) -> "Wide":
        (a, gauge_a, exponent_a), (b, gauge_b, exponent_b) = self.parts, other.parts
        a = self.library.require((b != 0) | (a == 0), a, _refuse_division)
        gauges = self.xp.where(b != 0, gauge_a / self.xp.where(b != 0, gauge_b, 1.0), 0.0)
        quotients = a / self.xp.where(b != 0, b, 1.0)
        return self.scaled(self.semiring, quotients, gauges, exponent_a - exponent_b)

    def sum(self, axis: int) -> "Wide":
        """Add up along one axis, which stays with length one."""
        (mantissas, gauges, _), xp = self.parts, self.xp
        top = self._top(mantissas, axis, self._top(gauges, axis, 0.0))
        scale, reduce = self._relative(top), getattr(xp, _REDUCTIONS[self.semiring.add])
        mantissas = reduce(mantissas * scale, axis=axis, keepdims=True)
        gauges = xp.sum(gauges * scale, axis=axis, keepdims=True)
        return self.scaled(self.semiring, mantissas, gauges, top)

    def _sum_of_products(self, other: Self) -> "Wide":
        return self[..., None]._products(other[:, :, None]).sum(3)[:, :, :, 0]

    def __matmul__(self, other: Self) -> "Cells":
        """Multiply on plain floats if that is much quicker, and loses nothing."""
        cells = math.prod(self._result_shape(other))
        if self.shape[3] == 1:
            return self * other
        worthwhile = cells * self.shape[3] > 2 * (cells + self.size + other.size) + 4096
        if not worthwhile or self.semiring.add is not np.add:
            return self._by_terms(other)
        rows, columns = self._top(self.parts[0], 3, 0.0), other._top(other.parts[0], 2, 0.0)
        sums = self.library.matmul(self.plain(rows), other.plain(columns))
        quick = self.scaled(self.semiring, sums, 0.0, rows + columns)
        return self.library.either(trusted(sums), quick, lambda: self._by_terms(other))  # type: ignore[no-any-return]

    def levelled(self, lead: int = 1) -> tuple[Self, Any]:
        """Divide each table, after `lead` axes, by the power of two that brings it down to about 1.

        Also return the exponents.
        """
        (mantissas, gauges, exponents), flat = self.parts, self.flat(lead)
        shifts = flat._top(flat.parts[0], lead, 0.0)[..., 0]
        exponents = exponents - shifts.reshape((*shifts.shape, *[1] * (self.ndim - lead)))
        return type(self)(self.semiring, mantissas, gauges, exponents), shifts

    def narrowed(self) -> tuple[Cells, Any]:
        """Return `levelled` rows as plain weights, and the exponents."""
        cells, shifts = self.levelled()
        return Cells(self.semiring, cells.plain()), shifts

    def plain(self, top: Any = 0.0) -> Any:
        """Return plain weights in units of ``2 ** top``, which none may exceed by much."""
        return self.parts[0] * self._relative(top)

    def _top(self, counted: Any, axis: int, default: Any) -> Any:
        """Return the largest exponent along an axis, among the cells where `counted` is not 0."""
        exponents = self.xp.where(counted != 0, self.parts[2], -math.inf)
        top = self.xp.max(exponents, axis=axis, keepdims=True)
        return self.xp.where(top > -math.inf, top, default)

    def _relative(self, top: Any) -> Any:
        return power((self.parts[2] - top).clip(None, self._steepest))

    @property
    def _steepest(self) -> int:
        """The exponent at which gradients at zeros saturate, as an infinite one would give NaN."""
        return _format(self.parts[0])[1] // 3


def widened(cells: Cells) -> Cells:
    """Return the table that a contraction works on: wide floats, for weights and their logs."""
    if isinstance(cells, Wide):
        return cells
    if cells.semiring == LogSumExp:
        return cells.library.compiled(Wide.from_logs, 1)(cells.parts[0], SumProduct)  # type: ignore[no-any-return]
    if cells.semiring.in_logs is None:
        return cells
    return cells.library.compiled(Wide.from_weights, 1)(cells.parts[0], cells.semiring)  # type: ignore[no-any-return]


def trusted(sums: Any) -> Any:
    """Flag sums, of terms up to about one, that are accurate whatever underflowed inside them."""
    return abs(sums) >= 2.0 ** -(_format(sums)[1] // 2)


def lost(floats: Any) -> float:
    """Bound what underflow can take from a sum of terms up to about one."""
    return 2.0 ** (26 - _format(floats)[1])


def _format(floats: Any) -> tuple[int, int, Any]:
    """Return the bits of the mantissa, the bias of the exponent, and the integers as wide."""
    xp = library_of(floats).xp
    return (52, 1023, xp.int64) if floats.dtype.itemsize == 8 else (23, 127, xp.int32)


def exponent(sizes: Any) -> Any:
    """Return the whole part of the binary log of floats that are not negative."""
    bits, bias, integer = _format(sizes)
    found = ((sizes.view(integer) >> bits) - bias).clip(-bias, bias - 1)
    return library_of(sizes).xp.astype(found, sizes.dtype)


def power(exponents: Any) -> Any:
    """Return ``2 ** exponents`` exactly, for whole exponents, or 0 if that would underflow."""
    bits, bias, integer = _format(exponents)
    biased = library_of(exponents).xp.astype(exponents.clip(-bias, bias) + bias, integer)
    return (biased << bits).view(exponents.dtype)


def _refuse_division() -> None:
    raise ModelError("division of a non-zero cell by zero")
