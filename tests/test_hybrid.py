"""Gaussian and conditional Gaussian networks against dense exact arithmetic."""

import math
import pickle
import warnings

import numpy as np
import pytest
from builders import each_engine, each_planned_engine
from dense import Dense
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import factorlab as fl


def random_nodes(rng, singular):
    """Parameters are small multiples of 1/4, so that a singular covariance is exactly so."""
    nodes, sizes, dims = [], {}, {}
    for i in range(rng.integers(0, 3)):
        parents = [name for name in sizes if rng.random() < 0.5]
        table = rng.dirichlet(np.ones(rng.integers(1, 4)), [sizes[p] for p in parents])
        if table.shape[-1] > 1 and rng.random() < 0.3:
            table[..., 0] = 0
        nodes.append((f"D{i}", parents, [table / table.sum(-1, keepdims=True)]))
        sizes[f"D{i}"] = table.shape[-1]
    for i in range(rng.integers(1, 6)):
        parents = [str(name) for name in rng.permutation([*sizes, *dims]) if rng.random() < 0.5]
        d, shape = int(rng.choice([1, 1, 2, 3])), [sizes[p] for p in parents if p in sizes]
        root = rng.integers(-6, 7, (*shape, d, d)) / 4
        cov = root @ root.mT + np.eye(d) / 4
        if singular and rng.random() < 0.6:
            root *= rng.random((*shape, 1, d)) < 0.5
            cov = root @ root.mT
        weights = rng.integers(-6, 7, (*shape, d, sum(dims.get(p, 0) for p in parents))) / 4
        nodes.append((f"X{i}", parents, [rng.integers(-8, 9, (*shape, d)) / 4, cov, weights]))
        dims[f"X{i}"] = d
    return nodes


def random_evidence(rng, nodes):
    """Take values that one assignment can produce exactly, and now and then spoil one."""
    case = {}
    for name, parents, parameters in nodes:
        index = tuple(case[p] for p in parents if p[0] == "D")
        if name[0] == "D":
            case[name] = int(rng.choice(parameters[0].shape[-1], p=parameters[0][index]))
        else:
            mean, cov, weights = (x[index] for x in parameters)
            x = np.concatenate([[], *(case[p] for p in parents if p[0] == "X")])
            case[name] = mean + weights @ x + cov @ rng.integers(-2, 3, len(mean)) / 2
    evidence = {name: value for name, value in case.items() if rng.random() < 0.5}
    for name in (name for name in evidence if name[0] == "X"):
        gaps = rng.random(len(case[name])) < 0.2
        evidence[name] = np.where(gaps, np.nan, case[name] + (rng.random() < 0.05))
    return evidence


def build(nodes):
    net = fl.BayesNet()
    for name, parents, parameters in nodes:
        net.add(name, (fl.Tabular if name[0] == "D" else fl.Gaussian)(*parameters), parents)
    return net


def rescale(nodes, units, origins):
    """Express each continuous variable as ``origin + unit * x``."""
    for name, parents, parameters in nodes:
        if name[0] == "X":
            (mean, cov, weights), unit = parameters, units[name]
            inner, starts = (
                np.concatenate([[], *(x[p] for p in parents if p[0] == "X")])
                for x in (units, origins)
            )
            weights = weights * unit[:, None] / inner
            yield (
                name,
                parents,
                [
                    origins[name] + unit * mean - weights @ starts,
                    cov * np.outer(unit, unit),
                    weights,
                ],
            )
        else:
            yield name, parents, parameters


@st.composite
def problems(draw, singular=True):
    rng = np.random.default_rng(draw(st.integers(0, 10**9)))
    nodes = random_nodes(rng, singular and draw(st.booleans()))
    return nodes, random_evidence(rng, nodes), rng


def same_moments(factor, expected, at=()):
    assert_allclose(factor.mean[at], expected[0], rtol=1e-8, atol=1e-8)
    assert_allclose(factor.cov[at], expected[1], rtol=1e-8, atol=1e-8)


