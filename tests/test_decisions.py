"""Influence diagrams, against enumeration of all strategies, closed forms and outside answers."""

import itertools
import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from builders import binary, each_executor
from decision_oracle import Joint, random_diagram
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pytest import approx

import factorlab as fl
from factorlab.zoo.decisions import oil_wildcatter, pig_breeding

seeds = st.integers(0, 2**32)


def tables(strategy):
    return {name: policy.values for name, policy in strategy.policies.items()}


def draw_evidence(diagram, rng):
    names = rng.permutation(list(diagram.variables))[: rng.choice(3, p=[0.5, 0.35, 0.15])]
    return {str(name): int(rng.integers(diagram.variables[name].size)) for name in names}


def draw_soft(diagram, rng):
    sizes = {name: diagram.variables[name].size for name in draw_evidence(diagram, rng)}
    return {
        name: rng.choice([0, 0.1, 1, 7], k, p=[0.1, 0.3, 0.3, 0.3]) for name, k in sizes.items()
    }


@pytest.mark.parametrize(
    "name", ["asia", "oil", "pigs_limited_memory", "pigs_no_forgetting", "random"]
)
def test_reference_answers(shared, name):
    case = json.loads((shared / f"reference/limid_{name}.json").read_text())
    diagram = fl.InfluenceDiagram()
    for node in case["nodes"]:
        if "utility" in node:
            diagram.add_utility(node["name"], node["utility"], node["parents"])
        elif node.get("decision"):
            diagram.add_decision(node["name"], node["states"], node["parents"])
        else:
            diagram.add(node["name"], fl.Tabular(node["cpd"]["table"]), node["parents"])
    solution = fl.solve(diagram)
    assert solution.optimal
    assert solution.expected_utility == approx(case["meu"], rel=1e-10)
    for decision, actions in case["policies"].items():
        same = solution.policies[decision].values.argmax(-1) == np.array(actions)
        assert same[np.array(case["forced"][decision])].all()


@each_executor
def test_textbook_answers(executor):
    cases = [(oil_wildcatter(), 22.5), (pig_breeding(), 726.8121)]
    for diagram, best in [*cases, (pig_breeding().no_forgetting(), 729.225)]:
        assert fl.solve(diagram, executor=executor).expected_utility == approx(best, rel=1e-13)


@settings(max_examples=200)
@given(seeds)
@example(218)  # no utility
@example(2436)  # the only actions that keep the evidence possible tie with the rest
def test_solve_finds_the_best_of_all_strategies(seed):
    diagram, rng = random_diagram(seed), np.random.default_rng(seed + 1)
    evidence = draw_evidence(diagram, rng)
    executor = str(rng.choice(["array", "compiled"], p=[0.2, 0.8]))
    soft = draw_soft(diagram, rng) if seed % 5 == 0 else {}
    joint = Joint(diagram, evidence, soft)
    if (best := joint.best()) == -math.inf:
        with pytest.raises(fl.ImpossibleEvidence):
            fl.solve(diagram, evidence, soft=soft, executor=executor)
        return
    solution = fl.solve(diagram, evidence, soft=soft, executor=executor)
    assert solution.optimal
    assert solution.expected_utility == approx(best, abs=1e-10)
    assert joint.value(tables(solution)) == approx(best, abs=1e-10)
    for name, policy in solution.policies.items():
        assert policy.names == (*diagram.parents(name), name)
        assert np.isin(policy.values, (0, 1)).all() and (policy.values.sum(-1) == 1).all()

    local = fl.solve(diagram, evidence, soft=soft, max_search=0, restarts=1, executor=executor)
    found = tables(local)
    assert local.expected_utility == approx(joint.value(found), abs=1e-10)
    assert not local.optimal or local.expected_utility == approx(best, abs=1e-10)
    for name in joint.free:  # no change of one action in one situation does better
        for *situation, action in np.ndindex(found[name].shape):
            other = found[name].copy()
            other[tuple(situation)] = np.eye(other.shape[-1])[action]
            assert joint.value(found | {name: other}) <= local.expected_utility + 1e-9


