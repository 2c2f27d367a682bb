"""Influence diagrams in their usual shapes, and strategies as tables of what to do."""

from collections.abc import Hashable

from factorlab.algebra.factor import Factor
from factorlab.algebra.variable import look_up
from factorlab.display.diagram import Diagram, Node
from factorlab.display.page import Page, Part
from factorlab.display.svg import DECISION, UTILITY
from factorlab.display.table import of_array, tabulate
from factorlab.display.views import graphs
from factorlab.display.views.base import Focus, headline, page_of
from factorlab.display.views.factors import axes_of
from factorlab.display.views.models import cpd_parts
from factorlab.display.views.nodes import node_of
from factorlab.display.words import plain
from factorlab.inference.decisions import Strategy
from factorlab.models.influence import InfluenceDiagram

MOST_POLICIES = 8


def _graph(model: InfluenceDiagram) -> Diagram:
    nodes: dict[Hashable, Node] = {}
    for name, kind in model.kinds.items():
        if kind == "utility":
            nodes[name] = Node(name, "diamond", UTILITY, tip=kind)
        elif kind == "decision":
            nodes[name] = node_of(model.variables[name])._replace(fill=DECISION)
        else:
            nodes[name] = node_of(model.variables[name])._replace(shape="ellipse")
    return Diagram(
        nodes, [(parent, name) for name in model.kinds for parent in model.parents(name)]
    )


@page_of.register
def _influence_diagram(model: InfluenceDiagram, focus: Focus) -> Page:
    parts: list[Part | str] = [*graphs.cropped(_graph(model), focus)]
    for name, utility in model.utilities.items():
        if name in focus.names:
            parts.append(of_array(axes_of(utility.variables), utility.values, caption=name))
    return Page(headline(model), parts + cpd_parts(model.chance_nodes(), focus))


@page_of.register
def _strategy(strategy: Strategy, focus: Focus) -> Page:
    policies = strategy.minimal_policies
    look_up(focus.names, policies)
    names = focus.names or list(policies)[:MOST_POLICIES]
    parts: list[Part | str] = [*graphs.cropped(_graph(strategy.diagram), focus)]
    parts += [_policy(policies[name]) for name in names]
    if len(names) < len(policies) and not focus.names:
        parts.append(f"Only the first {len(names)} policies are shown; .view(*names) picks others.")
    return Page(headline(strategy), parts)


def _policy(policy: Factor) -> Part:
    """Write the action in each situation, or the actions' probabilities if they are in doubt."""
    *situations, (name, actions) = axes = axes_of(policy.variables)
    if policy.values.max(-1).min() < 1:
        return of_array(axes, policy.values, shaded=True)
    return tabulate(situations, [name], lambda at: [plain(actions[policy.values[at].argmax()])])
