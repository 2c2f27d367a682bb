"""Log-linear factors laid out over data.

A case is a sequence of steps, and that of a static model has one. Functions that take `tables`
want each term's `Term.tables`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from factorlab.aliases import Array
from factorlab.errors import RangeError
from factorlab.models.fields.features import Term
from factorlab.models.snapshot import Snapshot

CHUNK_CELLS = 1 << 18  # of the tables that are held at once


class Records(NamedTuple):
    """Encoded cases, whose steps lie end to end."""

    model: Snapshot
    states: Array  # (variables, steps); -1 where hidden
    values: Array  # (components, steps)
    starts: Array  # (cases,)
    lengths: Array  # (cases,)
    names: Any  # (cases,): an index, for messages

    @property
    def complete(self) -> Array:
        """Whether each case observes everything."""
        gaps = np.append(0, (self.states < 0).any(0).cumsum())
        return np.asarray(gaps[self.starts + self.lengths] == gaps[self.starts])

    def hiding(self, variables: Array) -> "Records":
        """Return the same cases with some variables hidden."""
        states = self.states.copy()
        states[variables] = -1
        return self._replace(states=states)


class Passes(Protocol):
    """Inference on some cases, each of one or more steps, under ever new tables."""

    cases: Array

    def totals(self, tables: Sequence[Array]) -> Array:
        """Return each case's log total over its hidden variables."""

    def expect(self, tables: Sequence[Array], weights: Array) -> tuple[Array, list[Array]]:
        """Return `totals`, and the gradient in `tables` of their sum by positive `weights`."""

    def best(self, tables: Sequence[Array], states: Array) -> Array:
        """Write the best states into a copy of `Records.states`, and return their log weights."""


class Placed:
    """Some of a term's factors, its `members`, at some steps of the records.

    Their log tables are the product with a design matrix. That has a row ``(1, x)`` for each
    factor and step that is `live`, among the columns of its own scope if the term is not tied.

    Attributes
    ----------
    constant : bool
        Whether all steps have the same tables, so that one stands for all.
    """

    def __init__(
        self, term: Term, members: Array, records: Records, steps: Array, live: Array | None = None
    ) -> None:
        from scipy import sparse

        self.term, self.members, self.constant = term, members, live is None and not term.sources
        shape = len(members), 1 if self.constant else len(steps)
        self._live = np.broadcast_to(True if live is None else live, shape)
        cells, columns, width = [self._live], list[Any]([0]), 1
        first = np.cumsum([0, *(v.dim or 0 for v in records.model.shown if term.sources)])
        for i, source in enumerate(term.sources):
            places, at = term.inputs[members, i, None], steps - term.input_lags[members, i, None]
            if source.discrete:
                cells.append(self._live)
                columns.append(width + records.states[places, at].astype(np.int64))
            for j in range(source.dim or 0):
                cells.append(self._live * records.values[first[places] + j, at])
                columns.append(width + j)
            width += source.dim or source.size
        self._design: Any = np.array(cells, float).reshape(len(cells), -1).T
        if (sets := len(term.parameters)) > 1 or any(source.discrete for source in term.sources):
            own = np.broadcast_to(width * (members % sets)[:, None], shape)
            indices = np.stack([own + column for column in columns], -1).ravel()
            layout = self._design.ravel(), indices, np.arange(0, len(indices) + 1, len(cells))
            self._design = sparse.csr_array(layout, (own.size, sets * width))

    def logs(self, tables: Array) -> Array:
        """Return the log tables (members, cells, steps or 1), from the term's own `tables`."""
        term = self.term
        with np.errstate(over="ignore", invalid="ignore"):
            logs = tables.transpose(1, 0, 2).reshape(term.cells, -1) @ self._design.T
        if term.sources and not np.abs(logs).max(initial=0) < 1e300:
            raise RangeError(f"the slopes of {term.name!r} times its inputs are beyond float64")
        logs = logs.reshape(term.cells, *self._live.shape).transpose(1, 0, 2)
        if term.forbidden.any():
            forbidden = term.forbidden[self.members % len(term.forbidden)]
            np.copyto(logs, -np.inf, where=forbidden[:, :, None] & self._live[:, None])
        return np.asarray(logs)

    def gradient(self, counts: Array) -> Array:
        """Carry a gradient (members times cells, steps or 1) back through `logs`."""
        (sets, _, width), cells = self.term.parameters.shape, self.term.cells
        counts = counts.sum(1) if self.constant else counts
        counts = counts.reshape(len(self._live), cells, self._live.shape[1]).transpose(1, 0, 2)
        sums = counts.reshape(cells, self._live.size) @ self._design
        return np.asarray(sums.reshape(cells, sets, width).transpose(1, 0, 2))


def split_cells(cells: Array, placed: Sequence[Placed]) -> list[Array]:
    """Cut tables that lie end to end along the first axis into those of each term."""
    return np.split(cells, np.cumsum([len(p.members) * p.term.cells for p in placed]))[:-1]


def join_cells(tables: Sequence[Array], placed: Sequence[Placed], spare: int = 0) -> Array:
    """Return the log tables end to end (cells, steps or 1), and then `spare` rows of zeros."""
    parts = [p.logs(table) for p, table in zip(placed, tables, strict=True)]
    count = sum(len(p.members) * p.term.cells for p in placed)
    cells = np.empty((count + spare, max([1, *(part.shape[2] for part in parts)])))
    for target, part in zip(split_cells(cells, placed), parts, strict=True):
        target.reshape(*part.shape[:2], cells.shape[1])[:] = part
    cells[count:] = 0.0
    return cells
