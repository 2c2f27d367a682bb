"""Sequences, against hmmlearn, dynamax, statsmodels and filterpy."""

import itertools
from functools import partial, reduce

import numpy as np

import factorlab as fl
from benchmarks.harness import Table, agree, peak_bytes, seconds, summarise

SYMBOLS, DIM = 32, 2


def _ms(function, budget=0.15):
    """Time a call that has already been made once."""
    return 1e3 * seconds(lambda _: function(), budget=budget)


def load_jax():
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def jitted(function, *arguments):
    """Return a call of the compiled function, on arguments that are already on the device."""
    jax = load_jax()
    compiled, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jax.block_until_ready(compiled(*arguments))


def _paths(rng, start, transition, steps, count=1):
    """Draw `count` Markov chains, as (steps, count), by composing the steps' random maps."""
    bounds, u = transition.cumsum(1)[:, :-1], rng.random((steps, count))
    maps = np.stack([np.searchsorted(row, u, "right") for row in bounds], -1)
    maps[0] = rng.choice(len(start), (count, 1), p=start)
    for shift in 2 ** np.arange(int(np.log2(steps)) + 1):
        maps[shift:] = np.take_along_axis(maps[shift:], maps[:-shift], -1)
    return maps[..., 0]


class HMM:
    """One random HMM, as each library holds it."""

    def __init__(self, k, emission, topology="dense", steps=1):
        self.rng = rng = np.random.default_rng(0)
        self.start, self.transition = np.full(k, 1 / k), rng.dirichlet(np.ones(k), k)
        self.transition = (self.transition + np.eye(k)) / 2
        if topology == "left-to-right":
            self.start, leave = np.eye(k)[0], k / steps  # so that a path visits most states
            self.transition = (1 - leave) * np.eye(k) + leave * np.eye(k, k=1)
            self.transition[-1, -1] = 1
        self.discrete = emission == "categorical"
        self.table = rng.dirichlet(np.ones(SYMBOLS), k)
        self.means = rng.normal(size=(k, DIM)) * (30 if emission == "far apart" else 1)
        self.variances = rng.uniform(0.5, 1.5, (k, DIM))
        gaussian = fl.Gaussian(self.means, self.variances[..., None] * np.eye(DIM))
        self.dbn = fl.zoo.hmm(
            k,
            start=self.start,
            transition=self.transition,
            emission=self.table if self.discrete else gaussian,
        )

    def sample(self, steps, count=1):
        """Draw observations (count, steps, ...)."""
        states = _paths(self.rng, self.start, self.transition, steps, count).T
        if self.discrete:
            u = self.rng.random((*states.shape, 1))
            return (self.table.cumsum(1)[states, :-1] < u).sum(-1)
        noise = self.rng.normal(size=(*states.shape, DIM))
        return self.means[states] + noise * np.sqrt(self.variances[states])

    def hmmlearn(self, implementation="scaling"):
        from hmmlearn.hmm import CategoricalHMM, GaussianHMM

        if self.discrete:
            peer = CategoricalHMM(len(self.start), implementation=implementation)
            peer.emissionprob_ = self.table
        else:
            peer = GaussianHMM(len(self.start), "diag", implementation=implementation)
            peer.means_, peer.covars_ = self.means, self.variances
        peer.startprob_, peer.transmat_ = self.start, self.transition
        return peer

    def dynamax(self, y):
        """Return calls for smoothing and for Viterbi. The compiler drops the outputs not named."""
        jnp = load_jax().numpy
        from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother

        def logs(y):
            if self.discrete:
                return jnp.asarray(np.log(self.table.T))[y]
            squares = (y[:, None] - self.means) ** 2 / self.variances
            return -(squares + np.log(2 * np.pi * self.variances)).sum(-1) / 2

        def smooth(start, transition, y):
            post = hmm_smoother(start, transition, logs(y))
            return post.marginal_loglik, post.smoothed_probs

        def viterbi(start, transition, y):
            return hmm_posterior_mode(start, transition, logs(y))

        return [jitted(f, self.start, self.transition, y) for f in (smooth, viterbi)]


def _smooth(engine, y):
    post = engine.smooth({"obs": y})
    state = post.marginal("state")
    if state.variables[0].discrete:
        return post.log_evidence, state.values
    return post.log_evidence, state.mean, state.cov