@settings(max_examples=60)
@given(seeds)
def test_any_strategy_has_the_utilities_and_network_of_its_joint(seed):
    diagram, rng = random_diagram(seed), np.random.default_rng(seed + 1)
    evidence, policies = draw_evidence(diagram, rng), {}
    for name in diagram.decisions:
        shape = [diagram.variables[v].size for v in (*diagram.parents(name), name)]
        policies[name] = fl.Tabular.random(shape, seed=rng).table
    soft = draw_soft(diagram, rng)
    joint = Joint(diagram, evidence, soft)
    if joint.value(policies) == -math.inf:
        with pytest.raises(fl.ImpossibleEvidence):
            fl.evaluate(diagram, policies, evidence, soft=soft)
        return
    strategy = fl.evaluate(diagram, policies, evidence, soft=soft)
    assert strategy.expected_utility == approx(joint.value(policies), abs=1e-10)
    posterior = fl.JunctionTree(strategy.network).infer(evidence, soft=soft)
    induced = posterior.marginal(list(diagram.variables)).values
    assert_allclose(induced, joint.weights(policies) / joint.weights(policies).sum(), atol=1e-12)
    for name, found in strategy.action_utilities.items():
        rest = {other: state for other, state in evidence.items() if other != name}
        for cell in np.ndindex(found.values.shape):
            situation = Joint(diagram, rest, soft)
            situation.free.remove(name)
            for variable, state in zip(found.names, cell, strict=True):
                situation.weight *= situation.at[variable] == state
            expected = situation.value(policies)
            expected = math.nan if expected == -math.inf else expected
            assert found.values[cell] == approx(expected, abs=1e-10, nan_ok=True)


def test_maximising_and_summing_in_order():
    diagram = fl.InfluenceDiagram()
    diagram.add("S", fl.Tabular([0.7, 0.3]))
    diagram.add_decision("Act", ["wait", "act"])
    diagram.add_utility("Pay", [[0, -40], [0, 100]], ["S", "Act"])
    diagram.add("T", fl.Tabular(binary([0.2, 0.9])), ["S"])
    for known, best in (([], 2), (["T"], 21.4), (["S"], 30), (["T", "S"], 30)):
        assert fl.solve(diagram.informed("Act", known)).expected_utility == approx(best)
        assert fl.value_of_information(diagram, known, "Act") == approx(best - 2)
    assert fl.value_of_information(diagram, "S", "Act", test=binary([0.2, 0.9])) == approx(19.4)
    assert fl.value_of_information(diagram, "S", "Act", {"T": 1}) == approx(40 * 0.14 / 0.41)
    assert fl.solve(diagram.informed("Act", ["T", "S"])).minimal_policies["Act"].names == (
        "S",
        "Act",
    )


TRAP = [[10, -50, -50], [-50, 4, 3], [-50, 3, 3]]  # the best corner has the worst neighbours


def add_game(diagram, tag="", known=(), payoff=TRAP):
    for player in "AB":
        diagram.add_decision(player + tag, 3, known)
    diagram.add_utility("U" + tag, payoff, [*known, "A" + tag, "B" + tag])
    return diagram


def test_updating_alone_stops_at_a_local_optimum_and_says_so():
    diagram = add_game(fl.InfluenceDiagram())
    alone, searched = fl.solve(diagram, max_search=0, restarts=1), fl.solve(diagram)
    assert (alone.expected_utility, alone.optimal) == (4, False)
    assert (searched.expected_utility, searched.optimal) == (10, True)
    with pytest.raises(fl.TooLarge, match="max_search"):
        fl.value_of_information(diagram, [], "A", max_search=0, restarts=1)

    diagram.add_decision("C", 40)
    diagram.add_decision("D", 40)
    diagram.add_utility("All", np.zeros((3, 3, 40, 40)), ["A", "B", "C", "D"])
    restarted = fl.solve(diagram, max_search=0, restarts=32)
    assert (restarted.expected_utility, restarted.optimal) == (approx(10), False)


def test_games_are_searched_one_by_one_and_in_each_commonly_known_situation():
    diagram, rng = fl.InfluenceDiagram(), np.random.default_rng(0)
    rare = np.array([1e-200] * 29 + [1])
    diagram.add("K", fl.Tabular(rare))
    payoffs = rng.normal(size=(10, 30, 3, 3))
    for t, payoff in enumerate(payoffs):
        add_game(diagram, str(t), ["K"], payoff)
    solution = fl.solve(diagram)
    assert solution.optimal
    for t, payoff in enumerate(payoffs):
        a, b = (solution.policies[f"{player}{t}"].values.argmax(1) for player in "AB")
        assert_array_equal(3 * a + b, payoff.reshape(30, 9).argmax(1))


