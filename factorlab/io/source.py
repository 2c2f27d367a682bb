"""The content of a file, and errors that point into it."""

import contextlib
import io
import math
import os
import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from factorlab.aliases import Array
from factorlab.errors import FormatError, format_bytes

Path = str | os.PathLike[str]
Locate = Callable[[int, str], FormatError]  # makes the error for a place and a message

MOST_BYTES = 1 << 28  # of a model file, before and after decompression
MOST_CELLS = 1 << 25  # in all the tables of a model
MOST_STATES = 1 << 22  # where a file gives only their count
MOST_DEPTH = 200  # of nested XML elements or JSON values

_CHUNK = 1 << 20
_LONG = 400  # characters, from which NumPy's reader beats splitting
_FAR_EXPONENT = re.compile(rb"-0*[1-9]\d\d")


def extension(path: Path) -> str:
    """Return the extension in lower case, not counting ``.gz``."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


def is_packed(path: Path) -> bool:
    """Say whether the name is that of a gzipped file."""
    return os.fspath(path).lower().endswith(".gz")


@dataclass
class Source:
    """A file's name and bytes."""

    name: str
    data: bytes

    @classmethod
    def read(cls, path: Path, most: int | None = None) -> "Source":
        """Read and unpack a file of at most `most` bytes; by default, the limit for a model."""
        name, most = os.fspath(path), most or MOST_BYTES
        too_large = FormatError(f"{name}: is over the limit of {format_bytes(most)}")
        if os.stat(name).st_size > most:
            raise too_large
        if is_packed(name):
            from gzip import open as opener
        else:
            opener = open  # type: ignore[assignment]
        with opener(name, "rb") as file:
            try:
                chunks = list(islice(iter(lambda: file.read(_CHUNK), b""), most // _CHUNK + 1))
            except (OSError, EOFError, zlib.error) as error:
                raise FormatError(f"{name}: cannot be read: {error}") from None
        if sum(map(len, chunks)) > most:
            raise too_large
        return cls(name, b"".join(chunks))

    @cached_property
    def text(self) -> str:
        """The UTF-8 text. Other bytes are kept as escapes, as they may stand in comments.

        A reader may replace the text if it keeps the line breaks.
        """
        return self.decode("utf-8-sig", "surrogateescape")

    def decode(self, encoding: str, errors: str = "strict") -> str:
        """Return the text, with every kind of line break as a line feed."""
        text = io.TextIOWrapper(io.BytesIO(self.data), encoding, errors).read()
        if "\0" in text:
            raise FormatError(f"{self.name}: is not UTF-8 text; is it UTF-16, or compressed?")
        return text

    def error(self, offset: int, message: str) -> FormatError:
        """Make an error for the line at `offset` in the text."""
        return self.error_in(self.text.count("\n", 0, offset) + 1, message)

    def error_in(self, line: int, message: str) -> FormatError:
        """Make an error for a line."""
        return FormatError(f"{self.name}, line {line}: {message}")

    def numbers(self, words: str | Sequence[str], error: Locate) -> Array:
        """Convert a part of the text, or its words, to floats; `error` goes by their index."""
        with contextlib.suppress(ValueError):
            if isinstance(words, str) and len(words) > _LONG and not words.isspace():
                numbers = np.loadtxt([words.replace("\n", " ")], comments=None, ndmin=1)
            else:
                numbers = _floats(words.split() if isinstance(words, str) else words)
            if np.isfinite(numbers).all() and (not self._may_underflow or numbers.all()):
                return numbers
        words = words.split() if isinstance(words, str) else words
        for index, word in enumerate(words):
            try:
                number = float(word)
            except ValueError:
                raise error(index, f"expected a number, and found {word[:40]!r}") from None
            lost = number == 0 and re.search("[1-9]", word.lower().partition("e")[0])
            if lost or not math.isfinite(number):
                raise error(index, f"{word[:40]} is not a number that float64 can hold")
        return _floats(words)

    @cached_property
    def _may_underflow(self) -> bool:
        data = self.data.replace(b"\0", b"")  # XML may be in UTF-16
        return bool(_FAR_EXPONENT.search(data)) or b"0" * 200 in data


def _floats(words: Sequence[str]) -> Array:
    return np.fromiter(map(float, words), float, len(words))
