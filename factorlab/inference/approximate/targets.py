"""The posterior of one case, as something that Gibbs chains can run on."""

import math
from collections.abc import Callable

import numpy as np

from factorlab.algebra.gaussian import PRECISION
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.tables import Tables
from factorlab.aliases import Array
from factorlab.errors import ModelError, listing
from factorlab.inference.approximate.chains import Sampler
from factorlab.inference.approximate.graph import Given, bounds
from factorlab.inference.approximate.rows import Rows
from factorlab.inference.engine import Engine
from factorlab.inference.hybrid import Conditioned
from factorlab.inference.hybrid_beliefs import reduce
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot
from factorlab.planning.program import Goal

Chain = tuple[Array, Array]  # states (variables, samples) and values (components, samples)
CHIB_DRAWS, LOOKS = 50, 200  # from each chain, for the evidence and for a trap
SAMPLED = "Bethe, from the samples"  # where propagation does not converge
MOST_CELLS = 1 << 23  # that it reads


class Tabled:
    """A case of a model of tables, or of one whose continuous variables `solved` integrates out.

    Attributes
    ----------
    independent : bool
        Whether everything hidden is one block, so that the draws are exact.
    estimate : str
        What `total` is.
    """

    def __init__(self, sampler: Sampler, case: Cases, solved: Conditioned | None = None) -> None:
        self.sampler, self.solved, self.given = sampler, solved, sampler.graph.given(case)
        self.known = np.maximum(case.states[: len(sampler.graph.sizes), 0], 0)
        self.moves = sampler.blocks(case.observed, sampler.tight(self.given))
        self.independent = bool(sampler.whole(case.observed))
        self.estimate = "exact" if self.independent else "Bethe"
        if self.independent:
            self._tables = self.moves[0][0].tables(self.given)
            self._total = self.moves[0][0].total(self._tables, self.known) + self.given.offsets[0]
        else:
            bethe = sampler.engine.solve(self.given)
            self._total, self._beliefs = bethe.totals[0], bethe.beliefs[0]
            if not bethe.diagnostics["converged"][0]:
                self.estimate = SAMPLED

    def chain(
        self, shifts: Array, burn_in: int, n: int, rng: "np.random.Generator"
    ) -> Chain | None:
        """Run one chain from near `shifts`, or return None if the case is impossible."""
        if self._total == -math.inf:
            return None
        if self.independent:
            block = self.moves[0][0]
            states = self.known[:, None].astype(self.sampler.dtype).repeat(n, 1)
            states[block.free] = block.draw(self._tables, self.known, n, rng)
        elif (start := self.sampler.start(self.given, shifts)) is None:
            return None
        else:
            states = self.sampler.run(self.moves, self.given, start, burn_in + n, rng)[:, burn_in:]
        return states, np.empty((0, n)) if self.solved is None else self.solved.complete(
            states, rng
        )

    def total(self, chains: list[Chain]) -> float:
        """Return the log evidence."""
        offset = np.sum(self.solved.offset) if self.solved else 0.0
        return float(offset + (self._sampled(chains) if self.estimate == SAMPLED else self._total))

    def trapped(self, chains: list[Chain]) -> str:
        """Name a variable with a probable state that all chains missed, as R-hat cannot."""
        if self.estimate != "Bethe":  # the draws are exact, or the beliefs are no guide
            return ""
        reached, starts = np.zeros(len(self._beliefs), bool), self.sampler.graph.starts[:-1, None]
        for states, _ in chains:
            reached[starts + states[:, :: math.ceil(states.shape[1] / LOOKS)]] = True
        return self.sampler.engine.trapped(self.given, self._beliefs, reached)

    def _sampled(self, chains: list[Chain]) -> float:
        """Return the mean log weight plus the Bethe entropy of the samples' frequencies."""
        graph, n = self.sampler.graph, chains[0][0].shape[1]
        step = math.ceil(n * len(chains) * len(graph.ends) / MOST_CELLS)
        states = np.hstack([chain[0][:, ::step] for chain in chains]).T.astype(np.int64)

        def entropies(cells: Array, sizes: Array) -> Array:
            shares = np.bincount((bounds(sizes)[:-1] + cells).ravel(), minlength=sizes.sum()) / len(
                cells
            )
            terms = shares * np.log(np.where(shares > 0, shares, 1.0))
            return -np.add.reduceat(terms, bounds(sizes)[:-1])

        entropy = entropies(graph.positions(states), graph.cells).sum()
        entropy += entropies(states, graph.sizes) @ (1 - np.diff(graph.wiring.spans))
        return float(graph.scores(self.given, states).mean() + entropy)


