"""Diagnose a case with too many positive findings for Quickscore, in a QMR-like network."""

import numpy as np

import factorlab as fl

DISEASES, FINDINGS, CAUSES = 300, 1000, 8
rng = np.random.default_rng(0)
net = fl.BayesNet()
for d, prior in enumerate(10 ** rng.uniform(-3, -1.5, DISEASES)):
    net.add(f"D{d}", fl.Tabular([1 - prior, prior]))
for f in range(FINDINGS):
    causes = [f"D{d}" for d in rng.choice(DISEASES, CAUSES, replace=False)]
    net.add(f"F{f}", fl.NoisyOr(rng.choice([0.025, 0.2, 0.5, 0.8], CAUSES), leak=0.01), causes)

ill = [f"D{d}" for d in rng.choice(DISEASES, 4, replace=False)]
patient = net.do(dict.fromkeys(ill, 1)).sample(1, seed=rng).iloc[0]
findings = patient.filter(like="F")
evidence = findings[(findings == 1) | (rng.random(FINDINGS) < 0.2)].to_dict()
diseases = [f"D{d}" for d in range(DISEASES)]
print(findings.sum(), "positive findings, from", [d for d in diseases if patient[d]])
for engine in (fl.BeliefPropagation(net, damping=0.3), fl.Gibbs(net, samples=1000, seed=0)):
    chances = engine.infer(evidence).to_array(diseases)[:, 1]
    ranked = [f"{diseases[d]} {chances[d]:.2f}" for d in np.argsort(-chances)[:8]]
    print(f"{type(engine).__name__:18}", ", ".join(ranked))