@each_engine
@given(problems())
def test_posteriors(make, problem):
    nodes, evidence, rng = problem
    truth, net = Dense(nodes, evidence), build(nodes)
    post = make(net).infer(evidence)
    assert post.log_evidence == approx(truth.log_evidence, rel=1e-9, abs=1e-8)
    names = [str(name) for name in rng.permutation(list(net.variables))[:3]]
    if not truth.parts:
        for ask in (
            post.marginals,
            lambda: post.marginal(names),
            lambda: post.sample(1),
            lambda: make(net).mpe(evidence),
        ):
            with pytest.raises(fl.ImpossibleEvidence):
                ask()
        return
    marginals = post.marginals()
    assert list(marginals) == [n for n in net.variables if np.isnan(evidence.get(n, np.nan)).any()]
    for name, variable in net.variables.items():
        for factor in (marginals.get(name, post.marginal(name)), post.marginal(name)):
            if variable.discrete:
                assert_allclose(
                    factor.values,
                    [truth.probability(**{name: s}) for s in variable.states],
                    atol=1e-9,
                )
            else:
                same_moments(factor, truth.moments([name]))
    joint, discrete = post.marginal(names), [name for name in names if name[0] == "D"]
    for at in np.ndindex(joint.values.shape):
        states = dict(zip(discrete, at, strict=True))
        assert joint.values[at] == approx(truth.probability(**states), abs=1e-9)
        if len(discrete) < len(names) and truth.probability(**states) > 1e-200:
            same_moments(
                joint, truth.moments([name for name in names if name[0] == "X"], **states), at
            )


@settings(max_examples=200)
@given(problems(), st.booleans())
def test_units_and_origins_change_nothing_else(problem, far):
    nodes, evidence, rng = problem
    truth = Dense(nodes, evidence)
    # Densities of different observations have different units, and cannot be compared.
    assume(len({tuple(c.determined) for c in truth.parts}) == 1)
    dims = {name: p[0].shape[-1] for name, _, p in nodes if name[0] == "X"}
    # Far from the origin only powers of two keep the model the same to the last bit.
    units = {
        name: rng.choice([2.0**-27, 1, 2.0**27] if far else [1e-8, 0.3, 1e8], d)
        for name, d in dims.items()
    }
    origins = {name: far * 2.0**30 * unit for name, unit in units.items()}
    moved = {n: x if n[0] == "D" else origins[n] + units[n] * x for n, x in evidence.items()}
    post = fl.infer(build(rescale(nodes, units, origins)), moved)
    tolerance = {"rtol": 1e-4, "atol": 1e-4} if far else {"rtol": 1e-8, "atol": 1e-8}
    for name, factor in post.marginals().items():
        if name[0] == "D":
            assert_allclose(
                factor.values,
                [truth.probability(**{name: s}) for s in range(len(factor.values))],
                **tolerance,
            )
        else:
            mean, cov = truth.moments([name])
            assert_allclose((factor.mean - origins[name]) / units[name], mean, **tolerance)
            assert_allclose(factor.cov / np.outer(units[name], units[name]), cov, **tolerance)


@each_engine
@settings(max_examples=30)
@given(problems(), st.sampled_from([1, 30]))
def test_a_batch_is_its_rows(make, problem, repeats):
    nodes, first, rng = problem
    net, cases = build(nodes), [first, *(random_evidence(rng, nodes) for _ in range(2))]
    cases.append({name: x + 1 if name[0] == "X" else x for name, x in first.items()})
    cases = cases[:: rng.choice([1, 3])]
    data = {name: [case.get(name) for case in cases] * repeats for name in net.variables}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*rows have probability zero")
        batch = make(net).infer_batch(data)
    truths, last = [Dense(nodes, case) for case in cases], list(net.variables)[-1]
    for logs in (batch.log_evidence, net.log_prob(data)):
        assert_allclose(
            logs, [truth.log_evidence for truth in truths] * repeats, rtol=1e-9, atol=1e-8
        )
    factors = [f for name, f in batch.marginals().items() if name[0] == "X"]
    for factor in (*factors, batch.marginal(dict.fromkeys([last, "X0"]))):
        for row, truth in enumerate(truths, -len(cases)):
            if truth.parts:
                same_moments(factor, truth.moments(factor.names), row)
            else:
                assert np.isnan(factor.mean[row]).all()
    assert len(batch.to_pandas()) == len(cases) * repeats


@each_engine
@settings(max_examples=30)
@given(problems(singular=False))
def test_the_mpe_is_the_joint_mode(make, problem):
    nodes, evidence, _ = problem
    truth, net = Dense(nodes, evidence), build(nodes)
    modes = [
        c.assignment | {name: c.mean[at].astype(float) for name, at in c.at.items()}
        for c in truth.parts
    ]
    heights = [Dense(nodes, mode).log_evidence for mode in modes]
    ranked = make(net).top_k(3, evidence)
    assert_allclose(
        [found.log_prob for found in ranked], sorted(heights, reverse=True)[:3], atol=1e-8
    )
    best = make(net).mpe(evidence)
    assert Dense(nodes, evidence | best.assignment).log_evidence == approx(max(heights), abs=1e-8)
    if "D0" in net.variables:
        chances = [truth.probability(D0=state) for state in net.variables["D0"].states]
        partial = make(net).marginal_map("D0", evidence)
        assert partial.log_prob == approx(truth.log_evidence + math.log(max(chances)), abs=1e-8)


