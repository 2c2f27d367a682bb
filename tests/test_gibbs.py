"""Gibbs sampling against the exact engines, and learning with each approximate engine."""

import functools
import math
import pickle
import warnings

import numpy as np
import pytest
from builders import chain, grid, network
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import factorlab as fl
from factorlab.inference.approximate import chains, gibbs


def assert_within_errors(post, exact):
    errors = post.diagnostics["standard_errors"]
    assert errors.keys() == exact.marginals().keys()
    for name, factor in exact.marginals().items():
        part = "values" if factor.variables[0].discrete else "mean"
        distance = np.abs(getattr(post.marginal(name), part) - getattr(factor, part))
        assert (distance <= 4.5 * errors[name] + 3 / post.diagnostics["samples"]).all(), name


@pytest.fixture
def no_whole_block(monkeypatch):
    monkeypatch.setattr(chains, "WHOLE_FLOPS", -1)


@pytest.mark.parametrize("blocks", ["auto", []])
def test_standard_errors_cover_at_their_rate(blocks):
    net, scores = grid(3, spread=0.5), []
    name, exact = next(iter(net.variables)), fl.infer(net)
    for seed in range(100):
        post = fl.Gibbs(net, 1000, seed, blocks=blocks).infer()
        error = post.marginal(name).values[0] - exact.marginal(name).values[0]
        scores.append(error / post.diagnostics["standard_errors"][name][0])
    assert post.diagnostics["independent"] is (blocks == "auto")
    assert not post.exact
    assert np.sqrt(np.mean(np.square(scores))) == approx(1, abs=0.2)
    assert np.mean(np.abs(scores) < 2) >= 0.89


def test_the_effective_sample_size_of_a_sticky_chain():
    # Each sweep keeps the state of a pair with the correlation 0.8 ** 2.
    post = fl.Gibbs(chain(2, [[9, 1], [1, 9]]), 50_000, 0, chains=20, blocks=[]).infer()
    assert post.diagnostics["effective_sample_size"] == approx(50_000 * 0.36 / 1.64, rel=0.25)


def copies():
    return network(
        ("A", [], [0.7, 0.3]), ("B", ["A"], np.eye(2)), ("C", ["B"], [[0.8, 0.2], [0.1, 0.9]])
    )


@pytest.mark.parametrize("seed", range(8))
def test_a_trap_never_goes_unnoticed(seed):
    with pytest.warns(RuntimeWarning, match="disagree on '[AB]'.*blocks="):
        post = fl.Gibbs(copies(), 200, seed, chains=2, blocks=[]).infer({"C": 1})
    assert post.diagnostics["r_hat"] == math.inf


def test_a_trap_that_holds_all_chains_is_noticed():
    with pytest.warns(RuntimeWarning, match="trapped.*'[AB]'.*blocks="):
        post = fl.Gibbs(copies(), 200, 0, chains=1, blocks=[]).infer({"C": 1})
    assert post.diagnostics["r_hat"] == 1
    assert not post.diagnostics["converged"]


@pytest.mark.parametrize("blocks", ["auto", [["Either", "Cancer", "Tuberculosis"], {"Asia"}]])
def test_blocks_free_deterministic_tables(no_whole_block, blocks):
    query = {"Xray": "yes"}, {"Dyspnoea": [1, 3]}
    post = fl.Gibbs(fl.zoo.asia(), 1000, 0, blocks=blocks).infer(*query)
    assert post.diagnostics["log_evidence_method"] == "Bethe"
    assert_within_errors(post, fl.infer(fl.zoo.asia(), *query))


def test_a_wide_gate_and_split_blocks(no_whole_block, monkeypatch):
    monkeypatch.setattr(chains, "BLOCK_FLOPS", 0)
    net = network(*((f"C{i}", [], [0.9, 0.1]) for i in range(13)))
    net.add("Y", fl.NoisyOr(np.linspace(0.1, 1, 13)), list(net.variables))
    net.add("Z", fl.Deterministic.xor(), ["C0", "C1", "C2"])
    post = fl.Gibbs(net, 600, 0).infer({"Y": 1, "Z": 0})
    assert_within_errors(post, fl.infer(net, {"Y": 1, "Z": 0}))


