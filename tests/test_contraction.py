"""contract, marginals and einsum, in every semiring, against brute force."""

import math
from fractions import Fraction

import numpy as np
import oracle
import pytest
from builders import chain, each_executor, grid
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import factorlab as fl
from factorlab import semirings as sr
from factorlab import testing

BOTTLENECK = fl.Semiring("bottleneck", add=np.maximum, mul=np.minimum, zero=-np.inf, one=np.inf)
# Plain Python functions of sets: no ufunc, no number.
SETS = fl.Semiring(
    "sets", lambda a, b: a | b, lambda a, b: a & b, frozenset(), frozenset(range(4)), object
)


def products(terms):
    return [math.prod(map(Fraction, cells)) for cells in terms]


def logs_of(factor):
    return factor.to(sr.LogSumExp).values


def three_best(terms):
    return [*sorted(map(oracle.log, products(terms)), reverse=True), -math.inf, -math.inf][:3]


# For each semiring: how to read a result, and the answer from every assignment's plain weights.
CASES = {
    sr.SumProduct: (logs_of, lambda terms: oracle.log(sum(products(terms)))),
    sr.LogSumExp: (logs_of, lambda terms: oracle.log(sum(products(terms)))),
    sr.MaxProduct: (logs_of, lambda terms: oracle.log(max(products(terms)))),
    sr.MaxPlus: (lambda f: f.values, lambda terms: oracle.log(max(products(terms)))),
    sr.MinPlus: (lambda f: f.values, lambda terms: -oracle.log(max(products(terms)))),
    sr.Boolean: (lambda f: f.values, lambda terms: any(products(terms))),
    sr.KBest(3): (lambda f: f.values["scores"], three_best),
}
RUNS = [(semiring, "array") for semiring in CASES] + [(s, "compiled") for s in list(CASES)[:5]]


def results(factors, data, **options):
    names = list(oracle.domains_of(factors))
    keep = data.draw(st.permutations(names))[: data.draw(st.integers(0, 3))]
    total, marginals = fl.contract(factors, keep, **options), fl.marginals(factors, **options)
    assert total.names == tuple(keep)
    assert {name: factor.names for name, factor in marginals.items()} == {n: (n,) for n in names}
    assert total.semiring == factors[0].semiring
    return [total, *marginals.values()]


def expect(factors, result, answer):
    terms = oracle.terms(factors, result.names)
    labels = oracle.assignments({v.name: v.states for v in result.variables})
    return [answer(terms[tuple(assignment.values())]) for assignment in labels]


@pytest.mark.parametrize(("semiring", "executor"), RUNS, ids=str)
@settings(max_examples=50)
@given(testing.factor_lists(), st.data())
def test_built_in_semirings(semiring, executor, factors, data):
    read, answer = CASES[semiring]
    for result in results([f.to(semiring) for f in factors], data, executor=executor):
        expected = np.ravel(expect(factors, result, answer))
        assert_allclose(read(result).ravel(), expected, rtol=1e-12, atol=1e-11)


@given(testing.factor_lists(sr.Counting), st.data(), st.sampled_from([1, Fraction(1, 3)]))
def test_counts_and_fractions_are_exact(factors, data, scale):
    if scale != 1:
        factors = [fl.Factor(f.variables, np.asarray(f.values * scale, object)) for f in factors]
    for result in results(factors, data):
        assert result.values.ravel().tolist() == expect(factors, result, lambda t: sum(products(t)))
        assert {type(cell) for cell in result.values.flat} == {type(scale)}


@each_executor
@given(testing.factor_lists(BOTTLENECK), st.data())
def test_a_users_semiring_of_ufuncs(executor, factors, data):
    for result in results(factors, data, executor=executor):
        assert result.values.ravel().tolist() == expect(factors, result, lambda t: max(map(min, t)))


@given(testing.factor_lists(extreme=False), st.data())
def test_a_users_semiring_of_objects(factors, data):
    to_set = np.vectorize(lambda w: frozenset({int(w) % 4, int(7 * w) % 4}), [object])
    factors = [fl.Factor(f.variables, to_set(f.values), SETS) for f in factors]
    for result in results(factors, data):
        expected = expect(
            factors, result, lambda t: set().union(*(frozenset.intersection(*c) for c in t))
        )
        assert result.values.ravel().tolist() == expected


@given(testing.factor_lists(), st.data())
def test_expectation(factors, data):
    def value(w):
        return np.sin(np.minimum(w, 9)) - 0.5

    def mean(terms):
        weights = products(terms)
        shares = [float(w / sum(weights)) if w else 0 for w in weights]
        return sum(
            share * sum(map(value, cells)) for share, cells in zip(shares, terms, strict=True)
        )

    paired = [
        fl.Factor(f.variables, sr.expectation_cells(f.values, value(f.values)), sr.Expectation)
        for f in factors
    ]
    for result in results(paired, data):
        assert_allclose(result.values["value"].ravel(), expect(factors, result, mean), atol=1e-9)
        assert_allclose(
            logs_of(result).ravel(), expect(factors, result, CASES[sr.SumProduct][1]), atol=1e-9
        )


