"""The passes of a log-linear model of sequences: a scan forwards, and its mass back down."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.factor import wrap
from factorlab.algebra.scan import wide
from factorlab.algebra.scan.running import Scan
from factorlab.algebra.semirings import LogSumExp, log
from factorlab.algebra.tables import LOG2
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.models.dbn import previous
from factorlab.models.fields.features import Term
from factorlab.models.fields.grounding import CHUNK_CELLS, Placed, Records, join_cells, split_cells
from factorlab.planning.limits import Limits
from factorlab.planning.reuse import reusing


class Slices(NamedTuple):
    """The first steps of some sequences, or all their later ones."""

    later: bool
    steps: Array  # in the records
    rows: Array  # among the messages, which start with a blank one
    placed: list[Placed]
    states: dict[str, Array]


def slices(terms: Sequence[Term], records: Records, cases: Array) -> Iterator[Slices]:
    """Lay the terms out over sequences, for each kind of slice that these have."""
    lengths = records.lengths[cases]
    time = np.arange(lengths.sum()) - (lengths.cumsum() - lengths).repeat(lengths)
    steps, from_end = records.starts[cases].repeat(lengths) + time, time - lengths.repeat(lengths)
    for later in (False, True):
        if not len(at := np.flatnonzero((time > 0) == later)):
            continue
        placed = []
        for term in terms:
            step, lagged = term.features.step, np.hstack([term.lags, term.input_lags]).any(1)
            members = np.flatnonzero((lagged <= later) & (not later or step != 0))
            live = None if step is None else (from_end if step < 0 else time)[at] == step
            placed.append(Placed(term, members, records, steps[at], live))
        states = dict(zip(records.model.number, records.states[:, steps[at]], strict=True))
        yield Slices(later, steps[at], 1 + at, placed, states)


class StepPasses:
    """See `Passes`."""

    def __init__(self, terms: Sequence[Term], records: Records, cases: Array) -> None:
        self.cases, self._model, shown = cases, records.model, records.model.shown
        self._interface = [
            shown[v] for v in sorted({v for t in terms for v in t.scopes[t.lags > 0]})
        ]
        self._cells, self._plans = math.prod([v.size for v in self._interface]), dict[Any, Any]()
        lengths = records.lengths[cases]
        width = self._cells + sum(t.cells * len(t.scopes) for t in terms if t.sources)
        size = max(1, 4 * CHUNK_CELLS // width)
        Limits().require(48 * width * (size + int(lengths.max())), "the messages of a sequence")
        cuts = np.flatnonzero(np.diff((lengths.cumsum() - lengths) // size)) + 1
        self._chunks = [
            (rows, lengths[rows].cumsum(), list(slices(terms, records, cases[rows])))
            for rows in np.split(np.arange(len(cases)), cuts)
        ]
        seen = np.hstack(
            [records.states[:, s.steps] >= 0 for *_, kinds in self._chunks for s in kinds]
        )
        self._known = [v.name for v, row in zip(shown, seen, strict=True) if row.all()]
        self._partly = [v.name for v, row in zip(shown, seen, strict=True) if row.any() > row.all()]

    def totals(self, tables: Sequence[Array]) -> Array:
        """Run the scan."""
        ends = [messages[:, tails] for _, tails, messages, _ in self._forwards(tables)]
        return _shares(np.hstack(ends))[0]

    def expect(self, tables: Sequence[Array], weights: Array) -> tuple[Array, list[Array]]:
        """Run the scan, and pass each sequence's weight down from its last message."""
        totals, gradients = np.empty(len(self.cases)), [np.zeros(table.shape) for table in tables]
        for rows, tails, messages, runs in self._forwards(tables):
            totals[rows], last = _shares(messages[:, tails])
            mass = np.zeros(messages.shape[1:])
            mass[tails] = last * weights[rows, None]
            for kind, scan, given in reversed(runs):
                counts, shares = scan.flow(kind.states, given, messages, kind.rows, mass)
                constant = np.concatenate([np.empty(0), *counts], None)[:, None]
                for is_constant, cells in (True, constant), (False, shares.T):
                    chosen = [i for i, p in enumerate(kind.placed) if p.constant == is_constant]
                    parts = split_cells(cells, [kind.placed[i] for i in chosen])
                    for i, part in zip(chosen, parts, strict=True):
                        gradients[i] += kind.placed[i].gradient(part)
        return totals, gradients

    def best(self, tables: Sequence[Array], states: Array) -> Array:
        """Run the scan in max-plus, and trace back."""
        scores, sizes = np.empty(len(self.cases)), [v.size for v in self._interface]
        for rows, tails, messages, runs in self._forwards(tables, maximise=True):
            paths = np.zeros((1, messages.shape[1]), np.int64)
            scores[rows], paths[0, tails] = messages[0, tails].max(1), messages[0, tails].argmax(1)
            for kind, scan, given in reversed(runs) if scores[rows].min() > -np.inf else ():
                found = scan.trace_back(kind.states, given, messages, kind.rows, paths, None)
                carried = np.unravel_index(paths[:, kind.rows], [*sizes, 1])
                found |= zip([v.name for v in self._interface], carried, strict=False)
                for name in found.keys() & self._model.number.keys():
                    states[self._model.number[name], kind.steps] = found[name][0]
        return scores

    def _forwards(
        self, tables: Sequence[Array], maximise: bool = False
    ) -> Iterator[tuple[Array, Array, Array, list[tuple[Slices, Scan, Array]]]]:
        """Yield each chunk's cases, their last rows, the messages, and what made those."""
        scans: dict[bool, Scan] = {}
        for rows, tails, kinds in self._chunks:
            messages, runs = np.zeros((2, tails[-1] + 1, self._cells)), []
            for kind in kinds:
                if kind.later not in scans:
                    scans[kind.later] = self._scan(kind, tables, maximise)
                varying = [i for i, placed in enumerate(kind.placed) if not placed.constant]
                logs = join_cells([tables[i] for i in varying], [kind.placed[i] for i in varying]).T
                given = np.empty((2, len(kind.rows), logs.shape[1]))
                if maximise:
                    given[0] = logs
                elif logs.size:
                    wide.from_logs(logs, given)
                scans[kind.later].run(kind.states, given, messages, kind.rows - 1, kind.rows)
                runs.append((kind, scans[kind.later], given))
            yield rows, tails, messages, runs

    def _scan(self, kind: Slices, tables: Sequence[Array], maximise: bool) -> Scan:
        shown, constants, varying = self._model.shown, [], list[tuple[Variable, ...]]()
        for placed, table in zip(kind.placed, tables, strict=True):
            term = placed.term
            pairs = np.stack([term.scopes, term.lags], -1)[placed.members].tolist()
            scopes = [
                tuple([previous(shown[v]) if lag else shown[v] for v, lag in s]) for s in pairs
            ]
            if placed.constant:
                logs = placed.logs(table).reshape(-1, *term.shape)
                constants += [wrap(*pair, LogSumExp) for pair in zip(scopes, logs, strict=True)]
            else:
                varying += scopes
        used = {v for scope in (*varying, *(f.variables for f in constants)) for v in scope}
        lone = [v for v in shown if v not in used and v.name not in self._known]
        constants += [wrap((v,), np.zeros(v.size), LogSumExp) for v in lone]
        before = list(map(previous, self._interface)) if kind.later else None
        evidence = self._known, self._partly, maximise, maximise
        with reusing(self._plans):
            return Scan(constants, varying, before, self._interface, *evidence, Limits(), "auto")


def _shares(messages: Array) -> tuple[Array, Array]:
    """Return the log totals of wide floats (2, rows, cells), and each cell's share of its row."""
    tops = messages[1].max(1, initial=wide.LOWEST)
    sums = (weights := messages[0] * np.exp2(messages[1] - tops[:, None])).sum(1)
    return log(sums) + LOG2 * tops, weights / np.where(sums > 0, sums, 1.0)[:, None]
