"""What a node says of its variable: an observation, bars, or densities."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.display.densities import Components
from factorlab.display.diagram import Bar, Density, Node, Shape
from factorlab.display.svg import OBSERVED, PAPER
from factorlab.display.words import counted, estimate, joined, number, plain, span
from factorlab.errors import Error

MOST_BARS, MOST_DENSITIES = 8, 4


def node_of(variable: Variable, shaded: bool = False) -> Node:
    """Make a square node of a discrete variable, and a round one of a continuous variable."""
    tip = joined(variable.states, 4) if variable.discrete else counted(variable.dim or 0, "number")
    shape: Shape = "box" if variable.discrete else "ellipse"
    return Node(variable.name, shape, OBSERVED if shaded else PAPER, tip=tip)


def observed(node: Node, variable: Variable, value: Any) -> Node:
    """Shade a node, and write its state, given by position, or its components."""
    words = plain(variable.states[value]) if variable.discrete else joined(map(number, value), 4)
    return node._replace(fill=OBSERVED, note=f"= {words}")


def filled(node: Node, marginal: Factor | None, curves: bool) -> Node:
    """Put a marginal into a node: bars, or each component's moments and perhaps its density."""
    if marginal is None:
        return node._replace(note="no marginal")
    (variable,) = marginal.variables
    if variable.discrete:
        return node._replace(rows=_bars(variable.states, marginal.values))
    parts = None
    with contextlib.suppress(Error):  # a sampler knows only moments, which make no curve
        parts = Components.of(marginal) if curves else None
    rows, sds = [], np.sqrt(np.diag(marginal.cov))
    for i, (mean, sd) in enumerate(zip(marginal.mean[:MOST_DENSITIES], sds, strict=False)):
        rows.append(Density(f"[{i}] " * (len(sds) > 1) + estimate(mean, sd)))
        if parts is not None and sd > 0:
            xs, each = parts.curve(i, 60)
            heights = each.sum(0)
            rows[-1] = Density(rows[-1].words, heights / heights.max(), span(xs[0], xs[-1]))
    rest = [Density(f"and {len(sds) - len(rows):,} more")] * (len(sds) > len(rows))
    return node._replace(rows=rows + rest)


def likeliest(shares: Array, most: int) -> list[int]:
    """Return the places of all states, or of the likeliest ``most - 1``, in order."""
    order = np.argsort(-shares, kind="stable")
    return sorted(order[: most - (len(order) > most)].tolist())


def _bars(states: Sequence[Any], shares: Array) -> list[Bar]:
    if np.count_nonzero(shares) > 1:  # none is certain, however the sum was rounded
        shares = np.minimum(shares, 1 - 1e-15)
    kept = likeliest(shares, MOST_BARS)
    bars = [Bar(plain(states[i], 20), shares[i]) for i in kept]
    if rest := len(states) - len(kept):
        bars.append(Bar(f"({rest:,} others)", np.delete(shares, kept).sum()))
    return bars
