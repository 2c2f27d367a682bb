"""Names, labels and numbers as short pieces of text."""

import math
import numbers
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

LONGEST = 32  # characters of a name or a label
# What would move a terminal's cursor, turn the text around, or be refused by XML or UTF-8.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(value: object, most: int | None = LONGEST) -> str:
    """Write a label on one line, with control characters spelled out and a long middle cut."""
    text = str(value)
    if most is not None and len(text) > most:
        tail = (most - 3) // 3
        text = f"{text[: most - 3 - tail]}...{text[-tail:]}"
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def joined(names: Iterable[object], most: int = 8) -> str:
    """Join the first few names, and count the rest."""
    names = list(names)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(plain, names[:most])) + rest


def counted(count: int, noun: str) -> str:
    """Write a count and its noun, whose plural takes an s."""
    return f"{number(count)} {noun}{'s' * (count != 1)}"


def number(value: Any, digits: int = 4) -> str:
    """Write a cell of any semiring. Nothing but zero reads 0, and nothing but one reads 1."""
    if isinstance(value, np.void):
        return ", ".join(number(value[part], digits) for part in value.dtype.names or ())
    if isinstance(value, np.ndarray):
        cells = [number(cell, digits) for cell in value[:6]]
        return f"[{', '.join(cells + ['...'] * (len(value) > 6))}]"
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return f"{value:,}" if abs(int(value)) < 10**18 else f"{Decimal(int(value)):.{digits - 1}e}"
    if not isinstance(value, float | np.floating):
        return plain(value)
    value = float(value)
    if 10**digits - 1 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    text = f"{value + 0.0:.{digits}g}"
    return number(value, digits + 1) if text == "1" and abs(value - 1) > 1e-12 else text


def percent(share: float) -> str:
    """Write a probability, so that only the impossible reads 0% and only the certain 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.0%}" if share in (0, 1) else f"{share:.1%}"


def estimate(mean: float, sd: float) -> str:
    """Write a mean and its standard deviation."""
    return f"{_resolved(mean, sd)} (sd {number(sd, 3)})"


def span(low: float, high: float) -> tuple[str, str]:
    """Write the two ends of an axis."""
    return _resolved(low, high - low), _resolved(high, high - low)


def _resolved(value: float, scale: float) -> str:
    """Write a value with enough digits to tell it from one that is `scale` away."""
    spare = math.log10(abs(value)) - math.log10(scale) if 0 < scale < abs(value) < math.inf else 0
    return number(value, min(15, 3 + int(spare)))


def columns(text: str) -> int:
    """Count the columns that text takes in a terminal."""
    wide = sum(unicodedata.east_asian_width(letter) in "WF" for letter in text)
    return len(text) + wide - sum(unicodedata.combining(letter) > 0 for letter in text)


def width(text: str, size: float) -> float:
    """Estimate the width of text in a font like Helvetica, in the units of `size`."""
    narrow = sum(letter in "fijlrtI.,:;'|!()[]/\\ " for letter in text)
    broad = sum(letter.isupper() + 2 * (letter in "mwMW@%") for letter in text)
    return size * (0.57 * columns(text) - 0.25 * narrow + 0.14 * broad)
