"""Rough guesses at what lies behind some features (rows, f): clusters, or principal components."""

import math

import numpy as np

from factorlab.aliases import Array

TURNS = 10  # of k-means
NOISE = 0.3  # on components of unit variance, so that they determine nothing exactly


def standardised(column: Array) -> Array:
    """Turn states (rows,) or values (rows, dim) into centred features of a spread near one."""
    if column.ndim == 1:
        seen, codes = np.unique(column, return_inverse=True)
        column = np.eye(len(seen), min(len(seen), 256))[codes]
        return np.asarray(column - column.mean(0))
    centred = column - column.mean(0)
    spread = centred.std(0)
    return np.asarray(centred / np.where(spread > 0, spread, 1.0))


def clusters(
    features: Array, k: int, rng: "np.random.Generator", refine: bool, window: int
) -> tuple[Array, Array]:
    """Return each row's cluster and its centre, by greedy k-means++ and, to `refine`, k-means.

    The rows are first averaged over a `window`, in which a lasting state shows better.
    """
    raw, n = features, len(features)
    features = sum(np.roll(raw, shift - window // 2, 0) for shift in range(window)) / np.float64(
        window
    )
    squares = (features**2).sum(1)

    def distances(centres: Array) -> Array:
        return np.asarray(
            np.maximum(squares - 2 * centres @ features.T + (centres**2).sum(1)[:, None], 0)
        )

    centres = features[rng.integers(n, size=k)]
    nearest = distances(centres[:1])[0]
    for i in range(1, k):
        running = (nearest + 1e-12).cumsum()
        tried = running.searchsorted(
            running[-1] * rng.random(2 + int(math.log(k)) if refine else 1)
        )
        options = np.minimum(nearest, distances(features[tried]))
        best = options.sum(1).argmin()
        centres[i], nearest = features[tried[best]], options[best]
    for _ in range(TURNS if refine else 1):
        labels = distances(centres).argmin(0)
        members = labels == np.arange(k)[:, None]
        sizes = members.sum(1)[:, None]
        centres = np.where(sizes > 0, members @ features / np.maximum(sizes, 1), centres)
    return labels, (members @ raw / np.maximum(sizes, 1))[labels]


def components(
    features: Array, d: int, rng: "np.random.Generator", ordered: bool
) -> tuple[Array, Array]:
    """Return `d` noisy principal components (rows, d), and what they explain of the features.

    If the rows are `ordered` in time, the next few count too: a state shows in what follows it.
    """
    n, f = features.shape
    shifts = range(1 + -(-d // f) if ordered else 1)
    stacked = np.hstack([np.roll(features, -shift, 0) for shift in shifts])
    basis = np.linalg.svd(stacked, full_matrices=False)[0][:, :d]
    scores = rng.normal(size=(n, d))
    scores[:, : basis.shape[1]] *= NOISE
    scores[:, : basis.shape[1]] += basis * math.sqrt(n * (1 - NOISE**2))
    return scores, basis @ (basis.T @ features)
