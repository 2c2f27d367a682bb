"""Belief propagation and mean field, against the exact engines and a plain loop."""

import math
import pickle
import warnings

import numpy as np
import pytest
from builders import chain, grid, network
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pytest import approx

import factorlab as fl
from factorlab.semirings import LogSumExp, MaxProduct

SCHEDULES = ["sequential", "flooding"]
some = settings(max_examples=30)


@st.composite
def forests(draw):
    """Each factor joins new variables to at most one old one."""
    variables, factors = [], []
    for _ in range(draw(st.integers(1, 5))):
        scope = draw(st.permutations(variables))[: draw(st.integers(0, 1))]
        for size in draw(st.lists(st.integers(1, 3), max_size=2 if len(variables) < 6 else 0)):
            variables.append(fl.Variable(f"X{len(variables)}", size))
            scope.append(variables[-1])
        factors.append(draw(fl.testing.factors(variables=scope)))
    return fl.MarkovNet(factors, [*variables, fl.Variable("Lone", 2)])


def triangle():
    a, b, c = (fl.Variable(name, 2) for name in "ABC")
    edges = [fl.Factor(pair, [[2, 1], [1, 2]]) for pair in [(a, b), (b, c), (c, a)]]
    return fl.MarkovNet([*edges, fl.Factor([a], [1, 3])])


@some
@given(forests(), st.sampled_from(SCHEDULES), st.data())
def test_propagation_is_exact_on_trees(net, schedule, data):
    query = data.draw(fl.testing.evidence(net)), data.draw(fl.testing.soft_evidence(net))
    engine, reference = fl.BeliefPropagation(net, schedule=schedule), fl.Enumeration(net)
    post, exact = engine.infer(*query), reference.infer(*query)
    assert post.log_evidence == approx(exact.log_evidence, abs=1e-9)
    if exact.log_evidence == -math.inf:
        for attempt in (post.marginals, post.to_array, lambda: engine.mpe(*query)):
            with pytest.raises(fl.ImpossibleEvidence):
                attempt()
        return
    names = data.draw(st.permutations(list(net.variables)))[:3]
    for some_names in [*net.variables, names, *(f.names for f in net.factors())]:
        found, expected = (p.marginal(some_names).values for p in (post, exact))
        assert_allclose(found, expected, 1e-9, 1e-300)
    best = reference.mpe(*query).log_prob
    assert engine.mpe(*query).log_prob == approx(best, abs=1e-9)
    maximiser = fl.BeliefPropagation(net, schedule=schedule, semiring=MaxProduct)
    assert maximiser.infer(*query).log_evidence == approx(best, abs=1e-9)


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("damping", [0, 0.5])
def test_a_loop_is_approximate_and_says_so(schedule, damping):
    post = fl.BeliefPropagation(triangle(), damping=damping, schedule=schedule).infer()
    assert post.marginal("B")[1] == approx(0.613147, abs=1e-6)
    assert not post.exact
    assert post.diagnostics["converged"] is post.diagnostics["loops"] is True
    assert not fl.BeliefPropagation(triangle()).mpe().exact


def test_no_convergence_gives_a_warning():
    with pytest.warns(RuntimeWarning, match="did not converge in 2 iterations.*damping"):
        post = fl.BeliefPropagation(triangle(), max_iter=2).infer()
    assert (post.diagnostics["converged"], post.diagnostics["iterations"]) == (False, 2)


def test_a_state_that_falls_far_behind_still_wins():
    emit, nodes = [[0.9, 0.1], [0.1, 0.9]], [("H0", [], [0.5, 0.5])]
    nodes += [(f"H{t}", [f"H{t - 1}"], np.eye(2)) for t in range(1, 801)]
    net = network(*nodes, *((f"Y{t}", [f"H{t}"], emit) for t in range(801)))
    post = fl.BeliefPropagation(net).infer({f"Y{t}": int(t >= 400) for t in range(801)})
    assert post.log_evidence == approx(-963.8713906413)
    assert_allclose(post.to_array([f"H{t}" for t in range(801)])[:, 1], 0.9)


