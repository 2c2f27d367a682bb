"""Every engine and executor against brute force."""

import math
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from builders import (
    binary,
    each_engine,
    each_executor,
    each_planned_engine,
    grid,
    network,
)
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import Joint

import factorlab as fl
from factorlab import testing


@st.composite
def queries(draw, extreme=True):
    model = draw(testing.networks(extreme=extreme) | testing.markov_networks(extreme=extreme))
    soft = draw(st.just({}) | testing.soft_evidence(model, extreme))
    names = draw(st.permutations(list(model.variables)))[: draw(st.integers(1, 3))]
    return model, draw(testing.evidence(model)), soft, names


def close(found, expected):
    """Even a probability of 1e-290 must be right to nine digits."""
    assert_allclose(np.ravel(found), expected, rtol=1e-9, atol=1e-305)


def same_log(found, expected):
    assert_allclose(found, expected, rtol=1e-12, atol=1e-10)


@each_engine
@given(queries())
def test_posteriors(make, query):
    model, evidence, soft, names = query
    truth, engine = Joint(model, evidence, soft), make(model)
    post = engine.infer(evidence, soft)
    if not truth.total:
        for ask in (
            lambda: post.marginal(*names),
            post.marginals,
            post.entropy,
            lambda: post.sample(1),
        ):
            with pytest.raises(fl.ImpossibleEvidence):
                ask()
    else:
        assert post.marginal(*names).names == tuple(names)
        close(post.marginal(*names).values, truth.marginal(*names))
        marginals = post.marginals()
        assert list(marginals) == [name for name in model.variables if name not in evidence]
        for name in model.variables:
            close(marginals.get(name, post.marginal(name)).values, truth.marginal(name))
        assert post.entropy() == pytest.approx(truth.entropy(*model.variables), abs=1e-9)
        assert post.entropy(names) == pytest.approx(truth.entropy(*names), abs=1e-9)
        a, b = names[0], names[-1]
        shared = truth.entropy(a) + truth.entropy(b) - truth.entropy(a, b)
        assert post.mutual_information(a, b) == pytest.approx(shared, abs=1e-9)
    same_log(post.log_evidence, truth.log_evidence)
    same_log(engine.infer(evidence, soft).log_evidence, truth.log_evidence)
    assert post.exact


@each_engine
@given(queries(), st.integers(2, 30))
def test_explanations(make, query, k):
    model, evidence, soft, names = query
    truth, engine = Joint(model, evidence, soft), make(model)
    if not truth.total:
        for ask in (
            engine.mpe,
            lambda *e: engine.top_k(k, *e),
            lambda *e: engine.marginal_map(names, *e),
        ):
            with pytest.raises(fl.ImpossibleEvidence):
                ask(evidence, soft)
        return
    ranked = engine.top_k(k, evidence, soft)
    same_log([found.log_prob for found in ranked], truth.ranked()[:k])
    assert len({tuple(found.assignment.items()) for found in ranked}) == len(ranked)
    assert ranked[0] == engine.mpe(evidence, soft)
    assert list(ranked[0].assignment) == [name for name in model.variables if name not in evidence]
    partial = engine.marginal_map(names, evidence, soft)
    assert list(partial.assignment) == names
    for found in (*ranked, partial):
        same_log(found.log_prob, truth.log_weight(found.assignment))
    best = max(truth.sums(names).items(), key=lambda pair: pair[1])[0]
    same_log(partial.log_prob, truth.log_weight(dict(zip(names, best, strict=True))))


@given(queries())
def test_ties_do_not_depend_on_the_executor_or_on_earlier_queries(query):
    model, evidence, soft, names = query
    used, new = (fl.JunctionTree(model, executor=name) for name in ("compiled", "array"))
    assume(used.infer(evidence, soft).log_evidence > -math.inf)
    used.top_k(3)
    assert used.mpe(evidence, soft) == new.mpe(evidence, soft)
    assert used.top_k(5, evidence, soft) == new.top_k(5, evidence, soft)
    found = [engine.marginal_map(names, evidence, soft).assignment for engine in (used, new)]
    assert found[0] == found[1]
    draws = [engine.infer(evidence, soft).sample(20, seed=1) for engine in (used, new)]
    assert draws[0].equals(draws[1])


@each_engine
@settings(max_examples=30, derandomize=True)
@given(queries())
def test_samples_follow_the_posterior(make, query):
    model, evidence, soft, names = query
    truth, n = Joint(model, evidence, soft), 4000
    assume(truth.total)
    drawn = make(model).infer(evidence, soft).sample(n, seed=0)
    assert list(drawn) == list(model.variables)
    rows = list(map(tuple, drawn.to_numpy(object)))
    possible = truth.sums(list(model.variables))
    assert all(possible[row] for row in set(rows))
    picked = list(map(tuple, drawn[names].to_numpy(object)))
    for labels, p in zip(truth.sums(names), truth.marginal(*names), strict=True):
        assert abs(picked.count(labels) - n * p) <= 5 * math.sqrt(n * p * (1 - p)) + 3


