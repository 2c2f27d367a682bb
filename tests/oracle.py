"""Brute force in exact fractions, over plain lists and dicts. It imports nothing of factorlab."""

import itertools
import math
from fractions import Fraction


def assignments(domains):
    for labels in itertools.product(*domains.values()):
        yield dict(zip(domains, labels, strict=True))


def domains_of(factors):
    return {v.name: list(v.states) for factor in factors for v in factor.variables}


def cell(factor, assignment):
    table = factor.values.tolist()
    for v in factor.variables:
        table = table[list(v.states).index(assignment[v.name])]
    return table


def terms(factors, keep):
    """For each combination of the labels of `keep`, list every assignment's cells."""
    found = {}
    for assignment in assignments(domains_of(factors)):
        key = tuple(assignment[name] for name in keep)
        found.setdefault(key, []).append([cell(factor, assignment) for factor in factors])
    return found


def log(weight):
    return math.log(weight.numerator) - math.log(weight.denominator) if weight else -math.inf


class Joint:
    """The weight of every assignment that agrees with the evidence."""

    def __init__(self, model, evidence=None, soft=None):
        self.domains = {name: list(v.states) for name, v in model.variables.items()}
        allowed = self.domains | {name: [label] for name, label in (evidence or {}).items()}
        factors, self.weighted = model.factors(), []
        for assignment in assignments(allowed):
            weight = math.prod([Fraction(cell(f, assignment)) for f in factors], start=Fraction(1))
            for name, likelihood in (soft or {}).items():
                weight *= Fraction(likelihood[self.domains[name].index(assignment[name])])
            self.weighted.append((assignment, weight))
        self.total = sum(weight for _, weight in self.weighted)
        self.log_evidence = log(self.total)

    def sums(self, names):
        sums = dict.fromkeys(itertools.product(*map(self.domains.get, names)), Fraction(0))
        for assignment, weight in self.weighted:
            sums[tuple(assignment[name] for name in names)] += weight
        return sums

    def marginal(self, *names):
        """The posterior, flat, with the last variable fastest."""
        return [float(weight / self.total) for weight in self.sums(names).values()]

    def log_weight(self, assignment):
        return log(self.sums(list(assignment))[tuple(assignment.values())])

    def ranked(self):
        return sorted((log(weight) for _, weight in self.weighted if weight), reverse=True)

    def entropy(self, *names):
        return -sum(p * math.log(p) for p in self.marginal(*names) if p)
