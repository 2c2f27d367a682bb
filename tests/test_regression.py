"""Softmax, MLP, Tree and GLM against SciPy and plain loops."""

import itertools
import math
import pickle

import numpy as np
import pytest
from builders import each_engine
from numpy.testing import assert_allclose
from pytest import approx
from scipy import special, stats

import factorlab as fl
from factorlab.cpds.glm import GLM
from factorlab.cpds.mlp import MLP
from factorlab.cpds.softmax import Softmax
from factorlab.cpds.tree import Split, Tree

VARIABLES = {
    "A": fl.Variable("A", 2),
    "B": fl.Variable("B", 3),
    "U": fl.Variable("U", dim=2),
    "V": fl.Variable("V", dim=1),
}
PRIORS = {"A": [0.3, 0.7], "B": [0.2, 0.5, 0.3]}
INPUTS = {"U": np.array([0.4, -0.9]), "V": np.array([0.6])}
# Each kind: how to make one from (parents, P..., X), and a value of its child.
KINDS = {
    "softmax": (lambda _, p, x: Softmax.random(3, p, x, seed=1), 2),
    "mlp": (lambda _, p, x: MLP.random([x, 7, 6, 3], p, seed=2), 1),
    "mlp-one-layer": (lambda _, p, x: MLP.random([x, 1], p, True, seed=2), [0.1]),
    "mlp-relu": (lambda _, p, x: MLP.random([x, 4, 2], p, True, "relu", seed=3), [0.5, -1]),
    "mlp-logistic": (lambda _, p, x: MLP.random([x, 4, 2], p, False, "logistic", seed=3), 0),
    "tree": (lambda v, *_: Tree.random(v, 3, depth=4, seed=4), 0),
    "tree-gaussian": (lambda v, *_: Tree.random(v, 2, True, depth=4, seed=5), [0.5, -1]),
    "poisson": (lambda _, p, x: GLM.random("poisson", p, x, seed=6), [3]),
    "gamma": (lambda _, p, x: GLM.random("gamma", p, x, seed=7), [0.7]),
    "binomial": (lambda _, p, x: GLM.random("binomial", p, x, seed=8), [4]),
}
each_kind = pytest.mark.parametrize("kind", KINDS)
each_family = pytest.mark.parametrize("names", ["", "BA", "V", "UBVA"])


def make_cpd(kind, names):
    parents = [VARIABLES[name] for name in names]
    sizes = [v.size for v in parents if v.discrete]
    return KINDS[kind][0](parents, sizes, sum(v.dim or 0 for v in parents))


def build(cpd, names, states=None):
    net = fl.BayesNet()
    for name in names:
        net.add(name, fl.Tabular(PRIORS[name]) if name in PRIORS else fl.Input(len(INPUTS[name])))
    net.add("Y", cpd, list(names), states)
    return net


def oracle(cpd, values):
    """Return the child's distribution from SciPy, given one value for each parent."""
    at = tuple(v for v in values if np.ndim(v) == 0)
    x = np.concatenate([[], *(v for v in values if np.ndim(v))])
    if isinstance(cpd, Tree):
        node = cpd.root
        while isinstance(node, Split):
            taken = values[node.parent]
            if node.thresholds:
                taken = sum(taken[node.component] > cut for cut in node.thresholds)
            node = node.branches[taken]
        if isinstance(node, fl.Gaussian):
            return stats.multivariate_normal(node.mean, node.cov)
        return node.table
    if isinstance(cpd, MLP):
        bend = {"tanh": math.tanh, "relu": lambda z: max(z, 0), "logistic": special.expit}
        for weights, bias in zip(cpd.weights, cpd.biases, strict=True):
            out = weights[at] @ x + bias[at]
            x = np.array([bend[cpd.activation](z) for z in out])
        if cpd.cov is None:
            return special.softmax(out)
        return stats.multivariate_normal(out, cpd.cov[at])
    eta = cpd.weights[at] @ x + cpd.bias[at]
    if isinstance(cpd, Softmax):
        return special.softmax(eta)
    if cpd.family == "gamma":
        return stats.gamma(cpd.shape[at], scale=math.exp(eta) / cpd.shape[at])
    if cpd.family == "binomial":
        return stats.binom(int(cpd.trials[at]), special.expit(eta))
    return stats.poisson(math.exp(eta))


def density(distribution, y):
    if isinstance(distribution, np.ndarray):
        return distribution[y]
    return np.ravel((getattr(distribution, "pdf", None) or distribution.pmf)(y))[0]


