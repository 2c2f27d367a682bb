"""Small networks from the literature. Every variable has the states "no" and "yes"."""

from typing import Any

import numpy as np

from factorlab.cpds.tabular import Tabular
from factorlab.models.bayes_net import BayesNet


def _binary(*nodes: tuple[str, list[str], Any]) -> BayesNet:
    """Build a network from each node's name, parents, and probabilities of "yes"."""
    net = BayesNet()
    for name, parents, yes in nodes:
        table = np.stack([np.round(1 - np.array(yes), 12), yes], axis=-1)
        net.add(name, Tabular(table), parents, ["no", "yes"])
    return net


def sprinkler() -> BayesNet:
    """Return the network in which rain or a sprinkler wets the grass (Russell and Norvig)."""
    return _binary(
        ("Cloudy", [], 0.5),
        ("Sprinkler", ["Cloudy"], [0.5, 0.1]),
        ("Rain", ["Cloudy"], [0.2, 0.8]),
        ("WetGrass", ["Sprinkler", "Rain"], [[0.0, 0.9], [0.9, 0.99]]),
    )


def asia() -> BayesNet:
    """Return the chest clinic network of Lauritzen and Spiegelhalter (1988)."""
    return _binary(
        ("Asia", [], 0.01),
        ("Smoker", [], 0.5),
        ("Tuberculosis", ["Asia"], [0.01, 0.05]),
        ("Cancer", ["Smoker"], [0.01, 0.1]),
        ("Bronchitis", ["Smoker"], [0.3, 0.6]),
        ("Either", ["Tuberculosis", "Cancer"], [[0.0, 1.0], [1.0, 1.0]]),
        ("Xray", ["Either"], [0.05, 0.98]),
        ("Dyspnoea", ["Either", "Bronchitis"], [[0.1, 0.8], [0.7, 0.9]]),
    )
