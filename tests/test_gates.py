"""Noisy-OR, noisy-MAX, deterministic CPDs and the multiplexer, in every engine."""

import itertools
import math
import pickle
from unittest import mock

import gate_oracle
import numpy as np
import pytest
from builders import each_engine, each_planned_engine
from gate_checks import CHANCES, check_draws, check_engine, close, questions, same_log
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import log

import factorlab as fl
from factorlab.cpds import multiplexer
from factorlab.cpds.deterministic import Deterministic
from factorlab.cpds.multiplexer import Multiplexer
from factorlab.cpds.noisy_max import NoisyMax
from factorlab.cpds.noisy_or import NoisyOr

KINDS = ["or", "max", "gate", "function", "switch"]


@st.composite
def rows(draw, size):
    weights = np.array([draw(CHANCES) for _ in range(size)])
    weights[draw(st.integers(0, size - 1))] += 0.5
    return (weights / weights.sum()).tolist()


def family(draw, kind, sizes):
    """Draw a CPD for parents of `sizes`, and the oracle's rows for it."""
    if kind == "or":
        strengths, leak = [draw(CHANCES) for _ in sizes], draw(CHANCES)
        return NoisyOr(strengths, leak), gate_oracle.noisy_or(strengths, leak)
    if kind == "max":
        size = draw(st.integers(2, 3))
        effects = [[draw(rows(size)) for _ in range(k)] for k in sizes]
        given = effects, draw(rows(size)), draw(st.booleans())
        return NoisyMax(*given), gate_oracle.noisy_max(*given)
    if kind == "switch":
        return Multiplexer(), gate_oracle.function(lambda s, *x: x[s], 2)
    name, noise = draw(st.sampled_from(sorted(gate_oracle.GATES))), draw(CHANCES)
    if kind == "gate":
        return getattr(Deterministic, name)(noise), gate_oracle.function(
            gate_oracle.GATES[name], 2, noise
        )
    return Deterministic(lambda *x: sum(x) % 3, noise), gate_oracle.function(
        lambda *x: sum(x) % 3, 3, noise
    )


@st.composite
def networks(draw, kind):
    """A node with enough parents for a chain, and a small one with a parent in common."""
    net, tables = fl.BayesNet(), gate_oracle.Tables()
    sizes = {"switch": [3, 2, 2, 2], "function": [3, 2], "max": [2, 2, 2, 2, 3]}.get(kind, [2] * 5)
    for i, size in enumerate(sizes):
        row = draw(rows(size))
        net.add(f"X{i}", fl.Tabular(row))
        tables.add(f"X{i}", lambda row=row: gate_oracle.exact_row(row))
    for name, parents in (("Y", list(net.variables)), ("Z", ["X1", "Y"])):
        sizes = [net.variables[parent].size for parent in parents]
        small = draw(st.sampled_from(KINDS[:3])) if sizes == [2, 2] else "max"
        cpd, row = family(draw, kind if name == "Y" else small, sizes)
        tables.add(name, row, parents)
        with mock.patch.object(multiplexer, "FAN_IN", draw(st.sampled_from([2, 32]))):
            net.add(name, cpd, parents, len(tables.variables[name].states))
    return net, tables, draw(questions(net))


@each_engine
@settings(max_examples=20)
@given(st.sampled_from(KINDS).flatmap(networks))
def test_every_query_matches_the_full_tables(make, drawn):
    net, tables, question = drawn
    check_engine(make(net), tables, *question)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(st.data())
def test_log_probabilities_and_samples_match_the_full_tables(kind, data):
    net, tables, _ = data.draw(networks(kind))
    net, truth = pickle.loads(pickle.dumps(net)), tables.given()
    for name in "YZ":
        table = tables.tables[name].values
        *parents, value = np.indices(table.shape).reshape(table.ndim, -1)
        same_log(net.cpds[name].log_prob(value, parents), list(map(log, table.flat)))
    columns = {name: [case[name] for case, _ in truth.weighted] for name in net.variables}
    same_log(net.log_prob(columns), [log(weight) for _, weight in truth.weighted])
    check_draws(net.sample(2000, seed=0), truth, ["X1", "Y", "Z"])


