import gzip
import json
import random
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import factorlab as fl
from factorlab.cli import main
from factorlab.io import source

BIF = """network test {
}
variable Level {
  type discrete [ 2 ] { lo, hi };
}
variable Dose {
  type discrete [ 3 ] { <5, 5-12, >=12 };
}
variable Out {
  type discrete [ 2 ] { None, Größe };
}
probability ( Out | Level, Dose ) {
  (hi, <5) 0.1, 0.9;
  (lo, <5) 0.6, 0.4;
  (lo, 5-12) 0.7, 0.3;
  (hi, 5-12) 0.2, 0.8;
  (lo, >=12) 0.8, 0.2;
  (hi, >=12) 0.3, 0.7;
}
probability ( Level ) {
  table 0.25, 0.75;
}
probability ( Dose ) {
  table 0.333333, 0.333333, 0.333333;
}
"""
ROWS = BIF[BIF.index("  (hi, <5)") : BIF.index("}\nprobability ( Level")]
FIRST_STATE = [[0.6, 0.7, 0.8], [0.1, 0.2, 0.3]]
UAI = (
    "BAYES\n3\n2 3 2 # sizes\n3\n3 0 1 2\n1 1\n1 0\n12\n"
    ".6 .4 .7 .3 .8 .2\n.1 .9 .2 .8 .3 .7\n3 .5 .25 .25\n2 .25 .75\n"
)


@pytest.fixture
def write(tmp_path):
    def write(text, name="model.bif"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    "text",
    [
        BIF,
        BIF.replace("\n", "\r\n").encode("utf-8-sig"),
        BIF.replace("\n", " "),
        BIF.replace(",", " ").replace("|", ""),
        BIF.replace("lo", '"lo"').replace("Level", '"Level"'),
        b"// Kj\xe6rulff {\n/* variable X { */ A title\n" + BIF.encode(),
        BIF.replace("  type", '  property "a; }" ;\n  property x = (1, 2)\n  type').replace(
            "  table", "  property p;\n  table"
        ),
        BIF.replace(ROWS, "table .6 .7 .8 .1 .2 .3 .4 .3 .2 .9 .8 .7;"),
        BIF.replace(
            ROWS, "(lo, <5) .6 .4; table 0 .7 .8 .1 .2 .3 1 .3 .2 .9 .8 .7; default .5 .5;"
        ),
        BIF.replace("(lo, 5-12)", "default"),
    ],
)
def test_bif_dialects(write, text):
    net = fl.load(write(text))
    assert net.parents("Out") == ("Level", "Dose")
    assert net.variables["Out"].states == ("None", "Größe")
    assert net.cpds["Out"].table[..., 0].tolist() == FIRST_STATE
    assert_allclose(net.cpds["Dose"].table, 1 / 3, rtol=1e-15)