def test_products_do_not_underflow():
    a, b = fl.Variable("A", 2), fl.Variable("B", 1)
    pulls = [[[1], [1e-200]], [[1e-200], [1]]] * 3 + [[[1], [2]]]
    post = fl.Gibbs(fl.MarkovNet(fl.Factor([a, b], x) for x in pulls), 2000, 0, blocks=[]).infer()
    assert post.to_array("A")[0, 1] == approx(2 / 3, abs=0.04)


@pytest.mark.parametrize("blocks", ["auto", []])
def test_continuous_variables_are_integrated_out_if_they_can_be(blocks):
    net, evidence = fl.zoo.incinerator(), {"L": 0.1, "C": -1.2}
    post = fl.Gibbs(net, 20_000, 0, blocks=blocks).infer(evidence)
    assert post.log_evidence == approx(fl.infer(net, evidence).log_evidence)
    assert_within_errors(post, fl.infer(net, evidence))
    assert (post.sample(5, seed=0)["L"] == 0.1).all()


def switching(noise=(0.3, 1.0)):
    dbn = fl.DBN()
    dbn.add(
        "S", fl.Tabular([[0.8, 0.2], [0.3, 0.7]]), [fl.prev("S")], initial=fl.Tabular([0.5] * 2)
    )
    motion = fl.Gaussian([0, 1], noise, [0.9, 0.5])
    dbn.add("X", motion, ["S", fl.prev("X")], initial=fl.Gaussian([0, 1], [1, 1]))
    dbn.add("Y", fl.Gaussian(0, 0.5, [1]), ["X"])
    return dbn.unroll(4)


def test_a_switching_system_alternates(monkeypatch):
    monkeypatch.setattr(gibbs, "SMALL_TABLE", 2)
    query = {"Y@0": 0.2, "Y@2": 2.5, "Y@3": 1.0, "S@1": 0}, {"S@3": [1, 2]}
    post, exact = fl.Gibbs(switching(), 1000, 0).infer(*query), fl.infer(switching(), *query)
    assert post.diagnostics["log_evidence_method"] == "Chib"
    assert post.log_evidence == approx(exact.log_evidence, abs=0.25)
    assert_within_errors(post, exact)
    with pytest.raises(fl.ModelError, match=r"'X@2' depends on 'S@2'.*trap"):
        fl.Gibbs(switching([0, 0])).infer(*query)


@pytest.mark.parametrize(
    "make",
    [fl.LikelihoodWeighting, fl.Gibbs, functools.partial(fl.Gibbs, blocks=[["A", "B"]], burn_in=0)],
)
def test_batches_and_impossible_evidence(make):
    engine = pickle.loads(pickle.dumps(make(copies(), 400, seed=0)))
    data = {"A": [0, None, 1, None], "B": [1, None, 1, None], "C": [None, 1, 0, None]}
    with pytest.warns(RuntimeWarning, match="1 of 4 rows have probability zero"):
        batch = engine.infer_batch(data)
    with pytest.warns(RuntimeWarning):
        exact = fl.JunctionTree(copies()).infer_batch(data)
    assert_allclose(batch.log_evidence, exact.log_evidence, atol=0.15)
    assert_allclose(*(p.marginal("C", "A").values for p in (batch, exact)), atol=0.1)
    assert batch.diagnostics["standard_errors"]["A"].shape == (4, 2)
    assert engine.infer_batch({"A": []}).diagnostics["effective_sample_size"].shape == (0,)
    assert engine.infer().marginal("B")[1] == approx(0.3, abs=0.1)
    post = engine.infer({"A": 0, "B": 1})
    assert post.log_evidence == -math.inf
    for attempt in (post.marginals, lambda: post.sample(1)):
        with pytest.raises(fl.ImpossibleEvidence):
            attempt()


