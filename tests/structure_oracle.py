"""Slow and obvious family scores, and random graphs, for the tests of structure learning."""

import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
import pandas as pd
from hypothesis import strategies as st
from scipy import stats

import factorlab as fl


@st.composite
def dags(draw, least=2, most=7):
    names = draw(st.permutations("ABCDEFGHIJ"[: draw(st.integers(least, most))]))
    rng, density = np.random.default_rng(draw(st.integers(0, 2**32))), draw(st.floats(0.2, 0.7))
    dag = nx.DiGraph()
    dag.add_nodes_from(names)
    dag.add_edges_from(arc for arc in itertools.combinations(names, 2) if rng.random() < density)
    return dag


def table_data(variables, rows, seed, states=2, max_parents=2):
    return fl.BayesNet.random(variables, states, max_parents, seed=seed).sample(rows, seed=seed)


def linear_data(dag, rows, seed=0):
    rng, data = np.random.default_rng(seed), {}
    for name in nx.topological_sort(dag):
        terms = (rng.uniform(0.6, 1.2) * data[parent] for parent in dag.pred[name])
        data[name] = sum(terms) + rng.normal(size=rows)
    return pd.DataFrame(data)


def colliders(dag):
    joined = dag.to_undirected()
    return {
        (frozenset(pair), child)
        for child in dag
        for pair in itertools.combinations(dag.pred[child], 2)
        if not joined.has_edge(*pair)
    }


def equivalents(dag):
    """Every DAG with the same skeleton and colliders, by trying all orders."""
    found = {}
    for order in itertools.permutations(dag):
        arcs = frozenset(tuple(sorted(arc, key=order.index)) for arc in dag.edges)
        if arcs not in found:
            found[arcs] = nx.create_empty_copy(dag)
            found[arcs].add_edges_from(arcs)
    return [other for other in found.values() if colliders(other) == colliders(dag)]


def table_family(data, child, parents, score, sizes, ess=1):
    """Predict each case from those before it, or from all of them."""
    rows = [(tuple(row[:-1]), row[-1]) for row in data[[*parents, child]].to_numpy().tolist()]
    q, r = math.prod(sizes[p] for p in parents), sizes[child]
    if score in ("bic", "aic"):
        cells, totals = Counter(rows), Counter(given for given, _ in rows)
        price = math.log(len(rows)) / 2 if score == "bic" else 1
        return sum(math.log(cells[row] / totals[row[0]]) for row in rows) - price * q * (r - 1)
    prior, cells, totals, total = ess / q / r if score == "bdeu" else 1, Counter(), Counter(), 0
    for row in rows:
        total += math.log((cells[row] + prior) / (totals[row[0]] + r * prior))
        cells[row] += 1
        totals[row[0]] += 1
    return total


def gaussian_family(data, child, parents, discrete=(), combinations=1):
    total = 0
    for _, part in data.groupby(list(discrete)) if discrete else [(None, data)]:
        x = np.column_stack([np.ones(len(part)), part[list(parents)]])
        residuals = part[child] - x @ np.linalg.lstsq(x, part[child])[0]
        total += stats.norm.logpdf(residuals, scale=residuals.std(ddof=0)).sum()
    return total - combinations * (len(parents) + 2) * math.log(len(data)) / 2


def wishart_evidence(data, names, ess, kept):
    """The product of Student's predictive densities under BGe's prior."""
    if not names:
        return 0
    x, d = data[names].to_numpy(), len(names)
    mean, weight, freedom, total = x.mean(0), ess, d + 2, 0
    scatter = np.diag(x.var(0)) * ess / (ess + 1)
    for row in x[kept]:
        df = freedom - d + 1
        total += stats.multivariate_t.logpdf(row, mean, scatter * (weight + 1) / weight / df, df)
        scatter = scatter + np.outer(row - mean, row - mean) * weight / (weight + 1)
        mean, weight, freedom = (weight * mean + row) / (weight + 1), weight + 1, freedom + 1
    return total
