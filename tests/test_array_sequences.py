"""Sequences on JAX and PyTorch arrays."""

import numpy as np
import pytest
import unrolled
from hypothesis import given, settings
from hypothesis import strategies as st
from libraries import jax, lib, torch  # noqa: F401
from numpy.testing import assert_allclose

import factorlab as fl

# ruff: noqa: F811 - fixtures are imported by name


def moved(lib, dbn):
    def tables(cpds):
        return {n: fl.Tabular(lib.array(c.table)) for n, c in cpds.items() if not c.is_input}

    return dbn.with_cpds(tables(dbn.cpds), tables(dbn.initial))


def hmm(start, transition, emission=None):
    dbn = fl.DBN()
    dbn.add("H", fl.Tabular(transition), [fl.prev("H")], initial=fl.Tabular(start))
    if emission is not None:
        dbn.add("Y", fl.Tabular(emission), ["H"])
    return fl.ForwardBackward(dbn, executor="array")


@pytest.fixture(params=["in pairs", "in a loop"])
def both_ways(request, monkeypatch):
    if request.param == "in a loop":
        monkeypatch.setattr("factorlab.algebra.foreign.sweep.PAIRED_MESSAGE", 0)


@settings(max_examples=20)
@given(unrolled.problems(["discrete"]), st.integers(1, 7), st.sampled_from(["filter", "smooth"]))
def test_random_networks_equal_numpy(torch, both_ways, problem, steps, query):
    data, soft = problem.data(steps), problem.soft(steps)
    theirs = getattr(fl.ForwardBackward(problem.dbn, executor="array"), query)(data, soft)
    engine = fl.ForwardBackward(moved(torch, problem.dbn))
    ours = getattr(engine, query)(data, {n: torch.array(x) for n, x in soft.items()})
    assert_allclose(torch.read(ours.log_evidence), theirs.log_evidence, 1e-11, 1e-11)
    if theirs.log_evidence == -np.inf:
        with pytest.raises(fl.ImpossibleEvidence):
            ours.marginal("D0")
        return
    assert_allclose(ours.to_pandas(), theirs.to_pandas(), 1e-9, 1e-200)
    now, before = problem.rng.choice(list(problem.sizes), 2).tolist()
    pair = now, fl.prev(before)
    assert_allclose(
        torch.read(ours.marginal(pair).values), theirs.marginal(pair).values, 1e-9, 1e-200
    )


def test_sequences_of_unequal_lengths(torch, both_ways):
    rng, lengths = np.random.default_rng(0), [5, 0, 1, 7, 2, 4]
    tables = [rng.dirichlet([1, 1, 1], size) for size in (None, 3, 3)]
    data, logs = [{"Y": rng.integers(3, size=n)} for n in lengths], rng.normal(size=(19, 3))
    ours = hmm(*map(torch.array, tables)).smooth_batch(data, log_soft={"H": torch.array(logs)})
    plain = hmm(*tables).smooth_batch(data, log_soft={"H": logs})
    for i, part in enumerate(np.split(logs, np.cumsum(lengths)[:-1])):
        alone = hmm(*tables).smooth(data[i], log_soft={"H": part} if len(part) else None)
        assert_allclose([ours.log_evidence[i].item(), plain[i].log_evidence], alone.log_evidence)
        assert_allclose(torch.read(ours[i].marginal("H").values), alone.marginal("H").values)
    assert_allclose(torch.read(ours.marginal("H").values), plain.marginal("H").values)
    only_soft = hmm(*tables).smooth_batch(lengths, log_soft={"H": torch.array(logs)})
    assert_allclose(
        only_soft[0].log_evidence.item(),
        hmm(*tables).smooth({}, None, {"H": logs[:5]}).log_evidence,
    )


def test_a_state_that_falls_far_behind_in_float32(lib):
    def smooth(transition, emission):
        post = hmm([0.5, 0.5], transition, emission).smooth({"Y": [0] * 400 + [1] * 401})
        return post.log_evidence, post.marginal("H").values

    tables = (lib.array(x, np.float32) for x in (np.eye(2), [[0.9, 0.1], [0.1, 0.9]]))
    (total, marginal), (by_transition, by_emission) = lib.differentiate(smooth, *tables)
    assert total.dtype == marginal.dtype == np.float32
    assert_allclose(total, -963.8713906413, 3e-7)
    assert_allclose(marginal[:, 1], 0.9, 1e-5)
    assert np.isfinite(by_transition).all()  # one of these is truly 1e382
    assert_allclose(np.diag(by_transition), [80, 720], 1e-4)
    assert_allclose(by_emission, [[40 / 0.9, 40.1 / 0.1], [360 / 0.1, 360.9 / 0.9]], 1e-4)


