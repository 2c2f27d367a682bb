"""Probabilistic graphical models: one Factor, any semiring, compiled contraction plans."""

import importlib
from typing import TYPE_CHECKING, Any

from factorlab import semirings, zoo
from factorlab.algebra.contraction import contract, einsum, marginals
from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.factor import GaussianFactor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.semiring import Semiring
from factorlab.algebra.variable import Variable
from factorlab.cpds.base import CPD
from factorlab.cpds.deterministic import Deterministic
from factorlab.cpds.flat import Flat
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.glm import GLM
from factorlab.cpds.input import Input
from factorlab.cpds.mlp import MLP
from factorlab.cpds.multiplexer import Multiplexer
from factorlab.cpds.noisy_max import NoisyMax
from factorlab.cpds.noisy_or import NoisyOr
from factorlab.cpds.softmax import Softmax
from factorlab.cpds.tabular import Tabular
from factorlab.cpds.tree import Split, Tree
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
from factorlab.inference.enumeration import Enumeration
from factorlab.inference.exact import JunctionTree, VariableElimination, infer
from factorlab.inference.planner import plan
from factorlab.inference.quickscore import Quickscore
from factorlab.inference.results import BatchPosterior, Explanation, Posterior
from factorlab.inference.sequences.engine import ForwardBackward
from factorlab.inference.sequences.results import SequencePosterior
from factorlab.inference.weighting import LikelihoodWeighting
from factorlab.io import load, load_evidence
from factorlab.models.bayes_net import BayesNet
from factorlab.models.dbn import DBN, prev
from factorlab.models.markov_net import MarkovNet
from factorlab.planning.plan import Plan

if TYPE_CHECKING:
    from factorlab import testing as testing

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

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "testing":  # it needs Hypothesis
            return importlib.import_module("factorlab.testing")
        raise AttributeError(f"module 'factorlab' has no attribute {name!r}")
