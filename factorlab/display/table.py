"""Tables with labelled rows and columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np

from factorlab.display.svg import ACCENT, GREY
from factorlab.display.words import LONGEST, columns, number, plain

MOST_ROWS, MOST_COLUMNS = 24, 12
GAP = "..."
Axis = tuple[str, Sequence[Any]]  # a name, and the labels


@dataclass(frozen=True)
class Table:
    """Rows of cells.

    Attributes
    ----------
    head : list
        A heading for each column, or none at all.
    rows : list of list
    keys : int
        How many columns, from the left, hold labels. The others hold numbers, or finished text.
    across : str
        A heading over all the other columns.
    caption : str
    shaded : bool
        Whether the numbers are probabilities, and tint their cells.
    """

    head: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    keys: int = 1
    across: str = ""
    caption: str = ""
    shaded: bool = False

    def _written(self, row: Sequence[Any], digits: int) -> list[str]:
        return [
            plain(cell, LONGEST if i < self.keys else 4 * LONGEST)
            if i < self.keys or isinstance(cell, str)
            else number(cell, digits)
            for i, cell in enumerate(row)
        ]

    def _sides(self) -> list[str]:
        """Align labels and columns of words to the left, and numbers to the right."""
        return [
            "left" if i < self.keys or all(isinstance(cell, str) for cell in column) else "right"
            for i, column in enumerate(zip(*self.rows or [self.head], strict=True))
        ]

    def html(self) -> str:
        """Write an HTML table."""
        sides, lines = self._sides(), []
        if self.across:
            blank = f'<th colspan="{self.keys}"></th>' * bool(self.keys)
            span = f'colspan="{len(sides) - self.keys}" style="text-align:center;padding:2px 8px"'
            lines.append(f"<tr>{blank}<th {span}>{escape(plain(self.across))}</th></tr>")
        if self.head:
            cells = map(_cell, ["th"] * len(sides), map(plain, self.head), sides)
            lines.append(f'<tr style="border-bottom:1px solid {GREY}">{"".join(cells)}</tr>')
        for row in self.rows:
            tints = [self._tint(cell) * (i >= self.keys) for i, cell in enumerate(row)]
            cells = map(_cell, ["td"] * len(row), self._written(row, 4), sides, tints)
            lines.append(f'<tr style="background:none">{"".join(cells)}</tr>')
        caption = (
            '<caption style="caption-side:top;text-align:left;color:inherit;white-space:nowrap;'
            f'padding:2px 8px">{escape(plain(self.caption, None))}</caption>'
        )
        return (
            '<table style="border-collapse:collapse;margin:0;font:inherit;color:inherit;'
            f'white-space:pre">{caption * bool(self.caption)}{"".join(lines)}</table>'
        )

    def _tint(self, cell: Any) -> str:
        if self.shaded and isinstance(cell, float | np.floating) and 0 < cell <= 1:
            return f";background:{ACCENT}{round(130 * cell):02x}"
        return ""

    def text(self) -> str:
        """Write aligned columns."""
        lines = [self._written(row, 6) for row in self.rows]
        if self.head:
            head = list(map(plain, self.head))
            if self.across:
                head[self.keys] = f"{plain(self.across)}={head[self.keys]}"
            lines.insert(0, head)
        sides, widths = self._sides(), [max(map(columns, c)) for c in zip(*lines, strict=True)]

        def pad(cell: str, side: str, width: int) -> str:
            space = " " * (width - columns(cell))
            return cell + space if side == "left" else space + cell

        body = ["  ".join(map(pad, line, sides, widths)) for line in lines]
        return "\n".join([plain(self.caption, None)] * bool(self.caption) + body)


def _cell(tag: str, text: str, side: str, tint: str = "") -> str:
    return f'<{tag} style="text-align:{side};padding:2px 8px{tint}">{escape(text)}</{tag}>'


def ends(count: int, most: int) -> list[int | None]:
    """Choose all of `count` places, or the first and last few with None between them."""
    if count <= most:
        return list(range(count))
    return [*range(most // 2), None, *range(count - most // 4, count)]


def tabulate(
    down: Sequence[Axis],
    head: Sequence[Any],
    row: Callable[[tuple[int, ...]], Sequence[Any]],
    most: int = MOST_ROWS,
    **options: Any,
) -> Table:
    """Make a row for each combination of the labels of `down`, and leave out a long middle.

    `row` takes the labels' positions, and returns a value for each of `head`. Only the rows that
    are shown are asked for.
    """
    shape, across = [len(labels) for _, labels in down], ends(len(head), MOST_COLUMNS)
    rows: list[list[Any]] = []
    for place in ends(math.prod(shape), most):
        if place is None:
            rows.append([GAP] * (len(down) + len(across)))
            continue
        at = tuple([int(i) for i in np.unravel_index(place, shape)])
        keys, values = [labels[i] for (_, labels), i in zip(down, at, strict=True)], row(at)
        rows.append(keys + [GAP if i is None else values[i] for i in across])
    names = [name for name, _ in down] + [GAP if i is None else head[i] for i in across]
    return Table(names if any(name != "" for name in names) else [], rows, len(down), **options)


def of_array(axes: Sequence[Axis], values: Any, **options: Any) -> Table:
    """Lay an array out with its last axis across, and its other axes down."""
    if not axes:
        return Table([], [[values[()]]], 0, **options)
    *down, (name, labels) = axes
    if not down:
        return tabulate(axes, [""], lambda at: [values[at]], **options)
    return tabulate(down, labels, values.__getitem__, across=name, **options)


def of_facts(**facts: Any) -> Table:
    """Make a row of each name and value."""
    rows = [
        [name.replace("_", " "), value if isinstance(value, str) else number(value, 6)]
        for name, value in facts.items()
    ]
    return Table([], rows)
