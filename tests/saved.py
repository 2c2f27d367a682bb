"""One model of each kind, with every CPD family among them, and a way to compare two."""

import dataclasses
from fractions import Fraction

import numpy as np
import pandas as pd

import factorlab as fl
from factorlab.algebra.factor import stored
from factorlab.semirings import LogSumExp

THIRDS = [1 / 3, 2 / 3]


def ramp(*shape):
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape) / 7


def bayes_net():
    net, leaf = fl.BayesNet(), fl.Tabular(THIRDS)
    net.add("A", leaf.marked(fixed=True), states=[2, 0])
    net.add("B", fl.Tabular([THIRDS, [5e-324, 1]]).marked(unset=True), ["A"], ["(0, 5]", "Größe"])
    net.add("Tied", parents=["A"], states=[0.5, (1, "a")], tied_to="B")
    net.add("Cut", leaf, states=[pd.Interval(0, 2.5), pd.Interval(2.5, np.inf)])
    net.add("U", fl.Input(dim=2))
    net.add("Switch", fl.Input(), states=[False, True])
    net.add("X", fl.Gaussian(THIRDS, [1, 2], ramp(2, 2), "diag", tied=True), ["A", "U"])
    net.add("Or", fl.NoisyOr(THIRDS, 0.1), ["A", "B"])
    net.add("Max", fl.NoisyMax([[[0, 1], THIRDS]], [0.1, 0.9], descending=True), ["Or"])
    net.add("Xor", fl.Deterministic.xor(0.125), ["Or", "Max"])
    net.add("Sum", fl.Deterministic(lambda a, b: a + b, 0.25), ["A", "Or"])
    net.add("Twice", fl.Deterministic(lambda a: [a, 2 * a], 0.5, dim=2), ["A"])
    net.add("Pick", fl.Multiplexer(), ["A", "Or", "Max"])
    net.add("Soft", fl.Softmax(ramp(3, 1), ramp(3)), ["X"])
    net.add("Count", fl.GLM("binomial", ramp(1), 0.1, trials=5), ["X"])
    net.add("Net", fl.MLP([ramp(3, 2), ramp(2, 3)], [ramp(3), ramp(2)], activation="relu"), ["U"])
    inner = fl.Split(1, [leaf, fl.Tabular([0.5, 0.5])], [0.3], component=1)
    net.add("Tree", fl.Tree(fl.Split(0, [inner, leaf]), 4, 2), ["A", "U"])
    return net


def dbn():
    model = fl.DBN()
    model.add(
        "H",
        fl.Tabular([THIRDS, [0.9, 0.1]]),
        [fl.prev("H")],
        ["a", "b"],
        initial=fl.Tabular(THIRDS),
    )
    step = fl.Gaussian(THIRDS, [1, 2], ramp(2, 1))
    model.add("X", step, ["H", fl.prev("X")], initial=fl.Flat(), initial_parents=[])
    model.add("Y", fl.Gaussian(0, 0.1, [1]), ["X"])
    return model


def markov_net():
    nodes = [fl.Variable(name, ["lo", "hi"]) for name in "ABC"]
    pair = fl.Factor(nodes[:2], [[0, -np.inf], [-800, 1 / 3]], LogSumExp)
    fields = fl.Factor([fl.Variable("A", 2)], ramp(3, 2), batched=True)
    return fl.MarkovNet([pair], nodes, [(pair, [[1, 2], [0, 2]]), (fields, [0, 1, 2])])


def gaussian_markov_net():
    a, x = fl.Variable("A", 2), fl.Variable("X", dim=1)
    tiny = fl.Factor([a], [1e-200, 1])
    exact = fl.Factor([a], np.array([Fraction(1, 3), 10**30], object))
    rows = np.array([[[1, 0, 0, 4]], [[1, 0.5, 0.5, 2]]], float)
    return fl.MarkovNet([tiny * tiny, exact, fl.GaussianFactor([a, x], np.log([0.5, 1]), rows)])


def crf():
    features = {
        "emission": fl.Features("Tag", inputs="X", slopes=ramp(2, 1)),
        "transition": fl.Features([fl.prev("Tag"), "Tag"], [[1, -np.inf], THIRDS]),
        "start": fl.Features([[0]], basis=[[1, 0]], step=0, tied=False),
    }
    return fl.CRF([fl.Variable("Tag", ["low", "high"]), fl.Variable("X", dim=1)], features)


def influence_diagram():
    diagram = fl.InfluenceDiagram()
    diagram.add("Oil", fl.Tabular(THIRDS), states=["dry", "wet"])
    diagram.add("Test", fl.Tabular([[0.9, 0.1], THIRDS]), ["Oil"])
    diagram.add("Retest", parents=["Oil"], tied_to="Test")
    diagram.add_decision("Lease", ["no", "yes"], ["Test"])
    diagram.add_utility("Fee", [0, -1 / 3], ["Lease"])
    diagram.add_decision("Drill", ["no", "yes"], ["Retest"])
    diagram.add_utility("Payoff", [[0, -70], [0, 50]], ["Oil", "Drill"])
    return diagram


def priors():
    return {
        "A": fl.Dirichlet(ramp(2)),
        "B": fl.BDeu(1 / 3),
        "Soft": fl.L2(0.1),
        "X": fl.NormalInverseWishart(mean=ramp(1), strength=0.5, dof=3, scale=ramp(1, 1)),
    }


KINDS = [bayes_net, dbn, markov_net, gaussian_markov_net, crf, influence_diagram, priors]

_PUBLIC = (
    "variables cpds initial ties kinds utilities singles stacks features "  # of models
    "table mean cov weights covariance tied strengths leak effects descending kind noise dim "
    "family bias biases shape trials activation root max_depth min_cases unset fixed"
)


def contents(value):
    """Spell out all that a model shows, with each float to the bit and each label's type."""
    if isinstance(value, np.ndarray):
        return value.shape, repr(value.tolist())
    if isinstance(value, fl.Variable):
        return value.name, repr(value.states), value.dim
    if isinstance(value, fl.GaussianFactor):
        return contents([value.variables, value.log_weights, value.rows])
    if isinstance(value, fl.Factor):
        return contents([value.variables, value.semiring.name, *stored(value)])
    if isinstance(value, list | tuple):
        return list(map(contents, value))
    if hasattr(value, "items"):
        return [(key, contents(item)) for key, item in value.items()]
    if dataclasses.is_dataclass(value):
        return type(value), contents(vars(value))
    if isinstance(value, fl.CRF):
        return contents([value.variables, value.features])
    if not type(value).__module__.startswith("factorlab"):
        return sorted(value) if isinstance(value, frozenset) else repr(value)
    shown = {name: getattr(value, name, None) for name in _PUBLIC.split()}
    if hasattr(value, "parents"):
        shown["parents"] = list(map(value.parents, shown["kinds"] or value.variables))
    if isinstance(value, fl.DBN):
        shown["first"] = [node.parents for node in value.slices()[0]]
    if isinstance(value, fl.BayesNet):  # for the functions
        shown["factors"] = [[f.variables for f in n.factors or ()] for n in value.nodes()]
    return type(value), contents(shown)
