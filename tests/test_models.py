import copy
import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from builders import binary, network
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import Joint

import factorlab as fl
from factorlab import testing


@given(testing.networks(max_states=7, max_variables=3, extreme=False))
def test_forward_samples_follow_the_joint(net):
    n, names = 3000, list(net.variables)
    counts = net.sample(n, seed=0).astype(object).value_counts().to_dict()
    for labels, weight in Joint(net).sums(names).items():
        p = min(float(weight), 1)
        assert abs(counts.get(labels, 0) - n * p) <= 5 * math.sqrt(n * p * (1 - p)) + 4 * (p > 0)


@given(testing.networks(), st.data())
def test_log_prob_sums_out_gaps(net, data):
    cases = data.draw(st.lists(testing.evidence(net), min_size=1, max_size=5))
    cases += net.sample(2, seed=0).to_dict("records")
    for rows in (cases, cases[-2:], cases[:1]):
        columns = {name: [case.get(name) for case in rows] for name in net.variables}
        assert_allclose(
            net.log_prob(columns), [Joint(net, c).log_evidence for c in rows], atol=1e-10
        )


@pytest.mark.parametrize("seed", range(5))
def test_d_separation_is_independence_in_a_generic_network(seed):
    net = fl.BayesNet.random(5, seed=seed)
    joint = Joint(net)
    for a, b, *rest in (
        p for k in (2, 3, 4) for p in itertools.permutations(net.variables, k) if p[0] < p[1]
    ):
        shared = (
            joint.entropy(a, *rest)
            + joint.entropy(b, *rest)
            - joint.entropy(a, b, *rest)
            - joint.entropy(*rest)
        )
        assert net.d_separated(a, b, rest) == (shared < 1e-13)


def test_graphs():
    net = fl.zoo.asia()
    assert net.markov_blanket(net.variables["Cancer"]) == {"Smoker", "Either", "Tuberculosis"}
    assert net.children("Either") == ("Xray", "Dyspnoea")
    assert (net.graph.size(), net.moral_graph().size(), net.triangulated_graph().size()) == (
        8,
        10,
        11,
    )
    assert fl.infer(net).marginal("Dyspnoea")["yes"] == pytest.approx(0.4359706)


def test_random_models_follow_their_seed():
    for make in (fl.BayesNet.random, fl.MarkovNet.random):
        first, again, other = (
            [f.values.tolist() for f in make(9, seed=s).factors()] for s in (1, 1, 2)
        )
        assert first == again != other
    assert fl.MarkovNet.random(6, 15, seed=0).graph.size() == 15


def test_ties_and_interventions():
    net = fl.zoo.sprinkler()
    net.add("Rain2", parents=["Cloudy"], tied_to="Rain")
    net.add("Rain3", parents=["Cloudy"], tied_to="Rain2")
    net.add("Rain4", net.cpds["Rain"], ["Cloudy"])
    assert dict(net.ties) == {"Rain2": "Rain", "Rain3": "Rain"}
    assert net.variables["Rain2"].states == ("no", "yes")
    forced = net.do({net.variables["Rain"]: "yes"})
    assert (forced.parents("Rain"), forced.cpds["Rain"].table.tolist()) == ((), [0, 1])
    assert dict(forced.ties) == {"Rain3": "Rain2"}
    assert net.parents("Rain") == ("Cloudy",)
    copy.copy(net).add("Other", fl.Tabular([1]))
    assert "Other" not in net.variables


def test_rounded_rows_give_every_engine_the_same_model():
    net = network(("A", [], [0.5, 0.5]), ("B", ["A"], [[0.5, 0.5000009], [0.5, 0.4999991]]))
    assert net.cpds["B"].table[0, 1] == 0.5000009
    for make in (fl.JunctionTree, fl.VariableElimination, fl.Enumeration):
        assert_allclose(make(net).infer().marginal("A").values, 0.5, rtol=1e-14)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Rain", fl.Tabular([1])), "already has"),
        (("X", fl.Tabular([[1], [1]]), ["X"]), "cycle"),
        (("X", fl.Tabular([[1], [1]]), ["Snow"]), "'Snow'.*added first"),
        (("X", fl.Tabular(np.ones((2, 2, 1))), ["Rain", "Rain"]), "must differ"),
        (("X", fl.Tabular(np.ones((2, 2, 1))), {"Rain", "Cloudy"}), "not a set"),
        (("X", [0.5, 0.5]), "needs a CPD"),
        (("X", fl.Tabular([0.5, 0.5]), [], ["a", "b", "c"]), r"shape \(3,\)"),
    ],
)
def test_bad_nodes_are_refused_and_change_nothing(arguments, message):
    net = fl.zoo.sprinkler()
    with pytest.raises(fl.ModelError, match=message):
        net.add(*arguments)
    assert len(net.variables) == len(net.cpds) == len(net.factors()) == 4


