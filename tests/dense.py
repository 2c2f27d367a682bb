"""Conditional Gaussian networks by brute force, in exact fractions. It imports nothing of ours.

For each discrete assignment it writes out the dense mean and covariance, and conditions them on
one observed component at a time, in the order of the variables.
"""

import itertools
import math
from fractions import Fraction

import numpy as np

exact = np.vectorize(Fraction, [object])


class Component:
    def __init__(self, nodes, assignment, evidence):
        self.assignment, self.at = assignment, {}
        self.log_weight, self.determined = 0.0, []
        mean, cov = exact(np.zeros(0)), exact(np.zeros((0, 0)))
        for name, parents, parameters in nodes:
            index = tuple(assignment[p] for p in parents if p in assignment)
            if name in assignment:
                p = parameters[0][(*index, assignment[name])]
                self.log_weight += math.log(p) if p else -math.inf
                continue
            offset, noise, weights = (exact(x[index]) for x in parameters)
            slopes = exact(np.zeros((len(offset), len(mean))))
            slopes[:, [i for p in parents for i in self.at.get(p, [])]] = weights
            self.at[name] = list(range(len(mean), len(mean) + len(offset)))
            cross = slopes @ cov
            mean = np.concatenate([mean, offset + slopes @ mean])
            cov = np.block([[cov, cross.T], [cross, cross @ slopes.T + noise]])
        for name, places in self.at.items():
            for i, value in zip(places, np.ravel(evidence.get(name, [])), strict=False):
                if math.isnan(value):
                    continue
                residual, variance = Fraction(value) - mean[i], cov[i, i]
                if variance == 0:
                    self.determined.append(i)
                    self.log_weight += -math.inf if residual else 0
                    continue
                self.log_weight -= (
                    float(residual**2 / variance) + math.log(2 * math.pi * variance)
                ) / 2
                mean, cov = (
                    mean + cov[i] * residual / variance,
                    cov - np.outer(cov[i], cov[i]) / variance,
                )
        self.mean, self.cov = mean, cov


class Dense:
    """The posterior of `nodes`: (name, parents, [table] or [mean, cov, weights]) for each."""

    def __init__(self, nodes, evidence):
        sizes = {name: p[0].shape[-1] for name, _, p in nodes if len(p) == 1}
        options = [[evidence[name]] if name in evidence else range(k) for name, k in sizes.items()]
        every = [
            Component(nodes, dict(zip(sizes, s, strict=True)), evidence)
            for s in itertools.product(*options)
        ]
        possible = [c for c in every if c.log_weight > -math.inf]
        self.parts = [
            c
            for c in possible
            if len(c.determined) == max(len(other.determined) for other in possible)
        ]
        self.log_evidence = np.logaddexp.reduce([-math.inf] + [c.log_weight for c in self.parts])

    def given(self, states):
        return [c for c in self.parts if states.items() <= c.assignment.items()]

    def probability(self, **states):
        return sum(math.exp(c.log_weight - self.log_evidence) for c in self.given(states))

    def moments(self, names, **states):
        parts = self.given(states)
        shares = exact(
            np.exp(np.array([c.log_weight for c in parts]) - max(c.log_weight for c in parts))
        )
        at = [i for name in names for i in parts[0].at[name]]
        pairs = list(zip(shares / shares.sum(), parts, strict=True))
        mean = sum(share * c.mean[at] for share, c in pairs)
        cov = sum(
            share * (c.cov[np.ix_(at, at)] + np.outer(c.mean[at] - mean, c.mean[at] - mean))
            for share, c in pairs
        )
        return mean.astype(float), cov.astype(float)