@each_engine
@settings(max_examples=40)
@given(queries(), st.data(), st.sampled_from([1, 3, 40]))
def test_a_batch_is_its_rows(make, query, data, repeats):
    model, _, soft, names = query
    cases = data.draw(st.lists(testing.evidence(model), min_size=1, max_size=4))
    truths = [Joint(model, case, soft) for case in cases] * repeats
    columns = {name: [case.get(name) for case in cases] * repeats for name in model.variables}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        batch = make(model).infer_batch(columns, soft)
    assert len(caught) == any(not truth.total for truth in truths)
    same_log(batch.log_evidence, [truth.log_evidence for truth in truths])
    marginals = batch.marginals()
    assert list(marginals) == [name for name, column in columns.items() if None in column]
    for factor in (batch.marginal(*names), *marginals.values()):
        answers = [
            t.marginal(*factor.names) if t.total else [np.nan] * factor.values[0].size
            for t in truths[: len(cases)]
        ]
        close(factor.values, np.ravel(answers * repeats))


@each_executor
@pytest.mark.parametrize("spread", [1, 150])
def test_a_memory_limit_changes_no_answer(executor, spread):
    model = grid(4, states=3, spread=spread)
    limit = fl.plan(model).peak_bytes // 3
    assert fl.plan(model, memory_limit=limit).sliced
    whole, tight = fl.JunctionTree(model), fl.JunctionTree(model, limit, executor=executor)
    sliced = fl.plan(model, memory_limit=limit)
    inner = sliced.problem.names[sliced.sliced[0]]
    for evidence, soft in [
        ({}, {}),
        ({inner: 2, "X0_0": 1}, {}),
        ({"X3_3": 0}, {inner: [1, 0, 3]}),
    ]:
        testing.assert_engines_agree(tight, whole, evidence, soft, rtol=1e-9, atol=1e-300)
        posts = [engine.infer(evidence, soft) for engine in (tight, whole)]
        close(*(post.marginal("X0_1", inner, "X3_0").values.ravel() for post in posts))
        assert tight.mpe(evidence, soft).assignment == whole.mpe(evidence, soft).assignment
        assert posts[0].entropy() == pytest.approx(posts[1].entropy(), abs=1e-9)
        drawn = posts[0].sample(2000, seed=0)
        for name in (inner, "X0_3", "X3_0"):
            assert_allclose(
                np.bincount(drawn[name], minlength=3) / 2000,
                posts[1].marginal(name).values,
                atol=0.05,
            )
    same_log(*([found.log_prob for found in engine.top_k(7)] for engine in (tight, whole)))
    data = {inner: [0, None, 2, None], "X0_0": [None, 1, 1, None]}
    close(*(engine.infer_batch(data).to_pandas().to_numpy().ravel() for engine in (tight, whole)))


@each_executor
def test_dear_models_get_a_plan_for_each_pattern(executor):
    """Unconditioned, this grid is far beyond the limit; the evidence cuts it into small parts."""
    model = grid(30)
    rng = np.random.default_rng(0)
    cases = [{name: 1 for name in model.variables if rng.random() < 0.7} for _ in range(2)]
    engine = fl.JunctionTree(model, executor=executor, max_flops=1e7)
    batch = engine.infer_batch(
        {name: [case.get(name) for case in cases] for name in model.variables}
    )
    for row, case in enumerate(cases):
        logs = [
            f.condition({n: 1 for n in f.names if n in case}).to(fl.semirings.LogSumExp)
            for f in model.factors()
        ]
        same_log(
            [batch.log_evidence[row], engine.infer(case).log_evidence], float(fl.contract(logs))
        )


def dense_network():
    """45 causes, and a child of each pair: all marginals at once need a table of 2^45."""
    nodes = [(f"C{i}", [], binary(0.1 + i / 100)) for i in range(45)]
    both = binary([[0.0, 0.5], [0.5, 0.9]])
    pairs = [(f"E{i}_{j}", [f"C{i}", f"C{j}"], both) for i in range(45) for j in range(i)]
    return network(*nodes, *pairs)


def test_variable_elimination_prunes_what_the_junction_tree_cannot_bear():
    model, evidence = dense_network(), {"E1_0": 1}
    with pytest.raises(fl.TooLarge, match="VariableElimination"):
        fl.JunctionTree(model).infer(evidence)
    on, off = 0.1 * (0.89 * 0.5 + 0.11 * 0.9), 0.9 * 0.11 * 0.5
    for post in (fl.VariableElimination(model).infer(evidence), fl.infer(model, evidence)):
        assert post.marginal("C0")[1] == pytest.approx(on / (on + off))
        assert post.log_evidence == pytest.approx(math.log(on + off))
    assert post.marginals()["C44"][1] == pytest.approx(0.54)


def test_variable_elimination_skips_a_positive_part_that_is_cut_off():
    lone = fl.Factor([fl.Variable("A", 2)], [1, 3])
    post = fl.VariableElimination(fl.MarkovNet([lone, *grid(12).factors()]), max_flops=100).infer()
    close(post.marginal("A").values, [0.25, 0.75])
    with pytest.raises(fl.TooLarge):
        post.log_evidence  # noqa: B018


