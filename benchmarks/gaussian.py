"""Gaussian and hybrid networks, against pgmpy, pyAgrum's clg, and dense algebra with SciPy."""

import time

import numpy as np
import pandas as pd
import scipy.linalg

import factorlab as fl
from benchmarks.harness import Table, agree, seconds
from benchmarks.scaling import grow


def _nodes(n, most_parents, window):
    """Draw (name, parents, mean, variance, weights), with parents among the last `window`."""
    rng, nodes = np.random.default_rng(0), []
    for i in range(n):
        count = min(i, rng.integers(1, most_parents + 1))
        parents = [f"X{i - 1 - j}" for j in rng.choice(min(i, window), count, replace=False)]
        weights = rng.uniform(-1, 1, count) / max(count, 1) ** 0.5
        nodes.append((f"X{i}", parents, rng.normal(), rng.uniform(0.5, 2), weights))
    return nodes


def _ours(nodes):
    net = fl.BayesNet()
    for name, parents, *parameters in nodes:
        net.add(name, fl.Gaussian(*parameters), parents)
    return net


def _dense(nodes):
    """Return a query on the joint, which is built once beforehand."""
    place, slopes = {node[0]: i for i, node in enumerate(nodes)}, np.eye(len(nodes))
    for name, parents, _, _, weights in nodes:
        slopes[place[name], [place[parent] for parent in parents]] = -weights
    inverse = np.linalg.inv(slopes)
    mean, cov = (
        inverse @ [node[2] for node in nodes],
        (inverse * [node[3] for node in nodes]) @ inverse.T,
    )

    def query(evidence):
        seen = [place[name] for name in evidence]
        hidden, rows = np.setdiff1d(np.arange(len(nodes)), seen), cov[seen]
        root = scipy.linalg.cholesky(rows[:, seen], lower=True, check_finite=False)
        sides = np.column_stack([np.array(list(evidence.values())) - mean[seen], rows[:, hidden]])
        solved = scipy.linalg.solve_triangular(root, sides, lower=True, check_finite=False)
        cross = solved[:, 1:]
        return mean[hidden] + solved[:, 0] @ cross, cov[hidden, hidden] - np.einsum(
            "ij,ij->j", cross, cross
        )

    return query


def _pgmpy(nodes):
    from pgmpy.factors.continuous import LinearGaussianCPD
    from pgmpy.models import LinearGaussianBayesianNetwork

    net = LinearGaussianBayesianNetwork([(p, node[0]) for node in nodes for p in node[1]])
    for name, parents, mean, variance, weights in nodes:
        net.add_cpds(LinearGaussianCPD(name, [mean, *weights], variance**0.5, parents))
    return lambda evidence: net.predict_probability(pd.DataFrame([evidence]))


def _clg_seconds(nodes, evidence, enough):
    """Time pyAgrum, which answers one variable at a time, until it has taken `enough`."""
    from pyagrum import clg

    net = clg.CLG()
    for name, parents, mean, variance, weights in nodes:
        net.add(clg.GaussianVariable(name, mean, variance**0.5))
        for parent, weight in zip(parents, weights, strict=True):
            net.addArc(parent, name, weight)
    engine, start = clg.CLGVariableElimination(net), time.perf_counter()
    engine.updateEvidence(evidence)
    for name in (node[0] for node in nodes if node[0] not in evidence):
        engine.posterior(name)
        if time.perf_counter() - start > enough:
            break
    return time.perf_counter() - start


def gaussian(_):
    table = Table(
        "All marginals of a linear-Gaussian network of 1,000 nodes, in ms",
        *("Parents", "Observed", "factorlab", "pgmpy or clg", "Ratio", "Dense", "Ratio"),
    )
    for shape, most, window in (("1-3 of the last 10", 3, 10), ("1-2 of all", 2, 1000)):
        nodes = _nodes(1000, most, window)
        net, dense, pgmpy = _ours(nodes), _dense(nodes), _pgmpy(nodes)
        rng, samples = np.random.default_rng(1), net.sample(30, seed=0).to_dict("records")
        for share, moving in ((0.1, False), (0.5, False), (0.5, True)):
            chosen = [rng.permutation(1000)[: int(1000 * share)] for _ in samples]
            cases = [
                {f"X{i}": row[f"X{i}"] for i in chosen[k * moving]} for k, row in enumerate(samples)
            ]
            engine = fl.JunctionTree(net)

            def query(evidence, engine=engine):
                found = engine.infer(evidence).marginals().values()
                return [f.mean for f in found], [f.cov for f in found]

            ours = seconds(query, cases, warm=True)
            means, variances = map(np.ravel, query(cases[0]))
            agree("dense", np.abs(np.subtract(dense(cases[0]), [means, variances])).max(), 1e-8)
            names, theirs, _ = pgmpy(cases[0])
            agree(
                "pgmpy",
                np.abs(theirs[0][np.argsort([int(n[1:]) for n in names])] - means).max(),
                1e-5,
            )
            peer = seconds(pgmpy, cases)
            peer, direct = (
                min(peer, _clg_seconds(nodes, cases[0], peer)),
                seconds(dense, cases, warm=True),
            )
            observed = f"{share:.0%}, {'other' if moving else 'the same'} nodes each time"
            table.row(
                shape, observed, 1e3 * ours, 1e3 * peer, peer / ours, 1e3 * direct, direct / ours
            )


def gaussian_growth(_):
    def tree(n):
        return _ours(_nodes(n, 1, n)), {f"X{i}": 1.0 for i in range(9, n, 10)}

    grow(
        "All marginals of a Gaussian tree with every tenth node observed", {"tree": (10_000, tree)}
    )


def incinerator(_, rows=10_000):
    table = Table(
        f"The incinerator, {rows:,} rows, in microseconds a row",
        *("Data", "infer_batch", "Single queries", "Ratio"),
    )
    engine, whole = fl.JunctionTree(fl.zoo.incinerator()), fl.zoo.incinerator().sample(rows, seed=0)
    gaps = whole.mask(np.random.default_rng(0).random(whole.shape) < 0.2)
    for what, data in (
        ("W, C and L observed", whole[["W", "C", "L"]]),
        ("20% of cells missing", gaps),
    ):
        cases = [row.dropna().to_dict() for _, row in data[:200].iterrows()]
        found = engine.infer_batch(data).marginal("E").mean
        for row, case in enumerate(cases):
            agree(what, abs(engine.infer(case).marginal("E").mean - found[row]).max(), 1e-9)
        single = seconds(lambda case: engine.infer(case).marginals(), cases)
        batch = seconds(lambda frame: engine.infer_batch(frame).marginals(), [data]) / rows
        table.row(what, 1e6 * batch, 1e6 * single, single / batch)


JOBS = [gaussian, gaussian_growth, incinerator]
