"""Learning a table: counts, divided by their sums."""

import numpy as np

from factorlab.algebra.semirings import log
from factorlab.aliases import Array
from factorlab.cpds.learner import Chart, Learner, Reads, Setting
from factorlab.cpds.priors import BDeu, Dirichlet, Prior
from factorlab.cpds.tabular import Tabular

NOISE_SHARE = 0.2  # of a starting table, which keeps every cell possible


class TableLearner(Learner[Tabular]):
    """Fits a `Tabular`. A row without data or pseudo-counts stays as it is."""

    reads = Reads.COUNTS
    priors = Dirichlet, BDeu

    def __init__(self, cpd: Tabular, setting: Setting) -> None:
        super().__init__(cpd, setting)
        self._allowed = cpd.table > 0
        self._pseudo = np.zeros(cpd.table.shape)
        if isinstance(self.prior, Dirichlet | BDeu):
            self._pseudo = self.prior.pseudo_counts(self._allowed, self.child.name)

    def size(self, cpd: Tabular) -> int:
        """Count the cells that are not structural zeros, less one for each row."""
        return int((self._allowed.sum(-1) - 1).sum())

    def update(self, cpd: Tabular, statistics: tuple[Array]) -> Tabular:
        """Normalise the counts."""
        self.unseen = np.asarray(~statistics[0].any(-1))
        return _normalized(statistics[0] + self._pseudo, cpd.table)

    def start(self, cpd: Tabular, statistics: tuple[Array], rng: "np.random.Generator") -> Tabular:
        """Mix the guessed counts with even rows, or random ones if they must differ."""
        draws = rng.gamma(2.0, size=cpd.table.shape) if self.latent else 1.0
        noise = _normalized(draws * self._allowed, cpd.table).table
        counted = _normalized(statistics[0] * self._allowed + self._pseudo, noise).table
        return Tabular(NOISE_SHARE * noise + (1 - NOISE_SHARE) * counted)

    def log_prior(self, cpd: Tabular) -> float:
        """Return the log-likelihood of the pseudo-counts."""
        if self.prior is None:
            return 0.0
        at = self._pseudo > 0
        return float(self._pseudo[at] @ log(cpd.table[at]))

    def chart(self, cpd: Tabular, statistics: tuple[Array]) -> Chart:
        """Move the logs of the cells that are not zero."""
        at = cpd.table > 0
        logs, steps = np.log(cpd.table[at]), (statistics[0] + self._pseudo + 1)[at] ** -0.5

        def table(vector: Array) -> Tabular:
            scores = np.full(at.shape, -np.inf)
            scores[at] = logs + steps * vector
            return _normalized(np.exp(scores - scores.max(-1, keepdims=True)), cpd.table)

        def gradient(vector: Array, statistics: tuple[Array]) -> Array:
            counts = statistics[0] + self._pseudo
            return np.asarray(
                steps * (counts - counts.sum(-1)[..., None] * table(vector).table)[at]
            )

        return Chart(len(logs), table, gradient)

    def conjugate(self, statistics: tuple[Array]) -> tuple[Prior, float]:
        """Add the counts to the pseudo-counts."""
        from scipy.special import gammaln

        if not self._pseudo[self._allowed].all():
            return super().conjugate(statistics)

        def log_beta(counts: Array) -> float:
            return float(gammaln(counts[self._allowed]).sum() - gammaln(counts.sum(-1)).sum())

        counts = self._pseudo + statistics[0]
        return Dirichlet(counts), log_beta(counts) - log_beta(self._pseudo)


def _normalized(counts: Array, otherwise: Array) -> Tabular:
    sums = counts.sum(-1, keepdims=True)
    if not sums.all():
        counts = np.where(sums > 0, counts, otherwise)
        sums = counts.sum(-1, keepdims=True)
    return Tabular.of_distributions(counts / sums)
