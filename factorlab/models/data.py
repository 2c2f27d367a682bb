"""Turn tables of labels into state numbers, and back."""

import contextlib
import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.tables import Tables
from factorlab.algebra.variable import Variable, is_missing, spelling
from factorlab.aliases import STATE, Array
from factorlab.errors import EvidenceError, listing
from factorlab.models.evidence import Cases, require_inputs
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = -2


def encode_data(model: Snapshot, data: Any) -> tuple[Cases, "pd.Index[Any]"]:
    """Encode a pandas or Polars DataFrame, or a mapping from name to column.

    None and NaN are missing, a variable without a column is hidden, and other columns are
    ignored. Returns the cases, and the data's index.
    """
    columns = _columns(model.shown, data)
    index = _index(columns)
    states = np.empty((len(model.variables), len(index)), STATE)
    values = np.full((model.components, len(index)), np.nan)
    for row, variable in zip(states, model.variables, strict=True):
        if not variable.discrete:
            block = values[model.offsets[variable.name]]
            _fill_values(block, variable, columns, index)
            np.negative(np.isnan(block).any(0), out=row, dtype=STATE)
        elif variable.name in columns:
            _fill_states(row, variable, columns[variable.name], index)
        else:
            row.fill(-1)
    cases = Cases.of(states, values, model)
    require_inputs(model, cases)
    return cases, index


def encode_sequences(model: Snapshot, sequences: Iterable[Any]) -> tuple[Cases, Array]:
    """Encode several sets of data end to end; also return their bounds (sets + 1,)."""
    if (
        isinstance(sequences, Mapping)
        or hasattr(sequences, "columns")
        or not isinstance(sequences, Iterable)
    ):
        raise EvidenceError("give a list of sequences, each a DataFrame or a mapping of columns")
    listed = list(sequences)
    with contextlib.suppress(EvidenceError):  # the slow way names the sequence at fault
        if (joined := _join(listed)) is not None:
            return encode_data(model, joined[0])[0], np.cumsum([0, *joined[1]])
    parts = []
    for number, data in enumerate(listed):
        try:
            parts.append(encode_data(model, data)[0])
        except EvidenceError as error:
            raise EvidenceError(f"in sequence {number}, {error}") from None
    return concatenate(model, parts), np.cumsum([0, *(part.states.shape[1] for part in parts)])


def _join(sequences: list[Any]) -> tuple[Any, list[int]] | None:
    """Put data end to end before it is encoded, if it is all alike, and return the lengths."""
    import pandas as pd

    if sequences and all(type(data) is pd.DataFrame for data in sequences):
        return pd.concat(sequences, ignore_index=True), list(map(len, sequences))
    if set(map(type, sequences)) != {dict} or len(set(map(tuple, sequences))) > 1:
        return None
    joined: dict[str, Any] = {}
    lengths = set()
    for name in sequences[0]:
        columns = [data[name] for data in sequences]
        if set(map(type, columns)) == {list}:
            joined[name] = list(itertools.chain.from_iterable(columns))
        elif set(map(type, columns)) == {np.ndarray}:
            try:
                joined[name] = np.concatenate(columns, casting="no")
            except (TypeError, ValueError):
                return None
        else:
            return None
        lengths.add(tuple(map(len, columns)))
    return (joined, list(lengths.pop())) if len(lengths) == 1 else None


def concatenate(model: Snapshot, parts: Sequence[Cases]) -> Cases:
    """Put encoded cases end to end."""
    if len(parts) == 1:
        return parts[0]
    states = np.hstack(
        [np.empty((len(model.variables), 0), STATE), *(part.states for part in parts)]
    )
    values = np.hstack([np.empty((model.components, 0)), *(part.values for part in parts)])
    cases, weighted = (
        Cases.of(states, values, model),
        sorted({v for p in parts for v in p.weighted}),
    )
    if not weighted:
        return cases
    starts = np.cumsum([0, *(model.variables[v].size for v in weighted)])
    logs, row = np.zeros((starts[-1], states.shape[1])), 0
    for part in parts:
        rows, row = slice(row, row + part.states.shape[1]), row + part.states.shape[1]
        if part.likelihoods is not None:
            at = [i for v in part.weighted for i in range(*starts[weighted.index(v) :][:2])]
            logs[at, rows] = part.likelihoods.logs()
    return cases._replace(weighted=tuple(weighted), likelihoods=Tables(logs, starts, in_logs=True))


