"""Priors over the parameters of CPDs."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np

from factorlab.aliases import Array
from factorlab.cpds.base import parameter
from factorlab.errors import ModelError


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior. Its fields are the arguments of its constructor, as read-only arrays."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            what = f"the {field.name} of a {type(self).__name__} prior"
            if (value := getattr(self, field.name)) is not None:
                if not np.isfinite(array := parameter(value, what)).all():
                    raise ModelError(f"{what} must be finite")
                if field.name in ("counts", "ess", "strength", "dof") and (array < 0).any():
                    raise ModelError(f"{what} cannot be negative")
                object.__setattr__(self, field.name, array if array.ndim else float(array))

    def spread(self, field: str, shape: tuple[int, ...], name: str) -> Array:
        """Broadcast a field to the shape that the node `name` needs."""
        try:
            return np.broadcast_to(value := getattr(self, field), shape)
        except ValueError:
            raise ModelError(
                f"the {field} of the prior of {name!r} must be a number or fit the shape {shape}, "
                f"not {np.shape(value)}"
            ) from None


@dataclass(frozen=True, eq=False)
class Dirichlet(Prior):
    """Pseudo-counts for a table, added to every count but those of structural zeros.

    The fitted table is then the posterior mean.

    Parameters
    ----------
    counts : float or array_like of shape (P..., states)
    """

    counts: Any = 1.0

    def pseudo_counts(self, allowed: Array, name: str) -> Array:
        """Return the counts for the table of `name`, whose cells are `allowed` or zero."""
        return np.asarray(self.spread("counts", allowed.shape, name) * allowed)


@dataclass(frozen=True, eq=False)
class BDeu(Prior):
    """The Dirichlet prior that spreads `ess` cases evenly over the cells of each table.

    Parameters
    ----------
    ess : float
        The equivalent sample size. Structural zeros get no share of it.
    """

    ess: Any = 1.0

    def pseudo_counts(self, allowed: Array, name: str) -> Array:
        """Return the counts for the table of `name`, whose cells are `allowed` or zero."""
        return np.asarray(self.spread("ess", (), name) * allowed / allowed.sum())


@dataclass(frozen=True, eq=False)
class NormalInverseWishart(Prior):
    """The conjugate prior of a `Gaussian`, for each state of its discrete parents.

    The covariance is inverse Wishart. Given that, the child's mean where the continuous parents
    are at `centre` is ``N(mean, cov / strength)``, and the weights are matrix normal about
    `weights`, with the covariances ``cov`` and ``inverse(precision)``. The fitted parameters are
    the joint posterior mode. Every argument may lack its first axes, and a number in place of a
    square matrix stands for a multiple of the identity.

    Parameters
    ----------
    mean : array_like, shape (P..., d)
    strength : array_like, shape (P...)
        The number of cases that `mean` is worth.
    dof : array_like, shape (P...), optional
        Above d - 1; by default d + 2, which makes `scale` the prior mean of the covariance.
    scale : array_like, shape (P..., d, d)
    weights : array_like, shape (P..., d, X)
    precision : array_like, shape (P..., X, X), optional
        By default `strength` times the identity.
    centre : array_like, shape (P..., X)
    """

    mean: Any = 0.0
    strength: Any = 0.01
    dof: Any = None
    scale: Any = 1.0
    weights: Any = 0.0
    precision: Any = None
    centre: Any = 0.0