@each_planned_engine
def test_threads_share_an_engine(make):
    model = fl.BayesNet.random(25, states=3, max_parents=3, seed=1)
    rows = model.sample(48, seed=0).to_dict("records")
    cases = [dict(list(row.items())[i % 7 :: 5]) for i, row in enumerate(rows)]

    def answer(engine, case):
        return [engine.mpe(case).log_prob, *engine.infer(case).marginal("X12").values]

    engine = make(model)
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(lambda case: answer(engine, case), cases))
    assert_allclose(found, [answer(fl.JunctionTree(model), case) for case in cases], rtol=1e-11)


def test_a_large_batch_on_several_threads_equals_small_ones():
    model = fl.BayesNet.random(30, states=3, max_parents=3, seed=2)
    data = model.sample(5003, seed=0)
    data = data.mask(np.random.default_rng(0).random(data.shape) < 0.3)
    whole = fl.JunctionTree(model, executor="compiled").infer_batch(data).to_pandas()
    parts = fl.JunctionTree(model, executor="array").infer_batch(data[::7]).to_pandas()
    assert_allclose(whole[::7], parts, rtol=1e-11)


@each_engine
def test_engines_and_results_pickle_and_keep_their_model(make):
    model = fl.zoo.sprinkler()
    engine = make(model)
    post = engine.infer({"WetGrass": "yes"})
    model.add("Later", fl.Tabular([1.0]))
    for copy in (
        pickle.loads(pickle.dumps(engine)).infer({"WetGrass": "yes"}),
        pickle.loads(pickle.dumps(post)),
    ):
        assert copy.marginal("Rain")["yes"] == pytest.approx(0.4581 / 0.6471)
        assert list(copy.marginals()) == ["Cloudy", "Sprinkler", "Rain"]
        assert not copy.marginal("Rain").values.flags.writeable


@each_engine
def test_empty_models_and_batches(make):
    empty = make(fl.BayesNet())
    assert (empty.infer().log_evidence, empty.infer().marginals()) == (0, {})
    assert empty.mpe() == fl.Explanation({}, 0.0)
    batch = make(fl.zoo.sprinkler()).infer_batch({"Rain": []})
    assert batch.log_evidence.shape == (0,)
    assert batch.marginal("Cloudy", "Rain").values.shape == (0, 2, 2)
    assert make(fl.zoo.sprinkler()).infer().sample(0).shape == (0, 4)


@each_engine
def test_each_row_may_have_its_own_soft_evidence(make):
    model, likelihoods = fl.zoo.sprinkler(), np.array([[1, 2], [1e-320, 1e200], [3, 0]] * 4)
    batch = make(model).infer_batch({"Cloudy": ["no", None, "yes"] * 4}, {"Rain": likelihoods})
    for row, evidence in enumerate([{"Cloudy": "no"}, {}, {"Cloudy": "yes"}]):
        truth = Joint(model, evidence, {"Rain": likelihoods[row]})
        same_log(batch.log_evidence[row::3], truth.log_evidence)
        close(batch.marginal("WetGrass").values[row], truth.marginal("WetGrass"))


def test_conditional_mutual_information():
    post = fl.infer(
        network(
            ("A", [], [0.5, 0.5]),
            ("B", [], [0.5, 0.5]),
            ("X", ["A", "B"], binary([[0, 1], [1, 0]])),
        )
    )
    assert post.mutual_information("A", "B") == pytest.approx(0, abs=1e-15)
    assert post.mutual_information("A", "B", given="X") == pytest.approx(math.log(2))


@each_engine
def test_a_slice_of_a_table_that_is_far_below_its_largest_cell(make):
    a, b, c = (fl.Variable(name, 2) for name in "ABC")
    far = fl.Factor([a, b], [[0, 0], [-744, -745]], fl.semirings.LogSumExp)
    post = make(fl.MarkovNet([far, fl.Factor([a, c], [[1, 2], [3, 4]])])).infer({"A": 1})
    assert post.marginal("B")[0] == pytest.approx(1 / (1 + math.exp(-1)), rel=1e-12)
    wide = make(fl.MarkovNet([fl.Factor([a], [1e300, 1e-300])]))
    same_log(wide.infer_batch({"A": [1, 1]}).log_evidence, math.log(1e-300))
    soft = {"A": fl.Factor([a], [0, -800], fl.semirings.LogSumExp)}
    same_log(wide.infer({"A": 1}, soft).log_evidence, math.log(1e-300) - 800)


def test_a_path_for_the_whole_model_does_not_hinder_pruned_queries():
    net = fl.zoo.sprinkler()
    engine = fl.VariableElimination(net, optimize=fl.plan(net).to_einsum()[1])
    testing.assert_engines_agree(engine, fl.Enumeration(net))


def test_more_axes_than_an_array_has():
    net = network(*((f"X{i}", [], [1.0]) for i in range(70)))
    with pytest.raises(fl.TooLarge, match="56 variables at most"):
        fl.infer(net).marginal(list(net.variables))
