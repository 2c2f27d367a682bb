"""Functions that are written once, and run as plain Python until Numba pays for itself.

Loading Numba takes most of a second even from its cache, so a small query must not wait for
it. Callers report the time that they expect to spend without it; past `PATIENCE` it is loaded,
and every kernel is compiled from then on. The estimates are counted work, never a clock.
"""

import contextvars
import functools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

PATIENCE = 0.2  # seconds of interpreted work

_lock = threading.RLock()
_unregistered: list[tuple[Callable[..., Any], dict[str, bool]]] = []
_spent = 0.0

#: Set where work is already shared out: in a task of a cluster, or of `threaded`.
one_thread = contextvars.ContextVar("one_thread", default=False)


def worthwhile(seconds: float) -> bool:
    """Add work that is about to be done, and say whether to do it in compiled code."""
    global _spent
    _spent += seconds
    return _spent > PATIENCE


def cores() -> int:
    """Count the threads to use: those that this process may run on, or NUMBA_NUM_THREADS."""
    if one_thread.get():
        return 1
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(os.environ.get("NUMBA_NUM_THREADS") or allowed or 1)


def threaded(function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield `function` of each item, in order, from as many threads as there are `cores`."""
    if len(items) < 2 or cores() == 1:
        yield from map(function, items)
        return
    from concurrent.futures import ThreadPoolExecutor

    context = contextvars.copy_context()
    context.run(one_thread.set, True)
    with ThreadPoolExecutor(cores()) as pool:
        yield from pool.map(lambda item: context.copy().run(function, item), items)


def helper(function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call `function`."""
    _unregistered.append((function, {}))
    return function


def plain(function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call `function`, which allocates nothing and so needs no reference counts."""
    _unregistered.append((function, {"_nrt": False}))
    return function


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Let kernels call `function`, which allocates nothing, at no cost for the call."""
    _unregistered.append((function, {"_nrt": False, "forceinline": True}))
    return function


class Kernel(Generic[P, R]):
    """A function that gives the same result interpreted and compiled.

    A call runs compiled code once that is `worthwhile`. `uses` imports and returns the modules
    for `compile_function`.
    """

    def __init__(
        self, function: Callable[P, R], uses: Callable[[], list[ModuleType]] = list, **options: bool
    ) -> None:
        self.interpreted, self._uses, self._options = function, uses, options
        self.__doc__ = function.__doc__

    @functools.cached_property
    def compiled(self) -> Callable[P, R]:
        """The compiled function."""
        return compile_function(self.interpreted, self._uses(), **self._options)

    def choose(self, executor: str, seconds: float) -> Callable[..., R]:
        """Return the function that `executor` asks for, given its time when it is interpreted."""
        if executor == "compiled" or (executor == "auto" and worthwhile(seconds)):
            return self.compiled
        return np.errstate(all="ignore")(self.interpreted)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Run the function."""
        return (self.compiled if _spent > PATIENCE else self.interpreted)(*args, **kwargs)


def compile_function(
    function: Callable[P, R], uses: Sequence[ModuleType] = (), **options: bool
) -> Callable[P, R]:
    """Compile `function` on its first call, with a cache on disk and without the GIL.

    Numba's cache notices edits only in the function's own file. List in `uses` any other modules
    whose helpers or constants it depends on: their source then names the cache's files.
    """
    import hashlib
    import inspect

    import numba
    from numba.extending import register_jitable

    with _lock:
        while _unregistered:
            callee, callee_options = _unregistered.pop()
            register_jitable(error_model="numpy", **callee_options)(callee)
    if uses:
        digest = hashlib.sha256("".join(map(inspect.getsource, uses)).encode()).hexdigest()
        function.__qualname__ = f"{function.__name__}_{digest[:12]}"
    njit: Any = functools.partial(
        numba.njit, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options
    )
    try:
        compiled: Callable[P, R] = njit(cache=True)(function)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        compiled = njit()(function)
    return compiled
