"""Factors and static inference on JAX and PyTorch arrays.

Random cases run on PyTorch, as JAX would compile each. The two share all arithmetic.
"""

import math
import pickle

import numpy as np
import oracle
import pytest
from builders import binary, grid
from hypothesis import given, settings
from hypothesis import strategies as st
from libraries import jax, lib, torch  # noqa: F401
from numpy.testing import assert_allclose

import factorlab as fl
from factorlab import testing
from factorlab.algebra.foreign import executor
from factorlab.semirings import (
    Boolean,
    Counting,
    LogSumExp,
    MaxPlus,
    MaxProduct,
    MinPlus,
    SumProduct,
)

# ruff: noqa: F811 - fixtures are imported by name
A, B, C = fl.Variable("A", 2), fl.Variable("B", 3), fl.Variable("C", ["x", "y"])
SEMIRINGS = [SumProduct, MaxProduct, LogSumExp, MaxPlus, MinPlus, Boolean]


def moved(lib, factor):
    return fl.Factor(factor.variables, lib.array(factor.values), factor.semiring)


def logs(lib, factor):
    assert factor.foreign
    return lib.read(factor.to(LogSumExp).values)


@settings(max_examples=40)
@given(st.data(), st.sampled_from(SEMIRINGS))
def test_contractions_equal_numpy_in_each_semiring(torch, data, semiring):
    factors = data.draw(testing.factor_lists(semiring))
    mixed = [moved(torch, f) if i % 3 < 2 else f for i, f in enumerate(factors)]
    keep = data.draw(st.permutations(list(oracle.domains_of(factors))))[:2]
    pairs = [(fl.contract(mixed, keep), fl.contract(factors, keep))]
    pairs += zip(fl.marginals(mixed).values(), fl.marginals(factors).values(), strict=True)
    pairs.append((mixed[-1] * mixed[0], factors[-1] * factors[0]))
    pairs.append(tuple(f[0].marginalize(f[0].names[:1]) for f in (mixed, factors)))
    for ours, theirs in pairs:
        assert (ours.variables, ours.semiring) == (theirs.variables, semiring)
        assert_allclose(logs(torch, ours), theirs.to(LogSumExp).values, 1e-12, 1e-12)


@settings(max_examples=40)
@given(st.data(), st.sampled_from([fl.JunctionTree, fl.VariableElimination]), st.booleans())
def test_posteriors_equal_exact_fractions(torch, data, engine, directed):
    model = data.draw(testing.networks(4) if directed else testing.markov_networks(4))
    evidence, soft = data.draw(testing.evidence(model)), data.draw(testing.soft_evidence(model))
    if directed:
        ours = fl.BayesNet()
        for name, v in model.variables.items():
            table = torch.array(model.cpds[name].table)
            ours.add(name, fl.Tabular(table), model.parents(name), v.states)
    else:
        ours = fl.MarkovNet([moved(torch, f) for f in model.factors()], model.variables.values())
    truth = oracle.Joint(model, evidence, soft)
    post = engine(ours).infer(evidence, {n: torch.array(x) for n, x in soft.items()})
    assert_allclose(torch.read(post.log_evidence), truth.log_evidence, 1e-12, 1e-12)
    names = data.draw(st.permutations(list(model.variables)))[:2]
    if not truth.total:
        with pytest.raises(fl.ImpossibleEvidence):
            post.marginal(names)
        return
    assert_allclose(
        torch.read(post.marginal(names).values).ravel(), truth.marginal(*names), 1e-11, 1e-300
    )
    assert list(post.marginals()) == [name for name in model.variables if name not in evidence]
    for name, factor in post.marginals().items():
        assert_allclose(torch.read(factor.values), truth.marginal(name), 1e-11, 1e-300)
    assert_allclose(torch.read(post.entropy()), truth.entropy(*model.variables), atol=1e-10)
    assert_allclose(torch.read(post.entropy(names)), truth.entropy(*names), atol=1e-10)


@pytest.mark.parametrize("memory_limit", [None, 1500])
def test_the_gradient_of_log_z_by_a_log_table_is_its_marginal(lib, memory_limit):
    scopes, rng = [[A, B], [B, C], [C, A]], np.random.default_rng(0)
    tables = [rng.random([v.size for v in scope]) for scope in scopes]
    tables[0][0], tables[1][2, 1] = 0, 0
    truth = oracle.Joint(fl.MarkovNet(map(fl.Factor, scopes, tables)))

    def log_z(*arrays):
        factors = [fl.Factor(s, x, LogSumExp) for s, x in zip(scopes, arrays, strict=True)]
        return [fl.JunctionTree(fl.MarkovNet(factors), memory_limit).infer().log_evidence]

    with np.errstate(divide="ignore"):
        (value,), gradients = lib.differentiate(log_z, *(lib.array(np.log(x)) for x in tables))
    assert_allclose(value, truth.log_evidence)
    for scope, gradient in zip(scopes, gradients, strict=True):
        assert_allclose(gradient.ravel(), truth.marginal(*(v.name for v in scope)), 1e-12)


