"""Fit from one or more starts, and keep the best, also after an interrupt."""

import dataclasses
import operator
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from factorlab.aliases import Seed
from factorlab.errors import ImpossibleEvidence
from factorlab.learning import guessing, methods
from factorlab.learning.batch import Batch
from factorlab.learning.result import Fit
from factorlab.learning.training import Point, Task, Training
from factorlab.parallel import spread
from factorlab.progress import progress

Method = Literal["em", "lbfgs", "online"]


class Start(NamedTuple):
    """Whether to draw all free parameters from the data or only the unset ones, and by what."""

    everything: bool
    rng: "np.random.Generator"


class _Outcome(NamedTuple):
    merit: tuple[float, float]
    fit: Fit
    flaw: str = ""  # why another start may do better, if it may

    def after(self, flaw: str) -> "_Outcome":
        note = f"{flaw}, so another start was drawn from the data"
        return self._replace(fit=dataclasses.replace(self.fit, notes=(note, *self.fit.notes)))


@dataclasses.dataclass(frozen=True)
class Run:
    """How to fit; see `fit`. Only online EM has a `stream`."""

    task: Task
    method: Method
    max_iter: int
    tol: float
    callback: Callable[[Fit], Any] | None
    stream: Iterator[Batch] | None

    def best(self, from_data: bool, restarts: int, seed: Seed, client: Any) -> Fit:
        """Return the best of the fits. Any exception gets the best so far as its ``fit``."""
        first, spare, *others = np.random.default_rng(seed).spawn(restarts + 1)
        starts = [Start(from_data, first), *(Start(True, rng) for rng in others)]
        done: list[_Outcome] = []
        merit = operator.attrgetter("merit")
        try:
            if others and client is not None:
                done = spread(self._from, starts, client)
            else:
                for start in progress(starts, "Starts", restarts) if others else starts:
                    done += [self._from(start)]
            best = max(done, key=merit)
            if best.flaw and (again := self._from(Start(True, spare))).merit > best.merit:
                best = again.after(best.flaw)
        except BaseException as error:
            if done := done + vars(error).pop("unfinished", []):
                vars(error)["fit"] = fit = max(done, key=merit).fit
                error.add_note(
                    f"The best fit so far, after {fit.iterations:,} updates, is this exception's "
                    "attribute `fit`; in a notebook, `sys.last_value.fit`."
                )
            raise
        return best.fit

    def _from(self, start: Start) -> _Outcome:
        training = Training(self.task, self.callback)
        cpds = guessing.drawn(self.task, *start)
        try:
            training.point = Point(cpds, 0.0, 0.0, ()) if self.stream else training.at(cpds)
        except ImpossibleEvidence:  # true zeros stay, and raise again
            if start.everything or not self.max_iter:
                raise
            return self._from(Start(True, start.rng)).after("the start was beyond float64")
        try:
            if self.stream is not None:
                methods.stepwise(training, self.stream)
            elif self.method == "em":
                methods.expectation_maximisation(training, self.max_iter, self.tol)
            else:
                methods.quasi_newton(training, self.max_iter, self.tol)
            result, flaw = training.result(), ""
            if training.trace and self.stream is None and self.task.hidden:
                given = all(map(operator.is_, cpds, [slot.node.cpd for slot in self.task.slots]))
                if not start.everything and (name := guessing.stalled(training, result.model)):
                    flaw = f"the start treated two values of {name!r} alike, which EM cannot undo"
                elif result.floored and not given:
                    flaw = "a covariance collapsed"
        except BaseException as error:
            vars(error)["unfinished"] = [_Outcome(guessing.merit(training), training.result())]
            raise
        return _Outcome(guessing.merit(training), result, flaw)
