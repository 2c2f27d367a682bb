"""The numbers behind the posteriors of some sequences: by a repeated plan, or else by unrolling."""

import contextlib
import itertools
import math
import operator
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array
from factorlab.errors import (
    EvidenceError,
    ImpossibleEvidence,
    ModelError,
    RangeError,
    TooLarge,
    listing,
)
from factorlab.inference.exact import JunctionTree
from factorlab.inference.families import Families
from factorlab.inference.hybrid import Conditioned, Unrepeatable
from factorlab.inference.hybrid_beliefs import reduce
from factorlab.inference.results import Posterior
from factorlab.inference.sequences.chain import ChainSweep
from factorlab.inference.sequences.rows import Piece, assemble
from factorlab.inference.sequences.slices import Template
from factorlab.inference.sequences.sweep import Timeline
from factorlab.inference.sequences.tables import TableSweep
from factorlab.models.data import by_variable, encode_data
from factorlab.models.dbn import base
from factorlab.models.evidence import Cases, encode_evidence
from factorlab.models.model import Node
from factorlab.models.summing import log_factors, sum_down_to
from factorlab.planning.limits import Limits
from factorlab.planning.program import Goal

Path = tuple[Array, Array]  # states (variables, steps) and values (components, steps)


class Solution:
    """Sequences end to end, filtered or smoothed.

    Parameters
    ----------
    template : Template
    data : Cases
    bounds : (sequences + 1,) int array
    smooth : bool
    known : frozenset of int, optional
        The variables to take as always observed; by default all that are.
    incoming : pair, optional
        The table and the Gaussian message that the one sequence goes on from, after its step 0.
    goal : Goal
        `Goal.FAMILIES` if `families` will be called.
    """

    def __init__(
        self,
        template: Template,
        data: Cases,
        bounds: Array,
        smooth: bool,
        known: frozenset[int] | None = None,
        incoming: tuple[Any, Any] | None = None,
        goal: Goal = Goal.TOTAL,
    ) -> None:
        self._goal = goal
        self.template, self.data, self.bounds, self.smooth = template, data, bounds, smooth
        self._split = split = template.split(data.observed if known is None else known)
        self._timeline = Timeline(split, template.slice, data, bounds, incoming is not None)
        self._incoming = incoming or (None, None)
        self._named: dict[tuple[str, ...], tuple[Factor, bool]] = {}
        self._determined = False
        self.skip = 0  # the steps at the start whose posterior nobody will read
        never = [v.name for v in split.vectors if template.slice.number[v.name] not in data.partly]
        if split.switches and never and bounds[-1]:
            raise ModelError(
                f"the hidden {never[0]!r} depends on the hidden discrete "
                f"{listing(split.switches)}, so its posterior is a mixture that grows at each "
                "step. Observe those, or use MomentMatching or ParticleFilter (in fit, as engine=)"
            )
        #: Whether one plan serves every slice. Otherwise the network is unrolled.
        self.repeats = split.linear and not split.switches

    @cached_property
    def tables(self) -> TableSweep:
        """The forward pass over all but the chain."""
        return TableSweep(
            self._timeline, incoming=self._incoming[0], goal=self._goal, smooth=self.smooth
        )

    @cached_property
    def chain(self) -> ChainSweep:
        """The forward pass over the chain."""
        return ChainSweep(self._timeline, incoming=self._incoming[1], smooth=self.smooth)

    @cached_property
    def totals(self) -> Array:
        """The log evidence of each sequence, unless `require_determined` objects."""
        totals, filled = np.zeros(len(self.bounds) - 1), self._timeline.filled
        if self.repeats and not self._split.only_chain:
            try:
                totals[filled] += self.tables.totals
            except Unrepeatable:
                self.repeats = False
        if not self.repeats:
            return np.array([self._unrolled(i).log_evidence for i in range(len(totals))])
        if self._split.chain:
            totals[filled] += self.chain.totals
        if not totals.max(initial=0) < math.inf:
            raise RangeError("the states or the density of this sequence are beyond float64")
        return totals

    def require_determined(self) -> None:
        """Refuse a flat prior that the data do not determine."""
        if self._determined:
            return
        possible = self.totals[self._timeline.filled] > -math.inf
        if self.repeats and self._split.chain and self.chain.infinite[possible].any():
            raise ModelError(
                f"the data do not determine {listing(sorted(self._split.chain))}, whose prior is "
                "flat, so the integral is infinite; give it a proper prior, or observe more"
            )
        self._determined = True

    def named(self, names: tuple[Any, ...]) -> tuple[Factor, bool]:
        """Return `joint` by names, and whether some are of the previous slice."""
        key = names if len(names) == 1 and type(names[0]) is str else tuple(as_names(names))
        if key not in self._named:
            variables = self.template.look_up(key)
            self._named[key] = self.joint(variables), any(name != base(name) for name in key)
        return self._named[key]

    def joint(self, variables: tuple[Variable, ...]) -> Factor:
        """Return the posterior at every step; with a previous variable, not at a first one."""
        self.totals  # noqa: B018 - finds out whether the slices repeat
        if not (template := self.template).carries(variables):
            if self._timeline.start:
                raise EvidenceError("a stream has only the previous variables that are parents")
            wider = template.widened(
                tuple(base(v.name) for v in variables if v.name != base(v.name))
            )
            return Solution(wider, self.data, self.bounds, self.smooth).joint(variables)
        linked = [base(v.name) in self._split.chain for v in variables]
        readings = [not v.discrete and v.name in self._split.known for v in variables]
        if self.repeats and not any(linked):
            pieces: Iterator[Piece] = self.tables.joint(variables, self.smooth)
        elif self.repeats and all(map(operator.or_, linked, readings)):
            pieces = self.chain.joint(variables, self.smooth)
        else:
            pieces = self._joint_by_unrolling(variables)
        return assemble(variables, list(pieces), int(self.bounds[-1]))

    def families(self, weights: Array) -> Iterator[tuple[list[Node], int, Families]]:
        """Yield nodes, their kind of slice, and their posterior in some steps of that kind.

        The slices must repeat, and every sequence be possible.
        """
        chain = self._split.chain_nodes
        if not self._split.only_chain:
            for kind, families in self.tables.families(weights):
                linked = {node.child for node in chain[kind]}
                yield (
                    [n for n in self.template.nodes[kind] if n.child not in linked],
                    kind,
                    families,
                )
        if self._split.chain:
            yield from ((chain[kind], kind, found) for kind, found in self.chain.families(weights))

    def outgoing(self) -> tuple[Any, Any, float]:
        """Return the two messages after the last step, and the log weight that is in neither."""
        split = self._split
        message, weight = (self.chain.last, self.chain.carried) if split.chain else (None, 0.0)
        if split.states:
            return self.tables.last, message, weight
        return None, message, weight + (0.0 if split.only_chain else float(self.tables.totals[0]))

    def alone(self, sequence: int) -> "Solution":
        """Return the solution of one of the sequences."""
        if len(self.bounds) == 2:
            return self
        steps, model = slice(*self.bounds[sequence : sequence + 2]), self.template.slice
        data = Cases.of(self.data.states[:, steps].copy(), self.data.values[:, steps].copy(), model)
        return Solution(self.template, data, np.array([0, data.states.shape[1]]), self.smooth)

    def factors(self) -> list[Factor]:
        """Return the tables of one sequence over its hidden discrete variables, in logs."""
        engine = self._engine(self._steps)
        model, cases = (
            engine.snapshot,
            encode_evidence(engine.snapshot, *self._evidence(0, self._steps)),
        )
        if model.offsets:
            solved = Conditioned(reduce(engine, cases), cases, Goal.TOTAL)
            model, cases = solved.inner.snapshot, solved.cases
        logs = log_factors(model, cases, range(len(model.factors)))
        return [
            wrap((), np.zeros(()), LogSumExp),
            *sum_down_to(logs, model.number, Limits(), "auto"),
        ]

    def draw(self, n: int, rng: "np.random.Generator") -> list[Path]:
        """Draw `n` paths of one possible sequence."""
        self.totals  # noqa: B018
        if not self.repeats:
            drawn = self._unrolled(0).sample(n, rng)
            rows = encode_data(self._engine(self._steps).snapshot, drawn)[0]
            return [
                self._fold(states, values)
                for states, values in zip(rows.states.T, rows.values.T, strict=True)
            ]
        values = self.data.values[None].repeat(n, 0)
        if self._split.chain:
            factors: Any = [
                [f for node in nodes for f in node.factors or ()]
                for nodes in self._split.chain_nodes
            ]
            shape = max(sum(f.rows.shape[-2] for f in each) for each in factors), self._steps
            for target in values:
                ChainSweep(self._timeline, noise=rng.normal(size=shape)).fill(target)
        if not n:
            return []
        states = TableSweep(self._timeline, tracing=True).trace_back(values, rng)
        return list(zip(states, values, strict=True))

    def best(self, k: int) -> list[tuple[float, Path]]:
        """Return up to `k` possible paths of one sequence with their log weights, best first."""
        if self.repeats and k == 1:
            with contextlib.suppress(Unrepeatable):
                return self._viterbi()
        engine, evidence, soft = self._engine(self._steps), *self._evidence(0, self._steps)
        try:
            found = engine.top_k(k, evidence, soft)
        except ImpossibleEvidence:
            return []
        rows = [
            encode_evidence(engine.snapshot, evidence | best.assignment, None) for best in found
        ]
        return [
            (best.log_prob, self._fold(row.states[:, 0], row.values[:, 0]))
            for best, row in zip(found, rows, strict=True)
        ]

    def _viterbi(self) -> list[tuple[float, Path]]:
        tables, values = TableSweep(self._timeline, maximise=True), self.data.values[None].copy()
        score = float(tables.totals.sum())
        if self._split.chain:
            self.chain = ChainSweep(self._timeline, maximise=True)
            score += float(self.chain.totals.sum())
            if score > -math.inf and self.chain.infinite.any():
                self.require_determined()
            self.chain.fill(values[0])
        return (
            [(score, (tables.trace_back(values, None)[0], values[0]))] if score > -math.inf else []
        )

    # What follows works on the unrolled network.

    @property
    def _steps(self) -> int:
        return int(self.bounds[-1])

    def _engine(self, steps: int) -> JunctionTree:
        template = self.template
        return JunctionTree(
            template.dbn.unroll(steps),
            executor=template.executor,
            max_flops=template.limits.max_flops,
        )

    def _evidence(self, start: int, stop: int) -> tuple[dict[str, Any], dict[str, Factor]]:
        """Return the hard and the soft evidence of some steps, for the unrolled network."""
        model, data, evidence, soft = self.template.slice, self.data, {}, {}
        for variable, column in zip(
            model.shown, by_variable(model, data.states, data.values), strict=True
        ):
            for t, cell in enumerate(column[start:stop]):
                evidence[f"{variable.name}@{t}"] = (
                    (*variable.states, None)[cell] if variable.discrete else cell
                )
        if data.likelihoods is not None:
            logs = np.broadcast_to(
                data.likelihoods.logs(), (len(data.likelihoods.cells), self._steps)
            )
            for v, table in zip(
                data.weighted, np.split(logs, data.likelihoods.starts[1:-1]), strict=True
            ):
                for t, cells in enumerate(table.T[start:stop]):
                    name = f"{model.variables[v].name}@{t}"
                    soft[name] = wrap(
                        (Variable(name, model.variables[v].states),), cells, LogSumExp
                    )
        return evidence, soft

    def _unrolled(self, sequence: int, steps: int | None = None) -> Posterior:
        """Return the posterior of a sequence, or of its first `steps`."""
        start, stop = self.bounds[sequence : sequence + 2].tolist()
        stop = stop if steps is None else start + steps
        if self._timeline.start:
            raise ModelError(
                "these steps cannot be solved one at a time; smooth the whole sequence"
            )
        try:
            return self._engine(stop - start).infer(*self._evidence(start, stop))
        except ModelError as error:  # the engine that it names takes no DBN
            raise ModelError(str(error).replace("LikelihoodWeighting", "ParticleFilter")) from None
        except TooLarge:
            if not self._split.switches:
                raise
            raise ModelError(
                "the gaps make a mixture that is too large to be exact; use MomentMatching or "
                "ParticleFilter"
            ) from None

    def _joint_by_unrolling(self, variables: tuple[Variable, ...]) -> Iterator[Piece]:
        lags = [(base(v.name), v.name != base(v.name)) for v in variables]
        for i, (start, stop) in enumerate(itertools.pairwise(self.bounds.tolist())):
            whole = self._unrolled(i) if self.smooth and self.totals[i] > -math.inf else None
            first = max(self.skip, any(lag for _, lag in lags))
            for t in range(first, stop - start if self.totals[i] > -math.inf else 0):
                posterior = whole or self._unrolled(i, t + 1)
                yield start + t, posterior.marginal([f"{name}@{t - lag}" for name, lag in lags])

    def _fold(self, states: Array, values: Array) -> Path:
        """Turn one case of the unrolled network into a path."""
        model, steps = self.template.slice, self._steps
        shown = states[: steps * len(model.shown)].reshape(steps, len(model.shown))
        return shown.T.astype(STATE), values.reshape(steps, model.components).T
