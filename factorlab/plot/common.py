"""Axes, labels and arguments, as every plot needs them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.image import AxesImage

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.variable import collect, look_up
from factorlab.aliases import Array
from factorlab.display.views.factors import columns_of
from factorlab.display.words import LONGEST, plain
from factorlab.errors import EvidenceError, ModelError, listing

MOST_TICKS = 40


def axes(ax: Axes | None, width: float = 6.4, height: float = 3.2) -> Axes:
    """Return the user's axes, or those of a new figure of that size in inches."""
    return plt.subplots(figsize=(width, height), layout="constrained")[1] if ax is None else ax


def literal(label: object, most: int = LONGEST) -> str:
    """Write a label so that Matplotlib reads no mathematics in it."""
    return plain(label, most).replace("$", r"\$")


def ticks(axis: Axis, labels: Sequence[Any], **options: Any) -> None:
    """Label the places 0, 1, ..., or only some of them if there are many."""
    places = range(0, len(labels), len(labels) // MOST_TICKS + 1)
    axis.set_ticks(places, [literal(labels[i]) for i in places], **options)


def heatmap(ax: Axes, shares: Array, **options: Any) -> AxesImage:
    """Draw probabilities, from the background's colour at 0 to the first colour at 1."""
    colours = LinearSegmentedColormap.from_list("", [to_rgba("C0", 0), to_rgba("C0")])
    image = ax.imshow(shares, cmap=colours, vmin=0, vmax=1, **options)
    ax.figure.colorbar(image, ax.inset_axes((1.02, 0, 0.025, 1)), label="probability")
    return image


def marginals_of(posterior: Any) -> dict[str, Factor]:
    """Return the marginal of each hidden variable."""
    if not hasattr(posterior, "marginals"):
        raise ModelError(f"expected a posterior or a Factor, not {type(posterior).__name__}")
    return dict(posterior.marginals())


def factor_of(source: Any, name: Any) -> Factor:
    """Return the marginal that a plot is to show."""
    names = [] if name is None else as_names([name])
    if isinstance(source, Factor):
        kept = look_up(names, collect(source.variables))
        if kept and len(kept) < len(source.variables):
            source = source.marginalize([v for v in source.variables if v not in kept])
        factor: Factor = source.transpose(names) if len(kept) > 1 else source
        return factor.detach()
    if (
        not (names and hasattr(source, "marginal"))
        and len(names := list(marginals_of(source))) != 1
    ):
        raise EvidenceError(f"name the variable to plot; the hidden ones are [{listing(names)}]")
    return factor_of(source.marginal(*names), None)


def require(factor: Factor, plot: str, *, discrete: bool, steps: bool) -> None:
    """Refuse a factor that is for another plot."""
    if len(factor.batch_shape) != steps:
        need = "an axis of steps, such as a sequence's" if steps else "no axis of rows or steps"
        raise ModelError(f"plot.{plot} needs a marginal with {need}")
    if discrete and [v.discrete for v in factor.variables] != [True]:
        raise ModelError(f"plot.{plot} needs one discrete variable, not {listing(factor.names)}")
    if not discrete and not columns_of(factor.variables):
        raise ModelError(f"plot.{plot} needs a continuous variable, not {listing(factor.names)}")


def component_names(names: Sequence[str], chosen: Sequence[int]) -> list[str]:
    """Return the labels of some components."""
    for i in chosen:
        if not isinstance(i, int | np.integer) or not 0 <= i < len(names):
            raise EvidenceError(f"there is no component {i!r}; they are {listing(names)}, from 0")
    return [literal(names[i]) for i in chosen]
