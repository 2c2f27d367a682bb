"""The Kalman filter and smoother: the sweep whose messages are Gaussian rows."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.gaussian import TAIL, kernel
from factorlab.algebra.gaussian.condensing import room_for
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.group import INTERPRETED_TIME, Group
from factorlab.algebra.gaussian.mixture import Mixture, from_moments
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import STATE, Array
from factorlab.cpds.flat import Flat
from factorlab.inference.families import Families, columns_of
from factorlab.inference.seen import Cloud
from factorlab.inference.sequences.slices import FIRST, LATER, Split
from factorlab.inference.sequences.sweep import Chunk, Sweep, Timeline
from factorlab.models.cache import remembered
from factorlab.models.dbn import base, previous
from factorlab.models.evidence import Cases
from factorlab.planning.program import Goal

Message = tuple[Array, Array]  # one row of a `Store`'s sides, and one of its matrices
BARE = 2  # a kind of slice without factors, for what follows from the messages alone


@dataclass
class Store:
    """Results of `kernel.scan`: each row has its own numbers, and shares one of the matrices."""

    sides: Array
    kinds: Array
    matrices: Array

    @classmethod
    def empty(cls, rows: int, sides: int, cells: int) -> "Store":
        """Make room for `rows` results, and two more matrices."""
        return cls(np.empty((rows, sides)), np.zeros(rows, np.int64), np.empty((rows + 2, cells)))

    def get(self, row: int) -> Message:
        """Copy a row out."""
        return self.sides[[row]], self.matrices[self.kinds[[row]]]

    def put(self, row: int, matrix: int, message: Message | None) -> None:
        """Copy a row in, with its matrix at the given place; None says nothing at all."""
        self.sides[row], self.matrices[matrix] = message or (0.0, 0.0)
        self.kinds[row] = matrix


@dataclass
class Messages:
    """A chunk's messages: n + 1 rows forwards, as many backwards, and a blank one."""

    store: Store
    logs: Array  # what each step adds to the log evidence
    infinite: Array  # whether it integrates over a direction that nothing determines
    smoothed: bool = False


@remembered
def plan(
    split: Split, kind: int, messages: str, keep: tuple[str, ...] | None, partly: frozenset[str]
) -> Group:
    """Plan a slice of the chain with `messages`: "<" over the previous slice, ">" over its own."""
    nodes = [] if kind == BARE else split.chain_nodes[kind]
    factors: Any = [factor for node in nodes for factor in node.factors or ()]
    scopes = [
        split.vectors if sign == ">" else [*map(previous, split.vectors)] for sign in messages
    ]
    model = split.engine(kind % BARE, False).snapshot
    known = [] if kind == BARE else [name for name in model.number if base(name) in split.known]
    scoped = {v.name for scope in (*(f.continuous for f in factors), *scopes) for v in scope}
    for lone in [model.variables[model.number[n]] for n in keep or () if n not in scoped]:
        factors += Flat(lone.dim or 0).factors(lone, ())
    return Group(
        factors,
        model.offsets,
        known,
        partly,
        Goal.MARGINALS if keep is None else keep,
        scopes,
        exact=split.exact,
        executor=split.executor,
    )


