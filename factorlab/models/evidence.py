"""Turn one case's evidence, given by names and labels, into numbers."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.tables import Tables
from factorlab.algebra.variable import Variable, is_missing, unknown_variable
from factorlab.aliases import STATE, Array, Label, Scope
from factorlab.errors import EvidenceError, listing
from factorlab.models.snapshot import Snapshot

Evidence = Mapping[str, Label]
Soft = Mapping[str, Any]


class Cases(NamedTuple):
    """The evidence of one or more cases, with variables and states by number."""

    states: Array  # (variables, rows); -1 where hidden
    observed: frozenset[int]  # in every row
    partly: frozenset[int] = frozenset()  # in some rows
    weighted: Scope = ()  # those with soft evidence
    likelihoods: Tables | None = None  # one table for each of those

    @classmethod
    def of(cls, states: Array, weighted: Scope = (), likelihoods: Tables | None = None) -> "Cases":
        """Make cases from their states."""
        always, ever = states.min(1, initial=0) >= 0, states.max(1, initial=-1) >= 0
        groups = (frozenset(np.flatnonzero(mask).tolist()) for mask in (always, ever & ~always))
        return cls(states, next(groups), next(groups), weighted, likelihoods)

    def rows(self, index: Array | slice) -> "Cases":
        """Select some of the rows."""
        likelihoods = self.likelihoods and self.likelihoods.rows(index)
        return self.of(np.ascontiguousarray(self.states[:, index]), self.weighted, likelihoods)


def encode_evidence(model: Snapshot, evidence: Evidence | None, soft: Soft | None) -> Cases:
    """Encode one case. A value of None or NaN leaves its variable hidden."""
    number, variables = model.number, model.variables
    states, observed = np.full(len(variables), -1, STATE), []
    for name, label in _items(evidence, "evidence"):
        if (v := number.get(name)) is None:
            raise unknown_variable(name, number)
        try:
            states[v] = variables[v].index(label)
        except EvidenceError:
            if not is_missing(label):
                raise
        else:
            observed.append(v)
    cases = Cases(states[:, None], frozenset(observed))
    return cases if soft is None else add_soft(model, cases, soft)


def add_soft(model: Snapshot, cases: Cases, soft: Soft | None) -> Cases:
    """Add likelihoods to `cases`: for each variable one vector, or one for each row."""
    columns = {}
    for name, likelihood in _items(soft, "soft evidence"):
        if (v := model.number.get(name)) is None:
            raise unknown_variable(name, model.number)
        columns[v] = _likelihood(model.variables[v], likelihood, cases.states.shape[1])
    if not columns:
        return cases
    weighted = tuple(sorted(columns))
    rows = np.broadcast_shapes(*{column.shape[1:] for column in columns.values()})
    cells = np.concatenate(
        [np.broadcast_to(columns[v], (len(columns[v]), *rows)) for v in weighted]
    )
    starts = np.cumsum([0, *(len(columns[v]) for v in weighted)])
    likelihoods = Tables(np.ascontiguousarray(cells), starts, in_logs=False)
    return cases._replace(weighted=weighted, likelihoods=likelihoods)


def log_factors(model: Snapshot, cases: Cases, indexes: Iterable[int]) -> list[Factor]:
    """Return some of the model's factors and then all likelihoods of one case, in logs.

    The axes of observed variables are dropped.
    """
    factors = [model.factors[index] for index in indexes]
    if cases.likelihoods is not None:
        vectors = np.split(cases.likelihoods.cells[:, 0], cases.likelihoods.starts[1:-1])
        pairs = zip(cases.weighted, vectors, strict=True)
        factors += [Factor([model.variables[v]], vector) for v, vector in pairs]
    states, number = cases.states[:, 0].tolist(), model.number
    logs = []
    for factor in factors:
        seen = {
            v.name: v.states[states[number[v.name]]]
            for v in factor.variables
            if states[number[v.name]] >= 0
        }
        logs.append((factor.condition(seen) if seen else factor).to(LogSumExp))
    return logs


def check_count(count: object, what: str, least: int) -> None:
    """Refuse a count that is not an integer of `least` or more."""
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or int(count) < least:
        raise EvidenceError(f"{what} must be an integer of {least} or more, not {count!r}")


def _items(mapping: Any, what: str) -> Any:
    if mapping is None:
        return ()
    if not hasattr(mapping, "items"):
        raise EvidenceError(
            f"{what} must map variable names to values, not be {type(mapping).__name__}"
        )
    return mapping.items()


def _likelihood(variable: Variable, given: Any, rows: int) -> Array:
    """Check a likelihood, and return it with the shape (states, 1 or rows)."""
    what = f"the soft evidence on {variable.name!r}"
    if isinstance(given, Factor):
        if given.variables != (variable,):
            raise EvidenceError(f"{what} must be a factor over {variable!r} alone")
        given = given.to(SumProduct).values
    elif hasattr(given, "items"):  # a dict, Series or DataFrame goes by label, not by position
        places = [(variable.index(label), weights) for label, weights in given.items()]
        if sorted(place for place, _ in places) != list(range(variable.size)):
            raise EvidenceError(f"{what} needs one weight for each of {listing(variable.states)}")
        given = np.array([weights for _, weights in sorted(places, key=lambda pair: pair[0])]).T
    try:
        weights = np.array(given, float)
    except (TypeError, ValueError):
        raise EvidenceError(f"{what} must be numbers, one for each state, not {given!r}") from None
    if weights.shape not in ((variable.size,), (rows, variable.size)):
        raise EvidenceError(
            f"{what} needs one weight for each of {listing(variable.states)}, "
            f"and has the shape {weights.shape}"
        )
    if not ((weights >= 0) & (weights < np.inf)).all():
        raise EvidenceError(f"{what} must be finite and not negative")
    return weights.reshape(-1, variable.size).T
