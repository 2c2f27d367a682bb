"""How much memory this process may still use."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

UNKNOWN = 4 << 30  # assumed where the system does not say


def available_bytes() -> int:
    """Return the least of the free memory, the container's limit and the address-space limit."""
    return max(0, min(_bounds(), default=UNKNOWN))


def _bounds() -> Iterator[int]:
    if free := _kibibytes("/proc/meminfo", "MemAvailable"):
        yield free
    if sys.platform != "win32":
        import resource

        yield os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            yield limit - _kibibytes("/proc/self/status", "VmSize")
    for line in _read("/proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers in ("", "memory"):  # version 2, version 1
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for folder in (Path(group), *Path(group).parents):
                text = _read(f"/sys/fs/cgroup/{controllers}{folder}/{name}").strip()
                if text.isdigit():
                    yield int(text) - _kibibytes("/proc/self/status", "VmRSS")


def _kibibytes(path: str, field: str) -> int:
    found = re.search(rf"^{field}:\s*(\d+) kB", _read(path), re.MULTILINE)
    return 1024 * int(found[1]) if found else 0


def _read(path: str) -> str:
    try:
        return Path(path).read_text()
    except OSError:
        return ""
