"""Full tables of the compact CPDs from their definitions, in fractions and without factorlab."""

import itertools
import math
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
from oracle import Joint


def exact_row(row):
    return [Fraction(p) / sum(map(Fraction, row)) for p in row]


def noisy_or(strengths, leak):
    def row(*states):
        failing = [1 - Fraction(q) for q, state in zip(strengths, states, strict=True) if state]
        off = math.prod(failing, start=1 - Fraction(leak))
        return [off, 1 - off]

    return row


def noisy_max(effects, leak, descending):
    def row(*states):
        rows = [leak, *(effect[state] for effect, state in zip(effects, states, strict=True))]
        rows = [exact_row(each[::-1] if descending else each) for each in rows]
        at_most = [math.prod(sum(each[:k]) for each in rows) for k in range(len(leak) + 1)]
        rising = [Fraction(b - a) for a, b in itertools.pairwise(at_most)]
        return rising[::-1] if descending else rising

    return row


def function(compute, size, noise=0):
    noise = Fraction(noise)
    return lambda *states: [
        1 - noise if k == compute(*states) else noise / max(size - 1, 1) for k in range(size)
    ]


GATES = {
    "and_": lambda *x: all(x),
    "or_": lambda *x: any(x),
    "xor": lambda *x: sum(x) % 2,
    "nand": lambda *x: not all(x),
    "nor": lambda *x: not any(x),
}


class Tables:
    """A network of full tables, with as much of a model as `oracle.Joint` reads."""

    def __init__(self):
        self.variables, self.tables = {}, {}

    def add(self, name, row, parents=()):
        given = [self.variables[parent] for parent in parents]
        rows = [row(*states) for states in itertools.product(*(v.states for v in given))]
        child = self.variables[name] = SimpleNamespace(name=name, states=range(len(rows[0])))
        values = np.array(rows, object).reshape([len(v.states) for v in (*given, child)])
        self.tables[name] = SimpleNamespace(variables=[*given, child], values=values)

    def factors(self):
        return list(self.tables.values())

    def given(self, evidence=None, soft=None):
        return Joint(self, evidence, soft)
