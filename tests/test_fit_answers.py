"""Fits with known answers: closed forms, pitfalls, and other libraries."""

import functools
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from builders import network
from numpy.testing import assert_allclose
from pytest import approx
from scipy import stats
from test_fit import part, same_model

import factorlab as fl
from factorlab.cpds.table_learner import TableLearner

EVEN = [[0.5, 0.5], [0.5, 0.5]]


def pair():
    return network(("A", [], EVEN[0]), ("B", ["A"], EVEN))


def lone(cpd):
    net = fl.BayesNet()
    net.add("Y", cpd)
    return net


def mixture(k, d, **options):
    net = network(("Z", [], np.full(k, 1 / k)))
    net.add("Y", fl.Gaussian(np.zeros((k, d)), np.tile(np.eye(d), (k, 1, 1)), **options), ["Z"])
    return net


def regression(d=1, inputs=1):
    net = fl.BayesNet()
    net.add("X", fl.Input(inputs))
    net.add("Y", fl.Gaussian(np.zeros(d), np.eye(d), np.zeros((d, inputs))), ["X"])
    return net


def blobs(n=600, k=4, d=3, seed=0):
    rng = np.random.default_rng(seed)
    return 6 * rng.normal(size=(k, d))[rng.integers(k, size=n)] + rng.normal(size=(n, d))


def test_incomplete_rows_count():
    rows = [(0, 0)] * 3 + [(0, 1), (1, 0)] + [(1, 1)] * 3 + [(1, None)] * 8
    fit = fl.fit(pair(), pd.DataFrame(rows, columns=["A", "B"]), tol=1e-15)
    assert fit.model.cpds["A"].table[1] == approx(0.75)
    assert fit.model.cpds["B"].table[1, 1] == approx(0.75)
    assert (fit.converged, fit.n_parameters, fit.n_cases) == (True, 3, 16)
    assert fit.bic == approx(fit.log_likelihood - 1.5 * math.log(16))
    assert fit.aic == approx(fit.log_likelihood - 3)


def test_empty_counts_and_sequence_joins():
    dbn = fl.DBN()
    dbn.add("S", fl.Tabular([[0.5, 0.5], [0.3, 0.7]]), [fl.prev("S")], initial=fl.Tabular(EVEN[0]))
    fit = fl.fit(dbn, [{"S": [0, 0, 1]}, {"S": []}, {"S": [0, 1]}])
    assert_allclose(fit.model.cpds["S"].table, [[1 / 3, 2 / 3], [0.3, 0.7]])
    assert fit.unseen == {"S": [{"S[t-1]": 1}]}
    assert (fit.iterations, fit.log_likelihood) == (1, approx(math.log(4 / 27)))
    held = fl.fit(dbn, {"S": [0, 0, 1]}, fixed={"S": ["initial"]}).model
    assert held.initial["S"].table[0] == 0.5 == held.cpds["S"].table[0, 0]
    assert fl.fit(dbn, {"S": [0]}).unseen.keys() == {"S"}


def test_variances_do_not_cancel():
    rows = 1e9 + np.array([1.0, 2, 3])
    for data in ({"Y": rows}, [{"Y": rows[:1]}, {"Y": rows[1:]}]):
        assert fl.fit(lone(fl.Gaussian(0, 1)), data).model.cpds["Y"].cov == approx(2 / 3, rel=1e-12)
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 500))
    cpd = fl.fit(regression(), {"X": 1e6 * x, "Y": 1e6 * x + 1e-3 * noise}).model.cpds["Y"]
    assert cpd.cov == approx(
        1e-6 * np.var(noise - np.polyval(np.polyfit(x, noise, 1), x)), rel=1e-5
    )


def test_collapse_is_reported_and_narrow_clusters_are_not():
    with pytest.warns(RuntimeWarning, match="collapsed"):
        fit = fl.fit(lone(fl.Gaussian(0, 1)), {"Y": [5, 5, 5]})
    assert fit.model.cpds["Y"].cov[0] == fit.floored["Y"][0][1] > 0
    rng = np.random.default_rng(0)
    narrow = np.append(1e-3 * rng.normal(size=50), 1e6 + 1e-3 * rng.normal(size=50))
    fit = fl.fit(mixture(2, 1), {"Y": narrow}, init="data", seed=0)
    assert sorted(fit.model.cpds["Y"].cov.ravel()) == approx(sorted(narrow.reshape(2, -1).var(1)))
    line = np.vstack([blobs(50, 1, 2), 40 + np.outer(rng.normal(size=9), [1, 2])])
    with pytest.warns(RuntimeWarning, match="given {'Z'"):
        assert fl.fit(mixture(2, 2), {"Y": line}, init="data", seed=0).converged


