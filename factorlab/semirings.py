"""The built-in semirings. `factorlab.algebra.semirings` has the table of their cells."""

from factorlab.algebra.semirings import *  # noqa: F403
from factorlab.algebra.semirings import __all__ as __all__  # noqa: PLC0414
