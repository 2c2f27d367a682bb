"""What notebooks and terminals show. Markup is read back by an XML parser, and DOT by Graphviz."""

import itertools
import json
import math
import re
import shutil
import subprocess
import sys
from fractions import Fraction
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorlab as fl
from factorlab import jit, semirings
from factorlab.display import layout, words
from factorlab.display.layers import in_layers
from factorlab.display.svg import OBSERVED
from factorlab.zoo.decisions import oil_wildcatter

SVG = "{http://www.w3.org/2000/svg}"
NASTY = ["<b>&amp;</b>", '$a$ "q" \\N\\', "</svg><script>", "%1 -> {é}; 雨"]
needs_graphviz = pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is absent")


@pytest.fixture(autouse=True)
def nothing_compiles(monkeypatch):
    monkeypatch.setattr(jit, "PATIENCE", math.inf)


def parse(thing):
    html = thing._repr_html_()
    assert "cannot be shown" not in html + str(thing)
    assert len(html) < 60_000
    assert len(str(thing)) < 8000
    root = ElementTree.fromstring(html)
    assert not any(e.get("id") or e.tag.endswith(("style", "script")) for e in root.iter())
    assert not re.search(r"[ ,\"M]-?(nan|inf)[ ,\"]", " ".join(re.findall(r"<p[ao][^>]*>", html)))
    return root


def texts(thing):
    return list(parse(thing).itertext())


def rows(thing):
    return [[cell.text or "" for cell in row] for row in parse(thing).iter("tr")]


def nodes(thing):
    """Each node's name, with its shape and its other texts."""
    found = {}
    for group in parse(thing).iter(f"{SVG}g"):
        if group.find(f"{SVG}title") is not None:
            name, *rest = [text.text for text in group.iter(f"{SVG}text")] or [None]
            found[name] = group[1], rest
    return found


def arcs(thing):
    return set(re.findall(r'"([^"]*)" -[->] "([^"]*)"', thing.to_dot()))


def nasty():
    a, b, *labels = NASTY
    net = fl.BayesNet()
    net.add(a, fl.Tabular([0.25, 0.75]), states=labels)
    net.add(b, fl.Tabular([[0.5, 0.5], [0.1, 0.9]]), [a], states=labels)
    return net


def smoothed(dbn, steps, how="smooth"):
    return getattr(fl.ForwardBackward(dbn), how)(dbn.sample(steps, seed=0).filter(like="obs"))


def test_a_factor_and_a_cpd_are_labelled_tables():
    a, b = fl.Variable("A", ["no", "yes"]), fl.Variable("B", ["x", "y", "z"])
    factor = fl.Factor([a, b], [[1, 2, 3], [4, 5, 6.5]])
    assert rows(factor) == [
        ["", "B"],
        ["A", "x", "y", "z"],
        ["no", "1", "2", "3"],
        ["yes", "4", "5", "6.5"],
    ]
    assert str(factor).splitlines()[-1].split() == ["yes", "4", "5", "6.5"]
    net = fl.zoo.asia()
    assert rows(net.cpds["Dyspnoea"])[1:4] == [
        ["Either", "Bronchitis", "no", "yes"],
        ["no", "no", "0.9", "0.1"],
        ["no", "yes", "0.2", "0.8"],
    ]
    assert rows(net.view("Dyspnoea")) == rows(net.cpds["Dyspnoea"])
    assert "stand-ins for table" in str(net.cpds["Xray"].marked(unset=True))
    assert rows(fl.Tabular([[0.5, 0.5]]))[1] == ["parent 0", "0", "1"]


def test_a_cpd_of_two_nodes_takes_the_names_of_neither():
    net, cpd = fl.BayesNet(), fl.Tabular([0.3, 0.7])
    net.add("A", cpd, states=["a", "b"])
    net.add("B", cpd, states=["c", "d"])
    assert rows(cpd) == [["child", ""], ["0", "0.3"], ["1", "0.7"]]
    assert rows(net.view("B"))[1] == ["c", "0.3"]


