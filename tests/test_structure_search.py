"""Searches by score."""

import itertools
import os
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import structure_oracle as slow
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import factorlab as fl
from factorlab.learning import structure

SEARCHES = [
    structure.hill_climb,
    structure.ges,
    structure.anneal,
    structure.order_search,
    structure.exact_search,
]
SEEDS = st.integers(0, 10_000)
every_search = pytest.mark.parametrize("search", SEARCHES)


def random_rules(names, seed):
    rng = np.random.default_rng(seed)
    a, b, c, *_ = order = rng.permutation(names).tolist()
    banned = [
        arc for arc in itertools.permutations(order, 2) if arc != (a, b) and rng.random() < 0.2
    ]
    return {"required": [(a, b)], "forbidden": banned, "tiers": [[a], [c]], "max_parents": 2}


def obeys(dag, required=(), forbidden=(), tiers=((), ()), max_parents=99):
    banned = {*forbidden, *itertools.product(tiers[1], tiers[0])}
    return (
        nx.is_directed_acyclic_graph(dag)
        and set(required) <= set(dag.edges)
        and not banned & set(dag.edges)
        and max(degree for _, degree in dag.in_degree) <= max_parents
    )


def test_all_dags():
    assert [sum(1 for _ in structure.all_dags(list("ABCDE"[:n]))) for n in range(1, 6)] == [
        1,
        3,
        25,
        543,
        29_281,
    ]
    rules = random_rules(list("ABCD"), 0)
    expected = {
        frozenset(dag.edges) for dag in structure.all_dags(list("ABCD")) if obeys(dag, **rules)
    }
    assert {frozenset(dag.edges) for dag in structure.all_dags(list("ABCD"), **rules)} == expected
    with pytest.raises(fl.TooLarge, match="exact_search"):
        structure.all_dags(list("ABCDEF"))


@settings(max_examples=40)
@given(
    SEEDS,
    st.sampled_from(["bdeu", "k2", "bic", "aic", "bge", "mixed"]),
    st.booleans(),
    st.booleans(),
)
def test_dynamic_programming_matches_enumeration(seed, score, ruled, intervene):
    data, rng = (
        slow.table_data(4, 20 + seed % 100, seed, max_parents=3),
        np.random.default_rng(seed),
    )
    options = random_rules(list(data), seed) if ruled and score != "mixed" else {}
    if score == "mixed":
        data, score = data.assign(X1=data.X1 + rng.normal(size=len(data)) / 2), "bic"
    elif score == "bge":
        data = data + rng.normal(size=data.shape) / 2
    forced = {"X2": rng.random(len(data)) < 0.4} if intervene else None
    found = structure.exact_search(data, score, interventions=forced, **options)
    ((best, _),) = structure.exact_posterior(data, score, interventions=forced, **options).top(1)
    assert obeys(found, **options)
    assert structure.score(found, data, score, 1, forced) == approx(best.graph["score"], rel=1e-10)


@every_search
@settings(max_examples=10)
@given(SEEDS, st.booleans())
def test_searches_obey_rules_and_end_on_a_peak(search, seed, intervene):
    data = slow.table_data(5, 200, seed)
    rules, forced = random_rules(list(data), seed), {"X1": np.arange(200) < 80 * intervene}
    found = search(data, interventions=forced, **rules)
    assert obeys(found, **rules)
    sizes = data.nunique().to_dict()
    scores = {}

    def total(dag):
        for v, parents in (families := [(v, tuple(sorted(dag.pred[v]))) for v in dag]):
            if (v, parents) not in scores:
                kept = data[~forced[v]] if v in forced else data
                scores[v, parents] = slow.table_family(kept, v, parents, "bic", sizes)
        return sum(map(scores.get, families))

    assert found.graph["score"] == approx(total(found))
    for a, b in itertools.permutations(data, 2):
        other = found.copy()
        other.remove_edges_from([(a, b), (b, a)])
        other.add_edges_from({(a, b)} - set(found.edges))
        assert not obeys(other, **rules) or total(other) < found.graph["score"] + 1e-6


def test_wider_searches_reach_peaks_that_plain_climbing_misses():
    samples = [slow.table_data(9, 1500, seed, max_parents=3) for seed in range(6)]
    optimum = np.array([structure.exact_search(data).graph["score"] for data in samples])

    def shortfall(search, **options):
        return (optimum - [search(data, **options).graph["score"] for data in samples]).sum()

    plain, tabu = shortfall(structure.hill_climb, tabu=0), shortfall(structure.hill_climb)
    assert plain > tabu > shortfall(structure.hill_climb, restarts=8) > -1e-6
    assert shortfall(structure.anneal) < plain
    assert shortfall(structure.order_search) == approx(0, abs=1e-6)


