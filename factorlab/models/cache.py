"""A bounded cache on an object, which is freed with it."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

MOST_ENTRIES = 256


def remembered(method: Method) -> Method:
    """Keep a method's latest results in the dict ``self.cache``, by its positional arguments.

    `functools.lru_cache` would tie the object into a cycle, and hold its tables until the next
    full collection. An object that needs more room has an attribute ``spare_entries``.
    Threads need no lock: at worst two of them compute the same entry.
    """

    @functools.wraps(method)
    def recall(self: Any, *args: Any) -> Any:
        key, cache = (method.__name__, args), self.cache
        if (result := cache.get(key)) is None:
            if len(cache) >= MOST_ENTRIES + getattr(self, "spare_entries", 0):
                self.cache = cache = dict(list(cache.copy().items())[len(cache) // 2 :])
            result = cache[key] = method(self, *args)
        return result

    return cast(Method, recall)
