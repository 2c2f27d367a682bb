"""Tell a table's header from the titles above it and the data below it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from factorlab.algebra.variable import spelling
from factorlab.io.tables.cells import MISSING, MOSTLY_MISSING, NUMBER, unguarded

_GAPS = {"", *MISSING, *MOSTLY_MISSING}
_MOST_TITLES = 10  # of those that are as wide as the table


class Row(NamedTuple):
    """The cells that stand on the lines after `start` and up to `stop`."""

    start: int
    stop: int
    cells: list[str]
    prose: bool  # each separator has a space after it

    @property
    def used(self) -> int:
        """The number of cells up to the last that is not empty."""
        return max(i for i, cell in enumerate(self.cells, 1) if cell.strip())


def find_header(rows: list[Row], width: int, known: set[str]) -> tuple[int, Row | None]:
    """Return the header's place among `rows`, and any later row that may be the header instead.

    It goes by the variables that a row names, or else by its form.
    """
    if rows[0].used >= width > 1 and all_numbers(rows[0].cells):  # data, if anything, and no title
        return 0, None
    named = {i: count for i, row in enumerate(rows[:50]) if (count := count_named(row, known))}
    if named:
        off = {i: abs(len(rows[i].cells) - width) for i in named}
        return max(named, key=lambda i: (off[i] <= 1, named[i], -off[i])), None
    first = next((i for i, row in enumerate(rows) if _wide_enough(row, width)), 0)
    found: tuple[int, Row | None] = first, None
    for at in range(first + 1, min(first + _MOST_TITLES, len(rows) - 1)):
        row, below = rows[at], rows[at + 1 :]
        words = {cell.strip() for cell in row.cells if is_word(cell)}
        if not words or any(cell.strip() in words for other in below for cell in other.cells):
            break  # the data has begun
        names = row.cells if row.cells[0] else row.cells[1:]  # an index has none
        if _wide_enough(row, width) and all(map(is_word, names)):
            signs, contrast = _signs_of_titles(rows[first:at], row, below), _contrast(row, below)
            cases = any(all_numbers(title.cells[1:]) for title in rows[first + 1 : at])
            if (signs > 1 or signs + contrast > 2) and not cases:
                found = at, None
            elif signs + contrast > 1:
                found = found[0], row
    return found


def _wide_enough(row: Row, width: int) -> bool:
    """Rule out a title that is short, or mostly padding."""
    filled = sum(map(bool, row.cells))
    return len(row.cells) >= width - 1 and 2 * filled >= width and row.used >= min(width, 2)


def _signs_of_titles(titles: list[Row], header: Row, below: list[Row]) -> int:
    """Count the ways in which `titles` are unlike the rows of a table."""
    return sum(
        [
            titles[-1].stop < header.start and header.stop == below[0].start,
            all("" in title.cells[1 : len(header.cells)] for title in titles),
            2 * all(title.cells[0].startswith("# ") for title in titles),
            titles[0].prose and not header.prose,
            all_numbers(titles[0].cells[-1:]),
        ]
    )


def _contrast(row: Row, below: list[Row]) -> int:
    """Rate from 0 to 2 how odd a row of data would be whose words never come again."""
    columns = list(zip(*(other.cells for other in below), strict=False))
    pairs = zip(row.cells, columns, strict=False)
    if any(cell[:1].isalpha() and all_numbers(set(under) - _GAPS) for cell, under in pairs):
        return 2
    labels = [len(set(under)) for under in columns]
    if len(below) * sum(3 * count <= len(below) for count in labels) >= 20:
        return 2
    return int(len(below) > 2 and min(labels) < len(below))


def is_word(cell: str) -> bool:
    """Say whether a cell is neither a gap nor a number."""
    return cell.strip() not in _GAPS and not NUMBER.fullmatch(cell.strip())


def all_numbers(cells: Iterable[str]) -> bool:
    """Say whether some cells are filled, and only with numbers."""
    words = list(filter(None, map(str.strip, cells)))
    return bool(words) and all(map(NUMBER.fullmatch, words))


def count_named(row: Row, known: set[str]) -> int:
    """Count the variables that a row names."""
    return len(known and known.intersection(spelling(unguarded(cell)) for cell in row.cells))


def looks_like_data(cells: Sequence[str]) -> bool:
    """Say whether a header is all numbers, and not a count of the columns."""
    words = [cell.strip() for cell in cells if cell.strip()]
    counted = any(words == list(map(str, range(i, i + len(words)))) for i in (0, 1))
    return all_numbers(words) and not (counted and len(words) > 2)
