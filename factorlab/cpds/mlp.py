"""A multilayer perceptron."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from factorlab.algebra.variable import Variable
from factorlab.aliases import Array, Seed
from factorlab.cpds.base import States, parameter, parent_shape, split
from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.learner import Learner, Setting
from factorlab.cpds.regression import Index, Regression, affine, random_layer, require_shape
from factorlab.errors import ModelError, listing

# Each function, and its slope from its value.
ACTIVATIONS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "relu": (lambda x: np.maximum(x, 0.0), lambda y: y > 0),
    "logistic": (lambda x: np.exp(-np.logaddexp(0.0, -x)), lambda y: y * (1 - y)),
}


class MLP(Regression):
    """A neural network of the continuous parents, one for each discrete parent state.

    Without `cov` the child is discrete, and a softmax of the outputs. With it the child is
    Gaussian about them.

    Parameters
    ----------
    weights : list of array_like, shapes (P..., outputs, inputs)
        One for each layer. The first layer's inputs are the continuous parents laid end to end.
    biases : list of array_like, shapes (P..., outputs)
    cov : array_like, shape (P..., d, d), optional
        For one output it may be variances (P...). The attribute always has the full shape.
    activation : {"tanh", "relu", "logistic"}
        Applied after each layer but the last.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    activation: str

    def __init__(
        self,
        weights: Sequence[Any],
        biases: Sequence[Any],
        cov: Any = None,
        activation: str = "tanh",
    ) -> None:
        lists = isinstance(weights, list | tuple) and isinstance(biases, list | tuple)
        if not lists or not 0 < len(weights) == len(biases):
            raise ModelError("weights and biases must be two lists, with one array for each layer")
        if activation not in ACTIVATIONS:
            raise ModelError(
                f"activation must be one of {listing(ACTIVATIONS)}, not {activation!r}"
            )
        weights = tuple([parameter(layer, "a layer's weights") for layer in weights])
        biases = tuple([parameter(layer, "a layer's bias") for layer in biases])
        if cov is not None:
            cov = parameter(cov, "cov")
            cov = cov[..., None, None] if (*cov.shape, 1) == biases[-1].shape else cov
        super().__init__(weights=weights, biases=biases, cov=cov, activation=activation)
        vars(self)["dim"] = None if cov is None else np.atleast_1d(cov).shape[-1]
        vars(self)["learnable"] = ("weights", "biases", *["cov"] * (cov is not None))

    @classmethod
    def random(
        cls,
        layers: Sequence[int],
        parent_sizes: Sequence[int] = (),
        continuous: bool = False,
        activation: str = "tanh",
        seed: Seed = None,
    ) -> "MLP":
        """Draw a network with the widths `layers`: X, any hidden ones, and the states or d."""
        if len(layers) < 2:
            raise ModelError(f"layers needs the number of inputs and of outputs, not {layers!r}")
        rng = np.random.default_rng(seed)
        drawn = [random_layer((*parent_sizes, b), a, rng) for a, b in itertools.pairwise(layers)]
        cov = Gaussian.random(layers[-1], parent_sizes, seed=rng).cov if continuous else None
        return cls([w for w, _ in drawn], [b for _, b in drawn], cov, activation)

    def child(self, name: str, parents: Sequence[Variable], states: States) -> Variable:
        """Check the shapes, and make the child's variable."""
        sizes, width = parent_shape(parents)
        for i, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            shape = (*sizes, np.atleast_1d(bias).shape[-1])
            require_shape(name, f"biases[{i}]", bias, "P..., outputs", shape)
            require_shape(name, f"weights[{i}]", weights, "P..., outputs, inputs", (*shape, width))
            width = shape[-1]
        if self.cov is not None:
            require_shape(name, "the cov", self.cov, "P..., d, d", (*sizes, width, width))
        return self._child(name, width, states)

    def predict(self, parents: Sequence[Array], n: int) -> tuple[Array, Index]:
        """Return the outputs (n, states or d), and the discrete parents' states."""
        index, x = split(parents, n)
        for i, (weights, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            x = affine(weights, bias, index, ACTIVATIONS[self.activation][0](x) if i else x)
        return x, index

    def learner(self, setting: Setting) -> Learner[Any]:
        """Return what fits the parameters."""
        from factorlab.cpds.mlp_learner import MLPLearner

        return MLPLearner(self, setting)

    def __repr__(self) -> str:
        return f"MLP(weights shapes={[layer.shape for layer in self.weights]})"
