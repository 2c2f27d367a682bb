"""Where training data comes from. All that a fit asks of it is sums over its batches."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from factorlab.aliases import Array
from factorlab.cpds.learner import add
from factorlab.errors import EvidenceError
from factorlab.jit import threaded
from factorlab.learning.batch import Batch
from factorlab.learning.encoding import Encoder, is_table

T = TypeVar("T")

PIECE = 1 << 16  # rows
WINDOW = 200  # steps of a sequence that stay together in a sample
HEAD = 32  # rows


@dataclass(frozen=True)
class Summary:
    """What one pass finds out about the data. Summaries add up."""

    rows: int
    weight: float
    always: Array  # for each variable, whether every row observes all of it
    ever: Array  # for each variable and then each component, whether any row observes it
    forced: frozenset[str]
    head: Batch  # a few rows

    @classmethod
    def of(cls, batch: Batch) -> "Summary":
        """Summarise one batch."""
        states, forced = batch.states, [name for name, flags in batch.forced.items() if flags.any()]
        always = states.min(1, initial=0) >= 0
        some = always if always.all() and states.size else states.max(1, initial=-1) >= 0
        ever = np.append(some, ~np.isnan(batch.values).all(1))
        head = batch.rows(np.arange(min(HEAD, len(batch.weights))))
        weight = float(batch.weights.sum())
        return cls(len(batch.weights), weight, always, ever, frozenset(forced), head)

    def __add__(self, other: "Summary") -> "Summary":
        return Summary(
            self.rows + other.rows,
            self.weight + other.weight,
            self.always & other.always,
            self.ever | other.ever,
            self.forced | other.forced,
            self.head if self.rows >= min(HEAD, other.rows) else other.head,
        )


class Source(abc.ABC):
    """Data that can be read again and again."""

    #: Whether it is all in this process's memory, so that more may be kept for each row.
    stored = False

    @abc.abstractmethod
    def batches(self) -> Iterable[Batch]:
        """Read the data."""

    def total(self, function: Callable[[Batch], T], size: int = PIECE) -> T:
        """Apply `function` to pieces of about `size` rows, and `add` the results in order."""
        sums = (total_of(batch, function, size) for batch in self.batches())
        total: T | None = functools.reduce(add, sums, None)
        if total is None:
            raise EvidenceError(
                "the source gave no chunks; fit reads it at every iteration, so it must start anew "
                "each time"
            )
        return total

    @functools.cached_property
    def summary(self) -> Summary:
        """What is observed, and how much."""
        return self.total(Summary.of)

    def sample(self, rows: int) -> Batch:
        """Return about `rows` rows from all over the data, whichever way it is cut into chunks."""
        return Batch.joined(self.total(functools.partial(_thinned, rows / self.summary.rows)))


class Stored(Source):
    """Data in memory."""

    stored = True

    def __init__(self, batch: Batch) -> None:
        self.batch = batch

    def batches(self) -> Iterable[Batch]:
        """Return the one batch."""
        return [self.batch]


class Chunks(Source):
    """Data that is read and encoded a chunk at a time."""

    def __init__(self, chunks: Any, encode: Encoder) -> None:
        self._chunks, self._encode = chunks, encode
        self._rows: int | None = None

    def batches(self) -> Iterator[Batch]:
        """Encode each chunk as it comes."""
        start = first = 0
        chunks = self._chunks() if callable(self._chunks) else self._chunks
        for number, chunk in enumerate([chunks] if _is_whole(chunks) else chunks):
            try:
                batch = self._encode(chunk, number)._replace(start=start, first=first)
            except EvidenceError as error:
                raise EvidenceError(f"in chunk {number}, {error}") from None
            start, first = start + len(batch.weights), first + batch.count
            yield batch
        if self._rows not in (None, start):
            raise EvidenceError(
                f"the source gave {self._rows:,} rows and then {start:,}; fit reads it at every "
                "iteration, so it must give the same each time"
            )
        self._rows = start


def open_source(data: Any, encode: Encoder, once: bool) -> Source:
    """Tell data in memory from chunks; `once` says whether one reading of these is enough."""
    sequences = encode.dynamic and isinstance(data, list | tuple)
    if is_table(data) or (sequences and not any(map(_is_chunk_of_sequences, data))):
        return Stored(encode(data))
    if isinstance(data, str | np.ndarray | Mapping) or not (callable(data) or np.iterable(data)):
        raise EvidenceError(
            "data must be a DataFrame, a mapping from names to columns, or a source of such "
            f"chunks, not {type(data).__name__}"
        )
    if isinstance(data, Iterator) and not once:
        raise EvidenceError(
            "an iterator can be read only once; give a list of its chunks, a function that "
            "returns a new iterator, or method='online'"
        )
    return Chunks(data, encode)


def _is_whole(data: Any) -> bool:
    return is_table(data) or not np.iterable(data)


def _is_chunk_of_sequences(item: Any) -> bool:
    return isinstance(item, list | tuple) and all(map(is_table, item))


def total_of(batch: Batch, function: Callable[[Batch], T], size: int) -> T:
    """Add up `function` over the pieces of a batch."""
    return functools.reduce(add, threaded(function, batch.pieces(size)))


def _thinned(share: float, batch: Batch) -> list[Batch]:
    """Keep a `share` of the rows, or of the windows, by multiples of the golden ratio."""
    if share >= 1:
        return [batch]
    units = batch.start + np.arange(len(batch.weights))
    units = units if batch.bounds is None else units // WINDOW
    kept = np.flatnonzero(units * 0.6180339887498949 % 1 < share)
    if batch.bounds is None:
        return [batch.rows(kept)]
    heads = np.flatnonzero(np.isin(kept, batch.bounds) | (np.diff(kept, prepend=-2) > 1))
    return [batch.rows(kept, np.append(heads, len(kept)))]