def _viterbi(engine, y):
    best = engine.mpe({"obs": y})
    return best.log_prob, best.assignment["state"]


def _error(ours, theirs):
    """Compare (log-likelihood, array, ...): the first relatively, and the others absolutely."""
    gaps = [np.abs(a - np.asarray(b)).max() for a, b in zip(ours[1:], theirs[1:], strict=True)]
    return np.max([abs(ours[0] / float(theirs[0]) - 1), *gaps])


def _hmm_row(model, y):
    """Return the times (ours, hmmlearn, dynamax) of smoothing and of Viterbi, and a note."""
    engine, column, notes = fl.ForwardBackward(model.dbn), y.reshape(len(y), -1), []
    ours, peer = partial(_smooth, engine, y), model.hmmlearn()
    smooth, viterbi = model.dynamax(y)
    found = ours()
    try:
        with np.errstate(all="ignore"):
            error = _error(found, peer.score_samples(column))
    except ValueError:  # its report of an underflow
        error = np.nan
    if not error <= 1e-6:
        peer = model.hmmlearn("log")
        error = _error(found, peer.score_samples(column))
        notes.append("hmmlearn underflows, so in logs")
    agree("hmmlearn", error, 1e-6)
    if not (error := _error(found, smooth())) <= 1e-6:
        notes.append(f"dynamax is off by {error:.1g}")  # it has no log domain, and is still timed
    best, (log_prob, path) = _viterbi(engine, y), peer.decode(column)
    agree("hmmlearn's Viterbi", _error(best, (log_prob, path)), 1e-9)
    agree("dynamax's Viterbi", np.abs(best[1] - np.asarray(viterbi())).max(), 0)
    smoothing = ours, partial(peer.score_samples, column), smooth
    decoding = partial(_viterbi, engine, y), partial(peer.decode, column), viterbi
    return [[_ms(call, 0.1) for call in calls] for calls in (smoothing, decoding)], "; ".join(notes)


def hmm(_):
    columns = "factorlab", "hmmlearn", "dynamax", "Ratio"
    table = Table(
        "Hidden Markov models, in ms",
        *("States", "Steps", "Emission", "Transitions", "Smoothing: factorlab", *columns[1:]),
        *("Viterbi: factorlab", *columns[1:], "Note"),
    )
    ratios = [], []
    for (k, steps), emission, topology in itertools.product(
        ((4, 50_000), (16, 20_000), (64, 4000), (256, 1000)),
        ("categorical", "overlapping", "far apart"),
        ("dense", "left-to-right"),
    ):
        model, cells = HMM(k, emission, topology, steps), []
        times, note = _hmm_row(model, model.sample(steps)[0])
        for (ours, *peers), found in zip(times, ratios, strict=True):
            found.append(min(peers) / ours)
            cells += [ours, *peers, found[-1]]
        table.row(k, steps, emission, topology, *cells, note)
    summarise("Smoothing", ratios[0])
    summarise("Viterbi", ratios[1])


