"""Weighted means and scatter, kept as square roots so that no digits cancel."""

import contextlib
import functools
from dataclasses import dataclass

import numpy as np

from factorlab.aliases import Array

CANCELLING = 1e-3  # a variance that is a smaller share of its raw moment is found again
ILL_CONDITIONED = 1e-5  # so is a scaled scatter with a smaller pivot, by QR
ROUNDING = 1e-14  # and a smaller pivot than this is nothing else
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
    def of(
        cls, weights: Array, points: Array, spread: Array | None = None, diagonal: bool = False
    ) -> "Moments":
        """Sum over cases, from weights (states, cases) and points (states or 1, m, cases).

        `spread` (states, m, m) is the weighted sum of the points' own covariances. With
        `diagonal`, the scatter is taken as zero between components.

        Each of three methods, from the quickest, passes on the states in which it lost digits.
        """
        states, m = len(weights), points.shape[1]
        if len(points) == 1 and (diagonal or 1 < states > m / 4):
            total, mean, scatter, again = _about_one_centre(weights, points[0], diagonal)
        else:
            total, mean, scatter = weights.sum(1), np.zeros((states, m)), np.zeros((states, m, m))
            again = np.flatnonzero(total)

        def deviations(at: Array) -> Array:
            own, shares = points[at] if len(points) > 1 else points, weights[at]
            mean[at] = (own @ shares[..., None])[..., 0] / total[at, None]
            rows: Array = own - mean[at, :, None]
            rows *= np.sqrt(shares[:, None])
            return rows

        step = max(1, CACHE_CELLS // max(1, points[0].size))
        for start in range(0, len(again), step):
            rows = deviations(again[start : start + step])
            scatter[again[start : start + step]] = rows @ rows.mT
        scatter = scatter if spread is None else scatter + spread
        if diagonal:
            return cls(total, mean, np.sqrt(np.maximum(scatter * np.eye(m), 0.0)))
        root, least = square_root(scatter)
        for state in np.flatnonzero((least < ILL_CONDITIONED) & (total > 0)):
            own = np.zeros((m, m)) if spread is None else square_root(spread[state])[0]
            root[state] = triangle(deviations(np.array([state]))[0].T, own)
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


def _about_one_centre(weights: Array, points: Array, diagonal: bool) -> tuple[Array, ...]:
    """Return the weights, means and scatter by one matrix product, and the states in doubt."""
    (m, n), centre = points.shape, points.mean(1)
    left, right = _pairs(m, diagonal)
    sums, step = np.zeros((len(weights), 1 + m + len(left))), max(256, CACHE_CELLS // len(left))
    terms = np.ones((sums.shape[1], min(n, step)))
    for start in range(0, n, step):
        block = terms[:, : n - start]
        x, products = block[1 : 1 + m], block[1 + m :]
        np.subtract(points[:, start : start + step], centre[:, None], out=x)
        if diagonal:
            np.square(x, out=products)
        for i in range(0 if diagonal else m):
            np.multiply(x[i], x[i:], out=products[i * (2 * m + 1 - i) // 2 :][: m - i])
        sums += weights[:, start : start + step] @ block.T
    total, first, raw = sums[:, 0], sums[:, 1 : 1 + m], sums[:, 1 + m :]
    shift = first / np.where(total > 0, total, 1.0)[:, None]
    scatter, centred = np.zeros((len(total), m, m)), raw - first[:, left] * shift[:, right]
    scatter[:, left, right] = scatter[:, right, left] = centred
    doubtful = (centred < CANCELLING * raw)[:, left == right].any(1)
    return total, centre + shift, scatter, np.flatnonzero(doubtful)


@functools.lru_cache(maxsize=16)
def _pairs(m: int, diagonal: bool) -> tuple[Array, ...]:
    return np.diag_indices(m) if diagonal else np.triu_indices(m)


def square_root(matrix: Array) -> tuple[Array, Array]:
    """Return r with ``r.T @ r = matrix``, and its least pivot at a diagonal of ones."""
    scales = np.sqrt(np.maximum(np.diagonal(matrix, axis1=-2, axis2=-1), 0.0))
    safe = np.where(scales > 0, scales, 1.0)
    scaled = matrix / safe[..., None] / safe[..., None, :]
    pivots = np.zeros(1)
    with contextlib.suppress(np.linalg.LinAlgError):
        root = np.linalg.cholesky(scaled).mT
        pivots = np.diagonal(root, axis1=-2, axis2=-1) ** 2
    if pivots.min(initial=1.0) < ROUNDING:
        pivots, vectors = np.linalg.eigh(scaled)
        root = np.sqrt(np.where(pivots < ROUNDING, 0.0, pivots))[..., None] * vectors.mT
    return root * scales[..., None, :], pivots.min(-1, initial=1.0)


def triangle(*blocks: Array) -> Array:
    """Condense blocks of rows (..., any, m), at least m in all, to m with the same scatter."""
    return np.asarray(np.linalg.qr(np.concatenate(blocks, -2), "r"))
