"""Equivalence classes, tests of independence, PC and FCI. The peer is causal-learn."""

import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import structure_oracle as slow
from hypothesis import given, settings
from pytest import approx
from scipy import stats

import factorlab as fl
from factorlab.learning import structure

Y_SHAPE = nx.DiGraph([("A", "C"), ("B", "C"), ("C", "D")])


def marks(pag):
    return {(a, b): mark for a, b, mark in pag.edges(data="mark")}


@settings(max_examples=40)
@given(slow.dags(most=6))
def test_a_cpdag_is_the_union_of_its_class_and_leads_back_into_it(dag):
    members = [set(other.edges) for other in slow.equivalents(dag)]
    found = structure.cpdag(dag)
    assert set(found.edges) == set.union(*members)
    assert set(structure.to_dag(found).edges) in members


def test_a_ring_has_no_dag_without_a_new_collider():
    ring = nx.cycle_graph("ABCD").to_directed()
    with pytest.raises(fl.ModelError, match="strict=False"):
        structure.to_dag(ring)
    dag = structure.to_dag(ring, strict=False)
    assert nx.is_directed_acyclic_graph(dag)
    assert (len(dag.edges), len(slow.colliders(dag))) == (4, 1)


def test_structural_hamming_distance():
    chain, back = nx.DiGraph(["AB", "BC"]), nx.DiGraph(["CB", "BA"])
    assert structure.shd(chain, back) == 0
    assert structure.shd(chain, back, classes=False) == 2
    assert structure.shd(structure.cpdag(chain), nx.DiGraph(["AB", "CB"])) == 2
    assert structure.shd(chain, nx.DiGraph(["AB", "AC"])) == 2
    with pytest.raises(fl.ModelError, match="only one of the graphs has 'D'"):
        structure.shd(chain, Y_SHAPE)


@settings(max_examples=60)
@given(slow.dags())
def test_pc_with_the_oracle_returns_the_true_cpdag(dag):
    assert set(structure.pc(structure.oracle(dag)).edges) == set(structure.cpdag(dag).edges)


@settings(max_examples=40)
@given(slow.dags(3, 6))
def test_pc_draws_every_conclusion_from_tiers(dag):
    early, late = list(dag)[-2:]
    members = [set(d.edges) for d in slow.equivalents(dag) if (late, early) not in d.edges]
    found = structure.pc(structure.oracle(dag), tiers=[[early], [late]])
    assert set(found.edges) == set.union(*members)


def test_pc_orients_only_the_arcs_into_the_wet_grass():
    net = fl.zoo.sprinkler()
    wet = list(net.variables)[-1]
    for source in structure.oracle(net), net.sample(5000, seed=0):
        found = structure.pc(source)
        assert structure.shd(found, net) == 0
        directed = {(a, b) for a, b in found.edges if (b, a) not in found.edges}
        assert directed == {(parent, wet) for parent in net.parents(wet)}


def test_pc_depends_on_no_names_even_where_tests_contradict_each_other():
    for seed in range(8):
        data = slow.table_data(12, 300, seed, max_parents=3)
        names = dict(
            zip(data, np.random.default_rng(seed).permutation(list(data)).tolist(), strict=True)
        )
        found = structure.pc(data, 0.1)
        assert set(nx.relabel_nodes(found, names).edges) == set(
            structure.pc(data.rename(columns=names), 0.1).edges
        )
        assert nx.is_directed_acyclic_graph(structure.to_dag(found, strict=False))


def test_required_and_forbidden_arcs_in_pc():
    found = structure.pc(
        structure.oracle(Y_SHAPE), required=[("A", "D")], forbidden=[("B", "C"), ("C", "B")]
    )
    assert found.has_edge("A", "D")
    assert not found.has_edge("D", "A")
    assert "C" not in nx.all_neighbors(found, "B")


@pytest.mark.parametrize("test", ["chi2", "g"])
@pytest.mark.parametrize("states", [2, 7])
def test_tests_on_counts_match_scipy(test, states):
    data = slow.table_data(4, 300, 0, states)
    tables = [pd.crosstab(part.X0, part.X3) for _, part in data.groupby(["X1", "X2"])]
    parts = [stats.chi2_contingency(t, False, 1 if test == "chi2" else 0) for t in tables]
    expected = stats.chi2.sf(sum(r.statistic for r in parts), sum(r.dof for r in parts))
    assert structure.independence_test(data, "X0", "X3", ["X1", "X2"], test) == approx(expected)


