"""Parameter learning, for one iteration from the same start.

Our time is that of a whole call, with encoding and planning, over its iterations. dynamax's is
that of a step that is already compiled.
"""

import logging
import time
import warnings
from functools import partial

import numpy as np

import factorlab as fl
from benchmarks import networks
from benchmarks.harness import Table, agree, peak_bytes, seconds, summarise
from benchmarks.sequences import DIM, HMM, SYMBOLS, jitted, load_jax

ITERATIONS = 10


def _ms(function, iterations=1, warm=True):
    return 1e3 * seconds(lambda _: function(), warm=warm) / iterations


def _ours(model, data, **options):
    """Return the milliseconds of an iteration, and the log-likelihood before each."""
    run = partial(fl.fit, model, data, max_iter=ITERATIONS, tol=0, **options)
    return _ms(run, ITERATIONS), run().log_likelihoods


def with_gaps(name, rows):
    frame = networks.model(name).sample(rows, seed=0)
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)


def em(_):
    """pyAgrum passes over the data twice for one iteration, so its time is halved."""
    import pyagrum as gum

    def blurred(table):
        return (table + 1 / table.shape[-1]) / 2

    table = Table("EM, 2,000 rows, 20% missing (ms)", "network", "ours", "pyAgrum", "ratio")
    for name in ("alarm", "hepar2"):
        frame, net, start = (
            with_gaps(name, 2000),
            networks.model(name),
            gum.loadBN(networks.path(name)),
        )
        net = net.with_cpds({v: fl.Tabular(blurred(cpd.table)) for v, cpd in net.cpds.items()})
        for cpt in map(start.cpt, start.names()):
            cpt.fillWith(blurred(cpt.toarray()).ravel().tolist())
        ours, _ = _ours(net, frame, prior=fl.Dirichlet(1))
        times = []
        for threads in (1, 2):
            peer = gum.BNLearner(frame.astype(object).fillna("?"), start, ["?"])
            peer.useEMWithDiffCriterion(1e-300, 0.0).useSmoothingPrior(1).EMsetMaxIter(1)
            peer.setNumberOfThreads(threads)
            began = time.perf_counter()
            found = peer.learnParameters(start, False)
            times.append(1e3 * (time.perf_counter() - began) / 2)
        for v, cpd in fl.fit(net, frame, fl.Dirichlet(1), max_iter=1).model.cpds.items():
            theirs = found.cpt(v).reorganize([v, *reversed(net.parents(v))]).toarray()
            agree(name, np.abs(cpd.table - theirs).max(), 1e-5)
        table.row(name, ours, min(times), min(times) / ours)


def counting(_):
    import pyagrum as gum
    from pgmpy.models import DiscreteBayesianNetwork

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    columns = "ours", "pyAgrum", "pgmpy", "ratio"
    table = Table("Complete data, 1,000,000 rows of alarm (ms)", "columns", *columns)
    net, start = networks.model("alarm"), gum.loadBN(networks.path("alarm"))
    drawn = net.sample(1_000_000, seed=0)

    def agrum(frame):
        return gum.BNLearner(frame, start).useSmoothingPrior(1e-9).learnParameters(start.dag())

    for kind in ("category", "str"):
        frame, found = drawn.astype(kind), []
        ours = _ms(partial(fl.fit, net, frame))
        peer = DiscreteBayesianNetwork(net.graph.edges)
        times = [
            _ms(partial(agrum, frame), warm=False),
            _ms(lambda f=frame, p=peer, out=found: out.append(p.copy().fit(f)), warm=False),
        ]
        theirs = found[0].get_cpds("HISTORY").get_value(HISTORY="TRUE", LVFAILURE="TRUE")
        agree("alarm", abs(fl.fit(net, frame).model.cpds["HISTORY"].table[0, 0] - theirs), 1e-12)
        table.row(kind, ours, *times, min(times) / ours)


def _mixture(rows, d=8, k=10, form="full"):
    rng = np.random.default_rng(0)
    y = 2 * rng.normal(size=(k, d))[rng.integers(k, size=rows)] + rng.normal(size=(rows, d))
    net = fl.BayesNet()
    net.add("Z", fl.Tabular(np.ones(k) / k))
    net.add("Y", fl.Gaussian(y[:k], np.tile(np.eye(d), (k, 1, 1)), covariance=form), ["Z"])
    return net, y


def mixtures(_):
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    table = Table(
        "Gaussian mixtures (ms)", "rows, length, components", "ours", "scikit-learn", "ratio"
    )
    cases = [(100_000, 8, 10, "full"), (100_000, 8, 10, "diag"), (1000, 2, 3, "full")]
    for rows, d, k, form in [*cases, (20_000, 64, 5, "full")]:
        net, y = _mixture(rows, d, k, form)
        ours, trace = _ours(net, {"Y": y})
        ones = np.tile(np.eye(d), (k, 1, 1)) if form == "full" else np.ones((k, d))
        start = {"weights_init": np.ones(k) / k, "means_init": y[:k], "precisions_init": ones}
        options = {"reg_covar": 0, "max_iter": ITERATIONS, "tol": 0, "covariance_type": form}
        peer = GaussianMixture(k, init_params="random_from_data", **start, **options)
        theirs = np.inf
        for threads in (1, 2):
            with warnings.catch_warnings(action="ignore"), threadpool_limits(threads):
                theirs = min(theirs, _ms(partial(peer.fit, y), ITERATIONS, warm=False))
        agree("mixture", abs(peer.lower_bound_ * rows / trace[-1] - 1), 1e-9)
        table.row(f"{rows:,}, {d}, {k}, {form}", ours, theirs, theirs / ours)


