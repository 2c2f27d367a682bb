"""The exact engine for dynamic Bayesian networks."""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np

from factorlab.algebra.contraction import contract
from factorlab.algebra.factor import Factor
from factorlab.algebra.foreign import any_foreign
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.semirings import SumProduct
from factorlab.algebra.solver import ExecutorName, check_executor
from factorlab.aliases import STATE, Array
from factorlab.errors import EvidenceError, ImpossibleEvidence
from factorlab.inference.results import Explanation
from factorlab.inference.sequences.results import SequenceBatch, SequencePosterior
from factorlab.inference.sequences.slices import Template
from factorlab.inference.sequences.solution import Solution
from factorlab.inference.sequences.stream import Stream
from factorlab.models.data import (
    by_variable,
    concatenate,
    encode_data,
    encode_inputs,
    encode_sequences,
)
from factorlab.models.dbn import DBN
from factorlab.models.evidence import Cases, Soft, add_soft, check_count, with_logs
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import MAX_FLOPS, Limits


class ForwardBackward:
    """Exact inference along sequences: forwards-backwards, Viterbi, and the Kalman smoother.

    Data is as for `JunctionTree.infer_batch`, with one step a row. `soft` and `log_soft` map the
    name of a discrete variable to its likelihoods, or their logs, of shape (steps, states).
    An engine keeps the network as it is now, may be used from several threads, and pickles.

    Parameters
    ----------
    dbn : DBN
    memory_limit : int, optional
        Bytes for the messages; by default half of what is available. Over it, they are stored
        only now and then, and computed again on the way back.
    executor : {"auto", "array", "compiled"}
    max_flops : float

    Examples
    --------
    >>> from factorlab import Tabular, prev
    >>> dbn = DBN()
    >>> dbn.add("H", Tabular([[0.9, 0.1], [0.2, 0.8]]), [prev("H")], initial=Tabular([0.6, 0.4]))
    >>> dbn.add("Y", Tabular([[0.8, 0.2], [0.3, 0.7]]), ["H"])
    >>> ForwardBackward(dbn).smooth({"Y": [1, 0, 1, 1]}).marginal("H").values[:, 1].round(3)
    array([0.756, 0.682, 0.816, 0.813])
    """

    def __init__(
        self,
        dbn: DBN,
        memory_limit: float | None = None,
        *,
        executor: ExecutorName = "auto",
        max_flops: float = MAX_FLOPS,
    ) -> None:
        check_executor(executor)
        self._template = Template(dbn, Limits(memory_limit, max_flops), executor)
        self._factors = [
            f for nodes in self._template.nodes for n in nodes for f in n.factors or ()
        ]
        self._foreign = any(factor.foreign for factor in self._factors)

    def filter(
        self, data: Any, soft: Soft | None = None, log_soft: Soft | None = None
    ) -> SequencePosterior:
        """Return each step's posterior given the evidence up to and including it.

        Raises
        ------
        ModelError
            If a hidden continuous state depends on hidden discrete switches.
        """
        solution, index = self._solve(data, soft, log_soft, smooth=False)
        solution.totals  # noqa: B018 - runs the forward pass, and any refusal
        return _classes(solution)[0](solution, index=index)

    def smooth(
        self, data: Any, soft: Soft | None = None, log_soft: Soft | None = None
    ) -> SequencePosterior:
        """Return each step's posterior given the whole sequence; see `filter`."""
        solution, index = self._solve(data, soft, log_soft, smooth=True)
        solution.require_determined()
        return _classes(solution)[0](solution, index=index)

    def smooth_batch(
        self, sequences: Iterable[Any], soft: Soft | None = None, log_soft: Soft | None = None
    ) -> SequenceBatch:
        """Smooth sequences of any lengths together, and warn once about impossible ones.

        `soft` and `log_soft` have the steps of all sequences end to end. If they are the only
        evidence, give each sequence's length in its place.
        """
        model = self._template.slice
        soft = with_logs(model, soft, log_soft)
        if isinstance(sequences, list | tuple | np.ndarray) and soft:
            name = next(iter(soft))
            sequences = [
                {name: [None] * x} if isinstance(x, numbers.Integral) else x for x in sequences
            ]
        cases, bounds = encode_sequences(model, sequences)
        solution = self._solution(cases, bounds, True, soft)
        solution.require_determined()
        return _classes(solution)[1](solution)

    def predict(self, data: Any, steps: int, inputs: Any = None) -> SequencePosterior:
        """Return the posterior of the `steps` steps after `data`, given their `inputs`.

        The inputs may also hold other variables that are known for those steps, such as switches.
        """
        cases, informed = with_future(self._template.slice, data, steps, inputs)
        solution = self._solution(cases, np.array([0, cases.states.shape[1]]), False)
        # Without evidence in these steps, smoothing gives the same, and unrolls only once.
        solution.smooth = informed or not solution.repeats
        solution.skip = cases.states.shape[1] - steps
        solution.require_determined()
        return _classes(solution)[0](solution, predicted=True)

    def mpe(self, data: Any, soft: Soft | None = None, log_soft: Soft | None = None) -> Explanation:
        """Find the most probable path: Viterbi's, or the joint mode with continuous variables.

        The assignment has every variable that some step misses, as an array of labels (steps,)
        or of values (steps, dim).

        Raises
        ------
        ImpossibleEvidence
        """
        return self.top_k(1, data, soft, log_soft)[0]

    def top_k(
        self, k: int, data: Any, soft: Soft | None = None, log_soft: Soft | None = None
    ) -> list[Explanation]:
        """Find the `k` most probable paths, best first; for more than one, by unrolling."""
        check_count(k, "k", 1)
        solution, model = self._with_numpy(data, soft, log_soft), self._template.slice
        explanations = []
        for score, path in solution.best(k):
            columns = enumerate(zip(model.shown, by_variable(model, *path), strict=True))
            hidden = [
                pair
                for v, pair in columns
                if v not in solution.data.observed or not path[0].shape[1]
            ]
            assignment = {v.name: _labels(v.states)[x] if v.discrete else x for v, x in hidden}
            for array in assignment.values():
                array.flags.writeable = False
            explanations.append(Explanation(assignment, score))
        if not explanations:
            raise ImpossibleEvidence("the sequence has probability zero")
        return explanations

    def contract(self, data: Any, semiring: Semiring = SumProduct) -> Factor:
        """Return the total over all paths that agree with `data`, in any semiring, by unrolling.

        The semiring needs a ``from_weight`` or a ``from_log``.
        """
        factors = self._with_numpy(data, None, None).factors()
        limits, executor = self._template.limits, self._template.executor
        converted = [factor.to(semiring) for factor in factors]
        return contract(
            converted,
            executor="array" if executor == "array" else "auto",
            max_flops=limits.max_flops,
        )

    def stream(self, lag: int = 0) -> Stream:
        """Start online filtering, and smoothing `lag` steps behind, in constant memory."""
        return Stream(self._template, lag)

    def _solve(
        self, data: Any, soft: Soft | None, log_soft: Soft | None, smooth: bool
    ) -> tuple[Any, Any]:
        if isinstance(data, list | tuple):
            raise EvidenceError("give one sequence, as columns by name; smooth_batch takes several")
        model = self._template.slice
        soft, traced = with_logs(model, soft, log_soft), None
        if soft and (data is None or (isinstance(data, dict) and not data)):  # it sets the length
            name, first = next(iter(soft.items()))
            data = {name: [None] * len(first.values if isinstance(first, Factor) else first)}
        if self._foreign or (soft and any_foreign(soft)):
            from factorlab.models.observations import untraced

            data, traced = untraced(model, data)
        cases, index = encode_data(model, data)
        return self._solution(cases, np.array([0, len(index)]), smooth, soft, traced), index

    def _solution(
        self,
        cases: Cases,
        bounds: Array,
        smooth: bool,
        soft: Soft | None = None,
        traced: Any = None,
    ) -> Any:
        template, model = self._template, self._template.slice
        if not (self._foreign or (soft and any_foreign(soft))):
            return Solution(template, add_soft(model, cases, soft), bounds, smooth)
        from factorlab.inference.sequences.foreign import ForeignSolution
        from factorlab.models.observations import Observations

        seen = Observations(model, self._factors, cases, traced or {}, soft)
        return ForeignSolution(template, seen, bounds, smooth)

    def _with_numpy(self, data: Any, soft: Soft | None, log_soft: Soft | None) -> Solution:
        solution = self._solve(data, soft, log_soft, smooth=True)[0]
        return solution.alone(0)  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<ForwardBackward: {len(self._template.slice.shown):,} variables a slice>"