def test_slices_give_the_same_marginals(torch):
    factors = grid(3, 4).factors()
    assert fl.plan(factors, memory_limit=4000).slices > 1
    ours = fl.marginals([moved(torch, f) for f in factors], memory_limit=12000)
    for name, factor in fl.marginals(factors).items():
        assert_allclose(torch.read(ours[name].values), factor.values, 1e-12)


def test_gradients_are_right_at_zero_and_negative_weights(lib):
    a, b, c = np.array([[0, 0, 0], [1, -1, 0.0]]), np.array([[2, 0], [2, 0], [0, 5.0]]), [3, 7.0]
    (value,), (by_a, by_b) = lib.differentiate(
        lambda a, b: [fl.einsum("ij,jk,k->", a, b, c)], lib.array(a), lib.array(b)
    )
    assert value == 0
    assert by_a.tolist() == [[6, 6, 35]] * 2
    assert by_b.tolist() == [[3, 7], [-3, -7], [0, 0]]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 3e-6)])
def test_many_small_likelihoods_do_not_underflow(torch, dtype, tolerance):
    net = fl.BayesNet()
    net.add("H", fl.Tabular(torch.array([0.5, 0.5], dtype)))
    for i in range(131):
        table = binary([0.001, 0.002] if i < 66 else [0.002, 0.001])
        net.add(f"Y{i}", fl.Tabular(torch.array(table, dtype)), ["H"])
    post = fl.infer(net, {f"Y{i}": 1 for i in range(131)})
    assert torch.read(post.log_evidence).dtype == dtype
    assert_allclose(torch.read(post.log_evidence), -859.4559097022, tolerance)
    assert_allclose(torch.read(post.marginal("H").values), [1 / 3, 2 / 3], tolerance)


@pytest.mark.parametrize("gap", [800, 1e30])
def test_logs_far_apart_in_float32(lib, gap):
    def total(f, g):
        return [fl.contract([fl.Factor([A], x, LogSumExp) for x in (f, g)]).values]

    tables = (lib.array(x, np.float32) for x in ([0, -gap], [-gap, 0]))
    (value,), gradients = lib.differentiate(total, *tables)
    assert value.dtype == np.float32
    assert_allclose(value, math.log(2) - gap, 2e-7)
    assert_allclose(gradients, np.full((2, 2), 0.5), 1e-6)


@pytest.mark.parametrize("semiring", [LogSumExp, MaxPlus])
def test_large_products_under_vmap_whether_or_not_they_underflow(lib, semiring, monkeypatch):
    monkeypatch.setattr("factorlab.algebra.foreign.cells.MOST_TERMS", 1 << 12)
    a, b = np.random.default_rng(0).normal(size=(2, 2, 24, 24))
    product = lib.jit(lib.vmap(lambda a, b: fl.einsum("ij,jk", a, b, semiring=semiring)))
    for scale in (1, 2000):
        expected = semiring.add.reduce(scale * (a[..., None] + b[:, None]), 2)
        found = product(lib.array(scale * a), lib.array(scale * b))
        assert_allclose(lib.read(found), expected, 1e-12)


def chain_total(*tables, semiring=SumProduct):
    nodes = [fl.Variable(f"X{i}", 2) for i in range(len(tables) + 1)]
    factors = [fl.Factor(nodes[i : i + 2], x, semiring) for i, x in enumerate(tables)]
    return fl.contract(factors).to(LogSumExp).values


@pytest.mark.parametrize("semiring", [SumProduct, LogSumExp])
@pytest.mark.parametrize(
    ("gap", "off", "wide"), [(0.1, -1, 0), (0.1, -np.inf, 0), (60, -np.inf, 1)]
)
def test_plain_floats_are_redone_if_they_may_have_lost(
    torch, monkeypatch, semiring, gap, off, wide
):
    passes, as_given = [], executor._as_given
    monkeypatch.setattr(executor, "_as_given", lambda *x: passes.append(1) or as_given(*x))
    tables = [np.array([[0, off], [off, -gap]]) - 20] * 15
    tables += [x[::-1, ::-1] for x in tables]  # the state that fell behind catches up
    expected = np.zeros(2)
    for table in tables:
        expected = np.logaddexp.reduce(expected[:, None] + table)
    given = [torch.array(np.exp(x) if semiring == SumProduct else x, np.float32) for x in tables]
    found = torch.read(chain_total(*given, semiring=semiring))
    assert_allclose(found, np.logaddexp(*expected), 3e-7)
    assert len(passes) == wide