def causes(n, cpd, prior=(0.9, 0.1), **options):
    net = fl.BayesNet()
    for i in range(n):
        net.add(f"X{i}", fl.Tabular(prior), **options)
    net.add("Y", cpd, list(net.variables), **options)
    return net


@each_planned_engine
def test_pitfall_9_a_hundred_causes(make):
    engine = make(causes(100, NoisyOr([0.5] * 100)))
    assert engine.infer().marginal("Y")[1] == pytest.approx(0.9940794708, abs=1e-10)
    assert engine.infer({"Y": 1}).marginal("X7")[1] == pytest.approx(0.1002821164, abs=1e-10)
    with pytest.raises(fl.TooLarge):
        engine.mpe({"Y": 1})


@pytest.mark.parametrize(
    ("cpd", "expected"),
    [
        (Deterministic.and_(), 0.1**200),
        (Deterministic.nor(), 0.9**200),
        (Deterministic.xor(0.25), (1 - 0.5 * 0.8**200) / 2),
        (NoisyMax([[[1, 0], [1, 1e-18]]] * 200), 2e-17),
    ],
)
def test_many_parents_take_few_cells(cpd, expected):
    net = causes(200, cpd)
    assert sum(factor.values.size for factor in net.factors()) < 11 * 200
    close(fl.infer(net).marginal("Y")[1], expected)


def test_an_explanation_is_refused_before_any_chain_is_summed():
    net = causes(12, NoisyOr([0.5] * 12))
    for i in range(8):
        net.add(f"Z{i}", NoisyOr([0.5] * 12), net.parents("Y"))
    with pytest.raises(fl.TooLarge, match="summing out"):  # each table fits, and all do not
        fl.JunctionTree(net, memory_limit=400_000).mpe()


def test_a_multiplexer_of_many_inputs():
    n, net = 1100, fl.BayesNet()
    net.add("S", fl.Tabular(np.full(n, 1 / n)))
    for i in range(n):
        net.add(f"X{i}", fl.Tabular([1 - i / n, i / n]), states=["a", "b"])
    net.add("Y", Multiplexer(), list(net.variables))
    assert sum(factor.values.size for factor in net.factors()) < 220 * n
    close(fl.infer(net, {"Y": "b"}).marginal("S").values, np.arange(n) / sum(range(n)))


@each_engine
def test_auxiliary_variables_in_a_hybrid_network(make):
    strengths, nets = [0.9, 0.2, 0.5, 0.7, 0.4], []
    row = gate_oracle.noisy_or(strengths, 0.05)
    table = np.array([row(*x) for x in itertools.product([0, 1], repeat=5)], float)
    for cpd in (NoisyOr(strengths, 0.05), fl.Tabular(table.reshape([2] * 6))):
        nets.append(net := causes(5, cpd, (0.6, 0.4)))
        net.add("G", fl.Gaussian([[0, 1], [3, 5]], [[1, 2], [1, 0.5]]), ["Y", "X0"])
        net.add("H", fl.Gaussian(0, 1, [1.0]), ["G"])

    def answers(net, engine):
        evidence, soft, data = {"H": 3.0, "X4": 0}, {"Y": [1, 2]}, {"H": [1, None], "Y": [None, 1]}
        post, batch = engine.infer(evidence, soft), engine.infer_batch(data)
        found = [*engine.top_k(3, evidence, soft), engine.marginal_map(["X1", "Y"], evidence)]
        drawn = post.sample(4000, seed=0)
        assert drawn["G"].mean() == pytest.approx(post.marginal("G").mean[0], abs=0.1)
        names = [list(post.marginals()), list(drawn), *(list(x.assignment) for x in found)]
        numbers = [
            *(post.log_evidence, post.marginal("G").cov, post.marginal("X1", "G").mean),
            *(post.marginal("X2").values, post.entropy("X0", "Y"), batch.to_pandas()),
            *([x.log_prob, *np.hstack(list(x.assignment.values()))] for x in found),
            net.log_prob(data),
        ]
        return names, np.concatenate(numbers, axis=None)

    ours, theirs = answers(nets[0], make(nets[0])), answers(nets[1], fl.Enumeration(nets[1]))
    assert ours[0] == theirs[0]
    close(ours[1], theirs[1])