def _classes(solution: Any) -> tuple[type[SequencePosterior], type[SequenceBatch]]:
    """Return the classes of a solution's results."""
    if isinstance(solution, Solution):
        return SequencePosterior, SequenceBatch
    from factorlab.inference.sequences import foreign

    return foreign.ForeignSequencePosterior, foreign.ForeignSequenceBatch


def _labels(states: tuple[Any, ...]) -> Array:
    """Make an array of labels, in which none changes its type."""
    if len({type(state) for state in states}) == 1 and isinstance(states[0], int | float):
        return np.array(states)
    return np.fromiter(states, object, len(states))


def with_future(model: Snapshot, data: Any, steps: int, inputs: Any) -> tuple[Cases, bool]:
    """Encode `data` and `steps` more, and say if their `inputs` hold any evidence."""
    check_count(steps, "the number of steps", 0)
    nodes, named = model.nodes or (), set(inputs.keys() if hasattr(inputs, "keys") else ())
    also = [n.child.name for n in nodes if n.child.name in named and not n.cpd.is_input]
    past, given = encode_data(model, data)[0], encode_inputs(nodes, inputs, steps, also)
    states = np.full((len(model.variables), steps), -1, STATE)
    values = np.full((model.components, steps), np.nan)
    for name, column in given.items():
        states[model.number[name]] = 0 if name in model.offsets else column
        if name in model.offsets:
            values[model.offsets[name]] = column.T
    return concatenate(model, [past, Cases.of(states, values, model)]), bool(also)
