"""Distributions over graphs, as the probabilities of their arcs."""

import numpy as np

from factorlab.display.page import Page
from factorlab.display.table import MOST_COLUMNS, MOST_ROWS, Table, of_array
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.views.posteriors import diagnostics
from factorlab.learning.structure import GraphPosterior


@page_of.register
def _graph_posterior(posterior: GraphPosterior, focus: Focus) -> Page:
    names, shares = list(posterior.arcs.index), posterior.arcs.to_numpy()
    if len(names) <= MOST_COLUMNS:
        table = of_array([("parent", names), ("child", names)], shares, shaded=True)
    else:
        top = (divmod(i, len(names)) for i in np.argsort(-shares, None, "stable")[:MOST_ROWS])
        rows = [[names[a], names[b], shares[a, b]] for a, b in top]
        head = ["parent", "child", "probability"]
        table = Table(head, rows, 2, caption="The likeliest arcs", shaded=True)
    return Page(headline(posterior), [table, *diagnostics(posterior)])
