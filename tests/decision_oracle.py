"""Random influence diagrams, and their answers from the whole joint table in plain NumPy."""

import itertools
import math

import numpy as np

import factorlab as fl


def random_diagram(seed, most_strategies=600):
    """Draw a small diagram with zeros, ties, one-state variables and idle decisions."""
    rng = np.random.default_rng(seed)
    diagram, sizes, strategies, rough = fl.InfluenceDiagram(), {}, 1, rng.random() < 0.5

    def some(count):
        return [str(name) for name in rng.permutation(list(sizes))[:count]]

    for i in range(rng.integers(3, 8)):
        name, size = f"X{i}", int(rng.choice([1, 2, 3], p=[0.05, 0.75, 0.2]))
        parents = some(rng.choice(3, p=[0.2, 0.5, 0.3]))
        shape = [sizes[parent] for parent in parents]
        if rng.random() < 0.55 and strategies * size ** math.prod(shape) <= most_strategies:
            strategies *= size ** math.prod(shape)
            diagram.add_decision(name, size, parents)
        else:
            table = rng.random((*shape, size)) * (rng.random((*shape, size)) > 0.3 * rough)
            table[..., 0] += table.sum(-1) == 0
            diagram.add(name, fl.Tabular(table / table.sum(-1, keepdims=True)), parents)
        sizes[name] = size
    for i in range(rng.choice(5, p=[0.02, 0.28, 0.3, 0.2, 0.2])):
        parents = some(rng.choice(4, p=[0.05, 0.15, 0.4, 0.4]))
        table = rng.normal(0, 2, [sizes[parent] for parent in parents])
        diagram.add_utility(f"U{i}", table.round() if rough else table, parents)
    return diagram


class Joint:
    """The weight and the total utility of every assignment. Evidence maps names to positions."""

    def __init__(self, diagram, evidence=(), soft=()):
        self.diagram, self.evidence = diagram, dict(evidence)
        shape = [variable.size for variable in diagram.variables.values()]
        self.at = dict(zip(diagram.variables, np.indices(shape), strict=True))
        self.weight, self.utility = np.ones(shape), np.zeros(shape)
        for name, cpd in diagram.cpds.items():
            self.weight *= self.spread(cpd.table, *diagram.parents(name), name)
        for name, state in self.evidence.items():
            self.weight *= self.at[name] == state
        for name, likelihood in dict(soft).items():
            self.weight *= self.spread(likelihood, name)
        for name, utility in diagram.utilities.items():
            self.utility += self.spread(utility.values, *diagram.parents(name))
        self.free = [name for name in diagram.decisions if name not in self.evidence]

    def spread(self, table, *names):
        return table[tuple(self.at[name] for name in names)]

    def weights(self, policies):
        families = {name: (*self.diagram.parents(name), name) for name in self.free}
        return self.weight * math.prod(self.spread(policies[d], *families[d]) for d in self.free)

    def value(self, policies):
        weights = self.weights(policies)
        return (weights * self.utility).sum() / weights.sum() if weights.any() else -math.inf

    def best(self):
        options = []
        for name in self.free:
            shape = [self.diagram.variables[p].size for p in self.diagram.parents(name)]
            rows = np.eye(self.diagram.variables[name].size)
            tables = itertools.product(rows, repeat=math.prod(shape))
            options.append([np.reshape(table, (*shape, -1)) for table in tables])
        strategies = itertools.product(*options)
        return max(self.value(dict(zip(self.free, each, strict=True))) for each in strategies)
