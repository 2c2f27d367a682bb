"""Single policy updating, and the searches built on it. Each row holds one strategy."""

import contextlib
import graphlib
import itertools
import math
from collections.abc import Iterator

import numpy as np

from factorlab.algebra.tables import Results, Scaling, per_table
from factorlab.aliases import Array, Seed
from factorlab.inference.decisions.relevance import Relevance
from factorlab.inference.decisions.worth import ALL_PARTS, Part, Worth, in_proportion

TIE = 1e-12  # relative to the gains and losses that are compared
TREMBLE = 2.0**-60  # reaches every situation, and is lost in the rounding of every sum
BATCH_CELLS = 1 << 16  # of the policies that an exhaustive search weighs at once
MOST_SWEEPS = 1000


def update_all(worth: Worth) -> Array | None:
    """Solve a soluble diagram by updating every policy from each down pass.

    After pass ``k`` the last ``k`` decisions are settled, as in one update at a time, and usually
    all are after a few. Each decision here sees all utilities, sunk ones too. Returns the policies
    (cells, 1), or None if those may have drowned a difference.
    """
    policies, chosen = worth.uniform(), None
    actions = np.array(worth.actions, int)
    counts = actions.repeat(np.array(worth.counts, int) // actions)  # of each situation
    starts = np.concatenate([[0], counts.cumsum()])
    places = np.arange(len(policies))[:, None]
    for _ in worth.actions:
        results = worth.run(policies, [Part.EXCESS])
        scores = results.cells[1:]
        best = per_table(np.maximum, scores, starts).repeat(counts, 0)
        in_logs = results.scaling is not Scaling.POWERS
        good = scores >= (best - TIE if in_logs else best * (1 - TIE))
        last, chosen = chosen, per_table(np.minimum, np.where(good, places, len(places)), starts)
        if not worth.even:
            good[chosen] = False
            if (good & (scores > (-math.inf if in_logs else 0))).any():
                return None
        policies[:], policies[chosen] = TREMBLE, 1.0
        if last is not None and (last == chosen).all():
            break
    return np.floor(policies)


class Updater:
    """Improves strategies one decision at a time, for the utilities that it can affect."""

    def __init__(self, worth: Worth, relevance: Relevance) -> None:
        self.worth, self.relevance = worth, relevance

    def solve(self, max_search: float, restarts: int, seed: Seed) -> tuple[Array, bool]:
        """Solve block after block; return the policies (cells, 1), and if they are optimal."""
        policies, cyclic, rng = self.worth.uniform(), self.relevance.cyclic, None
        for block in self.relevance.blocks:
            if block[0] not in cyclic:
                self.update(policies, block[0])
                continue
            self.worth.require(restarts)
            best = self.exhaust(policies, block, restarts, max_search / len(cyclic))
            if best is None:
                rng = rng or np.random.default_rng(seed)
                best = self.climb(policies, block, restarts, rng)
            policies = best
        return policies, rng is None

    def table(self, policies: Array, d: int, groups: int | None = None) -> Array:
        """View a decision's policy as (situations, actions, rows), or in so many equal groups."""
        start, stop = self.worth.starts[d : d + 2]
        groups = groups or (stop - start) // self.worth.actions[d]
        return policies[start:stop].reshape(groups, -1, policies.shape[1])

    def update(self, policies: Array, d: int, last: Results | None = None) -> Results | None:
        """Give decision `d` its best reply to the rest of each row.

        Returns None if that changed anything, and otherwise the pass, which can be the `last` one
        of the next update.
        """
        policy, steers = self.table(policies, d), self.relevance.steers[d]
        parts = ALL_PARTS if steers else [Part.EXCESS] if self.worth.even else ALL_PARTS[:2]
        if len(parts) == 1 and last is not None and last.cells.shape[1] == policies.shape[1]:
            results = last
        else:
            counted = self.relevance.affects[d] if len(parts) > 1 else None
            results = self.worth.run(policies, parts, counted)
        weights = in_proportion(results, 1 + d, len(policy), len(parts))
        gain, loss = weights[:, 0], weights[:, 1] if len(parts) > 1 else 0.0
        rank = 1 + (policy == 1)  # among equals, keep the action that is in force
        if steers:  # a ratio rises with whatever does better than its present value (Dinkelbach)
            gains, losses = self._means(results, policies, d)
            gain, loss = gain + losses * weights[:, 2], loss + gains * weights[:, 2]
            rank += 2 * (weights[:, 2] > 0)
        chosen = (_among_best(gain, loss) * rank).argmax(1)
        new = chosen[:, None] == np.arange(policy.shape[1])[:, None]
        if (new == policy).all():
            return results
        policy[:] = new
        return None

    def _means(self, results: Results, policies: Array, d: int) -> Array:
        """Return the expected gain and loss, (2, contexts, rows); NaN for what is impossible."""
        contexts = self.relevance.contexts[d]
        if contexts == 1:
            weights = in_proportion(results, 0, 1, 3)
        else:
            weights = in_proportion(results, 1 + d, contexts, 3)
            weights *= self.table(policies, d, contexts)[:, None]
        sums = weights.sum(2).swapaxes(0, 1)
        with np.errstate(invalid="ignore"):
            return np.asarray(sums[:2] / sums[2])

    def best(self, policies: Array, block: list[int]) -> Array:
        """Join the first of the best rows in each context into one strategy (cells, 1)."""
        contexts, rows = self.relevance.contexts[block[0]], policies.shape[1]
        if self.worth.even and contexts == 1 and not self.relevance.steers[block].any():
            results = self.worth.run(policies, [Part.EXCESS], outsides=False)
            gain, loss = in_proportion(results, 0, 1, rows).reshape(1, rows), 0.0
        else:
            counted = np.logical_or.reduce(self.relevance.affects[block])
            results = self.worth.run(policies, ALL_PARTS, counted, outsides=contexts > 1)
            gain, loss = self._means(results, policies, block[0])
        winners = _among_best(gain, loss).argmax(1)
        joined = policies[:, :1].copy()
        for d in block:
            options = self.table(policies, d, contexts)
            self.table(joined, d, contexts)[..., 0] = options[np.arange(contexts), :, winners]
        return joined

    def climb(
        self, start: Array, block: list[int], restarts: int, rng: "np.random.Generator"
    ) -> Array:
        """Update a block, last first, until nothing changes: from `start` and random policies."""
        policies = start.repeat(restarts, 1)
        for d in block:
            others = self.table(policies, d)[..., 1:]  # mostly one action, but all can occur
            others[:] = rng.exponential(size=others.shape) ** 4
            others /= others.sum(1, keepdims=True)
        settled, last = 0, None
        for d in itertools.islice(itertools.cycle(block), MOST_SWEEPS * len(block)):
            last = self.update(policies, d, last)
            # A reply that is new is the best already, unless the ratio that it aims at moved.
            settled = 1 + settled if last else int(not self.relevance.steers[d])
            if settled == len(block):
                break
        return self.best(policies, block)

    def exhaust(self, start: Array, block: list[int], most: int, work: float) -> Array | None:
        """Try all policies of enough decisions that the rest of a block is soluble.

        Returns None if that takes more than `most` rows, and more than `work` multiply-adds.
        """
        contexts = self.relevance.contexts[block[0]]
        shapes = {d: self.table(start, d).shape for d in block}
        bits = {d: shape[0] // contexts * math.log2(shape[1]) for d, shape in shapes.items()}
        rest = self._soluble(sorted(block, key=lambda d: -bits[d]))
        tried = [d for d in block if d not in rest]
        allowed = min(max(most, work / self.worth.row_work / (3 + 2 * len(rest))), 2.0**62)
        if sum(bits[d] for d in tried) > math.log2(allowed):
            return None

        cells, best = np.arange(len(start))[:, None], start[:, :0]
        choices = [
            choice
            for d in tried
            if bits[d]
            for choice in self.table(cells, d).reshape(contexts, -1, shapes[d][1]).swapaxes(0, 1)
        ]
        for policies in _combinations(start.copy(), choices):
            for d in rest:
                self.update(policies, d)
            best = np.hstack([best, self.best(policies, block)])
            if best.size > BATCH_CELLS:
                best = self.best(best, block)
        return self.best(best, block) if best.shape[1] > 1 else best

    def _soluble(self, candidates: list[int]) -> list[int]:
        """Take each candidate that closes no cycle of reliance; list them in the order to solve."""
        relies, order = self.relevance.relies, list[int]()
        for d in candidates:
            members = [*order, d]
            graph = {a: [b for b in members if relies[a, b]] for a in members}
            with contextlib.suppress(graphlib.CycleError):  # one that steers relies on itself
                order = list(graphlib.TopologicalSorter(graph).static_order())
        return order


def _combinations(policies: Array, choices: list[Array]) -> Iterator[Array]:
    """Yield, in batches, the rows with every action at each of some cells (contexts, actions)."""
    if not choices:
        yield policies
        return
    actions, step = np.arange(choices[0].shape[1]), max(1, BATCH_CELLS // policies.size)
    for first in range(0, len(actions), step):
        taken = actions[first : first + step]
        copies = np.tile(policies, len(taken))
        copies[choices[0]] = actions[:, None] == taken.repeat(policies.shape[1])
        yield from _combinations(copies, choices[1:])


def _among_best(gain: Array, loss: Array | float) -> Array:
    """Say which entries along axis 1 may have the highest ``gain - loss``, but for rounding.

    A NaN never does.
    """
    net, slack = gain - loss, TIE / 2 * gain + TIE / 2 * loss
    return np.asarray(net + slack >= np.fmax.reduce(net - slack, 1, keepdims=True))
