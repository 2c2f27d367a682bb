"""Moment matching, for switching linear systems."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import from_moments, summarise
from factorlab.algebra.semirings import log
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import Array
from factorlab.errors import ModelError, TooLarge
from factorlab.inference.sequences.rows import Piece
from factorlab.inference.sequences.slices import LATER, Template
from factorlab.inference.tracking import matching
from factorlab.inference.tracking.base import AssumedDensity, Tracker
from factorlab.inference.tracking.equations import (
    INTERPRETED_TIME,
    Equations,
    Layout,
    as_conditional,
)
from factorlab.inference.tracking.matching import Messages, Results
from factorlab.inference.tracking.roots import make_swarm
from factorlab.inference.tracking.tables import SliceTables
from factorlab.models.dbn import base, previous
from factorlab.models.evidence import Cases

ADVICE = "Observe more of the discrete variables, or use ParticleFilter."


class MomentMatching(Tracker):
    """Filters and smooths a network of discrete and conditionally linear-Gaussian variables.

    It keeps one Gaussian for each joint state of the switches and of any other discrete variables
    that link slices. The filter is GPB2. The smoother sends back a Gaussian likelihood for each
    state, so that later evidence also bears on earlier switches. Both are exact where nothing
    needs collapsing, as when the switches are observed.

    A posterior's ``diagnostics["disagreement"]`` (steps - 1,) is the largest difference between
    the smoothed means that two neighbouring slices give a number that they share, in standard
    deviations. Over 0.5, smoothing gives a warning.

    Parameters
    ----------
    dbn : DBN
    memory_limit, executor, max_flops
        As for `ForwardBackward`.

    Examples
    --------
    >>> from factorlab import zoo
    >>> level = zoo.switching_lds(
    ...     ["stays", "jumps"], 1, switch_transition=[[0.9, 0.1]] * 2, transition=1,
    ...     transition_cov=[[[0]], [[25]]], emission=1, emission_cov=1,
    ... )
    >>> post = MomentMatching(level).smooth({"obs": [0.1, -0.3, 0.2, 8.1, 7.7]})
    >>> post.marginal("switch").values[1:, 1].round(1)
    array([0., 0., 1., 0.])
    """

    def solve(self, template: Template, data: Cases, bounds: Array, smooth: bool) -> "Matching":
        """Filter or smooth encoded sequences."""
        # A switch without a past is passed on too, or it would get one Gaussian for all states.
        interface = [v.name for v in template.interface]
        if loose := [x for x in template.split(data.observed).switches if x not in interface]:
            template = template.widened((*interface, *loose))
        return Matching(self, template, data, bounds, smooth)


class Matching(AssumedDensity[MomentMatching]):
    """The passes of `matching.run`, which are run again for a query that needs finer moments."""

    tolerance, advice = 0.5, "compare with ParticleFilter"

    def check(self) -> None:
        """Warn if smoothed slices disagree much. A filter would take five times as long to know."""
        if self.smooth:
            super().check()

    def run(self) -> Array:
        """Run the passes, and return what each step adds to the log evidence."""
        split, chunk, logs = self.split, self.chunk, np.zeros(self.chunk.length)
        model = split.engine(LATER, False).snapshot
        continuous = [v for v in model.shown if not v.discrete]
        certain = [v for v in continuous if base(v.name) in split.known]
        carried = {v.name for v in split.vectors}
        others = [v for v in continuous if base(v.name) not in carried | split.known]
        self.layout = Layout(split.vectors, others, certain, spare=self.smooth)
        self._now, self._before = [*split.vectors, *others], [*map(previous, split.vectors)]
        self._slices = {kind: _Slices(self, kind) for kind in chunk.kinds}
        shape = chunk.length + 1, math.prod([v.size for v in split.states])
        n = self.layout.n
        split.limits.require(32 * math.prod(shape) * (n + 1) ** 2, "keeping the messages", ADVICE)
        self._messages = Messages(
            np.zeros(shape), np.zeros(shape, np.int64), np.zeros((*shape, n + 2, n)),
            np.zeros(shape), np.zeros((0, shape[1], n, 2 * n + 2)),
        )  # fmt: skip
        forwards = self._pass(self._messages, False, [] if self.smooth else self._now)
        for kind, results in forwards.items():
            logs[chunk.steps(kind)] = results.logs
        self._results = {} if self.smooth else {(False, False): forwards}
        return logs

    def _pass(
        self, messages: Messages, finely: bool, variables: list[Variable]
    ) -> dict[int, Results]:
        slices = sorted(self._slices.items(), reverse=len(messages.likelihoods) > 0)
        rows = self.layout.rows_of(variables)
        return {kind: each.run(messages, finely, rows) for kind, each in slices}

    def pieces(self, variables: tuple[Variable, ...], kinds: list[int]) -> Iterator[Piece]:
        """Yield the steps of some kinds of slice, and the posterior over `variables` at each."""
        finely = any(self._slices[kind].needs_detail(variables) for kind in kinds)
        wide = self.smooth or any(v in self._before for v in variables)
        if (finely, wide) not in self._results:
            *forwards, empty = map(np.copy, self._messages)  # another thread may be asking too
            likelihoods = np.zeros((self.smooth * len(forwards[0]), *empty.shape[1:]))
            messages, wanted = (
                Messages._make([*forwards, likelihoods]),
                self._before * wide + self._now,
            )
            self._results[finely, wide] = self._pass(messages, finely, wanted)
        for kind in kinds:
            results = self._results[finely, wide][kind]
            yield self.chunk.steps(kind), self._slices[kind].joint(variables, results, finely)


class _Slices:
    """All steps with one kind of slice."""

    def __init__(self, owner: Matching, kind: int) -> None:
        split, cases, layout = owner.split, owner.chunk.cases(kind), owner.layout
        model, steps = split.engine(kind, False).snapshot, cases.states.shape[1]
        self._split, self._layout, self._later = split, layout, kind == LATER
        observed = {name: cases.values[at].T for name, at in model.offsets.items()}
        emitted, gaussians = _emit(owner.template, kind, observed)
        self._opaque = {name for name in observed if base(name) in owner.template.opaque}
        self._tables = tables = SliceTables(split, model, cases, emitted)
        self._neighbours = tables.hidden(collect(v for f in gaussians for v in f.discrete).values())
        before = [previous(v) for v in split.states] if self._later else []
        self._axes = tuple(collect([*before, *split.states, *self._neighbours]).values())

        equations, count = Equations(layout, gaussians), math.prod([v.size for v in self._axes])
        self._columns = len(equations) + 2 * layout.n
        what = f"a Gaussian for each state of {len(self._axes)} discrete variables"
        needed = min(count, 10**200) * (layout.bytes(self._columns) + 32 * steps)
        split.limits.require(needed, what, ADVICE)
        self._work = steps * count * (len(equations) + layout.n + 1) * (layout.n + 1)
        if self._work * layout.height > split.limits.max_flops:
            raise TooLarge(f"{what} takes too many multiply-adds. {ADVICE}")

        values = np.zeros((steps, layout.size))
        for name, column in observed.items():
            values[:, layout.rows[name]] = column
        sizes = [v.size for v in self._axes]
        self._states = dict(
            zip(collect(self._axes), np.indices(sizes).reshape(-1, count), strict=True)
        )
        states = math.prod([v.size for v in split.states])
        numbers = np.arange(count).reshape(states if self._later else 1, states, -1)
        self._logs = tables.contract(self._axes)
        self._slices = matching.Slices(
            *equations.arrays,
            equations.picks(self._states, count, batched=False),
            equations.picks(tables.seen, steps),
            values,
            self._logs.reshape(steps, count).copy(),
            owner.chunk.rows[kind],
            numbers.reshape(len(numbers), -1),
            numbers.transpose(1, 0, 2).reshape(states, -1).copy(),
        )

    def run(self, messages: Messages, finely: bool, rows: Array) -> Results:
        """Find the moments of `rows` for each configuration, or each state of the neighbours."""
        (steps, count), n, layout = self._slices.tables.shape, self._layout.n, self._layout
        cells, size = np.zeros(count, np.int64), 1
        for v in self._axes if finely else self._neighbours:
            cells, size = cells * v.size + self._states[v.name], size * v.size
        shape = steps, size, len(rows), len(rows)
        self._split.limits.require(8 * math.prod(shape), "keeping the moments", ADVICE)
        moments = (np.zeros(shape[:axes]) for axes in (2, 3, 4))
        results = Results(np.zeros(steps), np.zeros((steps, count)), cells, rows, *moments)
        members = max(self._slices.by_before.shape[1], self._slices.by_state.shape[1])
        pile = make_swarm(
            1, 0, 2 * n if len(messages.likelihoods) else n, members * (self._columns + n + 1)
        )
        matching.run.choose(self._split.executor, INTERPRETED_TIME * self._work)(
            self._slices, messages, results, layout.swarm(count, self._columns), pile,
            self._slices.picks[0].copy(), np.empty(7 * n * (n + 1)), self._later,
        )  # fmt: skip
        return results

    def needs_detail(self, variables: tuple[Variable, ...]) -> bool:
        """Say whether a query needs the moments of each configuration."""
        uncertain = any(not v.discrete and base(v.name) not in self._split.known for v in variables)
        return uncertain and not set(self._tables.hidden(variables)) <= set(self._neighbours)

    def joint(self, variables: tuple[Variable, ...], results: Results, finely: bool) -> Factor:
        """Return the posterior over `variables` at each step."""
        tables, steps, axes = self._tables, len(results.weights), self._axes
        weights = results.weights.reshape(self._logs.shape)
        if further := tuple([v for v in tables.hidden(variables) if v not in axes]):
            axes, grown = axes + further, (..., *[None] * len(further))
            given = np.where(self._logs > -np.inf, self._logs, 0.0)[grown]
            weights = weights[grown] * np.exp(tables.contract(axes) - given)
        discrete = [v for v in variables if v.discrete]
        if len(discrete) == len(variables):
            return tables.complete(wrap(axes, weights), discrete)

        rows = self._layout.rows_of(variables)
        own = np.flatnonzero(np.isin(rows, results.rows))
        mixed = (self._axes if finely else self._neighbours) if len(own) else ()
        order = [*(v for v in mixed if v not in discrete), *discrete]
        shape = steps, math.prod([v.size for v in mixed]), len(rows)
        mean, cov = np.empty(shape), np.zeros((*shape, len(rows)))
        mean[:] = self._slices.values[:, None, rows]
        if len(own):
            at = results.rows.searchsorted(rows[own])
            mean[..., own] = results.mean[..., at]
            cov[..., own[:, None], own] = results.cov[..., at[:, None], at]
        for v in variables if np.isnan(mean).any() else ():
            if v.name in self._opaque:
                raise _not_gaussian(v)
        mean, cov = (_arrange(x, mixed, order) for x in (mean, cov))
        shares = tables.complete(wrap(axes, weights), order)
        return summarise(variables, shares, mean, cov, functools.partial(_parts, shares, mean, cov))


def _emit(
    template: Template, kind: int, observed: dict[str, Array]
) -> tuple[list[Factor], list[GaussianFactor]]:
    """Return the tables that depend on continuous evidence, and the linear-Gaussian factors."""
    gappy = {name for name, values in observed.items() if np.isnan(values).any()}
    inner = {base(v.name) for nodes in template.nodes for node in nodes for v in node.parents}
    emitted, gaussians = [], []
    for child, parents, cpd, fixed in template.nodes[kind]:
        if fixed is None and (hidden := [v.name for v in parents if v.name in gappy]):
            raise ModelError(
                f"{child.name!r} is not linear and Gaussian in its hidden parent {hidden[0]!r}; "
                "observe that, or use ParticleFilter"
            )
        family = {v.name: observed[v.name] for v in (*parents, child) if not v.discrete}
        factors = cpd.factors_given(child, parents, family) if fixed is None else fixed
        rows = [f.rows.size for f in factors if isinstance(f, GaussianFactor)]
        if conditional := as_conditional(child, factors):
            gaussians.append(conditional)
        elif any(rows) or (rows and child.name in gappy):
            raise ModelError(f"MomentMatching needs a proper prior, and {child.name!r} has none")
        elif child.name in gappy & inner:
            raise _not_gaussian(child)
        elif fixed is None:
            emitted += factors
    return emitted, gaussians


def _not_gaussian(variable: Variable) -> ModelError:
    return ModelError(f"{variable.name!r} is hidden and not Gaussian; use ParticleFilter")


def _arrange(moments: Array, mixed: Sequence[Variable], order: Sequence[Variable]) -> Array:
    """Give moments (steps, states of `mixed`, ...) an axis for each of `order`, to broadcast."""
    steps, tail = len(moments), moments.shape[2:]
    axes = [0, *(1 + mixed.index(v) for v in order if v in mixed), -1]
    moved = moments.reshape(steps, *(v.size for v in mixed), -1).transpose(axes)
    return moved.reshape(steps, *(v.size if v in mixed else 1 for v in order), *tail)


def _parts(
    shares: Factor, mean: Array, cov: Array, variables: tuple[Variable, ...]
) -> GaussianFactor:
    extra = [v for v in shares.variables if v not in variables]
    return from_moments([*extra, *variables], log(shares.values), mean, cov)