def test_gradients_through_plain_floats_and_past_them(lib, monkeypatch):
    monkeypatch.setattr(executor, "PLAIN_WORK", -np.inf)

    def total(mild, sharp):
        totals = [chain_total(*x, semiring=LogSumExp) for x in (mild, sharp)]
        return [sum(totals), *totals]

    mild = np.log([[[1, 2], [3, 4]], [[2, 3], [0.5, 0.5]]])
    sharp = [[[0, -200], [0, -200]], [[-200, -200], [0, 0]]]
    totals, (by_mild, by_sharp) = lib.differentiate(
        total, lib.array(mild, np.float32), lib.array(sharp, np.float32)
    )
    assert_allclose(totals[1:], [math.log(26), math.log(8) - 200], 1e-6)
    assert_allclose(26 * by_mild, [[[5, 2], [15, 4]], [[8, 12], [3, 3]]], 1e-6)
    assert_allclose(by_sharp, 0.25, 1e-6)


def test_a_batch_with_gaps_soft_evidence_and_an_impossible_row(lib):
    net = fl.zoo.sprinkler()
    data = {"WetGrass": ["yes", None, "yes"], "Rain": ["no", "no", None], "Sprinkler": ["no"] * 3}
    soft = np.array([[1, 2], [3, 1], [0, 4.0]])
    with pytest.warns(RuntimeWarning, match="1 of 3 rows"):
        theirs = fl.JunctionTree(net).infer_batch(data, {"Cloudy": soft})
    with pytest.warns(RuntimeWarning, match="1 of 3 rows"):
        ours = fl.JunctionTree(net).infer_batch(data, {"Cloudy": lib.array(soft)})
    assert_allclose(lib.read(ours.log_evidence), theirs.log_evidence)
    assert_allclose(ours.to_pandas(), theirs.to_pandas())
    joint = ours.marginal("Sprinkler", "Rain").values
    assert_allclose(lib.read(joint), theirs.marginal("Sprinkler", "Rain").values)


def test_a_batch_of_no_rows(torch):
    none = fl.Factor([A], torch.array(np.ones((0, 2))), batched=True)
    assert fl.contract([fl.Factor([A, B], np.ones((2, 3))), none], "B").values.shape == (0, 3)
    net = fl.BayesNet()
    net.add("A", fl.Tabular(torch.array([0.5, 0.5])))
    net.add("B", fl.Tabular(np.eye(2)), ["A"])
    batch = fl.JunctionTree(net).infer_batch({"B": []})
    assert (batch.log_evidence.shape, batch.marginal("A").values.shape) == ((0,), (0, 2))


def test_a_jitted_function_may_close_over_a_model(jax):
    net = fl.MarkovNet([fl.Factor([A], jax.array([1, 3]))])
    found = jax.jit(lambda x: x * fl.infer(net).marginal("A").values)(4.0)
    assert_allclose(jax.read(found), [1, 3])


def test_traced_labels_and_what_traced_code_cannot_raise(lib):
    def query(p, label):
        net = fl.BayesNet()
        net.add("H", fl.Tabular([1 - p, p]))
        net.add("Y", fl.Tabular([[0.8, 0.2, 0], [0.3, 0.7, 0]]), ["H"], states=[7, 5, 6])
        post = fl.infer(net, {"Y": label})
        return post.log_evidence, post.marginal("H")[1]

    p, labels = lib.array([0.4, 0.4, 0.4, 1.5]), lib.array([5, 6, 9, 5], int)
    totals, posteriors = map(lib.read, lib.jit(lib.vmap(query))(p, labels))
    assert_allclose(totals, [math.log(0.4), -math.inf, math.nan, math.nan])
    assert_allclose(posteriors, [0.7, math.nan, math.nan, math.nan])


def test_factors_pass_through_jit_and_vmap(jax):
    pairs = jax.vmap(lambda x: fl.Factor([A], x))(jax.array([[1, 3], [1, 1]]))
    found = jax.jit(fl.Factor.normalize)(pairs)
    assert jax.read(found.values).tolist() == [[0.25, 0.75], [0.5, 0.5]]


def test_second_derivatives_are_covariances(torch):
    def log_z(x):
        return fl.contract([fl.Factor([B], x, LogSumExp)]).values

    p = np.array([0.2, 0.3, 0.5])
    found = torch.xp.autograd.functional.hessian(log_z, torch.array(np.log(p)))
    assert_allclose(torch.read(found), np.diag(p) - np.outer(p, p))


def test_results_stay_on_the_device(torch):
    factor = fl.Factor([A, B], torch.xp.ones(2, 3, device="meta"))
    post = fl.infer(fl.MarkovNet([factor, fl.Factor([B, C], np.ones((3, 2)))]), {"C": "x"})
    assert post.log_evidence.is_meta
    assert post.marginal("A", "C").values.is_meta


