"""What every CPD provides.

CPDs work on arrays of cases. A discrete value is a state's position, in an int array (cases,),
and a continuous one is a float array (cases, dim).
"""

import abc
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex

import numpy as np

from factorlab.algebra.factor import Factor, from_logs, wrap
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Label
from factorlab.errors import ModelError, listing
from factorlab.planning.limits import Limits
from factorlab.shown import Shown

if TYPE_CHECKING:
    from factorlab.cpds.learner import Learner, Setting

States = int | Iterable[Label] | None
ROW_TOLERANCE = 1.000001e-6


class CPD(Shown, abc.ABC):
    """The immutable distribution of a child given its parents. It knows no names itself.

    A subclass needs only `log_prob`. Its child is discrete if `BayesNet.add` is given `states`,
    and otherwise continuous, of length `dim`. A continuous one also needs `sample` to be drawn
    from, and `factors` to have hidden continuous variables in exact inference.
    """

    #: The length of a continuous child.
    dim: int | None = 1
    #: Whether the child is an input, which must be observed and has no distribution.
    is_input = False
    #: Whether the parents determine a continuous child, which then counts as observed with them.
    is_exact = False
    #: The names of the parameters that `learner` fits.
    learnable: tuple[str, ...] = ()
    #: Those that only stand in until `fit` draws them from data, and those that it leaves alone.
    unset: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()

    @abc.abstractmethod
    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log probability or density (cases,) of `value`, given each parent's value."""

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the parameters against the parents, and make the child's variable.

        Raises
        ------
        ModelError
            If they do not fit.
        """
        return Variable(name, dim=self.dim) if states is None else Variable(name, states)

    def bind(self, child: Variable, parents: Sequence[Variable]) -> "CPD":
        """Return the CPD that a model keeps for this family: itself, unless it reads labels."""
        family = (*parents, child)  # only to label its picture; empty once it serves two families
        if vars(self).setdefault("_family", family) != family:
            vars(self)["_family"] = ()
        return self

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor] | None:
        """Return factors whose product is the distribution, or None if they depend on evidence.

        They may hold `auxiliary` variables, which are summed out and which no result shows.
        """
        if not all(variable.discrete for variable in (*parents, child)):
            return None
        logs = self._tabulate(child, parents, {}, 1)[0]
        return [from_logs((*parents, child), logs, SumProduct)]

    def factors_given(
        self, child: Variable, parents: Sequence[Variable], observed: Mapping[str, Array]
    ) -> list[Factor]:
        """Return factors with one batch axis of cases, where `factors` returns None.

        The scopes must not depend on the numbers in `observed`.

        Parameters
        ----------
        child, parents
        observed : mapping of name to (cases, dim) array
            The family's continuous variables, with NaN where they are hidden.

        Raises
        ------
        ModelError
            If there is no exact answer with these variables hidden.
        """
        require_observed(child, parents, observed)
        cases = len(next(iter(observed.values())))
        scope = tuple(variable for variable in (*parents, child) if variable.discrete)
        seen: Any = np.ones(cases, bool)
        if not child.discrete:
            gaps = np.isnan(observed[child.name])
            seen = ~gaps.all(1)  # a density that is not observed integrates to one
            if gaps[seen].any():
                raise ModelError(f"{child.name!r} must be observed in all components or in none")
        logs = np.zeros((cases, *(variable.size for variable in scope)))
        if seen.any():
            values = {name: column[seen] for name, column in observed.items()}
            logs[seen] = self._tabulate(child, parents, values, int(seen.sum()))
        return [wrap(scope, logs, LogSumExp)]

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw the child's value for `n` cases, given each parent's."""
        if not child.discrete:
            raise ModelError(f"{child.name!r} cannot be drawn: {type(self).__name__} has no sample")
        logs = np.stack([self.log_prob(np.full(n, i), parents) for i in range(child.size)], -1)
        return draw_rows(np.exp(logs), np.arange(n), rng)

    def learner(self, setting: "Setting") -> "Learner[Any]":
        """Return what fits the `learnable` parameters."""
        raise ModelError(f"the {type(self).__name__} of {setting.child.name!r} has no learner")

    def marked(self, unset: Iterable[str] | bool = (), fixed: Iterable[str] | bool = ()) -> Self:
        """Return a copy with these parameters `unset` and `fixed`; True stands for all."""
        marked = object.__new__(type(self))
        vars(marked).update(vars(self), unset=self.named(unset), fixed=self.named(fixed))
        return marked

    def named(self, parameters: Iterable[str] | bool) -> frozenset[str]:
        """Check names of `learnable` parameters; True stands for all."""
        if isinstance(parameters, bool):
            return frozenset(self.learnable if parameters else ())
        names = frozenset([parameters] if isinstance(parameters, str) else parameters)
        if unknown := sorted(names.difference(self.learnable), key=str):
            raise ModelError(
                f"a {type(self).__name__} has no parameter {unknown[0]!r} to learn; "
                f"it has {listing(self.learnable) or 'none'}"
            )
        return names

    def _tabulate(
        self, child: Variable, parents: Sequence[Variable], values: Mapping[str, Array], cases: int
    ) -> Array:
        """Evaluate and check `log_prob` for each case and each state of the discrete variables."""
        family = [*parents, child]
        shape = (cases, *(variable.size for variable in family if variable.discrete))
        width = sum(variable.dim or 1 for variable in family)
        Limits().require(8 * (width + 2) * math.prod(shape), f"the table of {child.name!r}")
        columns, n = grid(family, values, shape), math.prod(shape)
        with np.errstate(divide="ignore"):
            logs = np.array(self.log_prob(columns[-1], columns[:-1]), float)
        where = f"log_prob of {type(self).__name__}, for {child.name!r},"
        if logs.shape not in ((n,), (n, 1)):
            raise ModelError(f"{where} must return the shape {(n,)}, not {logs.shape}")
        if not (logs < np.inf).all():
            raise ModelError(f"{where} returned {logs[~(logs < np.inf)][0]}")
        logs = logs.reshape(shape)
        if child.discrete:
            totals = np.logaddexp.reduce(logs, -1, keepdims=True)
            if np.abs(totals).max() > ROW_TOLERANCE:
                raise ModelError(f"{where} gives probabilities that do not sum to 1")
            logs -= totals
        return logs

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        reduced = super().__reduce_ex__(protocol)
        if len(reduced) == 2 and (self.unset or self.fixed):  # the constructor takes no marks
            return *reduced, {"unset": self.unset, "fixed": self.fixed}
        return reduced

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "dim" and name in vars(self):
            raise AttributeError("a CPD cannot be changed")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


