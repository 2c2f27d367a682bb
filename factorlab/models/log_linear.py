"""Log-linear Markov networks and conditional random fields."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.semirings import LogSumExp
from factorlab.algebra.variable import Variable, collect
from factorlab.aliases import Array
from factorlab.errors import EvidenceError, ImpossibleEvidence, ModelError
from factorlab.models.data import decode, encode_data, encode_sequences
from factorlab.models.evidence import encode_evidence
from factorlab.models.fields.features import Features, Term
from factorlab.models.fields.grounding import Passes, Placed, Records
from factorlab.models.fields.rows import RowPasses
from factorlab.models.fields.steps import StepPasses, slices
from factorlab.models.markov_net import MarkovNet
from factorlab.models.snapshot import Snapshot

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["CRF", "Features"]


class CRF(MarkovNet):
    """The distribution of discrete outputs, given any inputs, from groups of log-linear factors.

    If some features reach back with `prev` or have a `step`, the variables are those of one step
    of a sequence, and data is one sequence or a list of them. Without that and without inputs
    this is a `MarkovNet`, which every engine takes; otherwise `given` makes one.

    Parameters
    ----------
    variables : iterable of Variable
        The inputs are the continuous ones, and those that some features list as such.
    features : mapping of name to Features

    Attributes
    ----------
    inputs : tuple of str
    sequential : bool

    Examples
    --------
    >>> from factorlab import infer, prev
    >>> crf = CRF(
    ...     [Variable("Tag", ["low", "high"]), Variable("X", dim=1)],
    ...     {
    ...         "emission": Features("Tag", inputs="X", slopes=[[-1], [1]]),
    ...         "transition": Features([prev("Tag"), "Tag"], np.eye(2)),
    ...     },
    ... )
    >>> infer(crf.given({"X": [2.0, -0.3, 1.0]})).marginal("Tag@1").values.round(3)
    array([0.251, 0.749])
    """

    def __init__(self, variables: Iterable[Variable], features: Mapping[str, Features]) -> None:
        listed = list(variables)
        if not all(isinstance(v, Variable) for v in listed) or len(collect(listed)) < len(listed):
            raise ModelError("a CRF needs a list of distinct Variables")
        if not isinstance(features, Mapping) or not features:
            raise ModelError("a CRF needs a mapping from names to one or more Features")
        #: The features in numbers, for learning.
        self.terms = tuple([Term(name, each, listed) for name, each in features.items()])
        is_input = np.array([not variable.discrete for variable in listed])
        for term in self.terms:
            is_input[term.inputs] = True
        for term in self.terms:
            if len(both := term.scopes[is_input[term.scopes]]):
                raise ModelError(
                    f"{listed[both[0]].name!r} is an input, so list it in the inputs of "
                    f"{term.name!r} and not in a scope"
                )
        #: The places of the variables that are not inputs.
        self.outputs = np.flatnonzero(~is_input)
        self.inputs = tuple([listed[v].name for v in np.flatnonzero(is_input)])
        self.sequential = any(
            t.lags.any() or t.input_lags.any() or t.features.step is not None for t in self.terms
        )
        #: Whether the factors depend on a case's inputs or length.
        self.conditional = bool(self.inputs or self.sequential)
        if self.conditional:
            self._variables = collect(listed)
            return
        stacks = []
        for term, tables in zip(self.terms, self._tables(), strict=True):
            logs = tables[..., 0]
            if term.forbidden.any():
                logs = np.where(term.forbidden, -np.inf, logs)
            logs = logs.reshape(*[-1] * (not term.features.tied), *term.shape)
            stacks.append((_stacked(logs, term), term.scopes))
        super().__init__((), listed, stacks)

    @property
    def features(self) -> Mapping[str, Features]:
        """Each group of factors by name, with its weights."""
        return MappingProxyType({term.name: term.features for term in self.terms})

    def given(self, inputs: Any = None) -> MarkovNet:
        """Return the Markov network of the outputs, for one case's inputs.

        Parameters
        ----------
        inputs : mapping of name to value, or the data of one sequence
            Any outputs in it are not used. Those of a sequence are named ``Y@0``, ``Y@1``, ...
        """
        nodes, first = [self.snapshot.shown[v] for v in self.outputs], np.arange(1)
        if self.sequential:
            records = self.encode([inputs])
            steps = range(records.lengths[0])
            nodes = [Variable(f"{v.name}@{t}", v.states) for t in steps for v in nodes]
            kinds = [(kind.steps, kind.placed) for kind in slices(self.terms, records, first)]
        else:
            case = encode_evidence(self.snapshot, inputs, None)
            records = self.records(case.states, case.values, np.arange(2), range(1))
            whole = [Placed(t, np.arange(len(t.scopes)), records, first) for t in self.terms]
            kinds = [(first, whole)]
        tables, stacks = self._tables(), []
        for at, each in kinds:
            for placed, table in zip(each, tables, strict=True):
                term, members = placed.term, placed.members
                times = at[:, None, None] - term.lags[members]
                scopes = times * len(self.outputs) + self.outputs.searchsorted(term.scopes[members])
                logs = np.broadcast_to(placed.logs(table), (len(members), term.cells, len(at)))
                factor = _stacked(logs.transpose(2, 0, 1).reshape(-1, *term.shape), term)
                stacks += [(factor, scopes.reshape(-1, len(term.shape)))] * bool(len(members))
        return MarkovNet((), nodes, stacks)

    def log_prob(self, data: Any) -> Array:
        """Return the log probability (cases,) of the outputs given the inputs, gaps summed out."""
        records, tables = self.encode(data), self._tables()
        (logs, totals), free = np.zeros((2, len(records.lengths))), records.hiding(self.outputs)
        for passes in self.passes(records, np.arange(len(logs))):
            logs[passes.cases] = passes.totals(tables)
        kept, copies = self.distinct(free, possible := np.flatnonzero(logs > -np.inf))
        for passes in self.passes(free, kept):
            totals[passes.cases] = passes.totals(tables)
        logs[possible] -= totals[copies]
        return np.asarray(logs)

    def predict(self, data: Any) -> "pd.DataFrame | list[pd.DataFrame]":
        """Return the jointly most probable outputs of each case, from its inputs alone.

        A list of sequences gives a list of DataFrames.

        Raises
        ------
        ImpossibleEvidence
            If structural zeros rule out all outputs.
        """
        records, shown = self.encode(data).hiding(self.outputs), self.snapshot.shown
        states = np.maximum(records.states, 0)
        for passes in self.passes(records, np.arange(len(records.lengths))):
            self.require_possible(records, passes.cases, passes.best(self._tables(), states))
        frame = decode([shown[v] for v in self.outputs], states[self.outputs])
        if _is_one(data):
            return frame.set_axis(encode_data(self.snapshot, data)[1])
        spans = zip(records.starts, records.lengths, strict=True)
        parts = (frame[start : start + length].reset_index(drop=True) for start, length in spans)
        return list(parts) if self.sequential else frame

    @cached_property
    def snapshot(self) -> Snapshot:
        """The variables, to encode data with."""
        return Snapshot(self._variables.values(), [])

    def encode(self, data: Any) -> Records:
        """Encode one set of data or a list of them: sequences, or else chunks of rows."""
        names: Any = None
        if _is_one(data):
            cases, names = encode_data(self.snapshot, data)
            bounds = np.array([0, len(names)])
        else:
            cases, bounds = encode_sequences(self.snapshot, data)
        if not self.sequential:
            bounds = np.arange(bounds[-1] + 1)
        names = range(len(bounds) - 1) if self.sequential or names is None else names
        return self.records(cases.states, cases.values, bounds, names)

    def distinct(self, records: Records, cases: Array) -> tuple[Array, Array]:
        """Return those of `cases` that stand for all with the same cells, and each one's."""
        if self.sequential or len(records.values) or not len(cases):
            return cases, cases
        rows = np.ascontiguousarray(records.states[np.ptp(records.states, 1) > 0][:, cases].T)
        keys = rows.view(f"V{rows[0].nbytes}")[:, 0] if rows.size else np.zeros(len(cases))
        _, first, copies = np.unique(keys, return_index=True, return_inverse=True)
        return cases[first], cases[first][copies]

    def passes(self, records: Records, cases: Array) -> list[Passes]:
        """Prepare inference on those of `cases` that have a step; the list is empty if none has."""
        cases = cases[records.lengths[cases] > 0]
        kind = StepPasses if self.sequential else RowPasses
        return [kind(self.terms, records, cases)] if len(cases) else []

    def require_possible(self, records: Records, cases: Array, logs: Array) -> None:
        """Refuse cases whose `logs` say that the model rules them out."""
        if len(ruled_out := cases[logs == -np.inf]):
            raise ImpossibleEvidence(f"{self._name(records, ruled_out.min())} has probability zero")

    def _name(self, records: Records, case: int) -> str:
        return f"{'sequence' if self.sequential else 'row'} {list(records.names)[case]!r}"

    def records(self, states: Array, values: Array, bounds: Array, names: Any) -> Records:
        """Return encoded steps as cases with these `bounds`, which must have all inputs."""
        records = Records(self.snapshot, states, values, bounds[:-1], np.diff(bounds), names)
        for name in self.inputs:
            if len(gaps := np.flatnonzero(states[self.snapshot.number[name]] < 0)):
                case = self._name(records, int(bounds.searchsorted(gaps[0], "right")) - 1)
                raise EvidenceError(f"{case} lacks a value of the input {name!r}")
        return records

    def _tables(self) -> list[Array]:
        return [term.tables(term.parameters) for term in self.terms]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in ("singles", "stacks"):
                raise ModelError("the factors of this CRF depend on the data; use its given(...)")
            raise AttributeError(f"a CRF has no attribute {name!r}")

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (list(self._variables.values()), dict(self.features))

    def __repr__(self) -> str:
        each = " a step" * self.sequential
        return f"<CRF: {len(self._variables):,} variables{each}, features {list(self.features)}>"


def _is_one(data: Any) -> bool:
    return isinstance(data, Mapping) or hasattr(data, "columns") or not isinstance(data, Iterable)


def _stacked(logs: Array, term: Term) -> Factor:
    """Make the factor of a stack, whose variables only stand for its axes."""
    axes = tuple([Variable(f"{term.name}[{i}]", size) for i, size in enumerate(term.shape)])
    return wrap(axes, logs, LogSumExp)
