"""Markov networks and other factor graphs."""

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from factorlab.algebra.factor import Factor, listed, stored, wrap
from factorlab.algebra.gaussian.factor import Gaussian
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable, collect, sizes_of
from factorlab.aliases import Array, Seed
from factorlab.collector import collector_paused
from factorlab.errors import ModelError
from factorlab.models.model import Model

if TYPE_CHECKING:
    import networkx as nx


class Stack(NamedTuple):
    """Many tables of one shape, as one factor and an array of scopes.

    Attributes
    ----------
    factor : Factor
        With a batch axis of `count` tables, or with none if all share one. Its variables only
        stand for the axes.
    scopes : (count, axes) int array
        Each table's variables, by their places in the network's `variables`.
    """

    factor: Factor
    scopes: Array

    def expand(self, variables: Sequence[Variable]) -> list[Factor]:
        """Return one factor for each row of `scopes`."""
        scopes = [tuple([variables[v] for v in scope]) for scope in self.scopes.tolist()]
        if self.factor.foreign:
            values, semiring = self.factor.values, self.factor.semiring
            each = values if self.factor.batch_shape else [values] * len(scopes)
            return [
                Factor(scope, table, semiring) for scope, table in zip(scopes, each, strict=True)
            ]
        shape = (len(scopes), *(variable.size for variable in self.factor.variables))
        tables, semiring = np.broadcast_to(self.factor.values, shape), self.factor.semiring
        return [wrap(scope, table, semiring) for scope, table in zip(scopes, tables, strict=True)]