def configurations(cpd, names, inputs=INPUTS):
    """Yield the prior of each state of the discrete parents, and the child's distribution."""
    hidden = [name for name in names if name in PRIORS]
    for states in itertools.product(*(range(len(PRIORS[name])) for name in hidden)):
        case = inputs | dict(zip(hidden, states, strict=True))
        prior = math.prod(PRIORS[name][case[name]] for name in hidden)
        yield prior, oracle(cpd, [case[name] for name in names])


@each_kind
@each_family
def test_posteriors_and_log_probabilities(kind, names):
    cpd, y = make_cpd(kind, names), KINDS[kind][1]
    joint = np.array([p * density(d, y) for p, d in configurations(cpd, names)])
    evidence = {name: INPUTS[name] for name in names if name in INPUTS} | {"Y": y}
    hidden = [name for name in names if name in PRIORS]
    for engine in (fl.JunctionTree, fl.VariableElimination, fl.Enumeration):
        post = engine(build(cpd, names)).infer(evidence)
        assert post.log_evidence == approx(math.log(joint.sum()), rel=1e-10)
        if hidden:
            assert_allclose(post.marginal(*hidden).values.ravel(), joint / joint.sum(), atol=1e-12)

    rng, n = np.random.default_rng(0), 12
    columns = [
        rng.integers(v.size, size=n) if v.discrete else rng.normal(size=(n, v.dim))
        for v in map(VARIABLES.get, names)
    ]
    expected = [density(oracle(cpd, [c[i] for c in columns]), y) for i in range(n)]
    assert_allclose(np.exp(cpd.log_prob(np.array([y] * n), columns)), expected, rtol=1e-9)


@each_kind
@each_family
def test_samples_follow_the_distribution(kind, names):
    cpd, n = make_cpd(kind, names), 20_000
    values = [INPUTS.get(name, 1) for name in names]
    child, expected = build(cpd, names).variables["Y"], oracle(cpd, values)
    columns = [np.repeat([value], n, 0) for value in values]
    drawn = cpd.sample(child, columns, n, np.random.default_rng(0))
    if child.discrete:
        assert_allclose(np.bincount(drawn, minlength=child.size) / n, expected, atol=0.015)
        return
    assert drawn.shape == (n, child.dim)
    mean, cov = (
        (expected.mean(), [[expected.var()]])
        if isinstance(cpd, GLM)
        else (expected.mean, expected.cov)
    )
    assert_allclose(drawn.mean(0), mean, atol=4 * math.sqrt(np.max(cov) / n))
    assert_allclose(np.atleast_2d(np.cov(drawn.T)), cov, atol=0.1 * np.max(cov))


@each_kind
def test_batches_with_gaps(kind):
    names, y = "UBVA", KINDS[kind][1]
    cpd, rng = make_cpd(kind, names), np.random.default_rng(1)
    data = {"U": rng.normal(size=(5, 2)), "V": rng.normal(size=(5, 1))}
    seen = [True, False, True, True, False]
    data["Y"] = np.array([np.array(y, float) * (1 if ok else np.nan) for ok in seen])
    expected = [
        sum(
            p * (density(d, y) if ok else 1)
            for p, d in configurations(cpd, names, {"U": u, "V": v})
        )
        for u, v, ok in zip(data["U"], data["V"], seen, strict=True)
    ]
    net = build(cpd, names)
    assert_allclose(np.exp(fl.JunctionTree(net).infer_batch(data).log_evidence), expected)
    assert_allclose(np.exp(net.log_prob(data)), expected)


@each_kind
def test_no_cases(kind):
    cpd, columns = make_cpd(kind, "UA"), [np.empty((0, 2)), np.empty(0, int)]
    drawn = cpd.sample(build(cpd, "UA").variables["Y"], columns, 0, np.random.default_rng(0))
    assert cpd.log_prob(drawn, columns).shape == (0,)


@each_engine
@pytest.mark.parametrize("kind", ["mlp-relu", "tree-gaussian"])
@pytest.mark.parametrize("names", ["A", "UBV"])
def test_a_hidden_regression_with_a_gaussian_child(make, kind, names):
    cpd, h, z = make_cpd(kind, names), np.array([1.0, -2.0]), 0.3
    net = build(cpd, names)
    net.add("Z", fl.Gaussian(0.0, 0.5, h), ["Y"])
    engine = make(net)
    for scale in (1, -2):  # the second query reuses the first one's plan
        inputs = {name: scale * INPUTS[name] for name in names if name in INPUTS}
        total, first, second = 0, 0, 0
        for prior, d in configurations(cpd, names, inputs):
            variance = h @ d.cov @ h + 0.5
            weight = prior * stats.norm(h @ d.mean, math.sqrt(variance)).pdf(z)
            gain = d.cov @ h / variance
            mean, cov = d.mean + gain * (z - h @ d.mean), d.cov - np.outer(gain, h @ d.cov)
            total, first = total + weight, first + weight * mean
            second = second + weight * (cov + np.outer(mean, mean))
        post, mean = engine.infer(inputs | {"Z": z}), first / total
        assert post.log_evidence == approx(math.log(total))
        assert_allclose(post.marginal("Y").mean, mean)
        assert_allclose(post.marginal("Y").cov, second / total - np.outer(mean, mean))


