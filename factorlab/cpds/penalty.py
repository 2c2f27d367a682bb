"""The prior of weights that have no conjugate one."""

from dataclasses import dataclass
from typing import Any

from factorlab.cpds.priors import Prior
from factorlab.errors import ModelError


@dataclass(frozen=True, eq=False)
class L2(Prior):
    """Take ``strength / 2`` times the sum of the squared weights off the log-likelihood.

    It covers every log weight of a Markov network or a `CRF`, and the weights but not the biases
    of a `Softmax`, a `GLM` or an `MLP`.

    Parameters
    ----------
    strength : float
        The precision of a Gaussian prior on each weight.
    """

    strength: Any = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.strength, float):
            raise ModelError(f"the strength of an L2 prior is one number, not {self.strength!r}")
