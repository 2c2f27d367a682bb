"""Tables of data as people save them, and the commands that read and write them."""

import csv
import gzip
import io
import json
import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import factorlab as fl
from factorlab.cli import main
from factorlab.io.tables import reading

CSV = """Pain,Visits,Smoker,Weight
None,0,TRUE,71.5
NA,,FALSE,-0.25
very bad,2,,1200.125
,1,TRUE,
"""
CELLS = {
    "Pain": ["None", "NA", "very bad", None],
    "Visits": [0, None, 2, 1],
    "Smoker": ["TRUE", "FALSE", None, "TRUE"],
    "Weight": [71.5, -0.25, 1200.125, None],
}
HEADER, BODY = CSV.split("\n", 1)
EUROPEAN = CSV.replace(",", ";").replace(".", ",")
SPACED = """Pain   Visits Smoker Weight
None\t0 TRUE 71.5
 NA ? FALSE -0.25\x20
"very bad" 2 NA 1200.125
? 1 TRUE ?
"""


def clinic():
    net = fl.BayesNet()
    net.add("Pain", fl.Tabular([0.5, 0.3, 0.2]), states=["None", "NA", "very bad"])
    net.add("Visits", fl.Tabular(np.full((3, 3), 0.25) + np.eye(3) / 4), ["Pain"])
    net.add("Smoker", fl.Tabular([0.25, 0.75]), states=["TRUE", "FALSE"])
    net.add("Weight", fl.Gaussian([70, 80], [1e4, 1e4]), ["Smoker"])
    return net


def cells(frame):
    return {name: [None if pd.isna(x) else x for x in column] for name, column in frame.items()}


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize("with_model", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.strip(),
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r"),
        CSV.replace(",", "\t"),
        CSV.replace(",", " , "),
        CSV.replace("\n", ",\n"),
        HEADER + "\n" + BODY.replace("\n", ",\n"),
        CSV.replace(",,", ",?,").replace("TRUE,\n", "TRUE,N/A\n"),
        CSV.replace("1200.125", '"1,200.125"').replace("-", "\N{MINUS SIGN}"),
        "\n\n" + CSV.replace("\n", "\n\n,,,\n  \n"),
        "Clinic, spring\n\n" + CSV,
        "Pain,,,\n,,,\n" + CSV,
        "Pain and Visits by Weight\n" + CSV,
        "Clinic, Leeds, spring, 2024\n" + CSV,
        "Clinic, Leeds, UK, spring\n\n" + CSV,
        "# a, b, c, d\n" + CSV,
        "".join(f",{line}\n" for line in CSV.splitlines()),
        EUROPEAN,
        "sep=;\n" + EUROPEAN.replace("1200", "1.200"),
        EUROPEAN.replace(";", "\t").replace("1200", "1 200"),
        SPACED,
        "Clinic\n\n" + SPACED.replace("\n", "\n \n"),
    ],
    ids=range(23),
)
def test_tables_as_they_are_saved(write, text, with_model):
    frame = fl.read_data(write(text), clinic() if with_model else None)
    no_model = {"Pain": ["None", None, "very bad", None], "Smoker": [True, False, None, True]}
    assert cells(frame) == (CELLS if with_model else CELLS | no_model)
    assert (frame["Visits"].dtype, list(frame.index)) == ("Int64", [0, 1, 2, 3])


def test_options_settle_what_a_file_leaves_open(write):
    def read(text, model=None, name="data.csv", **options):
        return cells(fl.read_data(write(text, name), model, **options))

    assert read(CSV, missing=[])["Pain"] == CELLS["Pain"]
    assert read("A,B\ncafe\u0301,1\ncafé,4+\n") == {"A": ["café"] * 2, "B": ["1", "4+"]}
    assert read(BODY, clinic(), names=list(CELLS)) == CELLS
    assert read("Title\n" + SPACED.split("\n", 1)[1], clinic(), names=list(CELLS)) == CELLS
    assert read(gzip.compress(CSV.encode("utf-16")), clinic(), "a.gz", encoding="utf-16") == CELLS
    assert read("X;Y\n1.234;a\n", decimal=",")["X"] == [1234]
    assert read("X;Y\n1.234;a\n", decimal=".")["X"] == [1.234]
    assert read("X;Y\n1.234;0,5\n")["X"] == [1234]
    assert read("A,B\n1,2\n,\n3,4\n,\n", keep_empty=True)["A"] == [1, None, 3]
    assert read("Blood level\nvery low\n", sep=",") == {"Blood level": ["very low"]}
    assert read("X\n1,5\n2,25\n") == {"X": [1.5, 2.25]}
    assert read(HEADER, clinic()) == {name: [] for name in CELLS}


