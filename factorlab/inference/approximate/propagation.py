"""Belief propagation: exact on trees, and an estimate on graphs with loops."""

import contextlib
import copy
import dataclasses
import math
import numbers
from functools import cached_property
from typing import Any, Literal, get_args

import numpy as np

from factorlab.algebra.contraction import contract
from factorlab.algebra.factor import wrap
from factorlab.algebra.gaussian.factor import Gaussian
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import LogSumExp, MaxPlus, MaxProduct, MinPlus, SumProduct
from factorlab.algebra.traceback import Scored
from factorlab.aliases import Array, Scope
from factorlab.errors import ModelError
from factorlab.inference.approximate import messages
from factorlab.inference.approximate.base import Approximate, tabulated
from factorlab.inference.approximate.gaussian import GaussianBeliefs, GaussianGraph
from factorlab.inference.approximate.graph import Given, cells_of, stages_of
from factorlab.inference.approximate.iterative import Iterative, Solution
from factorlab.inference.approximate.lattice import Lattice
from factorlab.inference.engine import Engine
from factorlab.inference.results import Explanation
from factorlab.models.cache import remembered
from factorlab.models.evidence import Cases, Evidence, Soft
from factorlab.models.model import Model
from factorlab.models.snapshot import Snapshot

Schedule = Literal["auto", "sequential", "flooding"]
SUMS, MAXIMA = (SumProduct, LogSumExp, Gaussian), (MaxProduct, MaxPlus, MinPlus)
CELL_TIME = 4e-5  # seconds for each cell of a table or message, in an interpreted query
SEARCH_ITERATIONS, RESTARTS = 10, 8
PROBABLE, SUSPECTS = 0.1, 3  # the belief in a state that must not be missed, and how many to try


@dataclasses.dataclass(frozen=True)
class ApproximateExplanation(Explanation):
    """An assignment that need not be the best. Its `log_prob` is its own, and no estimate."""

    exact = False


