"""Rough guesses at what lies behind some features (rows, f): clusters, or principal components."""

import math

import numpy as np

from factorlab.aliases import Array

TURNS = 10  # of k-means


def standardised(column: Array, each: bool) -> Array:
    """Turn states (rows,) or values (rows, dim) into centred features.

    They have a spread near one: `each` of them, or on average.
    """
    if column.ndim == 1:
        seen, codes = np.unique(column, return_inverse=True)
        column = np.eye(len(seen), min(len(seen), 256))[codes]
        return np.asarray(column - column.mean(0))
    centred = column - column.mean(0)
    spread = centred.std(0 if each else None)
    return np.asarray(centred / np.where(spread > 0, spread, 1.0))


def clusters(
    features: Array, k: int, rng: "np.random.Generator", refine: bool, window: int
) -> tuple[Array, Array]:
    """Return each row's cluster and its centre, by greedy k-means++ and, to `refine`, k-means.

    The rows are first averaged over a `window`, in which a lasting state shows better.
    """
    raw, n = features, len(features)
    features = np.mean([np.roll(raw, shift - window // 2, 0) for shift in range(window)], 0)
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
    features: Array, d: int, rng: "np.random.Generator", ordered: bool, noise: float
) -> tuple[Array, Array]:
    """Return `d` principal components (rows, d), and what they explain of the features.

    They have unit variance, with a share of `noise`, so that they determine nothing exactly.
    If the rows are `ordered` in time, the next few count too: a state shows in what follows it.
    """
    n, f = features.shape
    shifts = range(1 + -(-d // f) if ordered else 1)
    stacked = np.hstack([np.roll(features, -shift, 0) for shift in shifts])
    basis, _, axes = np.linalg.svd(stacked, full_matrices=False)
    # Tied variables need the same signs, or their weights would cancel.
    basis = basis[:, :d] * np.where(axes[:d] @ np.linspace(2, 1, axes.shape[1]) < 0, -1, 1)
    scores = rng.normal(size=(n, d))
    scores[:, : basis.shape[1]] *= noise
    scores[:, : basis.shape[1]] += basis * math.sqrt(n * (1 - noise**2))
    return scores, basis @ (basis.T @ features)
