"""Groups of log-linear factors, as users describe them and as numbers."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import parameter
from factorlab.errors import ModelError, listing
from factorlab.models.dbn import base
from factorlab.planning.limits import Limits


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """Factors of one shape in a `CRF`, each with the log table ``weights + slopes x``.

    Here x is the `inputs` laid end to end, of length X, with a discrete one as a one-hot vector.
    With a `basis`, that sum has one number for each of its tables, and weighs them.

    Parameters
    ----------
    scopes : str, list of str, list of lists of str, or (count, axes) int array
        One scope or many, by names or by places in the CRF's variables. ``prev(name)`` is a
        variable at the step before.
    weights : array_like, shape (states...) or (K,), optional
        Without a basis, -inf rules a cell out. None counts as zeros, until it is fitted.
    inputs : str, list of str, or a list for each scope
    slopes : array_like, shape (states..., X) or (K, X), optional
    basis : array_like, shape (K, states...), optional
    tied : bool
        If false, `weights` and `slopes` have a first axis of `count`.
    step : int, optional
        The only step of a sequence that has these factors: 0 is the first, and -1 the last.
    """

    scopes: Any
    weights: Any = None
    _: KW_ONLY
    inputs: Any = ()
    slopes: Any = None
    basis: Any = None
    tied: bool = True
    step: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.step, numbers.Integral | None):
            raise ModelError(f"step must be an integer, not {self.step!r}")
        for what in ("weights", "slopes", "basis"):
            if (given := getattr(self, what)) is not None:
                vars(self)[what] = parameter(given, what)
        vars(self).update(scopes=_rows(self.scopes, "scopes"), inputs=_rows(self.inputs, "inputs"))
        if not self.scopes.size:
            raise ModelError("features need one or more scopes, of one or more variables")
        if len(self.inputs) not in (1, len(self.scopes)):
            raise ModelError(
                f"inputs must be one list for all scopes, or one for each of the "
                f"{len(self.scopes):,}, not {len(self.inputs):,} lists"
            )

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()  # freezes the arrays again

    def __repr__(self) -> str:
        given = f", inputs={self.inputs[0].tolist()}" if self.inputs.size else ""
        return f"Features({len(self.scopes):,} like {self.scopes[0].tolist()}{given})"


def _rows(given: Any, what: str) -> Array:
    """Make a read-only array of names or of places, with one row for each list."""
    try:
        rows = np.array(given, ndmin=2)
        if rows.dtype == object:
            rows = np.array([[getattr(item, "name", item) for item in row] for row in rows])
    except ValueError:
        raise ModelError(f"the lists of {what} must have one length") from None
    if rows.ndim != 2 or (rows.size and rows.dtype.kind not in "iuU"):
        raise ModelError(f"{what} must be names or places, in a list or in lists, not {given!r}")
    rows.flags.writeable = False
    return rows


class Term:
    """`Features` that are checked against the variables of a model, and numbered.

    Attributes
    ----------
    scopes, lags : (count, axes) int arrays
        Each variable's place, and whether it is at the step before.
    inputs, input_lags : (count, inputs) int arrays
    shape : tuple of int
        Of each table.
    sources : list of Variable
        The first scope's inputs, which every scope's are like.
    parameters : (count or 1, K, 1 + X) array
        The weights and then the slopes, all finite. Without a basis, K counts the cells.
    forbidden : (count or 1, K) bool array
        Where a weight is -inf.
    """

    def __init__(self, name: str, features: Features, variables: Sequence[Variable]) -> None:
        if not isinstance(features, Features):
            raise ModelError(f"{name!r} must be Features, not {type(features).__name__}")
        self.name, self.features = name, features
        self.scopes, self.lags = self._number(features.scopes, variables)
        count = len(self.scopes)
        self.inputs, self.input_lags = (
            np.broadcast_to(x, (count, x.shape[1]))
            for x in self._number(features.inputs, variables)
        )
        self.shape = tuple([variables[v].size for v in self.scopes[0]])
        self.sources = [variables[v] for v in self.inputs[0]]
        if 0 in self.shape:
            culprit = variables[self.scopes[0, self.shape.index(0)]].name
            raise ModelError(f"{culprit!r} is continuous, so list it in the inputs of {name!r}")
        if (np.diff(np.sort(2 * self.scopes + self.lags), axis=1) == 0).any():
            raise ModelError(f"a scope of {name!r} has a variable twice")

        basis, self.cells = features.basis, math.prod(self.shape)
        if basis is not None and (basis.shape[1:] != self.shape or not np.isfinite(basis).all()):
            raise ModelError(
                f"the basis of {name!r} must be finite, with one first axis and then "
                f"{self.shape}; it has the shape {basis.shape}"
            )
        self._basis = None if basis is None else basis.reshape(len(basis), self.cells)
        self._axes = (count,) * (not features.tied) + (
            self.shape if basis is None else basis.shape[:1]
        )
        width = sum(v.dim or v.size for v in self.sources)
        Limits().require(24 * (1 + width) * math.prod(self._axes), f"the weights of {name!r}")
        weights, slopes = self._given("weights", ()), self._given("slopes", (width,))
        ruled_out = (weights == -np.inf) & (basis is None)
        joined = np.concatenate([np.where(ruled_out, 0.0, weights)[..., None], slopes], -1)
        if not np.isfinite(joined).all():
            raise ModelError(
                f"the weights and slopes of {name!r} must be finite, but for -inf in the "
                "weights of features without a basis"
            )
        self.parameters = joined.reshape(1 if features.tied else count, -1, 1 + width)
        self.forbidden = ruled_out.reshape(self.parameters.shape[:2])

    def _number(self, rows: Array, variables: Sequence[Variable]) -> tuple[Array, Array]:
        """Return the places and the lags of rows of variables, which must be alike."""
        if rows.dtype.kind == "U":
            number = {variable.name: v for v, variable in enumerate(variables)}
            names = rows.ravel().tolist()
            places = np.reshape([number.get(base(name), -1) for name in names], rows.shape)
            lags = np.reshape([name != base(name) for name in names], rows.shape).astype(int)
        else:
            places, lags = rows.astype(np.int64), np.zeros(rows.shape, int)
        if (unknown := (places < 0) | (places >= len(variables))).any():
            raise ModelError(
                f"{self.name!r} has {rows[unknown][0].item()!r}, and the variables are "
                f"{listing(variable.name for variable in variables)}"
            )
        kinds = np.array([variable.size or -(variable.dim or 0) for variable in variables])[places]
        if (unlike := (kinds != kinds[0]).any(1)).any():
            raise ModelError(
                f"in {self.name!r}, {rows[unlike][0].tolist()} and {rows[0].tolist()} differ in "
                "their numbers of states or components; give them Features of their own"
            )
        return places, lags

    def _given(self, what: str, more: tuple[int, ...]) -> Array:
        array, shape = getattr(self.features, what), (*self._axes, *more)
        if array is None:
            return np.zeros(shape)
        if array.shape != shape and (array.ndim or math.prod(shape) != 1):
            raise ModelError(
                f"the {what} of {self.name!r} need the shape {shape}, not {array.shape}"
            )
        return np.reshape(array, shape)

    def tables(self, parameters: Array) -> Array:
        """Return the log tables (count or 1, cells, 1 + X) that the inputs weigh."""
        return parameters if self._basis is None else self._basis.T @ parameters

    def gradient(self, of_tables: Array) -> Array:
        """Carry a gradient back through `tables`."""
        return of_tables if self._basis is None else self._basis @ of_tables

    def with_parameters(self, parameters: Array) -> Features:
        """Return the features with other `parameters`."""
        weights = np.where(self.forbidden, -np.inf, parameters[..., 0]).reshape(self._axes)
        slopes = parameters[..., 1:].reshape(*self._axes, -1) if self.sources else None
        return replace(self.features, weights=weights, slopes=slopes)
