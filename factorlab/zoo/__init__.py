"""Ready-made models."""

from factorlab.zoo.sequences import (
    autoregressive_hmm,
    coupled_hmm,
    factorial_hmm,
    gaussian_mixture_hmm,
    hierarchical_hmm,
    hmm,
    input_output_hmm,
    lds,
    switching_lds,
)
from factorlab.zoo.textbook import asia, incinerator, sprinkler

__all__ = [
    "asia",
    "autoregressive_hmm",
    "coupled_hmm",
    "factorial_hmm",
    "gaussian_mixture_hmm",
    "hierarchical_hmm",
    "hmm",
    "incinerator",
    "input_output_hmm",
    "lds",
    "sprinkler",
    "switching_lds",
]
