"""Forwards-backwards where tables or soft evidence are JAX or PyTorch arrays.

A slice's tables are of two kinds. Those that the previous hidden states reach are its *link*. The
others, such as emissions, are contracted for all steps at once into one *local* table over the
hidden states; so is all of a first slice. Messages leave their own step's local table out, so
that evidence alone does not spread their cells far apart.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.foreign.cells import Wide
from factorlab.algebra.foreign.executor import Term, Variables, solve
from factorlab.algebra.foreign.factor import hold
from factorlab.algebra.foreign.sweep import quick_total, sweep
from factorlab.algebra.tables import LOG2
from factorlab.aliases import Array
from factorlab.inference.foreign import is_possible, log_total, normalized
from factorlab.inference.sequences.results import SequenceBatch, SequencePosterior
from factorlab.inference.sequences.slices import FIRST, LATER, Template
from factorlab.inference.sequences.solution import Solution
from factorlab.models.dbn import base, prev, previous
from factorlab.models.observations import Observations
from factorlab.planning.plan import components
from factorlab.planning.program import Goal


class ForeignSolution:
    """What `Solution` is to NumPy: sequences end to end, filtered or smoothed."""

    def __init__(self, template: Template, seen: Observations, bounds: Array, smooth: bool) -> None:
        self.template, self.seen, self.bounds, self.smooth = template, seen, bounds, smooth
        self.data, self.skip, self.repeats = seen.cases, 0, True
        self._named: dict[tuple[str, ...], tuple[Factor, bool]] = {}
        self._now = tuple(v for v in template.interface if v.name not in seen.states)
        self._before = tuple(map(previous, self._now))
        self._lengths = lengths = np.diff(bounds)
        heads = bounds[:-1][lengths > 0]
        self._steps = heads, np.delete(np.arange(seen.rows), heads)  # of each kind of slice
        self._kinds = [kind for kind in (FIRST, LATER) if len(self._steps[kind])]
        self._place = np.argsort(np.concatenate(self._steps))  # of each step, among those
        # Sequences run side by side with others of up to twice their length.
        classes = np.frexp(lengths)[1]
        self._groups = [np.flatnonzero(classes == c) for c in np.unique(classes[lengths > 0])]

    def _states(self, kind: int) -> dict[str, Any]:
        steps, known = self._steps[kind], self.seen.states
        states = {name: _pick(column, steps) for name, column in known.items()}
        if kind == LATER:
            states |= {prev(name): _pick(column, steps - 1) for name, column in known.items()}
        return states

    @cached_property
    def _slices(self) -> dict[int, tuple[list[Term], Any]]:
        """Each kind of slice's tables for its steps, and the exponent that they leave out."""
        slices, (likelihoods, more) = {}, self.seen.likelihoods()
        more = more + self.seen.library.xp.zeros_like(self.seen.one.parts[0])
        for kind in self._kinds:
            nodes, steps = self.template.nodes[kind], self._steps[kind]
            terms, shift = self.seen.terms(
                [f for n in nodes for f in n.factors or ()], self._states(kind)
            )
            terms += [Term(scope, _pick(x, steps)) for scope, x in likelihoods]
            slices[kind] = (
                terms,
                self.seen.library.xp.broadcast_to(shift + _pick(more, steps), steps.shape),
            )
        return slices

    def _split(self, kind: int) -> tuple[Any, list[Term]]:
        """Return a kind of slice's local table, and its link."""
        terms, local, link = self._slices[kind][0], list[Term](), list[Term]()
        for group in components([term.variables for term in terms], self._now):
            linked = any(not set(self._before).isdisjoint(terms[i].variables) for i in group)
            (link if linked else local).extend(terms[i] for i in group)
        return self._contract(local or [Term((), self.seen.one)], self._now, kind), link

    def _contract(self, terms: Sequence[Term], keep: Variables, kind: int) -> Any:
        cells = solve(terms, keep, Goal.TOTAL, self.template.limits)[0].cells
        return cells.broadcast(len(self._steps[kind]), *cells.shape[1:])

    def _in_order(self, parts: Sequence[Any]) -> Any:
        """Put the rows of first and later slices in the order of the steps."""
        return _pick(parts[0].join(*parts[1:]), self._place)

    @cached_property
    def _parts(self) -> tuple[Wide, Any, list[Term]]:
        """The local table of every step, the exponent that each step leaves out, and the link."""
        tables, shifts, link = [], [], []
        for kind, (_, shift) in self._slices.items():
            local, terms = self._split(kind)
            (local, top), levelled = local.levelled(), [term.cells.levelled() for term in terms]
            link += [Term(term.variables, x) for term, (x, _) in zip(terms, levelled, strict=True)]
            tables.append(local)
            shifts.append(shift + top + sum(more for _, more in levelled))
        return self._in_order(tables), _pick(self.seen.library.xp.concat(shifts), self._place), link

    def _pass(self, backwards: bool) -> tuple[Wide, Any]:
        """Return the message of every step, and the sum of all exponents of each sequence."""
        local, shift, link = self._parts
        library, source, target = self.seen.library, self._before, self._now
        source, target = (target, source) if backwards else (source, target)
        messages, sums, places, done = [], [], np.empty(self.seen.rows, int), 0
        for group in self._groups:
            heads, lengths = self.bounds[group], self._lengths[group]
            counts = np.arange(lengths.max())[:, None]
            within = counts < lengths
            offsets = np.minimum(counts, lengths - 1)  # a short sequence repeats its last step
            steps = heads + (lengths - 1 - offsets if backwards else offsets)
            found = local.indicator(True).broadcast(1, len(group), *local.shape[1:])
            growth = _pick(shift, steps)
            if len(counts) > 1:
                later = np.maximum(steps[:-1], heads + 1) if backwards else steps[1:]
                rows = self._place[later] - len(self._steps[FIRST])
                varying = [Term(source, _pick(local, steps[:-1]))]
                varying += [Term(scope, _pick(x, rows)) for scope, x in link if len(x) > 1]
                constants = [term for term in link if len(term.cells) == 1]
                rest, more = sweep(constants, varying, source, target, self.template.limits)
                found, growth = found.join(rest), library.xp.concat([growth[:1], growth[1:] + more])
            messages.append(found.reshape(steps.size, *local.shape[1:]))
            sums.append(library.xp.where(library.convert(within, growth), growth, 0.0).sum(0))
            places[steps[within]] = done + np.flatnonzero(within)
            done += steps.size
        return _pick(messages[0].join(*messages[1:]), places), library.xp.concat(sums)

    @cached_property
    def _forwards(self) -> tuple[Wide, Any]:
        return self._pass(backwards=False)

    @cached_property
    def _backwards(self) -> Wide:
        return self._pass(backwards=True)[0]

    @cached_property
    def _numpy(self) -> Solution:
        return Solution(self.template, self.seen.detached(), self.bounds, self.smooth)

    @cached_property
    def totals(self) -> Any:
        """The log evidence of each sequence."""
        if self.seen.for_numpy:
            return self.seen.convert(self._numpy.totals)
        library, lengths, rest = (
            self.seen.library,
            set(self._lengths.tolist()),
            (self.bounds, False),
        )
        if not library.has_loops or len(lengths) != 1 or lengths.pop() < 2:
            return self._wide_totals()
        logs, right = ForeignSolution(self.template, self.seen.plain(), *rest)._quick_totals()
        # A solution of its own, as what one branch of traced code computes may not be kept.
        return library.either(
            right, logs, lambda: ForeignSolution(self.template, self.seen, *rest)._wide_totals()
        )

    def _quick_totals(self) -> tuple[Any, Any]:
        """Run `quick_total`, on sequences of one length."""
        (first, _), (local, link), count = (
            self._split(FIRST),
            self._split(LATER),
            len(self._lengths),
        )

        def by_step(x: Any) -> Any:
            return x.reshape(count, -1, *x.shape[1:]).transpose([1, 0, *range(2, x.ndim + 1)])

        varying = [Term(scope, by_step(x)) for scope, x in link if len(x) > 1]
        constants = [term for term in link if len(term.cells) == 1]
        logs, right = quick_total(
            first, by_step(local), constants, varying, self._before, self._now, self.template.limits
        )
        shifts = sum(shift.reshape(count, -1).sum(1) for _, shift in self._slices.values())
        return logs + LOG2 * shifts, right

    def _wide_totals(self) -> Any:
        empty = np.flatnonzero(self._lengths == 0)
        parts = [self.seen.one.logs()[np.zeros(len(empty), int)]]
        if self._groups:
            (messages, shifts), tails = (
                self._forwards,
                self.bounds[np.concatenate(self._groups) + 1] - 1,
            )
            parts.append(log_total(_pick(messages, tails) * _pick(self._parts[0], tails), shifts))
        order = np.argsort(np.concatenate([empty, *self._groups]))
        return _pick(self.seen.library.xp.concat(parts), order)

    def require_determined(self) -> None:
        """Do nothing, as only continuous variables can be undetermined."""

    def named(self, names: tuple[Any, ...]) -> tuple[Factor, bool]:
        """Return the posterior at every step, and whether some names are of the previous slice."""
        if (key := tuple(as_names(names))) not in self._named:
            variables = self.template.look_up(key)
            lagged = tuple(base(name) for name in key if name != base(name))
            if not self.template.carries(variables):
                wider = self.template.widened(lagged)
                return ForeignSolution(wider, self.seen, self.bounds, self.smooth).named(key)
            self._named[key] = hold(variables, self._joint(variables)), bool(lagged)
        return self._named[key]

    def _joint(self, variables: Variables) -> Any:
        if self.seen.for_numpy:
            return self.seen.convert(self._numpy.joint(variables))._values
        if not self._groups:
            return self.seen.one.indicator(np.zeros((0, *(v.size for v in variables))))
        filtered, now = self._forwards[0] * self._parts[0], self._now
        if set(variables) <= set(now):
            terms = [Term(now, filtered), *([Term(now, self._backwards)] if self.smooth else [])]
            return normalized(solve(terms, variables, Goal.TOTAL, self.template.limits)[0].cells)
        parts = []
        for kind, (tables, _) in self._slices.items():
            steps = self._steps[kind]
            terms = [
                Term((), self.seen.one),
                *tables,
                *self.seen.point_masses(variables, self._states(kind)),
            ]
            if kind == LATER:
                terms.append(Term(self._before, _pick(filtered, steps - 1)))
            if self.smooth:
                terms.append(Term(now, _pick(self._backwards, steps)))
            parts.append(self._contract(terms, variables, kind))
        return normalized(self._in_order(parts))

    def alone(self, sequence: int) -> Solution:
        """Return NumPy's solution of one of the sequences, to draw paths from."""
        steps = slice(*self.bounds[sequence : sequence + 2])
        cases, bounds = self.seen.detached().rows(steps), np.array([0, steps.stop - steps.start])
        return Solution(self.template, cases, bounds, self.smooth)


