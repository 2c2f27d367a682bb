"""The built-in semirings, available as ``factorlab.semirings``.

============  =========================  =======================================================
Semiring      Cell for the weight ``w``  The total of a contraction is
============  =========================  =======================================================
SumProduct    ``w``                      the sum of all products; exact for `Fraction` tables
MaxProduct    ``w``                      the largest product
LogSumExp     ``log w``                  the log of the sum
MaxPlus       ``log w``                  the best score
MinPlus       ``-log w``                 the lowest cost
Boolean       ``w > 0``                  whether any assignment is allowed
Counting      ``w``, a Python integer    the exact count
Expectation   ``(log_weight, value)``    the log of the sum, and the mean of the summed values
KBest(k)      ``scores``, k log weights  the k best scores, best first
Gaussian      see `GaussianFactor`       the integral over the continuous variables
============  =========================  =======================================================
"""

import functools
import math
import numbers
from typing import Any

import numpy as np

from factorlab.algebra.semiring import Semiring
from factorlab.aliases import Array
from factorlab.errors import ModelError


def _same(values: Array) -> Array:
    return values


def _log_exactly(weight: Any) -> float:
    """Take the log of an integer or a fraction of any size."""
    if weight == 0:
        return -math.inf
    numerator, denominator = weight.as_integer_ratio()
    return math.log(numerator) - math.log(denominator)


def log(weights: Array) -> Array:
    """Take logs, with -inf for a zero."""
    if (weights < 0).any():
        raise ModelError("a negative weight has no logarithm")
    if weights.dtype == object:
        return np.vectorize(_log_exactly, [float])(weights)  # type: ignore[no-any-return]
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(weights, dtype=float))


def _minus_log(weights: Array) -> Array:
    return 0.0 - log(weights)


def _floats(values: Array, forbidden: tuple[float, ...]) -> Array:
    if values.dtype.kind not in "biufO":
        raise ValueError(f"its cells must be real numbers, not {values.dtype}")
    floats = values.astype(float, copy=False)
    if not np.isfinite(floats).all():
        bad = np.isnan(floats) | np.isin(floats, forbidden)
        if bad.any():
            raise ValueError(f"it holds {floats[bad][0]} at {tuple(np.argwhere(bad)[0].tolist())}")
    return floats


def _weights(values: Array) -> Array:
    """Keep a table of exact rationals as it is, and make any other finite floats."""
    if values.dtype == object and all(isinstance(cell, numbers.Rational) for cell in values.flat):
        return values
    return _floats(values, (math.inf, -math.inf))


def _nonnegative(values: Array) -> Array:
    values = _weights(values)
    if (values < 0).any():
        raise ValueError("it holds a negative weight")
    return values


def _divide(dividend: Array, divisor: Array) -> Any:
    if object not in (dividend.dtype, divisor.dtype):
        return dividend / divisor
    from fractions import Fraction

    return dividend * Fraction(1) / divisor  # two integers would give a float


def _scores(name: str, add: np.ufunc, sign: int) -> Semiring:
    """Make a semiring whose cells are ``sign * log w``."""
    flip = _same if sign > 0 else np.negative
    return Semiring(
        name,
        add,
        np.add,
        zero=-sign * math.inf,
        one=0.0,
        dtype=float,
        from_weight=log if sign > 0 else _minus_log,
        from_log=flip,
        to_log=flip,
        divide=np.subtract,
        coerce=functools.partial(_floats, forbidden=(sign * math.inf,)),
    )


def _products(name: str, add: np.ufunc, coerce: Any, in_logs: Semiring) -> Semiring:
    """Make a semiring whose cells are the weights themselves."""
    return Semiring(
        name,
        add,
        np.multiply,
        zero=0,
        one=1,
        from_weight=_same,
        to_weight=_same,
        to_log=log,
        divide=_divide,
        coerce=coerce,
        in_logs=in_logs,
    )


LogSumExp = _scores("LogSumExp", np.logaddexp, 1)
MaxPlus = _scores("MaxPlus", np.maximum, 1)
MinPlus = _scores("MinPlus", np.minimum, -1)
SumProduct = _products("SumProduct", np.add, _weights, LogSumExp)
MaxProduct = _products("MaxProduct", np.maximum, _nonnegative, MaxPlus)


def _positive(weights: Array) -> Array:
    return np.asarray(weights > 0)


def _truths(values: Array) -> Array:
    if not np.isin(values, (0, 1)).all():
        raise ValueError("its cells must be true or false; use Factor.to for weights")
    return values.astype(bool)


Boolean = Semiring(
    "Boolean",
    np.logical_or,
    np.logical_and,
    zero=False,
    one=True,
    dtype=bool,
    from_weight=_positive,
    to_weight=_same,
    from_log=np.isfinite,
    to_log=log,
    coerce=_truths,
)


