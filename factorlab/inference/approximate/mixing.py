"""How well Markov chains have mixed: split R-hat, and batch means.

A state's probability counts as the mean of its indicator. Each chain is cut into `BATCHES` equal
stretches, and their means are compared with that of all chains, so chains that disagree also
widen the standard errors.
"""

from collections.abc import Iterable

import numpy as np

from factorlab.aliases import Array

BATCHES = 10


def batch_moments(
    columns: Iterable[tuple[Array, int]], rows: int, chains: int, samples: int
) -> tuple[Array, Array]:
    """Return each stretch's means and mean squares, both (rows, stretches, cells).

    Each column is a variable's samples, (rows, samples) with its number of states, or
    (rows, samples, dim) with 0. The chains lie one after another.
    """
    count = rows * chains * BATCHES
    stretch = np.arange(rows * samples) * (chains * BATCHES) // samples
    lengths, starts = np.bincount(stretch)[:, None], np.searchsorted(stretch, np.arange(count))
    means, squares = [np.empty((count, 0))], [np.empty((count, 0))]
    for x, k in columns:
        if k:
            sums = np.bincount(k * stretch + x.ravel(), minlength=k * count).reshape(count, k)
            means.append(sums / lengths)
            squares.append(means[-1])
        else:
            centred = (x - x[:, :1]).reshape(rows * samples, x.shape[2])
            means.append(np.add.reduceat(centred, starts) / lengths)
            squares.append(np.add.reduceat(centred**2, starts) / lengths)
    shape = rows, chains * BATCHES, sum(part.shape[1] for part in means)
    return np.hstack(means).reshape(shape), np.hstack(squares).reshape(shape)


def mixing(means: Array, squares: Array, samples: int) -> tuple[Array, Array, Array]:
    """Return R-hat, the effective sample size and the standard error, each (rows, cells).

    What never varies has an R-hat of 1, an error of 0, and all samples as effective.
    """
    rows, stretches, cells = means.shape
    shape = rows, 2 * stretches // BATCHES, BATCHES // 2, cells
    halves = means.reshape(shape).mean(2)
    within = np.maximum(squares.reshape(shape).mean(2) - halves**2, 0.0).mean(1)
    between, errors = halves.var(1), means.var(1, ddof=1) / stretches
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hats = np.where(between > 0, np.sqrt(1 + between / within), 1.0)
        effective = np.where(errors > 0, (within + between) / errors, samples)
    return r_hats, np.minimum(effective, samples), np.sqrt(errors)
