"""Faults that other libraries have had, each with its right value."""

import math
import tracemalloc

import numpy as np
import pytest
from builders import binary, chain, each_engine, each_executor, each_planned_engine, network
from numpy.testing import assert_allclose
from pytest import approx

import factorlab as fl
from factorlab.semirings import LogSumExp


@each_engine
def test_underflow_is_not_impossibility(make):
    children = [
        (f"C{i}", ["H"], binary([0.001, 0.002] if i < 66 else [0.002, 0.001])) for i in range(131)
    ]
    engine = make(network(("H", [], [0.5, 0.5]), *children))
    evidence = {name: 1 for name, _, _ in children}
    post = engine.infer(evidence)
    assert post.marginal("H")[1] == approx(2 / 3, rel=1e-11)
    assert post.log_evidence == approx(-859.4559097022, abs=1e-9)
    assert engine.mpe(evidence).assignment == {"H": 1}
    assert post.sample(3000, seed=0)["H"].mean() == approx(2 / 3, abs=0.03)


@each_planned_engine
def test_a_state_that_falls_far_behind_can_still_win(make):
    nodes = [("S0", [], [0.5, 0.5])] + [(f"S{t}", [f"S{t - 1}"], np.eye(2)) for t in range(1, 801)]
    nodes += [(f"Y{t}", [f"S{t}"], binary([0.1, 0.9])) for t in range(801)]
    engine, evidence = make(network(*nodes)), {f"Y{t}": int(t >= 400) for t in range(801)}
    post = engine.infer(evidence)
    assert post.log_evidence == approx(-963.8713906413, abs=1e-9)
    assert_allclose([f[1] for f in post.marginals().values()], 0.9, rtol=1e-10)
    assert set(engine.mpe(evidence).assignment.values()) == {1}
    assert post.sample(500, seed=0)["S400"].mean() == approx(0.9, abs=0.05)
    batch = engine.infer_batch(
        {name: [y, t % 2] * 5 for t, (name, y) in enumerate(evidence.items())}
    )
    assert_allclose(batch.marginal("S0").values[:, 1], [0.9, 0.1] * 5, rtol=1e-10)


@each_executor
def test_log_factors_whose_maxima_differ(executor):
    x = fl.Variable("X", 2)
    factors = [fl.Factor([x], logs, LogSumExp) for logs in ([0, -800], [-800, 0])]
    assert float(fl.contract(factors, executor=executor)) == approx(-799.3068528194, abs=1e-9)
    post = fl.JunctionTree(fl.MarkovNet(factors), executor=executor).infer()
    assert post.log_evidence == approx(-799.3068528194, abs=1e-9)
    assert_allclose(post.marginal("X").values, 0.5)


@each_engine
def test_pruning_does_not_hide_impossible_evidence(make):
    engine = make(
        network(("A", [], [0.7, 0.3]), ("B", ["A"], np.eye(2)), ("C", ["B"], binary([0.2, 0.9])))
    )
    evidence = {"A": 0, "B": 1}
    for ask in (
        lambda: engine.infer(evidence).marginal("C"),
        lambda: engine.infer(evidence).marginal("A"),
        lambda: engine.infer(evidence).sample(1),
        lambda: engine.mpe(evidence),
        lambda: engine.marginal_map("C", evidence),
    ):
        with pytest.raises(fl.ImpossibleEvidence, match=r"A=0.*B=1"):
            ask()
    assert engine.infer(evidence).log_evidence == -math.inf


@each_engine
def test_a_factor_listed_twice_counts_twice(make):
    f = fl.Factor([fl.Variable("A", 2), fl.Variable("B", 2)], [[1, 1], [3, 3]])
    post = make(fl.MarkovNet([f, f])).infer()
    assert (post.log_evidence, post.marginal("A")[1]) == approx((math.log(20), 0.9))


def test_positions_are_not_labels():
    f = fl.Factor([fl.Variable("A", ["lo", "hi"])], [0.2, 0.8])
    g = fl.Factor([fl.Variable("A", ["hi", "lo"])], [0.1, 0.9])
    for combine in (lambda: f * g, lambda: fl.contract([f, g]), lambda: fl.MarkovNet([f, g])):
        with pytest.raises(fl.ModelError, match="domains differ"):
            combine()
    net = fl.BayesNet()
    net.add("A", fl.Tabular([0.2, 0.3, 0.5]), states=[2, 1, 0])
    assert fl.infer(net, {"A": 0}).log_evidence == approx(math.log(0.5))
    with pytest.raises(fl.EvidenceError, match="2, 1, 0"):
        fl.infer(net, {"A": 3})


@pytest.mark.parametrize("row", [(0.5, 0.495), (-0.1, 1.1), (math.nan, 1), (math.inf, 0)])
def test_invalid_rows_are_named(row):
    net = fl.BayesNet()
    net.add("P", fl.Tabular([0.5, 0.5]), states=["lo", "hi"])
    with pytest.raises(fl.ModelError, match=r"P\(C \| P='hi'\)"):
        net.add("C", fl.Tabular([(0.5, 0.5), row]), ["P"])
    assert list(net.variables) == ["P"]


def test_a_transposed_table_is_not_reshaped():
    net = network(("P", [], [0.2, 0.3, 0.5]))
    with pytest.raises(fl.ModelError, match=r"\(3, 2\).*\(2, 3\)"):
        net.add("C", fl.Tabular(np.full((2, 3), 1 / 3)), ["P"], states=2)


@each_planned_engine
def test_no_needless_joint_table(make):
    post = make(chain(1000)).infer()
    assert post.log_evidence == approx(1098.20682356, abs=1e-8)
    assert_allclose([f.values for f in post.marginals().values()], 0.5)
    tracemalloc.start()
    with pytest.raises(fl.TooLarge, match="8 TiB"):
        post.marginal(*(f"X{i}" for i in range(40)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@each_engine
def test_similar_sounding_queries(make):
    pair = [fl.Variable("A", 2), fl.Variable("B", 2)]
    engine = make(fl.MarkovNet([fl.Factor(pair, [[0.05, 0.40], [0.30, 0.25]])]))
    assert engine.mpe().assignment == {"A": 0, "B": 1}
    assert engine.marginal_map(["A"]).assignment == {"A": 1}
    assert [f.values.argmax() for f in engine.infer().marginals().values()] == [1, 1]
    tied = make(fl.MarkovNet([fl.Factor(pair, [[0, 0.5], [0.5, 0]])]))
    assert sum(tied.mpe().assignment.values()) == 1
    post = make(network(("A", [], [0.8, 0.2]))).infer(soft={"A": [0.3, 0.7]})
    assert post.marginal("A")[1] == approx(7 / 19)


@each_engine
@pytest.mark.parametrize(
    ("forced", "seen", "expected"),
    [
        ({"X": 1}, {}, 0.7),
        ({"X": 1}, {"W": 1}, 0.85),
        ({"X": 1, "Z": 1}, {}, 0.8),
        ({}, {"X": 1, "W": 1}, 0.94),
    ],
)
def test_interventions_with_evidence(make, forced, seen, expected):
    y = np.reshape([0.1, 0.3, 0.2, 0.4, 0.5, 0.7, 0.6, 1], (2, 2, 2))
    net = network(
        ("Z", [], [0.5, 0.5]),
        ("W", [], [0.5, 0.5]),
        ("X", ["Z"], binary([0.2, 0.8])),
        ("Y", ["X", "Z", "W"], binary(y)),
    )
    assert make(net.do(forced)).infer(seen).marginal("Y")[1] == approx(expected)
