"""Gaussian factors and Gaussian Markov networks against dense information forms."""

import math
import pickle

import numpy as np
import pytest
import scipy.sparse
from builders import each_engine
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from scipy.stats import multivariate_normal

import factorlab as fl
from factorlab.semirings import Gaussian, LogSumExp

S, X, Y, Z = (
    fl.Variable("S", 2),
    fl.Variable("X", dim=2),
    fl.Variable("Y", dim=1),
    fl.Variable("Z", dim=3),
)
AT = {"X": [0, 1], "Y": [2], "Z": [3, 4, 5]}
G = fl.GaussianFactor
rngs = st.integers(0, 10**9).map(np.random.default_rng)


def log_of(factor):
    return factor.to(LogSumExp).values


def random_factor(rng, scope, rank):
    """Return a factor over S and `scope`, and its precision, shift and constant over all six."""
    at = [i for v in scope for i in AT[v.name]]
    root = rng.normal(size=(2, len(at), rank))
    precision, shift, constant = (
        root @ root.mT,
        (root @ rng.normal(size=(2, rank, 1)))[..., 0],
        rng.normal(size=2),
    )
    pick = np.eye(6)[at]
    return G.from_information([*scope, S], precision, shift, constant), (
        pick.T @ precision @ pick,
        shift @ pick,
        constant,
    )


def random_factors(rng):
    scopes = [([X], 3), ([Z, Y], 6), ([Y, X], 1), ([Z, X], 2)]
    factors, forms = zip(*(random_factor(rng, *scope) for scope in scopes), strict=True)
    return list(factors), [sum(parts) for parts in zip(*forms, strict=True)]


