"""Work out a table's separator, and the line of its header, from its first lines."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from factorlab.algebra.variable import spelling
from factorlab.errors import FormatError
from factorlab.io.tables.cells import unguarded
from factorlab.io.tables.header import (
    Row,
    all_numbers,
    count_named,
    find_header,
    is_word,
    looks_like_data,
)

SPACES, ALONE = " ", "\x1f"  # any run of blanks; and none, for one column

_SEPARATORS = ("\t", ";", ",", "|", SPACES, ALONE)  # from the least likely to stand in a cell
HEAD = 200  # rows that are looked at


class Layout(NamedTuple):
    """How a table is written."""

    sep: str
    names: list[str]  # empty for a column that has none
    skipped: int  # lines above the first row of data
    evidence: tuple[int, ...]  # for this reading, to compare with others
    rival: Row | None = None  # a later row that may be the header


def rows_of(text: str, sep: str, strict: bool = False) -> Iterator[Row]:
    """Split text into rows, one by one, so that the first cost nothing of the rest."""
    line = ""

    def lines() -> Iterator[str]:
        nonlocal line
        for found in re.finditer(r".*\n|.+", text):
            line = found[0].replace("\t", " ").strip(" \n") + "\n" if sep == SPACES else found[0]
            yield line

    reader, start = csv.reader(lines(), delimiter=sep, skipinitialspace=True, strict=strict), 0
    try:
        for cells in reader:
            prose = sep != SPACES and 0 < line.count(sep + " ") == len(cells) - 1
            yield Row(start, reader.line_num, cells, prose)
            start = reader.line_num
    except csv.Error as error:
        raise FormatError(f"line {start + 1}: is a quote never closed? {error}") from None


def filled(rows: Iterable[Row]) -> Iterator[Row]:
    """Leave out the empty rows."""
    return (row for row in rows if "".join(row.cells).strip())


def find_layout(
    text: str,
    variables: Collection[str],
    names: list[str] | None,
    sep: str | None,
    skip: int | None,
) -> Layout:
    """Choose the reading in which the header names most `variables`, and most rows fit it."""
    if skip:
        *above, rest = (text + "\n").split("\n", min(skip, len(text) + 1))
        text = "\n" * len(above) + rest
    known, found = set(map(spelling, variables)), []
    for candidate in _SEPARATORS if sep is None else [sep]:
        rows = list(itertools.islice(filled(rows_of(text, candidate)), HEAD))
        if names is not None:
            found.append(_without_header(rows, candidate, names, skip))
        elif rows:
            found.append(_with_header(rows, candidate, known, skip is None))
        else:
            raise FormatError(f"line {(skip or 0) + 1}: the file holds no table")
    layout = max(found, key=lambda layout: layout.evidence)
    if rival := layout.rival:
        raise FormatError(
            f"line {layout.skipped}: this may be the header, or a title above the header on line "
            f"{rival.start + 1}; give skip={layout.skipped - 1} or skip={rival.start}"
        )
    return layout


def _without_header(rows: list[Row], sep: str, names: list[str], skip: int | None) -> Layout:
    """Skip only titles of one word. Any other short row may be data, and is refused later."""
    fitting = [row for row in rows if len(names) in (len(row.cells), row.used)]
    firsts = {row.cells[0] for row in fitting if row.used > 1}

    def is_title(row: Row) -> bool:
        lone = row.used == 1 and is_word(row.cells[0]) and row.cells[0] not in firsts
        return lone and (all_numbers(firsts) or (len(row.cells) == 1 and len(names) > 2))

    if skip is None and firsts:
        titles = len(list(itertools.takewhile(is_title, rows)))
        skip = rows[titles].start if titles else 0
    return Layout(sep, names, skip or 0, (len(fitting),))


def _with_header(rows: list[Row], sep: str, known: set[str], titled: bool) -> Layout:
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda count: (widths[count], count))
    at, rival = find_header(rows, width, known) if titled else (0, None)
    header, below = rows[at], rows[at + 1 :]
    cells, most = list(map(unguarded, header.cells)), count_named(header, known)
    if sep == SPACES and cells[0] == "#" and len(cells) > width:  # as NumPy writes it
        del cells[0]
    counted = len(below) > 1 and all(row.cells[0] == str(i) for i, row in enumerate(below, 1))
    if counted and len(cells) == width - 1 and (sep, width) != (",", 2):  # R's row names; not 1,5
        cells.insert(0, "")
    fitting = sum(row.used <= len(cells) <= len(row.cells) for row in below)
    unsplit = len(cells) == 1 and sep != "," and re.search("[\t;,]", cells[0])
    plausible = bool(most) or not (unsplit or looks_like_data(cells))
    # Labels may hold spaces, so those separate only if the rows agree.
    several = len(cells) > 1 and (sep != SPACES or 10 * fitting >= 7 * len(below))
    named = most > 0 and 2 * fitting >= len(below)
    tabbed = several and sep == "\t" and fitting == len(below)  # a title's words are no columns
    evidence = named, most, plausible, several, tabbed, fitting, -header.start
    return Layout(sep, cells, header.stop, evidence, rival)
