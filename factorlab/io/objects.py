"""The JSON fields of the types that are not just their constructor's arguments."""

from collections.abc import Callable
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, from_logs, stored
from factorlab.algebra.gaussian import TAIL
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import FormatError, ModelError
from factorlab.models.bayes_net import BayesNet
from factorlab.models.dbn import DBN
from factorlab.models.influence import InfluenceDiagram
from factorlab.models.markov_net import MarkovNet
from factorlab.models.model import Node

Fields = dict[str, Any]

_SEMIRINGS = {"SumProduct": SumProduct, "LogSumExp": LogSumExp}  # a model holds no other


class NodeFields(dict[str, Any]):
    """The arguments of a model's ``add``, or of its method for the node's ``kind``."""


def _node(node: Node, model: Any) -> NodeFields:
    child, parents, cpd, _ = node
    fields = NodeFields(name=child.name, parents=[parent.name for parent in parents])
    if child.discrete:
        fields["states"] = child.states
    if (leader := getattr(model, "ties", {}).get(child.name)) is None:
        fields["cpd"] = cpd
        return fields
    fields["tied_to"] = leader
    if hasattr(cpd, "function") and _deterministic(cpd) != _deterministic(model.cpds[leader]):
        raise FormatError(f"{child.name!r} is tied to a function, and gives it other labels")
    return fields


def _bayes_net(net: BayesNet) -> Fields:
    return {"nodes": [_node(node, net) for node in net.nodes()]}


def _dbn(dbn: DBN) -> Fields:
    try:
        firsts, laters = dbn.slices()
    except ModelError as error:
        raise FormatError(str(error)) from None
    nodes = [_node(node, dbn) for node in laters]
    for fields, first, later in zip(nodes, firsts, laters, strict=True):
        if first is not later:
            fields.update(initial=first.cpd, initial_parents=[p.name for p in first.parents])
    return {"nodes": nodes}


def _diagram(diagram: InfluenceDiagram) -> Fields:
    nodes = {node.child.name: _node(node, diagram) for node in diagram.chance_nodes()}
    for name, kind in diagram.kinds.items():
        if kind != "chance":
            nodes[name] = NodeFields(name=name, kind=kind, parents=diagram.parents(name))
        if kind == "decision":
            nodes[name]["states"] = diagram.variables[name].states
        elif kind == "utility":
            nodes[name]["table"] = diagram.utilities[name].values
    return {"nodes": [nodes[name] for name in diagram.kinds]}


def _adding(kind: type[Any]) -> Callable[..., Any]:
    """Return what makes a model from its nodes."""

    def make(nodes: tuple[Fields, ...]) -> Any:
        model = kind()
        for fields in nodes:
            method = {None: "add", "decision": "add_decision", "utility": "add_utility"}
            _labels(fields.get("states"))
            getattr(model, method[fields.pop("kind", None)])(**fields)
        if kind is DBN:
            model.slices()
        return model

    return make


def _labels(states: Any) -> Any:
    if not isinstance(states, tuple | None):  # a count could ask for any amount of memory
        raise FormatError(f"states must be a list of labels, not {states!r:.40}")
    return states


def _variable(variable: Variable) -> Fields:
    domain = {"states": variable.states} if variable.discrete else {"dim": variable.dim}
    return {"name": variable.name} | domain


def _make_variable(name: str, states: Any = None, dim: Any = None) -> Variable:
    return Variable(name, _labels(states), dim=dim)


def _factor(factor: Factor) -> Fields:
    table, in_logs = stored(factor)
    if (semiring := factor.semiring.name) not in _SEMIRINGS:
        raise FormatError(f"a factor in the semiring {semiring!r} cannot be saved")
    fields = {"variables": factor.variables, "semiring": semiring}
    return fields | {"logs" if in_logs else "values": table}


def _make_factor(variables: Any, semiring: str, values: Any = None, logs: Any = None) -> Factor:
    if logs is None:
        return Factor(variables, values, _SEMIRINGS[semiring], batched=True)
    checked = Factor(variables, logs, LogSumExp, batched=True)
    return from_logs(checked.variables, checked.values, SumProduct)


def _make_gaussian_factor(variables: Any, log_weights: Array, rows: Array) -> GaussianFactor:
    weights = Factor([v for v in variables if v.discrete], log_weights, LogSumExp).values
    width = sum(variable.dim or 0 for variable in variables) + TAIL
    fits = (*rows.shape[:-2], rows.shape[-1]) == (*weights.shape, width) and rows.ndim > 1
    if not fits or not np.isfinite(rows).all() or len(set(variables)) < len(variables):
        raise FormatError("the rows of a Gaussian factor are not finite, or fit no variables")
    return GaussianFactor(variables, weights, rows.astype(float))


def _markov_net(net: MarkovNet) -> Fields:
    stacks = list(map(tuple, net.stacks))
    return {"variables": list(net.variables.values()), "factors": net.singles, "stacks": stacks}


def _crf(crf: Any) -> Fields:
    return {"variables": list(crf.variables.values()), "features": dict(crf.features)}


def _deterministic(cpd: Any) -> Fields:
    """Store a function's results, which it has if all its parents are discrete."""
    return {"function": cpd.__getstate__()["_function"], "noise": cpd.noise, "dim": cpd.dim}


#: For each type, what gives its fields, and what makes it from them if its constructor does not.
SPECIAL: dict[str, tuple[Callable[[Any], Fields], Callable[..., Any] | None]] = {
    "Variable": (_variable, _make_variable),
    "Factor": (_factor, _make_factor),
    "GaussianFactor": (
        lambda f: {"variables": f.variables, "log_weights": f.log_weights, "rows": f.rows},
        _make_gaussian_factor,
    ),
    "BayesNet": (_bayes_net, _adding(BayesNet)),
    "DBN": (_dbn, _adding(DBN)),
    "InfluenceDiagram": (_diagram, _adding(InfluenceDiagram)),
    "MarkovNet": (_markov_net, None),
    "CRF": (_crf, None),
    "Deterministic": (_deterministic, None),
}
