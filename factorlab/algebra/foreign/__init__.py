"""Tables that are JAX or PyTorch arrays. Only this file is loaded until one is seen."""

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from factorlab.algebra.semiring import Semiring

_PLAIN = frozenset([np.ndarray, np.float64, float, int, bool, str, type(None)])


def find_foreign(value: Any) -> Any:
    """Return a JAX or PyTorch array in `value` or in its nested lists, or None."""
    jax, torch = sys.modules.get("jax"), sys.modules.get("torch")
    if not (jax or torch) or type(value) in _PLAIN:
        return None
    if isinstance(value, list | tuple):
        found = () if _PLAIN.issuperset(map(type, value)) else map(find_foreign, value)
        return next((array for array in found if array is not None), None)
    kinds = getattr(jax, "Array", ()), getattr(torch, "Tensor", ())
    return value if isinstance(value, kinds) else None


def any_foreign(soft: Any) -> bool:
    """Say whether a mapping has such an array, or a factor of one, among its values."""
    if "jax" not in sys.modules and "torch" not in sys.modules:
        return False
    values = soft.values() if isinstance(soft, Mapping) else ()
    return any(getattr(x, "foreign", None) is True or find_foreign(x) is not None for x in values)


def table_of(values: Any, semiring: Semiring) -> Any:
    """Check and copy a user's table, into a NumPy array or into `cells.Cells`."""
    if find_foreign(values) is None:
        return semiring.table(values)
    from factorlab.algebra.foreign.factor import as_table

    return as_table(values, semiring)


def factor_around(variables: Any, cells: Any) -> Any:
    """Make a factor around `cells.Cells`, without checks."""
    from factorlab.algebra.foreign.factor import hold

    return hold(variables, cells)
