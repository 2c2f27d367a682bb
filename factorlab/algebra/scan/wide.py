"""Convert to and from wide floats, in NumPy."""

import numpy as np

from factorlab.algebra.semirings import log
from factorlab.algebra.tables import LOG2
from factorlab.aliases import Array

LOWEST = -1e300  # below the exponent of every weight but zero
BLOCK = 1 << 15  # cells that are converted at once, to stay in the cache


def from_weights(weights: Array) -> Array:
    """Convert plain weights exactly."""
    m, e = np.frexp(weights)
    return np.array([2 * m, np.where(m > 0, e - 1.0, -np.inf)])


def from_logs(logs: Array, out: Array) -> Array:
    """Convert log weights (rows, cells) into `out` (2, rows, cells)."""
    step = max(1, BLOCK // max(1, logs.shape[1]))
    with np.errstate(invalid="ignore"):
        for start in range(0, len(logs), step):
            m, e = out[:, start : start + step]
            np.multiply(logs[start : start + step], 1 / LOG2, out=m)
            np.floor(m, out=e)
            np.fmax(np.exp2(np.subtract(m, e, out=m), out=m), 0.0, out=m)  # a zero gave NaN
    return out


def relative_logs(wide: Array) -> Array:
    """Return the logs of wide floats (2, rows, cells), each row less about its largest."""
    tops = wide[1].max(1, initial=LOWEST)
    logs: Array = log(wide[0]) + LOG2 * (wide[1] - tops[:, None])
    return logs
