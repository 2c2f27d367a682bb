"""EM against outside answers, a brute-force update, and its own invariants."""

import itertools
import json

import numpy as np
import pytest
from dense import Dense
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx
from test_hybrid import build, random_nodes
from test_reference import close
from test_sequence_answers import family
from unrolled import by_node, problems

import factorlab as fl
from factorlab import jit
from factorlab.learning import expectation

pytestmark = pytest.mark.filterwarnings("ignore:the covariance of")
seeds = st.integers(0, 10**9)
few = settings(max_examples=25)
REFERENCE = [
    *("em_discrete", "em_discrete_dirichlet", "em_factor_analysis", "em_hmm"),
    *(f"em_gaussian_mixture_{form}" for form in ("full", "diag", "tied")),
]


def same_cpd(found, expected, tolerance=1e-7):
    for name in found.learnable:
        assert_allclose(getattr(found, name), getattr(expected, name), tolerance, tolerance)


def same_model(found, expected, tolerance=1e-7):
    for name in found.variables:
        same_cpd(found.cpds[name], expected.cpds[name], tolerance)
        if isinstance(found, fl.DBN):
            same_cpd(found.initial[name], expected.initial[name], tolerance)


def gappy(net, rng, rows):
    """Draw data in which each variable is always, mostly or never observed."""
    drawn, data = net.sample(rows, seed=rng), {}
    for name, variable in net.variables.items():
        column = drawn[list(variable.columns) if variable.dim else name].to_numpy(float, copy=True)
        column[rng.random(column.shape) < rng.choice([0, 0.3, 0.3, 1])] = np.nan
        data[name] = column
    return data


def part(data, rows):
    return {name: column[rows] for name, column in data.items()}


@pytest.mark.parametrize("name", REFERENCE)
def test_reference_cases(shared, name):
    case = json.loads((shared / f"reference/{name}.json").read_text())
    model, em = fl.DBN() if case["kind"] == "dbn_em" else fl.BayesNet(), case["em"]
    for node in case["nodes"]:
        form = em.get("covariance", {}).get(node["name"], "full")
        node["cpd"] |= {"full": {}, "diag": {"covariance": form}, "tied": {"tied": True}}[form]
        first = {"initial": family(node["initial"])[0]} if "initial" in node else {}
        model.add(node["name"], *family(node), **first)
    prior = fl.Dirichlet(em["pseudo_count"])
    fit = fl.fit(model, case["data"], prior, em.get("fixed", ()), em["iterations"], tol=0)
    close(fit.log_likelihoods, case["log_likelihoods"])
    for node, final in case["final"].items():
        pairs = [(fit.model.cpds[node], final["cpd"])]
        pairs += [(fit.model.initial[node], final["initial"]["cpd"])] if "initial" in final else []
        for cpd, expected in pairs:
            for field in expected.keys() - {"type"}:
                close(getattr(cpd, field), expected[field])


def brute_force_update(nodes, rows, weights):
    """Yield each node's parameters for each parent state with enough data, from raw moments."""
    posteriors = [Dense(nodes, row) for row in rows]
    for name, parents, parameters in nodes:
        discrete, continuous = ([p for p in parents if p[0] == kind] for kind in "DX")
        for at in np.ndindex(parameters[0].shape[: len(discrete)]):
            states = dict(zip(discrete, at, strict=True))
            shares = weights * [p.probability(**states) for p in posteriors]
            if name[0] == "D" and shares.sum():
                cells = [states | {name: k} for k in range(parameters[0].shape[-1])]
                counts = weights @ [[p.probability(**cell) for cell in cells] for p in posteriors]
                yield name, at, {"table": counts / counts.sum()}
            elif shares.sum():
                second, d = 0, parameters[0].shape[-1]
                for share, p in itertools.compress(zip(shares, posteriors, strict=True), shares):
                    mean, cov = p.moments([*continuous, name], **states)
                    mean = np.append(1, mean)
                    second += share / shares.sum() * (np.outer(mean, mean) + np.pad(cov, (1, 0)))
                if np.linalg.eigvalsh(second)[0] > 1e-4:
                    b = np.linalg.solve(second[:-d, :-d], second[:-d, -d:])
                    cov = second[-d:, -d:] - second[-d:, :-d] @ b
                    yield name, at, {"mean": b[0], "weights": b[1:].T, "cov": cov}


