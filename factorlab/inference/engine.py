"""The queries that every exact engine answers, in terms of a few operations on numbered cases."""

import abc
import itertools
from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.traceback import Scored
from factorlab.algebra.variable import Variable, look_up
from factorlab.aliases import Array, Scope
from factorlab.collector import collector_paused
from factorlab.inference.results import BatchPosterior, Explanation, Posterior, impossible
from factorlab.models.data import encode_data
from factorlab.models.evidence import Cases, Evidence, Soft, add_soft, check_count, encode_evidence
from factorlab.models.model import Model, Names
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import MAX_FLOPS, Limits

TIE = 1e-11  # sums within this relative distance are equal but for rounding


class Engine(abc.ABC):
    """Answers queries on a model as it was when the engine was made.

    An engine may be used from several threads, and pickles. A subclass implements the methods
    whose names start with ``solve``, on evidence that is already checked and numbered.
    """

    exact = True

    def __init__(
        self, model: Model, memory_limit: float | None = None, *, max_flops: float = MAX_FLOPS
    ) -> None:
        self.snapshot = Snapshot(model)
        self.limits = Limits(memory_limit, max_flops)

    def infer(self, evidence: Evidence | None = None, soft: Soft | None = None) -> Posterior:
        """Condition the model on one case.

        Parameters
        ----------
        evidence : mapping of name to label, optional
        soft : mapping of name to array_like of shape (states,), optional
            Likelihoods, multiplied in as given.

        Raises
        ------
        EvidenceError
            For an unknown variable or label. Evidence of probability zero is no error here.
        TooLarge
        """
        cases = encode_evidence(self.snapshot, evidence, soft)
        self.prepare(cases)
        return Posterior(self, cases)

    def infer_batch(self, data: Any, soft: Soft | None = None) -> BatchPosterior:
        """Condition the model on each row of `data`, and warn once about impossible rows.

        Parameters
        ----------
        data : pandas or Polars DataFrame, or mapping of name to column
            Labels, with None or NaN where a cell is missing.
        soft : mapping of name to array_like of shape (states,) or (rows, states), optional
        """
        cases, index = encode_data(self.snapshot.variables, data)
        return BatchPosterior(self, add_soft(self.snapshot, cases, soft), index)

    def mpe(self, evidence: Evidence | None = None, soft: Soft | None = None) -> Explanation:
        """Find the most probable joint assignment of all unobserved variables.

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

        Raises
        ------
        ImpossibleEvidence
        """
        check_count(k, "k", 1)
        cases = encode_evidence(self.snapshot, evidence, soft)
        hidden = [v for v in range(len(cases.states)) if v not in cases.observed]
        return self._explain(cases, self.solve_best(cases, k), hidden)

    def marginal_map(
        self, names: Names, evidence: Evidence | None = None, soft: Soft | None = None
    ) -> Explanation:
        """Find the most probable assignment of `names`, with all other variables summed out.

        Raises
        ------
        ImpossibleEvidence
        """
        targets = look_up(as_names([names]), self.snapshot.number)
        cases = encode_evidence(self.snapshot, evidence, soft)
        return self._explain(
            cases, self.solve_marginal_map(cases, tuple(sorted(targets))), targets
        )[0]

    def _explain(
        self, cases: Cases, found: list[Scored], shown: Iterable[int]
    ) -> list[Explanation]:
        if not found:
            raise impossible(self.snapshot, cases)
        labels, explanations = self._labels, []
        for score, array in found:
            states = array.tolist()
            explanations.append(
                Explanation({labels[v][0]: labels[v][1][states[v]] for v in shown}, score)
            )
        return explanations

    @cached_property
    def _labels(self) -> list[tuple[str, tuple[Any, ...]]]:
        return [(variable.name, variable.states) for variable in self.snapshot.variables]

    @cached_property
    @collector_paused
    def parts(self) -> list[tuple[str, tuple[Variable], slice]]:
        """Each variable's name, itself, and its place in the result of `solve_marginals`."""
        places = itertools.starmap(slice, itertools.pairwise(self.snapshot.starts.tolist()))
        return [(v.name, (v,), at) for v, at in zip(self.snapshot.variables, places, strict=True)]

    def prepare(self, cases: Cases) -> None:  # noqa: B027 - optional
        """Raise `TooLarge` now if the posterior will be out of reach."""

    #: Whether one marginal costs as much as all of them, so that all are computed and kept.
    all_at_once = True

    @abc.abstractmethod
    def solve_marginals(self, cases: Cases) -> tuple[Array, Array]:
        """Return the log evidence (rows,), and all marginals (cells, rows) at `parts`."""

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

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.snapshot.variables):,} variables>"
