"""Models and engines that several test files use."""

from functools import partial

import numpy as np
import pytest

import factorlab as fl

EXECUTORS = ["array", "compiled"]
PLANNED = {
    f"{kind.__name__}-{executor}": partial(kind, executor=executor)
    for kind in (fl.JunctionTree, fl.VariableElimination)
    for executor in EXECUTORS
}
ENGINES = PLANNED | {"Enumeration": fl.Enumeration}

each_executor = pytest.mark.parametrize("executor", EXECUTORS)
each_engine = pytest.mark.parametrize("make", ENGINES.values(), ids=ENGINES)
each_planned_engine = pytest.mark.parametrize("make", PLANNED.values(), ids=PLANNED)


def network(*nodes):
    """Build a network from (name, parents, table) for each node."""
    net = fl.BayesNet()
    for name, parents, table in nodes:
        net.add(name, fl.Tabular(table), parents)
    return net


def binary(p):
    """Turn probabilities of state 1 into a table."""
    return np.stack([1 - np.array(p), p], axis=-1)


def chain(n, table=((2, 1), (1, 2))):
    nodes = [fl.Variable(f"X{i}", 2) for i in range(n)]
    return fl.MarkovNet(fl.Factor(nodes[i : i + 2], table) for i in range(n - 1))


def grid(side, states=2, seed=0, spread=1.0):
    rng = np.random.default_rng(seed)
    nodes = {(i, j): fl.Variable(f"X{i}_{j}", states) for i in range(side) for j in range(side)}
    return fl.MarkovNet(
        fl.Factor([node, nodes[other]], rng.lognormal(0, spread, (states, states)))
        for (i, j), node in nodes.items()
        for other in ((i + 1, j), (i, j + 1))
        if other in nodes
    )
