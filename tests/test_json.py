"""Our own format. The files in samples/ must open for ever, and are never changed."""

import importlib
import inspect
import json
import os
import pkgutil
import random

import pytest
import saved
from conftest import ROOT
from hypothesis import given
from numpy.testing import assert_array_equal

import factorlab as fl
from factorlab import testing, zoo
from factorlab.cpds.priors import Prior
from factorlab.io import source
from factorlab.io.values import HOMES

SAMPLES = ROOT / "tests/samples/version1"
each_kind = pytest.mark.parametrize("make", saved.KINDS, ids=lambda make: make.__name__)


@pytest.fixture
def again(tmp_path):
    def again(model, name="model.json"):
        fl.save(model, tmp_path / name)
        return fl.load(tmp_path / name)

    return again


@each_kind
def test_every_kind_comes_back_exactly(again, make):
    assert saved.contents(again(make(), "model.json.gz")) == saved.contents(make())


@each_kind
def test_version_1_opens(make):
    assert saved.contents(fl.load(SAMPLES / f"{make.__name__}.json")) == saved.contents(make())


def test_version_1_means_what_it_meant():
    net = fl.load(SAMPLES / "bayes_net.json")
    inputs = {"U": [[0.5, 1]], "Switch": [True]}
    drawn = [model.sample(50, inputs, seed=0).to_dict() for model in (net, saved.bayes_net())]
    assert drawn[0] == drawn[1]
    assert len(net.cpds["Tree"].leaves) == 2  # one leaf stands in two places
    (normal,) = fl.load(SAMPLES / "gaussian_markov_net.json").singles[2:]
    assert normal.mean.ravel().tolist() == pytest.approx([0, 0.5])
    assert normal.cov.ravel().tolist() == pytest.approx([1 / 4, 1 / 2])


def test_every_family_and_prior_can_be_saved_and_has_a_sample():
    classes = {
        kind.__name__
        for module in pkgutil.iter_modules([str(ROOT / "factorlab/cpds")])
        if module.name != "foreign"
        for kind in vars(importlib.import_module(f"factorlab.cpds.{module.name}")).values()
        if inspect.isclass(kind) and issubclass(kind, fl.CPD | Prior) and kind is not Prior
        if not inspect.isabstract(kind)
    }
    text = "".join(path.read_text("utf-8") for path in SAMPLES.parent.glob("*/*.json"))
    assert [name for name in classes | set(HOMES) if f'"type": "{name}"' not in text] == []


@given(testing.networks() | testing.markov_networks())
def test_any_network_comes_back_exactly(again, model):
    assert saved.contents(again(model)) == saved.contents(model)


@pytest.mark.parametrize(
    "make",
    [
        zoo.incinerator,
        zoo.pig_breeding,
        lambda: zoo.hmm(2, dim=2).unroll(3),
        lambda: zoo.hierarchical_hmm(2, 2, dim=1),
        lambda: zoo.switching_lds(2, 2),
        lambda: zoo.mixture_of_factor_analysers(2, 1, 3),
        lambda: zoo.hierarchical_mixture_of_experts([2, 2], 2),
        lambda: zoo.ising(2),
        lambda: zoo.boltzmann_machine(3, 2),
        lambda: fl.MarkovNet.from_precision([[2, -1], [-1, 2]], [1, 0]),
        fl.BayesNet,
        fl.Dirichlet,
    ],
)
def test_the_zoo_comes_back_exactly(again, make):
    model = make()
    assert saved.contents(again(model)) == saved.contents(model)


def test_a_table_of_another_library_is_saved_as_numbers(again):
    net = fl.BayesNet()
    net.add("A", fl.Tabular(pytest.importorskip("torch").tensor([0.25, 0.75])))
    for name in ("model.json", "model.bif"):
        assert_array_equal(again(net, name).cpds["A"].table, [0.25, 0.75])
    factor = fl.Factor([fl.Variable("A", 2)], pytest.importorskip("torch").tensor([0.5, 2]))
    assert_array_equal(again(fl.MarkovNet([factor])).singles[0].values, [0.5, 2])


class Tabular(fl.Tabular):
    """A user's class, though it has the name of one of ours."""


def holding(cpd, states=None):
    net = fl.BayesNet()
    net.add("X", fl.Gaussian(0, 1))
    net.add("Mine", cpd, [] if isinstance(cpd, fl.Tabular) else ["X"], states)
    return net