def process(steps, moves, rewards):
    """A Markov decision process that starts in state 0."""
    diagram = fl.InfluenceDiagram()
    diagram.add("S0", fl.Tabular(np.eye(len(moves))[0]))
    for t in range(steps):
        diagram.add_decision(f"D{t}", moves.shape[1], [f"S{t}"])
        diagram.add_utility(f"R{t}", rewards, [f"S{t}", f"D{t}"])
        diagram.add(f"S{t + 1}", fl.Tabular(moves), [f"S{t}", f"D{t}"])
    return diagram


@pytest.mark.parametrize("penalty", [0, -1e9, -1e30, np.finfo(float).min])
@pytest.mark.parametrize("certain", [False, True])
def test_a_process_matches_backward_induction_whatever_the_penalties(penalty, certain):
    rng, steps = np.random.default_rng(1), 25
    moves, rewards = rng.dirichlet(np.ones(20), (20, 3)), rng.normal(size=(20, 3))
    if certain:  # a corridor, whose far end only many trembles reach
        moves = np.eye(20)[np.clip(np.arange(20)[:, None] + [-1, 1, 1], 0, 19)]
        rewards[19] += 9
    rewards[:, 2] += penalty
    values = np.zeros(20)
    for _ in range(steps):
        values = (rewards + moves @ values).max(1)
    solution = fl.solve(process(steps, moves, rewards), executor="compiled")
    assert solution.optimal
    assert solution.expected_utility == approx(values[0], rel=1e-11)


def test_what_is_remembered_in_vain_costs_nothing():
    rng = np.random.default_rng(0)
    diagram = process(60, rng.dirichlet(np.ones(3), (3, 2)), rng.normal(size=(3, 2)))
    solution = fl.solve(diagram.no_forgetting())
    assert solution.expected_utility == approx(fl.solve(diagram).expected_utility)
    assert solution.minimal_policies["D59"].names == ("S59", "D59")
    assert solution.policies["D1"].names == ("S0", "D0", "S1", "D1")
    with pytest.raises(fl.TooLarge, match="minimal_policies"):
        solution.policies["D59"]
    with pytest.raises(fl.TooLarge, match="policies"):
        fl.solve(pig_breeding(60).no_forgetting())


@each_executor
def test_small_stakes_beside_large_ones_and_ties(executor):
    diagram = fl.InfluenceDiagram()
    for name, table in {
        "Big": [1e18, 3e18],
        "Small": [1e-9, 2e-9],
        "Far": [1e15, 1e15 + 1],
    }.items():
        diagram.add_decision(name, 2)
        diagram.add_utility(f"U{name}", table, [name])
    diagram.add("X", fl.Tabular([0.1, 0.2, 0.7]))
    diagram.add_decision("Tied", 3)
    diagram.add_utility("Same", [[0, 3, 0], [0, 2, 3.5], [1, 0, 0]], ["X", "Tied"])
    diagram.add_decision("Idle", 2, ["X"])
    chosen = {
        d: p.argmax(-1).tolist() for d, p in tables(fl.solve(diagram, executor=executor)).items()
    }
    assert chosen == {"Big": 1, "Small": 1, "Far": 1, "Tied": 0, "Idle": [0, 0, 0]}


@each_executor
def test_evidence_of_tiny_probability(executor):
    diagram, evidence = fl.InfluenceDiagram(), {}
    diagram.add("H", fl.Tabular([0.5, 0.5]))
    for i, p in enumerate([[1e-200, 0.5]] * 4 + [[0.5, 1e-200]] * 4 + [[1e-250, 2e-250]]):
        diagram.add(f"E{i}", fl.Tabular(binary(p)), ["H"])
        evidence[f"E{i}"] = 1
    diagram.add_decision("D", 2)
    diagram.add_utility("V", [[-3, -9], [-6, 3]], ["H", "D"])
    solution = fl.solve(add_game(diagram), evidence, executor=executor)
    assert solution.expected_utility == approx(9, rel=1e-11)
    assert_allclose(solution.action_utilities["D"].values, [5, 9], rtol=1e-11)


def test_a_noisy_or_is_never_expanded():
    diagram, causes = fl.InfluenceDiagram(), [f"C{i}" for i in range(100)]
    for name in causes:
        diagram.add(name, fl.Tabular([0.9, 0.1]))
    diagram.add("Y", fl.NoisyOr([0.05] * 100), causes)
    diagram.add_decision("Fix", 2, ["Y"])
    diagram.add_utility("U", [[0, -1], [-9.5, -1]], ["C0", "Fix"])
    off = 0.95 * 0.995**99  # given C0
    assert fl.solve(diagram).expected_utility == approx(-0.95 * off - (1 - 0.995**100))