def test_zeros_and_exact_relations_stay():
    net = network(("A", [], [0.5, 0.5, 0]))
    assert fl.fit(net, {"A": [0]}, fl.Dirichlet(1)).model.cpds["A"].table == approx(
        [2 / 3, 1 / 3, 0]
    )
    with pytest.raises(fl.ImpossibleEvidence, match=r"rows, counted from 0: 2\."):
        fl.fit(net, {"A": [2, 0, 2]}, weights=[0, 1, 1])
    shift = {"transition": [[0.5, 0.2], [1, 0]], "transition_cov": np.diag([1.0, 0])}
    dbn = fl.zoo.lds(2, emission=[[1, 0]], emission_cov=[[0.1]], **shift)
    cpd = fl.fit(dbn, dbn.sample(300, seed=0)[["obs"]], fixed=["obs"], max_iter=9).model.cpds[
        "state"
    ]
    assert (cpd.weights[1].tolist(), cpd.mean[1], cpd.cov[1].tolist()) == ([1, 0], 0, [0, 0])
    assert cpd.weights[0] == approx([0.5, 0.2], abs=0.15)


def test_bayesian_updating_of_tables():
    data = {"A": np.array([0, 0, 1]), "B": np.array([0, 0, 1])}
    net = network(("A", [], np.ones(3) / 3), ("B", ["A"], [EVEN[0]] * 3))
    fit = fl.fit(net, data, fl.BDeu(1), fixed=["A"])
    assert fit.log_marginal_likelihood == approx(math.log(7 / 32 / 27))
    prior = fl.BDeu(1)
    for i in range(3):
        prior = fl.fit(net, part(data, [i]), prior, fixed=["A"]).posterior
    assert_allclose(prior["B"].counts, fit.posterior["B"].counts)
    with pytest.raises(fl.ModelError, match="complete data"):
        fl.fit(net, {"B": [0]}, prior, seed=0).posterior  # noqa: B018


def test_the_gaussian_marginal_likelihood_is_the_product_of_student_predictions():
    rng, net = np.random.default_rng(0), regression(2, 2)
    data = {"X": rng.normal(size=(6, 2)) + 3, "Y": rng.normal(size=(6, 2))}
    start = fl.NormalInverseWishart([1, 2], 0.5, 4, np.eye(2) + 1, np.eye(2), 2 * np.eye(2), [0, 1])
    prior, total = start, 0
    for i, (x, y) in enumerate(zip(*data.values(), strict=True)):
        offset, dof = x - prior.centre, prior.dof - 1
        spread = 1 + 1 / prior.strength + offset @ np.linalg.solve(prior.precision, offset)
        centre = prior.mean + prior.weights @ offset
        total += stats.multivariate_t(centre, spread * prior.scale / dof, dof).logpdf(y)
        prior = fl.fit(net, part(data, [i]), prior).posterior["Y"]
    fit = fl.fit(net, data, {"Y": start})
    assert fit.log_marginal_likelihood == approx(total)
    assert_allclose(fit.posterior["Y"].scale, prior.scale)
    assert_allclose(fit.model.cpds["Y"].cov, prior.scale / (prior.dof + 2 + 1 + 3))


@pytest.mark.parametrize("form", ["full", "diag", "spherical", "tied"])
@pytest.mark.filterwarnings("ignore:Best performing")
def test_mixtures_match_scikit_learn(form):
    peers, y = pytest.importorskip("sklearn.mixture"), blobs()
    options = {"tied": True} if form == "tied" else {"covariance": form}
    net = network(("Z", [], np.ones(4) / 4))
    net.add("Y", fl.Gaussian(y[:4], np.tile(np.eye(3), (4, 1, 1)), **options), ["Z"])
    ones = {"full": [np.eye(3)] * 4, "diag": np.ones((4, 3)), "spherical": np.ones(4)}
    start = {"means_init": y[:4], "precisions_init": ones.get(form, np.eye(3))}
    peer = peers.GaussianMixture(4, covariance_type=form, reg_covar=0, max_iter=7, tol=0, **start)
    peer.set_params(weights_init=np.ones(4) / 4).fit(y)
    fit = fl.fit(net, {"Y": y}, max_iter=7, tol=0)
    assert_allclose(fit.model.cpds["Y"].mean, peer.means_)
    assert -2 * fit.bic == approx(peer.bic(y))


