"""What the approximate engines for sequences share: their calls, and their posteriors."""

import abc
import itertools
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.solver import ExecutorName, check_executor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.errors import ModelError, RangeError
from factorlab.inference.approximate.trust import warn
from factorlab.inference.sequences.engine import with_future
from factorlab.inference.sequences.results import SequenceBatch, SequencePosterior
from factorlab.inference.sequences.rows import Piece, assemble
from factorlab.inference.sequences.slices import LATER, Template
from factorlab.inference.sequences.solution import Solution
from factorlab.inference.sequences.sweep import Chunk, Timeline
from factorlab.models.data import encode_data, encode_sequences
from factorlab.models.dbn import DBN, base, previous
from factorlab.models.evidence import Cases, Soft, add_soft, with_logs
from factorlab.planning.limits import MAX_FLOPS, Limits

if TYPE_CHECKING:
    import pandas as pd

Owner = TypeVar("Owner", bound="Tracker")


class TrackedPosterior(SequencePosterior):
    """An approximation of a `SequencePosterior`, which is used in the same way."""

    exact = False
    _solution: "Approximation[Any]"

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """How far to trust the answers. Each engine describes its own keys."""
        self._require_possible()
        return self._solution.diagnose(self._head, self._stop)

    def sample(self, n: int, seed: Seed = None) -> list["pd.DataFrame"]:
        """Raise `ModelError`: only `ParticleFilter` and `ForwardBackward` draw paths."""
        raise ModelError(
            f"{type(self._solution.engine).__name__} draws no paths; use ParticleFilter"
        )

    def __repr__(self) -> str:
        kind = "smoothed" if self._solution.smooth else "filtered"
        engine = type(self._solution.engine).__name__
        return f"<SequencePosterior: {len(self):,} steps, {kind} approximately by {engine}>"


class TrackedBatch(SequenceBatch):
    """The approximate posteriors of several sequences."""

    exact = False

    def __init__(self, solution: "Approximation[Any]") -> None:
        self._member = solution.engine.posterior
        super().__init__(solution)


class Tracker(abc.ABC):
    """An approximate engine for sequences. Its data and options are those of `ForwardBackward`."""

    exact = False
    posterior = TrackedPosterior

    def __init__(
        self,
        dbn: DBN,
        memory_limit: float | None = None,
        *,
        executor: ExecutorName = "auto",
        max_flops: float = MAX_FLOPS,
    ) -> None:
        if not isinstance(dbn, DBN):
            raise ModelError(f"{type(self).__name__} needs a DBN, not {type(dbn).__name__}")
        check_executor(executor)
        self._template = Template(dbn, Limits(memory_limit, max_flops), executor)
        nodes = itertools.chain(*self._template.nodes)
        if any(factor.foreign for node in nodes for factor in node.factors or ()):
            raise ModelError(f"{type(self).__name__} needs NumPy parameters, not JAX or PyTorch")

    @abc.abstractmethod
    def solve(
        self, template: Template, data: Cases, bounds: Array, smooth: bool
    ) -> "Approximation[Any]":
        """Filter or smooth encoded sequences, which lie end to end within `bounds`."""

    def filter(
        self, data: Any, soft: Soft | None = None, log_soft: Soft | None = None
    ) -> TrackedPosterior:
        """Approximate each step's posterior given the evidence up to and including it."""
        return self._one(data, soft, log_soft, smooth=False)

    def smooth(
        self, data: Any, soft: Soft | None = None, log_soft: Soft | None = None
    ) -> TrackedPosterior:
        """Approximate each step's posterior given the whole sequence."""
        return self._one(data, soft, log_soft, smooth=True)

    def smooth_batch(
        self, sequences: Iterable[Any], soft: Soft | None = None, log_soft: Soft | None = None
    ) -> TrackedBatch:
        """Smooth sequences of any lengths; `soft` and `log_soft` have their steps end to end."""
        model = self._template.slice
        cases, bounds = encode_sequences(model, sequences)
        cases = add_soft(model, cases, with_logs(model, soft, log_soft))
        return TrackedBatch(self._checked(cases, bounds, True))

    def predict(self, data: Any, steps: int, inputs: Any = None) -> TrackedPosterior:
        """Approximate the posterior of the `steps` steps after `data`, given their `inputs`."""
        cases, informed = with_future(self._template.slice, data, steps, inputs)
        length = cases.states.shape[1]
        solution = self._checked(cases, np.array([0, length]), informed)
        solution.skip = length - steps
        return self.posterior(solution, predicted=True)

    def mpe(self, *_: Any, **__: Any) -> NoReturn:
        """Raise `ModelError`: only `ForwardBackward` has best paths and streams."""
        raise ModelError(f"{type(self).__name__} gives no best path or stream; use ForwardBackward")

    top_k = stream = mpe

    def _checked(self, data: Cases, bounds: Array, smooth: bool) -> "Approximation[Any]":
        solution = self.solve(self._template, data, bounds, smooth)
        solution.check()
        return solution

    def _one(
        self, data: Any, soft: Soft | None, log_soft: Soft | None, smooth: bool
    ) -> TrackedPosterior:
        model = self._template.slice
        soft = with_logs(model, soft, log_soft)
        if soft and (data is None or (isinstance(data, dict) and not data)):  # it sets the length
            name, first = next(iter(soft.items()))
            data = {name: [None] * len(first.values if isinstance(first, Factor) else first)}
        cases, index = encode_data(model, data)
        solution = self._checked(add_soft(model, cases, soft), np.array([0, len(index)]), smooth)
        return self.posterior(solution, index=index)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self._template.slice.shown):,} variables a slice>"