@each_kind
def test_a_hidden_continuous_parent_is_refused(kind):
    net = fl.BayesNet()
    net.add("V", fl.Gaussian(0, 1))
    net.add("Y", make_cpd(kind, "V"), ["V"])
    with pytest.raises(fl.ModelError, match=r"'Y'.*'V'.*LikelihoodWeighting"):
        fl.infer(net, {"Y": KINDS[kind][1]})


@each_kind
def test_immutable_also_after_pickling(kind):
    cpd = make_cpd(kind, "UA")
    copy = pickle.loads(pickle.dumps(cpd))
    evidence = {"U": INPUTS["U"], "Y": KINDS[kind][1]}
    assert len({fl.infer(build(c, "UA"), evidence).log_evidence for c in (cpd, copy)}) == 1
    for each in (cpd, copy):
        for name in [name for name in vars(each) if name[0] != "_"]:
            value = getattr(each, name)
            for part in value if isinstance(value, tuple) else [value]:
                assert not isinstance(part, np.ndarray) or not part.flags.writeable
            with pytest.raises(AttributeError, match="immutable"):
                setattr(each, name, None)


def test_extreme_scores():
    cpd = Softmax([[0.0], [1.0]], [0, 0])
    x = np.array([[1e4], [1e4], [-1e250], [100]])
    found = cpd.log_prob(np.array([0, 1, 1, 1]), [x])
    assert_allclose(found, [-1e4, 0, -1e250, -math.exp(-100)], rtol=1e-12)
    assert fl.infer(build(cpd, "V"), {"V": 1e4, "Y": 0}).log_evidence == approx(-1e4)
    tables = build(Softmax(None, [[0, -2000], [0, -2001]]), "A")
    assert fl.infer(tables, {"Y": 1}).marginal("A")[0] == approx(0.3 / (0.3 + 0.7 / math.e))
    with pytest.raises(fl.RangeError, match="float64"):
        Softmax([[1e200], [0]], [0, 0]).log_prob(np.array([0]), [np.array([[1e200]])])


@pytest.mark.parametrize(
    ("cpd", "y", "expected"),
    [
        (GLM("poisson", None, -2000), 2, -4000 - math.log(2)),
        (GLM("poisson", None, -2000), 0, 0),
        (GLM("poisson", None, 700), 1, 700 - math.exp(700)),
        (GLM("poisson", None, math.log(120)), 100, stats.poisson(120).logpmf(100)),
        (GLM("poisson", None, math.log(1e15)), 1e15, -0.5 * math.log(2e15 * math.pi)),
        (GLM("binomial", None, 2000, trials=5), 3, math.log(10) - 4000),
        (GLM("binomial", None, -2000, trials=5), 5, -10_000),
        (GLM("binomial", None, 1, trials=0), 0, 0),
        (GLM("binomial", None, 0, trials=1e14), 5e13, -0.5 * math.log(5e13 * math.pi)),
        (GLM("gamma", None, 2000, shape=2), 1, math.log(4) - 4000),
        (GLM("gamma", None, 0, shape=1e14), 1, -0.5 * math.log(2e-14 * math.pi)),
        (GLM("gamma", None, 0, shape=0.5), 1e-300, stats.gamma(0.5, scale=2).logpdf(1e-300)),
        *((GLM("poisson", None, 0), y, -math.inf) for y in (-1, 0.5)),
        *((GLM("binomial", None, 0, trials=3), y, -math.inf) for y in (-1, 0.5, 4)),
        *((GLM("gamma", None, 0, shape=0.5), y, -math.inf) for y in (-1, 0)),
    ],
)
def test_glm_extremes_and_support(cpd, y, expected):
    assert fl.infer(build(cpd, ""), {"Y": y}).log_evidence == approx(expected, rel=1e-12)


def test_a_count_too_large_to_draw():
    with pytest.raises(fl.RangeError, match="'Y'"):
        build(GLM("poisson", None, 50), "").sample(1)


