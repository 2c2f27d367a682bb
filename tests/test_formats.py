"""Other programs' formats. Some tests have pyAgrum and pgmpy read what we write."""

import itertools
import json
import random
import warnings

import numpy as np
import pytest
import saved
from builders import network
from conftest import SHARED
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import factorlab as fl
from factorlab import testing, zoo

_INDEX = SHARED / "formats/expected.json"
EXPECTED = json.loads(_INDEX.read_text()) if _INDEX.exists() else {}
NAMED = ["bif", "xml", "net", "xdsl"]
LABELS = ["<5", "12+", "(0, 5]", "None", "Größe 3", 'a "b" \\', "% & /* ; } |", "table", "", "0"]

XMLBIF = """<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> <!ATTLIST VARIABLE TYPE CDATA "nature"> ]>
<BIF VERSION="0.3"><NETWORK><NAME>weka</NAME>
<VARIABLE><NAME>A</NAME><OUTCOME>&apos;(-inf-5]&apos;</OUTCOME><OUTCOME>hi</OUTCOME></VARIABLE>
<VARIABLE TYPE="nature"><NAME>B</NAME><OUTCOME>x</OUTCOME><OUTCOME>y</OUTCOME>
<PROPERTY>position = (10,10)</PROPERTY></VARIABLE>
<DEFINITION><FOR>A</FOR><TABLE>0.25 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>B</FOR><GIVEN>A</GIVEN><TABLE>
0.9 0.1
0.2 0.8
</TABLE></DEFINITION>
</NETWORK></BIF>
"""
NET = """net { node_size = (80 40); HR_Desc = "100% {sure}; \\"so\\""; }
node A { states = ("" ""); subtype = interval; state_values = (0 5 infinity); }
discrete node B { states = (x y); } % B's states are bare
continuous node X { }
continuous node Y { label = "two
lines"; }
potential (B | A) {
  data = (( 0.9 0.1 )  % A=0
          ( 0.2 0.8 ));
  experience = (3 4);
}
potential (A |) { }
potential (X) { data = normal (-1, 4); }
potential (Y | B X) { data = (normal (1E+1 - X, 1) normal (X * 2 + -3, 0.5)); }
"""
XDSL = """<?xml version="1.0" encoding="ISO-8859-1"?>
<smile version="1.0" id="N"><nodes>
<cpt id="A"><state id="" /><state id="" /><state id="" /><intervals>0 1 2 3</intervals>
<probabilities>0.2 0.3 0.5</probabilities></cpt>
<deterministic id="B"><state id="süß" /><state id="no" /><parents>A</parents>
<resultingstates>süß no süß</resultingstates></deterministic>
<noisymax id="C"><state id="bad" /><state id="mild" /><state id="well" /><parents>A B</parents>
<strengths>2 0 1 0 1</strengths>
<parameters>.6 .3 .1 .1 .4 .5 0 0 1 .2 .2 .6 0 0 1 .05 .05 .9</parameters></noisymax>
<decision id="D"><state id="go" /><state id="stay" /><parents>B</parents></decision>
<utility id="U"><parents>D B</parents><utilities>10 -4 0 1</utilities></utility>
<utility id="V"><parents>D</parents><utilities>-1 0</utilities></utility>
<utility id="W"><utilities>100</utilities></utility>
<mau id="M"><parents>U V</parents><weights>2 3</weights></mau>
<mau id="Total"><parents>M V</parents><weights>0.5 1</weights></mau>
</nodes><extensions><genie><node id="A"><name>Anything</name></node></genie></extensions></smile>
"""
TEXTS = {"xml": XMLBIF, "net": NET, "xdsl": XDSL}


@pytest.fixture
def read(tmp_path):
    def read(form, old="", new=""):
        assert old in TEXTS[form]
        (tmp_path / f"m.{form}").write_text(TEXTS[form].replace(old, new), "latin-1")
        return fl.load(tmp_path / f"m.{form}")

    return read


@pytest.fixture
def again(tmp_path):
    def again(model, form):
        fl.save(model, tmp_path / f"m.{form}")
        return fl.load(tmp_path / f"m.{form}")

    return again


