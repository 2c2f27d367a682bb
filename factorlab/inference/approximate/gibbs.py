"""Gibbs sampling, in several chains that must agree."""

import copy
import math
from collections.abc import Iterable
from functools import cached_property
from typing import Any, Literal

import numpy as np

from factorlab.algebra.factor import as_names
from factorlab.algebra.variable import look_up
from factorlab.aliases import STATE, Array, Seed
from factorlab.errors import TooLarge
from factorlab.inference.approximate.base import SMALL_TABLE, Approximate, groups_of, of_nodes
from factorlab.inference.approximate.chains import Sampler
from factorlab.inference.approximate.mixing import BATCHES, batch_moments, mixing
from factorlab.inference.approximate.propagation import BeliefPropagation
from factorlab.inference.approximate.samples import Samples, one_row
from factorlab.inference.approximate.targets import Chain, Switching, Tabled
from factorlab.inference.exact import JunctionTree
from factorlab.inference.hybrid import Conditioned
from factorlab.inference.hybrid_beliefs import reduce
from factorlab.models.cache import remembered
from factorlab.models.data import by_variable
from factorlab.models.evidence import Cases, check_count
from factorlab.models.model import Model, Names
from factorlab.models.snapshot import Snapshot
from factorlab.parallel import spread
from factorlab.progress import progress

DISAGREEING = 1.05  # R-hat


class Gibbs(Approximate):
    """Estimate the posterior of a discrete or conditional Gaussian model, from Markov chains.

    The chains start far apart, and a warning says if they do not come to agree. ``diagnostics``
    has ``samples``, ``chains``, ``independent`` (whether one block made the draws exact),
    ``r_hat`` (the largest), ``effective_sample_size`` (the least), ``trapped`` (a variable with a
    probable state that all chains missed, or ""), ``converged`` (false with either warning),
    ``log_evidence_method``, and ``r_hats``, ``effective_sample_sizes`` and ``standard_errors``,
    which map each name in ``marginals()`` to an array, (states,) or (dim,).

    Parameters
    ----------
    model : BayesNet or MarkovNet
    samples : int
        For each case, in all chains together. Each chain keeps 10 or more.
    seed : int or Generator, optional
        With an int, the same query always gets the same answer, with any `client`.
    chains : int
    burn_in : int, optional
        The sweeps that each chain discards first; by default a quarter as many as it keeps.
    blocks : "auto" or iterable of lists of names
        Sets of discrete variables that are drawn together by an exact plan; they may overlap.
        By default they cover the tables that are nearly deterministic, or the whole model if
        that is cheap. With ``[]`` variables are drawn one at a time.
    client : dask.distributed.Client, optional
        Runs the chains.
    memory_limit : float, optional
        In bytes.

    Examples
    --------
    >>> from factorlab import zoo
    >>> post = Gibbs(zoo.sprinkler(), seed=0).infer({"WetGrass": "yes"})
    >>> round(float(post.marginal("Rain")["yes"]), 1)
    0.7
    """

    tabulates = True

    def __init__(
        self,
        model: Model | Snapshot,
        samples: int = 10_000,
        seed: Seed = None,
        *,
        chains: int = 4,
        burn_in: int | None = None,
        blocks: Literal["auto"] | Iterable[Names] = "auto",
        client: Any = None,
        memory_limit: float | None = None,
    ) -> None:
        check_count(samples, "samples", 1)
        check_count(chains, "chains", 1)
        self.seed, self.chains, self.client = seed, int(chains), client
        self.length = max(math.ceil(samples / chains), BATCHES)
        self.burn_in = self.length // 4 if burn_in is None else burn_in
        check_count(self.burn_in, "burn_in", 0)
        auto = isinstance(blocks, str) and blocks == "auto"
        self.blocks = None if auto else groups_of(blocks, 'blocks, unless it is "auto",')
        options = {"samples": samples, "seed": seed, "chains": chains, "burn_in": burn_in}
        super().__init__(model, memory_limit, **options, blocks=blocks if auto else self.blocks)
        for names in self.blocks or ():
            look_up(as_names(names), self.snapshot.number)

    def believe(self, cases: Cases, batched: bool) -> "Chains":
        """Run the chains, and warn if they disagree or are all trapped."""
        beliefs = Chains(self, cases, batched)
        if not beliefs.independent.all():
            report = beliefs.diagnostics
            poor = (report["r_hat"] > DISAGREEING) & ~beliefs.independent
            worst = {name: x[poor].max(initial=0) for name, x in report["r_hats"].items()}
            name = max(worst, key=worst.__getitem__, default="")
            self.warn(
                poor,
                f"has chains that disagree on {name!r}, with an R-hat of {worst.get(name, 1):.3g}, "
                "so its answers cannot be trusted; raise samples=, or put variables that hold "
                "each other in place in one of blocks=",
            )
            self.warn_of_traps(np.where(poor, "", report["trapped"]), "blocks=")
        return beliefs

    @remembered
    def core(self, kept: tuple[int, ...]) -> JunctionTree:
        """Return an exact engine, which plans nothing yet, on the variables that chains need."""
        model, nodes = self.snapshot, self.snapshot.nodes
        if nodes is not None and len(kept) < len(nodes):
            model = of_nodes([nodes[v] for v in kept])
        return JunctionTree(model, self.limits.memory_limit)

    @remembered
    def _sampler(self, model: Snapshot) -> Sampler:
        if model is self.snapshot:
            return Sampler(BeliefPropagation.beside(self), self.blocks)
        return Sampler(BeliefPropagation(model, memory_limit=self.limits.memory_limit), self.blocks)

    def target(self, core: JunctionTree, case: Cases) -> Tabled | Switching:
        """Prepare one case of the core."""
        if not core.snapshot.offsets:
            return Tabled(self._sampler(core.snapshot), case)
        try:
            reduction = reduce(core, case)
        except TooLarge:
            return Switching(core, case, self._sampler)
        if any(math.prod([v.size for v in scope]) > SMALL_TABLE for scope in reduction.neighbours):
            return Switching(core, case, self._sampler)
        solved = Conditioned(reduction, case)
        return Tabled(self._sampler(solved.inner.snapshot), solved.cases, solved)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"client": None}