class Switching:
    """A case in which too many discrete variables meet in one Gaussian to integrate it out.

    A sweep draws all continuous variables given the discrete ones, and then the reverse.
    """

    independent, estimate = False, "Chib"

    def __init__(self, exact: Engine, case: Cases, make: Callable[[Snapshot], Sampler]) -> None:
        self.case, self.exact, model = case, exact, exact.snapshot
        example = self._knowing(np.zeros(len(model.variables), int))
        reduction = reduce(exact, example)
        self.solved = Conditioned(reduction, example)
        self._emitted, gaussians = reduction.emit(case)
        for factor in gaussians:
            rows = np.where(factor.rows[..., PRECISION:] < 0, factor.rows, 0.0)
            hidden = [v.name for v in factor.discrete if model.number[v.name] not in case.observed]
            if hidden and np.ptp(rows.reshape(-1, *rows.shape[-2:]), axis=0).any():
                raise ModelError(
                    f"an exact relation on {factor.continuous[-1].name!r} depends on "
                    f"{listing(hidden)}, which would trap every chain; give it noise"
                )
        self._rows = Rows(gaussians, model.offsets, model.components)
        scopes = [
            *reduction.inner.snapshot.varying[: len(self._emitted)],
            *(f.discrete for f in gaussians),
        ]
        self.sampler = make(Snapshot(model.shown, model.factors, None, scopes, reduced=True))
        sizes = [math.prod([v.size for v in scope]) for scope in scopes]
        self._starts = bounds(np.array([*sizes, *(model.variables[v].size for v in case.weighted)]))
        self._soft = [] if case.likelihoods is None else [case.likelihoods.logs()]
        # The zeros of the tables decide what is possible, and the Gaussians only how probable.
        self._bare = self._given(np.zeros((sum(sizes[len(self._emitted) :]), 1)))
        self.moves = self.sampler.blocks(case.observed, self.sampler.tight(self._bare))

    def _knowing(self, states: Array) -> Cases:
        """Return the case with its discrete variables observed in `states`."""
        model, known = self.exact.snapshot, self.case.states.copy()
        discrete = [v for v, variable in enumerate(model.shown) if variable.discrete]
        known[discrete, 0] = states[discrete]
        return self.case._replace(states=known, observed=self.case.observed.union(discrete))

    def _given(self, logs: Array) -> Given:
        """Return the discrete model, given the Gaussian factors' logs (cells, 1)."""
        tables = Tables(np.concatenate([*self._emitted, logs, *self._soft]), self._starts, True)
        return self.sampler.graph.given(self.case._replace(likelihoods=tables))

    def chain(
        self, shifts: Array, burn_in: int, n: int, rng: "np.random.Generator"
    ) -> Chain | None:
        """Run one chain from near `shifts`, or return None if the case is impossible."""
        sampler = self.sampler
        if (
            sampler.engine.possible(self._bare) is None
            or (state := sampler.start(self._bare, shifts)) is None
        ):
            return None
        states = np.empty((len(state), n), sampler.dtype)
        values = np.empty((len(self.case.values), n))
        for t in range(-burn_in, n):
            drawn = self.solved.complete(state[:, None], rng)
            if t >= 0:
                states[:, t], values[:, t] = state, drawn[:, 0]
            sampler.run(self.moves, self._given(self._rows.logs(drawn)), state, 1, rng)
        return states, values

    def trapped(self, chains: list[Chain]) -> str:
        """Name no variable: there are no beliefs to compare the chains with."""
        return ""

    def total(self, chains: list[Chain]) -> float:
        """Estimate ``log p(e) = log p(d, e) - log E[p(d | x, e)]``, at the last states d."""
        engine, (states, values) = self.sampler.engine, chains[0]
        last, shown = states[:, -1].astype(np.int64), np.arange(engine.graph.shown)
        step, logs = -(-values.shape[1] // CHIB_DRAWS), []
        for x in np.hstack([values[:, ::step] for _, values in chains]).T:
            given = self._given(self._rows.logs(x[:, None]))
            pinned = engine.pinned(given, shown, last[None, shown])
            logs.append(engine.solve(pinned).totals[0] - engine.solve(given).totals[0])
        case = self._knowing(last)
        joint = Conditioned(reduce(self.exact, case), case, Goal.TOTAL).log_evidence()[0]
        return float(joint - LogSumExp.sum(np.array(logs), 0)[0] + math.log(len(logs)))
