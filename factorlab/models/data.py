"""Turn tables of labels into state numbers, and back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.variable import Variable, is_missing, spelling
from factorlab.aliases import STATE, Array
from factorlab.errors import EvidenceError, listing
from factorlab.models.evidence import Cases

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = -2


def encode_data(variables: Sequence[Variable], data: Any) -> tuple[Cases, "pd.Index[Any]"]:
    """Encode a pandas or Polars DataFrame, or a mapping from name to column.

    None and NaN are missing, a variable without a column is hidden, and other columns are
    ignored. Returns the cases, and the data's index.
    """
    import pandas as pd

    columns = _columns(variables, data)
    factorized = {name: _factorize(name, column) for name, column in columns.items()}
    lengths = {len(codes): name for name, (codes, _) in factorized.items()}
    if len(lengths) > 1:
        counts = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise EvidenceError(f"the columns differ in length: {counts}")
    indexes = [column.index for column in columns.values() if isinstance(column, pd.Series)]
    index = indexes[0] if indexes else pd.RangeIndex(next(iter(lengths)))
    if not all(index.equals(other) for other in indexes):
        raise EvidenceError("the columns are Series whose indexes differ; put them in a DataFrame")

    states = np.empty((len(variables), len(index)), STATE)
    for row, variable in zip(states, variables, strict=True):
        if variable.name not in factorized:
            row.fill(-1)
            continue
        codes, labels = factorized[variable.name]
        positions = [*(_position(variable, label) for label in labels), -1]
        np.array(positions, row.dtype).take(codes, out=row, mode="wrap")
        if UNKNOWN in positions and row.min(initial=0) == UNKNOWN:
            at = int(row.argmin())
            raise EvidenceError(
                f"row {index[at : at + 1].tolist()[0]!r}, column {variable.name!r}: "
                f"{labels[codes[at]]!r} is not a state; the states are {listing(variable.states)}"
            )
    return Cases.of(states), index


def decode(variables: Iterable[Variable], states: Iterable[Array]) -> "pd.DataFrame":
    """Make a DataFrame of labels from each variable's state numbers (rows,)."""
    import pandas as pd

    columns: dict[str, Any] = {}
    for variable, codes in zip(variables, states, strict=True):
        labels = pd.Index(variable.states, tupleize_cols=False)
        if labels.dtype.kind in "biu":
            columns[variable.name] = labels.to_numpy()[codes]
        else:
            columns[variable.name] = pd.Categorical.from_codes(codes, labels, validate=False)
    return pd.DataFrame(columns, copy=False)


def _columns(variables: Sequence[Variable], data: Any) -> dict[str, Any]:
    """Pick out the columns that name variables."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise EvidenceError(
            f"data must be a DataFrame or map names to columns, not be {type(data).__name__}"
        )
    headers = list(data if isinstance(data, Mapping) else data.columns)
    names = dict.fromkeys(variable.name for variable in variables)
    used = [header for header in headers if header in names]
    if len(set(used)) < len(used):
        raise EvidenceError(f"the data has several columns named {max(used, key=used.count)!r}")
    absent = {spelling(name): name for name in names.keys() - set(used)}
    for header in headers:
        if header not in names and spelling(header) in absent:
            raise EvidenceError(
                f"the column {header!r} nearly names the variable {absent[spelling(header)]!r}, "
                "which has no column; rename or drop it"
            )
    if not used:
        raise EvidenceError(
            f"the data names no variable: its columns are {listing(headers)}, "
            f"and the variables are {listing(names)}"
        )
    return {name: data[name] for name in used}


def _factorize(name: str, column: Any) -> tuple[Array, list[Any]]:
    """Return a code (rows,) for each cell, -1 if it is missing, and the label of each code."""
    import pandas as pd

    if isinstance(getattr(column, "dtype", None), pd.CategoricalDtype):
        categorical = pd.Categorical(column)
        return categorical.codes, categorical.categories.tolist()
    if hasattr(column, "replace_strict"):  # Polars
        labels = column.drop_nulls().unique()
        codes = (
            column.replace_strict(labels, np.arange(len(labels)), default=-1)
            if len(labels)
            else np.full(len(column), -1)
        )
        return np.asarray(codes), labels.to_list()
    if isinstance(column, list | tuple | range):
        column = np.fromiter(column, object, len(column))  # no label changes its type
    elif np.ma.isMaskedArray(column):
        column = np.ma.filled(column.astype(object), np.nan)
    elif not isinstance(column, pd.Series):
        column = np.asarray(column)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1:
        raise EvidenceError(
            f"the column {name!r} needs one label a row, and has the shape {column.shape}"
        )
    if isinstance(column, pd.Series) and (
        column.dtype == object or getattr(column.dtype, "storage", None) == "python"
    ):
        column = np.asarray(column.array)
    try:
        codes, labels = (
            _factorize_objects(column) if column.dtype == object else pd.factorize(column)
        )
    except TypeError as error:
        raise EvidenceError(f"the column {name!r} holds a cell that is no label: {error}") from None
    return codes, labels.tolist()


def _factorize_objects(column: Array) -> tuple[Array, Any]:
    """Factorize by address where a few objects fill the column, which is several times faster."""
    import pandas as pd

    if len(column) < 1000 or len(set(map(id, column[:200]))) > 50:
        return pd.factorize(column)
    codes, addresses = pd.factorize(np.frombuffer(column.tobytes(), np.intp), size_hint=256)
    examples = np.empty(len(addresses), np.intp)
    examples[codes] = np.arange(len(codes))
    if len(addresses) < 100:
        return codes, column[examples]
    merged, labels = pd.factorize(column[examples])  # each missing cell may have its own NaN
    return merged[codes], labels


def _position(variable: Variable, label: Any) -> int:
    try:
        return -1 if is_missing(label) else variable.index(label)
    except EvidenceError:
        return UNKNOWN
