"""Mixtures of Gaussians: what is left when a discrete variable is summed out of Gaussians."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, from_logs, stored, wrap
from factorlab.algebra.gaussian import forms
from factorlab.algebra.gaussian.factor import Gaussian, GaussianFactor, product
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import LogSumExp, SumProduct, log
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError

Place = tuple[Any, Any, tuple[int, ...]]  # indexes of a mean and a covariance, and its shape


class Mixture(Factor):
    """The exact moments of a sum of Gaussians, for each state of its discrete variables.

    Posteriors over continuous variables are of this type. It is never taken for one Gaussian
    unless it is one: see `components` and `collapse`. The shapes are those of `GaussianFactor`.
    For a discrete state of weight zero, the moments are those over all states.

    Attributes
    ----------
    values : (D...) array
        The weight of each discrete state.
    mean : (D..., n) array
    cov : (D..., n, n) array
    """

    __slots__ = ("_components", "_moments", "_place")

    _place: Place | None  # where its moments lie among those of a whole group

    def __init__(
        self,
        variables: tuple[Variable, ...],
        weights: Factor,
        mean: Array,
        cov: Array,
        components: Callable[[tuple[Variable, ...]], GaussianFactor],
    ) -> None:
        self._variables, self._semiring = variables, Gaussian
        self._values, self._logs = weights._values, weights._logs
        mean.flags.writeable = cov.flags.writeable = False
        self._moments, self._place, self._components = (mean, cov), None, components

    @property
    def mean(self) -> Array:
        """The mean, of shape (D..., n)."""
        return self._moments[0] if self._place is None else self._moments[0][self._place[0]]

    @property
    def cov(self) -> Array:
        """The covariance, of shape (D..., n, n)."""
        if self._place is None:
            return self._moments[1]
        _, cells, shape = self._place
        return self._moments[1][cells].reshape(shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the leading batch axes."""
        return self._weights().batch_shape

    def components(self) -> GaussianFactor:
        """Return the same factor with the discrete variables that it mixes over as first axes.

        The result's `values`, `mean` and `cov` are those of each component.
        """
        return self._components(self._variables)

    def collapse(self) -> GaussianFactor:
        """Return one Gaussian for each discrete state, with the same weight and moments."""
        return from_moments(
            self._variables, self._weights().to(LogSumExp).values, self.mean, self.cov
        )

    def to(self, semiring: Semiring) -> Factor:
        """Return it as a `GaussianFactor`, if it has only one component."""
        components = self.components()
        extra = [v for v in components.discrete if v not in self._variables]
        if mixed := [v.name for v in extra if v.size > 1]:
            raise ModelError(
                f"this is a mixture over {mixed}; use .components(), or .collapse() to "
                "approximate it by one Gaussian"
            )
        return components.condition({v.name: v.states[0] for v in extra}).to(semiring)

    def marginalize(self, *names: Any) -> Factor:
        """Integrate and sum out the named variables."""
        return self._on_components(lambda factor, extra: factor.marginalize(*names, extra))

    def normalize(self) -> Factor:
        """Divide by the total over all variables."""
        return self._on_components(lambda factor, extra: factor.normalize().marginalize(extra))

    def condition(self, evidence: Any) -> Factor:
        """Fix variables at labels or values, without normalising."""
        return self._on_components(
            lambda factor, extra: factor.condition(evidence).marginalize(extra)
        )

    def transpose(self, *names: Any) -> Factor:
        """Put the variables in the given order."""
        return self._on_components(
            lambda factor, extra: factor.transpose(extra, *names).marginalize(extra)
        )

    def to_pandas(self) -> Any:
        """Return a DataFrame of each component's mean and standard deviation, by state."""
        import pandas as pd

        names = [column for v in self._variables if not v.discrete for column in v.columns]
        deviations = np.sqrt(np.diagonal(self.cov, axis1=-2, axis2=-1))
        values = np.stack([self.mean, deviations], -1).reshape(-1, 2 * len(names))
        columns = pd.MultiIndex.from_product([names, ["mean", "sd"]])
        return pd.DataFrame(values, self._weights().to_pandas().index, columns)

    def __mul__(self, other: Factor) -> Factor:
        return product([self, other]) if isinstance(other, Factor) else NotImplemented

    def __rmul__(self, other: Factor) -> Factor:
        return product([other, self]) if isinstance(other, Factor) else NotImplemented

    def __truediv__(self, other: Factor) -> Factor:
        return self.to(Gaussian) / other

    def __repr__(self) -> str:
        parts = {"values": self._values, "mean": self.mean, "cov": self.cov}
        lines = [
            f"  {name} {np.array2string(x, threshold=36, prefix=f'  {name} ')}"
            for name, x in parts.items()
            if x.ndim
        ]
        return "\n".join([f"Mixture({', '.join(self.names)})", *lines])

    def __reduce__(self) -> tuple[Any, ...]:
        return Mixture, (self._variables, self._weights(), self.mean, self.cov, self._components)

    def _weights(self) -> Factor:
        return wrap(
            tuple(v for v in self._variables if v.discrete), self._values, SumProduct, self._logs
        )

    def _on_components(self, operation: Callable[[GaussianFactor, list[str]], Factor]) -> Factor:
        factor = self.components()
        return operation(factor, [name for name in factor.names if name not in self.names])


