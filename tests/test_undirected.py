"""Markov networks and CRFs, against sums over every assignment."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import factorlab as fl
from factorlab.learning import likelihood, reading
from factorlab.learning.likelihood import Likelihood
from factorlab.models.fields import steps

A, B, C = fl.Variable("A", ["no", "yes"]), fl.Variable("B", 3), fl.Variable("C", 2)
Y, H, X, W = fl.Variable("Y", 3), fl.Variable("H", 2), fl.Variable("X", dim=2), fl.Variable("W", 3)


def ones(*scopes):
    return fl.MarkovNet([fl.Factor(scope, np.ones([v.size for v in scope])) for scope in scopes])


def tagger(rng):
    """Return a CRF with every kind of features, and a score that is written out by hand."""
    emit, bias, ends = rng.normal(size=(3, 5)), rng.normal(size=3), rng.normal(size=3)
    move, basis, pull = rng.normal(size=(3, 3)), rng.normal(size=(2, 3, 2)), rng.normal(size=(2, 2))
    own = rng.normal(size=(2, 2, 2))
    move[0, 2] = -np.inf
    features = {
        "emit": fl.Features("Y", bias, inputs=["X", "W"], slopes=emit),
        "move": fl.Features([fl.prev("Y"), "Y"], move),
        "end": fl.Features("Y", ends, step=-1),
        "link": fl.Features(["Y", "H"], inputs=fl.prev("X"), slopes=pull, basis=basis),
        "own": fl.Features([["H"], [fl.prev("H")]], inputs="X", slopes=own, tied=False),
    }

    def score(y, h, x, w):
        total = ends[y[-1]]
        for t in range(len(y)):
            total += bias[y[t]] + emit[y[t], :2] @ x[t] + emit[y[t], 2 + w[t]] + own[0, h[t]] @ x[t]
            if t:
                total += move[y[t - 1], y[t]] + basis[:, y[t], h[t]] @ pull @ x[t - 1]
                total += own[1, h[t - 1]] @ x[t]
        return total

    return fl.CRF([X, Y, W, H], features), score


def sequences(rng, lengths, gaps=0.3):
    labels = [
        [None if rng.random() < gaps else int(rng.integers(1, 3)) for _ in range(n)]
        for n in lengths
    ]
    return [
        {"Y": y, "X": rng.normal(size=(len(y), 2)), "W": rng.integers(3, size=len(y))}
        for y in labels
    ]


@pytest.mark.parametrize("cells", [1, 1 << 18])
def test_a_chain_matches_enumeration(cells, monkeypatch):
    monkeypatch.setattr(steps, "CHUNK_CELLS", cells)
    rng = np.random.default_rng(0)
    (crf, score), data = tagger(rng), sequences(rng, [3, 1, 2, 3])
    crf = pickle.loads(pickle.dumps(crf))
    for seq, found, best in zip(data, crf.log_prob(data), crf.predict(data), strict=True):
        n = len(seq["Y"])
        paths = list(itertools.product(*(itertools.product(range(k), repeat=n) for k in (3, 2))))
        logs = np.array([score(y, h, seq["X"], seq["W"]) for y, h in paths])
        agree = [all(b in (None, a) for a, b in zip(y, seq["Y"], strict=True)) for y, _ in paths]
        total = np.logaddexp.reduce(logs)
        assert found == pytest.approx(np.logaddexp.reduce(logs[agree]) - total)
        assert (tuple(best.Y), tuple(best.H)) == paths[logs.argmax()]
        assert fl.infer(crf.given(seq)).log_evidence == pytest.approx(total)


@settings(max_examples=8)
@given(st.integers(0, 999), st.lists(st.integers(0, 7), min_size=1, max_size=5), st.booleans())
def test_gradients_match_finite_differences(seed, lengths, complete):
    rng = np.random.default_rng(seed)
    crf, data = tagger(rng)[0], sequences(rng, lengths, 0 if complete else 0.3)
    data = [seq | {"H": rng.integers(2, size=len(seq["Y"]))} for seq in data] if complete else data
    weights = rng.random(len(data))
    function = Likelihood(crf, [(crf.encode(data), weights)])
    point = [term.parameters for term in crf.terms]
    value, gradient = function(point)
    assert value == pytest.approx(weights @ crf.log_prob(data))
    way = [1e-6 * rng.normal(size=part.shape) for part in point]
    up, down = (function(list(map(step, point, way)))[0] for step in (np.add, np.subtract))
    assert sum(map(np.vdot, gradient, way)) == pytest.approx((up - down) / 2, abs=1e-11)


def test_a_loop_of_tables_matches_the_data_s_marginals():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(itertools.product(A.states, B.states, C.states), columns=[*"ABC"])
    data["n"] = rng.integers(1, 50, len(data))
    fit = fl.fit(ones([A, B], [C, B], [A, C]), data, weights="n", tol=1e-12)
    assert type(fit.model) is fl.MarkovNet
    assert fit.converged
    assert fit.n_parameters == 1 + 2 + 1 + 2 + 2 + 1
    assert fit.log_likelihoods[0] == pytest.approx(-data.n.sum() * np.log(12))
    assert (np.diff(fit.log_likelihoods) >= 0).all()
    for factor in fit.model.factors():
        counts = data.pivot_table("n", *factor.names, aggfunc="sum").to_numpy()
        found = fl.infer(fit.model).marginal(*factor.names).values
        assert found == pytest.approx(counts / counts.sum(), abs=1e-6)
    repeated = fl.fit(fit.model, data.loc[data.index.repeat(data.n)], max_iter=0)
    assert repeated.bic == pytest.approx(fit.bic)


def test_incomplete_rows_count():
    pairs = [(0, 0)] * 3 + [(0, 1), (1, 0)] + [(1, 1)] * 3 + [(1, None)] * 8
    fit = fl.fit(ones([H, C]), pd.DataFrame(pairs, columns=["H", "C"]), tol=1e-12)
    joint = fl.infer(fit.model).marginal("H", "C").values
    assert joint == pytest.approx(np.array([[3, 1], [3, 9]]) / 16, abs=1e-6)


def test_zeros_and_fixed_factors_stay():
    rule, lean = fl.Factor([A, C], [[1, 0], [1, 1]]), fl.Factor([C], [1, 3])
    net, data = fl.MarkovNet([rule, lean]), {"A": ["no", "yes", "yes", "yes"], "C": [0, 0, 1, 1]}
    for fixed in ["C"], [1], [lean]:
        fit = fl.fit(net, data, fixed=fixed, prior=fl.L2(1e-9))
        assert fit.model.factors()[0]["no", 1] == 0
        assert fit.model.factors()[1] is lean
        assert fit.n_parameters == 2
        assert fit.log_likelihood == pytest.approx(np.log([1 / 4, 1 / 4, 1 / 2, 1 / 2]).sum())
    assert fl.fit(net, data, fixed=[0, 1]).iterations == 0
    for second in "no", None:
        bad = pd.DataFrame({"A": ["yes", second], "C": [0, 1]}, index=["p", "q"])
        never = fl.MarkovNet([fl.Factor([A, C], [[1, 0], [1, 0]])])
        with pytest.raises(fl.ImpossibleEvidence, match="row 'q'"):
            fl.fit(never, bad)
        assert fl.fit(never, bad, weights=[1, 0]).log_likelihood == pytest.approx(0, abs=1e-4)


def test_a_flat_start_with_a_hidden_variable_does_not_stall():
    leaves, rng = [fl.Variable(f"V{i}", 2) for i in range(4)], np.random.default_rng(1)
    true = fl.MarkovNet([fl.Factor([H, v], [[6, 1], [1, 6]]) for v in leaves])
    data = fl.infer(true).sample(1000, seed=rng).drop(columns="H")
    flat = fl.MarkovNet([fl.Factor([H, v], [[1, 2], [1, 2]]) for v in leaves])
    fit = fl.fit(flat, data, seed=0, restarts=2)
    assert fit.log_likelihood > fl.fit(true, data, max_iter=0).log_likelihood
    assert fit.log_likelihood == fl.fit(flat, data, seed=0, restarts=2).log_likelihood


def test_stacks_are_fitted_tied_or_not():
    nodes, edges = [fl.Variable(name, 2) for name in "PQR"], [[0, 1], [1, 2]]
    data = fl.infer(fl.MarkovNet.random(3, seed=0)).sample(200, seed=0).set_axis([*"PQR"], axis=1)
    found = []
    for shape in (2, 2), (2, 2, 2):
        stack = fl.Factor(nodes[:2], np.ones(shape), batched=True), edges
        found.append(fl.fit(fl.MarkovNet((), nodes, [stack]), data))
        assert found[-1].model.stacks[0].factor.values.shape == shape
    singles = fl.fit(ones(nodes[:2], nodes[1:]), data)
    assert (
        found[0].log_likelihood < found[1].log_likelihood == pytest.approx(singles.log_likelihood)
    )


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), ([1e-6, 1e7], [0, 1e12])])
def test_one_output_is_a_logistic_regression_in_any_units(scale, offset):
    linear = pytest.importorskip("sklearn.linear_model")
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 2))
    y = (x @ rng.normal(size=(2, 3)) + rng.gumbel(size=(300, 3))).argmax(1)
    peer = linear.LogisticRegression(C=np.inf, tol=1e-10).fit(x, y)
    data = {"Y": y, "X": x * scale + offset}
    fit = fl.fit(fl.CRF([Y, X], {"f": fl.Features("Y", inputs="X")}), data, tol=1e-10)
    assert fit.n_parameters == 6
    assert fit.model.log_prob(data) == pytest.approx(
        peer.predict_log_proba(x)[range(300), y], abs=1e-4
    )
    assert (peer.predict(x) == fit.model.predict(data).Y).all()
    one = fl.infer(fit.model.given({"X": data["X"][0]})).marginal("Y").values
    assert one == pytest.approx(peer.predict_proba(x)[0], abs=1e-4)


def test_the_penalty_balances_the_gradient_and_fixed_parts_stay():
    rng = np.random.default_rng(2)
    crf, data = tagger(rng)[0], sequences(rng, [4] * 20)
    fixed = {"emit": ["weights"], "link": "slopes", "end": ["weights"]}
    fitted = fl.fit(crf, data, fl.L2(2), fixed, max_iter=500, tol=1e-13).model
    assert (fitted.features["emit"].weights == crf.features["emit"].weights).all()
    assert (fitted.features["link"].slopes == crf.features["link"].slopes).all()
    assert fitted.features["move"].weights[0, 2] == -np.inf
    point = [term.parameters for term in fitted.terms]
    gradient = Likelihood(fitted, [(fitted.encode(data), np.ones(20))])(point)[1]
    assert gradient[0][..., 1:] == pytest.approx(2 * point[0][..., 1:], abs=1e-4)
    assert gradient[4] == pytest.approx(2 * point[4], abs=1e-4)


def test_scores_far_apart_keep_their_digits():
    features = {"e": fl.Features("H", inputs="X", slopes=np.eye(2))}
    features["t"] = fl.Features([fl.prev("H"), "H"], [[0, -np.inf], [-np.inf, 0]])
    data = {"H": [0, 0], "X": [[2000, 0], [0, 2001]]}
    assert fl.CRF([H, X], features).log_prob(data) == pytest.approx([-np.log1p(np.e)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scopes": "Q"}, "'Q', and the variables are"),
        ({"scopes": "X"}, "continuous"),
        ({"scopes": ["Y", "Y"]}, "twice"),
        ({"scopes": [["Y"], ["H"]]}, "differ"),
        ({"scopes": [["Y"], ["H", "Y"]]}, "one length"),
        ({"scopes": []}, "one or more"),
        ({"scopes": "Y", "inputs": "Y"}, "is an input"),
        ({"scopes": "Y", "weights": [0, 0]}, r"shape \(3,\)"),
        ({"scopes": "Y", "weights": [0, np.nan, 0]}, "finite"),
        ({"scopes": "Y", "inputs": "X", "slopes": np.ones((2, 3))}, r"shape \(3, 2\)"),
        ({"scopes": "Y", "basis": [1, 2, 3]}, "basis"),
    ],
)
def test_bad_features_are_named(arguments, message):
    with pytest.raises(fl.ModelError, match=message):
        fl.CRF([Y, H, X], {"f": fl.Features(**arguments)})


def test_bad_fits_are_named():
    rng = np.random.default_rng(0)
    crf, data = tagger(rng)[0], sequences(rng, [2, 3])
    for options, message in [
        ({"prior": fl.Dirichlet(1)}, "L2"),
        ({"fixed": ["Y"]}, "the features are 'emit'"),
        ({"fixed": {"emit": ["bias"]}}, "no parameter 'bias'"),
        ({"weights": [1, -1]}, "not negative"),
        ({"weights": [0, 0]}, "no cases"),
    ]:
        with pytest.raises(fl.Error, match=message):
            fl.fit(crf, data, **options)
    with pytest.raises(fl.ModelError, match="given"):
        fl.infer(crf)
    with pytest.raises(fl.ModelError, match="Gaussians"):
        fl.fit(fl.MarkovNet.from_precision(np.eye(1)), {"X0": [1.0]})
    data[1]["X"][2, 0] = np.nan
    with pytest.raises(fl.EvidenceError, match="sequence 1 lacks a value of the input 'X'"):
        fl.fit(crf, data)


def test_separable_and_unlabelled_data_are_named():
    crf = fl.CRF([H, X], {"f": fl.Features("H", inputs="X")})
    data = {"H": [0, 0, 1], "X": [[0, 0], [1, 0], [2, 0]]}
    assert "separable" in fl.fit(crf, data).notes[0]
    assert not fl.fit(crf, data, fl.L2(0.1)).notes
    with pytest.raises(fl.EvidenceError, match="no value of any of the outputs, 'H'"):
        fl.fit(crf, {"X": data["X"]})


def test_an_interrupted_fit_keeps_its_last_step(monkeypatch):
    net, evaluate, calls = ones([A, B]), Likelihood.__call__, itertools.count()

    def interrupted(self, parameters):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return evaluate(self, parameters)

    monkeypatch.setattr(Likelihood, "__call__", interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        fl.fit(net, data := {"A": ["no", "no", "yes"], "B": [0, 1, 1]})
    fit = caught.value.fit
    assert fit.log_likelihood > fit.log_likelihoods[0]
    assert fit.log_likelihood == pytest.approx(fl.fit(fit.model, data, max_iter=0).log_likelihood)


@pytest.mark.parametrize("kind", ["tables", "rows", "sequences"])
def test_chunks_that_are_read_again_fit_as_the_whole_does(kind, monkeypatch):
    rng, reads = np.random.default_rng(0), itertools.count()
    columns = {name: rng.integers(3, size=60) for name in "YW"} | {"H": rng.integers(2, size=60)}
    data = pd.DataFrame(columns | {"X[0]": np.arange(60.0), "X[1]": rng.normal(size=60)})
    data = data.assign(Y=data.Y.mask(rng.random(60) < 0.2), n=np.arange(60) // 20 + 1)
    chunks = [data[:20], data[:0], data[20:40], data[40:]]
    features = {"emit": fl.Features("Y", inputs=["W", "X"]), "pair": fl.Features(["Y", "H"])}
    if kind == "sequences":
        features["move"], data = fl.Features([fl.prev("Y"), "Y"]), chunks
    model = ones([Y, H], [Y, W]) if kind == "tables" else fl.CRF([Y, H, W, X], features)

    def source():
        next(reads)
        return iter(chunks)

    whole = fl.fit(model, data, fl.L2(1), max_iter=4, weights="n")
    monkeypatch.setattr(reading, "PART_CELLS", 1)
    monkeypatch.setattr(likelihood, "KEPT_CELLS", 1)
    parts = fl.fit(model, source, fl.L2(1), max_iter=4, weights="n")
    assert next(reads) > 5
    assert parts.log_likelihoods == pytest.approx(whole.log_likelihoods)
    assert parts.bic == pytest.approx(whole.bic)
    once = fl.fit(model, iter(chunks), fl.L2(1), max_iter=1, weights="n")
    assert once.log_likelihood == pytest.approx(whole.log_likelihoods[1])


def test_memory_does_not_grow_with_the_chunks(monkeypatch):
    monkeypatch.setattr(reading, "PART_CELLS", 10_000)
    net, chunk = ones([H, C]), {"H": np.arange(5000) % 2, "C": np.arange(5000) % 3 // 2}
    peaks = []
    for count in 3, 3, 30:
        tracemalloc.start()
        fit = fl.fit(net, lambda count=count: itertools.repeat(chunk, count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert fit.n_cases == 150_000
    assert peaks[2] < 1.5 * peaks[1]


def test_an_interrupt_between_restarts_keeps_the_first(monkeypatch):
    net, data, counts = ones([H, C]), {"C": [0, 0, 1]}, Likelihood.counts

    def once(self, parameters):
        monkeypatch.setattr(Likelihood, "counts", lambda *_: 1 / 0)
        return counts(self, parameters)

    monkeypatch.setattr(Likelihood, "counts", once)
    with pytest.raises(ZeroDivisionError) as caught:
        fl.fit(net, data, fixed=None, restarts=2, seed=0)
    assert caught.value.fit.log_likelihood == pytest.approx(np.log(4 / 27))
    with pytest.raises(fl.ModelError, match="no conjugate prior"):
        _ = caught.value.fit.posterior


def test_a_callback_gets_every_step():
    data, steps = {"A": ["no", "no", "yes", "yes"], "B": [0, 1, 1, 2]}, []
    fit = fl.fit(ones([A, B]), data, fl.L2(1), callback=steps.append)
    assert [step.iterations for step in steps] == list(range(1, fit.iterations + 1))
    second = fl.fit(steps[1].model, data, max_iter=0)
    assert second.log_likelihood == pytest.approx(fit.log_likelihoods[2])
