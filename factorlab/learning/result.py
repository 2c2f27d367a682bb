"""What a fit returns."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from factorlab.aliases import Array
from factorlab.cpds.priors import Prior
from factorlab.errors import ModelError
from factorlab.shown import Shown

Conjugate = tuple[Mapping[str, Prior], float]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown):
    """A fitted model, and how the fit went.

    In its mappings, a tied group goes by its first node, and the first slice's own CPD of a
    dynamic network's ``H`` by ``H@0``.

    Attributes
    ----------
    model : model
        A new one, of the same class as the start.
    converged : bool
    log_likelihoods : (iterations,) array
        Item i is the data's log-likelihood before update i + 1.
    log_likelihood : float
        Of the final model, without the prior.
    n_parameters : int
        The free ones.
    n_cases : float
        The total weight of the rows, or of the steps of all sequences.
    unseen : mapping of node to list of dict
        The parents' labels for which there was no data. There the parameters are those of the
        prior, or else of the start.
    floored : mapping of node to list of (dict, (d,) array)
        The parents' labels at which a covariance was held off collapse, and its least variances.
    notes : tuple of str
        All that is unusual about the fit, in words.
    """

    model: Any
    converged: bool
    log_likelihoods: Array
    log_likelihood: float
    n_parameters: int
    n_cases: float
    unseen: Mapping[str, list[dict[str, Any]]] = field(default_factory=dict)
    floored: Mapping[str, list[tuple[dict[str, Any], Array]]] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    _conjugate: Callable[[], Conjugate] | None = None

    @property
    def iterations(self) -> int:
        """The number of updates."""
        return len(self.log_likelihoods)

    @property
    def bic(self) -> float:
        """``log_likelihood - n_parameters log(n_cases) / 2``; higher is better."""
        return self.log_likelihood - self.n_parameters * math.log(self.n_cases or 1) / 2

    @property
    def aic(self) -> float:
        """``log_likelihood - n_parameters``; higher is better."""
        return self.log_likelihood - self.n_parameters

    @property
    def posterior(self) -> Mapping[str, Prior]:
        """The distribution of each node's parameters, which can be the `prior` of the next fit.

        Raises
        ------
        ModelError
            Unless the data are complete, and every free node has a conjugate prior.
        """
        return self._bayesian[0]

    @property
    def log_marginal_likelihood(self) -> float:
        """The log probability of the data with the parameters integrated out; see `posterior`."""
        return self._bayesian[1]

    @cached_property
    def _bayesian(self) -> Conjugate:
        if self._conjugate is None:
            raise ModelError("the parameters have an exact posterior only given complete data")
        return self._conjugate()

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        head = (
            f"<Fit: {state} after {self.iterations:,} updates, log-likelihood "
            f"{self.log_likelihood:.8g}, {self.n_parameters:,} parameters, BIC {self.bic:.8g}"
        )
        return "\n  ".join([head, *self.notes[:10]]) + ">"
