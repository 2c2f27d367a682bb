"""A graded effect, as severe as the worst that any of its causes brings about."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.semirings import log
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import ROW_TOLERANCE, States, describe_row, draw_rows, parameter
from factorlab.cpds.chain import chain, table_is_smaller
from factorlab.cpds.frozen import Frozen
from factorlab.cpds.learner import Learner, Setting
from factorlab.cpds.tabular import Tabular, first_bad_row, normalize_rows
from factorlab.errors import ModelError


class NoisyMax(Frozen):
    """Each parent and the leak draw a state independently, and the child is the most severe.

    Parameters
    ----------
    effects : sequence of array_like, each of shape (parent's states, states)
        For each parent, the child's distribution if that parent were its only cause. The row
        of a state that does nothing has all its weight on the mildest state.
    leak : array_like, shape (states,), optional
        The same for all other causes. By default they do nothing.
    descending : bool
        Whether the child's first state is the most severe, and not the mildest.
    """

    learnable = ("effects", "leak")
    effects: tuple[Array, ...]
    leak: Array
    descending: bool
    _step: int

    def __init__(self, effects: Iterable[Any], leak: Any = None, descending: bool = False) -> None:
        if not isinstance(effects, Iterable):
            raise ModelError(f"effects must be a list of one table a parent, not {effects!r}")
        effects = tuple([parameter(effect, "an effect") for effect in effects])
        step = vars(self)["_step"] = -1 if descending else 1
        if leak is None:
            if not effects or not effects[0].ndim:
                raise ModelError("a noisy-MAX needs a leak, or a table of effects for a parent")
            leak = (np.arange(effects[0].shape[-1]) == 0)[::step]
        super().__init__(effects=effects, leak=parameter(leak, "leak"), descending=step < 0)

    @classmethod
    def random(
        cls,
        parent_sizes: Sequence[int],
        states: int,
        concentration: float = 1.0,
        seed: Seed = None,
    ) -> "NoisyMax":
        """Draw rows from a symmetric Dirichlet. Each parent's first state does nothing."""
        if min([states, *parent_sizes]) < 1:
            raise ModelError("the child and each parent need one or more states")
        rng = np.random.default_rng(seed)
        drawn = [Tabular.random((k - 1, states), concentration, rng).table for k in parent_sizes]
        leak = Tabular.random([states], concentration, rng).table
        return cls([np.vstack([np.eye(1, states), rows]) for rows in drawn], leak)

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the shapes and the rows, and make the child's variable."""
        child = Variable(name, self.leak.size if states is None else states)
        if len(self.effects) != len(parents):
            raise ModelError(
                f"{name!r} needs one table of effects for each of its {len(parents)} parents, "
                f"not {len(self.effects)}"
            )
        for table, given in zip(self._tables(), [[], *([p] for p in parents)], strict=True):
            what = f"effect of {given[0].name!r} on" if given else "leak of"
            if given and not given[0].discrete:
                raise ModelError(f"the {what} the noisy-MAX {name!r} needs a discrete parent")
            if table.shape != (shape := tuple(v.size for v in (*given, child))):
                raise ModelError(f"the {what} {name!r} needs the shape {shape}, not {table.shape}")
            if problem := first_bad_row(table.reshape(-1, child.size), ROW_TOLERANCE):
                row = describe_row(name, given, problem[0])
                raise ModelError(f"in the {what} {name!r}, {row} {problem[1]}")
        return child

    def factors(self, child: Variable, parents: Sequence[Variable]) -> list[Factor] | None:
        """Return a chain that carries the worst state so far, or one small table."""
        if table_is_smaller(child, parents):
            return super().factors(child, parents)
        (leak, *effects), step = self._rising, self._step
        before, _, after = np.ogrid[: child.size, :1, : child.size]
        links = [(after > before) * rows + (after == before) * rows.cumsum(1) for rows in effects]
        links = [link[::step, :, ::step].copy() for link in links]
        return chain(child, parents, leak[0, ::step].copy(), links)

    def log_prob(self, value: Array, parents: Sequence[Array]) -> Array:
        """Return the log probabilities (cases,), as sums of positive terms."""
        level = self._level(value)
        below, reached = np.zeros(len(value)), np.full(len(value), -np.inf)
        for rows, states in zip(self._rising, [np.zeros_like(level), *parents], strict=True):
            under = log(np.hstack([np.zeros((len(rows), 1)), rows.cumsum(1)]))
            first = below + log(rows)[states, level]
            reached = np.logaddexp(reached + under[states, level + 1], first)
            below += under[states, level]
        return reached

    def sample(
        self, child: Variable, parents: Sequence[Array], n: int, rng: "np.random.Generator"
    ) -> Array:
        """Draw the child's state positions (n,), given each parent's (n,)."""
        worst = np.zeros(n, np.int64)
        for rows, states in zip(self._rising, [worst, *parents], strict=True):
            worst = np.maximum(worst, draw_rows(rows, states, rng))
        return self._level(worst)

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the parameters. Their zeros stay zero."""
        from factorlab.cpds.noisy_learner import NoisyMaxLearner

        return NoisyMaxLearner(self, setting)

    def _tables(self) -> list[Array]:
        return [self.leak, *self.effects]

    @cached_property
    def _rising(self) -> list[Array]:
        """The leak as one row, and the effects, each with the mildest state first."""
        return [normalize_rows(np.atleast_2d(table))[:, :: self._step] for table in self._tables()]

    def _level(self, states: Array) -> Array:
        """Turn state positions into ranks of severity, or back."""
        return self.leak.size - 1 - states if self.descending else states

    def __repr__(self) -> str:
        return f"NoisyMax(parents={len(self.effects)}, states={self.leak.size})"
