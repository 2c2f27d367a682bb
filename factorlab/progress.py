"""Progress bars, which appear only on long jobs, and only where somebody is watching."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")

DELAY = 2.0  # seconds


def progress(items: Iterable[T], what: str, total: int | None = None) -> Iterator[T]:
    """Yield `items`, with a bar in a terminal or a notebook once they have taken `DELAY`."""
    rest, deadline = iter(items), time.monotonic() + DELAY
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    for done, item in enumerate(rest, 1):
        yield item
        if watched and time.monotonic() > deadline:
            from tqdm import tqdm

            yield from tqdm(rest, what, total, leave=False, initial=done)