@pytest.mark.parametrize("name", [name for name in EXPECTED if name.startswith(("net", "x"))])
def test_real_files(shared, again, name):
    path, expected = shared / "formats" / name, EXPECTED[name]
    refusals = {"equation_nodes": "<equation> 'PropLongLived'", "hugin_small": "sums to"}
    if path.stem in refusals:
        assert "refuse" in expected["outcome"]
        with pytest.raises(fl.FormatError, match=rf"line \d+: .*{refusals[path.stem]}"):
            fl.load(path)
        return
    first = fl.load(path)
    forms = ["net"] if "continuous_moments" in expected else ["xml", "net", "xdsl"]
    for model in [first, *(again(first, form) for form in forms)]:
        assert len(model.graph) == expected["variables"]
        if "meu" in expected:
            assert list(model.decisions) == expected["decision_order"]
            assert fl.solve(model).expected_utility == pytest.approx(expected["meu"], rel=1e-9)
            continue
        assert model.graph.size() == expected["arcs"]
        prior = fl.infer(model)
        for key, marginal in expected.get("marginals", {}).items():
            found = prior.marginal(key)
            assert {state: found[state] for state in marginal} == pytest.approx(marginal, abs=1e-9)
        for key, moments in expected.get("continuous_moments", {}).items():
            found = [prior.marginal(key).mean.item(), prior.marginal(key).cov.item()]
            assert_allclose(found, [moments["mean"], moments["variance"]], rtol=1e-7)


def test_xmlbif_of_both_versions(read, tmp_path):
    old = XMLBIF.replace("DEFINITION", "probability").replace("OUTCOME", "VALUE")
    (tmp_path / "old.xml").write_text(old.replace("0.9 0.1\n0.2", "0.9 0.2 0.1"), "utf-16")
    for net in (read("xml"), fl.load(tmp_path / "old.xml")):
        assert net.variables["A"].states == ("'(-inf-5]'", "hi")
        assert net.cpds["B"].table.tolist() == [[0.9, 0.1], [0.2, 0.8]]


@pytest.mark.parametrize("wrapped", [False, True])
def test_hugin(read, wrapped):
    body = NET[NET.index("node A") :]
    net = read("net", NET, f"class c {{ inputs = (); {body} }} % end") if wrapped else read("net")
    assert net.variables["A"].states == ("0..5", "5..infinity")
    assert_allclose(fl.infer(net).marginal("B").values, [0.55, 0.45])
    cpd = net.cpds["Y"]
    assert [x.ravel().tolist() for x in (cpd.mean, cpd.weights, cpd.cov)] == [
        [10, -3],
        [-1, 2],
        [1, 0.5],
    ]


def test_genie(read, again):
    for diagram in (read("xdsl"), again(read("xdsl"), "xdsl")):
        assert diagram.variables["A"].states == ("0..1", "1..2", "2..3")
        assert [type(cpd) for cpd in diagram.cpds.values()][1:] == [fl.Deterministic, fl.NoisyMax]
        # Going is worth 10 - 2.5 if B is sweet, and staying is worth 1 if not.
        assert fl.solve(diagram).expected_utility == pytest.approx(100 + 0.7 * 7.5 + 0.3 * 1)
        of_a, of_b = [[1, 0.9, 0.5], [1, 1, 1], [1, 0.4, 0.1]], [[1, 0.8, 0.6], [1, 1, 1]]
        tails = np.array(of_a)[:, None] * of_b * [1, 0.95, 0.9]
        table = again(diagram, "xml").cpds["C"].table
        assert_allclose(table[..., ::-1].cumsum(-1)[..., ::-1], tails)


