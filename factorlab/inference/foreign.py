"""Exact inference where tables or soft evidence are JAX or PyTorch arrays."""

import functools
import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, as_names
from factorlab.algebra.foreign.cells import Wide
from factorlab.algebra.foreign.executor import Term, Variables, solve
from factorlab.algebra.foreign.factor import hold
from factorlab.algebra.foreign.libraries import library_of
from factorlab.algebra.tables import LOG2
from factorlab.algebra.variable import look_up
from factorlab.aliases import Array
from factorlab.inference.beliefs import Beliefs
from factorlab.inference.engine import Engine, for_numpy
from factorlab.inference.exact import JunctionTree
from factorlab.inference.results import BatchPosterior, Posterior
from factorlab.models.data import encode_data
from factorlab.models.evidence import Evidence, Soft, add_soft, encode_evidence
from factorlab.models.observations import Observations, untraced
from factorlab.planning.program import Goal
from factorlab.planning.search import elimination_order


class ForeignBeliefs(Beliefs):
    """`Beliefs` in the library of the tables. Draws are made with NumPy."""

    def __init__(self, engine: JunctionTree, seen: Observations, batched: bool) -> None:
        super().__init__(engine, seen.cases, batched)
        self.seen, self._optimize = seen, engine.queries.optimize

    def _solve(self, keep: Variables, goal: Goal) -> tuple[list[Term], list[Term], Any]:
        """Return the inputs and outputs of a pass, and the exponent that they leave out."""
        model, seen, cases = self.engine.snapshot, self.seen, self.cases
        factors = model.given
        if goal is Goal.TOTAL and not self.engine.all_at_once:
            asked = [*(model.number[v.name] for v in keep), *seen.weighted]
            factors = [factors[i] for i in model.unbarren(cases.observed.union(asked))]
        terms, shift = seen.terms(factors, seen.states)
        likelihoods, more = seen.likelihoods()
        terms += [Term((), seen.one), *likelihoods, *seen.point_masses(keep, seen.states)]
        optimize = self._optimize
        if order := elimination_order(optimize):
            present = {v.name for term in terms for v in term.variables}
            optimize = [name for name in order if name in present] or "auto"
        elif isinstance(optimize, list | tuple):
            optimize = "auto"  # a path counts the model's own factors
        return terms, solve(terms, keep, goal, self.engine.limits, optimize), shift + more

    def _log(self, total: Term, shift: Any) -> Any:
        return log_total(total.cells.broadcast(self.seen.rows, *total.cells.shape[1:]), shift)

    def totals(self) -> Any:
        """Return the log evidence, of shape (rows,)."""
        if self._totals is None:
            _, (total,), shift = self._solve((), Goal.TOTAL)
            self._totals = self._log(total, shift)
        return self._totals

    @cached_property
    def _each(self) -> dict[str, Factor]:
        _, (total, *each), shift = self._solve((), Goal.MARGINALS)
        if self._totals is None:
            self._totals = self._log(total, shift)
        return {term.variables[0].name: self._factor(term) for term in each}

    def _factor(self, term: Term) -> Factor:
        cells = normalized(term.cells).broadcast(self.seen.rows, *term.cells.shape[1:])
        return hold(term.variables, cells if self.batched else cells[0])

    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each variable that some row misses."""
        each = self._each
        return {name: each[name] for name in self.engine.snapshot.number if name in each}

    def joint(self, names: Any) -> tuple[Any, Factor]:
        """Return a log total (rows,), and the posterior over the named variables."""
        model = self.engine.snapshot
        keep = tuple(model.variables[v] for v in look_up(as_names(names), model.number))
        if len(keep) == 1 and self.engine.all_at_once and keep[0].name in self._each:
            return self.totals(), self._each[keep[0].name]
        _, (joint,), shift = self._solve(keep, Goal.TOTAL)
        return self._log(joint, shift), self._factor(joint)

    def draw(self, n: int, rng: "np.random.Generator") -> tuple[Array, Array] | None:
        """Draw states for one case."""
        return Beliefs(self.engine, self.seen.detached(), self.batched).draw(n, rng)

    def entropy(self) -> Any:
        """Subtract each table's expected log from the log evidence."""
        model = self.engine.snapshot
        if len(model.shown) < len(model.variables):  # auxiliary variables must not count
            return entropy(self.joint([n for n in model.number if n not in self.seen.states])[1])
        terms, (total, *families), _ = self._solve((), Goal.FAMILIES)
        pairs = zip(families, terms, strict=True)
        expected = sum(_expected_log(normalized(p.cells), term.cells) for p, term in pairs)
        return log_total(total.cells, 0.0)[0] - expected


