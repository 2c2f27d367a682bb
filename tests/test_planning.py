import math
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import networkx as nx
import numpy as np
import opt_einsum
import pytest
from builders import chain, each_executor, grid
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import factorlab as fl
from factorlab import jit, testing
from factorlab.planning import search


@given(testing.factor_lists(extreme=False), st.data())
def test_exported_plans_run_in_opt_einsum_and_outside_paths_in_ours(factors, data):
    names = sorted({name for f in factors for name in f.names})
    order = data.draw(st.permutations(names))
    keep = order[: data.draw(st.integers(0, 2))]
    optimize = data.draw(
        st.sampled_from(["auto", "greedy", "dp", opt_einsum.BranchBound(), order[::-1] or "auto"])
    )
    equation, path = fl.plan(factors, keep, optimize=optimize).to_einsum()
    expected = opt_einsum.contract(equation, *(f.values for f in factors), optimize=path)
    for choice in (optimize, path):
        assert_allclose(fl.contract(factors, keep, optimize=choice).values, expected)


@given(
    testing.networks(max_variables=12) | testing.markov_networks(max_variables=10, max_factors=14)
)
def test_the_junction_tree_is_one(model):
    tree = fl.plan(model).junction_tree()
    assert nx.is_tree(tree)
    for name in model.variables:
        assert nx.is_connected(tree.subgraph(clique for clique in tree if name in clique))
    assert all(any(clique >= set(f.names) for clique in tree) for f in model.factors())
    assert not any(a < b for a in tree for b in tree)
    assert all(separator == a & b for a, b, separator in tree.edges(data="separator"))
    triangulated = model.triangulated_graph()
    assert nx.is_chordal(triangulated)
    assert all(triangulated.has_edge(*edge) for edge in model.moral_graph().edges)


def test_costs_of_a_matrix_chain():
    i, j, k, m = (
        fl.Variable(name, size) for name, size in zip("ijkm", (10, 100, 5, 50), strict=True)
    )
    factors = [
        fl.Factor(pair, np.ones([v.size for v in pair])) for pair in ((i, j), (j, k), (k, m))
    ]
    plan = fl.plan(factors, ["i", "m"])
    assert (plan.flops, plan.width) == (10 * 100 * 5 + 10 * 5 * 50, 2)
    assert fl.plan(factors, ["i", "m"], optimize=["k", "j"]).flops == 100 * 5 * 50 + 10 * 100 * 50
    assert "7,500 multiply-adds" in str(plan)
    assert pickle.loads(pickle.dumps(plan)) == plan


def test_the_search_finds_narrow_trees():
    assert fl.plan(chain(3000)).width == 1
    assert fl.plan(grid(12)).flops < 1e6  # row by row takes about 2e6
    assert fl.plan(grid(12), observed=[f"X{i}_{j}" for i in range(12) for j in (3, 7)]).width <= 6


def test_a_problem_with_few_trees_gets_few_trials(monkeypatch):
    trials, order = [], search.greedy_order
    monkeypatch.setattr(search, "greedy_order", lambda *args: trials.append(1) or order(*args))
    i, j, k = (fl.Variable(name, 1000) for name in "ijk")
    fl.plan([fl.Factor(pair, np.ones((1000, 1000))) for pair in ((i, j), (j, k))], ["i", "k"])
    assert 0 < len(trials) <= 3


def test_plans_are_the_same_interpreted_and_compiled(monkeypatch):
    model, plans = grid(6, states=3), []
    for spent in (-math.inf, math.inf):
        monkeypatch.setattr(jit, "_spent", spent)
        plans.append(fl.plan(model))
    assert plans[0] == plans[1]


@each_executor
@pytest.mark.parametrize("share", [1, 3])
def test_memory_stays_within_the_plans_figure(executor, share):
    model = grid(5, states=12)
    limit = fl.plan(model).peak_bytes // share
    plan, engine = (
        fl.plan(model, memory_limit=limit),
        fl.JunctionTree(model, limit, executor=executor),
    )
    expected = fl.infer(model).log_evidence
    engine.infer().log_evidence  # noqa: B018 - plans and compiles
    with ThreadPoolExecutor(1) as fresh:  # a new thread has no workspace to reuse
        tracemalloc.start()
        found = fresh.submit(lambda: engine.infer().log_evidence).result()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert limit / 20 < peak <= plan.peak_bytes <= limit
    assert found == pytest.approx(expected, rel=1e-12)


@each_executor
def test_a_long_model_is_checkpointed_before_it_is_sliced(executor):
    nodes, rng = [fl.Variable(f"X{i}", 4) for i in range(120)], np.random.default_rng(0)
    pairs = [[nodes[i], nodes[i + gap]] for i in range(115) for gap in range(1, 6)]
    model = fl.MarkovNet(fl.Factor(pair, rng.random((4, 4))) for pair in pairs)
    limit = fl.plan(model).peak_bytes // 2
    plan = fl.plan(model, memory_limit=limit)
    assert plan.checkpointed
    assert plan.slices == 1
    tight, whole = fl.JunctionTree(model, limit, executor=executor), fl.JunctionTree(model)
    testing.assert_engines_agree(tight, whole, {"X7": 1})
    assert tight.mpe() == whole.mpe()
    assert tight.infer().sample(5, seed=0).equals(whole.infer().sample(5, seed=0))


def test_what_cannot_be_done_is_refused_with_its_size():
    with pytest.raises(fl.TooLarge, match=r"needs [\d.]+ [TPE]iB.*multiply-adds.*Observe"):
        fl.infer(grid(45))
    with pytest.raises(fl.TooLarge, match="every elimination order"):
        fl.infer(fl.MarkovNet.random(400, 20_000, seed=0))
    with pytest.raises(fl.TooLarge, match="memory limit is 100 bytes"):
        fl.JunctionTree(grid(4), memory_limit=100).infer()
    with pytest.raises(fl.TooLarge, match="JunctionTree"):
        fl.Enumeration(chain(60)).infer()
    assert fl.plan(grid(45), memory_limit=math.inf, max_flops=math.inf).width >= 45


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_the_default_limit_respects_the_address_space():
    code = (
        "import resource; from factorlab.planning.limits import Limits; "
        "resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)); print(Limits().room())"
    )
    assert 0 < float(subprocess.check_output([sys.executable, "-c", code])) < 2**30


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimize": "fastest"}, "not the name"),
        ({"optimize": ["Y"]}, "unknown variable 'Y'"),
        ({"optimize": [(0, 7)]}, "does not fit"),
        ({"optimize": [(0, 1)]}, "leaves 2 tables"),
        ({"optimize": None}, "optimize must be"),
        ({"memory_limit": -1}, "positive number"),
        ({"memory_limit": "1GB"}, "positive number"),
        ({"keep": "X0", "observed": "X0"}, "both"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(fl.Error, match=message):
        fl.plan(chain(4), **options)