@each_engine
@pytest.mark.parametrize("dim", [1, 2])
def test_a_multiplexer_of_gaussians(make, dim):
    net, eye = fl.BayesNet(), np.eye(dim)
    prior, means, variances = np.array([[0.2, 0.5, 0.3], [0, 4, -1], [1, 2, 3]])
    net.add("S", fl.Tabular(prior))
    for i in range(3):
        net.add(f"X{i}", fl.Gaussian([means[i]] * dim, variances[i] * eye))
    net.add("Y", Multiplexer(), list(net.variables))
    net.add("Z", fl.Gaussian([0] * dim, eye, eye), ["Y"])
    engine = make(net)
    for name, noise in (("Y", 0), ("Z", 1)):
        spread, evidence = variances + noise, {name: [1.0] * dim}
        weights = prior * (np.exp(-((1 - means) ** 2) / spread) / (2 * math.pi * spread)) ** (
            dim / 2
        )
        post, share = engine.infer(evidence), weights / weights.sum()
        same_log(post.log_evidence, math.log(weights.sum()))
        close(post.marginal("S").values, share)
        close(post.marginal("X1").mean, 4 - share[1] * 3 * 2 / spread[1])
        drawn = post.sample(50, seed=0)
        for sample in (drawn, net.sample(50, seed=0)):
            inputs = sample[[net.variables[f"X{i}"].columns[0] for i in range(3)]].to_numpy()
            assert_allclose(sample[net.variables["Y"].columns[0]], inputs[range(50), sample["S"]])
        best = engine.mpe(evidence).assignment
        close(best.get("Y", 1.0) - best[f"X{best['S']}"] + 1, 1.0)
    value = np.ones((2, dim))
    logs = Multiplexer().log_prob(value, [np.array([0, 1]), value, 2 * value])
    assert logs.tolist() == [0, -math.inf]


def test_a_function_reads_labels_and_names_its_states():
    net, add = fl.BayesNet(), Deterministic(lambda a, b: a + b)
    net.add("A", fl.Tabular([0.25, 0.75]), states=[5, 1])
    net.add("B", fl.Tabular([0.5, 0.5]), states=[0, 4])
    net.add("Sum", add, ["A", "B"])
    net.add("Big", Deterministic(lambda total: total > 0), ["Sum"])
    net.add("Word", Deterministic({5: "five", 1: "one"}), ["A"])
    net.add("Twice", Deterministic(lambda word: word), ["Word"])
    net.add("Joined", add, ["Word", "Twice"])
    assert net.variables["Sum"].states == (1, 5, 9)
    assert net.variables["Big"].states == (False, True)
    post = fl.infer(pickle.loads(pickle.dumps(net)))
    close(post.marginal("Sum").values, [0.375, 0.5, 0.125])
    close(post.marginal("Joined")["fivefive"], 0.25)
    drawn = net.sample(30, seed=0)
    assert (drawn["Sum"] == drawn["A"] + drawn["B"]).all()


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize("states", [["yes", "no"], [True, False], ["TRUE", "FALSE"]])
def test_a_gate_reads_labels_that_put_true_first(n, states):
    net = causes(n, Deterministic.and_(), states=states)
    net.add("Not", Deterministic.not_(), ["Y"], states=["low", "high"])
    close(fl.infer(net).marginal("Y")[states[0]], 0.9**n)
    close(fl.infer(net).marginal("Not")["low"], 0.9**n)


