"""A posterior over some variables in each of many cases, and its sums over the cases."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from factorlab.algebra.gaussian.scatter import Moments
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array
from factorlab.cpds.learner import Block
from factorlab.cpds.regression import by_states


class Cloud(NamedTuple):
    """The joint Gaussian of hidden `variables`, of length h, for each configuration and case."""

    variables: Sequence[Variable]
    means: Array  # (configurations, h, cases)
    covs: Array  # (classes, configurations, h, h)
    classes: Array  # (cases,)

    def places(self, variable: Variable) -> range:
        """Return where a variable's components are."""
        start = sum(v.dim or 0 for v in self.variables[: self.variables.index(variable)])
        return range(start, start + (variable.dim or 0))

    def rows(self, index: Array | slice) -> "Cloud":
        """Select cases."""
        return self._replace(means=self.means[..., index], classes=self.classes[index])


class Seen(NamedTuple):
    """What is known of some variables in each case.

    Attributes
    ----------
    columns : mapping of name to array
        States (cases,) or values (cases, dim), for the variables that are not hidden.
    weights : (cases,) array
    hidden : sequence of Variable
        Discrete ones, whose joint states are the configurations.
    shares : (configurations, cases) array, optional
        Their posterior.
    cloud : Cloud, optional
    """

    columns: Mapping[str, Array]
    weights: Array
    hidden: Sequence[Variable] = ()
    shares: Array | None = None
    cloud: Cloud | None = None

    def counts(self, scope: Sequence[Variable]) -> Array:
        """Return the expected counts over discrete `scope`, which has all hidden variables."""
        given = [v for v in scope if v not in self.hidden]
        if not given:
            sums = self.weights.sum() if self.shares is None else self.shares @ self.weights
        else:
            cells, size = self._cells(given), math.prod(v.size for v in given)
            plain = self.shares is None and (self.weights == 1).all()  # which is quicker
            rows = [None] if plain else self._masses()
            sums = np.array([np.bincount(cells, row, size) for row in rows], float)
        return _arranged(sums, [*self.hidden, *given], scope)

    def moments(self, family: Sequence[Variable], diagonal: bool = False) -> Moments:
        """Return the moments of the continuous variables, for each state of the discrete ones."""
        scope, continuous = [v for v in family if v.discrete], [v for v in family if not v.discrete]
        given, masses = [v for v in scope if v not in self.hidden], self._masses()
        points, places = self._points(continuous, masses)
        m, shape = points.shape[1], (len(masses), math.prod(v.size for v in given))
        sums = np.zeros(shape), np.zeros((*shape, m)), np.zeros((*shape, m, m))
        for cell, rows in self._classes(given):
            spread = None
            if self.cloud is not None:
                spread = np.zeros((len(masses), m, m))
                covs = _summed(self.cloud.rows(rows), masses[:, rows])
                spread[:, places[0][:, None], places[0]] = covs[:, places[1][:, None], places[1]]
            part = Moments.of(masses[:, rows], points[..., rows], spread, diagonal)
            for whole, array in zip(sums, vars(part).values(), strict=True):
                whole[:, cell] = array
        others = [v for v in self.hidden if v not in scope]
        arrays = [
            _arranged(x, [*self.hidden, *given], [*others, *scope], x.shape[2:]) for x in sums
        ]
        moments = Moments(*arrays)
        return Moments.pooled(moments.reshape(-1, *(v.size for v in scope))) if others else moments

    def block(self, family: Sequence[Variable]) -> Block:
        """Return each case once for each configuration of some weight; the child comes last.

        Only the child may be in the cloud. Cases in which it is nowhere say nothing about it.
        """
        child, masses, cloud = family[-1], self._masses(), self.cloud
        if cloud is not None and child not in cloud.variables:
            cloud = None
        if cloud is None and not child.discrete:
            masses = masses * ~np.isnan(self.columns[child.name]).any(1)
        configurations, cases = np.nonzero(masses)
        states = np.unravel_index(configurations, [1, *(v.size for v in self.hidden)])[1:]
        filled, spread = dict(zip(self.hidden, states, strict=True)), None
        if cloud is not None:
            at = np.array(cloud.places(child))
            filled[child] = cloud.means[:, at][configurations, :, cases]
            spread = cloud.covs[..., at[:, None], at][cloud.classes[cases], configurations]
        columns = [filled[v] if v in filled else self.columns[v.name][cases] for v in family]
        return Block(columns[-1], columns[:-1], masses[configurations, cases], spread)

    def _masses(self) -> Array:
        if self.shares is None:
            return self.weights[None]
        return self.shares if (self.weights == 1).all() else self.shares * self.weights

    def _cells(self, given: Sequence[Variable]) -> Array:
        """Return the number of each case's joint state."""
        narrow = math.prod(v.size for v in given) < 2**31
        cells: Array = self.columns[given[0].name].astype(STATE if narrow else np.int64, copy=False)
        for variable in given[1:]:
            cells = cells * variable.size
            cells += self.columns[variable.name]
        return cells

    def _classes(self, given: Sequence[Variable]) -> list[tuple[int, Array | slice]]:
        """List the joint states of observed variables that occur, each with its cases."""
        if not given:
            return [(0, slice(None))]
        groups = by_states((self._cells(given),), [math.prod(v.size for v in given)])
        return [(cell, rows) for (cell,), rows in groups]

    def _points(self, continuous: Sequence[Variable], masses: Array) -> tuple[Array, Array]:
        """Return means (configurations or 1, m, cases); and which are hidden, and where."""
        cloud, ends = self.cloud, np.cumsum([v.dim for v in continuous]).tolist()
        points = np.empty((len(masses) if cloud else 1, ends[-1], len(self.weights)))
        places: list[tuple[int, int]] = []
        for variable, end in zip(continuous, ends, strict=True):
            start = end - (variable.dim or 0)
            if cloud and variable in cloud.variables:
                at = cloud.places(variable)
                points[:, start:end] = cloud.means[:, at.start : at.stop]
                places += zip(range(start, end), at, strict=True)
            else:
                points[:, start:end] = self.columns[variable.name].T
        if cloud and not masses.all():  # what has no weight need have no moments
            np.copyto(points, 0.0, where=masses[:, None] == 0)
        return points, np.array(places, np.int64).reshape(-1, 2).T


def _summed(cloud: Cloud, masses: Array) -> Array:
    """Return the weighted sum (configurations, h, h) of the cases' covariances."""
    weights = np.array([np.bincount(cloud.classes, row, len(cloud.covs)) for row in masses]).T
    covs = np.where(weights[..., None, None] > 0, cloud.covs, 0.0)
    return np.asarray(np.einsum("kc,kcij->cij", weights, covs))


def _arranged(
    array: Array, axes: Sequence[Variable], order: Sequence[Variable], tail: tuple[int, ...] = ()
) -> Array:
    """Give flat cells over `axes` one axis each, in another order."""
    array = np.reshape(array, (*(v.size for v in axes), *tail))
    return array.transpose(*map(axes.index, order), *range(len(axes), array.ndim))
