"""Evidence for a model that is solved with JAX or PyTorch arrays."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.foreign import find_foreign
from factorlab.algebra.foreign.cells import Cells, Wide
from factorlab.algebra.foreign.executor import Term
from factorlab.algebra.foreign.factor import as_floats, cells_like, common_like, hold
from factorlab.algebra.foreign.libraries import library_of, to_numpy
from factorlab.algebra.semirings import LogSumExp, SumProduct
from factorlab.algebra.variable import Variable, look_up
from factorlab.errors import EvidenceError, ModelError, listing
from factorlab.models.evidence import Cases, Soft, add_soft
from factorlab.models.snapshot import Snapshot


def untraced(model: Snapshot, data: Any) -> tuple[Any, dict[str, Any]]:
    """Return data that NumPy can read, and the traced columns, for which it has stand-ins."""
    if not isinstance(data, Mapping):
        return data, {}
    plain, traced = dict(data), {}
    for name, column in data.items():
        if name in model.number and column is not None and find_foreign(column) is column:
            if (numbers := library_of(column).read(column)) is None:
                traced[name] = column
                first = (*model.variables[model.number[name]].states, 0)[0]
                numbers = np.full(tuple(column.shape), first)
            plain[name] = numbers if numbers.ndim else numbers.item()
    return plain, traced


def as_factors(model: Snapshot, soft: Soft | None) -> dict[str, Any]:
    """Turn the soft evidence that is a JAX or PyTorch array into factors."""
    factors = dict(soft or {})
    for name, given in factors.items():
        if not isinstance(given, Factor) and find_foreign(given) is not None:
            variable = model.variables[look_up([name], model.number)[0]]
            try:
                factors[name] = Factor([variable], given, batched=True)
            except ModelError as error:
                raise EvidenceError(
                    f"the soft evidence on {name!r} does not fit: {error}"
                ) from None
    return factors


def detached(model: Snapshot, soft: Soft | None) -> Soft:
    """Return the same soft evidence with NumPy arrays."""
    factors = as_factors(model, soft)
    return {name: x.detach() if isinstance(x, Factor) else x for name, x in factors.items()}


class Observations:
    """The evidence of some rows.

    Parameters
    ----------
    model : Snapshot
    factors : sequence of Factor
        The model's tables. They and `soft` decide the library, the device and the floats.
    cases : Cases
    traced : mapping of name to array
        The labels that `cases` has only stand-ins for.
    soft : mapping, optional

    Attributes
    ----------
    states : dict of name to (rows,) array
        Of the variables that every row observes.
    weighted : list of int
        The variables that have any other evidence.
    one : Cells
        The number one, as wide floats unless this is a `plain` copy.
    for_numpy : bool
        Whether to solve the `detached` evidence, and `convert` the results.
    """

    def __init__(
        self,
        model: Snapshot,
        factors: Sequence[Factor],
        cases: Cases,
        traced: Mapping[str, Any],
        soft: Soft | None,
    ) -> None:
        if model.offsets:
            raise ModelError(
                f"JAX and PyTorch arrays need a discrete model, and {listing(model.offsets)} is "
                "continuous; leave it out, and give its densities as soft evidence on its parent"
            )
        self.model, self._hard, self._traced = model, cases, traced
        self.rows, self._soft = cases.states.shape[1], as_factors(model, soft)
        own = {name: x for name, x in self._soft.items() if getattr(x, "foreign", False)}
        foreign: list[Any] = [factor for factor in (*factors, *own.values()) if factor.foreign]
        self.library = library_of(like := common_like(foreign))
        self.like = as_floats(self.library.convert([], like, like.dtype))
        self.one: Any = cells_like(wrap((), np.ones(1)), self.like)
        self.for_numpy = not traced and all(
            self.library.leaves_to_numpy(part) for table in foreign for part in table._values.parts
        )

        stand_ins = {name: _stand_in(name, factor) for name, factor in own.items()}
        self.cases = cases = add_soft(model, cases, self._soft | stand_ins)
        self.weighted = [*cases.weighted, *sorted(cases.partly)]
        self.states = {model.variables[v].name: cases.states[v] for v in cases.observed}
        self._known = [self._trace(model.variables[model.number[n]], x) for n, x in traced.items()]
        self._likelihoods: list[Factor] = []
        if (tables := cases.likelihoods) is not None:
            each = np.split(tables.logs(), tables.starts[1:-1])
            for v, logs in zip([model.variables[v] for v in cases.weighted], each, strict=True):
                self._likelihoods.append(own.get(v.name) or wrap((v,), logs.T, LogSumExp))

    def convert(self, result: Any) -> Any:
        """Return NumPy's factor or numbers in the library and the floats of the tables."""
        if isinstance(result, Factor):
            return hold(result.variables, cells_like(result, self.like))
        return self.library.convert(result, self.like, self.like.dtype)

    def plain(self) -> "Observations":
        """Return a copy whose tables are plain floats of about one at most, and may underflow."""
        seen = copy.copy(self)
        seen.one = Cells(SumProduct, self.one.parts[0])
        return seen

    def _trace(self, variable: Variable, labels: Any) -> Any:
        """Note the states of traced labels, and return which of them the variable has."""
        xp: Any = self.library.xp
        known, labels = np.array(variable.states), labels.reshape(-1)
        if known.dtype.kind not in "biuf":
            raise EvidenceError(
                f"traced evidence holds numbers, and the states of {variable.name!r} are "
                f"{listing(variable.states)}"
            )
        if variable.states == tuple(range(variable.size)):
            states = xp.astype(labels, xp.int32).clip(0, variable.size - 1)
            valid = states == labels
        else:
            matches = labels[:, None] == self.library.convert(known, self.like)
            states, valid = xp.argmax(xp.astype(matches, xp.int32), axis=1), xp.any(matches, axis=1)
        self.states[variable.name] = states
        return valid

    def likelihoods(self) -> tuple[list[Term], Any]:
        """Return all evidence but `states`, as `terms` does. An unknown traced label is NaN."""
        terms, shift = self.terms(self._likelihoods, self.states)
        for valid in self._known:
            terms.append(
                Term((), self.one.map(lambda x, ok=valid: self.one.xp.where(ok, x, math.nan)))
            )
        partly = {self.model.variables[v].name: self.cases.states[v] for v in self.cases.partly}
        return [*terms, *self.point_masses(self.model.shown, partly)], shift

    def terms(self, factors: Iterable[Factor], states: Mapping[str, Any]) -> tuple[list[Term], Any]:
        """Return factors at `states`, and the exponent of two that has been taken out of them."""
        terms, shift, wide = [], 0.0, isinstance(self.one, Wide)
        for factor in factors:
            in_logs = factor.semiring != SumProduct
            cells = cells_like(factor.to(LogSumExp) if in_logs else factor, self.like, wide)
            cells, top = cells if factor.batch_shape else cells[None], 0.0
            if not wide:
                cells, top = cells.narrowed()
            variables, cells = Term(factor.variables, cells).given(states)
            if wide and in_logs:  # float32 cannot count far, so what all cells share goes apart
                cells, top = self.library.compiled(Wide.levelled)(cells)
            terms.append(Term(variables, cells))
            shift = shift + top
        return terms, shift

    def point_masses(self, variables: Iterable[Variable], states: Mapping[str, Any]) -> list[Term]:
        """Return a table for each variable that has `states`, with all ones where that is -1."""
        terms = []
        for v in variables:
            if v.name in states:
                state = self.library.convert(states[v.name], self.like)[:, None]
                options = self.library.convert(np.arange(v.size), self.like)
                terms.append(Term((v,), self.one.indicator((state == options) | (state < 0))))
        return terms

    def detached(self) -> Cases:
        """Return the same evidence for NumPy's executors."""
        for labels in self._traced.values():
            to_numpy(labels)  # refuses
        return add_soft(self.model, self._hard, detached(self.model, self._soft))


def _stand_in(name: str, factor: Factor) -> Factor:
    """Return a NumPy factor of the same shape, to check that with."""
    if factor.has_negative:
        raise EvidenceError(f"the soft evidence on {name!r} must be finite and not negative")
    shape = (*factor.batch_shape, *(v.size for v in factor.variables))
    return wrap(factor.variables, np.zeros(shape), LogSumExp)
