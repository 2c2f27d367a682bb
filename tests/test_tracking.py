"""Approximate engines for sequences, against exact ones and the algorithms' definitions."""

import functools
import itertools
import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from unrolled import infer, nodes, problems

import factorlab as fl
from factorlab import prev
from factorlab.cpds.regression import Regression


def one_cluster(dbn, **options):
    return fl.BoyenKoller(dbn, [list(dbn.variables)], **options)


def particles(dbn, **options):
    return fl.ParticleFilter(dbn, 4000, seed=0, **options)


ENGINES = [fl.BoyenKoller, fl.FactoredFrontier, fl.MomentMatching, particles]


def assert_same(found, wanted, atol=1e-8):
    """Compare posteriors, but not the moments of discrete states that hardly occur."""
    assert found.variables == wanted.variables
    np.testing.assert_allclose(found.values, wanted.values, atol=atol)
    if isinstance(wanted, fl.Mixture):
        likely = wanted.values > atol
        np.testing.assert_allclose(found.mean[likely], wanted.mean[likely], atol=10 * atol)
        np.testing.assert_allclose(found.cov[likely], wanted.cov[likely], atol=10 * atol)


def queries(dbn):
    names = list(dbn.variables)
    return [*zip(names), *([*dbn.parents(name), name] for name in names), names[::-1]]


def assert_exact(engine, dbn, data, soft=None):
    for method in ("filter", "smooth"):
        found = getattr(engine, method)(data, soft)
        wanted = getattr(fl.ForwardBackward(dbn), method)(data, soft)
        assert found.log_evidence == pytest.approx(wanted.log_evidence)
        if wanted.log_evidence == -math.inf:
            with pytest.raises(fl.ImpossibleEvidence):
                found.marginals()
            return
        for names in queries(dbn):
            assert_same(found.marginal(*names), wanted.marginal(*names))
        assert found.diagnostics["disagreement"].max(initial=0) < 1e-6


def over_time(posterior, names, steps):
    """Stack the marginals of an unrolled network: values, and any means and covariances."""
    lagged = any("[" in name for name in names)
    each = [posterior.marginal(nodes(names, t)) for t in range(lagged, steps)]
    fields = ["values", "mean", "cov"][: 3 if isinstance(each[0], fl.Mixture) else 1]
    return [np.array([getattr(x, field) for x in each]) for field in fields]


@settings(max_examples=12)
@given(problems(["discrete", "hybrid"]))
def test_boyen_koller_with_one_cluster_is_exact(problem):
    assert_exact(one_cluster(problem.dbn), problem.dbn, problem.data(4), problem.soft(4))


@settings(max_examples=16)
@given(problems())
def test_moment_matching_is_exact_without_hidden_switches(problem):
    assert_exact(fl.MomentMatching(problem.dbn), problem.dbn, problem.data(4), problem.soft(4))


def test_boyen_koller_follows_its_definition():
    dbn, rng = fl.zoo.coupled_hmm(3, 2, symbols=3, seed=1), np.random.default_rng(0)
    seen = rng.integers(3, size=(6, 3))
    post = fl.BoyenKoller(dbn, [["state2", "state0"]]).filter(
        {f"obs{i}": seen[:, i] for i in range(3)}
    )
    moves = np.einsum("abx,abcy,bcz->abcxyz", *(dbn.cpds[f"state{i}"].table for i in range(3)))
    belief, total = np.einsum("x,y,z", *(dbn.initial[f"state{i}"].table for i in range(3))), 0.0
    for t, row in enumerate(seen):
        belief = belief * np.einsum(
            "x,y,z", *(dbn.cpds[f"obs{i}"].table[:, row[i]] for i in range(3))
        )
        total, belief = total + math.log(belief.sum()), belief / belief.sum()
        np.testing.assert_allclose(post.marginal("state0", "state1", "state2").values[t], belief)
        belief = np.einsum("ac,b,abcxyz->xyz", belief.sum(1), belief.sum((0, 2)), moves)
    assert post.log_evidence == pytest.approx(total)
    assert post.diagnostics["disagreement"].max() > 1e-4