@pytest.mark.parametrize(
    ("form", "old", "new", "message"),
    [
        ("xml", "0.2 0.8", "0.2 0.7", "line 10: .*sums to 0.9"),
        ("xml", "0.2 0.8", "0,2 0,8", "line 10: expected a number"),
        ("xml", "0.2 0.8", "1 1e-400" + " " * 3000, "line 10: .*float64"),
        ("xml", "0.2 0.8", "0.2 #0.8" + " " * 3000, "line 10: expected a number"),
        ("xml", "0.2 0.8", "", "line 9: 'B' needs 4 numbers, not 2"),
        ("xml", "0.2 0.8", "0.2 <X/> 0.8", "line 10: <x> is not supported"),
        ("xml", "<FOR>A", "<FOR>B", "line 8: 'B' is defined a second time"),
        ("xml", "<GIVEN>A", "<GIVEN>Z", "line 8: 'Z' is not a declared"),
        ("xml", "<GIVEN>A</GIVEN>", "<ENTRY/>", "line 8: <entry> is not supported"),
        ("xml", '"nature"><', '"continuous"><', "line 5: .*'continuous'"),
        ("xml", "hi<", "hö<", "line 4: .*encoding"),
        ("xml", '"1.0"?', '"1.0" encoding="none"?', "line 1: .*encoding"),
        ("xml", "</BIF>", "", "not XML"),
        ("xml", "BIF", "smile", "expected a <bif>"),
        ("xml", "]>", '<!ENTITY e "text"> ]>', "line 2: .*entity 'e'"),
        ("xml", "]>", '<!ENTITY e SYSTEM "other.txt"> ]>', "line 2: .*entity 'e'"),
        ("xml", "position", "<a>" * 300, "line 6: .*nested over"),
        ("xdsl", '<smile version="1.0" id="N', '<!DOCTYPE a SYSTEM "a.dtd"><smile id="&e;', "'e'"),
        ("xdsl", "</nodes>", '</nodes><dynamic numslices="3"/>', "line 16: <dynamic>"),
        ("xdsl", "Anything", "<a>" * 300, "line 16: .*nested over"),
        ("xdsl", "</extensions>", "</extensions><dynamic/>", "line 16: <dynamic>"),
        ("xdsl", "noisymax", "noisyadder", "line 7: <noisyadder> 'C'"),
        ("xdsl", "<weights>2 3</weights>", "<expression>U*V</expression>", "line 14: <expression>"),
        ("xdsl", "<parents>U V", "<parents>U D", "line 14: .*unlike 'D'"),
        ("xdsl", "süß no süß", "süß nö süß", "line 6: 'nö' is none"),
        ("xdsl", "2 0 1 0 1", "2 0 0 0 1", "line 7: .*each state of 'A' once"),
        ("xdsl", ".05 .05", ".05 .5", "line 9: .*sums to 1.45"),
        ("xdsl", "<parents>D</", "<parents>U</", "line 12: .*utility parent 'U'"),
        ("net", "0.2 0.8", "2 8", "line 9: .*sums to 10"),
        ("net", "0.8 ));", "0.8 ))", "line 8: data lacks its ';'"),
        ("net", "  data = ((", "  date = ((", "line 7: .*'B' has no data"),
        ("net", "(A |) { }", "(A) { model_data = (Binomial(1, 0.5)); }", "line 12: .*model_data"),
        ("net", "potential (A |) { }", "", "line 2: 'A' has no potential"),
        ("net", "continuous node X", "function X", "line 4: .*'function X"),
        ("net", "continuous node X", "instance X : other", "line 4: .*'instance X"),
        ("net", "(A |)", "(A | X)", "line 12: .*continuous parent 'X'"),
        ("net", "X * 2", "X * X", "line 14: .*not linear"),
        ("net", "X * 2", "B * 2", "line 14: .*not linear"),
        ("net", "-1, 4", "-1, -4", "line 13: .*negative"),
        ("net", "normal (-1", "gamma (1", "line 13: .*normal"),
        ("net", "0.5)); }", "0.5", "line 14: .*not closed"),
        ("net", "(x y)", '("x" "ö")', "line 3: .*not UTF-8"),
    ],
    ids=lambda text: text[:16],
)
def test_a_bad_file_is_named_with_its_line(read, form, old, new, message):
    with pytest.raises(fl.FormatError, match=f"m.{form}, .*{message}"):
        read(form, old, new)


