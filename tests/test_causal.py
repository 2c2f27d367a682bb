"""Interventions, adjustment and sensitivity, against closed forms and whole joint tables."""

import copy
import itertools
import math

import networkx as nx
import numpy as np
import pytest
from builders import binary, each_executor, network
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import factorlab as fl

seeds = st.integers(0, 2**32)


def joint(net, tables):
    """Multiply the given tables of a network, with one axis for each variable."""
    shape = [variable.size for variable in net.variables.values()]
    at = dict(zip(net.variables, np.indices(shape), strict=True))
    parts = [table[tuple(at[v] for v in (*net.parents(n), n))] for n, table in tables.items()]
    return math.prod(parts, start=np.ones(shape)), at


def test_interventions_with_evidence():
    y = binary(np.reshape([0.1, 0.3, 0.2, 0.4, 0.5, 0.7, 0.6, 1], (2, 2, 2)))
    half = [0.5, 0.5]
    net = network(("Z", [], half), ("W", [], half), ("X", ["Z"], binary([0.2, 0.8])))
    net.add("Y", fl.Tabular(y), ["X", "Z", "W"])
    cases = [({"X": 1}, {}, 0.7), ({"X": 1}, {"W": 1}, 0.85), ({"X": 1, "Z": 1}, {}, 0.8)]
    for forced, seen, expected in [*cases, ({}, {"X": 1, "W": 1}, 0.94)]:
        assert fl.infer(net.do(forced), seen).marginal("Y")[1] == approx(expected)
    assert_allclose(fl.average_effect(net, "Y", {"X": 1}, {"X": 0}).values, [-0.45, 0.45])
    assert fl.average_effect(net, "Y", {"X": 1}, {"X": 0}, {"W": 1})[1] == approx(0.5)


def test_effects_in_a_hybrid_network():
    net = network(("G", [], [0.75, 0.25]))
    net.add("Z", fl.Gaussian([0, 2], [1, 1]), ["G"])
    net.add("X", fl.Gaussian(0, 1, [5]), ["Z"])
    net.add("Y", fl.Gaussian([0, 0], [1, 1], [[1, 7], [3, 7]]), ["G", "X", "Z"])
    effect = lambda seen: fl.average_effect(net, "Y", {"X": 2.0}, {"X": 0.0}, seen)  # noqa: E731
    assert_allclose(effect({}), [2 * 1.5])
    assert_allclose(effect({"G": 1}), [2 * 3])
    assert_allclose(effect({"Z": 1.0}), [2 * 1.5])  # as likely in both groups
    assert_allclose(fl.average_effect(net, "Z", {"X": 2.0}, {}), [0], atol=1e-12)


def drifting():
    dbn = fl.DBN()
    dbn.add("U", fl.Gaussian(0, 1, [0.3]), [fl.prev("X")], initial=fl.Gaussian(0, 1))
    dbn.add("X", fl.Gaussian(0, 1, [0.5, 2]), [fl.prev("X"), "U"], initial=fl.Gaussian(0, 1, [2]))
    dbn.add("Y", fl.Gaussian(0, 1, [1]), ["X"])
    return dbn


def test_a_dbn_forced_at_every_step_or_at_some():
    dbn, y = drifting(), [1.0, 4.0, 2.0]
    forced = dbn.do({"U": 1.0})
    assert (forced.parents("U"), dbn.parents("U")) == ((), (fl.prev("X"),))
    by_hand = dbn.unroll(3).do({f"U@{t}": 1.0 for t in range(3)})
    expected = fl.infer(by_hand, {f"Y@{t}": y[t] for t in range(3)})
    smoothed = fl.ForwardBackward(forced).smooth({"Y": y})
    assert smoothed.log_evidence == approx(expected.log_evidence)
    assert_allclose(smoothed.marginal("X").mean[1], expected.marginal("X@1").mean)

    assert fl.average_effect(dbn, "X@2", {"U": 1.0}, {"U": 0.0}, steps=3) == approx(3.5)
    once = fl.average_effect(dbn, "X@3", {"U": {1: 1.0}}, {"U": {1: 0.0}}, steps=4)
    assert once == approx(2 * (0.5 + 2 * 0.3) ** 2)
    for arguments, message in [
        (({"U": {1: 0.0}},), "steps="),
        (({"U": {3: 0.0}}, 3), "past the last"),
        (({"U": {-1: 0.0}}, 3), "0 or more"),
        (({"V": 0.0},), "unknown variable"),
    ]:
        with pytest.raises(fl.EvidenceError, match=message):
            dbn.do(*arguments)


