"""Every query of ForwardBackward against a junction tree on the unrolled network."""

import contextvars
import math
import warnings

import numpy as np
import pandas as pd
import pytest
from builders import each_executor
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from test_dbn import draw, each_model
from unrolled import INPUTS, Problem, by_node, head, infer, missed, nodes, problems

import factorlab as fl
from factorlab import jit

LENGTHS = st.sampled_from([4, 1, 2, 3, 7])
SEMIRINGS = {
    name: getattr(fl.semirings, name)
    for name in ("SumProduct", "MaxProduct", "LogSumExp", "MaxPlus", "MinPlus", "Boolean")
} | {
    "bottleneck": fl.Semiring(
        "bottleneck", add=np.maximum, mul=np.minimum, zero=0.0, one=1.0, from_weight=np.asarray
    )
}


def same_log(found, expected):
    assert found == approx(expected, rel=1e-9, abs=1e-8)


def same(found, expected, at=()):
    """Compare one step of a marginal. Even a probability of 1e-290 must be right."""
    assert_allclose(found.values[at], expected.values, rtol=1e-7, atol=1e-300)
    if not all(variable.discrete for variable in expected.variables):
        possible = expected.values > 1e-200
        assert_allclose(found.mean[at][possible], expected.mean[possible], rtol=1e-7, atol=1e-7)
        assert_allclose(found.cov[at][possible], expected.cov[possible], rtol=1e-7, atol=1e-7)


def check(post, dbn, data, truths):
    """Compare a posterior over time with the unrolled posterior that holds for each step."""
    assert (len(post), post.exact) == (len(truths), True)
    same_log(post.log_evidence, truths[-1].log_evidence)
    if truths[-1].log_evidence == -math.inf:
        for ask in (post.marginals, post.to_pandas, lambda: post.marginal([*dbn.variables][-1])):
            with pytest.raises(fl.ImpossibleEvidence):
                ask()
        return
    marginals = post.marginals()
    assert list(marginals) == missed(dbn, data, len(truths))
    assert len(post.to_pandas()) == len(truths)
    for name, factor in [*marginals.items(), *((n, post.marginal(n)) for n in dbn.variables)]:
        assert len(factor.values) == len(truths)
        for t, truth in enumerate(truths):
            same(factor, truth.marginal(f"{name}@{t}"), t)


@each_executor
@settings(max_examples=120)
@given(problems(), LENGTHS, st.booleans())
def test_smoothing(executor, problem, steps, in_logs):
    dbn, data, soft = problem.dbn, problem.data(steps), problem.soft(steps)
    with np.errstate(divide="ignore"):
        weights = {"log_soft": {n: np.log(x) for n, x in soft.items()}} if in_logs else {}
    post = fl.ForwardBackward(dbn, executor=executor).smooth(data, **(weights or {"soft": soft}))
    check(post, dbn, data, [infer(dbn, steps, data, soft)] * steps)


@each_executor
def test_hidden_singular_gaussians_add_nothing_to_the_likelihood(executor):
    dbn, data = Problem(168753, "switched", True).dbn, {"S": [1, 1, 0], "D0": [0, 1, 1]}
    first, later = dbn.initial["D0"].table, dbn.cpds["D0"].table
    expected = math.log(first[1, 0] * later[1, 0, 1] * later[0, 1, 1])
    same_log(fl.ForwardBackward(dbn, executor=executor).smooth(data).log_evidence, expected)
    tree = fl.JunctionTree(dbn.unroll(3), executor=executor)
    same_log(tree.infer(by_node(data)).log_evidence, expected)


@each_executor
@settings(max_examples=50)
@given(problems(), LENGTHS)
def test_filtering(executor, problem, steps):
    dbn, data, soft = problem.dbn, problem.data(steps), problem.soft(steps)
    truths = [infer(dbn, t, head(data, t), head(soft, t)) for t in range(1, steps + 1)]
    check(fl.ForwardBackward(dbn, executor=executor).filter(data, soft), dbn, data, truths)


@each_executor
@settings(max_examples=60)
@given(problems(), LENGTHS, st.sampled_from(["smooth", "smooth", "filter"]))
def test_joints_within_and_across_slices(executor, problem, steps, query):
    dbn, data, rng = problem.dbn, problem.data(steps), problem.rng
    truth = infer(dbn, steps, data)
    assume(truth.log_evidence > -math.inf)
    every = [*dict.fromkeys(n for name in dbn.variables for n in (name, *dbn.parents(name)))]
    names = [str(name) for name in rng.permutation(every)[: rng.integers(1, 4)]]
    first = int(not set(names) <= set(dbn.variables))
    joint = getattr(fl.ForwardBackward(dbn, executor=executor), query)(data).marginal(*names)
    assert len(joint.values) == steps - first
    for t in range(first, steps):
        known = truth if query == "smooth" else infer(dbn, t + 1, head(data, t + 1))
        same(joint, known.marginal(*nodes(names, t)), t - first)


