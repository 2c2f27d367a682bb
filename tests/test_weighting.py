"""Likelihood weighting against quadrature and the exact engines, and a user's own CPD."""

import math
import pickle
import runpy

import numpy as np
import pytest
from builders import chain, each_engine, network
from conftest import ROOT
from numpy.testing import assert_allclose
from pytest import approx
from scipy import integrate, special, stats

import factorlab as fl
from factorlab.cpds.glm import GLM
from factorlab.cpds.softmax import Softmax
from factorlab.cpds.tree import Split, Tree
from factorlab.inference.approximate.weighting import LikelihoodWeighting


def hybrid():
    net = fl.BayesNet()
    net.add("U", fl.Input(dim=1))
    net.add("D", fl.Tabular([0.3, 0.7, 0]), states=["a", "b", "never"])
    net.add("E", fl.Tabular.random([3, 2], seed=0), ["D"])
    net.add("X", fl.Gaussian.random(2, [3], 1, seed=1), ["D", "U"])
    net.add("Y", fl.Gaussian([0, 1], [1, 2], [[1, 0.5], [-1, 1]]), ["E", "X"])
    return net


def test_a_hidden_parent_of_a_softmax_and_a_count():
    net = fl.BayesNet()
    net.add("X", fl.Gaussian(0.5, 1))
    net.add("S", Softmax([[0], [2]], [0, -1]), ["X"])
    net.add("N", GLM("poisson", [0.5], 0.2), ["X"])

    def weight(x):
        rate = math.exp(0.5 * x + 0.2)
        return stats.norm.pdf(x, 0.5) * special.expit(2 * x - 1) * stats.poisson.pmf(3, rate)

    total, first, second = (
        integrate.quad(lambda x, k=k: x**k * weight(x), -10, 10)[0] for k in range(3)
    )
    post = LikelihoodWeighting(net, samples=50_000, seed=0).infer({"S": 1, "N": 3})
    x, errors = post.marginal("X"), post.diagnostics
    assert not post.exact
    assert post.log_evidence == approx(math.log(total), abs=4 * errors["log_evidence_error"])
    assert x.mean[0] == approx(first / total, abs=4 * errors["standard_errors"]["X"][0])
    assert x.cov[0, 0] == approx(second / total - (first / total) ** 2, rel=0.03)
    assert post.sample(20_000, seed=0)["X"].mean() == approx(first / total, abs=0.03)


def test_joints_and_soft_evidence_agree_with_exact_inference():
    query = {"U": 0.5, "Y": 1.0}, {"E": [3, 1], "D": [1, 2, 1]}
    post = LikelihoodWeighting(hybrid(), 100_000, seed=0).infer(*query)
    exact = fl.JunctionTree(hybrid()).infer(*query)
    assert post.log_evidence == approx(exact.log_evidence, abs=0.02)
    assert post.marginals().keys() == exact.marginals().keys()
    assert_allclose(post.marginal("E", "D").values, exact.marginal("E", "D").values, atol=0.01)
    for names in (["X"], ["Y"], ["Y", "D", "X"]):
        for part in ("values", "mean", "cov"):
            found, expected = (getattr(p.marginal(*names), part) for p in (post, exact))
            assert_allclose(found, expected, atol=0.04, strict=True)
    drawn = post.sample(10_000, seed=1)
    assert list(drawn) == list(exact.sample(1))
    assert (drawn["Y"] == 1).all()
    assert (drawn["D"] == "a").mean() == approx(exact.marginal("D")["a"], abs=0.02)


def test_each_row_may_miss_other_cells_and_components():
    data = {"U": [0.5] * 3, "X": [[np.nan, 1], [0.5, np.nan], [np.nan] * 2], "E": [None, 1, 0]}
    post = LikelihoodWeighting(hybrid(), 50_000, seed=0).infer_batch(data)
    exact = fl.JunctionTree(hybrid()).infer_batch(data)
    assert_allclose(post.log_evidence, exact.log_evidence, atol=0.02)
    for part in ("values", "mean", "cov"):
        found, expected = (getattr(p.marginal("D", "X"), part) for p in (post, exact))
        assert_allclose(found, expected, atol=0.04, strict=True)


def test_standard_errors_match_the_scatter_over_seeds():
    net, evidence, scores = hybrid(), {"U": 0.5, "Y": 3.0}, []
    exact = fl.infer(net, evidence)
    for seed in range(200):
        post = LikelihoodWeighting(net, 1000, seed).infer(evidence)
        errors = post.diagnostics["standard_errors"]
        scores.append(
            [
                (post.log_evidence - exact.log_evidence) / post.diagnostics["log_evidence_error"],
                *(post.marginal("E").values - exact.marginal("E").values) / errors["E"],
                *(post.marginal("X").mean - exact.marginal("X").mean) / errors["X"],
            ]
        )
    assert_allclose(np.sqrt(np.mean(np.square(scores), 0)), 1, atol=0.2)


def test_weights_do_not_underflow():
    rows = [[0.999, 0.001], [0.998, 0.002]]
    children = [(f"C{i}", ["H"], rows if i < 66 else rows[::-1]) for i in range(131)]
    engine = LikelihoodWeighting(network(("H", [], [0.5, 0.5]), *children), seed=0)
    post = engine.infer({name: 1 for name, _, _ in children})
    assert post.log_evidence == approx(-859.4559097022, abs=0.02)
    assert post.marginal("H")[1] == approx(2 / 3, abs=0.02)
    assert post.diagnostics["effective_sample_size"] == approx(9000, rel=0.01)


