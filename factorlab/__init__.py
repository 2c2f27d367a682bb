"""Probabilistic graphical models: one Factor, any semiring, compiled contraction plans."""

import importlib
from typing import TYPE_CHECKING, Any

from factorlab import semirings
from factorlab.algebra.contraction import contract, einsum, marginals
from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.variable import Variable
from factorlab.cpds.base import CPD
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.input import Input
from factorlab.cpds.tabular import Tabular
from factorlab.errors import (
    Error,
    EvidenceError,
    FormatError,
    ImpossibleEvidence,
    ModelError,
    RangeError,
    TooLarge,
)
from factorlab.inference.engine import Engine
from factorlab.inference.exact import JunctionTree, VariableElimination, infer
from factorlab.inference.planner import plan
from factorlab.inference.results import BatchPosterior, Explanation, Posterior
from factorlab.io import load, load_evidence, read_data, save
from factorlab.models.bayes_net import BayesNet
from factorlab.models.markov_net import MarkovNet
from factorlab.planning.plan import Plan

if TYPE_CHECKING:
    from factorlab import plot as plot
    from factorlab import structure, zoo
    from factorlab import testing as testing
    from factorlab.cpds.deterministic import Deterministic
    from factorlab.cpds.flat import Flat
    from factorlab.cpds.glm import GLM
    from factorlab.cpds.mlp import MLP
    from factorlab.cpds.multiplexer import Multiplexer
    from factorlab.cpds.noisy_max import NoisyMax
    from factorlab.cpds.noisy_or import NoisyOr
    from factorlab.cpds.penalty import L2
    from factorlab.cpds.priors import BDeu, Dirichlet, NormalInverseWishart
    from factorlab.cpds.softmax import Softmax
    from factorlab.cpds.tree import Split, Tree
    from factorlab.inference.approximate.gibbs import Gibbs
    from factorlab.inference.approximate.mean_field import MeanField
    from factorlab.inference.approximate.propagation import BeliefPropagation
    from factorlab.inference.approximate.weighting import LikelihoodWeighting
    from factorlab.inference.causal import adjustment_sets, average_effect
    from factorlab.inference.decisions import Strategy, evaluate, solve, value_of_information
    from factorlab.inference.enumeration import Enumeration
    from factorlab.inference.quickscore import Quickscore
    from factorlab.inference.sensitivity import sensitivity
    from factorlab.inference.sequences.engine import ForwardBackward
    from factorlab.inference.sequences.results import SequencePosterior
    from factorlab.inference.tracking.particles import ParticleFilter
    from factorlab.inference.tracking.projection import BoyenKoller, FactoredFrontier
    from factorlab.inference.tracking.switching import MomentMatching
    from factorlab.learning.fitting import fit
    from factorlab.learning.result import Fit
    from factorlab.models.dbn import DBN, prev
    from factorlab.models.influence import InfluenceDiagram
    from factorlab.models.log_linear import CRF, Features

__version__ = "0.1.0"

__all__ = [
    "CPD",
    "CRF",
    "DBN",
    "GLM",
    "L2",
    "MLP",
    "BDeu",
    "BatchPosterior",
    "BayesNet",
    "BeliefPropagation",
    "BoyenKoller",
    "Deterministic",
    "Dirichlet",
    "Engine",
    "Enumeration",
    "Error",
    "EvidenceError",
    "Explanation",
    "Factor",
    "FactoredFrontier",
    "Features",
    "Fit",
    "Flat",
    "FormatError",
    "ForwardBackward",
    "Gaussian",
    "GaussianFactor",
    "Gibbs",
    "ImpossibleEvidence",
    "InfluenceDiagram",
    "Input",
    "JunctionTree",
    "LikelihoodWeighting",
    "MarkovNet",
    "MeanField",
    "Mixture",
    "ModelError",
    "MomentMatching",
    "Multiplexer",
    "NoisyMax",
    "NoisyOr",
    "NormalInverseWishart",
    "ParticleFilter",
    "Plan",
    "Posterior",
    "Quickscore",
    "RangeError",
    "Semiring",
    "SequencePosterior",
    "Softmax",
    "Split",
    "Strategy",
    "Tabular",
    "TooLarge",
    "Tree",
    "Variable",
    "VariableElimination",
    "adjustment_sets",
    "average_effect",
    "contract",
    "einsum",
    "evaluate",
    "fit",
    "infer",
    "load",
    "load_evidence",
    "marginals",
    "plan",
    "prev",
    "read_data",
    "save",
    "semirings",
    "sensitivity",
    "solve",
    "structure",
    "value_of_information",
    "zoo",
]

# These load on first use, so that a script starts quickly.
_HOMES = {
    "Deterministic": "cpds.deterministic",
    "Flat": "cpds.flat",
    "GLM": "cpds.glm",
    "MLP": "cpds.mlp",
    "Multiplexer": "cpds.multiplexer",
    "NoisyMax": "cpds.noisy_max",
    "NoisyOr": "cpds.noisy_or",
    "L2": "cpds.penalty",
    "BDeu": "cpds.priors",
    "Dirichlet": "cpds.priors",
    "NormalInverseWishart": "cpds.priors",
    "Softmax": "cpds.softmax",
    "Split": "cpds.tree",
    "Tree": "cpds.tree",
    "Gibbs": "inference.approximate.gibbs",
    "MeanField": "inference.approximate.mean_field",
    "BeliefPropagation": "inference.approximate.propagation",
    "LikelihoodWeighting": "inference.approximate.weighting",
    "adjustment_sets": "inference.causal",
    "average_effect": "inference.causal",
    "Strategy": "inference.decisions",
    "evaluate": "inference.decisions",
    "solve": "inference.decisions",
    "value_of_information": "inference.decisions",
    "Enumeration": "inference.enumeration",
    "Quickscore": "inference.quickscore",
    "sensitivity": "inference.sensitivity",
    "ForwardBackward": "inference.sequences.engine",
    "SequencePosterior": "inference.sequences.results",
    "ParticleFilter": "inference.tracking.particles",
    "BoyenKoller": "inference.tracking.projection",
    "FactoredFrontier": "inference.tracking.projection",
    "MomentMatching": "inference.tracking.switching",
    "fit": "learning.fitting",
    "Fit": "learning.result",
    "DBN": "models.dbn",
    "prev": "models.dbn",
    "InfluenceDiagram": "models.influence",
    "CRF": "models.log_linear",
    "Features": "models.log_linear",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("plot", "structure", "testing", "zoo"):
            return importlib.import_module(f"factorlab.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'factorlab' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"factorlab.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__, "plot", "testing"})
