"""Logistic regression against scikit-learn, and a linear-chain CRF against CRFsuite."""

import functools
import tempfile

import numpy as np

import factorlab as fl
from benchmarks.harness import Table, agree, seconds, summarise


def logistic_regression(networks):
    from sklearn import datasets
    from sklearn.linear_model import LogisticRegression

    rng, problems = np.random.default_rng(0), {}
    for n, d, k in (100_000, 20, 2), (20_000, 100, 10):
        x = rng.normal(size=(n, d))
        scores = x @ rng.normal(size=(d, k)) * 2 / d**0.5 + rng.gumbel(size=(n, k))
        problems[f"independent inputs, {n:,} x {d}, {k} classes"] = x, scores.argmax(1)
    for name in "breast_cancer", "wine", "digits":
        problems[name.replace("_", " ")] = getattr(datasets, f"load_{name}")(return_X_y=True)

    title = "Logistic regression with C = 1, to one log-likelihood (ms)"
    table, ratios = Table(title, "Data", "factorlab", "scikit-learn, best solver", "Ratio"), []
    for name, (x, y) in problems.items():
        model = fl.zoo.logistic_regression(x.shape[1], int(y.max()) + 1)
        ours = functools.partial(fl.fit, model, {"x": x, "y": y}, fl.L2(1 + (y.max() == 1)))
        wanted, times = ours().log_likelihood, []
        # L-BFGS does not converge on the unscaled data sets.
        for solver in ["newton-cholesky", "newton-cg"] + ["lbfgs"] * name.startswith("independent"):
            peer = LogisticRegression(solver=solver, tol=1e-7, max_iter=1000)
            times.append(seconds(lambda _, peer=peer, x=x, y=y: peer.fit(x, y)))
            found = np.log(peer.predict_proba(x)[range(len(y)), y]).sum()
            agree(name, abs(found - wanted), 0.05)
        mine = seconds(lambda _, ours=ours: ours())
        ratios.append(min(times) / mine)
        table.row(name, 1e3 * mine, 1e3 * min(times), ratios[-1])
    summarise("Logistic regression", ratios)


def linear_chain_crf(networks):
    try:
        import pycrfsuite
    except ImportError:
        print("\nThe linear-chain CRF is left out: install python-crfsuite.")
        return

    title = "Linear-chain CRF on 1,000 sequences, 20,000 steps in all, to convergence (s)"
    table = Table(title, "Labels x inputs", "factorlab", "CRFsuite", "Ratio")
    for k, d in (5, 10), (20, 50):
        rng, drawn = np.random.default_rng(0), fl.zoo.hmm(k, dim=d, seed=0).sample(20_000, seed=0)
        x = drawn.filter(like="obs").to_numpy() + 3 * rng.normal(size=(20_000, d))
        cuts = np.sort(rng.choice(19_999, 999, replace=False) + 1)
        pairs = list(zip(np.split(x, cuts), np.split(drawn.state.to_numpy(), cuts), strict=True))
        features = {"emit": fl.Features("y", inputs="x"), "move": fl.Features([fl.prev("y"), "y"])}
        crf = fl.CRF([fl.Variable("y", k), fl.Variable("x", dim=d)], features)
        ours = functools.partial(fl.fit, crf, [{"x": x, "y": y} for x, y in pairs], fl.L2(1))
        fit = ours()
        penalty = sum((term.parameters**2).sum() for term in fit.model.terms) / 2

        options = {f"feature.possible_{what}": True for what in ("states", "transitions")}
        options |= {"c2": 0.5, "feature.minfreq": -1e9}
        trainer = pycrfsuite.Trainer(params=options, verbose=False)
        for x, y in pairs:
            items = [{"bias": 1.0} | {str(i): v for i, v in enumerate(row)} for row in x]
            trainer.append(items, list(map(str, y)))
        with tempfile.TemporaryDirectory() as folder:
            theirs = seconds(lambda path, trainer=trainer: trainer.train(path), [f"{folder}/model"])
        loss = trainer.logparser.last_iteration["loss"]
        agree("the CRF's objective", abs(1 - (penalty - fit.log_likelihood) / loss), 1e-4)
        mine = seconds(lambda _, ours=ours: ours())
        table.row(f"{k} x {d}", mine, theirs, theirs / mine)


JOBS = [logistic_regression, linear_chain_crf]
