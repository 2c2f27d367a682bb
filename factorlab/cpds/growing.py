"""Grow splits under the leaves of a `Tree`: greedily to its full depth, and then pruned by BIC."""

import copy
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.design import joined
from factorlab.cpds.learner import Rows
from factorlab.cpds.tree import Split, Tree
from factorlab.planning.limits import Limits

LEAST_VARIANCE = 1e-9  # of the child's own, in a score: so a constant branch is not worth infinity
DEEPEST = 200

Test = tuple[int, int, list[float]]  # a parent, its component, and the thresholds


class Grower:
    """Holds the rows in memory, as each leaf's *statistics*, which add up and give its score.

    Those are a count for each state of the child, or a weight, sums and sums of products.
    """

    def __init__(
        self, tree: Tree, parents: Sequence[Variable], rows: Rows, parameters: float
    ) -> None:
        self._tree, self._variables, self._parameters = tree, parents, parameters
        outputs = tree.predict(
            [np.empty((0, v.dim)) if v.dim else np.empty(0, int) for v in parents], 0
        )[0]
        self._k = k = outputs.shape[1]
        width = sum(v.dim or 1 for v in parents) + (k if tree.cov is None else (k + 1) ** 2)
        count = rows.total(lambda block: len(block.weights))
        Limits().require(32 * count * width, f"growing a tree on {count:,} rows", "Use fewer.")
        value, self._parents, weights, spread = joined(rows)
        self._weights = weights
        self._price = math.log(max(weights.sum(), math.e)) / 2  # of one parameter
        if tree.cov is None or not count:
            self._statistics = (value == np.arange(k)[:, None]) * weights if count else value
            return
        value = (value - np.average(value, 0, weights)).T
        products = value[:, None] * value + (0.0 if spread is None else spread.transpose(1, 2, 0))
        scale = np.sqrt(np.diag(products @ weights) / weights.sum())[:, None]
        scale[scale == 0] = 1.0
        products = (products / scale / scale[:, None]).reshape(k * k, -1)
        self._statistics = np.vstack([np.ones(count), value / scale, products]) * weights

    def grow(self) -> list[Any]:
        """Return what is to stand in the place of each leaf."""
        tree, depths, level = self._tree, dict[int, int](), [self._tree.root]
        for depth in range(len(tree.splits) + 1):
            depths.update(dict.fromkeys(map(id, level), depth))
            level = list({b: 0 for node in level if isinstance(node, Split) for b in node.branches})
        reached = tree.predict(self._parents, len(self._weights))[1][0]
        most = min(tree.max_depth or 0, DEEPEST)
        return [
            self._grow(leaf, np.flatnonzero(reached == i), most - depths[id(leaf)])[0]
            for i, leaf in enumerate(tree.leaves)
        ]

    def _grow(self, leaf: Any, rows: Array, depth: int) -> tuple[Any, float]:
        """Return the best subtree for some rows, and its score less the price of what it adds."""
        if not len(rows):
            return copy.copy(leaf), 0.0
        statistics = self._statistics[:, rows]
        own = float(self._score(statistics.sum(1, keepdims=True))[0])
        pure = self._tree.cov is None and own == 0
        options = list(self._tests(rows, statistics)) if depth > 0 and not pure else []
        if options:
            _, (parent, component, thresholds) = max(options, key=lambda option: option[0])
            column, count = self._parents[parent][rows], self._variables[parent].size or 2
            taken = column[:, component] > thresholds[0] if thresholds else column
            below = [self._grow(leaf, rows[taken == i], depth - 1) for i in range(count)]
            score = sum(score for _, score in below) - self._cost(count, len(thresholds))
            if score > own:
                return Split(parent, [node for node, _ in below], thresholds, component), score
        return copy.copy(leaf), own

    def _tests(self, rows: Array, statistics: Array) -> Iterator[tuple[float, Test]]:
        """Yield the best allowed test of each parent or component, with its score."""
        weights, least = self._weights[rows], self._tree.min_cases
        for parent, variable in enumerate(self._variables):
            column = self._parents[parent][rows]
            if variable.discrete:
                used = (masses := np.bincount(column, weights)) > 0
                if used.sum() > 1 and masses[used].min() >= least:
                    sums = np.array([np.bincount(column, row)[used] for row in statistics])
                    yield self._score(sums).sum() - self._cost(variable.size, 0), (parent, 0, [])
            for component in range(variable.dim or 0):
                order = np.argsort(column[:, component])
                x, masses = column[order, component], weights[order].cumsum()
                enough = (masses >= least) & (masses <= masses[-1] - least)
                if len(cuts := np.flatnonzero((x[:-1] < x[1:]) & enough[:-1])):
                    running = statistics[:, order].cumsum(1)
                    lower = running[:, cuts]
                    scores = self._score(lower) + self._score(running[:, -1:] - lower)
                    a, b = x[cuts[scores.argmax()] :][:2]
                    middle = a / 2 + b / 2
                    test = parent, component, [float(middle if a <= middle < b else a)]
                    yield scores.max() - self._cost(2, 1), test

    def _cost(self, branches: int, thresholds: int) -> float:
        return self._price * ((branches - 1) * self._parameters + thresholds)

    def _score(self, sums: Array) -> Array:
        """Return the best log-likelihood (m,) of statistics (any, m), up to a constant a case."""
        from scipy.special import xlogy

        if self._tree.cov is None:
            sums = np.maximum(sums, 0.0)
            return np.asarray(xlogy(sums, sums / sums.sum(0)).sum(0))
        k, weight = self._k, sums[0]
        mean = sums[1 : 1 + k] / weight
        cov = (sums[1 + k :].reshape(k, k, -1) / weight - mean[:, None] * mean).T
        full = k > 1 and self._tree.leaves[0].covariance == "full"
        variances = np.linalg.eigvalsh(cov) if full else np.diagonal(cov, axis1=1, axis2=2)
        return np.asarray(-weight / 2 * np.log(np.maximum(variances, LEAST_VARIANCE)).sum(1))
