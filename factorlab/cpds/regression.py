"""What CPDs share that compute a prediction from their parents, and scatter the child about it."""

import abc
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from factorlab.algebra.factor import Factor, from_logs, wrap
from factorlab.algebra.gaussian import forms
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import States, draw_rows, grid, require_observed
from factorlab.cpds.frozen import Frozen
from factorlab.cpds.gaussian import Gaussian
from factorlab.errors import ModelError, RangeError
from factorlab.planning.limits import Limits

Index = tuple[Array, ...]
LARGEST = 1e300  # of a linear predictor, so that sums and differences of them are finite
SMALL_MATRIX = 32  # cells; up to here a copy for each case beats a product for each state


class Regression(Frozen):
    """A softmax of predicted scores if `cov` is None, or else a Gaussian about a predicted mean."""

    #: The covariances (..., d, d) that `predict` picks from.
    cov: Array | None = None

    @abc.abstractmethod
    def predict(self, parents: Sequence[Array], n: int) -> tuple[Array, Index]:
        """Return each case's scores (n, states) or mean (n, d), and its index into `cov`."""

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor] | None:
        """Return one factor if all parents are discrete."""
        if not all(parent.discrete for parent in parents):
            return None
        table, cov = self._grid(child, parents, {}, ())
        if child.discrete:
            return [from_logs((*parents, child), log_softmax(table), SumProduct)]
        return [GaussianFactor.conditional(parents, child, table, cov)]

    def factors_given(
        self, child: Variable, parents: Sequence[Variable], observed: Mapping[str, Array]
    ) -> list[Factor]:
        """Return one factor for each case. A continuous child stays in it, and may be hidden."""
        require_observed(child, parents, observed)
        table, cov = self._grid(child, parents, observed, (len(next(iter(observed.values()))),))
        discrete = [parent for parent in parents if parent.discrete]
        if child.discrete:
            return [wrap((*discrete, child), log_softmax(table), LogSumExp)]
        return [GaussianFactor.conditional(discrete, child, table, cov)]

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log probabilities or densities."""
        outputs, index = self.predict(parents, len(value))
        if self.cov is None:
            return np.asarray(log_softmax(outputs)[np.arange(len(value)), value])
        with np.errstate(over="ignore"):
            return self._noise.log_prob(value, [*index, outputs])

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw state positions (n,), or values (n, d)."""
        outputs, index = self.predict(parents, n)
        if self.cov is None:
            return draw_rows(np.exp(outputs - outputs.max(1, keepdims=True)), np.arange(n), rng)
        return self._noise.sample(child, [*index, outputs], n, rng)

    @cached_property
    def _noise(self) -> Gaussian:
        """The child, as a Gaussian whose continuous parent is the predicted mean."""
        assert self.cov is not None
        shape = self.cov.shape
        return Gaussian(np.zeros(shape[:-1]), self.cov, np.broadcast_to(np.eye(shape[-1]), shape))

    def _child(self, name: str, outputs: int, states: States) -> Variable:
        """Make the child's variable, for predictions of length `outputs`."""
        if self.cov is not None:
            if states is not None:
                raise ModelError(f"{name!r} has a covariance, so it is continuous: give no states")
            forms.decorrelate(self.cov, f"the covariance of {name!r}")
            return Variable(name, dim=outputs)
        child = Variable(name, outputs if states is None else states)
        if child.size != outputs:
            raise ModelError(f"{name!r} has {child.size} states, and parameters for {outputs}")
        return child

    def _grid(
        self,
        child: Variable,
        parents: Sequence[Variable],
        observed: Mapping[str, Array],
        batch: tuple[int, ...],
    ) -> tuple[Array, Array | None]:
        """Return predictions (batch..., P..., outputs), and their covariances."""
        shape = (*batch, *(parent.size for parent in parents if parent.discrete))
        n, width = math.prod(shape), sum(parent.dim or 1 for parent in parents)
        width += 4 * (child.size or ((child.dim or 0) + 2) ** 2)
        Limits().require(8 * width * n, f"the table of {child.name!r}")
        outputs, index = self.predict(grid(parents, observed, shape), n)
        cov, d = self.cov, outputs.shape[1]
        if cov is not None and index:
            cov = cov[index].reshape(*shape, d, d)
        return outputs.reshape(*shape, d), cov


def affine(weights: Array, bias: Array, index: Index, x: Array) -> Array:
    """Return ``weights x + bias`` (n, out), from (P..., out, X), (P..., out) and x (n, X).

    Raises
    ------
    RangeError
        If float64 cannot hold it.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        if not index:
            sums = x @ weights.T
        elif math.prod(weights.shape[-2:]) <= SMALL_MATRIX:
            sums = np.einsum("nij,nj->ni", weights[index], x)
        else:
            sums = np.empty((len(x), bias.shape[-1]))
            for at, rows in by_states(index, bias.shape[:-1]):
                sums[rows] = x[rows] @ weights[at].T
        sums += bias[index]
    if not np.abs(sums).max(initial=0) <= LARGEST:
        raise RangeError("the weights times the parents' values are beyond float64; change units")
    return np.asarray(sums)


def by_states(index: Index, sizes: Sequence[int]) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Yield each combination of states that occurs in `index`, and the cases that have it."""
    cells = np.ravel_multi_index(index, sizes)
    order = np.argsort(cells, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(cells[order], prepend=-1)))[1:]:
        yield tuple([int(states[rows[0]]) for states in index]), rows


def log_softmax(scores: Array) -> Array:
    """Normalise over the last axis, in logs that keep their digits near zero."""
    logs = scores.T.copy()  # sums along a short last axis are slow
    logs -= logs.max(0)
    tops = logs == 0
    logs -= np.log1p((np.exp(logs) - tops).sum(0) + (tops.sum(0) - 1))
    return logs.T


def require_shape(name: str, what: str, array: Array, axes: str, shape: tuple[int, ...]) -> None:
    """Refuse a parameter of the node `name` that has another shape, or is not finite."""
    if array.shape != shape:
        raise ModelError(
            f"{what} of {name!r} must have the shape ({axes}), which is {shape} with these "
            f"parents, not {array.shape}"
        )
    if not np.isfinite(array).all():
        raise ModelError(f"{what} of {name!r} must be finite")


def random_layer(
    shape: Sequence[int], inputs: int, rng: "np.random.Generator"
) -> tuple[Array, Array]:
    """Draw weights (shape..., inputs) and a bias (shape...) that keep unit inputs near one."""
    return rng.normal(size=(*shape, inputs)) / math.sqrt(max(inputs, 1)), rng.normal(size=shape)
