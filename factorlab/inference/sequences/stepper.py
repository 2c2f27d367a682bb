"""One step of a Kalman filter with everything prepared, for streams."""

import functools
import math
import threading
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian import kernel
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.group import Group
from factorlab.algebra.gaussian.mixture import cut_moments
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array
from factorlab.inference.sequences.chain import BARE, Message, as_gaussian, plan
from factorlab.inference.sequences.slices import LATER, Split
from factorlab.models.evidence import Cases

_ROWS, _KIND, _ONE = np.zeros((2, 1), np.int64), np.zeros(1, np.int64), np.ones(())


class _Call:
    """A plan of one message and one case, with its own room to work in."""

    def __init__(self, group: Group, components: int, rows: bool) -> None:
        self.values, self.states = (
            np.full((components, 1), np.nan),
            np.zeros((len(group.known), 1), STATE),
        )
        self.logs, self.infinite = np.empty(1), np.empty(1, bool)
        self._group, self._rows = group, rows
        self._shapes = [(1, size) for size in group.result_sizes(rows)]
        self._prepare()

    def _prepare(self) -> None:
        group = self._group
        machine = group.machine(group.inputs, rows=self._rows)
        self._first = (*machine, self.values, self.states, group.watched, _ROWS)
        self._last = 0, self.logs, self.infinite, np.empty(0)
        self._kind = np.zeros(1, np.int64)

    def __call__(self, message: Message) -> Message:
        sides, matrix = np.empty(self._shapes[0]), np.empty(self._shapes[1])
        run = kernel.scan.choose(self._group.executor, 1e-3)
        while (
            run(*self._first, message[0], _KIND, message[1], sides, self._kind, matrix, *self._last)
            < 0
        ):
            self._group.lengthen(list(self._first))
            self._prepare()
        return sides, matrix


class Stepper:
    """Advances a chain that is all there is to a network, for one pattern of evidence."""

    def __init__(self, split: Split, cases: Cases) -> None:
        model = split.engine(LATER, False).snapshot
        shift = len(model.shown) - len(cases.states)
        seen = frozenset(model.variables[v + shift].name for v in cases.observed | cases.partly)
        group = plan(split, LATER, "<", tuple(v.name for v in split.vectors), seen & split.chain)
        self._split, self._advance = split, _Call(group, model.components, rows=True)
        self._values = self._advance.values[model.components - len(cases.values) :]
        self._known = [model.number[v.name] - shift for v in group.known]
        self._readers: dict[str, tuple[_Call, list[Any]]] = {}
        self.vectors = {v.name: v for v in split.vectors}
        self._lock = threading.Lock()

    def advance(self, message: Message, cases: Cases) -> tuple[Message, float]:
        """Return the next message, and what the step adds to the log weight, or NaN if unsure."""
        call = self._advance
        self._values[:] = cases.values
        if self._known:
            call.states[:] = cases.states[self._known]
        message = call(message)
        return message, math.nan if call.infinite[0] else call.logs.item()

    def marginal(self, message: Message, name: str) -> Factor:
        """Read the posterior of one variable of the interface off a message."""
        if name not in self._readers:
            variable = self.vectors[name]
            group, d = (
                plan(self._split, BARE, ">", (variable.name,), frozenset()),
                variable.dim or 0,
            )
            self._readers[name] = (
                _Call(group, 0, rows=False),
                [(variable.name, (variable,), (0, 0, (d, d)))],
            )
        call, parts = self._readers[name]
        with self._lock:  # old posteriors may be read from other threads
            mean, cov = call(message)
        return cut_moments(mean, cov, parts, _ONE, functools.partial(_one_gaussian, mean, cov))[
            name
        ]


def _one_gaussian(mean: Array, cov: Array, variables: tuple[Variable, ...]) -> GaussianFactor:
    return as_gaussian(mean[0], cov.reshape(mean.size, mean.size), variables)