@few
@given(seeds)
def test_an_update_matches_brute_force(seed):
    rng = np.random.default_rng(seed)
    nodes = random_nodes(rng, singular=False)[:4]
    net, weights = build(nodes), rng.random(8) + 0.1
    data = gappy(net, rng, 8)
    rows = [part(data, i) for i in range(8)]
    rows = [{k: x if x.ndim else int(x) for k, x in r.items() if x.ndim or x >= 0} for r in rows]
    fit = fl.fit(net, data, max_iter=1, weights=weights)
    assume(not any("alike" in note for note in fit.notes))
    assert fit.log_likelihoods[0] == approx(weights @ [Dense(nodes, r).log_evidence for r in rows])
    assert fit.log_likelihood == approx(weights @ fit.model.log_prob(data), rel=1e-4)
    for name, at, expected in brute_force_update(nodes, rows, weights):
        for field, value in expected.items():
            assert_allclose(getattr(fit.model.cpds[name], field)[at], value, rtol=1e-6, atol=1e-7)


def constrained(nodes, rng):
    """Build a network with random forms of covariance, and choose priors and fixed parameters."""
    net, fixed = fl.BayesNet(), {}
    for name, parents, parameters in nodes:
        if name[0] == "D":
            net.add(name, fl.Tabular(*parameters), parents)
        else:
            form = str(rng.choice(["full", "diag", "spherical"]))
            net.add(name, fl.Gaussian(*parameters, form, rng.random() < 0.3), parents)
        fixed[name] = [p for p in net.cpds[name].learnable if rng.random() < 0.2]
    priors = [fl.BDeu(2), fl.NormalInverseWishart(0.5, 0.3)] * (rng.random() < 0.5)
    return net, {"fixed": fixed, "prior": priors}


@few
@given(seeds, st.booleans())
def test_em_never_lowers_its_objective(seed, singular):
    rng = np.random.default_rng(seed)
    nodes = random_nodes(rng, singular)
    net, options = (build(nodes), {}) if singular else constrained(nodes, rng)
    data = gappy(net, rng, 60)
    if singular:  # exact relations can be seen only in full, or not at all
        data = {n: x * np.nan if n[0] == "X" and n != nodes[-1][0] else x for n, x in data.items()}
    fit = fl.fit(net, data, max_iter=6, tol=0, **options)  # which raises if it falls
    if not options.get("prior") and not fit.floored:
        assert (np.diff([*fit.log_likelihoods[1:], fit.log_likelihood]) > -1e-7).all()
    for name, parameters in options.get("fixed", {}).items():
        for field in parameters:
            assert_allclose(getattr(fit.model.cpds[name], field), getattr(net.cpds[name], field))


@few
@given(seeds)
def test_gradients_match_finite_differences(seed):
    from factorlab.learning.encoding import Encoder
    from factorlab.learning.slots import find_slots
    from factorlab.learning.sources import Stored
    from factorlab.learning.training import Task, Training

    rng = np.random.default_rng(seed)
    net, options = constrained(random_nodes(rng, singular=False), rng)
    encode = Encoder(net)
    source, slots = Stored(encode(gappy(net, rng, 80))), find_slots(net, options["fixed"])
    training = Training(Task(net, slots, encode.layout, source, source.summary, options["prior"]))
    start = training.at([slot.node.cpd for slot in slots])
    point = training.at(training.updated(start.cpds, start.statistics))
    assume(not any(learner.floors for learner in training.learners))
    for i, learner in enumerate(training.learners):
        chart = learner.chart(point.cpds[i], point.statistics[i])
        centre, direction = rng.normal(size=(2, chart.size)) / 3
        low, middle, high = (
            training.at([*point.cpds[:i], chart.cpd(centre + h * direction), *point.cpds[i + 1 :]])
            for h in (-1e-4, 0, 1e-4)
        )
        slope = chart.gradient(centre, middle.statistics[i]) @ direction
        assert slope == approx((high.objective - low.objective) / 2e-4, rel=1e-4, abs=1e-5)


@few
@given(seeds)
def test_chunks_and_weights_fit_as_the_whole_does(seed):
    rng = np.random.default_rng(seed)
    net, options = constrained(random_nodes(rng, singular=False), rng)
    data, weights = gappy(net, rng, 90), rng.integers(0, 3, 90)
    options |= {"max_iter": 3, "tol": 0, "seed": 0}
    whole = fl.fit(net, part(data, np.arange(90).repeat(weights)), **options)
    assume(not whole.floored and not any("alike" in note for note in whole.notes))
    chunks = [
        part(data | {"w": weights}, slice(*ends)) for ends in ((0, 1), (1, 1), (1, 40), (40, 90))
    ]
    chunked = fl.fit(net, lambda: iter(chunks), weights="w", **options)
    assert chunked.log_likelihoods == approx(whole.log_likelihoods)
    assert (chunked.bic, chunked.n_parameters) == approx((whole.bic, whole.n_parameters))
    same_model(chunked.model, whole.model, 1e-6)


