import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import factorlab as fl
from factorlab import jit
from factorlab.models.data import encode_columns, encode_without_model, variables_of

# Alike at both ends, or in all but their length, as the keys of the compiled path are.
WORDS = ["", "a", "é", "LOW", "12345678", "123456789", "x" * 16, "x" * 17, "x" * 8 + "y" + "x" * 8]
TEXT = {
    "list": list,
    "objects": lambda c: pd.Series(c, dtype=object),
    "fresh objects": lambda c: np.array([x and (x + " ")[:-1] for x in c], object),
    "python strings": lambda c: pd.Series(c, dtype="string[python]"),
    "strings": lambda c: pd.Series(c, dtype="string"),
    "a slice": lambda c: pd.Series(["other", *c, "other"], dtype="string")[1:-1],
    "chunks": lambda c: pd.concat([pd.Series(p, dtype="string") for p in (c[:9], c[9:])]),
    "categorical": pd.Categorical,
    "polars": pl.Series,
    "polars categorical": lambda c: pl.Series(c, dtype=pl.Categorical),
    "polars enum": lambda c: pl.Series(c, dtype=pl.Enum(sorted(WORDS))),
}


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    monkeypatch.setattr(jit, "worthwhile", lambda seconds: True)


@pytest.mark.parametrize("rows", [40, 3000])
@pytest.mark.parametrize("kinds", [3, len(WORDS)])
@pytest.mark.parametrize("storage", TEXT)
def test_text_in_every_storage(storage, kinds, rows):
    codes = np.random.default_rng(0).integers(-1, kinds, rows)
    codes[-1] = len(WORDS) - 1  # a label that only the last row may show
    data = {"A": TEXT[storage]([WORDS[i] if i >= 0 else None for i in codes])}
    assert_array_equal(encode_columns([fl.Variable("A", WORDS)], data)[0], codes)
    shown = WORDS if "enum" in storage else {WORDS[i] for i in codes if i >= 0}
    assert variables_of(data)["A"].states == tuple(sorted(shown))


@pytest.mark.parametrize("labels", [WORDS, [f"id{i}" for i in range(400)]])
def test_numpy_text(labels):
    codes = np.random.default_rng(0).integers(len(labels), size=3000)
    data = {"A": np.array(labels)[codes]}
    assert_array_equal(encode_columns([fl.Variable("A", labels)], data)[0], codes)


@pytest.mark.parametrize("labels", [[0, 1, 2], [5, -3, 0], [2, 1, 70], [10**8, 0, 7], [-100, 100]])
@pytest.mark.parametrize(
    "convert",
    [
        lambda c: np.array(c, float),
        lambda c: pd.Series(c, dtype="Int64"),
        lambda c: pd.Series(c, dtype=object),
        pl.Series,
    ],
)
def test_integers_with_gaps_stay_integers(labels, convert):
    codes = np.random.default_rng(0).integers(-1, len(labels), 1500)
    data = {"A": convert([labels[i] if i >= 0 else None for i in codes])}
    assert_array_equal(encode_columns([fl.Variable("A", labels)], data)[0], codes)
    assert repr(variables_of(data)["A"].states) == repr(tuple(sorted(labels)))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64, np.float16])
def test_narrow_and_unsigned_integers(dtype):
    for labels in ([0, 127], [1, 3], [0 if np.dtype(dtype).kind == "u" else -128, 127]):
        data = {"A": np.array(labels, dtype)[[1, 0, 1]]}
        assert encode_columns([fl.Variable("A", labels[::-1])], data)[0].tolist() == [0, 1, 0]


