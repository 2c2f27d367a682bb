"""Markov networks and other factor graphs."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, listed, stored
from factorlab.algebra.gaussian.factor import Gaussian
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import Seed
from factorlab.errors import ModelError
from factorlab.models.model import Model

if TYPE_CHECKING:
    import networkx as nx


class MarkovNet(Model):
    """The distribution in proportion to a product of non-negative factors.

    Parameters
    ----------
    factors : iterable of Factor
        Weights; logs or costs in any semiring that converts to `LogSumExp`; or Gaussian.
        A factor that is listed twice counts twice.
    variables : iterable of Variable, optional
        Sets the order of the variables. One that is in no factor gets a factor of ones.
    """

    def __init__(self, factors: Iterable[Factor], variables: Iterable[Variable] = ()) -> None:
        super().__init__()
        given = listed(factors)
        for factor in given:
            if not isinstance(factor, Factor):
                raise ModelError(f"a MarkovNet is made of Factors, not {type(factor).__name__}")
            table, in_logs = stored(factor)
            if factor.batch_shape:
                raise ModelError(f"the factor over {list(factor.names)} has batch axes")
            if factor.semiring.to_weight and not in_logs and (table < 0).any():
                raise ModelError(f"the factor over {list(factor.names)} has a negative weight")
        used = collect(variable for factor in given for variable in factor.variables)
        self._variables = collect([*variables, *used.values()])
        given += [
            Factor([v], np.ones(v.size)) for v in self._variables.values() if v.name not in used
        ]
        plain = all(factor.semiring in (SumProduct, Gaussian) for factor in given)
        self._factors = [
            f.to(Gaussian) if f.semiring is Gaussian else f if plain else f.to(LogSumExp)
            for f in given
        ]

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

    def factors(self) -> list[Factor]:
        """Return the factors. The tables are as given if all are SumProduct, else in LogSumExp."""
        return list(self._factors)

    @property
    def graph(self) -> "nx.Graph[str]":
        """A new `networkx.Graph` that joins every two variables that share a factor."""
        return self.moral_graph()

    def __repr__(self) -> str:
        return f"<MarkovNet: {len(self._variables):,} variables, {len(self._factors):,} factors>"
