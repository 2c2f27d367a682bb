"""The DBN model, and the sequence models of the zoo."""

import pickle
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import factorlab as fl
from factorlab import zoo

MOVES, START = fl.Tabular([[0.9, 0.1], [0.2, 0.8]]), fl.Tabular([0.6, 0.4])
MODELS = {
    "hmm": partial(zoo.hmm, 3, dim=2),
    "discrete": partial(zoo.hmm, ["a", "b"], symbols=["x", "y", "z"]),
    "mixture": partial(zoo.gaussian_mixture_hmm, 2, 3, dim=2),
    "autoregressive": partial(zoo.autoregressive_hmm, 2, dim=2),
    "bigram": partial(zoo.autoregressive_hmm, 2, symbols=3),
    "input_output": partial(zoo.input_output_hmm, 2, 3, symbols=2),
    "factorial": partial(zoo.factorial_hmm, 3, 2, dim=2),
    "coupled": partial(zoo.coupled_hmm, 3, 2),
    "hierarchical": partial(zoo.hierarchical_hmm, 2, 3, symbols=4),
    "lds": partial(zoo.lds, 3, 2, input_dim=1),
    "switching": partial(zoo.switching_lds, 2, 2, input_dim=1),
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def draw(dbn, steps, seed=0):
    return dbn.sample(steps, {"input": [1]} if "input" in dbn.variables else None, seed)


def test_unrolling_names_links_and_ties_the_slices():
    dbn = fl.DBN()
    dbn.add("A", MOVES, [fl.prev("B")], ["lo", "hi"], initial=START)
    dbn.add("B", MOVES, ["A"])
    net = pickle.loads(pickle.dumps(dbn.unroll(3)))
    assert list(net.variables) == ["A@0", "B@0", "A@1", "B@1", "A@2", "B@2"]
    assert [net.parents(name) for name in ("A@0", "A@2", "B@2")] == [(), ("B@1",), ("A@2",)]
    assert dict(net.ties) == {"B@1": "B@0", "B@2": "B@0", "A@2": "A@1"}
    assert net.variables["A@2"].states == ("lo", "hi")
    assert (dbn.parents("A"), dbn.initial["A"], dbn.cpds["A"]) == ((fl.prev("B"),), START, MOVES)
    assert not dbn.unroll(0).variables


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("A", START), {}, "'A'"),
        (("B", MOVES, ["C"]), {}, "'C'"),
        (("B", MOVES, [fl.prev("B")]), {}, "needs initial="),
        (("B", MOVES, [fl.prev("B")]), {"initial": MOVES}, "first slice.*shape"),
        (("B", START, [fl.prev("A")]), {"initial": START}, "shape"),
        (("B", fl.Gaussian(0, 1)), {"initial": START}, "'B'"),
        (("B", fl.Input(dim=1)), {"initial": fl.Gaussian(0, 1)}, "input in every slice"),
        (("B", [0.5, 0.5]), {}, "needs a CPD"),
        ((fl.prev("B"), START), {}, "previous slice"),
    ],
)
def test_a_bad_node_is_named_and_changes_nothing(arguments, options, message):
    dbn = fl.DBN()
    dbn.add("A", START)
    with pytest.raises(fl.ModelError, match=message):
        dbn.add(*arguments, **options)
    assert list(dbn.unroll(2).variables) == ["A@0", "A@1"]


def test_prev_reaches_one_slice_back_and_must_lead_somewhere():
    with pytest.raises(fl.ModelError, match="one slice"):
        fl.prev(fl.prev("A"))
    dbn = fl.DBN()
    dbn.add("A", MOVES, [fl.prev("B")], initial=START)
    for use in (dbn.unroll, dbn.sample):
        with pytest.raises(fl.ModelError, match=r"'B'.*never added"):
            use(2)


def test_samples_follow_the_tables():
    dbn = zoo.hmm(2, start=[0, 1], transition=MOVES, emission=[[0.7, 0.3], [0, 1]])
    state, obs = dbn.sample(20_000, seed=0).to_numpy().T
    assert state[0] == 1
    assert [state[1:][state[:-1] == s].mean() for s in (0, 1)] == approx([0.1, 0.8], abs=0.03)
    assert [obs[state == s].mean() for s in (0, 1)] == approx([0.3, 1], abs=0.03)


def test_an_input_acts_in_its_own_step_or_with_prev_in_the_next():
    dbn = fl.DBN()
    dbn.add("U", fl.Input(dim=1))
    parents = [fl.prev("X"), "U", fl.prev("U")]
    start = {"initial": fl.Gaussian(0, 0), "initial_parents": []}
    dbn.add("X", fl.Gaussian(0, 0, [1, 1, 100]), parents, **start)
    assert dbn.sample(3, {"U": [1, 2, 3]})["X"].tolist() == [0, 102, 305]
    with pytest.raises(fl.EvidenceError, match="input"):
        dbn.sample(3)


