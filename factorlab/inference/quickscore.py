"""Exact inference in two-layer noisy-OR networks."""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from factorlab.algebra import traceback
from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.solver import ExecutorName, Solver, check_executor
from factorlab.algebra.traceback import Scored
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import STATE, Array, Scope
from factorlab.collector import collector_paused
from factorlab.cpds.noisy_or import log_either, log_not
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.engine import TIE, Engine
from factorlab.inference.exact import VariableElimination
from factorlab.inference.two_layer import Chains, TwoLayers, refusal
from factorlab.models.cache import remembered
from factorlab.models.evidence import Cases
from factorlab.models.model import Model
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import MAX_FLOPS, Limits, fit
from factorlab.planning.program import Goal, Request
from factorlab.planning.search import search

RARE = 1e-3  # a probability below this is summed, not taken from its complement
MOST_TARGETS = 12  # marginal MAP reads up to this many variables off their joint


class Quickscore(Engine):
    """Exact inference for diseases without parents, and findings that are noisy-ORs of them.

    Marginals, joints, the evidence and samples take time exponential only in the positive
    findings, and in those with soft evidence. An unobserved finding's marginal is computed when
    its numbers are first read. `mpe`, `top_k` and the entropy of everything have no such
    shortcut, and cost what they do in `VariableElimination`.

    Parameters
    ----------
    model : BayesNet
    memory_limit, executor, max_flops
        As for `JunctionTree`.

    Raises
    ------
    ModelError
        If the model has another form.
    """

    def __init__(
        self,
        model: Model | Snapshot,
        memory_limit: float | None = None,
        *,
        executor: ExecutorName = "auto",
        max_flops: float = MAX_FLOPS,
    ) -> None:
        check_executor(executor)
        nodes = model.nodes() if isinstance(model, Model) else Snapshot.of(model).nodes
        if nodes is None:
            raise refusal("this model is undirected")
        bare = Snapshot([node.child for node in nodes], [], nodes)  # we choose our own factors
        super().__init__(bare, memory_limit, max_flops=max_flops)
        self.executor, self.nodes, self.layers = executor, nodes, TwoLayers(bare)

    @remembered
    @collector_paused
    def solver(self, opened: Scope, keep: Scope, goal: Goal) -> tuple[Chains, Solver]:
        """Return the chains of the `opened` findings, and their solver for `goal`."""
        chains = self.layers.chains(opened, keep, widen=goal is not Goal.PICKS)
        self.limits.require_result(chains.problem)
        request = Request(goal, weighted=tuple(range(len(chains.members) + len(opened))))
        program = fit(search(chains.problem, chains.order or "auto"), request, self.limits)
        return chains, Solver(program, chains.tables, SumProduct, self.executor)

    def believe(self, cases: Cases, batched: bool) -> Beliefs:
        """Return the numbers behind a posterior."""
        return _Diagnosis(self, cases, batched)

    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Run the up and down passes, and more up passes for each unobserved finding."""
        found = _Diagnosis(self, cases, batched=True)
        each = [found.marginal(v).T for v in range(len(self.nodes))]
        return found.totals(), np.concatenate([np.ones((1, len(found.totals()))), *each])

    def solve_joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Run an up pass, in which the findings of `keep` are open."""
        rows, problem = cases.states.shape[1], self.snapshot.problem
        self.limits.require(
            8 * max(rows, 1) * min(problem.cells(keep), 10**300), "the result", "Ask for less."
        )
        totals, cells = np.empty(rows), np.empty((problem.cells(keep), rows))
        for group in _groups(self, cases, keep):
            total, cells[:, group.rows] = group.run(Goal.TOTAL, group.logs)
            totals[group.rows] = total + group.scale
        return totals, np.where(totals > -np.inf, cells, np.nan)

    def solve_draws(self, cases: Cases, n: int, rng: "np.random.Generator") -> Array | None:
        """Draw the open findings and their diseases by a traceback, and the rest forwards."""
        (group,) = _groups(self, cases, ())
        chains, solver = self.solver(group.opened, (), Goal.PICKS)
        drawn = traceback.draw(solver, *chains.inputs(group.logs), n, rng)
        if drawn is None or group.scale[0] == -math.inf:
            return None
        states = (rng.random((len(self.nodes), n)) < np.exp(group.logs[:, 1])).astype(STATE)
        states[chains.members] = drawn[: len(chains.members)]
        for v in np.flatnonzero(group.dropped).tolist():
            child, parents, cpd, _ = self.nodes[v]
            given = [states[self.snapshot.number[parent.name]] for parent in parents]
            states[v] = cpd.sample(child, given, n, rng)
        return states

    def solve_marginal_map(self, cases: Cases, targets: Scope) -> list[Scored]:
        """Take the largest cell of the joint of a few targets."""
        if len(targets) > MOST_TARGETS:
            return self._general.solve_marginal_map(self._widen(cases), targets)
        totals, cells = self.solve_joint(cases, targets)
        if totals[0] == -math.inf:
            return []
        states, best = (
            np.maximum(cases.states[:, 0], 0),
            np.argmax(cells >= cells.max() * (1 - TIE)),
        )
        states[list(targets)] = np.unravel_index(best, (2,) * len(targets))
        return [(float(totals[0]) + math.log(cells.max()), states)]

    def solve_best(self, cases: Cases, k: int) -> list[Scored]:
        """Maximise over the model's own factors."""
        return self._general.solve_best(self._widen(cases), k)

    def solve_entropy(self, cases: Cases) -> float:
        """Take the entropy over the model's own factors."""
        return self._general.solve_entropy(self._widen(cases))

    @cached_property
    def _general(self) -> Engine:
        factors = [factor for node in self.nodes for factor in node.factors or ()]
        model = Snapshot(self.snapshot.shown, factors, self.nodes)
        return VariableElimination(model, executor=self.executor, **vars(self.limits))

    def _widen(self, cases: Cases) -> Cases:
        """Add hidden states for the auxiliary variables of the model's own factors."""
        extra = len(self._general.snapshot.variables) - len(self.nodes)
        return cases._replace(states=np.pad(cases.states, [(0, extra), (0, 0)], constant_values=-1))