def test_awkward_names(write):
    text = (
        BIF.replace("lo", '"(0, 5] // low"').replace("hi", "property").replace("Level", "variable")
    )
    assert fl.load(write(text)).variables["variable"].states == ("(0, 5] // low", "property")
    net = fl.load(write(BIF.replace("lo", "very low").replace("Level", "Blood level")))
    assert net.variables["Blood level"].states == ("very low", "hi")
    net = fl.load(write(BIF.replace("lo", "(0, 5]").replace("hi", "(5, 9]")))
    assert net.variables["Level"].states == ("(0, 5]", "(5, 9]")
    assert net.cpds["Out"].table[..., 0].tolist() == FIRST_STATE


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "  (lo, 5-12) 0.7, 0.3;\n",
            "",
            r"line 12: the row of P\(Out \| Level='lo', Dose='5-12'\) is missing",
        ),
        ("(lo, 5-12)", "(lo, <5)", "line 15: .*repeated"),
        ("(lo, 5-12)", "(low, 5-12)", "line 15: 'low' is not a state of 'Level'"),
        ("(lo, 5-12)", "(lo)", "line 15: .*needs 2 states"),
        ("0.7, 0.3;", "0.7, 0.295;", "line 15: .*sums to 0.995"),
        ("0.7, 0.3;", "1.1, -0.1;", "line 15: .*not a distribution"),
        ("0.7, 0.3;", "0, 0;", "line 15: .*sums to 0"),
        ("0.7, 0.3;", "0,7, 0,3;", "line 15: .*needs 2 numbers here, not 4"),
        ("0.7, 0.3;", "0.7, O.3;", "line 15: expected a number"),
        ("0.7, 0.3;", "1, 1e-400;", "line 15: .*float64"),
        ("0.7, 0.3;", "nan, 1;", "line 15: .*float64"),
        ("[ 3 ]", "[ 4 ]", "line 6: .*declares 4"),
        ("lo, hi", "lo, lo", "line 3: .*distinct"),
        ("discrete [ 3 ]", "continuous", "line 6: .*type discrete"),
        ("variable Dose", "variable Level", "line 6: .*twice"),
        ("variable Dose", "varaible Dose", "line 6: this brace"),
        ("( Dose )", "( Level )", "line 24: .*needs 2 numbers"),
        ("( Dose )", "( Doze )", "line 23: 'Doze' is not a declared"),
        ("( Level ) {\n  table", "( Level | Out ) {\n  default", "cycle"),
        ("0.333333;\n}\n", "0.33", "line 23: .*not closed"),
        ("network", "/* network", "line 1: .*never closed"),
        (BIF[BIF.index("probability ( Dose") :], "", "line 6: 'Dose' has no probability block"),
        (BIF, "", "not a BIF file"),
        pytest.param(BIF, '"\\' * 10**5, "not a BIF file", id="open quotes take linear time"),
    ],
)
def test_bad_bif_is_named_with_its_line(write, old, new, message):
    with pytest.raises(fl.FormatError, match=f"model.bif.*{message}"):
        fl.load(write(BIF.replace(old, new)))


def test_a_zero_row_is_fine_where_it_cannot_be_reached(write):
    net = fl.load(write(BIF.replace("0.25, 0.75", "0, 1").replace("0.7, 0.3;", "0, 0;")))
    assert fl.infer(net).marginal("Out")["None"] == pytest.approx(0.2)


def test_bytes_that_are_not_the_text_of_a_model(write, monkeypatch):
    packed = gzip.compress(BIF.encode())
    assert len(fl.load(write(packed, "MODEL.BIF.GZ")).variables) == 3
    for content, name, message in [
        (packed[:-30], "cut.bif.gz", "cannot be read"),
        (BIF, "plain.bif.gz", "cannot be read"),
        (packed, "packed.bif", "not UTF-8 text"),
        (BIF.encode("utf-16"), "wide.bif", "UTF-16"),
        (BIF.encode("latin-1"), "old.bif", "line 9: .*not UTF-8"),
        (BIF, "model.txt", "must end in .bif"),
    ]:
        with pytest.raises(fl.FormatError, match=message):
            fl.load(write(content, name))
    monkeypatch.setattr(source, "MOST_BYTES", 1 << 17)
    with pytest.raises(fl.FormatError, match="limit of 128 KiB"):
        fl.load(write(gzip.compress(b" " * 10**6), "large.bif.gz"))


def test_loading_bif_imports_nothing_heavy(write):
    code = f"import sys, factorlab as fl; fl.infer(fl.load({write(BIF)!r})); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "numba", "scipy", "networkx", "pyexpat"} & set(loaded)


def test_a_huge_declared_table_is_refused(write):
    names = [f"V{i}" for i in range(40)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}\n" for name in names)
    with pytest.raises(fl.FormatError, match="over the limit"):
        fl.load(write(text + f"probability ({' '.join(names)}) {{ default .5 .5; }}"))