@settings(max_examples=25)
@given(slow.dags(3, 7))
def test_ges_finds_the_true_class_given_exact_moments(dag):
    # Whitened noise has no chance correlations, so that the sample is as good as an endless one.
    rng = np.random.default_rng(0)
    noise = np.linalg.qr(np.column_stack([np.ones(50), rng.normal(size=(50, len(dag)))]))[0].T[1:]
    data = {}
    for name, own in zip(nx.topological_sort(dag), noise, strict=True):
        data[name] = own + sum(rng.uniform(0.5, 1.5) * data[parent] for parent in dag.pred[name])
    space = structure.space.Space(data, "aic", copies=1e-7)
    found = space.graph(structure.classes.search_classes(space, [0] * len(dag), tabu=0))
    assert structure.shd(found, dag) == 0


@every_search
def test_interventions_tell_cause_from_effect(search):
    net = fl.BayesNet()
    net.add("Z", fl.Tabular([0.5, 0.5]))
    net.add("A", fl.Tabular([[0.9, 0.1], [0.2, 0.8]]), ["Z"])
    data = pd.concat([net.sample(300, seed=0), net.do({"A": 1}).sample(300, seed=1)])
    assert list(search(data, interventions={"A": np.arange(600) >= 300}).edges) == [("Z", "A")]


@pytest.mark.parametrize("search", [*SEARCHES, structure.chow_liu, structure.pc, structure.fci])
def test_results_do_not_depend_on_the_order_of_columns_rows_or_states(search):
    data = slow.table_data(7, 500, 3, states=3)
    other = 2 - data.iloc[::-1, [3, 0, 6, 5, 1, 2, 4]]
    assert list(search(data).edges(data=True)) == list(search(other).edges(data=True))


def test_a_tie_does_not_depend_on_the_hash_seed_and_a_small_search_needs_no_numba():
    code = (
        "import sys, factorlab as fl; data = fl.zoo.sprinkler().sample(200, seed=0); "
        "print(fl.structure.hill_climb(data, 'bdeu').edges, 'numba' in sys.modules)"
    )
    environment = os.environ | {"PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], text=True, env=environment)
    here = structure.hill_climb(fl.zoo.sprinkler().sample(200, seed=0), "bdeu")
    assert printed == f"{here.edges} False\n"


@settings(max_examples=30)
@given(SEEDS, st.sampled_from(["loglik", "bic", "k2"]), st.booleans())
def test_trees_are_the_best_graphs_with_one_parent_each(seed, score, ruled):
    data = slow.table_data(7, 150, seed, states=3)
    rules = (random_rules(list(data), seed) if ruled else {}) | {"max_parents": 1}
    tree = structure.chow_liu(data, score=score, **rules)
    assert obeys(tree, **rules)
    assert tree.graph["score"] == approx(
        structure.exact_search(data, score, **rules).graph["score"]
    )
    if score == "loglik" and not ruled:
        assert nx.is_arborescence(tree)
        assert not tree.pred["X0"]
        assert not structure.chow_liu(data, "X3").pred["X3"]


def test_tree_augmented_naive_bayes():
    data = slow.table_data(6, 300, 0, max_parents=3)
    found = structure.tan(data, "X2", root="X4")
    arcs = [("X2", name) for name in data if name != "X2"]
    best = structure.exact_search(data, "loglik", required=arcs, max_parents=2)
    assert found.graph["score"] == approx(best.graph["score"])
    assert list(found.pred["X4"]) == ["X2"]
    assert nx.is_arborescence(found.subgraph(set(data) - {"X2"}))


def test_arcs_within_and_between_slices():
    dbn, sticky = fl.DBN(), np.array([[0.9, 0.1], [0.15, 0.85]])
    dbn.add("A", fl.Tabular(sticky), [fl.prev("A")], initial=fl.Tabular([0.5, 0.5]))
    dbn.add(
        "B",
        fl.Gaussian([0, 2], [1, 1], [[0.5], [0.5]]),
        ["A", fl.prev("B")],
        initial=fl.Gaussian([0, 2], [1, 1]),
    )
    sequences = [dbn.sample(60, seed=seed) for seed in range(10)]
    for search in structure.hill_climb, structure.ges:
        graph = structure.transition_graph(sequences, search)
        assert set(graph.edges) == {(fl.prev("A"), "A"), ("A", "B"), (fl.prev("B"), "B")}
    assert ("A", "B") not in structure.transition_graph(sequences, within=False).edges
    model = fl.fit(structure.to_dbn(graph, sequences), sequences).model
    assert model.cpds["A"].table == approx(sticky, abs=0.06)


def test_no_step_is_counted_across_the_join_of_two_sequences():
    graph = structure.transition_graph(
        [{"S": [0, 0, 0]}, {"S": [1, 1]}, {"S": [0]}], score="loglik"
    )
    assert list(graph.edges) == [(fl.prev("S"), "S")]
    assert graph.graph["score"] == 0


def test_structural_em_uses_rows_that_are_never_complete():
    net = fl.zoo.sprinkler()
    data = net.sample(2000, seed=0)
    data = data.mask(np.arange(2000)[:, None] % 4 == np.arange(4))
    found = structure.structural_em(data, seed=0)
    assert structure.shd(found, net) == 0
    assert found.graph["score"] == approx(
        found.graph["fit"].model.log_prob(data).sum() - 4.5 * np.log(2000)
    )


def test_structural_em_keeps_a_hidden_cause_only_for_its_children():
    net = fl.BayesNet()
    net.add("H", fl.Tabular([0.5, 0.5]))
    for name in "ABCD":
        net.add(name, fl.Tabular([[0.85, 0.15], [0.2, 0.8]]), ["H"])
    net.add("E", fl.Tabular([[0.8, 0.2], [0.3, 0.7]]), ["D"])
    data = net.sample(1500, seed=0).drop(columns="H")
    assert structure.shd(structure.structural_em(data, {"H": 2}, seed=0), net) == 0


def test_structural_em_on_mixed_and_interventional_data():
    rng, forced = np.random.default_rng(0), np.arange(600) < 200
    z = rng.integers(2, size=600)
    y = np.where(forced, 0, 2 * z) + rng.normal(size=600)
    data = pd.DataFrame({"Z": z, "Y": y, "X": y + rng.normal(size=600)})
    data = data.mask((rng.random(data.shape) < 0.2) & ~forced[:, None])
    found = structure.structural_em(data, interventions={"Y": forced}, draws=4, seed=0)
    assert set(found.edges) == {("Z", "Y"), ("Y", "X")}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required": [("X0", "X1"), ("X1", "X0")]}, "cycle"),
        ({"required": [("X0", "X1")], "tiers": [["X1"], ["X0"]]}, "'X0' -> 'X1' is forbidden"),
        ({"required": [("X0", "X2"), ("X1", "X2")], "max_parents": 1}, "more than 1 parents"),
        ({"forbidden": ("X0", "X1")}, "list of pairs"),
        ({"forbidden": [("X0", "Y")]}, "unknown variable 'Y'"),
        ({"tiers": [["X0"], ["X0"]]}, "more than once"),
        ({"start": nx.DiGraph([("X0", "X1")]), "forbidden": [("X0", "X1")]}, "start's arc"),
        ({"max_parents": -1}, "max_parents"),
        ({"restarts": 0}, "restarts"),
    ],
)
def test_contradictory_rules_are_named(options, message):
    with pytest.raises(fl.Error, match=message):
        structure.hill_climb(slow.table_data(3, 20, 0), **options)


