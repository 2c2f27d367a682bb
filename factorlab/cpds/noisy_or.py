"""A binary effect that each of its causes can bring about alone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.semirings import log
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import States, parameter
from factorlab.cpds.chain import binary_child, chain, table_is_smaller
from factorlab.cpds.frozen import Frozen
from factorlab.cpds.learner import Learner, Setting
from factorlab.errors import ModelError


class NoisyOr(Frozen):
    """``P(first state) = (1 - leak) prod(1 - strength)``, over the parents in their second state.

    Parameters
    ----------
    strengths : array_like, shape (parents,)
        The probability that each parent, in its second state, turns the child on.
    leak : float
        The probability that something else does.
    """

    learnable = ("strengths", "leak")
    strengths: Array
    leak: float

    def __init__(self, strengths: Any, leak: float = 0.0) -> None:
        given = parameter(leak, "leak")
        if given.ndim:
            raise ModelError(f"the leak of a noisy-OR is one number, not {leak!r}")
        super().__init__(strengths=parameter(strengths, "strengths"), leak=float(given))

    @classmethod
    def random(cls, parents: int, max_leak: float = 0.1, seed: Seed = None) -> "NoisyOr":
        """Draw a uniform strength for each of `parents`, and a uniform leak up to `max_leak`."""
        if parents < 0 or not 0 <= max_leak <= 1:
            raise ModelError("parents cannot be negative, and max_leak must be from 0 to 1")
        rng = np.random.default_rng(seed)
        return cls(rng.random(parents), max_leak * rng.random())

    def independent_causes(self) -> tuple[Array, float]:
        """Return the strengths and the leak. `Quickscore` takes any CPD that has this method."""
        return self.strengths, self.leak

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the family and the probabilities, and make the child's variable."""
        child, strengths = binary_child(name, parents, states, "a noisy-OR"), self.strengths
        if strengths.shape != (len(parents),):
            raise ModelError(
                f"{name!r} needs one strength for each parent, in the shape {(len(parents),)}, "
                f"not {strengths.shape}"
            )
        for parent, strength in zip(parents, strengths.tolist(), strict=True):
            if not 0 <= strength <= 1:
                raise ModelError(
                    f"the strength of {parent.name!r} on {name!r} must be from 0 to 1, "
                    f"not {strength}"
                )
        if not 0 <= self.leak <= 1:
            raise ModelError(f"the leak of {name!r} must be from 0 to 1, not {self.leak}")
        return child

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor] | None:
        """Return a chain that says whether any cause so far has worked, or one small table."""
        if table_is_smaller(child, parents):
            return super().factors(child, parents)
        return chain(child, parents, np.array([1 - self.leak, self.leak]), links(self.strengths))

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log probabilities (cases,), which keep their digits near 0 and near 1."""
        off = self._log_off(parents, len(value))
        return np.where(value == 0, off, log_either(np.exp(off), -np.expm1(off)))

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw the child's state positions (n,), given each parent's (n,)."""
        return (rng.random(n) >= np.exp(self._log_off(parents, n))).astype(np.int64)

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the parameters. One of 0 or 1 stays as it is."""
        from factorlab.cpds.noisy_learner import NoisyOrLearner

        return NoisyOrLearner(self, setting)

    def _log_off(self, parents: Sequence[Array], n: int) -> Array:
        logs = np.full(n, log_not(self.leak))
        for states, failing in zip(parents, log_not(self.strengths), strict=True):
            logs += np.where(states, failing, 0.0)
        return logs

    def __repr__(self) -> str:
        return f"NoisyOr(parents={self.strengths.size}, leak={self.leak:g})"


def links(strengths: Array) -> Array:
    """Return the tables (causes, on before, cause, on after) of a chain."""
    tables = np.zeros((len(strengths), 2, 2, 2))
    tables[:, 0, 0, 0] = tables[:, 1, :, 1] = 1.0
    tables[:, 0, 1, 0], tables[:, 0, 1, 1] = 1 - strengths, strengths
    return tables


def log_not(p: Array | float) -> Array:
    """Return ``log(1 - p)``."""
    with np.errstate(divide="ignore"):
        return np.asarray(np.log1p(-p))


def log_either(p: Array, complement: Array) -> Array:
    """Return ``log(1 - p)`` from whichever of `p` and its `complement` has the digits."""
    return np.where(p < 0.5, log_not(np.minimum(p, 0.5)), log(np.abs(complement)))