@settings(max_examples=40)
@given(problems(), st.booleans())
def test_samples_have_the_posteriors_moments_and_keep_its_exact_relations(problem, forward):
    nodes, evidence, _ = problem
    evidence, net, n = {} if forward else evidence, build(nodes), 4000
    truth = Dense(nodes, evidence)
    assume(truth.parts and all(truth.probability(**c.assignment) > 0.01 for c in truth.parts))
    drawn = net.sample(n, seed=0) if forward else fl.infer(net, evidence).sample(n, seed=0)
    names = [name for name in net.variables if name[0] == "X"]
    values = drawn[[column for name in names for column in net.variables[name].columns]].to_numpy()
    mean, cov = truth.moments(names)
    scales = np.sqrt(np.diag(cov))
    assert (np.abs(values.mean(0) - mean) <= 5 * scales / math.sqrt(n) + 1e-9).all()
    assert (np.abs(np.cov(values.T) - cov) <= 0.35 * np.outer(scales, scales) + 1e-9).all()
    spreads, directions = np.linalg.eigh(cov)
    assert_allclose((values - mean) @ directions[:, spreads < 1e-13 * spreads.max()], 0, atol=1e-5)


def scalars(*nodes):
    net = fl.BayesNet()
    for name, parents, *parameters in nodes:
        net.add(name, (fl.Tabular if len(parameters) == 1 else fl.Gaussian)(*parameters), parents)
    return net


@each_engine
def test_a_vague_prior_and_a_precise_sensor(make):
    net = scalars(("x", [], 0, 1e12), ("a", ["x"], 0, 1e-6, [1]), ("b", ["x"], 0, 1e-6, [1]))
    x = make(net).infer({"a": 1, "b": 3}).marginal("x")
    assert (x.mean[0], x.cov[0, 0]) == approx((2, 5e-7), rel=1e-12, abs=0)


@each_engine
@pytest.mark.parametrize("s", [1, 1e-5, 1e-7, 1e-90, 1e90])
def test_no_absolute_tolerance(make, s):
    net = scalars(("x", [], 0, s**2), *((f"y{i}", ["x"], 0, s**2, [1]) for i in range(1, 6)))
    x = make(net).infer({f"y{i}": i * s for i in range(1, 6)}).marginal("x")
    assert (x.mean[0], x.cov[0, 0]) == approx((2.5 * s, s**2 / 6), rel=1e-12, abs=0)


@each_engine
def test_determinism_without_jitter(make):
    net = scalars(
        ("X1", [], 0, 1),
        ("X2", [], 0, 1),
        ("Y", ["X1", "X2"], 0, 0, [1, 1]),
        ("Z", ["Y"], 0, 0, [3]),
    )
    post = make(net).infer({"Y": 2})
    assert_allclose(post.marginal("X1", "X2").mean, [1, 1], rtol=1e-14)
    assert_allclose(post.marginal("X1", "X2").cov, [[0.5, -0.5], [-0.5, 0.5]], rtol=1e-14)
    assert post.log_evidence == approx(-1 - math.log(4 * math.pi) / 2)
    assert make(net).infer({"Y": 2, "Z": 6}).log_evidence == approx(post.log_evidence)
    assert make(net).infer({"Y": 2, "Z": 6.000001}).log_evidence == -math.inf


@each_engine
def test_a_mixture_is_collapsed_only_on_request(make):
    net = scalars(("D", [], [0.5, 0.5]), ("X", ["D"], [0, 4], [1, 1]), ("Y", ["X"], 0, 1, [1]))
    post = pickle.loads(pickle.dumps(make(net).infer({"Y": 1})))
    x = pickle.loads(pickle.dumps(post.marginal("X")))
    assert post.marginal("D")[1] == approx(0.119202922)
    for factor in (x, x.collapse()):
        assert (factor.mean[0], factor.cov[0, 0]) == approx((0.738405844, 0.919974342))
    parts = x.components()
    assert parts.names == ("D", "X")
    assert_allclose(
        [parts.values, parts.mean[:, 0], parts.cov[:, 0, 0]],
        [[0.880797078, 0.119202922], [0.5, 2.5], [0.5, 0.5]],
    )
    for use in (lambda: x * x, lambda: post.entropy("X")):
        with pytest.raises(fl.ModelError, match=r"mixture over \['D'\]"):
            use()