class Approximation(Solution, abc.ABC, Generic[Owner]):
    """The numbers behind approximate posteriors.

    Attributes
    ----------
    split : Split
    chunk : Chunk
        All steps. Its messages have a row for each, after a spare one.
    """

    def __init__(
        self, engine: Owner, template: Template, data: Cases, bounds: Array, smooth: bool
    ) -> None:
        self.engine, self.template, self.data = engine, template, data
        self.bounds, self.smooth, self.skip, self._named = bounds, smooth, 0, {}
        self.split = template.split(data.observed)
        line = Timeline(self.split, template.slice, data, bounds)
        self.chunk = Chunk(line, 0, line.stop)
        logs, self.totals = self.run(), np.zeros(len(bounds) - 1)
        if not logs.max(initial=0) < np.inf:
            raise RangeError("the states or the density of this sequence are beyond float64")
        self.totals[line.filled] = np.add.reduceat(logs, line.heads)

    @abc.abstractmethod
    def run(self) -> Array:
        """Run the passes, and return what each step adds to the log evidence."""

    @abc.abstractmethod
    def diagnose(self, start: int, stop: int) -> dict[str, Any]:
        """Return the diagnostics of the sequence that has these steps."""

    @abc.abstractmethod
    def check(self) -> None:
        """Warn if the answers cannot be trusted."""

    def describe(self, step: int) -> str:
        """Name a step for a message."""
        sequence = int(self.bounds.searchsorted(step, "right")) - 1
        where = f"step {step - self.bounds[sequence]}"
        return where if len(self.bounds) == 2 else f"{where} of sequence {sequence}"

    def require_determined(self) -> None:
        """Do nothing: no prior here is flat."""


class AssumedDensity(Approximation[Owner]):
    """An approximation that solves each slice between two simplified messages."""

    tolerance: float  # the disagreement that gives a warning
    advice: str

    @abc.abstractmethod
    def pieces(self, variables: tuple[Variable, ...], kinds: list[int]) -> Iterable[Piece]:
        """Give the steps of some kinds of slice, and the posterior over `variables` at each."""

    def joint(self, variables: tuple[Variable, ...]) -> Factor:
        """Return the posterior at every step; with a previous variable, not at a first one."""
        earlier = tuple(base(v.name) for v in variables if v.name != base(v.name))
        if not self.template.carries(variables):
            wider = self.template.widened(earlier)
            return self.engine.solve(wider, self.data, self.bounds, self.smooth).joint(variables)
        kinds = [kind for kind in self.chunk.kinds if kind == LATER or not earlier]
        return assemble(variables, list(self.pieces(variables, kinds)), self.chunk.length)

    def diagnose(self, start: int, stop: int) -> dict[str, Any]:
        """Return the diagnostics of the sequence that has these steps."""
        return {"disagreement": self._disagreement[start + 1 : stop]}

    def check(self) -> None:
        """Warn if neighbouring slices disagree much."""
        gaps = self._disagreement
        if len(steps := np.flatnonzero(gaps > self.tolerance)):
            worst = int(steps[gaps[steps].argmax()])
            warn(
                self.engine,
                f"has slices that disagree by {gaps[worst]:.2g} in {self.describe(worst)}, and by "
                f"over {self.tolerance} in {len(steps):,} of {len(gaps):,} steps, so its answers "
                f"there cannot be trusted; {self.advice}",
            )

    @cached_property
    def _disagreement(self) -> Array:
        """For each step, how far its smoothed view of the step before is from that step's own."""
        whole, gaps = self, np.zeros(self.chunk.length)
        if len(gaps) < 2:
            return gaps
        if not self.smooth:
            whole = type(self)(self.engine, self.template, self.data, self.bounds, True)
        for v in (*self.split.states, *self.split.vectors):
            own, seen = whole.joint((v,)), whole.joint((previous(v),))
            if isinstance(own, Mixture) and isinstance(seen, Mixture):
                spread = np.diagonal(own.cov[:-1] + seen.cov[1:], axis1=1, axis2=2) / 2
                gap = (own.mean[:-1] - seen.mean[1:]) / np.sqrt(np.where(spread, spread, np.inf))
            else:
                gap = own.values[:-1] - seen.values[1:]
            gaps[1:] = np.maximum(gaps[1:], np.abs(gap).max(1))
        gaps[self.bounds[self.bounds < len(gaps)]] = 0.0  # a first step has none before it
        gaps.flags.writeable = False
        return gaps
