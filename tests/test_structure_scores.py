"""Family scores, the counter under them, and how data gets in."""

import itertools
import json
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import structure_oracle as slow
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

import factorlab as fl
from factorlab import jit
from factorlab.learning import structure
from factorlab.learning.structure import counting, dataset, merging

CHAIN = nx.DiGraph([("A", "B"), ("B", "C")])


def from_parents(parents):
    return nx.DiGraph(parents).reverse()


def test_reference_scores_and_k2_searches(shared):
    case = json.loads((shared / "reference/structure_sprinkler.json").read_text())
    for entry in case["scores"] + case["k2"]:
        options = {"score": entry["score"], "ess": entry.get("ess", 1)}
        options["interventions"] = case["clamped"] if entry["use_clamped"] else None
        if "values" in entry:
            found = [
                structure.score(from_parents(d), case["data"], **options) for d in case["dags"]
            ]
            assert found == approx(entry["values"], rel=1e-11)
        else:
            dag = structure.k2(
                case["data"], entry["order"], max_parents=entry["max_parents"], **options
            )
            assert set(dag.edges) == set(from_parents(entry["dag"]).edges)
            assert dag.graph["score"] == approx(entry["value"], rel=1e-11)


@pytest.mark.parametrize("states", [{"A": 3}, {"A": ["a", "b", "c"]}, None])
def test_bdeu_counts_a_state_that_the_data_never_shows(states):
    data = {"A": ["a", "a", "b"], "B": [0, 0, 1]}
    both = structure.score(nx.DiGraph([("A", "B")]), data, states=states)
    parent = structure.score(nx.empty_graph("A", nx.DiGraph), data, states=states)
    assert both - parent == approx(math.log(7 / 32 if states else 5 / 24))


@settings(max_examples=40)
@given(
    slow.dags(most=6),
    st.sampled_from(["bdeu", "k2", "bic", "aic"]),
    st.sampled_from([2, 63, 64, 65, 300, 2100]),
    st.lists(st.sampled_from([1, 2, 2, 3, 5, 40, 400]), min_size=6, max_size=6),
    st.booleans(),
)
def test_table_scores_match_counting_by_hand(dag, score, rows, sizes, intervene):
    rng, sizes = np.random.default_rng(rows), dict(zip(dag, sizes, strict=False))
    data = pd.DataFrame({v: rng.geometric(min(0.7, 3 / k), rows) % k for v, k in sizes.items()})
    forced = pd.DataFrame({v: (rng.random(rows) < 0.3) & intervene for v in dag})
    forced.iloc[0] = False
    expected = sum(
        slow.table_family(data[~forced[v]], v, list(dag.pred[v]), score, sizes, 3) for v in dag
    )
    assert structure.score(dag, data, score, 3, forced, states=sizes) == approx(expected, rel=1e-10)


def test_interpreted_and_compiled_kernels_agree(monkeypatch):
    tables, numbers = slow.table_data(4, 70, 0, states=3), slow.linear_data(CHAIN, 30)
    results = []
    for compiled in False, True:
        monkeypatch.setattr(jit, "worthwhile", lambda _, compiled=compiled: compiled)
        found = [structure.order_search(x, "aic", sweeps=3, patience=1) for x in (tables, numbers)]
        p = structure.independence_test(tables, "X0", "X1", ["X2", "X3"])
        results.append(([list(g.edges) for g in found], [p, *(g.graph["score"] for g in found)]))
    assert results[0][0] == results[1][0]
    assert results[0][1] == approx(results[1][1], rel=1e-12)


@settings(max_examples=15)
@given(slow.dags(most=5))
def test_equivalent_dags_score_alike(dag):
    numbers = slow.linear_data(dag, 40)
    for data, score in (
        (numbers > 0, "bdeu"),
        (numbers > 0, "bic"),
        (numbers, "bge"),
        (numbers, "bic"),
    ):
        scores = [structure.score(other, data, score) for other in slow.equivalents(dag)[:4]]
        assert scores == approx([scores[0]] * len(scores), rel=1e-12)


