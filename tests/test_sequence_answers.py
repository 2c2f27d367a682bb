"""Sequences with known answers: from the Bayes Net Toolbox, and in closed form."""

import json
import math

import numpy as np
import pytest
from builders import binary, each_executor
from numpy.testing import assert_allclose
from pytest import approx
from test_reference import close

import factorlab as fl

pytestmark = each_executor
CASES = [
    *("dbn_water", "hmm_autoregressive", "hmm_coupled", "hmm_discrete", "hmm_factorial"),
    *("hmm_gaussian", "hmm_input_output", "kalman_offsets", "kalman_tracking"),
]


def family(node):
    """Return the CPD and the parents of a node, or of its first slice."""
    fields = dict(node["cpd"])
    kind = fields.pop("type")
    parents = [name if isinstance(name, str) else fl.prev(name[0]) for name in node["parents"]]
    if kind == "root":
        return fl.Input(node.get("dim")), parents
    return getattr(fl, kind.title())(**fields), parents


@pytest.mark.parametrize("name", CASES)
def test_reference_cases(shared, executor, name):
    case, dbn = json.loads((shared / f"reference/{name}.json").read_text()), fl.DBN()
    for node in case["nodes"]:
        cpd, parents = family(node["initial"]) if "initial" in node else (None, None)
        first = {"initial": cpd, "initial_parents": parents}
        dbn.add(node["name"], *family(node), node.get("states"), **first)
    engine = fl.ForwardBackward(dbn, executor=executor)
    for query in case["queries"]:
        data = query["evidence"]
        for kind, post in (("filtered", engine.filter(data)), ("smoothed", engine.smooth(data))):
            close(post.log_evidence, query["log_evidence"])
            marginals = post.marginals()
            assert marginals.keys() == query[kind].keys()
            for key, found in marginals.items():
                for t, expected in enumerate(query[kind][key]):
                    if isinstance(expected, dict):
                        close(found.mean[t], expected["mean"])
                        close(found.cov[t], expected["cov"])
                    elif expected is not None:
                        close(found.values[t], expected)
        if "mpe" in query:
            best = engine.mpe(data)
            close(best.log_prob, query["mpe_log_prob"])
            paths = {key: list(path) for key, path in best.assignment.items()}
            assert paths == query["mpe"] or not query["mpe_unique"]


def level(executor, **changes):
    """Return the engine of a constant with a standard normal prior, read with unit noise."""
    given = {"transition": 1, "transition_cov": 0, "emission": 1, "emission_cov": 1} | changes
    return fl.ForwardBackward(fl.zoo.lds(1, **given), executor=executor)


def moments(post):
    state = post.marginal("state")
    return state.mean[..., 0], state.cov[..., 0, 0]


def test_rescaling_is_not_enough(executor):
    dbn = fl.zoo.hmm(2, start=[0.5, 0.5], transition=np.eye(2), emission=binary([0.1, 0.9]))
    engine, data = fl.ForwardBackward(dbn, executor=executor), {"obs": [0] * 400 + [1] * 401}
    stream = engine.stream()
    last = [stream.update({"obs": y}) for y in data["obs"]][-1]
    for post in (engine.smooth(data), engine.smooth_batch([{"obs": [1]}, data])[1], last):
        assert_allclose(post.marginal("state").values[..., 1], 0.9, rtol=1e-9)
        assert post.log_evidence == approx(-963.8713906413, abs=1e-9)
    assert engine.filter(data).marginal("state").values[-1, 1] == approx(0.9)
    assert set(engine.mpe(data).assignment["state"]) == {1}
    paths = engine.smooth(data).sample(100, seed=0)
    assert {path["state"].nunique() for path in paths} == {1}
    assert np.mean([path["state"].iloc[0] for path in paths]) == approx(0.9, abs=0.09)


def test_log_likelihoods_beyond_the_range_of_floats(executor):
    dbn = fl.zoo.hmm(2, symbols=2, start=[0.5, 0.5], transition=np.eye(2))
    logs = {"state": [[0, -5000], [-5000, math.log(3)]]}
    post = fl.ForwardBackward(dbn, executor=executor).smooth({"obs": [None] * 2}, log_soft=logs)
    assert post.log_evidence == approx(-5000 + math.log(2), abs=1e-9)
    assert_allclose(post.marginal("state").values, [[0.25, 0.75]] * 2)


def test_temporal_bookkeeping(executor):
    tables = {"transition": binary([0.1, 0.8]), "emission": binary([0.2, 0.7])}
    engine = fl.ForwardBackward(fl.zoo.hmm(2, start=[0.6, 0.4], **tables), executor=executor)
    filtered, smoothed = (ask({"obs": [1, 0, 1, 1]}) for ask in (engine.filter, engine.smooth))
    assert math.exp(smoothed.log_evidence) == approx(0.0359112, abs=1e-7)
    expected = [0.7, 0.350495, 0.648672, 0.813041]
    assert_allclose(filtered.marginal("state").values[:, 1], expected, atol=1e-6)
    expected = [0.755998, 0.682149, 0.815879, 0.813041]
    assert_allclose(smoothed.marginal("state").values[:, 1], expected, atol=1e-6)
    pairs = smoothed.marginal(fl.prev("state"), "state").values
    assert_allclose(pairs[:, 1].sum(1), expected[:-1], atol=1e-6)
    assert_allclose(pairs[:, :, 1].sum(1), expected[1:], atol=1e-6)


