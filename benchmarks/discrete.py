"""Exact discrete inference against pyAgrum, and against pgmpy where pyAgrum cannot answer."""

import functools
import os

import numpy as np
import pyagrum as gum

import factorlab as fl
from benchmarks import networks
from benchmarks.harness import Table, agree, peak_bytes, seconds, summarise

THREADS = sorted({1, 2, os.cpu_count()})
ENGINES = (gum.LazyPropagation, gum.ShaferShenoyInference)


class Peer:
    """One of pyAgrum's engines, at one thread count."""

    def __init__(self, name, kind, threads):
        self.net = _peer_model(name)
        self.engine = kind(self.net)
        self.engine.setNumberOfThreads(threads)

    def marginals(self, evidence):
        self.engine.setEvidence(evidence)
        self.engine.makeInference()
        return {name: self.engine.posterior(name) for name in self.net.names() - evidence.keys()}

    def mpe(self, evidence):
        """Return the assignment, or None where pyAgrum 3.3.1 gives up in mid-query."""
        self.engine.setEvidence(evidence)
        try:
            return self.engine.mpe().todict(withLabels=True)
        except gum.FatalError:
            return None


@functools.cache
def _peer_model(name):
    return gum.loadBN(networks.path(name))


def _settings():
    return [(kind, threads) for kind in ENGINES for threads in THREADS]


def _error(ours, theirs):
    assert ours.keys() == theirs.keys()
    return max(np.abs(ours[name].values - theirs[name].toarray()).max() for name in ours)


def marginals(names):
    table = Table(
        "All marginals, in ms",
        *("Network", "Variables", "Warm", "pyAgrum", "Ratio", "New engine", "pyAgrum", "Ratio"),
    )
    warm_ratios, cold_ratios = {}, {}
    for name in names:
        net = networks.model(name)
        cases, engine = networks.leaf_evidence(net), fl.JunctionTree(net)
        cold = seconds(
            lambda e, net=net: fl.JunctionTree(net).infer(e).marginals(), cases, warm=True
        )
        warm = seconds(lambda e, engine=engine: engine.infer(e).marginals(), cases, warm=True)
        peer_cold, peer_warm = [], []
        for setting in _settings():
            latest = {}

            def first_answer(evidence, name=name, setting=setting, latest=latest):
                latest.clear()
                peer = Peer(name, *setting)
                latest.update(peer=peer, evidence=evidence, answer=peer.marginals(evidence))

            peer_cold.append(seconds(first_answer, cases))
            ours = engine.infer(latest["evidence"]).marginals()
            agree(name, _error(ours, latest.pop("answer")), 1e-5)
            peer_warm.append(seconds(latest["peer"].marginals, cases[::-1]))
        warm_ratios[name], cold_ratios[name] = min(peer_warm) / warm, min(peer_cold) / cold
        table.row(
            *(name, len(net.variables), 1e3 * warm, 1e3 * min(peer_warm), warm_ratios[name]),
            *(1e3 * cold, 1e3 * min(peer_cold), cold_ratios[name]),
        )
    for what, ratios, group in (
        ("Warm, 20 or more variables", warm_ratios, networks.LARGER),
        ("Warm, tiny networks", warm_ratios, networks.TINY),
        ("New engine, 20 or more variables", cold_ratios, networks.LARGER),
    ):
        summarise(what, [ratios[name] for name in group if name in ratios])


