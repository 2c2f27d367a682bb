"""The queries that every exact engine answers, in terms of a few operations on numbered cases."""

import abc
import collections
import itertools
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.foreign import any_foreign
from factorlab.algebra.solver import ExecutorName
from factorlab.algebra.traceback import Scored
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array, Scope
from factorlab.collector import collector_paused
from factorlab.inference import hybrid_beliefs
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.results import BatchPosterior, Explanation, Posterior, impossible
from factorlab.models.data import encode_data
from factorlab.models.evidence import Cases, Evidence, Soft, add_soft, check_count, encode_evidence
from factorlab.models.model import Model, Names
from factorlab.models.snapshot import Snapshot
from factorlab.parallel import is_dask
from factorlab.planning.limits import MAX_FLOPS, Limits

TIE = 1e-11  # sums within this relative distance are equal but for rounding


def for_numpy(model: Snapshot, soft: Soft | None) -> Soft | None:
    """Copy any soft evidence that is a JAX or PyTorch array to NumPy."""
    if soft is None or not any_foreign(soft):
        return soft
    from factorlab.models.observations import detached

    return detached(model, soft)


class Engine(abc.ABC):
    """Answers queries on a model as it was when the engine was made.

    An engine may be used from several threads, and pickles. A subclass implements the methods
    whose names start with ``solve``, for tables, on evidence that is already checked and
    numbered. Continuous variables are reduced to tables before it sees them.
    """

    exact = True
    executor: ExecutorName = "auto"
    #: Whether one marginal costs as much as all of them, so that all are computed and kept.
    all_at_once = True

    def __init__(
        self,
        model: Model | Snapshot,
        memory_limit: float | None = None,
        *,
        max_flops: float = MAX_FLOPS,
    ) -> None:
        self.snapshot = Snapshot.of(model)
        self.limits = Limits(memory_limit, max_flops)
        self.cache: dict[Any, Any] = {}
        self.patterns: collections.deque[Any] = collections.deque(maxlen=8)

    def on(self, model: Snapshot) -> "Engine":
        """Return an engine of the same class and options for another model."""
        return type(self)(model, **vars(self.limits))

    def infer(self, evidence: Evidence | None = None, soft: Soft | None = None) -> Posterior:
        """Condition the model on one case.

        Parameters
        ----------
        evidence : mapping of name to label, or to numbers for a continuous variable, optional
        soft : mapping of name to array_like of shape (states,), optional
            Likelihoods, multiplied in as given. A `Factor` may hold their logs.

        Raises
        ------
        EvidenceError
            For an unknown variable or label. Evidence of probability zero is no error here.
        ModelError
            If there is no exact answer.
        TooLarge
        """
        if self.snapshot.foreign or (soft is not None and any_foreign(soft)):
            from factorlab.inference.foreign import infer

            return infer(self, evidence, soft)
        cases = encode_evidence(self.snapshot, evidence, soft)
        if not self.snapshot.offsets:
            self.prepare(cases)
        return Posterior(self.believe(cases, batched=False))

    def infer_batch(
        self, data: Any, soft: Soft | None = None, *, client: Any = None
    ) -> BatchPosterior:
        """Condition the model on each row of `data`, and warn once about impossible rows.

        Parameters
        ----------
        data : pandas, Polars or Dask DataFrame, or mapping of name to column
            Labels and numbers, with None or NaN where a cell is missing.
        soft : mapping of name to array_like of shape (states,) or (rows, states), optional
        client : dask.distributed.Client, optional
            Solves the partitions where they are, and sends back only what is asked for.
        """
        if client is not None:
            from factorlab.inference.cluster import ClusterBeliefs

            beliefs = ClusterBeliefs(self, data, soft, client)
            return BatchPosterior(beliefs, beliefs.index)
        data = data.compute() if is_dask(data) else data
        if self.snapshot.foreign or any_foreign(soft):
            from factorlab.inference.foreign import ForeignBatchPosterior, believe_rows

            return ForeignBatchPosterior(*believe_rows(self, data, soft))
        cases, index = encode_data(self.snapshot, data)
        return BatchPosterior(
            self.believe(add_soft(self.snapshot, cases, soft), batched=True), index
        )

    def log_evidence(self, data: Any) -> Array:
        """Return only the log evidence (rows,) of each row of `data`, and warn of nothing."""
        data = data.compute() if is_dask(data) else data
        if self.snapshot.foreign:
            from factorlab.inference.foreign import believe_rows

            return believe_rows(self, data, None)[0].totals()
        return self.believe(encode_data(self.snapshot, data)[0], batched=True).totals()

    def mpe(self, evidence: Evidence | None = None, soft: Soft | None = None) -> Explanation:
        """Find the most probable joint assignment of all unobserved variables.

        With continuous variables, this is the joint mode over them and the discrete ones: the
        highest density, which need not lie in the discrete states of highest probability.
        Among ties, the same query always gets the same one.

        Raises
        ------
        ImpossibleEvidence
        """
        return self.top_k(1, evidence, soft)[0]

    def top_k(
        self, k: int, evidence: Evidence | None = None, soft: Soft | None = None
    ) -> list[Explanation]:
        """Find the `k` most probable assignments, best first, or all if fewer are possible.

        They differ in their discrete variables, and any continuous ones are at their mode.

        Raises
        ------
        ImpossibleEvidence
        """
        check_count(k, "k", 1)
        cases = encode_evidence(self.snapshot, evidence, for_numpy(self.snapshot, soft))
        hidden = [v for v in range(len(self.snapshot.shown)) if v not in cases.observed]
        if self.snapshot.offsets:
            return self._explain(cases, hidden, *hybrid_beliefs.explain(self, cases, k))
        return self._explain(cases, hidden, self.solve_best(cases, k))

    def marginal_map(
        self, names: Names, evidence: Evidence | None = None, soft: Soft | None = None
    ) -> Explanation:
        """Find the most probable assignment of discrete `names`, with all else summed out.

        Raises
        ------
        ImpossibleEvidence
        """
        shown = look_up(as_names([names]), self.snapshot.number)
        cases = encode_evidence(self.snapshot, evidence, for_numpy(self.snapshot, soft))
        targets = tuple(sorted(shown))
        if self.snapshot.offsets:
            return self._explain(cases, shown, hybrid_beliefs.explain_some(self, cases, targets))[0]
        return self._explain(cases, shown, self.solve_marginal_map(cases, targets))[0]

    def believe(self, cases: Cases, batched: bool) -> Beliefs:
        """Return the numbers behind a posterior, for evidence that is already encoded."""
        return (hybrid_beliefs.HybridBeliefs if self.snapshot.offsets else Beliefs)(
            self, cases, batched
        )

    def _explain(
        self, cases: Cases, shown: Iterable[int], found: list[Scored], modes: Array | None = None
    ) -> list[Explanation]:
        if not found:
            raise impossible(self.snapshot, cases)
        labels, explanations = self._labels, []
        for index, (score, array) in enumerate(found):
            states = array.tolist()
            assignment = {labels[v][0]: labels[v][1][states[v]] for v in shown}
            for name in assignment.keys() & self.snapshot.offsets.keys():
                assert modes is not None
                assignment[name] = modes[self.snapshot.offsets[name], index]
            explanations.append(Explanation(assignment, score))
        return explanations

    @cached_property
    def _labels(self) -> list[tuple[str, tuple[Any, ...]]]:
        return [(variable.name, variable.states or (None,)) for variable in self.snapshot.shown]

    @cached_property
    @collector_paused
    def parts(self) -> dict[int, tuple[str, tuple[Variable], slice]]:
        """Each discrete variable's name, itself, and its place among all marginals."""
        places = itertools.starmap(slice, itertools.pairwise(self.snapshot.starts.tolist()))
        pairs = enumerate(zip(self.snapshot.shown, places, strict=False))
        return {i: (v.name, (v,), at) for i, (v, at) in pairs if v.discrete}

    def prepare(self, cases: Cases) -> None:  # noqa: B027 - optional
        """Raise `TooLarge` now if the posterior will be out of reach."""

    @abc.abstractmethod
    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Return the log evidence (rows,), and all marginals (cells, rows) at `Snapshot.starts`."""

    @abc.abstractmethod
    def solve_joint(self, cases: Cases, keep: Scope) -> tuple[Array, Array]:
        """Return a log total (rows,), and the posterior over `keep` (cells, rows).

        The total is the log evidence if `keep` is empty, and -inf for an impossible row.
        """

    @abc.abstractmethod
    def solve_entropy(self, cases: Cases) -> float:
        """Return the entropy of all hidden variables, for one possible case."""

    @abc.abstractmethod
    def solve_draws(self, cases: Cases, n: int, rng: "np.random.Generator") -> Array | None:
        """Draw states (variables, n) for one case, or return None if it is impossible."""

    @abc.abstractmethod
    def solve_best(self, cases: Cases, k: int) -> list[Scored]:
        """Return up to `k` possible assignments of one case, best first."""

    @abc.abstractmethod
    def solve_marginal_map(self, cases: Cases, targets: Scope) -> list[Scored]:
        """Return the best assignment of `targets` in a list, which is empty if there is none."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"cache": {}}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.snapshot.shown):,} variables>"