def test_a_wide_noisy_or_is_linear():
    net = network(*((f"C{i}", [], [0.9, 0.1]) for i in range(100)))
    net.add("Y", fl.NoisyOr([0.5] * 100), list(net.variables))
    post = fl.BeliefPropagation(net).infer({"Y": 1})
    assert math.exp(post.log_evidence) == approx(0.9940794708)
    assert post.marginal("C7")[1] == approx(0.1002821164)
    pair = post.marginal("C70", "C3").values
    assert_allclose(pair, fl.infer(net, {"Y": 1}).marginal("C70", "C3").values)
    assert fl.BeliefPropagation(net).mpe({"Y": 1}).log_prob == approx(math.log(0.9**99 * 0.05))


def test_an_explanation_sums_over_the_inside_of_a_gate():
    net = network(*((f"C{i}", [], [0.52, 0.48]) for i in range(5)))
    net.add("Y", fl.NoisyOr([0.2, 0.3, 0.1, 0.25, 0.01], 0.01), list(net.variables))
    found, best = fl.BeliefPropagation(net).mpe({"Y": 1}), fl.JunctionTree(net).mpe({"Y": 1})
    assert (found.assignment, found.log_prob) == (best.assignment, approx(best.log_prob))


@some
@given(fl.testing.networks() | fl.testing.markov_networks(), st.data())
def test_zeros_and_loops_give_no_nan_and_no_false_impossibility(net, data):
    evidence = data.draw(fl.testing.evidence(net))
    if fl.Enumeration(net).infer(evidence).log_evidence > -math.inf:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "BeliefPropagation did not converge")
            engine = fl.BeliefPropagation(net)
            post, best = engine.infer(evidence), engine.mpe(evidence)
        assert math.isfinite(post.log_evidence)
        assert all(f.values.sum() == approx(1) for f in post.marginals().values())
        assert best.log_prob == approx(fl.infer(net, evidence | best.assignment).log_evidence)


def stacked_grid(tables, side=12):
    rng, places = np.random.default_rng(0), np.arange(side * side).reshape(side, side)
    nodes = [fl.Variable(f"X{i}", 3) for i in places.flat]
    across = np.stack([places[:, :-1].ravel(), places[:, 1:].ravel()], 1)
    edges = rng.permutation(np.vstack([across, places.T.ravel()[across][:, ::-1]]))
    pairs = {"potts": 0.4 * np.eye(3), "own": rng.normal(0, 0.2, (len(edges), 3, 3))}[tables]
    fields = rng.normal(0, 2, (side * side, 3))
    fields[5], fields[6] = [0, -900, -np.inf], [-800, -801, -1500]
    stacks = [(nodes[:1], fields, places.ravel()), (nodes[:2], pairs, edges)]
    stacks = [(fl.Factor(v, logs, LogSumExp, batched=True), at) for v, logs, at in stacks]
    return fl.MarkovNet([], nodes, stacks)


@pytest.mark.parametrize("tables", ["potts", "own"])
@pytest.mark.parametrize(("semiring", "damping"), [(LogSumExp, 0), (MaxProduct, 0.3)])
def test_a_grid_is_flooded_to_the_same_beliefs(tables, semiring, damping):
    net, options = stacked_grid(tables), {"semiring": semiring, "damping": damping}
    flooded, swept = (
        fl.BeliefPropagation(net, schedule=schedule, **options).infer({"X20": 1})
        for schedule in ("auto", "sequential")
    )
    assert flooded.diagnostics["schedule"] == "flooding"
    assert flooded.log_evidence == approx(swept.log_evidence, abs=1e-5)
    assert_allclose(flooded.to_array(), swept.to_array(), 1e-5)
    assert_allclose(*(p.marginal("X14", "X2").values for p in (flooded, swept)), 1e-5)


def test_stacks_are_never_expanded(monkeypatch):
    net = stacked_grid("potts")
    monkeypatch.delattr("factorlab.models.markov_net.Stack.expand")
    best = fl.BeliefPropagation(net).mpe()
    assert fl.MeanField(net).infer(best.assignment).log_evidence == approx(best.log_prob)