@settings(max_examples=10)
@given(slow.dags(most=4), st.booleans())
def test_gaussian_scores_match_least_squares_and_predictive_densities(dag, intervene):
    data = slow.linear_data(dag, 14) * 3 + 7
    forced = pd.DataFrame({v: (np.arange(14) % 4 == i) & intervene for i, v in enumerate(dag)})
    bic = sum(slow.gaussian_family(data[~forced[v]], v, list(dag.pred[v])) for v in dag)
    bge = sum(
        slow.wishart_evidence(data, [*dag.pred[v], v], 2, ~forced[v])
        - slow.wishart_evidence(data, [*dag.pred[v]], 2, ~forced[v])
        for v in dag
    )
    assert structure.score(dag, data, "bic", interventions=forced) == approx(bic)
    assert structure.score(dag, data, "bge", 2, forced) == approx(bge)


@pytest.mark.parametrize("score", ["bic", "bge"])
def test_gaussian_scores_survive_offsets_and_scales(score):
    data = (slow.linear_data(CHAIN, 200) * 1024).round() / 1024
    moved = data.assign(A=data.A + 2.0**33, B=data.B * 1e-200, C=data.C * 1e180)
    expected = structure.score(CHAIN, data, score) - 200 * math.log(1e-20)
    assert structure.score(CHAIN, moved, score, continuous=True) == approx(expected, rel=1e-12)


def test_a_variance_is_not_lost_to_an_offset_or_to_a_parent():
    one = nx.empty_graph("A", nx.DiGraph)
    found = structure.score(one, {"A": [1e9 + 1, 1e9 + 2, 1e9 + 3]}, "loglik", continuous="A")
    assert found == approx(-1.5 * (math.log(2 * math.pi * 2 / 3) + 1))
    wide, noise = np.random.default_rng(0).normal(size=(2, 100)) * [[1e9], [1]]
    dag = nx.DiGraph([("A", "B")])
    expected = structure.score(dag, {"A": wide, "B": noise}, "bic")
    assert structure.score(dag, {"A": wide, "B": wide + noise}, "bic") == approx(expected)


def test_conditional_gaussian_bic():
    data = slow.linear_data(CHAIN, 200).assign(D=np.arange(200) % 3)
    dag, forced = nx.DiGraph([*CHAIN.edges, ("D", "B")]), np.arange(200) < 20
    expected = (
        slow.table_family(data, "D", [], "bic", {"D": 4})
        + slow.gaussian_family(data, "A", [])
        + slow.gaussian_family(data[~forced], "B", ["A"], ["D"], 4)
        + slow.gaussian_family(data, "C", ["B"])
    )
    assert structure.score(dag, data, "bic", 1, {"B": forced}, states={"D": 4}) == approx(expected)


def test_vectors_and_softmaxes_score_as_their_fits_do():
    data = slow.linear_data(nx.DiGraph([*CHAIN.edges, ("C", "D"), ("D", "E")]), 300)
    data = data.assign(D=data.D > 0).rename(columns={"B": "X[0]", "C": "X[1]"})
    dag = nx.DiGraph([("A", "X"), ("X", "D"), ("D", "E"), ("X", "E")])
    assert structure.score(dag, data, "bic") == approx(
        fl.fit(fl.BayesNet.from_graph(dag, data), data).bic
    )


def test_interventions_may_have_every_column_of_the_data():
    data = slow.linear_data(CHAIN, 40).rename(columns={"B": "X[0]", "C": "X[1]"}).assign(Z=0)
    forced, dag = pd.DataFrame(False, data.index, data.columns), nx.DiGraph([("A", "X")])
    forced.iloc[:9, 1:] = True
    expected = structure.score(dag, data, "bic", 1, {"X": np.arange(40) < 9})
    assert (
        structure.score(dag, data, "bic", 1, forced)
        == expected
        != structure.score(dag, data, "bic")
    )


def test_a_search_gives_a_discrete_child_continuous_parents_only_if_asked():
    data = slow.linear_data(nx.DiGraph([("A", "C"), ("B", "C")]), 400)
    data["C"] = data.C > 0
    assert not structure.hill_climb(data).pred["C"]
    assert set(structure.exact_search(data, cpds=["C"]).edges) == {("A", "C"), ("B", "C")}