class BeliefPropagation(Iterative):
    """Pass messages on the factor graph until they settle, and warn if they do not.

    The answers are exact if the graph has no loops. The log evidence is the Bethe estimate.
    ``diagnostics`` has ``converged``, ``iterations``, ``residual`` (the largest change in the
    last iteration), ``schedule`` and ``loops`` (whether the graph has any).

    Parameters
    ----------
    model : BayesNet or MarkovNet
    max_iter : int
    tol : float
        Stop at a residual below this.
    damping : float
        The share of each old message that stays, from 0 to below 1.
    schedule : {"auto", "sequential", "flooding"}
        Sweep breadth first towards a root and back, or update all messages at once. By default
        grids are flooded, and everything else is swept.
    semiring : Semiring
        With `MaxProduct`, `MaxPlus` or `MinPlus`, the marginals are normalised max-marginals, and
        the log evidence estimates the best score.
    memory_limit : float, optional
        In bytes.

    Examples
    --------
    >>> from factorlab import zoo
    >>> post = BeliefPropagation(zoo.asia()).infer({"Xray": "yes"})
    >>> post.exact, post.diagnostics["converged"]
    (False, True)
    """

    advice = "try damping=0.5, another schedule=, or a higher max_iter="
    damping: float
    schedule: Schedule
    maximise: bool

    def __init__(
        self,
        model: Model | Snapshot,
        max_iter: int = 200,
        tol: float = 1e-8,
        damping: float = 0.0,
        *,
        schedule: Schedule = "auto",
        semiring: Semiring = SumProduct,
        memory_limit: float | None = None,
    ) -> None:
        if not isinstance(damping, numbers.Real) or not 0 <= float(damping) < 1:
            raise ModelError(f"damping must be from 0 to below 1, not {damping!r}")
        if schedule not in get_args(Schedule):
            raise ModelError(f"schedule must be one of {get_args(Schedule)}, not {schedule!r}")
        if semiring not in SUMS + MAXIMA:
            raise ModelError(f"semiring must be one of {SUMS + MAXIMA}, not {semiring!r}")
        self.damping, self.schedule = float(damping), schedule
        self.maximise = self.tabulates = semiring in MAXIMA
        options = {"damping": damping, "schedule": schedule, "semiring": semiring}
        super().__init__(model, memory_limit, max_iter, tol, **options)

    @classmethod
    def beside(cls, engine: Approximate) -> "BeliefPropagation":
        """Return an engine with the default options, on the very graph of another."""
        twin = cls(engine.snapshot, memory_limit=engine.limits.memory_limit)
        twin.stacks, twin.graph = engine.stacks, engine.graph
        return twin

    def iterate(self, cases: Cases, batched: bool) -> Any:
        """Return the beliefs, with no warning."""
        if self.snapshot.offsets and self.maximise:
            self.refuse("max-marginals with continuous variables", "mpe")
        if self._gaussian is None:
            return super().iterate(cases, batched)
        return GaussianBeliefs(self, cases, batched, self._gaussian)

    @cached_property
    def _gaussian(self) -> GaussianGraph | None:
        return GaussianGraph.of(self.snapshot)

    def solve(self, given: Given) -> "Messages":
        """Pass the messages."""
        return Messages(self, given, self.max_iter)

    def sweep(self, given: Given) -> "Messages":
        """Pass them briefly, which is enough to spread zeros and to sum along a chain."""
        return Messages(self, given, SEARCH_ITERATIONS, plain=True)

    def mpe(self, evidence: Evidence | None = None, soft: Soft | None = None) -> Explanation:
        """Find a probable assignment of all unobserved variables by max-product.

        It is the best one if the graph has no loops, and no gate of more than 4,096 cells.

        Raises
        ------
        ImpossibleEvidence
        """
        return ApproximateExplanation(**vars(Engine.top_k(self, 1, evidence, soft)[0]))

    def solve_best(self, cases: Cases, k: int) -> list[Scored]:
        """Decode the max-product messages, and score the result."""
        engine, shown = self._twin(True), len(self.snapshot.shown)
        solved = engine.solve(engine.graph.given(cases))
        if solved.totals[0] == -np.inf:
            return []
        residual = solved.diagnostics["residual"][0]
        self.warn(
            ~solved.diagnostics["converged"],
            f"did not converge for mpe, and its last change was {residual:.2g}; {self.advice}",
        )
        states = solved.decode()[:shown]
        if (score := self._score(cases, states)) == -np.inf:
            if (found := engine.possible(solved.given)) is None:
                return []
            score = self._score(cases, states := found[:shown])
        return [(score, states)]

    def _score(self, cases: Cases, states: Array) -> float:
        """Return the log weight of one assignment, with the auxiliary variables summed out."""
        graph, given = self.graph, self.graph.given(cases)
        if len(states) < len(graph.sizes):
            given = self.pinned(given, np.arange(len(states)), states[None])
            return float(self._twin(False).sweep(given).totals[0])
        return float(graph.scores(given, states))

    @remembered
    def _twin(self, maximise: bool) -> "BeliefPropagation":
        """Return this engine in the semiring of maxima, or in that of sums."""
        twin = copy.copy(self)
        twin.maximise = maximise
        if maximise and (model := tabulated(self.snapshot)) is not self.snapshot:
            return BeliefPropagation(model, **dict[str, Any](self._options, semiring=MaxProduct))
        return twin

    def pinned(self, given: Given, variables: Array, states: Array) -> Given:
        """Also observe `variables`, in `states` (rows, variables). One given row serves all."""
        fields = np.broadcast_to(given.fields, (len(states), given.fields.shape[1])).copy()
        chosen = np.arange(len(states))[:, None], self.graph.starts[variables] + states
        kept = fields[chosen]
        fields[:, cells_of(self.graph.starts, variables)] = -np.inf
        fields[chosen] = kept
        return given._replace(fields=fields)

    def possible(self, given: Given, ranks: Array | None = None) -> Array | None:
        """Find states (variables,) that have weight, or return None on proof that none do.

        The messages show which states are still possible. Variables are pinned to the one of
        highest belief, or of highest `ranks` (cells,), as many at once as goes well.

        Raises
        ------
        ModelError
            If the search fails without such a proof.
        """
        graph = self.graph
        for attempt in range(RESTARTS):
            waiting, state = graph.order[0][graph.order[0] < len(graph.sizes)], given
            step, solved = len(waiting), self.sweep(given)
            if solved.totals[0] == -np.inf:
                return None
            if attempt:
                ranks = np.random.default_rng(attempt).random(graph.starts[-1])
            forced = True  # whether every choice so far was the only one
            while solved.totals[0] > -np.inf:
                logs = solved.logs[0]
                best = graph.best(logs if ranks is None else np.where(logs > -np.inf, ranks, logs))
                if not len(waiting):
                    return best
                chosen = waiting[:step]
                trial = self.pinned(state, chosen, best[None, chosen])
                tried = self.sweep(trial)
                if tried.totals[0] > -np.inf:
                    state, solved, forced = trial, tried, False
                    waiting, step = waiting[step:], 2 * step
                elif step > 1:
                    step = (len(chosen) + 1) // 2
                else:
                    state = state._replace(fields=state.fields.copy())
                    state.fields[0, graph.starts[chosen] + best[chosen]] = -np.inf
                    solved = self.sweep(state)
            if forced:
                return None
        raise ModelError(
            "the search found no assignment with any weight, so the evidence is impossible or the "
            "zeros of the model are a hard puzzle; use an exact engine"
        )

    def trapped(self, given: Given, beliefs: Array, reached: Array) -> str:
        """Name a variable of which another engine missed a probable state, or return "".

        For one case, `beliefs` (cells,) are this engine's, and `reached` marks the states that the
        other gave weight. Loops can make an impossible state look probable, so a search checks.
        """
        starts = self.graph.starts[: self.graph.shown + 1]
        missed = np.flatnonzero(((beliefs > PROBABLE) & ~reached)[: starts[-1]])
        for cell in missed[np.argsort(-beliefs[missed])[:SUSPECTS]]:
            v = starts.searchsorted([cell], "right") - 1
            with contextlib.suppress(ModelError):
                if self.possible(self.pinned(given, v, cell - starts[None, v])) is not None:
                    return self.snapshot.shown[v.item()].name
        return ""

    @remembered
    def layout(self, schedule: str) -> tuple[tuple[Array, Array, Array], Array]:
        """Return the stages of `messages.propagate`, and an example of its scratch arrays."""
        wiring = self.graph.wiring
        return stages_of(schedule, wiring, self.graph.order[0]), messages.workspace(wiring)

    def lattice(self, given: Given) -> Lattice | None:
        """Return the graph laid out for flooding side by side, if it can be."""
        if "lattice" not in self.cache and self.schedule != "sequential":
            self.cache["lattice"] = Lattice.of(self.graph, given.tables, self.maximise)
        return self.cache.get("lattice")


