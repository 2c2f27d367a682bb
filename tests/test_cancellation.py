"""Rounding must not pass for information, nor information for rounding."""

import numpy as np
import pytest
from builders import each_executor
from numpy.testing import assert_allclose

import factorlab as fl


def covariance_filter(weights, noise, y):
    """The textbook filter of the first component with unit noise, from a standard normal."""
    mean, cov, total = np.zeros(len(noise)), np.eye(len(noise)), 0.0
    for t, reading in enumerate(y):
        if t:
            mean, cov = weights @ mean, weights @ cov @ weights.T + noise
        spread, error = cov[0, 0] + 1, reading - mean[0]
        total -= 0.5 * (np.log(2 * np.pi * spread) + error**2 / spread)
        mean, cov = mean + cov[0] * error / spread, cov - np.outer(cov[0], cov[0]) / spread
    return total, mean, cov


def undriven(seed):
    """Dynamics with a decaying mode that the noise never reaches."""
    modes = np.random.default_rng(seed).normal(size=(3, 3))
    driven = modes[:, : 1 + seed % 2]
    return modes @ np.diag([0.9, 0.5, 0.3]) @ np.linalg.inv(modes), driven @ driven.T


MIXING = np.array([[0.7, 0.3], [0.2, 0.8]])


@each_executor
@pytest.mark.parametrize(
    ("weights", "noise"),
    [
        (MIXING, np.full((2, 2), 0.09)),
        (MIXING, np.ones((2, 2)) + 1e-15 * np.eye(2)),
        (0.7 * np.eye(2), np.outer([0.3, 0.7], [0.3, 0.7])),
        *map(undriven, range(4)),
    ],
)
def test_a_decaying_mode_without_noise(executor, weights, noise):
    n, y = len(noise), np.sin(np.arange(120))
    dbn, start = fl.DBN(), fl.Gaussian(np.zeros(n), np.eye(n))
    dbn.add("X", fl.Gaussian(np.zeros(n), noise, weights), [fl.prev("X")], initial=start)
    dbn.add("Y", fl.Gaussian(0, 1, np.eye(n)[0]), ["X"])
    post = fl.ForwardBackward(dbn, executor=executor).smooth({"Y": y})
    total, mean, cov = covariance_filter(weights, noise, y)
    assert post.log_evidence == pytest.approx(total, abs=1e-6)
    assert_allclose(post.marginal("X").mean[-1], mean, atol=1e-6)
    assert_allclose(post.marginal("X").cov[-1], cov, atol=1e-6)


@each_executor
def test_regression_on_timestamps(executor):
    net = fl.BayesNet()
    net.add("X", fl.Flat(2))
    for i in range(20):
        net.add(f"Y{i}", fl.Gaussian(0, 1e-4, [1, 1.7e9 + 0.01 * i]), ["X"])
    post = fl.JunctionTree(net, executor=executor).infer({f"Y{i}": 0.1 * i for i in range(20)})
    assert post.marginal("X").mean[1] == pytest.approx(10, rel=1e-4)


def test_point_masses_far_from_zero_stay_apart():
    net = fl.BayesNet()
    net.add("D", fl.Tabular([0.5, 0.5]))
    net.add("X", fl.Gaussian([1e9, 1e9 + 0.005], [0, 0]), ["D"])
    assert fl.infer(net, {"X": 1e9}).marginal("D").values.tolist() == [1, 0]


@pytest.mark.parametrize("seed", [3, 17, 29])
def test_noiseless_contraction_past_the_range_of_floats(seed):
    rng, n, y = np.random.default_rng(seed), 2 + seed % 4, np.sin(np.arange(200))
    weights = rng.normal(size=(n, n))
    weights *= 0.3 / abs(np.linalg.eigvals(weights)).max()
    dbn, start = fl.DBN(), fl.Gaussian(np.zeros(n), np.eye(n))
    dbn.add("X", fl.Gaussian(np.zeros(n), np.zeros((n, n)), weights), [fl.prev("X")], initial=start)
    dbn.add("Y", fl.Gaussian(0, 0.3, rng.normal(size=n)), ["X"])
    mean = fl.ForwardBackward(dbn).smooth({"Y": y}).marginal("X").mean
    assert_allclose(mean[1:], mean[:-1] @ weights.T, atol=1e-9, equal_nan=False)
