"""A wind vane, read through a distribution that factorlab does not ship."""

import numpy as np

import factorlab as fl


class VonMises(fl.CPD):
    """An angle in radians, about a direction that one discrete parent picks."""

    def __init__(self, directions, concentration):
        self.directions, self.concentration = np.array(directions, float), concentration

    def log_prob(self, value, parents):
        closeness = np.cos(value[:, 0] - self.directions[parents[0]])
        return self.concentration * closeness - np.log(2 * np.pi * np.i0(self.concentration))


bn = fl.BayesNet()
bn.add("Weather", fl.Tabular([0.7, 0.3]), states=["fair", "storm"])
bn.add("Vane", VonMises([0.5, 3.0], concentration=2.0), parents=["Weather"])

print(fl.infer(bn, {"Vane": -2.9}).marginal("Weather"))