def test_continuous_evidence_and_inputs():
    diagram = fl.InfluenceDiagram()
    diagram.add("Season", fl.Input(), states=2)
    diagram.add("H", fl.Tabular([[0.5, 0.5], [1, 0]]), ["Season"])
    diagram.add("X", fl.Gaussian([0, 4], [1, 1]), ["H"])
    diagram.add("Y", fl.Gaussian(0, 1, [1]), ["X"])
    diagram.add_decision("D", 2)
    diagram.add("Luck", fl.Softmax([[[0], [0]], [[0], [1]]], np.zeros((2, 2))), ["D", "Y"])
    diagram.add_utility("U", [[0, -1], [0, 100]], ["H", "D"])
    diagram.add_utility("V", [0, 1], ["Luck"])
    ill, lucky = 1 / (1 + math.exp(2)), 1 / (1 + math.exp(-1))
    softly = fl.solve(diagram, {"Season": 0, "Y": 1.0}, soft={"H": [1, math.exp(2)]})
    assert softly.expected_utility == approx(49.5 + lucky)
    solution = fl.solve(diagram, {"Season": 0, "Y": 1.0})
    assert solution.expected_utility == approx(101 * ill - 1 + lucky)
    assert solution.action_utilities["D"][0] == approx(0.5)
    with pytest.raises(fl.EvidenceError, match="Season"):
        fl.solve(diagram, {"Y": 1.0})


def test_slicing_changes_no_answer():
    diagram, rng = fl.InfluenceDiagram(), np.random.default_rng(0)
    names = [f"X{i}" for i in range(5)]
    diagram.add_decision("D", 2)
    for name in names:
        diagram.add(name, fl.Tabular.random([2, 6], seed=rng), ["D"])
    for pair in itertools.combinations(names, 2):
        diagram.add_utility("".join(pair), rng.normal(size=(6, 6)), pair)
    assert fl.solve(diagram, memory_limit=1e5).expected_utility == approx(Joint(diagram).best())
    with pytest.raises(fl.TooLarge):
        fl.solve(diagram, max_flops=10)


def test_a_strategy_reads_by_label_and_keeps_its_diagram():
    diagram = oil_wildcatter()
    solution = fl.solve(diagram)
    diagram.add_utility("Later", 1000)
    assert solution.policies["Drill"]["yes", "diffuse", "no"] == 1
    frame = pickle.loads(pickle.dumps(solution)).to_pandas("Drill")
    assert frame.loc["yes", "closed"].tolist() == [approx(-10), approx(77.5), "yes"]
    assert frame.loc["no", "untested"].tolist() == [0, approx(20), "yes"]  # it never comes to this
    assert math.isnan(frame.loc[("no", "open"), "yes"])
    taken = fl.solve(oil_wildcatter(), {"Test": "no"})
    assert (taken.expected_utility, taken.policies["Test"]["no"]) == (approx(20), 1)


def test_every_form_of_a_policy():
    diagram = oil_wildcatter()
    result, drill = diagram.variables["Result"], diagram.variables["Drill"]
    table = np.array([[1, 0], [0, 1], [0, 1], [0, 1]])
    forms = [lambda _, seen: "no" if seen == "diffuse" else "yes", [table, table]]
    plan = {key: forms[0](*key) for key in itertools.product(["yes", "no"], result.states)}
    forms += [
        plan,
        pd.Series(plan),
        fl.Tabular([table, table]),
        fl.Factor([drill, result], table.T),
    ]
    for form in forms:
        assert fl.evaluate(diagram, {"Test": "yes", "Drill": form}).expected_utility == approx(22.5)
    assert fl.evaluate(diagram, fl.solve(diagram)).expected_utility == approx(22.5)
    assert fl.evaluate(diagram, {"Test": [0.5, 0.5], "Drill": "yes"}).expected_utility == approx(15)


def test_a_labelled_utility_goes_by_label():
    payoff = oil_wildcatter().utilities["Payoff"]
    frame = pd.DataFrame({"yes": [200, -70, 50], "no": 0}, ["soaking", "dry", "wet"])
    named = frame.rename_axis(index="Oil", columns="Drill")
    forms = [frame, named.T, named.T.stack(), frame.stack().to_dict(), lambda *at: frame.loc[at]]
    for form in [*forms, payoff.transpose("Drill", "Oil")]:
        diagram = oil_wildcatter()
        diagram.add_utility("U", form, ["Oil", "Drill"])
        assert_array_equal(diagram.utilities["U"].values, [[0, -70], [0, 50], [0, 200]])
    diagram.add_utility("V", payoff)
    diagram.add_utility("W", pd.Series({"yes": -10, "no": 0}), "Test")
    assert diagram.parents("V") == ("Oil", "Drill")
    assert diagram.utilities["W"]["yes"] == -10


