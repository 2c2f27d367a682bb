"""Draw from random fields, and learn them back."""

import factorlab as fl

for make in fl.zoo.ising, fl.zoo.potts:
    data = fl.infer(make(4, 4, coupling=0.4)).sample(500, seed=0)
    fitted = fl.fit(make(4, 4), data).model
    print(f"{make.__name__}: a coupling of 0.4 is fitted as", fitted.features["coupling"].weights)

patterns = [[1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 0], [1, 0, 0, 0, 1, 1]] * 30
data = {f"V{i}": column for i, column in enumerate(zip(*patterns, strict=True))}
machine = fl.fit(fl.zoo.boltzmann_machine(6, 3, restricted=True), data, fl.L2(0.1), seed=0).model
recalled = fl.JunctionTree(machine).marginal_map(list(data), {"V0": 1, "V1": 1}).assignment
print("a Boltzmann machine completes 1, 1 as", list(recalled.values()))