def test_cells_become_the_labels_of_the_model(write):
    text = 'Smoker ,id,Visits,note,Pain\ntrue,007,2.0,"a\nb", none\nFalse,010,0,"1,234",VERY BAD\n'
    assert cells(fl.read_data(write(text), clinic())) == {
        "Smoker": ["TRUE", "FALSE"],
        "id": ["007", "010"],
        "Visits": [2, 0],
        "note": ["a\nb", "1,234"],
        "Pain": ["None", "very bad"],
    }


@pytest.mark.parametrize("text", [",A,B\n1,x,5\n2,y,6\n", '"A" "B"\n"1" "x" 5\n"2" "y" 6\n'])
def test_row_names_become_the_index(write, text):
    assert fl.read_data(write(text)).to_dict() == {"A": {1: "x", 2: "y"}, "B": {1: 5, 2: 6}}


def test_long_columns_of_numbers_come_back_to_the_bit(write):
    frame = pd.DataFrame({"X": np.random.default_rng(0).lognormal(0, 30, 500), "N": range(500)})
    assert fl.read_data(write(frame.to_csv(index=False, sep=";", decimal=","))).equals(frame)


@pytest.mark.parametrize(
    ("titles", "clear"),
    [
        ("Survey, 2024\n", True),
        ("Survey results, spring\n\n", True),
        ("# one,two\n# three,four\n", True),
        ("Survey results, spring\n", False),
        ("Exported by,Anna\nDate,2024-01-02\n\n", False),
    ],
)
def test_a_title_as_wide_as_the_table_is_no_header(write, titles, clear):
    path, lines = write(titles + "A,B\nyes,a\nno,b\nyes,b\n"), titles.count("\n")
    if not clear:
        with pytest.raises(fl.FormatError, match=f"line 1: .*skip=0 or skip={lines}"):
            fl.read_data(path)
    frame = fl.read_data(path, skip=None if clear else lines)
    assert cells(frame) == {"A": ["yes", "no", "yes"], "B": ["a", "b", "b"]}


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("Survey,,,\nBy,Anna,,\nDate,x,,\nA,B,C,D\n1,2,3,4\n", {}, [1]),
        ("Group,,Health,\nA,B,C,D\n" + "w,x,y,z\n" * 9, {}, ["w"] * 9),
        ("My survey\n\nA\n1\n2\n", {}, [1, 2]),
        ("My survey\nA\tB\nx\ty\n", {}, ["x"]),
        ("A,B\n1,p\n\n2,q\n1,r\n2,s\n1,t\n", {}, [1, 2, 1, 2, 1]),
        ("# A B\n1 2\n3 4\n", {}, [1, 3]),
        ('A\n""\n1.5\n""\n', {}, [None, 1.5, None]),
        ("A,B\n,\n1,2\n", {"keep_empty": True}, [None, 1]),
        ("A;B\n1\u2019234.5;x\n", {}, [1234.5]),
        ("A,B\n-999.0,1\n1.5,2\n", {"missing": [-999]}, [None, 1.5]),
        ("Survey,,\n1,2,3\n", {"names": pd.Index(["A", "B", "C"])}, [1]),
        ("x,y\nu,v\nu,w\n", {"names": ["A", "B"], "skip": 1}, ["u", "u"]),
        ("A,B\nkg,cm\n1,2\n", {"skip": 0}, ["kg", "1"]),
        ("A\n1,5\n2,25\n", {"model": fl.MarkovNet.from_precision([[1]], names=["A"])}, [1.5, 2.25]),
    ],
    ids=range(14),
)
def test_a_column_is_read_whole(write, text, options, expected):
    assert cells(fl.read_data(write(text), **options))["A"] == expected


