"""Write a file whole or not at all, and spell the numbers in it."""

import contextlib
import errno
import os
import stat

import numpy as np

from factorlab.aliases import Array
from factorlab.io.source import Path, is_packed


def write_atomically(path: Path, data: bytes) -> None:
    """Write beside `path`, gzipped if so named, and then take its place and its permissions."""
    if is_packed(path):
        import gzip

        data = gzip.compress(data, 6, mtime=0)
    old = os.stat(path) if os.path.exists(path) else None
    if old and not stat.S_ISREG(old.st_mode):  # a pipe or a device must not be replaced
        with open(path, "wb") as file:
            file.write(data)
        return
    target = os.path.realpath(path)
    draft = os.path.join(os.path.dirname(target), f".factorlab-{os.urandom(8).hex()}.tmp")
    try:
        if old and not os.access(target, os.W_OK):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))
        with open(draft, "xb") as file:
            if old:
                _inherit(draft, old)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        error.filename = os.fspath(path)
        raise
    finally:
        with contextlib.suppress(OSError):
            os.remove(draft)


def _inherit(draft: str, old: os.stat_result) -> None:
    """Take over a file's group, owner and permissions, as far as this user may."""
    with contextlib.suppress(OSError, AttributeError):  # Windows has no chown
        os.chown(draft, -1, old.st_gid)
        os.chown(draft, old.st_uid, -1)
    kept = os.stat(draft).st_gid == old.st_gid  # another group does not get this one's rights
    os.chmod(draft, stat.S_IMODE(old.st_mode) & (~0 if kept else ~stat.S_IRWXG))


def spell(numbers: Array) -> list[str]:
    """Return the shortest text that gives each float back. Tables repeat a few values."""
    bits = np.ascontiguousarray(numbers, float).reshape(-1).view(np.int64)
    filled = np.flatnonzero(bits)
    distinct, inverse = np.unique(bits[filled], return_inverse=True)
    codes = np.zeros(len(bits), np.intp)
    codes[filled] = inverse + 1
    words = np.array(["0.0", *map(repr, distinct.view(float).tolist())], object)
    return words[codes].tolist()  # type: ignore[no-any-return]
