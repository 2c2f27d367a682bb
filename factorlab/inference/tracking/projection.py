"""Engines that keep the belief about each slice as a product of small tables."""

import copy
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.scan import wide
from factorlab.algebra.scan.running import INTERPRETED_TIME
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import Variable, collect, look_up
from factorlab.aliases import Array, Scope
from factorlab.errors import ModelError, TooLarge, listing
from factorlab.inference.approximate.base import groups_of
from factorlab.inference.hybrid import Conditioned, Unrepeatable
from factorlab.inference.hybrid_beliefs import reduce
from factorlab.inference.sequences.rows import Piece
from factorlab.inference.sequences.slices import FIRST, LATER, Template
from factorlab.inference.tracking import circuit
from factorlab.inference.tracking.base import AssumedDensity, Tracker
from factorlab.inference.tracking.circuit import BACKWARDS, FORWARDS
from factorlab.inference.tracking.frontier import wire
from factorlab.inference.tracking.tables import SliceTables
from factorlab.models.dbn import DBN, base, previous
from factorlab.models.evidence import Cases
from factorlab.models.model import Names
from factorlab.planning.program import Goal

NO_BELIEFS, SINGLES, JOINTS = range(3)
MOST_TERMS = 1 << 30  # a tape numbers its cells in 32 bits