def test_prev_of_a_variable_that_is_no_parent_of_the_next_slice():
    dbn, data = fl.zoo.gaussian_mixture_hmm(2, 2), {"obs": [0.5, -1.0, 2.0]}
    joint = fl.ForwardBackward(dbn).smooth(data).marginal(fl.prev("component"), "component")
    same(joint, infer(dbn, 3, data).marginal("component@1", "component@2"), 1)


@each_executor
@settings(max_examples=60)
@given(problems(["discrete", "hybrid"]) | problems(harsh=False), st.integers(1, 4))
def test_best_paths(executor, problem, steps):
    dbn, data, soft = problem.dbn, problem.data(steps), problem.soft(steps)
    engine, tree = fl.ForwardBackward(dbn, executor=executor), fl.JunctionTree(dbn.unroll(steps))
    evidence, weights = by_node(data), by_node(soft)
    if tree.infer(evidence, weights).log_evidence == -math.inf:
        with pytest.raises(fl.ImpossibleEvidence):
            engine.mpe(data, soft=soft)
        return
    expected = [found.log_prob for found in tree.top_k(4, evidence, weights)]
    paths = [engine.mpe(data, soft=soft), *engine.top_k(4, data, soft=soft)]
    same_log([path.log_prob for path in paths], expected[:1] + expected)
    assert len({str(path.assignment) for path in paths[1:]}) == len(expected)
    for path in paths:
        assert list(path.assignment) == missed(dbn, data, steps)
        same_log(tree.infer(by_node(data | path.assignment), weights).log_evidence, path.log_prob)


@each_executor
@settings(max_examples=8)
@given(problems(harsh=False))
def test_sampled_paths_have_the_joints_of_distant_steps(executor, problem):
    dbn, data, n = problem.dbn, problem.data(3), 500
    truth, post = infer(dbn, 3, data), fl.ForwardBackward(dbn, executor=executor).smooth(data)
    paths = post.sample(n, seed=0)
    assert (len(paths), len(paths[0])) == (n, 3)
    assert post.sample(2, seed=1)[1].equals(post.sample(2, seed=1)[1])
    drawn = pd.concat(paths)
    for name, variable in dbn.variables.items():
        joint = truth.marginal(f"{name}@0", f"{name}@2")
        values = drawn[list(variable.columns)].to_numpy().reshape(n, 3, -1)[:, ::2].reshape(n, -1)
        if variable.discrete:
            hits = values[..., None] == np.array(variable.states, object)
            shares = (hits[:, 0, :, None] & hits[:, 1, None]).mean(0)
            assert (np.abs(shares - joint.values) <= 5 * np.sqrt(joint.values / n) + 1e-9).all()
        else:
            scales = np.sqrt(np.diag(joint.cov))
            assert (np.abs(values.mean(0) - joint.mean) <= 5 * scales / n**0.5 + 1e-9).all()
            limits = 0.5 * np.outer(scales, scales) + 1e-9
            assert (np.abs(np.cov(values.T) - joint.cov) <= limits).all()


@each_executor
@settings(max_examples=30)
@given(problems(), st.lists(st.integers(0, 5), max_size=5))
def test_a_batch_is_its_sequences(executor, problem, lengths):
    dbn, sequences = problem.dbn, [problem.data(steps) for steps in lengths]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*probability zero")
        batch = fl.ForwardBackward(dbn, executor=executor).smooth_batch(sequences)
    assert [len(post) for post in batch] == lengths
    for i, (steps, data) in enumerate(zip(lengths, sequences, strict=True)):
        truth = infer(dbn, steps, data) if steps else None
        same_log(batch.log_evidence[i], truth.log_evidence if steps else 0)
        if steps:
            check(batch[i], dbn, data, [truth] * steps)


@each_executor
@settings(max_examples=30)
@given(problems(), st.integers(0, 3), st.integers(1, 3))
def test_prediction(executor, problem, steps, ahead):
    # Unobserved, what always is observed here would be a hidden switch or a hidden mixture.
    assume(problem.kind != "switched" and "Y0" not in problem.always & set(problem.dims))
    dbn, whole = problem.dbn, problem.data(steps + ahead)
    inputs = {name: whole[name] for name in INPUTS if name in whole}
    truth = infer(dbn, steps + ahead, head(whole, steps) | inputs)
    assume(truth.log_evidence > -math.inf)
    future = {name: column[steps:] for name, column in inputs.items()}
    engine = fl.ForwardBackward(dbn, executor=executor)
    post = engine.predict(head(whole, steps), ahead, inputs=future or None)
    assert len(post) == ahead
    for name in dbn.variables:
        for t in range(ahead):
            same(post.marginal(name), truth.marginal(f"{name}@{steps + t}"), t)