@pytest.mark.parametrize("form", TEXTS)
def test_any_damage_gives_a_model_or_a_format_error(read, form):
    text, rng, refused = TEXTS[form], random.Random(0), 0
    for _ in range(500):
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        patch = rng.choice([*'{}();,|"<>&%0 9\n-', "", "e999", text[other : other + 12]])
        try:
            read(form, text, text[:at] + patch + text[at + rng.randrange(4) :])
        except fl.FormatError:
            refused += 1
    assert 250 < refused < 500


@pytest.mark.parametrize("form", [*NAMED, "uai", "bif.gz"])
@settings(max_examples=40)
@given(net=testing.networks())
def test_tables_come_back_to_the_bit(again, form, net):
    loaded = again(net, form)
    name = {x: str(i) if form == "uai" else x for i, x in enumerate(net.variables)}
    assert list(loaded.variables) == list(name.values())
    for key in net.variables:
        assert loaded.parents(name[key]) == tuple(map(name.get, net.parents(key)))
        assert_array_equal(loaded.cpds[name[key]].table, net.cpds[key].table)


@settings(max_examples=40)
@given(testing.markov_networks())
def test_markov_networks_come_back_from_uai(again, net):
    place = {name: str(i) for i, name in enumerate(net.variables)}
    for found, factor in zip(again(net, "uai").factors(), net.factors(), strict=True):
        assert found.names == tuple(map(place.get, factor.names))
        assert_array_equal(found.values, factor.values)


printable = st.text(st.characters(exclude_categories=["C", "Z"]) | st.just(" "), max_size=5)
texts = st.lists(printable.map(str.strip) | st.sampled_from(LABELS), min_size=4, unique=True)


@pytest.mark.parametrize("form", NAMED)
@settings(max_examples=40)
@given(labels=texts | st.permutations(LABELS))
def test_names_labels_and_ties_come_back(again, form, labels):
    net, (first, second, third, *_) = fl.BayesNet(), filter(None, labels)
    net.add(first, fl.Tabular(np.full(len(labels), 1 / len(labels))), states=labels)
    net.add(second, fl.Tabular(np.eye(len(labels))[::-1]), [first], labels[::-1])
    net.add(third, parents=[second], tied_to=second)
    assert saved.contents(again(net, form)) == saved.contents(net)


@pytest.mark.parametrize("form", ["xml", "net", "xdsl"])
def test_decisions_come_back_unless_they_forget(again, form):
    with pytest.raises(fl.FormatError, match=r"no forgetting, and 'Drill'.*\.json"):
        again(saved.influence_diagram(), form)
    diagram = saved.influence_diagram().no_forgetting()
    loaded = again(diagram, form)
    assert (loaded.kinds, loaded.ties) == (diagram.kinds, {"Retest": "Test"})
    assert list(loaded.graph.edges) == list(diagram.graph.edges)
    assert fl.solve(loaded).expected_utility == fl.solve(diagram).expected_utility


def test_unordered_decisions_keep_the_order_of_the_file(read):
    text = """decision First { states = (a b); } decision Second { states = (a b); }
        node Seen { states = (a b); } potential (Seen) { } potential (First | Seen) { }"""
    assert read("net", NET, text).parents("Second") == ("Seen", "First")


def test_continuous_nodes_come_back_from_hugin(again):
    net = zoo.incinerator()
    assert saved.contents(again(net, "net").cpds) == saved.contents(net.cpds)


def causes(cpd, count):
    net = network(*((f"C{i}", [], [0.7, 0.3]) for i in range(count)))
    net.add("Effect", cpd, list(net.variables))
    return net


@pytest.mark.parametrize("form", [*NAMED, "uai"])
def test_other_discrete_nodes_become_tables(again, form):
    strengths = np.linspace(0.1, 0.9, 9)
    *_, cpd = again(causes(fl.NoisyOr(strengths, 0.2), 9), form).cpds.values()
    off = [0.8 * np.prod(1 - strengths * on) for on in itertools.product([0, 1], repeat=9)]
    assert_allclose(cpd.table[..., 0].ravel(), off, rtol=1e-13)