@collector_paused
def cut_moments(
    means: Array,
    covs: Array,
    parts: Iterable[tuple[str, tuple[Variable], Place]],
    weight: Array,
    components: Callable[[tuple[Variable, ...]], GaussianFactor],
) -> dict[str, Factor]:
    """Make the named mixtures of one variable each, which share the arrays of their moments."""
    means.flags.writeable = covs.flags.writeable = weight.flags.writeable = False
    found: dict[str, Factor] = {}
    new, moments = Mixture.__new__, (means, covs)
    for name, variables, place in parts:
        found[name] = m = new(Mixture)
        m._variables, m._semiring, m._values = variables, Gaussian, weight
        m._logs, m._moments, m._place, m._components = None, moments, place, components
    return found


def from_moments(
    variables: Sequence[Variable], logs: Array, mean: Array, cov: Array
) -> GaussianFactor:
    """Make a factor of moments that were computed here, and may have batch axes."""
    weights = np.empty((mean.shape[-1], 0))
    return GaussianFactor(
        variables, logs, forms.conditional_rows(mean, cov, weights, "a covariance")
    )


def mix(weights: Array, mean: Array, cov: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """Return the moments over `axes` of components with weights (...), (..., n) and (..., n, n).

    Deviations are taken about the result's mean, so a mean of 1e9 costs no digits.
    """
    total = weights.sum(axes, keepdims=True)
    shares = (weights / np.where(total > 0, total, 1.0))[..., None]
    mean, cov = np.where(shares > 0, mean, 0.0), np.where(shares[..., None] > 0, cov, 0.0)
    centre = (shares * mean).sum(axes, keepdims=True)
    centre = centre + (shares * (mean - centre)).sum(axes, keepdims=True)
    deviations = mean - centre
    spread = cov + deviations[..., None] * deviations[..., None, :]
    return centre.squeeze(axes), (shares[..., None] * spread).sum(axes)


def summarise(
    variables: tuple[Variable, ...],
    weights: Factor,
    mean: Array,
    cov: Array,
    components: Callable[[tuple[Variable, ...]], GaussianFactor],
) -> Mixture:
    """Mix over the first axes of `weights`, which are those that `variables` lacks."""
    extra = [v for v in weights.variables if v not in variables]
    totals, lead = weights.marginalize(extra), len(weights.batch_shape)
    array, in_logs = stored(weights)
    logs = array if in_logs else log(array)

    def over(count: int) -> tuple[Array, Array]:
        axes = tuple(range(lead, lead + count))
        tops = logs.max(axes, keepdims=True)
        return mix(np.exp(logs - np.where(tops > -np.inf, tops, 0.0)), mean, cov, axes)

    centre, spread = over(len(extra))
    if (empty := (logs == -np.inf).all(tuple(range(lead, lead + len(extra))))).any():
        ones = (1,) * len(totals.variables)
        overall = [
            x.reshape(*x.shape[:lead], *ones, *x.shape[lead:]) for x in over(len(weights.variables))
        ]
        centre = np.where(empty[..., None], overall[0], centre)
        spread = np.where(empty[..., None, None], overall[1], spread)
    return Mixture(variables, totals, centre, spread, components)


def sum_out(factor: GaussianFactor, keep: Sequence[Variable]) -> Factor:
    """Sum out the discrete variables that are not in `keep`, which has all continuous ones."""
    extra = [v for v in factor.discrete if v not in keep]
    factor = factor.transpose(extra, keep)
    if all(v.size == 1 for v in extra):
        return factor.condition({v.name: v.states[0] for v in extra})
    if not factor.continuous:
        return GaussianFactor.lift(factor.to(LogSumExp).marginalize(extra))
    logs, mean, cov = factor.moments()
    return summarise(
        tuple(keep),
        from_logs(factor.discrete, logs, SumProduct),
        mean,
        cov,
        functools.partial(_given, factor),
    )


def _given(factor: GaussianFactor, _: tuple[Variable, ...]) -> GaussianFactor:
    return factor
