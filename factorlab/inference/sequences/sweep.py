"""The order of a forward and a backward pass, with checkpoints where memory is short."""

import abc
import operator
from collections.abc import Iterator
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from factorlab.aliases import Array
from factorlab.inference.sequences.slices import FIRST, LATER, Split
from factorlab.jit import cores, threaded
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot

Work = TypeVar("Work")


class Timeline:
    """Sequences end to end.

    Parameters
    ----------
    split : Split
    model : Snapshot
        The variables that `data` is encoded for.
    data : Cases
    bounds : (sequences + 1,) int array
    resumed : bool
        Whether the one sequence goes on from a message. Step 0 is then the step before it.
    """

    def __init__(
        self, split: Split, model: Snapshot, data: Cases, bounds: Array, resumed: bool = False
    ) -> None:
        self.split, self.model, self.data, self.bounds = split, model, data, bounds
        self.start, self.stop = int(resumed), int(bounds[-1])
        self.filled = np.flatnonzero(bounds[1:] > bounds[:-1])  # the sequences that have a step
        self.heads, self.tails = bounds[self.filled][int(resumed) :], bounds[self.filled + 1] - 1


class Chunk:
    """Consecutive steps. Their messages have one row each, after row 0 for the step before.

    Attributes
    ----------
    rows : pair of int arrays
        The rows of the `FIRST` slices, and of the `LATER` ones.
    tails : int array
        The rows that end a sequence.
    """

    def __init__(self, timeline: Timeline, start: int, stop: int) -> None:
        self.timeline, self.start, self.length = timeline, start, stop - start
        heads, self.tails = (
            x[slice(*x.searchsorted((start, stop)))] + (1 - start)
            for x in (timeline.heads, timeline.tails)
        )
        self._plain = not len(heads) or heads[-1] == 1  # the later slices are then consecutive
        later = (
            np.arange(1 + len(heads), self.length + 1)
            if self._plain
            else np.delete(np.arange(1, self.length + 1), heads - 1)
        )
        self.rows = heads, later
        self.kinds = [kind for kind in (FIRST, LATER) if len(self.rows[kind])]
        self._cases: dict[int, Cases] = {}

    def steps(self, kind: int) -> Array | slice:
        """Return the steps of one kind of slice, counted along the whole timeline."""
        if kind == LATER and self._plain:
            return slice(self.start + len(self.rows[FIRST]), self.start + self.length)
        return self.rows[kind] + (self.start - 1)

    def cases(self, kind: int) -> Cases:
        """Return the evidence of one kind of slice."""
        if kind not in self._cases:
            line = self.timeline
            self._cases[kind] = line.split.cases(kind, line.data, line.model, self.steps(kind))
        return self._cases[kind]


class Sweep(abc.ABC, Generic[Work]):
    """The forward pass over a timeline, and backward passes on demand.

    If all messages do not fit the memory limit, only the one that enters each chunk is stored,
    and the chunk is run again on the way back.

    With `both`, the backward pass runs at once beside the forward one, in another thread.

    Attributes
    ----------
    last : object
        The message after the last step.
    """

    def __init__(self, timeline: Timeline, step_bytes: int, incoming: Any, both: bool) -> None:
        self.timeline, self.split = timeline, timeline.split
        steps = timeline.stop - timeline.start
        length = max(1, int(min(steps, self.split.limits.room(steps * step_bytes) // step_bytes)))
        self._checkpoints, self._kept, self.last = [], None, incoming
        for start in range(timeline.start, timeline.stop, length):
            span = start, min(start + length, timeline.stop)
            self._checkpoints.append((span, self.last))
            chunk = Chunk(timeline, *span)
            work = self.open(chunk, self.last)
            passes = [self.forward, *[self.backward] * (both and length == steps and cores() > 1)]
            list(threaded(operator.call, [partial(run, chunk, work) for run in passes]))
            self.last = self.close(chunk, work)
            self._kept = (chunk, work) if length == steps else None
            del work

    def passes(self, smooth: bool) -> Iterator[tuple[Chunk, Work]]:
        """Yield each chunk with its messages, from the last; if `smooth`, the backward ones too."""
        returning = None
        for span, incoming in reversed(self._checkpoints):
            chunk = self._kept[0] if self._kept else Chunk(self.timeline, *span)
            work = self._kept[1] if self._kept else self.open(chunk, incoming)
            if not self._kept:
                self.forward(chunk, work)
            if smooth:
                returning = self.backward(chunk, work, returning)
            yield chunk, work

    @abc.abstractmethod
    def open(self, chunk: Chunk, incoming: Any) -> Work:
        """Prepare a chunk's evidence, and room for its messages."""

    @abc.abstractmethod
    def forward(self, chunk: Chunk, work: Work) -> None:
        """Compute a chunk's forward messages."""

    @abc.abstractmethod
    def close(self, chunk: Chunk, work: Work) -> Any:
        """Note the log evidence that a chunk gives, and return its last message."""

    @abc.abstractmethod
    def backward(self, chunk: Chunk, work: Work, returning: Any = None) -> Any:
        """Add a chunk's backward messages, unless it has them, and return the one of row 0."""
