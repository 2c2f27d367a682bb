"""The particle filter, and a smoother that draws paths back through it."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from factorlab.algebra.factor import Factor
from factorlab.algebra.gaussian.mixture import Mixture
from factorlab.algebra.variable import Variable
from factorlab.aliases import STATE, Array, Seed
from factorlab.cpds.base import CPD
from factorlab.errors import ModelError, RangeError, listing
from factorlab.inference.approximate.trust import too_few, warn
from factorlab.inference.sequences.slices import FIRST, LATER, Template
from factorlab.inference.sequences.solution import Path
from factorlab.inference.tracking.base import Approximation, TrackedPosterior, Tracker
from factorlab.inference.tracking.proposal import Particles, Proposal, Values
from factorlab.inference.tracking.roots import DEGREE, make_swarm
from factorlab.inference.tracking.tally import Cloud, Tally
from factorlab.models.data import by_variable, decode
from factorlab.models.dbn import DBN, base, prev
from factorlab.models.evidence import Cases, check_count
from factorlab.progress import progress

if TYPE_CHECKING:
    import pandas as pd

RESAMPLE_BELOW = 0.5  # of the particles, in effective sample size


class ParticlePosterior(TrackedPosterior):
    """An estimate from particles.

    The keys of `diagnostics` are ``particles``; ``marginalised``, the names of the variables that
    stay Gaussian within each particle; and for each step ``effective_sample_size`` and whether it
    ``resampled`` first. After smoothing, ``distinct`` counts the particles that the paths go
    through at each step.
    """

    _solution: "Sampling"

    def marginals(self) -> dict[str, Factor]:
        """Return the posterior at each step of every variable that some step misses."""
        solution = self._solution
        gaps = solution.data.states[:, self._start : self._stop].min(1, initial=0) < 0
        names = itertools.compress(solution.template.slice.number, gaps)
        return {name: self.marginal(name) for name in names if name not in solution.opaque}

    def sample(self, n: int, seed: Seed = None) -> list["pd.DataFrame"]:
        """Pick `n` of the smoother's paths, with replacement; each is like a `DBN.sample`."""
        check_count(n, "the number of samples", 0)
        solution, rng = self._solution, np.random.default_rng(seed)
        if not solution.smooth:
            raise ModelError("filtered posteriors are of single steps; draw paths from smooth")
        model = solution.template.slice
        width = len(model.shown) + model.components
        solution.split.limits.require(64 * n * len(self) * width, f"{n:,} paths", "Draw fewer.")
        paths = solution.paths(self._start, self._stop, n, rng)
        return [decode(model.shown, by_variable(model, *path)) for path in paths]

    def errors(self, runs: int = 10) -> dict[str, Any]:
        """Estimate the errors of one run, from the spread of `runs` more.

        As in the diagnostics of `LikelihoodWeighting`, the keys are ``log_evidence_error`` and
        ``standard_errors``, which maps each name in `marginals` to those of the probabilities
        (steps, states) or of the mean (steps, dim).
        """
        check_count(runs, "runs", 2)
        others = [ParticlePosterior(self._solution.repeat(self._sequence, i)) for i in range(runs)]
        errors = {}
        for name in self.marginals():
            each = [other.marginal(name) for other in others]
            estimates = [x.mean if isinstance(x, Mixture) else x.values for x in each]
            errors[name] = np.std(estimates, 0, ddof=1)
        spread = float(np.std([other.log_evidence for other in others], ddof=1))
        return {"log_evidence_error": spread, "standard_errors": errors}