def test_fishers_z_from_data_at_any_scale_and_from_correlations():
    data = slow.linear_data(Y_SHAPE, 500)
    precision = np.linalg.inv(data[["A", "D", "B", "C"]].corr())
    r = precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    expected = 2 * stats.norm.sf(abs(np.arctanh(r)) * np.sqrt(500 - 2 - 3))
    moved = data.assign(A=data.A + 1e9, C=data.C * 1e-30)
    for source in data, moved, *(structure.correlations(m, 500) for m in (data.corr(), data.cov())):
        assert structure.independence_test(source, "A", "D", ["B", "C"]) == approx(expected, 1e-5)
        assert set(structure.pc(source).edges) == set(Y_SHAPE.edges)


def test_a_function_is_asked_each_question_once():
    asked = []

    def test(x, y, given):
        asked.append((x, y, given))
        return nx.is_d_separator(Y_SHAPE, x, y, set(given))

    assert set(structure.pc(list("ABCD"), test=test).edges) == set(Y_SHAPE.edges)
    assert len(asked) == len(set(asked))
    assert len(structure.pc(list("ABCD"), test=test, max_given=0).to_undirected().edges) == 5
    with pytest.raises(fl.ModelError, match="returned nan"):
        structure.pc(list("AB"), test=lambda *_: np.nan)


def test_constant_and_collinear_columns_are_named():
    data = slow.linear_data(Y_SHAPE, 50)
    for column, message in (
        (1.5, "'E' is constant"),
        (data.A - data.D, "'A', 'D', 'E' are collinear"),
    ):
        with pytest.raises(fl.EvidenceError, match=message):
            structure.pc(data.assign(E=column))
        with pytest.raises(fl.EvidenceError, match=message):
            structure.correlations(data.assign(E=column).cov(), 50)
    with pytest.warns(UserWarning, match="'E' is constant"):
        assert not structure.pc((data > 0).assign(E="x")).degree["E"]
    with pytest.warns(UserWarning, match="'A' and 'E' are copies"):
        structure.pc((data > 0).assign(E=data.A < 0))
    with pytest.raises(fl.EvidenceError, match="discretize"):
        structure.pc(data.assign(A=data.A > 0))


def test_fci_sees_a_hidden_common_cause():
    dag = nx.DiGraph(["AB", "HB", "HC", "DC", "CE"])
    expected = dict.fromkeys(map(tuple, ["AB", "BC", "CB", "DC", "CE"]), "arrow")
    expected |= {("B", "A"): "circle", ("C", "D"): "circle", ("E", "C"): "tail"}
    assert marks(structure.fci(structure.oracle(dag, "H"))) == expected
    assert marks(structure.fci(slow.linear_data(dag, 5000).drop(columns="H"))) == expected
    known = structure.fci(structure.oracle(dag, "H"), required=[("A", "B")], tiers=[["C"], ["D"]])
    assert marks(known) == expected | {("B", "A"): "tail", ("C", "D"): "arrow"}


def test_fci_separates_by_a_set_that_is_adjacent_to_neither_end():
    # To separate A from E takes B and D, and then C.
    dag = nx.DiGraph(["1A", "1B", "2D", "2E", "CB", "CD", "BE", "DA"])
    source = structure.oracle(dag, ["1", "2"])
    assert "E" in nx.all_neighbors(structure.pc(source), "A")
    assert not structure.fci(source).has_edge("A", "E")


@settings(max_examples=40)
@given(slow.dags(5, 8))
def test_fci_with_the_oracle_agrees_with_causal_learn(dag):
    peer = pytest.importorskip("causallearn.search.ConstraintBased.FCI")
    hidden = [name for name in dag if dag.out_degree[name] > 1][:2]
    names = sorted(set(dag) - set(hidden))
    numbered = nx.relabel_nodes(dag, {name: i for i, name in enumerate(names + hidden)})
    dummy = np.zeros((20, len(names)))
    theirs = peer.fci(dummy, "d_separation", true_dag=numbered, show_progress=False)[0].graph
    expected = {
        (a, b): {1: "arrow", -1: "tail", 2: "circle"}[theirs[j, i]]
        for (i, a), (j, b) in itertools.permutations(enumerate(names), 2)
        if theirs[j, i]
    }
    found = marks(structure.fci(structure.oracle(dag, hidden)))
    assert all(
        mark == "circle" or (mark == "tail") == nx.has_path(dag, b, a)
        for (a, b), mark in found.items()
    )
    # On about one graph in a hundred, causal-learn 0.1.4 misplaces tails. These have none such.
    assert found == expected


def test_a_question_that_would_be_misread_is_refused():
    data = slow.table_data(3, 50, 0)
    with pytest.raises(fl.ModelError, match="each be one name"):
        structure.independence_test(data, ["X0", "X1"], "X2")
    for method in structure.pc, structure.fci:
        with pytest.raises(TypeError, match="'max_parents' is none of"):
            method(data, max_parents=1)
