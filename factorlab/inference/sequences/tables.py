"""Forwards-backwards and Viterbi: the sweep whose messages are tables."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.scan import kernel, wide
from factorlab.algebra.scan.running import INTERPRETED_TIME, Scan
from factorlab.algebra.scan.stages import ADVICE
from factorlab.algebra.semirings import LogSumExp, log
from factorlab.algebra.tables import LOG2, Tables
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array
from factorlab.cpds.base import draw_rows
from factorlab.cpds.regression import log_softmax
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.families import Exact
from factorlab.inference.hybrid import Conditioned
from factorlab.inference.hybrid_beliefs import reduce
from factorlab.inference.sequences.slices import FIRST, LATER
from factorlab.inference.sequences.sweep import Chunk, Sweep, Timeline
from factorlab.models.dbn import previous
from factorlab.models.summing import sum_down_to
from factorlab.planning.program import Goal


@dataclass
class Part:
    """One kind of slice within a chunk, with its continuous variables reduced to tables."""

    solved: Conditioned
    states: dict[str, Array]
    given: Array  # (2, steps, cells), in wide floats


@dataclass
class Messages:
    """A chunk's parts, and its messages (2, rows, cells) in wide floats."""

    parts: dict[int, Part]
    forwards: Array
    backwards: Array | None = None
    beliefs: dict[tuple[int, bool], Beliefs] = field(default_factory=dict)
    posteriors: dict[bool, Array] = field(default_factory=dict)  # of the whole message