class MarkovNet(Model):
    """The distribution in proportion to a product of non-negative factors.

    Parameters
    ----------
    factors : iterable of Factor
        Weights; logs or costs in any semiring that converts to `LogSumExp`; or Gaussian.
        A factor that is listed twice counts twice.
    variables : iterable of Variable, optional
        Sets the order of the variables. One that is in no factor gets a factor of ones.
    stacks : iterable of (Factor, array_like of shape (count, axes)), optional
        More tables, without a Python object for each. The factor has a batch axis of `count`
        tables, or none if all share one, and its variables only stand for the axes. Each row of
        the array is a table's scope, by places in `variables`.

    Attributes
    ----------
    singles : tuple of Factor
    stacks : tuple of Stack
        Together they are the model, in the semiring of `factors`.

    Examples
    --------
    >>> nodes = [Variable(f"X{i}", 2) for i in range(4)]
    >>> agree = Factor(nodes[:2], [[2, 1], [1, 2]])
    >>> MarkovNet(variables=nodes, stacks=[(agree, [[0, 1], [1, 2], [2, 3]])])
    <MarkovNet: 4 variables, 3 factors>
    """

    @collector_paused
    def __init__(
        self,
        factors: Iterable[Factor] = (),
        variables: Iterable[Variable] = (),
        stacks: Iterable[tuple[Factor, Any]] = (),
    ) -> None:
        super().__init__()
        given, variables = listed(factors), list(variables)
        for factor in given:
            _check(factor, batch=())
        used = collect(variable for factor in given for variable in factor.variables)
        self._variables = collect([*variables, *used.values()])
        stacked, alone = [], np.ones(len(self._variables), bool)
        if stacks := list(stacks):
            if len(collect(variables)) < len(variables):
                raise ModelError("stacks go by places in variables=, so those must be distinct")
            sizes = np.array(sizes_of(variables), int)
            stacked = [_stack(stack, variables, sizes) for stack in stacks]
            for stack in stacked:
                alone[stack.scopes] = False
        rest = itertools.compress(self._variables.values(), alone.tolist())
        given += [Factor([v], np.ones(v.size)) for v in rest if v.name not in used]
        plain = all(f.semiring in (SumProduct, Gaussian) for f in given) and all(
            f.semiring is SumProduct and (f.foreign or not stored(f)[1]) for f, _ in stacked
        )
        self.singles = tuple(
            f.to(Gaussian) if f.semiring is Gaussian else f if plain else f.to(LogSumExp)
            for f in given
        )
        self.stacks = tuple(Stack(f if plain else f.to(LogSumExp), at) for f, at in stacked)

    @classmethod
    def from_precision(
        cls,
        precision: Any,
        shift: Any = None,
        *,
        mean: Any = None,
        names: Sequence[str] | None = None,
    ) -> "MarkovNet":
        """Make the Gaussian network in proportion to ``exp(shift' x - x' precision x / 2)``.

        Parameters
        ----------
        precision : array_like or SciPy sparse matrix, shape (n, n)
            Positive definite; or, without `shift`, diagonally dominant like a graph Laplacian.
        shift : array_like, shape (n,), optional
        mean : array_like, shape (n,), optional
            In place of `shift`, for ``exp(-(x - mean)' precision (x - mean) / 2)``.
        names : list of str, optional
            Of the scalar variables; by default ``X0``, ``X1``, ...

        Raises
        ------
        ModelError
            If the matrix is not symmetric, or is indefinite.
        """
        from factorlab.algebra.gaussian.sparse import split_precision

        return cls(*split_precision(precision, shift, mean, names))

    @classmethod
    def random(
        cls, variables: int, edges: int | None = None, states: int = 2, seed: Seed = None
    ) -> "MarkovNet":
        """Draw a pairwise network over ``X0``, ``X1``, ..., with standard normal log weights.

        Parameters
        ----------
        variables, states : int
        edges : int, optional
            How many distinct pairs have a factor; by default 1.5 for each variable.
        seed : int or Generator, optional
        """
        pairs = variables * (variables - 1) // 2
        edges = min(pairs, 3 * variables // 2) if edges is None else edges
        if variables < 0 or not 0 <= edges <= pairs:
            raise ModelError(f"{variables} variables cannot have {edges} edges")
        rng = np.random.default_rng(seed)
        nodes = [Variable(f"X{i}", states) for i in range(variables)]
        chosen = np.sort(rng.choice(pairs, edges, replace=False))
        firsts = np.arange(variables).cumsum()  # the pairs (i, j < i) end before firsts[i]
        later = np.searchsorted(firsts, chosen, "right")
        scopes = [[node] for node in nodes]
        scopes += [[nodes[p - firsts[i - 1]], nodes[i]] for p, i in zip(chosen, later, strict=True)]
        return cls(Factor(scope, rng.lognormal(size=[states] * len(scope))) for scope in scopes)

    @collector_paused
    def factors(self) -> list[Factor]:
        """Return the single factors, and then one for each table of each stack.

        The tables are as given if all are SumProduct, and otherwise in LogSumExp.
        """
        variables = list(self._variables.values())
        return [*self.singles, *(f for stack in self.stacks for f in stack.expand(variables))]

    @property
    def graph(self) -> "nx.Graph[str]":
        """A new `networkx.Graph` that joins every two variables that share a factor."""
        return self.moral_graph()

    def __repr__(self) -> str:
        count = len(self.singles) + sum(len(stack.scopes) for stack in self.stacks)
        return f"<MarkovNet: {len(self._variables):,} variables, {count:,} factors>"


def _check(factor: Factor, batch: tuple[int, ...]) -> None:
    if not isinstance(factor, Factor):
        raise ModelError(f"a MarkovNet is made of Factors, not {type(factor).__name__}")
    if factor.batch_shape not in ((), batch):
        raise ModelError(
            f"the factor over {list(factor.names)} has batch axes {factor.batch_shape}, which "
            "must be one axis with a table for each scope, in stacks="
        )
    if factor.has_negative:
        raise ModelError(f"the factor over {list(factor.names)} has a negative weight")


def _stack(given: Any, variables: Sequence[Variable], sizes: Array) -> Stack:
    """Check a stack against the listed variables and their sizes, and freeze its scopes."""
    try:
        factor, scopes = given
        scopes = np.array(scopes)
    except (TypeError, ValueError):
        raise ModelError("a stack is a pair: a Factor, and a rectangular array of scopes") from None
    _check(factor, scopes.shape[:1])
    what, shape = f"the stack over {list(factor.names)}", [v.size for v in factor.variables]
    if factor.semiring is Gaussian or not shape:
        raise ModelError(f"{what} must be tables over one or more discrete variables")
    if scopes.ndim < 2 and (len(shape) == 1 or not scopes.size):
        scopes = scopes.reshape(-1, len(shape))
    if scopes.shape[1:] != (len(shape),) or (scopes.size and scopes.dtype.kind not in "iu"):
        raise ModelError(
            f"{what} needs scopes of integers in the shape (count, {len(shape)}), not "
            f"{scopes.dtype} in {scopes.shape}"
        )
    scopes = scopes.astype(np.int64, copy=False)
    if (outside := (scopes < 0) | (scopes >= len(sizes))).any():
        raise ModelError(
            f"{what} has the place {scopes[outside][0]}, and variables= lists {len(sizes):,}"
        )
    wrong = (sizes[scopes] != shape).any(1)
    for first, second in itertools.combinations(scopes.T, 2):
        wrong |= first == second
    if wrong.any():
        raise ModelError(
            f"{what} needs distinct variables with {shape} states, and its scope "
            f"{wrong.argmax()} is {[variables[v] for v in scopes[wrong.argmax()]]}"
        )
    scopes.flags.writeable = False
    return Stack(factor, scopes)
