"""Posteriors and explanations."""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.forms import decorrelate
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.semirings import log
from factorlab.aliases import Array, Label, Seed
from factorlab.errors import EvidenceError, ImpossibleEvidence, ModelError, listing
from factorlab.inference.beliefs import Beliefs
from factorlab.models.data import by_variable, decode
from factorlab.models.evidence import Cases, check_count
from factorlab.models.model import Names
from factorlab.models.snapshot import Snapshot
from factorlab.planning.limits import Limits
from factorlab.shown import Shown

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Explanation(Shown):
    """An assignment of variables, and its probability.

    Attributes
    ----------
    assignment : dict of name to label, or to a (dim,) array for a continuous variable
    log_prob : float
        ``log p(assignment, evidence)``, soft evidence included. For a Markov network it is the
        log weight, which is not divided by Z.
    """

    assignment: dict[str, Any]
    log_prob: float


class Posterior(Shown):
    """A model given one case. Engines return it from `infer`.

    Under evidence of probability zero, `log_evidence` is -inf and every method raises
    `ImpossibleEvidence`.
    """

    def __init__(self, beliefs: Beliefs) -> None:
        self._beliefs = beliefs

    @property
    def exact(self) -> bool:
        """Whether the answers are exact, up to rounding."""
        return self._beliefs.engine.exact

    @property
    def log_evidence(self) -> float:
        """The log of the total weight, or density, that agrees with the evidence.

        An observation that earlier ones determine exactly counts as certain, and adds nothing.
        """
        return float(self._beliefs.totals()[0])

    def marginal(self, *names: Names) -> Factor:
        """Return the joint posterior of the named variables, with axes in that order.

        An observed variable has a point mass of full size. If any variable is continuous, the
        result is a `Mixture`, with a `mean` and a `cov`.
        """
        totals, factor = self._beliefs.joint(names)
        self._require(totals[0] != -math.inf)
        return factor

    def marginals(self) -> dict[str, Factor]:
        """Return the posterior of each unobserved variable.

        A continuous leaf that is not Gaussian has no exact one, and is left out.
        """
        marginals = self._beliefs.marginals()
        self._require(self.log_evidence != -math.inf)
        return marginals

    def sample(self, n: int, seed: Seed = None) -> "pd.DataFrame":
        """Draw `n` independent cases from the posterior.

        Returns
        -------
        DataFrame of `n` rows
            As from `BayesNet.sample`, with the observed variables too.
        """
        check_count(n, "the number of samples", 0)
        model = self._beliefs.engine.snapshot
        width = len(model.variables) + model.components
        Limits().require(32 * n * width, f"{n:,} samples", "Draw them in parts.")
        drawn = self._beliefs.draw(max(n, 1), np.random.default_rng(seed))
        if drawn is None:
            raise impossible(model, self._beliefs.cases)
        return decode(model.shown, [values[:n] for values in by_variable(model, *drawn)])

    def entropy(self, *names: Names) -> float:
        """Return the joint entropy, in nats, of the named variables, or of all if none are.

        For continuous variables it is the differential entropy, and they must not be a mixture.
        """
        if as_names(names):
            return self._entropy_of(self.marginal(*names))
        self._require(self.log_evidence != -math.inf)
        return self._beliefs.entropy()

    def mutual_information(self, first: Names, second: Names, given: Names = ()) -> float:
        """Return the information, in nats, that two sets of variables share, given a third."""
        a, b, c = (as_names([names]) for names in (first, second, given))
        if not a or not b:
            raise EvidenceError("mutual information needs a variable on each side")
        joint = self.marginal(*dict.fromkeys(a + b + c))

        def h(names: list[str]) -> float:
            return self._entropy_of(joint.marginalize(set(joint.names) - set(names)))

        return self._information(h(a + c), h(b + c), h(c), h(a + b + c))

    def _entropy_of(self, factor: Factor) -> float:
        if all(variable.discrete for variable in factor.variables):
            return entropy(factor.values)
        gaussian = GaussianFactor.lift(factor)
        weights, (_, variances) = gaussian.values, decorrelate(gaussian.cov, "a covariance")
        spreads = 0.5 * log(2 * math.pi * math.e * variances).sum(-1)
        return entropy(weights) + float(weights[weights > 0] @ spreads[weights > 0])

    def _information(self, first: float, second: float, given: float, both: float) -> float:
        if -math.inf in (first, second, given):
            raise ModelError("mutual information needs variables that are not exactly determined")
        return max(0.0, first + second - given - both)

    def _require(self, possible: bool) -> None:
        if not possible:
            raise impossible(self._beliefs.engine.snapshot, self._beliefs.cases)

    def __repr__(self) -> str:
        observed, shown = self._beliefs.cases.observed, self._beliefs.engine.snapshot.shown
        return f"<Posterior: {len(observed):,} of {len(shown):,} variables observed>"


