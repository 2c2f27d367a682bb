"""CPDs that take in one parent at a time, through a running value with the child's states."""

import math
from collections.abc import Iterable, Sequence

from factorlab.algebra.factor import Factor, wrap
from factorlab.algebra.variable import Variable
from factorlab.aliases import Array
from factorlab.cpds.base import States, auxiliary
from factorlab.errors import ModelError


def chain(
    child: Variable, parents: Sequence[Variable], start: Array, links: Iterable[Array]
) -> list[Factor]:
    """Return a factor for the first running value, and one for each parent.

    Parameters
    ----------
    child, parents
    start : (states,) array
    links : iterable of (states, parent's states, states) arrays
        The distribution of the next value, given the last and a parent. The child ends the chain.
    """
    running = [*(auxiliary(child, i, child.size) for i in range(len(parents))), child]
    scopes = zip(running[:-1], parents, running[1:], strict=True)
    return [wrap((running[0],), start), *map(wrap, scopes, links)]


def table_is_smaller(child: Variable, parents: Sequence[Variable]) -> bool:
    """Say whether the plain table has no more cells than the chain."""
    sizes = [parent.size for parent in parents]
    return len(sizes) < 32 and math.prod(sizes) <= 1 + child.size * sum(sizes)


def binary_child(name: str, parents: Sequence[Variable], states: States, what: str) -> Variable:
    """Make the child of a CPD whose whole family must have two states each."""
    child = Variable(name, 2 if states is None else states)
    for variable in (*parents, child):
        if variable.size != 2:
            raise ModelError(
                f"{name!r} is {what}, so it and its parents need two states each, "
                f"unlike {variable!r}"
            )
    return child