def require_observed(
    child: Variable, parents: Sequence[Variable], observed: Mapping[str, Array]
) -> None:
    """Refuse a hidden continuous parent, for a CPD that is not linear and Gaussian."""
    for parent in parents:
        if not parent.discrete and np.isnan(observed[parent.name]).any():
            raise ModelError(
                f"{child.name!r} has no exact answer while its continuous parent "
                f"{parent.name!r} is hidden; observe that, use VariableElimination if "
                f"{child.name!r} does not matter to the query, or use LikelihoodWeighting"
            )


def grid(
    variables: Sequence[Variable], observed: Mapping[str, Array], shape: tuple[int, ...]
) -> list[Array]:
    """Return each variable's value in every cell of `shape`, flattened.

    Its axes are the cases, if any, and then the discrete variables. The others are `observed`.
    """
    axes = list(np.indices(shape).reshape(len(shape), math.prod(shape)))
    case = axes.pop(0) if len(axes) > sum(v.discrete for v in variables) else None
    return [axes.pop(0) if v.discrete else observed[v.name][case] for v in variables]


def auxiliary(child: Variable, tag: object, size: int) -> Variable:
    """Make a discrete variable that only the factors of `child` hold."""
    return Variable(f"{child.name}\N{DAGGER}{tag}", size)


def split(parents: Sequence[Array], n: int) -> tuple[tuple[Array, ...], Array]:
    """Return the discrete parents' states, to index parameters, and the others as (n, X)."""
    continuous = [values for values in parents if values.ndim == 2]
    return tuple(p for p in parents if p.ndim == 1), np.hstack([np.empty((n, 0)), *continuous])


def parent_shape(parents: Sequence[Variable]) -> tuple[tuple[int, ...], int]:
    """Return the discrete parents' sizes P..., and the continuous parents' total length X."""
    return tuple([v.size for v in parents if v.discrete]), sum([v.dim or 0 for v in parents])


def parameter(values: Any, what: str) -> Array:
    """Copy a user's numbers into a read-only float array."""
    try:
        array = np.array(values, float, order="C")
    except (TypeError, ValueError) as error:
        raise ModelError(f"{what} must be a rectangular array of numbers: {error}") from None
    array.flags.writeable = False
    return array


def draw_rows(table: Array, rows: Array, rng: "np.random.Generator") -> Array:
    """Draw a position from each of the given `rows` of `table` (rows, states) of weights."""
    k = table.shape[-1]
    running = table.cumsum(1)
    running, uniforms = running / running[:, -1:], rng.random(len(rows))
    if k <= 6:  # counting the thresholds that were passed takes fewer array calls
        passed = np.zeros(len(rows), np.int8)
        for thresholds in running.T[:-1]:
            passed += (thresholds.take(rows) <= uniforms).view(np.int8)
        return passed.astype(np.int64)
    start: Array = rows.astype(np.int64) * k
    running, at = running.ravel(), start.copy()
    while k > 1:  # bisect every case's row at once
        at += (running[at + (k // 2 - 1)] <= uniforms) * (k // 2)
        k -= k // 2
    return np.asarray(at - start)


def describe_row(name: str, parents: Sequence[Variable], row: int) -> str:
    """Name a row of a table for a message, such as ``P(Rain | Cloudy='no')``."""
    at = np.unravel_index(row, [parent.size for parent in parents])
    given = ", ".join(f"{v.name}={v.states[i]!r}" for v, i in zip(parents, at, strict=True))
    return f"P({name} | {given})" if parents else f"P({name})"
