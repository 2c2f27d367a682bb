"""Classifiers and regressions from the zoo, each fitted by the same call."""

import numpy as np

import factorlab as fl

rng = np.random.default_rng(0)
x = rng.uniform(-2, 2, 300)
bent = {"x": x, "y": np.abs(x) + 0.1 * rng.normal(size=300)}
for name, model in {
    "linear regression": fl.zoo.linear_regression(1),
    "mixture of experts": fl.zoo.mixture_of_experts(2, 1),
    "hierarchy of experts": fl.zoo.hierarchical_mixture_of_experts([2, 2], 1),
    "cluster-weighted regression": fl.zoo.cluster_weighted_regression(2, 1),
}.items():
    fitted = fl.fit(model, bent, max_iter=20, seed=0).model
    print(f"{name}: |-1.5| is about {fl.infer(fitted, {'x': -1.5}).marginal('y').mean[0]:.2f}")

labelled = {"x": x, "y": np.where(x + rng.normal(size=300) > 0, "high", "low")}
for name, model in {
    "logistic regression": fl.zoo.logistic_regression(1, ["low", "high"]),
    "naive Bayes": fl.zoo.naive_bayes(["low", "high"], {"x": None}, target="y"),
}.items():
    post = fl.infer(fl.fit(model, labelled).model, {"x": 1.0})
    print(f"{name}: P(high | x = 1) = {post.marginal('y')['high']:.2f}")

links = [[1, 0], [1, 0], [1, 1], [0, 1], [0, 1]]
clinic = fl.zoo.qmr(2, 5, links=links, prevalences=0.3, strengths=0.8, leaks=0.05)
findings = clinic.sample(1000, seed=0).filter(like="F")  # nobody's diseases are known
fitted = fl.fit(fl.zoo.qmr(2, 5, links=links), findings, seed=0).model
print("QMR: the strengths on F2 are", fitted.cpds["F2"].strengths.round(2))
