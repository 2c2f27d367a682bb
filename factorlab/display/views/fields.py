"""Conditional random fields, as their graphs and their weights."""

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.display.page import Page, Part
from factorlab.display.table import Axis, of_array
from factorlab.display.views import graphs
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.views.factors import axes_of
from factorlab.display.words import counted, plain
from factorlab.models.dbn import base, previous
from factorlab.models.log_linear import CRF

MOST_TERMS = 6


@page_of.register
def _crf(crf: CRF, focus: Focus) -> Page:
    listed, scopes, tables = list(crf.variables.values()), list[list[Variable]](), list[Part]()
    most = graphs.reach(focus)
    for term in crf.terms:
        places = np.hstack([term.scopes[:most], term.inputs[:most]]).tolist()
        lags = np.hstack([term.lags[:most], term.input_lags[:most]]).tolist()
        own = [
            [previous(listed[v]) if lag else listed[v] for v, lag in zip(*row, strict=True)]
            for row in zip(places, lags, strict=True)
        ]
        scopes += own
        features, caption = (
            term.features,
            f"{plain(term.name)}: {counted(len(term.scopes), 'factor')}",
        )
        if features.weights is not None and len(tables) < MOST_TERMS:
            axes: list[Axis] = [("", range(n)) for n in features.weights.shape]
            if features.basis is None:
                axes[-len(term.shape) :] = axes_of(own[0][: len(term.shape)])
            tables.append(of_array(axes, features.weights, caption=caption))
    variables = dict.fromkeys([*listed[:most], *(v for scope in scopes for v in scope)])
    diagram = graphs.undirected(variables, [[v.name for v in scope] for scope in scopes])
    inputs = set(crf.inputs)
    graphs.shade(diagram, [v.name for v in variables if base(v.name) in inputs])
    return Page(headline(crf), [*graphs.cropped(diagram, focus), *tables])
