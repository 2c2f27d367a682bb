"""The density of one component of a Gaussian or a mixture, for a curve."""

import math
from typing import NamedTuple

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.aliases import Array

TAIL = 1e-3  # the weight that may lie in components beyond the ends of a curve


class Components(NamedTuple):
    """Gaussians with weights (k,) that are positive and sum to one, means (k, n), and covs."""

    weights: Array
    means: Array
    covs: Array

    @classmethod
    def of(cls, factor: Factor) -> "Components":
        """Take a factor without batch axes apart, over all its discrete variables.

        Raises
        ------
        ModelError
            If only its moments are known, as from a sampler.
        """
        parts = (factor.components() if isinstance(factor, Mixture) else factor).normalize()
        weights, n = parts.values.ravel(), parts.mean.shape[-1]
        kept = weights > 0
        return cls(
            weights[kept], parts.mean.reshape(-1, n)[kept], parts.cov.reshape(-1, n, n)[kept]
        )

    def curve(self, axis: int, count: int) -> tuple[Array, Array]:
        """Return the centres of `count` even cells, and each component's mean density in each.

        The shapes are (count,) and (k, count). A cell has its exact probability, so a component
        that is narrower than a cell, or a point mass, is never missed.
        """
        means, sds = self.means[:, axis], np.sqrt(self.covs[:, axis, axis])
        heavy = self.weights >= TAIL / len(means)
        low, high = (means - 3.5 * sds)[heavy].min(), (means + 3.5 * sds)[heavy].max()
        margin = (high - low) / count or abs(low) / 10 or 1.0
        edges = np.linspace(low - margin, high + margin, count + 1)
        with np.errstate(all="ignore"):
            scores = np.nan_to_num((edges - means[:, None]) / (math.sqrt(2) * sds[:, None]))
        below = np.frompyfunc(math.erf, 1, 1)(scores).astype(float) / 2
        step = (high - low + 2 * margin) / count
        return edges[:-1] + step / 2, self.weights[:, None] * np.diff(below) / step
