"""Learning an `MLP`: L-BFGS on gradients by backpropagation."""

import functools
import math
from typing import Any

import numpy as np

from factorlab.algebra.gaussian.scatter import Moments
from factorlab.aliases import Array
from factorlab.cpds import losses
from factorlab.cpds.base import parent_shape
from factorlab.cpds.design import Parts, each_state, moments_of, no_moments, put, summarise
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.learner import Block, Chart, Learner, Reads, Rows, Setting
from factorlab.cpds.mlp import ACTIVATIONS, MLP
from factorlab.cpds.optimise import Frame, climb
from factorlab.cpds.penalty import L2
from factorlab.cpds.regression import random_layer

STEPS, STEPS_IN_EM = 250, 25  # of L-BFGS in one update, which is the most that an interrupt loses
TOLERANCE = 1e-5
STEADY = 0.01  # a fit has not converged while a variance moves by a greater share
FLOOR = 1e-12  # of the variance of the child: a network can pass through every case
ODD_UNITS = 5.0  # data this far from mean 0 and deviation 1 may not suit the given weights


class Network:
    """Coordinates about an `MLP`, in which the inputs are white and the outputs standard.

    A layer is an array (S, outputs, 1 + inputs) that starts with the bias, and a vector has a move
    for each of those cells.
    """

    def __init__(self, cpd: MLP, learner: "MLPLearner", statistics: Rows) -> None:
        self._cpd, self._ridge, self._sizes = cpd, learner.ridge, learner.sizes
        inputs, child, self._rows = summarise(statistics, learner.child, learner.parents)
        self.seen, self.weight = inputs.weight > 0, float(inputs.weight.sum())
        weight = np.where(self.seen, inputs.weight, 1.0)[:, None]
        unit = Moments(1.0 * self.seen, inputs.mean, inputs.root / np.sqrt(weight[..., None]))
        free = "biases" in learner.free, "weights" in learner.free
        ridge = self._ridge / weight * (np.arange(1 + inputs.mean.shape[1]) > 0)
        self._frame, self._origin = Frame(unit, ridge, *free), _layers(cpd)
        self._bounds = np.cumsum([layer.size for layer in self._origin])
        self.size = int(self._bounds[-1])
        #: Each state's mean and deviation of x, and of a continuous child.
        self.units = [(m.mean, np.sqrt((m.root**2).sum(1) / weight)) for m in (inputs, child)]
        for mean, deviation in self.units:
            deviation[deviation <= 1e-14 * np.abs(mean)] = 1.0
        self._steps = [
            np.ones(layer.shape)
            * (np.where(np.arange(layer.shape[2]) > 0, *free[::-1]) if i else 1)
            / np.sqrt(weight[..., None])
            for i, layer in enumerate(self._origin)
        ]
        if cpd.cov is not None:
            self._steps[-1] *= self.units[1][1][..., None]

    def layers(self, vector: Array) -> list[Array]:
        """Return the layers at a vector."""
        first, *moves = self._moves(vector)
        return list(map(np.add, self._origin, [first @ self._frame.directions, *moves]))

    def cpd(self, vector: Array) -> MLP:
        """Return the CPD at a vector."""
        return _with_layers(self._cpd, self.layers(vector))

    def parts(self, statistics: Rows) -> Parts[tuple[Array, Array, Block]]:
        """Prepare rows for `evaluate`."""

        def prepare(state: int, x: Array, block: Block) -> tuple[Array, Array, Block]:
            first = self._origin[0][state]
            return first[:, :1] + first[:, 1:] @ x.T, self._frame.design(state, x), block

        return Parts.by_state(
            statistics, self._sizes, prepare, self._rows * sum(self._origin[0].shape[1:])
        )

    def evaluate(
        self, parts: Parts[tuple[Array, Array, Block]], cov: Array | None, vector: Array
    ) -> tuple[float, Array]:
        """Return the objective less a constant, and its gradient."""
        (activate, slope), layers = ACTIVATIONS[self._cpd.activation], self.layers(vector)
        first = self._moves(vector)[0]
        precisions = None if cov is None else np.linalg.inv(cov.reshape(-1, *cov.shape[-2:]))

        def backpropagate(state: int, part: tuple[Array, Array, Block]) -> Array:
            (offset, design, block), hidden = part, []
            eta = offset + first[state] @ design
            for layer in layers[1:]:
                hidden.append(activate(eta))
                eta = layer[state, :, :1] + layer[state, :, 1:] @ hidden[-1]
            if precisions is None:
                value, back, *_ = losses.categorical(eta, block.value, block.weights)
            else:
                residuals = block.value.T - eta
                back = precisions[state] @ residuals * block.weights
                value = -np.vdot(back, residuals) / 2
            gradients = []
            for layer, below in zip(layers[:0:-1], hidden[::-1], strict=True):
                gradients.append(np.column_stack([back.sum(1), back @ below.T]))
                back = layer[state, :, 1:].T @ back * slope(below)
            return np.concatenate([[value], back @ design.T, *gradients[::-1]], None)

        states = len(self.seen)
        sums = parts.total(backpropagate, (1 + self.size // states,))
        value, gradients = (
            float(sums[:, 0].sum()),
            np.split(sums[:, 1:], self._bounds[:-1] // states, 1),
        )
        for i, (layer, step) in enumerate(zip(layers, self._steps, strict=True)):
            weights = layer * (np.arange(layer.shape[2]) > 0) * math.sqrt(self._ridge)
            value -= float(np.vdot(weights, weights)) / 2
            pull = math.sqrt(self._ridge) * (weights if i else weights @ self._frame.directions.mT)
            gradients[i] = step * (gradients[i].reshape(layer.shape) - pull)
        # With the constant, a fit that nears perfection gains little beside its value, and stops.
        return value - 1e-3 * self.weight, np.concatenate(gradients, None)

    def _moves(self, vector: Array) -> list[Array]:
        pairs = zip(self._steps, np.split(vector, self._bounds[:-1]), strict=True)
        return [step * part.reshape(step.shape) for step, part in pairs]


class MLPLearner(Learner[MLP]):
    """Fits an `MLP`, and the covariance of a continuous child in turn with the rest."""

    reads = Reads.ROWS
    priors = (L2,)

    def __init__(self, cpd: MLP, setting: Setting) -> None:
        super().__init__(cpd, setting)
        self.sizes, self._suited = parent_shape(self.parents)[0], False
        self.ridge = (
            self.prior.strength * ("weights" in self.free) if isinstance(self.prior, L2) else 0.0
        )
        self._floor: Array | None = None
        self._noise, self._complete = None, setting.complete
        if cpd.cov is not None:
            discrete = tuple([parent for parent in self.parents if parent.discrete])
            self._noise = _noise(cpd).learner(Setting(self.child, discrete, frozenset(["cov"])))

    def size(self, cpd: MLP) -> int:
        """Count the free parameters."""
        count = sum(layer.size for name in self.free - {"cov"} for layer in getattr(cpd, name))
        return count + (self._noise.size(_noise(cpd)) if self._noise and "cov" in self.free else 0)

    def log_likelihood(self, cpd: MLP, statistics: Rows) -> float:
        """Return the expected log-likelihood, also of a hidden child."""
        if self._noise is None:
            return super().log_likelihood(cpd, statistics)
        return self._noise.log_likelihood(_noise(cpd), self._residuals(cpd, statistics))

    def log_prior(self, cpd: MLP) -> float:
        """Return the penalty."""
        return (
            -self.ridge / 2 * float(sum(np.vdot(w, w) for w in cpd.weights)) if self.ridge else 0.0
        )

    def start(self, cpd: MLP, statistics: Rows, rng: "np.random.Generator") -> MLP:
        """Draw a network in the units of the data."""
        weights, biases = zip(
            *(random_layer(w.shape[:-1], w.shape[-1], rng) for w in cpd.weights), strict=True
        )
        drawn = {"weights": weights, "biases": biases}
        cpd, self._suited = cpd.replace(**{k: drawn[k] for k in self.free - {"cov"}}), True
        return self._fit_cov(self._in_units(cpd, Network(cpd, self, statistics)), statistics)

    def update(self, cpd: MLP, statistics: Rows) -> MLP:
        """Climb. If the data have odd units, the first time also from weights scaled to them."""
        network, starts = Network(cpd, self, statistics), [cpd]
        self.unseen, self.slack = ~network.seen.reshape(self.sizes), 0.0
        if not self._suited and any(
            (np.abs(mean) + deviation > ODD_UNITS).any() or (deviation < 1 / ODD_UNITS).any()
            for mean, deviation in network.units
        ):
            starts.append(self._in_units(cpd, network))
        self._suited = True
        found = [self._climb(start, statistics) for start in starts]
        if len(found) > 1:
            found.sort(
                key=lambda pair: -self.log_likelihood(pair[0], statistics) - self.log_prior(pair[0])
            )
        cpd, self.converged = found[0]
        return cpd

    def chart(self, cpd: MLP, statistics: Rows) -> Chart:
        """Move the layers, and the covariance."""
        network = Network(cpd, self, statistics)
        noise: Any = None
        if self._noise and "cov" in self.free:
            noise = self._noise.chart(_noise(cpd), self._residuals(cpd, statistics))

        def at(vector: Array) -> MLP:
            there = network.cpd(vector[: network.size])
            return there.replace(cov=noise.cpd(vector[network.size :]).cov) if noise else there

        def gradient(vector: Array, statistics: Rows) -> Array:
            there, (own, rest) = at(vector), np.split(vector, [network.size])
            found = network.evaluate(network.parts(statistics), there.cov, own)[1]
            return np.append(
                found, noise.gradient(rest, self._residuals(there, statistics)) if noise else []
            )

        return Chart(network.size + (noise.size if noise else 0), at, gradient)

    def _climb(self, cpd: MLP, statistics: Rows) -> tuple[MLP, bool]:
        cpd = self._fit_cov(cpd, statistics)
        network, steps = Network(cpd, self, statistics), STEPS if self._complete else STEPS_IN_EM
        objective = functools.partial(network.evaluate, network.parts(statistics), cpd.cov)
        best, converged = climb(objective, np.zeros(network.size), steps, TOLERANCE)
        new = self._fit_cov(network.cpd(best), statistics)
        if cpd.cov is not None and new.cov is not None:
            before, after = (np.diagonal(cov, 0, -2, -1) for cov in (cpd.cov, new.cov))
            converged &= np.allclose(after, before, STEADY, 0)
        return new, converged or not self._complete

    def _fit_cov(self, cpd: MLP, statistics: Rows) -> MLP:
        if self._noise is None or "cov" not in self.free:
            return cpd
        if self._floor is None:
            child = Moments.pooled(summarise(statistics, self.child, self.parents)[1])
            variances = (child.root**2).sum(0) / (child.weight or 1.0) + 1e-14 * child.mean**2
            self._floor = FLOOR * np.where(variances > 0, variances, 1.0)
        found = self._noise.update(_noise(cpd), self._residuals(cpd, statistics)).cov
        units = np.sqrt(np.outer(self._floor, self._floor))
        values, axes = np.linalg.eigh(found / units)
        held = units * (axes * np.maximum(values, 1.0)[..., None, :] @ axes.mT)
        low = values[..., 0] < 1
        self.floors = self._noise.floors | {
            tuple(at): self._floor for at in np.argwhere(low).tolist()
        }
        self.slack += math.inf if self.floors else self._noise.slack
        return cpd.replace(cov=np.where(low[..., None, None], (held + held.mT) / 2, found))

    def _residuals(self, cpd: MLP, statistics: Rows) -> Moments:
        def read(block: Block) -> Moments:
            moments = no_moments(math.prod(self.sizes), self.child.dim or 0)
            residuals = block.value - cpd.predict(block.parents, len(block.value))[0]
            for state, _, part in each_state(block._replace(value=residuals), self.sizes):
                put(moments, state, moments_of(part.value, part))
            return moments

        return statistics.total(read).reshape(*self.sizes)

    def _in_units(self, cpd: MLP, network: Network) -> MLP:
        """Return what does on the data as they are what `cpd` does on standardised data."""
        if not {"weights", "biases"} <= self.free:
            return cpd
        layers, (x, y) = _layers(cpd), network.units
        layers[0][..., 1:] /= x[1][:, None]
        layers[0][..., :1] -= layers[0][..., 1:] @ x[0][..., None]
        if cpd.cov is not None:
            layers[-1] *= y[1][..., None]
            layers[-1][..., 0] += y[0]
        return _with_layers(cpd, layers)


def _layers(cpd: MLP) -> list[Array]:
    pairs = zip(cpd.biases, cpd.weights, strict=True)
    joined = [np.concatenate([bias[..., None], weights], -1) for bias, weights in pairs]
    return [layer.reshape(-1, *layer.shape[-2:]) for layer in joined]


def _with_layers(cpd: MLP, layers: list[Array]) -> MLP:
    shaped = [new.reshape(*old.shape, -1) for new, old in zip(layers, cpd.biases, strict=True)]
    return cpd.replace(biases=[x[..., 0] for x in shaped], weights=[x[..., 1:] for x in shaped])


def _noise(cpd: MLP) -> Gaussian:
    """Return the distribution of the residuals."""
    assert cpd.cov is not None
    return Gaussian(np.zeros(cpd.cov.shape[:-1]), cpd.cov)
