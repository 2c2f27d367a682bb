"""Classification and regression trees."""

import itertools
import numbers
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.semirings import log
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import States, parameter
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.learner import Learner, Setting
from factorlab.cpds.regression import Index, Regression
from factorlab.cpds.tabular import Tabular
from factorlab.errors import ModelError


@dataclass(frozen=True, eq=False)
class Split:
    """A test on one parent, in a `Tree`.

    Parameters
    ----------
    parent : int
        The parent's position among all of the node's parents.
    branches : list of Split or leaf
        One for each state of a discrete parent, or one more than there are thresholds.
    thresholds : list of float
        Rising, for a continuous parent. A value equal to a threshold takes the lower branch.
    component : int
        The one that is tested, if the parent is a vector.
    """

    parent: int
    branches: "Sequence[Split | Tabular | Gaussian]"
    thresholds: Sequence[float] = ()
    component: int = 0

    def __post_init__(self) -> None:
        for position in (self.parent, self.component):
            if not isinstance(position, numbers.Integral) or position < 0:
                raise ModelError(f"a split takes positions from 0, not {position!r}")
        if not isinstance(self.branches, list | tuple) or not self.branches:
            raise ModelError(f"a split needs a list of branches, not {self.branches!r}")
        cuts = parameter(self.thresholds, "thresholds").ravel()
        if not (np.isfinite(cuts).all() and (cuts[1:] > cuts[:-1]).all()):
            raise ModelError(f"thresholds must be finite and rising, not {cuts.tolist()}")
        vars(self).update(branches=tuple(self.branches), thresholds=tuple(cuts.tolist()))


class Tree(Regression):
    """A tree of tests on the parents, with a distribution of the child in each leaf.

    Parameters
    ----------
    root : Split or leaf
        The leaves have no parents. They are all `Tabular`, or all `Gaussian`.
    max_depth : int, optional
        Lets fitting split the leaves, down to this depth, where that raises the BIC.
    min_cases : float
        The least weight in a branch that fitting makes, unless it has none.

    Attributes
    ----------
    splits, leaves : tuple
        Each distinct one, depth first.
    """

    root: Split | Tabular | Gaussian
    splits: tuple[Split, ...]
    leaves: tuple[Any, ...]
    max_depth: int | None
    min_cases: float

    def __init__(
        self, root: Split | Tabular | Gaussian, max_depth: int | None = None, min_cases: float = 5
    ) -> None:
        if max_depth is not None and not (
            isinstance(max_depth, numbers.Integral) and max_depth >= 0
        ):
            raise ModelError(f"max_depth must be an integer of 0 or more, not {max_depth!r}")
        if not (isinstance(min_cases, numbers.Real) and min_cases > 0):
            raise ModelError(f"min_cases must be a positive number, not {min_cases!r}")
        super().__init__(root=root, max_depth=max_depth, min_cases=min_cases)
        nodes, stack = dict[int, Any](), [root]
        while stack:
            if isinstance(node := stack.pop(), Split) and id(node) not in nodes:
                stack += reversed(node.branches)
            nodes[id(node)] = node
        splits = tuple([node for node in nodes.values() if isinstance(node, Split)])
        leaves = tuple([node for node in nodes.values() if not isinstance(node, Split)])
        if all(isinstance(leaf, Gaussian) for leaf in leaves):
            shapes = {(leaf.mean.shape, leaf.cov.shape) for leaf in leaves}
        elif all(isinstance(leaf, Tabular) for leaf in leaves):
            shapes = {leaf.table.shape for leaf in leaves}
        else:
            raise ModelError("the leaves of a tree must be all Tabular, or all Gaussian")
        if len(shapes) > 1:
            raise ModelError(f"the leaves of a tree must have one shape, not {sorted(shapes)}")
        vars(self).update(splits=splits, leaves=leaves, learnable=leaves[0].learnable[:2])
        if isinstance(leaves[0], Gaussian):
            vars(self).update(cov=parameter([x.cov for x in leaves], "cov"), dim=leaves[0].dim)

    @classmethod
    def random(
        cls,
        parents: Sequence[Variable] = (),
        outputs: int = 2,
        continuous: bool = False,
        depth: int = 2,
        seed: Seed = None,
    ) -> "Tree":
        """Draw a tree over `parents`, for a child with `outputs` states or components.

        Thresholds are standard normal. No path tests a discrete parent twice.
        """
        rng = np.random.default_rng(seed)

        def grow(free: list[int], depth: int) -> Split | Tabular | Gaussian:
            if depth <= 0 or not free:
                if continuous:
                    return Gaussian.random(outputs, seed=rng)
                return Tabular.random([outputs], seed=rng)
            at = int(rng.choice(free))
            if dim := parents[at].dim:
                halves = [grow(free, depth - 1) for _ in range(2)]
                return Split(at, halves, [rng.normal()], int(rng.integers(dim)))
            rest = [other for other in free if other != at]
            return Split(at, [grow(rest, depth - 1) for _ in parents[at].states])

        return cls(grow(list(range(len(parents))), depth))

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the splits against the parents, and the leaves, and make the child's variable."""
        for split in self.splits:
            where = f"a split in the tree of {name!r}"
            if split.parent >= len(parents):
                raise ModelError(f"{where} tests position {split.parent} of {len(parents)} parents")
            parent = parents[split.parent]
            if parent.discrete == bool(split.thresholds):
                needs = "takes no" if parent.discrete else "needs"
                raise ModelError(f"{where} tests {parent!r}, so it {needs} thresholds")
            if split.component >= (parent.dim or 1):
                raise ModelError(f"{where} tests component {split.component} of {parent!r}")
            if len(split.branches) != (count := parent.size or len(split.thresholds) + 1):
                raise ModelError(
                    f"{where} on {parent.name!r} needs {count} branches, not {len(split.branches)}"
                )
        for leaf in self.leaves:
            leaf.child(name, (), None)
        return self._child(name, self._outputs.shape[1], states)

    def predict(self, parents: Sequence[Array], n: int) -> tuple[Array, Index]:
        """Return log probabilities (n, states) or means (n, d), and each case's leaf."""
        places, reached = dict(zip(map(id, self.leaves), itertools.count())), np.empty(n, np.intp)
        stack = [(self.root, np.arange(n))]
        while stack:
            node, rows = stack.pop()
            if not isinstance(node, Split):
                reached[rows] = places[id(node)]
            elif len(rows):
                if node.thresholds:
                    values = parents[node.parent][rows, node.component]
                    taken = np.searchsorted(node.thresholds, values)
                else:
                    taken = parents[node.parent][rows]
                stack += [(branch, rows[taken == i]) for i, branch in enumerate(node.branches)]
        return self._outputs[reached], (reached,)

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the leaves, and grows splits if there is a `max_depth`."""
        from factorlab.cpds.tree_learner import TreeLearner

        return TreeLearner(self, setting)

    @cached_property
    def _outputs(self) -> Array:
        return np.array([log(x.table) if self.cov is None else x.mean for x in self.leaves])

    def __repr__(self) -> str:
        return f"Tree({len(self.splits):,} splits, {len(self.leaves):,} leaves)"
