"""Weighted means and scatter, kept as square roots so that no digits cancel."""

from dataclasses import dataclass

import numpy as np

from factorlab.aliases import Array

ILL_CONDITIONED = 1e-5  # a scaled scatter with a smaller eigenvalue is found again, by QR
CACHE_CELLS = 1 << 15


@dataclass(frozen=True)
class Moments:
    """Sufficient statistics of vectors of length m, for each of some states. They add up.

    Attributes
    ----------
    weight : (P...) array
    mean : (P..., m) array
    root : (P..., m, m) array
        ``root.T @ root`` is the weighted sum of outer products of deviations from the mean.
    """

    weight: Array
    mean: Array
    root: Array

    @classmethod
    def of(cls, weights: Array, points: Array, spread: Array | None = None) -> "Moments":
        """Sum over cases, from weights (states, cases) and points (states or 1, m, cases).

        `spread` (states, m, m) is the weighted sum of the points' own covariances.
        """
        states, m = len(weights), points.shape[1]
        total, scatter = weights.sum(1), np.empty((states, m, m))
        sums = weights @ points[0].T if len(points) == 1 else (points @ weights[..., None])[..., 0]
        mean = sums / np.where(total > 0, total, 1.0)[:, None]

        def deviations(at: slice | int) -> Array:
            rows: Array = points[at if len(points) > 1 else 0] - mean[at, :, None]
            rows *= np.sqrt(weights[at, None])
            return rows

        step = max(1, CACHE_CELLS // max(1, points[0].size))
        for start in range(0, states, step):
            rows = deviations(slice(start, start + step))
            scatter[start : start + step] = rows @ rows.mT
        root, least = square_root(scatter if spread is None else scatter + spread)
        for state in np.flatnonzero((least < ILL_CONDITIONED) & (total > 0)).tolist():
            own = np.zeros((m, m)) if spread is None else square_root(spread[state])[0]
            root[state] = triangle(deviations(state).T, own)
        return cls(total, mean, root)

    @classmethod
    def pooled(cls, parts: "Moments") -> "Moments":
        """Add up over the first axis."""
        weight, heaviest = parts.weight.sum(0), parts.weight.argmax(0)
        shares = parts.weight / np.where(weight > 0, weight, 1.0)
        centre = np.take_along_axis(parts.mean, heaviest[None, ..., None], 0)[0]
        shift = (shares[..., None] * (parts.mean - centre)).sum(0)
        apart = np.sqrt(parts.weight)[..., None] * (parts.mean - centre - shift)
        return cls(weight, centre + shift, triangle(*parts.root, np.moveaxis(apart, 0, -2)))

    def __add__(self, other: "Moments") -> "Moments":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return self.pooled(Moments(*map(np.array, pairs)))

    def __mul__(self, factor: float) -> "Moments":
        return Moments(self.weight * factor, self.mean, self.root * factor**0.5)

    def __getitem__(self, index: int) -> "Moments":
        return Moments(self.weight[index, ...], self.mean[index], self.root[index])

    def reshape(self, *shape: int) -> "Moments":
        """Rearrange the states."""
        m = self.mean.shape[-1]
        weight = self.weight.reshape(shape)
        shape = weight.shape
        return Moments(weight, self.mean.reshape(*shape, m), self.root.reshape(*shape, m, m))


def square_root(matrix: Array) -> tuple[Array, Array]:
    """Return r with ``r.T @ r = matrix``, and the least eigenvalue at a diagonal of ones."""
    scales = np.sqrt(np.maximum(np.diagonal(matrix, axis1=-2, axis2=-1), 0.0))
    safe = np.where(scales > 0, scales, 1.0)
    values, vectors = np.linalg.eigh(matrix / safe[..., None] / safe[..., None, :])
    root = np.sqrt(np.maximum(values, 0.0))[..., None] * vectors.mT * scales[..., None, :]
    return root, values.min(-1, initial=1.0)


def triangle(*blocks: Array) -> Array:
    """Condense blocks of rows (..., any, m), at least m in all, to m with the same scatter."""
    return np.asarray(np.linalg.qr(np.concatenate(blocks, -2), "r"))
