"""Small networks from the literature."""

from typing import Any

import numpy as np

from factorlab.cpds.gaussian import Gaussian
from factorlab.cpds.tabular import Tabular
from factorlab.models.bayes_net import BayesNet


def _binary(*nodes: tuple[str, list[str], Any]) -> BayesNet:
    """Build a network of no and yes from each node's name, parents, and chances of yes."""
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


def incinerator() -> BayesNet:
    """Return the waste incinerator of Lauritzen (1992), a conditional Gaussian network.

    The discrete variables are the filter's state ``F``, the type of waste ``W`` and the burning
    regime ``B``. The continuous ones are logs: of the filter's efficiency ``E``, the CO2
    concentration ``C``, the dust emitted ``D``, the metal in the waste ``Min`` and emitted
    ``Mout``, and the penetrability of light ``L``.
    """
    net = BayesNet()
    net.add("F", Tabular([0.95, 0.05]), states=["intact", "defect"])
    net.add("W", Tabular([2 / 7, 5 / 7]), states=["industrial", "household"])
    net.add("B", Tabular([0.85, 0.15]), states=["stable", "unstable"])
    net.add("E", Gaussian([[-3.9, -3.2], [-0.4, -0.5]], [[2e-5, 2e-5], [1e-4, 1e-4]]), ["F", "W"])
    net.add("C", Gaussian([-2, -1], [0.1, 0.3]), ["B"])
    dust = Gaussian([[6.5, 6.0], [7.5, 7.0]], [[0.03, 0.04], [0.1, 0.1]], np.ones((2, 2, 1)))
    net.add("D", dust, ["B", "W", "E"])
    net.add("Min", Gaussian([0.5, -0.5], [0.01, 0.005]), ["W"])
    net.add("Mout", Gaussian(0, 0.002, [1, 1]), ["D", "Min"])
    net.add("L", Gaussian(3, 0.25, [-0.5]), ["D"])
    return net