class ConvertedBeliefs(ForeignBeliefs):
    """NumPy's `Beliefs`, returned in the library of the tables."""

    @cached_property
    def _numpy(self) -> Beliefs:
        return Beliefs(self.engine, self.seen.detached(), self.batched)

    def totals(self) -> Any:
        """Return the log evidence, of shape (rows,)."""
        return self.seen.convert(self._numpy.totals())

    def marginals(self) -> dict[str, Factor]:
        """Return the marginal of each variable that some row misses."""
        return {name: self.seen.convert(x) for name, x in self._numpy.marginals().items()}

    def joint(self, names: Any) -> tuple[Any, Factor]:
        """Return a log total (rows,), and the posterior over the named variables."""
        totals, factor = map(self.seen.convert, self._numpy.joint(names))
        return totals, factor

    def entropy(self) -> Any:
        """Return the entropy of all hidden variables, for one possible case."""
        return self.seen.convert(self._numpy.entropy())


def _believe(engine: JunctionTree, seen: Observations, batched: bool) -> ForeignBeliefs:
    return (ConvertedBeliefs if seen.for_numpy else ForeignBeliefs)(engine, seen, batched)


def infer(engine: Engine, evidence: Evidence | None, soft: Soft | None) -> Posterior:
    """Condition on one case."""
    model = engine.snapshot
    if not isinstance(engine, JunctionTree):  # it runs no programs, so it reads NumPy copies
        return Posterior(
            engine.believe(encode_evidence(model, evidence, for_numpy(model, soft)), False)
        )
    evidence, traced = untraced(model, evidence)
    seen = Observations(model, model.given, encode_evidence(model, evidence, None), traced, soft)
    return ForeignPosterior(_believe(engine, seen, False))


def believe_rows(engine: Engine, data: Any, soft: Soft | None) -> tuple[Beliefs, Any]:
    """Condition on each row of `data`; also return its index."""
    model = engine.snapshot
    data, traced = untraced(model, data) if isinstance(engine, JunctionTree) else (data, {})
    cases, index = encode_data(model, data)
    if not isinstance(engine, JunctionTree):
        return engine.believe(add_soft(model, cases, for_numpy(model, soft)), True), index
    return _believe(engine, Observations(model, model.given, cases, traced, soft), True), index


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def run(cells: Wide, *rest: Any) -> Any:
        return cells.library.compiled(function)(cells, *rest)

    return run


@_compiled
def log_total(cells: Wide, shift: Any) -> Any:
    """Return the log of each row's sum, times ``2 ** shift``."""
    return cells.flat().sum(1).logs()[:, 0] + LOG2 * shift


@_compiled
def normalized(cells: Wide) -> Wide:
    """Divide each row by its sum. A row of zeros becomes NaN."""
    total = cells.flat().sum(1)
    mantissas, *rest = (cells.flat() / total).parts
    mantissas = cells.xp.where(total.parts[0] != 0, mantissas, math.nan)
    return Wide(cells.semiring, mantissas, *rest).reshape(cells.shape)


@_compiled
def _expected_log(probabilities: Wide, weights: Wide) -> Any:
    logs = weights.xp.where(probabilities.parts[0] != 0, weights.logs(), 0.0)
    return (probabilities.weights() * logs).sum()


def entropy(factor: Any) -> Any:
    """Return the entropy of a posterior."""
    return -_expected_log(factor._values, factor._values)


def is_possible(seen: Observations, flags: Any) -> bool:
    """Say whether some evidence may be possible. Traced evidence always may."""
    return seen.library.holds(flags) is not False


class ForeignPosterior(Posterior):
    """A `Posterior` whose numbers are arrays. Traced, impossible evidence gives NaN marginals."""

    _beliefs: ForeignBeliefs

    @property
    def log_evidence(self) -> Any:
        """The log of the total weight that agrees with the evidence, with no axes."""
        return self._beliefs.totals()[0]

    def _entropy_of(self, factor: Factor) -> Any:
        return entropy(factor)

    def _information(self, first: Any, second: Any, given: Any, both: Any) -> Any:
        return (first + second - given - both).clip(0.0, None)

    def _require(self, possible: Any) -> None:
        super()._require(is_possible(self._beliefs.seen, possible))


class ForeignBatchPosterior(BatchPosterior):
    """A `BatchPosterior` whose numbers are arrays."""

    def _checked_totals(self) -> Array | None:
        return library_of(self._beliefs.totals()).read(self._beliefs.totals())
