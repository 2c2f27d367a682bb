"""Markov random fields. Weights that are not given are zero until they are fitted."""

from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.collector import collector_paused
from factorlab.cpds.base import parameter
from factorlab.errors import ModelError
from factorlab.models.log_linear import CRF, Features
from factorlab.zoo.parameters import Labels, Shape, count, fitted, require, size

SPINS = np.array([-1, 1])


def ising(
    rows: int,
    columns: int | None = None,
    *,
    coupling: Any = None,
    field: Any = None,
    periodic: bool = False,
    tied: bool = True,
) -> CRF:
    """Return spins of -1 and 1 on a grid, with the log weight ``sum(J s s') + sum(h s)``.

    Parameters
    ----------
    rows, columns : int
        The variables are ``X0_0``, ``X0_1``, ..., row by row. The grid is square by default.
    coupling : float or array_like of shape (edges,), optional
        J. The edges within rows come first, then those within columns, each row by row.
    field : float or array_like of shape (rows, columns), optional
        h.
    periodic : bool
        Whether each side of three or more closes into a ring.
    tied : bool
        Whether all sites share their field, and all edges their coupling, unless that is an array.
    """
    nodes, edges, grid = _grid(rows, columns, SPINS.tolist(), periodic)
    sites = _features(np.c_[: len(nodes)], field, "field", grid, (), SPINS[None], tied)
    return _field(nodes, sites, edges, coupling, np.outer(SPINS, SPINS), tied)


def potts(
    rows: int,
    columns: int | None = None,
    states: Labels = 3,
    *,
    coupling: Any = None,
    field: Any = None,
    periodic: bool = False,
    tied: bool = True,
) -> CRF:
    """Return a grid in which each pair of equal neighbours adds `coupling` to the log weight.

    `field` has each state's log weight, in the shape (states,) or (rows, columns, states). The
    rest is as for `ising`.
    """
    (nodes, edges, grid), k = _grid(rows, columns, states, periodic), size(states, "states")
    sites = _features(np.c_[: len(nodes)], field, "field", grid, (k,), None, tied)
    return _field(nodes, sites, edges, coupling, np.eye(k), tied)


def boltzmann_machine(
    visible: int,
    hidden: int = 0,
    *,
    restricted: bool = False,
    coupling: Any = None,
    field: Any = None,
) -> CRF:
    """Return units x of 0 and 1, with the log weight ``x' coupling x / 2 + field x``.

    Parameters
    ----------
    visible, hidden : int
        The units are ``V0``, ``V1``, ..., and then ``H0``, ``H1``, ...
    restricted : bool
        Whether edges only join a visible unit to a hidden one.
    coupling : array_like, optional
        Symmetric (units, units) with a zero diagonal, or (visible, hidden) if `restricted`.
    field : array_like, shape (units,), optional
    """
    n = count(visible, "visible") + count(hidden, "hidden", int(restricted))
    require((visible, hidden) if restricted else (n, n), "the edges")
    nodes = [Variable(f"V{i}" if i < visible else f"H{i - visible}", 2) for i in range(n)]
    joined = np.ones((visible, hidden)) if restricted else np.triu(np.ones((n, n)), 1)
    if coupling is not None:
        matrix = fitted(coupling, "coupling", joined.shape)
        if not restricted and not np.allclose(
            matrix, (matrix * joined) + (matrix * joined).T, atol=0
        ):
            raise ModelError("coupling must be symmetric, with zeros on its diagonal")
        coupling = matrix[joined > 0]
    edges = np.argwhere(joined) + np.array([0, visible * restricted])
    sites = _features(np.c_[:n], field, "field", (n,), (), np.array([[0, 1]]), False)
    return _field(nodes, sites, edges, coupling, np.diag([0, 1]), False)


@collector_paused
def _grid(
    rows: int, columns: int | None, states: Labels, periodic: bool
) -> tuple[list[Variable], Array, Shape]:
    shape = count(rows, "rows"), count(rows if columns is None else columns, "columns")
    require((*shape, 20), "the grid")
    places, edges = np.arange(shape[0] * shape[1]).reshape(shape), []
    for axis in (1, 0):
        pairs = np.stack([places, np.roll(places, -1, axis)], -1)
        closed = periodic and shape[axis] > 2
        edges.append((pairs if closed else np.delete(pairs, -1, axis)).reshape(-1, 2))
    return [Variable(f"X{r}_{c}", states) for r, c in np.ndindex(shape)], np.vstack(edges), shape


def _features(
    scopes: Array, value: Any, name: str, many: Shape, one: Shape, basis: Array | None, tied: bool
) -> Features:
    """Make features from a value of the shape `one`, or one for each of `many` scopes."""
    if value is not None:
        tied = tied and parameter(value, name).ndim <= len(one)
        value = fitted(value, name, (*many, *one), len(many)).reshape(len(scopes), -1)
        value = value[0] if tied else value
    return Features(scopes, value, basis=basis, tied=tied)


def _field(
    nodes: list[Variable], sites: Features, edges: Array, coupling: Any, table: Array, tied: bool
) -> CRF:
    features = {"field": sites}
    if len(edges):
        features["coupling"] = _features(
            edges, coupling, "coupling", (len(edges),), (), table[None], tied
        )
    return CRF(nodes, features)
