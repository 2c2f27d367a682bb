"""A distribution over DAGs."""

import collections
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from factorlab.aliases import Array
from factorlab.learning.structure.graphs import Graph, Parents, members
from factorlab.learning.structure.space import Space
from factorlab.models.evidence import check_count
from factorlab.shown import Shown


class GraphPosterior(Shown):
    """DAGs with their probabilities, exact or as sampled.

    Attributes
    ----------
    arcs : DataFrame
        The probability of each arc, from the parent in the index to the child in the columns.
    exact : bool
    trace : (chains, samples) array, or None if exact
        The score of each sample.
    diagnostics : dict
        Empty if exact. ``acceptance`` has each chain's rate. ``r_hat`` and
        ``effective_sample_size`` are the split R-hat and effective sample size of `trace`, and
        ``arc_gap`` is the most by which two chains differ about an arc. ``converged`` is ``r_hat <
        1.05 and arc_gap < 0.2``.
    """

    def __init__(
        self,
        space: Space,
        weights: Mapping[tuple[int, ...], float],
        trace: Array | None = None,
        diagnostics: Mapping[str, Any] | None = None,
    ) -> None:
        total = math.fsum(weights.values())
        shares = [(dag, float(weight) / total) for dag, weight in weights.items() if weight]
        self.space, self.shares = space, sorted(shares, key=lambda item: -item[1])
        self.arcs = arc_frame(self.shares, space.names)
        self.exact, self.trace, self.diagnostics = trace is None, trace, dict(diagnostics or {})

    def top(self, count: int | None = None) -> list[tuple[Graph, float]]:
        """Return the `count` most probable DAGs, or all, each with its probability."""
        if count is not None:
            check_count(count, "count", 0)
        return [(self.space.graph(dag), share) for dag, share in self.shares[:count]]

    def __repr__(self) -> str:
        state = "converged" if self.diagnostics.get("converged") else "NOT converged"
        return f"<GraphPosterior: {len(self.shares):,} DAGs, {'exact' if self.exact else state}>"


def arc_frame(weighted: Iterable[tuple[Parents, float]], names: Sequence[str]) -> pd.DataFrame:
    """Add up the weights of the graphs that have each arc."""
    families: dict[tuple[int, int], float] = collections.defaultdict(float)
    for graph, weight in weighted:
        for family in enumerate(graph):
            families[family] += weight
    arcs = np.zeros((len(names), len(names)))
    for (child, parents), weight in families.items():
        arcs[list(members(parents)), child] += weight
    return pd.DataFrame(
        arcs.clip(0, 1), pd.Index(names, name="parent"), pd.Index(names, name="child")
    )
