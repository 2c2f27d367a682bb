"""Approximate inference and forward sampling, against pyAgrum, pgmpy and a NumPy loop."""

import functools
import time
import warnings

import numpy as np

import factorlab as fl
from benchmarks import networks
from benchmarks.harness import Table, agree, seconds

NAMED = ["alarm", "andes", "munin"]
SAMPLED = ["alarm", "hepar2", "win95pts", "andes"]
SIDE, ITERATIONS, COUPLING = 256, 50, 0.7


def _quietly(job):
    """The tables show what a warning would say."""

    @functools.wraps(job)
    def quiet(names):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)
            job(names)

    return quiet


@functools.cache
def _agrum_model(name):
    import pyagrum

    return pyagrum.loadBN(networks.path(name))


def _agrum(kind, name, evidence, iterations=10**9, budget=60.0):
    """Run one of pyAgrum's approximate engines, with no stop but a count or a time."""
    import pyagrum

    engine = getattr(pyagrum, kind)(_agrum_model(name))
    engine.setEvidence(evidence)
    engine.setEpsilon(1e-300)
    engine.setMinEpsilonRate(1e-300)
    engine.setMaxIter(iterations)
    engine.setMaxTime(budget)
    engine.makeInference()
    return engine


class Query:
    """A network with half of its leaves observed, and the exact marginals end to end."""

    def __init__(self, name, case=0):
        self.name, self.net = name, networks.model(name)
        self.evidence = networks.leaf_evidence(self.net, case + 1)[case]
        self.hidden = [v for v in self.net.variables if v not in self.evidence]
        self.exact = self.ours(fl.JunctionTree(self.net))

    def ours(self, engine):
        marginals = engine.infer(self.evidence).marginals()
        return np.concatenate([marginals[v].values for v in self.hidden])

    def theirs(self, kind, **limits):
        engine = _agrum(kind, self.name, self.evidence, **limits)
        return np.concatenate([engine.posterior(v).toarray() for v in self.hidden])

    def effective_rate(self, run, budget=0.8):
        """Return how many exact draws a second would give the same squared error as `run`."""
        errors, start = [], time.perf_counter()
        while len(errors) < 3 or time.perf_counter() < start + budget:
            errors.append(((run() - self.exact) ** 2).sum())
        each = (time.perf_counter() - start) / len(errors)
        return (self.exact * (1 - self.exact)).sum() / np.mean(errors) / each


@_quietly
def propagation(_):
    table = Table(
        "Loopy propagation: ms an iteration, in a query of 20",
        *("Network", "pyAgrum", "sequential", "ratio", "flooding", "ratio"),
    )
    for query in map(Query, NAMED):
        start = time.perf_counter()
        peer = _agrum("LoopyBeliefPropagation", query.name, query.evidence, 20)
        theirs, row = (time.perf_counter() - start) / peer.nbrIterations(), []
        for schedule in ("sequential", "flooding"):
            engine = fl.BeliefPropagation(query.net, 20, 0, schedule=schedule)
            ours = seconds(engine.infer, [query.evidence], warm=True) / 20
            row += [1e3 * ours, theirs / ours]
        found = np.concatenate([peer.posterior(v).toarray() for v in query.hidden])
        error = np.abs(query.ours(fl.BeliefPropagation(query.net)) - found).mean()
        agree(query.name, error, 1e-2)
        table.row(query.name, 1e3 * theirs, *row)


def numpy_potts(fields, iterations):
    """Flood a Potts grid on plain weights: states first, in place, and linear in the states.

    It stands in for PGMax, whose release 0.6.1 does not run on the current JAX.
    """
    unary = np.exp(fields - fields.max(-1, keepdims=True)).transpose(2, 0, 1).copy()
    early, late, whole = slice(None, -1), slice(1, None), slice(None)
    ends = [(early, whole), (late, whole), (whole, early), (whole, late)]
    ends = [(whole, *end) for end in ends]  # direction d runs from ends[d] to ends[d ^ 1]
    old, new = np.ones((2, 4, *unary.shape))
    belief, gain = np.empty_like(unary), np.expm1(COUPLING)
    for _ in range(iterations):
        np.multiply(unary, old[0], out=belief)
        for d in (1, 2, 3):
            belief *= old[d]
        for d in range(4):
            message = new[d][ends[d ^ 1]]
            np.divide(belief[ends[d]], old[d ^ 1][ends[d]], out=message)
            message *= gain / message.sum(0)
            message += 1
        old, new = new, old
    belief = unary * old.prod(0)
    return (belief / belief.sum(0)).transpose(1, 2, 0)