def test_the_factored_frontier_is_boyen_koller_where_a_slice_has_no_loop():
    dbn = fl.zoo.factorial_hmm(3, 2, seed=2)
    data = dbn.sample(8, seed=0)[["obs"]]
    found, wanted = fl.FactoredFrontier(dbn).smooth(data), fl.BoyenKoller(dbn).smooth(data)
    assert found.log_evidence == pytest.approx(wanted.log_evidence)
    for names in queries(dbn):
        assert_same(found.marginal(*names), wanted.marginal(*names))


@pytest.mark.parametrize("engine", [fl.BoyenKoller, fl.FactoredFrontier])
def test_projections_are_near_the_exact_answer_on_coupled_chains(engine):
    dbn = fl.zoo.coupled_hmm(5, 2, seed=3)
    data = dbn.sample(30, seed=0).filter(like="obs")
    exact = fl.ForwardBackward(dbn)
    found, wanted = engine(dbn).smooth(data), exact.smooth(data)
    error = (found.to_pandas() - wanted.to_pandas()).abs().to_numpy().mean()
    unsmoothed = (exact.filter(data).to_pandas() - wanted.to_pandas()).abs().to_numpy().mean()
    assert 0 < error < unsmoothed / 4
    assert found.log_evidence == pytest.approx(wanted.log_evidence, rel=0.01)


def test_a_densely_coupled_network_needs_the_factored_frontier():
    dbn, rng, n = fl.DBN(), np.random.default_rng(0), 60
    for i in range(n):
        parents = [prev(f"X{j}") for j in rng.choice(n, 4, replace=False)]
        table = fl.Tabular(rng.dirichlet([1, 1], [2] * 4)) if i else fl.NoisyOr([0.5] * 4)
        dbn.add(f"X{i}", table, parents, initial=fl.Tabular([0.3, 0.7]))
    data = {f"X{i}": [None, 1] for i in range(1, n)}
    with pytest.raises(fl.TooLarge, match="FactoredFrontier"):
        fl.BoyenKoller(dbn, memory_limit=1e6).filter(data)
    post = fl.FactoredFrontier(dbn).filter(data)
    family = post.marginal(*dbn.parents("X0"), "X0").values[0]
    np.testing.assert_allclose(family[..., 0] / family.sum(-1), 0.5 ** np.indices([2] * 4).sum(0))


@pytest.mark.parametrize("engine", ENGINES[:3])
def test_a_state_that_falls_far_behind_is_not_lost(engine):
    dbn = fl.zoo.hmm(2, start=[0.5, 0.5], transition=np.eye(2), emission=[[0.9, 0.1], [0.1, 0.9]])
    post = engine(dbn).smooth({"obs": [0] * 400 + [1] * 401})
    assert post.log_evidence == pytest.approx(-963.8713906413)
    np.testing.assert_allclose(post.marginal("state").values[:, 1], 0.9)


def switching(seed=0, **parameters):
    """A switching system with an input, and data with a missing step and a missing component."""
    dbn = fl.zoo.switching_lds(2, 2, 2, input_dim=1, seed=seed, **parameters)
    inputs = np.linspace(-1, 1, 7)
    readings = dbn.sample(7, {"input": inputs}, seed)[["obs[0]", "obs[1]"]].to_numpy(copy=True)
    readings[1, 0] = readings[4] = np.nan
    return dbn, {"input": inputs, "obs": readings}


def test_moment_matching_is_exact_for_two_steps():
    dbn, data = switching(start_mean=[0, 1], transition_cov=[np.eye(2), np.zeros((2, 2))])
    data = {name: column[:2] for name, column in data.items()}
    post, exact = fl.MomentMatching(dbn).smooth(data), infer(dbn, 2, data)
    assert post.log_evidence == pytest.approx(exact.log_evidence)
    for names in [*queries(dbn), [prev("switch"), "state"]]:
        found = post.marginal(*names)
        for field, wanted in zip(
            ["values", "mean", "cov"], over_time(exact, names, 2), strict=False
        ):
            np.testing.assert_allclose(getattr(found, field), wanted, atol=1e-10)


