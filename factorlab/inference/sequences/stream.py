"""Filtering and fixed-lag smoothing one step at a time, in constant memory."""

import collections
import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.errors import EvidenceError, ImpossibleEvidence, ModelError, listing
from factorlab.inference.sequences.rows import select
from factorlab.inference.sequences.slices import Template
from factorlab.inference.sequences.solution import Solution
from factorlab.inference.sequences.stepper import Stepper
from factorlab.models.data import concatenate
from factorlab.models.evidence import (
    Cases,
    Evidence,
    Soft,
    check_count,
    encode_evidence,
    with_logs,
)
from factorlab.models.model import Names
from factorlab.shown import Shown


class Step(NamedTuple):
    """A step's evidence, and the messages that leave it."""

    cases: Cases
    messages: tuple[Any, Any]
    log_weight: float  # of the chain so far, without the integral of its message


class StepPosterior(Shown):
    """A dynamic network at one step of a stream. Its factors have no axis of steps."""

    exact = True

    def __init__(self, stream: "Stream", before: Step | None, window: list[Cases]) -> None:
        self._template, self._pinned = stream.template, stream.pinned
        self._before, self._window = before, window
        self.shortcut: tuple[Stepper, Any] | None = None  # a stepper, and this step's message

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"shortcut": None}

    @cached_property
    def solution(self) -> Solution:
        """The window smoothed, going on from the step before it."""
        before, model = self._before, self._template.slice
        window = concatenate(model, self._window)
        known = (window.observed - self._template.carried) | self._pinned
        data = window if before is None else concatenate(model, [before.cases, *self._window])
        bounds = np.array([0, data.states.shape[1]])
        return Solution(
            self._template, data, bounds, len(self._window) > 1, known, before and before.messages
        )

    @property
    def log_evidence(self) -> float:
        """The log-likelihood of the stream up to the latest step that this posterior has seen."""
        self.solution.require_determined()
        return float(self.solution.totals[0]) + (self._before.log_weight if self._before else 0.0)

    def marginal(self, *names: Names) -> Factor:
        """Return the joint posterior of the named variables, which may include ``prev(name)``."""
        if (
            self.shortcut
            and len(names) == 1
            and isinstance(names[0], str)
            and names[0] in self.shortcut[0].vectors
        ):
            return self.shortcut[0].marginal(self.shortcut[1], names[0])
        variables = self._template.look_up(names)
        if self._before is None and any(
            v.name not in self._template.slice.number for v in variables
        ):
            raise EvidenceError("the first step has no previous one")
        return select(self.solution.named(names)[0], int(self._before is not None))

    def marginals(self) -> dict[str, Factor]:
        """Return the posterior of each variable that the step misses."""
        template, observed = self._template, self._window[0].observed
        hidden = [v.name for i, v in enumerate(template.slice.shown) if i not in observed]
        return {name: self.marginal(name) for name in hidden if name not in template.opaque}


class Stream:
    """Takes a sequence step by step. Get one from `ForwardBackward.stream`.

    In a network with both kinds of variable, an observed continuous variable that links slices
    must be observed at every step if it is at the first. So must the switches of a hidden one.
    """

    def __init__(self, template: Template, lag: int) -> None:
        check_count(lag, "lag", 0)
        self.template, self.pinned = template, frozenset[int]()
        self._lag, self._steppers = lag, dict[Any, Stepper | None]()
        self._steps: collections.deque[Step] = collections.deque(maxlen=lag + 2)

    def update(
        self,
        evidence: Evidence | None = None,
        soft: Soft | None = None,
        log_soft: Soft | None = None,
    ) -> StepPosterior:
        """Take one step's evidence, as `JunctionTree.infer` does; return the filtered posterior.

        Raises
        ------
        ImpossibleEvidence
            If the step has probability zero. After any error the stream is as it was.
        """
        model = self.template.slice
        cases = encode_evidence(model, evidence, with_logs(model, soft, log_soft))
        before = self._steps[-1] if self._steps else None
        if before is None:
            self.pinned = self._pin(cases)
        if not self.pinned <= cases.observed:
            names = [model.variables[v].name for v in sorted(self.pinned - cases.observed)]
            raise ModelError(f"a stream needs {listing(names)} at every step; smooth takes gaps")
        posterior = StepPosterior(self, before, [cases])
        if before is not None and not cases.weighted and (stepper := self._stepper(cases)):
            message, weight = stepper.advance(before.messages[1], cases)
            if math.isfinite(weight):  # anything else gets its error below
                posterior.shortcut = stepper, message
                self._steps.append(Step(cases, (None, message), before.log_weight + weight))
                return posterior
        solution = posterior.solution
        if solution.totals[0] == -math.inf:
            raise ImpossibleEvidence("this step has probability zero, given the earlier ones")
        if not solution.repeats:
            raise ModelError(
                "these steps cannot be solved one at a time; smooth the whole sequence"
            )
        *messages, log_weight = solution.outgoing()
        self._steps.append(
            Step(
                cases,
                (messages[0], messages[1]),
                log_weight + (before.log_weight if before else 0.0),
            )
        )
        return posterior

    def lagged(self) -> StepPosterior:
        """Return the posterior of the step `lag` steps back, or of the first, given all so far."""
        if not self._steps:
            raise EvidenceError("the stream has had no step yet")
        steps = list(self._steps)
        before = steps.pop(0) if len(steps) > self._lag + 1 else None
        return StepPosterior(self, before, [step.cases for step in steps])

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_steppers": {}}

    def _stepper(self, cases: Cases) -> Stepper | None:
        """Return the quick way to take such a step, if the network is a Kalman model."""
        key = cases.observed, cases.partly
        if key not in self._steppers:
            split = self.template.split(cases.observed - self.template.carried)
            plain = (
                split.only_chain
                and split.linear
                and not (split.switches or split.states or self.pinned)
            )
            if len(self._steppers) > 64:
                self._steppers.clear()
            self._steppers[key] = Stepper(split, cases) if plain and split.chain else None
        return self._steppers[key]

    def _pin(self, cases: Cases) -> frozenset[int]:
        """Choose the variables of the interface that stay out of the message."""
        model, interface = self.template.slice, self.template.carried
        vectors = {v for v in interface if not model.variables[v].discrete}
        pinned = interface & model.inputs
        if (
            any(v.discrete and i not in model.inputs for i, v in enumerate(model.shown))
            or self.template.opaque
        ):
            pinned |= cases.observed & (vectors if vectors <= cases.observed else interface)
        return pinned
