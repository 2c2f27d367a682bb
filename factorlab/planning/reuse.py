"""Share plans among models that differ only in their numbers, as those of one fit do."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

MOST_ENTRIES = 20_000

_memory: ContextVar[dict[Any, Any] | None] = ContextVar("plans", default=None)


class Plans(dict[Any, Any]):
    """A memory that pickles by name: its copies in another process are one, and keep plans."""

    def __init__(self, name: bytes | None = None) -> None:
        self._name = name or os.urandom(16)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self._name,)


@functools.lru_cache(maxsize=4)
def _named(name: bytes) -> Plans:
    return Plans(name)


@contextlib.contextmanager
def reusing(memory: dict[Any, Any]) -> Iterator[None]:
    """Let `reused` functions keep their results in `memory`, in this thread."""
    token = _memory.set(memory)
    try:
        yield
    finally:
        _memory.reset(token)


def reused(function: Callable[P, R]) -> Callable[P, R]:
    """Mark a function whose result depends only on its arguments, which hold no numbers."""

    @functools.wraps(function, updated=())
    def recall(*args: P.args, **options: P.kwargs) -> R:
        if (memory := _memory.get()) is None or any(type(arg) is list for arg in args):
            return function(*args, **options)
        if (result := memory.get(key := (function, args, *options.items()))) is None:
            result = function(*args, **options)
            if len(memory) < MOST_ENTRIES:
                memory[key] = result
        return result

    return recall