def mpe(names):
    """pyAgrum's time is that until it answers or raises, which is at most that of an answer."""
    table = Table("MPE, in ms", "Network", "factorlab", "pyAgrum", "Ratio", "pyAgrum answered")
    ratios = []
    for name in (name for name in names if name in networks.LARGER):
        net = networks.model(name)
        cases, engine = networks.leaf_evidence(net), fl.JunctionTree(net)
        ours, theirs, answers = seconds(engine.mpe, cases, warm=True), [], {}
        for threads in THREADS:  # ShaferShenoyInference has no MPE
            peer = Peer(name, gum.LazyPropagation, threads)

            def ask(i, peer=peer, cases=cases, answers=answers):
                answers[i] = peer.mpe(cases[i])

            theirs.append(seconds(ask, range(len(cases))))
        whole = {i: found for i, found in answers.items() if len(found or ()) == len(net.variables)}
        for i in answers:
            best = engine.mpe(cases[i])
            rows = [cases[i] | best.assignment, whole.get(i, cases[i] | best.assignment)]
            scores = net.log_prob({key: [row[key] for row in rows] for key in net.variables})
            agree(f"{name} MPE", np.abs(scores - best.log_prob).max(), 1e-5)
        ratios.append(min(theirs) / ours)
        table.row(
            name, 1e3 * ours, 1e3 * min(theirs), ratios[-1], f"{len(whole)} of {len(answers)}"
        )
    summarise("MPE", ratios)


def batch(names, rows=10_000):
    table = Table(
        f"infer_batch of {rows:,} rows with 20% missing, in microseconds a row",
        *("Network", "Columns", "factorlab", "pyAgrum", "Ratio"),
    )
    for name in (name for name in names if name in ("alarm", "hepar2", "win95pts")):
        net = networks.model(name)
        data = net.sample(rows, seed=0)
        data = data.mask(np.random.default_rng(0).random(data.shape) < 0.2)
        cases = [row.dropna().to_dict() for _, row in data[:200].iterrows()]
        engine, peers = fl.JunctionTree(net), [Peer(name, *setting) for setting in _settings()]
        theirs = min(
            seconds(lambda _, peer=peer, cases=cases: [*map(peer.marginals, cases)]) / len(cases)
            for peer in peers
        )
        found = engine.infer_batch(data).marginals()
        for row, case in enumerate(cases):
            for key, marginal in peers[0].marginals(case).items():
                agree(name, np.abs(found[key].values[row] - marginal.toarray()).max(), 1e-5)
        for kind in ("category", "str", "object"):
            frames = [data.astype(kind)]
            ours = (
                seconds(lambda d, e=engine: e.infer_batch(d).marginals(), frames, warm=True) / rows
            )
            table.row(name, kind, 1e6 * ours, 1e6 * theirs, theirs / ours)


def load(names):
    table, ratios = (
        Table("Loading a BIF file, in ms", "Network", "factorlab", "pyAgrum", "Ratio"),
        [],
    )
    for name in names:
        ours, theirs = (seconds(read, [networks.path(name)]) for read in (fl.load, gum.loadBN))
        ratios.append(theirs / ours)
        table.row(name, 1e3 * ours, 1e3 * theirs, ratios[-1])
    summarise("Loading", ratios)


def beyond(_):
    from pgmpy.inference import VariableElimination
    from pgmpy.readwrite import BIFReader

    table = Table(
        "Networks that pyAgrum cannot answer",
        *("Network", "Warm, ms", "Peak, MB", "Largest difference from pgmpy"),
    )
    for name in networks.BEYOND_PYAGRUM:
        net = networks.model(name)
        cases, engine = networks.leaf_evidence(net), fl.JunctionTree(net)
        warm = seconds(lambda e, engine=engine: engine.infer(e).marginals(), cases, warm=True)
        peak = peak_bytes(lambda n=net, e=cases[0]: fl.infer(n, e).marginals())
        peer = VariableElimination(BIFReader(networks.path(name)).get_model())
        few, error = dict(list(cases[0].items())[:3]), 0.0  # all that pgmpy can bear on link
        for key, ours in engine.infer(few).marginals().items():
            theirs = peer.query([key], few, show_progress=False)
            error = max(error, np.abs(ours.values - theirs.values).max())
        agree(name, error, 1e-5)
        table.row(name, 1e3 * warm, peak / 1e6, f"{error:.0e}")


JOBS = [marginals, mpe, batch, load, beyond]