def test_the_filter_is_gpb2():
    dbn = fl.zoo.switching_lds(3, 2, 1, seed=4)
    readings = dbn.sample(10, seed=0)["obs"].to_numpy()
    post = fl.MomentMatching(dbn).filter({"obs": readings})
    found, state, obs = post.marginal("switch", "state"), dbn.cpds["state"], dbn.cpds["obs"]
    for t in range(1, len(readings)):
        w, m, p = np.empty((3, 3)), np.empty((3, 3, 2)), np.empty((3, 3, 2, 2))
        for i, j in itertools.product(range(3), repeat=2):
            f, h = state.weights[j], obs.weights[j, 0]
            mean, cov = f @ found.mean[t - 1, i], f @ found.cov[t - 1, i] @ f.T + state.cov[j]
            residual, s = readings[t] - h @ mean, h @ cov @ h + obs.cov[j, 0, 0]
            m[i, j], p[i, j] = mean + cov @ h * residual / s, cov - np.outer(cov @ h, cov @ h) / s
            w[i, j] = math.exp(-(residual**2) / (2 * s)) / math.sqrt(s)
        w *= found.values[t - 1, :, None] * dbn.cpds["switch"].table
        mean = np.einsum("ij,ija->ja", w / w.sum(0), m)
        spread = p + np.einsum("ija,ijb->ijab", m - mean, m - mean)
        np.testing.assert_allclose(found.values[t], w.sum(0) / w.sum())
        np.testing.assert_allclose(found.mean[t], mean)
        np.testing.assert_allclose(found.cov[t], np.einsum("ij,ijab->jab", w / w.sum(0), spread))


def test_later_evidence_reaches_earlier_switches():
    """The switch pushes the velocity, so it shows only in the positions that follow."""
    dbn = fl.zoo.switching_lds(
        2, 2, switch_start=[0.5, 0.5], switch_transition=[[0.5, 0.5]] * 2, emission=[[1, 0]],
        transition=[[1, 1], [0, 1]], transition_offset=[[0, -2], [0, 2]],
        transition_cov=np.zeros((2, 2)), emission_cov=0.5,
    )  # fmt: skip
    data = {"obs": dbn.sample(9, seed=1)["obs"].to_numpy()}
    with pytest.warns(RuntimeWarning, match="disagree .* in step 7"):  # where the means are poor
        post, exact = fl.MomentMatching(dbn).smooth(data), infer(dbn, 9, data)
    (switches,) = over_time(exact, ["switch"], 9)
    assert switches[1:-1].max(1).mean() > 0.9
    np.testing.assert_allclose(post.marginal("switch").values, switches, atol=0.05)
    _, mean, _ = over_time(exact, ["state"], 9)
    np.testing.assert_allclose(post.marginal("state").mean[:7], mean[:7], atol=0.2)


def constant(prior, noise, drift=0.0, start=0.0, transition=1.0):
    """A level whose hidden switch changes nothing."""
    return fl.zoo.switching_lds(
        2, 1, transition=transition, transition_cov=drift, emission=1, emission_cov=noise,
        start_mean=start, start_cov=prior,
    )  # fmt: skip


@pytest.mark.parametrize(
    ("dbn", "readings", "mean", "variance"),
    [
        (constant(1e12, 1e-6), [None, 1, 3], 2, 5e-7),
        (constant(1e-14, 1e-14), 1e-7 * np.arange(1, 6), 2.5e-7, 1e-14 / 6),
        (constant(1, 1, drift=1e-20, start=1e9), 1e9 + np.arange(1, 6), 1e9 + 2.5, 1 / 6),
        (constant(1, 1, transition=0.5), np.ones(1200), 6 / 7, 3 / 7),
    ],
)
def test_moment_matching_keeps_its_digits(dbn, readings, mean, variance):
    state = fl.MomentMatching(dbn).smooth({"obs": readings}).marginal("state")
    assert state.mean[0, 0] == pytest.approx(mean, rel=1e-14, abs=1e-5 * math.sqrt(variance))
    assert state.cov[0, 0, 0] == pytest.approx(variance, rel=1e-6, abs=0)


