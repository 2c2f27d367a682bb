"""Plots on Matplotlib. Each function draws on `ax`, or on a new figure, and returns the axes.

Where a function takes a `source` and a `name`, the source is a posterior, or a factor that came
from one. The name may be left out if there is only one variable to choose.
"""

import importlib.util

if importlib.util.find_spec("matplotlib") is None:
    raise ModuleNotFoundError(
        'factorlab.plot needs Matplotlib, which the extra "plot" installs', name="matplotlib"
    )

from factorlab.plot.distributions import density, ellipses, marginals
from factorlab.plot.graphs import arc_probabilities, compare_graphs
from factorlab.plot.series import learning_curve, states, track

__all__ = [
    "arc_probabilities",
    "compare_graphs",
    "density",
    "ellipses",
    "learning_curve",
    "marginals",
    "states",
    "track",
]