def test_a_large_mean_costs_no_digits():
    net = fl.BayesNet()
    net.add("X", fl.Gaussian(1e9, 1e-4))
    post = LikelihoodWeighting(net, seed=0).infer()
    assert post.marginal("X").cov[0, 0] == approx(1e-4, rel=0.05)


def test_a_seed_fixes_the_answer():
    engine = LikelihoodWeighting(hybrid(), 100, seed=3)
    engines = engine, engine, pickle.loads(pickle.dumps(engine))
    assert len({each.infer({"U": 0, "Y": 1}).log_evidence for each in engines}) == 1


def test_few_effective_samples_give_a_warning():
    with pytest.warns(RuntimeWarning, match="count as only"):
        LikelihoodWeighting(hybrid(), 100, seed=0).infer({"U": 0, "Y": 100})
    rare = fl.BayesNet()
    rare.add("A", fl.Tabular([0.995, 0.005]))
    with pytest.warns(RuntimeWarning, match=r"10,000 samples that count as only \d\d\."):
        LikelihoodWeighting(rare, seed=0).infer({}, {"A": [0, 1]})


@pytest.mark.parametrize(
    ("cpd", "parent", "value"),
    [
        (fl.Gaussian([0, 0], [0, 1]), "E", 0),
        (fl.Gaussian([0, 0], np.ones((2, 2)), np.eye(2)), "X", [0, 0]),
        (Tree(Split(0, [fl.Gaussian(0, 1), fl.Gaussian(0, 0)], [2.0])), "X", 0),
    ],
)
def test_an_observed_point_mass_is_refused(cpd, parent, value):
    net = hybrid()
    net.add("Z", cpd, [parent])
    engine = LikelihoodWeighting(net, seed=0)
    assert "Z" in engine.infer({"U": 0}).marginals()
    with pytest.raises(fl.ModelError, match=r"'Z'.*zero variance"):
        engine.infer({"U": 0, "Z": value})


def test_other_refusals():
    engine = LikelihoodWeighting(hybrid(), 100, seed=0)
    rare = network(("A", [], [1 - 1e-9, 1e-9]), ("B", ["A"], np.eye(2)))
    for error, message, attempt in [
        (fl.ModelError, "BayesNet", lambda: LikelihoodWeighting(chain(3))),
        (fl.EvidenceError, "samples", lambda: LikelihoodWeighting(hybrid(), 0)),
        (fl.TooLarge, "samples", lambda: LikelihoodWeighting(hybrid(), 10**15).infer({"U": 0})),
        (fl.EvidenceError, "'U'", engine.infer),
        (fl.ImpossibleEvidence, "never", engine.infer({"U": 0, "D": "never"}).marginals),
        (fl.ModelError, "weight zero", lambda: LikelihoodWeighting(rare, 100, 0).infer({"B": 1})),
        (fl.ModelError, "exact engine", lambda: engine.mpe({"U": 0})),
        (fl.ModelError, "exact engine", lambda: engine.infer({"U": 0}).entropy()),
        (fl.ModelError, "components", lambda: engine.infer({"U": 0}).entropy("X")),
    ]:
        with pytest.raises(error, match=message):
            attempt()


def test_a_log_prob_of_nan_is_refused():
    class Broken(fl.CPD):
        def log_prob(self, value, parents):
            return np.full(len(value), np.nan)

    net = fl.BayesNet()
    net.add("Y", Broken())
    with pytest.raises(fl.ModelError, match="Broken, for 'Y'"):
        LikelihoodWeighting(net).infer({"Y": 0})


@pytest.fixture
def vane():
    return runpy.run_path(str(ROOT / "examples/own_cpd.py"))["bn"]


def weather(angle):
    """Return the joint density of each kind of weather and the angle."""
    likelihoods = 1 if angle is None else stats.vonmises(2.0, [0.5, 3.0]).pdf(angle)
    return np.array([0.7, 0.3]) * likelihoods


@each_engine
def test_own_cpd_in_the_exact_engines(make, vane):
    post, joint = make(vane).infer({"Vane": -2.9}), weather(-2.9)
    assert post.log_evidence == approx(math.log(joint.sum()))
    assert_allclose(post.marginal("Weather").values, joint / joint.sum())
    angles = [0.1, None, -2.9]
    batch = make(vane).infer_batch({"Vane": angles, "Weather": [None, None, "fair"]})
    joints = np.array([weather(angle) for angle in angles]) * [[1, 1], [1, 1], [1, 0]]
    assert_allclose(np.exp(batch.log_evidence), joints.sum(1))
    assert_allclose(batch.marginal("Weather").values, joints / joints.sum(1, keepdims=True))


@pytest.mark.parametrize("angle", [-2.9, None])
def test_own_cpd_in_likelihood_weighting(vane, angle):
    post, joint = LikelihoodWeighting(vane, seed=0).infer({"Vane": angle}), weather(angle)
    assert post.log_evidence == approx(math.log(joint.sum()), abs=0.05)
    assert list(post.marginals()) == ["Weather"]
    assert_allclose(post.marginal("Weather").values, joint / joint.sum(), atol=0.02)


def test_own_cpd_without_sample_has_no_marginal(vane):
    with pytest.raises(fl.ModelError, match="'Vane' cannot be drawn"):
        LikelihoodWeighting(vane).infer().marginal("Vane")
