"""Generalised linear models."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import States, parameter, parent_shape, split
from factorlab.cpds.frozen import Frozen
from factorlab.cpds.learner import Learner, Setting
from factorlab.cpds.regression import affine, random_layer, require_shape
from factorlab.errors import ModelError, RangeError, listing

FAMILIES = ("poisson", "gamma", "binomial")
MOST_COUNTS = 2.0**53  # beyond this a float does not hold every integer
STIRLING = 100.0  # from here on, three terms of the series are exact to rounding


class GLM(Frozen):
    """A count or a positive number, whose mean is a function of ``eta = weights x + bias``.

    Here x is the continuous parents laid end to end, and each discrete parent state has its own
    parameters. The child is a continuous scalar, also if it is a count. A value outside its
    support has probability zero.

    Parameters
    ----------
    family : {"poisson", "gamma", "binomial"}
        The first two have the mean ``exp(eta)``. For a binomial, eta is the log odds of a trial.
    weights : array_like, shape (P..., X)
        None if there are no continuous parents.
    bias : array_like, shape (P...)
    shape : float or array_like of shape (P...)
        The gamma's shape parameter.
    trials : int or array_like of shape (P...)
        The binomial's number of trials.
    """

    family: str
    weights: Array
    bias: Array
    shape: Array | None
    trials: Array | None

    def __init__(
        self, family: str, weights: Any, bias: Any, shape: Any = None, trials: Any = None
    ) -> None:
        if family not in FAMILIES:
            raise ModelError(f"family must be one of {listing(FAMILIES)}, not {family!r}")
        bias, extras = parameter(bias, "bias"), dict[str, Array | None]()
        weights = parameter(np.empty((*bias.shape, 0)) if weights is None else weights, "weights")
        for what, given, owner in ("shape", shape, "gamma"), ("trials", trials, "binomial"):
            if (given is None) == (family == owner):
                raise ModelError(f"the {owner} family needs {what}=, and no other takes it")
            array = None if given is None else parameter(given, what)
            shared = array is not None and array.ndim == 0
            extras[what] = parameter(np.full(bias.shape, array), what) if shared else array
        super().__init__(family=family, weights=weights, bias=bias, **extras)
        vars(self)["learnable"] = ("weights", "bias", *["shape"] * (family == "gamma"))

    @classmethod
    def random(
        cls,
        family: str = "poisson",
        parent_sizes: Sequence[int] = (),
        inputs: int = 0,
        trials: Any = None,
        seed: Seed = None,
    ) -> "GLM":
        """Draw parameters for discrete parents of `parent_sizes`, and `inputs` numbers in x.

        A binomial has ten trials unless `trials` is given.
        """
        rng, sizes = np.random.default_rng(seed), tuple(parent_sizes)
        shape = rng.uniform(1, 5, sizes) if family == "gamma" else None
        trials = 10 if trials is None and family == "binomial" else trials
        return cls(family, *random_layer(sizes, inputs, rng), shape, trials)

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the parameters, and make the child's variable."""
        if states is not None:
            raise ModelError(f"{name!r} is a GLM, whose values are numbers: give no states")
        sizes, inputs = parent_shape(parents)
        require_shape(name, "the bias", self.bias, "P...", sizes)
        require_shape(name, "the weights", self.weights, "P..., X", (*sizes, inputs))
        if self.shape is not None:
            require_shape(name, "the gamma shape", self.shape, "P...", sizes)
            if (self.shape <= 0).any():
                raise ModelError(f"the gamma shape of {name!r} must be positive")
        if self.trials is not None:
            require_shape(name, "the trials", self.trials, "P...", sizes)
            if not (_is_count(self.trials) & (self.trials <= MOST_COUNTS)).all():
                raise ModelError(f"the trials of {name!r} must be whole numbers from 0 to 2**53")
        return Variable(name, dim=1)

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log probability of a count, or the gamma's log density."""
        y = np.asarray(value, float).reshape(len(value))
        index, eta = self._eta(parents, len(y))
        # Each family is a product of Poisson terms, which stay accurate for large counts.
        with np.errstate(all="ignore"):
            if self.shape is not None:
                k = self.shape[index]
                inside = y > 0
                logs = _log_poisson(k, np.log(k) + np.log(y) - eta) + np.log(k) - np.log(y)
            elif self.trials is not None:
                n = self.trials[index]
                inside = _is_count(y) & (y <= n)
                hit, miss = -np.logaddexp(0.0, -eta), -np.logaddexp(0.0, eta)
                logs = _log_poisson(y, np.log(n) + hit) + _log_poisson(n - y, np.log(n) + miss)
                logs -= _log_poisson(n, np.log(n))
                logs = np.select([y == 0, y == n], [n * miss, n * hit], logs)
            else:
                inside, logs = _is_count(y), _log_poisson(y, eta)
        return np.where(inside, logs, -np.inf)

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw values of shape (n, 1)."""
        index, eta = self._eta(parents, n)
        if self.trials is not None:
            trials = self.trials[index]
            rarer = rng.binomial(trials.astype(np.int64), np.exp(-np.logaddexp(0.0, np.abs(eta))))
            return np.where(eta > 0, trials - rarer, rarer)[:, None]
        if eta.max(initial=0) > np.log(MOST_COUNTS if self.shape is None else 1e290):
            raise RangeError(f"{child.name!r} has the mean exp({eta.max():.4g}), too large to draw")
        if self.shape is None:
            return rng.poisson(np.exp(eta)).astype(float)[:, None]
        draws = rng.gamma(self.shape[index], size=n) / self.shape[index] * np.exp(eta)
        # A draw that is below every positive float is rounded up, into the support.
        return np.asarray(np.maximum(draws, np.nextafter(0, 1))[:, None])

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the parameters."""
        from factorlab.cpds.linear_learner import GLMLearner

        return GLMLearner(self, setting)

    def _eta(self, parents: Sequence[Array], n: int) -> tuple[tuple[Array, ...], Array]:
        index, x = split(parents, n)
        return index, affine(self.weights[..., None, :], self.bias[..., None], index, x)[:, 0]

    def __repr__(self) -> str:
        return f"GLM({self.family!r}, weights shape={self.weights.shape})"


def _is_count(values: Array) -> Array:
    return np.asarray((values >= 0) & (values == np.floor(values)))


def _log_poisson(k: Array, log_rate: Array) -> Array:
    """Return ``log(rate**k exp(-rate) / k!)``, as the peak at ``rate = k`` less a fall."""
    from scipy.special import gammaln

    series = -0.5 * (np.log(2 * np.pi) + np.log(k)) - (1 - (1 - 2 / 7 / k**2) / 30 / k**2) / 12 / k
    peak = np.where(k < STIRLING, k * np.log(k) - k - gammaln(k + 1), series)
    gap = log_rate - np.log(k)
    return np.where(k == 0, -np.exp(log_rate), peak - k * (np.expm1(gap) - gap))