@pytest.mark.parametrize("search", [*SEARCHES, structure.chow_liu, structure.structural_em])
def test_one_column_or_one_row_gives_no_arc(search):
    assert list(search({"A": [0, 1, 1]}).nodes) == ["A"]
    assert not search({"A": [0], "B": ["x"]}, score="bic").edges


def test_what_cannot_be_done_is_refused_at_once():
    data = slow.table_data(30, 50, 0)
    with pytest.raises(fl.TooLarge, match="order_search"):
        structure.exact_search(data)
    with pytest.raises(fl.TooLarge, match="max_parents"):
        structure.sample_orders(data, max_parents=None)
    with pytest.raises(fl.ModelError, match="alike for equivalent"):
        structure.ges(data, "k2")
    with pytest.raises(TypeError, match="'max_indegree' is none of"):
        structure.hill_climb(data, max_indegree=2)


@pytest.mark.parametrize("search", ["hill_climb", "ges", "anneal", "order_search", "exact_search"])
def test_no_arc_is_kept_that_the_data_cannot_bear_on(search):
    data = fl.zoo.sprinkler().sample(500, seed=0).assign(Constant=1)
    data["Set"] = np.random.default_rng(0).integers(2, size=500)
    for score in "bic", "bdeu":
        found = getattr(structure, search)(data, score, interventions={"Set": [True] * 500})
        assert (found.degree["Constant"], found.in_degree["Set"]) == (0, 0)


def test_common_mistakes_are_named():
    data = slow.table_data(3, 20, 0)
    forced = (data == data.iloc[0])[::-1]
    for message, call in {
        "another index": lambda: structure.hill_climb(data, interventions=forced),
        "must be a function": lambda: structure.bootstrap(data, 100),
        "a search by score": lambda: structure.transition_graph(data, structure.pc),
        "hidden maps names": lambda: structure.structural_em(data, ["H"]),
        "different names": lambda: structure.all_dags(["A", "A"]),
        "increasing numbers": lambda: structure.discretize([0.5], edges=["low"]),
    }.items():
        with pytest.raises(fl.Error, match=message):
            call()
    assert len(list(structure.all_dags(3))) == 25
