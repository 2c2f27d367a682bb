"""Read a table of data."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, FormatError
from factorlab.io.source import Path, Source
from factorlab.io.tables.cells import MISSING, NUMBER
from factorlab.io.tables.header import is_word, looks_like_data
from factorlab.io.tables.layout import find_layout
from factorlab.io.tables.splitting import Body, Column
from factorlab.io.tables.typist import AmbiguousCellError, Typist
from factorlab.models.columns import CellError, column_names, pick_columns
from factorlab.models.dbn import DBN

MOST_BYTES = 1 << 30  # of a data file, before and after decompression

_TOTALS = re.compile(
    r"(?:grand )?totals?|totaal|totale|sum|summ[ae]|somme|suma|gesamt(?:ergebnis)?|average|mean",
    re.IGNORECASE,
)


def read_table(
    path: Path,
    model: Any,
    names: Sequence[str] | None,
    skip: int | None,
    sep: str | None,
    decimal: str | None,
    missing: Collection[str] | None,
    keep_empty: bool | None,
    encoding: str,
) -> pd.DataFrame:
    """Do the work of `factorlab.read_data`."""
    _check_options(model, skip, sep, decimal)
    headers, gaps = _texts("names", names), _texts("missing", missing)
    if headers == []:
        raise FormatError("names must list the columns")
    variables = list(model.variables.values()) if model is not None else []
    source, accepted = _read_text(path, encoding), column_names(variables)
    in_time = isinstance(model, DBN) or getattr(model, "sequential", False)
    try:
        layout = find_layout(source.text, accepted, headers, sep, skip)
        body = Body(source.text, layout)
        rows = _kept_rows(body, keep_empty, in_time)
        columns = _named(body.columns, rows, accepted, layout.skipped)
        if names is not None or (model is None and skip is None):
            _check_header(columns, names is not None, layout.skipped)
        if len(rows) > 1 and columns and _is_footer(columns, rows, accepted):
            line = body.line(int(rows[-1]))
            raise FormatError(f"line {line}: a row of totals or a note is no case; remove it")
    except FormatError as error:
        raise FormatError(f"{source.name}, {error}") from None
    try:
        if variables:
            pick_columns(variables, dict.fromkeys(column.name for column in columns))
        typist = Typist(columns, accepted, layout.sep, decimal, gaps)
        converted = {column.name: typist.convert(column) for column in columns}
    except CellError as error:
        kind = FormatError if isinstance(error, AmbiguousCellError) else EvidenceError
        raise kind(f"{source.name}, line {body.line(int(rows[error.row]))}: {error}") from None
    except EvidenceError as error:
        raise EvidenceError(f"{source.name}: {error}") from None
    index = converted.pop("", None)
    return pd.DataFrame(converted, index, copy=False)


def _check_options(model: Any, skip: Any, sep: Any, decimal: Any) -> None:
    if model is not None and not hasattr(model, "variables"):
        raise FormatError(f"expected a model after the path, not a {type(model).__name__}")
    if decimal not in (None, ".", ","):
        raise FormatError(f"decimal must be '.' or ',', not {decimal!r}")
    if sep is not None and not re.fullmatch(r'[^"\r\n\0\x80-\U0010ffff]', str(sep)):
        raise FormatError(f"sep must be one ASCII character, not {sep!r}")
    if skip is not None and not (isinstance(skip, int) and skip >= 0):
        raise FormatError(f"skip must be a number of lines, not {skip!r}")


def _texts(option: str, given: Any) -> list[str] | None:
    if isinstance(given, str) or not isinstance(given, Iterable | None):
        raise FormatError(f"{option} must be a list of strings, not {given!r}")
    return None if given is None else list(map(str, given))


def _read_text(path: Path, encoding: str) -> Source:
    source = Source.read(path, MOST_BYTES)
    if source.data.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise FormatError(f"{source.name}: is a workbook or an archive; save the table as CSV")
    try:
        source.text = source.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        line = source.data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise source.error_in(
            line,
            f"this is not {encoding.upper().removesuffix('-SIG')} text; save it so, or give its "
            "encoding, such as cp1252 or utf-16",
        ) from None
    except LookupError as error:
        raise FormatError(f"{source.name}: {error}") from None
    return source


def _kept_rows(body: Body, keep_empty: bool | None, in_time: bool) -> Array:
    rows = np.flatnonzero(~body.empty)
    if not len(rows) or rows[-1] < len(rows):
        return rows
    if keep_empty is None and in_time:
        line = body.line(int(body.empty.argmax()))
        raise FormatError(
            f"line {line}: this empty row may be a step with nothing observed, or no step; "
            "give keep_empty, or mark its cells with '?'"
        )
    return np.arange(rows[-1] + 1) if keep_empty else rows


def _named(
    columns: list[Column], rows: Array, variables: Mapping[str, Variable], line: int
) -> list[Column]:
    """Keep `rows`, and settle the names. A first column without one is the index."""
    kept = []
    for number, column in enumerate(columns):
        if len(rows) < len(column.codes):
            column.codes = column.codes[rows]
        column.name = column.name if column.name in variables else column.name.strip()
        if column.name or not column.rows_with("").all():
            column.name = column.name or (f"Unnamed: {number}" if number else "")
            kept.append(column)
    for name, count in Counter(column.name for column in kept).most_common(1):
        if count > 1:
            raise FormatError(
                f"line {max(line, 1)}: several columns are named {name!r}; "
                "if this line is no header, give names="
            )
    return kept


def _check_header(columns: list[Column], given: bool, line: int) -> None:
    """Refuse to take a row of data for the header, or the reverse."""
    named = [column for column in columns if column.name]
    if not named or not len(named[0].codes):
        return
    if given:
        if all(column.words[column.codes[0]] == column.name for column in named):
            raise FormatError(f"line {line + 1}: this is a header, so leave out names=")
        return
    again = [column.name in column.words or column.name in MISSING for column in named]
    numbers = [bool(NUMBER.fullmatch(column.name)) for column in named]
    if looks_like_data([c.name for c in named]) or (any(again) and all(map(max, again, numbers))):
        raise FormatError(
            f"line {line}: this does not look like a header, as its cells are numbers or stand "
            f"again below it; give names= if there is none, or skip={line - 1} if it is one"
        )


def _is_footer(columns: list[Column], rows: Array, variables: Collection[str]) -> bool:
    """Say whether the last row alone starts with a word such as Total, or is a note set apart."""
    first = columns[0]
    word, *rest = (column.words[column.codes[-1]] for column in columns)
    note = rows[-1] - rows[-2] > 1 and " " in word and bool(rest) and not any(rest)
    odd = note or (bool(_TOTALS.fullmatch(word.rstrip(":"))) and not any(map(is_word, rest)))
    return odd and first.name not in variables and int(first.rows_with(word).sum()) == 1
