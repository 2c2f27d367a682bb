"""Build a network, and ask it the usual questions."""

import factorlab as fl

states = ["no", "yes"]
net = fl.BayesNet()
net.add("Burglary", fl.Tabular([0.99, 0.01]), states=states)
net.add("Quake", fl.Tabular([0.98, 0.02]), states=states)
alarm = [[[0.999, 0.001], [0.71, 0.29]], [[0.06, 0.94], [0.05, 0.95]]]
net.add("Alarm", fl.Tabular(alarm), parents=["Burglary", "Quake"], states=states)

engine = fl.JunctionTree(net)
print(engine.infer({"Alarm": "yes"}).marginal("Burglary"))
print("A quake explains the alarm away:")
print(engine.infer({"Alarm": "yes", "Quake": "yes"}).marginal("Burglary"))
for explanation in engine.top_k(3, {"Alarm": "yes"}):
    print(explanation)
