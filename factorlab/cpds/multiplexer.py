"""A switch that passes one of its inputs on."""

from collections.abc import Sequence

import numpy as np

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.gaussian import forms
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import CPD, States, auxiliary
from factorlab.errors import ModelError, listing

# Each input's factor has an axis for the selector. Beyond this many inputs, the selector is split
# into digits, which steer a tree of smaller switches.
FAN_IN = 32


class Multiplexer(CPD):
    """The child equals input ``i`` when the selector is in its state at position ``i``.

    The first parent is the discrete selector, and the others are the inputs. These all have the
    same states, or are all continuous and of one length; so is the child.
    """

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the selector and the inputs, and make the child's variable."""
        if not parents or not parents[0].discrete:
            raise ModelError(f"the first parent of the multiplexer {name!r} must be discrete")
        selector, *inputs = parents
        if len(inputs) != selector.size:
            raise ModelError(
                f"{name!r} needs one input for each of the {selector.size} states of its selector "
                f"{selector.name!r}, not {len(inputs)}"
            )
        first = inputs[0]
        for other in inputs:
            if (other.states, other.dim) != (first.states, first.dim):
                raise ModelError(f"the inputs of {name!r} must be alike: {first!r} and {other!r}")
        child = Variable(name, first.states or None, dim=first.dim)
        if states is not None and Variable(name, states) != child:
            kind = f"has the states {listing(first.states)}" if first.discrete else "is continuous"
            raise ModelError(f"{name!r} {kind}, like its inputs; leave states= out")
        return child

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor]:
        """Return a factor for each input, which ties it to the child if it is picked."""
        selector, *inputs = parents
        picks, factors = np.arange(selector.size), list[Factor]()
        if not child.discrete:
            return _continuous_switch(selector, inputs, child)
        if len(inputs) == 1 or (len(inputs) == 2 and child.size == 2):
            return super().factors(child, parents) or []
        while len(inputs) > FAN_IN:
            digit = auxiliary(child, len(factors), FAN_IN)
            factors.append(wrap((selector, digit), np.eye(FAN_IN)[picks % FAN_IN]))
            groups = [inputs[i : i + FAN_IN] for i in range(0, len(inputs), FAN_IN)]
            picks, inputs = picks // FAN_IN, []
            for group in groups:
                inputs.append(auxiliary(child, len(factors), child.size))
                within = np.arange(FAN_IN) % len(group)  # a short group must still pick one
                factors += _switch(digit, within, group, inputs[-1])
        return factors + _switch(selector, picks, inputs, child)

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return 0 where the value is the picked input, and otherwise -inf."""
        same = value == _picked(parents)
        return np.where(same if same.ndim == 1 else same.all(1), 0.0, -np.inf)

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Return the picked inputs."""
        return _picked(parents)


def _picked(parents: Sequence[Array]) -> Array:
    return np.asarray(np.stack(parents[1:])[parents[0], np.arange(len(parents[0]))])


def _switch(
    selector: Variable, picks: Array, inputs: Sequence[Variable], out: Variable
) -> list[Factor]:
    """Make `out` equal the input that `picks` names for the selector's state."""
    same, picks = np.eye(out.size), picks[:, None, None]
    return [wrap((selector, v, out), np.where(picks == i, same, 1.0)) for i, v in enumerate(inputs)]


def _continuous_switch(
    selector: Variable, inputs: Sequence[Variable], out: Variable
) -> list[Factor]:
    """Give each input exact rows where it is picked, and blank ones elsewhere."""
    same = np.eye(out.dim or 0)
    rows = forms.conditional_rows(np.zeros(len(same)), 0 * same, same, "a copy")
    picks, logs = np.arange(selector.size)[:, None, None], np.zeros(selector.size)
    return [
        GaussianFactor((selector, v, out), logs, np.where(picks == i, rows, 0.0))
        for i, v in enumerate(inputs)
    ]
