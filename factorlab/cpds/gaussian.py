"""A Gaussian whose mean is linear in its continuous parents."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian import forms
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.trace import AGREEING
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import CPD, States, parameter, parent_shape, split
from factorlab.errors import ModelError

if TYPE_CHECKING:
    from factorlab.cpds.learner import Learner, Setting

COVARIANCES = ("full", "diag", "spherical")


class Gaussian(CPD):
    """``N(mean + weights x, cov)``, with one set of parameters for each discrete parent state.

    Here x is the continuous parents laid end to end, of length X. If `cov` has the shape of
    `mean`, the child is a scalar, and the shapes are (P...), (P...) and (P..., X). The attributes
    always have the vector shapes.

    Parameters
    ----------
    mean : array_like, shape (P..., d)
    cov : array_like, shape (P..., d, d)
        Always given in full. It may be singular or zero.
    weights : array_like, shape (P..., d, X), optional
    covariance : {"full", "diag", "spherical"}
    tied : bool
        Whether all parent states share one covariance. This and `covariance` only constrain
        fitting.
    """

    learnable = ("mean", "cov", "weights")

    def __init__(
        self, mean: Any, cov: Any, weights: Any = None, covariance: str = "full", tied: bool = False
    ) -> None:
        mean, cov = parameter(mean, "mean"), parameter(cov, "cov")
        weights = parameter(np.empty((*mean.shape, 0)) if weights is None else weights, "weights")
        if covariance not in COVARIANCES:
            raise ModelError(f"covariance must be one of {COVARIANCES}, not {covariance!r}")
        if cov.shape == mean.shape:
            slopes = weights[..., None] if weights.shape == mean.shape else weights
            mean, cov, weights = mean[..., None], cov[..., None, None], slopes[..., None, :]
        self._mean: Array = mean
        self._cov: Array = cov
        self._weights: Array = weights
        self._covariance, self._tied = covariance, bool(tied)
        self.dim = mean.shape[-1] if mean.ndim else 1
        self.is_exact = not cov.any()

    @property
    def mean(self) -> Array:
        """The mean where the continuous parents are zero, of shape (P..., d)."""
        return self._mean

    @property
    def cov(self) -> Array:
        """The covariance, of shape (P..., d, d)."""
        return self._cov

    @property
    def weights(self) -> Array:
        """The slopes, of shape (P..., d, X)."""
        return self._weights

    @property
    def covariance(self) -> str:
        """The form that fitting gives the covariance."""
        return self._covariance

    @property
    def tied(self) -> bool:
        """Whether fitting gives all parent states one covariance."""
        return self._tied

    @classmethod
    def random(
        cls, dim: int = 1, parent_sizes: Sequence[int] = (), inputs: int = 0, seed: Seed = None
    ) -> "Gaussian":
        """Draw parameters for discrete parents of `parent_sizes`, and `inputs` numbers in x."""
        rng, shape = np.random.default_rng(seed), (*parent_sizes, dim)
        root = rng.normal(size=(*shape, dim + 2)) / math.sqrt(dim + 2)
        weights = rng.normal(size=(*shape, inputs)) / math.sqrt(max(inputs, 1))
        return cls(rng.normal(size=shape), root @ root.mT, weights)

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the shapes, and make the child's variable."""
        if states is not None:
            raise ModelError(f"{name!r} is Gaussian, and has no states")
        (sizes, inputs), d = parent_shape(parents), self.dim or 0
        shapes = (*sizes, d), (*sizes, d, d), (*sizes, d, inputs)
        found = self._mean.shape, self._cov.shape, self._weights.shape
        if found != shapes:
            raise ModelError(
                f"{name!r} needs a mean (P..., d), a cov (P..., d, d) given in full, and weights "
                f"(P..., d, X), where its parents make P... = {sizes} and X = {inputs}; it has "
                f"{found[0]}, {found[1]} and {found[2]}. A cov with the shape of the mean is read "
                "as the variances of a scalar"
            )
        if not (np.isfinite(self._mean).all() and np.isfinite(self._weights).all()):
            raise ModelError(f"the mean and the weights of {name!r} must be finite")
        return Variable(name, dim=d)

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor]:
        """Return one Gaussian factor."""
        what = f"the covariance of {child.name!r}"
        rows = forms.conditional_rows(self._mean, self._cov, self._weights, what)
        return [GaussianFactor((*parents, child), np.zeros(rows.shape[:-2]), rows)]

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log density. A component that the earlier ones determine counts 0 or -inf."""
        index, centre, reach = self._centre(parents, len(value))
        transform, variances = (array[index] for array in self._decorrelated)
        residuals = (transform @ (value - centre)[..., None])[..., 0]
        safe = np.where(variances > 0, variances, 1.0)
        with np.errstate(over="ignore"):  # a density under exp(-1e308) is zero
            logs = -0.5 * ((residuals / np.sqrt(safe)) ** 2 + np.log(safe) + LOG_2PI)
        if not variances.all():
            reach = (np.abs(transform) @ (reach + np.abs(value))[..., None])[..., 0]
            exact = np.where(np.abs(residuals) <= AGREEING * reach, 0.0, -np.inf)
            logs = np.where(variances > 0, logs, exact)
        return np.asarray(logs.sum(-1))

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw values of shape (n, d)."""
        index, centre, _ = self._centre(parents, n)
        transform, variances = self._decorrelated
        root = forms.unit_inverse(transform) * np.sqrt(variances)[..., None, :]
        noise: Array = np.einsum("...ij,...j->...i", root[index], rng.normal(size=centre.shape))
        return centre + noise

    def learner(self, setting: "Setting") -> "Learner[Any]":
        """Return what fits the parameters. Relations without noise stay as they are."""
        from factorlab.cpds.gaussian_learner import GaussianLearner

        return GaussianLearner(self, setting)

    @cached_property
    def _decorrelated(self) -> tuple[Array, Array]:
        return forms.decorrelate(self._cov, "the covariance")

    def _centre(self, parents: Sequence[Array], n: int) -> tuple[tuple[Array, ...], Array, Array]:
        """Return the discrete parents' states, each case's mean, and the size of its terms."""
        index, x = split(parents, n)
        mean, weights = self._mean[index], self._weights[index]
        reach = np.abs(mean) + np.einsum("...ij,...j->...i", np.abs(weights), np.abs(x))
        return index, mean + np.einsum("...ij,...j->...i", weights, x), reach

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._mean, self._cov, self._weights, self._covariance, self._tied)

    def __repr__(self) -> str:
        return f"Gaussian(mean shape={self._mean.shape}, inputs={self._weights.shape[-1]})"
