"""Timing, and tables in Markdown."""

import gc
import itertools
import statistics
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor


def seconds(function, inputs=(None,), budget=0.4, warm=False):
    """Return the median time of ``function(x)``, cycling through `inputs` for `budget` seconds."""
    if warm:
        function(inputs[-1])
    gc.collect()
    times, deadline = [], time.perf_counter() + budget
    for x in itertools.cycle(inputs):
        start = time.perf_counter()
        function(x)
        times.append(time.perf_counter() - start)
        if time.perf_counter() > deadline and (len(times) >= 3 or times[0] > 2):
            return statistics.median(times)
    raise ValueError("no inputs")


def peak_bytes(function):
    """Return the most memory that `function` has allocated at once."""
    with ThreadPoolExecutor(1) as fresh:  # a new thread has no workspace to reuse
        tracemalloc.start()
        fresh.submit(function).result()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    return peak


def figure(value):
    """Write a number to three significant digits."""
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if isinstance(value, int) or value >= 100 else f"{value:#.3g}"


class Table:
    """Prints each row as it comes."""

    def __init__(self, title, *columns):
        print(f"\n### {title}\n\n| {' | '.join(columns)} |\n|---|{'--:|' * (len(columns) - 1)}")

    def row(self, *cells):
        print(f"| {' | '.join(map(figure, cells))} |", flush=True)


def summarise(what, ratios):
    if ratios:
        mean, lowest = statistics.geometric_mean(ratios), min(ratios)
        print(f"\n{what}: geometric mean {figure(mean)}, lowest {figure(lowest)}.", flush=True)


def agree(what, error, tolerance):
    """Stop the run if two libraries disagree: a fast wrong answer is no result."""
    if not error <= tolerance:
        raise SystemExit(f"{what}: the answers differ by {error:.3g}")