class ParticleFilter(Tracker):
    """Filters and smooths a network with any CPDs, by sequential importance resampling.

    Hidden variables are drawn from their CPDs, but those that are linear-Gaussian given the rest
    get a Kalman filter in each particle. The exponential of `log_evidence` is an unbiased estimate.
    Smoothing draws as many paths backwards, at a cost that is linear in their number.

    Parameters
    ----------
    dbn : DBN
    particles : int
    seed : int or Generator, optional
        With an int, the same query always gets the same answer.
    memory_limit, executor
        As for `ForwardBackward`.

    Raises
    ------
    ModelError
        From a query, if at some step every particle has weight zero.

    Examples
    --------
    >>> from factorlab import zoo
    >>> engine = ParticleFilter(zoo.switching_lds(2, 1), particles=50, seed=0)
    >>> engine.filter({"obs": [0.3, -0.2]}).diagnostics["marginalised"]
    ['state']
    """

    posterior = ParticlePosterior

    def __init__(
        self,
        dbn: DBN,
        particles: int = 1000,
        seed: Seed = None,
        memory_limit: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__(dbn, memory_limit, **options)
        check_count(particles, "particles", 1)
        self.particles, self.seed = int(particles), seed

    def solve(self, template: Template, data: Cases, bounds: Array, smooth: bool) -> "Sampling":
        """Filter or smooth encoded sequences."""
        entropy = int(np.random.default_rng(self.seed).integers(2**63))
        return Sampling(self, template, data, bounds, smooth, (entropy,))


class Sampling(Approximation[ParticleFilter]):
    """A run of particles.

    A smoother keeps its paths. A filter keeps only each variable's marginal, so its memory does
    not grow with particles times steps; for a joint, it runs again with the same random numbers.
    """

    def __init__(
        self,
        engine: ParticleFilter,
        template: Template,
        data: Cases,
        bounds: Array,
        smooth: bool,
        entropy: tuple[int, ...],
    ) -> None:
        self._entropy = entropy
        super().__init__(engine, template, data, bounds, smooth)

    def run(self) -> Array:
        """Run the passes, and return what each step adds to the log evidence."""
        model, count, steps = self.template.slice, self.engine.particles, self.chunk.length
        nodes = [node for nodes in self.template.nodes for node in nodes]
        parents = {base(v.name) for node in nodes for v in node.parents}
        #: Hidden leaves that cannot be drawn, and need not be.
        self.opaque = (
            {
                child.name
                for child, _, cpd, _ in nodes
                if not child.discrete and type(cpd).sample is CPD.sample
            }
            - parents
            - self.split.known
        )
        self._proposal = proposal = Proposal(self.template, self.split.known, self.opaque)
        self._columns = by_variable(model, self.data.states, self.data.values)
        self._logs, self.effective = np.zeros(steps), np.zeros(steps)
        self._resampled, self._distinct = np.zeros(steps, bool), np.zeros(steps, np.int64)

        layout, longest = proposal.layout, np.diff(self.bounds).max(initial=0)
        width = 8 * (len(model.shown) + model.components + 4)
        kept = steps * width + longest * (width + 8 * layout.n * (layout.n + 2))
        needed = 4 * (width + layout.bytes(proposal.columns)) + self.smooth * int(kept)
        self.split.limits.require(
            count * needed, f"keeping {count:,} particles", "Lower particles=."
        )
        self._found: dict[tuple[Variable, ...], Factor] = {}
        if self.smooth:
            self._paths = [x for i in range(len(self.bounds) - 1) for x in self._smooth(i)]
        else:
            hidden = [v for v in model.shown if v.name not in self.split.known | self.opaque]
            self._measure([(v,) for v in hidden])
        return self._logs

    def check(self) -> None:
        """Warn if too few particles count."""
        sizes, count = self.effective, self.engine.particles
        if steps := np.count_nonzero(sizes < min(too_few(count), RESAMPLE_BELOW * count)):
            warn(
                self.engine,
                f"drew {count:,} particles that count as only {sizes.min():.1f} in "
                f"{self.describe(int(sizes.argmin()))}, and as too few in {steps:,} of "
                f"{len(sizes):,} steps, so its answers there cannot be trusted; raise particles=",
            )

    def _given(self, step: int, count: int) -> Values:
        given = {}
        for v, column in zip(self.template.slice.shown, self._columns, strict=True):
            if column[step] >= 0 if v.discrete else not np.isnan(column[step]).all():
                given[v.name] = column[step : step + 1].repeat(count, 0)
        return given

    def _filter(self, sequence: int) -> Iterator[tuple[Cloud, Particles, Array]]:
        """Yield each step's cloud, which is good until the next, its particles and ancestors."""
        rng, proposal = np.random.default_rng([*self._entropy, sequence, 0]), self._proposal
        count, n, model = self.engine.particles, proposal.layout.n, self.template.slice
        swarm, soft = proposal.layout.swarm(count, proposal.columns), self.data.likelihoods
        before, logs = Particles({}, np.zeros((count, n + 2, n))), np.full(count, -math.log(count))
        start, stop = self.bounds[sequence : sequence + 2].tolist()
        for step in progress(range(start, stop), "filtering", stop - start):
            ancestors = np.arange(count)
            if step > start and self.effective[step - 1] < RESAMPLE_BELOW * count:
                ancestors, self._resampled[step] = _resample(np.exp(logs), rng), True
                logs = np.full(count, -math.log(count))
            schedule = proposal.schedules[LATER if step > start else FIRST]
            given = self._given(step, count)
            values, carried = proposal.step(schedule, before, ancestors, given, swarm, rng)
            logs = logs + swarm.logs
            for i, v in enumerate(self.data.weighted if soft else ()):
                assert soft is not None
                cells = soft.logs()[soft.starts[i] :, min(step, soft.cells.shape[1] - 1)]
                logs += cells[values[model.shown[v].name]]
            if (degrees := swarm.counts[:, DEGREE]).any():  # a point mass outranks any density
                logs[degrees < degrees[logs > -np.inf].max(initial=0)] = -np.inf
            weights = self._normalize(logs, step)
            before = Particles({x: values[x] for x in model.number if x in values}, carried)
            yield Cloud(step, values, swarm, weights), before, ancestors

    def _normalize(self, logs: Array, step: int) -> Array:
        """Make log weights sum to one, note their total and their effective number, and exp."""
        if (top := logs.max()) == -np.inf:
            raise ModelError(
                f"all {len(logs):,} particles have weight zero in {self.describe(step)}, so the "
                "evidence is impossible or too rare for them; raise particles=, or give the "
                "observations noise"
            )
        if not top < np.inf:
            raise RangeError(f"the particles are beyond float64 in {self.describe(step)}")
        weights: Array = np.exp(logs - top)
        total = weights.sum()
        self._logs[step], self.effective[step] = (
            top + math.log(total),
            total**2 / np.square(weights).sum(),
        )
        logs -= self._logs[step]
        return np.asarray(weights / total)

    def _smooth(self, sequence: int) -> list[Values]:
        """Draw paths backwards, and return their values at each step.

        Each path may trade its own ancestor for one that is drawn from the filter, by a Metropolis
        step. That keeps the paths from merging as the ancestors do.
        """
        history = [(c.step, c.weights, p, a) for c, p, a in self._filter(sequence)]
        rng, proposal = np.random.default_rng([*self._entropy, sequence, 1]), self._proposal
        count, paths, own = self.engine.particles, list[Values](), np.empty(0, np.int64)
        swarm = proposal.layout.swarm(2 * count, proposal.columns)
        for step, weights, particles, ancestors in progress(
            history[::-1], "smoothing", len(history)
        ):
            offered = rng.permutation(_resample(weights, rng))
            both = np.concatenate([own if paths else offered, offered])
            after = {name: np.concatenate([x, x]) for name, x in paths[-1].items()} if paths else {}
            schedule = proposal.linking if paths else proposal.drawing
            values = proposal.step(schedule, particles, both, after, swarm, rng, True).values
            (old, new), (old_degree, new_degree) = (
                x.reshape(2, count) for x in (swarm.logs, swarm.counts[:, DEGREE])
            )
            likelier = new + rng.standard_exponential(count) > old
            traded = np.where(new_degree == old_degree, likelier, new_degree > old_degree)
            chosen = np.arange(count) + count * ((traded | (old == -np.inf)) & (new > -np.inf))
            names = [name for name in self.template.slice.number if prev(name) in values]
            paths.append({name: values[prev(name)].take(chosen, 0) for name in names})
            own = ancestors[both[chosen]]
            self._distinct[step] = np.count_nonzero(np.bincount(both[chosen]))
        return paths[::-1]

    def _clouds(self, variables: Iterable[Variable]) -> Iterator[Cloud]:
        """Yield a cloud that has `variables` for each step."""
        if not self.smooth:
            runs = map(self._filter, range(len(self.bounds) - 1))
            yield from (cloud for cloud, _, _ in itertools.chain.from_iterable(runs))
            return
        count, layout = self.engine.particles, self._proposal.layout
        swarm, weights = make_swarm(count, layout.size, 0, 0), np.full(count, 1 / count)
        lags = {v.name: (base(v.name), v.name != base(v.name)) for v in variables}
        for step in range(self.chunk.length):
            values = {x: self._paths[step - lag][name] for x, (name, lag) in lags.items()}
            for name in values.keys() & layout.rows.keys():
                swarm.means[:, layout.rows[name]] = values[name]
            yield Cloud(step, values, swarm, weights)

    def _measure(self, queries: Sequence[tuple[Variable, ...]]) -> None:
        """Find the weighted frequencies and moments of some joints, at every step."""
        tallies = [
            Tally(variables, self._proposal.layout, self.chunk.length, self.split)
            for variables in queries
        ]
        heads = set(self.bounds.tolist())
        for cloud in self._clouds(v for variables in queries for v in variables):
            for tally in tallies:
                if not tally.lagged or cloud.step not in heads:
                    tally.add(cloud)
        self._found |= {tally.variables: tally.result() for tally in tallies}

    def joint(self, variables: tuple[Variable, ...]) -> Factor:
        """Return the posterior at every step; with a previous variable, not at a first one."""
        if opaque := [v.name for v in variables if base(v.name) in self.opaque]:
            raise ModelError(f"{listing(opaque)} cannot be drawn: the CPD has no sample method")
        if variables not in self._found:
            self._measure([variables])
        return self._found[variables]

    def diagnose(self, start: int, stop: int) -> dict[str, Any]:
        """Return the diagnostics of the sequence that has these steps."""
        each = {"effective_sample_size": self.effective, "resampled": self._resampled}
        each |= {"distinct": self._distinct} if self.smooth else {}
        return {
            "particles": self.engine.particles,
            "marginalised": [v.name for v in self._proposal.marginalised],
        } | {key: values[start:stop].copy() for key, values in each.items()}

    def repeat(self, sequence: int, run: int) -> "Sampling":
        """Solve one sequence again, with other random numbers."""
        steps, data = slice(*self.bounds[sequence : sequence + 2]), self.data
        soft = data.likelihoods and data.likelihoods.rows(steps)
        data = data._replace(
            states=data.states[:, steps], values=data.values[:, steps], likelihoods=soft
        )
        bounds, entropy = np.array([0, data.states.shape[1]]), (*self._entropy, sequence, 2 + run)
        again = Sampling(self.engine, self.template, data, bounds, self.smooth, entropy)
        again.skip = self.skip
        return again

    def paths(self, start: int, stop: int, n: int, rng: "np.random.Generator") -> list[Path]:
        """Pick among the smoother's paths, with replacement."""
        model, picks = self.template.slice, rng.integers(self.engine.particles, size=n)
        states = np.zeros((n, len(model.shown), stop - start), STATE)
        values = self.data.values[None, :, start:stop].repeat(n, 0)
        for t, slice_values in enumerate(self._paths[start:stop]):
            for name, x in slice_values.items():
                target = (
                    values[:, model.offsets[name]] if x.ndim > 1 else states[:, model.number[name]]
                )
                target[..., t] = x[picks]
        return list(zip(states, values, strict=True))


def _resample(weights: Array, rng: "np.random.Generator") -> Array:
    """Pick as many particles as there are, at evenly spaced points of their summed weights."""
    running, count = weights.cumsum(), len(weights)
    ends = np.ceil(running / running[-1] * count - rng.random()).astype(np.int64)
    return np.bincount(ends, minlength=count + 1)[:count].cumsum()