@pytest.mark.parametrize(
    ("value", "written"),
    [
        (0.999999, "0.999999"),
        (1e-300, "1e-300"),
        (-0.0, "0"),
        (Fraction(1, 3), "1/3"),
        (True, "True"),
    ],
)
def test_numbers_are_not_rounded_to_certainty(value, written):
    assert words.number(value) == written
    assert [words.percent(p) for p in (0, 1e-9, 1 - 1e-9, 1)] == ["0%", "<0.1%", ">99.9%", "100%"]


def test_tables_of_every_semiring_and_beyond_floats():
    a = fl.Variable("A", 2)
    factor = fl.Factor([a], [1, 2])
    assert rows(factor.to(semirings.Boolean))[-1] == ["1", "True"]
    assert rows(factor.to(semirings.KBest(2)))[-1] == ["1", "[0.6931, -inf]"]
    assert rows(fl.Factor([a], [10**5000, 2], semirings.Counting))[1] == ["0", "1.000e+5000"]
    tiny = fl.Factor([a], [1e-300, 1e-300])
    assert rows(tiny * tiny)[-1] == ["1", "-1382"]
    assert "logs" in str(tiny * tiny)
    assert rows(factor.marginalize("A")) == [["3"]]


def test_gaussians_show_their_moments_or_else_their_relations():
    x, y = fl.Variable("X", dim=1), fl.Variable("Y", dim=1)
    assert rows(fl.GaussianFactor.from_moments([x], [3], [[4]]))[1] == ["X", "0", "3", "2"]
    sensor = fl.GaussianFactor.conditional([x], y, mean=[5], cov=[[4]], weights=[[3]])
    assert rows(sensor)[1] == ["0", "-3", "1", "5", "2"]
    assert rows(fl.zoo.incinerator().cpds["L"])[1] == ["L", "3", "-0.5", "0.25"]


def test_every_family_of_cpd_shows_its_parameters():
    net = fl.BayesNet()
    net.add("A", fl.Tabular([0.5, 0.5]), states=["off", "on"])
    net.add("X", fl.Input(dim=1))
    tree = fl.Split(
        0, [fl.Gaussian(1, 1), fl.Split(1, [fl.Gaussian(2, 1), fl.Gaussian(7, 4)], [60])]
    )
    cases = [
        (fl.Softmax([[0], [0.125]], [0, -6]), ["X"], "0.125"),
        (fl.GLM("poisson", [[0.01], [0.02]], [-1, 0]), ["A", "X"], "poisson"),
        (fl.Tree(tree), ["A", "X"], "X > 60"),
        (fl.NoisyOr([0.375], 0.1), ["A"], "0.375"),
        (fl.NoisyMax([[[1, 0], [0.375, 0.625]]]), ["A"], "0.625"),
        (fl.Deterministic.and_(noise=0.125), ["A"], "0.875"),
    ]
    for i, (cpd, parents, expected) in enumerate(cases):
        parse(cpd)
        net.add(f"N{i}", cpd, parents)
        assert expected in texts(net.cpds[f"N{i}"])
        assert expected in texts(net.view(f"N{i}"))


def test_shapes_and_shades():
    found = nodes(fl.zoo.incinerator().view(observed=["L"]))
    assert [found[name][0].tag for name in "FL"] == [f"{SVG}rect", f"{SVG}ellipse"]
    assert [name for name, (shape, _) in found.items() if shape.get("fill") == OBSERVED] == ["L"]
    found = nodes(oil_wildcatter())
    shapes = [found[name][0].tag.removeprefix(SVG) for name in ("Oil", "Drill", "Payoff")]
    assert shapes == ["ellipse", "rect", "polygon"]


def test_graphs_have_the_arcs_of_their_models():
    for model in (fl.zoo.asia(), oil_wildcatter()):
        assert arcs(model) == set(model.graph.edges)
    for model in (fl.MarkovNet.random(8, seed=0), fl.zoo.ising(3)):
        wanted = set(map(frozenset, model.graph.edges))
        assert set(map(frozenset, arcs(model))) == wanted
        assert set(map(frozenset, arcs(fl.infer(model)))) == wanted
        assert set(nodes(model)) == set(model.variables)
    dbn = fl.zoo.coupled_hmm(3, 2, 1)
    assert arcs(dbn) == set(dbn.unroll(2).graph.edges)
    assert set(nodes(dbn)) == set(dbn.unroll(2).variables)


