"""Fits of dynamic networks, against hmmlearn, pykalman and the unrolled network."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pytest import approx
from test_fit import same_cpd, same_model

import factorlab as fl

START, MOVES = np.array([0.6, 0.3, 0.1]), (np.eye(3) + 0.2) / 1.6


def chain(emission):
    dbn = fl.DBN()
    dbn.add("H", fl.Tabular(MOVES), [fl.prev("H")], initial=fl.Tabular(START))
    dbn.add("Y", emission, ["H"])
    return dbn


def system(rng):
    dbn, first = fl.DBN(), fl.Gaussian(np.ones(2), 2 * np.eye(2))
    moves = fl.Gaussian(np.zeros(2), np.eye(2), [[0.7, 0.3], [-0.2, 0.6]])
    dbn.add("H", moves, [fl.prev("H")], initial=first)
    dbn.add("Y", fl.Gaussian(np.zeros(3), np.eye(3), rng.normal(size=(3, 2))), ["H"])
    return dbn


@pytest.mark.parametrize("form", ["categorical", "full", "diag", "spherical", "tied"])
def test_baum_welch_matches_hmmlearn(form):
    peers, rng, lengths = pytest.importorskip("hmmlearn.hmm"), np.random.default_rng(0), [90, 1, 40]
    options = {"n_iter": 5, "tol": -np.inf, "init_params": ""}
    if form == "categorical":
        emission, y = fl.Tabular(rng.dirichlet(np.ones(4), 3)), rng.integers(4, size=(131, 1))
        peer = peers.CategoricalHMM(3, **options)
        peer.emissionprob_ = emission.table
    else:
        y, eyes = rng.normal(size=(131, 2)), np.tile(np.eye(2), (3, 1, 1))
        emission = fl.Gaussian(y[:3], eyes, None, form.replace("tied", "full"), form == "tied")
        peer = peers.GaussianHMM(3, form, covars_prior=0, covars_weight=0, **options)
        covs = {"full": eyes, "diag": np.ones((3, 2)), "spherical": np.ones(3), "tied": eyes[0]}
        peer.means_, peer.covars_ = y[:3], covs[form]
    peer.startprob_, peer.transmat_ = START, MOVES
    peer.fit(y, lengths)
    parts = np.split(y[:, 0] if form == "categorical" else y, np.cumsum(lengths)[:-1])
    fit = fl.fit(chain(emission), [{"Y": part} for part in parts], max_iter=5, tol=0)
    assert fit.log_likelihoods == approx(list(peer.monitor_.history), rel=1e-10)
    assert fit.log_likelihood == approx(peer.score(y, lengths), rel=1e-10)
    assert_allclose(fit.model.cpds["H"].table, peer.transmat_)
    assert_allclose(fit.model.initial["H"].table, peer.startprob_)


def test_linear_systems_match_pykalman():
    peers, rng = pytest.importorskip("pykalman"), np.random.default_rng(0)
    y, dbn = rng.normal(size=(40, 3)).cumsum(0), system(rng)
    moves, sensor, first = dbn.cpds["H"], dbn.cpds["Y"], dbn.initial["H"]
    arrays = moves.weights, sensor.weights, moves.cov, sensor.cov, moves.mean, sensor.mean
    names = ["transition_matrices", "observation_matrices", "transition_covariance"]
    names += ["observation_covariance", "initial_state_mean", "initial_state_covariance"]
    peer = peers.KalmanFilter(*arrays, first.mean, first.cov).em(y, n_iter=4, em_vars=names)
    fit = fl.fit(dbn, {"Y": y}, fixed={"H": ["mean"], "Y": ["mean"]}, max_iter=4, tol=0)
    moves, sensor, first = fit.model.cpds["H"], fit.model.cpds["Y"], fit.model.initial["H"]
    found = moves.weights, sensor.weights, moves.cov, sensor.cov, first.mean, first.cov
    for ours, name in zip(found, names, strict=True):
        assert_allclose(ours, getattr(peer, name), rtol=1e-7)
    assert fit.log_likelihood == approx(peer.loglikelihood(y), rel=1e-10)


@pytest.mark.parametrize("gaps", [0, 0.5])
@pytest.mark.parametrize("linear", [False, True])
def test_forced_weighted_chunks_fit_as_the_unrolled_network(linear, gaps):
    rng, steps, n = np.random.default_rng(0), 4, 20
    dbn = system(rng) if linear else chain(fl.Gaussian([0, 1, 2], [1, 1, 1]))
    data = {"Y": rng.normal(size=(n, steps, 3 if linear else 1))}
    data["H"] = rng.normal(size=(n, steps, 2)) if linear else 1.0 * rng.integers(3, size=(n, steps))
    flags, weights = {v: rng.random((n, steps)) < 0.2 for v in data}, rng.integers(0, 3, n)
    for v, column in data.items():
        column[(rng.random((n, steps)) < gaps) & ~flags[v]] = np.nan

    def wide(columns):
        return {f"{v}@{t}": column[:, t] for v, column in columns.items() for t in range(steps)}

    def long(columns):
        return [{v: column[i] for v, column in columns.items()} for i in range(n)]

    def fit(model, arrange, cut=lambda x: x):
        given = {"weights": cut(weights), "interventions": cut(arrange(flags))}
        return fl.fit(model, cut(arrange(data)), max_iter=2, tol=0, **given)

    whole, expected = fit(dbn, long), fit(dbn.unroll(steps), wide)
    assert whole.log_likelihoods == approx(expected.log_likelihoods)
    for name in data:
        same_cpd(whole.model.initial[name], expected.model.cpds[f"{name}@0"])
        same_cpd(whole.model.cpds[name], expected.model.cpds[f"{name}@1"])
    same_model(fit(dbn, long, lambda x: [x[:1], x[1:1], x[1:]]).model, whole.model)