@_quietly
def potts(_):
    table = Table(
        f"Flooding a {SIDE} by {SIDE} Potts grid: ms for a query of {ITERATIONS} iterations",
        *("States", "NumPy", "factorlab", "ratio"),
        *("with a new engine", "ratio", "with a new model too", "ratio"),
    )
    for k in (2, 4, 8, 16):
        fields = np.random.default_rng(k).normal(size=(SIDE, SIDE, k))

        def build(k=k, fields=fields):
            return fl.zoo.potts(SIDE, SIDE, k, coupling=COUPLING, field=fields)

        def first(net):
            return fl.BeliefPropagation(net, ITERATIONS, 0).infer().to_array()

        net = build()
        engine = fl.BeliefPropagation(net, ITERATIONS, 0)
        expected = numpy_potts(fields, ITERATIONS).reshape(-1, k)
        agree("Potts", np.abs(engine.infer().to_array() - expected).max(), 1e-9)
        theirs = seconds(lambda x: numpy_potts(x, ITERATIONS), [fields])
        ours = [
            seconds(lambda e: e.infer().to_array(), [engine]),
            seconds(first, [net], 0.1),
            seconds(lambda build: first(build()), [build], 0.1),
        ]
        table.row(k, 1e3 * theirs, *(x for each in ours for x in (1e3 * each, theirs / each)))


def _samplers(net, samples):
    seed = np.random.default_rng(0)
    return {
        "LikelihoodWeighting": fl.LikelihoodWeighting(net, samples, seed),
        "Gibbs": fl.Gibbs(net, samples, seed),
        "Gibbs, blocks=[]": fl.Gibbs(net, samples, seed, blocks=[]),
    }


@_quietly
def samplers(names):
    table = Table(
        "Effective samples a second, from the squared error of all marginals",
        *("Network", "Engine", "pyAgrum", "factorlab", "ratio"),
    )
    for query in (Query(name) for name in SAMPLED if name in names):
        rates = [
            query.effective_rate(functools.partial(query.theirs, kind, budget=0.4))
            for kind in ("WeightedSampling", "GibbsSampling")
        ]
        for label, engine in _samplers(query.net, 20_000).items():
            query.ours(engine)
            theirs = rates[label.startswith("Gibbs")]
            ours = query.effective_rate(functools.partial(query.ours, engine), 0.5)
            table.row(query.name, label, theirs, ours, ours / theirs)


@_quietly
def accuracy(_):
    queries = {
        name: [Query(name, case) for case in range(3)] for name in ("alarm", "hepar2", "andes")
    }
    columns = [f"{name}: {what}" for name in queries for what in ("ms", "error")]
    table = Table("Time of a query, and the largest error of a marginal", "Engine", *columns)
    makers = {
        name: getattr(fl, name) for name in ("JunctionTree", "BeliefPropagation", "MeanField")
    }
    for n in (1000, 30_000):
        for label in _samplers(fl.zoo.asia(), n):
            makers[f"{label}, {n:,} samples"] = lambda net, n=n, at=label: _samplers(net, n)[at]
    for label, make in makers.items():
        row = []
        for cases in queries.values():
            engine = make(cases[0].net)
            error = np.mean([np.abs(case.ours(engine) - case.exact).max() for case in cases])
            row += [1e3 * seconds(lambda case, e=engine: case.ours(e), cases, 0.05), f"{error:.4f}"]
        table.row(label, *row)


def forward(names):
    import pyagrum
    from pgmpy.readwrite import BIFReader
    from pgmpy.sampling import BayesianModelSampling

    rows = 100_000
    table = Table(
        f"Forward sampling of {rows:,} rows, ms",
        "Network",
        "pyAgrum",
        "pgmpy",
        "factorlab",
        "ratio",
    )
    for name in (name for name in ("asia", "alarm", "insurance") if name in names):
        net, generator = networks.model(name), pyagrum.BNDatabaseGenerator(_agrum_model(name))
        sampler = BayesianModelSampling(BIFReader(networks.path(name)).get_model())
        times = []
        for draw in (
            generator.drawSamples,
            functools.partial(sampler.forward_sample, show_progress=False),
        ):
            start = time.perf_counter()
            drawn = draw(rows)
            times.append(time.perf_counter() - start)
        ours, last = seconds(net.sample, [rows], warm=True), list(net.variables)[-1]
        shares = [
            x[last].astype(str).value_counts(normalize=True) for x in (drawn, net.sample(rows))
        ]
        agree(name, (shares[0] - shares[1]).abs().max(), 0.015)
        table.row(name, *(1e3 * t for t in times), 1e3 * ours, min(times) / ours)


JOBS = [propagation, potts, samplers, accuracy, forward]
