"""Compare a program's outputs across rows, whose scales may lie far beyond float64."""

import numpy as np

from factorlab.algebra.tables import Results, Scaling
from factorlab.aliases import Array

NOTHING = -1e300  # the exponent of a zero


def in_proportion(results: Results, output: int, groups: int, parts: int) -> Array:
    """Return an output as (groups, parts, cells of a group, rows), where rows come part by part.

    Each group and row has a scale of its own, a power of two, that all its parts share.
    """
    cells = results.cells[results.starts[output] : results.starts[output + 1]]
    cells = cells.reshape(groups, len(cells) // groups, parts, -1).swapaxes(1, 2)
    shifts = results.shifts[output].reshape(parts, 1, -1)
    if results.scaling is not Scaling.POWERS:
        logs = cells + (shifts - shifts.max(0))
        with np.errstate(under="ignore"):
            return np.asarray(np.exp(logs - logs.max((1, 2), keepdims=True, initial=NOTHING)))
    if parts == 1:
        return cells
    fractions, powers = np.frexp(cells)
    powers = np.where(fractions > 0, powers + shifts, NOTHING)
    with np.errstate(under="ignore"):
        return np.asarray(fractions * np.exp2(powers - powers.max((1, 2), keepdims=True)))
