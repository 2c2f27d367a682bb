"""Assertions about semirings and engines."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from factorlab.algebra.semiring import Semiring
from factorlab.aliases import Array
from factorlab.errors import ImpossibleEvidence
from factorlab.models.evidence import Evidence, Soft


def check_semiring(
    semiring: Semiring,
    elements: st.SearchStrategy[Any] | Iterable[Any],
    rtol: float = 1e-9,
    atol: float = 1e-12,
) -> None:
    """Assert the laws of a commutative semiring.

    Parameters
    ----------
    semiring : Semiring
    elements : strategy or iterable
        Cells. From an iterable, every triple is tried, with zero and one among them.
    rtol, atol : float
        How far floats may differ.

    Raises
    ------
    AssertionError
        Naming the law that fails, and the cells that it fails for.
    """

    def check(cells: Iterable[Any]) -> None:
        cells = list(cells)
        dtype = semiring.dtype or _common_dtype([*cells, semiring.zero, semiring.one])
        zero, one, a, b, c = (
            semiring.full(1, x, dtype) for x in (semiring.zero, semiring.one, *cells)
        )
        add, mul = semiring.add, semiring.mul
        laws = {
            "add is commutative": (add(a, b), add(b, a)),
            "mul is commutative": (mul(a, b), mul(b, a)),
            "add is associative": (add(add(a, b), c), add(a, add(b, c))),
            "mul is associative": (mul(mul(a, b), c), mul(a, mul(b, c))),
            "zero is the identity of add": (add(a, zero), a),
            "one is the identity of mul": (mul(a, one), a),
            "zero annihilates": (mul(a, zero), zero),
            "mul distributes over add": (mul(a, add(b, c)), add(mul(a, b), mul(a, c))),
        }
        for law, (left, right) in laws.items():
            if not _close(np.asarray(left), np.asarray(right), rtol, atol):
                raise AssertionError(
                    f"{semiring} breaks '{law}' for a, b, c = {cells}: {left} is not {right}"
                )

    if isinstance(elements, st.SearchStrategy):
        options = settings(
            derandomize=True, deadline=None, report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )  # fmt: skip
        options(given(st.tuples(elements, elements, elements))(check))()
    else:
        for triple in itertools.product([*elements, semiring.zero, semiring.one], repeat=3):
            check(triple)


def _common_dtype(cells: list[Any]) -> Any:
    plain = all(isinstance(cell, bool | int | float | np.generic) for cell in cells)
    return np.array(cells).dtype if plain else object


def _close(left: Array, right: Array, rtol: float, atol: float) -> bool:
    if left.dtype.names:
        return all(_close(left[part], right[part], rtol, atol) for part in left.dtype.names)
    if left.dtype.kind in "fc" or right.dtype.kind in "fc":
        return bool(np.allclose(left, right, rtol, atol))
    return bool(np.array_equal(left, right))


def assert_engines_agree(
    mine: Any,
    reference: Any,
    evidence: Evidence | None = None,
    soft: Soft | None = None,
    rtol: float = 1e-8,
    atol: float = 1e-9,
) -> None:
    """Assert that two engines give the same log evidence and marginals.

    Parameters
    ----------
    mine
        Anything whose ``infer(evidence)`` returns an object with ``log_evidence`` and either
        ``marginal(name)`` or ``marginals()``, of factors or arrays. It is passed ``soft=`` only if
        there is soft evidence. Under impossible evidence it may raise `ImpossibleEvidence`.
    reference
        An engine, such as ``Enumeration(model)``.
    evidence, soft : mapping, optional
    rtol, atol : float

    Raises
    ------
    AssertionError
        Naming the first quantity that differs.
    """

    def compare(what: str, found: Any, expected: Any) -> None:
        found = np.asarray(getattr(found, "values", found), float)
        if found.shape != np.shape(expected) or not np.allclose(found, expected, rtol, atol):
            raise AssertionError(f"{what} is {found}, and should be {expected}, given {evidence}")

    extra = {"soft": soft} if soft else {}
    truth = reference.infer(dict(evidence or {}), **extra)
    try:
        posterior = mine.infer(dict(evidence or {}), **extra)
        log_evidence = posterior.log_evidence
    except ImpossibleEvidence:
        log_evidence = -math.inf
    compare("the log evidence", log_evidence, truth.log_evidence)
    if truth.log_evidence > -math.inf:
        marginal = (
            posterior.marginal if hasattr(posterior, "marginal") else posterior.marginals().get
        )
        for name, expected in truth.marginals().items():
            if expected.variables[0].discrete:
                compare(f"the marginal of {name!r}", marginal(name), expected.values)
            else:
                compare(f"the mean of {name!r}", marginal(name).mean, expected.mean)
                compare(f"the covariance of {name!r}", marginal(name).cov, expected.cov)