class ChainSweep(Sweep[Messages]):
    """Passes over the chain.

    Parameters
    ----------
    timeline : Timeline
    maximise : bool
        Whether `totals` is the density at the mode, and not the integral.
    noise : (rows, steps) array, optional
        Standard normal draws for the rows of a slice. The means are then a posterior draw.

    Attributes
    ----------
    totals, infinite : (sequences that have a step,) arrays
        The log evidence, and whether the data leave a flat prior undetermined.
    """

    def __init__(
        self,
        timeline: Timeline,
        maximise: bool = False,
        noise: Array | None = None,
        incoming: Any = None,
        smooth: bool = True,
    ) -> None:
        self._maximise, self._noise = maximise, noise
        self._n = sum(v.dim or 0 for v in timeline.split.vectors)
        self._names = tuple(v.name for v in timeline.split.vectors)
        self.totals, self.infinite = (
            np.zeros(len(timeline.tails)),
            np.zeros(len(timeline.tails), bool),
        )
        self.carried = 0.0  # the log weight without the integrals of the last messages
        self._height = (1 + timeline.split.exact) * self._n  # the rows of a message
        step_bytes = 32 * (self._height + 3) * (self._n + 3) + 32 * timeline.model.components + 64
        # Without gaps the steps settle, and are then too quick for a second thread to pay.
        heavy = bool(timeline.data.partly) and timeline.stop * self._n**2 > 50_000
        super().__init__(timeline, step_bytes, incoming, smooth and heavy)

    def _run(
        self,
        chunk: Chunk,
        kind: int,
        messages: str,
        keep: tuple[str, ...] | None,
        rows: Sequence[Array],
        store: Store,
        out: Store | None = None,
        used: int = 0,
        backwards: bool = False,
    ) -> tuple[Group, Store, int, Array, Array]:
        """Run one kind of slice, reading the messages at `rows`, and writing the last `rows`.

        With `out` the results are messages, and otherwise moments in a new store.
        """
        steps, model = len(rows[-1]), self.split.engine(kind % BARE, False).snapshot
        cases = (
            Cases(np.empty((0, steps), STATE), np.empty((0, steps)), frozenset())
            if kind == BARE
            else chunk.cases(kind)
        )
        seen = (
            frozenset(model.variables[v].name for v in cases.observed | cases.partly)
            & self.split.chain
        )
        group = plan(self.split, kind, messages, keep, seen)
        values, states = cases.values, cases.states[[model.number[v.name] for v in group.known]]
        noisy = self._noise is not None and kind != BARE
        if self._noise is not None and noisy:
            values = np.vstack([values, self._noise[:, chunk.steps(kind)]])
        evidence = [values, states, np.array(rows)]
        if backwards:
            evidence = [np.ascontiguousarray(x[:, ::-1]) for x in evidence]
        target = out or Store.empty(steps, *group.result_sizes(False))
        logs, infinite, filled = np.empty(steps), np.empty(steps, bool), -1
        inputs = len(values) + 2 * self._height * len(messages) + 1
        outputs = target.sides.shape[1] + group.noise_rows + inputs
        room = np.empty(room_for(inputs, outputs) if steps > inputs else 0)
        while filled < 0:
            machine = group.machine(
                group.inputs, 1, self._maximise, out is not None, len(cases.values) if noisy else -1
            )
            filled = kernel.scan.choose(group.executor, INTERPRETED_TIME * group.work * steps)(
                *machine, evidence[0], evidence[1], group.watched, evidence[2],
                *vars(store).values(), *vars(target).values(), used, logs, infinite, room,
            )  # fmt: skip
            if filled < 0:
                group.lengthen(machine)
        return group, target, filled, logs, infinite

    def open(self, chunk: Chunk, incoming: Any) -> Messages:
        """Make room for a chunk's messages."""
        height, rows = self._height, chunk.length + 1
        store = Store.empty(2 * rows + 1, 2 * height, height * (self._n + TAIL))
        store.put(-1, 0, None)
        store.put(0, 1, incoming)
        return Messages(store, np.zeros(rows), np.zeros(rows, bool))

    def forward(self, chunk: Chunk, work: Messages) -> None:
        """Compute a chunk's forward messages."""
        store, used = work.store, 2
        for kind in chunk.kinds:
            at = chunk.rows[kind]
            reads = [at - 1] * kind
            *_, used, logs, infinite = self._run(
                chunk, kind, "<" * kind, self._names, [*reads, at], store, store, used
            )
            work.logs[at], work.infinite[at] = logs, infinite

    def close(self, chunk: Chunk, work: Messages) -> Any:
        """Add each step's share to its sequence, with the integral of the message that ends it."""
        self.carried += float(work.logs.sum())
        logs, infinite, tails = work.logs.copy(), work.infinite.copy(), chunk.tails
        if len(tails):
            *_, ends, open_ends = self._run(
                chunk, BARE, ">", (), [tails, np.arange(len(tails))], work.store
            )
            logs[tails] += ends
            infinite[tails] |= open_ends
        first = self.timeline.tails.searchsorted(chunk.start)
        starts = np.append(1, tails[tails < chunk.length] + 1)
        self.totals[first : first + len(starts)] += np.add.reduceat(logs, starts)
        self.infinite[first : first + len(starts)] |= np.logical_or.reduceat(infinite, starts)
        return work.store.get(chunk.length)

    def backward(self, chunk: Chunk, work: Messages, returning: Any = None) -> Any:
        """Add a chunk's backward messages. Those that end a sequence are blank."""
        store, start = work.store, chunk.length + 1
        if not work.smoothed:
            store.sides[start + chunk.rows[FIRST] - 1] = 0.0
            store.put(start + chunk.length, start + 1, returning)
            if LATER in chunk.kinds:
                at, before = (
                    start + chunk.rows[LATER],
                    tuple(previous(v).name for v in self.split.vectors),
                )
                self._run(
                    chunk, LATER, ">", before, [at, at - 1], store, store, start + 2, backwards=True
                )
            work.smoothed = True
        return store.get(start)

    def moments(
        self, keep: tuple[str, ...] | None, smooth: bool
    ) -> Iterator[tuple[Array | slice, Group, Store]]:
        """Yield steps and their moments: jointly over `keep`, or of each variable."""
        for chunk, work in self.passes(smooth):
            bare = keep is not None and set(keep) <= set(self._names)
            for kind in [BARE] if bare else chunk.kinds:
                if kind == FIRST and any(name != base(name) for name in keep or ()):
                    continue
                steps = (
                    slice(chunk.start, chunk.start + chunk.length) if bare else chunk.steps(kind)
                )
                yield steps, *self._moments(chunk, work, kind, keep, smooth)[:2]

    def _moments(
        self, chunk: Chunk, work: Messages, kind: int, keep: tuple[str, ...] | None, smooth: bool
    ) -> tuple[Group, Store, int]:
        at = np.arange(1, chunk.length + 1) if kind == BARE else chunk.rows[kind]
        returning = at + chunk.length + 1 if smooth else np.full(len(at), 2 * chunk.length + 2)
        signs, reads = {FIRST: (">", []), LATER: ("<>", [at - 1]), BARE: (">>", [at])}[kind]
        rows = [*reads, returning, np.arange(len(at))]
        return self._run(chunk, kind, signs, keep, rows, work.store)[:3]

    def families(self, weights: Array) -> Iterator[tuple[int, Families]]:
        """Yield kinds of slice, and the posterior of the chain's families in some of them."""
        for chunk, work in self.passes(smooth=True):
            for kind in chunk.kinds:
                model, nodes = self.split.engine(kind, False).snapshot, self.split.chain_nodes[kind]
                scope = collect(v for node in nodes for v in (*node.parents, node.child)).values()
                hidden = [v for v in scope if base(v.name) in self.split.chain]
                keep = tuple(v.name for v in hidden)
                _, out, used = self._moments(chunk, work, kind, keep, smooth=True)
                covs = out.matrices[:used].reshape(used, 1, *out.sides.shape[1:] * 2)
                cloud = Cloud(hidden, out.sides.T[None], covs, out.kinds)
                columns, known = columns_of(model, chunk.cases(kind))
                yield kind, Families(columns, known, weights[chunk.steps(kind)], cloud)

    def joint(
        self, variables: tuple[Variable, ...], smooth: bool
    ) -> Iterator[tuple[Array | slice, Factor]]:
        """Yield steps, and the posterior over `variables` at each."""
        for steps, _, out in self.moments(tuple(v.name for v in variables), smooth):
            (count, n), weights = out.sides.shape, wrap((), np.ones(len(out.sides)))
            cov = out.matrices[out.kinds].reshape(count, n, n)
            yield (
                steps,
                Mixture(
                    variables,
                    weights,
                    out.sides,
                    cov,
                    functools.partial(as_gaussian, out.sides, cov),
                ),
            )

    def fill(self, values: Array) -> None:
        """Write the smoothed means into the gaps of `values` (components, steps)."""
        offsets = self.timeline.model.offsets
        only_messages = self.split.chain == set(self._names)
        for steps, group, out in self.moments(self._names if only_messages else None, smooth=True):
            column = 0
            for variable in self.split.vectors if only_messages else group.continuous:
                if variable.name in self.split.chain:
                    means = out.sides[:, column : column + (variable.dim or 0)].T
                    seen = values[offsets[variable.name], steps]
                    values[offsets[variable.name], steps] = np.where(np.isnan(seen), means, seen)
                column += variable.dim or 0


def as_gaussian(mean: Array, cov: Array, variables: tuple[Variable, ...]) -> GaussianFactor:
    """Return the one component of a posterior."""
    return from_moments(variables, np.zeros(mean.shape[:-1]), mean, cov)