@pytest.mark.filterwarnings("ignore:MeanField is trapped")
@pytest.mark.parametrize("make", [fl.BeliefPropagation, fl.MeanField])
def test_a_batch_equals_its_rows(make):
    engine = pickle.loads(pickle.dumps(make(fl.zoo.asia())))
    data = {"Either": ["yes", None, "no"], "Cancer": [None, "no", "yes"], "Dyspnoea": ["yes"] * 3}
    soft = np.array([[1, 2], [3, 1], [1, 1]])
    with pytest.warns(RuntimeWarning, match="1 of 3 rows have probability zero"):
        batch = engine.infer_batch(data, {"Smoker": soft})
    pairs = batch.marginal("Bronchitis", "Either").values
    assert np.isnan(pairs[2]).all()
    assert np.isnan(batch.marginal("Asia").values[2]).all()
    for row in range(2):
        post = engine.infer({name: x[row] for name, x in data.items()}, {"Smoker": soft[row]})
        post = pickle.loads(pickle.dumps(post))
        assert batch.log_evidence[row] == approx(post.log_evidence)
        assert batch.diagnostics["iterations"][row] == post.diagnostics["iterations"]
        assert_allclose(pairs[row], post.marginal("Bronchitis", "Either").values)
    assert engine.infer_batch({"Asia": []}).marginal("Asia", "Xray").values.shape == (0, 2, 2)


def assert_same_moments(post, exact, groups, parts=("values", "mean", "cov")):
    assert post.marginals().keys() == exact.marginals().keys()
    for names in groups:
        for part in parts:
            found, expected = (getattr(p.marginal(*names), part) for p in (post, exact))
            assert_allclose(found, expected, 1e-6, 1e-7, strict=True)


@pytest.mark.parametrize(("schedule", "damping"), [("sequential", 0), ("flooding", 0.2)])
def test_gaussian_propagation_is_exact_on_a_polytree(schedule, damping):
    net = fl.BayesNet()
    net.add("U", fl.Input(dim=1))
    for seed, (name, dim, parents) in enumerate(
        [("A", 2, ["U"]), ("B", 1, []), ("C", 3, ["B", "A"]), ("D", 2, ["C"]), ("E", 1, ["C"])]
    ):
        inputs = sum(net.variables[parent].dim for parent in parents)
        net.add(name, fl.Gaussian.random(dim, inputs=inputs, seed=seed), parents)
    data = {"U": [1.0, -2.0], "D": [[0.5, np.nan], [1.0, 2.0]], "B": [np.nan, 3.0]}
    post = fl.BeliefPropagation(net, schedule=schedule, damping=damping).infer_batch(data)
    exact = fl.JunctionTree(net).infer_batch(data)
    assert_allclose(post.log_evidence, exact.log_evidence, 1e-6)
    assert_same_moments(post, exact, ["U", "A", "D", "E", "CAB", "DC", "AE"])


def test_gaussian_loops_have_exact_means_and_small_variances():
    ring = np.roll(np.eye(5), 1, 0)
    precision, shift = 2.5 * np.eye(5) - ring - ring.T, np.arange(5.0)
    post = fl.BeliefPropagation(fl.MarkovNet.from_precision(precision, shift)).infer()
    means = [post.marginal(f"X{i}").mean[0] for i in range(5)]
    assert_allclose(means, np.linalg.solve(precision, shift), 1e-7)
    assert post.marginal("X0").cov[0, 0] == approx(1 / math.sqrt(2.5**2 - 4))  # an endless chain's


def test_a_vague_prior_and_a_precise_sensor():
    net = fl.BayesNet()
    net.add("X", fl.Gaussian(0, 1e12))
    for name in "ABC":
        net.add(name, fl.Gaussian(0, 1e-6, [1]), ["X"])
    engine = fl.BeliefPropagation(net)
    assert engine.infer().marginal("C").cov[0, 0] == approx(1e12)
    x = engine.infer({"A": 1e9 + 1, "B": 1e9 + 3}).marginal("X")
    assert (x.mean[0] - 1e9, x.cov[0, 0]) == approx((2, 5e-7), rel=1e-6)


@pytest.mark.parametrize(
    "make", [fl.BeliefPropagation, lambda n: fl.MeanField(n, clusters=[[*"FWB"]])]
)
def test_continuous_variables_are_integrated_out_first(make):
    net, evidence = fl.zoo.incinerator(), {"L": 1.1, "C": -0.9}
    post, exact = make(net).infer(evidence), fl.infer(net, evidence)
    assert post.log_evidence == approx(exact.log_evidence)
    assert_same_moments(post, exact, [["D"], ["B", "W", "E", "D"]])


