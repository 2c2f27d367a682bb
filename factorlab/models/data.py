"""Turn tables of labels into state numbers, and back."""

import contextlib
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.tables import Tables
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array
from factorlab.errors import EvidenceError, listing
from factorlab.models.columns import fill_states, fill_values, pick_columns, shared_index
from factorlab.models.discovery import encode_without_model, variables_of
from factorlab.models.evidence import Cases, require_inputs
from factorlab.models.labels import factorize
from factorlab.models.model import Node
from factorlab.models.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd

__all__ = [
    "by_variable",
    "concatenate",
    "decode",
    "encode_columns",
    "encode_data",
    "encode_inputs",
    "encode_sequences",
    "encode_without_model",
    "variables_of",
]


def encode_data(model: Snapshot, data: Any) -> tuple[Cases, "pd.Index[Any]"]:
    """Encode a pandas or Polars DataFrame, or a mapping from name to column.

    None and NaN are missing, a variable without a column is hidden, and other columns are
    ignored. Returns the cases, and the data's index.
    """
    columns = pick_columns(model.shown, data)
    index = shared_index(columns)
    states = np.empty((len(model.variables), len(index)), STATE)
    values = np.full((model.components, len(index)), np.nan)
    for row, variable in zip(states, model.variables, strict=True):
        if not variable.discrete:
            block = values[model.offsets[variable.name]]
            fill_values(block, variable, columns, index)
            np.negative(np.isnan(block).any(0), out=row, dtype=STATE)
        elif variable.name in columns:
            fill_states(row, variable, factorize(variable.name, columns[variable.name]), index)
        else:
            row.fill(-1)
    cases = Cases.of(states, values, model)
    require_inputs(model, cases)
    return cases, index


def encode_columns(variables: Iterable[Variable], data: Any) -> list[Array]:
    """Encode data for variables that are in no model, as the arrays of `by_variable`."""
    model = Snapshot(variables, [])
    cases, _ = encode_data(model, data)
    return by_variable(model, cases.states, cases.values)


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
            pick_columns(model.shown, listed[0])  # for its index, which the join has dropped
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
