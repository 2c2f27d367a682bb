"""Turn one case's evidence, given by names and labels, into numbers."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.semirings import LogSumExp, log
from factorlab.algebra.tables import Tables
from factorlab.algebra.variable import Variable, is_missing, look_up, unknown_variable
from factorlab.aliases import STATE, Array, Scope
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.models.snapshot import Snapshot

_NO_VALUES = np.empty(0)

Evidence = Mapping[str, Any]
Soft = Mapping[str, Any]


class Cases(NamedTuple):
    """The evidence of one or more cases, with variables and states by number.

    A continuous variable is in state 0 where all its components are observed.
    """

    states: Array  # (variables, rows); -1 where hidden
    values: Array  # (components, rows), at `Snapshot.offsets`; NaN where hidden
    observed: frozenset[int]  # in every row
    partly: frozenset[int] = frozenset()  # in some rows, or some components
    weighted: Scope = ()  # those with soft evidence
    likelihoods: Tables | None = None  # the `Snapshot.varying` tables, and one for each of those

    @classmethod
    def of(
        cls, states: Array, values: Array | None = None, model: Snapshot | None = None
    ) -> "Cases":
        """Make cases from their states, and from the values of a model's continuous variables."""
        always, ever = states.min(1, initial=0) >= 0, states.max(1, initial=-1) >= 0
        groups = (frozenset(np.flatnonzero(mask).tolist()) for mask in (always, ever & ~always))
        values = np.empty((0, states.shape[1])) if values is None else values
        observed, partly = groups
        if model is not None:
            gappy = [(model.number[name], at) for name, at in model.offsets.items()]
            partly |= {v for v, at in gappy if v not in observed and not np.isnan(values[at]).all()}
        return cls(states, values, observed, partly)

    def rows(self, index: Array | slice) -> "Cases":
        """Select some of the rows, of a model of tables."""
        likelihoods = self.likelihoods and self.likelihoods.rows(index)
        cases = self.of(np.ascontiguousarray(self.states[:, index]))
        return cases._replace(weighted=self.weighted, likelihoods=likelihoods)


def encode_evidence(model: Snapshot, evidence: Evidence | None, soft: Soft | None) -> Cases:
    """Encode one case. A value of None or NaN leaves its variable hidden."""
    number, variables, offsets = model.number, model.variables, model.offsets
    states, observed, partly = np.full(len(variables), -1, STATE), [], []
    values = np.full(model.components, math.nan) if offsets else _NO_VALUES
    for name, given in _items(evidence, "evidence"):
        if (v := number.get(name)) is None:
            raise unknown_variable(name, number)
        if name in offsets:
            values[offsets[name]] = value = variables[v].value(given)
            gaps = sum(map(math.isnan, value))
            if gaps:
                partly += [v] * (gaps < len(value))
                continue
            states[v] = 0
        else:
            try:
                states[v] = variables[v].index(given)
            except EvidenceError:
                if is_missing(given):
                    continue
                raise
        observed.append(v)
    cases = Cases(states[:, None], values[:, None], frozenset(observed), frozenset(partly))
    require_inputs(model, cases)
    return cases if soft is None else add_soft(model, cases, soft)


def require_inputs(model: Snapshot, cases: Cases) -> None:
    """Refuse cases that lack an input."""
    if model.inputs and (absent := model.inputs - cases.observed):
        names = [model.variables[v].name for v in sorted(absent)]
        raise EvidenceError(f"every case must observe the inputs, and some lack {listing(names)}")


def add_soft(model: Snapshot, cases: Cases, soft: Soft | None) -> Cases:
    """Add likelihoods to `cases`: for each variable one vector, or one for each row."""
    given = {}
    for name, likelihood in _items(soft, "soft evidence"):
        if (v := model.number.get(name)) is None:
            raise unknown_variable(name, model.number)
        given[v] = _likelihood(model.variables[v], likelihood, cases.states.shape[1])
    if not given:
        return cases
    in_logs = any(logs for _, logs in given.values())
    columns = {v: log(x) if in_logs and not logs else x for v, (x, logs) in given.items()}
    weighted = tuple(sorted(columns))
    rows = np.broadcast_shapes(*{column.shape[1:] for column in columns.values()})
    cells = np.concatenate(
        [np.broadcast_to(columns[v], (len(columns[v]), *rows)) for v in weighted]
    )
    starts = np.cumsum([0, *(len(columns[v]) for v in weighted)])
    likelihoods = Tables(np.ascontiguousarray(cells), starts, in_logs)
    return cases._replace(weighted=weighted, likelihoods=likelihoods)


def with_logs(model: Snapshot, soft: Soft | None, log_soft: Soft | None) -> Soft | None:
    """Add log-likelihoods, each (states,) or (rows, states), to soft evidence."""
    if log_soft is None:
        return soft
    merged = dict(_items(soft, "soft evidence"))
    for name, logs in _items(log_soft, "log_soft"):
        (v,) = look_up([name], model.number)
        if name in merged:
            raise EvidenceError(f"{name!r} has both soft and log_soft evidence; give one")
        try:
            merged[name] = Factor(
                [model.variables[v]], _by_label(model.variables[v], logs), LogSumExp, batched=True
            )
        except ModelError as error:
            raise EvidenceError(f"the log-likelihoods of {name!r} do not fit: {error}") from None
    return merged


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


def _likelihood(variable: Variable, given: Any, rows: int) -> tuple[Array, bool]:
    """Check a likelihood; return it with the shape (states, 1 or rows), and whether in logs."""
    what = f"the soft evidence on {variable.name!r}"
    if not variable.discrete:
        raise EvidenceError(
            f"{what} needs a discrete variable; add a Gaussian child, and observe it"
        )
    if isinstance(given, Factor):
        if given.variables != (variable,) or given.batch_shape not in ((), (rows,)):
            raise EvidenceError(
                f"{what} must be over {variable!r} alone, for {rows:,} rows or for all"
            )
        return given.to(LogSumExp).values.reshape(-1, variable.size).T, True
    given = _by_label(variable, given)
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
    return weights.reshape(-1, variable.size).T, False


def _by_label(variable: Variable, given: Any) -> Any:
    """Put a dict, Series or DataFrame in the order of the states: it goes by label."""
    if not hasattr(given, "items"):
        return given
    places = [(variable.index(label), weights) for label, weights in given.items()]
    if sorted(place for place, _ in places) != list(range(variable.size)):
        what = f"the soft evidence on {variable.name!r}"
        raise EvidenceError(f"{what} needs one weight for each of {listing(variable.states)}")
    return np.array([weights for _, weights in sorted(places, key=lambda pair: pair[0])]).T
