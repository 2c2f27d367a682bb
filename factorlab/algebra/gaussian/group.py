"""Gaussian factors that are contracted together, once for each state of their discrete axes."""

import math
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from factorlab import jit
from factorlab.algebra.gaussian import TAIL, kernel
from factorlab.algebra.gaussian.kernel import Blocks, Evidence, Inputs, Outcome, Work
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import STATE, Array
from factorlab.collector import collector_paused
from factorlab.errors import ModelError, RangeError, TooLarge, listing
from factorlab.planning.layout import place
from factorlab.planning.limits import Limits
from factorlab.planning.plan import Problem
from factorlab.planning.program import Goal, Program, Request
from factorlab.planning.search import search

LANES = 64  # cases that run side by side
WIDEST = 1000  # variables in one step
INTERPRETED_TIME = 1e-6  # seconds for each unit of `Group.work`, without Numba
ADVICE = "Observe more of its discrete neighbours, or use LikelihoodWeighting."


class Rows(Protocol):
    """What a group needs of a factor."""

    discrete: tuple[Variable, ...]
    continuous: tuple[Variable, ...]
    has_exact_rows: bool
    log_weights: Array  # (cases if batched, discrete sizes...)
    rows: Array  # (the same..., rows, components + TAIL)


class Solution(NamedTuple):
    """The outcome of a run; see `Outcome`. Each case belongs to one of the `classes`."""

    logs: Array
    degrees: Array  # (configurations, cases): observations that were exactly determined
    means: Array
    covs: Array
    rows: Array
    classes: Array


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
    keep : sequence of str, optional
        The continuous variables of the one output. By default each is an output.

    Attributes
    ----------
    continuous, hidden, known : list of Variable
        The continuous variables, and the hidden and the known discrete ones.
    """

    @collector_paused
    def __init__(
        self,
        factors: Sequence[Rows],
        offsets: Mapping[str, slice],
        known: Collection[str] = (),
        partly: Collection[str] = (),
        keep: Sequence[str] | None = None,
        *,
        careful: bool = True,
        limits: Limits = Limits(),  # noqa: B008 - it is immutable
        executor: str = "auto",
    ) -> None:
        self.limits, self.executor = limits, executor
        self.continuous = list(collect(v for f in factors for v in f.continuous).values())
        discrete = collect(v for f in factors for v in f.discrete).values()
        self.hidden = [v for v in discrete if v.name not in known]
        self.known = [v for v in discrete if v.name in known]
        self.configurations = math.prod([v.size for v in self.hidden])

        number = {v.name: i for i, v in enumerate(self.continuous)}
        scopes = tuple([tuple([number[v.name] for v in f.continuous]) for f in factors])
        kept = tuple(number[name] for name in keep or ())
        observed = frozenset([i for name, i in number.items() if name in known])
        indicated = {i for name, i in number.items() if name in partly} | observed.intersection(
            kept
        )
        # Two states each make the planner look for steps with few variables.
        problem = Problem(
            tuple(number), (2,) * len(number), scopes, kept, observed.difference(kept)
        )
        request = Request(Goal.MARGINALS if keep is None else Goal.TOTAL, tuple(sorted(indicated)))
        program = Program(search(problem, effort=0, widest_bits=WIDEST), request)

        code, starts, members, _ = program.arrays
        dims = np.array([v.dim for v in self.continuous], np.int64)
        running = np.concatenate([[0], dims[members].cumsum()])
        widths = running[starts[1:]] - running[starts[:-1]]
        heights = widths.copy()
        heights[1 : 1 + len(factors)] = [f.rows.shape[-2] for f in factors]
        dropped = np.zeros(len(dims), bool)
        dropped[list(problem.observed)] = True
        firsts = np.array([offsets[name].start if offsets else 0 for name in number], np.int64)
        outputs = np.array(program.outputs, np.int64)
        up = int(np.flatnonzero(code[:, 1] == outputs[0])[0]) + 1
        self._blocks = Blocks(
            code, starts, members, dims, firsts, dropped, np.empty(0, np.int64), heights, widths,
            outputs, len(factors), up, careful,
        )  # fmt: skip
        self._varying = [firsts[v] + d for v in request.indicated for d in range(dims[v])]
        self._widest = int(widths[code[:, 1:]].sum(1).max())
        self._layouts: dict[int, tuple[Array, int]] = {}
        self.output_dims = widths[outputs]
        self._output_cells = int(self.output_dims.sum()), int(self.output_dims @ self.output_dims)
        #: About the nanoseconds of one compiled run, for one configuration and one case.
        self.work = float(
            ((heights[code[:, 2:]].sum(1) + 2.0) * (widths[code[:, 1:]].max(1) + 20.0)).sum()
        )
        self.inputs = self.pack(factors)

    def pack(self, factors: Sequence[Rows]) -> Inputs:
        """Lay out factors of the same shapes as the first ones, but for their batch axis."""
        neighbour = {v.name: i for i, v in enumerate([*self.hidden, *self.known])}
        parts: list[Array] = []
        selectors, starts = [], [0]
        for index, factor in enumerate(factors):
            weights, rows = factor.log_weights, factor.rows
            stride = 1 + rows.shape[-2] * rows.shape[-1]
            starts.append(starts[-1] + stride * weights.size)
            if not weights.ndim:
                parts += weights, rows
                continue
            parts.append(np.concatenate([weights[..., None], rows.reshape(*weights.shape, -1)], -1))
            for variable in reversed(factor.discrete):
                selectors.append((index, neighbour[variable.name], stride))
                stride *= variable.size
            if weights.ndim > len(factor.discrete) and len(weights) > 1:
                selectors.append((index, len(neighbour), stride))  # the case is one more neighbour
        cells = np.concatenate(parts, axis=None)
        heights = self._blocks.heights[1 : 1 + len(factors)]
        first_rows = heights.cumsum() - heights
        for factor, start, stop, first in zip(
            factors, starts, starts[1:], first_rows, strict=False
        ):
            if factor.has_exact_rows:  # rank them in the order of the model
                rows = cells[start:stop].reshape(factor.log_weights.size, -1)[:, 1:]
                precisions = rows[:, factor.rows.shape[-1] - 1 :: factor.rows.shape[-1]]
                ranks = -1.0 - first - np.arange(precisions.shape[1])
                np.copyto(precisions, ranks, where=precisions < 0)
        return Inputs(
            cells, np.array(starts), np.array(selectors, np.int64).reshape(-1, 3), first_rows
        )

    @cached_property
    def cov_components(self) -> tuple[Array, Array]:
        """For each cell of the outputs' covariances, its two components among the means."""
        firsts = (self.output_dims.cumsum() - self.output_dims).repeat(self.output_dims**2)
        dims = self.output_dims.repeat(self.output_dims**2)
        places = np.arange(len(dims)) - (
            np.cumsum(self.output_dims**2) - self.output_dims**2
        ).repeat(self.output_dims**2)
        return firsts + places // dims, firsts + places % dims

    @property
    def noise_rows(self) -> int:
        """The number of rows in all factors."""
        return int(self._blocks.heights[1 : 1 + self._blocks.inputs].sum())

    def run(
        self,
        values: Array,
        states: Array,
        inputs: Inputs | None = None,
        *,
        maximise: bool = False,
        moments: bool = True,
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
        moments, rows : bool
            Whether to return the outputs' moments, and the first output's rows.
        noise : (`noise_rows`, cases) array, optional
            Standard normal draws. The means are then exact draws from the posterior.

        Raises
        ------
        ModelError
            If an integral is infinite.
        """
        blocks, inputs, cases = self._blocks, inputs or self.inputs, values.shape[1]
        sizes = np.array([v.size for v in self.hidden] if noise is None else [], np.int64)
        count = self.configurations if noise is None else 1
        neighbours = len(self.hidden) + len(self.known)
        if rows or (len(inputs.selectors) and inputs.selectors[:, 1].max() == neighbours):
            states = np.vstack([states, np.arange(cases, dtype=STATE)])
        order, bounds, classes = _classify(
            states, values[self._varying] if cases > 1 else values[:0]
        )
        groups, lanes = len(bounds) - 1, 1 if len(bounds) > cases else LANES

        components, cov_cells = self._output_cells if moments else (0, 0)
        n = int(self.output_dims[0])
        row_cells = n * (n + TAIL) if rows else 0
        places, size = self._layout(lanes)
        buffer_size = (self._widest + 2) * (self._widest + 2 * lanes + 16)
        needed = count * (cases * (2 + components) + groups * (2 + cov_cells + row_cells))
        work = count * self.work * (groups + cases / 8)
        self._require(needed + size + buffer_size, work)
        buffer = np.zeros(buffer_size + 8)
        buffer = buffer[-buffer.ctypes.data % 64 // 8 :]  # on a cache line
        space = Work(
            np.zeros(size), buffer, np.empty(self._widest, np.int64),
            np.full(len(blocks.dims), -1), np.empty(neighbours + 1, np.int64), np.empty(lanes + 1),
            np.empty(2, np.int64),
        )  # fmt: skip
        out = Outcome(
            np.empty((count, cases)), np.empty((groups, count, 2), np.int64),
            np.empty((count, components, cases)), np.empty((groups, count, cov_cells)),
            np.empty((groups, count, row_cells)),
        )  # fmt: skip
        evidence = Evidence(
            values, states, sizes, order, bounds, _NO_NOISE if noise is None else noise
        )
        compiled = self.executor == "compiled" or (
            self.executor == "auto" and jit.worthwhile(INTERPRETED_TIME * work)
        )
        with np.errstate(all="ignore"):
            (kernel.run.compiled if compiled else kernel.run.interpreted)(
                blocks._replace(places=places.copy()), inputs, evidence, space, out, lanes, maximise
            )
        counts = out.counts[classes]
        self._check(out.logs, counts[..., 1].T)
        return Solution(out.logs, counts[..., 0].T, out.means, out.covs, out.rows, classes)

    def _layout(self, lanes: int) -> tuple[Array, int]:
        if lanes not in self._layouts:
            blocks = self._blocks
            cells = np.maximum(blocks.widths * (blocks.widths + 2.0 * lanes + 1), 1.0)
            offsets, _, size = place(
                blocks.code, np.ones(len(blocks.code), bool), cells, blocks.outputs
            )
            self._layouts[lanes] = offsets.astype(np.int64), int(size)
        return self._layouts[lanes]

    def _require(self, cells: int, work: float) -> None:
        if self.limits.fits(8 * cells) and work <= self.limits.max_flops:
            return
        what = (
            f"the group of continuous variables with {self.continuous[0].name!r}, for each state "
            f"of its {len(self.hidden)} hidden discrete neighbours,"
        )
        self.limits.require(8 * min(cells, 10**300), what, ADVICE)
        raise TooLarge(f"{what} takes about {work:.2g} multiply-adds, over the limit. {ADVICE}")

    def _check(self, logs: Array, undetermined: Array) -> None:
        names = [v.name for v in self.continuous[:21]]
        if not (logs < np.inf).all():
            raise RangeError(f"the density of {listing(names)} is beyond float64")
        if undetermined.any() and (logs[undetermined > 0] > -np.inf).any():
            raise ModelError(
                f"nothing determines some combination of {listing(names)}, so the integral is "
                "infinite; give it a prior, or observe more"
            )


_NO_NOISE = np.empty((0, 0))


def _classify(states: Array, values: Array) -> tuple[Array, Array, Array]:
    """Sort cases by their states and their gaps; return the order, its bounds, and each class."""
    cases = states.shape[1]
    if cases < 2 or not len(states) + len(values):
        return (
            np.arange(cases),
            np.array([0, cases][: 1 + min(cases, 1)]),
            np.zeros(cases, np.int64),
        )
    keys = [*states, *np.packbits(np.isnan(values), axis=0)]
    order = np.lexsort(keys)
    changes = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
    classes = np.empty(cases, np.int64)
    classes[order] = np.concatenate([[0], changes.cumsum()])
    return order, np.concatenate([[0], 1 + np.flatnonzero(changes), [cases]]), classes
