"""Learning a `Tree`: its leaves as one table or Gaussian, and new splits if it may grow."""

import dataclasses
import graphlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.cpds.base import CPD
from factorlab.cpds.design import each_state, moments_of, no_moments, put
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.growing import Grower
from factorlab.cpds.learner import Block, Chart, Reads, Rows, Setting
from factorlab.cpds.tabular import Tabular
from factorlab.cpds.tree import Split, Tree
from factorlab.cpds.view import ViewLearner
from factorlab.errors import ModelError


class TreeLearner(ViewLearner[Tree]):
    """Fits a `Tree`. It never takes a split away, so growing does not lower the likelihood."""

    reads = Reads.ROWS

    def __init__(self, cpd: Tree, setting: Setting) -> None:
        super().__init__(cpd, setting)
        self._per_leaf = super().size(cpd) / len(cpd.leaves)

    def view(self, cpd: Tree) -> CPD:
        """Return the leaves as one CPD, whose parent is the leaf."""
        if cpd.cov is None:
            return Tabular([leaf.table for leaf in cpd.leaves])
        first = cpd.leaves[0]
        return Gaussian([x.mean for x in cpd.leaves], cpd.cov, None, first.covariance, first.tied)

    def family(self, cpd: Tree) -> tuple[Variable, tuple[Variable, ...], frozenset[str]]:
        """Return the child, with the leaf as its parent."""
        return self.child, (Variable(f"leaf of {self.child.name}", len(cpd.leaves)),), self.free

    def rebuild(self, cpd: Tree, view: Any) -> Tree:
        """Return the tree with the leaves of `view`."""
        if cpd.cov is None:
            return _graft(cpd, list(map(Tabular, view.table)))
        pairs = zip(view.mean, view.cov, strict=True)
        return _graft(cpd, [Gaussian(*pair, None, view.covariance, view.tied) for pair in pairs])

    def condense(self, cpd: Tree, statistics: Rows) -> Any:
        """Return each leaf's counts or moments."""
        leaves, k = len(cpd.leaves), self.child.size

        def read(block: Block) -> Any:
            reached = cpd.predict(block.parents, len(block.weights))[1]
            if self.child.discrete:
                counts = np.bincount(reached[0] * k + block.value, block.weights, leaves * k)
                return (counts.reshape(leaves, k).astype(float),)
            moments = no_moments(leaves, self.child.dim or 0)
            for leaf, _, part in each_state(block._replace(parents=reached), [leaves]):
                put(moments, leaf, moments_of(part.value, part))
            return moments

        return statistics.total(read)

    def update(self, cpd: Tree, statistics: Rows) -> Tree:
        """Refit the leaves; then split those that gain by it, and refit those too."""
        cpd = super().update(cpd, statistics)
        if cpd.max_depth is not None:
            grown = _graft(cpd, Grower(cpd, self.parents, statistics, self._per_leaf).grow())
            if len(grown.leaves) > len(cpd.leaves):
                self.begin(grown)
                cpd = super().update(grown, statistics)
                self.slack += math.inf if self.prior else 0.0  # which now has more terms
        if not self.note and (empty := np.count_nonzero(np.asarray(self.inner.unseen))):
            self.note = f"no data reach {empty:,} of its leaves"
        return cpd

    def size(self, cpd: Tree) -> int:
        """Count the free parameters, and the thresholds of a tree that may grow."""
        cuts = sum(len(split.thresholds) for split in cpd.splits) * (cpd.max_depth is not None)
        return round(self._per_leaf * len(cpd.leaves)) + cuts

    def chart(self, cpd: Tree, statistics: Rows) -> Chart:
        """Move the leaves."""
        if cpd.max_depth is not None:
            raise ModelError(f"the tree of {self.child.name!r} cannot grow by gradients; use EM")
        return super().chart(cpd, statistics)


def _graft(tree: Tree, nodes: Sequence[Any]) -> Tree:
    """Put other nodes in the places of the leaves."""
    new = dict(zip(map(id, tree.leaves), nodes, strict=True))
    below = {split: [b for b in split.branches if isinstance(b, Split)] for split in tree.splits}
    for split in graphlib.TopologicalSorter(below).static_order():
        new[id(split)] = dataclasses.replace(split, branches=[new[id(b)] for b in split.branches])
    return tree.replace(root=new[id(tree.root)])
