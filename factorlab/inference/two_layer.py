"""The factors and the order that make a two-layer noisy-OR network cheap.

A negative finding splits into a weight on each of its diseases. A finding that nothing is known
of drops out. Each of the rest is *open*, and is a chain that says whether any disease so far has
caused it. All chains take the diseases in one order, so a table holds one link of each at most.
Quickscore's alternating sum has as many terms; here none is negative, so none cancels.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from factorlab.algebra.semirings import LogSumExp, log
from factorlab.algebra.tables import Tables
from factorlab.aliases import STATE, Array, Scope
from factorlab.cpds.noisy_or import links, log_not
from factorlab.errors import ModelError
from factorlab.inference.leaks import Leaks
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot
from factorlab.planning.plan import Problem

MOST_JOINED = 4  # links of one disease that share a table


class Finding(NamedTuple):
    """A noisy-OR, without the parents that have no effect."""

    diseases: Array
    strengths: Array
    failing: Array  # log(1 - strengths)
    leak: float


class Chains(NamedTuple):
    """A problem whose variables are the model's `members`, then the leaks, then the links."""

    members: Array
    leaks: Leaks
    problem: Problem
    tables: Tables
    order: list[str]

    def inputs(self, logs: Array) -> tuple[Array, Tables | None]:
        """Turn the model's log weights (variables, 2, rows) into a solver's states and vectors."""
        vectors = np.concatenate([logs[self.members], self.leaks.weights(logs)])
        cells, starts = vectors.reshape(-1, logs.shape[2]), 2 * np.arange(len(vectors) + 1)
        states = np.full((len(self.problem.sizes), logs.shape[2]), -1, STATE)
        return states, Tables(cells, starts, in_logs=True) if len(vectors) else None


class TwoLayers:
    """The parameters of a network of binary diseases without parents, and noisy-OR findings.

    Raises
    ------
    ModelError
        For any other model.
    """

    def __init__(self, model: Snapshot) -> None:
        self.findings: dict[int, Finding] = {}
        self.priors = np.zeros((len(model.shown), 2))
        self.is_finding = np.zeros(len(model.shown), bool)
        for v, (child, parents, cpd, factors) in enumerate(model.nodes or ()):
            if not parents:
                if child.size != 2 or factors is None or any(len(f.names) != 1 for f in factors):
                    raise refusal(f"{child.name!r} is not a plain variable of two states")
                self.priors[v] = sum(factor.to(LogSumExp).values for factor in factors)
                continue
            if (causes := getattr(cpd, "independent_causes", None)) is None:
                raise refusal(f"{child.name!r} has parents and is no noisy-OR")
            diseases = np.array([model.number[parent.name] for parent in parents])
            if self.is_finding[diseases].any():
                raise refusal(f"a parent of {child.name!r} has parents of its own")
            strengths, leak = causes()
            diseases, strengths = diseases[strengths > 0], strengths[strengths > 0]
            self.findings[v] = Finding(diseases, strengths, log_not(strengths), leak)
            self.is_finding[v] = True
        self._unleaked = np.zeros((len(model.shown), 1))
        self._unleaked[self.is_finding, 0] = [log_not(f.leak) for f in self.findings.values()]

    def weigh(self, cases: Cases, keep: Scope) -> tuple[Array, Array, Array]:
        """Return each variable's log weights (variables, 2, rows), with the negative findings in.

        Then two masks (variables, rows): the open findings, which include those in `keep`, and
        the findings that drop out, whose weights sum to one.
        """
        states = cases.states[:, None]
        logs = np.where(states == np.array([[1], [0]]), -np.inf, self.priors[..., None])
        known = cases.states >= 0
        known[[*cases.weighted, *keep]] = True
        if cases.likelihoods is not None:
            logs[list(cases.weighted)] += cases.likelihoods.logs().reshape(
                len(cases.weighted), 2, -1
            )
        is_finding = self.is_finding[:, None]
        negative, dropped = is_finding & (logs[:, 1] == -np.inf), is_finding & ~known
        logs[:, 0] += np.where(negative, self._unleaked, 0.0)
        for v in np.flatnonzero(negative.any(1)).tolist():
            diseases, _, failing, _ = self.findings[v]
            logs[diseases, 1] += np.where(negative[v], failing[:, None], 0.0)
        logs -= np.log(2) * dropped[:, None]
        return logs, is_finding & known & ~negative, dropped

    def chains(self, opened: Scope, keep: Scope, widen: bool) -> Chains:
        """Lay out the chains of the `opened` findings, for a result over `keep`.

        With `widen`, a disease with one open finding joins that one's leak, unless it is kept.
        """
        findings = [self.findings[v] for v in opened]
        effects: dict[int, dict[int, float]] = {}  # each disease's strength on each open finding
        for f, finding in enumerate(findings):
            for d, q in zip(finding.diseases.tolist(), finding.strengths.tolist(), strict=True):
                effects.setdefault(d, {})[f] = q
        private: list[dict[int, float]] = [{} for _ in findings]
        for d in [d for d in effects if widen and len(effects[d]) == 1 and d not in keep]:
            f, q = effects.pop(d).popitem()
            private[f][d] = q
        members = list(dict.fromkeys([*opened, *effects, *keep]))
        place, count = {v: i for i, v in enumerate(members)}, len(members) + len(opened)
        ends = list(range(len(members), count))
        waiting = [len(f.diseases) - len(x) for f, x in zip(findings, private, strict=True)]

        def next_link(f: int) -> int:
            nonlocal count
            count += waiting[f] > 0
            return count - 1 if waiting[f] else f

        # Every variable needs a table: a finding without links copies its leak.
        alone = [(v,) for v in range(len(opened) + len(effects), len(members))]
        copies = [(ends[f], f) for f, left in enumerate(waiting) if not left]
        inputs: list[Scope] = [*alone, *copies]
        strengths, order = list[list[float]](), list[int]()
        for d in _sequence(effects, len(opened)):
            reached = list(effects[d])
            for start in range(0, len(reached), MOST_JOINED):
                part = reached[start : start + MOST_JOINED]
                before = [ends[f] for f in part]
                for f in part:
                    waiting[f] -= 1
                    ends[f] = next_link(f)
                inputs.append((place[d], *before, *[ends[f] for f in part]))
                strengths.append([effects[d][f] for f in part])
                order += before
            order.append(place[d])

        plain = [1.0] * (1 + 2 * len(alone)) + [1.0, 0.0, 0.0, 1.0] * len(copies)
        cells = np.concatenate([log(np.array(plain)), *_blocks(strengths)], axis=None)
        starts = np.cumsum([0, 1, *(1 << len(scope) for scope in inputs)])
        names = tuple(map(str, range(count)))
        problem = Problem(names, (2,) * count, tuple(inputs), tuple([place[v] for v in keep]))
        tables = Tables(cells[:, None], starts, in_logs=True)
        leaks = Leaks([finding.leak for finding in findings], private)
        return Chains(np.array(members, int), leaks, problem, tables, [names[v] for v in order])