def test_particles_keep_their_digits():
    post = fl.ParticleFilter(constant(1e12, 1e-6), 20, seed=0).filter({"obs": [1, 3]})
    state = post.marginal("state")
    assert (state.mean[1, 0], state.cov[1, 0, 0]) == pytest.approx((2, 5e-7), rel=1e-9)


@pytest.mark.parametrize(("engine", "atol"), [(fl.MomentMatching, 1e-9), (particles, 0.06)])
def test_smoothing_through_exact_relations_is_stable(engine, atol):
    shape = {
        "transition": [[0, 0], [1, 0]], "transition_cov": np.diag([1, 0]),
        "emission": [[1, 0.5]], "emission_cov": 0,
    }  # fmt: skip
    readings = np.random.default_rng(0).normal(size=100)
    loadings = np.eye(100, 101, 1) + 0.5 * np.eye(100, 101)
    noises = np.linalg.lstsq(loadings, readings)[0]
    post = engine(fl.zoo.switching_lds(2, 2, **shape)).smooth({"obs": readings})
    wanted = np.column_stack([noises[1:], noises[:-1]])
    np.testing.assert_allclose(post.marginal("state").mean, wanted, atol=atol)


@pytest.mark.parametrize("engine", [fl.MomentMatching, particles])
def test_a_point_mass_outranks_a_density(engine):
    dbn = fl.zoo.switching_lds(
        ["stays", "jumps"], 1, switch_transition=[[0.5, 0.5]] * 2, transition=1,
        transition_cov=[[[0]], [[4]]], emission=1, emission_cov=0,
    )  # fmt: skip
    data = {"obs": [0.1, 0.1, 0.7, None, 0.7]}
    post = engine(dbn).smooth(data)
    np.testing.assert_allclose(post.marginal("switch").values[1:3, 1], [0, 1])


@pytest.mark.parametrize("engine", [fl.MomentMatching, particles])
def test_switches_may_be_softmaxes_and_multiplexers(engine):
    dbn = fl.DBN()
    dbn.add("U", fl.Input(dim=1))
    dbn.add("S", fl.Softmax([[1], [-1]], [0, 0.3]), ["U"])
    dbn.add("A", fl.Gaussian(0, 1, 0.5), [prev("A")], initial=fl.Gaussian(1, 2))
    dbn.add("B", fl.Gaussian(2, 0.5))
    dbn.add("M", fl.Multiplexer(), ["S", "A", "B"])
    dbn.add("Y", fl.Gaussian(0, 0.3, 1), ["M"])
    data = {"U": [0.4, -0.5], "Y": [1.0, 1.8]}
    post, exact = engine(dbn).filter(data), infer(dbn, 2, data)
    atol = 1e-9 if engine is fl.MomentMatching else 0.03
    assert post.log_evidence == pytest.approx(exact.log_evidence, abs=atol)
    np.testing.assert_allclose(
        post.marginal("S").values[1], exact.marginal("S@1").values, atol=atol
    )
    np.testing.assert_allclose(post.marginal("A").mean[1], exact.marginal("A@1").mean, atol=atol)


def test_moment_matching_fills_the_gaps_of_an_autoregression():
    dbn = fl.DBN()
    dbn.add("S", fl.Tabular([[0.9, 0.1], [0.3, 0.7]]), [prev("S")], initial=fl.Tabular([0.5, 0.5]))
    step = fl.Gaussian([0, 1], [0.2, 1], [0.9, -0.5])
    dbn.add("Y", step, ["S", prev("Y")], initial=fl.Flat(), initial_parents=[])
    data = {"Y": [0.3, 0.1, 1.2, None, 0.4]}
    post, exact = fl.MomentMatching(dbn).smooth(data), fl.ForwardBackward(dbn).smooth(data)
    assert post.log_evidence == pytest.approx(exact.log_evidence)
    assert_same(post.marginal("S", "Y"), exact.marginal("S", "Y"))


