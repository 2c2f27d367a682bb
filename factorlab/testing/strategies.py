"""Hypothesis strategies that favour what breaks inference.

They draw zeros, ties, extreme magnitudes, variables with one state, labels that look like
positions, and models that fall into parts.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from hypothesis import strategies as st

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.factor import Gaussian, GaussianFactor
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import Counting, SumProduct
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.tabular import Tabular
from factorlab.models.bayes_net import BayesNet
from factorlab.models.markov_net import MarkovNet
from factorlab.models.model import Model

# Factors that are drawn apart share these, so that they can be combined.
_POOL = (
    Variable("A", 2),
    Variable("B", ["lo", "mid", "hi"]),
    Variable("C", [1, 0]),
    Variable("D", ["only"]),
    Variable("E", ["no", "yes"]),
    Variable("F", [2, 0, 3, 1]),
)
_VECTORS = Variable("x", dim=1), Variable("y", dim=2)
_VALUES = st.integers(-40, 40).map(lambda eighths: eighths / 8)
_TIED = st.sampled_from([1.0, 0.0, 2.0, 0.5])
_ORDINARY = st.floats(0.01, 10.0)
_EXTREME = st.sampled_from([1e-30, 1e-160, 1e-290, 1e150])


def weights(shape: Sequence[int], extreme: bool = True) -> st.SearchStrategy[Array]:
    """Draw an array of non-negative floats; if `extreme`, some are from 1e-290 to 1e150."""
    kinds = [_TIED, _ORDINARY, _ORDINARY | _TIED, *([_ORDINARY | _EXTREME | _TIED] * extreme)]
    return st.one_of([_array(cells, shape) for cells in kinds])


def _array(cells: st.SearchStrategy[float], shape: Sequence[int]) -> st.SearchStrategy[Array]:
    size = math.prod(shape)
    return st.lists(cells, min_size=size, max_size=size).map(lambda flat: np.reshape(flat, shape))


@st.composite
def factors(
    draw: st.DrawFn,
    semiring: Semiring = SumProduct,
    variables: Sequence[Variable] = _POOL,
    max_variables: int = 3,
    extreme: bool = True,
) -> Factor:
    """Draw one factor over some of `variables`. Any two that are drawn can be multiplied.

    Cells are weights converted to `semiring`; without a ``from_weight``, they are the weights.
    A `Gaussian` factor is also over ``x`` (1,), ``y`` (2,) or both, with a proper density.
    """
    scope = draw(st.permutations(variables))[: draw(st.integers(0, max_variables))]
    shape = [variable.size for variable in scope]
    if semiring == Counting:
        return Factor(scope, draw(_array(st.sampled_from([1, 0, 2, 3, 10**30]), shape)), Counting)
    if semiring is Gaussian:
        vectors = draw(st.permutations(_VECTORS))[: draw(st.integers(1, 2))]
        n = sum(vector.dim or 0 for vector in vectors)
        mean, root, logs = (draw(_array(_VALUES, [*shape, *tail])) for tail in ([n], [n, n], []))
        cov = root @ root.mT + np.eye(n)
        return GaussianFactor.from_moments([*scope, *vectors], mean, cov, logs)
    table = draw(weights(shape, extreme))
    return (
        Factor(scope, table).to(semiring)
        if semiring.from_weight
        else Factor(scope, table, semiring)
    )


def factor_lists(
    semiring: Semiring = SumProduct, max_size: int = 6, extreme: bool = True
) -> st.SearchStrategy[list[Factor]]:
    """Draw one or more factors to contract."""
    return st.lists(factors(semiring, extreme=extreme), min_size=1, max_size=max_size)


@st.composite
def _variables(draw: st.DrawFn, max_variables: int, max_states: int) -> list[Variable]:
    variables = []
    for i in range(draw(st.integers(1, max_variables))):
        size = min(max_states, draw(st.just(2) | st.integers(1, max_states)))
        labels = [range(size), range(size - 1, -1, -1), [f"s{j}" for j in range(size)]]
        variables.append(Variable(f"X{i}", draw(st.sampled_from(labels))))
    return variables


@st.composite
def networks(
    draw: st.DrawFn,
    max_variables: int = 6,
    max_states: int = 3,
    max_parents: int = 3,
    extreme: bool = True,
) -> BayesNet:
    """Draw a Bayesian network of tables."""
    net, variables = BayesNet(), draw(_variables(max_variables, max_states))
    for i, child in enumerate(variables):
        parents = draw(st.permutations(variables[:i]))[: draw(st.integers(0, max_parents))]
        table = np.minimum(draw(weights([v.size for v in (*parents, child)], extreme)), 1e6)
        table[~table.any(-1), draw(st.integers(0, child.size - 1))] = 1.0
        cpd = Tabular(table / table.sum(-1, keepdims=True))
        net.add(child.name, cpd, [parent.name for parent in parents], child.states)
    return net


@st.composite
def markov_networks(
    draw: st.DrawFn,
    max_variables: int = 6,
    max_states: int = 3,
    max_factors: int = 8,
    extreme: bool = True,
) -> MarkovNet:
    """Draw a Markov network. A factor may come twice, and every assignment may have no weight."""
    variables = draw(_variables(max_variables, max_states))
    drawn = draw(st.lists(factors(variables=variables, extreme=extreme), max_size=max_factors))
    return MarkovNet(drawn + drawn[: draw(st.integers(0, 1))], variables)


@st.composite
def evidence(draw: st.DrawFn, model: Model) -> dict[str, Any]:
    """Draw values for a model's inputs and some other variables. They may be impossible."""
    inputs = [node.child for node in model.nodes() or () if node.cpd.is_input]
    return {
        v.name: draw(st.sampled_from(v.states) if v.discrete else _array(_VALUES, [v.dim or 0]))
        for v in dict.fromkeys([*inputs, *_some(draw, model)])
    }


@st.composite
def soft_evidence(draw: st.DrawFn, model: Model, extreme: bool = True) -> dict[str, Array]:
    """Draw likelihoods for up to two of a model's discrete variables."""
    chosen = [v for v in _some(draw, model) if v.discrete][:2]
    return {v.name: draw(weights([v.size], extreme)) for v in chosen}


def _some(draw: st.DrawFn, model: Model) -> list[Variable]:
    return [v for v in model.variables.values() if draw(st.integers(0, 2)) == 2]