def _blocks(strengths: list[list[float]]) -> list[Array]:
    """Join the links of each list of strengths in one log table (disease, before..., after...)."""
    blocks: dict[int, Array] = {}
    for k in range(1, MOST_JOINED + 1):
        if chosen := [i for i, each in enumerate(strengths) if len(each) == k]:
            tables = np.zeros((len(chosen), 2, 1, 1))
            for column in np.array([strengths[i] for i in chosen]).T:
                link = log(links(column)).swapaxes(1, 2)
                tables = tables[:, :, :, None, :, None] + link[:, :, None, :, None, :]
                tables = tables.reshape(len(chosen), 2, 2 * tables.shape[2], -1)
            blocks.update(zip(chosen, tables, strict=True))
    return [blocks[i] for i in range(len(strengths))]


def _sequence(effects: dict[int, dict[int, float]], findings: int) -> Iterator[int]:
    """Order the diseases so that few chains are tied together at a time.

    Those with one finding tie nothing, and go first. Then finish one finding after another, always
    the one that brings in the fewest others.
    """
    shared: list[list[int]] = [[] for _ in range(findings)]
    near = [{f} for f in range(findings)]
    for d, reached in effects.items():
        if len(reached) == 1:
            yield d
            continue
        for f in reached:
            shared[f].append(d)
            near[f].update(reached)
    cost, begun, done = np.array([*map(len, near)], float), set[int](), set[int]()
    for _ in range(findings):
        f = int(cost.argmin())
        cost[f] = np.inf
        yield from sorted(set(shared[f]) - done, key=lambda d: (len(effects[d].keys() - begun), d))
        done.update(shared[f])
        for other in near[f] - begun:
            cost[list(near[other])] -= 1
        begun |= near[f]


def refusal(why: str) -> ModelError:
    """Make the error for a model that does not have the two layers."""
    return ModelError(
        "Quickscore needs a Bayesian network of binary causes without parents, and noisy-OR "
        f"children of those; {why}. Use JunctionTree or VariableElimination"
    )
