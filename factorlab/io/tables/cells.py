"""What the text of a cell means: a number in either notation, a gap, or a guarded label."""

import re
from collections.abc import Sequence

MISSING = ("?", "NA")
#: These may be labels, so they count only in a column of numbers or of a model's variable.
MOSTLY_MISSING = ("N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "*")

_GAPS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'\u2019"  # between groups of thousands
_MINUS = "\N{MINUS SIGN}"


def _notation(point: str, comma: str) -> str:
    whole = rf"(?:[1-9]\d{{0,2}}+(?:[{comma}{_GAPS}]\d{{3}})++(?!\d)|\d++)"
    return rf"[-+{_MINUS}]?(?:{whole}(?:[{point}]\d*+)?|[{point}]\d++)(?:[eE][-+]?\d++)?"


_NOTATIONS = {".": _notation(".", ","), ",": _notation(",", ".")}
_COLUMNS = {mark: re.compile(rf"(?:{one}\n)*+", re.ASCII) for mark, one in _NOTATIONS.items()}
NUMBER = re.compile("|".join(_NOTATIONS.values()), re.ASCII)

_FORMULA = re.compile(r"'*+(?:[\t\r]|\s*+[-+=@])")
PLAIN_NUMBER = re.compile(r"[-+]?\d+(?:\.\d+)?(?:e[-+]?\d+)?", re.ASCII)


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would take for a formula."""
    return "'" + text if _FORMULA.match(text) and not PLAIN_NUMBER.fullmatch(text) else text


def unguarded(text: str) -> str:
    """Undo `guarded`."""
    return text[1:] if text[:1] == "'" and _FORMULA.match(text) else text


def marks_of(words: Sequence[str], marks: str) -> set[str]:
    """Return those of the decimal `marks` with which all of `words` are numbers."""
    text = "\n".join([*words, ""])
    if text.count("\n") != len(words):
        return set()
    return {mark for mark in marks if _COLUMNS[mark].fullmatch(text)}


def plain(words: Sequence[str], mark: str) -> list[str]:
    """Rewrite numbers with this decimal mark as Python has them."""
    text = "\n".join(words).replace(_MINUS, "-")
    for other in _GAPS + ".,".replace(mark, ""):
        text = text.replace(other, "")
    return text.replace(",", ".").split()
