"""Work out a table's separator, and the line of its header, from its first lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from factorlab.algebra.variable import spelling
from factorlab.errors import FormatError
from factorlab.io.tables.cells import MISSING, NUMBER, unguarded

SPACES, ALONE = " ", "\x1f"  # any run of blanks; and none, for one column

_SEPARATORS = ("\t", ";", ",", "|", SPACES, ALONE)  # from the least likely to stand in a cell
HEAD = 200  # rows that are looked at


class Row(NamedTuple):
    """The cells that stand on the lines after `start` and up to `stop`."""

    start: int
    stop: int
    cells: list[str]


class Layout(NamedTuple):
    """How a table is written."""

    sep: str
    names: list[str]  # empty for a column that has none
    skipped: int  # lines above the first row of data
    evidence: tuple[int, ...] = ()  # for this reading, to compare with others


def rows_of(text: str, sep: str, strict: bool = False) -> Iterator[Row]:
    """Split text into rows, one by one, so that the first cost nothing of the rest."""
    lines = (line[0] for line in re.finditer(r".*\n|.+", text))
    if sep == SPACES:
        lines = (line.replace("\t", " ").strip(" \n") + "\n" for line in lines)
    reader, start = csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            yield Row(start, reader.line_num, cells)
            start = reader.line_num
    except csv.Error as error:
        raise FormatError(f"line {start + 1}: is a quote never closed? {error}") from None


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """Leave out the empty rows."""
    return (row for row in rows if "".join(row.cells).strip())


def find_layout(
    text: str, variables: Collection[str], names: Sequence[str] | None, sep: str | None
) -> Layout:
    """Choose the reading in which the header names most `variables`, and most rows fit it."""
    known, found = set(map(spelling, variables)), []
    for candidate in _SEPARATORS if sep is None else [sep]:
        rows = list(itertools.islice(filled(rows_of(text, candidate)), HEAD))
        if not rows and names is None:
            raise FormatError("line 1: the file holds no table")
        if names is not None:
            found.append(_without_header(rows, candidate, list(names)))
        else:
            found.append(_with_header(rows, candidate, known))
    return max(found, key=lambda layout: layout.evidence)


def _without_header(rows: list[Row], sep: str, names: list[str]) -> Layout:
    """Skip only titles of one cell. Any other short row may be data, and is refused later."""
    fitting = sum(len(names) in (len(row.cells), _used(row)) for row in rows)
    titles = itertools.takewhile(lambda row: len(row.cells) == 1 and len(names) > 2, rows)
    return Layout(sep, names, max((row.stop for row in titles if fitting), default=0), (fitting,))


def _with_header(rows: list[Row], sep: str, known: set[str]) -> Layout:
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda count: (widths[count], count))
    at = _header_at(rows, width, known)
    header, below = rows[at], rows[at + 1 :]
    cells, most = list(map(unguarded, header.cells)), _count_named(header, known)
    counted = len(below) > 1 and all(row.cells[0] == str(i) for i, row in enumerate(below, 1))
    if counted and len(cells) == width - 1:  # R's row names
        cells.insert(0, "")
    fitting = sum(_used(row) <= len(cells) <= len(row.cells) for row in below)
    unsplit = len(cells) == 1 and sep != "," and re.search("[\t;,]", cells[0])
    plausible = bool(most) or not (unsplit or looks_like_data(cells))
    # Labels may hold spaces, so those separate only if the rows agree.
    several = len(cells) > 1 and (sep != SPACES or 10 * fitting >= 7 * len(below))
    evidence = (
        most > 0 and 2 * fitting >= len(below),
        most,
        plausible,
        several,
        fitting,
        -header.start,
    )
    return Layout(sep, cells, header.stop, evidence)


def _header_at(rows: list[Row], width: int, known: set[str]) -> int:
    """Find the header below any titles, by the variables that it names or else by its form."""
    if _used(rows[0]) >= width > 1 and _numbers(rows[0].cells):  # data, if anything, and no title
        return 0
    named = {i: count for i, row in enumerate(rows[:50]) if (count := _count_named(row, known))}
    if named:
        off = {i: abs(len(rows[i].cells) - width) for i in named}
        return max(named, key=lambda i: (off[i] <= 1, named[i], -off[i]))
    at = next((i for i, row in enumerate(rows) if _may_be_header(row, width)), 0)
    if width > 1 and at + 2 < len(rows):  # a title may have as many cells as the header
        first, second = rows[at : at + 2]
        signs = (first.stop < second.start) + (_used(first) < width or _numbers(first.cells[-1:]))
        return at + (signs > 0 and _heads(second, rows[at + 2 :], signs > 1))
    return at


def _heads(row: Row, below: list[Row], likely: bool) -> bool:
    """Say whether a row has words that its columns do not, and is `likely` or well founded."""
    columns = list(zip(*(other.cells for other in below), strict=False))
    pairs = zip(row.cells, columns, strict=False)
    unlike = all(
        x.strip() not in ("", *MISSING, *under) and not _numbers([x]) for x, under in pairs
    )
    repeating = len(below) >= 20 and any(4 * len(set(under)) < len(below) for under in columns)
    return unlike and (likely or repeating or any(map(_numbers, columns)))


def _numbers(cells: Iterable[str]) -> bool:
    words = list(filter(None, map(str.strip, cells)))
    return bool(words) and all(map(NUMBER.fullmatch, words))


def _count_named(row: Row, known: set[str]) -> int:
    """Count the variables that a row names."""
    return len(known and known.intersection(spelling(unguarded(cell)) for cell in row.cells))


def _used(row: Row) -> int:
    """Count the cells up to the last that is not empty."""
    return max(i for i, cell in enumerate(row.cells, 1) if cell.strip())


def _may_be_header(row: Row, width: int) -> bool:
    """Tell a header from a title, which is short, padded with empty cells, or a comment."""
    if width > 1 and (row.cells[0].startswith("# ") or _used(row) == 1):
        return False
    return len(row.cells) >= width - 1 and 2 * sum(map(bool, row.cells)) >= width


def looks_like_data(cells: Sequence[str]) -> bool:
    """Say whether a header is all numbers, and not a count of the columns."""
    words = [cell.strip() for cell in cells if cell.strip()]
    counted = any(words == list(map(str, range(i, i + len(words)))) for i in (0, 1))
    return _numbers(words) and not (counted and len(words) > 2)
