"""Learning a `Softmax` or a `GLM`: a concave problem for each state of the discrete parents."""

import abc
import math
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from factorlab.algebra.gaussian.scatter import Moments
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds import losses
from factorlab.cpds.base import describe_row, parent_shape, split
from factorlab.cpds.design import OneBlock, Parts, joined, summarise
from factorlab.cpds.glm import GLM
from factorlab.cpds.learner import Block, Chart, Learner, Reads, Rows, Setting
from factorlab.cpds.newton import Part, Problem
from factorlab.cpds.optimise import MANY, Frame
from factorlab.cpds.penalty import L2
from factorlab.cpds.softmax import Softmax
from factorlab.errors import ImpossibleEvidence

Linear = TypeVar("Linear", bound=Softmax | GLM)

STARTING_STEPS = 3
MOST_MIXED = 1e8  # a larger input would drown the others in a basis that mixes them
MOST_SHAPE = 1e12  # of a gamma whose data have no spread


class Site(NamedTuple):
    """Coordinates about some coefficients (S, outputs, 1 + X), which start with the bias."""

    origin: Array
    frame: Frame
    scale: Array  # (S,): about the curvature in the coordinates
    rows: int


class LinearLearner(Learner[Linear]):
    """Fits the weights and the bias by Newton's method."""

    reads = Reads.ROWS
    priors = (L2,)
    #: Each way (outputs, k) in which the predictions may move, in orthonormal columns.
    contrasts = np.ones((1, 1))
    family: losses.Family

    def __init__(self, cpd: Linear, setting: Setting) -> None:
        super().__init__(cpd, setting)
        self._sizes, x = parent_shape(self.parents)
        self._states, self._warm = math.prod(self._sizes), False
        self._complete = setting.complete
        self._moves = np.array(["bias" in self.free, *["weights" in self.free] * x])
        strength = self.prior.strength if isinstance(self.prior, L2) else 0.0
        self._ridge = strength * (np.arange(1 + x) > 0) * self._moves

    @abc.abstractmethod
    def baseline(self, cpd: Linear, child: Moments) -> tuple[Array, Array]:
        """Return a bias (S,) that suits the child, and a case's curvature (S,) there."""

    def extra(self, cpd: Linear) -> Array:
        """Return the last argument (S,) of the `family`."""
        return np.ones(self._states)

    def size(self, cpd: Linear) -> int:
        """Count the free parameters."""
        return self._states * self.contrasts.shape[1] * int(self._moves.sum())

    def log_prior(self, cpd: Linear) -> float:
        """Return the penalty."""
        return -float(((self._coefficients(cpd) * np.sqrt(self._ridge)) ** 2).sum()) / 2

    def update(self, cpd: Linear, statistics: Rows) -> Linear:
        """Find the top. The first time, start from no weights, where nothing is saturated."""
        if (narrow := self._within_span(cpd, statistics)) is not None:
            return narrow
        site = self._site(cpd, statistics, afresh=not self._warm)
        points, unbounded, self.converged = self._problem(cpd, site, statistics).solve()
        self._warm, self.note = True, ""
        if unbounded.any():
            discrete = [parent for parent in self.parents if parent.discrete]
            self.note = (
                f"the data of {describe_row(self.child.name, discrete, int(unbounded.argmax()))} "
                "are separable or nearly so: the likelihood keeps rising as parameters grow, and "
                "they were stopped where the gain vanished; prior=L2(...) bounds the weights"
            )
        return self._at(cpd, site, points)

    def start(self, cpd: Linear, statistics: Rows, rng: "np.random.Generator") -> Linear:
        """Go part of the way to a fit of the guess, and add a little noise."""
        if self._complete:  # the first update finds the one top from anywhere
            return self._zeroed(cpd)
        site = self._site(cpd, statistics, afresh=True)
        points = self._problem(cpd, site, statistics).solve(STARTING_STEPS)[0]
        return self._at(cpd, site, points + rng.normal(0, 0.3 / len(self._moves), points.shape))

    def chart(self, cpd: Linear, statistics: Rows) -> Chart:
        """Move the coefficients in units of their standard errors."""
        site = self._site(cpd, statistics, afresh=False)
        shape = self._states, self.contrasts.shape[1], len(self._moves)
        unit = np.sqrt(site.scale)[:, None, None]

        def at(vector: Array) -> Linear:
            return self._at(cpd, site, vector.reshape(shape) / unit)

        def gradient(vector: Array, statistics: Rows, like: Linear = cpd) -> Array:
            problem = self._problem(like, site, statistics)
            return np.ravel(problem.gradient(vector.reshape(shape) / unit) * unit)

        return Chart(math.prod(shape), at, gradient)

    def _within_span(self, cpd: Linear, statistics: Rows) -> Linear | None:
        """Update in a basis of the cases' x, if they are few: penalised weights lie in its span."""
        width = len(self._moves) - 1
        if not self._ridge.any() or width <= MANY:
            return None
        if not 0 < statistics.total(lambda block: len(block.weights)) < 0.8 * width:
            return None
        block = joined(statistics)
        index, x = split(block.parents, len(block.weights))
        if np.abs(x).max() > MOST_MIXED:
            return None
        basis = np.linalg.qr(x.T)[0]
        parents = *[v for v in self.parents if v.discrete], Variable("span", dim=len(x))
        start = cpd.replace(weights=cpd.weights @ basis)
        inner = start.learner(Setting(self.child, parents, self.free, self.prior))
        found = inner.update(start, OneBlock(block._replace(parents=[*index, x @ basis])))
        self.unseen, self.note, self.converged = inner.unseen, inner.note, inner.converged
        return cast(Linear, found.replace(weights=found.weights @ basis.T))

    def _zeroed(self, cpd: Linear) -> Linear:
        zeros = {name: 0 * getattr(cpd, name) for name in self.free - {"shape"}}
        return cast(Linear, cpd.replace(**zeros))

    def _coefficients(self, cpd: Linear) -> Array:
        both = np.concatenate([cpd.bias[..., None], cpd.weights], -1)
        return both.reshape(self._states, len(self.contrasts), -1)

    def _at(self, cpd: Linear, site: Site, points: Array) -> Linear:
        both = site.origin + self.contrasts @ points @ site.frame.directions
        both = both.reshape(*cpd.bias.shape, -1)
        return cast(Linear, cpd.replace(bias=both[..., 0], weights=both[..., 1:]))

    def _site(self, cpd: Linear, statistics: Rows, afresh: bool) -> Site:
        inputs, child, rows = summarise(statistics, self.child, self.parents)
        seen, (bias, curvature) = inputs.weight > 0, self.baseline(cpd, child)
        self.unseen, origin = ~seen.reshape(self._sizes), self._coefficients(cpd)
        if afresh:
            fresh = bias[:, None, None] * (np.arange(len(self._moves)) == 0)
            origin = np.where(
                (seen[:, None, None] | (self._ridge > 0)) & self._moves, fresh, origin
            )
        weight = np.where(seen, inputs.weight, 1.0)
        scale = np.maximum(weight * curvature, 1e-200)
        unit = Moments(1.0 * seen, inputs.mean, inputs.root / np.sqrt(weight)[:, None, None])
        frame = Frame(
            unit, self._ridge / scale[:, None], "bias" in self.free, "weights" in self.free
        )
        return Site(origin, frame, scale, rows)

    def _problem(self, cpd: Linear, site: Site, statistics: Rows) -> Problem:
        extra, family, contrasts = self.extra(cpd), self.family, self.contrasts
        origin = site.origin
        if family is losses.binomial and len(contrasts) == 2:  # a softmax of two states
            origin, contrasts = np.diff(origin, axis=1), np.diff(contrasts, axis=0)

        def prepare(state: int, x: Array, block: Block) -> Part:
            offset, slopes = origin[state, :, :1], origin[state, :, 1:]
            offset = offset + slopes @ x.T if slopes.any() else offset
            data = block.value.reshape(len(x)), block.weights, extra[state]
            return Part(family, offset, contrasts, site.frame.design(state, x), *data)

        cells = site.rows * (len(self._moves) + 4 * len(contrasts))
        parts = Parts.by_state(statistics, self._sizes, prepare, cells)
        start = self.contrasts.T @ site.origin
        return Problem(parts, site.scale, self._ridge, start, site.frame.directions, site.rows)


