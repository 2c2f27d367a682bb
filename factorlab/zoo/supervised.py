"""Classifiers and regressions. Parameters that are not given are left unset."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Seed
from factorlab.cpds.base import CPD
from factorlab.cpds.input import Input
from factorlab.cpds.noisy_or import NoisyOr
from factorlab.cpds.tabular import Tabular
from factorlab.errors import ModelError
from factorlab.models.bayes_net import BayesNet
from factorlab.zoo.parameters import Labels, count, each, fitted, require, size
from factorlab.zoo.parts import Parts, unset


def naive_bayes(
    classes: Labels,
    features: Mapping[str, Labels | None] | Iterable[Variable],
    *,
    target: str = "class",
    cpds: Mapping[str, CPD] | None = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return the classifier whose features are independent given the class.

    Parameters
    ----------
    classes : int or list of labels
    features : mapping of name to states, or list of Variable
        None in place of states makes a Gaussian scalar. A vector has a diagonal covariance.
    target : str
        The name of the class.
    cpds : mapping of name to CPD, optional
        For any of the nodes.
    seed : int or Generator
        For the stand-ins of parameters that are not given.
    """
    if isinstance(features, Mapping):
        features = [Variable(k, v, dim=1 if v is None else None) for k, v in features.items()]
    variables: list[Any] = list(features) if np.iterable(features) else [features]
    if not all(isinstance(v, Variable) for v in variables):
        raise ModelError(f"features must map names to states, or be Variables, not {features!r}")
    net, parts, k, given = BayesNet(), Parts(seed), size(classes, "classes"), cpds or {}
    net.add(target, given.get(target) or parts.table(None, target, k), states=classes)
    for v in variables:
        if v.dim:
            cpd = parts.gaussian((k,), v.dim, covariance="diag")
        else:
            cpd = parts.table(None, v.name, k, v.size)
        net.add(v.name, given.get(v.name, cpd), [target], v.states or None)
    look_up(list(given), net.variables)
    return net


def linear_regression(
    inputs: int,
    outputs: int = 1,
    *,
    mean: Any = None,
    weights: Any = None,
    cov: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return ``x -> y``, where x is an input and y is ``N(mean + weights x, cov)``."""
    net = _with_input(inputs)
    net.add("y", Parts(seed).gaussian((), outputs, inputs, mean, cov, weights), ["x"])
    return net


def logistic_regression(
    inputs: int, classes: Labels = 2, *, weights: Any = None, bias: Any = None, seed: Seed = 0
) -> BayesNet:
    """Return ``x -> y``, where x is an input and y a `Softmax` with these parameters."""
    net = _with_input(inputs)
    cpd = Parts(seed).softmax((), size(classes, "classes"), inputs, weights, bias)
    net.add("y", cpd, ["x"], classes)
    return net


def mixture_of_experts(
    experts: int,
    inputs: int,
    outputs: int = 1,
    *,
    classes: Labels | None = None,
    gate: CPD | None = None,
    response: CPD | None = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return ``x -> expert -> y <- x``: a softmax of the input picks the regression of y.

    With `classes`, y is discrete. `gate` is the CPD of the expert, and `response` that of y.
    """
    return _experts({"expert": (experts, gate)}, inputs, outputs, classes, response, seed)


def hierarchical_mixture_of_experts(
    branching: Sequence[int],
    inputs: int,
    outputs: int = 1,
    *,
    classes: Labels | None = None,
    gates: Sequence[CPD] | None = None,
    response: CPD | None = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return a `mixture_of_experts` that picks by levels: ``gate0``, ``gate1``, ...

    `branching` has the number of states of each. Its parents are the gates before it and x.
    """
    if not np.iterable(branching):
        raise ModelError(
            f"branching needs a number for each level, such as [2, 2], not {branching!r}"
        )
    pairs = zip(branching, each(gates, "gates", len(branching)), strict=True)
    levels = {f"gate{i}": pair for i, pair in enumerate(pairs)}
    return _experts(levels, inputs, outputs, classes, response, seed)


def _experts(
    gates: Mapping[str, tuple[int, CPD | None]],
    inputs: int,
    outputs: int,
    classes: Labels | None,
    response: CPD | None,
    seed: Seed,
) -> BayesNet:
    net, parts, sizes = _with_input(inputs), Parts(seed), tuple[int, ...]()
    for name, (k, gate) in gates.items():
        gate = gate or parts.softmax(sizes, count(k, "the number of experts"), inputs)  # noqa: PLW2901
        net.add(name, gate, [*list(gates)[: len(sizes)], "x"], k)
        sizes = (*sizes, k)
    if classes is None:
        response = response or parts.gaussian(sizes, outputs, inputs)
    else:
        response = response or parts.softmax(sizes, size(classes, "classes"), inputs)
    net.add("y", response, [*gates, "x"], classes)
    return net


def cluster_weighted_regression(
    components: Labels,
    inputs: int,
    outputs: int = 1,
    *,
    proportions: Any = None,
    density: CPD | None = None,
    response: CPD | None = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return ``component -> x -> y <- component``: each cluster of x has its own regression.

    Unlike in a `mixture_of_experts`, x is modelled, by `density`, so it may have gaps.
    `response` is the CPD of y.
    """
    net, parts, k = BayesNet(), Parts(seed), size(components, "components")
    net.add("component", parts.table(proportions, "proportions", k), states=components)
    net.add("x", density or parts.gaussian((k,), count(inputs, "inputs")), ["component"])
    net.add("y", response or parts.gaussian((k,), outputs, inputs), ["component", "x"])
    return net


def qmr(
    diseases: int,
    findings: int,
    *,
    links: Any = None,
    prevalences: Any = None,
    strengths: Any = None,
    leaks: Any = None,
    seed: Seed = 0,
) -> BayesNet:
    """Return binary diseases ``D0``, ``D1``, ..., and findings ``F0``, ... that are noisy-ORs.

    Parameters
    ----------
    diseases, findings : int
    links : array_like of bool, shape (findings, diseases), optional
        Which diseases are parents: by default those with a strength, or else all.
    prevalences, strengths, leaks : float or array_like, optional
        Of the shapes (diseases,), (findings, diseases) and (findings,).
    seed : int or Generator
    """
    shape = count(findings, "findings"), count(diseases, "diseases")
    require(shape, "the strengths")
    net, rng = BayesNet(), np.random.default_rng(seed)

    def given(value: Any, name: str, shape: tuple[int, ...], most: float) -> Any:
        return (
            rng.uniform(0, most, shape) if value is None else fitted(value, name, shape, len(shape))
        )

    causes, leak = given(strengths, "strengths", shape, 1), given(leaks, "leaks", shape[:1], 0.1)
    for d, p in enumerate(given(prevalences, "prevalences", shape[1:], 0.2)):
        net.add(f"D{d}", unset(Tabular([1 - p, p]), table=prevalences))
    for f, row in enumerate(causes if links is None else fitted(links, "links", shape)):
        cpd = unset(NoisyOr(causes[f, row != 0], leak[f]), strengths=strengths, leak=leaks)
        net.add(f"F{f}", cpd, [f"D{d}" for d in np.flatnonzero(row)])
    return net


def _with_input(inputs: int) -> BayesNet:
    net = BayesNet()
    net.add("x", Input(count(inputs, "inputs")))
    return net
