"""The parameters of ready-made models: checked where given, and else drawn and marked unset."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Label, Seed
from factorlab.cpds.base import CPD, parameter
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.tabular import Tabular
from factorlab.errors import EvidenceError, ModelError
from factorlab.models.evidence import check_count
from factorlab.planning.limits import Limits

Labels = int | Sequence[Label]
Shape = tuple[int, ...]


def count(value: int, name: str, least: int = 1) -> int:
    """Check a size."""
    try:
        check_count(value, name, least)
    except EvidenceError as error:
        raise ModelError(str(error)) from None
    return int(value)


def size(labels: Labels, name: str) -> int:
    """Return the number of states that a count or a list of labels stands for."""
    return Variable(name, labels).size


def fitted(value: Any, name: str, shape: Shape, shared: int = 0) -> Array:
    """Return `value` in `shape`. It may lack the first `shared` axes, and axes of length one."""
    array = parameter(value, name)
    for target in (shape, shape[shared:]):
        if array.shape == target or (
            array.ndim < len(target) and array.squeeze().shape == tuple(n for n in target if n != 1)
        ):
            return np.broadcast_to(array.reshape(target), shape)
    other = f" or {shape[shared:]}" if shared else ""
    raise ModelError(f"{name} needs the shape {shape}{other}, not {array.shape}")


def each(value: Any, name: str, chains: int) -> list[Any]:
    """Return one item of `value` for each chain."""
    if value is None or isinstance(value, CPD):
        return [value] * chains
    if not np.iterable(value) or len(items := list(value)) != chains:
        raise ModelError(f"{name} needs one item for each of the {chains} chains")
    return items


def require(shape: Shape, name: str) -> None:
    """Refuse a parameter that would not fit in memory."""
    Limits().require(32 * math.prod(shape), name, "Use fewer states.")


class Parameters:
    """Passes on each parameter that was given, and draws each that is None."""

    def __init__(self, seed: Seed) -> None:
        self.rng = np.random.default_rng(seed)

    def rows(self, value: Any, name: str, *shape: int) -> Array:
        """Return a table of distributions."""
        if value is None:
            require(shape, name)
            return Tabular.random(shape, seed=self.rng).table
        return fitted(value.table if isinstance(value, Tabular) else value, name, shape)

    def table(self, value: Any, name: str, *shape: int) -> CPD:
        """Return the CPD of a discrete child, from a CPD or a table of `shape`."""
        if isinstance(value, CPD):
            return value
        return Tabular(self.rows(value, name, *shape)).marked(unset=value is None)

    def emission(
        self, value: Any, sizes: Shape, dim: int | None, symbols: Labels | None, inputs: int = 0
    ) -> CPD:
        """Return the CPD of an observation: a table if it has `symbols`, else a Gaussian."""
        if dim is not None and symbols is not None:
            raise ModelError("give dim for a continuous observation or symbols for a discrete one")
        if value is None and symbols is not None:
            return self.table(None, "emission", *sizes, size(symbols, "symbols"))
        if value is None:
            d = 1 if dim is None else count(dim, "dim")
            require((*sizes, d, d + inputs), "emission")
            return Gaussian.random(d, sizes, inputs, self.rng).marked(unset=True)
        cpd = value if isinstance(value, CPD) else Tabular(value)
        if dim is not None and (isinstance(cpd, Tabular) or cpd.dim != dim):
            raise ModelError(f"dim is {dim}, but emission is {cpd!r}; give a Gaussian of that dim")
        return cpd

    def matrix(self, value: Any, name: str, shape: Shape, shared: int = 0) -> Array:
        """Return matrices whose rows have a length of about one."""
        if value is not None:
            return fitted(value, name, shape, shared)
        require(shape, name)
        return self.rng.normal(size=shape) / math.sqrt(max(shape[-1], 1))

    def stable(self, value: Any, name: str, shape: Shape, shared: int = 0) -> Array:
        """Return square matrices. Drawn ones shrink every vector, so any product is stable."""
        found = self.matrix(value, name, shape, shared)
        return found if value is not None else np.asarray(0.9 * np.linalg.qr(found).Q)

    def cov(self, value: Any, name: str, shape: Shape, shared: int = 0) -> Array:
        """Return covariance matrices."""
        if value is not None:
            return fitted(value, name, shape, shared)
        root = self.matrix(None, name, (*shape[:-1], shape[-1] + 2))
        return np.asarray(root @ root.mT)