def test_gradients_are_expected_counts_under_vmap_with_traced_data(lib):
    rng = np.random.default_rng(1)
    start, transition = np.array([1, 0, 0.0]), np.array([[5, 5, 0], [1, 4, 5], [3, 3, 4]]) / 10
    emission, y = rng.dirichlet([1, 1], 3), rng.integers(2, size=(2, 30))
    logs = rng.normal(size=(2, 30, 3)) - 1e4

    def total(transition, logs):
        def one(y, logs):
            return (
                hmm(start, transition, emission).smooth({"Y": y}, log_soft={"H": logs}).log_evidence
            )

        return [lib.vmap(one)(lib.array(y, int), logs).sum()]

    def numpy(transition):
        return hmm(start, transition, emission).smooth_batch(
            [{"Y": row} for row in y], log_soft={"H": logs.reshape(-1, 3)}
        )

    (value,), (by_transition, by_logs) = lib.differentiate(
        total, *map(lib.array, (transition, logs))
    )
    posts = numpy(transition)
    assert_allclose(value, posts.log_evidence.sum(), 1e-13)
    assert_allclose(by_logs.reshape(-1, 3), posts.marginal("H").values, 1e-9)
    counts = sum(post.marginal(fl.prev("H"), "H").values.sum(0) for post in posts)
    assert_allclose(by_transition * transition, counts, 1e-9)
    step = np.array([[-1e-6, 0, 1e-6], [0, 0, 0], [0, 0, 0]])  # into the zero
    slope = numpy(transition + step).log_evidence.sum() - posts.log_evidence.sum()
    assert_allclose((by_transition * step).sum(), slope, 1e-3)


def test_only_a_loss_that_matters_sends_plain_floats_back_to_wide_ones(jax):
    from factorlab.algebra.foreign.cells import Cells
    from factorlab.algebra.foreign.executor import Term
    from factorlab.algebra.foreign.sweep import quick_total
    from factorlab.planning.limits import Limits

    old, new = (fl.Variable(name, 2) for name in "ab")

    @jax.jit
    def total(likelihoods):
        first, local, link = (
            Cells(fl.semirings.SumProduct, jax.xp.asarray(x, np.float32))
            for x in ([[0.5, 0.5]], likelihoods[:, None], [np.eye(2)])
        )
        return quick_total(first, local, [Term((old, new), link)], [], (old,), (new,), Limits())

    logs, right = total(np.array([[0.9, 0.1]] * 200))  # state 1 is lost, and never missed
    assert right
    assert_allclose(logs, np.log(0.5) + 200 * np.log(0.9), 1e-6)
    assert not total(np.array([[0.9, 0.1]] * 100 + [[0.1, 0.9]] * 100))[1]


def test_the_traced_program_does_not_grow_with_the_sequence(jax):
    engine = hmm([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]])
    trace = jax.jax.make_jaxpr(lambda x: engine.smooth({}, {"H": x}).marginal("H").values)
    short, long = (len(trace(jax.array(np.ones((n, 2)))).eqns) for n in (10, 10_000))
    assert short == long


def test_untraced_jax_arrays_give_their_own_kind_with_no_loop_compiled(jax, monkeypatch):
    monkeypatch.delattr(jax.jax.lax, "scan")
    tables = [0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], [[1, 0], [0.3, 0.7]]
    data, logs = {"Y": [1, 0, 1]}, [[0, -1], [-2, 0], [0, 3]]
    theirs = hmm(*tables).smooth(data, log_soft={"H": logs})
    engine = hmm(*(jax.array(x, np.float32) for x in tables))
    ours = engine.smooth(data, log_soft={"H": jax.array(logs, np.float32)})
    pairs = [post.marginal(fl.prev("H"), "H").values for post in (ours, theirs)]
    assert pairs[0].dtype == ours.log_evidence.dtype == np.float32
    assert_allclose(jax.read(pairs[0]), pairs[1], 1e-6)
    assert_allclose(jax.read(ours.log_evidence), theirs.log_evidence, 1e-6)


def test_predictions_paths_and_streams(torch):
    tables = [0.6, 0.4], [[0.9, 0.1], [0.2, 0.8]], [[0.8, 0.2], [0.3, 0.7]]
    ours, theirs = hmm(*(torch.array(x).requires_grad_() for x in tables)), hmm(*tables)
    data = {"Y": [1, 0, 1, 1]}
    ahead = ours.predict(data, 2).marginal("Y").values
    assert_allclose(torch.read(ahead), theirs.predict(data, 2).marginal("Y").values)
    soft = [[1, 2], [9, 1], [1, 1], [1, 5]]
    best = ours.mpe(data, {"H": torch.array(soft).requires_grad_()})
    assert best.log_prob == pytest.approx(theirs.mpe(data, {"H": soft}).log_prob)
    assert ours.smooth(data).sample(1, 0)[0].equals(theirs.smooth(data).sample(1, 0)[0])
    assert_allclose(ours.stream().update({"Y": 1}).marginal("H").values, [0.3, 0.7])
    assert [x.log_prob for x in ours.top_k(2, data)] == pytest.approx(
        [x.log_prob for x in theirs.top_k(2, data)]
    )
    assert float(ours.contract(data)) == pytest.approx(0.0359112)
