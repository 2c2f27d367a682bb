"""Posteriors over sequences."""

import itertools
import math
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array, Seed
from factorlab.errors import ImpossibleEvidence, ModelError, listing
from factorlab.inference.results import to_frame
from factorlab.inference.sequences.rows import select
from factorlab.inference.sequences.solution import Solution
from factorlab.models.data import by_variable, decode
from factorlab.models.evidence import check_count
from factorlab.models.model import Names
from factorlab.planning.limits import Limits
from factorlab.shown import Shown

if TYPE_CHECKING:
    import pandas as pd


class SequencePosterior(Shown):
    """A dynamic network given one sequence. Its factors have a first axis of steps.

    Under evidence of probability zero, `log_evidence` is -inf and every method raises
    `ImpossibleEvidence`.
    """

    exact = True

    def __init__(
        self,
        solution: Solution,
        sequence: int = 0,
        index: Any = None,
        predicted: bool = False,
    ) -> None:
        self._predicted = predicted
        self._solution, self._sequence, self._index = solution, sequence, index
        self._head, self._stop = solution.bounds.item(sequence), solution.bounds.item(sequence + 1)
        self._start = self._head + solution.skip

    @property
    def log_evidence(self) -> float:
        """The log-likelihood of the sequence."""
        self._solution.require_determined()
        return float(self._solution.totals.item(self._sequence))

    def marginal(self, *names: Names) -> Factor:
        """Return the joint posterior of the named variables at each step.

        With ``prev(name)`` among them, it starts at the second step. Under a flat prior, filtered
        moments are NaN until the data determine them.
        """
        self._require_possible()
        joint, lagged = self._solution.named(names)
        start = min(max(self._start, self._head + lagged), self._stop)
        return self._select(joint, slice(start, self._stop))

    _select = staticmethod(select)

    def marginals(self) -> dict[str, Factor]:
        """Return the posterior at each step of every variable that some step misses."""
        self._require_possible()
        template, states = (
            self._solution.template,
            self._solution.data.states[:, self._start : self._stop],
        )
        gappy = [
            v.name
            for v, row in zip(template.slice.shown, states, strict=False)
            if row.min(initial=0) < 0
        ]
        return {name: self.marginal(name) for name in gappy if name not in template.opaque}

    def sample(self, n: int, seed: Seed = None) -> list["pd.DataFrame"]:
        """Draw `n` paths from the smoothed posterior, each like the result of `DBN.sample`."""
        check_count(n, "the number of samples", 0)
        solution, model = self._solution, self._solution.template.slice
        if not (solution.smooth or self._predicted):
            raise ModelError("filtered posteriors are of single steps; draw paths from smooth")
        self._require_possible()
        Limits().require(
            64 * n * (self._stop - self._head) * (len(model.shown) + model.components),
            f"{n:,} paths",
        )
        paths = solution.alone(self._sequence).draw(n, np.random.default_rng(seed))
        skip = self._start - self._head
        return [
            decode(model.shown, [x[skip:] for x in by_variable(model, *path)]) for path in paths
        ]

    def to_pandas(self) -> "pd.DataFrame":
        """Return `marginals` with a row for each step, as `BatchPosterior.to_pandas` does."""
        return to_frame(self.marginals(), range(len(self)) if self._index is None else self._index)

    def _is_possible(self) -> bool:
        return bool(self._solution.totals.item(self._sequence) != -math.inf)

    def _require_possible(self) -> None:
        if not self._is_possible():
            raise ImpossibleEvidence("the sequence has probability zero")

    def __len__(self) -> int:
        return int(self._stop - self._start)

    def __repr__(self) -> str:
        kind = "smoothed" if self._solution.smooth else "filtered"
        return f"<SequencePosterior: {len(self):,} steps, {kind}>"


class SequenceBatch(Shown, Sequence[SequencePosterior]):
    """The posteriors of several sequences, which were computed together."""

    _member = SequencePosterior

    def __init__(self, solution: Solution) -> None:
        self._solution, totals = solution, self._checked_totals(solution)
        self._impossible = [] if totals is None else np.flatnonzero(totals == -np.inf).tolist()
        if self._impossible:
            message = f"these sequences have probability zero: {listing(self._impossible)}"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    def _checked_totals(self, solution: Any) -> Array | None:
        """Return the log evidence to look for impossible sequences in, if it can be read."""
        solution.totals.flags.writeable = False
        return solution.totals  # type: ignore[no-any-return]

    @property
    def log_evidence(self) -> Array:
        """The log-likelihood of each sequence, of shape (sequences,)."""
        return self._solution.totals

    def marginal(self, *names: Names) -> Factor:
        """Return the posterior of variables of one slice, with all sequences' steps end to end.

        Raises
        ------
        ImpossibleEvidence
            If any sequence is impossible.
        """
        template = self._solution.template
        look_up(as_names(names), template.slice.number)
        if self._impossible:
            raise ImpossibleEvidence(f"sequence {self._impossible[0]} has probability zero")
        return self._solution.named(names)[0]

    @overload
    def __getitem__(self, index: int) -> SequencePosterior: ...
    @overload
    def __getitem__(self, index: slice) -> list[SequencePosterior]: ...
    def __getitem__(self, index: int | slice) -> SequencePosterior | list[SequencePosterior]:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self._member(self._solution, i) for i in chosen]
        return self._member(self._solution, chosen)

    def __iter__(self) -> Iterator[SequencePosterior]:
        return map(self._member, itertools.repeat(self._solution), range(len(self)))

    def __len__(self) -> int:
        return len(self._solution.bounds) - 1

    def __repr__(self) -> str:
        return f"<SequenceBatch: {len(self):,} sequences>"
