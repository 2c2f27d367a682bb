"""Scores of a child with any CPD that `fit` can fit."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD
from factorlab.cpds.input import Input
from factorlab.errors import ModelError
from factorlab.learning.fitting import fit
from factorlab.learning.structure.dataset import Dataset, to_frame
from factorlab.learning.structure.table_scores import Criterion
from factorlab.models.bayes_net import BayesNet

Maker = Callable[[Variable, list[Variable]], CPD]


class FittedScores:
    """A `Criterion` for jobs as in `counting`, with one fit for each.

    Parameters
    ----------
    makers : mapping of name to function
        Each takes a child and its parents, and returns the CPD from which to start.
    """

    def __init__(self, data: Dataset, kind: str | Criterion, makers: Mapping[str, Maker]) -> None:
        if not isinstance(kind, Criterion):
            raise ModelError(f"{kind!r} has no closed form for cpds=; use 'bic' or 'aic'")
        for name, make in makers.items():
            if isinstance(make, type) or not callable(make):
                raise ModelError(
                    f"cpds needs a function of {name!r} and its parents that returns a CPD, not "
                    f"{make!r}. For a softmax, just list the name: cpds=[{name!r}]"
                )
        self._data, self._criterion, self._makers = data, kind, makers
        self._known: dict[tuple[int, ...], float] = {}

    def __call__(self, jobs: Array) -> Array:
        """Return each family's score."""
        none = len(self._data.names)
        families = [(*sorted(set(rest) - {none}), child) for child, *rest in jobs.tolist()]
        for family in families:
            if family not in self._known:
                self._known[family] = self._score(family)
        return np.array([self._known[family] for family in families])

    def most_parents(self, child: int) -> float:
        """Bound the parents worth adding. Nothing is known of the CPD."""
        return math.inf

    def _score(self, family: tuple[int, ...]) -> float:
        data, net = self._data, BayesNet()
        if not data.cases(family[-1]):
            return 0.0
        *parents, child = (data.variables[v] for v in family)
        for parent in parents:
            net.add(parent.name, Input(dim=parent.dim), states=parent.states or None)
        cpd = self._makers[child.name](child, parents)
        net.add(child.name, cpd, [parent.name for parent in parents], child.states or None)
        kept = data.kept(family[-1])
        result = fit(
            net, to_frame({data.variables[v]: data.columns[v][kept] for v in family}), seed=0
        )
        return float(self._criterion(family[-1], result.log_likelihood, result.n_parameters))