class _Group:
    """The rows that have the same open findings.

    Attributes
    ----------
    logs : (variables, 2, rows) array
        Each variable's own log weights, which sum to one.
    scale : (rows,) array
        The log of what they were divided by.
    """

    def __init__(
        self, engine: Quickscore, rows: Array, keep: Scope, opened: Scope, *weighed: Array
    ) -> None:
        self.engine, self.rows, self.keep, self.opened = engine, rows, keep, opened
        logs, self.dropped = (array[..., rows] for array in weighed)
        self.logs, sums = _normalize(logs)
        self.scale = np.where(self.dropped, 0.0, sums).sum(0)

    def run(self, goal: Goal, logs: Array) -> tuple[Array, Array]:
        """Return the log total (rows,) under `logs`, and the normalised outputs (cells, rows)."""
        chains, solver = self.engine.solver(self.opened, self.keep, goal)
        return solver.run(*chains.inputs(logs)).normalize()

    def marginals(self) -> tuple[Array, Array]:
        """Return the log evidence, and the marginals (variables, 2, rows) of all but `dropped`."""
        totals, cells = self.run(Goal.MARGINALS, self.logs)
        members, leaks, *_ = self.engine.solver(self.opened, (), Goal.MARGINALS)[0]
        found, marginals = cells[1:].reshape(-1, 2, len(totals)), np.exp(self.logs)
        marginals[members], rest = np.split(found, [len(members)])
        marginals[leaks.diseases] = leaks.marginals(self.logs, rest[: len(self.opened)])
        return totals + self.scale, marginals

    def log_negative(self, v: int) -> Array:
        """Return the log posterior (rows,) that a finding which dropped out is negative."""
        diseases, strengths, failing, leak = self.engine.layers.findings[v]
        tied = self._tied[diseases]
        absent, present = np.exp(self.logs[diseases[~tied]]).swapaxes(0, 1)
        q = strengths[~tied, None]
        alone = log_not(leak) + log_either(present * q, absent + present * (1 - q)).sum(0)
        if not tied.any():
            return np.asarray(alone)
        diseases, strengths, failing = diseases[tied], strengths[tied], failing[tied]
        weights = self.logs[diseases]
        weights[:, 1] += failing[:, None]
        spared = self._log_share(diseases, weights)
        if (spared > -RARE).any():  # add up the chances of each disease being the first cause
            caused = np.zeros(len(spared))
            for i, d in enumerate(diseases):
                first = weights[: i + 1].copy()
                first[i, 0], first[i, 1] = -np.inf, self.logs[d, 1] + math.log(strengths[i])
                caused += np.exp(self._log_share(diseases[: i + 1], first))
            spared = np.where(spared > -RARE, log_not(np.minimum(caused, 1.0)), spared)
        return np.asarray(alone + spared)

    def _log_share(self, diseases: Array, weights: Array) -> Array:
        """Return the log share of the total that is left if `diseases` get lower log `weights`."""
        logs = self.logs.copy()
        logs[diseases], sums = _normalize(weights)
        return np.asarray(self.run(Goal.TOTAL, logs)[0] - self._total + sums.sum(0))

    @cached_property
    def _total(self) -> Array:
        total = self.run(Goal.TOTAL, self.logs)[0]
        return np.where(total > -np.inf, total, 0.0)

    @cached_property
    def _tied(self) -> Array:
        """Whether each variable is a cause of some open finding."""
        tied = np.zeros(len(self.logs), bool)
        for v in self.opened:
            tied[self.engine.layers.findings[v].diseases] = True
        return tied


