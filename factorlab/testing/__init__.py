"""Tools to test an algorithm or a semiring of your own. They need Hypothesis."""

from factorlab.testing.checks import assert_engines_agree, check_semiring
from factorlab.testing.strategies import (
    evidence,
    factor_lists,
    factors,
    markov_networks,
    networks,
    soft_evidence,
    weights,
)

__all__ = [
    "assert_engines_agree",
    "check_semiring",
    "evidence",
    "factor_lists",
    "factors",
    "markov_networks",
    "networks",
    "soft_evidence",
    "weights",
]
