"""Tests of conditional independence, each of which takes many jobs at once.

A job is a row ``[x, y, given...]`` of variable numbers, and a test returns each one's p-value.
"""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Unpack

import networkx as nx
import numpy as np
import pandas as pd
from scipy import special

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.learning.structure import counting, moments
from factorlab.learning.structure.dataset import Dataset, Reading, read
from factorlab.learning.structure.graphs import as_dag
from factorlab.models.data import variables_of
from factorlab.models.evidence import check_count

Function = Callable[[str, str, tuple[str, ...]], float]
TESTS = ("chi2", "g", "fisher_z")


class Tester(NamedTuple):
    """Variables, sorted by name, and a test of independence among them."""

    names: list[str]
    p_values: Callable[[Array], Array]


def oracle(dag: Any, hidden: Any = ()) -> Tester:
    """Answer by d-separation in a DAG or `BayesNet`. Give this to `pc` or `fci` in place of data.

    The variables `hidden` are in the graph, and are never asked about.
    """
    graph = as_dag(dag)
    unseen = set(as_names([hidden]))
    if unknown := unseen - set(graph):
        raise ModelError(f"the graph has no {listing(sorted(unknown))} to hide")
    names = sorted(set(graph) - unseen)
    return _asking(names, lambda x, y, given: nx.is_d_separator(graph, {x}, {y}, set(given)))


def correlations(matrix: pd.DataFrame, rows: int) -> Tester:
    """Do Fisher's z test from the correlations or covariances of `rows` cases.

    Give this to `pc` or `fci` in place of data. `matrix` has the names on both axes.
    """
    check_count(rows, "rows", 1)
    if not isinstance(matrix, pd.DataFrame) or sorted(matrix.index) != sorted(set(matrix.columns)):
        raise EvidenceError("give a square DataFrame whose index and columns are the same names")
    names = sorted(matrix.columns)
    values = matrix.loc[names, names].to_numpy(float)
    if flat := [name for name, x in zip(names, values.diagonal(), strict=True) if not x > 0]:
        raise EvidenceError(f"{listing(flat)} is constant, or has no variance given; drop it")
    scales = np.sqrt(values.diagonal())
    values = values / scales / scales[:, None]
    if not np.allclose(values, values.T, rtol=0, atol=1e-9):
        raise EvidenceError("the matrix must be symmetric, and have no missing cell")
    spreads, axes = np.linalg.eigh(values)
    if spreads[0] < -moments.ROUNDING:
        raise EvidenceError("no data has these correlations: they are not positive semidefinite")
    root = moments.square_root(axes * np.sqrt(spreads.clip(0)))
    return _fisher_z(names, root, np.full(len(names), moments.ROUNDING), rows)


def tester_for(
    data: Any,
    test: str | Function | None,
    names: list[str] | None = None,
    **reading: Unpack[Reading],
) -> Tester:
    """Prepare the test that a user asks for; by default chi-squared or Fisher's z, as fits."""
    if isinstance(data, Tester):
        if test is not None:
            raise ModelError("an oracle or a matrix of correlations is a test, so give no other")
        return data
    if callable(test):
        return _asking(sorted(set(data) if isinstance(data, list) else variables_of(data)), test)
    if test is not None and test not in TESTS:
        raise ModelError(f"test must be a function or one of {listing(TESTS)}, not {test!r}")
    if test == "fisher_z":
        reading["continuous"] = True
    dataset = Dataset(read(data, names, **reading), {})
    continuous = [variable.name for variable in dataset.variables if not variable.discrete]
    if not continuous:
        return _on_counts(dataset, counting.G if test == "g" else counting.CHI_SQUARED)
    if test in ("chi2", "g") or len(continuous) < len(dataset.names):
        raise EvidenceError(
            f"{listing(continuous)} is continuous, so this cannot be tested on counts. Use "
            "discretize, test='fisher_z' if all columns are numbers, or a function of your own."
        )
    if vectors := [variable.name for variable in dataset.variables if variable.dim != 1]:
        raise EvidenceError(f"{listing(vectors)} is a vector; rename its columns to test each")
    values, _, floors = moments.standardize(np.hstack(dataset.columns).T, dataset.names)
    root = moments.square_root(values)
    return _fisher_z(dataset.names, root, floors * dataset.rows, dataset.rows)


def independence_test(
    data: Any,
    x: str,
    y: str,
    given: Any = (),
    test: str | None = None,
    **reading: Unpack[Reading],
) -> float:
    """Return the p-value of "`x` is independent of `y`, given `given`".

    `data`, `test` and the options are as for `pc`.
    """
    if len(names := as_names([x, y])) != 2:
        raise ModelError(f"x and y must each be one name, not {x!r} and {y!r}")
    names += as_names([() if given is None else given])
    tester = tester_for(data, test, names, **reading)
    number = {name: v for v, name in enumerate(tester.names)}
    return float(tester.p_values(np.array([look_up(names, number)]))[0])


def _asking(names: list[str], function: Function) -> Tester:
    answers: dict[tuple[int, ...], float] = {}

    def ask(job: list[int]) -> float:
        key = (*sorted(job[:2]), *sorted(job[2:]))
        if key not in answers:
            x, y, *given = (names[v] for v in key)
            p = function(x, y, tuple(given))
            if not isinstance(p, int | float | np.number | np.bool_) or not 0 <= p <= 1:
                raise ModelError(f"the test of {x!r} and {y!r} returned {p!r}, and no p-value")
            answers[key] = float(p)
        return answers[key]

    return Tester(names, lambda jobs: np.array(list(map(ask, jobs.tolist()))))


def _on_counts(data: Dataset, statistic: int) -> Tester:
    counter = counting.Counter(data)
    _warn_of_determinism(data.names, counter)

    def p_values(jobs: Array) -> Array:
        values, freedom = counter.measure(jobs, statistic)
        return np.where(freedom > 0, special.chdtrc(freedom.clip(1), values.clip(0)), 1.0)

    return Tester(data.names, p_values)


def _warn_of_determinism(names: list[str], counter: counting.Counter) -> None:
    n = len(names)
    alone = counter.measure(np.array([[v, n] for v in range(n)]), counting.LIKELIHOOD)[0]
    if constant := [names[v] for v in np.flatnonzero(alone == 0)]:
        warnings.warn(f"{listing(constant)} is constant, so it gets no edge", stacklevel=5)
    alike = np.argwhere(np.triu(np.isclose(alone, alone[:, None], 1e-12, 0) & (alone < 0), 1))
    for x, y in alike[counter.measure(alike.copy(), counting.LIKELIHOOD)[0] == 0][:1]:
        warnings.warn(
            f"{names[x]!r} and {names[y]!r} are copies of each other, so each hides the other's "
            "edges; drop one",
            stacklevel=5,
        )


def _fisher_z(names: list[str], root: Array, floors: Array, rows: int) -> Tester:
    if rows > len(names):
        moments.require_independent(root, floors, names)

    def p_values(jobs: Array) -> Array:
        freedom = rows - jobs.shape[1] - 1
        if freedom < 1:
            raise EvidenceError(
                f"{rows} rows are too few for Fisher's z test given {jobs.shape[1] - 2} variables"
            )
        fits = moments.regress(root, floors, jobs)
        if (perfect := (fits.squares <= fits.floor) | np.isnan(fits.explained)).any():
            raise moments.collinear([names[v] for v in jobs[perfect.argmax()]])
        z = np.arcsinh(np.abs(fits.explained) / np.sqrt(fits.squares))  # which is artanh(r)
        return np.asarray(special.erfc(z * np.sqrt(freedom / 2)))

    return Tester(names, p_values)