def test_a_posterior_has_bars_of_the_right_length():
    post = fl.infer(fl.zoo.sprinkler(), {"WetGrass": "yes"})
    assert nodes(post)["Rain"][1] == ["no", "29.2%", "yes", "70.8%"]
    assert nodes(post)["WetGrass"][1] == ["= yes"]
    *_, track, bar = parse(post.view("Rain")).iter(f"{SVG}rect")
    assert float(bar.get("width")) / float(track.get("width")) == pytest.approx(0.708, abs=0.002)
    assert re.search(r"yes +70.8% #{14}\n", str(post))


def test_a_mixture_keeps_its_two_peaks_and_a_sampler_draws_no_curve():
    net = fl.BayesNet()
    net.add("D", fl.Tabular([0.25, 0.75]))
    net.add("X", fl.Gaussian([0, 20], [1, 1]), ["D"])
    (curve,) = parse(fl.infer(net).view("X")).iter(f"{SVG}polygon")
    ys = np.array([float(pair.split(",")[1]) for pair in curve.get("points").split()])
    left, right = np.array_split(ys[0] - ys, 2)
    assert left.max() / right.max() == pytest.approx(1 / 3, abs=0.02)
    assert left[-1] == 0
    rough = fl.LikelihoodWeighting(net, 100, seed=0).infer()
    assert not list(parse(rough.view("X")).iter(f"{SVG}polygon"))
    assert "approximate" in str(rough)
    assert "effective sample size: 100" in str(rough)


def test_impossible_evidence_is_shown_as_such():
    net, evidence = fl.zoo.asia(), {"Either": "no", "Cancer": "yes"}
    for engine in (fl.JunctionTree, fl.VariableElimination, fl.Enumeration):
        shown = "".join(texts(engine(net).infer(evidence)))
        assert "probability zero" in shown
        assert "%" not in shown
    with pytest.warns(RuntimeWarning):
        batch = fl.JunctionTree(net).infer_batch({"Either": ["no", "yes"], "Cancer": ["yes"] * 2})
    assert "Impossible: 1 row of probability zero." in texts(batch)
    dbn = fl.zoo.hmm(2, symbols=2, start=[1, 0], emission=np.eye(2))
    assert "probability zero" in str(fl.ForwardBackward(dbn).smooth({"obs": [1]}))


def test_the_costs_in_a_plans_tree_add_up():
    for plan in (fl.plan(fl.zoo.asia()), fl.plan(fl.BayesNet.random(40, seed=0))):
        assert sum(map(int, re.findall(r"cost (\d+)", plan.to_dot()))) == plan.flops
        dearest = max(map(int, re.findall(r"cost (\d+)", plan.to_dot())))
        assert f"cost {dearest}" in texts(plan)


def test_sequences_fits_explanations_and_strategies():
    hmm = fl.zoo.hmm(["dry", "wet"], 1)
    post, data = smoothed(hmm, 30), hmm.sample(30, seed=0)[["obs"]]
    area = list(parse(post).iter(f"{SVG}polygon"))[1].get("points").split()[:30]
    heights = [1 - float(pair.split(",")[1]) / 20 for pair in area]
    np.testing.assert_allclose(heights, post.marginal("state").values[:, 1], atol=0.003)
    for steps in (1, 2):
        assert "state[1]" in texts(smoothed(fl.zoo.lds(2), steps, "filter"))
    engine = fl.ForwardBackward(hmm)
    assert rows(engine.smooth_batch([data, data[:3]]))[2][:2] == ["1", "3"]
    assert nodes(engine.stream().update({"obs": 0.5}))["obs"][1] == ["= 0.5"]
    best = engine.mpe(data[:4])
    assert rows(best) == [["state", " ".join(best.assignment["state"])]]

    fit = fl.fit(hmm, data, max_iter=5, tol=0)
    (curve,) = parse(fit).iter(f"{SVG}polyline")
    ys = [float(pair.split(",")[1]) for pair in curve.get("points").split()]
    assert len(ys) == 6
    assert ys == sorted(ys, reverse=True)
    assert ElementTree.fromstring(fit.to_svg()).tag == f"{SVG}svg"

    table = rows(fl.solve(oil_wildcatter()))
    assert ["yes", "closed", "yes"] in table
    assert ["yes", "diffuse", "no"] in table
    found = fl.sensitivity(fl.zoo.sprinkler(), {"Rain": "yes"})
    assert rows(found)[1][0] == found.top().variable[0]


