"""Multinomial logistic regression."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import States, parameter, parent_shape, split
from factorlab.cpds.learner import Learner, Setting
from factorlab.cpds.regression import Index, Regression, affine, random_layer, require_shape


class Softmax(Regression):
    """``softmax(weights x + bias)``, with one set of parameters for each discrete parent state.

    Here x is the continuous parents laid end to end, of length X.

    Parameters
    ----------
    weights : array_like, shape (P..., states, X)
        None if there are no continuous parents.
    bias : array_like, shape (P..., states)
    """

    learnable = ("weights", "bias")
    weights: Array
    bias: Array

    def __init__(self, weights: Any, bias: Any) -> None:
        bias = parameter(bias, "bias")
        weights = np.empty((*bias.shape, 0)) if weights is None else weights
        super().__init__(weights=parameter(weights, "weights"), bias=bias)

    @classmethod
    def random(
        cls, states: int = 2, parent_sizes: Sequence[int] = (), inputs: int = 0, seed: Seed = None
    ) -> "Softmax":
        """Draw parameters for discrete parents of `parent_sizes`, and `inputs` numbers in x."""
        return cls(*random_layer((*parent_sizes, states), inputs, np.random.default_rng(seed)))

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the shapes, and make the child's variable."""
        (sizes, inputs), k = parent_shape(parents), np.atleast_1d(self.bias).shape[-1]
        require_shape(name, "the bias", self.bias, "P..., states", (*sizes, k))
        require_shape(name, "the weights", self.weights, "P..., states, X", (*sizes, k, inputs))
        return self._child(name, k, states)

    def predict(self, parents: Sequence[Array], n: int) -> tuple[Array, Index]:
        """Return the scores, of shape (n, states)."""
        return affine(self.weights, self.bias, *split(parents, n)), ()

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the parameters."""
        from factorlab.cpds.linear_learner import SoftmaxLearner

        return SoftmaxLearner(self, setting)

    def __repr__(self) -> str:
        return f"Softmax(weights shape={self.weights.shape})"