@each_engine
def test_partly_missing_vectors(make):
    engine = make(scalars(("x", [], 0, 1), ("y", ["x"], [0, 0], np.eye(2), [[1], [1]])))
    post = engine.infer({"y": [2, None]})
    assert (post.marginal("x").mean[0], post.marginal("x").cov[0, 0]) == approx((1, 0.5))
    assert post.log_evidence == approx(-2.2655121235)
    batch = engine.infer_batch({"y[0]": [2, np.nan], "y[1]": [None, None]})
    assert_allclose(batch.log_evidence, [-2.2655121235, 0], atol=1e-10)


@each_engine
def test_a_point_mass_outranks_any_density_unless_it_is_ruled_out(make):
    nodes = [("D", [], [0.001, 0.999]), ("X", ["D"], [0, 0], [0, 1e-100]), ("C", ["D"], np.eye(2))]
    engine = make(scalars(*nodes))
    assert engine.infer({"X": 0}).marginal("D").values.tolist() == [1, 0]
    assert engine.infer({"X": 0}).log_evidence == approx(math.log(0.001))
    assert engine.infer({"X": 1e-50}).marginal("D").values.tolist() == [0, 1]
    ruled_out = engine.infer({"X": 0, "C": 1})
    assert ruled_out.log_evidence == approx(
        math.log(0.999 / math.sqrt(2e-100 * math.pi)), rel=1e-14
    )
    assert [found.assignment["D"] for found in engine.top_k(2, {"X": 0})] == [0]


@each_planned_engine
def test_long_noiseless_chains(make):
    n = 1500
    nodes = [("x0", [], 0, 1)] + [(f"x{t}", [f"x{t - 1}"], 0, 0, [0.5]) for t in range(1, n)]
    net = scalars(*nodes, *((f"y{t}", [f"x{t}"], 0, 1, [1]) for t in range(n)))
    post = make(net).infer({f"y{t}": 1.0 for t in range(n)})
    assert (post.marginal("x0").mean[0], post.marginal("x0").cov[0, 0]) == approx(
        (6 / 7, 3 / 7), rel=1e-12
    )
    assert post.log_evidence == approx(
        -(n * math.log(2 * math.pi) + math.log(7 / 3) + n - 12 / 7) / 2, rel=1e-12
    )


def test_a_moving_average_without_observation_noise():
    n, y = 300, np.random.default_rng(0).normal(size=300)
    nodes = [(f"e{t}", [], 0, 1) for t in range(n + 1)]
    net = scalars(*nodes, *((f"y{t}", [f"e{t + 1}", f"e{t}"], 0, 0, [1, 0.5]) for t in range(n)))
    found = fl.infer(net, {f"y{t}": y[t] for t in range(n)}).marginals()
    mix = 0.5 * np.eye(n, n + 1) + np.eye(n, n + 1, 1)
    assert_allclose(
        [f.mean[0] for f in found.values()], mix.T @ np.linalg.solve(mix @ mix.T, y), atol=1e-12
    )


def test_a_level_near_a_billion_with_almost_no_drift():
    n, y = 200, 1e9 + np.random.default_rng(0).normal(size=200)
    nodes = [("x0", [], 1e9, 1)] + [(f"x{t}", [f"x{t - 1}"], 0, 1e-20, [1]) for t in range(1, n)]
    net = scalars(*nodes, *((f"y{t}", [f"x{t}"], 0, 1, [1]) for t in range(n)))
    found = fl.infer(net, {f"y{t}": y[t] for t in range(n)}).marginals().values()
    assert_allclose([f.mean[0] - 1e9 for f in found], (y - 1e9).sum() / (n + 1), atol=1e-5)
    assert_allclose([f.cov[0, 0] for f in found], 1 / (n + 1), rtol=1e-9)


def test_moving_evidence_gives_the_same_answers_as_a_new_engine():
    rng = np.random.default_rng(3)
    nodes = [(f"x{t}", [f"x{t - 1}"][:t], 1, 1, [0.7][:t]) for t in range(12)]
    net = scalars(*nodes)
    engine = fl.JunctionTree(net)
    for _ in range(8):
        evidence = {name: rng.normal() for name in net.variables if rng.random() < 0.3}
        for _ in range(2):
            fl.testing.assert_engines_agree(engine, fl.Enumeration(net), evidence)


