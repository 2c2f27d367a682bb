"""Learning a Gaussian: weighted least squares, on the square root of the scatter."""

import math
from typing import Any

import numpy as np

from factorlab.algebra.gaussian import forms
from factorlab.algebra.gaussian.scatter import Moments, square_root, triangle
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.aliases import Array
from factorlab.cpds import wishart
from factorlab.cpds.base import parent_shape
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.learner import Chart, Learner, Reads, Setting
from factorlab.cpds.priors import NormalInverseWishart, Prior
from factorlab.errors import ModelError

ROUNDING = 1e-14  # a deviation this small beside the values is only their rounding
SINGULAR = 1e-12  # float64 cannot hold a correlation matrix with a smaller pivot
FLOOR = 1e-6  # of the child's overall variance: where a collapsing covariance is held


class GaussianLearner(Learner[Gaussian]):
    """Fits a `Gaussian`. Where the start's covariance is singular, the exact relations stay."""

    reads = Reads.MOMENTS
    priors = (NormalInverseWishart,)

    def __init__(self, cpd: Gaussian, setting: Setting) -> None:
        super().__init__(cpd, setting)
        (self._shape, self._x), self._d = parent_shape(self.parents), cpd.mean.shape[-1]
        self._form, self._tied, self._complete = cpd.covariance, cpd.tied, setting.complete
        if self._form != "full" and not self._x and not (cpd.cov * (1 - np.eye(self._d))).any():
            self.reads = Reads.VARIANCES
        # The work is done on `_basis @ child`, in which exact relations are single components.
        basis, variances = forms.decorrelate(cpd.cov, "the covariance")
        self._noisy: Any = variances > 0
        regular = np.asarray(variances.all(-1))[..., None, None]
        self._basis = np.where(regular, np.eye(self._d), basis)
        self._back = forms.unit_inverse(self._basis)
        self._start = np.where(self._noisy, variances, 1.0)
        self._floor = np.zeros(variances.shape)
        self._belief, self._dof = None, np.zeros(self._shape)
        self._pseudo = self._dof  # the number of cases by which the prior's mode divides
        if isinstance(self.prior, NormalInverseWishart):
            self._belief, self._dof = wishart.as_moments(self.prior, self.child, self.parents)
            self._pseudo = self._dof + self._d + self._x + 2

    def size(self, cpd: Gaussian) -> int:
        """Count the free parameters."""
        d = self._noisy.sum(-1)
        cov = {"full": d * (d + 1) // 2, "diag": d, "spherical": d > 0}[self._form]
        sizes = {"mean": d.sum(), "weights": self._x * d.sum()}
        sizes["cov"] = cov.max() if self._tied else cov.sum()
        return int(sum(sizes[name] for name in self.free))

    def update(self, cpd: Gaussian, statistics: Moments) -> Gaussian:
        """Regress the child on its parents, and take the covariance of the residuals."""
        self.unseen, self.slack = np.asarray(statistics.weight == 0), 0.0
        moments, count = self._with_prior(statistics)
        mean, weights = self._regress(cpd, moments)
        cov = cpd.cov
        if "cov" in self.free:
            residuals = self._residuals(mean, weights, moments)
            scatter = self._constrain(residuals.mT @ residuals)
            count = (self._pool(count) if self._tied else count)[..., None, None]
            new = self._held(scatter / np.where(count > 0, count, 1.0), count > 0, weights, moments)
            even = self._constrain(cov) / (math.prod(self._shape) if self._tied else 1)
            if (np.abs(even - cov) > 1e-9 * np.abs(cov)).any():  # a start need not have the form
                self.slack = math.inf
            cov = np.where(count > 0, self._back @ new @ self._back.mT, cov)
        return self._like(mean, cov, weights)

    def start(self, cpd: Gaussian, statistics: Moments, rng: "np.random.Generator") -> Gaussian:
        """Fit the guess, with a few cases from all states added to each, and a little noise."""
        overall, few = Moments.pooled(statistics.reshape(-1)), self._d + self._x + 1.0
        if not overall.weight:
            return cpd
        covariance = overall.root / math.sqrt(overall.weight)
        deviations = np.sqrt((covariance**2).sum(0))
        deviations = np.where(deviations > ROUNDING * np.abs(overall.mean), deviations, 1.0)
        root = math.sqrt(few) * triangle(covariance, np.diag(0.3 * deviations))
        noise = 0.3 * self.latent * rng.normal(size=statistics.mean.shape) * deviations
        shared = np.broadcast_to(root, statistics.root.shape)
        padding = Moments(np.full(self._shape, few), overall.mean + noise, shared)
        share = min(1.0, 0.1 * float(overall.weight) / few)
        if self._x:  # EM takes very long to undo an error in the weights of a hidden parent
            share *= (few / max(float(statistics.weight.min()), few)) ** 3
        return self.update(cpd, statistics + padding * share)

    def log_likelihood(self, cpd: Gaussian, statistics: Moments) -> float:
        """Return the expected log density."""
        constant = (statistics.weight * self._noisy.sum(-1)).sum() * LOG_2PI / 2
        return self._log_kernel(cpd, statistics, statistics.weight) - float(constant)

    def log_prior(self, cpd: Gaussian) -> float:
        """Return the log density of the prior, without its constant."""
        return 0.0 if self._belief is None else self._log_kernel(cpd, self._belief, self._pseudo)

    def chart(self, cpd: Gaussian, statistics: Moments) -> Chart:
        """Move the coefficients and a Cholesky factor, each in units of its standard error."""
        if not self._noisy.all():
            raise ModelError(f"the covariance of {self.child.name!r} is singular; use EM")
        (moments, count), x, d = self._with_prior(statistics), self._x, self._d
        lower, eye = np.linalg.cholesky(cpd.cov), np.eye(d)
        # A unit of the vector changes (mean, weights) by `lower` times a row of `directions`.
        directions = self._directions(moments)
        shape, count = (*self._shape, d, directions.shape[-2]), count + 1.0
        own = () if self._tied else self._shape
        mask = np.tri(d, dtype=bool) if self._form == "full" else eye > 0
        mask &= "cov" in self.free
        step = ((count.sum() if self._tied else count) ** -0.5)[..., None, None]

        def parts(vector: Array) -> tuple[Array, Array, Array]:
            change = lower @ vector[: math.prod(shape)].reshape(shape) @ directions
            moves = np.zeros((*own, d, d))
            moves[..., mask] = vector[math.prod(shape) :].reshape(*own, -1)
            moves = step * self._constrain(moves, pool=False)
            factor = moves * (1 - eye) + eye * np.exp(np.clip(moves, -30, 30) / 2)
            return cpd.mean + change[..., 0], cpd.weights + change[..., 1:], factor

        def at(vector: Array) -> Gaussian:
            mean, weights, factor = parts(vector)
            return self._like(mean, lower @ factor @ factor.mT @ lower.mT, weights)

        def gradient(vector: Array, statistics: Moments) -> Array:
            (mean, weights, factor), (moments, count) = parts(vector), self._with_prior(statistics)
            white = np.linalg.solve(lower @ factor, self._residuals(mean, weights, moments).mT)
            design = np.zeros((*self._shape, white.shape[-1], 1 + x))
            design[..., 0, 0] = np.sqrt(moments.weight)
            design[..., 0, 1:] = design[..., 0, :1] * moments.mean[..., :x]
            design[..., 1:, 1:] = moments.root[..., :x]
            inverse = np.linalg.inv(factor).mT
            moves = inverse @ (white @ white.mT - count[..., None, None] * eye)
            moves = moves * (1 - eye + eye * factor / 2)
            moves = moves.reshape(-1, d, d).sum(0) if self._tied else moves
            coefficients = inverse @ white @ (design @ directions.mT)
            moves = step * self._constrain(moves * mask, pool=False)
            return np.concatenate([coefficients, moves[..., mask]], None)

        return Chart(math.prod(shape) + math.prod(own) * int(mask.sum()), at, gradient)

    def conjugate(self, statistics: Moments) -> tuple[Prior, float]:
        """Add the moments to those of the prior."""
        if self._belief is None:
            return super().conjugate(statistics)
        whole = self.free | ({"weights"} if not self._x else set()) == set(Gaussian.learnable)
        plain = (self._form == "full" or self._d == 1) and not (self._tied and self._shape)
        if not (whole and plain and self._noisy.all()):
            raise ModelError(
                f"the prior of {self.child.name!r} is conjugate only if all its parameters are "
                "free, and its covariance is full, not tied and not singular"
            )
        moments, dof = statistics + self._belief, self._dof + statistics.weight
        before = wishart.log_normalizer(self._belief, self._dof, self._d)
        constant = float(statistics.weight.sum()) * self._d * LOG_2PI / 2
        gain = wishart.log_normalizer(moments, dof, self._d) - before - constant
        return wishart.from_moments(moments, dof, self._d), gain

    def _like(self, mean: Array, cov: Array, weights: Array) -> Gaussian:
        return Gaussian(mean, (cov + cov.mT) / 2, weights, self._form, self._tied)

    def _with_prior(self, statistics: Moments) -> tuple[Moments, Array]:
        moments = statistics if self._belief is None else statistics + self._belief
        return moments, statistics.weight + self._pseudo

    def _residuals(self, mean: Array, weights: Array, moments: Moments) -> Array:
        """Return rows (P..., 1 + m, d) with the residuals' scatter; the first is their mean's."""
        x = self._x
        rows = np.concatenate([moments.mean[..., None, :], moments.root], -2)
        rows = rows[..., x:] - rows[..., :x] @ weights.mT
        rows[..., 0, :] = np.sqrt(moments.weight)[..., None] * (rows[..., 0, :] - mean)
        return np.asarray(rows @ self._basis.mT * self._noisy[..., None, :])

    def _design(self, moments: Moments) -> Array:
        """Return the parents' rows (P..., 1 + m, X) that go with `_residuals`."""
        x = self._x
        first = np.sqrt(moments.weight)[..., None, None] * moments.mean[..., None, :x]
        rest = moments.root[..., :x]
        rest = rest * (np.abs(rest).max(-2, keepdims=True) > ROUNDING * np.abs(first))
        return np.concatenate([first * ("mean" not in self.free), rest], -2)

    def _regress(self, cpd: Gaussian, moments: Moments) -> tuple[Array, Array]:
        """Return the mean and the weights; where the data do not determine them, the nearest."""
        mean, weights = cpd.mean, cpd.weights
        if self._x and "weights" in self.free:
            design = self._design(moments)
            scales = _norms(design)
            inverse = np.linalg.pinv(design / scales, rtol=SINGULAR) / scales.mT
            for _ in range(2):  # the second turn takes out the rounding of a start that is far off
                residuals = self._residuals(mean, weights, moments)
                residuals[..., 0, :] *= "mean" not in self.free
                weights = weights + self._back @ (inverse @ residuals).mT
        if "mean" in self.free:
            x = self._x
            best = moments.mean[..., x:] - (weights @ moments.mean[..., :x, None])[..., 0]
            if not self._noisy.all():
                change = self._basis @ (best - mean)[..., None] * self._noisy[..., None]
                best = mean + (self._back @ change)[..., 0]
            mean = np.where(moments.weight[..., None] > 0, best, mean)
        return mean, weights

    def _directions(self, moments: Moments) -> Array:
        """Return changes (P..., any, 1 + X) of the coefficients that the data see as unit ones."""
        x, rows = self._x, [np.zeros((*self._shape, 0, 1 + self._x))]
        if "mean" in self.free:
            rows.append(np.eye(1, 1 + x) / np.sqrt(moments.weight + 1)[..., None, None])
        if x and "weights" in self.free:
            design = self._design(moments)
            scales = _norms(design)
            slopes = np.linalg.inv(triangle(design, 1e-6 * np.eye(x) * scales)).mT
            shift = -slopes @ moments.mean[..., :x, None] * ("mean" in self.free)
            rows.append(np.concatenate([shift, slopes], -1))
        return np.concatenate(rows, -2)

    def _pool(self, array: Array) -> Array:
        """Give each parent state the sum over all."""
        return np.broadcast_to(array.sum(tuple(range(len(self._shape)))), array.shape)

    def _constrain(self, matrices: Array, pool: bool = True) -> Array:
        """Project matrices (..., d, d) on the form of the covariance."""
        matrices = self._pool(matrices) if pool and self._tied else matrices
        if self._form == "full":
            return matrices
        diagonal = np.diagonal(matrices, axis1=-2, axis2=-1)
        if self._form == "spherical":
            noisy = self._noisy if pool else np.ones(self._d, bool)
            share = noisy / np.maximum(noisy.sum(-1, keepdims=True), 1)
            diagonal = diagonal.sum(-1, keepdims=True) * share
        return np.asarray(diagonal[..., None] * np.eye(self._d))

    def _held(self, cov: Array, seen: Array, weights: Array, moments: Moments) -> Array:
        """Hold at a floor, from now on, each covariance that has shrunk to mere rounding."""
        x, eye = self._x, np.eye(self._d)
        spread = _norms(moments.root, 0.0)[..., 0, :] / np.sqrt(moments.weight + 1e-300)[..., None]
        sizes = np.abs(moments.mean) + spread
        reach = sizes[..., x:] + (np.abs(weights) @ sizes[..., :x, None])[..., 0]
        cov = cov + eye * ~self._noisy[..., None]  # an exact relation is no collapse
        variances = np.diagonal(cov, axis1=-2, axis2=-1)
        lost = self._noisy & (variances <= np.maximum((ROUNDING * reach) ** 2, 1e-199))
        least = square_root(cov)[1]
        collapsed = lost.any(-1) | (least < SINGULAR)
        # Each case's log density is only as exact as its residual, and as the covariance's inverse.
        digits = (reach / np.sqrt(np.maximum(variances, 1e-300))).sum(-1) + 1 / (least + SINGULAR)
        if x and not self._complete:  # posteriors come as covariances, with half the digits
            terms = spread[..., x:] + (np.abs(weights) @ spread[..., :x, None])[..., 0]
            digits += (terms**2 / np.maximum(variances, (ROUNDING * terms) ** 2 + 1e-300)).sum(-1)
        self.slack = 4 * forms.EPSILON * float((moments.weight * digits)[~collapsed].sum())
        collapsed = (self._pool(collapsed) > 0 if self._tied else collapsed) & seen[..., 0, 0]
        if (new := collapsed & ~self._floor.any(-1)).any():
            overall = Moments.pooled(moments.reshape(-1))
            scale = (overall.root[:, x:] ** 2).sum(0) / overall.weight
            constant = scale <= np.maximum((ROUNDING / FLOOR * overall.mean[x:]) ** 2, 1e-190)
            start = np.maximum(self._start.reshape(-1, self._d).max(0), 1e-190)
            start = np.maximum(start, (ROUNDING / FLOOR * overall.mean[x:]) ** 2)
            floor = FLOOR * np.where(constant, start, scale)
            self._floor[new] = floor.max() if self._form == "spherical" else floor
            self.slack = math.inf
        self.floors = {}
        for state in map(tuple, np.argwhere(self._floor.any(-1) & seen[..., 0, 0]).tolist()):
            units = np.sqrt(np.outer(self._floor[state], self._floor[state]))
            values, vectors = np.linalg.eigh(cov[state] / units)
            if values[0] < 1:
                cov[state] = units * (vectors * np.maximum(values, 1.0) @ vectors.T)
                self.floors[state] = self._floor[state]
        return np.asarray(cov * self._noisy[..., None] * self._noisy[..., None, :])

    def _log_kernel(self, cpd: Gaussian, moments: Moments, count: Array) -> float:
        """Return ``-(count log det(cov) + the residuals' squared distances) / 2``."""
        residuals = self._residuals(cpd.mean, cpd.weights, moments) @ self._back.mT
        transform, variances = forms.decorrelate(cpd.cov, "the covariance")
        variances = np.where(variances > 0, variances, 1.0)
        with np.errstate(over="ignore"):
            squares = ((residuals @ transform.mT) ** 2).sum(-2) / variances
        return -0.5 * float(squares.sum() + (count * np.log(variances).sum(-1)).sum())


def _norms(matrices: Array, otherwise: float = 1.0) -> Array:
    """Return the length (..., 1, columns) of each column, or `otherwise` for zero."""
    norms = np.sqrt((matrices**2).sum(-2, keepdims=True))
    return np.where(norms > 0, norms, otherwise)
