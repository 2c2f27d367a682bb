"""A normal inverse Wishart distribution as the moments of imagined cases, and back."""

import math
from collections.abc import Sequence

import numpy as np

from factorlab.algebra.gaussian import forms
from factorlab.algebra.gaussian.scatter import Moments, square_root, triangle
from factorlab.algebra.gaussian.triangle import LOG_2PI
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import parent_shape
from factorlab.cpds.priors import NormalInverseWishart
from factorlab.errors import ModelError


def as_moments(
    prior: NormalInverseWishart, child: Variable, parents: Sequence[Variable]
) -> tuple[Moments, Array]:
    """Return the prior's moments over the continuous parents and the child, and its dof."""
    (shape, x), d, name = parent_shape(parents), child.dim or 0, child.name
    strength = prior.spread("strength", shape, name)
    dof = np.full(shape, d + 2.0) if prior.dof is None else prior.spread("dof", shape, name)
    if not (strength > 0).all() or not (dof > d - 1).all():
        raise ModelError(f"the prior of {name!r} needs a strength above 0 and a dof above {d - 1}")

    def root(field: str, n: int) -> Array:
        value, what = getattr(prior, field), f"the {field} of the prior of {name!r}"
        if np.ndim(value) == 0:
            matrix = (strength[..., None, None] if value is None else value) * np.eye(n)
        else:
            matrix = prior.spread(field, (*shape, n, n), name)
        if n and not forms.decorrelate(matrix, what)[1].all():
            raise ModelError(f"{what} must be positive definite")
        return square_root(matrix)[0]

    rows = np.zeros((*shape, x + d, x + d))
    rows[..., :x, :x], rows[..., x:, x:] = root("precision", x), root("scale", d)
    rows[..., :x, x:] = rows[..., :x, :x] @ prior.spread("weights", (*shape, d, x), name).mT
    means = prior.spread("centre", (*shape, x), name), prior.spread("mean", (*shape, d), name)
    return Moments(strength, np.concatenate(means, -1), rows), dof


def from_moments(moments: Moments, dof: Array, d: int) -> NormalInverseWishart:
    """Undo `as_moments`, for a child of length `d`."""
    rows, x = triangle(moments.root), moments.mean.shape[-1] - d
    parents, noise = rows[..., :x, :x], rows[..., x:, x:]
    return NormalInverseWishart(
        mean=moments.mean[..., x:],
        strength=moments.weight,
        dof=dof,
        scale=noise.mT @ noise,
        weights=np.linalg.solve(parents, rows[..., :x, x:]).mT,
        precision=parents.mT @ parents,
        centre=moments.mean[..., :x],
    )


def log_normalizer(moments: Moments, dof: Array, d: int) -> float:
    """Return the log integral of the density without its constant, over all parent states."""
    from scipy.special import multigammaln

    logs = np.log(np.abs(np.diagonal(triangle(moments.root), axis1=-2, axis2=-1)))
    x = logs.shape[-1] - d
    normal = (1 + x) * LOG_2PI / 2 - np.log(moments.weight) / 2 - logs[..., :x].sum(-1)
    wishart = multigammaln(dof / 2, d) + dof * (d * math.log(2) / 2 - logs[..., x:].sum(-1))
    return float((d * normal + wishart).sum())
