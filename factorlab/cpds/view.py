"""Learning a CPD that is a table or a Gaussian, when it is seen in the right way."""

import abc
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD
from factorlab.cpds.learner import C, Chart, Learner, Setting
from factorlab.cpds.priors import BDeu, Dirichlet, NormalInverseWishart


class ViewLearner(Learner[C]):
    """Hands the work to the learner of a `view`, with its priors."""

    priors = Dirichlet, BDeu, NormalInverseWishart

    def __init__(self, cpd: C, setting: Setting) -> None:
        super().__init__(cpd, setting)
        self._setting = setting
        self.begin(cpd)

    def begin(self, cpd: C) -> None:
        """Make the learner of the view."""
        self.inner = self.view(cpd).learner(Setting(*self.family(cpd), *self._setting[3:]))
        self.prior = self.inner.prior

    @abc.abstractmethod
    def view(self, cpd: C) -> CPD:
        """Return the parameters as a table or a Gaussian."""

    @abc.abstractmethod
    def family(self, cpd: C) -> tuple[Variable, tuple[Variable, ...], frozenset[str]]:
        """Return the view's child, its parents, and its free parameters."""

    @abc.abstractmethod
    def rebuild(self, cpd: C, view: Any) -> C:
        """Undo `view`."""

    @abc.abstractmethod
    def condense(self, cpd: C, statistics: Any) -> Any:
        """Return the view's statistics."""

    def size(self, cpd: C) -> int:
        """Count the free parameters."""
        return self.inner.size(self.view(cpd))

    def update(self, cpd: C, statistics: Any) -> C:
        """Update the view."""
        view = self.inner.update(self.view(cpd), self.condense(cpd, statistics))
        self.slack, self.note = self.inner.slack, ""
        if self.inner.floors:
            least = min(floor.min() for floor in self.inner.floors.values())
            self.note = f"a variance collapsed, and is held at {least:.3g}"
        return self.rebuild(cpd, view)

    def start(self, cpd: C, statistics: Any, rng: "np.random.Generator") -> C:
        """Draw the view."""
        return self.rebuild(
            cpd, self.inner.start(self.view(cpd), self.condense(cpd, statistics), rng)
        )

    def log_likelihood(self, cpd: C, statistics: Any) -> float:
        """Return the expected log-likelihood of the view."""
        return self.inner.log_likelihood(self.view(cpd), self.condense(cpd, statistics))

    def log_prior(self, cpd: C) -> float:
        """Return the prior's term of the view."""
        return self.inner.log_prior(self.view(cpd))

    def chart(self, cpd: C, statistics: Any) -> Chart:
        """Return the coordinates of the view."""
        size, at, slope = self.inner.chart(self.view(cpd), self.condense(cpd, statistics))

        def gradient(vector: Array, statistics: Any) -> Array:
            return slope(vector, self.condense(cpd, statistics))

        return Chart(size, lambda vector: self.rebuild(cpd, at(vector)), gradient)
