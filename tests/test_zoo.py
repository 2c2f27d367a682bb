"""From a model of the zoo and data alone, a good fit."""

import itertools

import numpy as np
import pytest

import factorlab as fl
from factorlab import zoo

RNG = np.random.default_rng(0)
LOADINGS = RNG.normal(size=(6, 2))
LINKS = np.kron(np.eye(2), np.ones((3, 1))) + np.eye(6, 2, 1)
SOURCE = fl.Gaussian([-1, 1], [0.1, 0.1])
GATE = fl.Softmax([[-3], [3]], [0, 0])
INNER = fl.Softmax([[[-3], [3]]] * 2, [[-6, 6], [6, -6]])

# The builder, its arguments, the true parameters, and the columns that are observed.
MODELS = [
    (
        zoo.gaussian_mixture,
        (3, 2),
        {"mean": [[0, 0], [5, 0], [0, 5]], "proportions": [0.2, 0.3, 0.5]},
        "x",
    ),
    (zoo.factor_analysis, (2, 6), {"weights": LOADINGS, "cov": np.diag(np.arange(1, 7) / 9)}, "x"),
    (zoo.probabilistic_pca, (2, 6), {"weights": 3 * LOADINGS}, "x"),
    (
        zoo.mixture_of_factor_analysers,
        (2, 1, 6),
        {"weights": 2 * LOADINGS.T, "mean": 4 * LOADINGS.T[::-1], "proportions": [0.4, 0.6]},
        "x",
    ),
    (
        zoo.independent_factor_analysis,
        (2, 6),
        {"weights": 2 * LOADINGS, "densities": SOURCE, "proportions": [[0.5, 0.5]] * 2},
        "x",
    ),
    (zoo.tree_autoregression, (2,), {"weights": [2, -1]}, "x_"),
    (
        zoo.cluster_weighted_regression,
        (2, 1),
        {"density": SOURCE, "proportions": [0.5, 0.5]},
        "^[xy]",
    ),
    (
        zoo.mixture_of_experts,
        (2, 1),
        {"gate": GATE, "response": fl.Gaussian([0, 1], [0.1, 0.1], [-1, 2])},
        "^[xy]",
    ),
    (
        zoo.hierarchical_mixture_of_experts,
        ([2, 2], 1),
        {
            "gates": [GATE, INNER],
            "response": fl.Gaussian([[4, 0], [0, 4]], np.full((2, 2), 0.05), [[1, -1], [1, -1]]),
        },
        "^[xy]",
    ),
    (
        zoo.qmr,
        (2, 6),
        {"strengths": 0.4 * LINKS + 0.4 * (LINKS > 0), "prevalences": 0.3, "leaks": 0.05},
        "F",
    ),
]


@pytest.mark.parametrize(
    ("make", "sizes", "truth", "seen"), MODELS, ids=[m[0].__name__ for m in MODELS]
)
def test_a_fit_is_as_good_as_the_truth(make, sizes, truth, seen):
    true = make(*sizes, **truth, seed=0)
    inputs = {"x": np.linspace(-4, 4, 400)} if "experts" in make.__name__ else None
    data = true.sample(400, inputs, seed=0).filter(regex=seen)
    fit = fl.fit(make(*sizes), data, seed=0, tol=1e-4)
    assert fit.log_likelihood > true.log_prob(data).sum()


def test_a_tree_is_fitted_from_its_leaves_alone():
    true = zoo.tree_autoregression(2, weights=[2, -1], seed=0)
    data = true.sample(400, seed=0).filter(regex="x_._.")
    fit = fl.fit(zoo.tree_autoregression(2), data, seed=0)
    assert fit.log_likelihood > true.log_prob(data).sum()


def test_given_parameters_are_set_and_the_latent_prior_is_fixed():
    model = zoo.factor_analysis(2, 6, weights=LOADINGS, seed=0)
    assert model.cpds["x"].unset == {"mean", "cov"}
    fit = fl.fit(model, model.sample(50, seed=0).filter(like="x"), max_iter=2, seed=0)
    assert (fit.model.cpds["z"].cov == np.eye(2)).all()
    assert fit.n_parameters == 6 + 12 + 6


def test_closed_forms_are_those_of_scikit_learn():
    linear, bayes = (pytest.importorskip(f"sklearn.{m}") for m in ("linear_model", "naive_bayes"))
    rng = np.random.default_rng(0)
    x, y, colour = rng.normal(size=(90, 3)), rng.normal(size=(90, 2)), rng.integers(3, size=90)
    cpd = fl.fit(zoo.linear_regression(3, 2), {"x": x, "y": y}).model.cpds["y"]
    assert cpd.weights == pytest.approx(linear.LinearRegression().fit(x, y).coef_)
    kind = (x[:, 0] > y[:, 0]).astype(int)
    for features, columns, peer in [
        ([fl.Variable("f", dim=3)], x, bayes.GaussianNB(var_smoothing=0)),
        ({"f": 3}, colour[:, None], bayes.CategoricalNB(alpha=0)),
    ]:
        model = fl.fit(zoo.naive_bayes(2, features), {"class": kind, "f": columns}).model
        found = fl.JunctionTree(model).infer_batch({"f": columns}).marginal("class").values
        assert found == pytest.approx(peer.fit(columns, kind).predict_proba(columns))