def test_markov_nets_refuse_negative_weights():
    with pytest.raises(fl.ModelError, match="negative"):
        fl.MarkovNet([fl.Factor([fl.Variable("A", 2)], [1, -1])])


@pytest.fixture
def engine():
    net = fl.BayesNet()
    net.add("N", fl.Tabular([0.2, 0.3, 0.5]), states=[2, 1, 0])
    net.add("S", fl.Tabular([0.1, 0.9]), states=["None", "NA"])
    net.add("B", fl.Tabular([0.4, 0.6]), states=["TRUE", "false"])
    return fl.JunctionTree(net)


COLUMNS = {
    "N": [0, None, 2],
    "S": ["NA", "None", None],
    "B": [True, None, False],
    "extra": [1, 2, 3],
}


@pytest.mark.parametrize("repeats", [1, 500])
@pytest.mark.parametrize(
    "convert",
    [
        dict,
        pd.DataFrame,
        pl.DataFrame,
        lambda c: pd.DataFrame(c).astype("category"),
        lambda c: pd.DataFrame(c).convert_dtypes(),
        lambda c: pd.DataFrame(c).astype(object),
        lambda c: pl.DataFrame(c).with_columns(
            pl.col("S").cast(pl.Categorical), pl.col("N").cast(float).fill_null(np.nan)
        ),
        lambda c: {**c, "N": np.array(c["N"], float)[:, None], "S": [s or np.nan for s in c["S"]]},
        lambda c: {**c, "N": np.ma.masked_equal([9 if n is None else n for n in c["N"]], 9)},
    ],
)
def test_data_as_people_have_it(engine, convert, repeats):
    batch = engine.infer_batch(
        convert({name: column * repeats for name, column in COLUMNS.items()})
    )
    assert_allclose(np.exp(batch.log_evidence), [0.5 * 0.9 * 0.4, 0.1, 0.2 * 0.6] * repeats)


def test_a_batch_keeps_the_index_and_names_impossible_rows():
    net = network(("A", [], [0.7, 0.3]), ("B", ["A"], np.eye(2)), ("C", ["B"], binary([0.2, 0.9])))
    data = pd.DataFrame({"A": [0, 0, 1], "B": [0, 1, None]}, index=["x", "y", "z"])
    with pytest.warns(RuntimeWarning, match="1 of 3 rows.*'y'"):
        table = fl.JunctionTree(net).infer_batch(data).to_pandas()
    assert list(table.columns) == [("B", 0), ("B", 1), ("C", 0), ("C", 1)]
    assert_allclose(table["C", 1][["x", "y", "z"]], [0.2, np.nan, 0.9])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            pd.DataFrame({"S": ["NA", "n/a"]}, index=[7, 9]),
            "row 9, column 'S': 'n/a'.*'None', 'NA'",
        ),
        ({"N": [0.5]}, "0.5 is not a state"),
        ({"other": [1]}, "names no variable"),
        ({"N": [0], "s ": ["NA"]}, "'s ' nearly names the variable 'S'"),
        ({"N": [0], "S": ["NA", "NA"]}, "differ in length"),
        ({"S": "NA"}, "one label a row"),
        ({"N": [[0, 1]]}, "no label"),
        (pd.DataFrame([[0, 1]], columns=["N", "N"]), "several columns"),
        ({"N": pd.Series([0, 1]), "B": pd.Series([True, False], [1, 0])}, "indexes differ"),
        ([{"N": 0}], "must be a DataFrame"),
    ],
)
def test_bad_data_is_named(engine, data, message):
    with pytest.raises(fl.EvidenceError, match=message):
        engine.infer_batch(data)


def test_soft_evidence_with_labels_goes_by_label(engine):
    variable = engine.infer().marginal("N").variables[0]
    for given_ in (
        {0: 1, 1: 0, 2: 3},
        pd.Series([1, 0, 3]),
        [3, 0, 1],
        fl.Factor([variable], [3, 0, 1]),
    ):
        assert engine.infer(soft={"N": given_}).marginal("N")[2] == pytest.approx(0.6 / 1.1)
    assert engine.infer({"N": None, "S": np.nan}).log_evidence == pytest.approx(0)


@pytest.mark.parametrize(
    ("evidence", "soft", "message"),
    [
        ({"n": 0}, None, "unknown variable 'n' .did you mean 'N'"),
        ({"S": 0}, None, "0 is not a state of 'S'"),
        ({"N": [0, 1]}, None, "is not a state"),
        (["N"], None, "must map"),
        ({}, {"N": [1, 2]}, "one weight for each"),
        ({}, {"N": {0: 1}}, "one weight for each"),
        ({}, {"N": [1, -2, 1]}, "not negative"),
        ({}, {"N": [1, np.nan, 1]}, "finite"),
    ],
)
def test_bad_evidence_is_named(engine, evidence, soft, message):
    with pytest.raises(fl.EvidenceError, match=message):
        engine.infer(evidence, soft)
