"""Structure learning from DataFrames of sampled rows, against pyAgrum, pgmpy and causal-learn."""

import functools
import importlib
import multiprocessing
import os
import statistics
import time
import warnings

import networkx as nx
import numpy as np

import factorlab as fl
from benchmarks import networks
from benchmarks.harness import Table, agree, figure, seconds

NAMES = ["alarm", "hepar2", "andes"]
ROWS, SAMPLES, ALPHA = 20_000, 5, 0.01
PATIENCE = 10  # seconds, for a peer's other searches


@functools.cache
def _sample(name, seed=0, rows=ROWS):
    return networks.model(name).sample(rows, seed=seed)


def _ours(function, data, budget=0.5):
    with warnings.catch_warnings(action="ignore"):  # two variables of andes are copies
        return seconds(function, [data], budget, warm=True), function(data)


def _pyagrum(data, method, threads):
    import pyagrum

    learner = pyagrum.BNLearner(data)
    learner.setNumberOfThreads(threads)
    learner.useScoreBIC()
    learner.useNoPrior()
    getattr(learner, method)()
    if method == "usePC":
        learner.setPCAlpha(ALPHA)
    return [tuple(map(learner.nameFromId, arc)) for arc in learner.learnDAG().arcs()]


def _pgmpy(data):
    from pgmpy.causal_discovery import HillClimbSearch

    search = HillClimbSearch("bic-d", return_type="dag", show_progress=False)
    return list(search.fit(data).causal_graph_.edges)


def _causal_learn(data):
    from causallearn.search.ConstraintBased.PC import pc

    codes = np.column_stack([data[name].cat.codes for name in data])
    found = pc(codes, ALPHA, "chisq", show_progress=False).G.graph
    return [tuple(data.columns[pair]) for pair in np.argwhere(found)]


def _own_pc(data):
    return list(fl.structure.pc(data).edges)


_IMPORTS = {
    _own_pc: "numba",
    _pyagrum: "pyagrum",
    _pgmpy: "pgmpy.causal_discovery",
    _causal_learn: "causallearn.search.ConstraintBased.PC",
}


@functools.cache
def _worker():
    return multiprocessing.get_context("spawn").Pool(1)


def _load(peer):
    importlib.import_module(_IMPORTS[peer])


def _timed(peer, *arguments):
    start = time.perf_counter()
    arcs = peer(*arguments)
    return time.perf_counter() - start, arcs


def _peer(limit, peer, data, *arguments):
    """Return a peer's time and graph, or `limit` and None if it takes longer."""
    _worker().apply(_load, [peer])
    try:
        took, arcs = _worker().apply_async(_timed, [peer, data, *arguments]).get(limit)
    except multiprocessing.TimeoutError:
        _stop()
        return limit, None
    graph = nx.empty_graph(data.columns, nx.DiGraph)
    graph.add_edges_from(arcs)
    return took, graph


def _stop():
    _worker().terminate()
    _worker.cache_clear()


@functools.cache
def _pyagrum_climbs(name):
    """Return pyAgrum's best thread count, and its time and graph for each sample."""
    best, method = None, "useGreedyHillClimbing"
    for threads in sorted({1, min(4, os.cpu_count()), os.cpu_count()}, reverse=True):
        run = _peer(best and best[1][0] + 0.1, _pyagrum, _sample(name), method, threads)
        if best is None or run[0] < best[1][0]:
            best = threads, run
    rest = [_peer(None, _pyagrum, _sample(name, s), method, best[0]) for s in range(1, SAMPLES)]
    return best[0], [best[1], *rest]


def _means(name, runs):
    """Return the mean milliseconds, BIC less the true graph's, and distance to the true CPDAG."""
    net, rows = networks.model(name), []
    for seed, (took, graph) in enumerate(runs):
        found, true = (fl.structure.score(g, _sample(name, seed), "bic") for g in (graph, net))
        rows.append([1e3 * took, found - true, fl.structure.shd(graph, net)])
    return [statistics.fmean(column) for column in zip(*rows, strict=True)]


