"""Match a table's columns to variables, and encode one variable's cells."""

import contextlib
import numbers
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.variable import Variable, is_missing, spelling
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, listing
from factorlab.models.labels import Coded

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = -2
COMPONENT = re.compile(r"(.+)\[(\d{1,9})\]", re.DOTALL)

_SEPARATORS = re.compile(r"""[\s_.#\-'"\[\]\ufeff]""")


class CellError(EvidenceError):
    """A cell holds no value of its variable. `row` is its position."""

    row: int

    @classmethod
    def at(cls, index: "pd.Index[Any]", row: int, column: str, message: str) -> "CellError":
        """Make the error, which names the row by its label in `index`."""
        error = cls(f"row {index[row : row + 1].tolist()[0]!r}, column {column!r}: {message}")
        error.row = row
        return error


def headers_of(data: Any) -> list[tuple[Any, Any]]:
    """List each column's name and its key in `data`. The column ``3`` has the name ``"3"``."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise EvidenceError(
            f"data must be a DataFrame or map names to columns, not be {type(data).__name__}"
        )
    if hasattr(data, "collect_schema") and not hasattr(data, "get_column"):
        raise EvidenceError("the data is a LazyFrame; call its collect()")
    keys = data if isinstance(data, Mapping) else data.columns
    return [(str(key) if isinstance(key, str | numbers.Integral) else key, key) for key in keys]


def column_names(variables: Iterable[Variable]) -> dict[str, Variable]:
    """Map each name that a column may have to its variable."""
    return {
        name: v
        for v in variables
        for name in (v.name, *(f"{v.name}[{i}]" for i in range(v.dim or 0)))
    }


def pick_columns(variables: Sequence[Variable], data: Any) -> dict[str, Any]:
    """Pick out the columns that name variables, or components of vectors."""
    headers, accepted = headers_of(data), column_names(variables)
    names = [name for name, _ in headers]
    used = [name for name in names if name in accepted]
    refuse_repeats(used)
    for name in getattr(getattr(data, "index", None), "names", ()):
        if name in accepted and name not in used:
            raise EvidenceError(f"the variable {name!r} is in the data's index; call reset_index()")
    if others := [name for name in names if name not in accepted]:
        given = set(used)
        absent = [n for n, v in accepted.items() if n not in given and v.name not in given]
        begun = {accepted[name].name for name in used}  # vectors, given by their components
        absent = [name for name in absent if name not in begun]
        refuse_near_misses(others, absent)
        for name in others:
            part = COMPONENT.fullmatch(str(name))
            if part and part[1] in accepted and not accepted[part[1]].discrete:
                valid = listing(accepted[part[1]].columns)
                raise EvidenceError(f"the column {name!r} is none of {valid}")
    if not used:
        raise EvidenceError(
            f"the data names no variable: its columns are {listing(names)}, "
            f"and the variables are {listing(v.name for v in variables)}"
        )
    return {name: data[key] for name, key in headers if name in accepted}


def refuse_repeats(names: list[Any]) -> None:
    """Refuse columns that share a name."""
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        raise EvidenceError(f"the data has several columns named {repeated!r}")


def refuse_near_misses(headers: Iterable[Any], absent: Collection[str]) -> None:
    """Refuse a column that was probably meant for one of the variables that have none.

    It differs in case, spaces and punctuation, or by one slip in a name of four letters or more.
    """
    slips = {slip: name for name in absent for slip in _slips(name, "variable", "column")}
    for header in headers if slips else ():
        for slip in _slips(header, "column", "variable"):
            if slip in slips:
                raise EvidenceError(
                    f"the column {header!r} nearly names the variable {slips[slip]!r}, "
                    "which has no column; rename or drop it"
                )


def _slips(name: Any, side: str, other: str) -> Iterable[tuple[str, ...]]:
    """Yield keys of which two names share one if they nearly match. Digits must be the same."""
    text = _SEPARATORS.sub("", spelling(name))
    yield (text,)
    if not 4 <= len(text) <= 100:
        return
    yield other, text  # the other name has a letter more
    for i, letter in enumerate(text):
        if letter.isalpha():
            yield side, text[:i] + text[i + 1 :]
            if text[i + 1 : i + 2].isalpha():
                yield "swapped", text[:i], *sorted(text[i : i + 2]), text[i + 2 :]
            if len(text) > 5 and 0 < i < len(text) - 1:  # SensorA and SensorB are no slip
                yield "changed", text[:i], text[i + 1 :]


def shared_index(columns: Mapping[str, Any]) -> "pd.Index[Any]":
    """Return the index that the columns share."""
    import pandas as pd

    for name, column in columns.items():
        if (
            isinstance(column, str | Mapping | set)
            or not hasattr(column, "__len__")
            or getattr(column, "ndim", 1) == 0
        ):
            raise EvidenceError(f"the column {name!r} needs one label a row, not {column!r}")
    lengths = {len(column): name for name, column in columns.items()}
    if len(lengths) > 1:
        counts = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise EvidenceError(f"the columns differ in length: {counts}")
    indexes = [column.index for column in columns.values() if isinstance(column, pd.Series)]
    index = indexes[0] if indexes else pd.RangeIndex(next(iter(lengths)))
    if not all(index.equals(other) for other in indexes):
        raise EvidenceError("the columns are Series whose indexes differ; put them in a DataFrame")
    return index


def fill_states(row: Array, variable: Variable, coded: Coded, index: "pd.Index[Any]") -> None:
    """Fill (rows,) with the state's position in each cell, or -1 where it is missing."""
    codes, labels = coded
    positions = [_position(variable, label) for label in labels]
    if positions == list(range(len(labels))):
        row[:] = codes
        return
    np.array([*positions, -1], row.dtype).take(codes, out=row, mode="wrap")
    if UNKNOWN in positions and row.min(initial=0) == UNKNOWN:
        at = int(row.argmin())
        message = f"{labels[codes[at]]!r} is not a state; the states are {listing(variable.states)}"
        raise CellError.at(index, at, variable.name, message)


def _position(variable: Variable, label: Any) -> int:
    try:
        return -1 if is_missing(label) else variable.index(label)
    except EvidenceError:
        return UNKNOWN


def fill_values(
    block: Array, variable: Variable, columns: Mapping[str, Any], index: "pd.Index[Any]"
) -> None:
    """Fill (dim, rows) from the variable's one column, or from those of its components."""
    parts = [(f"{variable.name}[{i}]", block[i : i + 1]) for i in range(len(block))]
    parts = [(name, target) for name, target in parts if name in columns]
    if variable.name in columns:
        if parts:
            raise EvidenceError(f"the data has both {variable.name!r} and {parts[0][0]!r}")
        parts = [(variable.name, block)]
    for name, target in parts:
        column = columns[name]
        if getattr(getattr(column, "dtype", None), "kind", "f") in "cmM":  # NumPy would cast them
            raise EvidenceError(f"the column {name!r} needs real numbers, not {column.dtype}")
        if np.ma.isMaskedArray(column):
            column = np.ma.filled(column.astype(float), np.nan)
        with contextlib.suppress(TypeError, ValueError):
            array = np.asarray(column, float)
            array = array[:, None] if array.ndim == 1 else array
            if array.shape == target.T.shape and not np.isinf(array).any():
                target[:] = array.T
                continue
        part = Variable(name, dim=len(target))  # cell by cell, for gaps and for the message
        for row, cell in enumerate(column):
            try:
                target[:, row] = part.value(cell)
            except EvidenceError as error:
                raise CellError.at(index, row, name, str(error)) from None
