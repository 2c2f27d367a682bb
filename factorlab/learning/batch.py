"""Encoded training data, and parts of it."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from factorlab.aliases import Array
from factorlab.models.data import by_variable
from factorlab.models.dbn import prev
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot


class Batch(NamedTuple):
    """Rows of data, or the steps of sequences end to end.

    Attributes
    ----------
    states, values : arrays
        As in `Cases`.
    weights : (rows,) array
    forced : mapping of name to (rows,) bool array
    bounds : (sequences + 1,) int array, or None for a static model
    start : int
        How many rows come before these in the whole data.
    first : int or int array
        What to add to the number of each case or sequence, to find it there.
    """

    states: Array
    values: Array
    weights: Array
    forced: Mapping[str, Array]
    bounds: Array | None = None
    start: int = 0
    first: Any = 0

    @property
    def count(self) -> int:  # type: ignore[override]
        """The number of cases or sequences."""
        return len(self.weights) if self.bounds is None else len(self.bounds) - 1

    def cases(self, model: Snapshot) -> Cases:
        """Return the evidence, for a model that may have auxiliary variables."""
        states = np.empty((len(model.variables), len(self.weights)), self.states.dtype)
        states[: len(self.states)], states[len(self.states) :] = self.states, -1
        return Cases.of(states, np.ascontiguousarray(self.values), model)

    def rows(self, index: Array | slice, bounds: Array | None = None) -> "Batch":
        """Select rows, which make sequences with these `bounds`."""
        forced = {name: flags[index] for name, flags in self.forced.items()}
        arrays = self.states[:, index], self.values[:, index], self.weights[index]
        return Batch(*arrays, forced, bounds, self.start, self.first)

    def pieces(self, size: int) -> list["Batch"]:
        """Cut it into even parts of at most about `size` rows, but never within a sequence."""
        rows = len(self.weights)
        if rows <= size:
            return [self]
        cuts = np.linspace(0, rows, -(-rows // size) + 1).astype(int)
        if (bounds := self.bounds) is not None:
            cuts = np.unique([0, *bounds.searchsorted(cuts[1:-1]), self.count])
        pieces = []
        for a, b in itertools.pairwise(cuts.tolist()):
            start, stop = (a, b) if bounds is None else bounds[[a, b]].tolist()
            piece = self.rows(
                slice(start, stop), None if bounds is None else bounds[a : b + 1] - start
            )
            pieces.append(piece._replace(start=self.start + start, first=self.first + a))
        return pieces

    def columns(self, layout: Snapshot) -> dict[str, Array]:
        """Return views of each variable's states (rows,) or values (rows, dim)."""
        return dict(zip(layout.number, by_variable(layout, self.states, self.values), strict=True))

    def slices(self, layout: Snapshot) -> Iterator[tuple[int, Array | slice, dict[str, Array]]]:
        """Yield each kind of slice that occurs, its rows, and their columns by name."""
        columns = self.columns(layout)
        if self.bounds is None:
            yield 0, slice(None), columns
            return
        heads = np.unique(self.bounds)[:-1]
        later = np.delete(np.arange(len(self.weights)), heads)
        if len(heads):
            yield 0, heads, {name: column[heads] for name, column in columns.items()}
        if len(later):
            now = {name: column[later] for name, column in columns.items()}
            yield (
                1,
                later,
                now | {prev(name): column[later - 1] for name, column in columns.items()},
            )

    @classmethod
    def joined(cls, parts: Sequence["Batch"]) -> "Batch":
        """Put one or more batches end to end."""
        if len(parts) == 1:
            return parts[0]
        arrays = [np.concatenate([part[field] for part in parts], -1) for field in range(3)]
        forced = {
            name: np.concatenate([part.flags(name) for part in parts])
            for name in dict.fromkeys(name for part in parts for name in part.forced)
        }
        lengths = [np.diff(part.bounds) for part in parts if part.bounds is not None]
        bounds = np.concatenate([[0], *lengths]).cumsum() if lengths else None
        return cls(arrays[0], arrays[1], arrays[2], forced, bounds, parts[0].start, parts[0].first)

    def flags(self, name: str) -> Array:
        """Say in which rows a variable was forced."""
        return self.forced.get(name, np.zeros(len(self.weights), bool))
