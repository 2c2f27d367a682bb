"""Whether Markov chains have mixed, from traces of shape (chains, draws, ...).

Both measures split each chain in two, so that a drift shows too (Gelman et al., 2013).
"""

import numpy as np

from factorlab.aliases import Array


def r_hat(traces: Array) -> Array:
    """Return split R-hat (...): near 1 once mixed, and inf for chains stuck at different values."""
    _, within, pooled = _variances(traces)
    with np.errstate(all="ignore"):
        return np.where(pooled > 0, np.sqrt(pooled / within), 1.0)


def effective_size(traces: Array) -> Array:
    """Return how many independent draws (...) would give as exact a mean, at most all."""
    centred, within, pooled = _variances(traces)
    halves, n = centred.shape[:2]
    power = (np.abs(np.fft.rfft(centred, 2 * n, axis=1)) ** 2).mean(0)
    covariances = np.fft.irfft(power, axis=0)[: n - n % 2] / (n - 1)
    correlations = 1 - (within - covariances) / np.where(pooled > 0, pooled, 1)
    # Geyer's initial monotone sequence: sums of neighbouring lags are positive, and fall.
    pairs = np.minimum.accumulate(correlations[::2] + correlations[1::2]).clip(0)
    return np.asarray(halves * n / np.where(pooled > 0, 2 * pairs.sum(0) - 1, 1).clip(1))


def _variances(traces: Array) -> tuple[Array, Array, Array]:
    """Return the centred halves, the variance within them, and that of all together."""
    n = traces.shape[1] // 2
    halves = np.concatenate([traces[:, :n], traces[:, -n:]]) - 1.0 * traces[0, 0]
    within, means = halves.var(1, ddof=1).mean(0), halves.mean(1)
    return halves - means[:, None], within, within * (n - 1) / n + means.var(0, ddof=1)