@each_executor
@settings(max_examples=40)
@given(problems(), st.integers(0, 2))
def test_streams(executor, problem, lag):
    dbn, data = problem.dbn, problem.data(5)
    stream = fl.ForwardBackward(dbn, executor=executor).stream(lag=lag)
    for t in range(5):
        step = {name: x[t] for name, x in data.items() if x[t] is not None}
        truth = infer(dbn, t + 1, head(data, t + 1))
        if truth.log_evidence == -math.inf:
            with pytest.raises(fl.ImpossibleEvidence):
                stream.update(step)
            return
        try:
            post, lagged = stream.update(step), stream.lagged()
        except fl.ModelError as error:  # the stated limits, of networks with both kinds of variable
            assert len({v.discrete for v in dbn.variables.values()}) == 2
            assert "at every step" in str(error) or "one at a time" in str(error)
            return
        same_log(post.log_evidence, truth.log_evidence)
        for name in dbn.variables:
            same(post.marginal(name), truth.marginal(f"{name}@{t}"))
            same(lagged.marginal(name), truth.marginal(f"{name}@{max(t - lag, 0)}"))


def test_a_stream_keeps_its_likelihood_across_a_partly_missing_parent():
    dbn = fl.DBN()
    dbn.add("X", fl.Gaussian([0, 0], np.eye(2)))
    first = fl.Gaussian(0, 1, [1, 1])
    dbn.add("Z", fl.Gaussian(0, 1, [1, 1, 1]), ["X", fl.prev("Z")], initial=first)
    stream = fl.ForwardBackward(dbn).stream()
    found = [stream.update({"X": x}).log_evidence for x in ([1, 1], [1, None], [1, 1])]
    same_log(found, [-n * (1 + math.log(2 * math.pi)) / 2 for n in (2, 3, 5)])


@pytest.mark.parametrize("name", SEMIRINGS)
@settings(max_examples=12)
@given(problems(["discrete"]), LENGTHS)
def test_any_semiring(name, problem, steps):
    assume(not problem.harsh or "Product" not in name)  # plain floats would underflow
    dbn, data, semiring = problem.dbn, problem.data(steps), SEMIRINGS[name]
    evidence, factors = by_node(data), []
    for factor in dbn.unroll(steps).factors():
        known = {key: evidence[key] for key in factor.names if key in evidence}
        factors.append(factor.condition(known).to(semiring))
    found, expected = fl.ForwardBackward(dbn).contract(data, semiring), fl.contract(factors)
    assert found.semiring is semiring
    slack = 1e-12 if "Plus" in name or "Log" in name else 0
    assert float(found.values) == approx(float(expected.values), rel=1e-9, abs=slack)


@each_executor
@settings(max_examples=20)
@given(problems())
def test_an_empty_sequence(executor, problem):
    engine, data = fl.ForwardBackward(problem.dbn, executor=executor), problem.data(0)
    for post in (engine.smooth(data), engine.filter(data)):
        assert (len(post), post.log_evidence, len(post.to_pandas())) == (0, 0, 0)
        for name in problem.dbn.variables:
            assert len(post.marginal(name).values) == 0
    assert engine.mpe(data).log_prob == 0


@each_model
def test_the_zoo(make):
    dbn = make()
    frame = draw(dbn, 5)
    seen = [name for name in dbn.variables if name.startswith(("obs", "input", "switch"))]
    columns = {name: list(dbn.variables[name].columns) for name in seen}
    data = {n: frame[n].tolist() if n in frame else frame[c].to_numpy() for n, c in columns.items()}
    post = fl.ForwardBackward(dbn).smooth(frame[[c for each in columns.values() for c in each]])
    check(post, dbn, data, [infer(dbn, 5, data)] * 5)


