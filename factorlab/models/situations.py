"""Read what a user gives for each combination of some variables' states, by label."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from factorlab.algebra.variable import Variable
from factorlab.errors import ModelError, listing
from factorlab.planning.limits import Limits


def is_labelled(given: object) -> bool:
    """Say whether `given` is for `by_situation`, and not a plain array."""
    return callable(given) or hasattr(given, "items")


def by_situation(given: Any, variables: Sequence[Variable], what: str) -> list[Any]:
    """List the entries of `given` in the order of a table over `variables`.

    It is a function of their labels, or a mapping or Series keyed by them (in tuples, unless there
    is one variable), or a DataFrame with the last one's labels as its columns.
    """
    names, count = [v.name for v in variables], math.prod([v.size for v in variables])
    Limits().require(64 * min(count, 10**300), what, "Give it fewer parents.")
    situations = itertools.product(*(v.states for v in variables))
    if callable(given):
        return list(itertools.starmap(given, situations))
    if hasattr(given, "columns"):
        given = given.stack()
    if len(names) > 1 and hasattr(given, "index") and set(given.index.names) == set(names):
        given = given.reorder_levels(names)

    entries = {}
    for key, entry in given.items():
        keys = (key,) if len(names) == 1 else key
        if not isinstance(keys, tuple) or len(keys) != len(names):
            raise ModelError(
                f"the keys of {what} must be labels of [{listing(names)}], not {key!r}"
            )
        labels = tuple([v.states[v.index(label)] for v, label in zip(variables, keys, strict=True)])
        if labels in entries:
            raise ModelError(f"{what} has two entries for {key!r}")
        entries[labels] = entry
    try:
        return [entries[labels] for labels in situations]
    except KeyError as absent:
        raise ModelError(f"{what} has no entry for {absent}") from None
