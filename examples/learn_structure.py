"""Recover a network from its samples, and ask which experiment would settle the rest."""

import factorlab as fl

truth = fl.zoo.sprinkler()
data = truth.sample(2000, seed=0)

for search in fl.structure.hill_climb, fl.structure.ges, fl.structure.pc:
    print(f"{search.__name__}: at distance {fl.structure.shd(search(data), truth)} from the truth")

dag = fl.structure.exact_search(data)
print(fl.fit(fl.BayesNet.from_graph(dag, data), data))

# Observation cannot tell which way the arcs at Cloudy point. An intervention can.
posterior = fl.structure.exact_posterior(data)
print(posterior.arcs.round(2))
print(fl.structure.rank_interventions(posterior, seed=0).head(3))
