"""How a posterior probability moves with each table entry, from one down pass of two rows."""

import dataclasses
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from factorlab.algebra.contraction import constant_tables, describe
from factorlab.algebra.factor import Factor, as_names, wrap
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.solver import ExecutorName, Solver, check_executor
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import STATE, Array, Label
from factorlab.collector import collector_paused
from factorlab.cpds.base import auxiliary
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.inference.case import Case
from factorlab.inference.engine import TIE
from factorlab.models.bayes_net import BayesNet
from factorlab.models.evidence import Evidence, Soft, check_count
from factorlab.models.model import Node
from factorlab.planning.limits import MAX_FLOPS, Limits, fit
from factorlab.planning.program import Goal, Request
from factorlab.planning.search import search
from factorlab.shown import Shown

if TYPE_CHECKING:
    import pandas as pd


@dataclasses.dataclass(frozen=True, repr=False)
class Sensitivity(Shown):
    """The derivatives of one posterior probability.

    Attributes
    ----------
    probability : float
    tables, derivatives : mapping of name to Factor
        For each variable whose CPD is one table: its entries, and the derivative by each, with
        the axes (P..., states). Tied variables share one table, and so its derivatives.
    ties : mapping of str to str
        As `BayesNet.ties`.
    """

    probability: float
    tables: Mapping[str, Factor]
    derivatives: Mapping[str, Factor]
    ties: Mapping[str, str]

    def top(self, k: int = 10, by: str = "derivative") -> "pd.DataFrame":
        """Return the `k` entries that matter most, or all that matter if those are fewer.

        Parameters
        ----------
        k : int
        by : {"derivative", "per_log_odds"}
            The column whose size ranks them. The second is the derivative by an entry's log odds,
            which does not favour entries near 0 or 1.

        Returns
        -------
        DataFrame
            With the columns ``variable``, ``state``, ``given`` (the parents' labels by name),
            ``entry``, ``derivative`` and ``per_log_odds``.
        """
        import pandas as pd

        check_count(k, "k", 0)
        if by not in ("derivative", "per_log_odds"):
            raise EvidenceError(f"by must be 'derivative' or 'per_log_odds', not {by!r}")
        names = [name for name in self.tables if name not in self.ties]
        entries, slopes = (
            np.concatenate([[], *(tables[name].values for name in names)], axis=None)
            for tables in (self.tables, self.derivatives)
        )
        columns = {"entry": entries, "derivative": slopes}
        columns["per_log_odds"] = _weighted(entries * (1 - entries), slopes)
        order = np.argsort(-np.abs(columns[by]), kind="stable")
        order = order[: min(k, np.count_nonzero(columns[by]))]
        starts = np.cumsum([0, *(self.tables[name].values.size for name in names)])
        rows = []
        for cell, owner in zip(order, starts.searchsorted(order, "right") - 1, strict=True):
            table = self.tables[names[owner]]
            at = np.unravel_index(cell - starts[owner], table.values.shape)
            given = {v.name: v.states[i] for v, i in zip(table.variables, at, strict=True)}
            rows.append((names[owner], given.pop(names[owner]), given))
        frame = pd.DataFrame(rows, columns=["variable", "state", "given"])
        return frame.assign(**{name: column[order] for name, column in columns.items()})

    def __repr__(self) -> str:
        return (
            f"<Sensitivity of the probability {self.probability:.6g}: {len(self.tables):,} tables>"
        )


