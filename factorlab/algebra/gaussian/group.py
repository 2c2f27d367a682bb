"""Gaussian factors that are contracted together, once for each state of their discrete axes."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from factorlab.algebra.gaussian import PRECISION, TAIL, B, elimination, kernel, trace
from factorlab.algebra.primitives import aligned, packed
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import STATE, Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError, RangeError, TooLarge, listing
from factorlab.planning.layout import place
from factorlab.planning.limits import Limits
from factorlab.planning.plan import Problem
from factorlab.planning.program import Goal, Program, Request
from factorlab.planning.reuse import reused
from factorlab.planning.search import search

LANES = 128  # cases that are replayed side by side
WIDEST = 1000  # variables in one step
INTERPRETED_TIME = 1e-6  # seconds for each unit of `Group.work`, without Numba
ADVICE = "Observe more of its discrete neighbours, or use Gibbs or LikelihoodWeighting."


class Rows(Protocol):
    """What a group needs of a factor."""

    discrete: tuple[Variable, ...]
    continuous: tuple[Variable, ...]
    has_exact_rows: bool
    log_weights: Array  # (cases if batched, discrete sizes...)
    rows: Array  # (the same..., rows, components + TAIL)


class Inputs(NamedTuple):
    """Factors as the kernels take them."""

    program: Array  # the `elimination.Blocks`, packed
    cells: Array
    batched: bool


class Solution(NamedTuple):
    """A group's results for each configuration of its hidden neighbours."""

    logs: Array  # (configurations, cases)
    degrees: Array  # (classes, configurations): observations that were exactly determined
    means: Array  # (configurations, components of all outputs, cases)
    covs: Array  # (classes, configurations, cells of all outputs' covariances), or the rows
    classes: Array  # (cases,): those of a class share their coefficients


