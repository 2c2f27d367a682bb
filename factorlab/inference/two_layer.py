"""The factors and the order that make a two-layer noisy-OR network cheap.

A negative finding splits into a weight on each of its diseases. A finding that nothing is known
of drops out. Each of the rest is *open*, and is a chain that says whether any disease so far has
caused it. All chains take the diseases in one order, so a table holds one link of each at most.
Quickscore's alternating sum has as many terms; here none is negative, so none cancels.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.tables import Tables
from factorlab.aliases import Array, Scope
from factorlab.cpds.noisy_or import links, log_not
from factorlab.errors import ModelError
from factorlab.models.evidence import Cases
from factorlab.models.snapshot import Snapshot
from factorlab.planning.plan import Problem

MOST_JOINED = 4  # a disease with up to this many open findings is summed out of its links first


class Finding(NamedTuple):
    """A noisy-OR, without the parents that have no effect."""

    diseases: Array
    strengths: Array
    failing: Array  # log(1 - strengths)
    leak: float


class Chains(NamedTuple):
    """A problem whose first variables are the model's `members`, and whose others are links."""

    members: Array
    problem: Problem
    tables: Tables
    order: list[str]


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

    def chains(self, opened: Scope, keep: Scope) -> Chains:
        """Lay out the chains of the `opened` findings, for a result over `keep`."""
        findings = [self.findings[v] for v in opened]
        effects: dict[int, dict[int, float]] = {}  # each disease's strength on each open finding
        for f, finding in enumerate(findings):
            for d, q in zip(finding.diseases.tolist(), finding.strengths.tolist(), strict=True):
                effects.setdefault(d, {})[f] = q
        members = list(dict.fromkeys([*opened, *effects, *keep]))
        place = {v: i for i, v in enumerate(members)}
        waiting, count = [len(finding.diseases) for finding in findings], len(members)

        def next_link(f: int) -> int:
            nonlocal count
            count += waiting[f] > 0
            return count - 1 if waiting[f] else f

        ends = [next_link(f) for f in range(len(opened))]
        alone = range(len(opened) + len(effects), len(members))
        inputs: list[Scope] = [(v,) for v in (*ends, *alone)]
        strengths, order, widths = [], [], [0] * len(opened)
        for d in _sequence(effects, len(opened)):
            before = [ends[f] for f in sorted(effects[d], key=widths.__getitem__)]
            order += [place[d], *before] if len(before) <= MOST_JOINED else [*before, place[d]]
            for f, q in effects[d].items():
                waiting[f] -= 1
                widths[f] += len(before) - 1
                inputs.append((ends[f], place[d], next_link(f)))
                ends[f] = inputs[-1][2]
                strengths.append(q)

        heads = [*((1 - f.leak, f.leak) for f in findings), *((1.0, 1.0) for _ in alone)]
        cells = np.concatenate([[1.0], np.ravel(heads), links(np.array(strengths))], axis=None)
        starts = np.cumsum([0, 1, *(1 << len(scope) for scope in inputs)])
        names = tuple(map(str, range(count)))
        problem = Problem(names, (2,) * count, tuple(inputs), tuple([place[v] for v in keep]))
        tables = Tables(cells[:, None], starts, in_logs=False)
        return Chains(np.array(members, int), problem, tables, [names[v] for v in order])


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
