"""Complete data, with its variables numbered in the order of their names."""

import numbers
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, listing
from factorlab.learning.encoding import is_table
from factorlab.models.columns import COMPONENT, headers_of
from factorlab.models.data import encode_columns, encode_without_model
from factorlab.models.discovery import Domains

Columns = dict[Variable, Array]  # states' positions (rows,), or values (rows, dim)


class Reading(TypedDict, total=False):
    """The options that say what the columns are; `read` describes them."""

    states: Domains
    continuous: Iterable[str] | bool


def read(
    data: Any,
    names: Iterable[str] | None = None,
    states: Domains = None,
    continuous: Iterable[str] | bool = False,
) -> Columns:
    """Encode the variables `names`, or all, and sort them by name.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    names : list of str, optional
    states : mapping of name to count or labels, optional
        All the states of a variable whose column does not show them all.
    continuous : list of str, or True for all
        Columns of whole numbers that are measurements, and not labels.
    """
    variables, arrays = encode_without_model(data, states, names)
    chosen = variables if continuous is True else as_names([continuous or ()])
    columns = dict(zip(variables.values(), arrays, strict=True))
    for variable in look_up(list(chosen), variables):
        if variable.discrete:
            if not all(isinstance(label, numbers.Real) for label in variable.states):
                raise EvidenceError(
                    f"the column {variable.name!r} must hold numbers here, and has the labels "
                    f"{listing(variable.states)}"
                )
            values = np.array([*variable.states, np.nan], float)[columns.pop(variable)]
            columns[Variable(variable.name, dim=1)] = values[:, None]
    return dict(sorted(columns.items(), key=lambda item: item[0].name))


def gaps(cells: Array) -> Array:
    """Say which cases (rows,) miss any of an encoded column."""
    return np.asarray(cells < 0 if cells.ndim == 1 else np.isnan(cells).any(1))


def to_frame(columns: Columns) -> pd.DataFrame:
    """Undo `read`. Discrete columns are categorical, so that any of the rows show all states."""
    frame: dict[str, Any] = {}
    for variable, cells in columns.items():
        if variable.discrete:
            labels = pd.Index(variable.states, tupleize_cols=False)
            frame[variable.name] = pd.Categorical.from_codes(cells, labels, validate=False)
        else:
            frame |= zip(variable.columns, cells.T, strict=True)
    return pd.DataFrame(frame, copy=False)


def frame_options(columns: Columns) -> dict[str, Any]:
    """Return the options with which `read` finds the same variables in `to_frame`."""
    continuous = [variable.name for variable in columns if not variable.discrete]
    return {"continuous": continuous} if continuous else {}


class Dataset:
    """Encoded columns without gaps.

    Attributes
    ----------
    variables, names, columns : lists
    rows : int
    forced : dict of int to bool array (rows,)
        For each variable that an intervention ever set, the cases in which it did.
    """

    def __init__(self, columns: Columns, forced: Mapping[str, Array]) -> None:
        self.variables, self.columns = list(columns), list(columns.values())
        self.names, self.rows = [v.name for v in columns], count_rows(columns)
        if not self.rows:
            raise EvidenceError("the data has no rows")
        if partial := [v.name for v, cells in columns.items() if gaps(cells).any()]:
            raise EvidenceError(
                f"cells are missing in {listing(partial)}, and this needs complete data. Use "
                "structure.structural_em, or drop or fill those rows yourself."
            )
        self.forced = {v: forced[name] for v, name in enumerate(self.names) if name in forced}

    def kept(self, child: int) -> Array | slice:
        """Return an index of the cases in which `child` followed its parents."""
        return np.flatnonzero(~self.forced[child]) if child in self.forced else slice(None)

    def cases(self, child: int) -> int:
        """Count the cases that are `kept`."""
        return self.rows - int(self.forced[child].sum() if child in self.forced else 0)

    def regime(self, child: int) -> bytes:
        """Return what is equal for two variables if they were forced in the same cases."""
        return np.packbits(self.forced[child]).tobytes() if child in self.forced else b""

    def cells(self, variables: Sequence[int]) -> Array:
        """Return each case's number among the joint states of `variables` that occur."""
        cells = np.zeros(self.rows, np.int64)
        for v in variables:
            cells = pd.factorize(cells * self.variables[v].size + self.columns[v])[0]
        return cells


def read_interventions(interventions: Any, data: Any, rows: int) -> dict[str, Array]:
    """Return where (rows,) each variable of `data` was forced, for those that ever were."""
    if interventions is None:
        return {}
    if not is_table(interventions):
        raise EvidenceError("interventions must be a DataFrame, or map names to Boolean columns")
    owners = {header: header for header, _ in headers_of(data)}
    owners |= {part[0]: part[1] for part in map(COMPONENT.fullmatch, map(str, owners)) if part}
    owners |= {name: name for name in owners.values()}
    flags: dict[str, Array] = {}
    for header, key in headers_of(interventions):
        (name,), switch = look_up([header], owners), Variable(header, [False, True])
        column = interventions[key]
        indexed = isinstance(column, pd.Series) and isinstance(data, pd.DataFrame)
        if indexed and not column.index.equals(data.index):
            raise EvidenceError("interventions has another index than the data; align them first")
        try:
            (cells,) = encode_columns([switch], {header: column})
        except EvidenceError as error:
            raise EvidenceError(f"in interventions, {error}") from None
        if len(cells) != rows or gaps(cells).any():
            raise EvidenceError(f"interventions needs {rows:,} cells for {header!r}, none missing")
        if (flags.setdefault(name, cells) != cells).any():
            raise EvidenceError(f"all components of {name!r} must be forced in the same cases")
    return {name: cells.astype(bool) for name, cells in flags.items() if cells.any()}


def count_rows(columns: Columns) -> int:
    """Count the cases."""
    return len(next(iter(columns.values())))
