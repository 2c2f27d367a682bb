"""The text of a file, and errors that point into it."""

import contextlib
import math
import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np

from factorlab.aliases import Array
from factorlab.errors import FormatError, format_bytes

MOST_BYTES = 1 << 28  # of a file, after decompression
MOST_CELLS = 1 << 25  # in all the tables of a model

_CHUNK = 1 << 16
_FAR_EXPONENT = re.compile(r"-0*[1-9]\d\d")


def extension(path: str | os.PathLike[str]) -> str:
    """Return the extension in lower case, not counting ``.gz``."""
    return os.path.splitext(os.fspath(path).lower().removesuffix(".gz"))[1]


@dataclass
class Source:
    """A file's name and text. A reader may replace the text if it keeps the line breaks."""

    name: str
    text: str

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> "Source":
        """Read UTF-8 text. Other bytes are kept as escapes, as they may stand in comments."""
        name = os.fspath(path)
        if name.lower().endswith(".gz"):
            from gzip import open as opener
        else:
            opener = open  # type: ignore[assignment]
        with opener(name, "rt", encoding="utf-8-sig", errors="surrogateescape") as file:
            try:
                text = "".join(
                    islice(iter(lambda: file.read(_CHUNK), ""), MOST_BYTES // _CHUNK + 1)
                )
            except (OSError, EOFError, zlib.error) as error:
                raise FormatError(f"{name}: cannot be read: {error}") from None
        if len(text) > MOST_BYTES:
            raise FormatError(f"{name}: is over the limit of {format_bytes(MOST_BYTES)}")
        if "\0" in text:
            raise FormatError(f"{name}: is not UTF-8 text; is it UTF-16, or compressed?")
        return cls(name, text)

    def error(self, offset: int, message: str) -> FormatError:
        """Make an error for the line at `offset`."""
        line = self.text.count("\n", 0, offset) + 1
        return FormatError(f"{self.name}, line {line}: {message}")

    def numbers(self, words: Sequence[str]) -> Array | tuple[int, str]:
        """Convert words of the text to floats, or return the first that is none and why."""
        with contextlib.suppress(ValueError):
            numbers = np.fromiter(map(float, words), float, len(words))
            if np.isfinite(numbers).all() and not self._may_underflow:
                return numbers
        for index, word in enumerate(words):
            try:
                number = float(word)
            except ValueError:
                return index, f"expected a number, and found {word[:40]!r}"
            lost = number == 0 and re.search("[1-9]", word.lower().partition("e")[0])
            if lost or not math.isfinite(number):
                return index, f"{word[:40]} is not a number that float64 can hold"
        return numbers

    @cached_property
    def _may_underflow(self) -> bool:
        return bool(_FAR_EXPONENT.search(self.text)) or "0" * 200 in self.text