def test_a_cpd_of_ones_own_is_scored_by_its_fit():
    data, dag = slow.table_data(3, 200, 1), nx.DiGraph([("X0", "X2"), ("X1", "X2")])
    net = fl.BayesNet()
    for name in "X0", "X1":
        net.add(name, fl.Tabular([0.5, 0.5]))
    net.add("X2", fl.NoisyOr([0.5, 0.5], 0.1), ["X0", "X1"])
    cpds = {"X2": lambda child, parents: fl.NoisyOr([0.5] * len(parents), 0.1)}
    assert structure.score(dag, data, "bic", cpds=cpds) == approx(fl.fit(net, data).bic, rel=1e-4)


def test_any_kind_of_data_gives_the_same_score():
    polars = pytest.importorskip("polars")
    labels = slow.linear_data(CHAIN, 50).map(lambda x: "None" if x > 0 else "low")
    lists = labels.to_dict("list")
    forms = [
        labels,
        labels.astype("category"),
        lists,
        polars.DataFrame(lists),
        labels.assign(Z=None),
    ]
    assert len({structure.score(CHAIN, data) for data in forms}) == 1


NUMBERS = slow.linear_data(CHAIN, 30)
LABELS = NUMBERS > 0


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (LABELS.assign(B=[None] + [True] * 29), {}, "missing in 'B'.*structural_em"),
        (NUMBERS.assign(A=NUMBERS.A.where(LABELS.B)), {"score": "bge"}, "missing in 'A'"),
        (LABELS[["A", "B"]], {}, "unknown variable 'C'"),
        (LABELS[:0], {"states": dict.fromkeys("ABC", 2)}, "no rows"),
        (LABELS, {"score": "mdl"}, "one of 'bdeu'"),
        (LABELS, {"ess": 0}, "ess must be"),
        (LABELS, {"interventions": {"a": LABELS.A}}, "did you mean 'A'"),
        (LABELS, {"interventions": {"A": [True]}}, "needs 30 cells"),
        (LABELS, {"interventions": {"A": [2] * 30}}, "in interventions"),
        (LABELS, {"cpds": ["A"]}, "no closed form"),
        (LABELS, {"score": "bic", "cpds": {"A": fl.Softmax}}, "just list the name"),
        (NUMBERS, {}, "'A', 'B', 'C' is continuous"),
        (NUMBERS.assign(B="x"), {"score": "bge"}, "'B' must hold numbers"),
        (NUMBERS.assign(B=0.1), {"score": "bic"}, "'B' is constant"),
        (NUMBERS.assign(C=2 * NUMBERS.A + 1e6), {"score": "bic"}, "'A', 'C' are collinear"),
        (NUMBERS[:2], {"score": "bic"}, "too few different cases to fit 'B' given \\['A'\\]"),
    ],
)
def test_bad_data_and_options_are_named(data, options, message):
    with pytest.raises(fl.Error, match=message):
        structure.score(CHAIN, data, **options)


def test_cycles_and_identifiers_are_refused():
    with pytest.raises(fl.ModelError, match="cycle, 'A' -> 'B' -> 'A'"):
        structure.score(nx.DiGraph([("A", "B"), ("B", "A")]), LABELS)
    with pytest.raises(fl.TooLarge, match="identifiers"):
        structure.hill_climb({"A": np.arange(12_000), "B": np.arange(12_000)})


@pytest.mark.parametrize("statistic", range(5))
def test_a_big_batch_on_merged_cases_gives_what_its_jobs_do_alone(statistic, monkeypatch):
    monkeypatch.setattr(counting, "SHARE", 500)
    monkeypatch.setattr(merging, "LITTLE_WORK", 0)
    data = slow.table_data(9, 1500, 0, 4).assign(X4=lambda d: d.X4[0] == d.X4)
    counter = counting.Counter(dataset.Dataset(dataset.read(data), {"X2": np.arange(1500) < 400}))
    jobs = np.array(
        [
            [x, y, *given]
            for x in (2, 7)
            for given in itertools.combinations(set(range(10)) - {x}, 4)  # 9 is the padding
            for y in set(range(10)) - {x, *given}
        ]
    )
    alone = np.hstack([counter.measure(job[None], statistic) for job in jobs])
    kept = 2 if statistic >= counting.CHI_SQUARED else 1
    np.testing.assert_allclose(counter.measure(jobs, statistic)[:kept], alone[:kept], 1e-11)
