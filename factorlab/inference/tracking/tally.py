"""Turn weighted particles into posteriors."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.gaussian.mixture import summarise
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import ModelError
from factorlab.inference.sequences.slices import Split
from factorlab.inference.tracking import roots
from factorlab.inference.tracking.equations import INTERPRETED_TIME, Layout
from factorlab.inference.tracking.proposal import Values
from factorlab.inference.tracking.roots import Swarm
from factorlab.models.dbn import base
from factorlab.planning.limits import require_axes


class Cloud(NamedTuple):
    """Weighted particles over one step and the one before."""

    step: int
    values: Values
    swarm: Swarm
    weights: Array  # they sum to one


class Tally:
    """The weights and moments of one joint, which are found a step at a time."""

    def __init__(
        self, variables: tuple[Variable, ...], layout: Layout, steps: int, split: Split
    ) -> None:
        rows = layout.rows_of(variables)
        self.variables, self._rows, self._executor = variables, rows, split.executor
        self.lagged = any(v.name != base(v.name) for v in variables)
        self._discrete = tuple([v for v in variables if v.discrete])
        require_axes(len(self._discrete))
        shape = steps, math.prod([v.size for v in self._discrete])
        needed = 8 * min(math.prod(shape), 10**200) * (1 + len(rows)) ** 2
        split.limits.require(needed, "this posterior", "Ask for fewer variables at once.")
        self._arrays = [np.zeros(shape + (len(rows),) * axes) for axes in range(3)]

    def add(self, cloud: Cloud) -> None:
        """Add up one step."""
        cells, (totals, mean, cov) = np.zeros(len(cloud.weights), np.int64), self._arrays
        for v in self._discrete:
            cells = cells * v.size + cloud.values[v.name]
        if not len(self._rows):
            totals[cloud.step] = np.bincount(cells, cloud.weights, totals.shape[1])
            return
        roots.mix.choose(self._executor, INTERPRETED_TIME * len(cells) * len(self._rows))(
            cloud.swarm, cloud.weights, cells, self._rows,
            totals[cloud.step], mean[cloud.step], cov[cloud.step],
        )  # fmt: skip

    def result(self) -> Factor:
        """Return the posterior at every step."""
        sizes = [v.size for v in self._discrete]
        totals, mean, cov = (x.reshape(len(x), *sizes, *x.shape[2:]) for x in self._arrays)
        weights = wrap(self._discrete, totals)
        if not len(self._rows):
            return weights
        return summarise(self.variables, weights, mean, cov, _no_components)


def _no_components(_: Any) -> NoReturn:
    raise ModelError("moments from particles have no components; use .mean, .cov or .collapse()")