def test_particles_are_one_kalman_filter_on_a_linear_system():
    dbn, data = switching()
    data["switch"] = [0, 1, 1, 0, 0, 1, 0]
    post, exact = fl.ParticleFilter(dbn, 1).filter(data), fl.ForwardBackward(dbn).filter(data)
    assert post.log_evidence == pytest.approx(exact.log_evidence)
    assert post.diagnostics["marginalised"] == ["state", "obs"]
    for names in queries(dbn):
        assert_same(post.marginal(*names), exact.marginal(*names))


def test_the_particle_smoother_answers_each_family():
    dbn, data = switching(seed=1)
    post, exact = fl.ParticleFilter(dbn, 20_000, seed=0).smooth(data), infer(dbn, 7, data)
    for names in queries(dbn):
        found, (values, *moments) = post.marginal(*names), over_time(exact, names, 7)
        np.testing.assert_allclose(found.values, values, atol=0.03)
        for field, wanted in zip(["mean", "cov"], moments, strict=False):
            np.testing.assert_allclose(
                getattr(found, field)[values > 0.2], wanted[values > 0.2], atol=0.15
            )
    paths = post.sample(2, seed=0)
    assert [list(path) for path in paths] == [list(dbn.sample(7, {"input": data["input"]}))] * 2
    np.testing.assert_array_equal(paths[0]["obs[1]"][:4], data["obs"][:4, 1])


def test_paths_do_not_merge_as_ancestors_do():
    dbn = fl.zoo.hmm(3, symbols=3, seed=0)
    data = dbn.sample(200, seed=0)[["obs"]]
    post = fl.ParticleFilter(dbn, 500, seed=0).smooth(data)
    assert post.diagnostics["resampled"].sum() > 10
    assert post.diagnostics["distinct"][0] > 100
    error = (
        post.marginal("state").values
        - fl.ForwardBackward(dbn).smooth(data).marginal("state").values
    )
    assert np.abs(error).mean() < 0.03


def test_particles_land_within_their_standard_errors_and_the_evidence_is_unbiased():
    dbn = fl.zoo.hmm(2, symbols=3, seed=1)
    data, soft = {"obs": [0, 2, None, 1, 1, 0]}, {"state": np.linspace(0.1, 1, 12).reshape(6, 2)}
    exact = fl.ForwardBackward(dbn).filter(data, soft)
    runs = [fl.ParticleFilter(dbn, 200, seed).filter(data, soft) for seed in range(100)]
    report = runs[0].errors(50)
    evidence_error, errors = report["log_evidence_error"], report["standard_errors"]
    gaps = np.array([run.marginal("state").values - exact.marginal("state").values for run in runs])
    assert 0.9 < (np.abs(gaps) < 2 * errors["state"]).mean() < 0.99
    ratios = np.exp([run.log_evidence - exact.log_evidence for run in runs])
    assert ratios.std() == pytest.approx(evidence_error, rel=0.3)
    assert abs(ratios.mean() - 1) < 3 * evidence_error / 10


class Laplace(fl.CPD):
    """Has no `sample`."""

    def log_prob(self, value, parents):
        return -np.abs(value - parents[0])[:, 0] - math.log(2)