def test_variables_are_read_off_the_data():
    data = pd.DataFrame(
        {
            "B": [True, False, True],
            "C": pd.Categorical(["lo", "hi", None], ["lo", "mid", "hi"]),
            "X[1]": [1, 2, 3],
            "X[0]": [4, 5, None],
            "Y": [1.0, 2.5, None],
            7: ["b", "a", "b"],
        }
    )
    variables, encoded = encode_without_model(data)
    assert list(variables.values()) == [
        fl.Variable("B", [False, True]),
        fl.Variable("C", ["lo", "mid", "hi"]),
        fl.Variable("X", dim=2),
        fl.Variable("Y", dim=1),
        fl.Variable("7", ["a", "b"]),
    ]
    vector, scalar = [[4, 1], [5, 2], [np.nan, 3]], [[1], [2.5], [np.nan]]
    expected = [[1, 0, 1], [0, 2, -1], vector, scalar, [1, 0, 1]]
    for found in (encoded, encode_columns(variables.values(), data)):
        for cells, right in zip(found, expected, strict=True):
            assert_array_equal(cells, right)
    assert list(variables_of(data, names=["Y", "X"])) == ["Y", "X"]
    late = {"V": np.ones((100, 3)), "W": [1.0] * 99 + [0.5], "Z": np.r_[np.ones(99), 0.5]}
    assert [v.dim for v in variables_of(late).values()] == [3, 1, 1]
    whole = {"A": np.arange(200.0), "B": 1e9 + np.arange(200) % 3, "C": np.arange(200)}
    for columns in (whole, {name: cells.tolist() for name, cells in whole.items()}):
        assert [v.dim for v in variables_of(columns).values()] == [1, 1, None]


@pytest.mark.parametrize(
    ("column", "states", "expected"),
    [
        ([0, 2], 4, (0, 1, 2, 3)),
        ([3, 5], 3, (3, 4, 5)),
        (["b", "a"], 3, ("a", "b", "unseen 1")),
        (["b", "A"], ["c", "b", "a"], ("c", "b", "a")),
        ([0.5, 1.5], 2, (0.5, 1.5)),
        ([None, None], 2, (0, 1)),
    ],
)
def test_states_that_the_data_never_shows(column, states, expected):
    assert variables_of({"A": column}, {"A": states})["A"].states == expected


@pytest.mark.parametrize(
    ("data", "states", "message"),
    [
        ({"A": [0, 1, 2]}, {"A": 2}, "given 2 states"),
        ({"A": ["a", "b"]}, {"A": ["a", "c"]}, "row 1, column 'A': 'b'"),
        ({"A": [0]}, {"a": 2}, "unknown variable 'a'"),
        ({"A": [None]}, None, "no value"),
        ({"A": [0.5, "?"]}, None, "row 1, column 'A'.*no number"),
        ({"X[1]": [0.5]}, None, r"must be 'X\[0\]'"),
        ({}, None, "no columns"),
    ],
)
def test_data_that_shows_no_variables(data, states, message):
    with pytest.raises(fl.EvidenceError, match=message):
        variables_of(data, states)


def encode_beside(header):
    variables = [fl.Variable(name, 2) for name in ("A", "lung_cancer", "Rain", "SensorA", "X1")]
    return encode_columns(variables, {"A": [1], header: [0]})


@pytest.mark.parametrize(
    "header", ["Lung Cancer", "lung.cancer", "lung_canser", "lungcancr", "Rian", "Rains", "x1 "]
)
def test_a_misspelled_column_does_not_hide_its_variable(header):
    with pytest.raises(fl.EvidenceError, match="nearly names"):
        encode_beside(header)


@pytest.mark.parametrize("header", ["Rain2", "SensorB", "X2", "Gain", "a", "id", ("A", 1)])
def test_other_columns_are_ignored(header):
    assert [int(cells[0]) for cells in encode_beside(header)] == [1, -1, -1, -1, -1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"obs": [0.5], "state": [1]}).set_index("state"), "'state' is in the data's"),
        ({"obs": np.array([1 + 2j])}, "real numbers"),
        (pd.DataFrame({"obs": pd.to_timedelta([1, None], "D")}), "real numbers"),
    ],
)
def test_no_column_is_hidden_or_cast_in_silence(data, message):
    engine = fl.ForwardBackward(fl.zoo.hmm(2, dim=1))
    for run, given in ((engine.smooth, data), (engine.smooth_batch, [data, data])):
        with pytest.raises(fl.EvidenceError, match=message):
            run(given)
