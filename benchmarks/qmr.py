"""Diagnosis in QMR-sized noisy-OR networks, against the textbook quickscore in NumPy."""

import functools
import time

import numpy as np

import factorlab as fl
from benchmarks.harness import Table, agree
from factorlab.cpds.noisy_or import NoisyOr
from factorlab.inference.quickscore import Quickscore

DISEASES, FINDINGS, POSITIVE, NEGATIVE = 600, 4000, 15, 100
QUERIES = 20
BLOCK = 8  # findings whose subsets NumPy takes at once, so that its arrays stay in the cache


class Network:
    """Rare diseases, and findings with `parents` causes on average: most few, and some many."""

    def __init__(self, parents, seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.priors = 10 ** rng.uniform(-4, -2, DISEASES)
        self.leaks = 10 ** rng.uniform(-4, -2, FINDINGS)
        self.strengths = np.zeros((FINDINGS, DISEASES))
        self.model = fl.BayesNet()
        self.diseases = [f"D{d}" for d in range(DISEASES)]
        for name, p in zip(self.diseases, self.priors, strict=True):
            self.model.add(name, fl.Tabular([1 - p, p]))
        for f, count in enumerate(1 + rng.negative_binomial(2, 2 / (parents + 1), FINDINGS)):
            causes = rng.choice(DISEASES, min(count, DISEASES), replace=False)
            self.strengths[f, causes] = rng.choice([0.025, 0.2, 0.5, 0.8, 0.985], len(causes))
            cpd = NoisyOr(self.strengths[f, causes], self.leaks[f])
            self.model.add(f"F{f}", cpd, [self.diseases[d] for d in causes])

    def patient(self):
        """Draw the positive and the negative findings of someone with three diseases."""
        ill = self.rng.choice(DISEASES, 3, replace=False)
        off = (1 - self.leaks) * (1 - self.strengths[:, ill]).prod(1)
        on = (1 - off) / (1 - off).sum()
        positive = self.rng.choice(FINDINGS, POSITIVE, replace=False, p=on)
        off[positive] = 0
        return positive, self.rng.choice(FINDINGS, NEGATIVE, replace=False, p=off / off.sum())


def _subsets(first, factors):
    """Multiply `first` by each subset of `factors`, by doubling."""
    products = np.empty((1 << len(factors), *np.shape(first)))
    products[0] = first
    for i, factor in enumerate(factors):
        np.multiply(products[: 1 << i], factor, out=products[1 << i : 2 << i])
    return products


def textbook(net, case):
    """The alternating sum over subsets of the positive findings, for their causes alone."""
    positive, negative = case
    present = net.priors * (1 - net.strengths[negative]).prod(0)
    posterior = present / (present + 1 - net.priors)
    linked = net.strengths[positive].any(0)
    failing, p = 1 - net.strengths[positive][:, linked], posterior[linked]
    inner, outer = _subsets(p, failing[:BLOCK]), _subsets(np.ones(len(p)), failing[BLOCK:])
    signs = _subsets(1.0, net.leaks[positive] - 1).reshape(len(outer), -1)
    total, sums, ill, either = 0.0, 0.0, np.empty_like(inner), np.empty_like(inner)
    for row, sign in zip(outer, signs, strict=True):
        np.add(np.multiply(inner, row, out=ill), 1 - p, out=either)
        terms = sign * either.prod(1)
        total, sums = total + terms.sum(), sums + terms @ np.divide(ill, either, out=ill)
    posterior[linked] = sums / total
    return posterior


def reference(net, case):
    """Forwards and backwards over the set of findings caused so far, in long double."""
    positive, negative = case
    strengths = net.strengths[positive].astype(np.longdouble)
    absent = 1 - net.priors.astype(np.longdouble)
    present = net.priors * (1 - net.strengths[negative].astype(np.longdouble)).prod(0)

    def cause(table, d, backwards):
        table = table.copy()
        for f in np.flatnonzero(strengths[:, d]):
            q, (off, on) = strengths[f, d], table.reshape(1 << f, 2, -1).swapaxes(0, 1)
            if backwards:
                off[:] = (1 - q) * off + q * on
            else:
                on += q * off
                off *= 1 - q
        return present[d] * table

    leaks = net.leaks[positive].astype(np.longdouble)
    forwards = [functools.reduce(np.kron, np.c_[1 - leaks, leaks])]
    linked, posterior = np.flatnonzero(strengths.any(0)), present / (absent + present)
    for d in linked[:-1]:
        forwards.append(absent[d] * forwards[-1] + cause(forwards[-1], d, False))
    rest = np.zeros_like(forwards[0])
    rest[-1] = 1
    for d in linked[::-1]:
        before, ill = forwards.pop(), cause(rest, d, True)
        rest = absent[d] * rest + ill
        posterior[d] = (before @ ill) / (before @ rest)
    return posterior


def diagnose(engine, net, case):
    post = engine.infer({f"F{f}": state for state in (0, 1) for f in case[1 - state]})
    return np.array([post.marginal(name).values[1] for name in net.diseases])


def qmr(_):
    table = Table(
        f"All {DISEASES} disease posteriors from {POSITIVE} positive and {NEGATIVE} negative "
        f"findings of {FINDINGS:,}, in ms",
        *("Causes a finding", "factorlab", "NumPy", "Ratio", "Relative error", "NumPy's"),
    )
    for parents in (3, 10, 40, 80):
        net = Network(parents)
        engine = Quickscore(net.model)
        ours, theirs = functools.partial(diagnose, engine, net), functools.partial(textbook, net)
        for _ in range(QUERIES):  # until the compiled code has taken over
            ours(net.patient())
        errors = np.zeros(2)
        for case in (net.patient() for _ in range(3)):
            truth = reference(net, case)
            errors = np.maximum(errors, [np.abs(f(case) / truth - 1).max() for f in (ours, theirs)])
        agree("QMR", errors[0], 1e-9)
        # One pass over new patients, so that no query finds its plan in the cache.
        cases = [net.patient() for _ in range(QUERIES)]
        times = np.zeros(2)
        for case in cases:
            times += [_once(f, case) for f in (ours, theirs)]
        times *= 1e3 / QUERIES
        table.row(parents, *times, times[1] / times[0], *(f"{error:.0e}" for error in errors))


def _once(function, case):
    start = time.perf_counter()
    function(case)
    return time.perf_counter() - start


JOBS = [qmr]