def test_a_wide_noisy_max_stays_compact_in_xdsl(again):
    net = causes(fl.NoisyMax([[[0, 1], [0.5, 0.5]]] * 100, descending=True), 100)
    assert fl.infer(again(net, "xdsl")).marginal("Effect")["1"] == pytest.approx(0.85**100)


def labelled(states):
    net = fl.BayesNet()
    net.add("A", fl.Tabular([0.5, 0.5]), states=states)
    return net


@pytest.mark.parametrize(
    ("make", "forms", "message"),
    [
        (zoo.incinerator, "bif xml xdsl uai", "the Gaussian node"),
        (lambda: causes(fl.Gaussian([0, 0], np.eye(2)), 0), "net", "Gaussian node 'Effect'"),
        (lambda: causes(fl.Input(dim=1), 0), "bif net", "Input node 'Effect'"),
        (lambda: causes(fl.NoisyOr([0.5] * 40), 40), "bif xdsl", "NoisyOr node 'Effect'.*cells"),
        (lambda: causes(fl.Tabular([1]).marked(True), 0), "bif uai", "'Effect' as unset"),
        (zoo.oil_wildcatter, "bif uai", "InfluenceDiagram"),
        (saved.dbn, "bif xml net xdsl uai", "DBN"),
        (saved.markov_net, "bif xml net xdsl", "MarkovNet"),
        (saved.markov_net, "uai", "beyond float64"),
        (lambda: fl.MarkovNet.from_precision([[1]]), "uai", "Gaussian factor"),
        (saved.crf, "uai", "CRF"),
        (lambda: labelled([1, "1"]), "bif xml net xdsl", "read alike"),
        (lambda: labelled(["a\nb", "c"]), "bif xml net xdsl", r"'\\n' in 'A'"),
        (lambda: labelled([" a", "c"]), "xml", "outer spaces"),
    ],
)
def test_a_writer_refuses_what_it_cannot_hold(tmp_path, make, forms, message):
    for form in forms.split():
        with pytest.raises(fl.FormatError, match=message):
            fl.save(make(), tmp_path / f"m.{form}")
    assert not list(tmp_path.iterdir())


def lopsided():
    rng, net = np.random.default_rng(0), fl.BayesNet()
    net.add("A", fl.Tabular([1e-7, 1 - 1e-7]), states=["no", "yes"])
    net.add("B", fl.Tabular.random([2, 3], seed=rng), ["A"])
    net.add("C_1", fl.Tabular.random([3, 2, 4], seed=rng), ["B", "A"], ["a", "4_5", "TRUE", "b"])
    net.add("D", parents=["A"], tied_to="B")
    return net


@pytest.mark.parametrize("form", ["bif", "bifxml", "net", "xdsl"])
def test_pyagrum_reads_what_we_write(tmp_path, form):
    with warnings.catch_warnings(action="ignore"):
        gum = pytest.importorskip("pyagrum")
    fl.save(net := lopsided(), path := str(tmp_path / f"m.{form}"))
    theirs = gum.loadBN(path)
    for name, marginal in fl.infer(net).marginals().items():
        assert theirs.variable(name).labels() == tuple(map(str, net.variables[name].states))
        if form != "xdsl" or len(net.parents(name)) < 2:  # there it reverses the parents
            assert_allclose(gum.getPosterior(theirs, target=name).toarray(), marginal.values, 1e-6)


def test_pgmpy_reads_what_we_write(tmp_path):
    net = lopsided()
    with warnings.catch_warnings(action="ignore"):
        readers = pytest.importorskip("pgmpy.readwrite")
        for form in ("BIF", "XMLBIF", "NET", "XDSL"):
            fl.save(net, path := str(tmp_path / f"m.{form}"))
            theirs = getattr(readers, f"{form}Reader")(path).get_model()
            for name, cpd in net.cpds.items():
                found = theirs.get_cpds(name)
                assert found.variables == [name, *net.parents(name)]
                assert_allclose(np.moveaxis(found.values, 0, -1), cpd.table)