@each_engine
def test_functions_of_continuous_parents_and_with_continuous_children(make):
    net = fl.BayesNet()
    net.add("S", fl.Tabular([0.5, 0.5]), states=[-1, 1])
    net.add("X", fl.Gaussian(0, 1))
    net.add("Level", Deterministic(lambda s: [s, 10 * s], dim=2), ["S"])
    net.add("Square", Deterministic(lambda s, x: s * x**2, noise=4), ["S", "X"])
    net.add("Over", Deterministic(lambda x: x > 1, noise=0.1), ["X"], states=[False, True])
    net.add("Reading", fl.Gaussian(0, 1, [1.0]), ["Square"])
    engine = make(net)
    post, p = engine.infer({"X": 2.0, "Reading": 1.0}), 1 / (1 + math.exp(-1.6))
    close(post.marginal("S")[1], p)
    close(post.marginal("Level").mean, [2 * p - 1, 20 * p - 10])
    close(post.marginal("Square").mean, 0.2 * 4 * (2 * p - 1) + 0.8)
    close(post.marginal("Over")[True], 0.9)
    batch = engine.infer_batch({"X": [2.0, 0.5], "S": [None, 1]})
    assert_allclose(batch.marginal("Square").mean[:, 0], [0, 0.25], atol=1e-12)
    with pytest.raises(fl.ModelError, match=r"'Square'.*'X' is hidden.*LikelihoodWeighting"):
        engine.infer({"Reading": 1.0})
    drawn = net.sample(2000, seed=0)
    assert (drawn["Square"] - drawn["S"] * drawn["X"] ** 2).var() == pytest.approx(4, rel=0.15)
    logs = net.cpds["Square"].log_prob(np.array([[6.0]]), [np.array([1]), np.array([[2.0]])])
    same_log(logs, -0.5 - 0.5 * math.log(8 * math.pi))


@pytest.mark.parametrize(
    ("cpd", "parents", "message"),
    [
        (NoisyOr([0.5]), "AB", "one strength for each parent"),
        (NoisyOr([0.5, math.nan]), "AB", "strength of 'B'"),
        (NoisyOr([0.5], 1.5), "A", "leak"),
        (NoisyOr([0.5]), "T", "two states each"),
        (NoisyOr([0.5]), "G", "two states each"),
        (NoisyMax([np.eye(2)]), "AB", "one table of effects"),
        (NoisyMax([np.eye(2)]), "T", r"shape \(3, 2\)"),
        (NoisyMax([np.eye(2)]), "G", "discrete parent"),
        (NoisyMax([[[1, 0], [0.5, 0.4]]]), "A", r"A=1.* sums to 0\.9"),
        (NoisyMax([np.eye(2)], [2, -1]), "A", "leak"),
        (Multiplexer(), "GAB", "must be discrete"),
        (Multiplexer(), "TAB", "3 states"),
        (Multiplexer(), "ABG", "alike"),
        (Deterministic.not_(), "AB", "one parent"),
        (Deterministic.xor(2), "AB", "from 0 to 1"),
        (Deterministic.or_(), "T", "two states each"),
        (Deterministic(lambda a: 1 / a), "A", r"at \(0,\) raised ZeroDivisionError"),
        (Deterministic(lambda a: [a]), "A", "labels"),
        (Deterministic(lambda a: None, dim=1), "A", "no number"),
        (Deterministic(lambda a: 3, noise=0.1), "A", "one state"),
        (Deterministic(abs, noise=-1), "G", "variance"),
    ],
)
def test_a_cpd_that_does_not_fit_is_refused_by_name(cpd, parents, message):
    net = fl.BayesNet()
    for name, size in zip("ABT", (2, 2, 3), strict=True):
        net.add(name, fl.Tabular.random([size], seed=0))
    net.add("G", fl.Gaussian(0, 1))
    with pytest.raises(fl.ModelError, match=message) as caught:
        net.add("Child", cpd, list(parents))
    assert "'Child'" in str(caught.value)
    assert list(net.variables) == list("ABTG")


def test_a_function_must_return_a_state_and_have_few_combinations():
    with pytest.raises(fl.ModelError, match=r"'Y' at \(1, 1\): 2 is not a state"):
        causes(2, Deterministic(lambda a, b: a + b), states=2)
    with pytest.raises(fl.TooLarge, match="gate"):
        causes(40, Deterministic(max))


def test_parameters_are_seeded_and_stay_frozen():
    for draw, read in [
        (lambda: NoisyOr.random(3, seed=1), lambda cpd: cpd.strengths),
        (lambda: NoisyMax.random([2] * 3, 4, seed=1), lambda cpd: cpd.effects[1]),
    ]:
        cpd = pickle.loads(pickle.dumps(causes(3, draw()))).cpds["Y"]
        assert np.array_equal(read(cpd), read(draw()))
        assert not read(cpd).flags.writeable
        with pytest.raises(AttributeError):
            cpd.leak = 0.5
