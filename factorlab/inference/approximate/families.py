"""The statistics for fitting, from weighted samples."""

import numpy as np

from factorlab.aliases import Array
from factorlab.inference.approximate.samples import Samples
from factorlab.inference.families import Asked, columns_of
from factorlab.inference.seen import Seen
from factorlab.models.model import Node


class Sampled(Asked):
    """The families of weighted samples, which also serve a CPD that is not linear."""

    def __init__(self, samples: Samples, weights: Array) -> None:
        columns = columns_of(samples.engine.snapshot, samples.cases)
        super().__init__(*columns, weights, lambda variables: samples.joint(variables)[1])
        self._samples = samples

    def posterior(self, node: Node) -> Seen:
        """Return the posterior of a family that has continuous variables."""
        if node.factors is not None or all(
            v.discrete or v.name in self.known for v in node.parents
        ):
            return super().posterior(node)
        weights, columns = self._samples.weights.copy(), self.given.columns
        whole = np.ones(len(weights), bool)  # one sample is enough where the family is observed
        for v in (*node.parents, node.child):
            whole &= columns[v.name] >= 0 if v.discrete else ~np.isnan(columns[v.name]).any(1)
        weights[whole] = np.arange(weights.shape[1]) == 0
        repeated = {node.child.name: columns[node.child.name].repeat(weights.shape[1], 0)}
        drawn = {
            v.name: x.astype(np.int64) if v.discrete else x
            for v in (*node.parents, node.child)
            if (x := self._samples.drawn.get(v.name)) is not None
        }
        return Seen(repeated | drawn, (weights * self.given.weights[:, None]).ravel())
