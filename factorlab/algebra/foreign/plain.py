"""Sums of products on plain floats, with one scale for each row of a table.

Tables are levelled every few steps. Until then an underflow can only have a small absolute effect,
so a table is right if all of its cells are far above that, or if no term can have been small. Only
the first keeps the gradients in range, as the one by a zero has no bound.
"""

import math
import string
from collections.abc import Sequence
from typing import Any, NamedTuple

from factorlab.algebra.array_executor import take
from factorlab.algebra.foreign.cells import Cells, Wide, exponent, power, trusted, widened
from factorlab.algebra.foreign.libraries import library_of
from factorlab.algebra.semirings import SumProduct
from factorlab.aliases import Scope

HEADROOM = {4: 12, 8: 48}  # bits that cells may grow by before they are levelled, by itemsize


class Scaled(NamedTuple):
    """The weights ``cells * 2 ** shift``, with a first axis of rows or of length one.

    No term of a cell is between zero and `low`, unless that is None for unknown. No cell is above
    ``2 ** high``.
    """

    cells: Any
    shift: Any
    low: Any
    high: float = 1.0


class Plain:
    """The steps of one pass, and a record of whether they were right."""

    def __init__(self, inputs: Sequence[Cells]) -> None:
        self.library, self._right = inputs[0].library, list[Any]()
        self._zeros = not any(self.library.may_differentiate(x.parts[0]) for x in inputs)

    def enter(self, inputs: Sequence[Cells]) -> list[Scaled]:
        """Level weights, wide or not, or their logs. Those of one shape go together."""
        groups: dict[Any, list[int]] = {}
        for i, table in enumerate(inputs):
            groups.setdefault((type(table), table.semiring, table.shape), []).append(i)
        found, narrow = dict[int, Scaled](), self.library.compiled(_narrow, 1, 2)
        for group in groups.values():
            first, *rest = (inputs[i] for i in group)
            parts = narrow(first.join(*rest), len(group), self._zeros)
            columns = [[None] * len(group) if x is None else list(x) for x in parts]
            found.update(zip(group, map(Scaled, *columns), strict=True))
        return [found[i] for i in range(len(inputs))]

    @staticmethod
    def take(table: Scaled, *where: Any) -> Scaled:
        """Do what `array_executor.take` does."""
        cells: Any = Cells(SumProduct, table.cells)
        cells = take(cells, *where)
        return table._replace(cells=cells.parts[0])

    def contract(
        self, a: Scaled, b: Scaled, in_a: Scope, in_b: Scope, out: Scope, sizes: Scope
    ) -> Scaled:
        """Contract two tables, and level the result if it may have grown far."""
        cells = self.library.compiled(_product, 2, 3, 4, 5)(
            a.cells, b.cells, in_a, in_b, out, sizes
        )
        terms = math.prod(n for v, n in enumerate(sizes) if v not in out)
        low = a.low * b.low if self._zeros else None
        product = Scaled(cells, a.shift + b.shift, low, a.high + b.high + math.log2(terms))
        return self._checked(product) if product.high > HEADROOM[cells.dtype.itemsize] else product

    def _checked(self, table: Scaled) -> Scaled:
        *parts, right = self.library.compiled(_level)(*table[:3], 2.0 ** (-table.high / 2))
        self._right.append(right)
        return Scaled(*parts)

    def leave(self, outputs: Sequence[Scaled]) -> tuple[Any, list[Cells]]:
        """Return flags that are all true if the outputs are right, and those as wide floats."""
        wide = [self.library.compiled(_widen)(*self._checked(table)[:2]) for table in outputs]
        return self.library.xp.concat(self._right), wide


def _narrow(table: Cells, count: int, zeros: bool) -> list[Any]:
    """Return the parts of `count` levelled tables that came end to end, along a new first axis."""
    shift, plain = 0.0, type(table) is Cells and table.semiring == SumProduct
    present = (table := table if plain else widened(table)).parts[0] != 0
    if not plain:
        table, shift = table.narrowed()
    cells, sizes, moved = _levelled(table.parts[0])
    low = (_least(sizes, present) * power(-moved)).clip(None, 1.0) if zeros else None
    parts = cells, shift + moved, low
    return [x if x is None else x.reshape(count, -1, *x.shape[1:]) for x in parts]


def _level(cells: Any, shift: Any, low: Any, margin: float) -> tuple[Any, Any, Any, Any]:
    """Return the parts of a levelled table, and flags that say which rows were right."""
    cells, sizes, moved = _levelled(cells)
    least = _by_row("min", sizes)
    right = trusted(least * margin)
    if low is not None:
        if not library_of(cells).holds(least != 0):
            right, least = right | trusted(low), _least(sizes, sizes != 0)
        low = (least * power(-moved)).clip(None, 1.0)
    return cells, shift + moved, low, right


def _levelled(cells: Any) -> tuple[Any, Any, Any]:
    """Return cells that are levelled by powers of two, their former sizes, and the exponents."""
    library = library_of(cells)
    tops = _by_row("max", sizes := abs(library.detach(cells)))
    moved = library.xp.where(tops != 0, exponent(tops), 0.0)
    return cells * _column(power(-moved), cells), sizes, moved


def _least(sizes: Any, present: Any) -> Any:
    return _by_row("min", library_of(sizes).xp.where(present, sizes, math.inf))


def _by_row(reduction: str, cells: Any) -> Any:
    return getattr(library_of(cells).xp, reduction)(cells, axis=tuple(range(1, cells.ndim)))


def _column(values: Any, cells: Any) -> Any:
    return values.reshape(-1, *[1] * (cells.ndim - 1))


def _widen(cells: Any, shift: Any) -> Wide:
    return Wide.scaled(SumProduct, cells, 1.0, _column(shift, cells))


def _product(a: Any, b: Any, in_a: Scope, in_b: Scope, out: Scope, sizes: Scope) -> Any:
    library, held = library_of(a), [v for v in out if v in in_a or v in in_b]
    x, y, z = ("".join([string.ascii_letters[v] for v in axes]) for axes in (in_a, in_b, held))
    rows = ["Z" if len(table) > 1 else "" for table in (a, b)]
    a, b = (table if row else table[0] for table, row in zip((a, b), rows, strict=True))
    cells = library.einsum(f"{rows[0]}{x},{rows[1]}{y}->{max(rows)}{z}", a, b)
    cells = cells if any(rows) else cells[None]
    if len(held) == len(out):
        return cells
    cells = cells.reshape(len(cells), *(sizes[v] if v in held else 1 for v in out))
    return library.xp.broadcast_to(cells, (len(cells), *(sizes[v] for v in out)))