class SoftmaxLearner(LinearLearner[Softmax]):
    """Fits a `Softmax`, whose parameters then sum to zero over the states."""

    def __init__(self, cpd: Softmax, setting: Setting) -> None:
        from scipy.linalg import helmert

        super().__init__(cpd, setting)
        self.contrasts = helmert(self.child.size).T
        self.family = losses.binomial if self.child.size == 2 else losses.categorical

    def baseline(self, cpd: Softmax, child: Moments) -> tuple[Array, Array]:
        """Make all states equally likely."""
        return np.zeros(self._states), np.full(self._states, 1 / self.child.size)


class GLMLearner(LinearLearner[GLM]):
    """Fits a `GLM`, and a gamma's shape in turn with the rest."""

    def __init__(self, cpd: GLM, setting: Setting) -> None:
        super().__init__(cpd, setting)
        self.family = getattr(losses, cpd.family)

    def extra(self, cpd: GLM) -> Array:
        """Return the trials or the shape."""
        given = cpd.shape if cpd.trials is None else cpd.trials
        return super().extra(cpd) if given is None else given.ravel()

    def baseline(self, cpd: GLM, child: Moments) -> tuple[Array, Array]:
        """Predict the child's mean."""
        mean, extra = child.mean[:, 0], self.extra(cpd)
        mean = np.where(mean > 0, mean, 0.5)
        if cpd.trials is None:
            return np.log(mean), mean if cpd.shape is None else extra
        misses = np.where(extra > mean, extra - mean, 0.5)
        return np.log(mean / misses), mean * misses / (mean + misses)

    def size(self, cpd: GLM) -> int:
        """Count the free parameters."""
        return super().size(cpd) + self._states * ("shape" in self.free)

    def log_likelihood(self, cpd: GLM, statistics: Rows) -> float:
        """Return the expected log-likelihood, and name any value outside the support."""
        value = super().log_likelihood(cpd, statistics)
        if value == -np.inf and (outside := _outside(cpd, statistics)):
            raise ImpossibleEvidence(
                f"{self.child.name!r} has the value {outside[0]:g}, which no {cpd.family} GLM "
                "like its own can give"
            )
        return value

    def start(self, cpd: GLM, statistics: Rows, rng: "np.random.Generator") -> GLM:
        """Fit the guess, unless it is impossible; if the data are too, the E step says where."""
        if not self._complete and _outside(cpd, statistics):
            return self._zeroed(cpd)
        return super().start(cpd, statistics, rng)

    def update(self, cpd: GLM, statistics: Rows) -> GLM:
        """Find the top. Only a prior makes the best weights depend on the shape."""
        for _ in range(100):
            before, cpd = cpd.shape, super().update(cpd, statistics)
            if before is None or "shape" not in self.free:
                break
            weight, deviance = self._deviance(cpd, statistics)
            shape = np.reshape(list(map(_best_shape, deviance)), before.shape)
            cpd = cpd.replace(shape=np.where(weight.reshape(before.shape) > 0, shape, before))
            if (deviance[weight > 0] <= 0.5 / MOST_SHAPE).any():
                self.note = f"the data have no spread, so the shape is held at {MOST_SHAPE:g}"
            if not self._ridge.any() or np.allclose(np.asarray(cpd.shape), before, 1e-8, 0):
                break
        return cpd

    def chart(self, cpd: GLM, statistics: Rows) -> Chart:
        """Also move the log of the shape."""
        chart: Any = super().chart(cpd, statistics)
        size, at, gradient = chart
        if cpd.shape is None or "shape" not in self.free:
            return Chart(size, at, gradient)
        start, step = cpd.shape, (self._deviance(cpd, statistics)[0] + 1) ** -0.5

        def shaped(vector: Array) -> GLM:
            factor = np.exp(np.clip(step * vector[size:], -30, 30)).reshape(start.shape)
            there: GLM = at(vector[:size])
            return there.replace(shape=start * factor)

        def whole(vector: Array, statistics: Rows) -> Array:
            weight, deviance = self._deviance(there := shaped(vector), statistics)
            shape = self.extra(there)
            slope = step * shape * weight * (_excess(shape) - deviance)
            return np.append(gradient(vector[:size], statistics, there), slope)

        return Chart(size + self._states, shaped, whole)

    def _deviance(self, cpd: GLM, statistics: Rows) -> tuple[Array, Array]:
        """Return each state's weight, and its mean of ``y / mean - 1 - log(y / mean)``."""
        coefficients = self._coefficients(cpd)

        def read(state: int, x: Array, block: Block) -> tuple[float, float]:
            eta = coefficients[state, :, :1] + coefficients[state, :, 1:] @ x.T
            return block.weights.sum(), -losses.gamma(
                eta, block.value[:, 0], block.weights, 1
            ).value

        weight, sums = (
            Parts.by_state(statistics, self._sizes, read, 0).total(lambda _, x: x, (2,)).T
        )
        return weight, sums / np.where(weight > 0, weight, 1.0)


def _outside(cpd: GLM, statistics: Rows) -> list[float]:
    """Return some of the child's values that no parameters can give, if there are any."""
    blank = cpd.replace(weights=0 * cpd.weights, bias=0 * cpd.bias)
    return statistics.total(
        lambda b: list(b.value[blank.log_prob(b.value, b.parents) == -np.inf][:1, 0])
    )


def _excess(shape: Any) -> Any:
    """Return ``log(shape) - digamma(shape)``, which lies between 1/2 and 1 over the shape."""
    from scipy.special import digamma

    return np.where(shape < 1e4, np.log(shape) - digamma(shape), (0.5 + 1 / 12 / shape) / shape)


def _best_shape(deviance: float) -> float:
    from scipy.optimize import brentq

    if deviance <= 0.5 / MOST_SHAPE:
        return MOST_SHAPE
    return brentq(lambda c: _excess(c / deviance) - deviance, 0.4, 1.1, xtol=1e-14) / deviance