class Messages(Solution):
    """The messages of an engine for some cases.

    If `plain`, they come from sequential sweeps without damping, whatever the engine's options.

    Attributes
    ----------
    logs : (rows, cells) array
        The log beliefs, less the largest of each variable.
    """

    def __init__(
        self, engine: BeliefPropagation, given: Given, max_iter: int, plain: bool = False
    ) -> None:
        self.engine, self.given, self.graph = engine, given, engine.graph
        graph, rows, damping = self.graph, len(given.fields), 0.0 if plain else engine.damping
        self._lattice = None if plain or not rows else engine.lattice(given)
        flooded = self._lattice is not None or (engine.schedule == "flooding" and not plain)
        schedule = "flooding" if flooded else "sequential"
        if self._lattice is None:
            self.inward = np.zeros((rows, graph.wiring.slots[-1]))
            _, self.logs, report = self._pass(schedule, damping, max_iter)
            degrees, loops = np.diff(graph.wiring.spans), not graph.order[1]
        else:
            options = engine.maximise, damping, max_iter, engine.tol
            solved = [self._lattice.solve(fields, *options) for fields in given.fields]
            self._inverses, logs, reports = zip(*solved, strict=True)
            self.logs, report = np.array(logs), np.array(reports)
            degrees, loops = self._lattice.degrees, True
        self.beliefs = np.exp(self.logs)
        sums = np.maximum(np.add.reduceat(self.beliefs, graph.starts[:-1], 1), 1.0)
        self.beliefs /= sums.repeat(graph.sizes, 1)
        self.totals = report[:, 0] + given.offsets
        if not engine.maximise:
            self.totals += np.log(sums) @ (1.0 - degrees)
        self.diagnostics = engine.report(*report.T[1:]) | {"schedule": schedule, "loops": loops}

    @cached_property
    def inward(self) -> Array:
        """The messages to the variables, (rows, cells)."""
        assert self._lattice is not None
        return np.array([self._lattice.inward(inverse) for inverse in self._inverses])

    def _pass(self, schedule: str, damping: float, max_iter: int) -> tuple[Array, Array, Array]:
        """Update `inward`; return the last row's outward messages, the beliefs and the report."""
        engine, graph, (fields, tables, _) = self.engine, self.graph, self.given
        stages, work = engine.layout(schedule)
        outward, logs = np.zeros((1, self.inward.shape[1])), np.zeros(fields.shape)
        report = np.tile([0.0, 0.0, np.inf], (len(fields), 1))
        options = engine.maximise, graph.order[1], damping, max_iter, engine.tol
        seconds = CELL_TIME * (self.inward.size + logs.size + len(logs) * graph.cells.sum())
        state = self.inward, outward, logs, report
        run = messages.propagating.choose(engine.executor, seconds)
        run(graph.wiring, stages, fields, tables, options, state, np.empty_like(work))
        return outward, logs, report

    def decode(self) -> Array:
        """Pin each variable of the one case to its best state given those before it."""
        graph, (fields, tables, _), order = self.graph, self.given, self.graph.order[0]
        outward, chosen = self._pass("flooding", 0.0, 0)[0], np.empty(fields.shape)
        state = outward, chosen, chosen.copy(), np.zeros(1)
        work = self.engine.layout("flooding")[1]
        nodes, rows = order[order < len(graph.sizes)], np.zeros(1, np.int64)
        run = messages.settling.choose(self.engine.executor, CELL_TIME * graph.cells.sum() / 4)
        run(graph.wiring, nodes, rows, fields, tables.logs, True, state, np.empty_like(work))
        return graph.best(chosen[0])

    def joint(self, keep: Scope) -> Array:
        """Return the belief of a factor or a family that holds `keep`, or else condition."""
        if region := self.graph.region(keep):
            return self._within(region, keep)
        # P(a, b) = P(a) P(b | a), with a run for each state of a. On a tree that is exact.
        graph, engine, rows = self.graph, self.engine, len(self.totals)
        head, last = keep[:-1], slice(*graph.starts[keep[-1] : keep[-1] + 2])
        first = slice(*graph.starts[keep[0] : keep[0] + 2])
        before = self.joint(head) if len(head) > 1 else self.beliefs[:, first]
        joint = np.zeros((*before.shape, last.stop - last.start))
        for cell in np.flatnonzero((before > 0).any(0)):
            states = np.tile(np.unravel_index(cell, graph.sizes[list(head)]), (rows, 1))
            pinned = engine.solve(engine.pinned(self.given, np.array(head), states))
            engine.warn(~pinned.diagnostics["converged"], "did not converge for this joint")
            after = np.where(pinned.totals[:, None] > -np.inf, pinned.beliefs[:, last], 0.0)
            if engine.maximise:
                after /= after.max(1, keepdims=True, initial=math.ulp(0))
            joint[:, cell] = before[:, cell, None] * after
        return np.asarray(joint.reshape(rows, -1) / joint.sum((1, 2))[:, None])

    def _within(self, region: list[int], keep: Scope) -> Array:
        """Contract some factors with the messages that come from outside them."""
        g, graph, variables = self.graph.wiring, self.graph, self.engine.snapshot.variables
        semiring, factors = MaxPlus if self.engine.maximise else LogSumExp, []
        for f in region:
            logs = self.given.tables.logs[:, g.tables[f] : g.tables[f] + graph.cells[f]]
            shape = graph.sizes[g.scope(f)] if len(logs) == 1 else [-1, *graph.sizes[g.scope(f)]]
            scope = tuple([variables[v] for v in g.scope(f)])
            factors.append(wrap(scope, logs.reshape(shape), semiring))
        for v in dict.fromkeys(v for f in region for v in g.scope(f)):
            edges = g.edges([v])
            outside = g.slots[edges[~np.isin(g.owners[edges], region)], None]
            logs = self.inward[:, outside + np.arange(graph.sizes[v])].sum(1)
            logs += self.given.fields[:, g.starts[v] : g.starts[v + 1]]
            factors.append(wrap((variables[v],), logs, semiring))
        logs = contract(factors, [variables[v].name for v in keep]).values
        logs = logs.reshape(len(logs), -1)
        weights = np.exp(logs - logs.max(1, keepdims=True))
        return np.asarray(weights / weights.sum(1, keepdims=True))
