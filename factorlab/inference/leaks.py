"""Merge independent causes of one finding into its leak, for all open findings at once."""

import numpy as np

from factorlab.algebra.semirings import log
from factorlab.aliases import Array
from factorlab.cpds.noisy_or import log_not


class Leaks:
    """The leak of each open finding, widened by the diseases that have no other open finding.

    Such a disease ties no chains together, and planning a step for it would cost more than the
    step does. Arrays are (findings, causes, ...), with the leak first and blanks last. The
    methods take the model's log weights (variables, 2, rows), which sum to one for each variable.
    """

    def __init__(self, leaks: list[float], private: list[dict[int, float]]) -> None:
        shape = len(leaks), 1 + max(map(len, private), default=0)
        counts = np.array([*map(len, private)], int)[:, None]
        self._used = (np.arange(shape[1]) <= counts) & (np.arange(shape[1]) > 0)
        self.diseases = np.array([d for each in private for d in each], int)
        strengths = np.zeros(shape)
        strengths[:, 0], strengths[self._used] = leaks, [q for x in private for q in x.values()]
        self._working, self._failing = log(strengths)[..., None], log_not(strengths)[..., None]

    def weights(self, logs: Array) -> Array:
        """Return the log chances (findings, 2, rows) that no cause works, and that one does."""
        *_, quiet, first = self._causes(logs)
        return np.stack([quiet.sum(1), np.logaddexp.reduce(first, 1)], 1)

    def marginals(self, logs: Array, posterior: Array) -> Array:
        """Share the `posterior` (findings, 2, rows) out among `diseases`: (diseases, 2, rows)."""
        absent, present, quiet, first = self._causes(logs)
        earlier = _before(np.logaddexp, first)
        later = _before(np.logaddexp, first[:, ::-1])[:, ::-1]
        others = np.logaddexp(earlier + quiet, later)  # this one does not work, and another does
        some = _divisor(np.logaddexp.reduce(first, 1, keepdims=True))
        off, on = posterior[:, :1], posterior[:, 1:]
        idle = off + on * np.exp(others - some)
        well, spared = (np.exp(x - _divisor(quiet)) for x in (absent, present + self._failing))
        ill = idle * spared + on * np.exp(present + self._working - some)
        return np.stack([idle * well, ill], 2)[self._used]

    def _causes(self, logs: Array) -> tuple[Array, Array, Array, Array]:
        """Return the log chances that each is absent, is present, does not work, works first."""
        absent = np.full((*self._used.shape, logs.shape[2]), -np.inf)
        present = np.zeros(absent.shape)
        absent[self._used], present[self._used] = logs[self.diseases].swapaxes(0, 1)
        quiet = np.logaddexp(absent, present + self._failing)
        return absent, present, quiet, present + self._working + _before(np.add, quiet)


def _before(join: np.ufunc, logs: Array) -> Array:
    """Join, for each cause, all those before it."""
    nothing = np.full_like(logs[:, :1], join.identity)
    return join.accumulate(np.concatenate([nothing, logs[:, :-1]], 1), 1)


def _divisor(logs: Array) -> Array:
    return np.where(logs > -np.inf, logs, 0.0)