@pytest.mark.parametrize("patience", [np.inf, -1], ids=["interpreted", "compiled"])
@settings(max_examples=30)
@given(problem=problems(), checkpointed=st.booleans())
def test_a_dbn_fits_as_its_tied_unrolled_network(problem, checkpointed, patience):
    dbn, steps = problem.dbn, 3
    sequences = [problem.data(steps) for _ in range(3 if patience > 0 else 12)]
    net, rows = dbn.unroll(steps), [by_node(data) for data in sequences]
    data = {name: [row.get(name) for row in rows] for name in net.variables}
    assume(patience < 0 or problem.kind in ("discrete", "hybrid"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jit, "PATIENCE", patience)
        patch.setattr(expectation, "MESSAGE_BYTES", 3000 if checkpointed else 1 << 27)
        options = {"prior": fl.NormalInverseWishart(), "max_iter": 1}
        try:
            expected = fl.fit(net, data, **options)
        except fl.ImpossibleEvidence:
            with pytest.raises(fl.ImpossibleEvidence):
                fl.fit(dbn, sequences, **options)
            return
        found = fl.fit(dbn, sequences, **options)
    assume(not any("alike" in note for note in found.notes + expected.notes))
    assert found.log_likelihoods == approx(expected.log_likelihoods)
    assert found.n_parameters == expected.n_parameters
    for name in dbn.variables if not problem.harsh else ():
        same_cpd(found.model.initial[name], expected.model.cpds[f"{name}@0"])
        same_cpd(found.model.cpds[name], expected.model.cpds[f"{name}@1"])
    assert found.log_likelihood == approx(expected.log_likelihood, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("states", [3, 9, 70])
@pytest.mark.parametrize("shape", ["dense", "banded", "extreme"])
def test_transition_counts_are_the_summed_pairwise_posteriors(states, shape):
    rng = np.random.default_rng(states)
    moves = rng.random((states, states))
    moves = np.triu(np.tril(moves, 2)) if shape == "banded" else moves
    if shape == "extreme":  # the only way into the last state, which the data then demands
        moves[:, -1], moves[0, -1], moves[-1, -1] = 0, 1e-250, 1
    means = np.arange(states) * (40.0 if shape == "extreme" else 0.3)
    emission, start = fl.Gaussian(means, np.ones(states)), np.eye(states)[0]
    moves /= moves.sum(1, keepdims=True)
    dbn = fl.zoo.hmm(states, start=start, transition=moves, emission=emission)
    data = {"obs": np.append(dbn.sample(200, seed=0)["obs"], [means[0], means[-1], np.nan, 1])}
    pairs = fl.ForwardBackward(dbn).smooth(data).marginal(fl.prev("state"), "state").values.sum(0)
    table = fl.fit(dbn, data, fixed=["obs"], max_iter=1).model.cpds["state"].table
    assert_allclose(table * pairs.sum(1, keepdims=True), pairs, rtol=1e-9, atol=1e-20)


@few
@given(seeds)
def test_interventions_match_fitting_each_mutilated_network(seed):
    rng = np.random.default_rng(seed)
    net = build(random_nodes(rng, singular=False))
    data, complete = gappy(net, rng, 40), rng.random() < 0.3
    if complete:
        frame = net.sample(40, seed=rng)
        data = {
            n: frame[list(v.columns) if v.dim else n].to_numpy() for n, v in net.variables.items()
        }
    flags = {
        n: (rng.random(40) < 0.3) & ~np.isnan(x).reshape(40, -1).any(1) for n, x in data.items()
    }
    fit = fl.fit(net, data, interventions=flags, max_iter=2, tol=0)
    assume(not any("alike" in note for note in fit.notes))
    for model, found in ((net, fit.log_likelihoods[0]), (fit.model, fit.log_likelihood)):
        total = 0
        for i in range(0 if fit.floored and model is not net else 40):
            row = part(data, i)
            forced = {name: row.pop(name) for name in data if flags[name][i]}
            total += fl.infer(model.do(forced), row).log_evidence
        assert not total or found == approx(total)
