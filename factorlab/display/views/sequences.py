"""Posteriors over sequences, as curves over their steps."""

import itertools
import math

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import look_up
from factorlab.display.charts import Chart, Panel
from factorlab.display.diagram import Diagram
from factorlab.display.page import Page
from factorlab.display.table import tabulate
from factorlab.display.views import effort, graphs
from factorlab.display.views.base import Focus, as_numpy, headline, page_of
from factorlab.display.views.listings import impossible_rows
from factorlab.display.views.nodes import filled, likeliest, node_of, observed
from factorlab.display.views.posteriors import diagnostics, total_of, verdict
from factorlab.display.words import plain
from factorlab.inference.sequences.results import SequenceBatch, SequencePosterior
from factorlab.inference.sequences.solution import Solution
from factorlab.inference.sequences.stream import StepPosterior
from factorlab.models.data import by_variable
from factorlab.models.dbn import base

MOST_PANELS, MOST_OF_ONE = 16, 8


@page_of.register
def _sequence(posterior: SequencePosterior, focus: Focus) -> Page:
    title, solution = headline(posterior), posterior._solution
    if (total := total_of(lambda: as_numpy(posterior.log_evidence))) == -math.inf:
        return Page(f"{title}, impossible", ["The sequence has probability zero."])
    title = verdict(title, posterior, total)
    if not (focus.patient or _is_cheap(solution, posterior.exact)):
        return Page(title, [effort.NOT_YET])
    marginals = {name: posterior.marginal(name) for name in focus.names} or posterior.marginals()
    if not (marginals and len(posterior)):
        return Page(title, ["No step has a hidden variable."])
    every = (panel for factor in marginals.values() for panel in _panels(factor.detach()))
    panels = list(itertools.islice(every, MOST_PANELS))
    notes = diagnostics(posterior)
    if len(panels) < sum(f.variables[0].dim or f.variables[0].size for f in marginals.values()):
        notes.append("Some curves are left out; .to_pandas() has all.")
    return Page(title, [Chart("step", panels), *notes])


def _is_cheap(solution: Solution, exact: bool) -> bool:
    """Say whether the marginals of every step take under a second."""
    template, variables = solution.template, solution.template.slice.shown
    nodes = int(solution.bounds[-1]) * len(variables)
    if type(solution) is not Solution:  # JAX and PyTorch would compile or record the down pass
        return not exact and nodes <= 1e5
    if not solution.repeats:
        return nodes <= effort.MOST_NODES
    states = math.prod(variable.size or 1 for variable in template.interface)
    each = states * sum(v.size for v in variables) + template.slice.components**3
    return nodes * (each + 100) <= effort.MOST_FLOPS


def _panels(factor: Factor) -> list[Panel]:
    (variable,) = factor.variables
    if variable.discrete:
        name, shares = plain(variable.name, 16), factor.values
        kept = likeliest(shares.sum(0), MOST_OF_ONE)
        return [Panel(f"{name}={variable.states[i]}", shares[:, i], None, True) for i in kept]
    columns = enumerate(variable.columns[:MOST_OF_ONE])
    return [Panel(name, factor.mean[:, i], np.sqrt(factor.cov[:, i, i])) for i, name in columns]


@page_of.register
def _batch(batch: SequenceBatch, focus: Focus) -> Page:
    totals = as_numpy(batch.log_evidence)
    table = tabulate(
        [("sequence", range(len(batch)))],
        ["steps", "log evidence"],
        lambda at: [len(batch[at[0]]), totals[at]],
    )
    return Page(headline(batch), [table, *impossible_rows(totals, "sequence")])


@page_of.register
def _step(posterior: StepPosterior, focus: Focus) -> Page:
    template, cases = posterior._template, posterior._window[0]
    model, title = template.slice, "StepPosterior"
    look_up(focus.names, model.number)
    if not (focus.patient or _is_cheap(posterior.solution, posterior.exact)):
        return Page(title, [effort.NOT_YET])
    values, diagram = by_variable(model, cases.states, cases.values), Diagram({}, [])
    for name in focus.names or list(model.number)[: None if focus.whole else graphs.PIECE]:
        variable = model.shown[v := model.number[name]]
        if v in cases.observed:
            diagram.nodes[name] = observed(node_of(variable), variable, values[v][0])
        else:
            marginal = None if name in template.opaque else posterior.marginal(name)
            diagram.nodes[name] = filled(node_of(variable), marginal, True)
    arcs = [(p, name) for name in model.number for p in template.dbn.parents(name) if p == base(p)]
    diagram = Diagram(diagram.nodes, arcs).only(diagram.nodes)
    cut = not focus.names and len(diagram.nodes) < len(model.shown)
    notes = [f"Only the first {len(diagram.nodes)} variables are shown."] * cut
    title = verdict(title, posterior, total_of(lambda: posterior.log_evidence))
    return Page(title, [diagram, *notes])
