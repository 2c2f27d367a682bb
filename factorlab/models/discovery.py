"""Read the variables off data that comes with no model."""

import itertools
import numbers
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable, is_missing, look_up
from factorlab.aliases import STATE, Array, Label
from factorlab.errors import EvidenceError, listing
from factorlab.models.columns import (
    COMPONENT,
    fill_states,
    fill_values,
    headers_of,
    refuse_repeats,
    shared_index,
)
from factorlab.models.labels import Coded, declares_states, factorize

MOST_WHOLE = 100  # distinct labels in a column that is of floats, though it has no gap

Domains = Mapping[str, int | Iterable[Label]] | None


def variables_of(
    data: Any, states: Domains = None, names: Iterable[str] | None = None
) -> dict[str, Variable]:
    """Return the variables that the columns of `data` show.

    A column with a fraction in it is continuous, and so are the columns ``X[0]``, ``X[1]``, ...
    of a vector. Any other has its labels as states: sorted, or in a categorical column's order.
    Whole floats are integer labels, unless one reaches 1e9 or, with no gap, over 100 differ.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    states : mapping of name to count or labels, optional
        All the states of a variable, where the data does not show them all.
    names : list of str, optional
        Only these variables, in this order.
    """
    return encode_without_model(data, states, names)[0]


def encode_without_model(
    data: Any, states: Domains = None, names: Iterable[str] | None = None
) -> tuple[dict[str, Variable], list[Array]]:
    """Return `variables_of` the data and, from the same pass, each one's encoded cells.

    Those are states' positions (rows,), -1 where missing, or values (rows, dim), NaN where so.
    """
    groups: dict[str, list[tuple[str, Any]]] = {}
    wanted = None if names is None else dict.fromkeys(names)
    for header, key in headers_of(data):
        part = None if header in (wanted or ()) else COMPONENT.fullmatch(str(header))
        groups.setdefault(part[1] if part else header, []).append((header, key))
    states = states or {}
    look_up(list(states), groups)
    if wanted is not None:
        groups = dict(zip(wanted, look_up(list(wanted), groups), strict=True))
    headers = list(itertools.chain.from_iterable(groups.values()))
    refuse_repeats([header for header, _ in headers])
    if not headers:
        raise EvidenceError("the data has no columns")
    columns = {header: data[key] for header, key in headers}
    index = shared_index(columns)

    variables, encoded = {}, []
    for name, group in groups.items():
        parts = {header: columns[header] for header, _ in group}
        variable, coded = _variable(name, parts, states.get(name))
        if coded is None:
            cells: Array = np.full((variable.dim or 0, len(index)), np.nan)
            fill_values(cells, variable, parts, index)
        else:
            cells = np.empty(len(index), STATE)
            fill_states(cells, variable, coded, index)
        variables[name] = variable
        encoded.append(cells.T)
    return variables, encoded


def _variable(name: str, parts: dict[str, Any], states: Any) -> tuple[Variable, Coded | None]:
    if list(parts) != [name]:
        expected = [f"{name}[{i}]" for i in range(len(parts))]
        if set(parts) != set(expected) or states is not None:
            raise EvidenceError(
                f"the columns {listing(parts)} are read as a continuous vector, so they must be "
                f"{listing(expected)}, and have no states"
            )
        return Variable(name, dim=len(parts)), None
    column = parts[name]
    if states is None and (dim := _plainly_continuous(column)):
        return Variable(name, dim=dim), None
    codes, labels = coded = factorize(name, column)
    if states is not None and not isinstance(states, numbers.Integral):
        return Variable(name, states), coded
    if not declares_states(column):
        early = np.bincount(codes[:1000].astype(np.intp) + 1, minlength=len(labels) + 1)[1:]
        seen = np.zeros(len(labels) + 1, bool)
        seen[slice(None) if early.all() else codes] = True
        labels = [x for x in itertools.compress(labels, seen) if not is_missing(x)]
        floats = _holds_floats(column) or all(map(_whole, labels))
        measured = floats and len(labels) > MOST_WHOLE and codes.min() >= 0
        labels = [int(x) if _whole(x) and abs(x) < 1e9 else x for x in labels]
        if states is None and (measured or any(isinstance(x, float | np.floating) for x in labels)):
            return Variable(name, dim=1), None
        labels = _sorted(dict.fromkeys(labels))
    if states is not None:
        labels = _extended(name, labels, int(states))
    if not labels:
        raise EvidenceError(f"the column {name!r} has no value, so give its states")
    return Variable(name, labels), coded


def _whole(label: Any) -> bool:
    return isinstance(label, float | np.floating) and label.is_integer()


def _holds_floats(column: Any) -> bool:
    dtype = getattr(column, "dtype", None)
    return getattr(dtype, "kind", "") == "f" or str(dtype).startswith("Float")  # Polars


def _plainly_continuous(column: Any) -> int:
    """Return the length of the values if the first cells are vectors or show a fraction, or 0."""
    if _holds_floats(column) and len(column.shape) == 1:
        return int((np.modf(np.asarray(column, float)[:64])[0] ** 2 > 0).any())
    if getattr(column, "ndim", 1) == 2:
        return int(column.shape[1]) if column.shape[1] > 1 else 0
    first = column[0] if isinstance(column, list) and column else None
    return len(first) if isinstance(first, list | np.ndarray) else 0


def _sorted(labels: Iterable[Any]) -> list[Any]:
    try:
        return sorted(labels)
    except TypeError:  # of mixed types
        return sorted(labels, key=lambda label: (type(label).__name__, str(label)))


def _extended(name: str, labels: list[Any], count: int) -> list[Any]:
    """Add states up to `count`: more integers, or ``"unseen 1"``, ``"unseen 2"``, ..."""
    if count < len(labels):
        raise EvidenceError(f"{name!r} is given {count} states, and shows {listing(labels)}")
    integers = all(type(label) is int for label in labels)
    start = 0 if not integers or set(labels) <= set(range(count)) else min(labels)
    fresh = itertools.count(start) if integers else (f"unseen {i}" for i in itertools.count(1))
    taken = set(labels)
    added = itertools.islice((x for x in fresh if x not in taken), count - len(labels))
    extended = [*labels, *added]
    return sorted(extended) if integers and labels == sorted(labels) else extended