def test_particles_draw_only_what_a_nonlinear_cpd_needs():
    dbn = fl.DBN()
    dbn.add("V", fl.Gaussian(0, 0.5, 0.8), [prev("V")], initial=fl.Gaussian(0, 1))
    dbn.add("X", fl.Gaussian(0, 0.5, 1), ["V"])
    dbn.add("Y", Laplace(), ["X"])
    data = {"Y": [1.5, None, -1.0]}
    post = fl.ParticleFilter(dbn, 20_000, seed=0).smooth(data)
    assert post.diagnostics["marginalised"] == ["V"]
    assert list(post.marginals()) == ["V", "X"]
    first, last = np.meshgrid(*[np.linspace(-8, 8, 801)] * 2)  # X at the observed steps
    cov = np.array([[1.5, 0.64], [0.64, 1.7296]])
    points = np.stack([first, last], -1)
    logs = -np.einsum("ija,ab,ijb->ij", points, np.linalg.inv(cov), points) / 2
    weights = np.exp(logs - abs(first - 1.5) - abs(last + 1)) / (
        8 * np.pi * np.linalg.det(cov) ** 0.5
    )
    mean = np.einsum("ij,ija->a", weights, points) / weights.sum()
    assert post.log_evidence == pytest.approx(math.log(weights.sum() * 0.02**2), abs=0.03)
    np.testing.assert_allclose(post.marginal("X").mean[::2, 0], mean, atol=0.04)
    assert post.marginal("V").mean[0, 0] == pytest.approx(
        [1, 0.64] @ np.linalg.solve(cov, mean), abs=0.04
    )
    with pytest.raises(fl.ModelError, match="'Y' cannot be drawn"):
        post.marginal("Y")
    with pytest.raises(fl.ModelError, match=r"'Y' is not linear.*'X'.*ParticleFilter"):
        fl.MomentMatching(dbn).filter(data)


class Line(Regression):
    """Linear and Gaussian, without saying so."""

    def __init__(self, slopes, cov):
        super().__init__(slopes=slopes, cov=np.array(cov), dim=len(cov))

    def predict(self, parents, n):
        return parents[0] @ self.slopes.T, ()


def test_particles_take_any_cpd_with_partly_missing_vectors():
    slopes, cov = np.array([[1.0], [0.5]]), [[1, 0.4], [0.4, 1]]

    def model(step, sensor):
        dbn = fl.DBN()
        dbn.add("X", step, [prev("X")], initial=fl.Gaussian(0, 1))
        dbn.add("Y", sensor, ["X"])
        return dbn

    opaque = model(
        Line(np.array([[0.9]]), [[0.5]]),
        Line(slopes, cov),
    )
    data = {"Y": [[0.5, 1.0], [np.nan, -1.0], [np.nan, np.nan], [2.0, np.nan]]}
    exact = fl.ForwardBackward(model(fl.Gaussian(0, 0.5, 0.9), fl.Gaussian([0, 0], cov, slopes)))
    post = fl.ParticleFilter(opaque, 20_000, seed=0).smooth(data)
    assert post.log_evidence == pytest.approx(exact.smooth(data).log_evidence, abs=0.05)
    for name in "XY":
        assert_same(post.marginal(name), exact.smooth(data).marginal(name), atol=0.006)


@pytest.mark.parametrize("method", ["filter", "smooth"])
@pytest.mark.parametrize("engine", [fl.BoyenKoller, fl.FactoredFrontier])
def test_a_projection_that_loses_much_says_so(engine, method):
    """B copies A, so they cannot differ a step later, which their marginals do not show."""
    dbn = fl.DBN()
    dbn.add("A", fl.Tabular(np.eye(2)), [prev("A")], initial=fl.Tabular([0.5, 0.5]))
    dbn.add("B", fl.Tabular(np.eye(2)), [prev("B")], initial=fl.Tabular(np.eye(2)),
            initial_parents=["A"])  # fmt: skip
    dbn.add("Y", fl.Tabular([[[0.9, 0.1], [0.01, 0.99]], [[0.9, 0.1], [0.9, 0.1]]]), ["A", "B"])
    data = {"Y": [None, 1]}
    with pytest.warns(RuntimeWarning, match="disagree .* in step 1.*clusters=") as caught:
        post = getattr(engine(dbn), method)(data)
    assert caught[0].filename == __file__
    assert post.marginal("A").values[1, 1] < 0.2
    assert getattr(one_cluster(dbn), method)(data).marginal("A").values[1, 1] == pytest.approx(0.5)


