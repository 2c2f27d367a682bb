"""A real cluster of two worker processes on loopback gives the local results."""

import os
import signal

import numpy as np
import pandas as pd
import pytest
from builders import grid
from numpy.testing import assert_allclose

import factorlab as fl
from factorlab import jit
from factorlab.parallel import send, spread
from factorlab.semirings import Counting, LogSumExp, MaxProduct, SumProduct

distributed = pytest.importorskip("distributed")
dd, bag = pytest.importorskip("dask.dataframe"), pytest.importorskip("dask.bag")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    options["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}  # its health page
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        # From a cold cache, each worker would compile every kernel.
        client.register_worker_callbacks(lambda: setattr(jit, "PATIENCE", np.inf))
        yield client


@pytest.fixture(scope="module")
def net():
    net = fl.BayesNet()
    net.add("Z", fl.Tabular([0.4, 0.6]), states=["a", "b"])
    net.add("Y", fl.Tabular([[0.7, 0.3, 0], [0.2, 0.8, 0]]), ["Z"])
    net.add("X", fl.Gaussian([0, 3], [1, 2]), ["Z"])
    return net


@pytest.fixture(scope="module")
def data(net):
    data = net.sample(120, seed=0).set_index(np.arange(120) * 3)
    data.loc[:200, "Z"] = None  # the last partition misses nothing
    data.loc[:20, "X"] = np.nan
    return data


def test_spread_keeps_order_leaves_items_alone_and_raises(client):
    items = [(len, "abc"), {"x": [1]}, 3, 3]
    assert spread(lambda item: [item], items, client) == [[item] for item in items]
    table = np.ones(100_001)  # Numba would compile again for other flags
    assert all(spread(lambda x: x[1].flags.behaved, [(b"a" * n, table) for n in (1, 2)], client))
    assert os.getpid() not in spread(lambda _: os.getpid(), range(4), client)
    with pytest.raises(ZeroDivisionError):
        spread(lambda x: 1 / x, [1, 0], client)
    with pytest.raises(fl.ModelError, match="Client, not str"):
        spread(abs, [1], "scheduler")


def test_what_a_function_caches_on_one_worker_does_not_travel_to_the_next(client):
    first, second = client.nthreads()
    sent = send(client, [], workers=[first])
    client.submit(lambda parcel: parcel.value.append(1), sent, workers=[first]).result()
    assert client.submit(lambda parcel: parcel.value, sent, workers=[second]).result() == []


@pytest.mark.parametrize("semiring", [SumProduct, LogSumExp, MaxProduct, Counting])
def test_slices(client, semiring):
    factors = [fl.Factor(f.variables, np.ceil(f.values)).to(semiring) for f in grid(3, 4).factors()]
    assert fl.plan(factors, ["X1_1"], 2500).slices >= 4
    ours = fl.contract(factors, "X1_1", memory_limit=2500, client=client)
    assert_allclose(*(f.values.astype(float) for f in (ours, fl.contract(factors, "X1_1"))), 1e-12)


def test_marginals_with_and_without_slices(client):
    factors = grid(3, 4).factors()
    for limit in (None, 4000):
        ours = fl.marginals(factors, memory_limit=limit, client=client)
        for name, factor in fl.marginals(factors).items():
            assert_allclose(ours[name].values, factor.values, 1e-12)


@pytest.mark.parametrize("partitions", [None, 4])
def test_a_batch(client, net, data, partitions):
    engine, soft = fl.JunctionTree(net), {"Z": np.random.default_rng(0).random((120, 2))}
    frame = dd.from_pandas(data, partitions) if partitions else data
    ours, local = engine.infer_batch(frame, soft, client=client), engine.infer_batch(data, soft)
    assert_allclose(ours.log_evidence, local.log_evidence, 1e-12)
    pd.testing.assert_frame_equal(ours.to_pandas(), local.to_pandas(), rtol=1e-12)
    assert_allclose(ours.marginal("Y", "X").mean, local.marginal("Y", "X").mean, 1e-12)
    assert_allclose(engine.infer_batch(frame, soft).log_evidence, local.log_evidence, 1e-12)


def test_faults_in_a_partition_are_named(client, net, data):
    def with_label(label):
        return dd.from_pandas(data.assign(Y=data.Y.where(data.index != 330, label)), 4)

    with pytest.warns(RuntimeWarning, match="1 of 120 rows.*: 330"):
        fl.JunctionTree(net).infer_batch(with_label(2), client=client)
    with pytest.raises(fl.ImpossibleEvidence, match="counted from 0: 110"):
        fl.fit(net, with_label(2), client=client)
    with pytest.raises(fl.EvidenceError, match="partition 3, row 330"):
        fl.fit(net, with_label(7), client=client)


def same_fit(ours, local):
    assert_allclose(ours.log_likelihoods, local.log_likelihoods, 1e-10)
    assert_allclose(ours.log_likelihood, local.log_likelihood, 1e-10)


def test_fits_with_an_empty_partition_and_restarts(client, net, data):
    options = {"max_iter": 2, "tol": 0, "init": "data", "restarts": 2, "seed": 1}
    local = fl.fit(net, data.loc[100:], **options)
    frame = dd.from_pandas(data, 4)
    frame = frame.map_partitions(lambda part: part.loc[100:])
    same_fit(fl.fit(net, frame, client=client, **options), local)
    same_fit(fl.fit(net, data.loc[100:], client=client, **options), local)
    same_fit(fl.fit(net, frame, max_iter=1), fl.fit(net, data.loc[100:], max_iter=1))


def test_sequences_come_in_a_bag(client):
    dbn = fl.DBN()
    dbn.add(
        "H", fl.Tabular([[0.9, 0.1], [0.2, 0.8]]), [fl.prev("H")], initial=fl.Tabular([0.6, 0.4])
    )
    dbn.add("Y", fl.Tabular([[0.8, 0.2], [0.3, 0.7]]), ["H"])
    sequences = [dbn.sample(n, seed=n)[["Y"]] for n in (5, 9, 7)]
    ours = fl.fit(dbn, bag.from_sequence(sequences, npartitions=2), max_iter=2, client=client)
    same_fit(ours, fl.fit(dbn, sequences, max_iter=2))
    with pytest.raises(fl.EvidenceError, match="where sequences end"):
        fl.fit(dbn, dd.from_pandas(sequences[0], 2), client=client)


def test_a_worker_that_is_killed_in_mid_fit_changes_no_bit(client, net, data):
    victim = min(client.run(os.getpid).values())

    def kill(state):
        if len(state.log_likelihoods) == 2:
            os.kill(victim, signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

    frame, options = dd.from_pandas(data, 4), {"max_iter": 4, "tol": 0}
    calm = fl.fit(net, frame, client=client, **options)
    ours = fl.fit(net, frame, client=client, callback=kill, **options)
    assert victim not in client.run(os.getpid).values()
    assert list(ours.log_likelihoods) == list(calm.log_likelihoods)
    same_fit(ours, fl.fit(net, data, **options))
    assert_allclose(ours.model.cpds["X"].mean, calm.model.cpds["X"].mean, 0)
    client.wait_for_workers(2)