def test_a_posterior_over_graphs_shows_its_arcs():
    data = fl.zoo.sprinkler().sample(50, seed=0)[["Cloudy", "Rain"]]
    posterior = fl.structure.exact_posterior(data)
    assert rows(posterior)[2] == ["Cloudy", "0", f"{posterior.arcs.loc['Cloudy', 'Rain']:.4g}"]


def test_tables_that_are_pytorch_arrays_show_their_numbers():
    torch = pytest.importorskip("torch")
    net = fl.BayesNet()
    net.add("A", fl.Tabular(torch.tensor([0.25, 0.75], requires_grad=True)))
    assert rows(net.cpds["A"])[1] == rows(fl.infer(net).marginal("A"))[1] == ["0", "0.25"]
    assert nodes(fl.infer(net))["A"][1] == ["0", "25.0%", "1", "75.0%"]


def test_a_crf_shows_its_inputs_and_weights():
    tag, x = fl.Variable("Tag", ["low", "high"]), fl.Variable("X", dim=1)
    features = {
        "emission": fl.Features("Tag", inputs="X", slopes=[[-1], [1]]),
        "transition": fl.Features([fl.prev("Tag"), "Tag"], [[1, 2], [3, 4]]),
    }
    crf = fl.CRF([tag, x], features)
    assert nodes(crf)["X"][0].get("fill") == OBSERVED
    assert ["high", "3", "4"] in rows(crf)
    assert ["low", "-1"] in rows(crf)


def test_names_and_labels_stay_text():
    net = nasty()
    post = fl.infer(net)
    for thing in (post, net.cpds[NASTY[1]], post.marginal(*NASTY[:2])):
        assert set(NASTY) <= set(texts(thing))
        assert all(label in str(thing) for label in NASTY)
    assert set(NASTY) <= set(ElementTree.fromstring(post.to_svg()).itertext())
    assert "mathjax_ignore" in parse(post).get("class")


@given(st.text(st.characters(exclude_categories=()), min_size=1))
@settings(max_examples=25)
def test_any_name_gives_valid_markup_and_moves_no_cursor(name):
    net = fl.BayesNet()
    net.add(name, fl.Tabular([0.5, 0.5]), states=[name, "\x1b[2J\0\ud800"])
    for thing in (net, net.cpds[name], fl.infer(net), fl.JunctionTree(net).mpe()):
        parse(thing)
        assert not re.search(r"[\0-\t\v-\x1f]", str(thing).encode().decode())


@needs_graphviz
def test_graphviz_reads_the_names_as_they_are():
    answer = subprocess.check_output(["dot", "-Tsvg"], input=fl.infer(nasty()).to_dot().encode())
    drawn = [text.text for text in ElementTree.fromstring(answer).iter(f"{SVG}text")]
    assert drawn[:4] == [NASTY[0], f"{NASTY[2]}: 25.0%", f"{NASTY[3]}: 75.0%", NASTY[1]]
    answer = subprocess.check_output(["dot", "-Tjson0"], input=fl.plan(nasty()).to_dot().encode())
    assert len(json.loads(answer)["edges"]) == 2


def test_large_things_are_summarised():
    big = fl.Factor([fl.Variable(f"V{i}", 10) for i in range(6)], np.arange(1e6).reshape([10] * 6))
    assert rows(big)[-1][-1] == "999,999"
    chain = fl.zoo.hmm(2, symbols=2).unroll(1500)
    assert ["discrete", "3,000"] in rows(chain)
    assert len(arcs(chain)) == 2999
    assert set(nodes(chain.view("state@1400"))) == {
        "obs@1400",
        *(f"state@{t}" for t in (1399, 1400, 1401)),
    }
    with pytest.raises(fl.TooLarge, match="to_dot"):
        chain.to_svg()
    assert len(nodes(fl.zoo.ising(60))) < 20
    assert len(nodes(fl.infer(fl.BayesNet.random(200, max_parents=1, seed=0)))) == 12
    wide = fl.BayesNet()
    wide.add("A", fl.Tabular(np.full(1000, 0.001)))
    assert nodes(fl.infer(wide))["A"][1][-2:] == ["(993 others)", "99.3%"]
    assert len(rows(fl.Explanation({f"V{i}": i for i in range(100_000)}, 0.0))) < 25


