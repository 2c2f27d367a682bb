"""The best trees: Chow and Liu's, and tree-augmented naive Bayes."""

from typing import Any, Unpack

import numpy as np

from factorlab.algebra.variable import look_up
from factorlab.aliases import Array
from factorlab.errors import ModelError
from factorlab.learning.structure.graphs import Graph
from factorlab.learning.structure.space import Options, Space


def chow_liu(
    data: Any, root: str | None = None, score: str = "loglik", **options: Unpack[Options]
) -> Graph:
    """Return the best DAG in which no variable has more than one parent.

    By likelihood this is a tree. Under another score it may be a forest.

    Parameters
    ----------
    data : DataFrame or mapping of columns
    root : str, optional
        A variable that gets no parent. Otherwise arcs point away from the first name, if their
        direction makes no difference.
    score, **options
        As for `Space`.
    """
    space = Space(data, score, **options)
    return _add_tree(space, [0] * space.size, root, spanning=score == "loglik")


def tan(
    data: Any,
    target: str,
    root: str | None = None,
    score: str = "loglik",
    **options: Unpack[Options],
) -> Graph:
    """Make `target` a parent of every other variable, and join those by the best tree given it.

    The other parameters are as for `chow_liu`.
    """
    space = Space(data, score, **options)
    (label,) = look_up([target], space.rules.number)
    if root == target:
        raise ModelError(f"root is that of the tree among the features, so it cannot be {root!r}")
    base = [0 if v == label else 1 << label for v in range(space.size)]
    space.rules.allowed[label] = 0
    space.rules.check(base, "naive Bayes's")
    return _add_tree(space, base, root, spanning=score == "loglik")


def _add_tree(space: Space, base: list[int], root: str | None, spanning: bool) -> Graph:
    """Give each variable at most one parent besides those of `base`."""
    rules, n = space.rules, space.size
    roots = look_up([] if root is None else [root], rules.number)
    for v in roots:
        rules.allowed[v] &= base[v]
    rules.check(rules.required, "the required")
    gains = np.full((n, n), -np.inf)  # [child, parent]
    for v in range(n):
        if (fixed := rules.required[v] & ~base[v]).bit_count() > 1:
            raise ModelError(
                f"the required arcs give {space.names[v]!r} too many parents for a tree"
            )
        if not fixed:
            rules.required[v] = base[v]
            gains[v] = space.changes(v, base[v]).gains
    # In whole units ties are exact. Among them, the likelihood prefers any arc to none.
    gains = np.rint(gains / space.tolerance) + spanning
    bonus = 2 * n * (gains.max(initial=0) + 1)
    for v in range(n):
        if fixed := rules.required[v] & ~base[v]:
            gains[v, fixed.bit_length() - 1] = bonus
    parents = [a | 1 << p if p >= 0 else a for a, p in zip(base, _branching(gains), strict=True)]
    rules.check(parents, "the tree's")
    return space.graph(parents)


def _branching(gains: Array) -> list[int]:
    """Return each variable's parent, or -1, in the heaviest branching (Chu, Liu and Edmonds).

    The gains are whole numbers. Of tied roots, the first wins.
    NetworkX has this, and takes seconds on the complete graph of 100 variables.
    """
    n = len(gains)
    weights = np.full((n + 1, n + 1), -np.inf)  # the parent 0 stands for none
    weights[1:, 1:], weights[1:, 0] = gains, np.arange(n, 0, -1) / (n + 1)  # to break ties
    group, merges = np.arange(n + 1), []  # a cycle goes by one of its members
    chosen: dict[int, tuple[int, int]] = {}  # for each group, the (parent, child) that enters it
    waiting = list(range(1, n + 1))
    while waiting:
        v = waiting.pop()
        inside = np.flatnonzero(group == v)
        entering = np.where(group == v, -np.inf, weights[inside])
        row, parent = divmod(int(entering.argmax()), n + 1)
        weights[inside] -= entering[row, parent]
        chosen[v], cycle = (parent, int(inside[row])), [v]
        while (u := int(group[chosen[cycle[-1]][0]])) in chosen and u != v:
            cycle.append(u)
        if u == v:
            merges.append((v, group, {u: chosen.pop(u) for u in cycle}))
            group = np.where(np.isin(group, cycle), v, group)
            waiting.append(v)
    for v, group, arcs in reversed(merges):
        entry = chosen[v]
        chosen |= arcs | {int(group[entry[1]]): entry}
    return [chosen[v][0] - 1 for v in range(1, n + 1)]
