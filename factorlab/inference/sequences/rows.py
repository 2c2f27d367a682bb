"""Put posteriors with a first axis of steps together, and take steps out of them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.errors import ModelError

Piece = tuple[Array | slice | int, Factor]  # steps, and their posterior


def assemble(variables: tuple[Variable, ...], pieces: Sequence[Piece], steps: int) -> Factor:
    """Make one posterior over `steps` steps. Those that no piece has are left undefined."""
    if len(pieces) == 1 and pieces[0][1].batch_shape == (steps,):
        return pieces[0][1]
    discrete, n = tuple(v for v in variables if v.discrete), sum(v.dim or 0 for v in variables)
    shape = (steps, *(v.size for v in discrete))
    weights = wrap(discrete, _gather(pieces, "values", shape))
    if not n:
        return weights
    mean, cov = _gather(pieces, "mean", (*shape, n)), _gather(pieces, "cov", (*shape, n, n))
    return Mixture(variables, weights, mean, cov, functools.partial(_all_components, pieces, steps))


def select(factor: Factor, steps: slice | int) -> Factor:
    """Take some steps of a posterior, or one without its axis."""
    if not isinstance(factor, Mixture):
        return wrap(factor.variables, factor.values[steps, ...])
    weights = wrap(tuple([v for v in factor.variables if v.discrete]), factor.values[steps, ...])
    components = functools.partial(_some_components, factor, steps)
    return Mixture(factor.variables, weights, factor.mean[steps], factor.cov[steps], components)


def _gather(pieces: Sequence[tuple[Any, Any]], field: str, shape: tuple[int, ...]) -> Array:
    whole = np.zeros(shape)
    for steps, piece in pieces:
        whole[steps] = getattr(piece, field)
    return whole


def _all_components(pieces: Sequence[tuple[Any, Any]], steps: int, _: Any) -> GaussianFactor:
    parts = [(at, piece.components()) for at, piece in pieces]
    if len({part.names for _, part in parts}) != 1:
        raise ModelError("the steps mix over different variables; ask the unrolled network for one")
    first = parts[0][1]
    shape = (steps, *(v.size for v in first.discrete))
    rows = _gather(parts, "rows", shape + first.rows.shape[-2:])
    return GaussianFactor(first.variables, _gather(parts, "log_weights", shape), rows)


def _some_components(mixture: Mixture, steps: slice | int, _: Any) -> GaussianFactor:
    whole = mixture.components()
    return GaussianFactor(whole.variables, whole.log_weights[steps, ...], whole.rows[steps])
