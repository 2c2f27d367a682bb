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
from factorlab.io import load, load_evidence
from factorlab.models.bayes_net import BayesNet
from factorlab.models.markov_net import MarkovNet
from factorlab.planning.plan import Plan

if TYPE_CHECKING:
    from factorlab import testing as testing
    from factorlab import zoo
    from factorlab.cpds.deterministic import Deterministic
    from factorlab.cpds.flat import Flat
    from factorlab.cpds.glm import GLM
    from factorlab.cpds.mlp import MLP
    from factorlab.cpds.multiplexer import Multiplexer
    from factorlab.cpds.noisy_max import NoisyMax
    from factorlab.cpds.noisy_or import NoisyOr
    from factorlab.cpds.softmax import Softmax
    from factorlab.cpds.tree import Split, Tree
    from factorlab.inference.approximate.weighting import LikelihoodWeighting
    from factorlab.inference.enumeration import Enumeration
    from factorlab.inference.quickscore import Quickscore
    from factorlab.inference.sequences.engine import ForwardBackward
    from factorlab.inference.sequences.results import SequencePosterior
    from factorlab.models.dbn import DBN, prev

__version__ = "0.1.0"

__all__ = [
    "CPD",
    "DBN",
    "GLM",
    "MLP",
    "BatchPosterior",
    "BayesNet",
    "Deterministic",
    "Engine",
    "Enumeration",
    "Error",
    "EvidenceError",
    "Explanation",
    "Factor",
    "Flat",
    "FormatError",
    "ForwardBackward",
    "Gaussian",
    "GaussianFactor",
    "ImpossibleEvidence",
    "Input",
    "JunctionTree",
    "LikelihoodWeighting",
    "MarkovNet",
    "Mixture",
    "ModelError",
    "Multiplexer",
    "NoisyMax",
    "NoisyOr",
    "Plan",
    "Posterior",
    "Quickscore",
    "RangeError",
    "Semiring",
    "SequencePosterior",
    "Softmax",
    "Split",
    "Tabular",
    "TooLarge",
    "Tree",
    "Variable",
    "VariableElimination",
    "contract",
    "einsum",
    "infer",
    "load",
    "load_evidence",
    "marginals",
    "plan",
    "prev",
    "semirings",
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
    "Softmax": "cpds.softmax",
    "Split": "cpds.tree",
    "Tree": "cpds.tree",
    "Enumeration": "inference.enumeration",
    "Quickscore": "inference.quickscore",
    "ForwardBackward": "inference.sequences.engine",
    "SequencePosterior": "inference.sequences.results",
    "LikelihoodWeighting": "inference.approximate.weighting",
    "DBN": "models.dbn",
    "prev": "models.dbn",
    "fit": "learning.fitting",
    "Fit": "learning.result",
    "CRF": "models.log_linear",
    "Features": "models.log_linear",
    "Dirichlet": "cpds.priors",
    "BDeu": "cpds.priors",
    "L2": "cpds.penalty",
    "NormalInverseWishart": "cpds.priors",
    "InfluenceDiagram": "models.influence",
    "solve": "inference.decisions",
    "Strategy": "inference.decisions",
    "evaluate": "inference.decisions",
    "value_of_information": "inference.decisions",
    "average_effect": "inference.causal",
    "adjustment_sets": "inference.causal",
    "sensitivity": "inference.sensitivity",
    "save": "io",
    "read_data": "io",
    "BeliefPropagation": "inference.approximate.propagation",
    "MeanField": "inference.approximate.mean_field",
    "Gibbs": "inference.approximate.gibbs",
    "BoyenKoller": "inference.tracking.projection",
    "FactoredFrontier": "inference.tracking.projection",
    "ParticleFilter": "inference.tracking.particles",
    "MomentMatching": "inference.tracking.switching",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in ("plot", "testing", "zoo"):
            return importlib.import_module(f"factorlab.{name}")
        if name == "structure":
            return importlib.import_module("factorlab.learning.structure")
        if name not in _HOMES:
            raise AttributeError(f"module 'factorlab' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"factorlab.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