def test_a_symmetric_start_does_not_stall():
    y = blobs()
    fit = fl.fit(mixture(4, 3), {"Y": y}, seed=0)
    assert "alike" in fit.notes[0]
    assert fit.model.cpds["Y"].cov == approx(np.tile(np.eye(3), (4, 1, 1)), abs=0.4)
    again = fl.fit(mixture(4, 3), {"Y": y}, init="data", restarts=2, seed=1)
    assert again.log_likelihood == approx(fit.log_likelihood, abs=0.1)


@pytest.mark.parametrize("options", [{"dim": 2}, {"symbols": 6}], ids=str)
def test_a_graph_and_data_are_enough_for_an_hmm(options):
    emission = fl.Gaussian(1e3 + 3 * np.eye(3, 2), [np.eye(2)] * 3)
    emission = emission if "dim" in options else (np.eye(3).repeat(2, 1) + 0.1) / 2.6
    truth = fl.zoo.hmm(3, transition=(np.eye(3) + 0.05) / 1.15, emission=emission)
    data = [truth.sample(n, seed=n).drop(columns="state") for n in (700, 300, 1)]
    fit = fl.fit(fl.zoo.hmm(3, **options), data, seed=0)
    assert fit.log_likelihood > fl.ForwardBackward(truth).smooth_batch(data).log_evidence.sum()
    assert not fit.model.cpds["obs"].unset


def test_gradient_and_online_fits_reach_the_optimum_of_em():
    y = blobs(6000, 3, 2) / 2
    start = fl.fit(mixture(3, 2), {"Y": y}, init="data", max_iter=0, seed=0).model
    em = fl.fit(start, {"Y": y}, tol=1e-13, max_iter=2000)
    gradient = fl.fit(start, {"Y": y}, tol=1e-13, method="lbfgs")
    assert gradient.converged
    assert gradient.iterations < em.iterations
    same_model(gradient.model, em.model, 1e-2)
    online = fl.fit(start, ({"Y": y[i : i + 30]} for i in range(0, 6000, 30)), method="online")
    assert online.model.log_prob({"Y": y}).sum() > em.log_likelihood - 40
    assert online.n_cases == 6000
    rare = fl.fit(pair(), iter([{"A": [0] * 200}, {"A": [1], "B": [1]}]), method="online")
    assert 0 < rare.model.cpds["A"].table[1] < 0.05


def test_an_interrupted_fit_keeps_its_last_update():
    def interrupt(fit):
        if fit.iterations == 3:
            raise KeyboardInterrupt

    data, options = {"Y": blobs()}, {"init": "data", "seed": 0, "tol": 0}
    with pytest.raises(KeyboardInterrupt) as caught:
        fl.fit(mixture(5, 3), data, callback=interrupt, **options)
    expected = fl.fit(mixture(5, 3), data, max_iter=3, **options)
    same_model(pickle.loads(pickle.dumps(caught.value.fit)).model, expected.model, 0)


def test_a_falling_objective_is_an_error(monkeypatch):
    monkeypatch.setattr(TableLearner, "update", lambda *_: fl.Tabular([0.1, 0.9]))
    with pytest.raises(fl.RangeError, match="lowered the objective"):
        fl.fit(lone(fl.Tabular([0.5, 0.5])), {"Y": [0, 0, None]})


