"""Choose among models with latent variables by BIC, on data with gaps."""

import numpy as np

import factorlab as fl

rng = np.random.default_rng(0)
sources = rng.choice([-1, 1], (300, 2)) + 0.3 * rng.normal(size=(300, 2))
x = sources @ rng.normal(size=(2, 5)) + 0.2 * rng.normal(size=(300, 5))
x[:20, 0] = np.nan
for name, model in {
    "Gaussian mixture": fl.zoo.gaussian_mixture(4, 5),
    "probabilistic PCA": fl.zoo.probabilistic_pca(2, 5),
    "factor analysis": fl.zoo.factor_analysis(2, 5),
    "mixture of factor analysers": fl.zoo.mixture_of_factor_analysers(2, 1, 5),
    "independent factor analysis": fl.zoo.independent_factor_analysis(2, 5),
}.items():
    print(f"{name}: BIC {fl.fit(model, {'x': x}, max_iter=30, seed=0).bic:.0f}")

cells = fl.zoo.tree_autoregression(2, weights=[0.9, 0.5]).sample(300, seed=0)
fitted = fl.fit(fl.zoo.tree_autoregression(2), cells.mask(rng.random(cells.shape) < 0.1), seed=0)
print("tree autoregression:", [fitted.model.cpds[n].weights.item() for n in ("x_0", "x_0_0")])
