"""Training data that is a Dask DataFrame, or a bag of sequences."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np

from factorlab.cpds.learner import add
from factorlab.errors import EvidenceError
from factorlab.learning.batch import Batch
from factorlab.learning.encoding import Encoder, is_table
from factorlab.learning.sources import PIECE, Chunks, Source, total_of
from factorlab.parallel import Partitions

T = TypeVar("T")


class OnCluster(Source):
    """Partitions that are encoded once, and stay on the workers."""

    def __init__(self, data: Any, encode: Encoder, client: Any) -> None:
        self._parts = Partitions(client, data, functools.partial(_encoded, encode))
        counts = self._parts.map(_counts, range(len(self._parts)))
        self._offsets = np.cumsum([(0, 0), *counts[:-1]], 0).tolist()

    def batches(self) -> Iterator[Batch]:
        """Bring the partitions here one at a time, as online EM needs."""
        for number, (start, first) in enumerate(self._offsets):
            yield self._parts.fetch(number)._replace(start=start, first=first)

    def total(self, function: Callable[[Batch], T], size: int = PIECE) -> T:
        """Apply `function` on the workers, and `add` the results here, in order."""
        each = functools.partial(_total, function, size)
        return functools.reduce(add, self._parts.map(each, self._offsets))


def open_dask(data: Any, encode: Encoder, client: Any) -> Source:
    """Open a Dask collection. Without a client, its partitions are computed as they are read."""
    if encode.dynamic and is_table(data) and data.npartitions > 1:
        raise EvidenceError(
            "a Dask DataFrame does not say where sequences end; give a dask.bag of sequences"
        )
    if client is None:
        return Chunks(lambda: (part.compute() for part in data.to_delayed()), encode)
    return OnCluster(data, encode, client)


def _encoded(encode: Encoder, part: Any, number: int) -> Batch:
    try:
        return encode(part, number)
    except EvidenceError as error:
        raise EvidenceError(f"in partition {number}, {error}") from None


def _counts(batch: Batch, _: int) -> tuple[int, int]:
    return len(batch.weights), batch.count


def _total(function: Callable[[Batch], T], size: int, batch: Batch, offsets: list[int]) -> T:
    return total_of(batch._replace(start=offsets[0], first=offsets[1]), function, size)