def test_uai_models(write):
    net = fl.load(write(UAI, "model.uai"))
    assert (net.parents("2"), net.variables["1"].states) == (("0", "1"), (0, 1, 2))
    assert net.cpds["2"].table[..., 0].tolist() == FIRST_STATE
    markov = fl.load(write("MARKOV 3 2 3 2 1 2 1 0 6 1 2 3 4 5 6", "model.uai"))
    assert fl.infer(markov).log_evidence == pytest.approx(np.log(42))
    assert fl.infer(markov).marginal("0")[0] == pytest.approx(9 / 21)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("BAYES", "BAYS", "line 1: .*MARKOV or BAYES"),
        ("3 0 1 2", "3 0 1 3", "line 5: .*from 0 to 2"),
        ("3 0 1 2", "3 0 0 2", "line 5: .*repeats"),
        ("12\n", "11\n", "line 8: .*needs 12"),
        (".2 .8 .3", ".2 .9 .3", "line 10: .*sums to 1.1"),
        (" .75\n", "", "ends before"),
        (".75\n", ".75 1\n", "after the end"),
        ("2 3 2 #", "2 99999999999 2 #", "over the limit"),
    ],
)
def test_bad_uai_is_named_with_its_line(write, old, new, message):
    with pytest.raises(fl.FormatError, match=message):
        fl.load(write(UAI.replace(old, new), "model.uai"))


def test_uai_evidence(write):
    for text in ("2 0 1 2 0", "1\n2 0 1 2 0"):
        assert fl.load_evidence(write(text, "e.evid")) == {"0": 1, "2": 0}
    for text in ("", "0", "1 0"):
        assert fl.load_evidence(write(text, "e.evid")) == {}
    several = write("2\n1 0 1\n1 2 0", "e.evid")
    assert fl.load_evidence(several, case=1) == {"2": 0}
    with pytest.raises(fl.FormatError, match="2 cases"):
        fl.load_evidence(several)


@pytest.mark.parametrize(("text", "name"), [(BIF, "model.bif"), (UAI, "model.uai")])
def test_any_damage_gives_a_model_or_a_format_error(write, text, name):
    rng, refused = random.Random(0), 0
    for _ in range(1500):
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        patch = rng.choice([*'{}();,|"/*0 9\n-', "", text[other : other + 12]])
        try:
            model = fl.load(write(text[:at] + patch + text[at + rng.randrange(4) :], name))
        except fl.FormatError:
            refused += 1
        else:
            assert all(np.allclose(f.values.sum(-1), 1) for f in model.factors())
    assert 500 < refused < 1500


def test_the_command_answers(write, capsys):
    def run(*arguments):
        assert main(["query", write(BIF), *arguments]) == 0
        return capsys.readouterr().out

    found = json.loads(run("-e", "Dose=>=12", "Out=None", "--json", "--executor", "compiled"))
    assert found["marginals"] == {"Level": pytest.approx({"lo": 0.2 / 0.425, "hi": 0.225 / 0.425})}
    assert found["log_evidence"] == pytest.approx(np.log(0.425 / 3))
    assert "Level     lo     0.25" in run("-v", "Level")
    best = json.loads(run("--mpe", "--json"))
    assert best["assignment"] == {"Level": "hi", "Dose": "<5", "Out": "Größe"}
    assert "multiply-adds" in run("--plan", "--memory-limit", "2G")
    assert json.loads(run("--plan", "--json", "-e", "Dose=<5"))["width"] == 1
    assert (
        main(
            [
                "query",
                write(UAI, "m.uai"),
                "--evidence-file",
                write("1 0 1", "e"),
                "-e",
                "1=2",
                "--json",
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)["marginals"]["2"]["0"] == pytest.approx(0.3)


def test_labels_cannot_drive_the_terminal(write, capsys):
    assert main(["query", write(BIF.replace("lo", "\x1bc"))]) == 0
    assert "\\x1bc" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.bif", "absent.bif: No such file"),
        ("asia -e Smokr=yes", "did you mean 'Smoker'"),
        ("asia -e Smoker=maybe", "'no', 'yes'"),
        ("asia -e Smoker", "Name=state"),
        ("asia -e Smoker=yes -e Smoker=no", "both"),
        ("asia -e Cancer=yes Either=no", "probability zero"),
        ("asia --memory-limit 10", "memory limit"),
        ("asia --memory-limit lots", "not a size"),
        ("-e Smoker=yes asia", "before any -e"),
        ("asia --mpe --plan", "not allowed"),
    ],
)
def test_a_mistake_gets_one_line(capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        raise SystemExit(main(["query", *arguments.split()]))
    out, err = capsys.readouterr()
    assert stop.value.code != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