def _dynamax(peer, start, y):
    """Return the milliseconds of a compiled EM step, and its log-likelihood."""
    jax, (parameters, properties) = load_jax(), start

    def step(parameters, y):
        statistics, logs = jax.vmap(partial(peer.e_step, parameters))(y)
        state = peer.initialize_m_step_state(parameters, properties)
        return peer.m_step(parameters, properties, statistics, state)[0], logs.sum()

    run = jitted(step, parameters, y)
    return _ms(run), float(run()[1])


def baum_welch(_):
    array = load_jax().numpy.asarray
    from dynamax.hidden_markov_model import CategoricalHMM, DiagonalGaussianHMM

    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    columns = "emission, states, sequences, steps", "ours", "hmmlearn", "dynamax", "ratio"
    table, ratios = Table("Baum-Welch (ms)", *columns), []
    for emission in ("categorical", "Gaussian"):
        for k, count, steps in ((4, 1, 100_000), (16, 1, 100_000), (16, 200, 500), (64, 10, 2000)):
            model = HMM(k, emission)
            y, dbn = model.sample(steps, count), model.dbn
            start = {
                "initial_probs": array(model.start),
                "transition_matrix": array(model.transition),
            }
            if model.discrete:
                peer = CategoricalHMM(k, 1, SYMBOLS)
                start["emission_probs"] = array(model.table[:, None])
            else:
                peer, cpd = DiagonalGaussianHMM(k, DIM), dbn.cpds["obs"]
                start["emission_means"] = array(model.means)
                start["emission_scale_diags"] = array(model.variances**0.5)
                dbn = dbn.with_cpds({"obs": fl.Gaussian(cpd.mean, cpd.cov, covariance="diag")}, {})
            ours, trace = _ours(dbn, [{"obs": sequence} for sequence in y])
            y = y.reshape(count, steps, -1)
            compiled, first = _dynamax(peer, peer.initialize(method="prior", **start), y)
            agree("dynamax", abs(first / trace[0] - 1), 1e-6)

            def hmmlearn(model=model, y=y):
                peer = model.hmmlearn().set_params(init_params="", n_iter=3, tol=-np.inf)
                if not model.discrete:
                    peer.set_params(covars_prior=0)
                return peer.fit(np.vstack(y), [y.shape[1]] * len(y)).monitor_.history[-1]

            agree("hmmlearn", abs(hmmlearn() / trace[2] - 1), 1e-9)
            times = _ms(hmmlearn, 3, warm=False), compiled
            ratios.append(min(times) / ours)
            table.row(f"{emission}, {k}, {count}, {steps:,}", ours, *times, ratios[-1])
    summarise("Baum-Welch", ratios)


def linear_systems(_):
    array = load_jax().numpy.asarray
    from dynamax.linear_gaussian_ssm import LinearGaussianSSM
    from pykalman import KalmanFilter

    columns = "states, observed, steps", "ours", "pykalman", "dynamax", "ratio"
    table, ratios = Table("EM for linear dynamical systems (ms)", *columns), []
    for n, d, steps in ((2, 2, 1000), (2, 2, 10_000), (4, 8, 10_000), (12, 12, 5000)):
        y = fl.zoo.lds(n, d, seed=1).sample(steps, seed=0).filter(like="obs").to_numpy()
        drawn = fl.zoo.lds(n, d, seed=2)
        dbn = drawn.with_cpds({name: cpd.marked() for name, cpd in drawn.cpds.items()}, {})
        moves, sensor = dbn.cpds.values()
        ours, trace = _ours(dbn, {"obs": y})
        peer = LinearGaussianSSM(n, d)
        arrays = np.zeros(n), np.eye(n), moves.weights, moves.cov, sensor.weights, sensor.cov
        names = "initial_mean initial_covariance dynamics_weights dynamics_covariance"
        names += " emission_weights emission_covariance"
        start = peer.initialize(**dict(zip(names.split(), map(array, arrays), strict=True)))
        compiled, first = _dynamax(peer, start, y[None])
        agree("dynamax", abs(first / trace[0] - 1), 1e-6)
        matrices = moves.weights, sensor.weights, moves.cov, sensor.cov
        plain = _ms(
            lambda m=matrices, y=y: KalmanFilter(*m).em(y, n_iter=1, em_vars="all"), 1, False
        )
        ratios.append(min(plain, compiled) / ours)
        table.row(f"{n}, {d}, {steps:,}", ours, plain, compiled, ratios[-1])
    summarise("Linear dynamical systems", ratios)


def fit_growth(_):
    columns = "time", "memory (MB)", "ten times the rows: time", "memory (MB)"
    table = Table("Growth of a fit; memory is beyond the encoded data", "job (ms)", *columns)
    alarm, hmm = networks.model("alarm"), HMM(8, "Gaussian")
    jobs = {
        "alarm, 100,000 complete rows": lambda n: (alarm, alarm.sample(10 * n, seed=0), 1480 * n),
        "alarm, 10,000 rows with gaps": lambda n: (alarm, with_gaps("alarm", n), 148 * n),
        "mixture, 100,000 rows": lambda n: (_mixture(10)[0], {"Y": _mixture(10 * n)[1]}, 720 * n),
        "HMM, 100 sequences of 1,000": lambda n: (
            *(hmm.dbn, [{"obs": y} for y in hmm.sample(1000, n // 100)], 240 * n),
        ),
    }
    for name, make in jobs.items():
        figures = []
        for model, data, encoded in map(make, (10_000, 100_000)):
            run = partial(fl.fit, model, data, max_iter=2, tol=0)
            figures += _ms(run), (peak_bytes(run) - encoded) / 1e6
        table.row(name, *figures[:2], f"{figures[2] / figures[0]:.1f}-fold", figures[3])


JOBS = [em, counting, mixtures, baum_welch, linear_systems, fit_growth]