class BoyenKoller(Tracker):
    """Solves each slice exactly, and passes on only the marginals of some clusters.

    The hidden variables that link slices must be discrete. With all of them in one cluster, it is
    exact. A posterior's ``diagnostics["disagreement"]`` (steps - 1,) is the largest difference
    between the smoothed probabilities that two neighbouring slices give a state that they share.
    Over 0.25, it gives a warning.

    Parameters
    ----------
    dbn : DBN
    clusters : list of list of str, optional
        Variables whose joint distribution is kept. Any other is a cluster by itself.
    memory_limit, executor, max_flops
        As for `ForwardBackward`.

    Examples
    --------
    >>> from factorlab import zoo
    >>> chains = zoo.coupled_hmm(30, 2)
    >>> engine = BoyenKoller(chains, [["state0", "state1"], ["state2", "state3"]])
    >>> engine.filter({"obs0": [0.3, 1.2]}).marginal("state0", "state1").values.shape
    (2, 2, 2)
    """

    solves_slices = True

    def __init__(
        self,
        dbn: DBN,
        clusters: Iterable[Names] = (),
        memory_limit: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(dbn, memory_limit, **options)
        self.clusters = tuple(map(tuple, groups_of(clusters, "clusters")))
        names = [name for cluster in self.clusters for name in cluster]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise ModelError(f"clusters must not overlap, and they repeat {listing(repeated)}")
        look_up(names, dbn.variables)

    def group(self, template: Template, states: list[Variable]) -> list[tuple[Variable, ...]]:
        """Cluster some variables. One that is passed on only for a query joins the nearest."""
        homes: dict[str, tuple[str, ...]] = {
            v.name: (v.name,) for v in self._template.interface if v in states
        }
        homes |= {name: cluster for cluster in self.clusters for name in cluster}
        families = [[base(v.name) for v in (*n.parents, n.child)] for n in template.nodes[LATER]]
        while self.solves_slices and any(v.name not in homes for v in states):
            reached = [(family, homes[x]) for family in families for x in family if x in homes]
            if not (new := {x: home for family, home in reached for x in family if x not in homes}):
                break
            homes |= new
        members: dict[tuple[str, ...], list[Variable]] = {}
        for v in states:
            members.setdefault(homes.get(v.name, (v.name,)), []).append(v)
        return list(map(tuple, members.values()))

    def solve(self, template: Template, data: Cases, bounds: Array, smooth: bool) -> "Projection":
        """Filter or smooth encoded sequences."""
        return Projection(self, template, data, bounds, smooth)


class FactoredFrontier(BoyenKoller):
    """Keeps one marginal for each variable, also within a slice, which it passes table by table.

    A step costs a few times the size of the tables, however they are connected. Its posteriors and
    their diagnostics are like those of `BoyenKoller`.

    Parameters
    ----------
    dbn : DBN
    memory_limit, executor, max_flops
        As for `ForwardBackward`.
    """

    solves_slices = False

    def __init__(self, dbn: DBN, memory_limit: float | None = None, **options: Any) -> None:
        super().__init__(dbn, (), memory_limit, **options)


class Projection(AssumedDensity[BoyenKoller]):
    """A pass forwards, and one backwards, with a message for each cluster.

    What a slice sends back to a cluster is all that it says of it but the cluster's own message,
    so nothing is divided.

    Attributes
    ----------
    clusters : list of tuple of Variable
    messages : (2 directions, 2, rows, cells) array
        Those of all clusters side by side, in wide floats.
    """

    tolerance, advice = 0.25, "give BoyenKoller clusters= of variables that are strongly coupled"

    def run(self) -> Array:
        """Run the passes, and return what each step adds to the log evidence."""
        split, chunk = self.split, self.chunk
        if split.vectors and chunk.length:
            raise ModelError(
                f"{type(self.engine).__name__} passes on discrete variables only, and the hidden "
                f"{split.vectors[0].name!r} is continuous; use MomentMatching or ParticleFilter"
            )
        self.clusters = self.engine.group(self.template, split.states)
        cells = sum(math.prod([v.size for v in cluster]) for cluster in self.clusters)
        needed = 32 * (chunk.length + 1) * min(cells, 10**200)
        split.limits.require(needed, "keeping the messages", "Use smaller clusters.")
        self.messages = np.zeros((2, 2, chunk.length + 1, cells))
        self.messages[:, 0] = 1.0
        self._slices = {kind: _Slices(self, kind) for kind in chunk.kinds}
        logs = np.zeros(chunk.length)
        for kind, slices in self._slices.items():
            logs[chunk.steps(kind)] = slices.run(FORWARDS, NO_BELIEFS if self.smooth else SINGLES)
        for slices in reversed(self._slices.values()) if self.smooth else ():
            slices.run(BACKWARDS, SINGLES)
        return logs

    def check(self) -> None:
        """Warn if neighbouring slices disagree much, unless nothing is lost between them."""
        if len(self.clusters) > 1 or not self.engine.solves_slices:
            super().check()

    def pieces(self, variables: tuple[Variable, ...], kinds: list[int]) -> Iterator[Piece]:
        """Yield the steps of some kinds of slice, and the posterior over `variables` at each."""
        for kind in kinds:
            yield self.chunk.steps(kind), self._slices[kind].joint(variables)


class _Slices:
    """All steps with one kind of slice."""

    def __init__(self, owner: Projection, kind: int) -> None:
        self._split, self._messages = owner.split, owner.messages
        self._rows = owner.chunk.rows[kind]
        engine, cases = owner.split.engine(kind, False), owner.chunk.cases(kind)
        try:
            self._solved = solved = Conditioned(
                reduce(engine, cases), cases, Goal.TOTAL, whole=False
            )
        except Unrepeatable:
            raise ModelError(
                "an observation is a point mass in some states and has a density in others; "
                "use MomentMatching or ForwardBackward"
            ) from None
        self._tables = SliceTables(owner.split, solved.inner.snapshot, solved.cases)
        factors = [factor for factor in self._tables.factors if factor.variables]
        scalars = [factor.values for factor in self._tables.factors if not factor.variables]
        self._scalars = sum(scalars, np.zeros(len(self._rows)))
        inputs = sorted(range(len(factors)), key=lambda i: factors[i].batch_shape)
        fixed = [factors[i].values for i in inputs if not factors[i].batch_shape]
        given = [factors[i].values.reshape(len(self._rows), -1) for i in inputs[len(fixed) :]]
        self._constants = _widen(np.concatenate([[0.0], *fixed], axis=None)[None])[:, 0]
        self._given = _widen(np.hstack([np.empty((len(self._rows), 0)), *given]))
        self._beliefs: dict[int, tuple[dict[Scope, slice], Array]] = {}
        self._wire(owner, kind, [factors[i].variables for i in inputs], np.argsort(inputs).tolist())

    def _wire(
        self, owner: Projection, kind: int, scopes: list[tuple[Variable, ...]], order: list[int]
    ) -> None:
        """Find the circuit for tables with these scopes, or refuse it."""
        after = owner.clusters
        before = [tuple(map(previous, cluster)) for cluster in after]
        self._clusters = {FORWARDS: [] if kind == FIRST else before, BACKWARDS: after}
        self._variables = list(collect(v for s in (*scopes, *before, *after) for v in s).values())
        self._number = {v.name: i for i, v in enumerate(self._variables)}
        tables, *clusters = (tuple(map(self._scope, each)) for each in (scopes, before, after))
        sizes, exact = tuple([v.size for v in self._variables]), owner.engine.solves_slices
        advice = "Use smaller clusters, FactoredFrontier or ParticleFilter."
        try:
            self._wiring = wire(sizes, tables, tuple(order), *clusters, kind == FIRST, exact)
        except TooLarge as error:
            raise TooLarge(f"one slice is too densely connected. {advice}") from error
        terms, limits = self._wiring.terms, owner.split.limits
        advice = advice if exact else "Use ParticleFilter."
        limits.require(64 * terms, "the plan of one slice", advice)
        if terms > MOST_TERMS or terms * len(self._rows) > limits.max_flops:
            raise TooLarge(f"each step takes {terms:.2g} multiply-adds, too many. {advice}")

    def _scope(self, variables: Iterable[Variable]) -> Scope:
        return tuple([self._number[v.name] for v in variables])

    def run(self, direction: int | None, level: int) -> Array:
        """Send messages in `direction`, if any, and keep some beliefs; return the log totals."""
        tape, steps = self._wiring.tape(direction, level), len(self._rows)
        room, start = np.empty((2, len(tape.ends) - 1)), self._constants.shape[1]
        room[:, :start] = self._constants
        self._split.limits.require(8 * steps * len(tape.beliefs), "the beliefs", "Use fewer steps.")
        beliefs, logs = np.empty((steps, len(tape.beliefs))), np.empty(steps)
        circuit.run.choose(self._split.executor, INTERPRETED_TIME * steps * len(tape.terms))(
            tape, room, start, self._given, self._messages, self._rows,
            direction or FORWARDS, beliefs, logs,
        )  # fmt: skip
        self._beliefs[level] = self._wiring.places(level), beliefs
        return np.asarray(logs + self._scalars)

    def joint(self, variables: tuple[Variable, ...]) -> Factor:
        """Return the posterior over `variables` at each step."""
        if all(v.discrete for v in variables):
            return self._discrete(variables)
        solved: Any = copy.copy(self._solved)
        solved.inner = self  # it gets the discrete posteriors from `solve_joint`
        joint: Factor = solved.joint(variables, True)[1]
        return joint

    def solve_joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Answer as `Engine.solve_joint` does, with any total."""
        values = self._discrete(tuple([self._solved.model.variables[v] for v in keep])).values
        return np.zeros(len(values)), values.reshape(len(values), -1).T

    def _discrete(self, variables: tuple[Variable, ...]) -> Factor:
        hidden, steps = self._tables.hidden(variables), len(self._rows)
        if not hidden:
            weights: Array = np.ones(steps)
        elif holder := self._wiring.holder(self._scope(hidden)):
            level = SINGLES if len(holder) == 1 else JOINTS
            if level not in self._beliefs:
                self.run(None, level)
            places, beliefs = self._beliefs[level]
            weights, hidden = beliefs[:, places[holder]], tuple(self._variables[v] for v in holder)
        else:
            logs = self._tables.contract(hidden, self._message_factors()).reshape(steps, -1)
            weights = np.exp(logs - logs.max(1, keepdims=True, initial=wide.LOWEST))
        weights = weights.reshape(steps, -1)
        totals = np.einsum("ij->i", weights)[:, None]
        shares = (weights / np.where(totals, totals, 1)).reshape(-1, *(v.size for v in hidden))
        return self._tables.complete(wrap(hidden, shares), variables)

    def _message_factors(self) -> Iterator[Factor]:
        for direction, clusters in self._clusters.items():
            messages, end = self._messages[direction][:, self._rows - 1 + direction], 0
            for cluster in clusters:
                shape = [v.size for v in cluster]
                logs = wide.relative_logs(messages[..., end : (end := end + math.prod(shape))])
                yield wrap(cluster, logs.reshape(-1, *shape), LogSumExp)


def _widen(logs: Array) -> Array:
    return wide.from_logs(logs, np.empty((2, *logs.shape)))
