"""Influence diagrams, against pyAgrum's LIMID solver."""

import math
from functools import partial

import numpy as np

import factorlab as fl
from benchmarks.harness import Table, agree, seconds, summarise
from factorlab.inference.decisions import worth
from factorlab.zoo.decisions import pig_breeding


def process(steps, states, actions, rng):
    """A Markov decision process whose tables differ from step to step."""
    diagram = fl.InfluenceDiagram()
    diagram.add("S0", fl.Tabular.random([states], seed=rng))
    for t in range(steps):
        now, act, then = f"S{t}", f"D{t}", f"S{t + 1}"
        diagram.add_decision(act, actions, [now])
        diagram.add(then, fl.Tabular.random([states, actions, states], seed=rng), [now, act])
        diagram.add_utility(f"U{t}", rng.normal(size=(states, actions)), [then, act])
    return diagram


def random_diagram(variables, decisions, states, rng):
    """Each variable has two parents among the last eight, and a decision sees one and remembers."""
    diagram, names = fl.InfluenceDiagram(), []
    places = np.linspace(5, variables - 3, decisions).astype(int)
    for i in range(variables):
        parents = rng.permutation(names[-8:])[:2].tolist()
        names.append(f"X{i}")
        if i in places:
            diagram.add_decision(names[-1], states, parents[:1])
        else:
            shape = [states] * (len(parents) + 1)
            diagram.add(names[-1], fl.Tabular.random(shape, seed=rng), parents)
        if i % 5 == 4:
            parents = rng.permutation(names[-5:])[:2].tolist()
            diagram.add_utility(f"U{i}", rng.normal(size=(states, states)), parents)
    return diagram.no_forgetting()


def pyagrum_solver(diagram):
    """Return a function that solves the same diagram in pyAgrum."""
    import pyagrum as gum

    theirs = gum.InfluenceDiagram()
    adders = {
        "chance": theirs.addChanceNode,
        "decision": theirs.addDecisionNode,
        "utility": theirs.addUtilityNode,
    }
    for name, kind in diagram.kinds.items():
        size = 1 if kind == "utility" else diagram.variables[name].size
        adders[kind](gum.LabelizedVariable(name, name, size))
        for parent in reversed(diagram.parents(name)):  # its first axis is the fastest
            theirs.addArc(parent, name)
    for name, cpd in diagram.cpds.items():
        theirs.cpt(name).fillWith(cpd.table.ravel().tolist())
    for name, utility in diagram.utilities.items():
        theirs.utility(name).fillWith(utility.values.ravel().tolist())

    def solve(_=None):
        engine = gum.ShaferShenoyLIMIDInference(theirs)
        engine.makeInference()
        return engine.MEU()["mean"]

    return solve


def solve_afresh(diagram, **options):
    worth._program.cache_clear()
    return fl.solve(diagram, **options)


def influence_diagrams(networks):
    rng = np.random.default_rng(0)
    cases = {
        f"process, {steps} steps, {states} states": process(steps, states, actions, rng)
        for steps, states, actions in [
            (17, 3, 2),
            (17, 10, 4),
            (17, 50, 4),
            (33, 5, 3),
            (100, 4, 3),
        ]
    }
    for shape in [(45, 3, 2), (45, 4, 3), (60, 3, 4), (100, 5, 2), (100, 4, 3), (200, 4, 3)]:
        cases["random, {} variables, {} decisions, {} states".format(*shape)] = random_diagram(
            *shape, rng
        )
    cases |= {f"pig breeding, {months} months": pig_breeding(months) for months in (13, 100)}

    columns = ["Nodes", "pyAgrum", "New shape", "Ratio", "Known shape", "Ratio", "Our utility"]
    table, ratios = Table("Influence diagrams: milliseconds to solve", "Diagram", *columns), []
    for name, diagram in cases.items():
        theirs = pyagrum_solver(diagram)
        lead = fl.solve(diagram).expected_utility - theirs()
        agree(name, -lead, 1e-8)
        peer, new, known = (1e3 * seconds(f, [diagram]) for f in (theirs, solve_afresh, fl.solve))
        utility = "the same" if lead < 1e-8 else f"higher by {lead:.3g}"
        table.row(name, len(diagram.kinds), peer, new, peer / new, known, peer / known, utility)
        ratios += [(peer / new, peer / known)] * (lead < 1e-8)
    summarise("With the same utility, a new shape", [new for new, _ in ratios])
    summarise("With the same utility, a known shape", [known for _, known in ratios])


def pig_growth(networks):
    """The exhaustive search slows only the short case, so the growth is also given without it."""
    columns = ["Months", "solve", "Power of the growth", "max_search=0", "Power of the growth"]
    table, first = Table("Pig breeding: milliseconds", *columns), {}
    for months in (10, 30, 100, 300):
        row = [months]
        for column, solve in enumerate([solve_afresh, partial(solve_afresh, max_search=0)]):
            time = seconds(solve, [pig_breeding(months)], warm=True)
            growth = time / first.setdefault(column, time)
            row += [1e3 * time, math.log(growth, months / 10) if months > 10 else ""]
        table.row(*row)


JOBS = [influence_diagrams, pig_growth]