LONG = CSV + BODY * 100


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        (CSV.replace("FALSE", "no"), fl.EvidenceError, "line 3: row 1, column 'Smoker'.*'TRUE'"),
        ("T\n\n" + CSV.replace("\nNA", "\n\nNB"), fl.EvidenceError, "line 6: row 1, .*'NB'"),
        (CSV.replace("71.5", "71 kg"), fl.EvidenceError, "line 2: .*'71 kg' is no number"),
        (CSV.replace("71.5", "1e999"), fl.EvidenceError, "line 2: .*float64"),
        (CSV.replace("Smoker", "smoker"), fl.EvidenceError, "'smoker' nearly names"),
        (BODY, fl.EvidenceError, "names no variable"),
        (CSV.replace("71.5", "71,5"), fl.FormatError, "line 2: this row has 5 cells"),
        (LONG + "NA,1,TRUE,1,5\n", fl.FormatError, "line 406: this row has 5 cells"),
        (LONG + "NA,1,TRUE", fl.FormatError, "line 406: this row has 3 cells"),
        (SPACED.replace(" ? F", " F"), fl.FormatError, "line 3: this row has 3 cells"),
        (LONG + '"NA,1,TRUE,1\n' + BODY, fl.FormatError, "line 406: .*quote"),
        (LONG + '"NA,1,TRUE,1\n"NA,1,TRUE,1\n', fl.FormatError, "line 406: .*quote"),
        (CSV.replace("Visits", "Pain"), fl.FormatError, "line 1: several columns"),
        ("Weight;Pain\n1.234;NA\n", fl.FormatError, "line 2: .*'1.234' may have.*decimal="),
        ("Weight;Pain\n1,5;NA\n2.5;NA\n", fl.FormatError, "line 3: .*'2.5'.*decimal mark ','"),
        (CSV.replace("bad", "bäd").encode("cp1252"), fl.FormatError, "line 4: .*not UTF-8"),
        (CSV.encode("utf-16-le"), fl.FormatError, "UTF-16"),
        ('Tags,Weight\n"1,2",1.234\n', fl.FormatError, "line 2: .*'1.234' may have"),
        ("id,Weight\na,2\nb,1\nSumme,3\n", fl.FormatError, "line 4: a row of totals"),
        ("id,Weight\na,2\n\nSource: us,\n", fl.FormatError, "line 4: .*a note"),
        ("# " + CSV.replace(" ", "_"), fl.EvidenceError, "'# Pain' nearly names"),
        (b"PK\3\4", fl.FormatError, "save the table as CSV"),
        ("\n", fl.FormatError, "no table"),
    ],
    ids=range(23),
)
def test_a_bad_table_is_named_with_its_line(write, text, error, message):
    with pytest.raises(error, match=f"data.csv.*{message}"):
        fl.read_data(write(text), clinic())


def test_no_row_is_lost_or_gained_in_silence(write, monkeypatch):
    for text in ("1,2\n3,4\n", "yes,1.5\nno,2\nyes,3\n", CSV + CSV):
        with pytest.raises(fl.FormatError, match=r"line 1: .*header"):
            fl.read_data(write(text))
    with pytest.raises(fl.FormatError, match="line 6: a row of totals"):
        fl.read_data(write(CSV + "Total,3,,1271\n"))
    with pytest.raises(fl.FormatError, match=r"line 6: .*'#DIV/0!' is no number"):
        fl.read_data(write("X\n0.5\n1.5\n2\n3\n#DIV/0!\n"))
    numbered = fl.MarkovNet(variables=[fl.Variable("0", 2), fl.Variable("1", 2)])
    with pytest.raises(fl.FormatError, match=r"line 1: .*give names="):
        fl.read_data(write("1,1\n0,1\n0,0\n"), numbered)
    with pytest.raises(fl.FormatError, match="line 1: this row has 1 cells"):
        fl.read_data(write("no\nyes,a,b\nno,a,b\n"), names=["A", "B", "C"])
    with pytest.raises(fl.FormatError, match=r"line 1: .*skip=1"):
        fl.read_data(write("Weight,Height\nkg,cm\n70,180\n"))
    with pytest.raises(fl.FormatError, match="leave out names"):
        fl.read_data(write(CSV), names=list(CELLS))
    with pytest.raises(fl.FormatError, match=r"line 3: .*keep_empty"):
        fl.read_data(write("obs\n0.5\n\n1.5\n"), fl.zoo.hmm(2, dim=1))
    monkeypatch.setattr(reading, "MOST_BYTES", 1 << 10)
    with pytest.raises(fl.FormatError, match="limit of 1 KiB"):
        fl.read_data(write(gzip.compress(LONG.encode()), "data.csv.gz"))


@pytest.mark.parametrize("text", [CSV, EUROPEAN, SPACED], ids=range(3))
def test_any_damage_gives_a_table_or_an_error(write, text):
    rng, net, refused = random.Random(0), clinic(), 0
    for _ in range(150):
        at, other = rng.randrange(len(text)), rng.randrange(len(text))
        patch = rng.choice([*",;\t\"'. 0e\n-", "", text[other : other + 12]])
        try:
            fl.read_data(write(text[:at] + patch + text[at + 2 :]), rng.choice([net, None]))
        except fl.Error:
            refused += 1
    assert 50 < refused < 150


