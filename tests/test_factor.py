import math
import pickle
from fractions import Fraction

import numpy as np
import oracle
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import factorlab as fl
from factorlab import semirings as sr
from factorlab import testing

A, B = fl.Variable("A", ["no", "yes"]), fl.Variable("B", 3)
F = fl.Factor([A, B], [[1, 2, 3], [4, 0, 6]])


@given(testing.factors(), testing.factors(), testing.factors())
def test_products_and_sums_are_right_at_any_magnitude(f, g, h):
    result = (f * g * h).marginalize(g.names).to(sr.LogSumExp)
    for labels, terms in oracle.terms([f, g, h], result.names).items():
        exact = sum(math.prod(map(Fraction, cells)) for cells in terms)
        assert result[labels] == pytest.approx(oracle.log(exact), abs=1e-10)


@given(testing.factors(), testing.factors())
def test_division_undoes_multiplication_except_by_zero(f, g):
    quotient = (f * g) / g
    for assignment in oracle.assignments(oracle.domains_of([f, g])):
        expected = oracle.cell(f, assignment) if oracle.cell(g, assignment) else 0
        assert float(quotient.condition(assignment)) == pytest.approx(expected, rel=1e-11, abs=0)


def test_labels_axes_and_pandas():
    assert F["yes", 2] == 6
    assert F.condition({"A": "yes"}).values.tolist() == [4, 0, 6]
    assert F.transpose("B", A).values.tolist() == [[1, 4], [2, 0], [3, 6]]
    assert F.marginalize("A", "B").values == 16
    assert F.to_pandas()["yes", 2] == 6
    assert F.marginalize(B).to_pandas().to_dict() == {"no": 6, "yes": 10}
    assert "yes  2  6" in repr(F)


@pytest.mark.parametrize(
    "semiring", [sr.SumProduct, sr.LogSumExp, sr.MaxProduct, sr.MinPlus], ids=str
)
def test_normalize_divides_by_the_semirings_total(semiring):
    total = 16 if semiring in (sr.SumProduct, sr.LogSumExp) else 6
    assert_allclose(F.to(semiring).normalize().to(sr.SumProduct).values, F.values / total)
    with pytest.raises(fl.ImpossibleEvidence):
        fl.Factor([A], [0, 0]).to(semiring).normalize()


def test_conversions_keep_the_weights():
    f = fl.Factor([A], [0, 2])
    assert f.to(sr.MinPlus).values.tolist() == [math.inf, -math.log(2)]
    assert f.to(sr.Boolean).values.tolist() == [False, True]
    assert f.to(sr.Boolean).to(sr.Counting).values.tolist() == [0, 1]
    assert fl.Factor([A], [-900, -np.inf], sr.MaxPlus).to(sr.Boolean).values.tolist() == [
        True,
        False,
    ]
    assert fl.Factor([A], [10**400, 1], sr.Counting).to(sr.LogSumExp)["no"] == pytest.approx(
        400 * math.log(10)
    )
    mine = fl.Semiring("mine", np.maximum, np.minimum, 0, 9, dtype=np.int8, from_weight=np.ceil)
    assert f.to(sr.LogSumExp).to(mine).values.dtype == np.int8


def test_fractions_stay_exact():
    f = fl.Factor([A], [Fraction(1, 3), 1])
    assert (f * f).normalize().values.tolist() == [Fraction(1, 10), Fraction(9, 10)]
    assert (f * fl.Factor([A], [3.0, 1.0])).values.dtype == float
    assert fl.Factor([A], [10**19 + 1, 1], sr.Counting)["no"] == 10**19 + 1
    for far in (Fraction(1, 10**400), Fraction(10**400)):
        pair = fl.Factor([A], [far, far]), fl.Factor([A], [1.0, 3.0])
        for product in (pair[0] * pair[1], fl.contract(pair, "A")):
            assert_allclose(product.normalize().values, [0.25, 0.75])


def test_a_weight_that_falls_out_of_range_can_come_back():
    down, up = fl.Factor([A], [1, 1e-200]), fl.Factor([A], [1e-200, 1])
    assert_allclose((down * down * up * up).normalize().values, 0.5)
    assert_allclose(fl.infer(fl.MarkovNet([down * down, up, up])).marginal("A").values, 0.5)


def test_batch_axes_broadcast():
    rows = fl.Factor([A], [[1, 1], [1, 3]], batched=True)
    assert (rows * F).batch_shape == (2,)
    assert_allclose(
        (rows * F).marginalize("B").normalize().values, [[6 / 16, 10 / 16], [6 / 36, 30 / 36]]
    )
    assert rows["yes"].tolist() == [1, 3]


def test_factors_are_immutable_also_when_unpickled():
    table = np.ones(2)
    f = fl.Factor([A], table)
    table[0] = 5
    assert f["no"] == 1
    for factor in (f, f * f, pickle.loads(pickle.dumps(f))):
        with pytest.raises(ValueError, match="read-only"):
            factor.values[0] = 2
    with pytest.raises(AttributeError):
        f.values = table
    assert (pickle.loads(pickle.dumps(F.to(sr.KBest(2)))) * F.to(sr.KBest(2))).names == F.names


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.Factor([A, B], np.ones((3, 2))), r"\(2, 3\), not \(3, 2\)"),
        (lambda: fl.Factor([B], np.ones((2, 3))), "batched=True"),
        (lambda: fl.Factor([A, A], np.ones((2, 2))), "must differ"),
        (lambda: fl.Factor(["A"], [1, 2]), "discrete Variables"),
        (lambda: fl.Factor([A], [1, np.nan]), "nan"),
        (lambda: fl.Factor([A], [1, np.inf], sr.LogSumExp), "inf"),
        (lambda: fl.Factor([A], ["1", "2"]), "real numbers"),
        (lambda: fl.Factor([A], [1, -1], sr.MaxProduct), "negative"),
        (lambda: fl.Factor([A], [1, -1]).to(sr.MaxPlus), "negative"),
        (lambda: fl.Factor([A], [1, 0.5]).to(sr.Counting), "whole numbers"),
        (lambda: F * F.to(sr.MaxPlus), "SumProduct and MaxPlus"),
        (lambda: fl.Factor([], 1) / F, "by zero"),
        (lambda: F.to(sr.Boolean).normalize(), "no division"),
        (lambda: fl.Variable("A", ["x", "x"]), "distinct"),
        (lambda: fl.Variable("A", "xy"), "list of labels"),
        (lambda: fl.Variable("A", [None, 1]), "missing"),
        (lambda: fl.Variable("A", 0), "positive integer"),
        (lambda: fl.Variable("A"), "states or dim"),
        (lambda: fl.Variable(3, 2), "string"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(fl.ModelError, match=message):
        call()


def test_a_huge_product_is_refused():
    halves = [
        fl.Factor([fl.Variable(f"{c}{i}", 2) for i in range(20)], np.ones([2] * 20)) for c in "ab"
    ]
    with pytest.raises(fl.TooLarge, match="8 TiB"):
        halves[0] * halves[1]
