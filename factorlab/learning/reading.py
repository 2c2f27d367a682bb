"""The training data of an undirected model, in parts that fit in memory."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from factorlab.aliases import Array
from factorlab.learning.batch import Batch
from factorlab.learning.cluster import open_dask
from factorlab.learning.encoding import Encoder
from factorlab.learning.sources import open_source
from factorlab.models.fields.grounding import Records
from factorlab.models.log_linear import CRF
from factorlab.parallel import is_dask

PART_CELLS = 1 << 20  # chunks are joined until they have this many


class _Encoder(Encoder):
    def __init__(self, crf: CRF, weights: Any) -> None:
        self.layout, self.dynamic = crf.snapshot, crf.sequential
        self._weights, self._interventions = weights, None


class Reader:
    """Gives records and the weights of their cases, anew in each loop over it."""

    def __init__(self, crf: CRF, data: Any, weights: Any) -> None:
        encode, self._crf, self._index = _Encoder(crf, weights), crf, None
        if isinstance(data, Iterator):  # there is no online fit to read it only once
            data = list(data).copy
        if is_dask(data):
            self._source = open_dask(data, encode, None)
        else:
            self._source = open_source(data, encode, once=False)
            self._index = data.index if hasattr(data, "iloc") and not crf.sequential else None
        self._cells = np.inf if isinstance(data, list | tuple) else PART_CELLS

    def __iter__(self) -> Iterator[tuple[Records, Array]]:
        held, cells = list[Batch](), 0
        for batch in self._source.batches():
            if cells >= self._cells:
                yield self._part(Batch.joined(held))
                held, cells = [], 0
            held.append(batch)
            cells += batch.states.size + batch.values.size
        if held:
            yield self._part(Batch.joined(held))

    def _part(self, batch: Batch) -> tuple[Records, Array]:
        bounds = np.arange(batch.count + 1) if batch.bounds is None else batch.bounds
        numbers = range(batch.first, batch.first + batch.count)
        names = numbers if self._index is None else self._index
        records = self._crf.records(batch.states, batch.values, bounds, names)
        return records, np.append(batch.weights, 0.0)[records.starts]