def _linear(n, steps):
    """Return a random system with n states, its matrices, and observations (steps, d)."""
    from scipy.signal import lfilter

    rng, d = np.random.default_rng(0), max(n // 2, 1)
    dbn = fl.zoo.lds(n, d, transition_cov=np.eye(n) / 10, seed=rng)
    (f, q), (h, r) = ((dbn.cpds[name].weights, dbn.cpds[name].cov) for name in ("state", "obs"))
    shocks = rng.multivariate_normal(np.zeros(n), q, steps)
    shocks[0] = rng.normal(size=n)
    roots, basis = np.linalg.eig(f)  # in this basis each component is a recursion of its own
    pairs = zip(roots, np.linalg.solve(basis, shocks.T), strict=True)
    states = (basis @ [lfilter([1], [1, -root], row) for root, row in pairs]).real.T
    return dbn, (f, q, h, r), states @ h.T + rng.multivariate_normal(np.zeros(d), r, steps)


def _statsmodels(f, q, h, r, y):
    """Return a call for each of its two filters, with only the states and their covariances."""
    from statsmodels.tsa.statespace import kalman_smoother as ks

    def prepare(univariate):
        n, wanted = len(f), ks.SMOOTHER_STATE | ks.SMOOTHER_STATE_COV
        peer = ks.KalmanSmoother(len(h), n, smoother_output=wanted)
        peer.bind(y.copy())
        peer["transition"], peer["state_cov"], peer["selection"] = f, q, np.eye(n)
        peer["design"], peer["obs_cov"], peer.filter_univariate = h, r, univariate
        peer.initialize_known(np.zeros(n), np.eye(n))

        def smooth():
            post = peer.smooth()
            return post.llf_obs.sum(), post.smoothed_state.T, post.smoothed_state_cov.T

        return smooth

    return [prepare(False), prepare(True)]


def _dynamax(f, q, h, r, y):
    load_jax()
    from dynamax.linear_gaussian_ssm.inference import lgssm_smoother, make_lgssm_params

    def smooth(parameters, y):
        post = lgssm_smoother(parameters, y)
        return post.marginal_loglik, post.smoothed_means, post.smoothed_covariances

    return jitted(smooth, make_lgssm_params(np.zeros(len(f)), np.eye(len(f)), f, q, h, r), y)


def kalman(_):
    table = Table(
        "Kalman smoothing with half as many sensors as states, in ms",
        *("States", "Steps", "Missing", "factorlab", "statsmodels", "dynamax", "Ratio"),
    )
    ratios = []
    for n, steps in ((1, 20_000), (4, 10_000), (12, 4000), (40, 1000)):
        dbn, matrices, whole = _linear(n, steps)
        engine = fl.ForwardBackward(dbn)
        for share in (0, 0.1):
            y = np.where(np.random.default_rng(1).random(whole.shape) < share, np.nan, whole)
            ours = partial(_smooth, engine, y)
            found, peers = ours(), {"statsmodels": _statsmodels(*matrices, y)}
            if not share:
                peers["dynamax"] = [_dynamax(*matrices, y)]
            for name, calls in peers.items():
                agree(name, np.max([_error(found, call()) for call in calls]), 1e-5)
            took, times = _ms(ours), [min(map(_ms, calls)) for calls in peers.values()]
            ratios.append(min(times) / took)
            cells = [*times, "takes no gaps"][:2]
            table.row(n, steps, f"{share:.0%} of cells", took, *cells, ratios[-1])
    summarise("Kalman smoothing", ratios)


def nile(_):
    from statsmodels.datasets import nile
    from statsmodels.tsa.statespace.structural import UnobservedComponents

    y, noise, drift = nile.load().data["volume"].to_numpy(), 15099.0, 1469.1
    peer = UnobservedComponents(y, "local level", use_exact_diffuse=True).smooth([noise, drift])
    dbn = fl.zoo.lds(
        1, transition=1, transition_cov=drift, emission=1, emission_cov=noise, flat=True
    )
    log_evidence, mean, cov = _smooth(fl.ForwardBackward(dbn), y)
    table = Table("The Nile's level, from a flat prior", "Quantity", "Relative difference")
    for what, ours, theirs in (
        # Its diffuse likelihood keeps the prior's factor of (2 pi)^(-1/2); a flat prior has none.
        ("Log-likelihood", log_evidence, peer.llf_obs.sum() + np.log(2 * np.pi) / 2),
        ("Smoothed means", mean[:, 0], peer.smoothed_state[0]),
        ("Smoothed variances", cov[:, 0, 0], peer.smoothed_state_cov[0, 0]),
    ):
        agree(what, error := np.abs(ours / theirs - 1).max(), 1e-9)
        table.row(what, f"{error:.1e}")


def many(_, count=10_000):
    table = Table(
        f"Smoothing {count:,} sequences of 5 to 50 steps, in ms",
        *("States", "Emission", "factorlab", "hmmlearn", "Ratio"),
    )
    for k, emission in ((4, "categorical"), (4, "overlapping"), (16, "categorical")):
        model = HMM(k, emission)
        lengths, engine = model.rng.integers(5, 51, count), fl.ForwardBackward(model.dbn)
        ys = [y[:n] for y, n in zip(model.sample(50, count), lengths, strict=True)]
        data, stacked = [{"obs": y} for y in ys], np.concatenate(ys).reshape(lengths.sum(), -1)

        def ours(engine=engine, data=data):
            batch = engine.smooth_batch(data)
            return batch.log_evidence.sum(), [post.marginal("state").values for post in batch]

        theirs = partial(model.hmmlearn().score_samples, stacked, lengths)
        total, tables = ours()
        agree("hmmlearn", _error((total, np.concatenate(tables)), theirs()), 1e-8)
        took, peer = _ms(ours), _ms(theirs)
        table.row(k, emission, took, peer, peer / took)


def factorial(_, chains=10, steps=500):
    from hmmlearn.hmm import GaussianHMM

    rng, names = np.random.default_rng(0), [f"state{i}" for i in range(chains)]
    transitions = (rng.dirichlet([1, 1], (chains, 2)) + np.eye(2)) / 2
    starts, effects = np.full((chains, 2), 0.5), rng.normal(size=(chains, 2, DIM))
    paths = [_paths(rng, *chain, steps)[:, 0] for chain in zip(starts, transitions, strict=True)]
    y = effects[range(chains), np.transpose(paths)].sum(1) + rng.normal(size=(steps, DIM))
    dbn = fl.zoo.factorial_hmm(
        chains, 2, DIM, start=starts, transition=transitions, effects=effects, cov=np.eye(DIM)
    )
    engine, bits = fl.ForwardBackward(dbn), np.array(list(np.ndindex(*[2] * chains)))
    peer = GaussianHMM(len(bits), "diag", implementation="scaling")
    peer.startprob_, peer.transmat_ = reduce(np.kron, starts), reduce(np.kron, transitions)
    peer.means_, peer.covars_ = effects[range(chains), bits].sum(1), np.ones((len(bits), DIM))

    def ours():
        post = engine.smooth({"obs": y})
        found = post.marginals()
        return post.log_evidence, np.column_stack([found[name].values[:, 1] for name in names])

    def theirs():
        total, flat = peer.score_samples(y)
        return total, flat @ bits

    agree("hmmlearn", _error(ours(), theirs()), 1e-8)
    table = Table(
        f"Smoothing a factorial HMM of {chains} binary chains, in ms",
        *("Steps", "factorlab", "hmmlearn, flattened", "Ratio"),
    )
    took, flattened = _ms(ours), _ms(theirs)
    table.row(steps, took, flattened, flattened / took)


def stream(_, steps=2000):
    from filterpy.kalman import KalmanFilter

    dbn, matrices, y = _linear(4, steps)
    live, peer = fl.ForwardBackward(dbn).stream(), KalmanFilter(4, y.shape[1])
    peer.F, peer.Q, peer.H, peer.R = map(np.array, matrices)

    def ours(reading):
        state = live.update({"obs": reading}).marginal("state")
        return state.mean, state.cov

    def theirs(reading):
        peer.predict()
        peer.update(reading)
        return peer.x[:, 0], peer.P

    ours(y[0]), peer.update(y[0])  # no transition comes before the first reading
    for reading in y[1:]:
        pairs = zip(ours(reading), theirs(reading), strict=True)
        agree("filterpy", np.max([np.abs(a - b).max() for a, b in pairs]), 1e-9)
    table = Table(
        "One update of a Kalman filter with 4 states, and its mean and covariance, in microseconds",
        *("Sensors", "factorlab", "filterpy", "Ratio"),
    )
    took, other = (1e6 * seconds(update, list(y)) for update in (ours, theirs))
    table.row(y.shape[1], took, other, other / took)


def long(_, steps=1_000_000):
    table = Table("Smoothing long sequences", "Model", "Steps", "Time, ms", "Peak, MB")
    model, (system, _, readings) = HMM(4, "overlapping"), _linear(4, steps)
    for name, dbn, y in (
        ("HMM, 4 states", model.dbn, model.sample(steps)[0]),
        ("Kalman, 4 states", system, readings),
    ):
        engine, rows = fl.ForwardBackward(dbn), []
        for n in (steps // 10, steps):
            call = partial(_smooth, engine, y[:n])
            call()
            rows.append([_ms(call, 1), peak_bytes(call) / 1e6])
            table.row(name, n, *rows[-1])
        table.row(name, "growth", *np.divide(rows[1], rows[0]))


JOBS = [hmm, kalman, nile, many, factorial, stream, long]
