"""Posteriors over graphs, the bootstrap, experiments and binning."""

import itertools
import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import structure_oracle as slow
from pytest import approx

import factorlab as fl
from factorlab.learning import structure

RULES = {"required": [("X0", "X1")], "forbidden": [("X3", "X2")], "max_parents": 2}


def histogram(posterior):
    return pd.Series({str(sorted(dag.edges)): share for dag, share in posterior.top()})


def distance(first, second):
    return first.sub(second / second.sum(), fill_value=0).abs().sum() / 2


def test_the_exact_posterior_is_the_normalised_score():
    data = slow.table_data(3, 20, 0)
    dags = list(structure.all_dags(data))
    weights = np.exp([structure.score(dag, data) for dag in dags])
    arcs = sum(w * nx.to_pandas_adjacency(dag) for dag, w in zip(dags, weights, strict=True))
    posterior = structure.exact_posterior(data)
    assert posterior.exact
    assert posterior.arcs.to_numpy() == approx(arcs.to_numpy() / weights.sum())


@pytest.mark.parametrize("rules", [{}, RULES])
def test_the_histogram_of_sampled_dags_matches_the_exact_posterior(rules):
    data = slow.table_data(4, 40, 1)
    sampled = structure.sample_dags(data, samples=4000, seed=0, **rules)
    exact = structure.exact_posterior(data, **rules)
    assert distance(histogram(sampled), histogram(exact)) < 0.06
    assert (sampled.arcs - exact.arcs).abs().max(axis=None) < 0.025
    assert sampled.diagnostics["converged"]
    assert all(0.05 < rate < 0.95 for rate in sampled.diagnostics["acceptance"])


def test_the_correction_for_neighbourhood_size_makes_a_flat_posterior_flat():
    # A complete graph has 5 neighbours and most others 6, so uncorrected it would have about 0.21.
    data = {name: [0] for name in "ABC"}
    sampled = structure.sample_dags(data, samples=5000, seed=0).top()
    assert sum(share for dag, share in sampled if len(dag.edges) == 3) == approx(6 / 25, abs=0.008)


@pytest.mark.parametrize("rules", [{}, RULES])
def test_sampled_orders_weigh_each_dag_by_its_orders(rules):
    data = slow.table_data(4, 40, 1)
    sampled = structure.sample_orders(data, samples=2000, thin=2, seed=0, **rules)
    exact = structure.exact_posterior(data, **rules)
    orders = [len(list(nx.all_topological_sorts(dag))) for dag, _ in exact.top()]
    assert distance(histogram(sampled), histogram(exact) * orders) < 0.07


def test_chains_that_stay_on_their_own_peaks_are_reported():
    with pytest.warns(RuntimeWarning, match="not mixed"):
        posterior = structure.sample_dags(slow.table_data(12, 5000, 0, 3, 3), samples=50, seed=0)
    assert not posterior.diagnostics["converged"]
    assert "NOT converged" in repr(posterior)


@pytest.mark.parametrize("search", [structure.hill_climb, structure.pc])
def test_bootstrap_is_sure_of_a_collider_and_splits_what_cannot_be_directed(search):
    data = slow.linear_data(nx.DiGraph(["AC", "BC", "DE"]), 500)
    arcs = structure.bootstrap(data, search, 20, seed=0)
    assert min(arcs.loc["A", "C"], arcs.loc["B", "C"]) > 0.8
    assert (arcs.loc["D", "E"], arcs.loc["E", "D"]) == approx((0.5, 0.5), abs=0.15)
    assert arcs.loc[list("ABC"), list("DE")].max(axis=None) < 0.3
    assert structure.bootstrap(data, search, 5, seed=0, forbidden=iter([("D", "E")])).loc[
        "E", "D"
    ] == approx(1)


def test_bootstrap_resamples_interventions_with_their_rows():
    rng, forced = np.random.default_rng(0), np.arange(400) % 2 == 0
    z = rng.normal(size=400)
    data = {"Z": z, "A": z * ~forced + rng.normal(size=400)}
    arcs = structure.bootstrap(data, replicates=10, seed=0, interventions={"A": forced})
    assert arcs.loc["Z", "A"] == approx(1)