class Group:
    """The plan for some Gaussian factors, which are contracted for each state of `hidden`.

    Parameters
    ----------
    factors : sequence of GaussianFactor
        In the model's order, with at most one batch axis.
    offsets : mapping of name to slice
        The rows of each observed variable in the values that `run` gets.
    known : collection of str
        Discrete and continuous variables that every case observes.
    partly : collection of str
        Continuous variables that some cases observe, or some components of.
    keep : sequence of str, or Goal
        The continuous variables of the one output. By default each is an output, and with
        `Goal.FAMILIES` those of each factor that are not known.
    messages : sequence of sequence of Variable
        The scopes of further inputs, all of one width, which `kernel.scan` provides.
    exact : bool
        Whether the messages have room for exact rows, even if these factors have none.

    Attributes
    ----------
    continuous, hidden, known : list of Variable
        The continuous variables, and the hidden and the known discrete ones.
    output_dims : int array
    watched : int array
        The components whose gaps change the coefficients.
    work : float
        About the nanoseconds of one compiled elimination.
    """

    @collector_paused
    def __init__(
        self,
        factors: Sequence[Rows],
        offsets: Mapping[str, slice],
        known: Collection[str] = (),
        partly: Collection[str] = (),
        keep: Sequence[str] | Goal = Goal.MARGINALS,
        messages: Sequence[Sequence[Variable]] = (),
        *,
        exact: bool = False,
        limits: Limits = Limits(),  # noqa: B008 - it is immutable
        executor: str = "auto",
    ) -> None:
        self.limits, self.executor = limits, executor
        self._halves = 2 if exact or any(f.has_exact_rows for f in factors) else 1
        inputs = [*(f.continuous for f in factors), *messages]
        self.continuous = list(collect(v for scope in inputs for v in scope).values())
        discrete = collect(v for f in factors for v in f.discrete).values()
        self.hidden = [v for v in discrete if v.name not in known]
        self.known = [v for v in discrete if v.name in known]

        number = {v.name: i for i, v in enumerate(self.continuous)}
        scopes = tuple([tuple([number[v.name] for v in scope]) for scope in inputs])
        goal, names = (keep, ()) if isinstance(keep, Goal) else (Goal.TOTAL, keep)
        kept = tuple(number[name] for name in names)
        dropped = frozenset([i for name, i in number.items() if name in known and i not in kept])
        seen = [i for name, i in number.items() if name in partly or name in known]
        indicated = tuple([i for i in seen if i not in dropped])
        # Two states each make the planner look for steps with few variables.
        problem = Problem(tuple(number), (2,) * len(number), scopes, kept, dropped)
        plan = search(problem, effort=0, widest_bits=WIDEST)
        program = reused(Program)(plan, Request(goal, indicated))

        dims = np.array([v.dim for v in self.continuous], np.int64)
        firsts = np.array([offsets[name].start if offsets else 0 for name in number], np.int64)
        roles = np.full(len(dims), elimination.HIDDEN)
        roles[list(dropped)], roles[list(indicated)] = elimination.DROPPED, elimination.INDICATED
        self.watched = np.array(
            [firsts[v] + d for v in indicated for d in range(dims[v])], np.int64
        )
        self._lay_out(program, factors, dims, firsts, roles)
        self.inputs = self.pack(factors)
        self._last: tuple[Any, ...] = (None,)  # the key, trace and covariances of a lone case

    def _lay_out(
        self,
        program: Program,
        factors: Sequence[Rows],
        dims: Array,
        firsts: Array,
        roles: Array,
    ) -> None:
        """Work out the first fields of `elimination.Blocks`, and how much room a run needs."""
        code, starts, members, _ = program.arrays
        outputs, messages = np.array(program.outputs), slice(1 + len(factors), 1 + program.inputs)
        running = np.concatenate([[0], dims[members].cumsum()])
        widths = running[starts[1:]] - running[starts[:-1]]
        heights = self._halves * widths
        heights[1 : 1 + len(factors)] = self._heights = [f.rows.shape[-2] for f in factors]
        cells = np.maximum(heights * (widths + TAIL), 1).astype(float)
        places, _, end = place(code, np.ones(len(code), bool), cells, outputs)
        places[messages] = end + cells[messages].cumsum() - cells[messages]
        buffer = int(end + cells[messages].sum() + 7) & ~7

        self.output_dims = widths[outputs]
        loads, columns = heights[code[:, 2:]].sum(1), widths[code[:, 1:]].sum(1)
        self._widest = int(columns.max())
        self._scratch = buffer + 2 * self._halves * (self._widest + 2) * (self._widest + 16)
        self._capacity = int(
            min((loads + 4) @ (columns + 4) + self.output_dims @ self.output_dims, 1 << 18)
        )
        self.work = float((loads + 2.0) @ (widths[code[:, 1:]].max(1) + 10.0))

        # The registers hold the messages, the observed values, the results, and then each row.
        observed = dims * (roles != elimination.HIDDEN)
        registers = 2 * heights[messages].sum() + observed.cumsum() - observed
        result = 2 * heights[messages].sum() + observed.sum()
        free = result + 2 * heights[outputs].sum()
        self._registers = int(free + 2 * (loads.sum() + 2 * heights[code[:, 1]].sum()) + 2)
        up = np.flatnonzero(code[:, 1] == outputs[0])[0] + 1
        counts = len(code), len(dims), len(outputs), 0, len(factors), up
        settings = [*counts, self._halves, False, False, -1, buffer, result, free, 0]
        self._fields = (
            settings,
            code,
            starts,
            members,
            dims,
            firsts,
            roles,
            registers,
            places,
            heights,
            widths,
            outputs,
        )

    def pack(self, factors: Sequence[Rows]) -> Inputs:
        """Lay out factors of the same shapes as the first ones, but for their batch axis."""
        neighbour = {v.name: i for i, v in enumerate([*self.hidden, *self.known])}
        parts: list[Array] = [np.empty(0)]
        selectors, starts, first_rows, batched = [], [0], [0], False
        for index, factor in enumerate(factors):
            weights, rows = factor.log_weights, factor.rows
            height, stride = rows.shape[-2], 1 + rows.shape[-2] * rows.shape[-1]
            if factor.has_exact_rows:  # rank them in the order of the model
                rows, ranks = rows.copy(), -1.0 - first_rows[-1] - np.arange(height)
                np.copyto(rows[..., PRECISION], ranks, where=rows[..., PRECISION] < 0)
            starts.append(starts[-1] + stride * weights.size)
            first_rows.append(first_rows[-1] + height)
            if not weights.ndim:
                parts += weights, rows
                continue
            parts.append(
                np.concatenate([weights[..., None], rows.reshape(*weights.shape, stride - 1)], -1)
            )
            for variable in reversed(factor.discrete):
                selectors.append((index, neighbour[variable.name], stride))
                stride *= variable.size
            if weights.ndim > len(factor.discrete) and len(weights) > 1:
                selectors.append((index, len(neighbour), stride))  # the case is one more neighbour
                batched = True
        scratch = (
            np.zeros(len(neighbour) + 1),
            np.full(len(self.continuous), -1),
            np.zeros(3 * self._widest),
        )
        program = packed(*self._fields, starts, first_rows, selectors, *scratch)
        program[program[0] + elimination.SELECTORS] = len(selectors)
        return Inputs(program, np.concatenate(parts, axis=None), batched)

    @cached_property
    def cov_components(self) -> tuple[Array, Array]:
        """For each cell of the outputs' covariances, its two components among the means."""
        dims, cells = self.output_dims, self.output_dims**2
        places = np.arange(cells.sum()) - (cells.cumsum() - cells).repeat(cells)
        firsts = (dims.cumsum() - dims).repeat(cells)
        return firsts + places // dims.repeat(cells), firsts + places % dims.repeat(cells)

    @cached_property
    def noise_rows(self) -> int:
        """The number of rows in all factors."""
        return sum(self._heights)

    @cached_property
    def _moment_sizes(self) -> tuple[int, int]:
        return int(self.output_dims.sum()), int(self.output_dims @ self.output_dims)

    def result_sizes(self, rows: bool) -> tuple[int, int]:
        """Count the results that differ by case, and the cells that a class of cases shares."""
        n = int(self.output_dims[0])
        height = self._halves * n
        return (2 * height, height * (n + TAIL)) if rows else self._moment_sizes

    def machine(
        self,
        inputs: Inputs,
        lanes: int = 1,
        maximise: bool = False,
        rows: bool = False,
        noise: int = -1,
    ) -> list[Array]:
        """Return a kernel's first arguments: the program, the factors, and room to work in."""
        program = inputs.program.copy()
        start = program[0] + elimination.MAXIMISE
        program[start : start + 3] = maximise, rows, noise
        operations = np.empty(trace.COUNTS + 3 * (self._capacity + 1), np.int64)
        operations[trace.CAPACITY] = self._capacity
        numbers, registers = (
            np.empty(2 * self._capacity + 3),
            np.empty((self._registers + 1) * lanes),
        )
        return [program, inputs.cells, aligned(self._scratch), operations, numbers, registers]

    def lengthen(self, machine: list[Array]) -> None:
        """Make room in later machines for a trace that did not fit in this one."""
        capacity = int(1.2 * machine[3][trace.LENGTH])
        self.limits.require(40 * capacity, self._name, "Observe more of its variables.")
        self._capacity = max(self._capacity, capacity)

    def run(
        self,
        values: Array,
        states: Array,
        inputs: Inputs | None = None,
        *,
        maximise: bool = False,
        rows: bool = False,
        noise: Array | None = None,
    ) -> Solution:
        """Contract the factors for each case and each state of the hidden neighbours.

        Parameters
        ----------
        values : (components, cases) array
        states : (known neighbours, cases) int array
            With `noise`, the states of the hidden neighbours come first.
        inputs : Inputs, optional
            From `pack`, in place of the first factors.
        maximise : bool
            Give the density at the mode in place of the integral.
        rows : bool
            Give the one output as rows, for `to_rows`, in place of its moments.
        noise : (`noise_rows`, cases) array, optional
            Standard normal draws. The means are then exact draws from the posterior.

        Raises
        ------
        ModelError
            If an integral is infinite.
        """
        inputs, cases = inputs or self.inputs, values.shape[1]
        sizes = [v.size for v in self.hidden] if noise is None else []
        if inputs.batched:
            states = np.vstack([states, np.arange(cases, dtype=STATE)])
        gaps = np.isnan(values[self.watched])
        order, bounds, classes = _classify(states, gaps)
        count, groups, (results, cells) = math.prod(sizes), len(bounds) - 1, self.result_sizes(rows)
        lanes = max(1, min(LANES, cases - groups + 1, (1 << 18) // self._registers))
        work = min(count, 10**200) * self.work * (groups + cases / 50)
        self._require(count * (cases * (1 + results) + groups * (2 + cells)) + self._scratch, work)

        logs, means = np.empty((count, cases)), np.empty((count, results, cases))
        counts, covs = np.empty((groups, count, 2), np.int64), np.empty((groups, count, cells))
        first_noise = -1 if noise is None else len(values)
        values = values if noise is None else np.vstack([values, noise])
        key = None
        if groups == count == 1 and inputs is self.inputs:
            key = maximise, rows, first_noise, states[:, 0].tobytes(), gaps[:, 0].tobytes()
        last = self._last
        traced, solved = key is not None and key == last[0], False
        while not solved:
            machine = self.machine(inputs, lanes, maximise, rows, first_noise)
            if traced:
                _, machine[3], machine[4], covs = last
            evidence = values, states, np.array(sizes, np.int64), order, bounds
            solved = kernel.batch.choose(self.executor, INTERPRETED_TIME * work)(
                *machine, lanes, traced, *evidence, logs, counts, means, covs
            )
            if not solved:
                self.lengthen(machine)
        if key is not None:
            self._last = key, machine[3], machine[4], covs
        self.check(
            logs, counts[..., 1].any() and (logs.T[counts[classes, :, 1] > 0] > -np.inf).any()
        )
        return Solution(logs, counts[..., 0], means, covs, classes)

    def to_rows(self, solution: Solution) -> Array:
        """Put together the rows (cases, configurations, any, n + TAIL) of a run with ``rows``."""
        n, (count, cases) = int(self.output_dims[0]), solution.logs.shape
        rows = solution.covs[solution.classes].reshape(cases, count, self._halves * n, n + TAIL)
        rows[..., B:PRECISION] = solution.means.transpose(2, 0, 1).reshape(*rows.shape[:3], 2)
        return rows

    def check(self, logs: Array, infinite: Any) -> None:
        """Refuse log weights that are no numbers, and integrals that are `infinite`."""
        if not logs.max(initial=0) < np.inf:
            raise RangeError(f"the density of {self._name} is beyond float64")
        if infinite:
            raise ModelError(
                f"nothing determines some direction in {self._name}, so the integral is infinite; "
                "give it a prior, or observe more"
            )

    @property
    def _name(self) -> str:
        return f"the group of {listing((v.name for v in self.continuous), 6)}"

    def _require(self, cells: int, work: float) -> None:
        if self.limits.fits(8 * cells) and work <= self.limits.max_flops:
            return
        what = f"{self._name}, for each state of its {len(self.hidden)} hidden discrete neighbours,"
        self.limits.require(8 * min(cells, 10**300), what, ADVICE)
        raise TooLarge(f"{what} takes about {work:.2g} multiply-adds, over the limit. {ADVICE}")


def _classify(states: Array, gaps: Array) -> tuple[Array, Array, Array]:
    """Sort cases by their states and their gaps; return the order, its bounds, and each class."""
    cases = states.shape[1]
    classes = np.zeros(cases, np.int64)
    if cases < 2 or not len(states) + len(gaps):
        return np.arange(cases), np.array([0, cases] if cases else [0]), classes
    keys = [*states, *np.packbits(gaps, axis=0)]
    order = np.lexsort(keys)
    changes = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
    classes[order[1:]] = changes.cumsum()
    return order, np.concatenate([[0], 1 + np.flatnonzero(changes), [cases]]), classes
