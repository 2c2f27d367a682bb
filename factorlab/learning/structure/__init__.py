"""Learn the graph of a Bayesian network from data. Graphs come and go as `networkx.DiGraph`."""

from factorlab.learning.structure.active import rank_interventions
from factorlab.learning.structure.ancestral import fci
from factorlab.learning.structure.binning import discretize
from factorlab.learning.structure.classes import ges
from factorlab.learning.structure.constraint import pc
from factorlab.learning.structure.equivalence import cpdag, shd, to_dag
from factorlab.learning.structure.exact import all_dags, exact_posterior, exact_search
from factorlab.learning.structure.incomplete import structural_em
from factorlab.learning.structure.independence import correlations, independence_test, oracle
from factorlab.learning.structure.local import anneal, hill_climb, k2
from factorlab.learning.structure.orders import order_search
from factorlab.learning.structure.posterior import GraphPosterior
from factorlab.learning.structure.resampling import bootstrap
from factorlab.learning.structure.sampling import sample_dags, sample_orders
from factorlab.learning.structure.space import score
from factorlab.learning.structure.temporal import to_dbn, transition_graph
from factorlab.learning.structure.trees import chow_liu, tan

__all__ = [
    "GraphPosterior",
    "all_dags",
    "anneal",
    "bootstrap",
    "chow_liu",
    "correlations",
    "cpdag",
    "discretize",
    "exact_posterior",
    "exact_search",
    "fci",
    "ges",
    "hill_climb",
    "independence_test",
    "k2",
    "oracle",
    "order_search",
    "pc",
    "rank_interventions",
    "sample_dags",
    "sample_orders",
    "score",
    "shd",
    "structural_em",
    "tan",
    "to_dag",
    "to_dbn",
    "transition_graph",
]