def _integers(values: Array) -> Array:
    counts = np.vectorize(int, [object])(values)
    if (counts != values).any():
        raise ValueError(
            "its cells must be whole numbers; to count the assignments that have any weight, "
            "use .to(Boolean).to(Counting)"
        )
    return counts  # type: ignore[no-any-return]


Counting = Semiring(
    "Counting",
    np.add,
    np.multiply,
    zero=0,
    one=1,
    dtype=object,
    from_weight=_same,
    to_weight=_same,
    to_log=log,
    coerce=_integers,
)


# Holding a log weight and a mean, not (w, w * value), keeps long products in range.
_EXPECTATION = np.dtype([("log_weight", float), ("value", float)])


def _pair(log_weights: Array, values: Any = 0.0) -> Array:
    cells = np.empty(np.shape(log_weights + values), _EXPECTATION)
    cells["log_weight"] = log_weights
    cells["value"] = np.where(log_weights > -np.inf, values, 0.0)
    return cells


def expectation_cells(weights: Any, values: Any = 0.0) -> Array:
    """Pair weights with additive values, as a table for `Expectation`.

    Parameters
    ----------
    weights, values : array_like
        Of shapes that broadcast. Values may be negative.

    Returns
    -------
    structured array
        With the fields ``log_weight`` and ``value``.
    """
    return _pair(log(SumProduct.table(weights)), np.asarray(values, float))


def _mix(a: Array, b: Array) -> Array:
    total = np.logaddexp(a["log_weight"], b["log_weight"])
    with np.errstate(invalid="ignore"):  # two zeros, whose value `_pair` resets
        top = np.maximum(a["log_weight"], b["log_weight"])
        share_a, share_b = np.exp(a["log_weight"] - top), np.exp(b["log_weight"] - top)
        return _pair(total, (share_a * a["value"] + share_b * b["value"]) / (share_a + share_b))


def _chain(a: Array, b: Array) -> Array:
    return _pair(a["log_weight"] + b["log_weight"], a["value"] + b["value"])


def _log_weight(cells: Array) -> Array:
    return cells["log_weight"]


def _records(values: Array, dtype: np.dtype[Any], hint: str) -> Array:
    if values.dtype != dtype:
        raise ValueError(f"its cells have several parts; make them with {hint}")
    if any(np.isnan(values[part]).any() for part in dtype.names or ()):
        raise ValueError("it holds nan")
    return values


Expectation = Semiring(
    "Expectation",
    _mix,
    _chain,
    zero=(-math.inf, 0.0),
    one=(0.0, 0.0),
    dtype=_EXPECTATION,
    from_weight=expectation_cells,
    from_log=_pair,
    to_log=_log_weight,
    coerce=functools.partial(_records, dtype=_EXPECTATION, hint="expectation_cells"),
)


def _best(scores: Array, dtype: np.dtype[Any]) -> Array:
    """Make cells of the best scores along the last axis."""
    cells = np.empty(scores.shape[:-1], dtype)
    k = min(dtype["scores"].shape[0], scores.shape[-1])
    cells["scores"][..., k:] = -np.inf
    cells["scores"][..., :k] = np.sort(scores)[..., : -k - 1 : -1]
    return cells


def _merge(a: Array, b: Array) -> Array:
    zeros = np.zeros_like(a["scores"] + b["scores"])  # to broadcast over more than 32 axes
    return _best(np.concatenate([a["scores"] + zeros, b["scores"] + zeros], -1), a.dtype)


@functools.cache
def _rank_pairs(k: int) -> Array:
    """List the pairs of ranks whose sum can be among the k best: about k log k of them."""
    return np.array([(i, j) for i in range(k) for j in range(k // (i + 1))]).T


def _combine(a: Array, b: Array) -> Array:
    i, j = _rank_pairs(a.dtype["scores"].shape[0])
    return _best(a["scores"][..., i] + b["scores"][..., j], a.dtype)


def _lone(values: Array, to_log: Any, dtype: np.dtype[Any]) -> Array:
    return _best(to_log(values)[..., None], dtype)


@functools.cache
def KBest(k: int) -> Semiring:  # noqa: N802 - it stands among the semirings' names
    """Return the semiring of the `k` best log weights.

    A table's ``values["scores"]`` has a last axis of length `k`: best first, padded with -inf.
    """
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
        raise ModelError(f"KBest needs a positive integer, not {k!r}")
    dtype = np.dtype([("scores", float, (k,))])
    return Semiring(
        f"KBest({k})",
        _merge,
        _combine,
        zero=((-math.inf,) * k,),
        one=((0.0,) + (-math.inf,) * (k - 1),),
        dtype=dtype,
        from_weight=functools.partial(_lone, to_log=log, dtype=dtype),
        from_log=functools.partial(_lone, to_log=_same, dtype=dtype),
        coerce=functools.partial(_records, dtype=dtype, hint="Factor.to"),
    )