def hill_climbing(chosen):
    table = Table(
        f"Hill climbing with BIC on {ROWS:,} rows; means of {SAMPLES} samples",
        *("Network", "pyAgrum, ms", "threads", "ours, ms", "Ratio", "ours from text, ms"),
        *("pyAgrum's BIC less the true graph's", "ours"),
    )
    for name in [name for name in NAMES if name in chosen]:
        threads, runs = _pyagrum_climbs(name)
        climbs = [_ours(fl.structure.hill_climb, _sample(name, s), 0) for s in range(SAMPLES)]
        theirs, ours = _means(name, runs), _means(name, climbs)
        text = 1e3 * _ours(fl.structure.hill_climb, _sample(name).astype(str), 0)[0]
        scores = round(theirs[1]), round(ours[1])
        table.row(name, theirs[0], threads, ours[0], theirs[0] / ours[0], text, *scores)
    _stop()


def best_search(chosen):
    title = f"The graphs found from {ROWS:,} rows; means of {SAMPLES} samples"
    table = Table(title, "Network", "Search", "ms", "BIC less the true graph's", "Distance")
    others = {
        "pyAgrum, MIIC": (_pyagrum, "useMIIC", os.cpu_count()),
        "pgmpy, hill climbing": (_pgmpy,),
    }
    fl.structure.order_search(_sample("alarm"))  # compiles
    for name in [name for name in NAMES if name in chosen]:
        samples = [_sample(name, seed) for seed in range(SAMPLES)]
        found = {"pyAgrum, hill climbing": _pyagrum_climbs(name)[1]}
        for label, (peer, *arguments) in list(others.items()):
            if (first := _peer(PATIENCE, peer, samples[0], *arguments))[1] is None:
                table.row(name, label, f"over {1000 * PATIENCE:,}; not run further", "", "")
                del others[label]
            else:
                found[label] = [first, *(_peer(None, peer, x, *arguments) for x in samples[1:])]
        for search in fl.structure.ges, fl.structure.order_search:
            found[f"ours, {search.__name__}"] = [_timed(search, data) for data in samples]
        for label, runs in found.items():
            took, score, distance = _means(name, runs)
            table.row(name, label, took, round(score), distance)
    _stop()


def pc(chosen):
    columns = "Network", "causal-learn, ms", "pyAgrum, ms", "ours, ms", "Ratio", "Same skeleton on"
    table = Table(f"PC with chi-squared tests at {ALPHA} on {ROWS:,} rows", *columns)
    for name in [name for name in NAMES if name in chosen]:
        data = _sample(name)
        ours, graph = _ours(fl.structure.pc, data)
        first = _peer(5 if name == "andes" else 40, _causal_learn, data)  # there it takes minutes
        second = _peer(first[0], _pyagrum, data, "usePC", os.cpu_count())
        if (theirs := first[1]) is None:
            data = data.iloc[:, -60:]
            graph, theirs = _ours(fl.structure.pc, data, 0)[1], _peer(None, _causal_learn, data)[1]
        edges = [set(map(frozenset, g.edges)) for g in (graph, theirs)]
        agree(f"the skeleton of {name}", len(edges[0] ^ edges[1]), 0)
        times = [("" if g else "over ") + figure(1e3 * took) for took, g in (first, second)]
        ratio = ("" if first[1] or second[1] else "over ") + figure(min(first[0], second[0]) / ours)
        table.row(name, *times, 1e3 * ours, ratio, f"{data.shape[1]} columns")
    _stop()


def more_rows(chosen):
    columns = "Network", "Method", f"{ROWS:,} rows, ms", f"{10 * ROWS:,} rows, ms", "Growth"
    table = Table("Structure learning from ten times the rows", *columns)
    for name in [name for name in NAMES if name in chosen]:
        samples = [_sample(name, 0, rows) for rows in (ROWS, 10 * ROWS)]
        methods = {"hill_climb": fl.structure.hill_climb, "pc": fl.structure.pc}
        if name == "hepar2":  # more rows keep more edges at its hubs, and tests are exponential
            limit = 11 * (few := _ours(methods["pc"], samples[0], 0)[0]) + 1
            if _peer(limit, _own_pc, samples[1])[1] is None:
                table.row(name, "pc", 1e3 * few, f"over {figure(1e3 * limit)}", "over 11")
                del methods["pc"]
            methods["pc, max_given=3"] = functools.partial(fl.structure.pc, max_given=3)
        for label, method in methods.items():
            few, many = (_ours(method, data, 0)[0] for data in samples)
            table.row(name, label, 1e3 * few, 1e3 * many, many / few)
    _stop()


JOBS = [hill_climbing, best_search, pc, more_rows]