def test_a_dbn_with_other_cpds_keeps_what_it_shares():
    dbn, new, start = drifting(), fl.Gaussian(5, 1, [1]), fl.Gaussian(9, 1)
    other = dbn.with_cpds({"Y": new, "U": new}, {"U": start})
    assert other.cpds["Y"] is other.initial["Y"] is other.cpds["U"] is new
    assert (other.initial["U"], other.cpds["X"]) == (start, dbn.cpds["X"])
    assert other.unroll(3).ties == dbn.unroll(3).ties
    assert fl.infer(other.unroll(2)).marginal("U@1").mean == approx(23)
    copy.copy(dbn).add("More", start)
    assert list(dbn.variables) == ["U", "X", "Y"] and dbn.cpds["Y"] is not new


@settings(max_examples=80)
@given(seeds)
def test_adjustment_sets_are_the_minimal_ones_that_give_the_effect(seed):
    rng = np.random.default_rng(seed)
    net = fl.BayesNet.random(7, max_parents=3, seed=rng)
    tables = {name: cpd.table for name, cpd in net.cpds.items()}
    names = [f"X{i}" for i in np.argsort(-np.arange(7) + rng.normal(0, 2, 7))]
    outcome, treatment, hidden = names[:1], names[1 : rng.integers(2, 4)], names[6 : 6 + seed % 2]

    def onto(table, kept):
        axes = tuple(i for i, name in enumerate(net.variables) if name not in kept)
        return table.sum(axes, keepdims=True)

    seen = joint(net, tables)[0]
    forced = joint(net, {name: t for name, t in tables.items() if name not in treatment})[0]
    free, valid = [name for name in names if name not in outcome + treatment + hidden], []
    for z in (list(z) for size in range(6) for z in itertools.combinations(free, size)):
        terms = onto(seen, outcome + treatment + z) / onto(seen, treatment + z) * onto(seen, z)
        error = np.abs(onto(terms, outcome + treatment) - onto(forced, outcome + treatment)).max()
        if error < 1e-13 and not any(smaller < set(z) for smaller in valid):
            valid.append(set(z))
    found = fl.adjustment_sets(net, treatment, outcome, hidden)
    assert sorted(map(sorted, found)) == sorted(map(sorted, valid))


@pytest.mark.parametrize("nodes", [(0, 1, 2), ((0, 0), (0, 1), (1, 1))])
def test_a_graph_of_any_nodes(nodes):
    z, x, y = nodes
    graph = nx.DiGraph([(z, x), (z, y), (x, y)])
    assert fl.adjustment_sets(graph, x, y) == fl.adjustment_sets(graph, [x], {y}) == [{z}]
    assert fl.adjustment_sets(graph, x, y, hidden=z) == []


def test_soft_evidence_is_an_observed_child():
    net, soft = fl.zoo.sprinkler(), {"WetGrass": [0.2, 0.7]}
    seen = copy.copy(net)
    seen.add("Seen", fl.Tabular(binary(soft["WetGrass"])), ["WetGrass"])
    for covary in (False, True):
        found = fl.sensitivity(net, {"Rain": "yes"}, soft=soft, covary=covary)
        expected = fl.sensitivity(seen, {"Rain": "yes"}, {"Seen": 1}, covary=covary)
        for name, slopes in found.derivatives.items():
            assert_allclose(slopes.values, expected.derivatives[name].values)
    question = "Rain", {"Sprinkler": "yes"}, {"Sprinkler": "no"}
    effect = fl.average_effect(net, *question, soft=soft)
    assert effect["yes"] == approx(fl.average_effect(seen, *question, {"Seen": 1})["yes"])


def test_a_step_is_forced_by_its_unrolled_name():
    dbn = fl.DBN()
    dbn.add("X", fl.Gaussian(0, 1, [0.5]), [fl.prev("X")], initial=fl.Gaussian(0, 1))
    assert fl.average_effect(dbn, "X@3", {"X@1": 8.0}, {"X": {1: 0.0}}, steps=4) == approx([2])


def test_many_adjustment_sets_and_bad_graphs():
    def back_doors(count):
        graph = nx.DiGraph([("X", "Y")])
        for i in range(count):
            graph.add_edges_from([(f"A{i}", "X"), (f"A{i}", f"B{i}"), (f"B{i}", "Y")])
        return graph

    assert len(fl.adjustment_sets(back_doors(5), "X", "Y")) == 32
    assert len(fl.adjustment_sets(back_doors(40), "X", "Y", first=3)) == 3
    with pytest.raises(fl.TooLarge, match="first="):
        fl.adjustment_sets(back_doors(12), "X", "Y")
    with pytest.raises(fl.ModelError, match="acyclic"):
        fl.adjustment_sets(nx.DiGraph([("X", "Y"), ("Y", "X")]), "X", "Y")
    with pytest.raises(fl.EvidenceError, match="more than once"):
        fl.adjustment_sets(back_doors(1), "X", "X")


