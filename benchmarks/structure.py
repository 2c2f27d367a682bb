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
CLIMB = "useGreedyHillClimbing"
CLIMBING = 70  # seconds on one network for pyAgrum's hill climbing, which the targets are set by
PATIENCE = 12  # and for any other search of a peer
PC_PATIENCE = {"alarm": 10, "hepar2": 40, "andes": 4}  # for causal-learn; andes takes it minutes


@functools.cache
def _sample(name, seed=0, rows=ROWS):
    return networks.model(name).sample(rows, seed=seed)


def _ours(function, data):
    """Return the time and the graph. What takes long is run once."""
    with warnings.catch_warnings(action="ignore"):  # two variables of andes are copies
        function(_sample("alarm"))  # compiles
        took, graph = _timed(function, data)
        return took if took > 0.5 else seconds(function, [data], 0.1), graph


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


_IMPORTS = {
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
    if _worker.cache_info().currsize:
        _worker().terminate()
    _worker.cache_clear()


def _runs(limit, peer, name, *arguments):
    """Return a peer's time and graph for each sample that it finishes in `limit` seconds in all."""
    runs = []
    while len(runs) < SAMPLES and (not runs or runs[-1][0] < limit):
        took, graph = _peer(limit, peer, _sample(name, len(runs)), *arguments)
        if graph is None:
            break
        runs.append((took, graph))
        limit -= took
    return runs


@functools.cache
def _threads(name):
    """Return the thread count at which pyAgrum climbs fastest."""
    if name == "andes":  # too slow to try twice
        return _threads("hepar2")
    times = {}
    for threads in sorted({1, min(4, os.cpu_count()), os.cpu_count()}):
        limit = min(times.values(), default=PATIENCE)
        times[threads] = _peer(limit, _pyagrum, _sample(name), CLIMB, threads)[0]
    return min(times, key=times.get)


@functools.cache
def _pyagrum_climbs(name):
    return _runs(CLIMBING, _pyagrum, name, CLIMB, _threads(name))


def _means(name, runs):
    """Return the mean milliseconds, BIC less the true graph's, and distance to the true CPDAG."""
    net, rows = networks.model(name), []
    for seed, (took, graph) in enumerate(runs):
        found, true = (fl.structure.score(g, _sample(name, seed), "bic") for g in (graph, net))
        rows.append([1e3 * took, found - true, fl.structure.shd(graph, net)])
    took, score, distance = (statistics.fmean(column) for column in zip(*rows, strict=True))
    return took, round(score), distance


def _over(value, cut=True):
    return "over " * cut + figure(value)


def hill_climbing(chosen):
    table = Table(
        f"Hill climbing with BIC on {ROWS:,} rows; means of those of {SAMPLES} samples that "
        f"pyAgrum finishes in {CLIMBING} s, at its best thread count (on andes, that of hepar2)",
        *("Network", "Samples", "pyAgrum, ms", "threads", "ours, ms", "Ratio"),
        *("ours from text, ms", "pyAgrum's BIC less the true graph's", "ours"),
    )
    for name in [name for name in NAMES if name in chosen]:
        runs = _pyagrum_climbs(name)
        samples = [_sample(name, seed) for seed in range(len(runs) or 1)]
        ours, score, _ = _means(name, [_ours(fl.structure.hill_climb, x) for x in samples])
        theirs, their_score, _ = _means(name, runs) if runs else (1e3 * CLIMBING, "", "")
        text = 1e3 * _ours(fl.structure.hill_climb, samples[0].astype(str))[0]
        times = _over(theirs, not runs), _threads(name), ours, _over(theirs / ours, not runs)
        table.row(name, len(runs), *times, text, their_score, score)
    _stop()


def best_search(chosen):
    table = Table(
        f"The graphs found from {ROWS:,} rows; means of those of {SAMPLES} samples that a peer "
        f"finishes in {PATIENCE} s ({CLIMBING} s for pyAgrum's hill climbing)",
        *("Network", "Search", "Samples", "ms", "BIC less the true graph's", "Distance"),
    )
    others = {
        "pyAgrum, MIIC": (_pyagrum, "useMIIC", os.cpu_count()),
        "pgmpy, hill climbing": (_pgmpy,),
    }
    fl.structure.order_search(_sample("alarm"))  # compiles
    for name in [name for name in NAMES if name in chosen]:
        found = {"pyAgrum, hill climbing": _pyagrum_climbs(name)}
        for label, (peer, *arguments) in others.items():
            found[label] = _runs(PATIENCE, peer, name, *arguments)
        others = {label: peer for label, peer in others.items() if found[label]}
        for search in fl.structure.ges, fl.structure.order_search:
            runs = [_timed(search, _sample(name, seed)) for seed in range(SAMPLES)]
            found[f"ours, {search.__name__}"] = runs
        for label, runs in found.items():
            cells = _means(name, runs) if runs else ("cut off; not run further", "", "")
            table.row(name, label, len(runs), *cells)
    _stop()


def pc(chosen):
    table = Table(
        f'PC with chi-squared tests at {ALPHA} on {ROWS:,} rows; "over" means cut off',
        *("Network", "causal-learn, ms", "pyAgrum, ms", "ours, ms", "Ratio", "Same skeleton on"),
    )
    for name in [name for name in NAMES if name in chosen]:
        data = _sample(name)
        ours, graph = _ours(fl.structure.pc, data)
        first = _peer(PC_PATIENCE[name], _causal_learn, data)
        second = _peer(min(first[0], PATIENCE), _pyagrum, data, "usePC", os.cpu_count())
        if (theirs := first[1]) is None:
            data = data.iloc[:, -60:]
            graph, theirs = _ours(fl.structure.pc, data)[1], _peer(PATIENCE, _causal_learn, data)[1]
        if theirs is not None:
            edges = [set(map(frozenset, g.edges)) for g in (graph, theirs)]
            agree(f"the skeleton of {name}", len(edges[0] ^ edges[1]), 0)
        times = [_over(1e3 * took, g is None) for took, g in (first, second)]
        fastest, finished = min(first, second, key=lambda run: run[0])
        ratio = _over(fastest / ours, finished is None)
        checked = "not checked" if theirs is None else f"{data.shape[1]} columns"
        table.row(name, *times, 1e3 * ours, ratio, checked)
    _stop()


def more_rows(chosen):
    columns = "Network", "Method", f"{ROWS:,} rows, ms", f"{10 * ROWS:,} rows, ms", "Growth"
    table = Table("Structure learning from ten times the rows", *columns)
    for name in [name for name in NAMES if name in chosen]:
        samples = [_sample(name, 0, rows) for rows in (ROWS, 10 * ROWS)]
        methods = {"hill_climb": fl.structure.hill_climb, "pc": fl.structure.pc}
        if name == "hepar2":  # more rows keep more edges at its hubs, and tests are exponential
            methods["pc, max_given=3"] = functools.partial(fl.structure.pc, max_given=3)
        for label, method in methods.items():
            few, many = (_ours(method, data)[0] for data in samples)
            table.row(name, label, 1e3 * few, 1e3 * many, many / few)


JOBS = [hill_climbing, best_search, pc, more_rows]
