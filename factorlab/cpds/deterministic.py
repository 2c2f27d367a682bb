"""A child that is a function of its parents."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD, States, grid, parameter, require_observed
from factorlab.cpds.gates import Gate, add_noise, check_noise, check_number, noisy_log_prob
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.learner import Learner, Setting
from factorlab.errors import EvidenceError, ModelError, TooLarge

MOST_CALLS = 1 << 20


class Deterministic(CPD):
    """The child is ``function(*parents)``, with optional noise.

    With discrete parents alone, the function is called for each combination of their labels when
    the node is added, and the child's states are by default its sorted results. A continuous
    parent must be observed in exact inference; the child is then continuous unless given `states`.

    Parameters
    ----------
    function : callable, or mapping from a tuple of labels to the result
        It gets a label for each discrete parent, a float for a scalar one, and an array (dim,)
        for a vector. It returns a label, or a continuous child's value.
    noise : float
        For a discrete child, the probability of a wrong state, each as likely as the others.
        For a continuous one, the variance of Gaussian noise on each component.
    dim : int, optional
        Makes the child continuous, of this length.
    """

    def __init__(
        self,
        function: Callable[..., Any] | Mapping[Any, Any],
        noise: float = 0.0,
        dim: int | None = None,
    ) -> None:
        if not callable(function) and not isinstance(function, Mapping):
            raise ModelError(f"Deterministic needs a function or a mapping, not {function!r}")
        self._function = function if callable(function) else dict(function)
        self._noise, self._dim = check_number(noise), dim
        self.is_exact = not self._noise
        self.learnable = ("noise",) * bool(self._noise)
        self._family: tuple[Variable, ...] = ()
        self._table: Array | None = None  # the results, if all parents are discrete

    @property
    def function(self) -> Callable[..., Any] | Mapping[Any, Any]:
        """The function, or a copy of the mapping. A pickle has a mapping if it can."""
        return self._function if callable(self._function) else dict(self._function)

    @property
    def noise(self) -> float:
        """The probability of a wrong state, or the variance of a continuous child."""
        return self._noise

    @property
    def dim(self) -> int | None:  # type: ignore[override]
        """The length of a continuous child, if it is known."""
        return self._family[-1].dim if self._family else self._dim

    @classmethod
    def and_(cls, noise: float = 0.0) -> Gate:
        """Make a `Gate` that is true if all parents are."""
        return Gate("and", noise)

    @classmethod
    def or_(cls, noise: float = 0.0) -> Gate:
        """Make a `Gate` that is true if any parent is."""
        return Gate("or", noise)

    @classmethod
    def xor(cls, noise: float = 0.0) -> Gate:
        """Make a `Gate` that is true if an odd number of parents are."""
        return Gate("xor", noise)

    @classmethod
    def nand(cls, noise: float = 0.0) -> Gate:
        """Make a `Gate` that is true unless all parents are."""
        return Gate("nand", noise)

    @classmethod
    def nor(cls, noise: float = 0.0) -> Gate:
        """Make a `Gate` that is true if no parent is."""
        return Gate("nor", noise)

    @classmethod
    def not_(cls, noise: float = 0.0) -> Gate:
        """Make a `Gate` that is true if its one parent is false."""
        return Gate("not", noise)

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Make the child's variable, from the function's results if need be."""
        if states is not None:
            if self._dim is not None:
                raise ModelError(f"{name!r} cannot have both states and a dim")
            return Variable(name, states)
        if self._dim is not None or not all(parent.discrete for parent in parents):
            return Variable(name, dim=1 if self._dim is None else self._dim)
        results = [self._call(name, labels) for labels in _combinations(name, parents)]
        if all(isinstance(result, bool | np.bool_) for result in results):
            return Variable(name, [False, True])
        try:
            found = list(dict.fromkeys(results))
        except TypeError:
            raise ModelError(f"the function of {name!r} must return labels, or have dim=") from None
        with contextlib.suppress(TypeError):  # labels without an order stay as they came
            found = sorted(found)
        return Variable(name, found)

    def bind(self, child: Variable, parents: Sequence[Variable]) -> "Deterministic":
        """Return a copy that knows the labels, and every result if the parents are discrete."""
        if child.discrete:
            check_noise(child, self._noise)
        elif not 0 <= self._noise < math.inf:
            raise ModelError(f"the noise of {child.name!r} must be a variance, not {self._noise}")
        bound = self.marked(self.unset, self.fixed)
        if bound._family == (*parents, child):
            return bound
        bound._family, bound._table = (*parents, child), None
        if all(parent.discrete for parent in parents):
            results = bound._encode(_combinations(child.name, parents))
            bound._table = results.reshape((*(v.size for v in parents), *results.shape[1:]))
        return bound

    def with_noise(self, noise: float) -> "Deterministic":
        """Return a copy with another `noise`."""
        copy = self.marked(self.unset, self.fixed)
        copy._noise, copy.is_exact = noise, not noise
        return copy

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor] | None:
        """Return one table or Gaussian factor, unless a parent is continuous."""
        if child.discrete or self._table is None:
            return super().factors(child, parents)
        return [GaussianFactor.conditional(parents, child, self._table, self._cov())]

    def factors_given(
        self, child: Variable, parents: Sequence[Variable], observed: Mapping[str, Array]
    ) -> list[Factor]:
        """Return one factor for each case's continuous parents, which must be observed."""
        if child.discrete:
            return super().factors_given(child, parents, observed)
        require_observed(child, parents, observed)
        discrete = [parent for parent in parents if parent.discrete]
        shape = (len(observed[child.name]), *(parent.size for parent in discrete))
        results = self.results(grid(parents, observed, shape), math.prod(shape))
        mean = results.reshape(*shape, child.dim or 0)
        return [GaussianFactor.conditional(discrete, child, mean, self._cov())]

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log probability or density (cases,). An exact value counts 0 or -inf."""
        results, child = self.results(parents, len(value)), self._family[-1]
        if child.discrete:
            return noisy_log_prob(value == results, child.size, self._noise)
        return self._blur().log_prob(value, [results])

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw the child's value for `n` cases."""
        results = self.results(parents, n)
        if child.discrete:
            return add_noise(results, child.size, self._noise, rng)
        return self._blur().sample(child, [results], n, rng)

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the noise."""
        from factorlab.cpds.noise_learner import FunctionLearner

        return FunctionLearner(self, setting)

    def _cov(self) -> Array:
        return self._noise * np.eye(self.dim or 0)

    def _blur(self) -> Gaussian:
        """Return the distribution of a continuous child, given the function's result."""
        return Gaussian(np.zeros(self.dim or 0), self._cov(), np.eye(self.dim or 0))

    def results(self, parents: Sequence[Array], n: int) -> Array:
        """Return the noiseless child for `n` cases: positions (n,) or values (n, dim)."""
        if not self._family:
            raise ModelError("a Deterministic knows no labels yet; take it from a model's cpds")
        if self._table is not None:
            return np.asarray(self._table[None][(np.zeros(n, int), *parents)])
        columns: list[Any] = []
        for v, column in zip(self._family, parents, strict=False):
            if v.discrete:
                columns.append([v.states[i] for i in column.tolist()])
            else:
                columns.append(column[:, 0].tolist() if v.dim == 1 else parameter(column, v.name))
        return self._encode(zip(*columns, strict=True))

    def _encode(self, cases: Iterable[tuple[Any, ...]]) -> Array:
        child, encoded = self._family[-1], list[Any]()
        for arguments in cases:
            result = self._call(child.name, arguments)
            try:
                encoded.append(child.index(result) if child.discrete else child.value(result))
                if not child.discrete and any(map(math.isnan, encoded[-1])):
                    raise EvidenceError(f"{result!r} is no number")
            except EvidenceError as error:
                raise ModelError(
                    f"the function of {child.name!r} at {arguments}: {error}"
                ) from None
        if child.discrete:
            return np.array(encoded, np.int64)
        return np.array(encoded, float).reshape(-1, child.dim or 0)

    def _call(self, name: str, arguments: tuple[Any, ...]) -> Any:
        function = self._function
        try:
            if callable(function):
                return function(*arguments)
            lone = len(arguments) == 1 and arguments not in function
            return function[arguments[0] if lone else arguments]
        except Exception as error:
            raise ModelError(f"the function of {name!r} at {arguments} raised {error!r}") from error

    def __getstate__(self) -> dict[str, Any]:
        if self._table is None:
            return vars(self)
        *parents, child = self._family  # a lambda does not pickle, and its results do
        rows = self._table.reshape(-1, child.dim or 1).tolist()
        results = [child.states[row[0]] if child.discrete else tuple(row) for row in rows]
        mapping = dict(zip(_combinations(child.name, parents), results, strict=True))
        return vars(self) | {"_function": mapping}

    def __repr__(self) -> str:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        return f"Deterministic({name}, noise={self._noise:g})"


def _combinations(name: str, parents: Sequence[Variable]) -> Iterable[tuple[Any, ...]]:
    if math.prod([parent.size for parent in parents]) > MOST_CALLS:
        raise TooLarge(
            f"the {len(parents)} parents of {name!r} have more than {MOST_CALLS:,} combinations of "
            "states. Use a gate such as Deterministic.or_(), or split the function among nodes."
        )
    return itertools.product(*(parent.states for parent in parents))