class TableSweep(Sweep[Messages]):
    """Passes over everything but the chain, in sum-product or in max-plus.

    Attributes
    ----------
    totals : (sequences that have a step,) array
        The log of the sum, or of the maximum.
    """

    def __init__(
        self,
        timeline: Timeline,
        maximise: bool = False,
        tracing: bool = False,
        incoming: Any = None,
        goal: Goal = Goal.TOTAL,
        smooth: bool = False,
    ) -> None:
        split = timeline.split
        self._maximise, self._tracing = maximise, tracing or maximise
        self._goal = Goal.MARGINALS if self._tracing else goal
        self._cells = math.prod([v.size for v in split.states])
        split.limits.require(
            0 if self._cells < 1024 else 32 * self._cells, "the message between slices", ADVICE
        )
        self._totals: list[Array] = [np.empty(0)]
        model = split.engine(LATER, False).snapshot
        width = len(model.variables) + model.components
        both = smooth and goal is Goal.TOTAL and timeline.stop * (self._cells + 8) > 400_000
        super().__init__(timeline, 96 * self._cells + 32 * width + 64, incoming, both)
        self.totals = np.concatenate(self._totals)

    def _part(self, chunk: Chunk, kind: int) -> Part:
        engine, cases = self.split.engine(kind, False), chunk.cases(kind)
        reduction = reduce(engine, cases)
        solved = Conditioned(reduction, cases, self._goal, self._maximise, whole=False)
        steps, tables = cases.states.shape[1], solved.cases.likelihoods
        given = np.empty((2, steps, 0 if tables is None else len(tables.cells)))
        if tables is not None and self._maximise:
            given[0] = tables.cells.T
        elif tables is not None:
            wide.from_logs(tables.cells.T, given)
        return Part(solved, dict(zip(engine.snapshot.number, cases.states, strict=False)), given)

    def _scan(self, part: Part, kind: int, backwards: bool = False) -> Scan:
        """Return the scan of a part, which its reduction remembers."""
        reduction, cases, split = part.solved.reduction, part.solved.cases, self.split
        key = "scan", backwards, self._maximise, self._tracing, cases.partly, cases.weighted
        if key not in reduction.cache:
            model = reduction.inner.snapshot
            constants = model.factors
            if self._maximise and len(model.shown) < len(model.variables):
                logs = [factor.to(LogSumExp) for factor in constants]
                constants = sum_down_to(logs, model.number, split.limits, split.executor)
            varying = [*model.varying, *((model.variables[v],) for v in cases.weighted)]
            before = [previous(v) for v in split.states] if kind == LATER else None
            ends = (split.states, before or []) if backwards else (before, split.states)
            observed, partly = (
                [model.variables[v].name for v in group] for group in (cases.observed, cases.partly)
            )
            options = self._maximise, self._tracing, split.limits, split.executor
            reduction.cache[key] = Scan(
                constants, varying, ends[0], ends[1], observed, partly, *options
            )
        scan: Scan = reduction.cache[key]
        return scan

    def open(self, chunk: Chunk, incoming: Any) -> Messages:
        """Reduce a chunk's slices to tables, and make room for its messages."""
        parts = {kind: self._part(chunk, kind) for kind in chunk.kinds}
        messages = np.empty((2, chunk.length + 1, self._cells))
        messages[:, 0] = [[1.0], [0.0]] if incoming is None else incoming
        return Messages(parts, messages)

    def forward(self, chunk: Chunk, work: Messages) -> None:
        """Compute a chunk's forward messages."""
        for kind, part in work.parts.items():
            rows = chunk.rows[kind]
            self._scan(part, kind).run(part.states, part.given, work.forwards, rows - 1, rows)

    def close(self, chunk: Chunk, work: Messages) -> Array:
        """Add up the messages that end a sequence, and return the last one."""
        if self._maximise:
            self._totals.append(work.forwards[0, chunk.tails].max(1))
        else:
            m, e = work.forwards[:, chunk.tails]
            tops = e.max(1, initial=wide.LOWEST)
            self._totals.append(log((m * np.exp2(e - tops[:, None])).sum(1)) + LOG2 * tops)
        return work.forwards[:, -1].copy()

    def backward(self, chunk: Chunk, work: Messages, returning: Any = None) -> Array:
        """Add a chunk's backward messages."""
        if work.backwards is None:
            messages = np.empty_like(work.forwards)
            messages[:, np.append(chunk.rows[FIRST] - 1, chunk.length)] = [[[1.0]], [[0.0]]]
            if returning is not None:
                messages[:, -1] = returning
            if part := work.parts.get(LATER):
                rows = chunk.rows[LATER]
                self._scan(part, LATER, True).run(
                    part.states, part.given, messages, rows, rows - 1, True
                )
            work.backwards = messages
        return work.backwards[:, 0].copy()

    def joint(
        self, variables: tuple[Variable, ...], smooth: bool
    ) -> Iterator[tuple[Array | slice, Factor]]:
        """Yield steps, and the posterior over `variables` at each."""
        states, shown = self.split.states, self.timeline.model.number
        for chunk, work in self.passes(smooth):
            if all(v in states for v in variables):
                joint = wrap(
                    tuple(states),
                    self._posteriors(work, smooth)[1:].reshape(-1, *(v.size for v in states)),
                )
                others = [v for v in states if v not in variables]
                yield (
                    slice(chunk.start, chunk.start + chunk.length),
                    _sum_out(joint, others).transpose(variables),
                )
                continue
            for kind in chunk.kinds:
                if kind == LATER or all(v.name in shown for v in variables):
                    yield (
                        chunk.steps(kind),
                        self._beliefs(chunk, work, kind, smooth).joint(variables)[1],
                    )

    def _posteriors(self, work: Messages, smooth: bool) -> Array:
        if (found := work.posteriors.get(smooth)) is None:
            found, n = np.empty(work.forwards.shape[1:]), self._cells
            other = (
                work.backwards
                if smooth and work.backwards is not None
                else np.repeat([[1.0], [0.0]], n, 1)
            )
            run = kernel.posteriors.choose(self.split.executor, INTERPRETED_TIME * found.size)
            run(work.forwards.reshape(2, -1), other.reshape(2, -1), n * smooth, found)
            work.posteriors[smooth] = found
        return found

    def _beliefs(self, chunk: Chunk, work: Messages, kind: int, smooth: bool) -> Beliefs:
        """Solve slices as a static batch, in which each case brings its two messages."""
        if (kind, smooth) not in work.beliefs:
            rows, cases = chunk.rows[kind], chunk.cases(kind)
            tables = [wide.relative_logs(work.forwards[:, rows - 1]).T] if kind == LATER else []
            returning = work.backwards if smooth else None
            tables.append(
                np.zeros((self._cells, len(rows)))
                if returning is None
                else wide.relative_logs(returning[:, rows]).T
            )
            if (soft := cases.likelihoods) is not None:
                tables += np.split(
                    np.broadcast_to(soft.logs(), (len(soft.cells), len(rows))), soft.starts[1:-1]
                )
            starts = np.cumsum([0, *map(len, tables)])
            brought = Tables(np.ascontiguousarray(np.concatenate(tables)), starts, in_logs=True)
            work.beliefs[kind, smooth] = self.split.engine(kind, True).believe(
                cases._replace(likelihoods=brought), True
            )
        return work.beliefs[kind, smooth]

    def families(self, weights: Array) -> Iterator[tuple[int, Exact]]:
        """Yield kinds of slice, and the posterior of the families in some of them.

        The sweep must have `Goal.FAMILIES`, and `weights` (steps,) be positive and even along
        each sequence.
        """
        carried = None
        for chunk, work in self.passes(smooth=False):
            mass, last = np.zeros(work.forwards.shape[1:]), work.forwards[:, chunk.tails]
            if carried is not None:
                mass[-1] = carried
            ending = weights[chunk.start - 1 + chunk.tails, None]
            mass[chunk.tails] = np.exp(log_softmax(wide.relative_logs(last))) * ending
            for kind in reversed(chunk.kinds):
                part, own = work.parts[kind], weights[chunk.steps(kind)]
                scan, model = self._scan(part, kind), part.solved.inner.snapshot
                rows = chunk.rows[kind]
                counts, shares = scan.flow(part.states, part.given, work.forwards, rows, mass)
                shares = shares.T if (own == 1).all() else shares.T / own
                ends = np.cumsum(
                    [math.prod(v.size for v in scope) for scope in model.varying], dtype=int
                )
                varying = list(zip(model.varying, np.split(shares, ends), strict=False))
                yield kind, Exact(part.solved, own, counts.__getitem__, varying)
            carried = mass[0]

    def trace_back(self, values: Array, rng: "np.random.Generator | None") -> Array:
        """Return the best states (draws, variables, steps), or with `rng` exact draws.

        `values` (draws, components, steps) has the chain's values, and gets all others.
        """
        line, states = self.timeline, self.split.states
        draws, model, carried = len(values), line.model, None
        chosen = np.maximum(line.data.states[: len(model.shown)], 0)[None].repeat(draws, 0)
        for chunk, work in self.passes(smooth=False):
            paths, last = (
                np.zeros((draws, chunk.length + 1), np.int64),
                work.forwards[:, chunk.tails],
            )
            if carried is not None:
                paths[:, -1] = carried
            if rng is None:
                paths[:, chunk.tails] = last[0].argmax(1)
            else:
                tails = np.tile(np.arange(len(chunk.tails)), draws)
                paths[:, chunk.tails] = draw_rows(
                    np.exp(wide.relative_logs(last)), tails, rng
                ).reshape(draws, -1)
            for kind in reversed(chunk.kinds):
                part, steps = work.parts[kind], chunk.steps(kind)
                found = self._scan(part, kind).trace_back(
                    part.states, part.given, work.forwards, chunk.rows[kind], paths, rng
                )
                found |= _unravel(paths[:, chunk.rows[kind]], states)
                for name in found.keys() & model.number.keys():
                    chosen[:, model.number[name], steps] = found[name]
                if np.isnan(values[0][:, steps]).any():
                    if kind == LATER:
                        found |= _unravel(
                            paths[:, chunk.rows[kind] - 1], [previous(v) for v in states]
                        )
                    _complete(part.solved, found, values, steps, rng)
            carried = paths[:, 0]
        return chosen