def deep_tree(depth):
    root = leaf = fl.Tabular([1.0])
    for cut in range(depth):
        root = fl.Split(0, [root, leaf], [cut])
    return fl.Tree(root)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (holding(Tabular([1.0])), "'Mine', the class 'Tabular'"),
        (holding(fl.Deterministic(abs)), "'Mine', the function 'abs'"),
        (holding(fl.Tabular([1.0]), [b"a"]), "'Mine', the class 'bytes'"),
        (holding(deep_tree(150)), "nested over the limit"),
        (holding(fl.Tabular([1.0]), [10**5000]), "4300 digits"),
        (fl.Tabular([1.0]), "not a Tabular"),
        ({"A": 1}, "not a dict"),
    ],
)
def test_a_refused_save_leaves_the_old_file(tmp_path, model, message):
    (path := tmp_path / "model.json").write_text("old")
    with pytest.raises(fl.FormatError, match=message):
        fl.save(model, path)
    assert (path.read_text(), os.listdir(tmp_path)) == ("old", ["model.json"])


def test_the_deepest_tree_that_is_saved_opens(again):
    assert len(again(holding(deep_tree(95))).cpds["Mine"].splits) == 95


def test_saving_is_atomic_and_keeps_links_and_permissions(tmp_path, monkeypatch):
    (path := tmp_path / "model.json").write_text("old")
    path.chmod(0o600)
    if owner := (os.getuid() == 0) * 1234:
        os.chown(path, owner, owner)
    (link := tmp_path / "link.json").symlink_to(path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"No space.*link\.json"):
            fl.save(zoo.asia(), link)
        patch.setattr(source, "MOST_BYTES", 100)  # it could not be read again
        with pytest.raises(fl.FormatError, match="over the limit"):
            fl.save(zoo.asia(), link)
    assert (path.read_text(), len(os.listdir(tmp_path))) == ("old", 2)
    fl.save(zoo.asia(), link)
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)
    assert not owner or (path.stat().st_uid, path.stat().st_gid) == (owner, owner)
    assert len(fl.load(path).variables) == 8


def test_another_program_may_sort_and_indent_the_file(tmp_path):
    document = json.loads((SAMPLES / "markov_net.json").read_text())
    (tmp_path / "m.json").write_text(json.dumps(document, indent=1, sort_keys=True), "utf-8-sig")
    assert saved.contents(fl.load(tmp_path / "m.json")) == saved.contents(saved.markov_net())


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "version 2"),
        ('"factorlab"', '"other"', "not a factorlab file"),
        ('"NoisyOr"', '"os.system"', "'os.system' is unknown"),
        ('"leak": 0.1', '"leek": 0.1', "in 'Or'.*leek"),
        ('"leak": 0.1', '"leak": 0.1, "leak": 0', "'leak' is repeated"),
        ('"leak": 0.1', '"leak": NaN', "NaN is not JSON"),
        ('"leak": 0.1', '"leak": ', r"line \d+: this is not JSON"),
        ('"leak": 0.1', '"leak": ' + "[" * 300 + "]" * 300, "nested over the limit"),
        ('"leak": 0.1', '"leak": ' + "[" * 10**5, "nested over the limit"),
        ("5e-324", '"0"', "holds '0'"),
        ("5e-324", "0.5", "sums to 1.5"),
        ('"shape": [2, 2]', '"shape": [99999999999, 2]', "has 4 values"),
        ("[2, 0]", "99999999999", "list of labels"),
        ('"dim": 2', '"dim": 99999999999', "over the limit"),
        ('"shared": [', '"shared": [{"type": "Tree", "root": {"ref": 0}},', "nested over"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_named(tmp_path, old, new, message):
    text = (SAMPLES / "bayes_net.json").read_text("utf-8")
    (tmp_path / "m.json").write_text(text.replace(old, new), "utf-8")
    with pytest.raises(fl.FormatError, match=f"m.json.*{message}"):
        fl.load(tmp_path / "m.json")


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value:
        yield value, key
        if isinstance(value[key], list | dict):
            yield from places(value[key])


@each_kind
def test_any_wrong_value_gives_a_model_or_a_format_error(tmp_path, make):
    text, rng = (SAMPLES / f"{make.__name__}.json").read_text("utf-8"), random.Random(0)
    refused = 0
    for _ in range(120):
        document = json.loads(text)
        (holder, key), (other, at) = rng.sample(list(places(document)), 2)
        copied = json.loads(json.dumps(other[at]))
        holder[key] = rng.choice([None, -1, 1e308, 10**30, "", [], {}, True, copied, copied])
        (tmp_path / "m.json").write_text(json.dumps(document))
        try:
            fl.load(tmp_path / "m.json")
        except fl.FormatError:
            refused += 1
    assert 60 < refused < 120
