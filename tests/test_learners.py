"""How regressions, noisy gates and trees learn."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

import factorlab as fl
from factorlab.cpds import design, newton
from factorlab.cpds.learner import Block, Reads, Setting

D, X = fl.Variable("D", 2), fl.Variable("X", dim=2)


def causes(n):
    return [fl.Variable(f"C{i}", 2) for i in range(n)]


def descending(seed):
    cpd = fl.NoisyMax.random([2] * 7, 3, seed=seed)
    return fl.NoisyMax([table[:, ::-1] for table in cpd.effects], cpd.leak[::-1], descending=True)


# Each makes a CPD from a seed, and lists its parents.
FAMILIES = {
    "softmax": (lambda s: fl.Softmax.random(3, [2], 2, s), [D, X]),
    "logistic": (lambda s: fl.Softmax.random(2, [2], 2, s), [X, D]),
    "poisson": (lambda s: fl.GLM.random("poisson", [2], 2, seed=s), [D, X]),
    "gamma": (lambda s: fl.GLM.random("gamma", [2], 2, seed=s), [D, X]),
    "binomial": (lambda s: fl.GLM.random("binomial", [2], 2, seed=s), [D, X]),
    "mlp": (lambda s: fl.MLP.random([2, 3, 2, 3], [2], activation="logistic", seed=s), [D, X]),
    "mlp mean": (lambda s: fl.MLP.random([2, 3, 2], [2], continuous=True, seed=s), [D, X]),
    "tree": (lambda s: fl.Tree.random([D, X], 3, seed=s), [D, X]),
    "tree mean": (lambda s: fl.Tree.random([D, X], 2, True, seed=s), [D, X]),
    "or table": (lambda s: fl.NoisyOr.random(3, seed=s), causes(3)),
    "or chain": (lambda s: fl.NoisyOr.random(6, seed=s), causes(6)),
    "max table": (lambda s: fl.NoisyMax.random([2, 2], 3, seed=s), causes(2)),
    "max chain": (descending, causes(7)),
    "gate table": (lambda s: fl.Deterministic.nand(0.1 + s % 3 / 10), causes(2)),
    "gate chain": (lambda s: fl.Deterministic.xor(0.1 + s % 3 / 10), causes(6)),
    "function": (lambda s: fl.Deterministic(lambda *c: sum(c), 0.1 + s % 3 / 10), causes(2)),
    "function mean": (lambda s: fl.Deterministic(lambda d, x: d * x[0], 1 + s % 3), [D, X]),
}


def network(cpd, parents, states=None):
    net = fl.BayesNet()
    for v in parents:
        net.add(v.name, fl.Tabular([0.6, 0.4]) if v.discrete else fl.Gaussian([0, 0], np.eye(2)))
    net.add("Y", cpd, [v.name for v in parents], states)
    return net


def family(name, seed):
    return network(FAMILIES[name][0](seed), FAMILIES[name][1])


def with_gaps(data, rng):
    discrete = [name for name in data if name[0] in "CD"]
    return data.assign(**{name: data[name].mask(rng.random(len(data)) < 0.4) for name in discrete})


@pytest.mark.parametrize("name", FAMILIES)
@settings(max_examples=2)
@given(seed=st.integers(0, 999), penalised=st.booleans())
def test_em_never_lowers_its_objective(name, seed, penalised):
    data = with_gaps(family(name, seed).sample(60, seed=seed), np.random.default_rng(seed))
    start = family(name, seed + 1)
    prior = [fl.L2(1), fl.Dirichlet(1)] if penalised else None
    fit = fl.fit(start, data, prior, max_iter=3, tol=0)  # which raises if the objective falls
    assert fit.log_likelihood == pytest.approx(fit.model.log_prob(data).sum())
    assert penalised or (np.diff([*fit.log_likelihoods, fit.log_likelihood]) > -1e-7).all()
    assert penalised or fit.log_likelihood > start.log_prob(data).sum()


@pytest.mark.parametrize("name", FAMILIES)
def test_gradients_match_finite_differences(name):
    rng, net = np.random.default_rng(0), family(name, 0)
    child, parents, cpd, factors = net.nodes()[-1]
    learner = cpd.learner(Setting(child, parents, frozenset(cpd.learnable)))
    prior = fl.L2(0.7) if fl.L2 in learner.priors else fl.Dirichlet(0.7)
    learner = cpd.learner(Setting(child, parents, frozenset(cpd.learnable), prior))
    if learner.reads is Reads.ROWS:
        data = net.sample(50, seed=0)
        *given, value = (
            data[v.name if v.discrete else v.columns].to_numpy() for v in (*parents, child)
        )
        statistics = design.OneBlock(Block(value, given, rng.random(50)))
    else:
        statistics = tuple(rng.random(f.values.shape) * (f.values > 0) for f in factors)
    size, at, gradient = learner.chart(cpd, statistics)

    def objective(vector):
        return learner.log_likelihood(at(vector), statistics) + learner.log_prior(at(vector))

    point, way = 0.3 * rng.normal(size=size), 1e-6 * rng.normal(size=size)
    change = (objective(point + way) - objective(point - way)) / 2
    assert gradient(point, statistics) @ way == pytest.approx(change, rel=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
def test_the_distribution_is_recovered_from_unset_parameters(name):
    true = family(name, 4)
    data, fresh = true.sample(2000, seed=0), true.sample(2000, seed=1)
    start = FAMILIES[name][0](4 if "tree" in name else 5).marked(unset=True)
    start = pickle.loads(pickle.dumps(start)) if "function" not in name else start
    fit = fl.fit(network(start, FAMILIES[name][1]), data, [fl.L2(0.3)], seed=0)
    assert not fit.model.cpds["Y"].unset
    assert fit.log_likelihood > true.log_prob(data).sum() - 1
    assert fit.model.log_prob(fresh).mean() > true.log_prob(fresh).mean() - 0.03


@pytest.mark.parametrize("name", ["softmax", "gamma", "mlp mean", "tree mean"])
def test_chunks_fit_as_the_whole_does(name, monkeypatch):
    data = with_gaps(family(name, 0).sample(90, seed=0), np.random.default_rng(0))
    whole = fl.fit(family(name, 0), data, fl.L2(1), max_iter=1)
    monkeypatch.setattr(design, "KEPT_CELLS", 0)
    parts = fl.fit(family(name, 0), [data[:50], data[50:]], fl.L2(1), max_iter=1)
    assert parts.log_likelihood == pytest.approx(whole.log_likelihood, rel=1e-6)


def classified(classes, inputs=3, n=400):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n, inputs))
    return x, (x @ rng.normal(size=(inputs, classes)) + rng.gumbel(size=(n, classes))).argmax(1)


@pytest.mark.parametrize("products", [0, 1000])
@pytest.mark.parametrize(("classes", "strength"), [(2, 0), (4, 0), (4, 3)])
def test_softmax_reaches_what_scikit_learn_does(classes, strength, products, monkeypatch):
    linear = pytest.importorskip("sklearn.linear_model")
    monkeypatch.setattr(newton, "PRODUCTS", products)
    (x, y), weights = classified(classes), np.arange(400) % 3
    peer = linear.LogisticRegression(C=1 / strength if strength else np.inf, tol=1e-12)
    peer.fit(x + 1, y, weights)
    model = fl.zoo.logistic_regression(3, classes)
    fit = fl.fit(model, {"x": x + 1, "y": y}, fl.L2(strength), weights=weights)
    found = fit.model.cpds["y"].weights
    assert (np.diff(found, axis=0) if classes == 2 else found) == pytest.approx(
        peer.coef_, abs=1e-5
    )
    assert (fit.converged, fit.notes, fit.n_parameters) == (True, (), 4 * (classes - 1))


def test_units_constants_and_copies_change_nothing():
    x, y = classified(3)
    plain = fl.fit(fl.zoo.logistic_regression(3, 3), {"x": x, "y": y})
    odd = np.column_stack([x * [1e-9, 1, 1e9] + [0, 1e7, 0], np.full(400, 0.1), 3 * x[:, 0]])
    model = fl.zoo.logistic_regression(5, 3, weights=np.eye(3, 5), bias=np.zeros(3))
    fit = fl.fit(model, {"x": odd, "y": y})
    assert (fit.log_likelihood, fit.notes) == (pytest.approx(plain.log_likelihood), ())


@pytest.mark.parametrize("products", [0, 1000])
@pytest.mark.parametrize("classes", [2, 3])
def test_separable_data_end_cleanly_and_are_reported(classes, products, monkeypatch):
    monkeypatch.setattr(newton, "PRODUCTS", products)
    model, x = fl.zoo.logistic_regression(1, classes), np.arange(30.0)
    whole = {"x": x, "y": np.arange(30) * classes // 30}
    partly = {"x": 1.0 * (x < 3), "y": np.arange(30) % classes * (x >= 3)}
    for data in whole, partly:
        assert "separable" in fl.fit(model, data).notes[0]
        assert not fl.fit(model, data, fl.L2(0.1)).notes
    assert -1e-8 < fl.fit(model, whole).log_likelihood <= 0


@pytest.mark.parametrize("name", ["poisson", "gamma", "binomial"])
@pytest.mark.parametrize("bias", [0.0, 15.0])
def test_glms_reach_what_statsmodels_does(name, bias):
    sm = pytest.importorskip("statsmodels.api")
    extra = {"gamma": {"shape": 3}, "binomial": {"trials": 10**7}}.get(name, {})
    data = network(fl.GLM(name, [0.5, -0.3], bias, **extra), [X]).sample(300, seed=0)
    cpd = fl.fit(network(fl.GLM(name, [9, 9], 0, **extra), [X]), data).model.cpds["Y"]
    kinds = (
        sm.families.Poisson(),
        sm.families.Gamma(sm.families.links.Log()),
        sm.families.Binomial(),
    )
    y = np.c_[data.Y, 10**7 - data.Y] if name == "binomial" else data.Y
    kind = kinds[["poisson", "gamma", "binomial"].index(name)]
    peer = sm.GLM(y, sm.add_constant(data[X.columns].to_numpy()), kind).fit(tol=1e-12)
    assert [cpd.bias, *cpd.weights] == pytest.approx(list(peer.params), abs=1e-6)
    if name == "gamma":
        assert cpd.shape == pytest.approx(scipy.stats.gamma.fit(data.Y / peer.mu, floc=0)[0])


def test_glm_data_at_the_edge_are_named():
    counts = network(fl.GLM("poisson", None, 0.0), [])
    assert "separable" in fl.fit(counts, {"Y": [0, 0, 0]}).notes[0]
    assert "no spread" in fl.fit(network(fl.GLM("gamma", None, 0, 1), []), {"Y": [2, 2]}).notes[0]
    with pytest.raises(fl.ImpossibleEvidence):
        fl.fit(counts, {"Y": [1, 2.5]})


@pytest.mark.parametrize(
    ("name", "held", "moved"),
    [
        ("softmax", "bias", "weights"),
        ("poisson", "weights", "bias"),
        ("gamma", "shape", "bias"),
        ("mlp mean", "biases", "cov"),
        ("or table", "leak", "strengths"),
        ("max chain", "effects", "leak"),
    ],
)
def test_fixed_parameters_stay(name, held, moved):
    start = family(name, 1)
    fit = fl.fit(start, family(name, 0).sample(80, seed=0), fl.L2(5), {"Y": [held]}, max_iter=2)
    before, after = start.cpds["Y"], fit.model.cpds["Y"]
    np.testing.assert_equal(getattr(after, held), getattr(before, held))
    assert not np.allclose(getattr(after, moved), getattr(before, moved))


def test_parent_states_without_data_stay():
    start = family("softmax", 1)
    fit = fl.fit(start, family("softmax", 0).sample(200, seed=0).query("D == 0"))
    assert fit.unseen["Y"] == [{"D": 1}]
    assert (fit.model.cpds["Y"].weights[1] == start.cpds["Y"].weights[1]).all()


def test_an_mlp_fits_a_curve_in_any_units():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, (200, 2))
    y = np.sin(2 * x[:, 0]) + 0.1 * rng.normal(size=200)
    start = network(fl.MLP.random([2, 4, 1], continuous=True, seed=0), [X])
    fit = fl.fit(start, {"X": x * [1e5, 1e-4] + 1e3, "Y": 1e6 * y + 1e8}, fixed=["X"])
    assert fit.model.cpds["Y"].cov.item() ** 0.5 == pytest.approx(1e5, rel=0.2)


@pytest.mark.parametrize("name", ["mlp mean", "tree mean", "function mean"])
def test_a_hidden_gaussian_child_learns_through_its_own_child(name):
    true, start = family(name, 0), family(name, 1)
    d = true.variables["Y"].dim
    for net in true, start:
        net.add("Z", fl.Gaussian(np.zeros(d), np.eye(d), np.eye(d)).marked(fixed=True), ["Y"])
    data = true.sample(100, seed=0).drop(columns=true.variables["Y"].columns)
    fit = fl.fit(start, data, max_iter=4, tol=0)
    assert (np.diff([*fit.log_likelihoods, fit.log_likelihood]) > 0).all()


def test_a_noisy_or_of_a_hundred_parents_some_of_them_hidden():
    true, start, rng = fl.BayesNet(), fl.BayesNet(), np.random.default_rng(0)
    strengths = rng.uniform(0.1, 0.9, 100) * (np.arange(100) != 7)
    for net, each in (true, strengths), (start, 0.5 * (strengths > 0)):
        for i in range(100):
            net.add(f"C{i}", fl.Tabular([0.98, 0.02]).marked(fixed=True))
        net.add("Y", fl.NoisyOr(each, 0.05), list(net.variables))
    data = true.sample(6000, seed=0).drop(columns=["C0", "C1"])
    fit = fl.fit(start, data, tol=1e-5)
    assert fit.log_likelihood > true.log_prob(data).sum()
    assert fit.n_parameters == 100
    assert fit.model.cpds["Y"].strengths[7] == 0
    assert np.abs(fit.model.cpds["Y"].strengths - strengths)[2:].mean() < 0.08


def test_a_small_noisy_or_reaches_its_closed_form():
    data = {"C0": [0] * 10 + [1] * 10, "Y": [1] * 2 + [0] * 8 + [1] * 6 + [0] * 4}
    cpd = fl.fit(network(fl.NoisyOr([0.9], 0.01), causes(1)), data).model.cpds["Y"]
    assert (cpd.leak, *cpd.strengths) == pytest.approx((0.2, 0.5), abs=1e-6)


def test_a_gate_keeps_its_labels_and_exact_cpds_pass_through():
    net = network(fl.Multiplexer(), causes(3))
    net.add("G", fl.Deterministic.and_(0.4), ["C1", "Y"], ["yes", "no"])
    data = {"C0": [0] * 4, "C1": [1] * 4, "G": ["yes", "yes", "yes", "no"]}
    fitted = pickle.loads(pickle.dumps(fl.fit(net, data).model))
    assert fitted.cpds["G"].noise == pytest.approx(0.25)
    assert fl.infer(fitted).marginal("G")["yes"] == pytest.approx(0.75)


def test_a_tree_grows_the_splits_that_are_there():
    rng = np.random.default_rng(0)
    x, d = rng.normal(size=(1500, 2)), rng.integers(2, size=1500)
    steps = pd.DataFrame({"D": d, "X[0]": x[:, 0], "X[1]": x[:, 1]})
    steps["Y"] = np.where(x[:, 1] > 0.5, 5 + 4 * d, 0) + rng.normal(size=1500)
    tree = fl.fit(network(fl.Tree(fl.Gaussian(0, 1), 4), [D, X]), steps).model.cpds["Y"]
    assert (tree.root.parent, tree.root.component, len(tree.leaves)) == (1, 1, 3)
    assert tree.root.thresholds == pytest.approx([0.5], abs=0.02)
    assert [leaf.mean[0] for leaf in tree.leaves] == pytest.approx([0, 5, 9], abs=0.2)

    xor = fl.Tree(fl.Tabular([0.5, 0.5]), max_depth=3)  # no single split gains anything
    data = network(fl.Deterministic.xor(0.1), causes(2)).sample(500, seed=0)
    for gappy in data, with_gaps(data, rng):
        fit = fl.fit(network(xor, causes(2)), gappy, fl.Dirichlet(1), restarts=2, seed=0)
        assert len(fit.model.cpds["Y"].leaves) == 4
    noise = data.assign(Y=rng.integers(2, size=500))
    assert not fl.fit(network(xor, causes(2)), noise).model.cpds["Y"].splits


def test_a_shared_leaf_is_fitted_once():
    leaf = fl.Tabular([0.5, 0.5, 0])
    tree = fl.Tree(fl.Split(0, [leaf, fl.Split(1, [leaf, fl.Tabular([0.2, 0.3, 0.5])])]))
    fit = fl.fit(network(tree, causes(2)), {"C0": [0, 0, 1], "C1": [0, 1, 0], "Y": [0, 0, 1]})
    first, second = (leaf.table for leaf in fit.model.cpds["Y"].leaves)
    assert [*first, *second] == pytest.approx([2 / 3, 1 / 3, 0, 0.2, 0.3, 0.5])
    assert any("no data reach 1" in note for note in fit.notes)


def test_a_start_beyond_float64_is_only_badly_scaled():
    data, y = {"X": 1e6 * np.arange(12.0).reshape(6, 2)}, [1, 2, 0, 3, 5, 4]
    starts = (network(fl.GLM("poisson", [w, w], 0), [X]) for w in (0, 1))
    calm, wild = (fl.fit(start, data | {"Y": y}, fixed=["X"]) for start in starts)
    assert wild.log_likelihood == pytest.approx(calm.log_likelihood)
    assert wild.log_likelihoods[0] == pytest.approx(
        fl.fit(calm.model, data | {"Y": y}, fixed=["X"], init="data").log_likelihoods[0]
    )


def test_an_mlp_through_every_case_is_held_off_collapse():
    start = network(fl.MLP.random([2, 3, 1], continuous=True, seed=0), [X])
    with pytest.warns(RuntimeWarning, match="collapsed"):
        fit = fl.fit(start, {"X": np.eye(3, 2), "Y": [0, 1, 5]}, fixed=["X"])
    assert fit.model.cpds["Y"].cov.item() == pytest.approx(1e-12 * np.var([0, 1, 5]))


@pytest.mark.parametrize("rows", [30, 200])
@pytest.mark.parametrize("family", ["softmax", "poisson"])
def test_many_inputs_reach_a_zero_gradient(family, rows):
    rng, model = np.random.default_rng(0), fl.BayesNet()
    x, y, c = 3 + rng.normal(size=(rows, 60)), rng.integers(3, size=rows), np.arange(rows) % 2
    start = (
        fl.GLM.random(family, [3], 60, seed=0)
        if family == "poisson"
        else fl.Softmax.random(3, [3], 60, seed=0)
    )
    model.add("X", fl.Input(dim=60))
    model.add("C", fl.Input(), states=3)
    model.add("Y", start, ["X", "C"])
    fit = fl.fit(model, {"X": x, "C": c, "Y": y}, fl.L2(2))
    found = fit.model.cpds["Y"]
    assert fit.unseen == {"Y": [{"C": 2}]}
    for state in range(3):
        mean = np.exp(x[c == state] @ found.weights[state].T + found.bias[state])
        seen = y[c == state]
        if family == "softmax":
            mean, seen = mean / mean.sum(1, keepdims=True), np.eye(3)[seen]
        assert (seen - mean).sum(0) == pytest.approx(0, abs=1e-5)
        assert (seen - mean).T @ x[c == state] == pytest.approx(2 * found.weights[state], abs=1e-5)


def test_values_outside_a_glm_s_support_are_named_also_among_gaps():
    model, x = network(fl.GLM("gamma", [0, 0], 0, shape=2), [X]), np.eye(4, 2)
    for last, message in (3, "the value -1"), (None, "rows, counted from 0: 1"):
        with pytest.raises(fl.ImpossibleEvidence, match=message):
            fl.fit(model, {"X": x, "Y": [1, -1, 2, last]}, fixed=["X"])
    assert fl.fit(model, {"X": x}, init="data", seed=0).model.cpds["Y"].shape == 2