def test_factors_copy_their_tables_and_work_like_numpy_ones(torch):
    table = torch.array([[1, 2, 0], [4, 0, 1]])
    ours, theirs = fl.Factor([A, B], table), fl.Factor([A, B], table.tolist())
    table += 1
    ours.values.zero_()
    for operation in (
        lambda f: f / f.marginalize("A"),
        lambda f: theirs / f,
        lambda f: f.to(MinPlus).normalize(),
        lambda f: f.condition({"B": 2}),
        lambda f: f.to(Boolean).to(SumProduct).transpose("B", "A"),
        lambda f: pickle.loads(pickle.dumps(f)),
    ):
        assert_allclose(torch.read(operation(ours).values), operation(theirs).values, atol=1e-15)
    assert ours.to_pandas().equals(theirs.to_pandas())
    assert ours.to(Counting).values.tolist() == [[1, 2, 0], [4, 0, 1]]
    assert repr(ours) == repr(theirs).replace("SumProduct", "SumProduct; PyTorch")
    assert fl.einsum("ii,i", table[:, :2], [10]).item() == 30
    bottleneck = fl.Semiring("bottleneck", np.maximum, np.minimum, -np.inf, np.inf)
    assert fl.einsum("ij,j", table, [9, 9, 0], semiring=bottleneck).tolist() == [3, 5]


def test_labels_and_draws_come_from_a_numpy_copy(torch):
    theirs, ours = fl.zoo.sprinkler(), fl.BayesNet()
    for name, v in theirs.variables.items():
        table = torch.array(theirs.cpds[name].table).requires_grad_()
        ours.add(name, fl.Tabular(table), theirs.parents(name), v.states)
    soft = {"Rain": torch.array([1, 9]).requires_grad_()}
    expected = fl.JunctionTree(theirs).mpe(soft={"Rain": [1, 9]})
    found = fl.JunctionTree(ours).mpe(soft=soft)
    assert (found.assignment, found.log_prob) == (
        expected.assignment,
        pytest.approx(expected.log_prob),
    )
    post = fl.infer(theirs, soft={"Rain": [1, 9]})
    assert fl.infer(ours, soft=soft).sample(20, 0).equals(post.sample(20, 0))
    assert fl.Enumeration(ours).infer(soft=soft).log_evidence == pytest.approx(post.log_evidence)
    data = ours.sample(50, seed=0)
    assert data.equals(theirs.sample(50, seed=0))
    assert_allclose(torch.read(ours.log_prob(data)), theirs.log_prob(data))
    gappy = data.drop(columns="Rain")
    assert_allclose(
        *(fl.fit(net, gappy, max_iter=2, tol=0).log_likelihood for net in (ours, theirs))
    )


def test_bad_input_is_named(torch):
    array, net, hybrid = torch.array, fl.zoo.sprinkler(), fl.BayesNet()
    hybrid.add("A", fl.Tabular(array([0.5, 0.5])))
    hybrid.add("X", fl.Gaussian([0, 1], [1, 1]), ["A"])
    tiny = fl.Factor([A], array([1e-30, 0], np.float32))
    for error, message, call in [
        (fl.ModelError, "holds nan at", lambda: fl.Factor([A], array([1, np.nan]))),
        (fl.ModelError, "needs the shape", lambda: fl.Factor([A], array([1, 2, 3]))),
        (fl.ModelError, "sums to 0.9", lambda: net.add("Z", fl.Tabular(array([0.5, 0.4])))),
        (fl.ModelError, "negative", lambda: fl.MarkovNet([fl.Factor([A], array([1, -1]))])),
        (fl.ModelError, "by zero", lambda: fl.Factor([A], array([1, 1])) / tiny),
        (fl.ModelError, "discrete model", lambda: fl.infer(hybrid)),
        (
            fl.ModelError,
            "tracing",
            lambda: torch.vmap(lambda x: float(fl.Factor([], x)))(array([1])),
        ),
        (fl.RangeError, "beyond torch.float32", lambda: (tiny * tiny).values),
        (fl.ImpossibleEvidence, "zero", lambda: tiny.condition({"A": 1}).normalize()),
        (fl.EvidenceError, "negative", lambda: fl.infer(net, soft={"Rain": array([1, -1])})),
        (fl.EvidenceError, "'Rain'", lambda: fl.infer(net, soft={"Rain": array([1, 1, 1])})),
        (fl.EvidenceError, "Snow", lambda: fl.infer(net, soft={"Snow": array([1, 1])})),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_two_libraries_do_not_mix(torch, jax):
    with pytest.raises(fl.ModelError, match="one kind"):
        fl.einsum("i,i", torch.array([1]), jax.array([1]))
