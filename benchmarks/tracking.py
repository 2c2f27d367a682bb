"""Approximate engines for sequences: error against time, and against filterpy's IMM."""

import functools
import warnings

import numpy as np

import factorlab as fl
from benchmarks.harness import Table, agree, seconds, summarise

SHORT, SEQUENCES = 9, 8  # the exact answer enumerates all paths of the switch


def manoeuvring(modes, axes):
    """Positions and velocities, whose accelerations have one of several sizes."""
    push = np.kron([[0.5], [1]], np.eye(axes))
    return fl.zoo.switching_lds(
        modes,
        2 * axes,
        axes,
        switch_start=np.full(modes, 1 / modes),
        switch_transition=0.85 * np.eye(modes) + 0.15 / modes,
        transition=np.kron([[1, 1], [0, 1]], np.eye(axes)),
        transition_cov=[q * push @ push.T for q in np.geomspace(0.01, 4, modes)],
        emission=np.eye(axes, 2 * axes),
        emission_cov=np.eye(axes),
    )


def particles(count):
    return functools.partial(fl.ParticleFilter, particles=count, seed=0)


def ours(engine, method, dbn, readings):
    post = getattr(engine(dbn), method)({"obs": readings})
    return post.marginal("switch").values, post.marginal("state").mean


def imm(dbn, readings):
    from filterpy.kalman import IMMEstimator, KalmanFilter

    state, obs, start = dbn.cpds["state"], dbn.cpds["obs"], dbn.initial["state"]
    filters = [KalmanFilter(state.dim, obs.dim) for _ in state.cov]
    for k, f in enumerate(filters):
        f.F, f.Q, f.H, f.R = state.weights[k], state.cov[k], obs.weights[k], obs.cov[k]
        f.x, f.P = start.mean[k].copy(), start.cov[k].copy()
    # It takes the first switch to follow a transition, which leaves our uniform start as it is.
    estimator = IMMEstimator(filters, dbn.initial["switch"].table, dbn.cpds["switch"].table)
    modes, means = [], []
    for t, reading in enumerate(readings):
        if t:
            estimator.predict()
        estimator.update(reading)
        modes.append(estimator.mu.copy())
        means.append(estimator.x.copy())
    return np.array(modes), np.array(means)


def exactly(dbn, readings, method):
    """Return the switch's probabilities, and the state's means and standard deviations."""

    @functools.cache
    def given(steps):
        return fl.infer(dbn.unroll(steps), {f"obs@{t}": readings[t] for t in range(steps)})

    rows = []
    for t in range(len(readings)):
        post = given(t + 1 if method == "filter" else len(readings))
        state = post.marginal(f"state@{t}")
        rows.append((post.marginal(f"switch@{t}").values, state.mean, state.cov.diagonal() ** 0.5))
    return [np.array(column) for column in zip(*rows, strict=True)]


def draw(dbn, steps, seed):
    return dbn.sample(steps, seed=seed).filter(like="obs").to_numpy()


def tracking_switching(_):
    dbn = manoeuvring(3, 2)
    short, long = [draw(dbn, SHORT, seed) for seed in range(SEQUENCES)], draw(dbn, 300, 0)
    engines = {"MomentMatching": fl.MomentMatching} | {
        f"ParticleFilter, {n:,}": particles(n) for n in (100, 1000, 10_000)
    }
    table = Table(
        f"A manoeuvring target with 3 modes: mean errors over {SHORT} steps, time over {len(long)}",
        "Engine", "Mode, probability", "State, standard deviations", "µs a step",
    )  # fmt: skip
    for method in ("filter", "smooth"):
        answers = [exactly(dbn, readings, method) for readings in short]
        runs = {name: functools.partial(ours, engine, method) for name, engine in engines.items()}
        for name, run in (runs | ({"filterpy IMM": imm} if method == "filter" else {})).items():
            errors = []
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # few particles
                for readings, (modes, means, deviations) in zip(short, answers, strict=True):
                    p, x = run(dbn, readings)
                    errors.append([abs(p - modes).mean(), (abs(x - means) / deviations).mean()])
                time = seconds(functools.partial(run, dbn), [long])
            agree(name, np.mean(errors), 0.3)
            table.row(f"{method}: {name}", *np.mean(errors, 0), 1e6 * time / len(long))

    table = Table(
        "Filtering 1,000 steps, µs a step",
        "Modes, state",
        "MomentMatching",
        "filterpy IMM",
        "Ratio",
    )
    ratios = []
    for modes, axes in [(2, 1), (3, 2), (3, 3), (5, 3), (3, 8)]:
        dbn = manoeuvring(modes, axes)
        readings = draw(dbn, 1000, 0)
        runs = (
            functools.partial(ours, fl.MomentMatching, "filter", dbn),
            functools.partial(imm, dbn),
        )
        agree("the modes", abs(runs[0](readings)[0] - runs[1](readings)[0]).mean(), 0.05)
        mine, theirs = (1e3 * seconds(run, [readings]) for run in runs)
        ratios.append(theirs / mine)
        table.row(f"{modes}, {2 * axes}", mine, theirs, ratios[-1])
    summarise("Against filterpy", ratios)


def coupled(chains):
    """Binary chains that tend to follow themselves and their neighbours, with noisy readings."""
    tables = []
    for i in range(chains):
        pulls = np.array([0.8] * (i > 0) + [1.6] + [0.8] * (i < chains - 1))
        on = 1 / (1 + np.exp(-np.tensordot(pulls, 2 * np.indices([2] * len(pulls)) - 1, 1)))
        tables.append(np.stack([1 - on, on], -1))
    emission = fl.Gaussian([0, 1], [1, 1])
    return fl.zoo.coupled_hmm(chains, 2, transition=tables, emission=[emission] * chains)


def clustered(size, dbn):
    names = [name for name in dbn.variables if name.startswith("state")]
    return fl.BoyenKoller(dbn, [names[i : i + size] for i in range(0, len(names), size)])


def smoothed(engine, dbn, data):
    return np.array([x.values for x in engine(dbn).smooth(data).marginals().values()])


def tracking_chains(_):
    steps, models = 200, [coupled(chains) for chains in (12, 50)]
    data = [dbn.sample(steps, seed=0).filter(like="obs") for dbn in models]
    exact = smoothed(fl.ForwardBackward, models[0], data[0])
    table = Table(
        f"Smoothing coupled binary chains over {steps} steps",
        "Engine", "12 chains: mean error", "largest", "µs a step", "50 chains: µs a step",
    )  # fmt: skip
    for name, engine in {
        "ForwardBackward": fl.ForwardBackward,
        "FactoredFrontier": fl.FactoredFrontier,
        **{f"BoyenKoller, clusters of {n}": functools.partial(clustered, n) for n in (1, 2, 4)},
        **{f"ParticleFilter, {n:,}": particles(n) for n in (300, 3000)},
    }.items():
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            errors = abs(smoothed(engine, models[0], data[0]) - exact)
            times = [
                "too large"
                if engine is fl.ForwardBackward and dbn is models[1]
                else 1e6 * seconds(functools.partial(smoothed, engine, dbn), [x]) / steps
                for dbn, x in zip(models, data, strict=True)
            ]
        agree(name, errors.mean(), 0.3)
        table.row(name, errors.mean(), errors.max(), *times)


JOBS = [tracking_switching, tracking_chains]
