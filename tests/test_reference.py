"""Answers from outside: the Bayes Net Toolbox, and files from other programs."""

import json
import math

import numpy as np
import pytest
from builders import each_engine
from conftest import SHARED
from numpy.testing import assert_allclose

import factorlab as fl
from factorlab.cpds.softmax import Softmax

_INDEX = SHARED / "formats/expected.json"
EXPECTED = json.loads(_INDEX.read_text()) if _INDEX.exists() else {}
STATIC = [
    "asia",
    "cg_random_1",
    "cg_small_variance",
    "discrete_random_1",
    "hierarchical_mixture_of_experts",
    "incinerator",
    "linear_gaussian_1",
    "mixture_of_experts",
    "sprinkler",
]


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-8, atol=1e-9)


def reference_cpd(cpd, dim=None):
    """Turn a reference `cpd` into a CPD. `dim` is the node's, which only an input needs."""
    match cpd["type"]:
        case "tabular":
            return fl.Tabular(cpd["table"])
        case "gaussian":
            return fl.Gaussian(cpd["mean"], cpd["cov"], cpd.get("weights"))
        case "softmax":
            return Softmax(cpd["weights"], cpd["bias"])
        case "root":
            return fl.Input(dim)
    raise ValueError(f"no CPD for the type {cpd['type']!r}")


def reference_network(nodes):
    net = fl.BayesNet()
    for node in nodes:
        cpd = reference_cpd(node["cpd"], node.get("dim"))
        net.add(node["name"], cpd, node["parents"], node.get("states"))
    return net


def same_distribution(found, expected):
    """Compare with a table, or with a dict that holds a table or moments."""
    if not isinstance(expected, dict):
        close(found.values, expected)
    elif "table" in expected:
        close(found.values, expected["table"])
    else:
        close(found.mean, expected["mean"])
        close(found.cov, expected["cov"])


@each_engine
@pytest.mark.parametrize("name", STATIC)
def test_static_cases(shared, make, name):
    case = json.loads((shared / f"reference/{name}.json").read_text())
    engine = make(reference_network(case["nodes"]))
    for query in case["queries"]:
        post = engine.infer(query["evidence"], query.get("soft"))
        close(post.log_evidence, query["log_evidence"])
        for joint in query.get("joints", []):
            same_distribution(post.marginal(*joint["nodes"]), joint)
        for key, expected in query["marginals"].items():
            same_distribution(post.marginal(key), expected)
        assert post.marginals().keys() == query["marginals"].keys()
        for key, found in post.marginals().items():
            same_distribution(found, query["marginals"][key])
        if "mpe" in query:
            best = engine.mpe(query["evidence"], query.get("soft"))
            close(best.log_prob, query["mpe_log_prob"])
            assert best.assignment == query["mpe"] or not query["mpe_unique"]


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith(("bif", "uai"))])
def test_real_files(shared, name):
    folder, expected = shared / "formats", EXPECTED[name]
    if expected.get("outcome") == "refuse":
        with pytest.raises(fl.FormatError, match=r"line \d+: .*(missing|second|no probability)"):
            fl.load(folder / name)
        return
    model = fl.load(folder / name)
    assert len(model.variables) == expected["variables"]
    assert model.graph.size() == expected.get("arcs", model.graph.size())
    engine = fl.JunctionTree(model)
    for key, marginal in expected.get("marginals", {}).items():
        found = engine.infer().marginal(key)
        assert_allclose([found[state] for state in marginal], list(marginal.values()), atol=1e-9)
    if "log10_Z" not in expected:
        return
    evidence = (
        fl.load_evidence(folder / expected["evidence_file"]) if expected["evidence_file"] else {}
    )
    if other := expected.get("same_evidence_with_sample_count"):
        assert fl.load_evidence(folder / other) == evidence
    post = engine.infer(evidence)
    close(post.log_evidence / math.log(10), expected["log10_Z"])
    close(engine.mpe(evidence).log_prob / math.log(10), expected["log10_map_value"])
    if "marginals_file" in expected:
        published = np.array((folder / expected["marginals_file"]).read_text().split()[2:], float)
        ours = [[v.size, *post.marginal(v.name).values] for v in model.variables.values()]
        assert_allclose(np.concatenate(ours), published, atol=2e-6)
