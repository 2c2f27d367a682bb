"""Ready-made models."""

from factorlab.zoo.decisions import oil_wildcatter, pig_breeding
from factorlab.zoo.fields import boltzmann_machine, ising, potts
from factorlab.zoo.latent import (
    factor_analysis,
    gaussian_mixture,
    independent_factor_analysis,
    mixture_of_factor_analysers,
    probabilistic_pca,
    tree_autoregression,
)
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
from factorlab.zoo.supervised import (
    cluster_weighted_regression,
    hierarchical_mixture_of_experts,
    linear_regression,
    logistic_regression,
    mixture_of_experts,
    naive_bayes,
    qmr,
)
from factorlab.zoo.textbook import asia, incinerator, sprinkler

__all__ = [
    "asia",
    "autoregressive_hmm",
    "boltzmann_machine",
    "cluster_weighted_regression",
    "coupled_hmm",
    "factor_analysis",
    "factorial_hmm",
    "gaussian_mixture",
    "gaussian_mixture_hmm",
    "hierarchical_hmm",
    "hierarchical_mixture_of_experts",
    "hmm",
    "incinerator",
    "independent_factor_analysis",
    "input_output_hmm",
    "ising",
    "lds",
    "linear_regression",
    "logistic_regression",
    "mixture_of_experts",
    "mixture_of_factor_analysers",
    "naive_bayes",
    "oil_wildcatter",
    "pig_breeding",
    "potts",
    "probabilistic_pca",
    "qmr",
    "sprinkler",
    "switching_lds",
    "tree_autoregression",
]
