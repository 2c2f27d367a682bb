"""What is known about the graph beforehand."""

import math
import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypedDict

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import look_up
from factorlab.errors import ModelError, listing
from factorlab.learning.structure.graphs import Parents, arcs_of, as_dag, group_of, to_networkx
from factorlab.models.evidence import check_count

Arcs = Iterable[tuple[str, str]]


def check_between(value: object, what: str, high: float = math.inf) -> None:
    """Refuse what is not a number above 0 and below `high`."""
    if not isinstance(value, numbers.Real) or not 0 < float(value) < high:
        raise ModelError(f"{what} must be a number between 0 and {high}, not {value!r}")


def reusable(options: Mapping[str, Any]) -> dict[str, Any]:
    """List the options that are iterators, so that several searches can read them."""
    return {key: list(x) if isinstance(x, Iterator) else x for key, x in options.items()}


def check_search(search: object) -> None:
    """Refuse a `search` that is no function."""
    if not callable(search):
        raise ModelError(f"search must be a function such as structure.ges, not {search!r}")


def check_options(given: Mapping[str, Any], known: Any) -> None:
    """Refuse keywords that are not in the TypedDict `known`."""
    if unknown := sorted(given.keys() - known.__annotations__):
        raise TypeError(f"the option {unknown[0]!r} is none of {listing(known.__annotations__)}")


class Knowledge(TypedDict, total=False):
    """The options that every method takes; `Rules` describes them."""

    required: Arcs | None
    forbidden: Arcs | None
    tiers: Sequence[Iterable[str]] | None


class Rules:
    """For each variable, the parents that it must have and those that it may.

    Parameters
    ----------
    names : list of str
    required, forbidden : list of (parent, child)
    tiers : list of lists of names
        No arc goes from a later tier to an earlier one. A variable in none is free.
    max_parents : int, optional
    """

    def __init__(
        self,
        names: Sequence[str],
        required: Arcs | None = None,
        forbidden: Arcs | None = None,
        tiers: Sequence[Iterable[str]] | None = None,
        max_parents: int | None = None,
    ) -> None:
        self.names, self.number = names, {name: v for v, name in enumerate(names)}
        self.required, banned = self._parents(required), self._parents(forbidden)
        self.allowed = [(1 << len(names)) - 1 & ~(1 << v | group) for v, group in enumerate(banned)]
        if isinstance(tiers, str | set | frozenset | dict):
            raise ModelError(f"tiers must be a list of lists of names, not {tiers!r}")
        layers, later = [as_names([tier]) for tier in tiers or ()], 0
        look_up([name for layer in layers for name in layer], self.number)
        for layer in reversed(layers):
            for name in layer:
                self.allowed[self.number[name]] &= ~later
            later |= group_of(self.number[name] for name in layer)
        if max_parents is not None:
            check_count(max_parents, "max_parents", 0)
        self.limit = len(names) if max_parents is None else int(max_parents)
        if any(self.required):
            as_dag(to_networkx(self.required, names))
            self.check(self.required, "the required")

    def check(self, parents: Parents, whose: str) -> None:
        """Refuse arcs that are not allowed, or too many."""
        for parent, child in arcs_of(parents):
            if not self.allowed[child] >> parent & 1:
                arc = f"{self.names[parent]!r} -> {self.names[child]!r}"
                raise ModelError(
                    f"{whose} arc {arc} is forbidden, against the tiers or order, "
                    "or from a continuous variable to a discrete one that is not in cpds="
                )
            if parents[child].bit_count() > self.limit:
                raise ModelError(
                    f"{whose} arcs give {self.names[child]!r} more than {self.limit} parents"
                )

    def start(self, dag: Any) -> list[int]:
        """Read a user's graph, or none, and add the required arcs."""
        if dag is None:
            return self.required.copy()
        parents = [a | b for a, b in zip(self._parents(as_dag(dag)), self.required, strict=True)]
        as_dag(to_networkx(parents, self.names))
        self.check(parents, "the start's")
        return parents

    def admits(self, child: int, parents: int) -> bool:
        """Say whether `child` may have exactly these parents."""
        wrong = parents & ~self.allowed[child] | self.required[child] & ~parents
        return not wrong and parents.bit_count() <= self.limit

    def free(self, child: int) -> int:
        """Return the parents that `child` may have or lack."""
        return self.allowed[child] & ~self.required[child]

    def spare(self, child: int) -> int:
        """Return how many parents `child` may have besides the required ones."""
        return self.limit - self.required[child].bit_count()

    def _parents(self, arcs: Any) -> list[int]:
        parents = [0] * len(self.names)
        for arc in () if arcs is None else getattr(arcs, "edges", arcs):
            if not isinstance(arc, tuple | list) or len(arc) != 2:
                raise ModelError(f"arcs are a list of pairs (parent, child), and {arc!r} is none")
            (parent,), (child,) = (look_up([name], self.number) for name in arc)
            parents[child] |= 1 << parent
        return parents