@collector_paused
def sensitivity(
    model: BayesNet,
    event: Mapping[str, Label],
    evidence: Evidence | None = None,
    soft: Soft | None = None,
    *,
    covary: bool = True,
    memory_limit: float | None = None,
    max_flops: float = MAX_FLOPS,
    executor: ExecutorName = "auto",
) -> Sensitivity:
    """Differentiate ``P(event | evidence)`` by every table entry, zeros included.

    Parameters
    ----------
    model : BayesNet
    event : mapping of name to label
    evidence : mapping of name to label or value, optional
    soft : mapping of name to likelihoods, optional
    covary : bool, default True
        Whether the rest of an entry's row makes room for it, in proportion, or in equal parts if
        it is all zero. Otherwise the derivative is partial: no other entry moves.
    memory_limit, max_flops, executor
        As for `JunctionTree`.

    Raises
    ------
    EvidenceError, ImpossibleEvidence, TooLarge

    Examples
    --------
    >>> from factorlab import zoo
    >>> found = sensitivity(zoo.sprinkler(), {"Rain": "yes"})
    >>> round(float(found.derivatives["Cloudy"]["yes"]), 6)
    0.6
    """
    if not isinstance(model, BayesNet):
        raise ModelError(f"sensitivity needs a BayesNet, not {type(model).__name__}")
    check_executor(executor)
    limits, nodes = Limits(memory_limit, max_flops), model.nodes()
    case, question = Case(nodes, evidence, soft), _question(model, event, limits)
    tables = {node.child.name: table for node in nodes if (table := _table(node)) is not None}
    needed = list(range(len(nodes)))
    if covary:  # rows still sum to one, so only ancestors count
        asked = look_up(question.names[1:], case.model.number)
        needed = sorted(case.model.ancestors(case.seen.union(asked)))
    watched = [v for v in needed if nodes[v].child.name in tables]
    others = [v for v in needed if nodes[v].child.name not in tables]
    factors = [case.condition(question), *case.tables(others), *case.integrals(needed)]
    factors += case.likelihoods + case.tables(watched)

    # Variable 0 is observed: the event fails in the first row, and holds in the second.
    problem = dataclasses.replace(describe(factors, [])[0], observed=frozenset([0]))
    program = fit(search(problem), Request(Goal.OUTSIDES, watched=len(watched)), limits)
    states = np.zeros((len(problem.sizes), 2), STATE)
    states[0], states[list(program.plan.sliced)] = (0, 1), -1
    solver = Solver(program, constant_tables(factors, SumProduct), SumProduct, executor)
    cells, shifts, starts, _ = solver.run(states).in_logs()
    if (top := (cells[0] + shifts[0]).max()) == -math.inf:
        raise case.impossible()
    logs = cells + (shifts - top).repeat(np.diff(starts), 0)
    logs -= np.logaddexp(*logs[0])
    slopes = _difference(logs[:, 1] + logs[0, 0], logs[:, 0] + logs[0, 1])

    ties = dict(model.ties)
    sums = {name: np.zeros(t.values.shape) for name, t in tables.items() if name not in ties}
    for v, start, stop in zip(watched, starts[1:].tolist(), starts[2:].tolist(), strict=False):
        name = nodes[v].child.name
        part = sums[ties.get(name, name)][case.index(tables[name].variables)]
        part += slopes[start:stop].reshape(part.shape)
    if covary:
        sums = _covaried(sums, tables)
    derivatives = {
        name: wrap(t.variables, sums[ties.get(name, name)]) for name, t in tables.items()
    }
    return Sensitivity(math.exp(logs[0, 1]), tables, derivatives, ties)


def _question(model: BayesNet, event: Mapping[str, Label], limits: Limits) -> Factor:
    """Return the table that ties a new first variable to whether the event holds."""
    if not isinstance(event, Mapping) or not event:
        raise EvidenceError(f"the event must map one or more names to labels, not {event!r}")
    variables: tuple[Variable, ...] = look_up(as_names(event), model.variables)
    if continuous := [v.name for v in variables if not v.discrete]:
        raise EvidenceError(f"the event needs discrete variables, unlike {listing(continuous)}")
    shape = [v.size for v in variables]
    limits.require(
        32 * min(math.prod(shape), 10**300), "the event's table", "Name fewer variables."
    )
    holds = np.zeros(shape)
    holds[tuple(map(Variable.index, variables, event.values()))] = 1.0
    return wrap((auxiliary(variables[0], "event", 2), *variables), np.array([1 - holds, holds]))


def _table(node: Node) -> Factor | None:
    """Return a node's one table over its whole family, if that is what it has."""
    family = (*node.parents, node.child)
    if node.cpd.is_input or not node.factors or not all(v.discrete for v in family):
        return None
    first, *more = node.factors
    return first.detach().to(SumProduct) if not more and first.variables == family else None


def _difference(first: Array, second: Array) -> Array:
    """Return ``exp(first) - exp(second)``, and zero where they differ only by rounding.

    Both grow as an entry shrinks, so their rounding could pass for a large derivative.
    """
    with np.errstate(all="ignore"):
        gap = np.abs(first - second)
        size = np.exp(np.maximum(first, second) + np.log(-np.expm1(-gap)))
        return np.where(gap > TIE, np.copysign(size, first - second), 0.0)


def _weighted(weights: Array, slopes: Array) -> Array:
    """Multiply, where a weight of zero cancels even a slope that is beyond float64."""
    return np.asarray(weights * np.where(weights > 0, slopes, 0.0))


def _covaried(partials: dict[str, Array], tables: Mapping[str, Factor]) -> dict[str, Array]:
    """Take from each partial derivative the mean of the others in its row, by their entries."""

    def others(rows: Array) -> Array:  # without subtracting, which would lose the small ones
        sums = np.zeros(rows.shape)
        sums[:, 1:] += rows[:, :-1].cumsum(1)
        sums[:, :-1] += rows[:, :0:-1].cumsum(1)[:, ::-1]
        return sums

    by_size: dict[int, list[str]] = {}
    for name, partial in partials.items():
        by_size.setdefault(partial.shape[-1], []).append(name)
    found = {name: np.zeros(partials[name].shape) for name in by_size.pop(1, ())}
    for k, names in by_size.items():
        slopes = np.concatenate([partials[name] for name in names], axis=None).reshape(-1, k)
        entries = np.concatenate([tables[name].values for name in names], axis=None).reshape(-1, k)
        with np.errstate(all="ignore"):
            room = others(entries)
            means = np.where(
                room > 0, others(_weighted(entries, slopes)) / room, others(slopes) / (k - 1)
            )
            cells, start = (slopes - means).ravel(), 0
        for name in names:
            stop = start + partials[name].size
            found[name], start = cells[start:stop].reshape(partials[name].shape), stop
    return found