def _pick(table: Any, rows: Array) -> Any:
    """Index the first axis, unless one row serves all; by a slice if possible, which is quicker."""
    flat, shape = rows.ravel(), (*rows.shape, *table.shape[1:])
    if len(table) == 1 and rows.ndim == 1:
        return table
    if len(flat) and (np.diff(flat) == 1).all():
        return table[int(flat[0]) : int(flat[-1]) + 1].reshape(shape)
    return table[np.ascontiguousarray(rows)]


class ForeignSequencePosterior(SequencePosterior):
    """A `SequencePosterior` whose numbers are arrays. Traced, an impossible one gives NaN."""

    _solution: Any

    @property
    def log_evidence(self) -> Any:
        """The log-likelihood of the sequence, with no axes."""
        return self._solution.totals[self._sequence]

    @staticmethod
    def _select(factor: Any, steps: slice | int) -> Factor:
        return hold(factor.variables, factor._values[steps])

    def _is_possible(self) -> bool:
        return is_possible(self._solution.seen, self.log_evidence != -math.inf)


class ForeignSequenceBatch(SequenceBatch):
    """A `SequenceBatch` whose numbers are arrays."""

    _solution: Any
    _member = ForeignSequencePosterior

    def _checked_totals(self, solution: Any) -> Array | None:
        return solution.seen.library.read(solution.totals)  # type: ignore[no-any-return]
