"""Factors, as tables."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, stored
from factorlab.algebra.gaussian import PRECISION, TAIL, B
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.display.page import Page, Part
from factorlab.display.table import MOST_COLUMNS, MOST_ROWS, Axis, of_array, tabulate
from factorlab.display.views.base import Focus, page_of
from factorlab.display.words import counted, joined
from factorlab.errors import ModelError

MOST_WORK = 1e5  # cells times the cube of the components, for moments that nobody asked for


def axes_of(variables: Iterable[Variable], batch: Sequence[int] = ()) -> list[Axis]:
    """List the batch axes, and then those of the discrete variables."""
    rows: list[Axis] = [("row", range(count)) for count in batch]
    return rows + [(v.name, v.states) for v in variables if v.discrete]


def columns_of(variables: Iterable[Variable]) -> list[str]:
    """Name the components of the continuous variables."""
    return [column for v in variables if not v.discrete for column in v.columns]


@page_of.register
def _table(factor: Factor, focus: Focus) -> Page:
    values, in_logs = stored(factor)
    cells = math.prod(values.shape)
    facts = [str(factor.semiring), *["shown as logs"] * in_logs]
    facts += [counted(cells, "cell")] if cells > MOST_ROWS else []
    shares = factor.semiring is SumProduct and not in_logs and values.dtype.kind == "f"
    shaded = shares and 0 < cells <= 1e6 and bool(values.max() <= 1)
    table = of_array(axes_of(factor.variables, factor.batch_shape), values, shaded=shaded)
    return Page(f"Factor({joined(factor.names) or 'no variables'}; {', '.join(facts)})", [table])


@page_of.register
def _mixture(factor: Mixture, focus: Focus) -> Page:
    weights = None if stored(factor)[1] else ("weight", factor.values)
    return Page(
        f"Mixture({joined(factor.names)})", [_moments(factor, weights, factor.mean, factor.cov)]
    )


@page_of.register
def _gaussian(factor: GaussianFactor, focus: Focus) -> Page:
    title, n = f"Factor({joined(factor.names)}; Gaussian)", factor.rows.shape[-1] - TAIL
    axes = axes_of(factor.variables, factor.batch_shape)
    if not n:
        return Page(title, [of_array(axes, factor.log_weights, caption="log weights")])
    note = "Its moments are not computed yet; .view() computes them."
    if focus.patient or factor.log_weights.size * n**3 <= MOST_WORK:
        try:
            logs, mean, cov = factor.moments()
            return Page(title, [_moments(factor, ("log weight", logs), mean, cov)])
        except ModelError:
            note = "It is flat in some direction, so it has no moments."

    def row(at: tuple[int, ...]) -> list[Any]:
        cells = factor.rows[at]
        sd = (
            0.0
            if cells[PRECISION] < 0
            else cells[PRECISION] ** -0.5
            if cells[PRECISION]
            else math.inf
        )
        return [*cells[:B], cells[B], sd]

    down = [*axes, ("relation", range(factor.rows.shape[-2]))]
    caption = "The weighted sum of the variables is the value, but for noise."
    head = [*columns_of(factor.variables), "value", "noise sd"]
    return Page(title, [tabulate(down, head, row, caption=caption), note])


def _moments(factor: Factor, weights: tuple[str, Array] | None, mean: Array, cov: Array) -> Part:
    """Make a row of each component's weight, mean, deviation and covariances, in each state."""
    axes, names = axes_of(factor.variables, factor.batch_shape), columns_of(factor.variables)
    if weights and not (any(v.discrete for v in factor.variables) or "log" in weights[0]):
        weights = None
    others = names if 1 < len(names) <= MOST_COLUMNS - 3 else []

    def row(at: tuple[int, ...]) -> list[Any]:
        weight = [weights[1][at[:-1]] if at[-1] == 0 else ""] if weights else []
        return [*weight, mean[at], np.sqrt(cov[at][at[-1]]), *cov[at][: len(others)]]

    head = [*([weights[0]] if weights else []), "mean", "sd", *(f"cov {x}" for x in others)]
    return tabulate([*axes, ("", names)], head, row)