@each_executor
@pytest.mark.parametrize("seed", range(60))
def test_wide_steps_and_batches_against_numpy(executor, seed):
    """Sizes that reach every kind of inner loop: wide, narrow, ragged, summed and scattered."""
    rng = np.random.default_rng(seed)
    sizes = rng.choice(
        [[2] * 11, [3] * 7 + [1] * 4, [2, 3, 5, 7, 33] + [1] * 6, [70, 9, 41] + [1] * 8]
    )
    variables = [fl.Variable("abcdefghijk"[i], size) for i, size in enumerate(sizes)]
    factors, batches = [], [(), (), (), (), (), (5,), (3, 1), (14, 5)]
    for _ in range(rng.integers(2, 5)):
        scope = [variables[i] for i in rng.permutation(11)[: rng.integers(1, 11)]]
        batch = batches[rng.integers(5 + seed % 4) % 8 if seed % 4 < 3 else rng.choice([0, 5, 7])]
        factors.append(
            fl.Factor(scope, rng.normal(size=[*batch, *(v.size for v in scope)]), batched=True)
        )
    names = list(oracle.domains_of(factors))
    keep = rng.permutation(names)[: rng.integers(len(names))].tolist()
    found = [
        fl.contract(factors, keep, executor=executor),
        *fl.marginals(factors, executor=executor).values(),
    ]
    inputs = ",".join("..." + "".join(f.names) for f in factors)
    for result in found:
        expected = np.einsum(
            f"{inputs}->...{''.join(result.names)}", *(f.values for f in factors), optimize=True
        )
        assert_allclose(result.values, expected, atol=1e-9)
    scores = [fl.Factor(f.variables, f.values, sr.MaxPlus, batched=True) for f in factors]
    assert_array_equal(*(fl.contract(scores, keep, executor=e).values for e in (executor, "array")))


@pytest.mark.parametrize("semiring", [*CASES, sr.Expectation], ids=str)
def test_slicing_in_every_semiring(semiring):
    factors = [factor.to(semiring) for factor in grid(4, 3).factors()]
    limit = fl.plan(factors).peak_bytes * factors[0].values.itemsize // 8 // 3
    read = CASES.get(semiring, [logs_of])[0]
    whole, sliced = fl.marginals(factors), fl.marginals(factors, memory_limit=limit)
    for name in whole:
        assert_allclose(read(sliced[name]), read(whole[name]), rtol=1e-12)
    keep = ["X1_1", "X0_0"]
    assert_allclose(
        read(fl.contract(factors, keep, memory_limit=limit)), read(fl.contract(factors, keep))
    )


@each_executor
@pytest.mark.parametrize("table", [[[2, 1], [1, 2]], [[0.2, 0.1], [0.1, 0.2]]])
def test_a_total_beyond_float64_is_kept_and_never_shown_wrong(executor, table):
    result = fl.contract(chain(2000, table).factors(), ["X5"], executor=executor)
    assert_allclose(result.normalize().values, 0.5)
    assert_allclose(logs_of(result), 1999 * math.log(sum(table[0])))
    with pytest.raises(fl.RangeError, match="LogSumExp"):
        result.values  # noqa: B018


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk->ik", [(2, 3), (3, 4)]),
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ba", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("...ij, ...j -> ...i", [(5, 1, 2, 3), (4, 3)]),
        ("i,,j->ji", [(2,), (), (3,)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
        ("ij,jk->ik", [(2, 0), (0, 4)]),
    ],
)
def test_einsum_reads_equations_as_numpy_does(equation, shapes):
    arrays = [np.random.default_rng(0).normal(size=shape) for shape in shapes]
    assert_allclose(fl.einsum(equation, *arrays), np.einsum(equation, *arrays), strict=True)


def test_einsum_finds_shortest_paths():
    m = [[0, 1, np.inf], [np.inf, 0, 2], [7, np.inf, 0]]
    assert fl.einsum("ij,jk->ik", m, m, semiring=sr.MinPlus).tolist() == [
        [0, 1, 3],
        [9, 0, 2],
        [7, 8, 0],
    ]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda: fl.einsum("ij,jk", np.ones((2, 3)), np.ones((2, 3))),
            fl.ModelError,
            "'j'.*3 and 2",
        ),
        (lambda: fl.einsum("ij->k", np.ones((2, 3))), fl.ModelError, "after '->'"),
        (lambda: fl.einsum("i,j", [1]), fl.ModelError, "2 terms for 1"),
        (lambda: fl.einsum("ij", [1]), fl.ModelError, "1 axes"),
        (lambda: fl.einsum("i,i", [1e-200], [1e-200]), fl.RangeError, "beyond float64"),
        (lambda: fl.einsum("i,i", [1e-200], [-1e-200]), fl.RangeError, "negative"),
        (lambda: fl.contract(chain(3).factors(), ["Y"]), fl.EvidenceError, "'Y'.*'X0'"),
        (lambda: fl.contract(chain(3).factors(), ["X0", "X0"]), fl.EvidenceError, "more than once"),
        (lambda: fl.contract([np.ones(2)]), fl.ModelError, "expected a Factor"),
        (lambda: fl.contract([], executor="gpu"), fl.ModelError, "executor"),
        (
            lambda: fl.einsum("i", [1], semiring=sr.Counting, executor="compiled"),
            fl.ModelError,
            "cannot run",
        ),
    ],
)
def test_mistakes_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_empty_product_is_one():
    assert (float(fl.contract([])), fl.marginals([])) == (1, {})
