"""Diagnose from symptoms, each a noisy-OR of the diseases that can cause it."""

import factorlab as fl

PRIORS = {"Cold": 0.05, "Flu": 0.01, "Pneumonia": 0.001, "Hay fever": 0.03}
CAUSES = {
    "Fever": {"Cold": 0.1, "Flu": 0.9, "Pneumonia": 0.8},
    "Cough": {"Cold": 0.5, "Flu": 0.7, "Pneumonia": 0.9, "Hay fever": 0.1},
    "Sneezing": {"Cold": 0.8, "Flu": 0.2, "Hay fever": 0.9},
    "Chest pain": {"Flu": 0.05, "Pneumonia": 0.6},
}  # made-up numbers

net, states = fl.BayesNet(), ["no", "yes"]
for disease, p in PRIORS.items():
    net.add(disease, fl.Tabular([1 - p, p]), states=states)
for symptom, strengths in CAUSES.items():
    net.add(symptom, fl.NoisyOr(list(strengths.values()), leak=0.005), list(strengths), states)

engine = fl.Quickscore(net)
evidence = {"Fever": "yes", "Cough": "yes", "Sneezing": "no"}
post = engine.infer(evidence)
for disease in sorted(PRIORS, key=lambda name: -post.marginal(name)["yes"]):
    print(f"{disease:10} {post.marginal(disease)['yes']:.3f}")
print("Likeliest diagnosis:", engine.marginal_map(list(PRIORS), evidence).assignment)
print(f"Chest pain is expected with probability {post.marginal('Chest pain')['yes']:.3f}")
print(f"Asking would tell {post.mutual_information('Chest pain', list(PRIORS)):.3f} nats")
