"""Encode training data, with its weights and its interventions."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array
from factorlab.errors import EvidenceError
from factorlab.learning.batch import Batch
from factorlab.learning.slots import Directed, slices_of
from factorlab.models.data import encode_data, encode_sequences
from factorlab.models.dbn import DBN
from factorlab.models.snapshot import Snapshot


def is_table(data: Any) -> bool:
    """Say whether `data` is one set of columns."""
    return isinstance(data, Mapping) or hasattr(data, "columns")


class Encoder:
    """Turns data, or one chunk of it, into a `Batch`; see `fit` for the parameters.

    Attributes
    ----------
    layout : Snapshot
        The variables, without their factors.
    """

    def __init__(self, model: Directed, weights: Any = None, interventions: Any = None) -> None:
        self.layout = Snapshot(model.variables.values(), [], slices_of(model)[0])
        self.dynamic = isinstance(model, DBN)
        self._weights, self._interventions = weights, interventions

    def __call__(self, data: Any, chunk: int | None = None) -> Batch:
        """Encode all the data, or the chunk of that number."""
        weights, interventions = self._weights, self._interventions
        if chunk is not None:
            weights, interventions = _of_chunk(weights, chunk), _of_chunk(interventions, chunk)
        tables, bounds = [data] if is_table(data) or not self.dynamic else list(data), None
        if self.dynamic:
            cases, bounds = encode_sequences(self.layout, tables)
        else:
            cases = encode_data(self.layout, data)[0]
        lengths = [cases.states.shape[1]] if bounds is None else np.diff(bounds).tolist()
        forced = {} if interventions is None else self._forced(interventions, tables, lengths)
        for name, flags in forced.items():
            if (gaps := flags & (cases.states[self.layout.number[name]] < 0)).any():
                raise EvidenceError(
                    f"{name!r} is forced in row {gaps.argmax()}, and has no value there"
                )
        states = cases.states[: len(self.layout.shown)]
        return Batch(
            states, cases.values, weigh(weights, tables, lengths, self.dynamic), forced, bounds
        )

    def _forced(self, given: Any, tables: list[Any], lengths: list[int]) -> dict[str, Array]:
        """Return the flags of each variable that `given` names."""
        each = given if isinstance(given, list | tuple) else [given] * len(tables)
        if len(each) != len(tables) or not all(map(is_table, each := [*map(_named, each, tables)])):
            raise EvidenceError(
                "interventions must be shaped like the data, true where a value was forced"
            )
        owners: dict[str, Variable] = {v.name: v for v in self.layout.shown}
        owners |= {column: v for v in self.layout.shown if not v.discrete for column in v.columns}
        forced: dict[str, Array] = {}
        starts = np.cumsum([0, *lengths]).tolist()
        for marks, table, (start, stop) in zip(each, tables, pairwise(starts), strict=True):
            headers = [h for h in _headers(marks) if h in owners or h not in _headers(table)]
            seen: dict[str, Array] = {}
            for header, variable in zip(headers, look_up(headers, owners), strict=True):
                column, what = marks[header], f"interventions on {header!r}"
                column = _column(table, column) if isinstance(column, str) else column
                _require_aligned(column, table, what)
                column = np.full(stop - start, column) if np.ndim(column) == 0 else column
                flags = _numbers(column, stop - start, what)
                if not np.isin(flags, (0, 1)).all():
                    raise EvidenceError(f"the {what} must be true or false")
                if (seen.setdefault(variable.name, flags) != flags).any():
                    raise EvidenceError(
                        f"all components of {variable.name!r} must be forced together"
                    )
                if variable.name not in forced:
                    forced[variable.name] = np.zeros(starts[-1], bool)
                forced[variable.name][start:stop] = flags
        return forced


def weigh(weights: Any, tables: list[Any], lengths: list[int], dynamic: bool) -> Array:
    """Return a weight for each row or step."""
    if weights is None:
        return np.broadcast_to(1.0, sum(lengths))
    if isinstance(weights, str):
        columns = [
            _numbers(_column(t, weights), n, "weights")
            for t, n in zip(tables, lengths, strict=True)
        ]
        if dynamic and any(np.ptp(column) for column in columns if len(column)):
            raise EvidenceError(f"a sequence has one weight, and {weights!r} varies within one")
        return np.concatenate([np.empty(0), *columns])
    if dynamic:
        return _numbers(weights, len(lengths), "weights, one for each sequence,").repeat(lengths)
    _require_aligned(weights, tables[0], "weights")
    return _numbers(weights, lengths[0], "weights")


def _of_chunk(given: Any, chunk: int) -> Any:
    """Pick a chunk's weights or interventions: its item of a list, or what names its columns."""
    if isinstance(given, list | tuple) and chunk < len(given) and not np.isscalar(given[chunk]):
        return given[chunk]
    parts = given.values() if isinstance(given, Mapping) else [given]
    if not all(part is None or isinstance(part, str | bool) for part in parts):
        raise EvidenceError(
            "with chunks, weights and interventions must name columns, as in weights='w' and "
            "interventions={'A': 'A was set'}, or be lists with an item for each chunk"
        )
    return given


def _named(marks: Any, table: Any) -> Any:
    """Give an array that is shaped like a table the names of its columns."""
    if isinstance(marks, np.ndarray) and marks.shape[1:] == (len(_headers(table)),):
        return dict(zip(_headers(table), marks.T, strict=True))
    return marks


def _headers(table: Any) -> list[Any]:
    return list(table if isinstance(table, Mapping) else table.columns)


def _column(table: Any, name: str) -> Any:
    if name not in _headers(table):
        raise EvidenceError(f"the data has no column {name!r}")
    return table[name]


def _require_aligned(column: Any, table: Any, what: str) -> None:
    if hasattr(column, "iloc") and hasattr(table, "iloc") and not column.index.equals(table.index):
        raise EvidenceError(f"the {what} have another index than the data; align them first")


def _numbers(given: Any, n: int, what: str) -> Array:
    """Check `n` numbers that are finite and not negative."""
    try:
        numbers = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise EvidenceError(f"the {what} must be numbers: {error}") from None
    if numbers.shape not in ((n,), (n, 1)):
        raise EvidenceError(f"the {what} need the shape {(n,)}, not {numbers.shape}")
    if not (valid := (numbers >= 0) & (numbers < np.inf)).all():
        at = int(valid.argmin())
        raise EvidenceError(
            f"the {what} must be finite and not negative; item {at} is {numbers[at]}"
        )
    return numbers.reshape(n)
