"""Nodes for a graph and some data, with their parameters unset."""

import graphlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import Variable
from factorlab.cpds.base import CPD, parent_shape
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.softmax import Softmax
from factorlab.cpds.tabular import Tabular
from factorlab.errors import ModelError, listing
from factorlab.models.columns import headers_of
from factorlab.models.data import variables_of
from factorlab.planning.limits import Limits

if TYPE_CHECKING:
    from factorlab.models.bayes_net import BayesNet


def add_blank_nodes(net: "BayesNet", dag: Any, data: Any, states: Mapping[str, Any] | None) -> None:
    """Do the work of `BayesNet.from_graph`."""
    if not isinstance(given := getattr(dag, "pred", dag), Mapping):
        raise ModelError(
            f"give a networkx.DiGraph or each name's parents, not {type(dag).__name__}"
        )
    parents = {
        name: as_names([list(its) if isinstance(its, Mapping) else its])
        for name, its in given.items()
    }
    try:
        order = list(graphlib.TopologicalSorter(parents).static_order())
    except graphlib.CycleError as error:
        raise ModelError(f"the graph has the cycle {listing(error.args[1])}") from None
    columns, states = [header for header, _ in headers_of(data)], dict(states or {})
    hidden = {n: Variable(n, states.pop(n)) for n in order if n in states and n not in columns}
    variables = hidden | variables_of(data, states, [n for n in order if n not in hidden])
    for name in order:
        family = [variables[parent] for parent in parents.get(name, ())]
        cpd = blank(variables[name], family)
        net.add(name, cpd, [parent.name for parent in family], variables[name].states or None)


def blank(child: Variable, parents: list[Variable]) -> CPD:
    """Return the usual CPD for a family, with even parameters that are marked as unset."""
    (sizes, inputs), n = parent_shape(parents), child.dim or child.size
    cells = math.prod(sizes) * n * (1 + inputs + (child.dim or 0))
    Limits().require(
        32 * min(cells, 10**300), f"the CPD of {child.name!r}", "Give it fewer parents."
    )
    zeros, weights = np.zeros((*sizes, n)), np.zeros((*sizes, n, inputs))
    if not child.discrete:
        return Gaussian(zeros, zeros[..., None] + np.eye(n), weights).marked(unset=True)
    return (Softmax(weights, zeros) if inputs else Tabular(zeros + 1 / n)).marked(unset=True)
