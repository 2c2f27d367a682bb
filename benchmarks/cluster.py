"""Two Dask workers of one thread against one, and the bytes that an iteration sends."""

import contextlib
import statistics
import time

import numpy as np

import factorlab as fl
from benchmarks import networks
from benchmarks.arrays import grid
from benchmarks.harness import Table, agree, seconds


@contextlib.contextmanager
def _cluster(workers):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=workers, **options) as cluster, Client(cluster) as client:
        yield client


def _frame(net, hidden, rows, partitions):
    """Draw the partitions on the workers."""
    import dask.dataframe as dd

    def part(seed):
        return net.sample(rows // partitions, seed=seed).drop(columns=hidden)

    return dd.from_map(part, range(partitions), meta=part(0)[:0])


def _iterations(client, net, frame, clock, count):
    """Return a fit, and the median that `clock` advances by in one update.

    The first of these may load compiled code, and the last only finds the likelihood.
    """
    marks = []
    fit = fl.fit(
        net, frame, max_iter=count, tol=0, client=client, callback=lambda _: marks.append(clock())
    )
    return fit, statistics.median(np.diff(marks))


def _scaling(title, measure):
    table, found = Table(title, "One worker", "Two workers", "Ratio"), []
    for workers in (1, 2):
        with _cluster(workers) as client:
            found.append(measure(client))
    (answer, one), (again, two) = found
    agree("one worker and two", abs(again / answer - 1), 1e-12)
    table.row(one, two, one / two)


def cluster_fit(_):
    net = networks.model("alarm")
    hidden = list(net.variables)[::2]

    def measure(client):
        fit, took = _iterations(client, net, _frame(net, hidden, 800_000, 4), time.perf_counter, 5)
        return fit.log_likelihood, took

    _scaling("An EM update of alarm on 800,000 rows, half the variables hidden, in s", measure)


def cluster_contraction(_):
    factors, limit = grid(7, 16), 1e8

    def measure(client):
        def total(tables):
            found.append(float(fl.contract(tables, memory_limit=limit, client=client)))

        found = []
        total(grid(6, 16))  # every worker loads its compiled code
        took = seconds(total, [factors], budget=0)
        return found[-1], took

    _scaling(
        "The total of a 7 x 7 grid of 16 states, in slices of 100 MB, with planning, in s", measure
    )


def _received():
    """Count the bytes that this process's Dask connections decode, from the first call on."""
    from distributed.comm import tcp

    if not hasattr(tcp, "received"):
        tcp.received, decode = 0, tcp.from_frames

        def counting(frames, **options):
            tcp.received += sum(memoryview(frame).nbytes for frame in frames)
            return decode(frames, **options)

        tcp.from_frames = counting
    return tcp.received


def cluster_traffic(_):
    mixture = fl.BayesNet()
    mixture.add("Z", fl.Tabular(np.full(8, 1 / 8)))
    means = np.random.default_rng(0).normal(size=(8, 10))
    mixture.add("X", fl.Gaussian(means, np.tile(np.eye(10), (8, 1, 1))), ["Z"])
    alarm, sizes = networks.model("alarm"), (4000, 40_000, 400_000)
    models = {"alarm": (alarm, list(alarm.variables)[::2]), "Gaussian mixture": (mixture, ["Z"])}
    table = Table(
        "Kilobytes on all connections in an EM update", "Model", *(f"{n:,} rows" for n in sizes)
    )
    with _cluster(2) as client:

        def sent():
            return _received() + sum(client.run(_received).values())

        for name, (net, hidden) in models.items():
            frames = [_frame(net, hidden, rows, 4) for rows in sizes]
            table.row(name, *(_iterations(client, net, x, sent, 4)[1] / 1e3 for x in frames))


JOBS = [cluster_fit, cluster_contraction, cluster_traffic]