def test_from_graph():
    frame = pd.DataFrame({"A": ["y", "x", "y", None], "X": [0.5, 1.5, 3, 1], "note": 0})
    net = fl.BayesNet.from_graph({"X": ["A"]}, frame)
    assert (list(net.variables), net.variables["A"].states) == (["A", "X"], ("x", "y"))
    hidden = fl.BayesNet.from_graph({"A": ["H"]}, frame, {"H": 3, "A": ["x", "y", "z"]})
    assert hidden.cpds["A"].table.shape == (3, 3)
    assert pickle.loads(pickle.dumps(hidden)).cpds["A"].unset == {"table"}
    with pytest.raises(fl.ModelError, match="cycle"):
        fl.BayesNet.from_graph({"X": ["A"], "A": ["X"]}, frame)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fixed": ["C"]}, "'C'"),
        ({"fixed": {"A": ["mean"]}}, "no parameter 'mean'"),
        ({"fixed": {"A": None}}, "list of parameters"),
        ({"callback": 1}, "callback"),
        ({"data": lambda: 1}, "int"),
        ({"prior": 1}, "Dirichlet"),
        ({"prior": {"A": fl.NormalInverseWishart()}}, "takes no NormalInverseWishart"),
        ({"prior": fl.Dirichlet([1, 2, 3])}, r"shape \(2,\)"),
        ({"weights": [1, -1]}, "item 1"),
        ({"weights": "w"}, "no column 'w'"),
        ({"weights": [0, 0]}, "positive weight"),
        ({"interventions": {"B": [0, 1]}}, "no value"),
        ({"interventions": {"C": [0, 1]}}, "'C'"),
        ({"init": "random"}, "init must be"),
        ({"tol": -1}, "tol"),
        ({"data": iter([{"A": [0]}])}, "only once"),
        ({"data": [{"A": [0]}, {"A": [7]}]}, "in chunk 1"),
        ({"data": np.zeros((2, 2))}, "ndarray"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(fl.Error, match=message):
        fl.fit(pair(), **{"data": {"A": [0, 1], "B": [0, None]}} | options)


def test_a_softmax_learns_from_samples_of_its_missing_inputs():
    def logistic(slope):
        net = lone(fl.Gaussian(0, 1))
        net.add("C", fl.Softmax([[0], [slope]], [0, 0]), ["Y"])
        return net

    data = logistic(2).sample(400, seed=0)
    whole = fl.fit(logistic(0), data).model.cpds["C"].weights
    data.loc[(data["C"] == 1) & (data.index % 2 == 0), "Y"] = np.nan  # dropping would bias it
    with pytest.raises(fl.ModelError, match="LikelihoodWeighting"):
        fl.fit(logistic(0), data)
    engine = functools.partial(fl.LikelihoodWeighting, samples=100, seed=0)
    cpd = fl.fit(logistic(0), data, engine=engine, max_iter=8).model.cpds["C"]
    assert np.diff(cpd.weights, axis=0) == approx(np.diff(whole, axis=0), abs=0.3)
    assert np.diff(cpd.bias) == approx(0, abs=0.3)


@pytest.mark.parametrize("k", [2, 4])
def test_probabilistic_pca_reaches_its_closed_form_on_unscaled_data(k):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 20)) * np.append([600, 80, 20, 6], np.full(16, 0.5)) + 100
    spectrum = np.linalg.eigvalsh(np.cov(x.T, bias=True))
    spectrum[:-k] = spectrum[:-k].mean()
    best = -250 * np.log(2 * np.pi * np.e * spectrum).sum()
    fit = fl.fit(fl.zoo.probabilistic_pca(k, 20), {"x": x}, seed=0)
    assert fit.converged
    assert fit.log_likelihood == approx(best, abs=0.05)


def test_an_interrupt_keeps_the_best_of_earlier_starts():
    seen = []

    def interrupt(fit):
        seen.append(fit)
        if len(seen) == 31:
            raise KeyboardInterrupt

    data = {"Y": blobs()}
    start = fl.fit(mixture(5, 3), data, init="data", seed=0).model
    with pytest.raises(KeyboardInterrupt) as caught:
        fl.fit(start, data, max_iter=30, tol=0, restarts=3, seed=1, callback=interrupt)
    assert caught.value.fit.log_likelihood == seen[29].log_likelihood > seen[30].log_likelihood


def test_gradient_fitting_goes_on_after_a_collapse():
    y = np.append(np.random.default_rng(0).normal(size=50), [9, 9, 9])
    net = network(("Z", [], EVEN[0]))
    net.add("Y", fl.Gaussian([0, 8], [1, 1]), ["Z"])
    with pytest.warns(RuntimeWarning, match="collapsed"):
        fit = fl.fit(net, {"Y": y}, method="lbfgs")
    assert fit.model.cpds["Y"].mean.ravel() == approx([y[:50].mean(), 9])


