"""A factor's table as text, or as a pandas Series."""

from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.aliases import Array

if TYPE_CHECKING:
    import pandas as pd

    from factorlab.algebra.factor import Factor


def as_series(factor: "Factor") -> "pd.Series[Any]":
    """List the cells, with one index level for each batch axis and variable."""
    import pandas as pd

    levels: list[Any] = [range(n) for n in factor.batch_shape]
    levels += [pd.Index(v.states, tupleize_cols=False) for v in factor.variables]
    names = [None] * len(factor.batch_shape) + list(factor.names)
    values = factor.values.ravel()
    cells = values.tolist() if values.dtype.names else values.copy()
    if len(levels) > 1:
        return pd.Series(cells, pd.MultiIndex.from_product(levels, names=names))
    return pd.Series(cells, pd.Index(levels[0], name=names[0]) if levels else None)


def as_text(factor: "Factor", table: Array, in_logs: bool) -> str:
    """Write a small table with one cell a line, and any other as NumPy does."""
    batch = f", batch {factor.batch_shape}" if factor.batch_shape else ""
    logs = ", shown as logs" if in_logs else ""
    head = f"Factor({', '.join(factor.names)}; {factor.semiring}{batch}{logs})"
    if batch or table.size > 64:
        return f"{head}\n{np.array2string(table, threshold=64, edgeitems=2)}"
    widths = [max(len(str(state)) for state in v.states) for v in factor.variables]
    lines = [head]
    for at in np.ndindex(table.shape):
        labels = zip(factor.variables, at, widths, strict=True)
        cell = f"{table[at]:.6g}" if table.dtype == float else str(table[at])
        lines.append("  ".join(["", *(f"{v.states[i]!s:{w}}" for v, i, w in labels), cell]))
    return "\n".join(lines)