@pytest.mark.parametrize(("executor", "steps"), [("array", 40), ("compiled", 1000)])
def test_a_memory_limit_changes_no_answer_in_tables(executor, steps):
    """The messages would take 256 bytes a step."""
    dbn = fl.zoo.coupled_hmm(5, 2, symbols=2)
    data, limits = dbn.sample(steps, seed=0).filter(like="obs"), (8000 + 50 * steps, None)
    tight, free = (fl.ForwardBackward(dbn, limit, executor=executor) for limit in limits)
    found, expected = tight.smooth(data), free.smooth(data)
    same_log(found.log_evidence, expected.log_evidence)
    for names in (["state0"], [fl.prev("state3"), "state3"]):
        assert_allclose(found.marginal(*names).values, expected.marginal(*names).values, rtol=1e-9)
    same_log(tight.mpe(data).log_prob, free.mpe(data).log_prob)


@each_executor
def test_a_memory_limit_changes_no_answer_in_gaussians(executor):
    """The states' covariances alone would take 51 kB."""
    dbn = fl.zoo.lds(4, 1)
    y = dbn.sample(400, seed=0)["obs"].mask(np.random.default_rng(0).random(400) < 0.3)
    found, expected = (
        fl.ForwardBackward(dbn, limit, executor=executor).smooth({"obs": y})
        for limit in (30_000, None)
    )
    same_log(found.log_evidence, expected.log_evidence)
    assert_allclose(found.marginal("obs").mean, expected.marginal("obs").mean, atol=1e-9)
    assert_allclose(found.marginal("obs").cov, expected.marginal("obs").cov, atol=1e-9)


def test_what_cannot_fit_is_refused():
    dbn = fl.zoo.coupled_hmm(12, 2, symbols=2)
    with pytest.raises(fl.TooLarge):
        fl.ForwardBackward(dbn, memory_limit=10_000).smooth({"obs0": [0] * 50}).marginals()


def test_hidden_switches_of_a_hidden_state_are_refused():
    engine = fl.ForwardBackward(fl.zoo.switching_lds(2, 2))
    for data in ({"obs": [1.0] * 3}, {"obs": [1.0] * 3, "switch": [0, None, 1]}):
        with pytest.raises(fl.ModelError, match="switch"):
            engine.smooth(data).marginals()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"input": [0, 1], "obs": [0, 5]}, {}, "obs"),
        ({"input": [0, None], "obs": [0, 1]}, {}, "input"),
        ({"obs": [0, 1]}, {}, "input"),
        ({"input": [0, 1], "obs": [0]}, {}, "obs|length"),
        ({"input": [0, 1]}, {"soft": {"state": np.ones((3, 2))}}, "state"),
        ({"input": [0, 1]}, {"soft": {"state": -np.ones((2, 2))}}, "state"),
        ({"input": [0, 1]}, {"log_soft": {"state": np.full((2, 2), np.inf)}}, "state"),
        ({"input": [0, 1]}, {"soft": {"other": np.ones((2, 2))}}, "other"),
    ],
)
def test_bad_data_is_named(data, options, message):
    with pytest.raises(fl.EvidenceError, match=message):
        fl.ForwardBackward(fl.zoo.input_output_hmm(2, 2, symbols=2)).smooth(data, **options)


@pytest.mark.parametrize(
    "names", [("state", "obs"), (fl.prev("obs"), "state"), (fl.prev("state"), "obs")]
)
def test_joint_of_the_chain_and_its_readings(names):
    dbn, data = fl.zoo.lds(2, 1), {"obs": [0.5, -1.0, 2.0]}
    joint = fl.ForwardBackward(dbn).smooth(data).marginal(*names)
    unrolled = [f"{n}@1".replace("[t-1]@1", "@0") for n in names]
    same(joint, infer(dbn, 3, data).marginal(*unrolled), -2)


def test_prediction_given_future_switches():
    dbn, past = fl.zoo.switching_lds(2, 2), {"switch": [0, 1], "obs": [0.5, -1.0]}
    ahead = fl.ForwardBackward(dbn).predict(past, 2, inputs={"switch": [1, 0]})
    truth = infer(dbn, 4, {"switch": [0, 1, 1, 0], "obs": [0.5, -1.0, math.nan, math.nan]})
    for t in range(2):
        same(ahead.marginal("obs"), truth.marginal(f"obs@{2 + t}"), t)


@pytest.mark.parametrize("dbn", [fl.zoo.hmm(90, dim=1), fl.zoo.lds(4, 1)], ids=["hmm", "lds"])
def test_a_second_thread_changes_no_bit_of_a_long_smoothing(dbn):
    y = np.random.default_rng(0).normal(size=5000)
    y[::7] = np.nan
    alone = contextvars.copy_context()
    alone.run(jit.one_thread.set, True)

    def smooth():
        state = fl.ForwardBackward(dbn).smooth({"obs": y}).marginal("state")
        return state.values if state.variables[0].discrete else state.mean

    assert np.array_equal(smooth(), alone.run(smooth))
