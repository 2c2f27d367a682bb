"""What every view is given, and the register of views."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from factorlab.algebra.foreign import find_foreign
from factorlab.aliases import Array
from factorlab.display.page import Page


class Focus(NamedTuple):
    """What the user asked to see."""

    names: Sequence[str] = ()
    observed: Sequence[str] = ()
    patient: bool = False  # whether results may take long to compute
    whole: bool = False  # whether a graph keeps every node, however many


@functools.singledispatch
def page_of(thing: Any, focus: Focus) -> Page:
    """Return the page of an object. One without a view has only a title."""
    return Page(headline(thing), [])


@page_of.register
def _page(page: Page, focus: Focus) -> Page:
    return page


def as_numpy(values: Any) -> Array:
    """Return the numbers of an array, which may be JAX's or PyTorch's."""
    if find_foreign(values) is None:
        return np.asarray(values)
    from factorlab.algebra.foreign.libraries import to_numpy

    return to_numpy(values)


def headline(thing: Any) -> str:
    """Return an object's `repr`, without angle brackets."""
    return repr(thing).removeprefix("<").removesuffix(">")