def test_inputs_enter_the_backward_pass(executor):
    engine = level(executor, transition_cov=1, input_dim=1, control=1)
    mean, _ = moments(engine.smooth({"input": [-3, 10], "obs": [0, 10]}))
    assert_allclose(mean, [0, 10], atol=1e-12)


def test_a_vague_prior_and_a_precise_sensor(executor):
    engine = level(executor, start_cov=1e12, emission_cov=1e-6)
    assert_allclose(moments(engine.smooth({"obs": [1, 3]})), [[2, 2], [5e-7, 5e-7]], rtol=1e-9)
    assert_allclose(moments(engine.filter({"obs": [1, 3]})), [[1, 2], [1e-6, 5e-7]], rtol=1e-9)


@pytest.mark.parametrize("s", [1, 1e-5, 1e-7, 1e-60, 1e60])
def test_no_absolute_tolerance(executor, s):
    post = level(executor, start_cov=s**2, emission_cov=s**2).smooth({"obs": s * np.arange(1, 6)})
    assert_allclose(moments(post), [[2.5 * s] * 5, [s**2 / 6] * 5], rtol=1e-10)


def test_partly_missing_vectors(executor):
    engine = level(executor, dim=2, emission=[1, 1], emission_cov=np.eye(2))
    post = engine.smooth({"obs": [[2, None], [None, None]]})
    assert_allclose(moments(post), [[1, 1], [0.5, 0.5]])
    assert post.log_evidence == approx(-2.2655121235, abs=1e-10)
    assert engine.smooth({"obs": np.full((3, 2), np.nan)}).log_evidence == approx(0, abs=1e-12)


def test_a_flat_prior_waits_for_data(executor):
    engine, data = level(executor, flat=True), {"obs": [None, 1, 3]}
    assert_allclose(moments(engine.filter(data)), [[np.nan, 1, 2], [np.nan, 1, 0.5]])
    assert_allclose(moments(engine.smooth(data)), [[2] * 3, [0.5] * 3])
    assert engine.smooth(data).log_evidence == approx(-1 - math.log(4 * math.pi) / 2)


def test_a_long_noiseless_decay(executor):
    n = 10_000
    post = level(executor, transition=0.5).smooth({"obs": np.ones(n)})
    decay = np.array([math.ldexp(1, -t) for t in range(n)])
    assert_allclose(moments(post), [6 / 7 * decay, 3 / 7 * decay**2], rtol=1e-9, atol=1e-14)
    expected = -(n * math.log(2 * math.pi) + math.log(7 / 3) + n - 12 / 7) / 2
    assert post.log_evidence == approx(expected, rel=1e-11)


@pytest.mark.parametrize("n", [60, 100, 1000])
def test_a_moving_average_without_observation_noise(executor, n):
    shift = {"transition": [[0, 0], [1, 0]], "transition_cov": np.diag([1, 0])}
    dbn = fl.zoo.lds(2, emission=[1, 0.5], emission_cov=0, **shift)
    y, mix = np.random.default_rng(0).normal(size=n), 0.5 * np.eye(n, n + 1) + np.eye(n, n + 1, 1)
    post, cov = fl.ForwardBackward(dbn, executor=executor).smooth({"obs": y}), mix @ mix.T
    gain = np.linalg.solve(cov, mix).T
    assert_allclose(moments(post), [(gain @ y)[1:], 1 - np.diag(gain @ mix)[1:]], atol=1e-10)
    terms = n * math.log(2 * math.pi) + np.linalg.slogdet(cov)[1] + y @ np.linalg.solve(cov, y)
    assert post.log_evidence == approx(-terms / 2, rel=1e-10)


def test_a_level_near_a_billion_with_almost_no_drift(executor):
    y = 1e9 + np.random.default_rng(0).normal(size=1000)
    mean, variance = moments(
        level(executor, start_mean=1e9, transition_cov=1e-20).smooth({"obs": y})
    )
    assert_allclose(mean - 1e9, (y - 1e9).sum() / 1001, atol=1e-5)
    assert_allclose(variance, 1 / 1001, rtol=1e-9)


def test_a_settled_filter_notices_a_gap(executor):
    y = np.random.default_rng(0).normal(size=600)
    y[[300, 301, 598]] = np.nan
    mean, variance, expected = 0.0, 1.0, []
    for reading in y:
        if not np.isnan(reading):
            gain = variance / (variance + 1)
            mean, variance = mean + gain * (reading - mean), gain
        expected.append((mean, variance))
        variance += 0.25
    post = level(executor, transition_cov=0.25).filter({"obs": y})
    assert_allclose(np.transpose(moments(post)), expected, atol=1e-11)
