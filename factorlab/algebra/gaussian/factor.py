"""Gaussian factors."""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from factorlab.algebra.factor import Factor, as_names, common_batch, from_logs, wrap
from factorlab.algebra.gaussian import EXACT, PRECISION, REACH, TAIL, B, forms
from factorlab.algebra.gaussian.group import Group, Solution
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable, collect, look_up
from factorlab.aliases import STATE, Array
from factorlab.errors import EvidenceError, ImpossibleEvidence, ModelError
from factorlab.planning.limits import Limits


class GaussianFactor(Factor):
    """A weighted Gaussian over continuous variables, for each state of some discrete ones.

    It may be exact in some directions and flat in others, so it also holds conditional
    distributions, likelihoods and deterministic relations. Make one with `from_moments`,
    `from_information` or `conditional`.

    In the shapes below, ``D...`` has an axis for each discrete variable, in order and after any
    batch axes, and ``n`` counts the components of the continuous variables laid end to end.

    Attributes
    ----------
    discrete, continuous : tuple of Variable
    log_weights : (D...) array
    rows : (D..., any, n + 3) array
        As `factorlab.algebra.gaussian` describes them.

    Examples
    --------
    >>> x, y = Variable("X", dim=1), Variable("Y", dim=1)
    >>> prior = GaussianFactor.from_moments([x], [0], [[1]])
    >>> sensor = GaussianFactor.conditional([x], y, mean=[0], cov=[[1]], weights=[[1]])
    >>> (prior * sensor).condition({"Y": 2}).mean
    array([1.])
    """

    __slots__ = ("continuous", "discrete", "has_exact_rows", "log_weights", "rows")

    def __init__(self, variables: Iterable[Variable], log_weights: Array, rows: Array) -> None:
        variables = tuple(variables)
        discrete = tuple([v for v in variables if v.discrete])
        log_weights = np.asarray(log_weights)
        if log_weights.shape != rows.shape[:-2]:
            shape = np.broadcast_shapes(log_weights.shape, rows.shape[:-2])
            log_weights, rows = (
                np.broadcast_to(log_weights, shape),
                np.broadcast_to(rows, shape + rows.shape[-2:]),
            )
        log_weights.flags.writeable = rows.flags.writeable = False
        self._variables, self._values, self._semiring, self._logs = (
            variables,
            log_weights,
            Gaussian,
            None,
        )
        self.discrete, self.continuous = discrete, tuple([v for v in variables if not v.discrete])
        self.log_weights, self.rows = log_weights, rows
        self.has_exact_rows = bool(rows[..., PRECISION].min(initial=0) < 0)

    @classmethod
    def from_moments(
        cls, variables: Sequence[Variable], mean: Any, cov: Any, log_weight: Any = 0.0
    ) -> "GaussianFactor":
        """Make ``exp(log_weight) N(mean, cov)``, from shapes (D..., n), (D..., n, n) and (D...).

        The covariance may be singular. A parameter without the axes D... is shared.
        """
        n = _components(variables)
        mean, cov, weight = _parameters(
            variables, mean=(mean, n), cov=(cov, n, n), log_weight=(log_weight,)
        )
        return cls(
            variables, weight, forms.conditional_rows(mean, cov, np.empty((n, 0)), "the covariance")
        )

    @classmethod
    def from_information(
        cls, variables: Sequence[Variable], precision: Any, shift: Any = None, log_weight: Any = 0.0
    ) -> "GaussianFactor":
        """Make ``exp(log_weight + shift' x - x' precision x / 2)``.

        The shapes are (D..., n, n), (D..., n) and (D...). The precision may be singular, and
        must not be indefinite.
        """
        n = _components(variables)
        shift = np.zeros(n) if shift is None else shift
        precision, shift, weight = _parameters(
            variables, precision=(precision, n, n), shift=(shift, n), log_weight=(log_weight,)
        )
        constant, rows = forms.information_rows(precision, shift)
        return cls(variables, weight + constant, rows)

    @classmethod
    def conditional(
        cls, parents: Sequence[Variable], child: Variable, mean: Any, cov: Any, weights: Any = None
    ) -> "GaussianFactor":
        """Make ``N(child; mean + weights x, cov)``, where x is the continuous parents.

        The shapes are (D..., d), (D..., d, d) and (D..., d, components of x), after at most one
        batch axis.
        """
        variables = [*parents, child]
        d, n = child.dim or 0, _components(variables)
        weights = np.zeros((d, n - d)) if weights is None else weights
        mean, cov, weights = _parameters(
            variables, 1, mean=(mean, d), cov=(cov, d, d), weights=(weights, d, n - d)
        )
        rows = forms.conditional_rows(mean, cov, weights, f"the covariance of {child.name!r}")
        return cls(variables, np.zeros(rows.shape[:-2]), rows)

    @classmethod
    def lift(cls, factor: Factor) -> "GaussianFactor":
        """Hold a table, or a posterior of one component, as a Gaussian factor."""
        if isinstance(factor, GaussianFactor):
            return factor
        if factor.semiring == Gaussian:
            return factor.to(Gaussian)  # type: ignore[return-value]
        logs = factor.to(LogSumExp).values
        return cls(factor.variables, logs, np.empty((*logs.shape, 0, TAIL)))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the leading batch axes."""
        return tuple(self.log_weights.shape[: self.log_weights.ndim - len(self.discrete)])

    @property
    def values(self) -> Array:
        """The integral for each discrete state, of shape (D...)."""
        return from_logs(self.discrete, self.integrate(()).log_weights, SumProduct).values

    @property
    def mean(self) -> Array:
        """The mean for each discrete state, of shape (D..., n)."""
        return self.moments()[1]

    @property
    def cov(self) -> Array:
        """The covariance for each discrete state, of shape (D..., n, n)."""
        return self.moments()[2]

    def moments(self) -> tuple[Array, Array, Array]:
        """Return the log integral, the mean and the covariance for each discrete state.

        Raises
        ------
        ModelError
            If the factor is flat in some direction.
        """
        shape, n = self.log_weights.shape, self.rows.shape[-1] - TAIL
        logs, (_, solution) = self.integrate(()).log_weights, self._solve(self.continuous, False)
        cov = solution.covs[solution.classes]
        return logs, solution.means[0].T.reshape(*shape, n), cov.reshape(*shape, n, n)

    def integrate(self, keep: Sequence[Variable]) -> "GaussianFactor":
        """Integrate out the continuous variables that are not in `keep`."""
        shape, (group, solution) = self.log_weights.shape, self._solve(keep, True)
        degrees, rows = solution.degrees[solution.classes].reshape(shape), group.to_rows(solution)
        logs = _dominant(solution.logs.reshape(shape), degrees, len(self.discrete))
        return GaussianFactor([*self.discrete, *keep], logs, rows.reshape(shape + rows.shape[2:]))

    def _solve(self, keep: Sequence[Variable], rows: bool) -> tuple[Group, Solution]:
        """Run the kernel with each cell as a case."""
        count = self.log_weights.size
        flat = GaussianFactor(self.continuous, self.log_weights, self.rows)
        group = Group([flat.as_cases(self.log_weights.shape)], {}, keep=[v.name for v in keep])
        return group, group.run(np.empty((0, count)), np.empty((0, count), STATE), rows=rows)

    def __mul__(self, other: Factor) -> "GaussianFactor":
        """Multiply by another factor, which may be a table."""
        return product([self, other]) if isinstance(other, Factor) else NotImplemented

    def __rmul__(self, other: Factor) -> "GaussianFactor":
        return product([other, self]) if isinstance(other, Factor) else NotImplemented

    def __truediv__(self, other: Factor) -> "GaussianFactor":
        """Divide by another factor. It is an error if the quotient is indefinite."""
        if not isinstance(other, Factor):
            return NotImplemented
        divisor = self.lift(other)
        variables = list(collect(self._variables + divisor._variables).values())
        (logs, rows), (other_logs, other_rows) = self.align(variables), divisor.align(variables)
        if np.any((other_logs == -np.inf) & (logs > -np.inf)):
            raise ModelError("division of a non-zero cell by zero")
        logs = logs - np.where(other_logs > -np.inf, other_logs, 0.0)
        if not other_rows[..., PRECISION].any():
            return GaussianFactor(variables, logs, rows)
        if divisor.has_exact_rows:
            raise ModelError("a factor with an exact relation has no density to divide by")
        constant, rows = forms.quotient_rows(rows, other_rows)
        return GaussianFactor(variables, logs + constant, rows)

    def __rtruediv__(self, other: Factor) -> "GaussianFactor":
        return self.lift(other) / self if isinstance(other, Factor) else NotImplemented

    def marginalize(self, *names: Any) -> Factor:
        """Integrate and sum out the named variables.

        The result is a `Mixture` if a discrete variable goes and a continuous one stays.
        """
        from factorlab.algebra.gaussian.mixture import sum_out

        gone = look_up(list(dict.fromkeys(as_names(names))), collect(self._variables))
        factor = self.integrate([v for v in self.continuous if v not in gone])
        return sum_out(factor, [v for v in self._variables if v not in gone])

    def normalize(self) -> "GaussianFactor":
        """Divide by the total over all variables, for each batch element."""
        total = self.marginalize(self.names)
        if np.any(total.to(LogSumExp).values == -np.inf):
            raise ImpossibleEvidence(f"the factor over {list(self.names)} has a total of zero")
        return self / total

    def condition(self, evidence: Mapping[str, Any]) -> "GaussianFactor":
        """Fix variables at labels or values, without normalising.

        A variable goes, unless some of its components are NaN.
        """
        fixed = look_up(as_names(evidence), collect(self._variables))
        given = dict(zip(fixed, evidence.values(), strict=True))
        index = [v.index(given[v]) if v in given else slice(None) for v in self.discrete]
        logs, rows = (
            self.log_weights[(..., *index)],
            self.rows[(..., *index, slice(None), slice(None))].copy(),
        )
        values = [v.value(given.get(v)) for v in self.continuous]
        staying = [v for v, x in zip(self.continuous, values, strict=True) if np.isnan(x).any()]
        point = np.concatenate([[], *values])
        stays = np.repeat([v in staying for v in self.continuous], list(map(len, values))).astype(
            bool
        )
        terms = rows[..., :B][..., ~stays] * point[~stays]
        rows[..., B] -= terms.sum(-1)
        rows[..., REACH] = np.maximum(rows[..., REACH], np.abs(terms).max(-1, initial=0))
        seen = point[stays, None]
        pins = np.hstack([np.eye(len(seen)), seen, np.abs(seen), np.full_like(seen, EXACT)])[
            ~np.isnan(seen[:, 0])
        ]
        rows = _stack([rows[..., np.append(stays, [True] * TAIL)], pins])
        return GaussianFactor(
            [v for v in self._variables if v not in given or v in staying], logs, rows
        )

    def transpose(self, *names: Any) -> "GaussianFactor":
        """Put the variables in the given order."""
        variables = look_up(as_names(names), collect(self._variables))
        if len(variables) < len(self._variables):
            raise EvidenceError(f"name each of {list(self.names)} once")
        return GaussianFactor(variables, *self.align(variables))

    def to(self, semiring: Semiring) -> Factor:
        """Convert to a table, which needs a factor without continuous variables."""
        if semiring == Gaussian:
            return self
        if self.continuous:
            raise ModelError(f"a table cannot hold the continuous {self.continuous[0].name!r}")
        logs = self.integrate(()).log_weights if self.rows.shape[-2] else self.log_weights
        return wrap(self.discrete, logs, LogSumExp).to(semiring)

    def to_pandas(self) -> Any:
        """Return `values` as a Series."""
        return wrap(self.discrete, self.values).to_pandas()

    def as_cases(self, batch: tuple[int, ...]) -> "GaussianFactor":
        """Broadcast to the batch shape `batch`, and merge those axes into one."""
        lead, count = len(self.batch_shape), math.prod(batch)
        logs, rows = (
            np.broadcast_to(x, batch + x.shape[lead:]).reshape(count, *x.shape[lead:])
            for x in (self.log_weights, self.rows)
        )
        return GaussianFactor(self._variables, logs, rows)

    def align(self, variables: Sequence[Variable]) -> tuple[Array, Array]:
        """Return the log weights and rows, arranged for `variables`, which include its own."""
        lead, axes = len(self.batch_shape), {v.name: i for i, v in enumerate(self.discrete)}
        order = [*range(lead), *(lead + axes[v.name] for v in variables if v.name in axes)]
        shape = [
            *self.batch_shape,
            *(v.size if v.name in axes else 1 for v in variables if v.discrete),
        ]
        starts, n = {}, 0
        for v in variables:
            starts[v.name], n = n, n + (v.dim or 0)
        columns = [starts[v.name] + d for v in self.continuous for d in range(v.dim or 0)]
        rows = np.zeros((*self.rows.shape[:-1], n + TAIL))
        rows[..., [*columns, *range(n, n + TAIL)]] = self.rows
        rows = rows.transpose([*order, -2, -1]).reshape(*shape, *rows.shape[-2:])
        return self.log_weights.transpose(order).reshape(shape), rows

    def __repr__(self) -> str:
        return f"Factor({', '.join(self.names)}; Gaussian, {self.rows.shape[-2]} rows)"

    def __reduce__(self) -> tuple[Any, ...]:
        return GaussianFactor, (self._variables, self.log_weights, self.rows)


def product(factors: Sequence[Factor]) -> GaussianFactor:
    """Multiply tables and Gaussian factors, by stacking their rows."""
    lifted = [GaussianFactor.lift(factor) for factor in factors]
    variables = list(collect(v for factor in lifted for v in factor.variables).values())
    cells = math.prod([*common_batch(lifted), *(v.size for v in variables if v.discrete)])
    height, width = sum(f.rows.shape[-2] for f in lifted), sum(v.dim or 0 for v in variables)
    Limits().require(8 * cells * (1 + height * (width + TAIL)), "this product", "Use contract.")
    logs, rows = zip(*(factor.align(variables) for factor in lifted), strict=True)
    return GaussianFactor(variables, np.asarray(sum(logs)), _stack(rows))


def _dominant(logs: Array, degrees: Array, axes: int) -> Array:
    """Give no weight to a density beside a point mass, among the cells of the last `axes`."""
    degrees = np.where(logs > -np.inf, degrees, -1)
    tops = degrees.max(tuple(range(logs.ndim - axes, logs.ndim)), keepdims=True)
    return np.where(degrees == tops, logs, -np.inf)


def _stack(blocks: Sequence[Array]) -> Array:
    return forms.join(*(block.mT for block in blocks)).mT.copy()


def _components(variables: Sequence[Variable]) -> int:
    if not all(isinstance(v, Variable) for v in variables) or len(collect(variables)) < len(
        variables
    ):
        raise ModelError(f"a factor needs distinct Variables, not {list(variables)}")
    if all(v.discrete for v in variables):
        raise ModelError("a Gaussian factor needs a continuous variable, made with dim=")
    return sum(v.dim or 0 for v in variables)


def _parameters(
    variables: Sequence[Variable], batch_axes: int = 0, **given: tuple[Any, ...]
) -> list[Array]:
    """Check each ``(values, *own shape)``, and give it the discrete axes."""
    sizes, arrays = tuple([v.size for v in variables if v.discrete]), []
    for name, (values, *own) in given.items():
        try:
            array = np.array(values, float)
        except (TypeError, ValueError):
            raise ModelError(f"{name} must be a rectangular array of numbers") from None
        shape = (*sizes, *own)
        if array.shape == tuple(own) or (array.ndim == 0 and math.prod(own) == 1):
            array = np.broadcast_to(array, shape) if array.shape != shape else array
        elif shape not in (array.shape, array.shape[batch_axes:]):
            raise ModelError(f"{name} needs the shape {shape}, not {array.shape}")
        if not (np.isfinite(array) if own else array < np.inf).all():
            raise ModelError(f"{name} must be finite")
        arrays.append(array)
    return arrays


def _no_sum(*_: Any) -> NoReturn:
    raise ModelError("the sum of two Gaussians is a mixture; sum out a discrete variable instead")


def _no_table(_: Array) -> NoReturn:
    raise ValueError("use GaussianFactor.from_moments, from_information or conditional")


Gaussian = Semiring(
    "Gaussian",
    _no_sum,
    operator.mul,
    zero=-math.inf,
    one=0.0,
    coerce=_no_table,
    lift=GaussianFactor.lift,
)
