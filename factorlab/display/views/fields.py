"""Conditional random fields, as their graphs and their weights."""

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.display.page import Page, Part
from factorlab.display.table import Axis, of_array
from factorlab.display.views import graphs
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.views.factors import axes_of
from factorlab.display.words import plain
from factorlab.models.dbn import base, previous
from factorlab.models.fields.features import Term
from factorlab.models.log_linear import CRF

MOST_TABLES = 6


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
        tables += _weights(term, own[0]) if len(tables) < MOST_TABLES else []
    variables = dict.fromkeys([*listed[:most], *(v for scope in scopes for v in scope)])
    diagram = graphs.undirected(variables, [[v.name for v in scope] for scope in scopes])
    inputs = set(crf.inputs)
    graphs.shade(diagram, [v.name for v in variables if base(v.name) in inputs])
    return Page(headline(crf), [*graphs.cropped(diagram, focus), *tables])


def _weights(term: Term, variables: list[Variable]) -> list[Part]:
    """Show a group's weights and slopes, with the labels of its first scope."""
    features, tables = term.features, list[Part]()
    axes: list[Axis] = [] if features.tied else [("factor", range(len(term.scopes)))]
    if features.basis is None:
        axes += axes_of(variables[: len(term.shape)])
    else:
        axes.append(("basis", range(len(features.basis))))
    if features.weights is not None:
        tables.append(of_array(axes, features.weights, caption=f"{plain(term.name)}: weights"))
    if features.slopes is not None:
        inputs = [[f"{v.name}={s}" for s in v.states] or v.columns for v in term.sources]
        axes.append(("", [name for names in inputs for name in names]))
        tables.append(of_array(axes, features.slopes, caption=f"{plain(term.name)}: slopes"))
    return tables
