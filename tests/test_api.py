"""The calls that outside programs make, and the manual's tables of them."""

import functools
import re
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from conftest import ROOT

import factorlab as fl

ENGINES = {
    "JunctionTree": {},
    "VariableElimination": {},
    "Enumeration": {},
    "Quickscore": {},
    "BeliefPropagation": {"max_iter": 100, "tol": 1e-8, "damping": 0.1},
    "MeanField": {},
    "Gibbs": {"samples": 400, "seed": 0},
    "LikelihoodWeighting": {"samples": 400, "seed": 0},
}


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def rows(text):
    return [line[2:-2].split(" | ") for line in text.splitlines() if line.startswith("| `")]


def make(name, model):
    return getattr(fl, name)(model, **ENGINES[name])


def two_layers():
    net = fl.BayesNet()
    net.add("D", fl.Tabular([0.6, 0.4]), states=["no", "yes"])
    net.add("F", fl.NoisyOr([0.5]), parents=["D"], states=["no", "yes"])
    return net


@pytest.mark.parametrize("name", ENGINES)
def test_every_engine_is_used_the_same_way(name):
    engine = make(name, two_layers())
    post = engine.infer({"F": "no"}, soft={"D": [1, 3]})
    assert post.exact == (name in list(ENGINES)[:4])
    assert post.exact or post.diagnostics
    assert post.log_evidence == pytest.approx(np.log(1.2), abs=1e-9 if post.exact else 0.05)
    assert np.allclose(post.marginal("F", "D").values, [[0.5, 0.5], [0, 0]], atol=0.08)
    assert list(post.marginals()) == ["D"]

    impossible = engine.infer({"D": "no", "F": "yes"})
    assert impossible.log_evidence == -np.inf
    with pytest.raises(fl.ImpossibleEvidence):
        impossible.marginal("D")

    data = pd.DataFrame({"D": ["no", None], "F": ["yes", "yes"]}, index=[17, 4])
    with pytest.warns(RuntimeWarning, match="17") as caught:
        batch = engine.infer_batch(data)
    assert len(caught) == 1
    assert np.allclose(batch.marginal("D").values, [[np.nan] * 2, [0, 1]], equal_nan=True)
    assert batch.to_pandas().index.tolist() == [17, 4]


@pytest.mark.filterwarnings("ignore:MeanField is trapped")
@pytest.mark.parametrize("name", ENGINES)
def test_the_manual_says_what_each_engine_answers(name):
    def answers(query):
        try:
            query()
        except fl.ModelError:
            return "no"
        return "yes"

    net, scalar = two_layers(), fl.BayesNet()
    scalar.add("X", fl.Gaussian(0, 1))
    engine = make(name, net)
    queries = [
        lambda: make(name, fl.MarkovNet(net.factors())).infer().marginals(),
        lambda: make(name, scalar).infer().marginal("X").mean,
        lambda: engine.infer().sample(2, seed=0),
        engine.mpe,
        functools.partial(engine.top_k, 2),
    ]
    [row] = [row for row in rows(page("engines.md")) if f"`{name}`" in row[0]]
    assert [answers(query) for query in queries] == row[1:6]
    assert answers(lambda: engine.marginal_map(["D"])) == row[5]


def test_every_call_in_the_tables_of_equivalents_runs():
    pytest.importorskip("matplotlib")
    table = [[0.8, 0.2], [0.3, 0.7]]
    dbn = fl.zoo.hmm(2, emission=fl.Gaussian([0, 5], [1, 1]), seed=1)
    sequences = [dbn.sample(40, seed=0)]

    def network():
        bn = fl.BayesNet()
        bn.add("A", fl.Tabular([0.5, 0.5]))
        bn.add("B", fl.Tabular(table), ["A"])
        return bn

    bn, evidence = network(), {"B": 1}
    f, g = bn.factors()[::-1]
    names = {
        "fl": fl, "np": np, "f": f, "g": g, "table": table, "evidence": evidence,
        "engine": fl.JunctionTree(bn), "post": fl.infer(bn, evidence),
        "dag": bn.graph, "order": ["A", "B"], "data": bn.sample(100, seed=0),
        "mean": 0, "cov": 1, "weights": [1], "inhibit": np.array([0.2]), "leak_inhibit": 0.9,
        "dbn": dbn, "smoother": fl.ForwardBackward(dbn), "sequences": sequences, "X": [0.1, 4.0],
        "means": [0, 1, 2], "covs": [1, 1, 1], "diagram": fl.zoo.oil_wildcatter(),
    }  # fmt: skip
    ours = " ".join(row[-1] for row in rows(page("equivalents.md")))
    calls = {code for code in re.findall(r"`(.+?)`", ours) if not code.isidentifier()}
    assert len(calls) > 100
    for code in sorted(calls):
        eval(code, names | {"bn": network()})


def test_a_stale_reference_is_noticed(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    script = tmp_path / ".ci" / "reference.py"
    script.parent.mkdir()
    (tmp_path / "docs").mkdir()
    script.write_bytes((ROOT / ".ci" / "reference.py").read_bytes())

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [str(script), *arguments])
        runpy.run_path(str(script), run_name="__main__")

    run()
    run("--check")
    stored = tmp_path / "docs" / "reference" / "learning.md"
    assert "`fl.fit(model, data, prior=None" in stored.read_text(encoding="utf-8")
    stored.write_text("old")
    with pytest.raises(SystemExit, match=r"stale: learning\.md;"):
        run("--check")
    assert stored.read_text() == "old"