def test_latent_models_reach_what_scikit_learn_does():
    linear, mixture = (pytest.importorskip(f"sklearn.{m}") for m in ("decomposition", "mixture"))
    x = zoo.factor_analysis(2, 6, weights=LOADINGS, seed=0).sample(300, seed=0).filter(like="x")
    blobs = x + 6 * np.eye(3, 6)[np.arange(300) % 3]
    for model, peer, data in [
        (zoo.factor_analysis(2, 6), linear.FactorAnalysis(2, svd_method="lapack"), x),
        (zoo.probabilistic_pca(2, 6), linear.PCA(2), x),
        (zoo.gaussian_mixture(3, 6), mixture.GaussianMixture(3, random_state=0), blobs),
    ]:
        assert fl.fit(model, data, seed=0).log_likelihood > 300 * peer.fit(data).score(data) - 0.2


def test_fields_have_the_weights_that_they_state():
    rng = np.random.default_rng(0)
    field, pairs = rng.normal(size=(2, 3)), np.triu(rng.normal(size=(6, 6)), 1)
    bits = np.array(list(itertools.product([0, 1], repeat=6)))
    s = 2 * bits.reshape(-1, 2, 3) - 1
    ring = (s * np.roll(s, 1, 2)).sum((1, 2)) + (s[:, 0] * s[:, 1]).sum(1)
    equal = (s[..., 1:] == s[..., :-1]).sum((1, 2)) + (s[:, 0] == s[:, 1]).sum(1)
    for model, logs in [
        (
            zoo.ising(2, 3, coupling=0.3, field=field, periodic=True),
            0.3 * ring + (s * field).sum((1, 2)),
        ),
        (zoo.potts(2, 3, 2, coupling=-0.5, field=[0, 0.2]), -0.5 * equal + 0.2 * bits.sum(1)),
        (
            zoo.boltzmann_machine(4, 2, coupling=pairs + pairs.T, field=field.ravel()),
            (bits @ pairs * bits).sum(1) + bits @ field.ravel(),
        ),
        (
            zoo.boltzmann_machine(2, 4, restricted=True, coupling=pairs[:2, 2:]),
            (bits[:, :2] @ pairs[:2, 2:] * bits[:, 2:]).sum(1),
        ),
    ]:
        joint = fl.infer(model).marginal(*model.variables).values.ravel()
        assert joint == pytest.approx(np.exp(logs) / np.exp(logs).sum())


def test_a_tied_grid_is_recovered_through_gaps():
    data = fl.infer(zoo.ising(3, 4, coupling=0.4, field=-0.1)).sample(1500, seed=0)
    fit = fl.fit(zoo.ising(3, 4), data.mask(np.random.default_rng(0).random(data.shape) < 0.3))
    weights = [features.weights.item() for features in fit.model.features.values()]
    assert (fit.n_parameters, weights) == (2, pytest.approx([-0.1, 0.4], abs=0.03))
    assert [len(stack.scopes) for stack in zoo.potts(64).stacks] == [64 * 64, 2 * 64 * 63]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: zoo.gaussian_mixture(2, 3, mean=[1, 2]), r"mean needs the shape \(2, 3\)"),
        (lambda: zoo.factor_analysis(0, 3), "factors"),
        (lambda: zoo.naive_bayes(2, ["a"]), "features"),
        (lambda: zoo.hierarchical_mixture_of_experts(2, 1), "branching"),
        (lambda: zoo.ising(2, 2, field=[1, 2, 3]), "field"),
        (lambda: zoo.boltzmann_machine(2, coupling=[[0, 1], [2, 0]]), "symmetric"),
        (lambda: zoo.tree_autoregression(50), "memory"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(fl.Error, match=message):
        build()


@pytest.mark.parametrize("case", MODELS, ids=lambda case: case[0].__name__)
def test_a_call_always_gives_the_same_model(case):
    build, arguments, *_ = case
    inputs = {"x": np.ones(3)} if "experts" in build.__name__ else None
    first, second, other = (
        build(*arguments, **seed).sample(3, inputs=inputs, seed=0) for seed in ({}, {}, {"seed": 1})
    )
    assert first.equals(second)
    assert not first.equals(other)