@each_engine
def test_the_incinerator(make):
    engine = make(fl.zoo.incinerator())
    prior = engine.infer().marginal("E")
    post = engine.infer({"W": "industrial", "L": 1.1, "C": -0.9}).marginal("E")
    assert (prior.mean[0], math.sqrt(prior.cov[0, 0])) == approx((-3.25, 0.709), abs=4e-3)
    assert (post.mean[0], math.sqrt(post.cov[0, 0])) == approx((-3.8983, 0.0763), abs=1e-4)


def test_inputs_interventions_and_information():
    net = fl.BayesNet()
    net.add("U", fl.Input(dim=1))
    net.add("S", fl.Input(), states=["off", "on"])
    net.add("X", fl.Gaussian([0, 10], [1, 1], [[1], [2]]), ["U", "S"])
    net.add("Y", fl.Gaussian(0, 3, [1]), ["X"])
    given_ = {"U": 2, "S": "on"}
    post = fl.infer(net, given_)
    assert (post.log_evidence, post.marginal("Y").mean[0]) == approx((0, 14))
    assert post.mutual_information("X", "Y") == approx(math.log(4 / 3) / 2)
    assert post.entropy("X") == approx(math.log(2 * math.pi * math.e) / 2)
    assert fl.infer(net.do({"X": 5}), given_).marginal("Y").cov[0, 0] == approx(3)
    assert net.sample(4000, inputs=given_, seed=0)["Y"].mean() == approx(14, abs=0.2)
    for lacking in (
        lambda: fl.infer(net, {"U": 2}),
        lambda: net.sample(3),
        lambda: net.log_prob({"U": [1, None], "S": ["on"] * 2}),
    ):
        with pytest.raises(fl.EvidenceError, match="input"):
            lacking()


def test_many_hidden_switches_are_refused_and_observed_ones_are_not():
    nodes = [(f"S{t}", [], [0.5, 0.5]) for t in range(60)] + [("x0", [], 0, 1)]
    net = scalars(
        *nodes, *((f"x{t + 1}", [f"S{t}", f"x{t}"], [0, 1], [1, 1], [1, 1]) for t in range(60))
    )
    with pytest.raises(fl.TooLarge, match=r"60 hidden discrete.*LikelihoodWeighting"):
        fl.JunctionTree(net).infer()
    assert fl.infer(net, {f"S{t}": t % 2 for t in range(60)}).marginal("x60").mean[0] == approx(30)
    assert fl.infer(net).marginal("x3").mean[0] == approx(1.5)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        (([0, 0], [1, 1]), "given in full.*variances of a scalar"),
        (([0, 0], [[1, 2], [2, 1]]), "'X' must be positive semidefinite"),
        (([0, 0], [[0, 1], [1, 1]]), "positive semidefinite"),
        (([0, 0], [[1, 0.5], [0, 1]]), "symmetric"),
        ((0, -1), "not negative"),
        ((np.nan, 1), "finite"),
        ((0, 1, [1]), "X = 0"),
        ((0, 1e-250), "change units"),
    ],
)
def test_bad_gaussians_are_named(parameters, message):
    with pytest.raises(fl.ModelError, match=message):
        scalars(("X", [], *parameters))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"V": [[1, 2], [1, np.inf]]}, "row 1, column 'V'.*finite"),
        ({"V[0]": [1, "high"]}, "row 1.*'high' is no number"),
        ({"V": [1, 2]}, "needs 2 numbers"),
        ({"V[1]": [1], "V[2]": [1]}, r"'V\[2\]' is none of"),
        ({"V": [[1, 2]], "V[0]": [1]}, "both"),
    ],
)
def test_bad_numbers_are_named(data, message):
    with pytest.raises(fl.EvidenceError, match=message):
        scalars(("V", [], [0, 0], np.eye(2))).log_prob(data)


@each_engine
@pytest.mark.parametrize("slope", [0, 1e-9, 1e-14])
def test_a_tiny_coefficient_in_an_exact_relation_costs_no_digits(make, slope):
    cov = [[0.3125, 0.375, -0.5], [0.375, 0.5625, -0.75], [-0.5, -0.75, 1]]
    nodes = [("Z", [], np.zeros(3), cov), ("Y", ["Z"], 0, 0, [slope, 1, 1])]
    post = make(scalars(*nodes)).infer({"Y": 0.5})
    variance = np.array([slope, 1, 1]) @ cov @ [slope, 1, 1]
    assert post.log_evidence == approx(
        -(0.25 / variance + math.log(2 * math.pi * variance)) / 2, rel=1e-12
    )
    assert_allclose(
        post.marginal("Z").mean, np.dot(cov, [slope, 1, 1]) * 0.5 / variance, rtol=1e-12
    )
    assert make(scalars(nodes[0])).infer().log_evidence == approx(0, abs=1e-14)