def encode_inputs(
    nodes: Sequence[Node], data: Any, n: int, also: Collection[str] = ()
) -> dict[str, Array]:
    """Encode the input variables among `nodes`, given in `n` rows or in one, as CPDs take them.

    The variables in `also` count as inputs.
    """
    nodes = [node for node in nodes if node.cpd.is_input or node.child.name in also]
    if not nodes:
        if data is not None and not (isinstance(data, Mapping) and not data):
            raise EvidenceError("this model has no input variables; use do, or pass seed= by name")
        return {}
    if data is None:
        raise EvidenceError(f"give inputs= for {listing(node.child.name for node in nodes)}")
    model = Snapshot([node.child for node in nodes], [], nodes)
    if isinstance(data, Mapping):  # a lone value serves every case
        data = {name: [x] * n if np.ndim(x) == 0 else x for name, x in data.items()}
    cases, index = encode_data(model, data)
    if len(index) not in (1, n):
        raise EvidenceError(f"the inputs need {n:,} rows, and have {len(index):,}")
    given = zip(model.number, by_variable(model, cases.states, cases.values), strict=True)
    return {name: x.repeat(n // max(len(x), 1), 0) for name, x in given}


def decode(variables: Iterable[Variable], drawn: Iterable[Array]) -> "pd.DataFrame":
    """Make a DataFrame from each variable's state numbers (rows,) or values (rows, dim)."""
    import pandas as pd

    columns: dict[str, Any] = {}
    for variable, codes in zip(variables, drawn, strict=True):
        if not variable.discrete:
            columns |= zip(variable.columns, codes.T, strict=True)
            continue
        labels = pd.Index(variable.states, tupleize_cols=False)
        if labels.dtype.kind in "biu":
            columns[variable.name] = labels.to_numpy()[codes]
        else:
            columns[variable.name] = pd.Categorical.from_codes(codes, labels, validate=False)
    return pd.DataFrame(columns, copy=False)


def by_variable(model: Snapshot, states: Array, values: Array) -> list[Array]:
    """Split states (variables, rows) and values (components, rows) into the arrays of `decode`."""
    pairs = enumerate(model.shown)
    return [states[i] if v.discrete else values[model.offsets[v.name]].T for i, v in pairs]


def _columns(variables: Sequence[Variable], data: Any) -> dict[str, Any]:
    """Pick out the columns that name variables, or components of vectors."""
    if not isinstance(data, Mapping) and not hasattr(data, "columns"):
        raise EvidenceError(
            f"data must be a DataFrame or map names to columns, not be {type(data).__name__}"
        )
    headers = list(data if isinstance(data, Mapping) else data.columns)
    names = dict.fromkeys(variable.name for variable in variables)
    accepted = names | dict.fromkeys(f"{v.name}[{i}]" for v in variables for i in range(v.dim or 0))
    used = [header for header in headers if header in accepted]
    if len(set(used)) < len(used):
        raise EvidenceError(f"the data has several columns named {max(used, key=used.count)!r}")
    absent = {spelling(name): name for name in accepted.keys() - set(used)}
    vectors = {variable.name: variable for variable in variables if not variable.discrete}
    for header in (header for header in headers if header not in accepted):
        if spelling(header) in absent:
            raise EvidenceError(
                f"the column {header!r} nearly names the variable {absent[spelling(header)]!r}, "
                "which has no column; rename or drop it"
            )
        if (part := re.fullmatch(r"(.*)\[\d+\]", str(header))) and part[1] in vectors:
            raise EvidenceError(
                f"the column {header!r} is none of {listing(vectors[part[1]].columns)}"
            )
    if not used:
        raise EvidenceError(
            f"the data names no variable: its columns are {listing(headers)}, "
            f"and the variables are {listing(names)}"
        )
    return {name: data[name] for name in used}


def _index(columns: Mapping[str, Any]) -> "pd.Index[Any]":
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


def _cell_error(index: "pd.Index[Any]", row: int, column: str, message: str) -> EvidenceError:
    return EvidenceError(f"row {index[row : row + 1].tolist()[0]!r}, column {column!r}: {message}")


def _fill_states(row: Array, variable: Variable, column: Any, index: "pd.Index[Any]") -> None:
    array = column.to_numpy() if hasattr(column, "iloc") and column.dtype == np.int64 else column
    whole = type(array) is np.ndarray and array.dtype.kind in "iu" and array.shape == row.shape
    plain = whole and len(row) and variable.states == tuple(range(variable.size))
    if plain and 0 <= array.min() <= array.max() < variable.size:
        row[:] = array  # the labels are the positions
        return
    codes, labels = _factorize(variable.name, column)
    positions = [*(_position(variable, label) for label in labels), -1]
    np.array(positions, row.dtype).take(codes, out=row, mode="wrap")
    if UNKNOWN in positions and row.min(initial=0) == UNKNOWN:
        at = int(row.argmin())
        message = f"{labels[codes[at]]!r} is not a state; the states are {listing(variable.states)}"
        raise _cell_error(index, at, variable.name, message)


def _fill_values(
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
                raise _cell_error(index, row, name, str(error)) from None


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
