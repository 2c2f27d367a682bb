"""A slice's tables given the evidence of many steps, and posteriors put back among it."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from factorlab.algebra.contraction import contract
from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.inference.sequences.slices import Split
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits
from factorlab.planning.plan import components

SMALL_FAMILY = 512  # cells


class SliceTables:
    """The discrete part of one kind of slice, with each step as a case.

    Parameters
    ----------
    split : Split
    model : Snapshot
    cases : Cases
    emitted : iterable of Factor
        Further tables, with a batch axis of steps.

    Attributes
    ----------
    seen : dict of str to (steps,) int array
        The states of the variables that every step observes, unless the messages hold them.
    factors : list of Factor
        In logs, over the others. Those that depend on the evidence have a batch axis of steps.
    """

    def __init__(
        self, split: Split, model: Snapshot, cases: Cases, emitted: Iterable[Factor] = ()
    ) -> None:
        self.steps, self._split = cases.states.shape[1], split
        states = {v: cases.states[i] for i, v in enumerate(model.shown) if v.discrete}
        fixed = cases.observed - {model.number[v.name] for v in split.states}
        self.seen = {v.name: x for v, x in states.items() if model.number[v.name] in fixed}
        factors = [factor.to(LogSumExp) for factor in (*model.factors, *emitted)]
        if (given := cases.likelihoods) is not None:
            scopes = [*model.varying, *((model.variables[v],) for v in cases.weighted)]
            for scope, logs in zip(scopes, np.split(given.logs(), given.starts[1:-1]), strict=True):
                logs_by_step = np.broadcast_to(logs.T, (self.steps, len(logs)))
                shape = self.steps, *(v.size for v in scope)
                factors.append(wrap(scope, logs_by_step.reshape(shape), LogSumExp))
        for v, state in states.items():
            if v.name not in self.seen and state.max() >= 0:
                allowed = (state[:, None] == np.arange(v.size)) | (state[:, None] < 0)
                factors.append(wrap((v,), np.where(allowed, 0.0, -np.inf), LogSumExp))
        self.factors = [self._observe(factor) for factor in factors]
        if len(model.variables) > len(model.shown):
            self._sum_small_families(model)

    def _sum_small_families(self, model: Snapshot) -> None:
        """Make one table of a CPD's several if that is small, so that its family has a belief."""
        factors, self.factors = self.factors, []
        groups = components([factor.names for factor in factors], model.number)
        for group in sorted(map(sorted, groups)):
            parts = [factors[i] for i in group]
            shown = {v.name: v.size for f in parts for v in f.variables if v.name in model.number}
            if len(parts) > 1 and math.prod(shown.values()) <= SMALL_FAMILY:
                keep = sorted(shown, key=model.number.__getitem__)
                parts = [contract(parts, keep, executor=self._split.executor)]
            self.factors += parts

    def _observe(self, factor: Factor) -> Factor:
        if not (seen := [name for name in factor.names if name in self.seen]):
            return factor
        rest = self.hidden(factor.variables)
        index = [np.arange(self.steps)] * len(factor.batch_shape) + [self.seen[n] for n in seen]
        return wrap(rest, factor.transpose(seen, rest).values[tuple(index)], LogSumExp)

    def hidden(self, variables: Iterable[Variable]) -> tuple[Variable, ...]:
        """Pick out the discrete variables that some step misses."""
        return tuple([v for v in variables if v.discrete and v.name not in self.seen])

    def contract(self, keep: Sequence[Variable], others: Iterable[Factor] = ()) -> Array:
        """Sum the product with `others` down to `keep`: log weights (steps, sizes...)."""
        sizes, limits = [v.size for v in keep], self._split.limits
        blanks = [
            wrap(scope, np.zeros([v.size for v in scope]), LogSumExp) for scope in [(), *zip(keep)]
        ]
        factors = [*blanks, *self.factors, *others]
        logs = contract(factors, keep, executor=self._split.executor, **vars(limits)).values
        return np.broadcast_to(logs, (self.steps, *sizes))

    def complete(self, joint: Factor, variables: Sequence[Variable]) -> Factor:
        """Sum a posterior down to `variables`, and make point masses of the observed ones."""
        hidden, seen = self.hidden(variables), [v for v in variables if v.name in self.seen]
        kept = [1 + joint.variables.index(v) for v in hidden]
        values = np.einsum(joint.values, range(joint.values.ndim), [0, *kept])
        if not seen:
            return wrap(hidden, values)
        shape = self.steps, *(v.size for v in (*seen, *hidden))
        Limits().require(8 * np.prod(shape, dtype=float), "this posterior", "Ask for fewer.")
        whole = np.zeros(shape)
        whole[np.arange(self.steps), *(self.seen[v.name] for v in seen)] = values
        return wrap((*seen, *hidden), whole).transpose(variables)
