"""The widest route through a network of pipes, in a semiring that factorlab does not ship."""

import numpy as np

import factorlab as fl

bottleneck = fl.Semiring("bottleneck", add=np.maximum, mul=np.minimum, zero=-np.inf, one=np.inf)
fl.testing.check_semiring(bottleneck, [0.0, 1.5, 4.0])

rng = np.random.default_rng(0)
stops = [fl.Variable(f"stop{i}", ["north", "middle", "south"]) for i in range(6)]
pipes = [fl.Factor(stops[i : i + 2], rng.integers(1, 20, (3, 3)), bottleneck) for i in range(5)]

print("The widest route carries", float(fl.contract(pipes)))
print("Through each junction of stop 3:")
print(fl.marginals(pipes)["stop3"])