def test_the_first_slice_has_its_own_prior_and_name():
    dbn, data = fl.DBN(), {"S": [0, 0, 1]}
    dbn.add("S", fl.Tabular(EVEN), [fl.prev("S")], initial=fl.Tabular(EVEN[0]))
    sticky = fl.fit(dbn, data, {"S": fl.Dirichlet([[7, 1], [1, 3]])}).model
    assert_allclose(sticky.cpds["S"].table, [[0.8, 0.2], [0.25, 0.75]])
    assert_allclose(sticky.initial["S"].table, [1, 0])
    assert fl.fit(dbn, data, {"S": fl.Dirichlet(1)}).model.initial["S"].table[0] == approx(2 / 3)
    held = fl.fit(dbn, {"S": [0, 0]}, fixed=["S@0"]).model
    assert (held.initial["S"].table[0], held.cpds["S"].table[0, 0]) == (0.5, 1)
    with pytest.raises(fl.ModelError, match="'initials'"):
        fl.fit(dbn, data, fixed={"S": ["initials"]})
    with pytest.raises(fl.ModelError, match="shape"):
        fl.fit(dbn, data, {"S": fl.Dirichlet([1, 2, 3])})
    assert fl.fit(dbn, data, fixed=None).n_parameters == 3


def test_interventions_may_be_an_array():
    data = pd.DataFrame({"B": [0, 1, 1], "A": [0, 0, 1]})
    model = fl.fit(pair(), data, interventions=np.eye(3, 2, dtype=bool)).model
    assert (model.cpds["A"].table[0], model.cpds["B"].table[0, 1]) == (0.5, 1)


def test_a_penalty_that_nothing_takes_is_refused():
    with pytest.raises(fl.ModelError, match="'Y' takes no L2"):
        fl.fit(regression(), {"X": [0, 1, 2], "Y": [1, 0, 4]}, fl.L2(1))


def test_a_start_that_overflows_is_drawn_again():
    net = fl.BayesNet()
    net.add("X", fl.Input(1))
    net.add("Y", fl.GLM("poisson", [1], 0), ["X"])
    fit = fl.fit(net, {"X": [0, 0, 1e5, 1e5, 1e5], "Y": [1, 3, 4, 6, None]}, seed=0, tol=1e-12)
    assert fit.log_likelihood == approx(stats.poisson([2, 2, 5, 5]).logpmf([1, 3, 4, 6]).sum())


@pytest.mark.parametrize("slope", [0.1, 0.7, 3.3])
def test_a_collapse_behind_hidden_parents_is_no_fall(slope):
    net = fl.BayesNet()
    net.add("X", fl.Gaussian(0, 1))
    net.add("Y", fl.Gaussian(0, 1e-12, slope), ["X"])
    data, fixed = {"X": [0, None], "Y": [0, None]}, {"X": True, "Y": ["weights"]}
    with pytest.warns(RuntimeWarning, match="collapsed"):
        assert fl.fit(net, data, fixed=fixed, max_iter=25).floored.keys() == {"Y"}


def test_small_chunks_starve_no_component_of_an_online_fit():
    y = blobs(3000, 5, 20)
    batch = fl.fit(mixture(5, 20), {"Y": y}, init="data", seed=0, max_iter=3)
    online = fl.fit(batch.model, ({"Y": rows} for rows in np.split(y, 60)), method="online")
    assert online.model.cpds["Z"].table == approx(batch.model.cpds["Z"].table, abs=0.03)


def test_many_complete_rows_give_their_weighted_frequencies():
    net = fl.BayesNet.random(12, 3, 3, seed=0)
    data = net.sample(9000, seed=0).assign(w=np.random.default_rng(0).random(9000))
    for name, cpd in fl.fit(net, data, fl.Dirichlet(1), weights="w").model.cpds.items():
        counts = np.ones(cpd.table.shape)
        np.add.at(counts, tuple(data[[*net.parents(name), name]].to_numpy().T), data["w"])
        assert_allclose(cpd.table, counts / counts.sum(-1, keepdims=True))
