"""Boolean gates of any number of parents."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.semirings import log
from factorlab.algebra.variable import Variable, spelling
from factorlab.aliases import Array
from factorlab.cpds.base import States
from factorlab.cpds.chain import binary_child, chain, table_is_smaller
from factorlab.cpds.frozen import Frozen
from factorlab.cpds.learner import Learner, Setting
from factorlab.cpds.noisy_or import log_not
from factorlab.errors import ModelError, listing

# How each gate joins two values, and whether it negates the result.
KINDS: dict[str, tuple[np.ufunc, bool]] = {
    "and": (np.logical_and, False),
    "or": (np.logical_or, False),
    "xor": (np.logical_xor, False),
    "nand": (np.logical_and, True),
    "nor": (np.logical_or, True),
    "not": (np.logical_or, True),
}
TRUE_FIRST = {("true", "false"), ("t", "f"), ("yes", "no"), ("y", "n"), ("on", "off"), ("1", "0")}


class Gate(Frozen):
    """A Boolean function of binary parents, as `Deterministic.and_` and its like return.

    A variable's second state means true, unless its labels say otherwise: true and false, t and
    f, yes and no, y and n, on and off, or 1 and 0, in that order and in any letter case.

    Parameters
    ----------
    kind : {"and", "or", "xor", "nand", "nor", "not"}
    noise : float
        The probability that the result is flipped.
    """

    kind: str
    noise: float
    _true_first: frozenset[int] = frozenset()  # places among the parents; -1 the child

    def __init__(self, kind: str, noise: float = 0.0) -> None:
        if kind not in KINDS:
            raise ModelError(f"a gate is one of {listing(KINDS)}, not {kind!r}")
        super().__init__(kind=kind, noise=check_number(noise))
        vars(self)["learnable"] = ("noise",) * (0 < self.noise < 1)

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the family and the noise, and make the child's variable."""
        if self.kind == "not" and len(parents) != 1:
            raise ModelError(f"the NOT gate {name!r} needs one parent, not {len(parents)}")
        child = binary_child(name, parents, states, "a Boolean gate")
        check_noise(child, self.noise)
        return child

    def bind(self, child: Variable, parents: Sequence[Variable]) -> "Gate":
        """Return a copy that knows which state of each variable is true."""
        bound, family = self.marked(self.unset, self.fixed), enumerate([child, *parents], -1)
        vars(bound)["_true_first"] = frozenset(
            i for i, v in family if tuple(map(spelling, v.states)) in TRUE_FIRST
        )
        vars(bound)["_family"] = (*parents, child)  # as in `CPD.bind`
        return bound

    def with_noise(self, noise: float) -> "Gate":
        """Return a copy with another `noise`."""
        copy = self.replace(noise=noise)
        vars(copy)["_true_first"] = self._true_first
        return copy

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor] | None:
        """Return a chain that carries the result so far, or one small table."""
        if table_is_smaller(child, parents):
            return super().factors(child, parents)
        join, values = KINDS[self.kind][0], np.arange(2)
        link = np.eye(2)[join.outer(values, values).astype(int)]
        links = [link[:, ::-1] if i in self._true_first else link for i in range(len(parents))]
        right = self._position(values)[:, None] == values
        links[-1] = links[-1] @ np.where(right, 1 - self.noise, self.noise)
        return chain(child, parents, np.eye(2)[int(join.identity)], links)

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log probabilities (cases,)."""
        return noisy_log_prob(value == self._results(parents, len(value)), 2, self.noise)

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw the child's state positions (n,), given each parent's (n,)."""
        return add_noise(self._results(parents, n), 2, self.noise, rng)

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the noise."""
        from factorlab.cpds.noise_learner import GateLearner

        return GateLearner(self, setting)

    def _results(self, parents: Sequence[Array], n: int) -> Array:
        join = KINDS[self.kind][0]
        joined = np.full(n, join.identity)
        for i, states in enumerate(parents):
            joined = join(joined, states != (i in self._true_first))
        return self._position(joined)

    def _position(self, joined: Array) -> Array:
        """Turn the joined parents into the child's state."""
        return joined.astype(np.int64) ^ (KINDS[self.kind][1] != (-1 in self._true_first))

    def __reduce__(self) -> tuple[Any, ...]:
        return *super().__reduce__(), vars(self)

    def __repr__(self) -> str:
        return f"Gate({self.kind!r}, noise={self.noise:g})"


def check_number(noise: object) -> float:
    """Refuse a `noise` that is not one number."""
    if not isinstance(noise, numbers.Real):
        raise ModelError(f"noise must be one number, not {noise!r}")
    return float(noise)


def check_noise(child: Variable, noise: float) -> None:
    """Refuse a `noise` that cannot be the probability of a wrong state."""
    if not 0 <= noise <= 1:
        raise ModelError(f"the noise of {child.name!r} must be from 0 to 1, not {noise}")
    if noise and child.size == 1:
        raise ModelError(f"{child.name!r} has one state, so its noise needs more: give states=")


def noisy_log_prob(right: Array, states: int, noise: float) -> Array:
    """Return the log probability of results that are `right`, or one of the other states."""
    return np.where(right, log_not(noise), log(np.array(noise / max(states - 1, 1))))


def add_noise(results: Array, states: int, noise: float, rng: "np.random.Generator") -> Array:
    """Move each of `results` to another state, with the probability `noise`."""
    if not noise:
        return results
    wrong = rng.random(len(results)) < noise
    return np.asarray((results + wrong * rng.integers(1, states, len(results))) % states)
