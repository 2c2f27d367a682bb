"""The exceptions that factorlab raises, and the wording that they share."""

from collections.abc import Iterable


class Error(Exception):
    """Base class of every factorlab error."""


class ModelError(Error, ValueError):
    """A model or factor is malformed, or the engine cannot treat it exactly."""


class EvidenceError(Error, ValueError):
    """Evidence, data or a query names an unknown variable or label."""


class ImpossibleEvidence(Error, ValueError):
    """A posterior was asked for under evidence of probability zero."""


class TooLarge(Error):
    """A query needs more memory or arithmetic than its limits allow."""


class FormatError(Error, ValueError):
    """A file cannot be read, or its format cannot hold the model."""


class RangeError(Error, ArithmeticError):
    """A result was asked for as plain floats, and float64 cannot hold it."""


def listing(items: Iterable[object], most: int = 20) -> str:
    """Join the first `most` items for a message, and count the rest."""
    items = list(items)
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def format_bytes(count: float) -> str:
    """Write a size with a binary prefix, such as ``8 TiB``."""
    for unit in ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB"):
        if count < 1024:
            return f"{count:.4g} {unit}"
        count /= 1024
    return f"{count:.4g} EiB"
