"""The text of a file, and errors that point into it."""

import os
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from factorlab.aliases import Array
from factorlab.errors import FormatError, format_bytes

MOST_BYTES = 1 << 28  # of a file, after decompression
MOST_CELLS = 1 << 27  # in all the tables of a model
MOST_AXES = 60

_CHUNK = 1 << 16
_FAR_EXPONENT = re.compile(r"-0*(?:[3-9]\d\d|[1-9]\d{3})")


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

    def may_underflow(self) -> bool:
        """Say whether some number in the text might be too small for a float."""
        return bool(_FAR_EXPONENT.search(self.text))


def parse_numbers(words: Sequence[str], careful: bool) -> Array | tuple[int, str]:
    """Convert words to floats, or return the first that is no finite float and why."""
    try:
        numbers = np.fromiter(map(float, words), float, len(words))
        if not careful and np.isfinite(numbers).all():
            return numbers
    except ValueError:
        pass
    for index, word in enumerate(words):
        try:
            number = float(word)
        except ValueError:
            return index, f"expected a number, and found {word[:40]!r}"
        lost = number == 0 and re.search("[1-9]", word.lower().partition("e")[0])
        if lost or not np.isfinite(number):
            return index, f"{word[:40]} is not a number that float64 can hold"
    return numbers