def _unravel(cells: Array, variables: list[Variable]) -> dict[str, Array]:
    states = {}
    for variable in reversed(variables[1:]):
        cells, states[variable.name] = np.divmod(cells, variable.size)
    return states | {variable.name: cells for variable in variables[:1]}


def _complete(
    solved: Conditioned, found: dict[str, Array], values: Array, steps: Array | slice, rng: Any
) -> None:
    """Fill in the continuous variables that lie within a slice, given the discrete ones."""
    model, own = solved.model, slice(solved.model.components - values.shape[1], None)
    for draw, target in enumerate(values):
        states = np.maximum(solved.cases.states, 0).astype(STATE)
        for name in found.keys() & model.number.keys():
            states[model.number[name]] = found[name][draw]
        known = np.zeros((model.components, states.shape[1]))  # a hidden previous value is unused
        known[: own.start] = np.nan_to_num(solved.cases.values[: own.start])
        known[own] = target[:, steps]
        target[:, steps] = solved.complete(states, rng, known)[own]


def _sum_out(joint: Factor, others: list[Variable]) -> Factor:
    """Sum variables out of a batch of probabilities, which cannot leave the range of floats."""
    kept = [i for i, v in enumerate(joint.variables, 1) if v not in others]
    table = (
        np.einsum(joint.values, range(joint.values.ndim), [0, *kept]) if others else joint.values
    )
    return wrap(tuple(joint.variables[i - 1] for i in kept), table)