@pytest.mark.parametrize("blocks", ["auto", []])
def test_a_seed_gives_one_answer_on_any_number_of_threads(blocks):
    distributed = pytest.importorskip("distributed")
    make = functools.partial(fl.Gibbs, fl.zoo.incinerator(), 4000, 5, blocks=blocks)
    options = {
        "processes": False,
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.Client(n_workers=1, threads_per_worker=3, **options) as client:
        there = make(client=client).infer({"C": -1.2, "D": 3.0}).sample(50, seed=0)
    assert there.equals(make().infer({"C": -1.2, "D": 3.0}).sample(50, seed=0))


ENGINES = [
    fl.BeliefPropagation,
    lambda net: fl.MeanField(net, clusters=[["H", "A"]]),
    functools.partial(fl.LikelihoodWeighting, samples=2000, seed=0),
    functools.partial(fl.Gibbs, samples=2000, seed=0),
]


@pytest.mark.parametrize("make", ENGINES)
def test_each_engine_serves_as_the_e_step(make):
    net = network(("H", [], [0.4, 0.6]), ("A", ["H"], [[0.8, 0.2], [0.3, 0.7]]))
    net.add("X", fl.Gaussian([0, 2], [1, 1]), ["H"])
    net.add("Y", fl.Gaussian([0, 0], [[2, 0.5], [0.5, 2]], [[1], [-0.5]]), ["X"])
    data = net.sample(24, seed=0).drop(columns=["H", "X"])
    data.loc[:7, "A"], data.loc[6:10, "Y[1]"] = None, None
    found, exact = (fl.fit(net, data, max_iter=1, tol=0, engine=e) for e in (make, None))
    assert found.log_likelihoods[0] == approx(exact.log_likelihoods[0], abs=0.3)
    for name, part in [("A", "table"), ("X", "mean"), ("X", "cov"), ("Y", "weights"), ("Y", "cov")]:
        assert_allclose(*(getattr(f.model.cpds[name], part) for f in (found, exact)), atol=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 0}, "samples"),
        ({"samples": 10**15}, "Lower samples"),
        ({"chains": 1.5}, "chains"),
        ({"burn_in": -1}, "burn_in"),
        ({"blocks": "all"}, "list of lists"),
        ({"blocks": [["Z"]]}, "unknown variable"),
        ({"client": 2}, "Client"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(fl.Error, match=message):
        fl.Gibbs(copies(), **options).infer()


def test_the_evidence_comes_from_the_samples_where_propagation_swings():
    nodes, rng = [fl.Variable(f"X{i}", 2) for i in range(6)], np.random.default_rng(20)
    pairs = [(a, b) for i, a in enumerate(nodes) for b in nodes[:i]]
    net = fl.MarkovNet(fl.Factor(pair, rng.lognormal(0, 2, (2, 2))) for pair in pairs)
    post = fl.Gibbs(net, 400, 0, blocks=[list(net.variables)]).infer()
    assert post.diagnostics["log_evidence_method"] == "Bethe, from the samples"
    assert post.log_evidence == approx(fl.infer(net).log_evidence, abs=0.1)


@settings(max_examples=20)
@given(fl.testing.networks() | fl.testing.markov_networks(), st.data())
def test_chains_visit_only_possible_states(net, data):
    evidence = data.draw(fl.testing.evidence(net))
    blocks = data.draw(st.sampled_from([[], [list(net.variables)[:2]], "auto"]))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Gibbs has chains that disagree")
        post = fl.Gibbs(net, 40, 0, blocks=blocks).infer(evidence)
    possible = fl.Enumeration(net).infer(evidence).log_evidence > -math.inf
    assert math.isfinite(post.log_evidence) == possible
    if possible:
        drawn = post.sample(40, seed=0)
        assert np.isfinite(fl.JunctionTree(net).log_evidence(drawn)).all()
        assert all((drawn[name] == label).all() for name, label in evidence.items())