class Chains(Samples):
    """The samples of each row, one chain after another.

    Chains run only on the evidence and its ancestors. The rest is drawn forwards from them.
    """

    def __init__(self, engine: Gibbs, cases: Cases, batched: bool) -> None:
        count, n, burn_in = engine.chains, engine.length, engine.burn_in
        super().__init__(engine, cases, batched, count * n)
        model, rows, self._chains = engine.snapshot, cases.states.shape[1], count
        kept = sorted(model.ancestors(cases.observed.union(cases.partly, cases.weighted)))
        core, rng = engine.core(tuple(kept)), np.random.default_rng(engine.seed)
        inner = _restrict(cases, model, core.snapshot, kept)
        targets = [engine.target(core, one_row(inner, row, core.snapshot)) for row in range(rows)]
        shifts = rng.integers(1 << 30, size=len(core.snapshot.variables))

        def run(job: tuple[int, "np.random.Generator"]) -> Chain | None:
            row, index = divmod(job[0], count)
            return targets[row].chain(shifts + index, burn_in, n, copy.deepcopy(job[1]))

        jobs = progress(enumerate(rng.spawn(rows * count)), "chains", rows * count)
        found = spread(run, jobs, engine.client)
        dtype = np.min_scalar_type(max(core.snapshot.problem.sizes, default=0))
        states = np.zeros((len(kept), rows * count, n), dtype)
        values = np.zeros((core.snapshot.components, rows * count, n))
        self._totals, trapped = np.full(rows, -np.inf), [""] * rows
        for row, target in enumerate(targets):
            if len(chains := [x for x in found[row * count : (row + 1) * count] if x]) == count:
                self._totals[row], trapped[row] = target.total(chains), target.trapped(chains)
                for at, chain in enumerate(chains, row * count):
                    states[:, at], values[:, at] = chain[0][: len(kept)], chain[1]
        flat = (x.reshape(len(x), self.count) for x in (states, values))
        for variable, drawn in zip(
            core.snapshot.shown, by_variable(core.snapshot, *flat), strict=True
        ):
            self.keep(variable, drawn)
        for node in model.nodes or ():
            if node.child.name not in core.snapshot.number:
                self.forward(node, rng)
        shares = np.where(self._totals > -np.inf, 1 / (count * n), np.nan)
        self.weights = shares[:, None].repeat(count * n, 1)
        self.independent = np.array([target.independent for target in targets], bool)
        self._trapped = np.array(trapped, str)
        self._estimates = np.array([target.estimate for target in targets], str)

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        """As the engine describes them."""
        (rows, n), hidden = self.weights.shape, self.hidden()
        columns = ((self.column(v.name), v.size) for v in hidden)
        figures = mixing(*batch_moments(columns, rows, self._chains, n), n)
        for figure in figures:
            figure[self.totals() == -np.inf] = np.nan
        edges = np.cumsum([0, *(v.size or v.dim or 0 for v in hidden)]).tolist()
        parts = [(v.name, slice(a, b)) for v, a, b in zip(hidden, edges, edges[1:], strict=False)]
        keys = "r_hats", "effective_sample_sizes", "standard_errors"
        r_hat = figures[0].max(1, initial=1.0)
        return {
            "samples": n,
            "chains": self._chains,
            "independent": self.independent,
            "converged": self.independent | ((r_hat <= DISAGREEING) & (self._trapped == "")),
            "trapped": self._trapped,
            "r_hat": r_hat,
            "effective_sample_size": figures[1].min(1, initial=n),
            "log_evidence_method": self._estimates,
        } | {
            key: {name: x[:, at] for name, at in parts}
            for key, x in zip(keys, figures, strict=True)
        }


def _restrict(cases: Cases, model: Snapshot, core: Snapshot, kept: list[int]) -> Cases:
    """Renumber cases for the core, which has the `kept` variables and all evidence."""
    states = np.full((len(core.variables), cases.states.shape[1]), -1, STATE)
    states[: len(kept)] = cases.states[kept]
    values: Array = np.vstack(
        [cases.values[:0], *(cases.values[model.offsets[x]] for x in core.offsets)]
    )
    weighted = tuple([core.number[model.shown[v].name] for v in cases.weighted])
    return Cases.of(states, values, core)._replace(weighted=weighted, likelihoods=cases.likelihoods)