@pytest.fixture
def run(tmp_path, capsys, monkeypatch):
    def run(command, status=0):
        assert main(command.split()) == status
        return capsys.readouterr()[status]

    monkeypatch.chdir(tmp_path)
    fl.save(clinic(), "clinic.json")
    return run


def test_convert_sample_and_fit(run):
    for command in ("convert asia a.bif", "convert a.bif a.xdsl.gz", "convert a.xdsl.gz a.net"):
        run(command)
    run("sample a.net -n 300 --seed 1 -o cases.tsv")
    data = fl.read_data("cases.tsv", fl.load("a.net"))
    assert cells(data) == cells(fl.zoo.asia().sample(300, seed=1))
    assert "rows: 300" in run("fit a.net cases.tsv -o fitted.json --dirichlet 1")
    smokers = (data["Smoker"] == "yes").sum()
    assert fl.load("fitted.json").cpds["Smoker"].table[1] == pytest.approx((smokers + 1) / 302)
    assert "cannot hold the Gaussian node 'Weight'" in run("convert clinic.json c.bif", 1)


def test_sequences_and_markov_networks(run):
    fl.save(fl.zoo.hmm(2, dim=2), "hmm.json")
    for seed in (0, 1):
        run(f"sample hmm.json -n 30 --seed {seed} -o {seed}.csv")
    assert "rows: 60" in run("fit hmm.json 0.csv 1.csv -o fitted.json --seed 0")
    assert run("query fitted.json --data 0.csv -v state").count("\n") == 31
    fl.save(fl.MarkovNet.random(3, seed=0), "m.uai")
    run("sample m.uai -n 5 -o m.csv")
    assert fl.read_data("m.csv", fl.load("m.uai")).shape == (5, 3)
    fl.save(fl.zoo.oil_wildcatter(), "oil.json")
    assert "does not take" in run("query oil.json", 1)


def test_a_batch_of_queries(run, write):
    write(EUROPEAN)
    found = pd.read_csv(io.StringIO(run("query clinic.json --data data.csv")))
    assert_allclose(found["Pain=NA"], [0, 1, 0, 0.15 / (0.15 + 0.7 * 0.25)])
    assert_allclose(found["log_evidence"], clinic().log_prob(CELLS))
    write("Visits\n1\n")
    (row,) = json.loads(run("query clinic.json --data data.csv -e Smoker=TRUE -v Weight --json"))
    assert (row["Weight=mean"], row["Weight=sd"]) == pytest.approx((70, 100))
    one = json.loads(run("query clinic.json -e Weight=75 --json"))
    assert one["marginals"]["Smoker"]["TRUE"] == pytest.approx(0.25)
    assert "both" in run("query clinic.json --data data.csv -e Visits=1", 1)
    write("Weight;Pain\n1.234;NA\n")
    assert "--decimal" in run("query clinic.json --data data.csv", 1)


def test_no_option_is_passed_over(run, tmp_path):
    for wrong in (["--data", ""], ["-o", ""], ["--case", "1"]):
        with pytest.raises(SystemExit, match="2"):
            main(["query", "asia", *wrong])
    run("query asia -o answer.json")
    answer = json.loads((tmp_path / "answer.json").read_text())
    assert answer["marginals"]["Smoker"]["no"] == pytest.approx(0.5)
    never = "Cloudy=no Sprinkler=no Rain=no WetGrass=yes"
    assert "probability zero" in run(f"query sprinkler --json -e {never}", 1)


def test_no_label_starts_a_formula(run):
    labels = ["=1+1", "+A1", "-x", "@SUM(A1)", "\t=1", "'=2", " =3", 'a,"b"', "a\n=b", "-1", "NA"]
    net = fl.BayesNet()
    net.add("=cmd", fl.Tabular(np.full(11, 1 / 11)), states=labels)
    net.add("@B", fl.Tabular([0.5, 0.5]))
    fl.save(net, "m.json")
    run("sample m.json -n 200 --seed 0 -o cases.csv")
    assert cells(fl.read_data("cases.csv", net)) == cells(net.sample(200, seed=0))
    text = run("sample m.json --seed 0") + run("query m.json --data cases.csv -v =cmd @B")
    written = {cell for row in csv.reader(io.StringIO(text)) for cell in row}
    risky = {cell for cell in written if cell.lstrip(" ").startswith((*"=+-@\t\r",))}
    assert all(float(cell) < 0 for cell in risky)
    assert {"'=1+1", "'=cmd", "'@B=0", "-1"} <= written