@pytest.mark.parametrize("inputs", [None, {"obs": [1, 1]}])
@pytest.mark.parametrize("engine", ENGINES)
def test_predictions_are_those_of_the_exact_engine(engine, inputs):
    dbn = fl.zoo.hmm(
        2, start=[0.6, 0.4], transition=[[0.9, 0.1], [0.2, 0.8]], emission=[[0.8, 0.2], [0.3, 0.7]]
    )
    query = {"obs": [1, 0, 1]}, 2, inputs
    post, exact = engine(dbn).predict(*query), fl.ForwardBackward(dbn).predict(*query)
    found, expected = (p.marginal("state").values for p in (post, exact))
    np.testing.assert_allclose(found, expected, atol=0.03 if engine is particles else 1e-12)
    if engine is particles:
        assert post.errors(2)["standard_errors"]["state"].shape == (2, 2)
    with pytest.raises(fl.ModelError, match="use ForwardBackward"):
        engine(dbn).mpe(query[0])


def test_particles_say_when_they_die_or_dwindle():
    dbn = fl.zoo.hmm(2, start=[1, 0], transition=np.eye(2), emission=np.eye(2))
    with pytest.raises(
        fl.ModelError, match="all 30 particles have weight zero in step 2 of sequence 1"
    ):
        fl.ParticleFilter(dbn, 30).smooth_batch([{"obs": [0]}, {"obs": [0, 0, 1]}])
    dbn = fl.zoo.hmm(50, start=np.full(50, 0.02), emission=np.eye(50))
    with pytest.warns(RuntimeWarning, match="200 particles that count as only .* in step 0"):
        fl.ParticleFilter(dbn, 200, seed=0).filter({"obs": [3]})