def test_mean_field_says_when_zeros_trap_it():
    asia, gate = fl.zoo.asia(), ["Either", "Cancer", "Tuberculosis"]
    with pytest.warns(RuntimeWarning, match="trapped.*clusters=.*1 of 2 rows") as caught:
        batch = fl.MeanField(asia).infer_batch({"Xray": ["yes", "no"]})
    assert caught[0].filename == __file__
    assert batch.diagnostics["trapped"][0] in gate
    assert not fl.MeanField(asia, clusters=[gate]).infer({"Xray": "yes"}).diagnostics["trapped"]


def test_a_state_that_only_a_loop_rules_out_is_no_trap():
    unequal = np.eye(2)[[[0, 1], [1, 0]]]
    net = network(("A", [], [0.5, 0.5]), ("B", ["A"], np.eye(2)), ("C", ["A", "B"], unequal))
    assert fl.BeliefPropagation(net).infer().marginal("C")[1] == approx(0.5)
    assert not fl.MeanField(net, clusters=[["A", "B", "C"]]).infer().diagnostics["trapped"]


@pytest.mark.filterwarnings("ignore:MeanField is trapped")
@some
@given(fl.testing.networks() | fl.testing.markov_networks(), st.data())
def test_the_mean_field_bound_is_a_bound(net, data):
    query = data.draw(fl.testing.evidence(net)), data.draw(fl.testing.soft_evidence(net))
    names, cut = data.draw(st.permutations(list(net.variables))), data.draw(st.integers(0, 3))
    exact = fl.Enumeration(net).infer(*query)
    for clusters in ([], [names[:cut], names[cut : 2 * cut]], [names]):
        post = fl.MeanField(net, tol=1e-4, clusters=clusters).infer(*query)
        assert post.log_evidence <= exact.log_evidence + 1e-9
        assert (post.log_evidence > -math.inf) == (exact.log_evidence > -math.inf)
    assert post.log_evidence == approx(exact.log_evidence, abs=1e-9)
    if exact.log_evidence > -math.inf:
        assert_allclose(*(p.marginal(names).values for p in (post, exact)), atol=1e-9)


@pytest.mark.parametrize("clusters", [[], [[0, 1, 2], [5, 4, 3]]])
def test_the_bound_is_that_of_the_reported_beliefs_and_is_stationary(clusters):
    net = grid(3)
    names = list(net.variables)
    post = fl.MeanField(net, clusters=[[names[v] for v in c] for c in clusters]).infer()
    q, logs = post.marginal(names).values, np.log(fl.contract(net.factors(), names).values)
    assert post.diagnostics["lower_bound"] == approx((q * (logs - np.log(q))).sum())
    rest = tuple(range(3 if clusters else 1, 9))
    best = np.exp((q * logs).sum(rest) / q.sum(rest))
    assert_allclose(q.sum(rest), best / best.sum(), 1e-5)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda net: fl.BeliefPropagation(net, damping=1), "damping"),
        (lambda net: fl.BeliefPropagation(net, tol=math.nan), "tol"),
        (lambda net: fl.BeliefPropagation(net, max_iter=0), "max_iter"),
        (lambda net: fl.BeliefPropagation(net, schedule="fast"), "schedule"),
        (lambda net: fl.BeliefPropagation(net, semiring=fl.semirings.Counting), "semiring"),
        (lambda net: fl.BeliefPropagation(net).top_k(2), "exact engine"),
        (lambda net: fl.BeliefPropagation(net).infer().sample(1), "Gibbs"),
        (lambda net: fl.BeliefPropagation(net, memory_limit=10).infer(), "messages"),
        (lambda net: fl.MeanField(net, clusters=["X0", "X1"]), "list of lists"),
        (lambda net: fl.MeanField(net, clusters=[["X0", "X1"], ["X1"]]), "more than once"),
        (lambda net: fl.MeanField(net, clusters=[["Y"]]), "unknown variable"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(fl.Error, match=message):
        attempt(chain(3))