class BatchPosterior(Shown):
    """A model given each row of some data. Engines return it from `infer_batch`.

    A row of probability zero has a `log_evidence` of -inf and marginals of NaN.
    """

    def __init__(self, beliefs: Beliefs, index: "pd.Index[Any]") -> None:
        self._beliefs, self._index = beliefs, index
        totals = self._checked_totals()
        if totals is not None and len(rows := index[totals == -np.inf]):
            warnings.warn(
                f"{len(rows):,} of {len(index):,} rows have probability zero, so their marginals "
                f"are NaN: {listing(rows.tolist())}",
                RuntimeWarning,
                stacklevel=3,
            )

    def _checked_totals(self) -> Array | None:
        """Return the log evidence to look for impossible rows in, if it can be read."""
        self._beliefs.totals().flags.writeable = False
        return self._beliefs.totals()

    @property
    def exact(self) -> bool:
        """Whether the answers are exact, up to rounding."""
        return self._beliefs.engine.exact

    @property
    def log_evidence(self) -> Array:
        """The log of the total weight that agrees with each row, of shape (rows,)."""
        return self._beliefs.totals()

    def marginal(self, *names: Names) -> Factor:
        """Return the joint posterior of the named variables, with a first axis of rows."""
        return self._beliefs.joint(names)[1]

    def marginals(self) -> dict[str, Factor]:
        """Return the posterior of each variable that some row misses, with a first axis of rows."""
        return self._beliefs.marginals()

    def to_pandas(self) -> "pd.DataFrame":
        """Return `marginals` with the data's index.

        There is a column for each (variable, state), and for each component of a continuous
        variable one for (component, "mean") and one for (component, "sd").
        """
        return to_frame(self.marginals(), self._index)

    def __len__(self) -> int:
        return len(self._index)

    def __repr__(self) -> str:
        return f"<BatchPosterior: {len(self):,} rows>"


def to_frame(marginals: dict[str, Factor], index: Any) -> "pd.DataFrame":
    """Put marginals with a first axis of rows side by side."""
    import pandas as pd

    pairs: list[tuple[str, Label]] = []
    blocks = [np.empty((len(index), 0))]
    for name, factor in marginals.items():
        if isinstance(factor, Mixture):
            frame = factor.to_pandas()
            pairs.extend(frame.columns)
            blocks.append(frame.to_numpy())
        else:
            pairs += [(name, state) for state in factor.variables[0].states]
            blocks.append(factor.detach().values)
    columns = pd.MultiIndex.from_tuples(pairs, names=["variable", "state"])
    return pd.DataFrame(np.hstack(blocks), index, columns)


def entropy(probabilities: Array) -> float:
    """Return the entropy of a table that sums to one, in nats."""
    positive = probabilities[probabilities > 0]
    return max(0.0, float(-positive @ np.log(positive)))


def impossible(model: Snapshot, cases: Cases) -> ImpossibleEvidence:
    """Make the error for one case of probability zero."""
    parts, values = [], by_variable(model, cases.states, cases.values)
    for v in sorted(cases.observed | cases.partly):
        variable, value = model.variables[v], values[v][0]
        parts.append(f"{variable.name}={variable.states[value] if variable.discrete else value}")
    parts += [f"soft evidence on {model.variables[v].name}" for v in cases.weighted]
    if not parts:
        return ImpossibleEvidence("the model gives every assignment a weight of zero")
    return ImpossibleEvidence(f"the evidence has probability zero: {listing(parts)}")