@pytest.mark.parametrize("engine", [fl.VariableElimination, fl.Enumeration])
def test_a_glance_starts_no_long_computation(engine, monkeypatch):
    post = engine(fl.MarkovNet.random(26, 26 * 25 // 2, seed=0), 1e12).infer()
    monkeypatch.setattr(engine, "solve_marginals", lambda *_: pytest.fail("computed"))
    assert "not computed yet" in "".join(texts(post))
    with pytest.raises(pytest.fail.Exception):
        post.view()


def test_a_glance_never_raises_and_a_request_does():
    dbn = fl.DBN()
    dbn.add("A", fl.Tabular(np.eye(2)), [fl.prev("B")], initial=fl.Tabular([0.5, 0.5]))
    assert "'B', which was never added" in str(dbn)
    for empty in (fl.BayesNet(), fl.DBN(), fl.MarkovNet([]), fl.infer(fl.BayesNet()), fl.plan([])):
        assert not nodes(empty)
    for thing in (fl.zoo.asia(), fl.infer(fl.zoo.asia())):
        with pytest.raises(fl.EvidenceError, match="did you mean 'Xray'"):
            thing.view("xray")
    with pytest.raises(fl.ModelError, match="takes no names"):
        fl.plan(fl.zoo.asia()).view("Xray")
    with pytest.raises(fl.ModelError, match="for models"):
        fl.infer(fl.zoo.asia()).view(observed=["Xray"])
    with pytest.raises(fl.ModelError, match="no picture"):
        fl.Tabular([1]).to_dot()


@pytest.mark.parametrize("script", [None, "exit 1", "echo node 0", "exec sleep 5"])
def test_without_a_working_graphviz_there_is_still_a_picture(script, monkeypatch, tmp_path):
    program = tmp_path / "dot"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setattr(shutil, "which", lambda _: script and str(program))
    monkeypatch.setattr(layout, "PATIENCE", 0.1)
    assert set(nodes(fl.zoo.asia())) == set(fl.zoo.asia().variables)


@given(st.data(), st.integers(2, 12), st.booleans())
@settings(max_examples=40)
def test_layers_keep_nodes_apart_and_edges_clear_of_them(data, count, directed):
    pairs = list(itertools.combinations(data.draw(st.permutations(range(count))), 2))
    links = data.draw(st.lists(st.sampled_from(pairs), unique=True, max_size=20))
    sizes = [data.draw(st.tuples(st.integers(20, 150), st.integers(20, 90))) for _ in range(count)]
    centres, paths = in_layers([layout.Outline(*size) for size in sizes], links, directed)
    centres, halves = np.array(centres), np.array(sizes) / 2
    for a, b in pairs:
        assert (np.abs(centres[a] - centres[b]) > halves[a] + halves[b]).any()
    for (a, b), path in zip(links, paths, strict=True):
        depths = (halves - np.abs(np.array(layout.along(path))[:, None] - centres)).min(-1)
        assert depths.max() < 0.5
        assert math.isclose(depths[0, a], 0, abs_tol=0.5)
        assert math.isclose(depths[-1, b], 0, abs_tol=0.5)
        assert centres[a, 1] < centres[b, 1] or not directed


def test_ipython_gets_the_picture_and_the_text():
    formatter = pytest.importorskip("IPython.core.formatters").DisplayFormatter()
    for thing in (fl.zoo.asia(), fl.Explanation({"A": 1}, 0.0), fl.zoo.asia().view("Xray")):
        bundle, _ = formatter.format(thing)
        assert bundle == {"text/plain": str(thing), "text/html": thing._repr_html_()}


def test_showing_imports_nothing_heavy_or_optional():
    code = (
        "import sys, factorlab as fl; net = fl.zoo.asia(); post = fl.infer(net);"
        "[x._repr_html_() for x in (net, post, post.marginal('Xray'), fl.plan(net))];"
        "print(*sys.modules)"
    )
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "factorlab.display.views.posteriors" in loaded
    assert not {"matplotlib", "numba", "pandas", "networkx", "scipy", "array_api_compat"} & loaded