def test_a_value_at_a_threshold_takes_the_lower_branch():
    tree = Tree(Split(0, [fl.Tabular(row) for row in np.eye(3)], [0, 1], component=1))
    inputs = {"U": [[9, 0], [9, 1e-300], [9, 1], [-9, 2]]}
    assert build(tree, "U", list("abc")).sample(4, inputs)["Y"].tolist() == list("abbc")


COIN, BELL = fl.Tabular([0.5, 0.5]), fl.Gaussian(0, 1)


@pytest.mark.parametrize(
    ("cpd", "names", "states", "message"),
    [
        (Softmax.random(2, [3], 1), "AV", None, r"bias .*\(2, 2\)"),
        (Softmax.random(2, [2], 1), "AU", None, r"weights .*\(2, 2, 2\)"),
        (Softmax.random(2), "", 3, "3 states"),
        (Softmax(None, [0, np.nan]), "", None, "finite"),
        (Softmax(None, 0), "", None, "shape"),
        (MLP([np.ones((3, 1)), np.ones((2, 4))], [[0] * 3, [0] * 2]), "V", None, r"weights\[1\]"),
        (MLP([np.ones((2, 1))], [[0, 0]], [1, 1]), "V", None, r"cov .*\(2, 2\)"),
        (MLP([[[1]]], [[0]], -1), "V", None, "covariance"),
        (MLP([[[1]]], [[0]], 1), "V", 2, "no states"),
        (Tree(Split(1, [COIN, COIN])), "A", None, "position 1"),
        (Tree(Split(0, [COIN, COIN])), "B", None, "3 branches"),
        (Tree(Split(0, [COIN, COIN])), "V", None, "needs thresholds"),
        (Tree(Split(0, [COIN, COIN], [0])), "A", None, "no thresholds"),
        (Tree(Split(0, [COIN, COIN], [0], 2)), "U", None, "component 2"),
        (Tree(Split(0, [COIN, fl.Tabular([0.5, 0.6])])), "A", None, "sums to 1.1"),
        (Tree(Split(0, [BELL, fl.Gaussian(0, -1)], [0])), "V", None, "covariance"),
        (GLM("poisson", [1], 0), "U", None, r"weights .*\(2,\)"),
        (GLM("poisson", None, 0), "", 3, "no states"),
        (GLM("gamma", None, 0, shape=0), "", None, "positive"),
        (GLM("binomial", None, [0, 0], trials=[1, 2, 3]), "A", None, "trials"),
        (GLM("binomial", None, 0, trials=2.5), "", None, "whole"),
    ],
)
def test_misfits_name_the_node(cpd, names, states, message):
    with pytest.raises(fl.ModelError, match=message) as caught:
        build(cpd, names, states)
    assert "Y" in str(caught.value)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: MLP(np.ones((2, 1)), np.ones(2)), "lists"),
        (lambda: MLP([[[1]]], [[0]], activation="swish"), "'tanh'"),
        (lambda: Tree(Split(0, [COIN, BELL])), "all Tabular"),
        (lambda: Tree(Split(0, [COIN, fl.Tabular([1])])), "one shape"),
        (lambda: Split("A", [COIN, COIN]), "positions"),
        (lambda: Split(0, [COIN] * 3, [1, 0]), "rising"),
        (lambda: GLM("normal", None, 0), "'poisson'"),
        (lambda: GLM("gamma", None, 0), "shape="),
        (lambda: GLM("poisson", None, 0, trials=3), "trials="),
    ],
)
def test_bad_arguments(attempt, message):
    with pytest.raises(fl.ModelError, match=message):
        attempt()


def test_values_that_the_evidence_determines_count_as_observed():
    net = fl.BayesNet()
    net.add("X", fl.Gaussian(0, 1))
    net.add("Square", fl.Deterministic(lambda x: x * x), ["X"])
    net.add("Line", fl.Gaussian(1, 0, [-2]), ["Square"])
    net.add("Class", fl.Softmax([[0.0], [1.0]], [0.0, 0.0]), ["Line"])
    x = np.array([0.5, 2.0])
    found = fl.JunctionTree(net).infer_batch({"X": x}).marginal("Class").values[:, 1]
    assert_allclose(found, 1 / (1 + np.exp(2 * x * x - 1)))
    assert fl.infer(net.do({"Line": 0.0}), {"X": 1.0}).marginal("Class").values[1] == pytest.approx(
        0.5
    )
    with pytest.raises(fl.ModelError, match="hidden"):
        fl.infer(net).marginal("Class")
