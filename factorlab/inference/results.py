"""Posteriors and explanations."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names, cut, wrap
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array, Label, Scope, Seed
from factorlab.errors import EvidenceError, ImpossibleEvidence, listing
from factorlab.models.data import decode
from factorlab.models.evidence import Cases, check_count
from factorlab.models.model import Names
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits

if TYPE_CHECKING:
    import pandas as pd

    from factorlab.inference.engine import Engine


@dataclass(frozen=True)
class Explanation:
    """An assignment of variables, and its probability.

    Attributes
    ----------
    assignment : dict of name to label
    log_prob : float
        ``log p(assignment, evidence)``, soft evidence included. For a Markov network it is the
        log weight, which is not divided by Z.
    """

    assignment: dict[str, Label]
    log_prob: float


class _Beliefs:
    """What an engine has worked out about some cases so far. More is computed when asked for."""

    def __init__(self, engine: "Engine", cases: Cases) -> None:
        self._engine, self._cases = engine, cases
        self._log_evidence: Array | None = None
        self._cells: Array | None = None

    @property
    def exact(self) -> bool:
        """Whether the answers are exact, up to rounding."""
        return self._engine.exact

    def _totals(self) -> Array:
        if self._log_evidence is None:
            if self._engine.all_at_once:
                self._all()
            else:
                self._log_evidence = self._engine.solve_joint(self._cases, ())[0]
        assert self._log_evidence is not None
        return self._log_evidence

    def _all(self) -> Array:
        """Return every marginal, (cells, rows)."""
        if self._cells is None:
            totals, cells = self._engine.solve_marginals(self._cases)
            if self._log_evidence is None:
                self._log_evidence = totals
            self._cells = cells
        return self._cells

    def _joint(self, names: Any) -> tuple[Scope, Array, Array]:
        """Return the named variables, a total (rows,), and their posterior (rows, sizes...)."""
        engine = self._engine
        keep = look_up(as_names(names), engine.snapshot.number)
        if len(keep) == 1 and (engine.all_at_once or self._cells is not None):
            cells, totals = self._all()[engine.parts[keep[0]][2]], self._totals()
        else:
            totals, cells = engine.solve_joint(self._cases, keep)
        sizes = engine.snapshot.problem.sizes
        return keep, totals, cells.T.reshape(len(totals), *[sizes[v] for v in keep])

    def _wrap(self, keep: Scope, values: Array) -> Factor:
        return wrap(tuple([self._engine.snapshot.variables[v] for v in keep]), values)


class Posterior(_Beliefs):
    """A model given one case. Engines return it from `infer`.

    Under evidence of probability zero, `log_evidence` is -inf and every method raises
    `ImpossibleEvidence`.
    """

    @property
    def log_evidence(self) -> float:
        """The log of the total weight that agrees with the evidence."""
        return float(self._totals()[0])

    def marginal(self, *names: Names) -> Factor:
        """Return the joint posterior of the named variables, with axes in that order.

        An observed variable has a point mass of full size.
        """
        keep, totals, values = self._joint(names)
        self._require(totals[0] > -math.inf)
        return self._wrap(keep, values[0])

    def marginals(self) -> dict[str, Factor]:
        """Return the posterior of each unobserved variable."""
        cells, parts = self._all(), self._engine.parts
        self._require(self.log_evidence > -math.inf)
        if observed := self._cases.observed:
            parts = [part for v, part in enumerate(parts) if v not in observed]
        return cut(cells[:, 0], parts)

    def sample(self, n: int, seed: Seed = None) -> "pd.DataFrame":
        """Draw `n` independent cases from the posterior.

        Returns
        -------
        DataFrame, shape (n, variables)
            Labels, of the observed variables too.
        """
        check_count(n, "the number of samples", 0)
        engine = self._engine
        variables = engine.snapshot.variables
        Limits().require(32 * n * len(variables), f"{n:,} samples", "Draw them in parts.")
        states = engine.solve_draws(self._cases, max(n, 1), np.random.default_rng(seed))
        if states is None:
            raise impossible(engine.snapshot, self._cases)
        return decode(variables, states[:, :n])

    def entropy(self, *names: Names) -> float:
        """Return the joint entropy, in nats, of the named variables, or of all if none are."""
        if as_names(names):
            return entropy(self.marginal(*names).values)
        self._require(self.log_evidence > -math.inf)
        return self._engine.solve_entropy(self._cases)

    def mutual_information(self, first: Names, second: Names, given: Names = ()) -> float:
        """Return the information, in nats, that two sets of variables share, given a third."""
        a, b, c = (as_names([names]) for names in (first, second, given))
        if not a or not b:
            raise EvidenceError("mutual information needs a variable on each side")
        joint = self.marginal(*dict.fromkeys(a + b + c))

        def h(names: list[str]) -> float:
            return entropy(joint.marginalize(set(joint.names) - set(names)).values)

        return max(0.0, h(a + c) + h(b + c) - h(a + b + c) - h(c))

    def _require(self, possible: bool) -> None:
        if not possible:
            raise impossible(self._engine.snapshot, self._cases)

    def __repr__(self) -> str:
        observed, variables = len(self._cases.observed), len(self._cases.states)
        return f"<Posterior: {observed:,} of {variables:,} variables observed>"


class BatchPosterior(_Beliefs):
    """A model given each row of some data. Engines return it from `infer_batch`.

    A row of probability zero has a `log_evidence` of -inf and marginals of NaN.
    """

    def __init__(self, engine: "Engine", cases: Cases, index: "pd.Index[Any]") -> None:
        super().__init__(engine, cases)
        self._index = index
        self._totals().flags.writeable = False
        if len(rows := index[self._totals() == -np.inf]):
            warnings.warn(
                f"{len(rows):,} of {len(index):,} rows have probability zero, so their marginals "
                f"are NaN: {listing(rows.tolist())}",
                RuntimeWarning,
                stacklevel=3,
            )

    @property
    def log_evidence(self) -> Array:
        """The log of the total weight that agrees with each row, of shape (rows,)."""
        return self._totals()

    def marginal(self, *names: Names) -> Factor:
        """Return the joint posterior of the named variables, of shape (rows, sizes...)."""
        keep, _, values = self._joint(names)
        return self._wrap(keep, values)

    def marginals(self) -> dict[str, Factor]:
        """Return the posterior (rows, states) of each variable that some row misses."""
        cells, observed = self._all(), self._cases.observed
        parts = [part for v, part in enumerate(self._engine.parts) if v not in observed]
        return {name: wrap(variables, cells[where].T) for name, variables, where in parts}

    def to_pandas(self) -> "pd.DataFrame":
        """Return `marginals` with the data's index, and a column for each (variable, state)."""
        import pandas as pd

        marginals = self.marginals()
        pairs = [(name, state) for name, f in marginals.items() for state in f.variables[0].states]
        values = np.hstack([np.empty((len(self), 0)), *(f.values for f in marginals.values())])
        columns = pd.MultiIndex.from_tuples(pairs, names=["variable", "state"])
        return pd.DataFrame(values, self._index, columns)

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return f"<BatchPosterior: {len(self):,} rows>"


def entropy(probabilities: Array) -> float:
    """Return the entropy of a table that sums to one, in nats."""
    positive = probabilities[probabilities > 0]
    return max(0.0, float(-positive @ np.log(positive)))


def impossible(model: Snapshot, cases: Cases) -> ImpossibleEvidence:
    """Make the error for one case of probability zero."""
    observed = [(model.variables[v], cases.states[v, 0]) for v in sorted(cases.observed)]
    parts = [f"{variable.name}={variable.states[state]}" for variable, state in observed]
    parts += [f"soft evidence on {model.variables[v].name}" for v in cases.weighted]
    if not parts:
        return ImpossibleEvidence("the model gives every assignment a weight of zero")
    return ImpossibleEvidence(f"the evidence has probability zero: {listing(parts)}")
