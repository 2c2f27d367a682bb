"""Posteriors, as graphs with bars and densities inside their nodes."""

import contextlib
import itertools
import math
import numbers
from typing import Any

import numpy as np

from factorlab.algebra.variable import look_up
from factorlab.display.diagram import Diagram
from factorlab.display.page import Page
from factorlab.display.views import effort, graphs
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.views.nodes import filled, node_of, observed
from factorlab.display.words import number
from factorlab.errors import Error
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.results import Posterior, impossible
from factorlab.models.data import by_variable

FEW = 12  # variables of a model that is too large to draw


@page_of.register
def _posterior(posterior: Posterior, focus: Focus) -> Page:
    beliefs = effort.on_numpy(posterior._beliefs)
    model, cases, title = beliefs.engine.snapshot, beliefs.cases, headline(posterior)
    diagram, notes = _graph(beliefs, focus)
    hidden = []
    values = by_variable(model, cases.states, cases.values) if cases.observed else []
    for name in [key for key in diagram.nodes if isinstance(key, str)]:
        node, v = diagram.nodes[name], model.number[name]
        if v in cases.observed:
            diagram.nodes[name] = observed(node, model.shown[v], values[v][0])
            continue
        note = "partly observed" * (v in cases.partly) or "soft evidence" * (v in cases.weighted)
        diagram.nodes[name] = node._replace(note=note)
        hidden.append(name)

    if not (focus.patient or effort.marginals_are_cheap(beliefs)):
        return Page(title, [diagram, *notes, effort.NOT_YET])
    marginals = {} if focus.names else beliefs.marginals()  # one pass for all
    if (total := total_of(beliefs.totals)) == -math.inf:
        why = str(impossible(model, cases))
        return Page(f"{title}, impossible", [diagram, f"{why[0].upper()}{why[1:]}."])
    curves = focus.patient or effort.mixtures_are_cheap(beliefs)
    for name in hidden:
        marginal = beliefs.joint([name])[1] if focus.names else marginals.get(name)
        diagram.nodes[name] = filled(diagram.nodes[name], marginal, curves)
    return Page(verdict(title, posterior, total), [diagram, *notes, *diagnostics(posterior)])


def _graph(beliefs: Beliefs, focus: Focus) -> tuple[Diagram, list[str]]:
    """Return the graph of the variables to show, and a note if some are left out."""
    model = beliefs.engine.snapshot
    chosen = look_up(focus.names, model.number)
    if focus.whole or len(model.shown) <= graphs.MOST_NODES or (chosen and model.nodes):
        if model.nodes is None:
            stacks = getattr(beliefs.engine, "stacks", ())  # which some engines keep apart
            diagram = graphs.of_factors(model.shown, [*model.factors, *model.gaussians], stacks)
        else:
            diagram = graphs.directed(model.nodes)
        if chosen or graphs.fits(diagram, focus, 2 / 3):
            return diagram.only(focus.names) if chosen else diagram, []
    hidden = (v for v in range(len(model.shown)) if v not in beliefs.cases.observed)
    variables = [model.shown[v] for v in chosen or itertools.islice(hidden, FEW)]
    note = (
        f"Only the first {len(variables)} hidden variables are shown; .view(*names) picks others."
    )
    return Diagram({v.name: node_of(v) for v in variables}, []), [] if chosen else [note]


def total_of(totals: Any) -> float:
    """Call for the log evidence, of which some approximations have no estimate: NaN."""
    with contextlib.suppress(Error):
        return float(np.ravel(totals())[0])
    return math.nan


def verdict(title: str, posterior: Any, total: float) -> str:
    """Add the log evidence to a title, and whether the answers are approximate."""
    words = ["approximate"] * (not posterior.exact and "approximate" not in title)
    if not math.isnan(total):
        words.append(f"log evidence {number(0.0 if abs(total) < 1e-12 else total, 6)}")
    return ", ".join([title, *words])


def diagnostics(result: Any) -> list[str]:
    """Write those of an approximate result's diagnostics that are single values."""
    facts = [
        f"{name.replace('_', ' ')}: {number(value)}"
        for name, value in getattr(result, "diagnostics", {}).items()
        if isinstance(value, numbers.Number | str | np.bool_) and value != ""
    ]
    return ["; ".join(facts)] if facts else []