def _normalize(logs: Array) -> tuple[Array, Array]:
    """Make log weights (variables, 2, rows) sum to one, even zeros; also return their log sums."""
    sums = np.logaddexp(logs[:, :1], logs[:, 1:])
    return np.where(sums > -np.inf, logs - np.nan_to_num(sums), -math.log(2)), sums[:, 0]


def _groups(engine: Quickscore, cases: Cases, keep: Scope) -> list[_Group]:
    count = cases.states.shape[1]
    Limits().require(64 * cases.states.size, f"a batch of {count:,} rows", "Use smaller batches.")
    logs, opened, dropped = engine.layers.weigh(cases, keep)
    patterns: dict[Scope, list[int]] = {}
    for row, mask in enumerate(opened.T):
        patterns.setdefault(tuple(mask.nonzero()[0].tolist()), []).append(row)
    return [_Group(engine, np.array(rows), keep, p, logs, dropped) for p, rows in patterns.items()]


class _Diagnosis(Beliefs):
    """`Beliefs` that put off the marginals of the unobserved findings."""

    def __init__(self, engine: Quickscore, cases: Cases, batched: bool) -> None:
        super().__init__(engine, cases, batched)
        self._groups, (variables, rows) = _groups(engine, cases, ()), cases.states.shape
        self._totals, self._found = np.empty(rows), np.empty((variables, rows, 2))
        waiting = np.zeros(variables, bool)
        for group in self._groups:
            self._totals[group.rows], marginals = group.marginals()
            self._found[:, group.rows] = marginals.swapaxes(1, 2)
            waiting |= group.dropped.any(1)
        self._found[:, self._totals == -np.inf] = np.nan
        self._waiting: list[bool] = waiting.tolist()

    def marginal(self, v: int) -> Array:
        """Return a variable's marginal, (rows, 2) if batched and otherwise (2,)."""
        if self._waiting[v]:
            for group in self._groups:
                if (due := group.dropped[v] & (self.totals()[group.rows] > -np.inf)).any():
                    logs = group.log_negative(v)[due]
                    self._found[v, group.rows[due]] = np.c_[np.exp(logs), np.abs(np.expm1(logs))]
            self._waiting[v] = False
        found: Array = self._found[v] if self.batched else self._found[v, 0]
        return found

    @collector_paused
    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each variable that some row misses."""
        observed, marginal = self.cases.observed, self.marginal
        return {
            name: _Later.of(scope, partial(marginal, v))
            if self._waiting[v]
            else wrap(scope, marginal(v))
            for v, (name, scope, _) in self.engine.parts.items()
            if v not in observed
        }

    def joint(self, names: Any) -> tuple[Array, Factor]:
        """Return a log total (rows,), and the posterior over the named variables."""
        number = self.engine.snapshot.number
        if len(names) != 1 or not isinstance(names[0], str) or (v := number.get(names[0])) is None:
            if len(keep := look_up(as_names(names), number)) != 1:
                return super().joint(names)
            v = keep[0]
        return self.totals(), wrap(self.engine.parts[v][1], self.marginal(v))


class _Later(Factor):
    """A factor whose table is computed when it is first read."""

    __slots__ = ("_compute",)
    _compute: Callable[[], Array]

    @classmethod
    def of(cls, variables: tuple[Variable, ...], compute: Callable[[], Array]) -> Factor:
        factor = cls.__new__(cls)
        factor._variables, factor._semiring, factor._logs = variables, SumProduct, None
        factor._compute = compute
        return factor

    def __getattr__(self, name: str) -> Array:
        if name != "_values":  # Python comes here while that slot is empty
            raise AttributeError(f"'Factor' object has no attribute {name!r}")
        self._values = wrap(self._variables, self._compute()).values
        return self._values
