"""The built-in semirings. `factorlab.algebra.semirings` has the table of their cells."""

from factorlab.algebra.gaussian.factor import Gaussian
from factorlab.algebra.semirings import (
    Boolean,
    Counting,
    Expectation,
    KBest,
    LogSumExp,
    MaxPlus,
    MaxProduct,
    MinPlus,
    SumProduct,
    expectation_cells,
)

__all__ = [
    "Boolean",
    "Counting",
    "Expectation",
    "Gaussian",
    "KBest",
    "LogSumExp",
    "MaxPlus",
    "MaxProduct",
    "MinPlus",
    "SumProduct",
    "expectation_cells",
]
