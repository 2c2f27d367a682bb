"""Plots over steps and over updates."""

from collections.abc import Mapping
from statistics import NormalDist
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from factorlab.algebra.semirings import SumProduct
from factorlab.display.views.factors import columns_of
from factorlab.errors import EvidenceError, ModelError
from factorlab.learning.result import Fit
from factorlab.plot.common import axes, component_names, factor_of, heatmap, literal, require, ticks


def states(source: Any, name: str | None = None, path: Any = None, ax: Axes | None = None) -> Axes:
    """Draw each state's probability at each step, as a row of shades.

    Parameters
    ----------
    source : SequencePosterior, or Factor of shape (steps, states)
    name : str, optional
    path : sequence of labels, of shape (steps,), optional
        Drawn as a line: the true states, or Viterbi's.
    ax : Axes, optional
    """
    factor = factor_of(source, name)
    require(factor, "states", discrete=True, steps=True)
    (variable,), shares = factor.variables, factor.to(SumProduct).values
    rows = None if path is None else [variable.index(label) for label in path]
    _same_steps(rows, len(shares), "path")
    ax = axes(ax, 7, 1.2 + 0.3 * min(variable.size, 20))
    extent = (-0.5, max(len(shares), 1) - 0.5, variable.size - 0.5, -0.5)
    # Few steps keep their sharp edges, and many are averaged instead of dropped.
    blend = "nearest" if len(shares) <= 400 else "hanning"
    image = np.repeat(shares.T, max(1, 200 // variable.size) if blend != "nearest" else 1, 0)
    heatmap(ax, image, aspect="auto", interpolation=blend, extent=extent)
    if rows is not None:
        ax.plot(rows, drawstyle="steps-mid", color=rcParams["text.color"], linewidth=0.9)
    ticks(ax.yaxis, variable.states)
    ax.set(xlabel="step", ylabel=literal(variable.name))
    return ax


def track(
    source: Any,
    name: str | None = None,
    component: int = 0,
    mass: float = 0.95,
    truth: Any = None,
    x: Any = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw the mean of one continuous number at each step, in a band of uncertainty.

    Parameters
    ----------
    source : SequencePosterior, or Mixture with a mean of shape (steps, n)
    name : str, optional
    component : int
    mass : float
        The band is as many deviations wide as hold this probability of a Gaussian.
    truth : array_like of shape (steps,), optional
        Drawn as a dashed line.
    x : array_like of shape (steps,), optional
        The times of the steps; by default 0, 1, ...
    ax : Axes, optional
    **style
        For the mean's `Axes.plot`.
    """
    if not 0 < mass < 1:
        raise ModelError(f"mass must lie between 0 and 1, not {mass!r}")
    factor = factor_of(source, name)
    require(factor, "track", discrete=False, steps=True)
    if factor.mean.ndim > 2:
        raise ModelError("plot.track needs a marginal without discrete variables")
    (label,) = component_names(columns_of(factor.variables), [component])
    mean, sd = factor.mean[:, component], np.sqrt(factor.cov[:, component, component])
    _same_steps(truth, len(mean), "truth")
    _same_steps(x, len(mean), "x")
    ax, reach = axes(ax), NormalDist().inv_cdf(0.5 + mass / 2) * sd
    times = np.arange(len(mean)) if x is None else x
    (line,) = ax.plot(times, mean, **style)
    ax.fill_between(times, mean - reach, mean + reach, color=line.get_color(), alpha=0.25, lw=0)
    if truth is not None:
        ax.plot(times, np.asarray(truth), "--", color=rcParams["text.color"], lw=0.9, label="truth")
    ax.set(ylabel=label, **({"xlabel": "step"} if x is None else {}))
    return ax


def _same_steps(values: Any, steps: int, what: str) -> None:
    if values is not None and np.shape(values) != (steps,):
        raise EvidenceError(f"{what} needs the shape ({steps},), not {np.shape(values)}")


def learning_curve(fits: Fit | Mapping[Any, Fit], ax: Axes | None = None, **style: Any) -> Axes:
    """Draw the log-likelihood before the first update and after each.

    Parameters
    ----------
    fits : Fit, or mapping of a label for the legend to Fit
    ax : Axes, optional
    **style
        For `Axes.plot`.
    """
    named = fits if isinstance(fits, Mapping) else {"": fits}
    for fit in named.values():
        if not isinstance(fit, Fit):
            raise ModelError(f"expected a Fit or a mapping of them, not {type(fit).__name__}")
    ax, lines = axes(ax), []
    for fit in named.values():
        lines += ax.plot([*fit.log_likelihoods, fit.log_likelihood], **style)
    if named is fits:
        ax.legend(lines, [literal(label) for label in named])
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="update", ylabel="log likelihood")
    return ax
