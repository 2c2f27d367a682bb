"""Log-likelihoods as functions of the predictions eta (outputs, n), less their constants."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from factorlab.aliases import Array


class Loss(NamedTuple):
    """A weighted log-likelihood, and its derivatives.

    Minus the second is ``diag(curvature) - curvature shares'`` for each case.
    """

    value: float
    gradient: Array
    curvature: Array
    shares: Array | None = None


#: Takes eta, the child's values (n,), their weights, and a GLM's trials or shape.
Family = Callable[[Array, Array, Array, float], Loss]


def categorical(eta: Array, y: Array, weights: Array, _: float = 1.0) -> Loss:
    """Return the loss of a softmax."""
    shares, at = eta - eta.max(0), y * np.intp(len(y)) + np.arange(len(y))
    picked = shares.take(at)
    sums = np.exp(shares, out=shares).sum(0)
    shares /= sums
    gradient = -(expected := shares * weights)
    gradient.put(at, gradient.take(at) + weights)
    return Loss(weights @ (picked - np.log(sums)), gradient, expected, shares)


def binomial(eta: Array, y: Array, weights: Array, trials: float) -> Loss:
    """Return the loss of log odds."""
    size = np.abs(eta[0])
    odds = np.exp(-size)  # of the rarer outcome, which keeps its digits
    rarer, count = odds / (1 + odds), np.where(eta[0] > 0, trials - y, y)
    value = -(weights @ (count * size) + trials * (weights @ np.log1p(odds)))
    gradient = np.where(eta > 0, -weights, weights) * (count - trials * rarer)
    return Loss(value, gradient, (trials * weights * rarer / (1 + odds))[None])


def poisson(eta: Array, y: Array, weights: Array, _: float) -> Loss:
    """Return the loss of a log rate, which is zero where that fits exactly."""
    rate = np.exp(eta)
    value = y * (eta[0] - np.log(np.maximum(y, 1))) + (y - rate[0])
    return Loss(weights @ value, weights * (y - rate), weights * rate)


def gamma(eta: Array, y: Array, weights: Array, shape: float) -> Loss:
    """Return the loss of a log mean, which is zero where that fits exactly."""
    gap = np.log(y) - eta
    excess, weights = np.expm1(gap), shape * weights
    return Loss(weights @ (gap - excess)[0], weights * excess, weights * (1 + excess))