@each_model
def test_the_seed_alone_decides_what_is_drawn(make):
    assert draw(make(), 5).equals(draw(make(), 5))
    assert not draw(make(), 30).equals(draw(make(seed=1), 30))
    assert [len(draw(make(), steps)) for steps in (0, 1)] == [0, 1]


@pytest.mark.parametrize("name", ["autoregressive", "lds", "switching"])
def test_drawn_dynamics_are_stable(name):
    assert np.abs(draw(MODELS[name](), 400).to_numpy()).max() < 100


def test_a_factorial_models_effects_add_up():
    effects = [[0, 1], [0, 10], [0, 100]]
    drawn = zoo.factorial_hmm(3, 2, effects=effects, cov=0).sample(40, seed=0)
    assert_array_equal(drawn["obs"], drawn.iloc[:, :3] @ [1, 10, 100])


def test_a_coupled_chain_sees_its_neighbours():
    dbn = zoo.coupled_hmm(3, 2, emission=MOVES)
    assert dbn.parents("state1") == tuple(fl.prev(f"state{i}") for i in range(3))
    assert dbn.parents("state2") == (fl.prev("state1"), fl.prev("state2"))
    assert dbn.cpds["obs2"] is MOVES


def test_a_hierarchical_state_moves_only_when_its_chain_ends():
    forward = np.eye(3)[[1, 2, 2]]
    dbn = zoo.hierarchical_hmm(
        *(2, 3),
        start=[1, 0],
        transition=[[0, 1], [1, 0]],
        substart=[[1, 0, 0], [0, 1, 0]],
        subtransition=[forward, forward],
        end=[[0, 0, 1]] * 2,
    )
    drawn = dbn.sample(6, seed=0)
    assert drawn["state"].tolist() == [0, 0, 0, 1, 1, 0]
    assert drawn["substate"].tolist() == [0, 1, 2, 1, 2, 0]


def test_an_autoregressive_model_takes_its_sizes_from_the_emission():
    halving = fl.Gaussian(np.zeros((1, 2)), np.zeros((1, 2, 2)), [np.eye(2) / 2])
    obs = zoo.autoregressive_hmm(1, emission=halving).sample(3, seed=0).to_numpy()[:, 1:]
    assert_allclose(obs[2], obs[0] / 4)
    assert zoo.autoregressive_hmm(1, emission=[np.eye(3)]).sample(9)["obs"].nunique() == 1


def test_each_parameter_of_a_linear_system_is_where_the_equations_put_it():
    exact = {"transition_cov": 0, "emission_cov": 0, "start_cov": 0, "start_mean": 1}
    state = {"transition": 2, "control": 3, "transition_offset": 5}
    obs = {"emission": 7, "feedthrough": 11, "emission_offset": 13}
    drawn = zoo.lds(1, input_dim=1, **exact, **state, **obs).sample(2, {"input": [1, 10]})
    assert drawn[["state", "obs"]].to_numpy().tolist() == [[1, 31], [37, 382]]
    flips = {"switch_start": [1, 0], "switch_transition": [[0, 1], [1, 0]]}
    dbn = zoo.switching_lds(2, 1, transition=[2, 3], **exact, **flips)
    assert dbn.sample(4)["state"].tolist() == [1, 3, 6, 18]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (partial(zoo.hmm, 0), "state"),
        (partial(zoo.hmm, 2, dim=0), "dim must be"),
        (partial(zoo.hmm, 2, dim=1, symbols=2), "dim for a continuous.*or symbols"),
        (partial(zoo.hmm, 2, dim=2, emission=MOVES), "dim is 2"),
        (partial(zoo.hmm, 3, transition=np.eye(2)), r"transition needs the shape \(3, 3\)"),
        (partial(zoo.hmm, 2, start=[0.5, 0.6]), "sums to 1.1"),
        (partial(zoo.coupled_hmm, 3, 2, start=[0.5, 0.5]), "start needs one item for each of"),
        (partial(zoo.lds, 2, 3, emission=np.ones((2, 3))), r"emission needs the shape \(3, 2\)"),
        (partial(zoo.lds, 2, control=np.ones((2, 1))), "give input_dim"),
        (partial(zoo.lds, 2, Q=np.eye(2)), "'Q' is no parameter.*transition_cov"),
        (partial(zoo.lds, 1, flat=True, start_cov=1), "flat prior"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(fl.ModelError, match=message):
        make()


def test_a_huge_model_is_refused_before_it_is_built():
    with pytest.raises(fl.TooLarge, match="50 chains"):
        zoo.factorial_hmm(50, 2)