def test_utilities_at_the_ends_of_the_floats():
    diagram = fl.InfluenceDiagram()
    diagram.add_decision("D", 3)
    diagram.add_utility("U", [-1.7e308, 1.7e308, 1.6e308], ["D"])
    assert fl.solve(diagram).expected_utility == approx(1.7e308)
    for _ in range(3):
        diagram.add_utility(f"V{_}", 1e308)
        with pytest.raises(fl.Error, match="float64"):
            fl.solve(diagram)


def test_a_search_in_many_batches(monkeypatch):
    monkeypatch.setattr("factorlab.inference.decisions.updating.BATCH_CELLS", 40)
    solution = fl.solve(pig_breeding(5))
    assert solution.expected_utility == approx(Joint(pig_breeding(5)).best(), rel=1e-12)


def test_ties_between_chance_variables_survive():
    diagram = fl.InfluenceDiagram()
    diagram.add("H", fl.Tabular([0.5, 0.5]))
    diagram.add_decision("D", 2)
    diagram.add("A", fl.Tabular(binary([0.2, 0.9])), ["D"])
    diagram.add("B", parents=["H"], tied_to="A")
    assert fl.solve(diagram).network.ties == {"B": "A"}
    assert diagram.informed("D", "B").ties == {"A": "B"}


CLAIRVOYANT = fl.Factor(
    [oil_wildcatter().variables[name] for name in ("Oil", "Test")], np.full((3, 2), 0.5)
)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: d.add_utility("U", [1, 2], ["Oil"]), r"shape \(3,\)"),
        (lambda d: d.add_utility("U", [1, -math.inf], ["Test"]), "finite"),
        (lambda d: d.add_utility("U", {"no": 1}, "Test"), "no entry for .'yes'"),
        (lambda d: d.add_utility("U", {"no": 1}, ["Test", "Oil"]), "keys"),
        (lambda d: d.add_utility("U", pd.Series([1, 2], ["no", "no"]), "Test"), "two entries"),
        (lambda d: d.add_utility("U", d.utilities["Cost"], "Drill"), "Drill"),
        (lambda d: fl.solve(d, soft={"Oil": [0, 0, 0]}), "probability zero"),
        (lambda d: fl.solve(pig_breeding(30), restarts=10**12), "restarts"),
        (lambda d: d.add_utility("Oil", 1), "already"),
        (lambda d: d.add_decision("Cost", 2), "already"),
        (lambda d: d.add_decision("D", 2, ["Cost"]), "cannot be a parent"),
        (lambda d: d.add_decision("D", 2, ["Later"]), "added first"),
        (lambda d: d.add("X", tied_to="Test"), "no CPD"),
        (lambda d: fl.solve(d, {"Oil": "damp"}), "soaking"),
        (lambda d: fl.solve(d, {"Test": "no", "Result": "open"}), "probability zero"),
        (lambda d: fl.solve(d, restarts=0), "restarts"),
        (lambda d: fl.solve(d, max_search=-1), "max_search"),
        (lambda d: fl.solve(fl.zoo.asia()), "InfluenceDiagram"),
        (lambda d: fl.evaluate(d, {"Test": "no"}), "none for 'Drill'"),
        (lambda d: fl.evaluate(d, {"Oil": "dry"}), "cannot have a policy"),
        (lambda d: fl.evaluate(d, {"Test": [0.5, 0.6], "Drill": "no"}), "sums to 1.1"),
        (lambda d: fl.evaluate(d, {"Test": CLAIRVOYANT, "Drill": "no"}), "its parents"),
        (lambda d: fl.value_of_information(d, "Result", "Test"), "influences"),
        (lambda d: fl.value_of_information(d, "Oil", "Result"), "not among the decisions"),
    ],
)
def test_bad_input_is_named_and_changes_nothing(call, message):
    diagram = oil_wildcatter()
    with pytest.raises(fl.Error, match=message):
        call(diagram)
    assert diagram.kinds == oil_wildcatter().kinds
    assert list(diagram.variables) == list(oil_wildcatter().variables)
