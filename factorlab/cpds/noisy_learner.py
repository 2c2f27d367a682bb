"""Learning a noisy-OR or a noisy-MAX, in time linear in the parents.

Each state of each cause, and the leak, has a row: the distribution of the level that it draws.
It is fitted through its *chances*, of each level given none above it. Those are binomial, with
*hits* and *trials* that follow from cases, or from the expected counts of the chain.
"""

import abc
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from factorlab.algebra.semirings import log
from factorlab.aliases import Array
from factorlab.cpds.chain import table_is_smaller
from factorlab.cpds.design import OneBlock, Parts
from factorlab.cpds.frozen import Frozen
from factorlab.cpds.learner import Block, Chart, Learner, Reads, Setting
from factorlab.cpds.noisy_max import NoisyMax
from factorlab.cpds.noisy_or import NoisyOr, log_not
from factorlab.cpds.optimise import climb
from factorlab.cpds.priors import Dirichlet
from factorlab.cpds.tabular import normalize_rows
from factorlab.errors import listing

STEPS_OF_EM = 5  # before L-BFGS, which cannot find its way back from a chance near 0 or 1

Noisy = TypeVar("Noisy", bound=Frozen)
#: Given the chances (rows, levels): the log-likelihood of any cases, the hits and the trials.
Tally = Callable[[Array], tuple[float, Array, Array]]


class CausesLearner(Learner[Noisy]):
    """Fits the rows (1 + parents' states, levels): the leak's first, the mildest level first."""

    priors = (Dirichlet,)
    #: Turns an axis of the child's states into one of levels, and back.
    order = slice(None)

    def __init__(self, cpd: Noisy, setting: Setting) -> None:
        super().__init__(cpd, setting)
        self._starts = np.cumsum([0, 1, *(parent.size for parent in self.parents)])
        self._tabled, self._complete = table_is_smaller(self.child, self.parents), setting.complete
        self.reads = Reads.ROWS if self._complete and not self._tabled else Reads.COUNTS
        rows = self.rows(cpd)
        is_leak = np.arange(len(rows))[:, None] == 0
        free = np.where(is_leak, "leak" in self.free, bool(self.free - {"leak"})) & (rows > 0)
        self._moves, self._acts = free & ((rows > 0).cumsum(1) > 1), rows[:, 1:].sum(1) > 0
        self._pseudo = np.zeros(rows.shape)
        if isinstance(self.prior, Dirichlet):
            self._pseudo += self.prior.spread("counts", (), self.child.name) * free

    @abc.abstractmethod
    def rows(self, cpd: Noisy) -> Array:
        """Return the CPD's rows."""

    @abc.abstractmethod
    def arguments(self, rows: Array) -> dict[str, Any]:
        """Return the arguments of a CPD with these rows."""

    def size(self, cpd: Noisy) -> int:
        """Count the free chances."""
        return int(self._moves.sum())

    def log_prior(self, cpd: Noisy) -> float:
        """Return the log-likelihood of the pseudo-counts."""
        return self._log_prior(_chances(self.rows(cpd)))

    def start(self, cpd: Noisy, statistics: Any, rng: "np.random.Generator") -> Noisy:
        """Draw chances so small that all causes together do not settle the child."""
        drawn = rng.uniform(0.3, 1, self._moves.shape) / self.child.size
        drawn[0] /= 5
        return self._with(cpd, drawn * min(1.0, 8 / (1 + len(self.parents))))

    def update(self, cpd: Noisy, statistics: Any) -> Noisy:
        """Take a step of EM; with complete data, go on to the top."""
        tally, chances = self._tally(statistics), _chances(self.rows(cpd))
        for _ in range(STEPS_OF_EM if self._complete else 1):
            _, hits, trials = tally(chances)
            np.divide(hits, trials, out=chances, where=self._moves & (trials > 0))
            np.minimum(chances, 1.0, out=chances)  # against rounding
        idle = np.flatnonzero(self._moves.any(1) & ~(self._moves * trials).any(1))
        self.note = ""
        if len(idle):
            names = ["the leak", *(f"{v.name}={x}" for v in self.parents for x in v.states)]
            self.note = f"the data say nothing of the effect of {listing([names[i] for i in idle])}"
        if self._complete:
            size, at, objective = self._coordinates(chances, trials)
            best, self.converged = climb(lambda v: objective(v, tally), np.zeros(size), 1000, 1e-12)
            chances = at(best)
        return self._with(cpd, chances)

    def chart(self, cpd: Noisy, statistics: Any) -> Chart:
        """Move the log odds of the chances that are neither 0 nor 1."""
        chances = _chances(self.rows(cpd))
        size, at, objective = self._coordinates(chances, self._tally(statistics)(chances)[2])
        return Chart(
            size,
            lambda vector: self._with(cpd, at(vector)),
            lambda vector, statistics: objective(vector, self._tally(statistics))[1],
        )

    def _coordinates(
        self, start: Array, trials: Array
    ) -> tuple[int, Callable[[Array], Array], Callable[[Array, Tally], tuple[float, Array]]]:
        from scipy.special import expit, logit

        moves = self._moves & (start > 0) & (start < 1)
        steps = (trials * start * (1 - start) + 1)[moves] ** -0.5

        def at(vector: Array) -> Array:
            chances = start.copy()
            chances[moves] = expit(np.clip(logit(start[moves]) + steps * vector, -300, 36))
            return chances

        def objective(vector: Array, tally: Tally) -> tuple[float, Array]:
            value, hits, trials = tally(chances := at(vector))
            return value + self._log_prior(chances), steps * (hits - trials * chances)[moves]

        return len(steps), at, objective

    def _with(self, cpd: Noisy, chances: Array) -> Noisy:
        """Return the CPD with the free ones of these chances."""
        rows = _rows(np.where(self._moves, chances, _chances(self.rows(cpd))))
        arguments = self.arguments(rows)
        return cpd.replace(**{name: arguments[name] for name in self.free})

    def _log_prior(self, chances: Array) -> float:
        at = self._pseudo > 0
        return float(self._pseudo[at] @ log(_rows(chances)[at]))

    def _tally(self, statistics: Any) -> Tally:
        pseudo, k, order = self._pseudo, self.child.size, self.order
        if self.reads is Reads.COUNTS and not self._tabled:
            # A link shows a draw that is above the worst so far, and else only a bound on it.
            leak = np.eye(k, 1)[..., None] * statistics[0][order]
            links = np.concatenate([leak, *(n[order, :, order] for n in statistics[1:])], 1)
            hits = np.triu(links.transpose(1, 0, 2), 1).sum(1) + pseudo
            bounds = np.einsum("ara->ra", links)
            trials = hits.cumsum(1) + np.pad(bounds[:, :-1], [(0, 0), (1, 0)]).cumsum(1)
            return lambda _: (0.0, hits, trials)
        if self._tabled:
            *parents, value = at = np.nonzero(statistics[0])
            statistics = OneBlock(Block(value, parents, statistics[0][at]))
        cells = statistics.total(lambda block: len(block.value)) * (k + len(self.parents))
        parts = Parts(statistics, self._read, 1, cells)

        def tally(chances: Array) -> tuple[float, Array, Array]:
            rates = -log_not(chances[:, 1:])
            values, hits, trials = parts.total(lambda _, p: _count(rates, *p), (3, *rates.shape))[0]
            hits, trials = (np.column_stack([0 * x[:, 0], x]) for x in (hits, trials))
            return values.sum(), hits * chances + pseudo, trials + pseudo.cumsum(1)

        return tally

    def _read(self, block: Block) -> list[tuple[int, tuple[Any, Array, Array]]]:
        """Return which rows act in each case, its weight at its level, and each row's weights."""
        from scipy import sparse

        n, k = len(block.value), self.child.size
        rows = np.array([np.zeros(n, int), *block.parents]).T + self._starts[:-1]
        acts = self._acts[rows]
        ends = np.append(0, acts.sum(1).cumsum())
        acting = sparse.csr_array((np.ones(ends[-1]), rows[acts], ends), (n, len(self._acts)))
        weights = (block.value[:, None] == np.arange(k)[self.order]) * block.weights[:, None]
        return [(0, (acting, weights[:, 1:], (acting.T @ weights).cumsum(1)))]