@pytest.mark.filterwarnings("ignore:the chains have not mixed")
def test_a_cluster_gives_the_local_results():
    distributed = pytest.importorskip("distributed")
    data = slow.table_data(6, 200, 0)

    def results(client):
        options = {"seed": 1, "client": client}
        return [
            list(structure.hill_climb(data, restarts=3, **options).edges),
            list(structure.order_search(data, restarts=2, **options).edges),
            structure.sample_dags(data, samples=20, **options).trace.tolist(),
            structure.sample_orders(data, samples=20, **options).trace.tolist(),
            structure.bootstrap(data, replicates=3, **options).to_dict(),
        ]

    with distributed.Client(processes=False, n_workers=1, dashboard_address=None) as client:
        assert results(client) == results(None)


def test_information_from_interventions_matches_a_direct_sum():
    data = slow.table_data(3, 30, 2)
    posterior = structure.exact_posterior(data, ess=2)
    fits = [
        (fl.fit(fl.BayesNet.from_graph(g, data), data, fl.BDeu(2)).model, w)
        for g, w in posterior.top()
    ]
    shares = np.array([w for _, w in fits])
    cases = pd.DataFrame(itertools.product([0, 1], repeat=3), columns=list(data))
    ranking = structure.rank_interventions(posterior, samples=20_000, seed=0)
    assert len(ranking) == 7
    assert ranking.information.is_monotonic_decreasing
    for do, information, error in ranking.itertuples(index=False):
        p = np.exp([net.do(do).log_prob(cases) for net, _ in fits])
        p = p[:, p[0] > 0]
        assert information == approx(shares @ (p * np.log(p / (shares @ p))).sum(1), abs=4 * error)
        assert error < information / 20


def test_only_an_intervention_on_a_dependent_pair_tells_its_direction():
    data = slow.linear_data(nx.DiGraph(["AB"]), 2000) > 0
    posterior = structure.sample_dags(data, seed=0)
    ranking = structure.rank_interventions(posterior, [{}, {"A": True}], seed=0)
    assert list(ranking.do) == [{"A": True}, {}]
    assert ranking.information[0] > 0.01
    assert ranking.information[1] == approx(0, abs=1e-12)


def test_discretize_finds_the_steps_of_a_density_and_keeps_gaps():
    rng = np.random.default_rng(0)
    values = np.concatenate([rng.uniform(0, 3, 3000), rng.uniform(1, 2, 3000), [np.nan]])
    column = pd.Series(values, np.arange(6001) + 5, name="x")
    bins = structure.discretize(column)
    assert bins.attrs["edges"] == approx([1, 2], abs=0.05)
    assert (bins.name, bins.index[0], bins.isna().sum()) == ("x", 5, 1)
    assert len(structure.discretize(column, "aic").attrs["edges"]) >= 2
    assert len(structure.discretize(column, max_bins=2).attrs["edges"]) == 1
    assert structure.discretize(rng.random(2000)).attrs["edges"] == []
    assert list(structure.discretize([1, 1.5, 9], edges=[1, 2])) == [
        "(-inf, 1]",
        "(1, 2]",
        "(2, inf]",
    ]


def test_discretize_for_a_target_matches_trying_all_cuts():
    rng = np.random.default_rng(0)
    x = rng.integers(7, size=300)
    y = rng.random(300) < np.array([0.1, 0.1, 0.6, 0.7, 0.65, 0.2, 0.3])[x]

    def bic(cuts):
        data = pd.DataFrame({"x": np.searchsorted(cuts, x), "y": y})
        family = slow.table_family(data, "y", ["x"], "bic", {"x": len(cuts) + 1, "y": 2})
        return family - len(cuts) * math.log(300) / 2

    best = max(bic(cuts) for k in range(7) for cuts in itertools.combinations(range(6), k))
    assert bic(structure.discretize(x, target=y).attrs["edges"]) == approx(best)