def test_a_seed_fixes_the_answer_and_joints_come_from_the_same_run():
    dbn, data = switching()
    first, second = (fl.ParticleFilter(dbn, 200, seed=5).filter(data) for _ in range(2))
    assert first.to_pandas().equals(second.to_pandas())
    post = fl.ParticleFilter(dbn, 200, np.random.default_rng(0)).filter(data)
    assert post.log_evidence != first.log_evidence
    np.testing.assert_allclose(
        post.marginal("switch", "state").values, post.marginal("switch").values
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_engines_are_used_like_the_exact_one(engine):
    dbn = fl.zoo.gaussian_mixture_hmm(2, 2, seed=0)
    sequences = [dbn.sample(n, seed=n)[["obs"]] for n in (3, 0, 1, 4)]
    sequences[0].index = list("abc")
    engine, exact = pickle.loads(pickle.dumps(engine(dbn))), fl.ForwardBackward(dbn)
    factored = isinstance(engine, fl.FactoredFrontier)  # it passes on no joint
    batch, atol = (
        engine.smooth_batch(sequences),
        0.05 if isinstance(engine, fl.ParticleFilter) else 1e-9,
    )
    for found, wanted in zip(batch, exact.smooth_batch(sequences), strict=True):
        assert (len(found), found.exact, bool(found.diagnostics)) == (len(wanted), False, True)
        assert found.log_evidence == pytest.approx(wanted.log_evidence, abs=2 * atol)
        for names in [(prev("component"), "state"), ("state", "obs")][factored:]:
            assert_same(found.marginal(*names), wanted.marginal(*names), atol)
    frames = (x.filter(sequences[0]).to_pandas() for x in (engine, exact))
    assert (next(frames) - next(frames)).abs().max(axis=None, skipna=False) < atol
    assert engine.smooth(sequences[1]).log_evidence == 0
    with pytest.raises(fl.EvidenceError, match="nothing"):
        batch[0].marginal("nothing")
    with pytest.raises(fl.ModelError, match=f"{type(engine).__name__} needs a DBN"):
        type(engine)(fl.zoo.asia())


@pytest.mark.parametrize(
    "engine",
    [one_cluster, fl.MomentMatching, functools.partial(fl.ParticleFilter, particles=2, seed=0)],
)
def test_compiled_and_interpreted_kernels_agree(engine):
    dbn, data = switching()
    if engine is one_cluster:
        dbn, data = fl.zoo.hmm(2), {"obs": data["input"]}
    slow, fast = (engine(dbn, executor=name).smooth(data) for name in ("array", "compiled"))
    assert slow.log_evidence == pytest.approx(fast.log_evidence)
    assert_same(slow.marginal("state"), fast.marginal("state"))


def test_the_exact_engine_names_the_one_to_try():
    dbn, data = switching()
    with pytest.raises(fl.ModelError, match="MomentMatching or ParticleFilter"):
        fl.ForwardBackward(dbn).filter(data)
    with pytest.raises(fl.TooLarge, match="BoyenKoller, FactoredFrontier or ParticleFilter"):
        fl.ForwardBackward(fl.zoo.coupled_hmm(50, 2)).filter({"obs0": [1.0]})


def test_refusals_name_the_cause():
    dbn, data = switching()
    with pytest.raises(fl.ModelError, match=r"'state' is continuous; use MomentMatching"):
        fl.FactoredFrontier(dbn).filter(data)
    with pytest.raises(fl.ModelError, match="proper prior, and 'state' has none"):
        fl.MomentMatching(fl.zoo.switching_lds(2, 1, flat=True)).filter({"obs": [1]})
    with pytest.raises(fl.ModelError, match="draws no paths"):
        fl.MomentMatching(dbn).smooth(data).sample(1)
    with pytest.raises(fl.TooLarge, match="ParticleFilter"):
        fl.MomentMatching(fl.zoo.coupled_hmm(30, 2)).filter({"obs0": [1.0]})
    with pytest.raises(fl.TooLarge, match="Lower particles"):
        fl.ParticleFilter(dbn, 10**12).filter(data)
    with pytest.raises(fl.EvidenceError, match="particles must be an integer"):
        fl.ParticleFilter(dbn, 0)
    with pytest.raises(fl.EvidenceError, match="swich"):
        fl.BoyenKoller(dbn, [["swich"]])
    with pytest.raises(fl.ModelError, match="list of lists"):
        fl.BoyenKoller(dbn, ["switch", "state"])
    with pytest.raises(fl.ModelError, match="repeat 'switch'"):
        fl.BoyenKoller(dbn, [["switch"], ["switch", "state"]])


def test_a_switching_system_is_fitted():
    def model(stay, slopes, variances):
        return fl.zoo.switching_lds(
            2, 1, switch_transition=[[stay, 1 - stay], [1 - stay, stay]], emission=1,
            transition=np.reshape(slopes, (2, 1, 1)), emission_cov=0.05,
            transition_cov=np.reshape(variances, (2, 1, 1)),
        )  # fmt: skip

    sequences = [model(0.93, [0.9, -0.6], [0.1, 1]).sample(250, seed=i)[["obs"]] for i in range(4)]
    fixed = {"obs": ["mean", "weights", "cov"], "state": ["initial"]}
    start = model(0.7, [0.5, 0], [0.5, 0.5])
    fitted = fl.fit(start, sequences, engine=fl.MomentMatching, fixed=fixed, max_iter=20).model
    np.testing.assert_allclose(fitted.cpds["switch"].table.diagonal(), 0.93, atol=0.04)
    np.testing.assert_allclose(fitted.cpds["state"].weights.ravel(), [0.9, -0.6], atol=0.1)
    np.testing.assert_allclose(fitted.cpds["state"].cov.ravel(), [0.1, 1], rtol=0.25)


@pytest.mark.parametrize("engine", ENGINES)
def test_an_iteration_of_em_is_the_exact_one_on_an_hmm(engine):
    tables = {"start": [0.4, 0.6], "transition": [[0.8, 0.2], [0.3, 0.7]]}
    dbn = fl.zoo.hmm(2, emission=fl.Gaussian([0, 2], [1, 1]), **tables)
    sequences = [dbn.sample(n, seed=n)[["obs"]] for n in (20, 9)]
    found, wanted = (fl.fit(dbn, sequences, max_iter=1, engine=x).model for x in (engine, None))
    atol = 0.03 if engine is particles else 1e-9
    np.testing.assert_allclose(found.cpds["state"].table, wanted.cpds["state"].table, atol=atol)
    np.testing.assert_allclose(found.cpds["obs"].mean, wanted.cpds["obs"].mean, atol=atol)