def _count(rates: Array, acting: Any, weights: Array, at_most: Array) -> Array:
    """Return, each as (rows, levels - 1): log-likelihoods, hits over the chances, and trials.

    A case has no hit above its level, and one or more at it. Rates, ``-log(1 - chance)``, add up.
    """
    some = np.where(weights > 0, -np.expm1(-(acting @ rates)), 1.0)
    values = -np.where(at_most[:, :-1] > 0, rates, 0.0) * at_most[:, :-1]
    values[0] += (weights * log(some)).sum(0)
    return np.array([values, acting.T @ (weights / np.where(some > 0, some, 1.0)), at_most[:, 1:]])


def _chances(rows: Array) -> Array:
    """Return the probability of each level given none above it, which for the first is one."""
    below = rows.cumsum(1)
    return np.asarray(np.divide(rows, below, out=np.ones(rows.shape), where=below > 0))


def _rows(chances: Array) -> Array:
    """Undo `_chances`."""
    rows = chances.copy()
    rows[:, :-1] *= np.cumprod(1 - chances[:, :0:-1], 1)[:, ::-1]
    return rows


class NoisyOrLearner(CausesLearner[NoisyOr]):
    """Fits a `NoisyOr`."""

    def rows(self, cpd: NoisyOr) -> Array:
        """Return the CPD's rows, of which each parent's first does nothing."""
        on = np.zeros(self._starts[-1])
        on[0], on[2::2] = cpd.leak, cpd.strengths
        return np.column_stack([1 - on, on])

    def arguments(self, rows: Array) -> dict[str, Any]:
        """Return the arguments of a CPD with these rows."""
        return {"strengths": rows[2::2, 1], "leak": rows[0, 1]}


class NoisyMaxLearner(CausesLearner[NoisyMax]):
    """Fits a `NoisyMax`."""

    def __init__(self, cpd: NoisyMax, setting: Setting) -> None:
        self.order = slice(None, None, -1 if cpd.descending else 1)
        super().__init__(cpd, setting)

    def rows(self, cpd: NoisyMax) -> Array:
        """Return the CPD's rows."""
        return normalize_rows(np.vstack([cpd.leak, *cpd.effects]))[:, self.order]

    def arguments(self, rows: Array) -> dict[str, Any]:
        """Return the arguments of a CPD with these rows."""
        leak, *effects = np.split(rows[:, self.order], self._starts[1:-1])
        return {"effects": effects, "leak": leak[0]}