def dense(precision, shift, constant):
    cov = np.linalg.inv(precision)
    mean = (cov @ shift[..., None])[..., 0]
    return (
        constant + ((shift * mean).sum(-1) + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2,
        mean,
        cov,
    )


@settings(max_examples=25)
@given(rngs)
def test_contraction_and_the_operations_it_stands_for(rng):
    factors, form = random_factors(rng)
    table = fl.Factor([S], [1, 3])
    logs, mean, cov = dense(*form)
    weights, at = np.exp(logs) * [1, 3], AT["Z"] + AT["X"]
    product = table * factors[0] * factors[1] * factors[2] * factors[3]
    for result in (
        fl.contract([*factors, table], ["Z", "S", "X"]),
        product.marginalize("Y").transpose("Z", "S", "X"),
    ):
        assert (result.semiring, result.names) == (Gaussian, ("Z", "S", "X"))
        assert_allclose(result.values, weights, rtol=1e-7)
        assert_allclose(result.mean, mean[:, at], atol=1e-7)
        assert_allclose(result.cov, cov[:, at][:, :, at], atol=1e-7)
    shares, marginals = weights / weights.sum(), fl.marginals([*factors, table])
    assert_allclose(product.normalize().values, shares, rtol=1e-7)
    assert_allclose(marginals["S"].values, weights, rtol=1e-7)
    for mixture in (marginals["Y"], fl.infer(fl.MarkovNet([*factors, table])).marginal("Y")):
        assert mixture.mean[0] == approx(shares @ mean[:, 2], abs=1e-7)
        assert mixture.cov[0, 0] == approx(
            shares @ (cov[:, 2, 2] + (mean[:, 2] - mixture.mean[0]) ** 2)
        )
    assert float(marginals["Y"]) == approx(weights.sum(), rel=1e-7)
    assert float(marginals["Y"].normalize()) == approx(1)


@settings(max_examples=25)
@given(rngs)
def test_values_at_a_point_and_division(rng):
    factors, (precision, shift, constant) = random_factors(rng)
    point = rng.normal(size=6)
    values = {name: point[at] for name, at in AT.items()}
    product = factors[0] * factors[1] * factors[2] * factors[3]
    assert_allclose(
        log_of(product.condition(values)),
        constant + shift @ point - precision @ point @ point / 2,
        atol=1e-7,
    )
    quotient = product / (factors[0] * factors[2])
    assert_allclose(
        log_of(quotient.condition(values)),
        log_of((factors[1] * factors[3]).condition(values)),
        atol=1e-6,
    )


def test_moments_partial_conditioning_and_singular_covariances():
    mean, cov = [1.0, 2.0], [[2.0, 1.0], [1.0, 3.0]]
    f = pickle.loads(pickle.dumps(G.from_moments([X], mean, cov, log_weight=math.log(5))))
    assert float(f.condition({"X": [0, 1]})) == approx(
        5 * multivariate_normal(mean, cov).pdf([0, 1])
    )
    half = f.condition({"X": [3, None]})
    assert_allclose([half.mean, *half.cov], [[3, 3], [0, 0], [0, 2.5]], atol=1e-14)
    assert float(half) == approx(5 * math.exp(-1) / math.sqrt(4 * math.pi))
    line = G.from_moments([X], [0, 1], [[1, 2], [2, 4]])
    assert_allclose(line.condition({"X": [None, 5]}).mean, [2, 5])
    assert (float(line.condition({"X": [2, 5]})), float(line.condition({"X": [2, 6]}))) == approx(
        (math.exp(-2) / math.sqrt(2 * math.pi), 0)
    )


def test_batch_axes():
    sensor = G.conditional([], Y, mean=[[0], [1], [2]], cov=[[1]])
    result = fl.contract([sensor, G.from_moments([Y], [0], [[1]])], ["Y"])
    assert_allclose(result.mean, [[0], [0.5], [1]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: G.from_information([X], [[1, 2], [2, 1]]), "positive semidefinite"),
        (lambda: G.from_information([X], [[1, 0], [0, 0]], [0, 1]), "without bound"),
        (lambda: G.from_moments([Y], 0, 2) / G.from_moments([Y], 0, 1), "negative"),
        (lambda: G.from_moments([Y], 0, 2) / G.from_moments([Y], 0, 0), "exact relation"),
        (lambda: G.from_information([X], [[1, 1], [1, 1]]).mean, "integral is infinite"),
        (
            lambda: fl.contract([G.conditional([X], Y, [0], [[1]], [[0.3, 0.7]])]),
            "integral is infinite",
        ),
        (lambda: G.from_moments([X], [0, 0, 0], np.eye(2)), r"mean needs the shape \(2,\)"),
        (lambda: G.from_moments([S], 0, 1), "needs a continuous"),
        (lambda: G.from_moments([Y], 0, 1).to(LogSumExp), "continuous 'Y'"),
        (lambda: fl.Factor([S], [1, 2], Gaussian), "from_moments"),
        (lambda: fl.plan(fl.zoo.incinerator()), "is for tables"),
        (lambda: fl.MarkovNet.from_precision([[1, 2], [2, 1]]), "positive definite"),
        (lambda: fl.MarkovNet.from_precision([[1, 0.5], [0, 1]]), "symmetric"),
        (lambda: fl.MarkovNet.from_precision(np.eye(2), [1, 2, 3]), "2 finite numbers"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(fl.ModelError, match=message):
        call()


@each_engine
@pytest.mark.parametrize("dominant", [True, False])
def test_a_network_from_a_sparse_precision(make, dominant):
    rng, n = np.random.default_rng(0), 30
    root = scipy.sparse.random_array((n, n), density=0.06, rng=rng) + scipy.sparse.eye_array(n)
    precision, shift = root @ root.T + 9 * dominant * scipy.sparse.eye_array(n), rng.normal(size=n)
    net = fl.MarkovNet.from_precision(precision, shift)
    assert (net.graph.size() == (precision.nnz - n) // 2) == dominant
    log_z, mean, cov = dense(precision.toarray(), shift, 0)
    post = make(net).infer()
    assert post.log_evidence == approx(log_z)
    assert_allclose(
        [(f.mean[0], f.cov[0, 0]) for f in post.marginals().values()],
        np.column_stack([mean, np.diag(cov)]),
    )
    given_ = make(net).infer({"X3": 1.0}).marginal("X7")
    assert given_.mean[0] == approx(mean[7] + cov[7, 3] / cov[3, 3] * (1 - mean[3]))


def test_a_laplacian_interpolates_and_needs_an_anchor():
    laplacian = 0.3 * (np.diag([1, 2, 2, 2, 1]) - np.eye(5, k=1) - np.eye(5, k=-1))
    net = fl.MarkovNet.from_precision(laplacian)
    assert_allclose(
        [f.mean[0] for f in fl.infer(net, {"X0": 0, "X4": 8}).marginals().values()], [2, 4, 6]
    )
    with pytest.raises(fl.ModelError, match="integral is infinite"):
        fl.infer(net)
