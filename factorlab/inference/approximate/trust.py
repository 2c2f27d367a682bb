"""How the approximate engines, static and for sequences, say that a result is poor."""

import inspect
import warnings


def too_few(samples: int) -> float:
    """Return the effective sample size below which weighted samples cannot be trusted.

    Under 10, even the standard errors mean little. Under 100, a probability may be off by 0.1,
    which is a surprise if that is also under a hundredth of the samples.
    """
    return min(max(10, samples / 100), 100)


def warn(engine: object, problem: str) -> None:
    """Give a `RuntimeWarning` that starts with the engine's name, at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("factorlab."):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"{type(engine).__name__} {problem}", RuntimeWarning, stacklevel=level)
