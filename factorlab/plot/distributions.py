"""Bars, densities and ellipses."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array
from factorlab.cpds.gaussian import Gaussian
from factorlab.display.densities import Components
from factorlab.display.views.factors import columns_of
from factorlab.display.words import percent
from factorlab.errors import ModelError, TooLarge
from factorlab.plot.common import axes, component_names, factor_of, literal, marginals_of, require

MOST_BARS, MOST_ELLIPSES, MOST_CURVES = 200, 50, 12


def marginals(source: Any, names: Iterable[str] | None = None, ax: Axes | None = None) -> Axes:
    """Draw a bar for each state of each discrete variable.

    Parameters
    ----------
    source : Posterior, Factor, or mapping of name to Factor
    names : list of str, optional
        By default, every discrete variable that is not observed.
    ax : Axes, optional

    Raises
    ------
    TooLarge
        Over 200 bars.
    """
    if isinstance(source, Factor) and names is None:
        names = source.names
    if names is None:
        found = source if isinstance(source, Mapping) else marginals_of(source)
        factors = [factor for factor in found.values() if factor.variables[0].discrete]
    elif isinstance(source, Mapping):
        factors = list(look_up(as_names([names]), source))
    else:
        factors = [factor_of(source, name) for name in as_names([names])]
    for factor in factors:
        require(factor, "marginals", discrete=True, steps=False)
    if (count := sum(factor.variables[0].size for factor in factors)) > MOST_BARS:
        raise TooLarge(f"{count:,} bars are too many to read; choose variables with names=")

    ax, places, labels = axes(ax, 5, 0.7 + 0.21 * count + 0.1 * len(factors)), list[float](), []
    for i, factor in enumerate(factors):
        (variable,), shares = factor.variables, factor.detach().normalize().to(SumProduct).values
        rows = len(places) + i / 2 + np.arange(variable.size)
        bars = ax.barh(rows, shares, color=f"C{i}")
        ax.bar_label(bars, [percent(share) for share in shares], padding=3, fontsize="small")
        places += rows.tolist()
        labels += [f"{literal(variable.name)} = {literal(state)}" for state in variable.states]
    ax.set_yticks(places, labels)
    ax.set(xlim=(0, 1.18), xticks=np.linspace(0, 1, 5), xlabel="probability")
    ax.set_ylim(max(places, default=0) + 0.7, -0.7)
    return ax


def density(
    source: Any, name: str | None = None, component: int = 0, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw the exact density of one continuous number, and dashed, the Gaussians that it mixes.

    Parameters
    ----------
    source : Posterior, Mixture or GaussianFactor
    name : str, optional
    component : int
        Its place among the factor's continuous components.
    ax : Axes, optional
    **style
        For `Axes.plot`.
    """
    factor = factor_of(source, name)
    require(factor, "density", discrete=False, steps=False)
    (label,) = component_names(columns_of(factor.variables), [component])
    xs, each = Components.of(factor).curve(component, 400)
    ax = axes(ax)
    (line,) = ax.plot(xs, each.sum(0), **style)
    ax.fill_between(xs, each.sum(0), color=line.get_color(), alpha=0.2, linewidth=0)
    if 1 < len(each) <= MOST_CURVES:
        ax.plot(xs, each.T, color=line.get_color(), linestyle="--", linewidth=0.8)
    ax.set(xlabel=label, ylabel="density")
    ax.update_datalim([(xs[0], 0)])
    return ax


def ellipses(
    source: Any,
    name: str | Iterable[str] | None = None,
    components: tuple[int, int] = (0, 1),
    mass: float = 0.95,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw each Gaussian of a mixture as an ellipse, or a sequence as a path with ellipses.

    A mixture's ellipses are tinted by their weights. A sequence gets 50 at most, evenly spread,
    from each step's mean and covariance.

    Parameters
    ----------
    source : posterior, Mixture, GaussianFactor, or Gaussian CPD without continuous parents
    name : str or list of str, optional
    components : pair of int
        The places, among the continuous components, of the two axes.
    mass : float
        The probability inside each ellipse.
    ax : Axes, optional
    **style
        For `matplotlib.patches.Ellipse`.
    """
    if not 0 < mass < 1:
        raise ModelError(f"mass must lie between 0 and 1, not {mass!r}")
    names, parts, in_steps = _gaussians(source, name)
    xlabel, ylabel = component_names(names, components)
    pair, ax = list(components), axes(ax, 5, 4)
    means, covs = parts.means[:, pair], parts.covs[:, pair][:, :, pair]
    shown = np.sort(np.argsort(-parts.weights, kind="stable")[:MOST_ELLIPSES])
    colour = style.pop("color", None)
    if in_steps:
        colour = ax.plot(*means.T, color=colour)[0].get_color()
        known = np.flatnonzero(np.isfinite(means).all(1))
        shown = known[:: math.ceil(len(known) / MOST_ELLIPSES) or 1]
    for i in shown:
        paint, weight = colour or f"C{i}", parts.weights[i] / parts.weights.max()
        line, tint = (0.5, 0.06) if in_steps else (1, 0.05 + 0.25 * weight)
        paints = {"edgecolor": (paint, line), "facecolor": (paint, tint)}
        ax.add_patch(_ellipse(means[i], covs[i], mass, paints | style))
        ax.plot(*means[i], "." if in_steps else "+", color=paint, markersize=4)
    ax.autoscale_view()
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def _gaussians(source: Any, name: Any) -> tuple[list[str], Components, bool]:
    """Return the components' names, the Gaussians, and whether those are steps."""
    if isinstance(source, Gaussian):
        if source.weights.size:
            raise ModelError("this Gaussian moves with its continuous parents; plot a posterior")
        n = source.mean.shape[-1]
        means, covs = source.mean.reshape(-1, n), source.cov.reshape(-1, n, n)
        names = columns_of(vars(source).get("_family", ())[-1:]) or [f"[{i}]" for i in range(n)]
        return names, Components(np.ones(len(means)), means, covs), False
    factor = factor_of(source, name)
    steps = bool(factor.batch_shape) and not any(v.discrete for v in factor.variables)
    require(factor, "ellipses", discrete=False, steps=steps)
    if steps:
        parts = Components(np.ones(len(factor.mean)), factor.mean, factor.cov)
    return columns_of(factor.variables), parts if steps else Components.of(factor), steps


def _ellipse(mean: Array, cov: Array, mass: float, style: dict[str, Any]) -> Ellipse:
    variances, vectors = np.linalg.eigh(cov)
    # The squared radius is chi-squared with two degrees of freedom.
    minor, major = 2 * np.sqrt(-2 * math.log1p(-mass) * variances.clip(0))
    angle = math.degrees(math.atan2(vectors[1, 1], vectors[0, 1]))
    return Ellipse((mean[0], mean[1]), major, minor, angle=angle, **style)