@settings(max_examples=40)
@given(seeds, st.booleans(), st.sampled_from(["array", "compiled"]))
def test_derivatives_match_finite_differences(seed, covary, executor):
    rng, net = np.random.default_rng(seed), fl.BayesNet()
    for i in range(4):
        parents = [name for name in net.variables if rng.random() < 0.5]
        shape = [*(net.variables[name].size for name in parents), rng.integers(1, 4)]
        table = rng.uniform(0.2, 1, shape) * (rng.random(shape) < 0.7)
        table[..., 0] += 0.2  # so that evidence of zeros is possible
        net.add(f"X{i}", fl.Tabular(table / table.sum(-1, keepdims=True)), parents)
    net.add("Twin", parents=net.parents("X3"), tied_to="X3")
    names = [str(name) for name in rng.permutation(list(net.variables))]
    event = {n: int(rng.integers(net.variables[n].size)) for n in names[: rng.integers(1, 3)]}
    evidence = dict.fromkeys(names[rng.integers(1, 6) :], 0)

    def probability(name, cell, step):
        tables = {other: cpd.table.copy() for other, cpd in net.cpds.items()}
        tables["Twin"], row, k = tables["X3"], tables[name][cell[:-1]], cell[-1]
        rest = np.arange(len(row)) != k
        shares = row * rest if row[rest].any() else 1.0 * rest
        if covary:
            row += step * (~rest - shares / shares.sum()) if rest.any() else 0
        else:
            row[k] += step
        weights, at = joint(net, tables)
        weights = weights * math.prod(at[v] == state for v, state in evidence.items())
        return (weights * math.prod(at[v] == s for v, s in event.items())).sum() / weights.sum()

    found = fl.sensitivity(net, event, evidence, covary=covary, executor=executor)
    assert found.probability == approx(probability("X0", (0,), 0), abs=1e-12)
    for name in names:
        slopes, shared = found.derivatives[name].values, net.ties.get(name, name)
        for cell in np.ndindex(slopes.shape):
            rise = probability(shared, cell, 1e-6) - probability(shared, cell, -1e-6)
            assert slopes[cell] == approx(rise / 2e-6, rel=1e-5, abs=1e-7)


@each_executor
def test_derivatives_under_evidence_of_tiny_probability(executor):
    likelihoods = [[1e-200, 0.5]] * 3 + [[0.5, 1e-200]] * 3 + [[0.1, 0.2]]
    children = [(f"E{i}", ["H"], binary(p)) for i, p in enumerate(likelihoods)]
    net = network(("H", [], [0.5, 0.5]), *children, ("Apart", [], binary(3e-250)))
    evidence = dict.fromkeys(list(net.variables)[1:], 1)
    found = fl.sensitivity(net, {"H": 1}, evidence, executor=executor)
    assert found.probability == approx(2 / 3)
    assert found.derivatives["H"][1] == approx(8 / 9)
    assert found.derivatives["E0"][0, 1] == approx(-2 / 9 * 1e200)
    assert not found.derivatives["Apart"].values.any()


def test_sensitivity_beside_compact_and_continuous_cpds():
    causes = [f"C{i}" for i in range(60)]

    def model(p):
        net = network(*((name, [], binary(p if name == "C1" else 0.01)) for name in causes))
        net.add("Y", fl.NoisyOr([0.5] * 60), causes)
        net.add("X", fl.Gaussian([0, 2], [1, 1]), ["C1"])
        net.add("Z", fl.Gaussian(0, 1, [1]), ["X"])
        return net

    evidence = {"Y": 1, "Z": 1.5}
    low, high = (fl.infer(model(p), evidence).marginal("C0")[1] for p in (0.29999, 0.30001))
    found = fl.sensitivity(model(0.3), {"C0": 1}, evidence)
    assert found.derivatives["C1"][1] == approx((high - low) / 2e-5, rel=1e-6)
    assert list(found.derivatives) == causes


def test_the_entries_that_matter_most():
    net = network(("A", [], [0.99, 0.01]), ("B", ["A"], binary([0.5, 0.9])), ("C", [], [0.5, 0.5]))
    found = fl.sensitivity(net, {"B": 1})
    top = found.top(100)
    assert_allclose(top["derivative"].abs(), [0.99, 0.99, 0.4, 0.4, 0.01, 0.01])
    assert top.iloc[0, [0, 2, 3]].tolist() == ["B", {"A": 0}, 0.5]
    assert abs(found.top(1, by="per_log_odds")["per_log_odds"][0]) == approx(0.99 / 4)
    with pytest.raises(fl.ImpossibleEvidence):
        fl.sensitivity(fl.zoo.asia(), {"Asia": "no"}, {"Cancer": "yes", "Either": "no"})
    with pytest.raises(fl.EvidenceError, match="event"):
        fl.sensitivity(net, "B")
