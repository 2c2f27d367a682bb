"""Quickscore against brute force, exact fractions and outside answers."""

import itertools
import json
import math
import pickle
from fractions import Fraction
from functools import partial

import gate_oracle
import numpy as np
import pytest
from builders import ENGINES, each_executor
from gate_checks import CHANCES, check_engine, close, questions, same_log
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import log

import factorlab as fl
from factorlab.cpds.noisy_or import NoisyOr
from factorlab.inference import quickscore
from factorlab.inference.quickscore import Quickscore


def two_layers(priors, findings):
    """Build a network from each finding's ({disease: strength}, leak)."""
    net = fl.BayesNet()
    for d, p in enumerate(priors):
        net.add(f"D{d}", fl.Tabular([1 - p, p]))
    for f, (causes, leak) in enumerate(findings):
        net.add(f"F{f}", NoisyOr(list(causes.values()), leak), [f"D{d}" for d in causes])
    return net


@st.composite
def networks(draw):
    priors = draw(st.lists(CHANCES, min_size=1, max_size=4))
    causes = st.dictionaries(st.integers(0, len(priors) - 1), CHANCES)
    findings = draw(st.lists(st.tuples(causes, CHANCES), min_size=1, max_size=4))
    net, tables = two_layers(priors, findings), gate_oracle.Tables()
    for d, p in enumerate(priors):
        tables.add(f"D{d}", partial(gate_oracle.exact_row, [1 - p, p]))
    for f, (causes, leak) in enumerate(findings):
        tables.add(f"F{f}", gate_oracle.noisy_or(causes.values(), leak), net.parents(f"F{f}"))
    cases, soft, names = draw(questions(net))
    cases[0] |= {f"F{f}": 1 for f in range(draw(st.integers(0, len(findings))))}
    return net, tables, (cases, soft, names)


@each_executor
@settings(max_examples=60)
@given(networks())
def test_every_query_matches_the_full_tables(executor, drawn):
    net, tables, question = drawn
    check_engine(Quickscore(net, executor=executor), tables, *question)


@pytest.mark.parametrize("make", [Quickscore, *ENGINES.values()], ids=["Quickscore", *ENGINES])
def test_the_reference_case(shared, make):
    case, net = json.loads((shared / "reference/qmr_1.json").read_text()), fl.BayesNet()
    for node in case["nodes"]:
        given = node["cpd"]
        if given["type"] == "tabular":
            cpd = fl.Tabular(given["table"])
        else:
            cpd = NoisyOr(1 - np.array(given["inhibit"]), 1 - given["leak_inhibit"])
        net.add(node["name"], cpd, node["parents"])
    engine, near = make(net), partial(assert_allclose, rtol=1e-8, atol=1e-9)
    for query in case["queries"]:
        post = engine.infer(query["evidence"], query.get("soft"))
        near(post.log_evidence, query["log_evidence"])
        assert post.marginals().keys() == query["marginals"].keys()
        for name, expected in query["marginals"].items():
            near(post.marginal(name).values, expected)
        for joint in query.get("joints", []):
            near(post.marginal(*joint["nodes"]).values, joint["table"])
        if "mpe" in query:
            near(engine.mpe(query["evidence"], query.get("soft")).log_prob, query["mpe_log_prob"])


def test_twenty_positive_findings_do_not_cancel():
    """The alternating sum has terms near 1 and a total below 1e-16, so no digit of it is right."""
    rng, n = np.random.default_rng(0), 7
    priors = (1e-6 * rng.uniform(0.5, 2, n)).tolist()
    findings = [
        ({int(d): rng.uniform(0.05, 0.9) for d in rng.choice(n, 3, replace=False)}, 1e-7)
        for _ in range(21)
    ]
    rows = [(causes, gate_oracle.noisy_or(causes.values(), leak)) for causes, leak in findings]
    total, ill, last = 0, [0] * n, 0
    for states in itertools.product([0, 1], repeat=n):
        *on, other = (row(*(states[d] for d in causes))[1] for causes, row in rows)
        chances = [
            Fraction(p) if s else 1 - Fraction(p) for p, s in zip(priors, states, strict=True)
        ]
        weight = math.prod(on + chances)
        total, last = total + weight, last + weight * other
        ill = [so_far + weight * state for so_far, state in zip(ill, states, strict=True)]
    assert total < 1e-16
    post = Quickscore(two_layers(priors, findings)).infer({f"F{f}": 1 for f in range(20)})
    same_log(post.log_evidence, log(total))
    for name, weight in [*((f"D{d}", ill[d]) for d in range(n)), ("F20", last)]:
        close(post.marginal(name).values, [float(1 - weight / total), float(weight / total)])


def test_a_cause_far_below_the_range_of_floats_still_explains_a_finding():
    net = two_layers([0.5, 0.5], [({0: 0.9, 1: 0.9}, 0)] * 400 + [({0: 0.5, 1: 0.25}, 0)])
    post = Quickscore(net).infer({f"F{f}": int(f == 400) for f in range(401)})
    same_log(post.log_evidence, math.log(0.25 * 0.75) + 400 * math.log(0.1))
    close(post.marginal("D0").values, [1 / 3, 2 / 3])


def test_only_positive_findings_cost_and_others_wait_until_read(monkeypatch):
    rng = np.random.default_rng(0)
    findings = [(dict(enumerate(rng.uniform(0, 0.1, 60))), 0.01) for _ in range(100)]
    engine = Quickscore(two_layers([0.01] * 60, findings), max_flops=1e5)
    asked, compute = [], quickscore._Group.log_negative
    monkeypatch.setattr(
        quickscore._Group, "log_negative", lambda self, v: asked.append(v) or compute(self, v)
    )
    evidence = {f"F{f}": int(f < 3) for f in range(80)}
    post = engine.infer(evidence)
    marginals = post.marginals()
    assert (len(marginals), asked) == (80, [])
    expected = math.exp(engine.infer(evidence | {"F90": 1}).log_evidence - post.log_evidence)
    close(pickle.loads(pickle.dumps(marginals["F90"]))[1], expected)
    assert asked == [150]
    close(pickle.loads(pickle.dumps(post)).marginal("F90")[1], expected)
    with pytest.raises(fl.TooLarge):
        engine.infer({f"F{f}": 1 for f in range(100)})


def test_other_models_are_refused():
    def extended(*node):
        net = two_layers([0.1], [({0: 0.5}, 0.1)])
        net.add("Odd", *node)
        return net

    for model, message in [
        (extended(NoisyOr([0.5]), ["F0"]), "a parent of 'Odd' has parents"),
        (extended(fl.Tabular(np.eye(2)), ["D0"]), "'Odd' has parents and is no noisy-OR"),
        (extended(fl.Tabular([0.2, 0.3, 0.5])), "'Odd' is not"),
        (extended(fl.Gaussian(0, 1)), "'Odd' is not"),
        (fl.MarkovNet([]), "undirected"),
    ]:
        with pytest.raises(fl.ModelError, match=message):
            Quickscore(model)


def test_empty_models_and_batches():
    assert Quickscore(fl.BayesNet()).infer().log_evidence == 0
    batch = Quickscore(two_layers([0.1], [({0: 0.5}, 0.1)])).infer_batch({"F0": []})
    assert batch.marginal("D0").values.shape == (0, 2)
    assert batch.marginal("D0", "F0").values.shape == (0, 2, 2)
